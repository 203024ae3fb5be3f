//! What emitted files export beside `decide`, and the builds and blobs that they reject.

use std::process::Command;

use treeforge::emit::{self, Backend, Options};
use treeforge::policy::Policy;
use treeforge_runtime::{self as runtime, Arithmetic, Fixed, Float, LoadError, Slot};
use treeforge_tests::{CommandOutput, Workspace};

const STEPPER: &str = include_str!("../../runtime/tests/blobs/v2-integer.policy");
const SUM: &str = "inputs p in [-1, 1], q in [-1, 1], r in [-1, 1]  actions off, on
    if 0.3*p + q - r > 0.125 { on } else { off }";

/// The standard output of a shell `script`, which must succeed.
#[track_caller]
fn run_script(workspace: &Workspace, script: &str) -> String {
    let output = CommandOutput::from_command(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(workspace.path("")),
    );
    assert_eq!(output.status, Some(0), "{output:#?}");
    output.stdout.trim().to_owned()
}

fn verify_with_cc(workspace: &Workspace, cc: &str, arguments: &str) -> CommandOutput {
    CommandOutput::from_command(
        workspace
            .build_command(&format!("verify {arguments}"))
            .env("CC", cc),
    )
}

fn emit_blob(text: &str, fixed: bool) -> Vec<u8> {
    let options = Options {
        fixed,
        ..Options::new(Backend::Blob)
    };
    emit::emit(&text.parse().unwrap(), &options).unwrap()
}

fn compute_fingerprint(text: &str, fixed: bool) -> u64 {
    emit::compute_fingerprint(&text.parse().unwrap(), fixed).unwrap()
}

#[test]
fn every_language_exports_the_action_values() {
    let workspace = Workspace::default();
    workspace.write(
        "main.rs",
        r#"mod p; fn main() { println!("{:?}", p::decide(&[1.0]).value()); }"#,
    );
    for (actions, c_suffix, expected) in [
        ("values = 4, action_minus_7 = -9", "", ["-9", "-9", "-9"]),
        ("action_3, action_minus_7", "", ["-7", "-7", "-7"]),
        (
            "a = [0, 1], action_minus_7 = [2, -3]",
            "[1]",
            ["[2, -3]", "-3", "(2, -3)"],
        ),
    ] {
        workspace.write(
            "p.policy",
            format!("inputs x  actions {actions}\n action_minus_7"),
        );
        workspace.write(
            "main.c",
            format!(
                "#include <stdio.h>\n#include \"p.h\"\nint main(void) {{ const float x[] = {{1}};
             printf(\"%d\", (int)POLICY_ACTION_VALUES[policy_decide(x)]{c_suffix}); }}"
            ),
        );
        for extension in ["rs", "h", "py"] {
            workspace.run_json(&format!("emit p.policy -o p.{extension}"));
        }
        let scripts = [
            "rustc --edition 2024 main.rs && ./main",
            "cc main.c -o main && ./main",
            "python3 -Bc 'import p; print(p.ACTION_VALUES[p.decide([1])])'",
        ];
        assert_eq!(
            scripts.map(|script| run_script(&workspace, script)),
            expected
        );
    }
}

#[test]
fn integer_outputs_round_ties_to_even_in_both_arithmetics() {
    let policy: Policy = STEPPER.parse().unwrap();
    let fixed = emit::convert_to_fixed_point(&policy).unwrap();
    for halves in -16..=16 {
        for load in [0.0, 1.0] {
            let row = [halves as f32 / 2.0, load];
            assert_eq!(fixed.decide(&row), policy.decide(&row), "{row:?}");
        }
    }

    let workspace = Workspace::default();
    workspace
        .write("p.policy", STEPPER)
        .run_json("verify p.policy");
    workspace.run_json("verify p.policy --fixed");
    // Rounding half up differs only at ties, so the probes must include some.
    workspace.run_json("emit p.policy -o p.py");
    let half_up = "\n\ndef round(value):\n    return math.floor(value + 0.5)\n";
    workspace.write("p.py", workspace.read("p.py") + half_up);
    assert!(
        workspace
            .run("verify p.policy p.py")
            .stdout
            .contains("DIFFERS")
    );
}

#[test]
fn a_firmware_rejects_other_action_values_and_other_rounding() {
    let load = |blob: &str, firmware: &str| {
        let [blob, firmware] = [blob, firmware].map(|controls| format!("inputs x  {controls}"));
        runtime::Policy::<Float>::load(
            &emit_blob(&blob, false),
            compute_fingerprint(&firmware, false),
        )
        .err()
    };
    let distinct = [
        "actions a, b\n a",
        "actions a = 1, b = 2\n a",
        "actions a = 2, b = 1\n a",
        "actions a = [1, 2], b = [2, 1]\n a",
        "outputs u in [0, 4]\n u = x",
        "outputs u in [0, 4] integer\n u = x",
    ];
    for blob in distinct {
        for firmware in distinct {
            let expected = (blob != firmware).then_some(LoadError::OtherInterface);
            assert_eq!(load(blob, firmware), expected, "{blob} in {firmware}");
        }
    }
    let declared = "actions action_2, action_3 in [2, 3]\n action_2";
    assert_eq!(
        load("actions action_2, action_3\n action_2", declared),
        None
    );
}

#[test]
fn a_firmware_keeps_its_own_output_limits() {
    fn assert_limits_are_kept<A: Arithmetic>(fixed: bool) {
        // All of these ranges have the same fixed-point scale.
        let format_policy = |range: &str, gain: f32| {
            format!("inputs x in [-1, 1]  outputs u in {range}  u = {gain}*x")
        };
        let firmware = format_policy("[-0.3, 0.4]", 1.0);
        let fingerprint = compute_fingerprint(&firmware, fixed);
        let mut slot = Slot::<A, 128>::new(&emit_blob(&firmware, fixed), fingerprint).unwrap();
        for wider in ["[-0.3, 0.45]", "[-0.45, 0.4]"] {
            let blob = emit_blob(&format_policy(wider, 1.0), fixed);
            assert!(runtime::Policy::<A>::load(&blob, fingerprint).is_err());
            assert!(Slot::<A, 128>::new(&blob, fingerprint).is_err());
            assert_eq!(slot.replace(&blob), Err(LoadError::WiderLimits));
        }
        let retuned = emit_blob(&format_policy("[-0.3, 0.4]", 2.0), fixed);
        assert!(runtime::Policy::<A>::load(&retuned, fingerprint).is_ok());
        assert_eq!(
            slot.replace(&emit_blob(&format_policy("[0, 0.3]", 1.0), fixed)),
            Ok(())
        );
        assert_eq!(slot.replace(&retuned), Ok(()));
    }
    assert_limits_are_kept::<Float>(false);
    assert_limits_are_kept::<Fixed>(true);

    let text = include_str!("../../runtime/tests/blobs/v1-outputs.policy");
    let stored = include_bytes!("../../runtime/tests/blobs/v1-outputs.blob");
    let load = |text: &str| {
        runtime::Policy::<Float>::load(stored, compute_fingerprint(text, false)).is_ok()
    };
    assert!(load(text) && !load(&text.replace("[-2, 2]", "[-1, 1]")));
}

#[test]
fn a_fixed_point_header_exports_its_scales() {
    let workspace = Workspace::default();
    workspace.write(
        "p.policy",
        "inputs a in [0, 100], scales in [10, 20]  outputs scales in [-1, 1]  scales = 0.01*a",
    );
    workspace.run_json("emit p.policy --fixed --name pump -o p.h");
    workspace.write(
        "main.c",
        r#"#include <stdio.h>
        #include "p.h"
        int main(void) {
            printf("%g %g %g", 1 / PUMP_INPUT_SCALES[PUMP_INPUT_A][1],
                PUMP_INPUT_SCALES[PUMP_INPUT_SCALES_][0], 1 / PUMP_OUTPUT_SCALES[0][1]);
        }"#,
    );
    assert_eq!(
        run_script(&workspace, "cc main.c -o main && ./main"),
        "256 15 16384"
    );
}

#[test]
fn no_prefix_collides_with_an_input() {
    let workspace = Workspace::default();
    workspace.write(
        "p.policy",
        "inputs round, clamp, x_round  outputs u in [0, 1]  u = 2*round + 3*clamp + 4*x_round",
    );
    for prefix in ["in", "in_x", "input"] {
        workspace.run_json(&format!("emit p.policy --name {prefix} -o p.h"));
        workspace.run_json("verify p.policy p.h");
    }
}

#[test]
fn verify_builds_with_the_flags_in_cc_and_no_others() {
    let workspace = Workspace::default();
    workspace
        .write("p.policy", SUM)
        .run_json("emit p.policy -o p.h");
    let fast = verify_with_cc(&workspace, "cc -Ofast", "p.policy p.h");
    assert_eq!(fast.status, Some(1), "{fast:#?}");
    assert!(fast.stdout.contains("Fast math"), "{fast:#?}");

    let unoptimized = "#ifdef __OPTIMIZE__\n#error optimized\n#endif\n";
    workspace.write("p.h", workspace.read("p.h") + unoptimized);
    let strict = "cc -O0 -Wall -Wextra -Wmissing-prototypes -Werror";
    let plain = verify_with_cc(&workspace, strict, "p.policy p.h");
    assert_eq!(plain.status, Some(0), "{plain:#?}");
}

/// Linking with `-Ofast` also turns on flush-to-zero.
#[test]
fn axis_aligned_conditions_and_fixed_point_agree_under_fast_math() {
    let workspace = Workspace::default();
    workspace
        .write("sum.policy", SUM.replace("[-1, 1]", "[-0.7, -0.1]"))
        .run_json("emit sum.policy --fixed -o sum.h");
    workspace.write(
        "sign.policy",
        "inputs v  actions back, stop, creep, go
        if v < 0 { back } else if v <= 1e-40 { stop } else if v <= 0.3 { creep } else { go }",
    );
    workspace.run_json("emit sign.policy -o sign.h");
    for cc in ["cc -Ofast", "cc -O2 -funsafe-math-optimizations"] {
        for arguments in ["sum.policy sum.h", "sign.policy sign.h"] {
            let output = verify_with_cc(&workspace, cc, arguments);
            assert_eq!(output.status, Some(0), "{cc}: {output:#?}");
        }
    }
}

#[test]
fn verify_names_a_temporary_directory_that_fills_during_a_build() {
    let workspace = Workspace::default();
    workspace
        .write("p.policy", SUM)
        .run_json("emit p.policy -o p.rs");
    // The sources fit under this limit on a file's size, and the linked program does not.
    (workspace.run_limited("-f 100", "verify p.policy p.rs"))
        .assert_rejected(&["temporary directory", "TMPDIR"]);
}
