//! `eval`

use std::path::PathBuf;

use serde_json::{Value, json};
use treeforge_policy::Policy;
use treeforge_rollout::{Caveat, Evaluation, evaluate_controller, find_caveats, run_episodes};

use super::plant::{EvaluationArgs, PlantArgs};
use super::{CommandOutput, Context};

/// Score a policy on its plant
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge eval run/best.policy --episodes 10000")]
pub(super) struct Args {
    /// A .policy file or a blob
    policy: PathBuf,
    #[command(flatten)]
    plant: PlantArgs,
    #[command(flatten)]
    evaluation: EvaluationArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let policy = Policy::load(&self.policy)?;
        let plant = self.plant.require(&policy, &self.policy, context)?;
        let seeds = self.evaluation.build_seed_range()?;
        let conditions = self
            .evaluation
            .build_conditions(&*plant, &policy.interface)?;
        let controller = policy.controller();
        let outcomes = (self.evaluation.returns)
            .then(|| run_episodes(&*plant, controller, seeds.clone(), &conditions))
            .transpose()?;
        let evaluation = match &outcomes {
            Some(outcomes) => Evaluation::from_outcomes(outcomes, seeds.start, &conditions),
            None => evaluate_controller(&*plant, controller, seeds.clone(), &conditions)?,
        };
        let score = &evaluation.score;
        let caveats = find_caveats(&*plant, controller, seeds.start, &conditions, score)?;
        let mut lines = vec![
            format!("{}: {score}", plant.description().name),
            score.describe_lengths(),
        ];
        lines.extend(evaluation.constraints.iter().map(ToString::to_string));
        lines.extend(caveats.iter().map(ToString::to_string));
        let mut json = build_json(&evaluation, &caveats);
        if let Some(outcomes) = outcomes {
            json["returns"] = outcomes
                .iter()
                .map(|outcome| outcome.episode_return)
                .collect();
        }
        Ok(CommandOutput {
            passed: evaluation.is_feasible(),
            ..CommandOutput::new(lines.join("\n"), json)
        })
    }
}

/// The JSON object of `eval`.
pub(super) fn build_json(evaluation: &Evaluation, caveats: &[Caveat]) -> Value {
    let mut json = json!(evaluation.score);
    json["mean_length"] = json!(evaluation.score.mean_length());
    json["constraints"] = json!(evaluation.constraints);
    json["caveats"] = json!(caveats);
    json
}
