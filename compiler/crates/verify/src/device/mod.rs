//! Runs an artifact on a bare-metal target in an emulator, and measures it.

mod bound;
mod disassembly;
mod qemu;
mod simavr;
mod target;

use std::process::Command;

use object::{Object, ObjectSection};
use treeforge_emit::Backend;
use treeforge_policy::Error;

use self::disassembly::Disassembly;
pub use self::target::Target;
use super::answers::ExpectedResults;
use super::tool::{TempDirectory, ToolError};
use super::{Artifact, Check, Cost};

/// The function whose calls are measured.
const DECIDE_SYMBOL: &str = "harnessed_decide";
/// The ELF file that runs.
const FIRMWARE: &str = "firmware";
/// The ELF file that holds only `DECIDE_SYMBOL` and what it needs.
const PROBE: &str = "probe";

struct Device<'a> {
    target: Target,
    directory: &'a TempDirectory,
    expected: &'a ExpectedResults<'a>,
}

/// What each row's decision took.
struct Counts {
    instructions: Vec<u64>,
    /// Empty if the emulator does not model cycles.
    cycles: Vec<u64>,
}

pub(super) fn check_artifact(
    target: Target,
    artifact: &Artifact,
    expected: &ExpectedResults<'_>,
) -> Result<Check, ToolError> {
    let directory = TempDirectory::new()?;
    directory.write("rows", expected.encode_rows())?;
    let device = Device {
        target,
        directory: &directory,
        expected,
    };
    let counts = match target.qemu_board() {
        Some(board) => device.run_in_qemu(&board, artifact)?,
        None => device.run_in_simavr(artifact)?,
    };
    let name = format!("{} on {target}", artifact.name());
    let check = expected.compare(name, &directory.take_words("answers")?)?;

    let stored_bytes = match artifact.backend() {
        Backend::Blob => artifact.bytes().len() as u64,
        _ => 0,
    };
    let typical_count = expected.probes.typical_count;
    let typical_total: u64 = counts.instructions.iter().take(typical_count).sum();
    let bound = device.compute_bound()?;
    let cost = Cost {
        flash_bytes: measure_flash_bytes(&directory.read(PROBE)?)? + stored_bytes,
        mean_instructions: typical_total as f64 / typical_count as f64,
        worst_instructions: counts.instructions.into_iter().max().unwrap_or(0),
        worst_cycles: counts.cycles.into_iter().max(),
        instruction_bound: bound.as_ref().ok().copied(),
        no_bound_reason: bound.err(),
    };
    Ok(Check {
        cost: Some(cost),
        ..check
    })
}

impl Device<'_> {
    fn build_gcc_command(&self) -> Command {
        let mut gcc = Command::new(self.target.find_gnu_tool("gcc"));
        let settings = "-std=gnu11 -Os -ffreestanding -ffunction-sections -fdata-sections";
        gcc.args(self.target.gcc_arguments().split(' '))
            .args(settings.split(' '));
        gcc
    }

    /// The bound on the instructions of the machine code that ran, or the reason that it has none.
    fn compute_bound(&self) -> Result<Result<u64, String>, Error> {
        let mut objdump = Command::new(self.target.find_gnu_tool("objdump"));
        let arguments = "--disassemble --disassemble-zeroes --demangle --no-show-raw-insn";
        match (self.directory).run(objdump.args(arguments.split(' ')).arg(FIRMWARE)) {
            Ok(text) => {
                let code = Disassembly::parse(&text, self.target.architecture());
                Ok(bound::compute_instruction_bound(&code, DECIDE_SYMBOL))
            }
            Err(ToolError::Unavailable(reason) | ToolError::Failed(reason)) => Ok(Err(reason)),
            Err(ToolError::Error(error)) => Err(error),
        }
    }
}

fn parse_elf(bytes: &[u8]) -> Result<object::File<'_>, Error> {
    object::File::parse(bytes).map_err(|cause| Error::Tool(cause.to_string()))
}

fn measure_flash_bytes(elf: &[u8]) -> Result<u64, Error> {
    let file = parse_elf(elf)?;
    let sections = [".text", ".rodata", ".data"].into_iter();
    let sections = sections.filter_map(|name| file.section_by_name(name));
    Ok(sections.map(|section| section.size()).sum())
}
