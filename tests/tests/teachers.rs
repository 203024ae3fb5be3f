//! `evolve --teacher` with policy files as teachers, and the choice of `distill --env` by return.

use std::panic::{AssertUnwindSafe, catch_unwind};

use treeforge::policy::{Leaf, Policy};
use treeforge::rollout::{Plants, gym};
use treeforge::run::{Event, ExistingRunAction, Request, Settings, Teacher, evolve};
use treeforge_tests::Workspace;

/// Rewards an output that equals a hidden piecewise linear function of four random inputs.
const PLANT: &str = "plant Target
    max_steps 10
    outputs u in [-2, 2]
    state p = uniform(-1, 1)
    state q = uniform(-1, 1)
    state r = uniform(-1, 1)
    state s = uniform(-1, 1)
    state error = 0
    input a = p
    input b = q
    input c = r
    input d = s
    next error = u - clamp(if p + q > 0.3 { 3*r - s + 0.5*p } else { s - 2*q }, -2, 2)
    next p = uniform(-1, 1)
    next q = uniform(-1, 1)
    next r = uniform(-1, 1)
    next s = uniform(-1, 1)
    reward -abs(error)";

/// The optimal controller, behind conditions that put it over every limit on splits below.
const TEACHER: &str = "inputs a, b, c, d  outputs u in [-2, 2]
    if a > 7 { u = 0 } else if b > 7 { u = 1 } else if c > 7 { u = 2 }
    else if a + b > 0.3 { u = 3*c - d + 0.5*a } else { u = d - 2*b }";

const EVOLVE: &str = "evolve target.plant --teacher teacher.policy --max-splits 1 --budget 8000";

fn create_workspace() -> Workspace {
    let workspace = Workspace::default();
    workspace
        .write("target.plant", PLANT)
        .write("teacher.policy", TEACHER);
    workspace
}

fn count_max_terms(text: &str) -> usize {
    let tree = text.parse::<Policy>().unwrap().tree;
    let sums = tree
        .leaves()
        .flat_map(Leaf::sums)
        .map(|sum| sum.terms().count());
    sums.chain(tree.conditions().map(|condition| condition.terms.len()))
        .max()
        .unwrap()
}

#[test]
fn a_student_nears_its_teacher_within_the_budget_on_any_threads() {
    let workspace = create_workspace();
    let run = workspace.run_json(&format!("{EVOLVE} --out one --threads 1"));
    let teacher = &run["teacher"];
    assert!(teacher["score"]["mean"].as_f64().unwrap() > -1e-4, "{run}");
    assert_eq!(teacher["is_better_than_baseline"], true);
    // A constant scores about -11.
    assert!(run["mean"].as_f64().unwrap() > -1.0, "{run}");
    let [imitation_steps, steps] = [teacher, &run].map(|part| part["steps"].as_u64().unwrap());
    assert!(imitation_steps < steps && steps <= 8000, "{run}");

    let output = workspace.run(&format!("{EVOLVE} --out three --threads 3"));
    assert!(
        output.stderr.starts_with("Teacher: mean") && !output.stderr.contains("warning"),
        "{output:#?}"
    );
    assert_eq!(
        workspace.read("one/best.policy"),
        workspace.read("three/best.policy")
    );
}

#[test]
fn students_keep_the_limits_of_the_search() {
    let workspace = create_workspace();
    for (options, max_terms) in [("--max-terms 2", 2), ("--grammar orthogonal", 4)] {
        let run = workspace.run_json(&format!(
            "{EVOLVE} {options} --teacher-steps 300 -o run --force"
        ));
        assert!(
            run["teacher"]["teacher_steps"].as_u64().unwrap() <= 300,
            "{run}"
        );
        let students = run["teacher"]["students"].as_array().unwrap();
        let texts = Vec::from_iter(
            students
                .iter()
                .map(|student| student["policy"].as_str().unwrap()),
        );
        assert!(
            texts.iter().all(|text| count_max_terms(text) <= max_terms),
            "{run}"
        );
        let largest = texts.last().unwrap().parse::<Policy>().unwrap().tree;
        assert_eq!(largest.split_count(), 1, "{run}");
        let is_oblique = largest
            .conditions()
            .any(|condition| condition.terms.len() > 1);
        assert_eq!(is_oblique, max_terms == 2, "{run}");
    }
}

#[test]
fn a_resumed_run_needs_no_teacher_and_reaches_the_same_policy() {
    let workspace = create_workspace();
    let get_path = |name: &str| workspace.path(name).display().to_string();
    let plant = Plants::built_in().open(&get_path("target.plant")).unwrap();
    let teacher = Teacher::open(
        &get_path("teacher.policy"),
        &*plant,
        &gym::Options::default(),
    );
    let request = Request {
        settings: Settings {
            budget: Some(4000),
            max_splits: Some(1),
            ..Settings::default()
        },
        teacher: Some(teacher.unwrap()),
        ..Request::default()
    };
    let expected = evolve(&*plant, &request, &workspace.path("unbroken"), |_| {}).unwrap();

    let directory = workspace.path("resumed");
    let interrupt = |_: Event<'_>| assert!(!directory.join("best.policy").exists());
    assert!(
        catch_unwind(AssertUnwindSafe(|| evolve(
            &*plant, &request, &directory, interrupt
        )))
        .is_err()
    );
    let request = Request {
        existing: ExistingRunAction::Resume,
        ..Request::default()
    };
    let actual = evolve(&*plant, &request, &directory, |_| {}).unwrap();
    assert_eq!(actual.policy, expected.policy);
    assert_eq!(actual.summary.steps, expected.summary.steps);
}

#[test]
fn unusable_teachers_and_options_are_rejected() {
    let workspace = create_workspace();
    workspace
        .write("other.policy", "inputs a actions on, off  on")
        .write(
            "sketch.policy",
            "inputs a, b, c, d  outputs u in [-2, 2]  u = ?*a",
        );
    for (options, fragment) in [
        ("--teacher other.policy", "other.policy"),
        ("--teacher absent.policy", "absent.policy"),
        ("--teacher teacher.policy --from sketch.policy", "sketch"),
        ("--teacher teacher.policy --method paper", "paper's method"),
        ("--teacher teacher.policy --budget 10", "too small"),
        ("--teacher teacher.policy --teacher-steps 0", "too small"),
    ] {
        workspace.assert_rejects(
            &format!("evolve target.plant -o run {options}"),
            &[fragment],
        );
    }
}

#[test]
fn distill_limits_terms_and_chooses_by_return() {
    let workspace = create_workspace();
    // The logged controller has a fault that a smaller tree averages out, which lowers its square.
    let faulty = TEACHER.replace("a > 7 { u = 0 }", "a < -0.8 { u = 2 }");
    workspace.write("faulty.policy", faulty);
    workspace.write("target.plant", PLANT.replace("abs(error)", "error*error"));
    workspace.run_json("trace faulty.policy --env target.plant --episodes 150 -o log.csv");
    let distill = |options: &str| {
        let limits = "--max-splits 3 --state none";
        workspace.run_json(&format!(
            "distill log.csv --env target.plant -o d.policy {limits} {options}"
        ))
    };
    let (by_accuracy, by_return) = (distill("--episodes 0"), distill(""));
    assert!(
        by_accuracy["score"].is_null() && by_accuracy["splits"].as_u64() >= Some(2),
        "{by_accuracy}"
    );
    assert_eq!(by_return["splits"], 1, "{by_return}");
    assert!(count_max_terms(&workspace.read("d.policy")) > 2);

    distill("--max-terms 2 --episodes 0 --front front");
    for entry in std::fs::read_dir(workspace.path("front")).unwrap() {
        let text = std::fs::read_to_string(entry.unwrap().path()).unwrap();
        assert!(count_max_terms(&text) <= 2, "{text}");
    }
    assert_eq!(count_max_terms(&workspace.read("d.policy")), 2);
}
