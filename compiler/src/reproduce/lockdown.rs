//! The paper's Table 7: lockdown trees against the governments' schedules.

use treeforge_policy::Result;
use treeforge_rollout::pandemic::compare;

use super::runs::Batch;
use super::{Cell, Options, Source, Table};

/// Seeds that were not used to choose the best runs.
const FIRST_TEST_SEED: u64 = 1 << 20;

pub(super) fn build_lockdown_table(plan: &Options, batches: &[Batch]) -> Result<Table> {
    let towns = if plan.full { 2000 } else { 100 };
    let trees: Vec<_> = batches
        .iter()
        .map(|batch| (batch.method(), &batch.best().policy))
        .collect();
    let comparison = compare(&trees, FIRST_TEST_SEED..FIRST_TEST_SEED + towns)?;
    let columns = [
        "policy",
        "return",
        "from day 0",
        "error from day 0",
        "after the alarm",
        "error after the alarm",
    ];
    let mut table = Table::new("Pandemic: trees and baselines", columns);
    for row in &comparison.rows {
        if row.published.is_some() {
            table.push(
                Source::Published,
                [Cell::text(&row.name), Cell::score(row.published)],
            );
        }
        let figures = [row.from_the_start.mean, row.after_the_alarm.mean]
            .map(|mean| [mean.value, mean.error].map(Cell::score));
        table.push(
            Source::Computed,
            [
                [Cell::text(&row.name), Cell::Empty],
                figures[0].clone(),
                figures[1].clone(),
            ]
            .concat(),
        );
    }
    table.notes = vec![
        format!("Each error is the standard error over {towns} towns, or over those of them that raise the alarm within 31 days."),
        "The published baselines fit `after the alarm`: they wait for the alarm, and towns without one are dropped. \
         The paper's trees seem to act from day 0, when a lockdown often ends the outbreak at once. \
         So its table compares unlike things, and only figures within one column compare."
            .into(),
        "Returns vary by about 3 from town to town, so a published tree's score, the best of many on few towns, may be partly sampling noise."
            .into(),
    ];
    Ok(table)
}
