//! Builds an artifact into a Rust firmware, and runs that in QEMU.

use std::path::Path;
use std::process::Command;

use treeforge_emit::Backend;
use treeforge_runtime::{Bare, Fixed, Float, Interpreter, LoadError, Policy};

use super::target::QemuBoard;
use super::{Counts, DECIDE_SYMBOL, Device, FIRMWARE, PROBE};
use crate::tool::ToolError;
use crate::{Artifact, subject};

const HARNESS: [(&str, &str); 5] = [
    ("board.rs", include_str!("../harness/board.rs")),
    ("compiled.rs", include_str!("../harness/compiled.rs")),
    ("device.rs", include_str!("../harness/device.rs")),
    ("interpret.rs", include_str!("../harness/interpret.rs")),
    ("link.ld", include_str!("../harness/link.ld")),
];

/// The settings of a firmware's release profile.
const PROFILE: [&str; 3] = ["-Copt-level=s", "-Ccodegen-units=1", "-Cpanic=abort"];

impl Device<'_> {
    /// Leaves the files `FIRMWARE`, `PROBE` and `answers` in the directory.
    pub(super) fn run_in_qemu(
        &self,
        board: &QemuBoard,
        artifact: &Artifact,
    ) -> Result<Counts, ToolError> {
        let (directory, backend) = (self.directory, artifact.backend());
        self.require_core()?;
        for (name, text) in HARNESS {
            directory.write(name, text)?;
        }
        let arguments = match backend {
            Backend::Rust => {
                directory.write("policy.rs", artifact.bytes())?;
                Vec::new()
            }
            Backend::C => self.build_c(artifact)?,
            Backend::Blob => self.build_runtime(artifact.bytes())?,
            Backend::Python => {
                return Err(ToolError::Unavailable("Python does not run there".into()));
            }
        };
        let build_link_command = |entry| self.build_link_command(board, backend, &arguments, entry);
        directory.run(build_link_command("reset")?.args(["-o", FIRMWARE]))?;
        directory.run(build_link_command(DECIDE_SYMBOL)?.args(["--cfg=probe", "-o", PROBE]))?;

        // At 2^8 ns per instruction, even the slowest clock ticks four times during each.
        let settings = "-icount shift=8 -display none -nic none -semihosting -kernel";
        let arguments = board.machine.split(' ').chain(settings.split(' '));
        directory.run(Command::new(board.program).args(arguments).arg(FIRMWARE))?;
        Ok(Counts {
            instructions: count_instructions(&directory.take_words("ticks")?),
            cycles: Vec::new(),
        })
    }

    fn add_target_arguments(&self, mut rustc: Command) -> Command {
        rustc.arg(format!("--target={}", self.target)).args(PROFILE);
        rustc
    }

    fn require_core(&self) -> Result<(), ToolError> {
        self.directory.write("control.rs", "#![no_std]")?;
        let mut rustc = self.add_target_arguments(subject::build_rustc_command());
        match self
            .directory
            .run(rustc.args(["--crate-type=lib", "--emit=metadata", "control.rs"]))
        {
            Err(ToolError::Failed(_)) => Err(ToolError::Unavailable(format!(
                "rustc cannot build for it: run `rustup target add {}`",
                self.target
            ))),
            outcome => outcome.map(drop),
        }
    }

    /// Compiles a header, and returns the arguments that link it.
    fn build_c(&self, artifact: &Artifact) -> Result<Vec<String>, ToolError> {
        let source = subject::prepare_c_arguments(self.directory, artifact, self.expected)?;
        (self.directory).run(self.build_gcc_command().arg("-c").args(source))?;
        // A C firmware takes its helpers from libgcc, so that is linked before Rust's own.
        let libgcc =
            (self.directory).run(self.build_gcc_command().arg("-print-libgcc-file-name"))?;
        let libgcc_directory = Path::new(libgcc.trim()).parent().unwrap_or(Path::new("."));
        Ok(vec![
            "-Clink-arg=subject.o".into(),
            format!("-Lnative={}", libgcc_directory.display()),
            "-lstatic=gcc".into(),
        ])
    }

    /// Compiles the runtime, and returns the arguments that link the smallest one that accepts
    /// `blob`.
    fn build_runtime(&self, blob: &[u8]) -> Result<Vec<String>, ToolError> {
        let fingerprint = self.expected.fingerprint;
        let to_tool_error = |cause: LoadError| ToolError::Failed(cause.to_string());
        match self.expected.scales {
            Some(_) => drop(Interpreter::<Fixed>::load(blob, fingerprint).map_err(to_tool_error)?),
            None => drop(Interpreter::<Float>::load(blob, fingerprint).map_err(to_tool_error)?),
        }
        self.directory.write("policy.blob", blob)?;
        for (name, text) in treeforge_runtime::SOURCES {
            self.directory.write(name, text)?;
        }
        let library = [
            "--crate-type=rlib",
            "--crate-name=treeforge_runtime",
            "lib.rs",
        ];
        self.directory.run(
            self.add_target_arguments(subject::build_rustc_command())
                .args(library),
        )?;
        let mut arguments = vec!["--extern=treeforge_runtime=libtreeforge_runtime.rlib".into()];
        arguments.extend(Policy::<Bare>::load(blob, fingerprint).map(|_| "--cfg=bare".into()));
        Ok(arguments)
    }

    fn build_link_command(
        &self,
        board: &QemuBoard,
        backend: Backend,
        arguments: &[String],
        entry: &str,
    ) -> Result<Command, ToolError> {
        let mut rustc = self.add_target_arguments(subject::prepare_rust_compiler(
            self.directory,
            self.expected,
        )?);
        rustc.args([
            "device.rs",
            "-Clto",
            &format!("--cfg=backend=\"{backend}\""),
        ]);
        rustc.args(arguments).arg(format!(
            "-Clink-args=--defsym=FLASH_START={} --defsym=stack_top={} -Tlink.ld --entry={entry}",
            board.flash_start, board.stack_top
        ));
        Ok(rustc)
    }
}

/// The instruction count of each decision, from its ticks and those of two calls of known length.
fn count_instructions(ticks: &[u32]) -> Vec<u64> {
    let Some((calibration, ticks)) = ticks.split_first_chunk::<4>() else {
        return Vec::new();
    };
    let [
        short_instructions,
        short_ticks,
        long_instructions,
        long_ticks,
    ] = calibration.map(f64::from);
    let count = |&ticks: &u32| {
        short_instructions
            + (f64::from(ticks) - short_ticks) * (long_instructions - short_instructions)
                / (long_ticks - short_ticks)
    };
    ticks
        .iter()
        .map(|ticks| count(ticks).round() as u64)
        .collect()
}
