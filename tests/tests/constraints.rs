//! Constraints on every evaluation path, and in `eval`, `compare`, `evolve` and `report`.

use serde_json::{Value, json};
use treeforge::envs::{
    Controls, Draws, Dynamics, Noise, Plant, Real, Signal, Spec, Step, Transition,
};
use treeforge::policy::Policy;
use treeforge::rollout::plant_file::PlantFileSimulator;
use treeforge::rollout::{
    Batch, Branching, Conditions, Evaluator, Job, LocalEvaluator, OnLanes, Outcome, Plants,
    Simulator, Stepwise, record_episodes,
};
use treeforge_tests::{CommandOutput, Workspace};

/// A random walk that terminates at ±20. Its input is half of its position.
struct Walk;

impl Dynamics for Walk {
    const SPEC: Spec = Spec {
        name: "Walk",
        inputs: &[Signal::unbounded("half")],
        controls: Controls::Actions(&["down", "stay", "up"]),
        max_steps: 1500,
        step_nanos: 5.0,
    };
    const SIGNAL_NAMES: &'static [&'static str] = &["unwritten", "position"];
    type State<R: Real> = [R; 1];

    fn start(&self, draws: &mut Draws) -> [f32; 1] {
        [(draws.bits() % 31) as f32 - 15.0]
    }

    fn sense<R: Real>(&self, state: &[R; 1], inputs: &mut [R]) {
        inputs[0] = state[0] * 0.5;
    }

    fn advance<R: Real>(
        &self,
        state: &mut [R; 1],
        action: &[R],
        noise: &mut Noise<R>,
    ) -> Transition<R> {
        state[0] = state[0] + action[0] - 1.0 + noise.normal();
        Transition {
            reward: R::from(1.0),
            ended: state[0].abs().greater(20.0),
        }
    }

    fn sense_signals<R: Real>(&self, state: &[R; 1], signals: &mut [R]) {
        signals[1] = state[0];
    }
}

/// `Walk`, with an episode that `Branching` can clone.
struct CloneableWalk;

impl Plant for CloneableWalk {
    type Episode = ([f32; 1], Noise<f32>);

    fn spec(&self) -> Spec {
        Walk::SPEC
    }

    fn reset(&self, seed: u64) -> Self::Episode {
        let episode = Walk.reset(seed);
        (episode.state, episode.noise)
    }

    fn observe(&self, (state, _): &Self::Episode, inputs: &mut [f32]) {
        Walk.sense(state, inputs);
    }

    fn step(&self, (state, noise): &mut Self::Episode, action: &[f32]) -> Step {
        let Transition { reward, ended } = Walk.advance(state, action, noise);
        let reward = reward.into();
        Step { reward, ended }
    }

    fn signal_names(&self) -> &[&str] {
        Walk::SIGNAL_NAMES
    }

    fn observe_signals(&self, (state, _): &Self::Episode, signals: &mut [f32]) {
        Walk.sense_signals(state, signals);
    }
}

const WALK_CONSTRAINTS: [&str; 5] = [
    "abs(position) <= 20",
    "half >= -5",
    "up*position + down <= 3",
    "exp(half/4) + sqrt(position) <= 9",
    "unwritten <= 1",
];

/// Episodes of these last from a few steps to the step limit.
fn build_walk_policies() -> Vec<Policy> {
    [
        "stay",
        "up",
        "if half > 1 { down } else { up }",
        "if half > 8 { down } else { if half < -8 { up } else { stay } }",
    ]
    .map(|tree| {
        format!("inputs half actions down, stay, up {tree}")
            .parse()
            .unwrap()
    })
    .into()
}

fn build_conditions(plant: &dyn Simulator, constraints: &[&str]) -> Conditions {
    let description = plant.description();
    Conditions::exact(plant)
        .with_constraints(description, &description.interface, constraints)
        .unwrap()
}

fn evaluate_policies(
    plant: &dyn Simulator,
    policies: &[Policy],
    conditions: &Conditions,
) -> Vec<Outcome> {
    let build_job = |(policy, first_seed): (_, u64)| Job {
        controller: Policy::controller(policy),
        seeds: first_seed..150,
    };
    let jobs: Vec<_> = policies.iter().zip(0..).map(build_job).collect();
    let outcomes = LocalEvaluator(plant).evaluate(Batch::new(&jobs, conditions));
    outcomes.unwrap().concat()
}

/// Asserts that the search's form of each of the `plants` gives the outcomes of the first one's
/// exact form, whose first constraint must be violated exactly on termination.
fn assert_same_outcomes(plants: &[&dyn Simulator], constraints: &[&str]) {
    let policies = build_walk_policies();
    for noise in [vec![], vec![2.0]] {
        let conditions = Conditions {
            noise,
            ..build_conditions(plants[0], constraints)
        };
        let expected = evaluate_policies(plants[0], &policies, &conditions);
        for outcome in &expected {
            // The last step counts, and sensor noise does not.
            assert_eq!(outcome.margins[0] < 0.0, outcome.terminated);
            assert_eq!(outcome.margins[4], f32::MIN);
        }
        assert!(expected.iter().any(|outcome| outcome.step_count == 1500));
        assert!(expected.iter().any(|outcome| outcome.terminated));
        for &plant in plants {
            assert_eq!(
                evaluate_policies(plant, &policies, &conditions.fast()),
                expected
            );
        }
    }
}

#[test]
fn pools_lanes_and_branches_give_the_same_margins() {
    assert_same_outcomes(
        &[
            &Stepwise::new(Walk),
            &OnLanes::new(Walk),
            &Branching::new(CloneableWalk),
        ],
        &WALK_CONSTRAINTS,
    );
}

#[test]
fn equations_give_the_same_margins_in_a_pool_and_on_lanes() {
    let text = "plant Walk
        period 1
        max_steps 1500
        actions down, stay, up
        param unwritten = sqrt(uniform(-2, -1))
        state position = uniform(-15, 15)
        input half = position / 2
        next position = position + up - down + normal(0, 1)
        reward 1
        terminate when abs(position) > 20
        constraint abs(position) <= 20";
    let plant = PlantFileSimulator::parse(text.into(), "walk.plant", "walk.plant".into()).unwrap();
    assert_same_outcomes(&[&plant], &WALK_CONSTRAINTS[1..]);
}

#[test]
fn a_margin_is_the_least_over_the_new_states() {
    let (plant, policies) = (Stepwise::new(Walk), build_walk_policies());
    let conditions = build_conditions(&plant, &WALK_CONSTRAINTS).with_max_steps(Some(30));
    let longer = conditions.clone().with_max_steps(Some(31));
    let episodes = record_episodes(&plant, &policies[2], 0..20, &conditions).unwrap();
    let references = record_episodes(&plant, &policies[2], 0..20, &longer).unwrap();
    for (episode, reference) in episodes.iter().zip(&references) {
        let steps = || reference.inputs[1..].iter().zip(&reference.actions);
        let compute_margin = |(&half, &action): (&f32, &f32)| {
            3.0 - (f32::from(action == 2.0) * (2.0 * half) + f32::from(action == 0.0))
        };
        let expected = [
            steps()
                .map(|(half, _)| half + 5.0)
                .reduce(f32::min)
                .unwrap(),
            steps().map(compute_margin).reduce(f32::min).unwrap(),
        ];
        assert_eq!(episode.outcome.margins[1..3], expected);
    }
}

#[test]
fn a_constraint_of_another_plant_is_an_error() {
    let conditions = build_conditions(&Stepwise::new(Walk), &["position <= 1"]).fast();
    let plant = Plants::built_in().open("MountainCar-v0").unwrap();
    let policy: Policy = SWING.parse().unwrap();
    let jobs = [Job {
        controller: policy.controller(),
        seeds: 0..1,
    }];
    let error = LocalEvaluator(&*plant).evaluate(Batch::new(&jobs, &conditions));
    assert!(error.unwrap_err().to_string().contains("another plant"));
}

const SWING: &str =
    "env MountainCar-v0 inputs x, v actions left, coast, right if v > 0 { right } else { left }";

/// The exit status and the JSON of a command with a `--constraint` for each of `constraints`.
fn run_constrained(workspace: &Workspace, arguments: &str, constraints: &[&str]) -> (i32, Value) {
    let mut command = workspace.build_command(arguments);
    command.args(constraints.iter().flat_map(|text| ["--constraint", text]));
    let output = CommandOutput::from_command(command.arg("--json"));
    (
        output.status.unwrap(),
        serde_json::from_str(&output.stdout).unwrap(),
    )
}

#[test]
fn eval_compare_and_report_agree_on_a_violation() {
    let workspace = Workspace::default();
    workspace.write("swing.policy", SWING);
    workspace.write(
        "idle.policy",
        "inputs x, v actions left, coast, right coast",
    );
    let constraints = ["-x <= 2", "abs(v) <= 0.02"];
    let (status, eval) =
        run_constrained(&workspace, "eval swing.policy --episodes 50", &constraints);
    assert_eq!(status, 1);
    let counts = [0, 1].map(|index| &eval["constraints"][index]["violation_count"]);
    assert_eq!(counts, [0, 50]);
    let bound = eval["constraints"][0]["violation_rate_bound"]
        .as_f64()
        .unwrap();
    assert!((bound - (1.0 - 0.05_f64.powf(1.0 / 50.0))).abs() < 1e-12);
    assert_eq!(
        run_constrained(&workspace, "eval swing.policy", &constraints[..1]).0,
        0
    );

    let arguments = "compare idle.policy swing.policy --episodes 50";
    let (status, comparison) = run_constrained(&workspace, arguments, &constraints);
    assert_eq!(status, 1);
    let swing = &comparison["results"][1];
    for (key, value) in eval.as_object().unwrap() {
        assert_eq!(&swing[key], value, "{key}");
    }
    assert_eq!(swing["difference"]["higher_count"], 50);
    assert_eq!(comparison["results"][0]["activity"][0]["mean_change"], 0.0);

    let arguments = "report swing.policy --no-verify -o page.html";
    assert_eq!(run_constrained(&workspace, arguments, &constraints).0, 1);
    let page = workspace.read("page.html");
    assert!(page.contains("<code>abs(v) &lt;= 0.02</code> was violated in"));
    assert!(page.contains("--constraint &#x27;-x &lt;= 2&#x27;"));
}

#[test]
fn constraints_that_cannot_be_checked_are_rejected() {
    let workspace = Workspace::default();
    workspace.write("swing.policy", SWING);
    workspace.write(
        "pole.policy",
        "env CartPole-v1 inputs a, b, c, d actions l, r l",
    );
    workspace.write("bare.policy", "inputs x actions a, b a");
    for (arguments, expected) in [
        (
            "eval swing.policy --constraint speed<=1",
            "`speed` is not an input",
        ),
        ("eval swing.policy --constraint 1<=2", "reads no input"),
        (
            "report bare.policy -o page.html --constraint x<=1",
            "without a plant",
        ),
        (
            "evolve CartPole-v1 --method paper --constraint x<=1 -o run",
            "default method",
        ),
        ("compare swing.policy pole.policy", "choose one with --env"),
        ("compare bare.policy bare.policy", "give one with --env"),
        (
            "compare swing.policy bare.policy",
            "bare.policy: the inputs",
        ),
    ] {
        workspace.assert_rejects(arguments, &[expected]);
    }
}

#[test]
fn a_run_keeps_its_constraints_and_writes_its_files_despite_a_violation() {
    let workspace = Workspace::default();
    workspace.write("settings.toml", "budget = 2e5\nconstraint = 'x <= -5'");
    let arguments = "evolve MountainCar-v0 --config settings.toml -o run";
    let (status, run) = run_constrained(&workspace, arguments, &["v <= 1"]);
    assert_eq!(status, 1);
    assert_eq!(run["settings"]["constraints"], json!(["x <= -5", "v <= 1"]));
    assert_eq!(run["constraints"][0]["violation_count"], run["episodes"]);
    assert!(workspace.read("run/best.policy").contains("VIOLATED"));
    assert!(
        workspace
            .read("run/report.html")
            .contains("--constraint &#x27;v &lt;= 1&#x27;")
    );

    let resume = "evolve MountainCar-v0 --resume -o run";
    assert_eq!(run_constrained(&workspace, resume, &[]), (1, run.clone()));
    assert_eq!(run_constrained(&workspace, resume, &["v <= 2"]).0, 2);
    let (status, report) = run_constrained(&workspace, "report run -o page.html", &[]);
    assert_eq!((status, &report["constraints"]), (1, &run["constraints"]));
}
