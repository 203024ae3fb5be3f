//! What a run keeps of its start and its checkpoint, and what its summary admits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use treeforge::envs::{Controls, Draws, Plant, Signal, Spec, Step};
use treeforge::policy::Policy;
use treeforge::rollout::{Caveat, Simulator, Stepwise};
use treeforge::run::{Event, ExistingRunAction, Request, Run, Settings, evolve};
use treeforge_tests::Workspace;

/// One unbounded reading, and the choice to keep a heater on or to cut it off.
#[derive(Clone, Copy)]
struct Heater {
    draw_reading: fn(u64) -> f32,
    step: fn(f32, bool) -> Step,
}

impl Plant for Heater {
    type Episode = f32;

    fn spec(&self) -> Spec {
        Spec {
            name: "Heater",
            inputs: const { &[Signal::unbounded("reading")] },
            controls: Controls::Actions(&["on", "off"]),
            max_steps: 4,
            step_nanos: 20_000.0,
        }
    }

    fn reset(&self, seed: u64) -> f32 {
        (self.draw_reading)(seed)
    }

    fn observe(&self, reading: &f32, inputs: &mut [f32]) {
        inputs[0] = *reading;
    }

    fn step(&self, reading: &mut f32, action: &[f32]) -> Step {
        (self.step)(*reading, action[0] == 0.0)
    }
}

const fn reward(reward: f64) -> Step {
    Step {
        reward,
        ended: false,
    }
}

const THERMOSTAT: Heater = Heater {
    draw_reading: |seed| Draws::new(seed).uniform(0.0, 2.0) as f32,
    step: |reading, is_on| reward(f64::from(is_on == (reading < 0.7))),
};

fn build_request(from: Option<&str>, existing: ExistingRunAction) -> Request {
    Request {
        settings: Settings {
            budget: Some(200_000),
            ..Settings::default()
        },
        start: from.map(|text| treeforge::policy::Sketch::parse(text, "start").unwrap()),
        existing,
        ..Request::default()
    }
}

fn run_search(plant: Heater, from: Option<&str>) -> Run {
    let (workspace, request) = (
        Workspace::default(),
        build_request(from, ExistingRunAction::Reject),
    );
    evolve(
        &Stepwise::new(plant),
        &request,
        &workspace.path("run"),
        |_| {},
    )
    .unwrap()
}

/// Leaves an unfinished run in `directory`.
fn interrupt_search(plant: &dyn Simulator, directory: &Path) {
    let request = build_request(None, ExistingRunAction::Reject);
    let interrupt = |_: Event<'_>| assert!(!directory.join("best.policy").exists());
    let search = AssertUnwindSafe(|| evolve(plant, &request, directory, interrupt));
    assert!(catch_unwind(search).is_err());
}

#[test]
fn a_guard_that_no_sample_reaches_survives_and_a_tie_keeps_the_start() {
    let start = "inputs reading actions on, off
        if reading > 900 { off } else if reading < 0.7 { on } else if reading < 5 { off } else { on }";
    let run = run_search(THERMOSTAT, Some(start));
    assert_eq!(run.policy.tree, start.parse::<Policy>().unwrap().tree);
    assert_eq!(
        treeforge::simplify::exact(&run.policy).tree,
        run.policy.tree
    );
    assert_eq!(run.summary.caveats, [Caveat::StartKept]);
}

#[test]
fn the_summary_names_what_the_mean_hides() {
    let fixed_scenario = Heater {
        draw_reading: |_| 0.5,
        ..THERMOSTAT
    };
    let pays_for_ending = Heater {
        step: |_, is_on| Step {
            reward: -1.0,
            ended: !is_on,
        },
        ..THERMOSTAT
    };
    let unrewarded = Heater {
        step: |_, _| reward(0.0),
        ..THERMOSTAT
    };
    let constant = Caveat::NothingBeatAConstant;
    for (plant, caveats, mean_length, is_terminated) in [
        (THERMOSTAT, vec![], 4.0, false),
        (
            fixed_scenario,
            vec![Caveat::IdenticalEpisodes, constant],
            4.0,
            false,
        ),
        (
            pays_for_ending,
            vec![Caveat::ImmediateTermination, constant],
            1.0,
            true,
        ),
        (unrewarded, vec![constant], 4.0, false),
    ] {
        let summary = run_search(plant, None).summary;
        assert_eq!(
            (summary.caveats, summary.mean_length),
            (caveats, Some(mean_length))
        );
        let expected = summary.episodes * u64::from(is_terminated);
        assert_eq!(summary.terminated_count, Some(expected));
    }
}

#[test]
fn resuming_on_a_changed_plant_is_rejected() {
    let workspace = Workspace::default();
    let (directory, request) = (
        workspace.path("run"),
        build_request(None, ExistingRunAction::Resume),
    );
    interrupt_search(&Stepwise::new(THERMOSTAT), &directory);
    let changed = Heater {
        step: |reading, is_on| reward(f64::from(is_on != (reading < 0.7))),
        ..THERMOSTAT
    };
    let error = evolve(&Stepwise::new(changed), &request, &directory, |_| {}).unwrap_err();
    assert!(error.to_string().contains("has changed"), "{error}");
    evolve(&Stepwise::new(THERMOSTAT), &request, &directory, |_| {}).unwrap();
}

#[test]
fn a_corrupt_checkpoint_is_reported_and_the_best_policy_is_kept() {
    let (workspace, plant) = (Workspace::default(), Stepwise::new(THERMOSTAT));
    interrupt_search(&plant, &workspace.path("run"));
    let best = workspace.read("run/best.policy");
    workspace.write("run/checkpoint", "truncated");
    let mut reasons = Vec::new();
    let request = build_request(None, ExistingRunAction::Resume);
    let run = evolve(&plant, &request, &workspace.path("run"), |event| {
        if let Event::Restart(reason) = event {
            reasons.push(reason.to_owned());
        }
    });
    assert_eq!(run.unwrap().policy, run_search(THERMOSTAT, None).policy);
    assert!(
        matches!(&reasons[..], [reason] if reason.contains("corrupt")),
        "{reasons:?}"
    );
    assert_eq!(workspace.read("run/best-before-restart-1.policy"), best);
}

#[test]
fn a_policy_is_scored_and_improved_within_its_own_output_range() {
    let workspace = Workspace::default();
    let head = "env Pendulum-v1 inputs cos, sin, omega outputs torque in";
    workspace
        .write("limited.policy", format!("{head} [0, 0.25] torque = 1.5"))
        .write("literal.policy", format!("{head} [-2, 2] torque = 0.25"));
    let score = |file| workspace.run_json(&format!("eval {file} --episodes 20"));
    assert_eq!(score("limited.policy"), score("literal.policy"));
    let run = workspace.run_json("evolve Pendulum-v1 --from limited.policy --budget 2e6 --out run");
    assert!(
        workspace
            .read("run/best.policy")
            .contains("torque in [0, 0.25]")
    );
    let again = workspace.run_json(&format!(
        "eval run/best.policy --episodes {}",
        run["episodes"]
    ));
    for key in ["mean", "terminated_count", "mean_length"] {
        assert_eq!(again[key], run[key], "{key}");
    }
}

#[test]
fn a_fixed_point_blob_saturates_its_inputs_as_the_device_does() {
    let workspace = Workspace::default();
    let text = "inputs x in [-1, 1] outputs u in [-100, 100] u = 2*x";
    workspace
        .write("p.policy", text)
        .write("rows.csv", "x\n40\n");
    workspace.run_json("emit p.policy --fixed -o p.blob");
    workspace.assert_rejects("simplify p.blob", &["p.blob", "fixed-point"]);
    let decided = workspace.run("decide p.blob rows.csv").stdout;
    // The step is 2^-14, so an `i16` ends just below 2.
    let output: f32 = decided.lines().last().unwrap().parse().unwrap();
    assert!((output - 4.0).abs() < 0.01, "{decided}");
}
