//! Branch and bound on boxes of positions.
//!
//! A box carries only the clauses that it leaves open. Its bound is the cost of those that it
//! decides, plus, for each axis, the minimum cost of the clauses that this axis alone can violate.
//! Only clauses near a corner depend on two axes, so the bound converges with the square of a box's
//! width.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::super::deadline::{Deadline, Timeout};
use super::super::formula::Formula;
use super::axis::PositionRange;
use super::dependencies::LinearDependency;
use super::problem::{Atom, INFEASIBLE_COST, Problem};
use super::profile::{CostProfile, CutConstraint};
use super::schedule::Schedule;

/// Above this many bytes of queued boxes, the search goes depth first, which needs no more.
const QUEUE_BYTES: usize = 64 << 20;

/// Lines that are searched together, the axes that they read, and the dependencies to satisfy.
#[derive(Default)]
pub(super) struct Group<'a> {
    pub(super) lines: Vec<usize>,
    pub(super) axes: Vec<usize>,
    pub(super) dependencies: Vec<&'a LinearDependency>,
}

/// The best solution of a search, and its lower bound.
pub(super) struct SearchResult {
    /// A box throughout which the group's lines cost `cost`; none if the `where` lines never held.
    pub(super) ranges: Option<Vec<PositionRange>>,
    pub(super) cost: u64,
    /// No point costs less.
    pub(super) bound: u64,
}

/// A box.
struct Node {
    ranges: Vec<PositionRange>,
    /// The cost of the clauses that are not in its list of open ones.
    decided_cost: u64,
    bound: u64,
}

/// The open clauses of an examined box, and its other half if it was split.
type Remainder = (Vec<u32>, Option<Node>);

struct PendingNode {
    node: Node,
    open: Vec<u32>,
}

impl PendingNode {
    fn size_in_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.open[..]) + size_of_val(&self.node.ranges[..])
    }
}

impl Ord for PendingNode {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.node.bound, other.open.len()).cmp(&(self.node.bound, self.open.len()))
    }
}

impl PartialOrd for PendingNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for PendingNode {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for PendingNode {}

/// A comparison on which an open clause depends.
#[derive(Clone, Copy)]
struct UndecidedComparison {
    axis: usize,
    cut: u32,
    holds_above: bool,
    /// Whether the clause fails without it.
    is_required: bool,
}

/// The formula's truth throughout a box. If it varies, the comparisons that it depends on are added
/// to `undecided`.
fn evaluate_on_box(
    formula: &Formula<Atom>,
    cuts: &[u32],
    ranges: &[PositionRange],
    undecided: &mut Vec<UndecidedComparison>,
) -> Option<bool> {
    let (parts, decisive) = match formula {
        Formula::Atom(atom) => return evaluate_atom(atom, cuts, ranges, undecided),
        Formula::All(parts) => (parts, false),
        Formula::Any(parts) => (parts, true),
    };
    let (first, mut open_parts) = (undecided.len(), 0);
    for part in parts {
        let truth = match part {
            Formula::Atom(atom) => evaluate_atom(atom, cuts, ranges, undecided),
            _ => evaluate_on_box(part, cuts, ranges, undecided),
        };
        if truth == Some(decisive) {
            undecided.truncate(first);
            return truth;
        }
        open_parts += usize::from(truth.is_none());
    }
    if decisive && open_parts > 1 {
        undecided[first..]
            .iter_mut()
            .for_each(|comparison| comparison.is_required = false);
    }
    (open_parts == 0).then_some(!decisive)
}

#[inline]
fn evaluate_atom(
    atom: &Atom,
    cuts: &[u32],
    ranges: &[PositionRange],
    undecided: &mut Vec<UndecidedComparison>,
) -> Option<bool> {
    let (range, cut) = (ranges[atom.axis], cuts[atom.slot]);
    if range.low < cut && cut <= range.high {
        undecided.push(UndecidedComparison {
            axis: atom.axis,
            cut,
            holds_above: atom.holds_above,
            is_required: true,
        });
        return None;
    }
    Some((range.low >= cut) == atom.holds_above)
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    group: &'a Group<'a>,
    /// The group's axes that occur in a dependency.
    dependent_axes: Vec<usize>,
    profiles: Vec<CostProfile>,
    undecided: Vec<UndecidedComparison>,
    best: SearchResult,
    schedule: Schedule,
}

/// Finds the minimum cost of `group`, which is known to be at least `lower_bound`. The root box is
/// always processed.
pub(super) fn branch_and_bound(
    problem: &Problem<'_>,
    group: &Group<'_>,
    lower_bound: u64,
    schedule: Schedule,
) -> SearchResult {
    let mut search = Search {
        problem,
        group,
        dependent_axes: (group.axes.iter().copied())
            .filter(|&axis| {
                group
                    .dependencies
                    .iter()
                    .any(|dependency| dependency.axes().any(|other| other == axis))
            })
            .collect(),
        profiles: problem
            .axes
            .iter()
            .map(|_| CostProfile::default())
            .collect(),
        undecided: Vec::new(),
        best: SearchResult {
            ranges: None,
            cost: INFEASIBLE_COST,
            bound: lower_bound,
        },
        schedule,
    };
    let mut abandoned_bound = None;
    let mut stack = vec![search.build_root(lower_bound)];
    let mut queue = BinaryHeap::<PendingNode>::new();
    let mut queued_bytes = 0;
    while let Some(PendingNode { node, open }) = stack.pop().or_else(|| {
        queue
            .pop()
            .inspect(|box_| queued_bytes -= box_.size_in_bytes())
    }) {
        abandoned_bound = search.descend_best_first(node, &open, &mut |pending| {
            if queued_bytes < QUEUE_BYTES {
                queued_bytes += pending.size_in_bytes();
                queue.push(pending);
            } else {
                stack.push(pending);
            }
        });
        if abandoned_bound.is_some() || search.deadline().has_expired() {
            break;
        }
    }
    let bounds = stack.iter().chain(&queue).map(|pending| pending.node.bound);
    SearchResult {
        bound: bounds
            .chain(abandoned_bound)
            .fold(search.best.cost, u64::min),
        ..search.best
    }
}

impl Search<'_> {
    fn build_root(&self, lower_bound: u64) -> PendingNode {
        let Problem {
            lines,
            clauses,
            axes,
            ..
        } = self.problem;
        let all = || {
            self.group
                .lines
                .iter()
                .flat_map(|&line| lines[line].clauses.clone())
        };
        let decided_cost = all()
            .map(|clause| clauses[clause].if_true.min(clauses[clause].if_false))
            .sum();
        let open = all().filter(|&clause| clauses[clause].if_true != clauses[clause].if_false);
        PendingNode {
            node: Node {
                ranges: axes.iter().map(|axis| axis.full_range()).collect(),
                decided_cost,
                bound: lower_bound,
            },
            open: open.map(|clause| clause as u32).collect(),
        }
    }

    fn deadline(&self) -> Deadline {
        match self.best.ranges {
            Some(_) => self.schedule.search,
            None => self.schedule.first_solution,
        }
    }

    /// Descends into the half of each box with the lower bound, and passes the others to `enqueue`.
    /// Returns the bound of the box at which the deadline stopped it, if it did.
    fn descend_best_first(
        &mut self,
        mut node: Node,
        open: &[u32],
        enqueue: &mut impl FnMut(PendingNode),
    ) -> Option<u64> {
        let mut examined = self.process_node(&mut node, open);
        while let Ok(Some((open, sibling))) = examined {
            examined = if self.deadline().has_expired() {
                self.guess_solution(&node);
                Err(Timeout)
            } else {
                self.process_node(&mut node, &open)
            };
            if let Some(node) = sibling {
                enqueue(PendingNode { node, open });
            }
        }
        examined.err().map(|Timeout| node.bound)
    }

    /// If there is no solution yet, tries two points of `node`: the cheapest position of each axis
    /// alone, and the corner at which the rules' regions are smallest.
    fn guess_solution(&mut self, node: &Node) {
        if self.best.ranges.is_some() || !self.dependent_axes.is_empty() {
            return;
        }
        let Problem { lines, clauses, .. } = self.problem;
        let mut cheapest: Vec<u32> = node.ranges.iter().map(|range| range.low).collect();
        let mut smallest = cheapest.clone();
        for &axis in &self.group.axes {
            let range = node.ranges[axis];
            cheapest[axis] = self.profiles[axis]
                .find_cheapest(range)
                .0
                .low
                .max(range.low);
        }
        let selects = self
            .group
            .lines
            .iter()
            .filter(|&&line| line < self.problem.select_count);
        for atom in selects
            .flat_map(|&line| &lines[line].atoms)
            .filter(|atom| !atom.holds_above)
        {
            smallest[atom.axis] = node.ranges[atom.axis].high;
        }
        for positions in [cheapest, smallest] {
            let cost = (self.group.lines.iter())
                .flat_map(|&line| &clauses[lines[line].clauses.clone()])
                .map(|clause| clause.cost(self.problem.holds(clause, &positions)))
                .sum();
            if cost < self.best.cost {
                let ranges = positions
                    .iter()
                    .map(|&low| PositionRange { low, high: low });
                (self.best.ranges, self.best.cost) = (Some(ranges.collect()), cost);
            }
        }
    }

    /// Narrows or bisects a box; `None` if it is pruned or solved.
    fn process_node(
        &mut self,
        node: &mut Node,
        open: &[u32],
    ) -> Result<Option<Remainder>, Timeout> {
        if node.bound >= self.best.cost || !self.propagate_dependencies(&mut node.ranges)? {
            return Ok(None);
        }
        let (open, any_shared) = self.classify_clauses(node, open);
        let mut cheapest = node.ranges.clone();
        let mut min_costs = vec![0; cheapest.len()];
        for &axis in &self.group.axes {
            self.profiles[axis].accumulate_costs(node.ranges[axis]);
            (cheapest[axis], min_costs[axis]) =
                self.profiles[axis].find_cheapest(node.ranges[axis]);
        }
        let bound = node.decided_cost + min_costs.iter().sum::<u64>();
        if bound >= self.best.cost {
            return Ok(None);
        }
        if !any_shared
            && self.propagate_dependencies(&mut cheapest.clone())?
            && self.has_point(&cheapest)?
        {
            (self.best.ranges, self.best.cost) = (Some(cheapest), bound);
            return Ok(None);
        }
        let previous_ranges = node.ranges.clone();
        for &axis in &self.group.axes {
            let profile = &self.profiles[axis];
            node.ranges[axis] =
                profile.find_range_cheaper_than(self.best.cost - bound + min_costs[axis]);
            if !self.dependent_axes.contains(&axis) {
                node.ranges[axis] = profile.trim_dominated(node.ranges[axis]);
            }
        }
        node.bound = node.bound.max(bound);
        let axes = if any_shared {
            &self.group.axes
        } else {
            &self.dependent_axes
        };
        let medians = axes.iter().filter_map(|&axis| {
            let is_branchable = |constraint: &CutConstraint| {
                constraint.is_shared || self.dependent_axes.contains(&axis)
            };
            Some((
                self.profiles[axis].find_median_cut(node.ranges[axis], is_branchable)?,
                axis,
            ))
        });
        let Some(((_, cut), axis)) = medians.max_by_key(|&((count, _), _)| count) else {
            return Ok((node.ranges != previous_ranges).then_some((open, None)));
        };
        let parent_range = node.ranges[axis];
        let mut halves = [
            PositionRange {
                high: cut - 1,
                ..parent_range
            },
            PositionRange {
                low: cut,
                ..parent_range
            },
        ]
        .map(|half| {
            (
                bound - min_costs[axis] + self.profiles[axis].find_cheapest(half).1,
                half,
            )
        });
        halves.sort_by_key(|&(bound, _)| bound);
        let [cheaper_child, costlier_child] = halves.map(|(bound, half)| {
            let mut ranges = node.ranges.clone();
            ranges[axis] = half;
            Node {
                ranges,
                decided_cost: node.decided_cost,
                bound: bound.max(node.bound),
            }
        });
        *node = cheaper_child;
        Ok(Some((
            open,
            Some(costlier_child).filter(|costlier_child| costlier_child.bound < self.best.cost),
        )))
    }

    /// Narrows the ranges by the dependencies. With several, only a linear program detects all that
    /// they exclude.
    fn propagate_dependencies(&self, ranges: &mut [PositionRange]) -> Result<bool, Timeout> {
        let dependencies = &self.group.dependencies;
        Ok(dependencies
            .iter()
            .all(|dependency| dependency.narrow(&self.problem.axes, ranges))
            && (dependencies.len() < 2 || self.has_point(ranges)?))
    }

    fn has_point(&self, ranges: &[PositionRange]) -> Result<bool, Timeout> {
        Ok(self.dependent_axes.is_empty()
            || (self
                .problem
                .find_point_within(&self.dependent_axes, ranges, self.deadline())?)
            .is_some())
    }

    /// Adds the cost of the clauses that the box decides, and records the constraints of the rest.
    /// Returns those clauses, and whether any of them depends on several comparisons.
    fn classify_clauses(&mut self, node: &mut Node, open: &[u32]) -> (Vec<u32>, bool) {
        self.group
            .axes
            .iter()
            .for_each(|&axis| self.profiles[axis].constraints.clear());
        let mut still_open = Vec::with_capacity(open.len());
        let mut any_shared = false;
        for &index in open {
            let clause = &self.problem.clauses[index as usize];
            let line = &self.problem.lines[clause.line];
            let required = if clause.if_false > clause.if_true {
                &line.formula
            } else {
                &line.negation
            };
            let weight = clause.if_false.abs_diff(clause.if_true);
            self.undecided.clear();
            match evaluate_on_box(
                required,
                self.problem.cuts(clause),
                &node.ranges,
                &mut self.undecided,
            ) {
                Some(true) => continue,
                Some(false) => {
                    node.decided_cost += weight;
                    continue;
                }
                None => still_open.push(index),
            }
            let is_shared = self.undecided.len() > 1;
            any_shared |= is_shared;
            let penalized_index = if is_shared {
                find_likeliest_violation(&self.undecided, &node.ranges)
            } else {
                Some(0)
            };
            for (
                comparison_index,
                &UndecidedComparison {
                    axis,
                    cut,
                    holds_above,
                    ..
                },
            ) in self.undecided.iter().enumerate()
            {
                let penalty = if penalized_index == Some(comparison_index) {
                    weight
                } else {
                    0
                };
                self.profiles[axis].constraints.push(CutConstraint {
                    cut,
                    upward: holds_above,
                    is_shared,
                    penalty,
                });
            }
        }
        still_open.shrink_to_fit();
        (still_open, any_shared)
    }
}

/// Of the comparisons that a clause requires, the one that is false on the largest fraction of the
/// box.
fn find_likeliest_violation(
    undecided: &[UndecidedComparison],
    ranges: &[PositionRange],
) -> Option<usize> {
    let compute_false_fraction = |&UndecidedComparison {
                                      axis,
                                      cut,
                                      holds_above,
                                      ..
                                  }: &UndecidedComparison| {
        let PositionRange { low, high } = ranges[axis];
        (if holds_above {
            cut - low
        } else {
            high + 1 - cut
        }) as f32
            / (high + 1 - low) as f32
    };
    let is_required = undecided
        .iter()
        .enumerate()
        .filter(|(_, comparison)| comparison.is_required);
    is_required
        .map(|(index, comparison)| (index, compute_false_fraction(comparison)))
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(index, _)| index)
}
