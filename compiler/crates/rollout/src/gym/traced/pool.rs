//! The pool of a trace.

use treeforge_envs::Step;
use treeforge_policy::Result;

use super::TracedSimulator;
use crate::{Pool, Readings};

/// Runs `pool`, and reports the steps that trap to `simulator`.
pub(super) struct TrapDetectingPool<'a> {
    pub pool: Box<dyn Pool + 'a>,
    pub simulator: &'a TracedSimulator<'a>,
}

impl Pool for TrapDetectingPool<'_> {
    fn capacity(&self) -> usize {
        self.pool.capacity()
    }

    fn start(&mut self, seeds: &[u64]) -> Result<()> {
        self.pool.start(seeds)
    }

    fn remove(&mut self, slot: usize) {
        self.pool.remove(slot);
    }

    fn inputs(&self) -> &[f32] {
        self.pool.inputs()
    }

    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()> {
        self.pool.step(actions, steps)?;
        for step in steps {
            self.simulator.detect_trap(&mut step.reward);
        }
        Ok(())
    }

    fn is_truncated(&self, slot: usize) -> bool {
        self.pool.is_truncated(slot)
    }

    fn select_readings(&mut self, readings: &Readings) -> Result<()> {
        self.pool.select_readings(readings)
    }

    fn signals(&self) -> &[f32] {
        self.pool.signals()
    }
}
