//! `evolve`, from the command line to its directory.

use std::process::Stdio;
use std::time::Duration;

use treeforge_tests::{Workspace, get_repository_root};

const QUICK: &str = "evolve MountainCar-v0 --budget 3e7 --seed 5";

#[test]
fn cart_pole_is_solved_with_one_split_that_holds_far_longer() {
    let workspace = Workspace::default();
    let run = workspace.run_json("evolve cartpole-v1 --out run");
    assert_eq!((&run["mean"], &run["splits"]), (&500.0.into(), &1.into()));
    assert_eq!(run["verified"]["mismatches"], 0);
    assert_eq!(
        workspace.run_json("eval run/policy.blob --max-steps 10000 --episodes 50")["mean"],
        10_000.0
    );
    assert_eq!(
        workspace.run_json("verify run/best.policy run/policy.rs run/policy.blob")["mismatches"],
        0
    );
    assert!(
        workspace.read("run/best.policy").contains(", v in ["),
        "every input has a range"
    );
    for tree in run["front"].as_array().unwrap() {
        let shown = workspace.run_json(&format!(
            "show run/front/{}",
            tree["file"].as_str().unwrap()
        ));
        assert_eq!(shown["complexity"], tree["complexity"]);
    }
}

#[test]
fn the_reported_mean_is_what_eval_measures_and_limits_are_kept() {
    let workspace = Workspace::default();
    let run = workspace.run_json(&format!(
        "{QUICK} --grammar orthogonal --max-splits 2 --state none --noise 0.05 --out run"
    ));
    let scored = workspace.run_json(&format!(
        "eval run/best.policy --noise 0.05 --episodes {}",
        run["episodes"]
    ));
    assert_eq!(scored["mean"], run["mean"]);
    assert!(run["mean"].as_f64().unwrap() > -125.0, "{run}");
    assert!(run["complexity"].as_f64().unwrap() <= 2.0 * 17.8, "{run}");
    assert!(run["steps"].as_f64().unwrap() <= 3e7, "{run}");
    let history = run["progress"].as_array().unwrap();
    assert!(
        history.len() > 3 && history.is_sorted_by_key(|point| point[1].as_f64()),
        "{run}"
    );
}

#[test]
fn a_seed_gives_the_same_bytes_on_any_threads_and_lanes() {
    let workspace = Workspace::default();
    for plant in ["Pendulum-v1 --budget 1.6e8", "LunarLander-v3 --budget 3e5"] {
        let trees = [("1", "native"), ("3", "avx2"), ("2", "baseline")].map(|(threads, level)| {
            let mut command = workspace.build_command(&format!(
                "evolve {plant} --threads {threads} --force --out run"
            ));
            assert!(
                command
                    .env("TREEFORGE_SIMD", level)
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            workspace.read("run/best.policy")
        });
        assert!(trees.iter().all(|tree| *tree == trees[0]), "{trees:#?}");
    }
}

#[test]
fn a_run_killed_again_and_again_resumes_to_the_same_bytes() {
    let workspace = Workspace::default();
    let command = "evolve MountainCar-v0 --budget 1e9 --threads 1";
    workspace.run_json(&format!("{command} --out whole"));
    for timeout in (0..).map(|round| Duration::from_millis(20 + 400 * round)) {
        let mut child = workspace
            .build_command(&format!("{command} --out cut --resume"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(timeout);
        child.kill().unwrap();
        if child.wait().unwrap().success() {
            break;
        }
        if workspace.path("cut/best.policy").exists() {
            workspace.run_json("show cut/best.policy");
        }
    }
    for file in ["best.policy", "policy.rs"] {
        assert_eq!(
            workspace.read(&format!("cut/{file}")),
            workspace.read(&format!("whole/{file}"))
        );
    }
}

#[test]
fn results_are_never_overwritten_unasked() {
    let workspace = Workspace::default();
    let first = workspace.run_json(&format!("{QUICK} --out run"));
    workspace.write("run/notes.txt", "mine");
    workspace.assert_rejects(
        &format!("{QUICK} --out run"),
        &["run", "--resume", "--force"],
    );
    workspace.assert_rejects(
        "evolve MountainCar-v0 --seed 6 --out run --resume",
        &["other settings", "--seed 5"],
    );
    workspace.assert_rejects("evolve Pendulum-v1 --method paper --out run --force", &[]);
    assert_eq!(
        workspace.run_json("evolve MountainCar-v0 --out run --resume"),
        first
    );
    workspace.run_json("evolve MountainCar-v0 --budget 1e5 --out run --force");
    assert_eq!(workspace.read("run/notes.txt"), "mine");

    workspace
        .write("policy.rs", "// mine")
        .assert_rejects(&format!("{QUICK} --out ."), &["policy.rs", "--force"]);
    assert_eq!(workspace.read("policy.rs"), "// mine");
}

#[test]
fn a_second_run_on_a_locked_directory_is_rejected() {
    let workspace = Workspace::default();
    let mut first = workspace
        .build_command("evolve Acrobot-v1 --threads 1 --out run")
        .spawn()
        .unwrap();
    while !workspace.path("run/best.policy").exists() {
        assert!(first.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    let second = workspace.run("evolve Acrobot-v1 --out run --force");
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(
        second.status == Some(2) && second.stderr.contains("another run"),
        "{second:?}"
    );
}

#[test]
fn starting_from_a_policy_keeps_its_names_and_never_loses_score() {
    let workspace = Workspace::default();
    workspace.write(
        "mine.policy",
        "inputs place, speed actions back, wait, ahead if speed > 0 { ahead } else { back }",
    );
    let mean = |run: serde_json::Value| run["mean"].as_f64().unwrap();
    let before = mean(workspace.run_json("eval mine.policy --env MountainCar-v0 --episodes 10000"));
    assert!(
        mean(workspace.run_json("evolve MountainCar-v0 --from mine.policy --budget 1 --out none"))
            >= before
    );
    assert!(
        mean(workspace.run_json(&format!("{QUICK} --from mine.policy --out some"))) > before + 10.0
    );
    assert!(
        workspace
            .read("some/best.policy")
            .contains("actions back, wait, ahead")
    );
    workspace.assert_rejects(
        &format!("{QUICK} --from mine.policy --max-splits 0 --out no"),
        &["more splits (1)"],
    );
}

#[test]
fn a_config_file_sets_options_and_its_errors_are_named() {
    let workspace = Workspace::default();
    workspace.write(
        "good.toml",
        "\u{feff}budget = 1e5\r\nmax_splits = 1\r\nseed = 3\r\n",
    );
    let run = workspace.run_json("evolve MountainCar-v0 --config good.toml --seed 4 --out run");
    assert_eq!(
        (&run["settings"]["max_splits"], &run["settings"]["seed"]),
        (&1.into(), &4.into())
    );
    workspace.write("bad.toml", "seed = 1\nbugdet = 5\n");
    workspace.assert_rejects(
        "evolve MountainCar-v0 --config bad.toml --out other",
        &["bad.toml:2:1", "did you mean `budget`"],
    );
    workspace.assert_rejects("evolve MountainCar-v0 --noise=-1 --out other", &["noise"]);
    assert!(!workspace.path("other").exists());
}

#[test]
fn a_run_directory_of_format_1_opens_whole() {
    let run =
        treeforge::run::Run::load(&get_repository_root().join("tests/formats/run-1")).unwrap();
    assert_eq!(run.record.env, "MountainCar-v0");
    assert_eq!(run.policy.tree.split_count(), run.summary.splits);
    assert!(
        run.summary.verified.passed()
            && run
                .front
                .iter()
                .any(|candidate| candidate.law == run.policy.to_law())
    );
}
