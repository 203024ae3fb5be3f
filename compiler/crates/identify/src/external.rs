//! A plant whose `model` line names something that the lanes cannot run, such as an FMU.

use std::sync::OnceLock;

use treeforge_policy::{Error, Result};

use crate::problem::Channel;
use crate::schedule::{Sample, Schedule};

/// Runs a [`PlantTemplate`](treeforge_equations::PlantTemplate) with its model.
pub trait ExternalModel {
    /// The approximate time of one step, in nanoseconds.
    fn step_nanos(&self) -> f64;

    /// For each of the pool's `rows`, the values of the `inputs` before the first step and after the
    /// step with each of the `commands`; empty if the model rejects the row.
    fn simulate(
        &self,
        rows: &[&[f32]],
        commands: &[f32],
        inputs: &[usize],
    ) -> Result<Vec<Vec<f32>>>;

    /// Why it rejected a row, if it has.
    fn describe_rejection(&self) -> Option<String>;
}

/// Simulates runs with an external model. After its first error every prediction is NaN, which ends
/// the fit quickly.
pub(crate) struct ExternalSimulator<'a> {
    pub model: &'a dyn ExternalModel,
    pub error: OnceLock<Error>,
}

impl ExternalSimulator<'_> {
    /// Gives `visit` each of the `samples` with the value that each of the `rows` predicts for it.
    pub fn simulate_rows(
        &self,
        (schedule, control_count): (&Schedule, usize),
        samples: &[Sample],
        channels: &[Channel],
        rows: &[&[f32]],
        mut visit: impl FnMut(&Sample, &[f32]),
    ) {
        let step_count = samples.last().map_or(0, |sample| sample.step as usize);
        let commands = &schedule.commands[..step_count * control_count];
        let inputs: Vec<usize> = channels.iter().map(|channel| channel.input).collect();
        let simulate = || {
            let outcome = self.model.simulate(rows, commands, &inputs);
            outcome.map_err(|error| self.error.set(error)).ok()
        };
        let trajectories = (self.error.get().is_none().then(simulate).flatten())
            .unwrap_or_else(|| vec![Vec::new(); rows.len()]);
        let mut values = Vec::new();
        for sample in samples {
            let index = sample.step as usize * inputs.len() + sample.channel as usize;
            let predict = |trajectory: &Vec<f32>| match trajectory.get(index) {
                Some(&value) if sample.lag > 0.0 => {
                    sample.interpolate(trajectory[index - inputs.len()], value)
                }
                value => value.copied().unwrap_or(f32::NAN),
            };
            values.clear();
            values.extend(trajectories.iter().map(predict));
            visit(sample, &values);
        }
    }
}
