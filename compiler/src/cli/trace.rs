//! `trace`

use std::path::PathBuf;

use serde_json::json;
use treeforge_distill::{record_trace, record_trace_with_lets};
use treeforge_policy::{Policy, files};

use super::plant::{ConditionArgs, PlantArgs, build_seed_range};
use super::{CommandOutput, Context};

/// Record a policy's decisions on its plant as CSV
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  treeforge trace run/best.policy --episodes 20 -o decisions.csv"
)]
pub(super) struct Args {
    /// A .policy file or a blob
    policy: PathBuf,
    /// The CSV file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    plant: PlantArgs,
    /// Episodes to run
    #[arg(long, visible_alias = "runs", value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    episodes: u64,
    /// The first episode's seed; the others count up from it
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also write a column for each `let` line
    #[arg(long)]
    lets: bool,
    #[command(flatten)]
    conditions: ConditionArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        files::ensure_distinct(&self.output, &[&self.policy])?;
        let policy = Policy::load(&self.policy)?;
        let plant = self.plant.require(&policy, &self.policy, context)?;
        let seeds = build_seed_range(self.seed, self.episodes)?;
        let conditions = self.conditions.build_conditions(&*plant)?;
        let record = if self.lets {
            record_trace_with_lets
        } else {
            record_trace
        };
        let score = record(&*plant, &policy, seeds, &conditions, &self.output)?;
        Ok(CommandOutput::new(
            format!("{}: {} steps, {score}", self.output.display(), score.steps),
            json!(score),
        ))
    }
}
