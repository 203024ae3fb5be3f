//! `check-plant`

use serde_json::json;
use treeforge_rollout::check::check_plant_with_limit;
use treeforge_rollout::gym::FallbackReason;
use treeforge_rollout::{Conditions, Simulator};

use super::plant::OpenArgs;
use super::{CommandOutput, Context};
use crate::run::BackendChoice;

/// Look for the usual mistakes in a new plant, such as NaN, no repeatability or no end
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge check-plant gym:my_module:Boiler-v0")]
pub(super) struct Args {
    /// The plant: a name that `envs` lists, FILE.plant, gym:ID, gym:MODULE:NAME, gym:FILE.py:NAME, or the same with gymnax:
    env: String,
    /// Truncate episodes after this many steps [default: the plant's limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_steps: Option<u32>,
    #[command(flatten)]
    open: OpenArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let plant = self.open.open_as_declared(&self.env, context)?;
        let report = check_plant_with_limit(&*plant, self.max_steps)?;
        let conditions = Conditions::exact(&*plant).with_max_steps(self.max_steps);
        let trace = || plant.trace(&plant.description().interface, &conditions);
        let may_trace = self.open.plant_backend != Some(BackendChoice::Python);
        let (traced, fallback_reason) = match may_trace.then(trace).flatten().transpose() {
            Ok(traced) => (traced, None),
            Err(FallbackReason(reason)) => (None, Some(reason)),
        };
        let plant = traced
            .as_ref()
            .map_or(plant.description(), Simulator::description);
        let explanation = (fallback_reason.as_ref()).map_or_else(String::new, |reason| {
            format!("\n        not traced: {reason}")
        });
        let (name, interface) = (&plant.name, &plant.interface);
        let is_endless =
            (report.checks.iter()).any(|check| check.name == "ends" && check.fault.is_some());
        let hint = if is_endless {
            "hint: --max-steps sets a step limit"
        } else {
            ""
        };
        Ok(CommandOutput {
            text: format!(
                "env {name}\n{interface}\nplant back end: {}{explanation}\n{report}{hint}",
                plant.backend
            ),
            json: json!({
                "name": name,
                "inputs": interface.input_names(),
                interface.controls.keyword(): interface.controls.names(),
                "max_steps": self.max_steps.unwrap_or(plant.max_steps),
                "step_nanos": plant.step_nanos,
                "plant_backend": plant.backend,
                "fallback_reason": fallback_reason,
                "holds": report.passed(),
                "episodes": report.episodes,
                "checks": report.checks,
            }),
            passed: report.passed(),
        })
    }
}
