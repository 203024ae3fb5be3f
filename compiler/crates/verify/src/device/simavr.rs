//! Builds a C header into an AVR firmware, and runs that in simavr.
//!
//! The `simavr` program cannot pass files to a firmware, so a small one is built on its library.

use std::process::Command;

use object::{Object, ObjectSymbol};
use treeforge_emit::Backend;

use super::target::AVR_CHIP;
use super::{Counts, DECIDE_SYMBOL, Device, FIRMWARE, PROBE, parse_elf};
use crate::tool::{ToolError, build_tool_command};
use crate::{Artifact, subject};

impl Device<'_> {
    /// Leaves the files `FIRMWARE`, `PROBE` and `answers` in the directory.
    pub(super) fn run_in_simavr(&self, artifact: &Artifact) -> Result<Counts, ToolError> {
        if artifact.backend() != Backend::C {
            return Err(ToolError::Unavailable("only C is built for AVR".into()));
        }
        let directory = self.directory;
        let source = subject::prepare_c_arguments(directory, artifact, self.expected)?;
        let build_link_command = |output| {
            let mut gcc = self.build_gcc_command();
            gcc.args(&source).args(["-Wl,--gc-sections", "-o", output]);
            gcc
        };
        directory.run_with_control(&mut build_link_command(FIRMWARE), || {
            directory.write("control.c", "#include <avr/io.h>\nint main(void) {}")?;
            directory.run(self.build_gcc_command().arg("control.c"))
        })?;
        // The definitions keep libgcc's start-up loops, which every firmware has, out of the size.
        let probe_arguments = format!(
            "-DPROBE -nostartfiles -Wl,--entry={DECIDE_SYMBOL} -Wl,--defsym=__do_copy_data=0 \
             -Wl,--defsym=__do_clear_bss=0"
        );
        directory.run(build_link_command(PROBE).args(probe_arguments.split(' ')))?;

        self.build_emulator()?;
        let address = (parse_elf(&directory.read(FIRMWARE)?)?.symbol_by_name(DECIDE_SYMBOL))
            .map(|symbol| symbol.address().to_string())
            .ok_or_else(|| ToolError::Failed(format!("the firmware has no `{DECIDE_SYMBOL}`")))?;
        let mut emulator = Command::new(directory.path("emulator"));
        directory.run(emulator.args([AVR_CHIP, FIRMWARE, &address]))?;
        let words = directory.take_words("counts")?;
        let (instructions, cycles) = (words.as_chunks().0.iter())
            .map(|&[instructions, cycles]| (u64::from(instructions), u64::from(cycles)))
            .unzip();
        Ok(Counts {
            instructions,
            cycles,
        })
    }

    fn build_emulator(&self) -> Result<(), ToolError> {
        (self.directory).write("simavr.c", include_str!("../harness/simavr.c"))?;
        let mut cc = build_tool_command("CC", "cc");
        match (self.directory).run(cc.args(["simavr.c", "-O1", "-lsimavr", "-o", "emulator"])) {
            Err(ToolError::Failed(cause)) => Err(ToolError::Unavailable(format!(
                "simavr's headers and library are not installed (on Debian, libsimavr-dev): {cause}"
            ))),
            outcome => outcome.map(drop),
        }
    }
}
