//! One episode in a worker, step by step, for an agent that runs in this process.

use treeforge_envs::Step;
use treeforge_policy::Result;
use treeforge_rollout::{Pool, Readings};

use crate::process::Process;
use crate::protocol::{Observation, PlainRequest};
use crate::workers::Workers;

pub(crate) struct RemotePool<'a> {
    workers: &'a Workers,
    process: Option<Process>,
    signal_indices: Vec<usize>,
    /// The requests of the episode so far, which a new process repeats after a fault.
    requests: Vec<PlainRequest>,
    observation: Observation,
}

impl<'a> RemotePool<'a> {
    pub fn new(workers: &'a Workers) -> Self {
        Self {
            workers,
            process: None,
            signal_indices: Vec::new(),
            requests: Vec::new(),
            observation: Observation::default(),
        }
    }

    fn exchange(&mut self, request: PlainRequest) -> Result<()> {
        let workers = self.workers;
        let mut process = self.process.take().map_or_else(|| workers.acquire(), Ok)?;
        let outcome = workers.exchange(&mut process, &request);
        self.requests.push(request);
        let (process, mut observations) = match outcome {
            Ok(observations) => (process, observations),
            Err(fault) => workers.retry(&fault, |process| {
                (self.requests.iter())
                    .try_fold(Vec::new(), |_, request| workers.exchange(process, request))
            })?,
        };
        (self.process, self.observation) = (Some(process), observations.remove(0));
        Ok(())
    }

    fn release_process(&mut self) {
        if let Some(process) = self.process.take() {
            self.workers.release(process);
        }
    }
}

impl Pool for RemotePool<'_> {
    fn capacity(&self) -> usize {
        1
    }

    fn start(&mut self, seeds: &[u64]) -> Result<()> {
        self.requests.clear();
        self.exchange(PlainRequest::Start(seeds[0], self.signal_indices.clone()))
    }

    fn remove(&mut self, _: usize) {
        self.release_process();
    }

    fn inputs(&self) -> &[f32] {
        &self.observation.inputs
    }

    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()> {
        self.exchange(PlainRequest::Step(actions.to_vec()))?;
        steps[0] = Step {
            reward: self.observation.reward,
            ended: self.observation.terminated,
        };
        Ok(())
    }

    fn select_readings(&mut self, readings: &Readings) -> Result<()> {
        self.signal_indices.clone_from(&readings.signal_indices);
        Ok(())
    }

    fn signals(&self) -> &[f32] {
        &self.observation.signals
    }
}

impl Drop for RemotePool<'_> {
    fn drop(&mut self) {
        self.release_process();
    }
}
