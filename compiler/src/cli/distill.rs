//! `distill`

use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use treeforge_distill::{
    Distillation, DistilledPolicy, ReturnChoice, Settings, choose_by_return, distill,
    find_matching_plant,
};
use treeforge_policy::{Error, Policy, files};
use treeforge_trace::{ACTION, Trace};

use super::plant::OpenArgs;
use super::{CommandOutput, Context};
use crate::run::StateMode;

/// Find a small tree that imitates the decisions in a log
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  treeforge distill decisions.csv --max-splits 4 -o imitation.policy"
)]
pub(super) struct Args {
    /// A CSV or XES log
    trace: PathBuf,
    /// The .policy file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also write every tree of the front into this directory, in place of an earlier front
    #[arg(long, value_name = "DIR")]
    front: Option<PathBuf>,
    /// The size of the largest tree to try
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_splits)]
    max_splits: usize,
    /// The most terms in a condition, and in each output of a leaf
    #[arg(long, value_name = "N")]
    max_terms: Option<usize>,
    /// The conditions that a tree may hold
    #[arg(long, value_enum, default_value_t = Grammar::Mixed)]
    grammar: Grammar,
    /// Whether to add `let` lines, such as an integral or hysteresis
    #[arg(long, value_enum, default_value_t = StateMode::Auto)]
    state: StateMode,
    /// The columns to read [default: all numeric ones but clocks, counters, ids, outcomes and next states]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    inputs: Vec<String>,
    /// The columns to leave out of the default inputs
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', conflicts_with_all = ["inputs", "env"])]
    exclude: Vec<String>,
    /// The column that holds the decisions
    #[arg(long, value_name = "COLUMN", default_value = ACTION, conflicts_with = "outputs")]
    action: String,
    /// The columns that hold continuous outputs [default: each action_NAME]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    outputs: Vec<String>,
    /// Declare this plant's inputs and controls, and choose among the trees by their return on it
    #[arg(long)]
    env: Option<String>,
    /// The episodes that each tree runs for that choice; 0 chooses by accuracy [default: follows the plant's cost]
    #[arg(long, value_name = "N", requires = "env", value_parser = clap::value_parser!(u64).range(..=100_000))]
    episodes: Option<u64>,
    #[command(flatten)]
    open: OpenArgs,
    /// Decides which runs are held out
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Grammar {
    /// Each condition compares one input with a number
    Orthogonal,
    /// The complexity penalty chooses the terms of each condition
    #[value(alias = "oblique")]
    Mixed,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        files::ensure_distinct(&self.output, &[&self.trace])?;
        let trace =
            Trace::load_with_action(&self.trace, self.outputs.first().unwrap_or(&self.action))?;
        let simulator =
            (self.env.as_ref().map(|name| self.open.open(name, context))).transpose()?;
        let plant = match &simulator {
            Some(simulator) => Some(simulator.description().clone()),
            None if self.inputs.is_empty()
                && self.exclude.is_empty()
                && self.outputs.is_empty() =>
            {
                find_matching_plant(&trace, context.plants.descriptions()).cloned()
            }
            None => None,
        };
        let settings = Settings {
            inputs: self.inputs,
            excluded: self.exclude,
            outputs: self.outputs,
            plant,
            max_splits: self.max_splits,
            max_terms: self.max_terms,
            oblique: self.grammar == Grammar::Mixed,
            allows_state: self.state == StateMode::Auto,
            seed: self.seed,
        };
        let mut distilled = distill(&trace, &settings)?;
        let returns = (simulator.filter(|_| self.episodes != Some(0)))
            .map(|simulator| choose_by_return(&mut distilled, &*simulator, self.episodes))
            .transpose()?;
        distilled.best().policy.save(&self.output)?;
        if let Some(directory) = &self.front {
            save_front(&distilled, directory, &self.trace, &self.output)?;
        }
        build_output(&distilled, returns.as_ref())
    }
}

fn format_front_name(policy: &Policy) -> String {
    format!("{:02}-splits.policy", policy.tree.split_count())
}

/// Writes the front into `directory`, and removes the trees that an earlier front left there.
fn save_front(
    distilled: &Distillation,
    directory: &Path,
    trace: &Path,
    output: &Path,
) -> treeforge_policy::Result<()> {
    fs::create_dir_all(directory).map_err(Error::io(directory))?;
    let mut current = Vec::new();
    for DistilledPolicy { policy, .. } in &distilled.front {
        let path = directory.join(format_front_name(policy));
        files::ensure_distinct(&path, &[trace])?;
        policy.save(&path)?;
        current.push(path);
    }
    for entry in fs::read_dir(directory).map_err(Error::io(directory))? {
        let path = entry.map_err(Error::io(directory))?.path();
        let is_output = || same_file::is_same_file(&path, output).unwrap_or(false);
        if !current.contains(&path) && is_front_file(&path) && !is_output() {
            fs::remove_file(&path).map_err(Error::io(&path))?;
        }
    }
    Ok(())
}

/// Whether `path` has just the name and the text that [`save_front`] gives a tree. A file with a
/// comment or another layout is the user's.
fn is_front_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with("-splits.policy")
        && path
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_file())
        && files::read_text(path).is_ok_and(|text| {
            text.parse().is_ok_and(|policy: Policy| {
                format_front_name(&policy) == name && policy.to_string() == text
            })
        })
}

fn build_output(
    distilled: &Distillation,
    returns: Option<&ReturnChoice>,
) -> anyhow::Result<CommandOutput> {
    let best = distilled.best();
    let measure = if best.policy.interface.controls.outputs().is_empty() {
        "accuracy"
    } else {
        "r_squared"
    };
    let parts = if distilled.held_out_by_run {
        "runs"
    } else {
        "stretches"
    };
    let mut text = format!("{}\n", best.policy);
    for line in distilled.log.to_string().lines() {
        writeln!(text, "# {line}")?;
    }
    writeln!(
        text,
        "#\n# On {} rows of held-out {parts}:\n# splits  complexity  {measure}{}",
        distilled.held_out_rows,
        returns.map_or("", |_| "  return on the plant"),
    )?;
    for (
        index,
        DistilledPolicy {
            policy, accuracy, ..
        },
    ) in distilled.front.iter().enumerate()
    {
        let mark = if index == distilled.chosen {
            "  <- saved"
        } else {
            ""
        };
        let score =
            returns.map_or_else(String::new, |returns| match returns.failure_counts[index] {
                0 => format!("  {}", returns.scores[index]),
                count => format!("  {}, {count} failed", returns.scores[index]),
            });
        writeln!(
            text,
            "# {:>6}  {:>10.1}  {accuracy:>8.4}{score}{mark}",
            policy.tree.split_count(),
            policy.complexity()
        )?;
    }
    if let Some(accuracy) = distilled.stateless_accuracy {
        writeln!(
            text,
            "# Without state: {accuracy:.4}. Run the policy at the period of the log's rows."
        )?;
    }
    if distilled.warm_start_steps > 0 {
        writeln!(
            text,
            "# The log does not start as this policy does after a reset, so it was given the logged outputs for the first {} steps of each run.",
            distilled.warm_start_steps
        )?;
    }
    let to_json = |index: usize| {
        let DistilledPolicy {
            policy, accuracy, ..
        } = &distilled.front[index];
        let mut json = json!({ "splits": policy.tree.split_count(), "lets": policy.lets.len(), "complexity": policy.complexity(), "accuracy": accuracy });
        if let Some(returns) = returns {
            json["score"] = json!(returns.scores[index]);
            json["failure_count"] = json!(returns.failure_counts[index]);
        }
        json
    };
    let mut json = to_json(distilled.chosen);
    json["measure"] = json!(measure);
    if let (Value::Object(fields), Value::Object(log)) = (&mut json, json!(distilled.log)) {
        fields.extend(log);
    }
    json["held_out_rows"] = json!(distilled.held_out_rows);
    json["stateless_accuracy"] = json!(distilled.stateless_accuracy);
    json["warm_start_steps"] = json!(distilled.warm_start_steps);
    json["held_out"] = json!(parts);
    json["env"] = json!(best.policy.env);
    json["front"] = (0..distilled.front.len()).map(to_json).collect();
    Ok(CommandOutput::new(text, json))
}
