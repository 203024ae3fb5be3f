//! An opened plant as data, from which another machine opens it without repeating the probe.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result};

use super::cost::ProbeResult;
use super::declaration::Declaration;
use super::protocol::OpenRequest;
use super::worker::Worker;
use super::{Environment, Options, lock};

/// What a Python plant has loaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inventory {
    /// The absolute paths of its modules that are not installed, and of the data files near them
    /// that it has read.
    pub files: Vec<PathBuf>,
    /// The directories from which those modules are imported, apart from those that its name implies.
    pub import_paths: Vec<PathBuf>,
    /// The version of Python, and of each installed package that declares one.
    versions: BTreeMap<String, String>,
}

/// All that [`Environment::open`] has found out about a plant. It needs a self-describing format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// The files that the other machine needs.
    pub inventory: Inventory,
    name: String,
    options: Options,
    open_request: OpenRequest,
    declaration: Declaration,
    probe_result: ProbeResult,
}

impl Environment {
    /// Fails if the plant may run in only one process.
    pub fn create_snapshot(&self) -> Result<Snapshot> {
        let name = self.description.name.clone();
        if self.exclusive_lock.is_some() {
            return Err(Error::Invalid(format!(
                "{name} must run in a single process, so it cannot run on a cluster"
            )));
        }
        // The first worker ran the probe, and so has read the most files.
        let first_worker = lock(&self.idle).first_mut().map(Worker::list_inventory);
        Ok(Snapshot {
            inventory: first_worker.unwrap_or_else(|| self.take_worker()?.list_inventory())?,
            name,
            options: self.options.clone(),
            open_request: self.open_request.clone(),
            declaration: self.declaration.clone(),
            probe_result: self.probe_result.clone(),
        })
    }

    /// Opens the plant of `snapshot` with this machine's default interpreter, and checks its versions
    /// and spaces. An absolute path in its name is taken to start at `root_directory`.
    pub fn from_snapshot(snapshot: Snapshot, root_directory: &Path) -> Result<Self> {
        let name = &snapshot.name;
        let options = Options {
            python: None,
            ..snapshot.options
        };
        let open_request = OpenRequest {
            root_directory: root_directory.to_string_lossy().into_owned(),
            ..snapshot.open_request
        };
        let console = Arc::default();
        let mut worker = Worker::spawn(name, &options, &console)?;
        let declaration = worker.open(&open_request)?;
        for (package, actual) in worker.list_inventory()?.versions {
            let expected = snapshot.inventory.versions.get(&package);
            if let Some(expected) = expected.filter(|&expected| *expected != actual) {
                return Err(Error::Tool(format!(
                    "it has {package} {actual}, but the search runs with {package} {expected}"
                )));
            }
        }
        if !declaration.has_same_interface(&snapshot.declaration) {
            return Err(Error::Plant(format!(
                "{name} has other spaces or another step limit there"
            )));
        }
        let mut environment = Self::assemble(
            name,
            options,
            open_request,
            declaration,
            snapshot.probe_result,
            console,
        )?;
        environment.idle = vec![worker].into();
        Ok(environment)
    }
}
