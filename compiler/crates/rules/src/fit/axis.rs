//! One linear form of the free variables, and the values that a template compares it with.

use super::super::exact::Exact;
use super::super::inequality::Sum;
use super::super::simplex::Row;

/// A range of positions on an axis, both ends included. Position `2k + 1` is its `k`th breakpoint,
/// and the even ones are the gaps between and beyond them. A comparison depends only on the
/// position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PositionRange {
    pub(super) low: u32,
    pub(super) high: u32,
}

/// A value that the form is compared with.
#[derive(Clone, Copy)]
struct Breakpoint {
    estimate: f64,
    level: u32,
    step: u32,
}

pub(super) struct Axis<'a> {
    /// The weight of each variable; the first that is not zero is 1.
    pub(super) form: Vec<Exact>,
    /// The sums of columns that it is compared with.
    pub(super) levels: Vec<Sum>,
    columns: &'a [&'a [f64]],
    /// Distinct, and ascending. Their exact values are computed on demand.
    breakpoints: Vec<Breakpoint>,
    /// An upper bound on the error of each breakpoint's estimate.
    error: f64,
}

impl<'a> Axis<'a> {
    pub(super) fn new(form: Vec<Exact>, columns: &'a [&'a [f64]]) -> Self {
        Self {
            form,
            levels: Vec::new(),
            columns,
            breakpoints: Vec::new(),
            error: 0.0,
        }
    }

    /// Sorts the values of all levels, and returns the position of each: one for a constant level,
    /// otherwise one per step.
    pub(super) fn rank_levels(&mut self, steps: usize) -> Vec<Vec<u32>> {
        let mut all_breakpoints = Vec::new();
        let mut positions = Vec::new();
        let mut max_error: f64 = 0.0;
        for (level, sum) in self.levels.iter().enumerate() {
            let count = if sum.terms().is_empty() { 1 } else { steps };
            positions.push(vec![0; count]);
            all_breakpoints.extend((0..count).map(|step| {
                let (estimate, error) = sum.estimate(|input| self.columns[input][step]);
                max_error = max_error.max(if estimate.is_finite() {
                    error
                } else {
                    f64::INFINITY
                });
                Breakpoint {
                    estimate,
                    level: level as u32,
                    step: step as u32,
                }
            }));
        }
        all_breakpoints.sort_unstable_by(|a, b| a.estimate.total_cmp(&b.estimate));
        let mut breakpoints = Vec::new();
        let mut max_spread: f64 = 0.0;
        let mut add_breakpoint = |equal_breakpoints: &mut dyn Iterator<Item = Breakpoint>,
                                  estimate| {
            let position = 2 * breakpoints.len() as u32 + 1;
            let last = equal_breakpoints
                .inspect(|breakpoint| {
                    positions[breakpoint.level as usize][breakpoint.step as usize] = position
                })
                .last();
            breakpoints.extend(last.map(|breakpoint| Breakpoint {
                estimate,
                ..breakpoint
            }));
        };
        for cluster in all_breakpoints
            .chunk_by(|a, b| max_error.is_infinite() || b.estimate - a.estimate <= 2.0 * max_error)
        {
            let estimate = cluster[0].estimate;
            max_spread = max_spread.max(cluster[cluster.len() - 1].estimate - estimate);
            if cluster
                .iter()
                .all(|breakpoint| self.is_same_sum(breakpoint, &cluster[0]))
            {
                add_breakpoint(&mut cluster.iter().copied(), estimate);
                continue;
            }
            let identical_groups = cluster.chunk_by(|a, b| self.is_same_sum(a, b));
            let mut exact: Vec<(Exact, &[Breakpoint])> = identical_groups
                .map(|breakpoints| (self.compute_exact_value(&breakpoints[0]), breakpoints))
                .collect();
            exact.sort_by(|a, b| a.0.cmp(&b.0));
            for equal_breakpoints in exact.chunk_by(|a, b| a.0 == b.0) {
                add_breakpoint(
                    &mut equal_breakpoints
                        .iter()
                        .flat_map(|(_, breakpoints)| *breakpoints)
                        .copied(),
                    estimate,
                );
            }
        }
        (self.breakpoints, self.error) = (breakpoints, max_error + max_spread);
        positions
    }

    fn is_same_sum(&self, a: &Breakpoint, b: &Breakpoint) -> bool {
        let columns = self.levels[a.level as usize]
            .terms()
            .iter()
            .map(|term| self.columns[term.index]);
        a.level == b.level
            && columns
                .into_iter()
                .all(|column| column[a.step as usize] == column[b.step as usize])
    }

    fn compute_exact_value(&self, breakpoint: &Breakpoint) -> Exact {
        self.levels[breakpoint.level as usize]
            .exact(|input| self.columns[input][breakpoint.step as usize])
    }

    /// The value at an odd `position`.
    pub(super) fn value(&self, position: u32) -> Exact {
        self.compute_exact_value(&self.breakpoints[position as usize / 2])
    }

    pub(super) fn full_range(&self) -> PositionRange {
        PositionRange {
            low: 0,
            high: 2 * self.breakpoints.len() as u32,
        }
    }

    pub(super) fn position(&self, value: &Exact) -> u32 {
        match self
            .breakpoints
            .binary_search_by(|breakpoint| self.compute_exact_value(breakpoint).cmp(value))
        {
            Ok(breakpoint) => 2 * breakpoint as u32 + 1,
            Err(above) => 2 * above as u32,
        }
    }

    /// The positions of the breakpoints that bound `range`.
    fn find_bounding_positions(&self, range: PositionRange) -> [Option<u32>; 2] {
        [
            range.low.checked_sub(1).map(|below| below | 1),
            Some(range.high | 1).filter(|&above| above < self.full_range().high),
        ]
    }

    /// The constraint that the form lies in `range`.
    pub(super) fn to_row(&self, range: PositionRange) -> Row<'_> {
        let mut row = Row::new(&self.form);
        let [low, high] = self.find_bounding_positions(range);
        if let Some(low) = low {
            row = row.with_lower_bound(self.value(low), low != range.low);
        }
        if let Some(high) = high {
            row = row.with_upper_bound(self.value(high), high != range.high);
        }
        row
    }

    /// An interval that is guaranteed to contain `range`.
    pub(super) fn compute_enclosing_interval(&self, range: PositionRange) -> [f64; 2] {
        let estimate = |position: u32| self.breakpoints[position as usize / 2].estimate;
        let [low, high] = self
            .find_bounding_positions(range)
            .map(|bound| bound.filter(|_| self.error.is_finite()));
        [
            low.map_or(f64::NEG_INFINITY, |low| estimate(low) - self.error),
            high.map_or(f64::INFINITY, |high| estimate(high) + self.error),
        ]
    }

    /// A range that is guaranteed to contain the interval from `low` to `high`.
    pub(super) fn find_enclosing_range(&self, low: f64, high: f64) -> PositionRange {
        let below = self
            .breakpoints
            .partition_point(|breakpoint| breakpoint.estimate + self.error < low);
        let above = self.breakpoints[below..].partition_point(|breakpoint| {
            (breakpoint.estimate - self.error).partial_cmp(&high)
                != Some(std::cmp::Ordering::Greater)
        });
        PositionRange {
            low: 2 * below as u32,
            high: 2 * (below + above) as u32,
        }
    }
}
