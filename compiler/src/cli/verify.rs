//! `verify`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use serde_json::json;
use treeforge_emit::{
    NamedScale, convert_to_fixed_point, convert_with_rounded_ties, convert_with_scales,
};
use treeforge_policy::Policy;
use treeforge_rollout::Simulator;
use treeforge_verify::{self as verify, Artifact, Episodes, FixedLoss, SAMPLE_EPISODES, Target};

use super::emit::load_source;
use super::plant::PlantArgs;
use super::{CommandOutput, Context};

/// Build and run emitted code, and compare its decisions with the policy's
#[derive(clap::Args)]
#[command(after_help = "Examples:
  treeforge verify run/best.policy run/policy.rs run/policy.blob
  treeforge verify run/best.policy --target thumbv6m-none-eabi

RUSTC, CC and PYTHON name the tools to use. The files named are compiled and run.")]
pub(super) struct Args {
    /// A .policy file, a blob, or a fitted .rules file as a shield
    policy: PathBuf,
    /// Emitted files to check [default: each back end, emitted afresh]
    #[arg(value_name = "ARTIFACT")]
    artifacts: Vec<PathBuf>,
    /// Run on this core in an emulator, and measure flash and instructions
    #[arg(long, value_name = "TRIPLE", value_parser = crate::choices::build_target_parser())]
    target: Option<Target>,
    /// Emit the back ends in fixed point; a named file shows its own arithmetic
    #[arg(long)]
    fixed: bool,
    /// The scale of an input or output in fixed point, as `emit` takes it (repeatable)
    #[arg(long = "scale", value_name = "NAME=STEP[,OFFSET]")]
    scales: Vec<NamedScale>,
    /// Episodes to take states from, on seeds that count up from 0
    #[arg(long, value_name = "N", default_value_t = SAMPLE_EPISODES, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    episodes: u64,
    #[command(flatten)]
    plant: PlantArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let source = load_source(&self.policy)?;
        let in_file = || self.policy.display().to_string();
        // With scales, the reference is the fixed-point form that has them.
        let policy = match &self.scales[..] {
            [] => source.clone(),
            scales => convert_with_scales(&source, scales).with_context(in_file)?,
        };
        let artifacts = if self.artifacts.is_empty() {
            Artifact::emit_all(&policy, self.fixed, self.target).with_context(in_file)?
        } else {
            let loaded = self.artifacts.iter().map(|path| Artifact::load(path));
            loaded.collect::<treeforge_policy::Result<_>>()?
        };
        ensure!(
            self.scales.is_empty() || artifacts.iter().all(Artifact::is_fixed),
            "--scale applies to fixed point; verify the floating-point files without it"
        );
        let plant = self.plant.find_if_known(&source, &self.policy, context)?;
        let has_fixed = artifacts.iter().any(Artifact::is_fixed);
        let fixed = has_fixed.then(|| convert_to_fixed_point(&policy));
        let fixed = fixed.transpose().with_context(in_file)?;
        let run_episodes = |policy: Option<&Policy>| {
            (plant.as_deref().zip(policy))
                .map(|(plant, policy)| Episodes::record(plant, policy, 0..self.episodes))
                .transpose()
        };
        // A device reports the episodes of the arithmetic that it runs.
        let has_float = !artifacts.iter().all(Artifact::is_fixed);
        let episodes = run_episodes(if has_float {
            Some(&policy)
        } else {
            fixed.as_ref()
        })?;
        let fixed_episodes = run_episodes(fixed.as_ref().filter(|_| has_float))?;
        let samples = episodes
            .as_ref()
            .map_or(&[][..], |episodes| &episodes.inputs);
        let verification = match self.target {
            Some(target) => verify::verify_on(target, &policy, samples, &artifacts),
            None => verify::verify(&policy, samples, &artifacts),
        };
        let verification = verification.with_context(in_file)?;

        // The loss is that of the files' own integers.
        let fixed = if verification
            .checks
            .iter()
            .any(|check| check.has_rounded_ties)
        {
            Some(convert_with_rounded_ties(&policy)?)
        } else {
            fixed
        };

        let mut reply = CommandOutput::new(verification.to_string(), json!(verification));
        let loss = (fixed.filter(|_| !source.is_fixed_point()))
            .map(|fixed| FixedLoss::measure(&source, &fixed, plant.as_deref()));
        let loss = loss.transpose().with_context(in_file)?;
        if let Some(loss) = &loss {
            reply.text += &format!("\nin fixed point, {loss}");
            reply.json["fixed"] = json!(loss);
        }
        for (key, label, episodes) in [
            ("validation", "", episodes),
            ("fixed_validation", " in fixed point", fixed_episodes),
        ] {
            if let Some(Episodes { report, .. }) = episodes {
                reply.text += &format!("\nvalidation on the host{label}: {report}");
                reply.json[key] = json!(report.to_string());
            }
        }
        // A file that was asked for by name must have been run.
        let is_complete = self.artifacts.is_empty() || verification.unchecked.is_empty();
        reply.passed =
            verification.passed() && is_complete && !loss.is_some_and(|loss| loss.reduces_return());
        Ok(reply)
    }
}

impl PlantArgs {
    /// As [`find`](Self::find), for commands that do their main work without a plant. An `env` line
    /// that this program cannot open, such as the user's own plant, is passed over with a note.
    pub(super) fn find_if_known(
        &self,
        policy: &Policy,
        path: &Path,
        context: &Context,
    ) -> anyhow::Result<Option<Arc<dyn Simulator>>> {
        let unnamed = Policy {
            env: None,
            ..policy.clone()
        };
        if let Some(plant) = self.find(&unnamed, path, context)? {
            return Ok(Some(plant));
        }
        self.find(policy, path, context).or_else(|cause| {
            eprintln!(
                "note: no episodes are run: {}",
                super::hints::format_error(&cause)
            );
            Ok(None)
        })
    }
}
