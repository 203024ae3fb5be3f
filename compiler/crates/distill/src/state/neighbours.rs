//! A nearest-neighbour model of the decisions, which has no state and no limit on its size.
//!
//! In closed loop, the change of an input reveals the previous action. So `let` lines can beat a
//! small tree even on the log of a stateless controller, and would then control badly. They do not
//! beat this model there.

use rayon::prelude::*;
use treeforge_policy::Policy;
use treeforge_policy::algebra::SymmetricMatrix;

use super::MAX_LOSS_RATIO;
use super::sequences::{Sample, Sequences, Set};

const REFERENCE_ROWS: usize = 50_000;
const OUTPUT_QUERY_COUNT: usize = 300;
/// Few actions are wrong, so their loss needs more rows.
const ACTION_QUERY_COUNT: usize = 3000;
/// Bounds the reference rows times the queries times the inputs.
const MAX_OPERATION_COUNT: usize = 300_000_000;
/// With more inputs, outputs are those of the nearest row, and not a local linear fit.
const MAX_FITTED_INPUTS: usize = 16;

/// Whether `policy` is clearly more accurate on `validation` than the nearest training rows are.
pub(super) fn is_outperformed(
    sequences: &Sequences,
    policy: &Policy,
    validation: &Sample<'_>,
) -> bool {
    let is_discrete = sequences.output_scales.is_empty();
    let query_count = if is_discrete {
        ACTION_QUERY_COUNT
    } else {
        OUTPUT_QUERY_COUNT
    };
    let mut queries = Vec::new();
    validation.run_freely(policy, |row, action| {
        queries.push((row, validation.compute_row_loss(row, action)))
    });
    let stride = queries.len().div_ceil(query_count).max(1);
    let row_count = REFERENCE_ROWS.min(MAX_OPERATION_COUNT / (query_count * sequences.input_count));
    let rows: Vec<usize> = sequences
        .select(&[Set::Training], row_count)
        .iter_rows(0)
        .collect();
    let losses: Vec<(f64, f64)> = (queries.par_iter().step_by(stride))
        .map(|&(row, loss)| {
            (
                loss,
                validation.compute_row_loss(row, &predict_action(sequences, &rows, row)),
            )
        })
        .collect();
    // Rows are counted, since a few extrapolations would dominate the sum of squares.
    let win_count = losses
        .iter()
        .filter(|(loss, reference)| loss < reference)
        .count();
    let defeat_count = losses
        .iter()
        .filter(|(loss, reference)| loss > reference)
        .count();
    defeat_count as f64 <= MAX_LOSS_RATIO * win_count as f64 && win_count > 0
}

/// The action of the row nearest to `query` among `rows`, or a linear fit to the nearest outputs.
fn predict_action(sequences: &Sequences, rows: &[usize], query: usize) -> Vec<f32> {
    let centre = sequences.get_inputs(query);
    let factors: Vec<f32> = sequences
        .input_scales
        .iter()
        .map(|scale| scale.recip() as f32)
        .collect();
    let iter_offsets = |row: usize| {
        (sequences.get_inputs(row).iter().zip(centre).zip(&factors))
            .map(|((value, centre), factor)| (value - centre) * factor)
    };
    let mut distances: Vec<(f32, usize)> = (rows.iter())
        .map(|&row| (iter_offsets(row).map(|offset| offset * offset).sum(), row))
        .collect();
    let width = sequences.input_count + 1;
    let is_fitted = !sequences.output_scales.is_empty() && width <= MAX_FITTED_INPUTS + 1;
    let count = if is_fitted {
        (5 * width).min(rows.len())
    } else {
        1
    };
    distances.select_nth_unstable_by(count - 1, |a, b| a.0.total_cmp(&b.0));
    if !is_fitted {
        return sequences.get_action(distances[0].1).to_vec();
    }
    let mut products = SymmetricMatrix::zero(width);
    let mut right_hand_sides = vec![vec![0.0; width]; sequences.output_scales.len()];
    for &(_, row) in &distances[..count] {
        let values: Vec<f64> = std::iter::once(1.0)
            .chain(iter_offsets(row).map(f64::from))
            .collect();
        products.add_outer_product(&values, 1.0);
        for (sums, &output) in right_hand_sides.iter_mut().zip(sequences.get_action(row)) {
            (sums.iter_mut().zip(&values))
                .for_each(|(sum, value)| *sum += value * f64::from(output));
        }
    }
    (right_hand_sides.iter())
        .map(|right| products.clone().solve(right)[0] as f32)
        .collect()
}
