//! `evolve --shield`

use treeforge_tests::Workspace;

const EVOLVE: &str = "evolve MountainCar-v0 --budget 3e6 -o run";

#[test]
fn the_winner_and_the_front_pass_the_check() {
    let workspace = Workspace::default();
    workspace.write(
        "speed.rules",
        "select right when v < 0.04 and x + 10*v < 0.7\n\
         select left when x > -1 or v > 0",
    );
    let run = workspace.run_json(&format!("{EVOLVE} --shield speed.rules"));
    assert_eq!(run["shield_check"]["holds"], true);
    assert!(run["mean"].as_f64().unwrap() > -190.0, "{run}");
    let front = run["front"].as_array().unwrap().iter();
    let files = front.map(|entry| format!("front/{}", entry["file"].as_str().unwrap()));
    for file in files.chain(["best.policy".into(), "policy.blob".into()]) {
        workspace.run_json(&format!("rules check speed.rules run/{file} --as-shield"));
    }
    assert!(
        workspace
            .read("run/report.html")
            .contains("--shield run/repeat/shield.rules")
    );

    assert_eq!(workspace.run_json(&format!("{EVOLVE} --resume")), run);
    workspace.write("speed.rules", "select right when v < 0.05");
    let resume = format!("{EVOLVE} --shield speed.rules --resume");
    workspace.assert_rejects(&resume, &["other settings"]);
}

#[test]
fn a_start_that_violates_the_shield_is_not_kept() {
    let workspace = Workspace::default();
    let start = "inputs x, v actions left, coast, right if v > 0 { right } else { left }";
    workspace.write("start.policy", start);
    workspace.write("speed.rules", "select right when v < 0.02");
    workspace.run_json(&format!(
        "{EVOLVE} --from start.policy --shield speed.rules"
    ));
    workspace.run_json("rules check speed.rules run/best.policy --as-shield");
}

#[test]
fn rules_that_cover_only_the_declared_ranges_keep_those_ranges() {
    let workspace = Workspace::default();
    workspace.write(
        "bounded.rules",
        "select left when x >= -1.2 and v <= 0\n\
         select right when x >= -1.2 and v > 0\n\
         select coast when x >= -1.2 and v > 0.06",
    );
    let run = workspace.run_json(&format!("{EVOLVE} --shield bounded.rules"));
    assert_eq!(run["shield_check"]["assumed_ranges"][0][0], "x");
    workspace.run_json("rules check bounded.rules run/best.policy --as-shield");
}

#[test]
fn a_shield_that_cannot_work_is_rejected_before_the_search() {
    let workspace = Workspace::default();
    workspace.write("speed.rules", "select right when v < 0.04");
    for (arguments, expected) in [
        ("Pendulum-v1", "continuous outputs"),
        ("Acrobot-v1", "do not fit the plant"),
        ("MountainCar-v0 --method paper", "default method"),
    ] {
        workspace.assert_rejects(
            &format!("evolve {arguments} --shield speed.rules -o run"),
            &[expected],
        );
        assert!(!workspace.path("run/run.json").exists());
    }
}
