//! The maximum margin of a point inside a set of half-spaces: a linear program, solved by the
//! simplex method.

use std::collections::{BTreeMap, BTreeSet};

/// Tableau entries below this are rounding error.
const PIVOT_TOLERANCE: f64 = 1e-11;

/// The points whose weighted sum is at most `bound`. Coordinates are in steps, and the weights are
/// scaled so that rounding every coordinate to an integer changes the sum by at most 1.
#[derive(Clone, Debug)]
pub(super) struct HalfSpace {
    weights: BTreeMap<usize, f64>,
    /// Infinite if there are no weights.
    pub(super) bound: f64,
}

impl HalfSpace {
    /// The points on which `holds(sum, threshold)`, for a comparison `holds` and the sum of `terms`.
    pub(super) fn new(
        terms: impl Iterator<Item = (usize, f64)>,
        threshold: f64,
        holds: impl Fn(f64, f64) -> bool,
    ) -> Self {
        let mut weights = BTreeMap::new();
        for (input, weight) in terms {
            *weights.entry(input).or_insert(0.0) += weight;
        }
        weights.retain(|_, weight| *weight != 0.0);
        if weights.is_empty() {
            let sign = if holds(0.0, threshold) { 1.0 } else { -1.0 };
            let bound = sign * f64::INFINITY;
            return Self { weights, bound };
        }
        let sign = if holds(0.0, 1.0) { 1.0 } else { -1.0 };
        let divisor = sign * weights.values().map(|weight| weight.abs()).sum::<f64>() / 2.0;
        weights.values_mut().for_each(|weight| *weight /= divisor);
        let bound = threshold / divisor;
        Self { weights, bound }
    }

    /// The inputs that the sum depends on.
    pub(super) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.weights.keys().copied()
    }
}

/// The maximum margin, up to 1, by which some point lies inside all `half_spaces`. Each coordinate
/// stays within `get_bounds(input)`, whose ends may be infinite.
///
/// The margin is negative if there is no such point. If it is 1, there is one on integers.
pub(super) fn maximize_margin(
    half_spaces: &[HalfSpace],
    get_bounds: impl Fn(usize) -> [f64; 2],
) -> f64 {
    let get_start = |input: usize| {
        let [low, high] = get_bounds(input);
        0.0_f64.max(low).min(high)
    };
    let compute_slack = |half_space: &HalfSpace| {
        let terms = half_space.weights.iter();
        half_space.bound - (terms.map(|(&input, weight)| weight * get_start(input))).sum::<f64>()
    };
    let start_margin = half_spaces.iter().map(compute_slack).fold(1.0, f64::min);
    if start_margin == 1.0 || start_margin.is_infinite() {
        return start_margin;
    }

    // The variables are the gain in margin, then each input's move down and up from the start. All
    // are 0 at first, which is feasible. A row ends with its right-hand side.
    let inputs: BTreeSet<usize> = half_spaces.iter().flat_map(HalfSpace::inputs).collect();
    let column_count = 1 + 2 * inputs.len();
    let build_upper_bound = |column: usize, bound: f64| {
        let mut row = vec![0.0; column_count + 1];
        (row[column], row[column_count]) = (1.0, bound);
        row
    };
    let mut rows = vec![build_upper_bound(0, 1.0 - start_margin)];
    for half_space in half_spaces {
        let mut row = build_upper_bound(0, compute_slack(half_space) - start_margin);
        for (index, input) in inputs.iter().enumerate() {
            let weight = half_space.weights.get(input).copied().unwrap_or(0.0);
            (row[1 + 2 * index], row[2 + 2 * index]) = (-weight, weight);
        }
        rows.push(row);
    }
    for (index, &input) in inputs.iter().enumerate() {
        let ([low, high], start) = (get_bounds(input), get_start(input));
        rows.push(build_upper_bound(1 + 2 * index, start - low));
        rows.push(build_upper_bound(2 + 2 * index, high - start));
    }
    rows.retain(|row| row[column_count].is_finite());
    1.0 - minimize_first_slack(rows)
}

/// The minimum slack of the first of `rows`, each of which states
/// `coefficients * variables <= last` for non-negative variables.
fn minimize_first_slack(mut rows: Vec<Vec<f64>>) -> f64 {
    let last = rows[0].len() - 1;
    let mut column_ids: Vec<usize> = (0..last).collect();
    let mut row_ids: Vec<usize> = (last..last + rows.len()).collect();
    // Bland's rule cannot cycle in exact arithmetic; the limit is for rounding.
    for _ in 0..100 * (last + rows.len()) {
        let improving = (0..last).filter(|&column| rows[0][column] > PIVOT_TOLERANCE);
        let Some(column) = improving.min_by_key(|&column| column_ids[column]) else {
            break;
        };
        let compute_ratio = |row: usize| (rows[row][last] / rows[row][column]).max(0.0);
        let limiting = (0..rows.len()).filter(|&row| rows[row][column] > PIVOT_TOLERANCE);
        let leaving = limiting.min_by(|&a, &b| {
            (compute_ratio(a).total_cmp(&compute_ratio(b))).then(row_ids[a].cmp(&row_ids[b]))
        });
        let Some(leaving @ 1..) = leaving else {
            return 0.0;
        };
        let mut pivot_row = std::mem::take(&mut rows[leaving]);
        let pivot = std::mem::replace(&mut pivot_row[column], 1.0);
        pivot_row.iter_mut().for_each(|entry| *entry /= pivot);
        for row in &mut rows {
            if row.get(column).is_some_and(|&entry| entry != 0.0) {
                let factor = std::mem::take(&mut row[column]);
                for (entry, pivot_entry) in row.iter_mut().zip(&pivot_row) {
                    *entry -= factor * pivot_entry;
                }
            }
        }
        rows[leaving] = pivot_row;
        std::mem::swap(&mut column_ids[column], &mut row_ids[leaving]);
    }
    rows[0][last]
}
