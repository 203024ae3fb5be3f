//! Runs an artifact on this machine.
//!
//! Code that contains integer comparisons for cores with no FPU is built both ways.

use std::process::Command;

use treeforge_emit::Backend;
use treeforge_runtime::{Arithmetic, Bare, Controller, Fixed, Float, LoadError, Outputs, Policy};

use super::answers::ExpectedResults;
use super::interpret::{self, Entries, MAX_STATE_WORDS, Quantity};
use super::step::Step;
use super::tool::{TempDirectory, ToolError, build_tool_command};
use super::{Artifact, Check, subject};

const NO_FPU: &str = " (as built with no FPU)";

pub(super) fn check_artifact(
    artifact: &Artifact,
    expected: &ExpectedResults<'_>,
) -> Result<Vec<Check>, ToolError> {
    let run_in_temp_directory = |run: fn(
        &TempDirectory,
        &Artifact,
        &ExpectedResults<'_>,
    ) -> Result<BuildResults, ToolError>| {
        let directory = TempDirectory::new()?;
        directory.write("rows", expected.encode_rows())?;
        run(&directory, artifact, expected)
    };
    let builds = match artifact.backend() {
        Backend::Rust => run_in_temp_directory(run_rust),
        Backend::C => run_in_temp_directory(run_c),
        Backend::Python => run_in_temp_directory(run_python),
        Backend::Blob => run_blob(artifact.bytes(), expected),
    };
    (builds?.into_iter())
        .map(|(build, words)| expected.compare(format!("{}{build}", artifact.name()), &words))
        .collect()
}

/// For each build, the suffix of its name and the words that it wrote.
type BuildResults = Vec<(&'static str, Vec<u32>)>;

fn run_rust(
    directory: &TempDirectory,
    artifact: &Artifact,
    expected: &ExpectedResults<'_>,
) -> Result<BuildResults, ToolError> {
    const SWITCH: &str = "const INTEGER_TESTS: bool =";
    let has_switch = artifact.text().contains(SWITCH);
    let switched = artifact
        .text()
        .replace(SWITCH, &format!("{SWITCH} true ||"));
    directory.write("policy.rs", artifact.bytes())?;
    directory.write("no_fpu.rs", switched)?;
    directory.write("compiled.rs", include_str!("harness/compiled.rs"))?;
    directory.write("host.rs", include_str!("harness/host.rs"))?;
    let mut rustc = subject::prepare_rust_compiler(directory, expected)?;
    rustc.args(has_switch.then_some("--cfg=no_fpu"));
    // Without optimisation it builds faster, and an integer overflow panics.
    rustc.args(["host.rs", "-Cstrip=symbols", "-Ccodegen-units=1"]);
    directory.run_with_control(&mut rustc, || {
        directory.write("control.rs", "fn main() { const { 1_f32.copysign(0.0) }; }")?;
        directory.run(subject::build_rustc_command().arg("control.rs"))
    })?;
    let builds = [("", "plain"), (NO_FPU, "no_fpu")].into_iter();
    (builds.take(1 + usize::from(has_switch)))
        .map(|(build, argument)| {
            directory.run(Command::new(directory.path("host")).arg(argument))?;
            Ok((build, directory.take_words("answers")?))
        })
        .collect()
}

fn run_c(
    directory: &TempDirectory,
    artifact: &Artifact,
    expected: &ExpectedResults<'_>,
) -> Result<BuildResults, ToolError> {
    /// Above this many bytes of source, optimising takes minutes.
    const OPTIMISED_BYTES: usize = 200_000;
    let arguments = subject::prepare_c_arguments(directory, artifact, expected)?;
    let mut guards = artifact
        .text()
        .lines()
        .filter_map(|line| line.strip_prefix("#ifndef "));
    let switch = guards.find(|name| name.ends_with("_INTEGER_TESTS"));
    let builds = [("", None)].into_iter();
    let builds = builds.chain(switch.map(|switch| (NO_FPU, Some(format!("-D{switch}=1")))));
    let build_cc_command = || {
        let mut cc = build_tool_command("CC", "cc");
        // A user's `CC` is used unchanged. Otherwise these flags allow the compiler to fuse
        // multiplies and adds, as a user's flags may.
        if std::env::var_os("CC").is_none_or(|value| value.is_empty()) {
            let is_optimised = artifact.bytes().len() < OPTIMISED_BYTES;
            cc.args([
                if is_optimised { "-O2" } else { "-O0" },
                "-ffp-contract=fast",
            ]);
            cc.args(cfg!(target_arch = "x86_64").then_some("-march=native"));
        }
        cc.args(["-o", "host"]);
        cc
    };
    builds
        .map(|(build, switch)| {
            directory.run_with_control(build_cc_command().args(&arguments).args(switch), || {
                directory.write(
                    "control.c",
                    "#include <stdio.h>\nint main(void) { return 0; }",
                )?;
                directory.run(build_cc_command().arg("control.c"))
            })?;
            directory.run(&mut Command::new(directory.path("host")))?;
            Ok((build, directory.take_words("answers")?))
        })
        .collect()
}

fn run_python(
    directory: &TempDirectory,
    artifact: &Artifact,
    expected: &ExpectedResults<'_>,
) -> Result<BuildResults, ToolError> {
    directory.write("policy.py", artifact.bytes())?;
    directory.write("host.py", include_str!("harness/host.py"))?;
    let interface = &expected.policy.interface;
    let counts = [
        interface.inputs.len(),
        interface.controls.width(),
        Step::count_values(expected.policy),
    ];
    let counts = counts.map(|count| count.to_string());
    let build_python_command = || build_tool_command("PYTHON", "python3");
    directory.run_with_control(build_python_command().arg("host.py").args(counts), || {
        directory.run(build_python_command().args(["-c", "import array, math, struct"]))
    })?;
    Ok(vec![("", directory.take_words("answers")?)])
}

fn run_blob(bytes: &[u8], expected: &ExpectedResults<'_>) -> Result<BuildResults, ToolError> {
    let full_result = match expected.scales {
        Some(_) => run_interpreter::<Fixed>(bytes, expected),
        None => run_interpreter::<Float>(bytes, expected),
    };
    let mut builds = vec![(
        "",
        full_result.map_err(|cause| ToolError::Failed(cause.to_string()))?,
    )];
    let axis_aligned_words = run_interpreter::<Bare>(bytes, expected);
    builds.extend(axis_aligned_words.map(|words| (" (interpreter without sums)", words)));
    Ok(builds)
}

fn run_interpreter<A: Arithmetic<Value: Quantity>>(
    bytes: &[u8],
    expected: &ExpectedResults<'_>,
) -> Result<Vec<u32>, LoadError> {
    Ok(if expected.policy.is_stateful() {
        let controller = Controller::<A, MAX_STATE_WORDS>::load(bytes, expected.fingerprint)?;
        collect_answers(&controller, expected)
    } else {
        collect_answers(&Policy::<A>::load(bytes, expected.fingerprint)?, expected)
    })
}

fn collect_answers<V: Quantity>(
    policy: &(impl Entries<V> + Clone),
    expected: &ExpectedResults<'_>,
) -> Vec<u32>
where
    for<'a> Outputs<'a, V>: Iterator<Item = V>,
{
    let mut policies = [(); 3].map(|()| policy.clone());
    let scales = expected.collect_scale_pairs();
    let scales = [&scales[0][..], &scales[1][..]];
    let mut words = vec![
        expected.fingerprint as u32,
        (expected.fingerprint >> 32) as u32,
    ];
    let mut inputs = vec![V::default(); expected.policy.interface.inputs.len()];
    for row in expected
        .harness_rows
        .chunks(Step::count_values(expected.policy))
    {
        let start = words.len();
        words.resize(start + expected.count_result_words(), 0);
        interpret::answer(&mut policies, scales, row, &mut inputs, &mut words[start..]);
    }
    words
}
