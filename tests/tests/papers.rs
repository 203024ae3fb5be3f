//! `evolve --method paper`, and `reproduce`.

use serde_json::Value;
use treeforge_tests::Workspace;

#[test]
fn the_papers_parameters_come_from_the_config_file() {
    let workspace = Workspace::default();
    workspace.write("a.toml", "[paper]\npopulation = 20\ngenerations = 1\nepisodes = 2\npruning_episodes = 0\ninvalid_fitness = -1e6");
    let run = workspace.run_json("evolve MountainCar-v0 --method paper --config a.toml --out run");
    assert!((10_000..=2 * 20 * 2 * 200).contains(&run["steps"].as_u64().unwrap()));
    workspace.run_json("evolve MountainCar-v0 --method paper --config a.toml --out run --resume");

    workspace.write("b.toml", "[paper]\npopulaton = 20");
    workspace.assert_rejects(
        "evolve CartPole-v1 --method paper --config b.toml --out b",
        &["b.toml", "`population`"],
    );
}

#[test]
fn options_that_the_papers_method_lacks_are_rejected() {
    let workspace = Workspace::default();
    workspace.assert_rejects(
        "evolve Pendulum-v1 --method paper --out run",
        &["discrete actions"],
    );
    workspace.assert_rejects(
        "evolve CartPole-v1 --method paper --grammar mixed --out run",
        &["mixed"],
    );
}

#[test]
fn computed_figures_are_those_of_the_runs_and_are_resumed() {
    let workspace = Workspace::default();
    let command = "reproduce --only cart-pole --runs 1 --out runs";
    let tables = workspace.run_json(command)["tables"].take();
    let rows = tables[0]["rows"].as_array().unwrap();
    let sources: Vec<_> = rows.iter().map(|row| &row["source"]).collect();
    assert_eq!(
        sources,
        ["published", "computed", "published", "computed", "computed"]
    );
    for (row, run) in [
        (1, "paper-orthogonal"),
        (3, "paper-oblique"),
        (4, "default"),
    ] {
        let record: Value = workspace
            .read(&format!("runs/CartPole-v1/{run}-seed-0/run.json"))
            .parse()
            .unwrap();
        assert_eq!(rows[row]["mean"], record["mean"]);
        assert_eq!(rows[row]["M of best"], record["complexity"]);
    }
    // The seconds would differ if a search had run again.
    assert_eq!(workspace.run_json(command)["tables"], tables);
}

#[test]
fn the_rule_templates_fail_about_as_often_as_in_the_paper() {
    let output = Workspace::default().run_json("reproduce --only rules");
    let get_failure_count = |iteration: usize| {
        output["tables"][0]["rows"][2 * iteration - 1]["failures"]
            .as_u64()
            .unwrap()
    };
    assert!(
        get_failure_count(2) <= get_failure_count(1) && get_failure_count(1) <= 12,
        "{output}"
    );
    assert!((20..=70).contains(&get_failure_count(3)), "{output}");
}
