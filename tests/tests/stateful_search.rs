//! The default search with `let` lines, sketches and constraints.

use treeforge::policy::{Law, LetForm, Policy, Sketch, Tree};
use treeforge::rollout::{OnLanes, Outcome, Plants, Score, Simulator, run_episodes};
use treeforge::search::{Method, Task, default};
use treeforge_tests::suite::training::{Oven, Room};
use treeforge_tests::{Workspace, get_repository_root};

fn run_search(task: &Task<'_>) -> Law {
    let mut search = default::Search::new(task).unwrap();
    while !search.is_finished() {
        search.advance(task).unwrap();
    }
    let progress = search.progress();
    assert!(progress.steps <= task.budget.unwrap());
    progress.best.unwrap().law
}

fn create_task(plant: &dyn Simulator, budget: u64) -> Task<'_> {
    Task {
        budget: Some(budget),
        ..Task::new(plant)
    }
}

fn run_unseen_episodes(task: &Task<'_>, law: &Law, count: u64) -> Vec<Outcome> {
    let conditions = task.conditions.fast();
    run_episodes(task.simulator, task.controller(law), 0..count, &conditions).unwrap()
}

fn compute_mean(task: &Task<'_>, law: &Law) -> f64 {
    Score::from_outcomes(&run_unseen_episodes(task, law, 500)).mean
}

fn format_law(task: &Task<'_>, law: &Law) -> String {
    let template = Policy::new(None, task.interface.clone(), Tree::action(0));
    template.with_law(law.clone()).to_string()
}

#[test]
fn an_unknown_load_gets_an_integral_of_the_error_unless_state_is_ruled_out() {
    let plant = OnLanes::new(Oven);
    let task = create_task(&plant, 20_000_000);
    let law = run_search(&task);
    let text = format_law(&task, &law);
    assert!(compute_mean(&task, &law) > -900.0, "{text}");
    assert!(
        text.contains("let error = setpoint - temp\n") && text.contains("= accumulate(error"),
        "{text}"
    );
    let task = Task {
        adds_state: false,
        ..create_task(&plant, 3_000_000)
    };
    assert_eq!(run_search(&task).lets, []);
}

#[test]
fn a_cost_for_each_start_gets_hysteresis() {
    let plant = OnLanes::new(Room);
    let task = create_task(&plant, 10_000_000);
    let law = run_search(&task);
    let mut forms = law.lets.iter().map(|line| &line.form);
    assert!(
        forms.any(|form| matches!(form, LetForm::Previous { .. }))
            && compute_mean(&task, &law) > -134.0,
        "{}",
        format_law(&task, &law)
    );
}

#[test]
fn a_sketch_changes_only_in_its_holes_and_open_leaves() {
    let plant = OnLanes::new(Oven);
    for body in [
        "duty = ?*error + ?*integral - ?(0.01, 0.2)*delta + 0.31",
        "?",
    ] {
        let text = format!(
            "inputs temp, setpoint outputs duty in [0, 1] slew 0.9
             let error = setpoint - temp  let unused = 0*temp + 1.2345
             let integral = accumulate(error, ?(2)) in [-400, ?]  let delta = diff(temp)
             if 2*temp > 300 {{ duty = 0 }} else if temp > ?(120, 140) {{ duty = 0 }} else {{ {body} }}"
        );
        let sketch = Sketch::parse(&text, "sketch").unwrap();
        let task = Task {
            interface: sketch.policy.interface.clone(),
            start: Some(sketch.clone()),
            ..create_task(&plant, 8_000_000)
        };
        let (mut law, mut expected) = (run_search(&task), sketch.policy.to_law());
        let text = format_law(&task, &law);
        assert!(compute_mean(&task, &law) > -1000.0, "{text}");
        for hole in &sketch.holes {
            let value = *law.get_constant_mut(hole.location).unwrap();
            assert_eq!(hole.bounds.clamp(value), value, "{text}");
            *expected.get_constant_mut(hole.location).unwrap() = value;
        }
        for &node in &sketch.open_leaves {
            *expected.tree.get_node_mut(node) = law.tree.get_node_mut(node).clone();
            law.lets.truncate(expected.lets.len());
        }
        assert_eq!(law, expected, "{text}");
    }
}

#[test]
fn a_constraint_holds_on_unseen_episodes_and_doing_nothing_does_not_win() {
    let path = get_repository_root().join("compiler/examples/plants/charger.plant");
    let plant = Plants::default().open(path.to_str().unwrap()).unwrap();
    let task = create_task(&*plant, 60_000_000);
    let law = run_search(&task);
    let outcomes = run_unseen_episodes(&task, &law, 3000);
    let mut margins = outcomes.iter().flat_map(|outcome| &outcome.margins);
    assert!(
        margins.all(|&margin| margin > 0.0) && Score::from_outcomes(&outcomes).mean > 100.0,
        "{}",
        format_law(&task, &law)
    );
}

#[test]
fn a_small_budget_does_not_settle_for_doing_nothing_under_constraints() {
    let path = get_repository_root().join("compiler/examples/plants/charger.plant");
    let plant = Plants::default().open(path.to_str().unwrap()).unwrap();
    let charges = |&seed: &u64| {
        let task = Task {
            seed,
            ..create_task(&*plant, 2_000_000)
        };
        compute_mean(&task, &run_search(&task)) > 40.0
    };
    let count = (0..6).filter(charges).count();
    assert!(count >= 4, "{count}");
}

#[test]
fn lines_and_constraints_give_the_same_bytes_on_any_thread_count() {
    let workspace = Workspace::default();
    let path = get_repository_root().join("compiler/examples/plants/oven.plant");
    workspace.write("oven.plant", std::fs::read(path).unwrap());
    let policies = [1, 3].map(|threads| {
        let options = format!("--budget 6e6 --constraint temp<=110 --threads {threads}");
        workspace.run_json(&format!("evolve oven.plant {options} --out run-{threads}"));
        workspace.read(&format!("run-{threads}/best.policy"))
    });
    assert!(policies[0].contains("\nlet "), "{}", policies[0]);
    assert_eq!(policies[0], policies[1]);
}

#[test]
fn only_a_search_takes_a_sketch_and_it_keeps_the_declarations() {
    let workspace = Workspace::default();
    let sketch = "period 0.05 inputs c, s, w outputs u in [-2, 2] slew 1.5\nu = ?*s + ?(-1)*w";
    workspace.write("sketch.policy", sketch);
    workspace.assert_rejects("show sketch.policy", &["sketch.policy:2:5", "sketch"]);
    let run = workspace.run_json("evolve Pendulum-v1 --from sketch.policy --budget 1e5 --out run");
    let policy = run["policy"].as_str().unwrap();
    assert!(
        policy.contains("period 0.05") && policy.contains("slew 1.5"),
        "{policy}"
    );
    assert_eq!(run["from"], sketch);
    let resumed = workspace.run_json("evolve Pendulum-v1 --from sketch.policy --resume --out run");
    assert_eq!(resumed["policy"], policy);
}
