//! A study: the same search on several seeds, with learning curves on fixed evaluation seeds.

mod curves;
mod record;
mod snapshots;

use std::path::Path;

use treeforge_policy::{Error, Hint, Result, Sketch};
use treeforge_rollout::{PlantBackend, Simulator};
use treeforge_rules::Rules;

pub use self::record::{RunRow, Statistics, StudyRecord};
use self::snapshots::{SNAPSHOTS, SnapshotRecorder};
use super::directory::{self, RECORD, RunDirectory};
use super::{Event, ExistingRunAction, Request, Run, evolve};

/// The learning curves' table in a study's directory.
pub const CURVES: &str = "curves.csv";
/// Their plot.
pub const PLOT: &str = "curves.svg";
const STUDY_RECORD: &str = "study.json";
const RUN_PREFIX: &str = "seed-";

/// The most searches in a study.
pub const MAX_SEED_COUNT: u64 = 1000;
/// The most episodes for a point of a curve.
pub const MAX_CURVE_EPISODES: u64 = 100_000;

/// What [`run_study`] is asked to do.
#[derive(Clone, Debug, Default)]
pub struct StudyRequest {
    /// The first search. Each later one has the next seed.
    pub run: Request,
    /// The number of searches; by default that of a resumed study, or else 1.
    pub seed_count: Option<u64>,
    /// The episodes for each point of a curve, on the seeds from 0.
    pub curve_episodes: Option<u64>,
}

/// A finished study.
#[derive(Clone, Debug)]
pub struct Study {
    /// The content of `study.json`.
    pub record: StudyRecord,
    /// The runs, in the order of their seeds.
    pub runs: Vec<Run>,
}

/// The name of the subdirectory that holds the run with this `seed`.
pub fn format_run_name(seed: u64) -> String {
    format!("{RUN_PREFIX}{seed}")
}

/// Whether a study has started in `directory`.
pub fn is_study_directory(directory: &Path) -> bool {
    directory.join(STUDY_RECORD).exists()
}

/// Runs the searches in turn, and rewrites the curves and the summary after each. `on_event` also
/// receives the index of the search, and the number of searches.
pub fn run_study(
    plant: &dyn Simulator,
    request: &StudyRequest,
    output_directory: &Path,
    mut on_event: impl FnMut((u64, u64), Event<'_>),
) -> Result<Study> {
    let directory = RunDirectory::lock(output_directory)?;
    let is_resumed =
        request.run.existing == ExistingRunAction::Resume && is_study_directory(output_directory);
    let earlier = (is_resumed.then(|| StudyRecord::load(output_directory))).transpose()?;
    let mut record = create_record(plant, request, earlier.as_ref(), output_directory)?;
    if !is_resumed && request.run.existing != ExistingRunAction::Replace {
        ensure_no_results(output_directory)?;
    }

    let mut run_request = request.run.clone();
    let (mut runs, mut curves) = (Vec::new(), Vec::new());
    let mut has_started = is_resumed;
    for index in 0..record.seed_count {
        let seed = record.first_seed + index;
        run_request.settings.seed = Some(seed);
        let path = output_directory.join(format_run_name(seed));
        if run_request.teacher.is_none() && !path.join(RECORD).exists() {
            ensure_no_teacher(&runs, output_directory)?;
        }
        let mut recorder = SnapshotRecorder::new(&path);
        let mut status = Ok(());
        let run = evolve(plant, &run_request, &path, |event| {
            if let (Event::Progress(progress), Ok(())) = (event, &status) {
                // Only now, so that settings which the search rejects cost no earlier results.
                if !std::mem::replace(&mut has_started, true) {
                    status = remove_earlier_results(&directory, &path)
                        .and_then(|()| record.save(output_directory));
                }
                if status.is_ok() {
                    status = recorder.record_progress(progress);
                }
            }
            on_event((index, record.seed_count), event);
        })?;
        status?;
        inherit_settings(&mut run_request, &run)?;

        let snapshots = recorder.finish(&run)?;
        curves.push(curves::Curve::new(seed, &run, snapshots, plant)?);
        record.add_run(seed, &run);
        runs.push(run);
        curves::write_curves(&mut curves, plant, record.curve_episodes, output_directory)?;
        record.save(output_directory)?;
    }
    Ok(Study { record, runs })
}

fn create_record(
    plant: &dyn Simulator,
    request: &StudyRequest,
    earlier: Option<&StudyRecord>,
    output_directory: &Path,
) -> Result<StudyRecord> {
    let default_episodes = match plant.description().backend {
        PlantBackend::Native | PlantBackend::Equations => 100,
        _ => 20,
    };
    let record = StudyRecord::new(
        &plant.description().name,
        (request.run.settings.seed).unwrap_or(earlier.map_or(0, |record| record.first_seed)),
        (request.seed_count).unwrap_or(earlier.map_or(1, |record| record.seed_count)),
        (request.curve_episodes)
            .unwrap_or(earlier.map_or(default_episodes, |record| record.curve_episodes)),
    );
    if !(1..=MAX_SEED_COUNT).contains(&record.seed_count)
        || !(1..=MAX_CURVE_EPISODES).contains(&record.curve_episodes)
        || record.first_seed.checked_add(record.seed_count).is_none()
    {
        return Err(Error::Invalid(format!(
            "a study needs 1 to {MAX_SEED_COUNT} seeds below 2^64 - 1, and 1 to {MAX_CURVE_EPISODES} \
             episodes for each point of a curve"
        )));
    }
    match earlier {
        Some(earlier)
            if earlier.first_seed != record.first_seed
                || earlier.seed_count > record.seed_count =>
        {
            let cause = format!(
                "holds a study of {} searches from seed {}; resume it with that first seed and at \
                 least as many searches, or choose another directory",
                earlier.seed_count, earlier.first_seed
            );
            Err(Error::content(output_directory, cause))
        }
        _ => Ok(record),
    }
}

/// Gives the later searches of a resumed study the settings that `request` does not repeat.
fn inherit_settings(request: &mut Request, Run { record, .. }: &Run) -> Result<()> {
    request.settings.clone_from(&record.settings);
    if let (None, Some(text)) = (&request.start, &record.from) {
        request.start = Some(Sketch::parse(text, RECORD)?);
    }
    if let (None, Some(text)) = (&request.shield, &record.shield) {
        request.shield = Some(Rules::parse(text, RECORD)?);
    }
    Ok(())
}

/// A stored name never opens a teacher, and a search without it would not belong to the same study.
fn ensure_no_teacher(earlier_runs: &[Run], output_directory: &Path) -> Result<()> {
    let Some(teacher) = earlier_runs
        .iter()
        .find_map(|run| run.record.teacher.as_ref())
    else {
        return Ok(());
    };
    let cause = format!(
        "holds a study with the teacher `{}`; give it again for the searches that have not started",
        teacher.name
    );
    Err(Error::content(output_directory, cause))
}

fn list_run_directories(path: &Path) -> Vec<std::path::PathBuf> {
    directory::list_files(path, |name| {
        (name.strip_prefix(RUN_PREFIX)).is_some_and(|seed| seed.parse::<u64>().is_ok())
    })
}

fn ensure_no_results(path: &Path) -> Result<()> {
    let own_files = [STUDY_RECORD, CURVES, PLOT].map(|name| path.join(name));
    let first_result = (own_files.into_iter())
        .find(|file| file.symlink_metadata().is_ok())
        .or_else(|| directory::find_first_result(path))
        .or_else(|| {
            (list_run_directories(path).iter()).find_map(|run| directory::find_first_result(run))
        });
    let Some(file) = first_result else {
        return Ok(());
    };
    let (content, hint) = if is_study_directory(path) {
        ("a study", Hint::ResumeOrReplaceRun)
    } else {
        ("results", Hint::ReplaceResults)
    };
    let cause = format!("already holds {content} ({} exists)", file.display());
    Err(Error::content(path, cause).with_hint(hint))
}

/// Removes the files of an earlier study or run, and no others. `current_run` has already started.
fn remove_earlier_results(study: &RunDirectory, current_run: &Path) -> Result<()> {
    for name in [STUDY_RECORD, CURVES, PLOT] {
        directory::remove(&study.file(name))?;
    }
    study.clear()?;
    for path in list_run_directories(&study.path) {
        if path.is_dir() {
            directory::remove(&path.join(SNAPSHOTS))?;
            if path != current_run {
                RunDirectory::lock(&path)?.clear()?;
            }
        }
    }
    Ok(())
}
