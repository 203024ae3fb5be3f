//! `.plant` files and equations as simulators, and in the commands.

use std::fs;

use treeforge::equations::{Binary, Constant, Episode, Operation, PlantFile, Value};
use treeforge::policy::Policy;
use treeforge::rollout::{
    Batch, Conditions, EquationsSimulator, Evaluator, Job, LocalEvaluator, Simulator, plant_file,
};
use treeforge_tests::{CommandOutput, Workspace, get_repository_root};

const LAG: &str = "period 1\nmax_steps 30\noutputs u in [-1, 1]\nstate x = uniform(-1, 1)\ninput y = x\nreward -x^2\n";

#[test]
fn the_kernel_and_the_pool_match_the_scalar_interpreter() {
    let text = "max_steps 40  outputs u in [-1, 1]  param lag = floor(uniform(0, 12))  state x = uniform(-1, 1)
        input y = x + normal(0, 0.1)  next x = x + 0.3*delay(u, lag)  reward round(8*x)  terminate when x > 1.5";
    let plant =
        plant_file::PlantFileSimulator::parse(text.into(), "test.plant", "test".into()).unwrap();
    let description = plant.description().clone();
    let mut equations = PlantFile::parse(text, "test.plant").unwrap().equations;
    let signal = equations.signals.iter().find(|signal| signal.name == "x");
    let (x, limit) = (
        signal.unwrap().value,
        Value(equations.operations.len() as u32),
    );
    equations.operations.extend([
        Operation::Constant(Constant(-1.5)),
        Operation::Binary(Binary::Less, x, limit),
    ]);
    equations.truncated = Some(Value(limit.0 + 1));
    let simulator = EquationsSimulator::new(description, equations.clone()).unwrap();

    let gains = [-1.5_f32, -0.25];
    let policies = gains.map(|gain| {
        format!("inputs y outputs u in [-1, 1] u = {gain}*y")
            .parse::<Policy>()
            .unwrap()
    });
    let jobs = [0, 1].map(|index| Job {
        controller: policies[index].controller(),
        seeds: 5..1300,
    });
    let run_scalar = |gain: f32, seed| {
        let (mut episode, mut episode_return) = (Episode::new(&equations, seed), 0.0);
        loop {
            let result = episode.step(&[(gain * episode.inputs[0]).clamp(-1.0, 1.0)]);
            episode_return += f64::from(result.reward);
            if result.terminated || result.truncated || episode.step_index == 40 {
                return (episode_return, episode.step_index, result.terminated);
            }
        }
    };
    let expected: Vec<_> = gains
        .iter()
        .flat_map(|&gain| (5..1300).map(move |seed| run_scalar(gain, seed)))
        .collect();
    assert!(
        expected.iter().any(|outcome| outcome.2)
            && expected.iter().any(|outcome| outcome.1 < 40 && !outcome.2)
    );
    let exact = Conditions::exact(&simulator);
    for conditions in [exact.fast(), exact] {
        let outcomes = LocalEvaluator(&simulator)
            .evaluate(Batch::new(&jobs, &conditions))
            .unwrap();
        let actual = outcomes.iter().flatten().map(|outcome| {
            (
                outcome.episode_return,
                outcome.step_count,
                outcome.terminated,
            )
        });
        assert!(
            actual.eq(expected.iter().copied()),
            "{:?}",
            conditions.fidelity
        );
    }
}

#[test]
fn the_examples_pass_every_check() {
    let workspace = Workspace::default();
    for name in ["oven", "charger", "dc-drive", "fridge"] {
        let path = get_repository_root().join(format!("compiler/examples/plants/{name}.plant"));
        workspace.write("example.plant", fs::read(path).unwrap());
        assert_eq!(
            workspace.run_json("check-plant example.plant")["plant_backend"],
            "equations"
        );
    }
}

#[test]
fn check_plant_names_a_sufficient_number_of_substeps() {
    let workspace = Workspace::default();
    workspace.write("fast.plant", format!("{LAG}der x = 3.5*(u - x)"));
    let output = workspace.run("check-plant fast.plant");
    assert_eq!(output.status, Some(1));
    assert!(
        output.stdout.contains("`x`") && output.stdout.contains("write `substeps 4`"),
        "{}",
        output.stdout
    );
    workspace.write(
        "fast.plant",
        format!("{LAG}der x = 3.5*(u - x)\nsubsteps 4"),
    );
    assert_eq!(workspace.run_json("check-plant fast.plant")["holds"], true);
}

#[test]
fn a_policy_finds_its_plant_from_any_working_directory() {
    let (workspace, other) = (Workspace::default(), Workspace::default());
    workspace.write("my lag #1.plant", format!("{LAG}der x = 0.2*(u - x)"));
    for run in [workspace.path("runs/first"), other.path("second")] {
        let mut command = workspace.build_command("evolve --budget 50000 --json --out");
        let output = CommandOutput::from_command(command.arg(&run).arg("my lag #1.plant"));
        assert!(
            output.stdout.contains(r#""equations""#),
            "{}",
            output.stderr
        );
        let policy = Policy::load(run.join("best.policy")).unwrap();
        assert_eq!(policy.interface.period, Some(1.0));
        let is_relative = policy.env.as_deref() == Some("my%20lag%20%231.plant");
        assert_eq!(is_relative, run.starts_with(workspace.path("")));
        for directory in [run.clone(), workspace.path(""), other.path("")] {
            let mut command = workspace.build_command("eval");
            let output = CommandOutput::from_command(
                command.arg(run.join("best.policy")).current_dir(directory),
            );
            assert_eq!(output.status, Some(0), "{}", output.stderr);
        }
    }
}

#[test]
fn a_plant_is_emitted_as_rust_only() {
    let workspace = Workspace::default();
    workspace
        .write("lag.plant", LAG)
        .run_json("emit lag.plant -o lag.rs");
    assert!(workspace.read("lag.rs").contains("impl Plant for Model"));
    workspace.assert_rejects("emit lag.plant --to c", &["--to rust"]);
    workspace.write("lag.plant", format!("{LAG}param gain = ?"));
    workspace.assert_rejects("emit lag.plant --to rust", &["lag.plant:7:14", "identify"]);
}
