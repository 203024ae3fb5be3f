//! `report`

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::json;
use treeforge_policy::{Policy, files};
use treeforge_report::{Baseline, Subject, TrackedSignal, build_page};
use treeforge_rollout::Simulator;
use treeforge_verify::{Check, Target};

use super::compare::LoadedController;
use super::plant::{ConditionArgs, ConstraintArgs, PlantArgs};
use super::{CommandOutput, Context, eval};
use crate::run::{BEST, MAX_EPISODES, Run};

/// Write a page that shows what a policy does and when it fails
#[derive(clap::Args)]
#[command(after_help = "Examples:
  treeforge report run -o report.html
  treeforge report run --baseline pid.policy --target thumbv6m-none-eabi -o report.html
  treeforge report lander.policy --noise 0.05 -o noisy.html")]
pub(super) struct Args {
    /// A run's directory, a .policy file or a blob
    #[arg(value_name = "DIR|POLICY")]
    source: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
    /// Compare it with this .policy file, blob, py:MODULE:NAME or py:FILE.py:NAME on the same seeds
    #[arg(long, value_name = "CONTROLLER")]
    baseline: Option<String>,
    /// Show the step responses of this input or signal (repeatable) [default: found among the inputs]
    #[arg(long = "track", value_name = "SIGNAL=SETPOINT[,BAND]")]
    tracked_signals: Vec<TrackedSignal>,
    /// Measure flash and instructions on this core, as `verify` does (repeatable)
    #[arg(long = "target", value_name = "TRIPLE", value_parser = crate::choices::build_target_parser())]
    targets: Vec<Target>,
    /// Episodes behind the mean return [default: the run's, or up to 1000 by the plant's speed]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(2..=MAX_EPISODES))]
    episodes: Option<u64>,
    /// Do not build and run the back ends on this machine
    #[arg(long)]
    no_verify: bool,
    #[command(flatten)]
    plant: PlantArgs,
    #[command(flatten)]
    conditions: ConditionArgs,
    #[command(flatten)]
    constraints: ConstraintArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let ConditionArgs { max_steps, noise } = self.conditions;
        let constraints = &self.constraints.constraints;
        let invocation = self.plant.to_invocation();
        if !self.source.is_dir() {
            let policy = Policy::load(&self.source)?;
            files::ensure_distinct(&self.output, &[&self.source])?;
            let plant = self.plant.find_if_known(&policy, &self.source, context)?;
            let subject = Subject {
                invocation,
                ..Subject::new(&policy, &self.source.to_string_lossy())
            };
            let subject = match plant.as_deref() {
                Some(plant) => subject.with_plant(plant, max_steps, noise)?,
                None => subject,
            };
            return self.write(subject.with_constraints(constraints)?, plant.as_deref());
        }
        let run = Run::load(&self.source)?;
        run.ensure_not_run_file(&self.source, &self.output)?;
        let plant = self
            .plant
            .find_if_known(&run.policy, &self.source.join(BEST), context)?;
        let start = plant
            .as_deref()
            .and_then(|plant| run.parse_start_policy(plant));
        let subject = run.build_report_subject(&self.source, invocation)?;
        let settings = &run.record.settings;
        let (max_steps, noise) = (max_steps.or(settings.max_steps), noise.or(settings.noise));
        let subject = match plant.as_deref() {
            Some(plant) => Subject {
                baseline: start.as_ref().map(Run::build_start_baseline),
                episode_count: run.find_episode_count(plant, max_steps, noise),
                ..(subject.with_plant(plant, max_steps, noise)?)
                    .with_constraints(&settings.constraints)?
            },
            None => subject,
        };
        self.write(subject.with_constraints(constraints)?, plant.as_deref())
    }

    fn load_baseline(
        &self,
        name: &str,
        plant: Option<&dyn Simulator>,
    ) -> anyhow::Result<LoadedController> {
        let plant = plant.context("--baseline needs a plant; give one with --env")?;
        files::ensure_distinct(&self.output, &[name.as_ref()])?;
        LoadedController::open(
            name,
            LoadedController::load_policy(name)?,
            plant,
            &self.plant,
        )
    }

    fn write(
        &self,
        subject: Subject<'_>,
        plant: Option<&dyn Simulator>,
    ) -> anyhow::Result<CommandOutput> {
        let controller = (self.baseline.as_ref()).map(|name| self.load_baseline(name, plant));
        let controller = controller.transpose()?;
        let baseline =
            (self.baseline.clone().zip(controller.as_ref())).map(|(name, controller)| Baseline {
                name,
                controller: controller.as_any(),
                is_command_argument: true,
                uses_all_seeds: self.episodes.is_some()
                    || matches!(controller, LoadedController::Policy(_)),
            });
        let baseline = baseline.or(subject.baseline.clone());
        let baseline_name = baseline.as_ref().map(|baseline| baseline.name.clone());
        let should_verify = subject.verification.is_none() && !self.no_verify;
        let new_verification = should_verify
            .then(|| subject.verify())
            .transpose()?
            .flatten();
        let verification = subject.verification.or(new_verification.as_ref());
        let device_verifications: Vec<_> =
            (self.targets.iter().map(|&target| subject.verify_on(target)))
                .collect::<Result<_, _>>()?;
        let page = build_page(&Subject {
            baseline,
            tracked_signals: self.tracked_signals.clone(),
            episode_count: self.episodes.or(subject.episode_count),
            verification,
            device_verifications: &device_verifications,
            ..subject
        })?;
        files::write(&self.output, &page.html)?;

        let file = self.output.display().to_string();
        let agrees = (verification.into_iter().chain(&device_verifications))
            .all(|verification| verification.checks.iter().all(Check::passed));
        let mut lines = vec![format!(
            "wrote {file}{}",
            if agrees { "" } else { "; verification failed" }
        )];
        lines.extend(page.constraints.iter().map(ToString::to_string));
        lines.extend(device_verifications.iter().map(ToString::to_string));
        let mut json =
            json!({ "file": file, "bytes": page.html.len(), "constraints": page.constraints });
        if let Some(result) = &page.baseline {
            json["baseline"] = eval::build_json(&result.evaluation, &[]);
            json["baseline"]["controller"] = json!(baseline_name);
            json["difference"] = json!(result.difference);
        }
        if !device_verifications.is_empty() {
            json["targets"] = json!(device_verifications);
        }
        Ok(CommandOutput {
            passed: agrees && page.constraints.iter().all(|result| result.holds()),
            ..CommandOutput::new(lines.join("\n"), json)
        })
    }
}
