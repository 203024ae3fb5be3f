//! `compare`

use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use serde_json::json;
use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Style};
use treeforge_policy::Policy;
use treeforge_rollout::gym::{PythonController, is_python_controller_name};
use treeforge_rollout::{
    AnyController, ComparisonResult, Simulator, compare_controllers_with, format_significant,
};

use super::plant::{EvaluationArgs, PlantArgs};
use super::{CommandOutput, Context, eval};

/// Run controllers on the same seeds, and compare each with the first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  treeforge compare old.policy run/best.policy
  treeforge compare py:oven:Pid run/best.policy --env gym:oven:Oven-v0 --constraint 'temp <= 210'")]
pub(super) struct Args {
    /// A .policy file, a blob, py:MODULE:NAME or py:FILE.py:NAME
    #[arg(value_name = "CONTROLLER", num_args = 1.., required = true)]
    controllers: Vec<String>,
    /// What the output calls a controller; give one for each, in order [default: its name]
    #[arg(long = "label", value_name = "TEXT")]
    labels: Vec<String>,
    #[command(flatten)]
    plant: PlantArgs,
    #[command(flatten)]
    evaluation: EvaluationArgs,
}

/// The controller that a CONTROLLER argument names.
pub(super) enum LoadedController {
    Policy(Box<Policy>),
    Python(Box<PythonController>),
}

impl LoadedController {
    /// `None` for a Python controller, which cannot be opened before its plant.
    pub(super) fn load_policy(name: &str) -> treeforge_policy::Result<Option<Policy>> {
        (!is_python_controller_name(name))
            .then(|| Policy::load(name))
            .transpose()
    }

    /// `policy` is the result of [`load_policy`](Self::load_policy).
    pub(super) fn open(
        name: &str,
        policy: Option<Policy>,
        plant: &dyn Simulator,
        arguments: &PlantArgs,
    ) -> anyhow::Result<Self> {
        let Some(policy) = policy else {
            let controller = PythonController::open(name, plant, &arguments.to_options())?;
            return Ok(Self::Python(Box::new(controller)));
        };
        (plant.description().check_policy(&policy)).context(name.to_owned())?;
        Ok(Self::Policy(Box::new(policy)))
    }

    pub(super) fn as_any(&self) -> AnyController<'_> {
        match self {
            Self::Policy(policy) => AnyController::Policy(policy.controller()),
            Self::Python(controller) => AnyController::Python(controller),
        }
    }
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let names = &self.controllers;
        let labels = if self.labels.is_empty() {
            names
        } else {
            &self.labels
        };
        anyhow::ensure!(
            labels.len() == names.len(),
            "--label is given {} times, for {} controllers",
            labels.len(),
            names.len()
        );
        let load_policy = |name: &String| LoadedController::load_policy(name);
        let policies: Vec<_> = names.iter().map(load_policy).collect::<Result<_, _>>()?;
        let plant = self.open_plant(&policies, context)?;
        let description = plant.description();
        let seeds = self.evaluation.build_seed_range()?;
        let first_policy = policies.iter().flatten().next();
        let interface = first_policy
            .map_or(&description.interface, |policy| &policy.interface)
            .clone();

        let loaded: Vec<_> = (names.iter().zip(policies))
            .map(|(name, policy)| LoadedController::open(name, policy, &*plant, &self.plant))
            .collect::<Result<_, _>>()?;
        let controllers: Vec<_> = loaded.iter().map(LoadedController::as_any).collect();
        let conditions = self.evaluation.build_conditions(&*plant, &interface)?;
        let mut returns = vec![Vec::new(); controllers.len()];
        let results = compare_controllers_with(
            &*plant,
            &controllers,
            seeds.clone(),
            &conditions,
            |index, outcomes| {
                if self.evaluation.returns {
                    returns[index].extend(outcomes.iter().map(|outcome| outcome.episode_return));
                }
            },
        )?;

        let mut lines = vec![
            format!(
                "{}: seeds {} to {}; ± is one standard error\n",
                description.name,
                seeds.start,
                seeds.end - 1
            ),
            format_table(labels, &results) + "\n",
        ];
        lines.extend(describe_results(labels, &results));
        let build_json = |(name, result): (&String, &ComparisonResult)| {
            let mut json = eval::build_json(&result.evaluation, &result.caveats);
            json["controller"] = json!(name);
            json["difference"] = json!(result.difference);
            json["activity"] = json!(result.activity);
            json
        };
        let mut objects: Vec<_> = labels.iter().zip(&results).map(build_json).collect();
        if self.evaluation.returns {
            for (object, returns) in objects.iter_mut().zip(returns) {
                object["returns"] = json!(returns);
            }
        }
        let text = lines.join("\n");
        let json = json!({ "env": description.name, "results": objects, "text": text });
        Ok(CommandOutput {
            passed: results.iter().all(|result| result.evaluation.is_feasible()),
            ..CommandOutput::new(text, json)
        })
    }

    /// The plant of `--env`, or else the one that the `policies` name.
    fn open_plant(
        &self,
        policies: &[Option<Policy>],
        context: &Context,
    ) -> anyhow::Result<Arc<dyn Simulator>> {
        if let Some(plant) = self.plant.open_named(context)? {
            return Ok(plant);
        }
        let mut named = (self.controllers.iter().zip(policies)).filter_map(|(path, policy)| {
            Some((path, policy.as_ref()?, policy.as_ref()?.env.as_ref()?))
        });
        let (path, policy, env) = named
            .next()
            .context("no controller names a plant; give one with --env")?;
        if let Some((other_path, _, other_env)) =
            named.find(|(.., other)| !other.eq_ignore_ascii_case(env))
        {
            anyhow::bail!(
                "{path} names the plant {env}, and {other_path} names {other_env}; choose one with --env"
            );
        }
        self.plant.require(policy, Path::new(path), context)
    }
}

/// `mean ± standard_error`, to the second significant digit of the error.
fn format_estimate(mean: f64, standard_error: f64) -> String {
    let resolution = if standard_error > 1e-9 * mean.abs() {
        standard_error
    } else {
        0.01 * mean.abs()
    };
    let digits = if resolution > 0.0 {
        (1.0 - resolution.log10().floor()).clamp(0.0, 12.0) as usize
    } else {
        0
    };
    format!("{mean:.digits$} ± {standard_error:.digits$}")
}

/// One column for each controller.
fn format_table(names: &[String], results: &[ComparisonResult]) -> String {
    let mut builder = Builder::default();
    builder.push_record([""].into_iter().chain(names.iter().map(String::as_str)));
    let mut push_row = |label: &str, format_cell: &dyn Fn(&ComparisonResult) -> String| {
        builder.push_record(
            [label.to_owned()]
                .into_iter()
                .chain(results.iter().map(format_cell)),
        );
    };
    push_row("mean return", &|result| {
        let score = result.evaluation.score;
        format_estimate(score.mean, score.standard_error())
    });
    push_row("paired difference", &|result| {
        (result.difference).map_or_else(String::new, |difference| {
            format_estimate(difference.mean, difference.standard_error)
        })
    });
    push_row("episodes higher / lower", &|result| {
        (result.difference).map_or_else(String::new, |difference| {
            format!("{} / {}", difference.higher_count, difference.lower_count)
        })
    });
    push_row("terminated episodes", &|result| {
        result
            .evaluation
            .score
            .terminated_count
            .unwrap_or_default()
            .to_string()
    });
    push_row("mean length", &|result| {
        format!("{:.1}", result.evaluation.score.mean_length())
    });
    for (index, first) in results[0].evaluation.constraints.iter().enumerate() {
        push_row(&first.constraint, &|result| {
            let verdict = if result.evaluation.constraints[index].holds() {
                "held"
            } else {
                "VIOLATED"
            };
            verdict.to_owned()
        });
        push_row("  violating episodes", &|result| {
            result.evaluation.constraints[index]
                .violation_count
                .to_string()
        });
        push_row("  least margin", &|result| {
            result.evaluation.constraints[index].format_margin()
        });
        push_row("  95% bound on the rate", &|result| {
            result.evaluation.constraints[index].format_rate_bound()
        });
    }
    for (index, first) in results[0].activity.iter().enumerate() {
        let name = &first.name;
        if first.saturated_fraction.is_none() {
            push_row("action changes per step", &|result| {
                format_significant(result.activity[index].mean_change, 3)
            });
            continue;
        }
        push_row(&format!("{name}: mean change per step"), &|result| {
            format_significant(result.activity[index].mean_change, 3)
        });
        push_row(&format!("{name}: steps at a limit"), &|result| {
            format!(
                "{:.1}%",
                100.0
                    * result.activity[index]
                        .saturated_fraction
                        .unwrap_or_default()
            )
        });
    }
    let mut table = builder.build();
    table
        .with(Style::blank())
        .modify(Columns::new(1..), Alignment::right());
    let text = table.to_string();
    text.lines()
        .map(str::trim_end)
        .collect::<Vec<_>>()
        .join("\n")
}

/// A sentence for each difference, and for each caveat.
fn describe_results(names: &[String], results: &[ComparisonResult]) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, result) in names.iter().zip(results) {
        if let Some(difference) = result.difference {
            let reference = &names[0];
            let is_resolved = result.evaluation.score.episodes > 1
                && difference.mean.abs() > 2.0 * difference.standard_error;
            let direction = if difference.mean > 0.0 {
                "higher"
            } else {
                "lower"
            };
            lines.push(if difference.higher_count + difference.lower_count == 0 {
                format!("{name} has the same return as {reference} in every episode.")
            } else if is_resolved {
                format!(
                    "{name} scores {direction} than {reference}, by more than two standard errors."
                )
            } else {
                format!("These episodes do not separate {name} from {reference}.")
            });
        }
        lines.extend(
            result
                .caveats
                .iter()
                .map(|caveat| format!("{name}: {caveat}")),
        );
    }
    lines
}
