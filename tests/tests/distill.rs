//! Trees from recorded decisions.

use serde_json::Value;
use treeforge::planner::Random;
use treeforge::policy::Policy;
use treeforge_tests::Workspace;

/// A CSV log: each row has a run, three inputs from -1 to 1, and the cells that `decide` returns
/// for them.
fn generate_log(header: &str, rows: usize, mut decide: impl FnMut([f64; 3]) -> String) -> String {
    let mut rng = Random::new(1, 0);
    let rows = (0..rows).map(|row| {
        let [a, b, c] = [(); 3].map(|()| (rng.below(2001) as f64 - 1000.0) / 1000.0);
        format!("{},{a},{b},{c},{}\n", row / 50, decide([a, b, c]))
    });
    format!("run,a,b,c,{header}\n{}", rows.collect::<String>())
}

fn run_distill(log: &str, options: &str) -> (Value, Policy) {
    let workspace = Workspace::default();
    let output = workspace
        .write("log.csv", log)
        .run_json(&format!("distill log.csv -o d.policy {options}"));
    (output, workspace.read("d.policy").parse().unwrap())
}

fn get_accuracy(output: &Value) -> f64 {
    output["accuracy"].as_f64().unwrap()
}

#[test]
fn a_teachers_tree_is_recovered_without_the_unused_input() {
    let log = generate_log("action", 4000, |[a, b, _]| {
        if a + 2.0 * b < 0.3 {
            "left"
        } else if a < 0.5 {
            "wait"
        } else {
            "right"
        }
        .into()
    });
    let (output, policy) = run_distill(&log, "");
    assert!(
        get_accuracy(&output) > 0.99 && output["splits"] == 2,
        "{output}"
    );
    assert!(
        policy
            .tree
            .conditions()
            .flat_map(|condition| &condition.terms)
            .all(|term| term.input != 2)
    );
    assert_eq!(run_distill(&log, "--threads 1").1, policy);

    let (output, policy) = run_distill(&log, "--grammar orthogonal --max-splits 5");
    assert!(
        policy.tree.split_count() <= 5
            && policy
                .tree
                .conditions()
                .all(|condition| condition.axis_aligned_input().is_some())
    );
    let sizes: Vec<_> = output["front"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tree| tree["splits"].as_u64())
        .collect();
    assert!(sizes.len() > 3 && sizes.is_sorted_by(|a, b| a < b));
}

#[test]
fn conditions_that_reduce_the_loss_only_jointly_are_found() {
    let (output, _) = run_distill(
        &generate_log("action", 4000, |[a, b, _]| {
            u8::from((a < 0.0) == (b < 0.0)).to_string()
        }),
        "",
    );
    assert!(
        get_accuracy(&output) > 0.99 && output["splits"] == 3,
        "{output}"
    );
}

#[test]
fn accuracy_is_measured_on_held_out_rows() {
    let mut rng = Random::new(2, 0);
    let (output, _) = run_distill(
        &generate_log("action,reward", 600, |_| {
            ["heads,1", "tails,0"][rng.below(2)].into()
        }),
        "--max-splits 100",
    );
    assert_eq!(output["held_out"], "runs");
    assert!(
        output["front"]
            .as_array()
            .unwrap()
            .iter()
            .all(|tree| get_accuracy(tree) < 0.68),
        "{output}"
    );
}

#[test]
fn clamped_linear_outputs_are_recovered() {
    let log = generate_log("action_push,action_lift", 3000, |[a, b, c]| {
        format!(
            "{},{}",
            if c < 0.2 { 3.0 * a - b } else { 0.5 - b }.clamp(-1.0, 1.0),
            2.0 * c
        )
    });
    let (output, policy) = run_distill(&log, "--max-splits 8");
    assert!(
        get_accuracy(&output) > 0.995 && output["splits"] == 1,
        "{output}"
    );
    assert!(
        policy.to_string().contains("push = 3*a - b, lift = 2*c"),
        "{policy}"
    );
}

#[test]
fn a_recorded_policy_is_recovered_with_its_plants_interface() {
    let workspace = Workspace::default();
    workspace.write("p.policy", "env MountainCar-v0\ninputs x, v  actions left, coast, right  if v > 0 { right } else { left }");
    let teacher_return = workspace.run_json("trace p.policy --episodes 30 -o t.csv")["mean"]
        .as_f64()
        .unwrap();
    assert_eq!(
        workspace.run_json("distill t.csv -o d.policy --front front")["env"],
        "MountainCar-v0"
    );
    assert!(
        workspace.run_json("eval d.policy --episodes 30")["mean"]
            .as_f64()
            .unwrap()
            > teacher_return - 10.0
    );
    assert_eq!(
        workspace.read("front/01-splits.policy"),
        workspace.read("d.policy")
    );

    let renamed_log = workspace
        .read("t.csv")
        .replace("x,v", "pos,vel")
        .replace("left", "0")
        .replace("right", "2");
    workspace.write("foreign.csv", renamed_log).assert_rejects(
        "distill foreign.csv --env MountainCar-v0 -o f.policy",
        &["no column `x`"],
    );
    workspace.run_json("distill foreign.csv --env MountainCar-v0 --inputs pos,vel -o f.policy");
    assert_eq!(workspace.read("f.policy"), workspace.read("d.policy"));
}

#[test]
fn invalid_logs_are_rejected() {
    let workspace = Workspace::default();
    for (log, fragment) in [
        ("x,action\n1,a\n2,b\n?,a\n4,b\n", "row 4, column `x`"),
        ("x,action\n1,a\n", "at least 3"),
        ("note,action\nq,a\nr,b\ns,a\n", "no column of numbers"),
        ("x,y\n1,2\n", "no column `action`"),
    ] {
        workspace
            .write("log.csv", log)
            .assert_rejects("distill log.csv -o d.policy", &["log.csv", fragment]);
    }
}
