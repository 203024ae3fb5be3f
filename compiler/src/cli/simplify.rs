//! `simplify`

use std::path::PathBuf;

use serde_json::json;
use treeforge_policy::simplify::{Visits, exact};
use treeforge_policy::{Policy, files};
use treeforge_rollout::{FIRST_PRUNING_SEED, count_visits};

use super::plant::{ConditionArgs, PlantArgs};
use super::{CommandOutput, Context};

/// Remove the conditions and `let` lines that make no difference
#[derive(clap::Args)]
#[command(
    after_help = "Unless asked to prune, no decision changes on inputs within their declared ranges.\n\n\
        Example:\n  treeforge simplify large.policy -o small.policy"
)]
pub(super) struct Args {
    /// A .policy file or a blob
    policy: PathBuf,
    /// The .policy file to write [default: print the policy]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also drop the branches that no episode on the plant visits; this changes decisions in the
    /// states that those episodes miss
    #[arg(long)]
    prune: bool,
    /// As --prune, but on the rows of a CSV file, whose columns are matched by name
    #[arg(long, value_name = "FILE.csv", conflicts_with = "prune")]
    prune_on: Option<PathBuf>,
    /// Episodes to run for --prune
    #[arg(long, value_name = "N", default_value_t = 100, requires = "prune")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=FIRST_PRUNING_SEED))]
    episodes: u64,
    #[command(flatten)]
    plant: PlantArgs,
    #[command(flatten)]
    conditions: ConditionArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let before = Policy::load(&self.policy)?;
        anyhow::ensure!(
            !before.is_fixed_point(),
            "{}: a fixed-point blob has no `.policy` form with the same decisions; simplify the \
             policy that it was emitted from, or the approximation that `show` prints",
            self.policy.display()
        );
        if let Some(output) = &self.output {
            let log = self.prune_on.as_ref().unwrap_or(&self.policy);
            files::ensure_distinct(output, &[&self.policy, log])?;
        }
        let mut visits = Visits::new(&before.tree);
        if self.prune {
            let plant = self.plant.require(&before, &self.policy, context)?;
            let seeds = FIRST_PRUNING_SEED..FIRST_PRUNING_SEED + self.episodes;
            count_visits(
                &mut visits,
                &*plant,
                before.controller(),
                seeds,
                &self.conditions.build_conditions(&*plant)?,
            )?;
        }
        if let Some(log) = &self.prune_on {
            treeforge_trace::count_visits(&mut visits, &before, log)?;
        }
        let after = exact(&before.with_tree(visits.pruned()));
        let (splits, complexity) = (after.tree.split_count(), after.complexity());
        let (old_splits, old_complexity) = (before.tree.split_count(), before.complexity());
        let (let_count, old_let_count) = (after.lets.len(), before.lets.len());
        let mut change =
            format!("splits {old_splits} -> {splits}, complexity {old_complexity} -> {complexity}");
        if old_let_count > 0 {
            change = format!("let lines {old_let_count} -> {let_count}, {change}");
        }
        let text = match &self.output {
            Some(output) => {
                after.save(output)?;
                format!("{}: {change}", output.display())
            }
            None => format!("{after}\n# {change}"),
        };
        Ok(CommandOutput::new(
            text,
            json!({
                "splits": splits,
                "lets": let_count,
                "complexity": complexity,
                "before": { "splits": old_splits, "lets": old_let_count, "complexity": old_complexity },
                "policy": after.to_string(),
            }),
        ))
    }
}
