//! Linear dependencies between axes, as between `x`, `y` and `x + y`.

use super::super::deadline::Deadline;
use super::super::exact::{self, Exact};
use super::axis::{Axis, PositionRange};
use super::problem::NO_AXIS;

/// Axes and weights whose weighted sum is always zero.
pub(super) struct LinearDependency(pub(super) Vec<(usize, f64)>);

/// The earliest included axes that are independent, and a dependency for each of the others. After
/// the `deadline`, one dependency with unknown weights joins them all.
pub(super) fn find_basis_and_dependencies(
    axes: &[Axis<'_>],
    is_included: impl Fn(usize) -> bool,
    deadline: Deadline,
) -> (Vec<usize>, Vec<LinearDependency>) {
    let width = axes[NO_AXIS].form.len();
    // Gaussian elimination on rows that hold a form, and then the weights of the axes that it
    // combines.
    let mut reduced: Vec<(usize, Vec<Exact>)> = Vec::new();
    let (mut basis, mut dependencies) = (Vec::new(), Vec::new());
    for (index, axis) in axes
        .iter()
        .enumerate()
        .filter(|&(index, _)| index != NO_AXIS && is_included(index))
    {
        let mut row = axis.form.clone();
        row.extend((0..axes.len()).map(|other| Exact::from(u8::from(other == index))));
        for (pivot_column, earlier) in &reduced {
            if row[*pivot_column].is_zero() {
                continue;
            }
            if deadline.has_expired() {
                let unknown = (NO_AXIS + 1..axes.len())
                    .filter(|&axis| is_included(axis))
                    .map(|axis| (axis, f64::NAN));
                return (basis, vec![LinearDependency(unknown.collect())]);
            }
            let factor = -(&row[*pivot_column] / &earlier[*pivot_column]);
            exact::add_scaled(&mut row, &factor, earlier);
        }
        if let Some(pivot_column) = row[..width].iter().position(|weight| !weight.is_zero()) {
            reduced.push((pivot_column, row));
            basis.push(index);
        } else {
            let weights = row[width..]
                .iter()
                .enumerate()
                .filter(|(_, weight)| !weight.is_zero());
            dependencies.push(LinearDependency(
                weights
                    .map(|(axis, weight)| (axis, exact::to_nearest_f64(weight)))
                    .collect(),
            ));
        }
    }
    (basis, dependencies)
}

impl LinearDependency {
    pub(super) fn axes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&(axis, _)| axis)
    }

    /// Removes from each range the positions that the others exclude. Returns false if one becomes
    /// empty.
    pub(super) fn narrow(&self, axes: &[Axis<'_>], ranges: &mut [PositionRange]) -> bool {
        self.0.iter().all(|&(target, own_weight)| {
            let (mut low, mut high) = (0.0, 0.0);
            for &(axis, weight) in self.0.iter().filter(|&&(axis, _)| axis != target) {
                let factor = -weight / own_weight;
                if !factor.is_normal() {
                    return true;
                }
                let [a, b] = axes[axis]
                    .compute_enclosing_interval(ranges[axis])
                    .map(|end| end * factor);
                low += a.min(b) - 1e-12 * a.min(b).abs();
                high += a.max(b) + 1e-12 * a.max(b).abs();
            }
            let (allowed, range) = (
                axes[target].find_enclosing_range(low, high),
                &mut ranges[target],
            );
            *range = PositionRange {
                low: range.low.max(allowed.low),
                high: range.high.min(allowed.high),
            };
            range.low <= range.high
        })
    }
}
