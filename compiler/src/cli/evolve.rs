//! `evolve`

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::json;
use treeforge_policy::Sketch;
use treeforge_rollout::plant_file;
use treeforge_rules::Rules;

use super::cluster::ClusterArgs;
use super::plant::{OpenArgs, RETURNS_HELP, check_output_bounds};
use super::progress::{ProgressFormat, ProgressReporter};
use super::study::StudyArgs;
use super::{CommandOutput, Context};
use crate::run::{self, ExistingRunAction, Request, Run, Settings, Teacher};

/// Search for a tree that controls a plant; simplify, emit and verify it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  treeforge evolve MountainCar-v0 --out run\n  treeforge evolve gym:Acrobot-v1 --max-splits 2 --out acrobot"
)]
pub(super) struct Args {
    /// The plant: a name from `envs`, gym:ID, gym:MODULE:NAME, gym:FILE.py:NAME, or the same with gymnax:
    env: String,
    /// The directory for the results
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Improve this policy (the winner is never a worse one), or fill in each `?` of this sketch
    #[arg(long, value_name = "POLICY")]
    from: Option<PathBuf>,
    /// Choose an action only where these rules allow it, and prove that of the winner
    #[arg(long, value_name = "RULES")]
    shield: Option<PathBuf>,
    /// Start from imitations of this controller: a policy file, py:MODULE:NAME or py:FILE.py:NAME
    #[arg(long, value_name = "CONTROLLER")]
    teacher: Option<String>,
    /// Read settings from a TOML file; options override it
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// Continue the run in the directory
    #[arg(long)]
    resume: bool,
    /// Replace the run in the directory
    #[arg(long, conflicts_with = "resume")]
    force: bool,
    /// How to report the search's progress
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "bar")]
    progress: ProgressFormat,
    #[arg(long, help = RETURNS_HELP)]
    returns: bool,
    #[command(flatten)]
    study: StudyArgs,
    #[command(flatten)]
    open: OpenArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let in_file = self.config.as_deref().map(Settings::load).transpose()?;
        let from = self.from.as_ref().map(Sketch::load).transpose()?;
        let shield = self.shield.as_ref().map(Rules::load).transpose()?;
        let plant = self
            .open
            .open(&plant_file::make_findable(&self.env, &self.out), context)?;
        if from.is_none() && !self.resume {
            check_output_bounds(plant.description())?;
        }
        if let Some((Sketch { policy, .. }, path)) = from.as_ref().zip(self.from) {
            plant
                .description()
                .check_policy(policy)
                .with_context(|| path.display().to_string())?;
        }
        let teacher = (self.teacher.as_ref())
            .map(|name| Teacher::open(name, &*plant, &self.open.to_options()))
            .transpose()?;
        let existing = match (self.resume, self.force) {
            (true, _) => ExistingRunAction::Resume,
            (_, true) => ExistingRunAction::Replace,
            _ => ExistingRunAction::Reject,
        };
        let request = Request {
            settings: Settings {
                plant_backend: self.open.plant_backend,
                ..self.settings
            }
            .or(in_file.unwrap_or_default()),
            start: from,
            shield,
            teacher,
            existing,
            cluster: self.cluster.into_options(self.open.to_options()),
            invocation: self.open.to_invocation(),
        };

        let build_json = |run: &Run| {
            let mut json = json!(run.record);
            let backend = run.record.plant_backend;
            json["plant_backend"] = json!(backend.unwrap_or(plant.description().backend));
            json["policy"] = json!(run.policy.to_string());
            json["passed"] = json!(run.summary.passed());
            if self.returns {
                json["returns"] = json!(run.returns);
            }
            json
        };
        let mut reporter = ProgressReporter::new(self.progress)?;
        if self.study.is_requested(self.resume, &self.out) {
            return (self.study).run(&*plant, request, &self.out, reporter, build_json);
        }
        let run = run::evolve(&*plant, &request, &self.out, move |event| {
            reporter.report_event(event);
        })?;
        let text = format!(
            "{}\nResults are in {}",
            format_run(&run),
            self.out.display()
        );
        Ok(CommandOutput {
            passed: run.summary.passed(),
            ..CommandOutput::new(text, build_json(&run))
        })
    }
}

fn format_run(
    Run {
        policy,
        summary,
        record,
        ..
    }: &Run,
) -> String {
    let score = summary.score();
    let mut lines = vec![
        policy.to_string(),
        run::describe_score(&score, &summary.caveats),
    ];
    lines.extend(summary.mean_length.map(|_| score.describe_lengths()));
    lines.extend((record.teacher.iter()).map(|teacher| teacher.assessment.to_string()));
    lines.extend(summary.constraints.iter().map(ToString::to_string));
    lines.extend(summary.shield_check.iter().map(ToString::to_string));
    lines.extend(summary.caveats.iter().map(ToString::to_string));
    lines.push(format!(
        "Splits {}, complexity {}; {} steps in {:.1} s",
        summary.splits,
        summary.complexity,
        indicatif::HumanCount(summary.steps),
        summary.seconds,
    ));
    lines.push(summary.verified.to_string().trim_end().to_owned());
    lines.join("\n")
}
