//! Kills, full disks and read-only directories lose no earlier result, and leave no partial file.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use treeforge::envs::Draws;
use treeforge::policy::Policy;
use treeforge::run::{Record, Run};
use treeforge_tests::{CommandOutput, Workspace, get_binary_path};

const EVOLVE: &str = "evolve CartPole-v1 --max-steps 40 --budget 2e5 --threads 1";

/// The files of a run directory and of its front, without hidden ones.
fn read_run_files(run: &Path) -> BTreeMap<String, Vec<u8>> {
    [run.to_owned(), run.join("front")]
        .iter()
        .flat_map(|directory| fs::read_dir(directory).into_iter().flatten())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .map(|path| {
            let name = path.file_name().unwrap().to_str().unwrap();
            let mut bytes = fs::read(&path).unwrap();
            if name == "report.html" {
                // The commands on the page name the run's directory.
                let directory = format!(" {}/", run.file_name().unwrap().display());
                let page = String::from_utf8_lossy(&bytes);
                bytes = page.replace(&directory, " RUN/").into_bytes();
            }
            (name.to_owned(), bytes)
        })
        .filter(|(name, _)| !name.starts_with('.'))
        .collect()
}

/// Asserts that each file in `run` is complete, and returns whether the run counts as finished.
fn check_run_files(run: &Path, expected_files: &BTreeMap<String, Vec<u8>>) -> bool {
    let (actual_files, is_finished) = (read_run_files(run), Run::load(run).is_ok());
    for (name, bytes) in &actual_files {
        match name.as_str() {
            "checkpoint" => {}
            "run.json" => drop(Record::load(run).unwrap()),
            "best.policy" if !is_finished => drop(Policy::load(run.join(name)).unwrap()),
            _ => assert!(*bytes == expected_files[name], "{name} differs"),
        }
    }
    assert!(
        !is_finished
            || expected_files
                .keys()
                .all(|name| actual_files.contains_key(name))
    );
    is_finished
}

#[test]
fn a_hundred_kills_at_random_times_leave_only_complete_files() {
    let workspace = Workspace::default();
    let evolve = |out: &str| {
        let mut command = workspace.build_command(&format!("{EVOLVE} --resume --out {out}"));
        // With no compiler to wait for, more of the kills occur during the writes.
        command.env("RUSTC", "absent").stdout(Stdio::null());
        command.spawn().unwrap()
    };
    let start_time = Instant::now();
    assert!(evolve("complete").wait().unwrap().success());
    let (duration, expected_files) = (
        start_time.elapsed(),
        read_run_files(&workspace.path("complete")),
    );

    let (mut draws, mut finished_count, mut kill_count) = (Draws::new(0), 0, 0);
    while kill_count < 100 {
        let out = format!("interrupted-{finished_count}");
        let mut child = evolve(&out);
        std::thread::sleep(duration.mul_f64(draws.uniform(0.0, 1.1)));
        child.kill().unwrap();
        let status = child.wait().unwrap().code();
        assert!(matches!(status, None | Some(0)), "{status:?}");
        kill_count += usize::from(status.is_none());
        finished_count += usize::from(check_run_files(&workspace.path(&out), &expected_files));
    }
    let last = format!("interrupted-{finished_count}");
    assert!(evolve(&last).wait().unwrap().success());
    assert!(check_run_files(&workspace.path(&last), &expected_files));
}

#[test]
fn a_full_disk_is_reported_and_the_run_resumes_once_space_is_available() {
    let workspace = Workspace::default();
    workspace.run_json(&format!("{EVOLVE} --out complete"));
    let expected_files = read_run_files(&workspace.path("complete"));
    // A limit on the file size makes writes fail midway, as a full disk does.
    for blocks in [0, 1, 4] {
        let evolve = format!("{EVOLVE} --resume --out interrupted-{blocks}");
        let run = workspace.path(&format!("interrupted-{blocks}"));
        let failed = workspace.run_limited(&format!("-f {blocks}"), &evolve);
        failed.assert_rejected(&["/", "too large"]);
        assert!(!check_run_files(&run, &expected_files));
        workspace.run_json(&evolve);
        assert!(check_run_files(&run, &expected_files));
    }
    for command in [
        "emit complete/best.policy -o existing.rs",
        "simplify complete/best.policy -o existing.rs",
        "trace complete/best.policy -o existing.rs",
        "report complete -o existing.rs",
        "plan Tiger --runs 1 --simulations 10 -o existing.rs",
    ] {
        workspace.write("existing.rs", "earlier");
        workspace
            .run_limited("-f 0", command)
            .assert_rejected(&["existing.rs"]);
        assert_eq!(workspace.read("existing.rs"), "earlier");
    }
}

#[test]
fn a_read_only_run_rejects_writes_and_can_still_be_read() {
    let workspace = Workspace::default();
    workspace.run_json(&format!("{EVOLVE} --out run"));
    let before = read_run_files(&workspace.path("run"));
    let set_mode = |name, mode| {
        fs::set_permissions(workspace.path(name), Permissions::from_mode(mode)).unwrap()
    };
    // Root may write anywhere, so it runs a copy of the command as another user.
    let copy = Command::new("cp")
        .arg(get_binary_path())
        .arg(workspace.path("treeforge"))
        .status();
    assert!(copy.unwrap().success());
    let run = |arguments: &str| {
        let mut command = Command::new(workspace.path("treeforge"));
        command
            .args(arguments.split_whitespace())
            .current_dir(workspace.path(""));
        if fs::metadata(workspace.path("")).unwrap().uid() == 0 {
            command.uid(65534);
        }
        CommandOutput::from_command(&mut command)
    };
    set_mode("", 0o777);
    set_mode("run", 0o555);
    let rejected_outputs = [
        run(&format!("{EVOLVE} --seed 1 --force --out run")),
        run(&format!("{EVOLVE} --out run/inner")),
        run("emit run/best.policy -o run/policy.rs"),
    ];
    let report = run("report run -o page.html");
    set_mode("run", 0o755);
    for output in rejected_outputs {
        output.assert_rejected(&["run", "Permission denied"]);
    }
    assert_eq!(report.status, Some(0), "{report:?}");
    assert!(read_run_files(&workspace.path("run")) == before);
}
