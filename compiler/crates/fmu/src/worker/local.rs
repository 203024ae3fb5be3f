//! A session as a simulator, so that a worker runs episodes with the same code as any other plant.

use std::sync::{Mutex, MutexGuard};

use treeforge_envs::Step;
use treeforge_policy::{Error, Result};
use treeforge_rollout::{Fidelity, PlantBackend, PlantDescription, Pool, Readings, Simulator};

use super::instance::Failure;
use super::session::Session;
use crate::lock;

pub(crate) struct LocalSimulator<'a> {
    description: PlantDescription,
    pub session: Mutex<Session<'a>>,
}

impl<'a> LocalSimulator<'a> {
    /// The parent has the names and the limits, and sends the conditions with each request.
    pub fn new(session: Session<'a>) -> Self {
        let setup = session.setup;
        let signal_count = setup.equations.signals.len() + setup.binding.other_signals.len();
        Self {
            description: PlantDescription {
                name: String::new(),
                interface: setup.interface.clone(),
                signals: vec![String::new(); signal_count],
                constraints: Vec::new(),
                max_steps: 0,
                step_nanos: 0.0,
                block_size: 1,
                backend: PlantBackend::Fmu,
            },
            session: Mutex::new(session),
        }
    }
}

impl Simulator for LocalSimulator<'_> {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn create_pool(&self, _: Fidelity) -> Result<Box<dyn Pool + '_>> {
        Ok(Box::new(LocalPool {
            session: lock(&self.session),
            signal_indices: Vec::new(),
        }))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Plant(failure.cause)
    }
}

/// One episode at a time, so that an FMU with global variables works too.
struct LocalPool<'s, 'a> {
    session: MutexGuard<'s, Session<'a>>,
    signal_indices: Vec<usize>,
}

impl Pool for LocalPool<'_, '_> {
    fn capacity(&self) -> usize {
        1
    }

    fn start(&mut self, seeds: &[u64]) -> Result<()> {
        Ok(self.session.start(seeds[0], &[], &self.signal_indices)?)
    }

    fn remove(&mut self, _: usize) {}

    fn inputs(&self) -> &[f32] {
        self.session.inputs()
    }

    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()> {
        steps[0] = self.session.step(actions)?;
        Ok(())
    }

    fn select_readings(&mut self, readings: &Readings) -> Result<()> {
        self.signal_indices.clone_from(&readings.signal_indices);
        Ok(())
    }

    fn signals(&self) -> &[f32] {
        &self.session.signals
    }
}
