//! The best threshold along a direction, and the best axis-aligned splits.

use treeforge_policy::{Comparison, Condition, Term};

use super::examples::{Matrix, TrainingProblem, take_sample};

/// Inputs are compared on this many rows, before the best few are evaluated on all.
const SCREENED_ROWS: usize = 2048;

/// The objective that a split maximizes. Slices are indexed by row.
pub(super) enum SplitCriterion<'a> {
    /// The decrease in Gini impurity, for each row's action and the number of actions.
    Purity(&'a [u32], usize),
    /// The decrease in the squared error of these values around their mean.
    Variance(&'a [f32]),
    /// The sum of these gains over the rows on which the condition holds.
    Gain(&'a [f32]),
}

/// A condition, and its value under a criterion.
#[derive(Clone)]
pub(super) struct SplitCandidate {
    pub(super) condition: Condition,
    pub(super) gain: f64,
}

/// A row's weighted sum, and its index.
type ProjectedRow = (f32, u32);

impl SplitCriterion<'_> {
    /// The best condition on these `terms`; `None` if their sum is the same on all `rows`.
    pub(super) fn find_best_threshold(
        &self,
        inputs: &Matrix,
        rows: &[u32],
        terms: Vec<Term>,
    ) -> Option<SplitCandidate> {
        let mut condition = Condition {
            terms,
            comparison: Comparison::Less,
            threshold: 0.0,
        };
        let mut projected: Vec<ProjectedRow> = rows
            .iter()
            .map(|&row| (condition.compute_sum(inputs.row(row)), row))
            .collect();
        if !projected.iter().all(|(sum, _)| sum.is_finite()) {
            return None;
        }
        projected.sort_unstable_by_key(|&(sum, _)| {
            let bits = sum.to_bits() as i32;
            bits ^ ((bits >> 31) as u32 >> 1) as i32
        });
        let count = rows.len() as f64;
        let sum_values = |values: &[f32], projected: &[ProjectedRow]| {
            projected
                .iter()
                .map(|&(_, row)| f64::from(values[row as usize]))
                .sum::<f64>()
        };
        let (below, gain) = match *self {
            Self::Purity(choices, actions) => {
                let mut counts = vec![[0.0_f64; 2]; actions];
                rows.iter()
                    .for_each(|&row| counts[choices[row as usize] as usize][1] += 1.0);
                let total: f64 = counts.iter().map(|[_, above]| above * above).sum();
                let mut squares = [0.0, total];
                sweep_thresholds(&projected, |row, moved_count| {
                    let [below, above] = &mut counts[choices[row] as usize];
                    squares = [
                        squares[0] + 2.0 * *below + 1.0,
                        squares[1] - 2.0 * *above + 1.0,
                    ];
                    (*below, *above) = (*below + 1.0, *above - 1.0);
                    squares[0] / moved_count + squares[1] / (count - moved_count) - total / count
                })
            }
            Self::Variance(values) => {
                let (total, mut below) = (sum_values(values, &projected), 0.0);
                sweep_thresholds(&projected, |row, moved_count| {
                    below += f64::from(values[row]);
                    below * below / moved_count + (total - below).powi(2) / (count - moved_count)
                        - total * total / count
                })
            }
            Self::Gain(gains) => {
                let (total, mut below) = (sum_values(gains, &projected), 0.0);
                let best = sweep_thresholds(&projected, |row, _| {
                    below += f64::from(gains[row]);
                    below.max(total - below)
                })?;
                if 2.0 * sum_values(gains, &projected[..best.0]) < total {
                    condition.comparison = Comparison::GreaterOrEqual;
                }
                Some(best)
            }
        }?;
        condition.threshold = choose_threshold(projected[below - 1].0, projected[below].0);
        Some(SplitCandidate { condition, gain })
    }

    /// Up to `max_count` of the best conditions on one input each, the best first.
    pub(super) fn find_axis_aligned_splits(
        &self,
        inputs: &Matrix,
        rows: &[u32],
        max_count: usize,
    ) -> Vec<SplitCandidate> {
        let rank_inputs = |rows: &[u32], input_indices: &mut dyn Iterator<Item = usize>| {
            let mut candidates: Vec<SplitCandidate> = input_indices
                .filter_map(|input| {
                    self.find_best_threshold(inputs, rows, vec![Term { weight: 1.0, input }])
                })
                .collect();
            candidates.sort_by(|a, b| b.gain.total_cmp(&a.gain));
            candidates.truncate(max_count);
            candidates
        };
        let screened = rank_inputs(take_sample(rows, SCREENED_ROWS), &mut (0..inputs.width()));
        if rows.len() <= SCREENED_ROWS {
            return screened;
        }
        rank_inputs(
            rows,
            &mut screened
                .iter()
                .map(|candidate| candidate.condition.terms[0].input),
        )
    }
}

impl TrainingProblem<'_> {
    /// The candidate with the highest gain minus complexity penalty; the first at a tie. `scale`
    /// multiplies a gain that was measured on a sample.
    pub(super) fn select_best_candidate(
        &self,
        candidates: impl IntoIterator<Item = SplitCandidate>,
        scale: f64,
    ) -> Option<SplitCandidate> {
        let penalized_gain = |candidate: &SplitCandidate| {
            candidate.gain * scale - self.compute_penalty(&candidate.condition)
        };
        candidates
            .into_iter()
            .min_by(|a, b| penalized_gain(b).total_cmp(&penalized_gain(a)))
    }
}

/// Moves the rows across the threshold one by one. Returns the number moved and the gain at the
/// maximum.
#[inline]
fn sweep_thresholds(
    projected: &[ProjectedRow],
    mut compute_gain: impl FnMut(usize, f64) -> f64,
) -> Option<(usize, f64)> {
    let mut best = (0, f64::NEG_INFINITY);
    for (pair, moved_count) in projected.windows(2).zip(1..) {
        let gain = compute_gain(pair[0].1 as usize, moved_count as f64);
        if gain > best.1 && pair[0].0 < pair[1].0 {
            best = (moved_count, gain);
        }
    }
    (best.0 > 0).then_some(best)
}

/// A number with few digits above `low` and not above `high`, away from both if the gap allows.
fn choose_threshold(low: f32, high: f32) -> f32 {
    let (midpoint, max_offset) = (
        f64::from(low).midpoint(high.into()),
        0.45 * (f64::from(high) - f64::from(low)),
    );
    let is_central =
        |value: &f32| (f64::from(*value) - midpoint).abs() <= max_offset && low < *value;
    std::iter::once(0.0)
        .chain((1..=8).map(|digits| round_to_digits(midpoint as f32, digits)))
        .find(is_central)
        .unwrap_or(high)
}

/// Rounds `value` to this many significant `digits`.
pub(super) fn round_to_digits(value: f32, digits: usize) -> f32 {
    format!("{value:.*e}", digits - 1)
        .parse()
        .ok()
        .filter(|rounded_value: &f32| rounded_value.is_finite())
        .unwrap_or(value)
}
