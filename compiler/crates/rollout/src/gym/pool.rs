//! The episodes that one worker runs side by side.

use std::sync::MutexGuard;

use treeforge_envs::Step;
use treeforge_policy::{Error, Result};

use super::protocol::Selection;
use super::worker::Worker;
use super::{Environment, lock};
use crate::{Pool, Readings};

pub(super) struct WorkerPool<'a> {
    environment: &'a Environment,
    /// `None` only while the pool is dropped.
    worker: Option<Worker>,
    /// The worker's copies of the environment: first each slot's, then the free ones.
    copies: Vec<u8>,
    slots: usize,
    inputs: Vec<f32>,
    /// The number of selected signals.
    signal_count: usize,
    signals: Vec<f32>,
    /// Whether the last step truncated each slot's episode.
    truncations: Vec<bool>,
    /// Held if only one process may run the plant. It is released after the worker is returned.
    _exclusive_guard: Option<MutexGuard<'a, ()>>,
}

impl<'a> WorkerPool<'a> {
    pub(super) fn new(environment: &'a Environment) -> Result<Self> {
        let exclusive_guard = environment.exclusive_lock.as_ref().map(lock);
        let copy_count = environment.probe_result.copy_count();
        Ok(Self {
            environment,
            worker: Some(environment.take_worker()?),
            copies: (0..=u8::MAX).take(copy_count).collect(),
            slots: 0,
            inputs: Vec::new(),
            signal_count: 0,
            signals: Vec::new(),
            truncations: vec![false; copy_count],
            _exclusive_guard: exclusive_guard,
        })
    }

    fn input_count(&self) -> usize {
        self.environment.description.interface.inputs.len()
    }
}

impl Pool for WorkerPool<'_> {
    fn capacity(&self) -> usize {
        self.copies.len()
    }

    fn start(&mut self, seeds: &[u64]) -> Result<()> {
        let (first, end) = (self.slots, self.slots + seeds.len());
        let count = self.input_count();
        let copies = self.copies.get(first..end).ok_or_else(|| {
            Error::Invalid(format!(
                "the pool holds at most {} episodes",
                self.copies.len()
            ))
        })?;
        self.slots = end;
        self.inputs.resize(end * count, 0.0);
        match &mut self.worker {
            Some(worker) if first < end => {
                worker.start(copies, seeds, &mut self.inputs[first * count..])
            }
            _ => Ok(()),
        }
    }

    fn remove(&mut self, slot: usize) {
        let count = self.input_count();
        self.slots -= 1;
        self.copies.swap(slot, self.slots);
        self.truncations.swap(slot, self.slots);
        self.inputs.copy_within(self.slots * count.., slot * count);
        self.inputs.truncate(self.slots * count);
    }

    fn inputs(&self) -> &[f32] {
        &self.inputs
    }

    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()> {
        self.signals.resize(self.slots * self.signal_count, 0.0);
        match &mut self.worker {
            Some(worker) if self.slots > 0 => worker.step(
                &self.copies[..self.slots],
                actions,
                &mut self.inputs,
                &mut self.signals,
                steps,
                &mut self.truncations,
            ),
            _ => Ok(()),
        }
    }

    fn is_truncated(&self, slot: usize) -> bool {
        self.truncations[slot]
    }

    fn select_readings(&mut self, readings: &Readings) -> Result<()> {
        let get_path = |&index: &usize| self.environment.signal_paths[index].clone();
        let selection = Selection {
            signal_paths: readings.signal_indices.iter().map(get_path).collect(),
            reads_inputs: readings.includes_inputs,
        };
        self.signal_count = selection.signal_paths.len();
        (self.worker.as_mut()).map_or(Ok(()), |worker| worker.select(selection))
    }

    fn signals(&self) -> &[f32] {
        &self.signals
    }
}

impl Drop for WorkerPool<'_> {
    fn drop(&mut self) {
        let healthy = self.worker.take().filter(Worker::is_healthy);
        lock(&self.environment.idle).extend(healthy);
    }
}
