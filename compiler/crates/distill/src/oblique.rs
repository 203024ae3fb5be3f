//! Weighted sums that separate the rows of positive gain from those of negative gain.

use treeforge_policy::algebra::{SymmetricMatrix, dot};
use treeforge_policy::{Condition, Term};

use super::examples::{TrainingProblem, take_sample};
use super::screening::MAX_DENSE_INPUTS;
use super::split::{SplitCandidate, SplitCriterion};

/// A direction is fitted on at most this many rows.
const FITTED_ROWS: usize = 1024;
/// The numbers of terms that are tried, in addition to all inputs.
const TERM_COUNTS: [usize; 7] = [2, 3, 4, 6, 8, 12, 16];

impl TrainingProblem<'_> {
    /// The best condition for `criterion` along a direction that logistic regression finds for the
    /// `gains`. The complexity penalty chooses the number of terms.
    pub(super) fn find_oblique_split(
        &self,
        criterion: &SplitCriterion<'_>,
        gains: &[f32],
        rows: &[u32],
    ) -> Option<SplitCandidate> {
        let inputs = &self.examples.inputs;
        let sampled_rows = take_sample(rows, FITTED_ROWS);
        if sampled_rows.is_empty() {
            return None;
        }
        let mut kept: Vec<usize> = (0..inputs.width()).collect();
        let mut weights = vec![0.0_f64; kept.len() + 1];
        let mut candidates = Vec::new();
        let mut counts = vec![inputs.width(), self.max_terms];
        counts.extend(TERM_COUNTS);
        counts.retain(|&count| count <= inputs.width());
        counts.sort_unstable();
        counts.dedup();
        for count in counts.into_iter().rev() {
            let mut strongest: Vec<usize> = (0..kept.len()).collect();
            strongest.sort_by(|&a, &b| weights[b + 1].abs().total_cmp(&weights[a + 1].abs()));
            strongest.truncate(count);
            strongest.sort_unstable();
            kept = strongest.iter().map(|&index| kept[index]).collect();
            weights = fit_logistic_regression(
                &inputs.build_design_matrix(sampled_rows, &kept),
                gains,
                sampled_rows,
            );
            candidates.extend(
                self.unstandardize_terms(&kept, &weights[1..])
                    .filter(|terms| terms.len() <= self.max_terms)
                    .and_then(|terms| criterion.find_best_threshold(inputs, sampled_rows, terms)),
            );
        }
        let best =
            self.select_best_candidate(candidates, rows.len() as f64 / sampled_rows.len() as f64)?;
        criterion.find_best_threshold(inputs, rows, best.condition.terms)
    }

    /// Refits the weights of a condition on the rows nearest to its boundary, which alone determine
    /// its orientation: on one in `divisor` of the `rows`.
    pub(super) fn refit_near_boundary(
        &self,
        condition: &Condition,
        gains: &[f32],
        rows: &[u32],
        divisor: usize,
    ) -> Option<SplitCandidate> {
        let inputs = &self.examples.inputs;
        let gap = |row: u32| (condition.compute_sum(inputs.row(row)) - condition.threshold).abs();
        let mut gaps: Vec<f32> = take_sample(rows, FITTED_ROWS)
            .iter()
            .map(|&row| gap(row))
            .collect();
        let rank = gaps.len() / divisor;
        if condition.terms.len() < 2 || rows.len() < 20 * divisor {
            return None;
        }
        let max_gap = *gaps.select_nth_unstable_by(rank, f32::total_cmp).1;
        let nearest_rows: Vec<u32> = rows
            .iter()
            .copied()
            .filter(|&row| gap(row) <= max_gap)
            .take(2 * FITTED_ROWS)
            .collect();
        let kept: Vec<usize> = condition.terms.iter().map(|term| term.input).collect();
        let weights = fit_logistic_regression(
            &inputs.build_design_matrix(&nearest_rows, &kept),
            gains,
            &nearest_rows,
        );
        SplitCriterion::Gain(gains).find_best_threshold(
            inputs,
            rows,
            self.unstandardize_terms(&kept, &weights[1..])?,
        )
    }

    /// Converts `weights` on standardized inputs to terms on the raw inputs; the strongest has
    /// weight 1.
    pub(super) fn unstandardize_terms(&self, kept: &[usize], weights: &[f64]) -> Option<Vec<Term>> {
        let get_raw_weight =
            |index: usize| weights[index] / self.examples.inputs.scales[kept[index]];
        let strongest =
            (0..kept.len()).max_by(|&a, &b| weights[a].abs().total_cmp(&weights[b].abs()))?;
        let terms = (0..kept.len()).map(|index| Term {
            weight: (get_raw_weight(index) / get_raw_weight(strongest)) as f32,
            input: kept[index],
        });
        Some(
            terms
                .filter(|term| term.weight.is_normal())
                .collect::<Vec<_>>(),
        )
        .filter(|terms| !terms.is_empty())
    }
}

/// Logistic regression by Newton's method: a row's class is the sign of its gain, and its weight
/// the magnitude.
fn fit_logistic_regression(design: &[f64], gains: &[f32], rows: &[u32]) -> Vec<f64> {
    const MAX_ITERATIONS: usize = 9;
    let width = design.len() / rows.len().max(1);
    // Keeps the weights finite if the classes are linearly separable.
    let ridge = 1e-9
        * rows
            .iter()
            .map(|&row| f64::from(gains[row as usize].abs()))
            .sum::<f64>();
    let mut weights = vec![0.0; width];
    for _ in 0..MAX_ITERATIONS {
        let mut curvatures = Vec::with_capacity(rows.len());
        let mut descent: Vec<f64> = weights.iter().map(|weight| -ridge * weight).collect();
        for (values, &row) in design.chunks_exact(width).zip(rows) {
            let gain = f64::from(gains[row as usize]);
            let margin = dot(values, &weights) * gain.signum();
            // The gradient of a row with a large margin is negligible.
            if margin > 12.0 {
                continue;
            }
            let error_probability = 1.0 / (1.0 + f64::from(libm::expf(margin as f32)));
            descent
                .iter_mut()
                .zip(values)
                .for_each(|(slope, value)| *slope += gain * error_probability * value);
            curvatures.push((
                values,
                gain.abs() * error_probability * (1.0 - error_probability).max(0.01),
            ));
        }
        let step = if width <= MAX_DENSE_INPUTS + 1 {
            solve_directly(&curvatures, ridge, &descent)
        } else {
            solve_by_conjugate_gradients(&curvatures, ridge, &descent)
        };
        weights
            .iter_mut()
            .zip(&step)
            .for_each(|(weight, step)| *weight += step);
        if dot(&step, &step) <= 1e-4 * dot(&weights, &weights) {
            break;
        }
    }
    weights
}

/// Solves `H x = right_hand_side`, where `H` is `ridge` times the identity plus the weighted outer product of
/// each of the `rows`.
fn solve_directly(rows: &[(&[f64], f64)], ridge: f64, right_hand_side: &[f64]) -> Vec<f64> {
    let mut hessian = SymmetricMatrix::zero(right_hand_side.len());
    (0..right_hand_side.len()).for_each(|index| hessian.add_to_diagonal(index, ridge));
    (rows.iter()).for_each(|&(values, weight)| hessian.add_outer_product(values, weight));
    hessian.solve(right_hand_side)
}

/// The same, approximately and without forming `H`, so the time is linear in the columns.
fn solve_by_conjugate_gradients(
    rows: &[(&[f64], f64)],
    ridge: f64,
    right_hand_side: &[f64],
) -> Vec<f64> {
    const MAX_ITERATIONS: usize = 12;
    /// Of the squared residual, relative to the first.
    const TOLERANCE: f64 = 0.01;
    let add_scaled = |sums: &mut [f64], factor: f64, values: &[f64]| {
        (sums.iter_mut().zip(values)).for_each(|(sum, value)| *sum += factor * value);
    };
    let mut solution = vec![0.0; right_hand_side.len()];
    let (mut residual, mut direction) = (right_hand_side.to_vec(), right_hand_side.to_vec());
    let mut squared_norm = dot(right_hand_side, right_hand_side);
    let target = TOLERANCE * squared_norm;
    for _ in 0..MAX_ITERATIONS {
        let mut product: Vec<f64> = direction.iter().map(|value| ridge * value).collect();
        for &(values, weight) in rows {
            add_scaled(&mut product, weight * dot(values, &direction), values);
        }
        let length = squared_norm / dot(&direction, &product);
        if !length.is_finite() {
            break;
        }
        add_scaled(&mut solution, length, &direction);
        add_scaled(&mut residual, -length, &product);
        let previous_norm = std::mem::replace(&mut squared_norm, dot(&residual, &residual));
        if squared_norm <= target {
            break;
        }
        let previous_direction = std::mem::replace(&mut direction, residual.clone());
        add_scaled(
            &mut direction,
            squared_norm / previous_norm,
            &previous_direction,
        );
    }
    solution
}
