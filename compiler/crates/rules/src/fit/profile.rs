//! The costs that the open clauses of a box imply for one axis.

use super::axis::PositionRange;

/// A comparison that is true on one side of `cut`, in a clause that is still open.
#[derive(Clone, Copy)]
pub(super) struct CutConstraint {
    pub(super) cut: u32,
    /// Whether the clause gains from a position at or above the cut.
    pub(super) upward: bool,
    /// Whether the clause depends on other comparisons too.
    pub(super) is_shared: bool,
    /// The guaranteed cost on the other side. Each clause's cost is assigned to at most one
    /// constraint.
    pub(super) penalty: u64,
}

/// A lower bound on the cost at each position of one axis, for any positions of the others.
#[derive(Default)]
pub(super) struct CostProfile {
    pub(super) constraints: Vec<CutConstraint>,
    /// Segments of constant cost, in order.
    segments: Vec<(PositionRange, u64)>,
}

impl CostProfile {
    /// Sums the penalties of the constraints, all of whose cuts lie within `range`.
    pub(super) fn accumulate_costs(&mut self, range: PositionRange) {
        self.constraints
            .sort_unstable_by_key(|constraint| constraint.cut);
        self.segments.clear();
        let mut cost: u64 = self
            .constraints
            .iter()
            .filter(|constraint| constraint.upward)
            .map(|constraint| constraint.penalty)
            .sum();
        let mut low = range.low;
        for constraint in self
            .constraints
            .iter()
            .filter(|constraint| constraint.penalty > 0)
        {
            if constraint.cut > low {
                self.segments.push((
                    PositionRange {
                        low,
                        high: constraint.cut - 1,
                    },
                    cost,
                ));
                low = constraint.cut;
            }
            cost = if constraint.upward {
                cost - constraint.penalty
            } else {
                cost + constraint.penalty
            };
        }
        self.segments.push((
            PositionRange {
                low,
                high: range.high,
            },
            cost,
        ));
    }

    /// The cheapest segment that overlaps `range`, which must lie within the accumulated one.
    pub(super) fn find_cheapest(&self, range: PositionRange) -> (PositionRange, u64) {
        let overlapping = self
            .segments
            .iter()
            .filter(|(other, _)| other.low <= range.high && range.low <= other.high);
        overlapping
            .min_by_key(|&&(_, cost)| cost)
            .copied()
            .unwrap_or((range, 0))
    }

    /// The smallest range that contains every position cheaper than `limit`; there must be one.
    pub(super) fn find_range_cheaper_than(&self, limit: u64) -> PositionRange {
        let cheap = self
            .segments
            .iter()
            .filter(|&&(_, cost)| cost < limit)
            .map(|&(range, _)| range);
        cheap
            .reduce(|first, last| PositionRange {
                high: last.high,
                ..first
            })
            .unwrap_or(self.segments[0].0)
    }

    fn get_constraints_within(&self, range: PositionRange) -> &[CutConstraint] {
        let count = |end: u32| {
            self.constraints
                .partition_point(|constraint| constraint.cut <= end)
        };
        &self.constraints[count(range.low)..count(range.high)]
    }

    /// Removes the ends of `range` from which a move inwards increases the cost of no clause.
    pub(super) fn trim_dominated(&self, mut range: PositionRange) -> PositionRange {
        let first_down = self
            .get_constraints_within(range)
            .iter()
            .find(|constraint| !constraint.upward);
        range.low = first_down.map_or(range.high, |constraint| constraint.cut - 1);
        let last_up = self
            .get_constraints_within(range)
            .iter()
            .rfind(|constraint| constraint.upward);
        range.high = last_up.map_or(range.low, |constraint| constraint.cut);
        range
    }

    /// The number of constraints within `range` that satisfy `predicate`, and their median cut.
    pub(super) fn find_median_cut(
        &self,
        range: PositionRange,
        predicate: impl Fn(&CutConstraint) -> bool,
    ) -> Option<(usize, u32)> {
        let constraints = || {
            self.get_constraints_within(range)
                .iter()
                .filter(|constraint| predicate(constraint))
        };
        let count = constraints().count();
        constraints()
            .nth(count / 2)
            .map(|constraint| (count, constraint.cut))
    }
}
