//! FMI 2.0 and 3.0 co-simulation: an FMU as a plant, and a policy as an FMU.
//!
//! `archive` unpacks an FMU, `description` reads its XML, and `binding` resolves the names of a `.plant`
//! file against that. The FMU's code runs only in `worker` processes, which `workers` starts, gives
//! whole batches to, and replaces.
//!
//! ```no_run
//! use treeforge_fmu::{Options, open_plant, run_worker_if_requested};
//!
//! // First in `main`: lets this program serve as its own worker.
//! run_worker_if_requested();
//! let plant = open_plant("block.plant".as_ref(), &Options::default())?;
//! assert_eq!(plant.description().backend.to_string(), "fmu");
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod archive;
mod binding;
mod description;
mod directory;
mod export;
mod identify;
mod launch;
mod pool;
mod probe;
mod process;
mod protocol;
mod simulator;
mod worker;
mod workers;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use description::Version;
pub use export::{ExportedFmu, export_policy};
pub use identify::identify_plant;
pub use launch::run_worker_if_requested;
use treeforge_equations::ModelPath;
use treeforge_policy::{Result, files};
use treeforge_rollout::plant_file::{PlantFileSimulator, encode_name};
use treeforge_rollout::{Simulator, gym};

use simulator::FmuSimulator;

/// How an FMU is run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// How long one FMI call may take before it counts as hung.
    pub timeout: Duration,
    /// The program that serves as a worker. By default it is this program if it has called
    /// [`run_worker_if_requested`], and otherwise `treeforge` on the `PATH`.
    pub worker_program: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: gym::Options::default().timeout,
            worker_program: None,
        }
    }
}

/// Opens the `.plant` file at `path`. If it has a `model` line, this runs the FMU's code, so `path`
/// must not come from an untrusted file.
pub fn open_plant(path: &Path, options: &Options) -> Result<Arc<dyn Simulator>> {
    let (text, origin) = (files::read_text(path)?, path.display().to_string());
    Ok(match ModelPath::find(&text, &origin)? {
        Some(_) => Arc::new(FmuSimulator::open(&text, path, options)?),
        None => Arc::new(PlantFileSimulator::parse(text, &origin, encode_name(path))?),
    })
}

/// The FMU that the `.plant` file at `path` names, if it has a `model` line. The plant consists of
/// these two files.
pub fn find_archive(path: &Path) -> Result<Option<PathBuf>> {
    let model_path = ModelPath::find(&files::read_text(path)?, &path.display().to_string())?;
    Ok(model_path.map(|model_path| resolve_archive_path(path, &model_path)))
}

/// The `.plant` file `text`, which errors call `origin`, with `path` on its `model` line if it has one.
pub fn replace_model_path(text: &str, origin: &str, path: &str) -> Result<String> {
    let mut replaced = text.to_owned();
    if let Some(ModelPath { span, .. }) = ModelPath::find(text, origin)? {
        replaced.replace_range(span, path);
    }
    Ok(replaced)
}

/// A file that was written on Windows separates directories by `\`.
fn resolve_archive_path(plant_path: &Path, model_path: &ModelPath) -> PathBuf {
    let directory = plant_path.parent().unwrap_or(plant_path);
    directory.join(model_path.text.replace('\\', "/"))
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
