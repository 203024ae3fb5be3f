//! Turns the search's optimum into the estimate: removes outliers, settles the rows' timing, and
//! weights each input by its own residuals.

use std::slice;

use crate::compute_median;
use crate::descent::{Candidate, descend, restart_candidates};
use crate::log::Log;
use crate::problem::Problem;
use crate::schedule::{Sample, compute_positions, round_positions};

const MAX_ITERATIONS: usize = 100;
const TOLERANCE: f64 = 1e-7;
const MAX_REWEIGHTINGS: usize = 4;
/// Inputs whose errors are within this ratio share one weight, so that the fit minimizes the RMSE.
const MAX_POOLED_RATIO: f64 = 3.0;
/// The least noise that a weight assumes, as a fraction of the input's scale.
const MIN_NOISE: f64 = 1e-4;
/// An outlier's residual differs from its neighbors' by this many standard deviations.
const OUTLIER_DEVIATIONS: f64 = 10.0;

pub(crate) struct Refined {
    pub candidate: Candidate,
    /// The samples that were removed, each with its run.
    pub outliers: Vec<(usize, Sample)>,
}

pub(crate) fn refine_optimum(
    problem: &mut Problem<'_>,
    logs: &[Log],
    mut candidate: Candidate,
) -> Refined {
    let outliers = remove_outliers(problem, &problem.compute_residuals(&candidate.point));
    if !outliers.is_empty() {
        // The outliers may have misled the search.
        problem.reset_weights();
        minimize_cost(problem, &mut candidate);
        let optimum = crate::search::search_optima(problem).into_iter().next();
        candidate = optimum
            .filter(|optimum| optimum.cost < candidate.cost)
            .unwrap_or(candidate);
    }
    for iteration in 0..MAX_REWEIGHTINGS {
        let change = update_weights(problem, &problem.compute_residuals(&candidate.point));
        if iteration > 0 && change < 0.05 {
            break;
        }
        minimize_cost(problem, &mut candidate);
        if iteration == 0 {
            choose_row_times(problem, logs, &mut candidate);
        }
    }
    Refined {
        candidate,
        outliers,
    }
}

fn minimize_cost(problem: &Problem<'_>, candidate: &mut Candidate) {
    let candidates = slice::from_mut(candidate);
    restart_candidates(problem, candidates, usize::MAX);
    descend(problem, candidates, usize::MAX, MAX_ITERATIONS, TOLERANCE);
}

/// Returns the largest relative change of a weight.
fn update_weights(problem: &mut Problem<'_>, residuals: &[f64]) -> f64 {
    let variances =
        problem.average_by_channel(residuals.iter().map(|residual| residual * residual));
    let noises: Vec<f64> = (problem.channels.iter().zip(variances))
        .map(|(channel, variance)| variance.sqrt().max(MIN_NOISE * channel.scale))
        .collect();
    let pooled =
        (problem.channels.iter().zip(&noises)).filter(|(channel, _)| channel.depends_on_parameters);
    let (low, high) = pooled.fold((f64::INFINITY, 0.0), |(low, high), (_, &noise)| {
        (noise.min(low), noise.max(high))
    });
    let mut max_change: f64 = 0.0;
    for (channel, noise) in problem.channels.iter_mut().zip(noises) {
        let is_pooled = channel.depends_on_parameters && high < MAX_POOLED_RATIO * low;
        let weight = 1.0 / if is_pooled { high } else { noise };
        max_change = max_change.max((weight / channel.weight - 1.0).abs());
        channel.weight = weight;
    }
    max_change
}

/// Moves the rows to their nearest steps if that fits better: the jitter is then in the timestamps.
fn choose_row_times(problem: &mut Problem<'_>, logs: &[Log], candidate: &mut Candidate) {
    let mut originals = Vec::new();
    for (index, run) in logs.iter().flat_map(|log| &log.runs).enumerate() {
        let positions = compute_positions(run, problem.step_seconds);
        if let Some(rounded) = round_positions(&positions).filter(|rounded| *rounded != positions) {
            originals.push((index, problem.schedules[index].clone()));
            problem.schedules[index].align_rows(
                run,
                &rounded,
                &problem.template.interface.controls,
            );
        }
    }
    if originals.is_empty() {
        return;
    }
    let mut alternative = candidate.clone();
    minimize_cost(problem, &mut alternative);
    if alternative.cost < candidate.cost {
        *candidate = alternative;
    } else {
        (originals.into_iter()).for_each(|(index, schedule)| problem.schedules[index] = schedule);
    }
}

/// Removes isolated spikes, such as a sensor's error code. An error of the model lasts longer, and
/// stays.
fn remove_outliers(problem: &mut Problem<'_>, residuals: &[f64]) -> Vec<(usize, Sample)> {
    let mut is_outlier = vec![false; residuals.len()];
    for channel in 0..problem.channels.len() as u32 {
        let samples = problem
            .list_samples()
            .enumerate()
            .filter(|(_, sample)| sample.channel == channel);
        let (indices, mut readings): (Vec<usize>, Vec<f64>) = samples
            .map(|(index, sample)| (index, f64::from(sample.reading)))
            .unzip();
        if indices.len() < 20 {
            continue;
        }
        let mut series: Vec<f64> = indices.iter().map(|&index| residuals[index]).collect();
        let (residual_spikes, reading_spikes) =
            (measure_spikes(&series), measure_spikes(&readings));
        let threshold = (OUTLIER_DEVIATIONS * estimate_deviation(&mut series))
            .max(0.5 * estimate_deviation(&mut readings));
        for ((&index, residual_spike), reading_spike) in
            indices.iter().zip(residual_spikes).zip(reading_spikes)
        {
            is_outlier[index] = threshold > 0.0 && residual_spike.min(reading_spike) > threshold;
        }
    }
    let (mut flags, mut outliers) = (is_outlier.into_iter(), Vec::new());
    for (run, schedule) in problem.schedules.iter_mut().enumerate() {
        let removed = schedule
            .samples
            .extract_if(.., |_| flags.next() == Some(true));
        outliers.extend(removed.map(|sample| (run, sample)));
    }
    outliers
}

/// The distance of each of at least five `values` from the median of the five around it.
fn measure_spikes(values: &[f64]) -> Vec<f64> {
    let measure_spike = |(index, value): (usize, &f64)| {
        let start = index.saturating_sub(2).min(values.len() - 5);
        let mut window: [f64; 5] = std::array::from_fn(|offset| values[start + offset]);
        (value - compute_median(&mut window)).abs()
    };
    values.iter().enumerate().map(measure_spike).collect()
}

/// The standard deviation of Gaussian `values`, from the 90th percentile of their distances to the
/// median. Unlike the median distance, it is not zero for a quantized signal that mostly rests.
fn estimate_deviation(values: &mut [f64]) -> f64 {
    let median = compute_median(values);
    values
        .iter_mut()
        .for_each(|value| *value = (*value - median).abs());
    *values
        .select_nth_unstable_by(values.len() * 9 / 10, f64::total_cmp)
        .1
        / 1.645
}
