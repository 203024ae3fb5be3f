//! Aligns the rows of a run with the steps of the plant.

use treeforge_policy::Controls;

use crate::log::LoggedRun;

/// A row this close to a step, as a fraction of one, is on it.
const STEP_TOLERANCE: f64 = 1e-3;

/// One reading of one input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    /// The number of steps after which it is compared.
    pub step: u32,
    /// How long before the end of that step it was taken, as a fraction of the step.
    pub lag: f32,
    /// The index of its row in the run.
    pub row: u32,
    /// The index of its input among the fitted ones.
    pub channel: u32,
    pub reading: f32,
}

impl Sample {
    /// The prediction at its time, given those before and after its step.
    pub fn interpolate(&self, previous: f32, value: f32) -> f32 {
        value + self.lag * (previous - value)
    }
}

/// What a simulation of one run is given, and what it is compared with.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    /// For each step, the action's index or one value per output.
    pub commands: Vec<f32>,
    /// In the order of time.
    pub samples: Vec<Sample>,
}

impl Schedule {
    /// `positions` are the rows' times in steps, and `channels` those of the logged inputs.
    pub fn new(run: &LoggedRun, positions: &[f64], channels: &[u32], controls: &Controls) -> Self {
        let mut samples = Vec::new();
        for (row, readings) in (0..).zip(run.readings.chunks_exact(channels.len())) {
            for (&channel, &reading) in channels
                .iter()
                .zip(readings)
                .filter(|(_, reading)| !reading.is_nan())
            {
                samples.push(Sample {
                    step: 0,
                    lag: 0.0,
                    row,
                    channel,
                    reading,
                });
            }
        }
        let mut schedule = Self {
            commands: Vec::new(),
            samples,
        };
        schedule.align_rows(run, positions, controls);
        schedule
    }

    /// Moves the commands and the samples to the rows' `positions`.
    pub fn align_rows(&mut self, run: &LoggedRun, positions: &[f64], controls: &Controls) {
        for sample in &mut self.samples {
            let position = positions[sample.row as usize];
            (sample.step, sample.lag) =
                (position.ceil() as u32, (position.ceil() - position) as f32);
        }
        let width = controls.width();
        let get_command = |row: usize| &run.commands[row * width..][..width];
        let get_row_end = |row: usize| positions.get(row + 1).copied().unwrap_or(f64::INFINITY);
        self.commands.clear();
        let mut first_row = 0;
        for step in 0..self.count_steps() {
            let (start, end) = (step as f64, step as f64 + 1.0);
            while get_row_end(first_row) <= start {
                first_row += 1;
            }
            let fractions = (first_row..positions.len())
                .take_while(|&row| positions[row] < end)
                .map(|row| {
                    (
                        get_command(row),
                        get_row_end(row).min(end) - positions[row].max(start),
                    )
                });
            if controls.outputs().is_empty() {
                self.commands.push(find_longest_action(fractions));
            } else {
                self.commands.extend((0..width).map(|output| {
                    let parts = fractions
                        .clone()
                        .map(|(command, fraction)| f64::from(command[output]) * fraction);
                    parts.sum::<f64>() as f32
                }));
            }
        }
    }

    /// The samples of the first `horizon` steps.
    pub fn select_samples(&self, horizon: usize) -> &[Sample] {
        let count = (self.samples).partition_point(|sample| sample.step as usize <= horizon);
        &self.samples[..count]
    }

    pub fn count_steps(&self) -> usize {
        self.samples.last().map_or(0, |sample| sample.step as usize)
    }
}

/// The action that holds for the largest part of a step.
fn find_longest_action<'a>(fractions: impl Iterator<Item = (&'a [f32], f64)>) -> f32 {
    let mut totals: Vec<(f32, f64)> = Vec::new();
    for (command, fraction) in fractions {
        match totals.iter_mut().find(|total| total.0 == command[0]) {
            Some(total) => total.1 += fraction,
            None => totals.push((command[0], fraction)),
        }
    }
    (totals.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))).map_or(0.0, |total| total.0)
}

/// The time of each row of `run`, in steps of `step_seconds`.
pub(crate) fn compute_positions(run: &LoggedRun, step_seconds: f64) -> Vec<f64> {
    let compute_position = |time: &f64| match time / step_seconds {
        position if (position - position.round()).abs() < STEP_TOLERANCE => position.round(),
        position => position,
    };
    run.times.iter().map(compute_position).collect()
}

/// The nearest step of each position, if all stay near steps of their own. A logger that stamps
/// the rows of a steady loop on arrival gives such times.
pub(crate) fn round_positions(positions: &[f64]) -> Option<Vec<f64>> {
    let rounded: Vec<f64> = positions.iter().map(|position| position.round()).collect();
    let is_near = positions
        .iter()
        .zip(&rounded)
        .all(|(position, step)| (position - step).abs() < 0.45);
    (is_near && rounded.is_sorted_by(|a, b| a < b)).then_some(rounded)
}
