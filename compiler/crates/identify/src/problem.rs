//! The least-squares problem: its unknowns, its samples, and their simulation on lanes.
//!
//! A point holds the coordinates of the shared unknowns, and then those of each run. A run reads
//! only its *local* unknowns: its own, and then the shared ones.

use treeforge_equations::lanes::{MAX_LANES, Row};
use treeforge_equations::{InitialPool, Machine, PlantTemplate, Program, widen_decimal};

use crate::dependencies::Dependencies;
use crate::external::ExternalSimulator;
use crate::log::Log;
use crate::schedule::{Sample, Schedule, compute_positions};
use crate::unknown::Unknown;
use crate::{MAX_STEPS, MAX_UNKNOWNS, round_significant};

/// The noise that the search assumes, as a fraction of each input's scale.
pub(crate) const ASSUMED_NOISE: f64 = 0.02;

/// An input that is fitted.
pub(crate) struct Channel {
    /// Its index among the plant's inputs.
    pub input: usize,
    /// False if it only tells about a random draw.
    pub depends_on_parameters: bool,
    /// The standard deviation of its readings, unless an `f32` hardly resolves that.
    pub scale: f64,
    /// The factor of its residuals: the reciprocal of their size.
    pub weight: f64,
}

pub(crate) struct Problem<'a> {
    pub template: &'a PlantTemplate,
    /// What simulates the template in place of the lanes, if it has a model.
    pub external: Option<ExternalSimulator<'a>>,
    pub step_seconds: f64,
    pub channels: Vec<Channel>,
    pub schedules: Vec<Schedule>,
    /// The local unknowns.
    pub unknowns: Vec<Unknown>,
    /// The number of them that each run has for itself.
    pub own_count: usize,
    /// A row of the pool, for the columns that are not fitted.
    default_row: Vec<f32>,
}

impl<'a> Problem<'a> {
    pub fn new(
        template: &'a PlantTemplate,
        dependencies: &Dependencies,
        logs: &[Log],
    ) -> Result<Self, String> {
        let step_seconds =
            template.interface.period.map_or(1.0, widen_decimal) / f64::from(template.subdivision);
        let duration: f64 = (logs.iter().flat_map(|log| &log.runs))
            .filter_map(|run| run.times.last())
            .sum();
        if duration / step_seconds > MAX_STEPS as f64 {
            return Err(format!(
                "the logs last {} s, which is more than the limit of {MAX_STEPS} periods; check the period and the unit of the logs' time",
                round_significant(duration, 3)
            ));
        }
        let mut inputs: Vec<usize> = logs.iter().flat_map(|log| log.inputs.clone()).collect();
        inputs.sort_unstable();
        inputs.dedup();
        let mut schedules = Vec::new();
        for log in logs {
            let channels: Vec<u32> = (log.inputs.iter())
                .map(|input| inputs.partition_point(|other| other < input) as u32)
                .collect();
            schedules.extend(log.runs.iter().map(|run| {
                Schedule::new(
                    run,
                    &compute_positions(run, step_seconds),
                    &channels,
                    &template.interface.controls,
                )
            }));
        }

        let parameter_count = template.parameters.len();
        let parameters = (template.parameters.iter().enumerate())
            .map(|(column, parameter)| Unknown::from_parameter(column, parameter));
        let draws = (parameter_count..)
            .zip(&template.draws)
            .map(|(column, draw)| {
                Unknown::from_draw(column, draw, dependencies.affects_dynamics[column])
            });
        let all: Vec<Unknown> = parameters.chain(draws).collect();
        let default_row = all
            .iter()
            .map(|unknown| unknown.compute_value(unknown.center) as f32)
            .collect();
        let is_fitted = |unknown: &Unknown| {
            unknown.width > 0.0
                && inputs
                    .iter()
                    .any(|&input| dependencies.affects_input(unknown.column, input))
        };
        let (own, shared): (Vec<_>, Vec<_>) =
            all.into_iter().filter(is_fitted).partition(|unknown| {
                unknown.column >= parameter_count
                    || schedules.len() > 1 && dependencies.is_initial_only[unknown.column]
            });
        let create_channel = |&input: &usize| Channel {
            input,
            depends_on_parameters: dependencies.depends_on_parameters(input),
            scale: 1.0,
            weight: 1.0,
        };
        let mut problem = Self {
            template,
            external: None,
            step_seconds,
            channels: inputs.iter().map(create_channel).collect(),
            schedules,
            own_count: own.len(),
            unknowns: [own, shared].concat(),
            default_row,
        };
        problem.check_size()?;
        problem.reset_weights();
        Ok(problem)
    }

    fn check_size(&self) -> Result<(), String> {
        let (unknown_count, sample_count) = (self.count_coordinates(), self.list_samples().count());
        if self.unknowns.len() > MAX_UNKNOWNS {
            return Err(format!(
                "more than the limit of {MAX_UNKNOWNS} unknown parameters and random draws affect the logged inputs"
            ));
        }
        if sample_count <= unknown_count {
            return Err(format!(
                "the logs have {sample_count} readings, too few to fit {unknown_count} values"
            ));
        }
        Ok(())
    }

    /// Weights each input by the variation of its readings, so that no unit dominates.
    pub fn reset_weights(&mut self) {
        let (means, variances) = self.compute_reading_moments();
        for ((channel, mean), variance) in self.channels.iter_mut().zip(means).zip(variances) {
            let scale = variance.sqrt().max(0.01 * mean.abs());
            channel.scale = if scale > 0.0 { scale } else { 1.0 };
            channel.weight = 1.0 / (ASSUMED_NOISE * channel.scale);
        }
    }

    /// The mean and the variance of each channel's readings.
    pub fn compute_reading_moments(&self) -> (Vec<f64>, Vec<f64>) {
        let means =
            self.average_by_channel(self.list_samples().map(|sample| f64::from(sample.reading)));
        let deviations = self
            .list_samples()
            .map(|sample| f64::from(sample.reading) - means[sample.channel as usize]);
        let variances = self.average_by_channel(deviations.map(|deviation| deviation * deviation));
        (means, variances)
    }

    pub fn list_samples(&self) -> impl Iterator<Item = &Sample> + Clone {
        self.schedules.iter().flat_map(|schedule| &schedule.samples)
    }

    /// The samples of the first `horizon` steps of each run.
    pub fn list_samples_within(&self, horizon: usize) -> impl Iterator<Item = &Sample> {
        (self.schedules.iter()).flat_map(move |schedule| schedule.select_samples(horizon))
    }

    /// The cost of one step of one row, in instructions on lanes.
    pub fn count_step_instructions(&self) -> usize {
        const INSTRUCTION_NANOS: f64 = 0.12;
        match &self.external {
            Some(external) => (external.model.step_nanos() / INSTRUCTION_NANOS) as usize,
            None => self.template.program().instruction_count(),
        }
    }

    /// The mean of `values`, which has one for each sample, over each channel.
    pub fn average_by_channel(&self, values: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let mut totals = vec![(0.0, 0.0); self.channels.len()];
        for (sample, value) in self.list_samples().zip(values) {
            let (sum, count) = &mut totals[sample.channel as usize];
            (*sum, *count) = (*sum + value, *count + 1.0);
        }
        totals
            .into_iter()
            .map(|(sum, count)| sum / f64::max(count, 1.0))
            .collect()
    }

    pub fn count_shared(&self) -> usize {
        self.unknowns.len() - self.own_count
    }

    /// The length of a point.
    pub fn count_coordinates(&self) -> usize {
        self.count_shared() + self.schedules.len() * self.own_count
    }

    /// The index in a point of the `local` unknown of `run`.
    pub fn get_index(&self, run: usize, local: usize) -> usize {
        local
            .checked_sub(self.own_count)
            .unwrap_or(self.count_shared() + run * self.own_count + local)
    }

    /// The unknown of each coordinate of a point.
    pub fn list_unknowns(&self) -> impl Iterator<Item = &Unknown> {
        let (own, shared) = self.unknowns.split_at(self.own_count);
        shared
            .iter()
            .chain(self.schedules.iter().flat_map(move |_| own))
    }

    /// The row of the pool with which `run` is simulated at `point`.
    pub fn build_row(&self, point: &[f64], run: usize) -> Vec<f32> {
        let mut row = self.default_row.clone();
        for (local, unknown) in self.unknowns.iter().enumerate() {
            row[unknown.column] = unknown.compute_value(point[self.get_index(run, local)]) as f32;
        }
        row
    }

    /// Simulates up to `horizon` steps of `run` with each of the pool's `rows`, and gives `visit`
    /// each sample with the value that each row predicts for it.
    pub fn simulate_rows(
        &self,
        program: &Program,
        run: usize,
        horizon: usize,
        rows: &[f32],
        mut visit: impl FnMut(&Sample, &[f32]),
    ) {
        let (column_count, schedule) = (self.default_row.len(), &self.schedules[run]);
        let control_count = self.template.interface.controls.width();
        let samples = schedule.select_samples(horizon);
        if let Some(external) = &self.external {
            let rows: Vec<&[f32]> = rows.chunks_exact(column_count).collect();
            let run = (schedule, control_count);
            return external.simulate_rows(run, samples, &self.channels, &rows, visit);
        }
        let seeds: [u64; MAX_LANES] = std::array::from_fn(|lane| lane as u64);
        let start_machine = |rows: &[f32]| {
            let pool = InitialPool {
                column_count,
                values: rows.to_vec(),
            };
            let mut machine = Machine::with_pool(program, Some(pool));
            machine.start_lanes(0, &seeds);
            machine
        };
        let mut machines: Vec<_> = rows
            .chunks(MAX_LANES * column_count)
            .map(start_machine)
            .collect();
        let copy_input =
            |machines: &[Machine<_>], channel: &Channel, values: &mut [[f32; MAX_LANES]]| {
                for (values, machine) in values.iter_mut().zip(machines) {
                    *values = machine.input(channel.input).0;
                }
            };
        let mut values = vec![[0.0; MAX_LANES]; machines.len()];
        let mut previous_values = vec![values.clone(); self.channels.len()];
        let mut commands = schedule.commands.chunks_exact(control_count);
        let mut step = 0;
        for sample in samples {
            for command in commands.by_ref().take((sample.step - step) as usize) {
                step += 1;
                // The first sample of a step has the largest lag.
                if step == sample.step && sample.lag > 0.0 {
                    for (channel, values) in self.channels.iter().zip(&mut previous_values) {
                        copy_input(&machines, channel, values);
                    }
                }
                for machine in &mut machines {
                    for (row, &value) in machine.controls().iter_mut().zip(command) {
                        *row = Row([value; MAX_LANES]);
                    }
                    machine.step();
                }
            }
            copy_input(
                &machines,
                &self.channels[sample.channel as usize],
                &mut values,
            );
            let values = &mut values.as_flattened_mut()[..rows.len() / column_count];
            if sample.lag > 0.0 {
                for (value, previous) in values
                    .iter_mut()
                    .zip(previous_values[sample.channel as usize].as_flattened())
                {
                    *value = sample.interpolate(*previous, *value);
                }
            }
            visit(sample, values);
        }
    }

    /// For each point, the sum of its squared weighted residuals and of its priors' terms, or
    /// infinity if it diverges.
    pub fn compute_costs(&self, points: &[Vec<f64>], horizon: usize) -> Vec<f64> {
        self.compute_program_costs(self.template.program(), points, horizon)
    }

    pub fn compute_program_costs(
        &self,
        program: &Program,
        points: &[Vec<f64>],
        horizon: usize,
    ) -> Vec<f64> {
        let compute_prior_cost = |point: &Vec<f64>| -> f64 {
            (self.list_unknowns().zip(point))
                .map(|(unknown, coordinate)| {
                    unknown.prior_precision
                        * (coordinate - unknown.center)
                        * (coordinate - unknown.center)
                })
                .sum()
        };
        let mut costs: Vec<f64> = points.iter().map(compute_prior_cost).collect();
        for run in 0..self.schedules.len() {
            let rows: Vec<f32> = points
                .iter()
                .flat_map(|point| self.build_row(point, run))
                .collect();
            self.simulate_rows(program, run, horizon, &rows, |sample, values| {
                let weight = self.channels[sample.channel as usize].weight;
                for (cost, value) in costs.iter_mut().zip(values) {
                    let residual = weight * f64::from(sample.reading - value);
                    *cost += residual * residual;
                }
            });
        }
        costs
            .into_iter()
            .map(|cost| cost.min(f64::INFINITY))
            .collect()
    }

    /// Each sample's reading less its prediction at `point`.
    pub fn compute_residuals(&self, point: &[f64]) -> Vec<f64> {
        let mut residuals = Vec::new();
        for run in 0..self.schedules.len() {
            self.simulate_rows(
                self.template.program(),
                run,
                usize::MAX,
                &self.build_row(point, run),
                |sample, values| {
                    residuals.push(f64::from(sample.reading) - f64::from(values[0]));
                },
            );
        }
        residuals
    }
}
