//! A `.plant` file with a `model` line as a simulator.

use std::mem;
use std::ops::Range;
use std::path::Path;

use treeforge_equations::PlantFile;
use treeforge_policy::Result;
use treeforge_rollout::plant_file::encode_name;
use treeforge_rollout::{
    Batch, Conditions, Episode, Fidelity, Job, Outcome, PlantBackend, PlantDescription, Pool,
    Simulator,
};

use crate::pool::RemotePool;
use crate::protocol::Request;
use crate::workers::{CoupledPlant, Workers};
use crate::{Options, replace_model_path};

pub(crate) struct FmuSimulator {
    description: PlantDescription,
    source_digest: u64,
    workers: Workers,
}

impl FmuSimulator {
    /// Opens the file at `path`, whose `text` has a `model` line.
    pub fn open(text: &str, path: &Path, options: &Options) -> Result<Self> {
        let origin = path.display().to_string();
        let file = PlantFile::parse(text, &origin)?;
        let plant = CoupledPlant {
            text,
            path,
            interface: &file.interface,
            equations: &file.equations,
            model: file.model.as_ref().expect("the file has a `model` line"),
        };
        let mut workers = Workers::new(&plant, options)?;
        let step_nanos = workers.probe(&plant, file.max_steps, |_| Vec::new())?;
        // The digest covers the archive's content, so its path does not matter.
        let text_checksum = crc32fast::hash(replace_model_path(text, &origin, "")?.as_bytes());
        let signals = file.equations.signals.into_iter().map(|signal| signal.name);
        Ok(Self {
            description: PlantDescription {
                name: encode_name(path),
                interface: file.interface,
                signals: signals
                    .chain(mem::take(&mut workers.other_signal_names))
                    .collect(),
                constraints: file.constraints,
                max_steps: file.max_steps,
                step_nanos,
                block_size: 1,
                backend: PlantBackend::Fmu,
            },
            source_digest: u64::from(text_checksum) << 32 | u64::from(workers.archive_checksum),
            workers,
        })
    }

    fn estimate_episode_nanos(&self, conditions: &Conditions) -> f64 {
        self.description.step_nanos * f64::from(conditions.max_steps)
    }

    fn evaluate_jobs(&self, Batch { jobs, conditions }: Batch<'_>) -> Result<Vec<Vec<Outcome>>> {
        // The indices of each job's episodes among all of them.
        let mut count = 0;
        let number_episodes = |job: &Job<'_>| {
            let start = count;
            count += count_seeds(&job.seeds);
            start..count
        };
        let spans: Vec<Range<usize>> = jobs.iter().map(number_episodes).collect();
        let build_request = |items: Range<usize>| {
            let first_job = spans.partition_point(|span| span.end <= items.start);
            let parts = (jobs.iter().zip(&spans).skip(first_job))
                .take_while(|(_, span)| span.start < items.end)
                .map(|(job, span)| {
                    let offsets = items.start.saturating_sub(span.start)
                        ..items.end.min(span.end) - span.start;
                    (job.controller, select_seeds(&job.seeds, offsets))
                });
            Request::Evaluate(parts.collect(), conditions.clone())
        };
        let size = (count, self.estimate_episode_nanos(conditions));
        let mut outcomes = self.workers.run_items(size, build_request)?.into_iter();
        let take_outcomes = |span: &Range<usize>| outcomes.by_ref().take(span.len()).collect();
        Ok(spans.iter().map(take_outcomes).collect())
    }
}

fn count_seeds(seeds: &Range<u64>) -> usize {
    seeds.end.saturating_sub(seeds.start) as usize
}

fn select_seeds(seeds: &Range<u64>, offsets: Range<usize>) -> Range<u64> {
    seeds.start + offsets.start as u64..seeds.start + offsets.end as u64
}

impl Simulator for FmuSimulator {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn source_digest(&self) -> Option<u64> {
        Some(self.source_digest)
    }

    fn create_pool(&self, _: Fidelity) -> Result<Box<dyn Pool + '_>> {
        Ok(Box::new(RemotePool::new(&self.workers)))
    }

    fn evaluate_remotely(&self, batch: Batch<'_>) -> Option<Result<Vec<Vec<Outcome>>>> {
        Some(self.evaluate_jobs(batch))
    }

    fn record_remotely(
        &self,
        job: &Job<'_>,
        conditions: &Conditions,
    ) -> Option<Result<Vec<Episode>>> {
        let size = (
            count_seeds(&job.seeds),
            self.estimate_episode_nanos(conditions),
        );
        Some(self.workers.run_items(size, |items| {
            Request::Record(
                job.controller,
                select_seeds(&job.seeds, items),
                conditions.clone(),
            )
        }))
    }
}
