//! Divides the time limit among the phases of a fit.

use std::time::Duration;

use super::super::deadline::Deadline;

/// The minimum time for a phase, so that a small fit is complete even with a limit of 0.
pub(super) const MIN_PHASE_TIME: Duration = Duration::from_millis(200);
/// The maximum time that the search reserves for each of the two phases after it.
const MAX_RESERVE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    /// Ends a search that has a solution.
    pub(super) search: Deadline,
    /// Ends a search that has none.
    pub(super) first_solution: Deadline,
    /// Ends tightening, and the measuring of each threshold's range.
    pub(super) tightening: Deadline,
    /// Ends the measuring of distances.
    pub(super) distances: Deadline,
}

impl Schedule {
    pub(super) fn new(time_limit: Duration) -> Self {
        let reserve = (time_limit / 8).min(MAX_RESERVE);
        let search = Deadline::after(time_limit - 2 * reserve);
        Self {
            search,
            first_solution: search.at_least(MIN_PHASE_TIME),
            tightening: Deadline::after(time_limit - reserve).at_least(2 * MIN_PHASE_TIME),
            distances: Deadline::after(time_limit),
        }
    }

    /// The schedule for the first of `part_count` searches.
    pub(super) fn divide(self, part_count: usize) -> Self {
        Self {
            search: self.search.divide(part_count),
            ..self
        }
    }
}
