//! Minimizes a function of one variable.

/// The argument with the lowest loss: the best of the ascending `grid`, refined between its
/// neighbours by golden-section search.
pub(super) fn minimize_on_grid(
    grid: &[f64],
    iteration_count: usize,
    compute_loss: impl Fn(f64) -> f64,
) -> f64 {
    const GOLDEN_FRACTION: f64 = 0.381_966;
    // Of equal losses, the largest argument wins.
    let (index, mut min_loss) = (grid.iter().copied().map(&compute_loss).enumerate().rev())
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .unwrap_or_default();
    let [mut low, mut best, mut high] =
        [index.max(1) - 1, index, (index + 1).min(grid.len() - 1)].map(|index| grid[index]);
    for _ in 0..iteration_count {
        let far_end = if high - best > best - low { high } else { low };
        let trial = best + GOLDEN_FRACTION * (far_end - best);
        let loss = compute_loss(trial);
        let new_end = if loss < min_loss {
            min_loss = loss;
            std::mem::replace(&mut best, trial)
        } else {
            trial
        };
        *(if new_end < best { &mut low } else { &mut high }) = new_end;
    }
    best
}

/// The same for a filter's `alpha`, on a logarithmic scale.
pub(super) fn minimize_over_alpha(
    iteration_count: usize,
    compute_loss: impl Fn(f64) -> f64,
) -> f64 {
    let grid = [0.003, 0.01, 0.03, 0.06, 0.12, 0.25, 0.45, 0.7, 1.0].map(libm::log);
    libm::exp(minimize_on_grid(&grid, iteration_count, |logarithm| {
        compute_loss(libm::exp(logarithm))
    }))
}
