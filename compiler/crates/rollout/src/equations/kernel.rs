//! A machine as the plant of the fused kernel.

use std::mem;

use rayon::prelude::*;
use treeforge_envs::{Noise, Real};
use treeforge_equations::{Machine, Program, is_zero};

use crate::blocks::CHUNK_SIZE;
use crate::lane_plant::{LanePlant, LaneStepper, LaneTransition, Starts, store_rows};
use crate::lanes::{self, LaneWork, MAX_LANES, Row};

pub(super) struct EquationsOnLanes<'a> {
    pub program: &'a Program,
    /// The signal that each output of `program` is.
    pub signal_indices: &'a [usize],
    pub has_actions: bool,
}

impl<'a> LanePlant for EquationsOnLanes<'a> {
    type Stepper<R: Real> = MachineStepper<'a, R>;

    #[inline(always)]
    fn input_count(&self) -> usize {
        self.program.equations().inputs.len()
    }

    #[inline(always)]
    fn has_actions(&self) -> bool {
        self.has_actions
    }

    fn compute_starts(&self, first_seed: u64, episode_count: usize) -> Starts {
        let width = self.program.start_width();
        let mut states = vec![0.0; episode_count * width];
        let chunks = states.par_chunks_mut(CHUNK_SIZE * width).enumerate();
        chunks.for_each(|(index, chunk)| {
            self.program
                .compute_starts(first_seed + (index * CHUNK_SIZE) as u64, chunk);
        });
        // The machine's stream is part of its state.
        Starts {
            states,
            noise: vec![Noise::new(0); episode_count],
        }
    }

    fn run_on_lanes(work: impl LaneWork<Output = ()>) {
        lanes::run_on_rows(work);
    }

    /// Between intervals `rows` holds all of the machine's registers, so none is copied.
    fn create_stepper<R: Real>(&self, rows: &mut Vec<Row>) -> Self::Stepper<R> {
        let (mut machine, equations) = (Machine::new(self.program), self.program.equations());
        machine.registers()[..rows.len()].copy_from_slice(rows);
        mem::swap(machine.registers(), rows);
        MachineStepper {
            machine,
            signal_indices: self.signal_indices,
            controls: vec![R::from(0.0); equations.control_count],
            can_terminate: self.program.can_terminate(),
            can_truncate: equations.truncated.is_some(),
        }
    }
}

pub(super) struct MachineStepper<'a, R> {
    machine: Machine<&'a Program>,
    signal_indices: &'a [usize],
    controls: Vec<R>,
    can_terminate: bool,
    can_truncate: bool,
}

impl<R: Real> LaneStepper<R> for MachineStepper<'_, R> {
    type State = ();
    type Action = Vec<R>;

    #[inline(always)]
    fn set_lane_count(&mut self, lane_count: usize) {
        self.machine.set_lane_count(lane_count);
    }

    #[inline(always)]
    fn load_state(&mut self, rows: &mut Vec<Row>) -> ((), Vec<R>) {
        mem::swap(self.machine.registers(), rows);
        ((), mem::take(&mut self.controls))
    }

    #[inline(always)]
    fn store_state(&mut self, (): (), controls: Vec<R>, rows: &mut Vec<Row>) {
        mem::swap(self.machine.registers(), rows);
        self.controls = controls;
    }

    #[inline(always)]
    fn sense(&self, (): &(), inputs: &mut [R]) {
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = R::load(&self.machine.input(index).0);
        }
    }

    #[inline(always)]
    fn sense_signals(&self, (): &(), signals: &mut [R]) {
        for (output, &index) in self.signal_indices.iter().enumerate() {
            signals[index] = R::load(&self.machine.output(output).0);
        }
    }

    #[inline(always)]
    fn get_controls(controls: &mut Vec<R>) -> &mut [R] {
        controls
    }

    #[inline(always)]
    fn advance(
        &mut self,
        (): &mut (),
        controls: &[R],
        _: &mut [Noise<f32>; MAX_LANES],
    ) -> LaneTransition<R> {
        let machine = &mut self.machine;
        store_rows(controls, machine.controls());
        machine.step();
        let (mut terminated_lanes, mut truncated_lanes) = (0, 0);
        if self.can_terminate {
            terminated_lanes = find_true_lanes::<R>(machine.terminated());
        }
        if self.can_truncate {
            truncated_lanes = find_true_lanes::<R>(machine.truncated()) & !terminated_lanes;
        }
        LaneTransition {
            reward: R::load(&machine.reward().0),
            ended_lanes: terminated_lanes | truncated_lanes,
            truncated_lanes,
        }
    }
}

#[inline(always)]
fn find_true_lanes<R: Real>(row: &Row) -> u64 {
    !R::to_bitmask(is_zero(R::load(&row.0)))
}
