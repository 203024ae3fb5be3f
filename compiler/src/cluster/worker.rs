//! The process that runs one Dask thread's tasks.

use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;

use treeforge_policy::{Error, OwnedController, Result};
use treeforge_rollout::{
    Batch, Episode, Evaluator, Job, LocalEvaluator, Simulator, record_episodes,
    record_random_episodes,
};

use super::plant::Setup;
use super::protocol::{Task, TaskResult, decode_message, encode_message, read_frame, write_frame};

/// Opens the plant that the first frame of `input` describes, and answers each further frame with
/// one on `output`. The plant's files lie under `root_directory`, which is empty if they have their
/// original paths.
pub fn serve_tasks(
    root_directory: &Path,
    mut input: impl Read,
    mut output: impl Write,
) -> Result<()> {
    let Some(frame) = read_frame(&mut input)? else {
        return Ok(());
    };
    let directory = tempfile::tempdir().map_err(Error::io(&std::env::temp_dir()))?;
    let (plant, rounds_differently) =
        decode_message::<Setup>(&frame)?.open_plant(root_directory, directory.path())?;
    while let Some(frame) = read_frame(&mut input)? {
        let result = TaskResult {
            episodes: run_task(&*plant, &decode_message(&frame)?)?,
            rounds_differently,
        };
        write_frame(&mut output, &encode_message(&result)?)?;
    }
    Ok(())
}

fn run_task(plant: &dyn Simulator, task: &Task<OwnedController>) -> Result<Vec<Episode>> {
    let conditions = &task.conditions;
    if task.is_recorded {
        let record_job =
            |(controller, seeds): &(Option<OwnedController>, Range<u64>)| match controller {
                Some(owned) => {
                    record_episodes(plant, owned.controller(), seeds.clone(), conditions)
                }
                None => record_random_episodes(plant, seeds.clone(), conditions),
            };
        let episodes: Vec<_> = task.jobs.iter().map(record_job).collect::<Result<_>>()?;
        return Ok(episodes.into_iter().flatten().collect());
    }
    let jobs = Vec::from_iter(task.jobs.iter().filter_map(|(controller, seeds)| {
        Some(Job {
            controller: controller.as_ref()?.controller(),
            seeds: seeds.clone(),
        })
    }));
    let outcomes = LocalEvaluator(plant).evaluate(Batch::new(&jobs, conditions))?;
    let to_episode = |outcome| Episode {
        outcome,
        ..Episode::default()
    };
    Ok(outcomes.into_iter().flatten().map(to_episode).collect())
}
