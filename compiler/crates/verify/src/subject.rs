//! Configures the harnesses in `harness/` for the artifact that they wrap.

use std::process::Command;

use treeforge_policy::Controls;

use super::Artifact;
use super::answers::ExpectedResults;
use super::step::Step;
use super::tool::{TempDirectory, ToolError, build_tool_command};

/// The 32-bit words in which a harness keeps three states of any emitted policy.
const MEMORY_WORDS: usize = 1024;

fn get_decision_kind(expected: &ExpectedResults<'_>) -> &'static str {
    match expected.policy.interface.controls {
        Controls::Actions(_) => "action",
        Controls::Allowed(_) => "allowed",
        Controls::Outputs(_) => "outputs",
    }
}

pub(super) fn build_rustc_command() -> Command {
    let mut rustc = build_tool_command("RUSTC", "rustc");
    rustc.args(["--edition=2024", "--cap-lints=allow"]);
    rustc
}

/// Writes `shape.rs`, and returns the compiler command for a Rust harness that includes it.
pub(super) fn prepare_rust_compiler(
    directory: &TempDirectory,
    expected: &ExpectedResults<'_>,
) -> Result<Command, ToolError> {
    let interface = &expected.policy.interface;
    let (scales, is_stateful) = (expected.scales.as_ref(), expected.policy.is_stateful());
    let [input_scales, output_scales] = expected.collect_scale_pairs();
    let shape = format!(
        "type Value = {};\nconst INPUTS: usize = {};\nconst WIDTH: usize = {};\n\
         const FINGERPRINT: u64 = {};\nconst SCALES: [&[(f32, f32)]; 2] = [&{:?}, &{:?}];\n\
         type Answer = [u32; 2 * WIDTH + 1];\nconst ROW_LENGTH: usize = {};\n\
         type Row = [f32; ROW_LENGTH];\nconst MEMORY_WORDS: usize = {};\n\
         type Memory = [u32; MEMORY_WORDS];\n",
        if scales.is_some() { "i16" } else { "f32" },
        interface.inputs.len(),
        interface.controls.width(),
        expected.fingerprint,
        input_scales,
        output_scales,
        Step::count_values(expected.policy),
        if is_stateful { MEMORY_WORDS } else { 1 },
    );
    directory.write("shape.rs", shape)?;
    let mut rustc = build_rustc_command();
    rustc.arg(format!("--cfg={}", get_decision_kind(expected)));
    rustc.args(scales.map(|_| "--cfg=fixed"));
    rustc.args(is_stateful.then_some("--cfg=stateful"));
    Ok(rustc)
}

/// Writes a header and its harness, and returns the arguments that compile the two.
pub(super) fn prepare_c_arguments(
    directory: &TempDirectory,
    artifact: &Artifact,
    expected: &ExpectedResults<'_>,
) -> Result<Vec<String>, ToolError> {
    let before_entry = artifact.text().split_once("_decide_checked(");
    let prefix = before_entry.and_then(|(before, _)| before.rsplit(char::is_whitespace).next());
    let prefix = prefix.ok_or_else(|| ToolError::Failed("it has no NAME_decide_checked".into()))?;
    directory.write("policy.h", artifact.bytes())?;
    directory.write("subject.c", include_str!("harness/subject.c"))?;
    let interface = &expected.policy.interface;
    Ok(vec![
        format!("-DNAMED(rest)={prefix}_##rest"),
        format!("-DUPPER(rest)={}_##rest", prefix.to_ascii_uppercase()),
        format!("-DINPUT_COUNT={}", interface.inputs.len()),
        format!("-DWIDTH={}", interface.controls.width()),
        format!(
            "-DKIND_{}",
            get_decision_kind(expected).to_ascii_uppercase()
        ),
        format!("-DIS_FIXED={}", u8::from(expected.scales.is_some())),
        format!("-DIS_STATEFUL={}", u8::from(expected.policy.is_stateful())),
        format!("-DROW_LENGTH={}", Step::count_values(expected.policy)),
        "subject.c".into(),
    ])
}
