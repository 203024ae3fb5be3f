//! A plant as one run sees it: with the step cost that the run started with, and perhaps on a cluster.

use std::ops::Range;

use treeforge_policy::{Error, Interface, Result};
use treeforge_rollout::check::Check;
use treeforge_rollout::gym::{self, FallbackReason, TracedSimulator};
use treeforge_rollout::{
    Batch, Conditions, Episode, Evaluator, Fidelity, Job, Outcome, PlantDescription, Pool,
    Simulator,
};

use super::{MethodName, Record};
use crate::cluster::{self, Cluster};

pub(super) struct RunPlant<'a> {
    plant: &'a dyn Simulator,
    description: PlantDescription,
    cluster: Option<Cluster>,
}

impl<'a> RunPlant<'a> {
    pub fn new(
        plant: &'a dyn Simulator,
        record: &Record,
        cluster: Option<&cluster::Options>,
    ) -> Result<Self> {
        if cluster.is_some() && record.settings.method == Some(MethodName::Paper) {
            return Err(Error::Invalid(
                "the paper's method learns during its episodes, so they cannot run on a cluster; \
                 use the default method"
                    .into(),
            ));
        }
        let mut description = plant.description().clone();
        if let Some(step_nanos) = record.step_nanos.filter(|&nanos| nanos > 0.0) {
            description.step_nanos = step_nanos;
        }
        Ok(Self {
            plant,
            description,
            cluster: (cluster.map(|options| Cluster::connect(plant, options))).transpose()?,
        })
    }
}

impl Simulator for RunPlant<'_> {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn declares_step_limit(&self) -> bool {
        self.plant.declares_step_limit()
    }

    fn allows_longer_episodes(&self) -> bool {
        self.plant.allows_longer_episodes()
    }

    fn source_digest(&self) -> Option<u64> {
        self.plant.source_digest()
    }

    fn describe_python_layout(&self) -> Result<Option<serde_json::Value>> {
        self.plant.describe_python_layout()
    }

    fn run_own_checks(&self, episodes: &[Episode]) -> Vec<Check> {
        self.plant.run_own_checks(episodes)
    }

    fn trace(
        &self,
        interface: &Interface,
        conditions: &Conditions,
    ) -> Option<Result<TracedSimulator<'_>, FallbackReason>> {
        let trace = self.plant.trace(interface, conditions);
        if self.cluster.is_some() && matches!(trace, Some(Ok(_))) {
            gym::Console::default().print_note(
                "the search runs on the plant's trace, on this machine; the cluster runs only the \
                 final scoring and the report",
            );
        }
        trace
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        self.plant.create_pool(fidelity)
    }

    fn evaluate_batch(
        &self,
        jobs: &[Job<'_>],
        conditions: &Conditions,
    ) -> Option<Vec<Vec<Outcome>>> {
        self.plant.evaluate_batch(jobs, conditions)
    }

    fn evaluate_remotely(&self, batch: Batch<'_>) -> Option<Result<Vec<Vec<Outcome>>>> {
        match &self.cluster {
            Some(cluster) => Some(cluster.evaluate(batch)),
            None => self.plant.evaluate_remotely(batch),
        }
    }

    fn record_remotely(
        &self,
        job: &Job<'_>,
        conditions: &Conditions,
    ) -> Option<Result<Vec<Episode>>> {
        match &self.cluster {
            Some(cluster) => {
                Some(cluster.record_episodes(Some(job.controller), job.seeds.clone(), conditions))
            }
            None => self.plant.record_remotely(job, conditions),
        }
    }

    fn record_random_remotely(
        &self,
        seeds: Range<u64>,
        conditions: &Conditions,
    ) -> Option<Result<Vec<Episode>>> {
        match &self.cluster {
            Some(cluster) => Some(cluster.record_episodes(None, seeds, conditions)),
            None => self.plant.record_random_remotely(seeds, conditions),
        }
    }

    fn as_environment(&self) -> Option<&gym::Environment> {
        self.plant.as_environment()
    }
}
