//! The best leaf for some rows: the most frequent action, or clamped linear outputs.

use treeforge_policy::algebra::{SymmetricMatrix, dot};
use treeforge_policy::{Addend, Leaf, Range, Sum, Term, Tree};

use super::examples::{Decisions, Matrix, TrainingProblem, take_sample};
use super::screening::{MAX_DENSE_INPUTS, screen_inputs};

/// Linear outputs are fitted on at most this many rows.
const FITTED_ROWS: usize = 4096;
/// Above the term limit, the removal of each of this many weakest terms is tried.
const MAX_ELIMINATION_CANDIDATES: usize = 12;

impl TrainingProblem<'_> {
    pub(super) fn fit_leaf(&self, rows: &[u32]) -> Tree {
        match &self.examples.decisions {
            Decisions::Actions(choices, count) => Tree::action(
                sort_actions_by_frequency(choices, *count, rows)
                    .first()
                    .copied()
                    .unwrap_or(0),
            ),
            Decisions::Outputs(logged, outputs) => {
                let sampled_rows = take_sample(rows, FITTED_ROWS);
                let inputs = &self.examples.inputs;
                let width = inputs.width() + 1;
                let design = inputs
                    .build_design_matrix(sampled_rows, &(0..inputs.width()).collect::<Vec<_>>());
                let penalty =
                    0.1 * self.loss_unit * sampled_rows.len() as f64 / rows.len().max(1) as f64;
                let sums = outputs.iter().enumerate().map(|(index, output)| {
                    let output = CensoredTargets::new(logged, index, output.range, sampled_rows);
                    let weights = if inputs.width() <= MAX_DENSE_INPUTS {
                        output.fit(&design, width, penalty, self.max_terms)
                    } else {
                        let (kept, noise_gain) =
                            screen_inputs(&design, width, &output.targets, penalty);
                        let fitted = output.fit(
                            &inputs.build_design_matrix(sampled_rows, &kept),
                            kept.len() + 1,
                            penalty + noise_gain,
                            self.max_terms,
                        );
                        let mut weights = vec![0.0; width];
                        weights[0] = fitted[0];
                        std::iter::zip(kept, &fitted[1..])
                            .for_each(|(input, &weight)| weights[input + 1] = weight);
                        weights
                    };
                    self.unstandardize_sum(&weights, logged.means[index], logged.scales[index])
                });
                Tree::Leaf(Leaf::Outputs(sums.collect()))
            }
        }
    }

    /// Converts `weights` between standardized variables to a sum on the raw inputs.
    pub(super) fn unstandardize_sum(&self, weights: &[f64], mean: f64, scale: f64) -> Sum {
        let inputs = &self.examples.inputs;
        let terms: Vec<Term> = (weights[1..].iter().enumerate())
            .map(|(input, weight)| Term {
                weight: (weight * scale / inputs.scales[input]) as f32,
                input,
            })
            .filter(|term| term.weight.is_normal())
            .take(treeforge_policy::MAX_INPUTS - 1)
            .collect();
        let sum_at_means: f64 = terms
            .iter()
            .map(|term| f64::from(term.weight) * inputs.means[term.input])
            .sum();
        let constant = match mean + scale * weights[0] - sum_at_means {
            // The rounding error of a leaf whose rows are all 0.
            constant if constant.abs() < 1e-10 * mean.abs() => 0.0,
            constant => (constant as f32).clamp(f32::MIN, f32::MAX),
        };
        Sum(std::iter::once(Addend::Constant(constant))
            .chain(terms.into_iter().map(Addend::Term))
            .collect())
    }
}

/// The actions that occur in `rows`, the most frequent first.
pub(super) fn sort_actions_by_frequency(
    choices: &[u32],
    actions: usize,
    rows: &[u32],
) -> Vec<usize> {
    let mut counts = vec![0_usize; actions];
    rows.iter()
        .for_each(|&row| counts[choices[row as usize] as usize] += 1);
    let mut present: Vec<usize> = (0..actions).filter(|&action| counts[action] > 0).collect();
    present.sort_by_key(|&action| std::cmp::Reverse(counts[action]));
    present
}

/// One logged output and its limits, standardized.
struct CensoredTargets {
    targets: Vec<f64>,
    low: f64,
    high: f64,
}

impl CensoredTargets {
    fn new(logged: &Matrix, index: usize, range: Range, rows: &[u32]) -> Self {
        Self {
            targets: rows
                .iter()
                .map(|&row| logged.standardize(index, logged.row(row)[index]))
                .collect(),
            low: logged.standardize(index, range.low),
            high: logged.standardize(index, range.high),
        }
    }

    /// Censored least squares: a row at a limit shows only that the sum lies beyond it, so it is
    /// included only while the sum does not.
    fn fit(&self, design: &[f64], width: usize, penalty: f64, max_terms: usize) -> Vec<f64> {
        const MAX_ITERATIONS: usize = 4;
        let rows = || design.chunks_exact(width).zip(self.targets.iter().copied());
        let is_unclamped = |target: f64| self.low < target && target < self.high;
        let unclamped_count = self
            .targets
            .iter()
            .filter(|&&target| is_unclamped(target))
            .count();
        let mut weights = fit_least_squares(
            rows().filter(|&(_, target)| unclamped_count < 4 * width || is_unclamped(target)),
            width,
            penalty,
            max_terms,
        );
        let cost = |weights: &[f64]| {
            let errors = rows()
                .map(|(values, target)| dot(values, weights).max(self.low).min(self.high) - target);
            errors.map(|error| error * error).sum::<f64>()
                + penalty * weights[1..].iter().filter(|&&weight| weight != 0.0).count() as f64
        };
        for _ in 0..if unclamped_count == self.targets.len() {
            0
        } else {
            MAX_ITERATIONS
        } {
            let is_active = |&(values, target): &(&[f64], f64)| {
                let sum = dot(values, &weights);
                !(target <= self.low && sum < target || target >= self.high && sum > target)
            };
            let next = fit_least_squares(rows().filter(is_active), width, penalty, max_terms);
            if cost(&next) >= cost(&weights) {
                break;
            }
            weights = next;
        }
        weights
    }
}

/// A term is kept only if it reduces the squared error by `penalty`, plus what sampling noise
/// would. At most `max_terms` are kept, beside the constant.
pub(super) fn fit_least_squares<'a>(
    rows: impl Iterator<Item = (&'a [f64], f64)>,
    width: usize,
    penalty: f64,
    max_terms: usize,
) -> Vec<f64> {
    let mut products = SymmetricMatrix::zero(width);
    let mut right_hand_side = vec![0.0; width];
    let (mut squares, mut count) = (0.0, 0.0_f64);
    for (values, target) in rows {
        products.add_outer_product(values, 1.0);
        right_hand_side
            .iter_mut()
            .zip(values)
            .for_each(|(sum, value)| *sum += value * target);
        (squares, count) = (squares + target * target, count + 1.0);
    }
    let solve = |kept: &[usize]| {
        let mut weights = vec![0.0; width];
        let solution = products.extract_submatrix(kept).solve(
            &kept
                .iter()
                .map(|&index| right_hand_side[index])
                .collect::<Vec<_>>(),
        );
        kept.iter()
            .zip(solution)
            .for_each(|(&index, weight)| weights[index] = weight);
        (squares - dot(&weights, &right_hand_side), weights)
    };
    let mut kept: Vec<usize> = (0..width).collect();
    let (mut error, mut weights) = solve(&kept);
    let penalty = penalty + 4.0 * error / (count - width as f64).max(1.0);
    let mut weakest_first: Vec<usize> = (1..width).collect();
    weakest_first.sort_by(|&a, &b| weights[a].abs().total_cmp(&weights[b].abs()));
    let remove = |kept: &[usize], dropped: usize| {
        Vec::from_iter(kept.iter().copied().filter(|&index| index != dropped))
    };
    for &dropped in &weakest_first {
        let reduced = remove(&kept, dropped);
        let (next_error, next_weights) = solve(&reduced);
        if next_error <= error + penalty || kept.len() as f64 > count / 2.0 {
            (kept, error, weights) = (reduced, next_error, next_weights);
        }
    }
    // Backward elimination keeps two inputs that matter only as a difference.
    while kept.len() - 1 > max_terms {
        weakest_first.retain(|index| kept.contains(index));
        let variants = (weakest_first.iter().take(MAX_ELIMINATION_CANDIDATES)).map(|&dropped| {
            let reduced = remove(&kept, dropped);
            (solve(&reduced), reduced)
        });
        let Some(best) = variants.min_by(|a, b| a.0.0.total_cmp(&b.0.0)) else {
            break;
        };
        ((_, weights), kept) = best;
    }
    weights
}
