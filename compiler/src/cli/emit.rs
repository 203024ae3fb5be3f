//! `emit`

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use serde_json::json;
use treeforge_emit::{
    Backend, NamedScale, Options, convert_with_scales, emit_allowing_imprecision,
};
use treeforge_equations::PlantFile;
use treeforge_fmu::{Version, export_policy};
use treeforge_policy::{Policy, files};
use treeforge_rollout::plant_file;
use treeforge_rules as rules;
use treeforge_verify::FixedLoss;

use super::plant::PlantArgs;
use super::{CommandOutput, Context};
use crate::choices::{Format, build_format_parser};

/// Compile a policy to Rust, C, Python, a blob or an FMU, or a plant to Rust
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge emit run/best.policy --to c --name pump -o pump.h")]
pub(super) struct Args {
    /// A .policy file, a blob, a fitted .rules file as a shield, or a .plant file (to Rust only)
    policy: PathBuf,
    /// The form [default: as the output's name ends: .rs, .h, .py, .blob or .fmu]
    #[arg(long, ignore_case = true, value_parser = build_format_parser())]
    to: Option<Format>,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The prefix of every name in a C header, or an FMU's model identifier
    #[arg(long, default_value = "policy")]
    name: String,
    /// Compute on integers alone, scaled by the declared ranges, and report what that costs
    #[arg(long)]
    fixed: bool,
    /// Make an input's or output's integer a raw count: n stands for OFFSET + n*STEP (repeatable)
    #[arg(long = "scale", value_name = "NAME=STEP[,OFFSET]", requires = "fixed")]
    scales: Vec<NamedScale>,
    /// The FMI version of an FMU: 2 or 3 [default: 2]
    #[arg(long, value_name = "VERSION")]
    fmi_version: Option<Version>,
    #[command(flatten)]
    plant: PlantArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let format = (self.to.or_else(|| Format::from_path(self.output.as_ref()?)))
            .context("give the form with --to rust, c, python, blob or fmu")?;
        ensure!(
            format == Format::Fmu || self.fmi_version.is_none(),
            "--fmi-version is for --to fmu"
        );
        let backend = match format {
            Format::Backend(backend) => backend,
            Format::Fmu => Backend::C,
        };
        if plant_file::is_plant_file(&self.policy.to_string_lossy()) {
            ensure!(
                backend == Backend::Rust && !self.fixed,
                "{}: a plant compiles only with --to rust, and without --fixed",
                self.policy.display()
            );
            let source = (PlantFile::load(&self.policy)?.emit_rust())
                .with_context(|| self.policy.display().to_string())?;
            return self.write_result(source.as_bytes(), format, None, context);
        }
        let options = Options {
            backend,
            name: self.name.clone(),
            fixed: self.fixed,
            scales: self.scales.clone(),
        };
        let policy = load_source(&self.policy)?;
        // `FixedLoss` checks the precision, before anything is written.
        let bytes = match format {
            Format::Backend(_) => emit_allowing_imprecision(&policy, &options),
            Format::Fmu => self.build_fmu(&policy, &options),
        };
        let bytes = bytes.with_context(|| self.policy.display().to_string())?;
        let loss = if self.fixed && !policy.is_fixed_point() {
            let plant = self.plant.find_if_known(&policy, &self.policy, context)?;
            let loss = convert_with_scales(&policy, &options.scales)
                .and_then(|fixed| FixedLoss::measure(&policy, &fixed, plant.as_deref()));
            Some(loss.with_context(|| self.policy.display().to_string())?)
        } else {
            None
        };
        self.write_result(&bytes, format, loss, context)
    }

    fn build_fmu(&self, policy: &Policy, options: &Options) -> treeforge_policy::Result<Vec<u8>> {
        let fmu = export_policy(policy, options, self.fmi_version.unwrap_or(Version::Fmi2))?;
        if let Err(cause) = fmu.platform {
            eprintln!(
                "warning: the FMU holds sources but no library: {cause}; name a C compiler with CC"
            );
        }
        Ok(fmu.bytes)
    }

    fn write_result(
        &self,
        bytes: &[u8],
        format: Format,
        loss: Option<FixedLoss>,
        context: &Context,
    ) -> anyhow::Result<CommandOutput> {
        let notes = loss
            .iter()
            .map(|loss| format!("{loss}\n"))
            .collect::<String>();

        let Some(output) = &self.output else {
            let is_binary = matches!(format, Format::Backend(Backend::Blob) | Format::Fmu);
            let is_binary_to_terminal = is_binary && io::stdout().is_terminal();
            ensure!(
                !context.json && !is_binary_to_terminal,
                "give the file to write with -o"
            );
            io::stdout().write_all(bytes)?;
            eprint!("{notes}");
            return Ok(CommandOutput::streamed());
        };
        files::ensure_distinct(output, &[&self.policy])?;
        files::write(output, bytes)?;
        let file = output.display().to_string();
        Ok(CommandOutput::new(
            format!("wrote {file} ({} bytes)\n{notes}", bytes.len()),
            json!({ "file": file, "to": format.to_string(), "bytes": bytes.len(), "fixed": loss }),
        ))
    }
}

/// The policy or shield at `path`.
pub(super) fn load_source(path: &Path) -> treeforge_policy::Result<Policy> {
    match path.extension() {
        Some(end) if end.eq_ignore_ascii_case("rules") => rules::load_shield(path),
        _ => Policy::load(path),
    }
}
