//! `simplify`.

use treeforge_tests::Workspace;

/// No episode is ever right of 0.58, and `v > -1` always holds.
const REDUNDANT_POLICY: &str = "env MountainCar-v0
inputs x, v in [-0.07, 0.07]
actions left, coast, right
if x > 0.58 { coast } else if v > 0 { right } else if v > -1 { left } else { coast }";

#[test]
fn unvisited_branches_are_pruned_only_on_request() {
    let workspace = Workspace::default();
    workspace.write("a.policy", REDUNDANT_POLICY);
    assert_eq!(
        workspace.run_json("simplify a.policy -o exact.policy")["splits"],
        2
    );
    assert_eq!(
        workspace.run_json("simplify a.policy -o pruned.policy --prune")["complexity"],
        17.8
    );
    assert!(workspace.read("exact.policy").contains("x > 0.58"));
    assert_eq!(
        workspace.run_json("eval pruned.policy"),
        workspace.run_json("eval a.policy")
    );
}

#[test]
fn recorded_inputs_can_replace_the_plant() {
    let workspace = Workspace::default();
    workspace
        .write("a.policy", REDUNDANT_POLICY)
        .write("log.csv", "v,x\n0.01,0.59\n0.01,0\n")
        .write("empty.csv", "v,x\n");
    workspace.run_json("simplify a.policy -o b.policy --prune-on log.csv");
    assert!(
        workspace
            .read("b.policy")
            .ends_with("if x > 0.58 {\n    coast\n} else {\n    right\n}\n")
    );
    workspace.assert_rejects("simplify a.policy --prune-on empty.csv", &["empty.csv"]);
    workspace.assert_rejects(
        "simplify a.policy --prune-on log.csv -o log.csv",
        &["is an input"],
    );
    workspace.assert_rejects("simplify a.policy -o ./a.policy", &["is an input"]);
}
