//! A pool whose slots are the lanes of one machine.

use std::sync::Arc;

use treeforge_envs::Step;
use treeforge_equations::{Machine, Program};
use treeforge_policy::Result;

use super::EquationsSimulator;
use crate::lanes::{MAX_LANES, Row};
use crate::{Pool, Readings};

pub(super) struct EquationsPool<'a> {
    simulator: &'a EquationsSimulator,
    machine: Machine<Arc<Program>>,
    slot_count: usize,
    signal_count: usize,
    /// One row a slot.
    inputs: Vec<f32>,
    /// One row a slot.
    signals: Vec<f32>,
}

impl<'a> EquationsPool<'a> {
    pub fn new(simulator: &'a EquationsSimulator) -> Self {
        Self {
            simulator,
            machine: Machine::new(simulator.get_program(&[])),
            slot_count: 0,
            signal_count: 0,
            inputs: Vec::new(),
            signals: Vec::new(),
        }
    }

    fn input_count(&self) -> usize {
        self.simulator.equations.inputs.len()
    }

    fn read_inputs(&mut self) {
        let shape = (self.slot_count, self.input_count());
        transpose_rows(&mut self.inputs, shape, |index| self.machine.input(index));
    }
}

/// Fills `table` with a row for each of the first lanes, in which column `i` is from `get_row(i)`.
fn transpose_rows<'a>(
    table: &mut Vec<f32>,
    (lane_count, width): (usize, usize),
    get_row: impl Fn(usize) -> &'a Row,
) {
    table.resize(lane_count * width, 0.0);
    for column in 0..width {
        for (row, &value) in table.chunks_exact_mut(width).zip(&get_row(column).0) {
            row[column] = value;
        }
    }
}

impl Pool for EquationsPool<'_> {
    fn capacity(&self) -> usize {
        MAX_LANES
    }

    fn start(&mut self, seeds: &[u64]) -> Result<()> {
        self.machine.start_lanes(self.slot_count, seeds);
        self.slot_count += seeds.len();
        self.read_inputs();
        Ok(())
    }

    fn remove(&mut self, slot: usize) {
        let width = self.input_count();
        self.slot_count -= 1;
        self.machine.copy_lane(self.slot_count, slot);
        self.inputs
            .copy_within(self.slot_count * width.., slot * width);
        self.inputs.truncate(self.slot_count * width);
    }

    fn inputs(&self) -> &[f32] {
        &self.inputs
    }

    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()> {
        let controls = self.machine.controls();
        let width = controls.len();
        for (column, control) in controls.iter_mut().enumerate() {
            for (value, action) in control.0.iter_mut().zip(actions.chunks_exact(width)) {
                *value = action[column];
            }
        }
        self.machine.set_lane_count(self.slot_count);
        self.machine.step();
        let machine = &self.machine;
        let (rewards, terminated, truncated) =
            (machine.reward(), machine.terminated(), machine.truncated());
        for (lane, step) in steps.iter_mut().enumerate() {
            step.reward = rewards.0[lane].into();
            step.ended = terminated.0[lane] != 0.0 || truncated.0[lane] != 0.0;
        }
        transpose_rows(
            &mut self.signals,
            (self.slot_count, self.signal_count),
            |index| machine.output(index),
        );
        self.read_inputs();
        Ok(())
    }

    fn is_truncated(&self, slot: usize) -> bool {
        self.machine.truncated().0[slot] != 0.0 && self.machine.terminated().0[slot] == 0.0
    }

    fn select_readings(&mut self, readings: &Readings) -> Result<()> {
        if self.signal_count + readings.signal_indices.len() > 0 {
            self.machine = Machine::new(self.simulator.get_program(&readings.signal_indices));
            self.signal_count = readings.signal_indices.len();
        }
        Ok(())
    }

    fn signals(&self) -> &[f32] {
        &self.signals
    }
}
