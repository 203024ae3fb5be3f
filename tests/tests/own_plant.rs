//! A user's own plant: the defects that `check-plant` reports, and an unusable Python. The tests
//! that need Gymnasium are in `tests/python_plants`.

use std::sync::atomic::{AtomicU32, Ordering};

use treeforge::envs::{Controls, Plant, Real, Signal, Spec, Step};
use treeforge::rollout::check::{Check, check_plant};
use treeforge::rollout::{Plants, Stepwise};
use treeforge_tests::Workspace;

/// A cart on a rail, with the `defect` that the check of that name should find.
struct Cart {
    defect: &'static str,
    reset_count: AtomicU32,
}

impl Plant for Cart {
    type Episode = f32;

    fn spec(&self) -> Spec {
        Spec {
            name: "Cart",
            inputs: const { &[Signal::within("x", 20.0)] },
            controls: Controls::Actions(&["left", "right"]),
            max_steps: if self.defect == "ends" { u32::MAX } else { 50 },
            step_nanos: 5.0,
        }
    }

    fn reset(&self, seed: u64) -> f32 {
        match self.defect {
            "repeatable" => self.reset_count.fetch_add(1, Ordering::Relaxed) as f32 / 100.0,
            _ => (seed % 7) as f32,
        }
    }

    fn observe(&self, x: &f32, inputs: &mut [f32]) {
        inputs[0] = *x;
    }

    fn step(&self, x: &mut f32, action: &[f32]) -> Step {
        let push = if self.defect == "responds" {
            0.1
        } else {
            action[0] - 0.5
        };
        let rail = if self.defect == "bounds" { 21.0 } else { 20.0 };
        *x = (*x + push).clamp(-rail, rail);
        let cost = if self.defect == "finite" {
            (*x + 15.0).sqrt()
        } else {
            x.abs()
        };
        Step {
            reward: (-cost).into(),
            ended: false,
        }
    }

    fn step_many<R: Real>(&self, xs: &mut [f32], actions: &[f32], steps: &mut [Step]) {
        let gain = if self.defect == "fast" { 1.2 } else { 1.0 };
        steps[0] = self.step(&mut xs[0], &[gain * actions[0]]);
    }
}

#[test]
fn each_defect_fails_its_own_check() {
    for (defect, expected_failures) in [
        ("none", &[][..]),
        ("finite", &["finite"]),
        ("bounds", &["bounds"]),
        ("repeatable", &["repeatable", "fast"]),
        ("ends", &["ends"]),
        ("responds", &["responds"]),
        ("fast", &["fast"]),
    ] {
        let reset_count = AtomicU32::new(0);
        let report = check_plant(&Stepwise::new(Cart {
            defect,
            reset_count,
        }))
        .unwrap();
        let failed_checks = report.checks.iter().filter(|check| check.fault.is_some());
        let names: Vec<_> = failed_checks.map(|check| check.name).collect();
        assert_eq!(names, expected_failures, "{report}");
    }
}

#[test]
fn built_in_plants_pass() {
    let plants = Plants::built_in();
    for plant in plants.descriptions() {
        let report = check_plant(&*plants.open(&plant.name).unwrap()).unwrap();
        // Gymnasium's lander can fly above the height that it declares, and so can the port.
        let is_known =
            |check: &Check| check.name == "bounds" && plant.name.starts_with("LunarLander");
        let passes = |check: &Check| check.fault.is_none() || is_known(check);
        assert!(report.checks.iter().all(passes), "{}\n{report}", plant.name);
    }
    assert_eq!(
        Workspace::default().run_json("check-plant cartpole-v1")["holds"],
        true
    );
}

#[test]
fn gym_options_are_rejected_where_they_have_no_effect() {
    let workspace = Workspace::default();
    workspace.assert_rejects(
        "check-plant CartPole-v1 --env-arg g=1",
        &["for gym: and gymnax: plants"],
    );
    workspace.assert_rejects("check-plant gym:A-v0 --env-arg g", &["KEY=VALUE"]);
    workspace.assert_rejects("check-plant gym:", &["MODULE:NAME"]);
}

#[cfg(unix)]
#[test]
fn an_unusable_python_is_reported_with_the_cause() {
    let workspace = Workspace::default();
    let command = "check-plant gym:CartPole-v1 --python ./python";
    workspace.assert_rejects(command, &["`./python` did not start"]);
    for (script, cause) in [
        (r#"exec python3 -I -S "$@""#, "pip install gymnasium"),
        ("echo no licence >&2; exit 3", "no licence"),
        (
            "read modules; echo treeforge worker; echo nonsense; cat >/dev/null",
            "cannot be read",
        ),
    ] {
        workspace.write("script", format!("#!/bin/sh\n{script}\n"));
        // Made by another process: a file that a fork of this one holds open could not be run.
        let installed = std::process::Command::new("install")
            .args([workspace.path("script"), workspace.path("python")])
            .status();
        assert!(installed.unwrap().success());
        workspace.assert_rejects(command, &["gym:CartPole-v1", cause]);
    }
}
