//! The fast implementation of each Gymnasium port against the exact one, on paired seeds.
//!
//! `TREEFORGE_PAIRED_TIMES` multiplies the number of seeds, and `--nocapture` shows the differences.

use std::ops::Range;

use treeforge::policy::Policy;
use treeforge::rollout::{
    Batch, Conditions, Evaluator, Fidelity, Job, LocalEvaluator, Outcome, Plants,
};
use treeforge_tests::Workspace;

const LANDER_INPUTS: &str = "inputs x, y, vx, vy, angle, omega, left_leg, right_leg";
const EARLY_BRAKING: &str = "0.4*y + vy < -0.1";
const THROTTLE_POLICY: &str = "inputs x, y, vx, vy, angle, omega, left_leg, right_leg
    outputs main in [-1, 1], side in [-1, 1]
    if left_leg + right_leg > 0.5 { main = -1, side = 0 }
    else { main = -1 - 5*y - 10*vy, side = -5*x - 10*vx + 10*angle + 20*omega }";

/// Steers to the pad, and fires the main engine while `brake_condition` holds, until a leg is down.
fn format_lander_policy(brake_condition: &str) -> String {
    format!(
        "{LANDER_INPUTS} actions idle, left, main, right
        if left_leg + right_leg > 0.5 {{ idle }}
        else if 0.25*x + 0.5*vx - 0.5*angle - omega > 0.1 {{ left }}
        else if 0.25*x + 0.5*vx - 0.5*angle - omega < -0.1 {{ right }}
        else if {brake_condition} {{ main }}
        else {{ idle }}"
    )
}

fn run_episodes(plant: &str, policy: &str, seeds: Range<u64>, fidelity: Fidelity) -> Vec<Outcome> {
    let plant = Plants::built_in().open(plant).unwrap();
    let policy: Policy = policy.parse().unwrap();
    let controller = policy.controller();
    let conditions = Conditions {
        fidelity,
        ..Conditions::exact(&*plant)
    };
    LocalEvaluator(&*plant)
        .evaluate(Batch::new(&[Job { controller, seeds }], &conditions))
        .unwrap()
        .remove(0)
}

/// Asserts that returns, lengths and terminations show no bias beyond three standard errors, and
/// that half of the returns agree within `median_tolerance`. Returns the mean return.
#[track_caller]
fn assert_fidelities_agree(plant: &str, policy: &str, episodes: u64, median_tolerance: f64) -> f64 {
    let multiplier =
        std::env::var("TREEFORGE_PAIRED_TIMES").map_or(1, |multiplier| multiplier.parse().unwrap());
    let episodes: u64 = episodes * multiplier;
    let [exact, fast] = [Fidelity::Exact, Fidelity::Fast]
        .map(|fidelity| run_episodes(plant, policy, 0..episodes, fidelity));
    let count = episodes as f64;
    let differences = |measure: fn(&Outcome) -> f64| -> Vec<f64> {
        let pairs = fast.iter().zip(&exact);
        pairs
            .map(|(fast, exact)| measure(fast) - measure(exact))
            .collect()
    };
    let returns = differences(|outcome| outcome.episode_return);
    let lengths = differences(|outcome| outcome.step_count.into());
    let terminations = differences(|outcome| outcome.terminated.into());
    for (name, differences) in [
        ("return", &returns),
        ("length", &lengths),
        ("termination", &terminations),
    ] {
        let mean = differences.iter().sum::<f64>() / count;
        let standard_error = differences
            .iter()
            .map(|d| (d - mean).powi(2))
            .sum::<f64>()
            .sqrt()
            / count;
        println!("{plant}, {episodes} seeds, {name}: {mean:+.4} ± {standard_error:.4}");
        assert!(
            mean.abs() <= 3.0 * standard_error + 0.01,
            "{plant}, {name}: {mean} ± {standard_error}"
        );
    }
    let close_count = returns
        .iter()
        .filter(|d| d.abs() <= median_tolerance)
        .count();
    assert!(
        2 * close_count >= returns.len(),
        "{plant}: only {close_count} returns agree"
    );
    exact
        .iter()
        .map(|outcome| outcome.episode_return)
        .sum::<f64>()
        / count
}

#[test]
fn lanes_agree_with_the_device_on_the_classic_tasks() {
    let check = |plant, policy| assert_fidelities_agree(plant, policy, 1000, 0.01);
    check(
        "CartPole-v1",
        "inputs x, v, theta, omega actions left, right if omega > 0 { right } else { left }",
    );
    check(
        "MountainCar-v0",
        "inputs x, v actions left, coast, right if v > 0 { right } else { left }",
    );
    check(
        "MountainCarContinuous-v0",
        "inputs x, v outputs force in [-1, 1] { force = 0.05 + 40*v }",
    );
    check(
        "Pendulum-v1",
        "inputs cos, sin, omega outputs torque in [-2, 2]
        if cos > 0.8 { torque = -10*sin - 2*omega } else { torque = 0.5*omega }",
    );
    check(
        "Acrobot-v1",
        "inputs cos1, sin1, cos2, sin2, omega1, omega2 actions negative, idle, positive
        if omega2 > 0 { positive } else { negative }",
    );
}

#[test]
fn fast_lander_agrees_on_gentle_landings() {
    let mean = assert_fidelities_agree(
        "LunarLander-v3",
        &format_lander_policy(EARLY_BRAKING),
        150,
        0.1,
    );
    assert!(mean > 150.0, "{mean}");
}

#[test]
fn fast_lander_agrees_on_landings_that_often_crash() {
    let mean = assert_fidelities_agree(
        "LunarLander-v3",
        &format_lander_policy("0.6*y + vy < -0.42"),
        200,
        0.1,
    );
    assert!((0.0..200.0).contains(&mean), "{mean}");
}

#[test]
fn fast_lander_agrees_on_hovering() {
    let mean = assert_fidelities_agree(
        "LunarLander-v3",
        &format_lander_policy("0.4*y + vy < 0.2"),
        30,
        10.0,
    );
    assert!(mean < 50.0, "{mean}");
}

#[test]
fn fast_lander_agrees_with_throttles_and_in_wind() {
    assert_fidelities_agree("LunarLanderContinuous-v3", THROTTLE_POLICY, 100, 0.1);
    assert_fidelities_agree("LunarLanderContinuous-v3-wind", THROTTLE_POLICY, 60, 1.0);
    assert_fidelities_agree(
        "LunarLander-v3-wind",
        &format_lander_policy(EARLY_BRAKING),
        60,
        1.0,
    );
}

#[test]
fn a_fast_landing_does_not_depend_on_its_batch() {
    let run_seeds = |seeds| {
        run_episodes(
            "LunarLander-v3",
            &format_lander_policy(EARLY_BRAKING),
            seeds,
            Fidelity::Fast,
        )
    };
    let individual_outcomes: Vec<_> = (0..60).flat_map(|seed| run_seeds(seed..seed + 1)).collect();
    assert_eq!(individual_outcomes, run_seeds(0..300)[..60]);
}

#[test]
fn a_search_for_a_lander_is_identical_at_every_lane_width() {
    let workspace = Workspace::default();
    workspace.write("start.policy", format_lander_policy("0.6*y + vy < -0.3"));
    // Any difference in one episode would change the number of steps.
    let search = |level: &str| {
        let options = "--from start.policy --budget 200000 --max-steps 150";
        let mut command = workspace.build_command(&format!(
            "evolve LunarLander-v3 {options} --out {level} --json"
        ));
        let output = command.env("TREEFORGE_SIMD", level).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        (
            summary["steps"].as_u64().unwrap(),
            workspace.read(&format!("{level}/best.policy")),
        )
    };
    assert_eq!(search("widest"), search("baseline"));
}
