//! Estimates a linear controller's gains from the changes of its output.
//!
//! Between two steps at which the output is not limited, every PID obeys
//! `Δoutput = Σ (proportional·Δx + integral·x + derivative·Δrate(x)) + drift` over its inputs `x`,
//! whatever its anti-windup and its initial state. That is a linear regression.

use treeforge_policy::algebra::dot;

use super::minimize::minimize_over_alpha;
use super::sequences::Sample;
use crate::examples::Matrix;
use crate::leaf::fit_least_squares;

/// Only the inputs that correlate most with the output's changes enter the regression.
const MAX_INPUTS: usize = 10;
const MIN_ROW_COUNT: usize = 40;
/// A term must explain this fraction of the variance, plus this many residual variances.
const MIN_EXPLAINED_FRACTION: f64 = 1e-6;
const MIN_SIGNIFICANCE: f64 = 15.0;
/// A filter with a larger `alpha` is omitted.
const MAX_ALPHA: f64 = 0.98;
/// A row is an outlier if its residual exceeds the median by this factor, in successive fits.
const OUTLIER_RATIOS: [f64; 6] = [2.0, 2.0, 2.0, 3.0, 4.0, 8.0];
/// Below this, a loss may be the rounding error of the log.
const EXACT_LOSS: f64 = 1e-4;
/// A slew limit is reached on at least this many steps.
const MIN_SLEW_COUNT: usize = 10;

/// The gains on one input.
#[derive(Clone, Copy, Default)]
pub(super) struct Gains {
    pub(super) input: usize,
    pub(super) proportional: f64,
    pub(super) integral: f64,
    pub(super) derivative: f64,
    /// Whether the gains apply to the input's low-pass filter.
    pub(super) is_filtered: bool,
    /// The fraction of the regression's rows on which the input changes.
    pub(super) change_fraction: f64,
}

pub(super) struct Estimate {
    pub(super) gains: Vec<Gains>,
    /// The constant part of the integrator's increment.
    pub(super) drift: f64,
    /// That of the rates and the filters; 1 for none.
    pub(super) alpha: f64,
    /// The fraction of the changes' variance that is not explained.
    pub(super) loss: f64,
    /// The same, with only the proportional gains.
    pub(super) stateless_loss: f64,
    /// The largest change of the output, if it is a limit.
    pub(super) slew: Option<f32>,
    /// The rows on which the output is not limited.
    pub(super) unlimited_rows: Vec<usize>,
}

/// `None` if the output of `sample` is limited nearly everywhere.
pub(super) fn estimate_gains(sample: &Sample<'_>) -> Option<Estimate> {
    let get_output = |row: usize| sample.get_action(row)[0];
    let get_change = |row: usize| (get_output(row) - get_output(row - 1)).abs();
    let low = sample.iter_rows(0).map(get_output).reduce(f32::min)?;
    let high = sample.iter_rows(0).map(get_output).reduce(f32::max)?;
    let max_change = sample.iter_rows(1).map(get_change).reduce(f32::max)?;
    let is_max_change = |row: usize| get_change(row) >= 0.999 * max_change;
    let has_slew = max_change < 0.5 * (high - low)
        && sample
            .iter_rows(1)
            .filter(|&row| is_max_change(row))
            .count()
            >= MIN_SLEW_COUNT;
    let is_unlimited = |row: usize| {
        low < get_output(row) && get_output(row) < high && !(has_slew && is_max_change(row))
    };
    // Controllers differ in how they initialize their differences, so the first steps are skipped.
    let rows: Vec<usize> = (sample.iter_rows(3))
        .filter(|&row| is_unlimited(row) && is_unlimited(row - 1))
        .collect();
    if rows.len() < MIN_ROW_COUNT {
        return None;
    }
    let all_rows = Regression::new(sample, rows, 0);
    let inputs = all_rows.select_inputs();
    let term_count = if all_rows.are_rates_confounded(&inputs) {
        2
    } else {
        3
    };
    // While an integral is clamped, the output does not obey the equation.
    let mut regression = all_rows.clone();
    for ratio in OUTLIER_RATIOS {
        regression = all_rows.remove_outliers(&regression.fit_alpha(&inputs, term_count, 8), ratio);
    }
    let Estimate {
        alpha,
        loss: min_loss,
        ..
    } = regression.fit_alpha(&inputs, term_count, 16);
    let penalty =
        MIN_EXPLAINED_FRACTION * regression.rows.len() as f64 + MIN_SIGNIFICANCE * min_loss;
    let mut estimate = regression.fit(&inputs, alpha, term_count, penalty);
    if alpha < 1.0 {
        // An input and its filtered rate span its filter, which is simpler if it suffices alone.
        let to_filtered = |gains: &Gains| Gains {
            is_filtered: gains.derivative != 0.0,
            ..*gains
        };
        let filtered = regression.fit(
            &Vec::from_iter(estimate.gains.iter().map(to_filtered)),
            alpha,
            2,
            penalty,
        );
        if filtered.loss <= 1.05 * estimate.loss + 10.0 * MIN_EXPLAINED_FRACTION {
            estimate = filtered;
        }
    }
    Some(Estimate {
        slew: has_slew.then_some(max_change),
        stateless_loss: regression.fit(&inputs, 1.0, 1, 0.0).loss,
        unlimited_rows: all_rows.rows,
        ..estimate
    })
}

#[derive(Clone)]
struct Regression<'a> {
    sample: &'a Sample<'a>,
    /// In the order of the sample's runs.
    rows: Vec<usize>,
    /// The output's change at each of `rows`.
    changes: Vec<f64>,
}

impl<'a> Regression<'a> {
    /// The targets are the output's changes `lag` steps before `rows`.
    fn new(sample: &'a Sample<'a>, rows: Vec<usize>, lag: usize) -> Self {
        let get_output = |row: usize| f64::from(sample.get_action(row - lag)[0]);
        let changes = rows
            .iter()
            .map(|&row| get_output(row) - get_output(row - 1))
            .collect();
        Self {
            sample,
            rows,
            changes,
        }
    }

    /// Whether the inputs' rates explain an earlier output better than the present one. They are
    /// then the plant's response to the controller, and not what the controller reads.
    fn are_rates_confounded(&self, inputs: &[Gains]) -> bool {
        let loss = self.fit_alpha(inputs, 3, 6).loss;
        let compute_lagged_loss = |lag| {
            Self::new(self.sample, self.rows.clone(), lag)
                .fit(inputs, 1.0, 3, 0.0)
                .loss
        };
        loss > EXACT_LOSS
            && [1, 2]
                .into_iter()
                .any(|lag| compute_lagged_loss(lag) < 0.5 * loss)
    }

    /// The rows whose residual under `estimate` is at most `max_ratio` times the median.
    fn remove_outliers(&self, estimate: &Estimate, max_ratio: f64) -> Self {
        let mut residuals =
            Vec::from_iter(self.changes.iter().map(|change| change - estimate.drift));
        for gains in &estimate.gains {
            let weights = [gains.proportional, gains.integral, gains.derivative];
            for (weight, column) in weights
                .iter()
                .zip(self.compute_columns(gains, estimate.alpha))
            {
                (residuals.iter_mut().zip(column))
                    .for_each(|(residual, value)| *residual -= weight * value);
            }
        }
        // In a coarsely rounded log most rows repeat the previous one, and fit any estimate.
        let mut magnitudes: Vec<f64> = (residuals.iter().zip(&self.changes))
            .filter_map(|(residual, &change)| (change != 0.0).then_some(residual.abs()))
            .collect();
        magnitudes.sort_by(f64::total_cmp);
        let limit = max_ratio
            * magnitudes
                .get(magnitudes.len() / 2)
                .unwrap_or(&f64::INFINITY);
        let rows = (self.rows.iter().zip(residuals))
            .filter_map(|(&row, residual)| (residual.abs() <= limit).then_some(row));
        Some(Self::new(self.sample, rows.collect(), 0))
            .filter(|inliers| inliers.rows.len() >= MIN_ROW_COUNT)
            .unwrap_or_else(|| self.clone())
    }

    /// The fit of all terms, at the best `alpha`.
    fn fit_alpha(&self, inputs: &[Gains], term_count: usize, iteration_count: usize) -> Estimate {
        let fit = |alpha| self.fit(inputs, alpha, term_count, 0.0);
        let alpha = (term_count == 3)
            .then(|| minimize_over_alpha(iteration_count, |alpha| fit(alpha).loss));
        fit(alpha.filter(|&alpha| alpha <= MAX_ALPHA).unwrap_or(1.0))
    }

    fn select_inputs(&self) -> Vec<Gains> {
        let sequences = self.sample.sequences;
        let describe_input = |input: usize| {
            let get_value = |row: usize| f64::from(sequences.get_inputs(row)[input]);
            let changes = Vec::from_iter(
                self.rows
                    .iter()
                    .map(|&row| get_value(row) - get_value(row - 1)),
            );
            let change_count = changes.iter().filter(|&&change| change != 0.0).count();
            let gains = Gains {
                input,
                ..Gains::default()
            };
            // A set point may change only while the output saturates, so rare changes rank first.
            let score = match change_count {
                count if 10 * count < changes.len() => f64::INFINITY,
                _ => dot(&changes, &self.changes).powi(2) / dot(&changes, &changes),
            };
            let first_value = get_value(self.rows[0]);
            (self
                .sample
                .iter_rows(0)
                .any(|row| get_value(row) != first_value))
            .then_some((score, gains))
        };
        let mut inputs: Vec<_> = (0..sequences.input_count)
            .filter_map(describe_input)
            .collect();
        inputs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let stepwise_count = inputs.partition_point(|(score, _)| score.is_infinite());
        let excess_count = inputs.len().saturating_sub(MAX_INPUTS);
        inputs.drain(..excess_count.min(stepwise_count.saturating_sub(MAX_INPUTS / 2)));
        let mut inputs: Vec<Gains> = inputs
            .into_iter()
            .take(MAX_INPUTS)
            .map(|(_, gains)| gains)
            .collect();
        inputs.sort_by_key(|gains| gains.input);
        inputs
    }

    /// At each of the rows: the input's change, its value, and the change of its filtered rate.
    fn compute_columns(&self, gains: &Gains, alpha: f64) -> [Vec<f64>; 3] {
        let get_value = |row| f64::from(self.sample.sequences.get_inputs(row)[gains.input]);
        let input_alpha = if gains.is_filtered { alpha } else { 1.0 };
        let mut columns: [Vec<f64>; 3] = Default::default();
        let mut rows = self.rows.iter().peekable();
        for run in &self.sample.runs {
            let (mut value, mut rate) = (get_value(run.start), 0.0);
            for row in run.clone() {
                let change = input_alpha * (get_value(row) - value);
                let rate_change = alpha * (change - rate);
                (value, rate) = (value + change, rate + rate_change);
                if rows.next_if_eq(&&row).is_some() {
                    for (column, cell) in columns.iter_mut().zip([change, value, rate_change]) {
                        column.push(cell);
                    }
                }
            }
        }
        columns
    }

    /// Fits the first `term_count` of each input's proportional, integral and derivative gains, and
    /// keeps each that lowers the sum of squared standardized errors by `penalty`.
    fn fit(&self, inputs: &[Gains], alpha: f64, term_count: usize, penalty: f64) -> Estimate {
        let mut columns = vec![self.changes.clone()];
        for gains in inputs {
            columns.extend(
                self.compute_columns(gains, alpha)
                    .into_iter()
                    .take(term_count),
            );
        }
        let (matrix, width) = (Matrix::from_all_rows(&columns), columns.len());
        let indices: Vec<u32> = (0..self.rows.len() as u32).collect();
        let design = matrix.build_design_matrix(&indices, &Vec::from_iter(1..width));
        let rows = || {
            (design.chunks_exact(width).zip(&indices))
                .map(|(values, &row)| (values, matrix.standardize(0, matrix.row(row)[0])))
        };
        let weights = fit_least_squares(rows(), width, penalty, usize::MAX);
        let squared_error: f64 = rows()
            .map(|(values, target)| (target - dot(values, &weights)).powi(2))
            .sum();
        let raw_weights = Vec::from_iter(
            (1..width).map(|column| weights[column] * matrix.scales[0] / matrix.scales[column]),
        );
        let build_gains = |(index, gains): (usize, &Gains)| {
            let weights = &raw_weights[index * term_count..][..term_count];
            let changes = &columns[1 + index * term_count];
            let change_count = changes.iter().filter(|&&change| change != 0.0).count();
            Gains {
                proportional: weights[0],
                integral: weights.get(1).copied().unwrap_or(0.0),
                derivative: weights.get(2).copied().unwrap_or(0.0),
                change_fraction: change_count as f64 / changes.len() as f64,
                ..*gains
            }
        };
        Estimate {
            gains: inputs.iter().enumerate().map(build_gains).collect(),
            drift: matrix.means[0] + matrix.scales[0] * weights[0]
                - dot(&raw_weights, &matrix.means[1..]),
            alpha,
            loss: squared_error / self.rows.len() as f64,
            stateless_loss: 1.0,
            slew: None,
            unlimited_rows: Vec::new(),
        }
    }
}
