//! `envs`

use serde_json::json;
use treeforge_rollout::PlantDescription;

use super::{CommandOutput, Context};

/// List the plants, with their inputs and actions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge envs --json")]
pub(super) struct Args {}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let as_text = |plant: &PlantDescription| {
            let declarations = plant.interface.to_string().replace('\n', "\n    ");
            format!(
                "{}\n    {declarations}at most {} steps\n",
                plant.name, plant.max_steps
            )
        };
        let as_json = |PlantDescription {
                           name,
                           interface,
                           max_steps,
                           ..
                       }: &PlantDescription| {
            json!({
                "name": name,
                "inputs": interface.input_names(),
                interface.controls.keyword(): interface.controls.names(),
                "max_steps": max_steps,
            })
        };
        let text: String = context.plants.descriptions().map(as_text).collect();
        let envs: Vec<_> = context.plants.descriptions().map(as_json).collect();
        Ok(CommandOutput::new(
            text + "gym:ID, gym:MODULE:NAME or gym:FILE.py:NAME\n    any Gymnasium environment; NAME is an id, a class or a function\n\
                    gymnax:ID, gymnax:MODULE:FUNCTION or gymnax:FILE.py:FUNCTION\n    any gymnax environment; FUNCTION returns (env, params)",
            json!({ "envs": envs }),
        ))
    }
}
