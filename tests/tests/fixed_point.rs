//! Fixed point keeps a policy's branches, or is rejected with the cause; `verify` measures the rest.

use std::collections::BTreeSet;

use treeforge::emit::{self, Backend, FixedPolicy, Options};
use treeforge::policy::{Decision, Policy};
use treeforge::verify::{Artifact, verify};
use treeforge_envs::Draws;
use treeforge_tests::{Workspace, get_repository_root};

/// A balancing policy whose velocities' ranges are `VELOCITY`.
const CART: &str = "env CartPole-v1
    inputs x in [-4, 4], v in [-VELOCITY, VELOCITY], theta in [-0.5, 0.5], omega in [-VELOCITY, VELOCITY]
    actions left, right
    if 0.1*x + 0.3*v + 3*theta + omega > 0 { right } else { left }";

fn quantize(text: &str) -> treeforge::Result<FixedPolicy> {
    let policy = text.parse().unwrap();
    emit::check_precision(&policy)?;
    FixedPolicy::new(&policy)
}

#[track_caller]
fn assert_rejected(text: &str, expected_fragments: &[&str]) {
    let message = quantize(text).err().expect(text).to_string();
    for fragment in expected_fragments {
        assert!(message.contains(fragment), "no {fragment} in: {message}");
    }
}

#[test]
fn a_branch_beyond_the_integers_is_rejected_until_the_range_is_widened() {
    for tree in [
        "if bar > 40 { vent } else { run }",
        "if bar <= 40 { run } else { vent }",
        "if 0.5*bar > 20 { vent } else { run }",
        "if bar + flow > 40 { vent } else { run }",
        "if flow < 0.5 { if bar + 8*flow > 30 { vent } else { run } } else { run }",
    ] {
        let policy =
            |high| format!("inputs bar in [0, {high}], flow in [0, 1]  actions run, vent  {tree}");
        assert_rejected(&policy(10), &["`bar`", "widen the declared range"]);
        assert_eq!(
            quantize(&policy(50)).unwrap().decide(&[1e4, 0.0]),
            Decision::Action(1)
        );
    }
    assert_rejected(
        "inputs kelvin in [280, 320]  actions run, heat  if kelvin < 200 { heat } else { run }",
        &["`kelvin`", "past 200"],
    );
}

#[test]
fn a_band_narrower_than_a_step_is_rejected_until_the_range_is_narrowed() {
    for tree in [
        "if a > 0.1 { up } else if a < -0.1 { down } else { hold }",
        "if a > 20.1 { up } else if a > 20 { hold } else { down }",
        "if a - b > 0.1 { up } else if b - a > 0.1 { down } else { hold }",
        "if a - b > 0.1 { up } else if 3*a - 3*b < -0.3 { down } else { hold }",
        "if a < 0 { down } else if b < 0 { down } else if a + b < 0.1 { hold } else { up }",
        "if b < 0.1 { hold } else if a > 0 { up } else { down }",
    ] {
        let policy = |high| {
            format!(
                "inputs a in [-{high}, {high}], b in [0, {high}]  actions hold, up, down  {tree}"
            )
        };
        assert_rejected(
            &policy(60_000),
            &["in steps of 2", "narrow the declared range"],
        );
        assert!(quantize(&policy(100)).is_ok(), "{tree}");
    }
}

#[test]
fn dead_branches_and_branches_of_ties_are_accepted() {
    for tree in [
        "if a > 0 { up } else if a < 0 { down } else { hold }",
        "if a - b > 0 { up } else if a - b < 0 { down } else { hold }",
        "if a < 0.5 { if a > 900 { up } else { down } } else { hold }",
        "if a + b < 0.5 { if a + b > 0.75 { up } else { down } } else { hold }",
        "if a > 1.5 { up } else if a + b >= 2 { down } else { hold }",
    ] {
        let text = format!("inputs a in [0, 1], b in [0, 1]  actions hold, up, down  {tree}");
        assert_eq!(quantize(&text).err().map(|error| error.to_string()), None);
    }
}

#[test]
fn a_dropped_term_or_a_coarse_output_is_rejected() {
    assert_rejected(
        "inputs rpm in [-9e5, 9e5], slip in [0, 1]  actions a, b  if rpm + slip > 0 { a } else { b }",
        &["weight of `slip`", "`rpm` in steps of 32"],
    );
    assert_rejected(
        "inputs at in [0, 2e5], goal in [0, 2e5]  outputs drive in [-1, 1]  drive = 3*goal - 3*at",
        &["`drive`", "`goal` in steps of 8"],
    );
    assert_rejected(
        "inputs x in [0, 1]  outputs feed in [0, 1e6]  if x < 0.5 { feed = 3 } else { feed = 9e5 }",
        &["`feed` is 0 instead of 3"],
    );
    assert_rejected(
        "inputs x in [0, 1]  outputs ticks in [0, 70000] integer  ticks = x",
        &["`ticks`", "narrow its range"],
    );
}

#[test]
fn integer_readings_keep_their_decisions() {
    for (high, condition) in [
        (1, "a + b + c > 1"),
        (1, "a + b + c >= 2"),
        (7, "a + 2*b - 4*c <= 3"),
        (7, "a + b - c < 5"),
        (30_000, "a > 2.5"),
        (30_000, "a >= 2.4"),
        (30_000, "a < 0.5"),
    ] {
        let text = format!(
            "inputs a in [0, {high}], b in [0, {high}], c in [0, {high}]  actions no, yes
             if {condition} {{ yes }} else {{ no }}"
        );
        let (policy, fixed): (Policy, _) = (text.parse().unwrap(), quantize(&text).unwrap());
        for index in 0..512 {
            let row = [0, 3, 6].map(|shift| (index >> shift & 7).min(high) as f32);
            assert_eq!(
                fixed.decide(&row),
                policy.decide(&row),
                "{condition} on {row:?}"
            );
        }
    }
}

/// Each leaf has its own action. The inputs span about 8 steps around the thresholds, so all the
/// relevant integers can be enumerated.
#[test]
fn an_accepted_policy_reaches_every_leaf_that_floats_reach() {
    let mut accepted_count = 0;
    for seed in 0..400 {
        let mut draws = Draws::new(seed);
        let mut generate_condition = || {
            let [a, b, threshold] = [1.0, 1.0, 3.0].map(|limit| draws.uniform(-limit, limit));
            match draws.bits() % 3 {
                0 => format!("x < {threshold:.2}"),
                1 => format!("y >= {threshold:.2}"),
                _ => format!("{a:.2}*x + {:.2}*y > {threshold:.2}", b.abs()),
            }
        };
        let [first, second, third] = [(); 3].map(|()| generate_condition());
        let text = format!(
            "inputs x in [-30000, 30000], y in [-30000, 30000]  actions a, b, c, d, outside
             if x < -8 {{ outside }} else if x > 8 {{ outside }} else if y < -8 {{ outside }}
             else if y > 8 {{ outside }} else if {first} {{ a }} else if {second} {{ b }}
             else if {third} {{ c }} else {{ d }}"
        );
        let Ok(fixed) = quantize(&text) else {
            continue;
        };
        let policy: Policy = text.parse().unwrap();
        let collect_actions = |divisions: i32, decide: &dyn Fn(&[f32]) -> Decision| {
            let axis =
                (-8 * divisions..=8 * divisions).map(|index| index as f32 / divisions as f32);
            let rows = axis.clone().flat_map(|x| axis.clone().map(move |y| [x, y]));
            let indices = rows.map(|row| match decide(&row) {
                Decision::Action(index) => index,
                other => panic!("{other:?}"),
            });
            indices.collect::<BTreeSet<_>>()
        };
        let expected = collect_actions(7, &|row| policy.decide(row));
        assert!(
            collect_actions(1, &|row| fixed.decide(row)).is_superset(&expected),
            "{text}"
        );
        accepted_count += 1;
    }
    assert!((150..390).contains(&accepted_count), "{accepted_count}");
}

#[test]
fn verify_fails_if_quantization_reduces_the_return() {
    let workspace = Workspace::default();
    for (velocity, status) in [("4", 0), ("250000", 1)] {
        workspace.write("cart.policy", CART.replace("VELOCITY", velocity));
        workspace.run_json("emit cart.policy --fixed -o cart.blob");
        let output = workspace.run("verify cart.policy cart.blob --json");
        assert_eq!(output.status, Some(status), "{output:#?}");
        let report: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(report["mismatches"], 0);
        let device_return = &workspace.run_json("eval cart.blob --episodes 10")["mean"];
        let expected = format!("mean return {},", device_return.as_f64().unwrap());
        assert!(
            report["validation"].as_str().unwrap().contains(&expected),
            "{report}"
        );
    }
}

#[test]
fn an_imprecise_policy_is_rejected_if_its_plant_cannot_be_run() {
    let text = CART
        .replace("VELOCITY", "250000")
        .replace("CartPole-v1", "Unknown-v0");
    (Workspace::default().write("cart.policy", text))
        .assert_rejects("emit cart.policy --fixed -o cart.h", &["weight of `x`"]);
}

#[test]
fn an_env_line_hides_no_dropped_term() {
    let text = CART.replace("VELOCITY", "250000");
    let options = Options {
        fixed: true,
        ..Options::new(Backend::Rust)
    };
    let error = emit::emit(&text.parse().unwrap(), &options).unwrap_err();
    assert!(error.to_string().contains("weight of `x`"), "{error}");

    let workspace = Workspace::default();
    workspace.write("cart.policy", text.replace("env CartPole-v1", ""));
    let finished = workspace.run("emit cart.policy --fixed -o cart.h --env CartPole-v1");
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    assert!(finished.stdout.contains("weight of `x`"), "{finished:#?}");
}

/// Version 0.3.0 emitted both blobs. The second takes one flag for two.
#[test]
fn a_stored_blob_with_rounded_ties_verifies_unless_it_miscounts_flags() {
    for (name, status, verdict) in [
        ("thermostat", 0, "agrees, except"),
        ("majority", 1, "DIFFERS"),
    ] {
        let workspace = Workspace::default();
        for extension in ["policy", "blob"] {
            let path =
                get_repository_root().join(format!("tests/samples/fixed-1-{name}.{extension}"));
            workspace.write(&format!("stored.{extension}"), std::fs::read(path).unwrap());
        }
        let finished = workspace.run("verify stored.policy stored.blob");
        assert_eq!(finished.status, Some(status), "{finished:#?}");
        assert!(finished.stdout.contains(verdict), "{finished:#?}");
    }
}

#[test]
fn emit_reports_the_size_of_each_error() {
    let workspace = Workspace::default();
    workspace.write(
        "gain.policy",
        "inputs e in [-1000, 1000]  outputs u in [-4000, 4000]  u = 4*e",
    );
    let loss = &workspace.run_json("emit gain.policy --fixed -o gain.h")["fixed"];
    // The input's step is 1/32, and the gain multiplies its rounding error.
    for (errors, bound) in [("input_errors", 1.0 / 64.0), ("output_errors", 4.0 / 64.0)] {
        let max = loss[errors][0]["max"].as_f64().unwrap();
        assert!(max > 0.9 * bound && max <= bound, "{loss}");
    }
}

#[test]
fn source_emitted_from_a_fixed_point_blob_decides_as_the_blob_does() {
    let policy: Policy = "inputs a in [-1, 1], b in [3, 9]  outputs u in [-2, 2]
        if a > 0.3 { u = 0.7*a - 0.1*b } else if a + 0.3*b <= 1.1 { u = 0.2 } else { u = -1 }"
        .parse()
        .unwrap();
    let decoded = emit::convert_to_fixed_point(&policy).unwrap();
    let artifacts = Artifact::emit_all(&decoded, false, None).unwrap();
    assert!(verify(&policy, &[], &artifacts).unwrap().passed());
    let error = emit::emit(&decoded, &Options::new(Backend::C)).unwrap_err();
    assert_eq!(error.hint(), Some(&treeforge::policy::Hint::UseFixedPoint));
}
