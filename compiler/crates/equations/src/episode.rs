//! The scalar interpreter: the reference for the others, and the tool of checkers.

use std::collections::VecDeque;

use treeforge_envs::{Noise, math};

use crate::evaluate::{create_streams, gather};
use crate::{Equations, Operation, Stage, Value, Variable};

/// One episode of valid [`Equations`], which evaluates every operation as written. A checker may
/// assign the public fields to step from any state.
#[derive(Clone)]
pub struct Episode<'a> {
    /// The hidden variables.
    pub states: Vec<f32>,
    /// The current observation.
    pub inputs: Vec<f32>,
    /// The number of steps so far.
    pub step_index: u32,
    /// For each delay line, its recent inputs, newest first.
    pub histories: Vec<VecDeque<f32>>,
    equations: &'a Equations,
    row: &'a [f32],
    stages: Vec<Stage>,
    pub(crate) values: Vec<f32>,
    streams: (Noise<f32>, Noise<f32>),
    draw_count: u32,
}

/// The result of one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepResult {
    /// The reward.
    pub reward: f32,
    /// Whether the episode has terminated.
    pub terminated: bool,
    /// Whether the plant has ended it without termination.
    pub truncated: bool,
}

impl<'a> Episode<'a> {
    /// Starts the episode for `seed`.
    pub fn new(equations: &'a Equations, seed: u64) -> Self {
        let pool = &equations.pool;
        let row = &pool.values[pool.compute_row_offset(seed)..][..pool.column_count];
        Self::with_row(equations, seed, row)
    }

    /// Starts the episode for `seed` from `row`, which replaces the pool's.
    pub fn with_row(equations: &'a Equations, seed: u64, row: &'a [f32]) -> Self {
        let mut episode = Self {
            states: Vec::new(),
            inputs: Vec::new(),
            step_index: 0,
            histories: vec![VecDeque::new(); equations.delay_lines.len()],
            equations,
            row,
            stages: equations.compute_stages(),
            values: vec![0.0; equations.operations.len()],
            streams: create_streams(seed),
            draw_count: equations.count_step_draws(),
        };
        episode.evaluate_stages(|stage| stage < Stage::Step, &[], None);
        episode.assign_variables(|variable| variable.initial);
        episode
    }

    /// The number that `value` had in the last step.
    pub fn value(&self, value: Value) -> f32 {
        self.values[value.index()]
    }

    /// Advances by one step. `controls` holds the action's index, or one value per output.
    pub fn step(&mut self, controls: &[f32]) -> StepResult {
        self.advance(controls, None)
    }

    /// Advances by one step in which the draw with index `i` has the value `draws[i]`.
    pub fn step_with_draws(&mut self, controls: &[f32], draws: &[f32]) -> StepResult {
        self.advance(controls, Some(draws))
    }

    fn advance(&mut self, controls: &[f32], draws: Option<&[f32]>) -> StepResult {
        self.evaluate_stages(|stage| stage == Stage::Step, controls, draws);
        self.finish_step()
    }

    /// Returns to the start of the episode for `seed`, before any operation is evaluated.
    pub(crate) fn rewind(&mut self, seed: u64) {
        (self.step_index, self.streams) = (0, create_streams(seed));
        self.histories.iter_mut().for_each(VecDeque::clear);
    }

    /// Evaluates each of the `operations` into its value.
    #[inline]
    pub(crate) fn evaluate_operations(
        &mut self,
        operations: &[(Value, Operation)],
        controls: &[f32],
    ) {
        for &(value, operation) in operations {
            self.values[value.index()] = self.evaluate(operation, controls, None);
        }
    }

    /// Assigns the variables and delay lines from the evaluated operations of a step.
    #[inline]
    pub(crate) fn finish_step(&mut self) -> StepResult {
        let equations = self.equations;
        self.assign_variables(|variable| variable.next);
        for (history, line) in self.histories.iter_mut().zip(&equations.delay_lines) {
            history.truncate(line.capacity as usize - 1);
            history.push_front(self.values[line.input.index()]);
        }
        self.step_index += 1;
        StepResult {
            reward: self.value(equations.reward),
            terminated: self.value(equations.terminated) != 0.0,
            truncated: (equations.truncated).is_some_and(|value| self.value(value) != 0.0),
        }
    }

    #[inline]
    pub(crate) fn assign_variables(&mut self, select: impl Fn(&Variable) -> Value) {
        let read = |variable| self.values[select(variable).index()];
        self.states.clear();
        self.states.extend(self.equations.states.iter().map(read));
        self.inputs.clear();
        self.inputs.extend(self.equations.inputs.iter().map(read));
    }

    fn evaluate_stages(
        &mut self,
        is_due: fn(Stage) -> bool,
        controls: &[f32],
        draws: Option<&[f32]>,
    ) {
        for (index, &operation) in self.equations.operations.iter().enumerate() {
            if is_due(self.stages[index]) {
                self.values[index] = self.evaluate(operation, controls, draws);
            }
        }
    }

    #[inline(always)]
    fn evaluate(&self, operation: Operation, controls: &[f32], draws: Option<&[f32]>) -> f32 {
        let table = |index: u32| &self.equations.tables[index as usize][..];
        let episode_stream = self.streams.0;
        let step_stream = || (self.streams.1).skip(self.step_index.wrapping_mul(self.draw_count));
        match (operation, draws) {
            (Operation::Uniform(index) | Operation::Normal(index), Some(draws)) => {
                draws[index as usize]
            }
            (Operation::Uniform(index), None) => step_stream().skip(index).uniform(),
            (Operation::Normal(index), None) => step_stream().skip(index).gaussian(),
            (Operation::EpisodeUniform(index), _) => episode_stream.skip(index).uniform(),
            (Operation::EpisodeNormal(index), _) => episode_stream.skip(index).gaussian(),
            (Operation::Constant(constant), _) => constant.0,
            (Operation::State(index), _) => self.states[index as usize],
            (Operation::Input(index), _) => self.inputs[index as usize],
            (Operation::Control(index), _) => controls[index as usize],
            (Operation::StepIndex, _) => self.step_index.min(crate::MAX_STEPS) as f32,
            (Operation::Column(column), _) => self.row[column as usize],
            (Operation::RowGather(first, length, index), _) => gather(
                &self.row[first as usize..][..length as usize],
                self.value(index),
            ),
            (Operation::Gather(entries, index), _) => gather(table(entries), self.value(index)),
            (Operation::Interpolate(xs, ys, x), _) => {
                math::interpolate(self.value(x), table(xs), table(ys))
            }
            (Operation::Delay(line, steps), _) => {
                let capacity = self.equations.delay_lines[line as usize].capacity;
                let steps = (self.value(steps) as u32).clamp(1, capacity);
                let entry = self.histories[line as usize].get(steps as usize - 1);
                entry.copied().unwrap_or(0.0)
            }
            (Operation::Unary(function, a), _) => function.apply(self.value(a)),
            (Operation::Binary(function, a, b), _) => function.apply(self.value(a), self.value(b)),
            (Operation::Select(condition, a, b), _) => {
                self.value(if self.value(condition) == 0.0 { b } else { a })
            }
        }
    }
}
