//! Reduces a wide regression to the relevant columns, in time linear in their number.

use treeforge_policy::algebra::{SymmetricMatrix, dot};

/// Up to this many inputs, regressions use all of them and solve their normal equations.
pub(super) const MAX_DENSE_INPUTS: usize = 32;
/// The maximum number of inputs that screening keeps.
const MAX_KEPT_INPUTS: usize = 64;
/// The number of inputs that each iteration adds.
const BATCH_SIZE: usize = 8;

/// Orthogonal matching pursuit: adds the columns of `design` that correlate most with the residual
/// of the `targets`, until a batch reduces the error by less than `penalty` per column plus what
/// sampling noise would.
///
/// `design` has `width` columns, of which the first is the constant. Returns the sorted indices of
/// inputs, which do not count the constant, and the reduction in squared error that the best of
/// that many inputs achieves through sampling noise.
pub(super) fn screen_inputs(
    design: &[f64],
    width: usize,
    targets: &[f64],
    penalty: f64,
) -> (Vec<usize>, f64) {
    let rows = || design.chunks_exact(width);
    let row_count = targets.len().max(1) as f64;
    let (mut sums, mut squares) = (vec![0.0; width], vec![0.0; width]);
    for values in rows() {
        for ((sum, square), value) in sums.iter_mut().zip(&mut squares).zip(values) {
            (*sum, *square) = (*sum + value, *square + value * value);
        }
    }
    let mut kept = vec![0];
    let mut residuals = compute_residuals(design, width, targets, &kept);
    let mut noise_gain = 0.0;
    while kept.len() <= MAX_KEPT_INPUTS && kept.len() < targets.len() / 2 {
        let mut covariances = vec![0.0; width];
        for (values, residual) in rows().zip(&residuals) {
            (covariances.iter_mut().zip(values)).for_each(|(sum, value)| *sum += value * residual);
        }
        let score = |column: usize| {
            let variation = squares[column] - sums[column].powi(2) / row_count;
            if variation > 1e-12 {
                covariances[column].powi(2) / variation
            } else {
                0.0
            }
        };
        let mut batch: Vec<usize> = (1..width).filter(|column| !kept.contains(column)).collect();
        batch.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        kept.extend(batch.iter().take(BATCH_SIZE));
        let error_before = dot(&residuals, &residuals);
        residuals = compute_residuals(design, width, targets, &kept);
        let error = dot(&residuals, &residuals);
        noise_gain = 2.0 * libm::log(width as f64) * error / row_count;
        if error_before - error <= BATCH_SIZE as f64 * (penalty + noise_gain) {
            break;
        }
    }
    kept.sort_unstable();
    (
        kept[1..].iter().map(|column| column - 1).collect(),
        noise_gain,
    )
}

/// The residuals of `targets` after least squares on these `columns` of `design`.
fn compute_residuals(design: &[f64], width: usize, targets: &[f64], columns: &[usize]) -> Vec<f64> {
    let selected_design: Vec<f64> = (design.chunks_exact(width))
        .flat_map(|values| columns.iter().map(|&column| values[column]))
        .collect();
    let rows = || selected_design.chunks_exact(columns.len()).zip(targets);
    let mut products = SymmetricMatrix::zero(columns.len());
    let mut right_hand_side = vec![0.0; columns.len()];
    for (values, target) in rows() {
        products.add_outer_product(values, 1.0);
        (right_hand_side.iter_mut().zip(values)).for_each(|(sum, value)| *sum += value * target);
    }
    let weights = products.solve(&right_hand_side);
    rows()
        .map(|(values, target)| target - dot(values, &weights))
        .collect()
}
