//! How a plant travels to a worker, and the check that it behaves the same there.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result, files};
use treeforge_rollout::gym::Environment;
use treeforge_rollout::{
    Episode, PlantBackend, Simulator, plant_file, run_random_episodes_within_budget,
};

const ARCHIVE_NAME: &str = "model.fmu";
const REFERENCE_STEP_COUNT: u32 = 5;
/// A larger relative difference in the reference episodes is not one of rounding.
const ROUNDING_TOLERANCE: f64 = 1e-3;

/// A plant, ready to be sent.
pub(super) struct Bundle {
    pub setup: Setup,
    pub files: Vec<PathBuf>,
    /// What a worker puts on `PYTHONPATH`.
    pub import_paths: Vec<PathBuf>,
}

/// The first message to a worker.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    source: Source,
    reference_values: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
enum Source {
    /// A snapshot, in JSON.
    Python(String),
    /// A `.plant` file whose `model` line names [`ARCHIVE_NAME`], and where that archive is.
    Fmu {
        file_name: String,
        text: String,
        archive_path: PathBuf,
        timeout: Duration,
    },
}

impl Bundle {
    pub fn new(plant: &dyn Simulator, timeout: Duration) -> Result<Self> {
        let name = &plant.description().name;
        let (source, files, import_paths) = if let Some(environment) = plant.as_environment() {
            let snapshot = environment.create_snapshot()?;
            let text = serde_json::to_string(&snapshot)
                .map_err(|cause| Error::Invalid(format!("{name}: {cause}")))?;
            let inventory = snapshot.inventory;
            (
                Source::Python(text),
                inventory.files,
                inventory.import_paths,
            )
        } else if plant.description().backend == PlantBackend::Fmu {
            let path = plant_file::decode_name(name);
            let archive = treeforge_fmu::find_archive(&path)?
                .ok_or_else(|| Error::content(&path, "its `model` line has been removed"))?;
            let archive_path = archive.canonicalize().map_err(Error::io(&archive))?;
            let source = Source::Fmu {
                file_name: path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                text: treeforge_fmu::replace_model_path(
                    &files::read_text(&path)?,
                    name,
                    ARCHIVE_NAME,
                )?,
                archive_path: archive_path.clone(),
                timeout,
            };
            (source, vec![archive_path], Vec::new())
        } else {
            return Err(Error::Invalid(format!(
                "a cluster runs Python plants and FMUs, and {name} is neither; it is faster on \
                 this machine's threads"
            )));
        };
        Ok(Self {
            setup: Setup {
                source,
                reference_values: compute_reference_values(plant)?,
            },
            files,
            import_paths,
        })
    }
}

impl Setup {
    /// Opens the plant, whose files lie under `root_directory`, and which may use `temporary_directory`.
    /// Also returns whether it rounds differently here.
    pub fn open_plant(
        &self,
        root_directory: &Path,
        temporary_directory: &Path,
    ) -> Result<(Arc<dyn Simulator>, bool)> {
        let plant: Arc<dyn Simulator> = match &self.source {
            Source::Python(text) => {
                let snapshot = serde_json::from_str(text)
                    .map_err(|cause| Error::Tool(format!("the plant's snapshot: {cause}")))?;
                Arc::new(Environment::from_snapshot(snapshot, root_directory)?)
            }
            Source::Fmu {
                file_name,
                text,
                archive_path,
                timeout,
            } => {
                let mut archive = root_directory.as_os_str().to_owned();
                archive.push(archive_path);
                std::fs::copy(&archive, temporary_directory.join(ARCHIVE_NAME))
                    .map_err(Error::io(archive_path))?;
                let path = temporary_directory.join(file_name);
                files::write(&path, text)?;
                let options = treeforge_fmu::Options {
                    timeout: *timeout,
                    ..treeforge_fmu::Options::default()
                };
                treeforge_fmu::open_plant(&path, &options)?
            }
        };
        let (actual, expected) = (compute_reference_values(&*plant)?, &self.reference_values);
        let are_within = |tolerance: f64| {
            let is_close = |(a, b): (&f64, &f64)| {
                a == b || a.is_nan() && b.is_nan() || (a - b).abs() < tolerance * (b.abs() + 1e-3)
            };
            actual.len() == expected.len() && actual.iter().zip(expected).all(is_close)
        };
        if !are_within(ROUNDING_TOLERANCE) {
            return Err(Error::Plant(format!(
                "{} gives another episode there for the same seed and actions; a data file, an \
                 environment variable or a library that it reads differs",
                plant.description().name
            )));
        }
        Ok((plant, !are_within(0.0)))
    }
}

/// The inputs and rewards of a few steps with random actions.
fn compute_reference_values(plant: &dyn Simulator) -> Result<Vec<f64>> {
    let max_steps = REFERENCE_STEP_COUNT.min(plant.description().max_steps);
    let list_values = |episode: Episode| {
        let inputs = episode.inputs.into_iter().map(f64::from);
        inputs.chain(episode.rewards)
    };
    let episodes = run_random_episodes_within_budget(plant, max_steps, 0)?;
    Ok(episodes.into_iter().flat_map(list_values).collect())
}
