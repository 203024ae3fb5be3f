//! `evolve --seeds`, and the options of `evolve` that serve other programs.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;
use treeforge::rollout::Plants;
use treeforge::run::study::{StudyRequest, run_study};
use treeforge::run::{Event, ExistingRunAction};
use treeforge_tests::Workspace;

const SEARCH: &str = "evolve Pendulum-v1 --max-steps 30 --budget 100000";

/// The columns `seed`, `steps` and `mean`.
fn read_curves(workspace: &Workspace, directory: &str) -> Vec<(u64, u64, f64)> {
    let text = workspace.read(&format!("{directory}/curves.csv"));
    assert!(text.starts_with("seed,steps,mean,"), "{text}");
    let parse_row = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        let [seed, steps] = [0, 1].map(|index| cells[index].parse().unwrap());
        (seed, steps, cells[2].parse().unwrap())
    };
    text.lines().skip(1).map(parse_row).collect()
}

#[test]
fn a_study_holds_ordinary_runs_and_curves_that_end_at_their_winners() {
    let workspace = Workspace::default();
    let study = workspace.run_json(&format!("{SEARCH} --seed 4 --seeds 2 --out study"));
    workspace.run_json(&format!("{SEARCH} --seed 5 --out single"));
    assert_eq!(
        workspace.read("study/seed-5/best.policy"),
        workspace.read("single/best.policy")
    );
    let means = [0, 1].map(|index| study["results"][index]["mean"].as_f64().unwrap());
    assert_eq!(study["summary"]["median"], (means[0] + means[1]) / 2.0);
    let sd = study["summary"]["sd"].as_f64().unwrap();
    assert!((sd - (means[0] - means[1]).abs() / 2_f64.sqrt()).abs() < 1e-9);

    let curves = read_curves(&workspace, "study");
    for seed in [4, 5] {
        let points: Vec<_> = curves.iter().filter(|point| point.0 == seed).collect();
        let (first, last) = (points[0], points[points.len() - 1]);
        let eval = format!("eval study/seed-{seed}/best.policy --max-steps 30 --episodes 100");
        assert_eq!(workspace.run_json(&eval)["mean"], last.2);
        assert_eq!(last.1, curves[curves.len() - 1].1);
        assert!(points.len() >= 8 && first.2 != last.2, "{points:?}");
    }
    assert!(workspace.read("study/curves.svg").contains("<polyline"));

    let rejections = [
        ("--seeds 2 --out study", "already holds a study"),
        ("--seeds 2 --out single", "already holds results"),
        ("--seeds 1 --out study --resume", "2 searches from seed 4"),
        ("--seed 0 --out study --resume", "2 searches from seed 4"),
        ("--max-splits 1 --out study --resume", "other settings"),
        ("--seeds 0 --out other", "--seeds"),
        ("--seeds 2 --seed 18446744073709551615 --out other", "2^64"),
        ("--seeds 2 --constraint x<=1 --out study --force", "`x`"),
    ];
    for (options, expected) in rejections {
        workspace.assert_rejects(&format!("{SEARCH} {options}"), &[expected]);
    }
    assert_eq!(read_curves(&workspace, "study"), curves);

    workspace.write("study/seed-4/notes.txt", "kept");
    workspace.run_json(&format!("{SEARCH} --seeds 1 --out study --force"));
    assert!(!workspace.path("study/seed-4/best.policy").exists());
    assert_eq!(workspace.read("study/seed-4/notes.txt"), "kept");
    assert!((read_curves(&workspace, "study").iter()).all(|point| point.0 == 0));
}

#[test]
fn an_interrupted_and_extended_study_gives_the_same_curves() {
    let workspace = Workspace::default();
    workspace.run_json(&format!("{SEARCH} --seeds 2 --out whole"));

    let plant = Plants::built_in().open("Pendulum-v1").unwrap();
    let mut request = StudyRequest::default();
    request.run.settings.max_steps = Some(30);
    request.run.settings.budget = Some(100_000);
    request.run.existing = ExistingRunAction::Resume;
    for fraction in [0.6, 0.3] {
        let interrupt = |_, event: Event<'_>| {
            if let Event::Progress(progress) = event {
                assert!(progress.completed_fraction < fraction, "interrupted");
            }
        };
        let run = || run_study(&*plant, &request, &workspace.path("resumed"), interrupt);
        assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
    }
    workspace.run_json("evolve Pendulum-v1 --resume --out resumed");
    workspace.run_json("evolve Pendulum-v1 --resume --seeds 2 --out resumed");
    for name in ["curves.csv", "curves.svg", "study.json"] {
        let [expected, actual] =
            ["whole", "resumed"].map(|directory| workspace.read(&format!("{directory}/{name}")));
        assert_eq!(actual, expected);
    }
}

#[test]
fn a_study_with_a_teacher_is_not_extended_without_it() {
    let workspace = Workspace::default();
    let teacher = "inputs cos, sin, omega outputs torque in [-2, 2] torque = -omega";
    workspace.write("damper.policy", teacher);
    workspace.run_json(&format!(
        "{SEARCH} --teacher damper.policy --seeds 1 --out study"
    ));
    let extension = "evolve Pendulum-v1 --resume --seeds 2 --out study";
    workspace.assert_rejects(extension, &["the teacher `damper.policy`"]);
    workspace.run_json(&format!("{extension} --teacher damper.policy"));
}

#[test]
fn a_program_can_read_the_progress_the_returns_and_the_kind_of_an_error() {
    let workspace = Workspace::default();
    let output = workspace.run(&format!(
        "{SEARCH} --out run --progress json --json --returns"
    ));
    let lines: Vec<Value> = (output.stdout.lines())
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let [first, .., last, result] = &lines[..] else {
        panic!("{output:?}");
    };
    assert!(first["progress"]["fraction"].as_f64().unwrap() < 0.1);
    assert_eq!(last["progress"]["fraction"], 1.0);
    assert_eq!(last["progress"]["steps"], result["steps"]);

    let returns = result["returns"].as_array().unwrap();
    assert_eq!(result["episodes"], returns.len());
    let options = "run/best.policy --max-steps 30 --seed 3 --episodes 4 --returns";
    let expected = Value::from(&returns[3..7]);
    let evaluation = workspace.run_json(&format!("eval {options}"));
    assert_eq!(evaluation["returns"], expected);
    let comparison = workspace.run_json(&format!("compare {options}"));
    assert_eq!(comparison["results"][0]["returns"], expected);

    workspace.write("bad.policy", "inputs x\nactions a, b\n  c");
    for (arguments, kind) in [
        ("evolve Pendulum-v1 --out run", "results_exist"),
        ("show missing.policy", "not_found"),
        ("show bad.policy", "syntax"),
        ("evolve Pendulum --out other --budget 0", "invalid"),
    ] {
        let output = workspace.run(&format!("{arguments} --json"));
        let error: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(error["kind"], kind, "{arguments}");
    }
}
