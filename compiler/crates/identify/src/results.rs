//! The result of a fit, and the fitted file.

use std::ops::Range;
use std::path::PathBuf;

use treeforge_equations::Episode;
use treeforge_policy::Interface;

use crate::descent::Candidate;
use crate::log::Log;
use crate::problem::Problem;
use crate::refine::Refined;
use crate::uncertainty::{Uncertainty, estimate_uncertainties};
use crate::{Timing, diagnosis, round_significant};

/// The half-width of a 95% interval, in standard errors.
const INTERVAL_FACTOR: f64 = 1.96;
const SIGNIFICANT_DIGITS: usize = 6;

/// A plant, fitted to logs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identification {
    /// The plant's inputs, controls and period.
    pub interface: Interface,
    /// The `?` parameters, in the order of the file.
    pub parameters: Vec<Estimate>,
    /// The groups of names of which the logs determine only a combination.
    pub combinations: Vec<Vec<String>>,
    /// The inputs that were compared with the logs.
    pub inputs: Vec<InputFit>,
    /// The root mean square error over the readings of all inputs that depend on a `?`.
    pub rmse: f64,
    /// The number of those readings.
    pub sample_count: usize,
    /// How each log was read.
    pub logs: Vec<LogSummary>,
    /// The runs of all logs.
    pub runs: Vec<RunFit>,
    /// What the user should know before relying on the fit.
    pub warnings: Vec<String>,
    text: String,
}

/// What the logs say about a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// They determine it.
    Determined,
    /// The best fit is at one of its bounds.
    AtBound,
    /// Very different values fit about equally well.
    Undetermined,
    /// It does not affect a logged input.
    NoEffect,
}

impl Status {
    /// Its name in a table.
    pub fn name(self) -> &'static str {
        match self {
            Self::Determined => "determined",
            Self::AtBound => "at a bound",
            Self::Undetermined => "undetermined",
            Self::NoEffect => "no effect",
        }
    }
}

/// A fitted parameter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimate {
    /// Its name.
    pub name: String,
    /// Its value, as the fitted file has it. If each run has its own, this is their mean.
    pub value: f32,
    /// Its standard error, if the logs determine it.
    pub standard_error: Option<f64>,
    /// Its 95% confidence interval, widened to hold each run's value, if the logs determine it.
    pub interval: Option<[f32; 2]>,
    /// What the logs say about it.
    pub status: Status,
    /// The bytes of its `?`.
    span: Range<usize>,
}

/// The fit of one input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InputFit {
    /// Its name.
    pub name: String,
    /// The root mean square of its errors.
    pub rmse: f64,
    /// The fraction of its variance that the simulation explains, unless it is constant.
    pub r_squared: Option<f64>,
    /// The number of its readings that were fitted.
    pub sample_count: usize,
}

/// How a log was read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogSummary {
    /// Its file.
    pub path: PathBuf,
    /// Each name that was read, and the heading of its column.
    pub columns: Vec<(String, String)>,
    /// The number of rows that were used.
    pub row_count: usize,
    /// The number of runs.
    pub run_count: usize,
    /// The spacing of its rows; `None` if each was taken as one step.
    pub timing: Option<Timing>,
}

/// One run, and its simulation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunFit {
    /// The log's file, and the run's number if the log has several.
    pub name: String,
    /// The values that were fitted to this run alone, by the name of their `param` or `state`.
    pub values: Vec<(String, f32)>,
    /// Each row's time in seconds; in steps, if the plant has no period.
    pub times: Vec<f64>,
    /// For each row, the action's index or one value per output.
    pub commands: Vec<f32>,
    /// For each of the fitted inputs, the time, the reading and the prediction of each sample.
    pub samples: Vec<Vec<[f64; 3]>>,
}

impl Identification {
    /// The `.plant` file with each `?` replaced by its value. All other text is unchanged.
    pub fn format_plant(&self) -> String {
        self.replace_parameters(|estimate| format_number(estimate.value))
    }

    /// As [`format_plant`](Self::format_plant), with a `uniform` over each parameter's interval.
    /// Independent draws of an undetermined combination would not fit the logs, so it keeps its
    /// values.
    pub fn format_plant_with_ranges(&self) -> String {
        self.replace_parameters(|estimate| match estimate.interval {
            Some([low, high]) if low < high => {
                format!("uniform({}, {})", format_number(low), format_number(high))
            }
            _ => format_number(estimate.value),
        })
    }

    fn replace_parameters(&self, format_estimate: impl Fn(&Estimate) -> String) -> String {
        let mut text = self.text.clone();
        for estimate in self.parameters.iter().rev() {
            text.replace_range(estimate.span.clone(), &format_estimate(estimate));
        }
        text
    }
}

fn format_number(value: f32) -> String {
    if value == 0.0 || (1e-4..1e7).contains(&value.abs()) {
        (value + 0.0).to_string()
    } else {
        format!("{value:e}")
    }
}

/// The name of the `param` or `state` that the pool's `column` belongs to.
pub(crate) fn get_column_name<'a>(problem: &Problem<'a>, column: usize) -> &'a str {
    let template = problem.template;
    match column.checked_sub(template.parameters.len()) {
        Some(draw) => &template.draws[draw].name,
        None => &template.parameters[column].name,
    }
}

pub(crate) fn build_identification(
    text: &str,
    problem: &Problem<'_>,
    logs: &[Log],
    refined: Refined,
    other_optima: Vec<Candidate>,
) -> Identification {
    let Refined {
        mut candidate,
        outliers,
    } = refined;
    let uncertainties = estimate_uncertainties(problem, &candidate);
    reset_ineffective_unknowns(problem, &uncertainties, &mut candidate);
    let parameters = (0..problem.template.parameters.len())
        .map(|column| build_estimate(problem, &candidate.point, &uncertainties, column))
        .collect();
    let residuals = problem.compute_residuals(&candidate.point);
    let inputs = build_input_fits(problem, &residuals);
    let counted =
        (inputs.iter().zip(&problem.channels)).filter(|(_, channel)| channel.depends_on_parameters);
    let (squared_error, sample_count) = counted.fold((0.0, 0), |(sum, count), (input, _)| {
        (
            sum + input.rmse * input.rmse * input.sample_count as f64,
            count + input.sample_count,
        )
    });
    let mut identification = Identification {
        interface: problem.template.interface.clone(),
        parameters,
        combinations: Vec::new(),
        inputs,
        rmse: (squared_error / sample_count.max(1) as f64).sqrt(),
        sample_count,
        logs: logs.iter().map(summarize_log).collect(),
        runs: build_run_fits(problem, logs, &candidate.point, &residuals),
        warnings: Vec::new(),
        text: text.to_owned(),
    };
    identification.combinations =
        diagnosis::find_combinations(problem, &identification.parameters, &uncertainties);
    identification.warnings = [
        diagnosis::check_logs(problem, logs, &outliers),
        diagnosis::check_parameters(&identification),
        diagnosis::check_draws(problem, &candidate.point, &identification.runs),
        diagnosis::check_other_optima(problem, &candidate, &uncertainties, other_optima),
        diagnosis::check_integration(problem, &candidate),
        diagnosis::check_residuals(problem, &identification),
    ]
    .concat();
    identification
}

/// Replaces the random start of each unknown without an effect by its guess, if that fits as well.
fn reset_ineffective_unknowns(
    problem: &Problem<'_>,
    uncertainties: &[Uncertainty],
    candidate: &mut Candidate,
) {
    for local in (0..uncertainties.len()).filter(|&local| !uncertainties[local].has_effect) {
        let mut point = candidate.point.clone();
        (0..problem.schedules.len())
            .for_each(|run| point[problem.get_index(run, local)] = problem.unknowns[local].center);
        let points = [point, candidate.point.clone()];
        let costs = problem.compute_costs(&points, usize::MAX);
        if costs[0] <= costs[1] {
            candidate.point.clone_from(&points[0]);
        }
    }
}

fn build_estimate(
    problem: &Problem<'_>,
    point: &[f64],
    uncertainties: &[Uncertainty],
    column: usize,
) -> Estimate {
    let parameter = &problem.template.parameters[column];
    let round = |value: f64| {
        let rounded = round_significant(value, SIGNIFICANT_DIGITS);
        parameter
            .bounds
            .map_or(rounded, |bounds| bounds.clamp(rounded))
    };
    let run_count = problem.schedules.len();
    let values: Vec<f64> = (0..run_count)
        .map(|run| problem.build_row(point, run)[column].into())
        .collect();
    let value = values.iter().sum::<f64>() / run_count as f64;
    let mut estimate = Estimate {
        name: parameter.name.clone(),
        value: round(value),
        standard_error: None,
        interval: None,
        status: Status::NoEffect,
        span: parameter.span.clone(),
    };
    let local = problem
        .unknowns
        .iter()
        .position(|unknown| unknown.column == column);
    let Some(local) = local.filter(|&local| uncertainties[local].has_effect) else {
        if parameter
            .bounds
            .is_some_and(|bounds| bounds.low == bounds.high)
        {
            estimate.status = Status::AtBound;
        }
        return estimate;
    };
    let (unknown, error) = (
        &problem.unknowns[local],
        uncertainties[local].standard_error,
    );
    if error.is_nan() || error > unknown.get_linear_radius() {
        estimate.status = Status::Undetermined;
        return estimate;
    }
    let coordinate = unknown.compute_coordinate(value);
    let [low, high] = [-error, error]
        .map(|error| unknown.compute_value(unknown.clamp(coordinate + INTERVAL_FACTOR * error)));
    let is_at_bound = (0..run_count)
        .any(|run| [unknown.low, unknown.high].contains(&point[problem.get_index(run, local)]));
    Estimate {
        standard_error: Some(error * unknown.compute_slope(coordinate)),
        interval: Some(
            [
                values.iter().copied().fold(low, f64::min),
                values.iter().copied().fold(high, f64::max),
            ]
            .map(round),
        ),
        status: if is_at_bound {
            Status::AtBound
        } else {
            Status::Determined
        },
        ..estimate
    }
}

fn build_input_fits(problem: &Problem<'_>, residuals: &[f64]) -> Vec<InputFit> {
    let squared_errors =
        problem.average_by_channel(residuals.iter().map(|residual| residual * residual));
    let (_, variances) = problem.compute_reading_moments();
    let build_fit = |channel: usize| InputFit {
        name: problem.template.interface.inputs[problem.channels[channel].input]
            .name
            .clone(),
        rmse: squared_errors[channel].sqrt(),
        r_squared: (variances[channel] > 0.0)
            .then(|| 1.0 - squared_errors[channel] / variances[channel]),
        sample_count: problem
            .list_samples()
            .filter(|sample| sample.channel as usize == channel)
            .count(),
    };
    (0..problem.channels.len()).map(build_fit).collect()
}

fn summarize_log(log: &Log) -> LogSummary {
    LogSummary {
        path: log.origin.clone(),
        columns: log.columns.clone(),
        row_count: log.runs.iter().map(|run| run.times.len()).sum(),
        run_count: log.runs.len(),
        timing: log.timing,
    }
}

fn build_run_fits(
    problem: &Problem<'_>,
    logs: &[Log],
    point: &[f64],
    residuals: &[f64],
) -> Vec<RunFit> {
    let template = problem.template;
    let mut residuals = residuals.iter();
    let runs = logs.iter().flat_map(|log| {
        (1..)
            .zip(&log.runs)
            .map(move |(number, run)| (log, number, run))
    });
    let mut fits = Vec::new();
    for (index, (log, number, run)) in runs.enumerate() {
        let mut samples = vec![Vec::new(); problem.channels.len()];
        for (sample, residual) in problem.schedules[index].samples.iter().zip(&mut residuals) {
            let reading = f64::from(sample.reading);
            samples[sample.channel as usize].push([
                run.times[sample.row as usize],
                reading,
                reading - residual,
            ]);
        }
        let (mut row, equations) = (
            problem.build_row(point, index),
            template.program().equations(),
        );
        // The further columns hold a model's initial values, which only its own run can give.
        row.resize(equations.pool.column_count, f32::NAN);
        let episode = Episode::with_row(equations, 0, &row);
        let mut values: Vec<(String, f32)> = (problem.unknowns[..problem.own_count].iter())
            .map(|unknown| {
                let draw = unknown.column.checked_sub(template.parameters.len());
                let value = draw.map_or(row[unknown.column], |draw| {
                    episode.value(template.draws[draw].value)
                });
                (
                    get_column_name(problem, unknown.column).to_owned(),
                    round_significant(value.into(), SIGNIFICANT_DIGITS),
                )
            })
            .collect();
        values.dedup();
        let path = log.origin.display();
        fits.push(RunFit {
            name: if log.runs.len() > 1 {
                format!("{path}, run {number}")
            } else {
                path.to_string()
            },
            values,
            times: run.times.clone(),
            commands: run.commands.clone(),
            samples,
        });
    }
    fits
}
