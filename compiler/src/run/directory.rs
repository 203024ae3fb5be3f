//! The directory that holds a run, locked while the run goes on.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use treeforge_policy::{Error, Result, files};

/// The winner's file in a run directory.
pub const BEST: &str = "best.policy";
pub(super) const RECORD: &str = "run.json";
pub(super) const RUST: &str = "policy.rs";
pub(super) const BLOB: &str = "policy.blob";
pub(super) const REPORT: &str = "report.html";
pub(super) const FRONT: &str = "front";
pub(super) const CHECKPOINT: &str = "checkpoint";
const LOCK: &str = ".treeforge.lock";

/// In the order of removal: what is left after a kill must not pass for a whole run.
const RESULTS: [&str; 6] = [CHECKPOINT, RECORD, BEST, RUST, BLOB, REPORT];

const FRONT_SUFFIX: &str = "-splits.policy";

pub(super) fn format_front_name(index: usize, splits: usize) -> String {
    format!("{:02}-with-{splits}{FRONT_SUFFIX}", index + 1)
}

/// The first file in the directory at `path` that a new run would overwrite.
pub(super) fn find_first_result(path: &Path) -> Option<PathBuf> {
    let results = RESULTS
        .into_iter()
        .map(|name| path.join(name))
        .chain(list_front_files(path));
    results
        .into_iter()
        .find(|file| file.symlink_metadata().is_ok())
}

fn list_front_files(path: &Path) -> Vec<PathBuf> {
    list_files(&path.join(FRONT), |name| name.ends_with(FRONT_SUFFIX))
}

pub(super) fn list_files(path: &Path, is_selected: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(&is_selected))
        .map(|entry| entry.path())
        .collect()
}

pub(super) struct RunDirectory {
    pub path: PathBuf,
    /// The operating system lifts the lock when the process ends, however it ends.
    _lock: File,
}

impl RunDirectory {
    /// Creates the directory if need be, locks it, and removes what a killed run left half written.
    pub fn lock(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).map_err(Error::io(path))?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(path.join(LOCK))
            .map_err(Error::io(path))?;
        lock.try_lock().map_err(|failure| match failure {
            TryLockError::WouldBlock => {
                Error::content(path, "another run is writing to this directory")
            }
            TryLockError::Error(cause) => Error::io(path)(cause),
        })?;
        let is_temporary_result = |name: &str| {
            files::parse_temporary_name(name)
                .is_some_and(|target| RESULTS.contains(&target) || target.ends_with(FRONT_SUFFIX))
        };
        for directory in [path, &path.join(FRONT)] {
            list_files(directory, is_temporary_result)
                .iter()
                .try_for_each(|temporary_file| remove(temporary_file))?;
        }
        Ok(Self {
            path: path.to_owned(),
            _lock: lock,
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Copies the best policy so far to a new file, if there is one, and gives that file's path.
    pub fn back_up_best(&self) -> Result<Option<PathBuf>> {
        let best = self.file(BEST);
        if !best.exists() {
            return Ok(None);
        }
        let mut paths =
            (1..).map(|number| self.file(&format!("best-before-restart-{number}.policy")));
        let backup = paths.find(|path| path.symlink_metadata().is_err());
        (backup.iter()).try_for_each(|path| files::write(path, files::read(&best)?))?;
        Ok(backup)
    }

    /// Removes an earlier run's files, and no others.
    pub fn clear(&self) -> Result<()> {
        RESULTS
            .iter()
            .map(|name| self.file(name))
            .chain(list_front_files(&self.path))
            .try_for_each(|file| remove(&file))
    }
}

pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io(path)(cause)),
        _ => Ok(()),
    }
}
