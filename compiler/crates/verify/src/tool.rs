//! Runs external programs in a temporary directory.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use treeforge_policy::{Error, files};
use wait_timeout::ChildExt;

/// Why an artifact produced no results.
pub(super) enum ToolError {
    /// A tool is missing, which says nothing about the artifact.
    Unavailable(String),
    /// The artifact does not build, or does not run to completion.
    Failed(String),
    /// The temporary directory could not be used.
    Error(Error),
}

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// The program that the environment `variable` names, or else `default`. As `make` allows, the
/// variable may hold arguments too.
pub(super) fn build_tool_command(variable: &str, default: &str) -> Command {
    let configured = std::env::var(variable).unwrap_or_default();
    let is_path = std::path::Path::new(&configured).is_file();
    let words = if is_path {
        Some(vec![configured])
    } else {
        shlex::split(&configured)
    };
    let mut words = words.into_iter().flatten();
    let program = words.next().unwrap_or_else(|| default.to_owned());
    // The program starts in the temporary directory, where a relative path would not resolve.
    let base_directory = fs::canonicalize(".").ok().filter(|_| program.contains('/'));
    let mut command = Command::new(base_directory.unwrap_or_default().join(program));
    command.args(words);
    command
}

fn build_directory_error(cause: io::Error) -> Error {
    Error::Tool(format!(
        "cannot write to the temporary directory {}/: {cause}; free some space there, or set \
         TMPDIR to another directory",
        std::env::temp_dir()
            .display()
            .to_string()
            .trim_end_matches('/')
    ))
}

/// A directory that is removed when it is dropped.
pub(super) struct TempDirectory(TempDir);

impl TempDirectory {
    pub(super) fn new() -> Result<Self, ToolError> {
        let temp_directory = TempDir::with_prefix("treeforge-verify-");
        Ok(Self(temp_directory.map_err(build_directory_error)?))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<(), ToolError> {
        Ok(fs::write(self.path(name), content).map_err(build_directory_error)?)
    }

    pub(super) fn read(&self, name: &str) -> Result<Vec<u8>, ToolError> {
        let path = self.path(name);
        Ok(fs::read(&path).map_err(Error::io(&path))?)
    }

    /// Reads the words that a harness wrote to the file `name`, and truncates the file.
    pub(super) fn take_words(&self, name: &str) -> Result<Vec<u32>, ToolError> {
        let bytes = self.read(name).unwrap_or_default();
        self.write(name, [])?;
        let words = bytes.as_chunks().0.iter();
        Ok(words.map(|&word| u32::from_le_bytes(word)).collect())
    }

    /// Runs `command` in the directory, and returns its output.
    pub(super) fn run(&self, command: &mut Command) -> Result<String, ToolError> {
        // Far longer than the largest tree needs on a slow machine; only a hang reaches it.
        const TOOL_TIMEOUT: Duration = Duration::from_secs(900);
        const MAX_ERROR_LINES: usize = 12;
        let program = PathBuf::from(command.get_program());
        let name = program.file_name().unwrap_or_default().display();
        let log_path = self.path("log");
        let log = File::create(&log_path).map_err(build_directory_error)?;
        command
            .current_dir(self.0.path())
            .env("TMPDIR", self.0.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone().map_err(Error::io(&log_path))?)
            .stderr(log);
        let mut child = command.spawn().map_err(|cause| {
            ToolError::Unavailable(match cause.kind() {
                ErrorKind::NotFound => format!("`{name}` is not installed"),
                _ => format!("`{name}` does not start: {cause}"),
            })
        })?;
        let Some(status) = child
            .wait_timeout(TOOL_TIMEOUT)
            .map_err(Error::io(&program))?
        else {
            child
                .kill()
                .and_then(|()| child.wait())
                .map_err(Error::io(&program))?;
            return Err(ToolError::Failed(format!("`{name}` timed out")));
        };
        let output = files::decode(&self.read("log")?);
        if status.success() {
            return Ok(output);
        }
        self.check_free_space()?;
        let shorten = |line: &str| line.chars().take(200).collect::<String>();
        let lines: Vec<_> = output.lines().take(MAX_ERROR_LINES).map(shorten).collect();
        let cause = format!("`{name}` ended with {status}\n{}", lines.join("\n"));
        Err(ToolError::Failed(cause.trim_end().to_owned()))
    }

    /// Fails unless the directory has space for a build. A tool that ran out of it cannot write the
    /// cause to its log, and may have deleted its partial output since.
    fn check_free_space(&self) -> Result<(), ToolError> {
        const BUILD_BYTES: u64 = 32 << 20;
        let fill = |mut file: File| io::copy(&mut io::repeat(0).take(BUILD_BYTES), &mut file);
        let outcome = tempfile::tempfile_in(self.0.path()).and_then(fill);
        Ok(outcome.map(drop).map_err(build_directory_error)?)
    }

    /// As [`run`](Self::run). If it fails, and so does `control`, which does not involve the
    /// artifact, then the tool is reported as unavailable.
    pub(super) fn run_with_control(
        &self,
        command: &mut Command,
        control: impl FnOnce() -> Result<String, ToolError>,
    ) -> Result<String, ToolError> {
        match self.run(command) {
            Err(ToolError::Failed(cause)) => Err(match control() {
                Err(ToolError::Failed(control_cause)) => ToolError::Unavailable(control_cause),
                _ => ToolError::Failed(cause),
            }),
            outcome => outcome,
        }
    }
}
