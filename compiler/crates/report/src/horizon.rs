//! The change in return when episodes run past the nominal step limit.

use treeforge_policy::Result;
use treeforge_rollout::Outcome;

use super::Analysis;
use super::analysis_context::AnalysisContext;
use super::chart::Axis;
use super::difference::{Difference, plot_differences};
use super::page::render_card;

/// Step limits, as multiples of the nominal one.
const MULTIPLES: [u32; 4] = [2, 5, 10, 20];
const BUDGET_FRACTION: f64 = 0.15;

/// Nothing if most episodes terminate, or if the plant allows no longer ones.
pub(super) fn analyze_horizon(context: &AnalysisContext<'_>) -> Result<Analysis> {
    let base_limit = context.conditions.max_steps;
    let max_limit = match context.plant.allows_longer_episodes() {
        true => u32::MAX,
        false => context.plant.description().max_steps,
    };
    let multiples: Vec<u32> = (MULTIPLES.into_iter())
        .filter(|&multiple| multiple <= max_limit / base_limit.max(1))
        .collect();
    let episode_count =
        context.count_episodes_per_variant(BUDGET_FRACTION, multiples.iter().sum::<u32>() as usize);
    let Some(episode_count) =
        episode_count.filter(|_| context.is_mostly_truncated() && !multiples.is_empty())
    else {
        return Ok(Analysis::default());
    };

    let count_terminated =
        |outcomes: &[Outcome]| outcomes.iter().filter(|outcome| outcome.terminated).count();
    let nominal = context.get_paired_outcomes(episode_count)?;
    let mut points = vec![(base_limit, Difference::from_outcomes(&nominal, &nominal))];
    let mut terminated_count = 0;
    for multiple in multiples {
        let limit = base_limit * multiple;
        let conditions = context.conditions.clone().with_max_steps(Some(limit));
        let outcomes = context.run_policy(0..episode_count, &conditions)?;
        terminated_count = count_terminated(&outcomes);
        let returns = (outcomes.iter()).map(|outcome| outcome.episode_return / f64::from(multiple));
        points.push((limit, Difference::from_returns(returns, &nominal)));
    }

    let (longest, difference) = points[points.len() - 1];
    let finding = format!(
        "With a limit of {longest} steps, {terminated_count} of {episode_count} episodes terminate ({} within \
         {base_limit} steps), and the return per {base_limit} steps changes by {difference}.",
        count_terminated(&nominal)
    );
    let figure = plot_differences(
        &Axis::between("step limit", 0.0, 1.03 * f64::from(longest)),
        "change in scaled return",
        (points.into_iter()).map(|(limit, difference)| (limit.into(), difference)),
    );
    let caption = format!(
        "Each return is scaled by {base_limit} / step limit, and compared with that of the same episode's first \
         {base_limit} steps. {episode_count} paired episodes a point; the band is two standard errors."
    );
    Ok(Analysis {
        findings: vec![("Longer runs", finding)],
        html: render_card("Far past the step limit", [figure], &caption),
    })
}
