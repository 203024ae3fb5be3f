//! Helpers for the integration tests.

pub mod suite;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// An empty directory in which the `treeforge` command runs.
pub struct Workspace(TempDir);

/// The exit status and the output of a command.
#[derive(Debug)]
pub struct CommandOutput {
    /// The exit status, or `None` if a signal terminated the command.
    pub status: Option<i32>,
    /// What it wrote to standard output.
    pub stdout: String,
    /// What it wrote to standard error.
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` to completion.
    pub fn from_command(command: &mut Command) -> Self {
        let output = command.output().expect("the command starts");
        Self {
            status: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Asserts that it exited with 2, and that its message holds each of `expected_fragments`.
    #[track_caller]
    pub fn assert_rejected(&self, expected_fragments: &[&str]) {
        assert_eq!(self.status, Some(2), "{self:#?}");
        for fragment in expected_fragments {
            assert!(
                self.stderr.contains(fragment),
                "no `{fragment}` in\n{}",
                self.stderr
            );
        }
    }
}

impl Default for Workspace {
    fn default() -> Self {
        Self(TempDir::new().expect("a temporary directory"))
    }
}

impl Workspace {
    /// The path of `name` in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(name), content).expect(name);
        self
    }

    /// Reads a text file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).expect(name)
    }

    /// `treeforge` with these `arguments`, which are split at spaces.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(get_binary_path());
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path());
        command
    }

    /// Runs `treeforge` to completion.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(arguments))
    }

    /// Runs `treeforge` under `limits`, which are options of bash's `ulimit`.
    pub fn run_limited(&self, limits: &str, arguments: &str) -> CommandOutput {
        let script = format!("trap '' XFSZ; ulimit {limits} && exec \"$0\" {arguments}");
        let mut command = Command::new("bash");
        command.args(["-c", &script]).arg(get_binary_path());
        CommandOutput::from_command(command.current_dir(self.0.path()))
    }

    /// The JSON of a command that must succeed.
    #[track_caller]
    pub fn run_json(&self, arguments: &str) -> Value {
        let output = self.run(&format!("{arguments} --json"));
        assert_eq!(output.status, Some(0), "{arguments}: {output:#?}");
        serde_json::from_str(&output.stdout).expect("one JSON object")
    }

    /// Asserts that a command exits with 2, and that its message holds each of `expected_fragments`.
    #[track_caller]
    pub fn assert_rejects(&self, arguments: &str, expected_fragments: &[&str]) {
        self.run(arguments).assert_rejected(expected_fragments);
    }
}

/// The root of the repository.
pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("this crate lies in the workspace")
}

/// The command, which `cargo test --workspace` builds beside the directory of the tests.
pub fn get_binary_path() -> PathBuf {
    let test_executable = std::env::current_exe().expect("the test's own path");
    let profile = test_executable
        .ancestors()
        .nth(2)
        .expect("target/PROFILE/deps/TEST");
    profile.join(format!("treeforge{}", std::env::consts::EXE_SUFFIX))
}
