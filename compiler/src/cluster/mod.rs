//! Episodes on a Dask cluster.
//!
//! This process splits a batch into tasks, and `treeforge_cluster_client.py` submits them. On each
//! Dask worker, the plugin in `treeforge_cluster_worker.py` pipes them to treeforge's own command,
//! which keeps the plant open in [`serve_tasks`]. So the same code runs an episode there as here.

mod plant;
mod protocol;
mod worker;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::json;
use treeforge_policy::{Controller, Error, Hint, Result};
use treeforge_rollout::Simulator;
use treeforge_rollout::gym::{self, PythonService};
use treeforge_rollout::{Batch, Conditions, Episode, Evaluator, Job, Outcome, PlantDescription};

pub use self::worker::serve_tasks;

use self::plant::Bundle;
use self::protocol::{Task, TaskResult, decode_message, encode_message, read_frame, write_frame};

const MODULES: &[(&str, &str)] = &[
    (
        "treeforge_cluster_worker",
        include_str!("treeforge_cluster_worker.py"),
    ),
    (
        "treeforge_cluster_client",
        include_str!("treeforge_cluster_client.py"),
    ),
];
/// A shorter task would spend much of its time in Dask.
const MIN_TASK_NANOS: f64 = 1e8;
/// Tasks are long enough that the scheduler gets at most one in this time.
const SCHEDULER_INTERVAL_NANOS: f64 = 5e6;

/// Which cluster runs a plant's episodes. No result depends on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The scheduler's address, or its scheduler file.
    pub address: String,
    /// Files and directories to send, besides those that the plant is seen to read.
    pub extra_files: Vec<PathBuf>,
    /// A `treeforge` command that workers try before the one that is installed there.
    pub executable: Option<PathBuf>,
    /// The interpreter and the timeout with which the plant was opened. The interpreter needs
    /// `distributed`.
    pub plant_options: gym::Options,
}

/// A connection to a cluster whose workers have one plant open.
pub struct Cluster {
    description: PlantDescription,
    client: Mutex<Client>,
}

struct Client {
    service: PythonService,
    /// The threads of all workers, after the latest batch.
    thread_count: usize,
    /// The mean steps of an episode in that batch.
    mean_length: f64,
    has_reported_rounding: bool,
}

impl Cluster {
    /// Sends `plant`, a Python plant or an FMU, to the cluster, and waits until it has a worker.
    pub fn connect(plant: &dyn Simulator, options: &Options) -> Result<Self> {
        if options.address.trim().is_empty() {
            return Err(Error::Invalid("the cluster's address is empty".into()));
        }
        let mut bundle = Bundle::new(plant, options.plant_options.timeout)?;
        bundle.files.extend(options.extra_files.iter().cloned());
        let settings = json!({
            "address": options.address,
            "version": env!("CARGO_PKG_VERSION"),
            "executable": options.executable.as_deref().map(|path| path.to_string_lossy()),
            "files": Vec::from_iter(bundle.files.iter().map(|path| path.to_string_lossy())),
            "import_paths": Vec::from_iter(bundle.import_paths.iter().map(|path| path.to_string_lossy())),
        });
        // A batch may wait in a job queue for any time. Each worker applies the plant's own timeout.
        let service_options = gym::Options {
            timeout: Duration::MAX,
            ..options.plant_options.clone()
        };
        let name = format!("the cluster at {}", options.address);
        let mut client = Client {
            service: PythonService::spawn(&name, "distributed", MODULES, &service_options)?,
            thread_count: 1,
            mean_length: plant.description().max_steps.into(),
            has_reported_rounding: false,
        };
        client.exchange_frames(&[settings.to_string().into(), encode_message(&bundle.setup)?])?;
        Ok(Self {
            description: plant.description().clone(),
            client: Mutex::new(client),
        })
    }

    /// Every step of `controller` on each seed, or of random actions if there is none.
    pub fn record_episodes(
        &self,
        controller: Option<Controller<'_>>,
        seeds: Range<u64>,
        conditions: &Conditions,
    ) -> Result<Vec<Episode>> {
        self.run_jobs(&[(controller, seeds)], conditions, true)
    }

    /// The episodes of all `jobs`, in order.
    fn run_jobs(
        &self,
        jobs: &[(Option<Controller<'_>>, Range<u64>)],
        conditions: &Conditions,
        is_recorded: bool,
    ) -> Result<Vec<Episode>> {
        let episode_count: usize = jobs.iter().map(|(_, seeds)| seeds.clone().count()).sum();
        if episode_count == 0 {
            return Ok(Vec::new());
        }
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        let episode_nanos = client.mean_length * self.description.step_nanos;
        let task_size = choose_task_size(episode_count, episode_nanos, client.thread_count);
        let encode_task = |jobs| {
            encode_message(&Task {
                jobs,
                conditions: conditions.clone(),
                is_recorded,
            })
        };
        let tasks = split_jobs(jobs, task_size).into_iter().map(encode_task);
        let mut episodes = Vec::new();
        let frames = client.exchange_frames(&tasks.collect::<Result<Vec<_>>>()?);
        for frame in frames.map_err(|error| error.with_hint(Hint::ResumeRun))? {
            let result: TaskResult = decode_message(&frame)?;
            if result.rounds_differently && !client.has_reported_rounding {
                client.has_reported_rounding = true;
                gym::Console::default().print_note(
                    "the plant rounds differently on a worker, as another CPU or C library can make \
                     it, so the result may differ from that of a local run",
                );
            }
            episodes.extend(result.episodes);
        }
        if episodes.len() != episode_count {
            return Err(Error::Tool(format!(
                "the cluster returned {} of {episode_count} episodes",
                episodes.len()
            )));
        }
        let lengths = episodes.iter().map(|episode| episode.outcome.step_count);
        client.mean_length = lengths.map(f64::from).sum::<f64>() / episode_count as f64;
        Ok(episodes)
    }
}

impl Evaluator for Cluster {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn evaluate(&self, Batch { jobs, conditions }: Batch<'_>) -> Result<Vec<Vec<Outcome>>> {
        let pairs = Vec::from_iter(
            jobs.iter()
                .map(|job| (Some(job.controller), job.seeds.clone())),
        );
        let episodes = self.run_jobs(&pairs, conditions, false)?;
        let mut outcomes = episodes.into_iter().map(|episode| episode.outcome);
        let take_outcomes =
            |job: &Job<'_>| outcomes.by_ref().take(job.seeds.clone().count()).collect();
        Ok(jobs.iter().map(take_outcomes).collect())
    }
}

impl Client {
    /// A reply starts with the thread count.
    fn exchange_frames(&mut self, frames: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        let mut request = Vec::new();
        for frame in frames {
            write_frame(&mut request, frame)?;
        }
        let reply = self.service.send_request(&request)?;
        let (count, mut rest) = reply.split_first_chunk().unwrap_or((&[0; 4], &[]));
        self.thread_count = u32::from_le_bytes(*count).max(1) as usize;
        std::iter::from_fn(|| read_frame(&mut rest).transpose()).collect()
    }
}

/// The episodes of one task: few, so that Dask can balance the load, but enough to hide its overhead
/// unless that leaves a thread idle.
fn choose_task_size(episode_count: usize, episode_nanos: f64, thread_count: usize) -> usize {
    let task_nanos = MIN_TASK_NANOS.max(SCHEDULER_INTERVAL_NANOS * thread_count as f64);
    let thread_share = episode_count.div_ceil(thread_count);
    let round_count = (thread_share as f64 * episode_nanos / task_nanos) as usize;
    thread_share.div_ceil(round_count.max(1))
}

/// The episodes of `jobs` in their order, `task_size` at a time.
fn split_jobs<C: Copy>(jobs: &[(C, Range<u64>)], task_size: usize) -> Vec<Vec<(C, Range<u64>)>> {
    let episodes = jobs.iter().enumerate();
    let episodes =
        episodes.flat_map(|(index, (_, seeds))| seeds.clone().map(move |seed| (index, seed)));
    let to_job = |run: &[(usize, u64)]| {
        let (index, first_seed) = run[0];
        (jobs[index].0, first_seed..first_seed + run.len() as u64)
    };
    Vec::from_iter(episodes)
        .chunks(task_size)
        .map(|task| task.chunk_by(|a, b| a.0 == b.0).map(to_job).collect())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_cover_every_episode_in_order() {
        let tasks = split_jobs(&[('a', 5..6), ('b', 9..9), ('c', 0..4), ('d', 4..6)], 3);
        let expected = [
            vec![('a', 5..6), ('c', 0..2)],
            vec![('c', 2..4), ('d', 4..5)],
            vec![('d', 5..6)],
        ];
        assert_eq!(tasks, expected);
    }

    #[test]
    fn short_episodes_share_a_task_unless_a_thread_would_be_idle() {
        for (episode_count, episode_nanos, thread_count, expected) in [
            (640, 1e9, 32, 1),
            (640, 1e5, 32, 20),
            (6400, 1.6e7, 32, 10),
            (20, 1e5, 32, 1),
            (10_000, 1e9, 1000, 5),
        ] {
            let actual = choose_task_size(episode_count, episode_nanos, thread_count);
            assert_eq!(actual, expected);
        }
    }
}
