//! Line search: how far the variables can move along a direction before a clause stops them.

use super::super::deadline::Deadline;
use super::super::exact::{self, Exact};
use super::problem::{NO_AXIS, Problem};

/// The condition that ends a line search.
#[derive(Clone, Copy)]
pub(super) enum StopCondition {
    /// A clause that held is violated.
    AnyViolation,
    /// More clauses fail than at the start.
    HigherCost,
}

/// The number of steps that a move can take.
pub(super) struct MoveLimit {
    /// The steps to the last breakpoint that was passed, or 0.
    pub(super) passed: Exact,
    pub(super) end: LimitKind,
}

pub(super) enum LimitKind {
    /// At `passed`.
    Closed,
    /// Just before this number of steps.
    Open(Exact),
    Never,
}

pub(super) struct LineSearch<'a> {
    problem: &'a Problem<'a>,
    /// For each axis, its cuts in order, each with its clause.
    cuts: Vec<Vec<(u32, u32)>>,
    /// Ends a line search at the last breakpoint that it passed.
    pub(super) deadline: Deadline,
}

/// An axis whose value changes along the direction.
struct MovingAxis {
    axis: usize,
    start: Exact,
    rate: Exact,
    sign: i32,
}

impl<'a> LineSearch<'a> {
    pub(super) fn new(problem: &'a Problem<'a>, deadline: Deadline) -> Self {
        let mut cuts = vec![Vec::new(); problem.axes.len()];
        for (index, clause) in problem.clauses.iter().enumerate() {
            for atom in problem.lines[clause.line]
                .atoms
                .iter()
                .filter(|atom| atom.axis != NO_AXIS)
            {
                cuts[atom.axis].push((problem.cuts(clause)[atom.slot], index as u32));
            }
        }
        cuts.iter_mut()
            .for_each(|cuts| cuts.sort_unstable_by_key(|&(cut, _)| cut));
        Self {
            problem,
            cuts,
            deadline,
        }
    }

    /// Moves from `point` in steps of `direction` until `stop` applies.
    pub(super) fn find_move_limit(
        &self,
        point: &[Exact],
        direction: &[Exact],
        stop: StopCondition,
    ) -> MoveLimit {
        if self.deadline.has_expired() {
            return MoveLimit {
                passed: Exact::ZERO,
                end: LimitKind::Closed,
            };
        }
        let axes = &self.problem.axes;
        let moving_axes: Vec<MovingAxis> = (axes
            .iter()
            .map(|axis| exact::dot(&axis.form, direction))
            .enumerate())
        .filter(|(_, rate)| !rate.is_zero())
        .map(|(axis, rate)| MovingAxis {
            axis,
            start: exact::dot(&axes[axis].form, point),
            sign: if rate > Exact::ZERO { 1 } else { -1 },
            rate,
        })
        .collect();
        let count_steps_to = |(moving_axis, position): (&MovingAxis, u32)| {
            (axes[moving_axis.axis].value(position) - &moving_axis.start) / &moving_axis.rate
        };
        let mut traversal = Traversal {
            line_search: self,
            positions: self.problem.compute_positions(point),
            extra_cost: 0,
            stop,
            affected_clauses: Vec::new(),
        };
        let mut at_breakpoints: Vec<&MovingAxis> = moving_axes
            .iter()
            .filter(|moving_axis| traversal.positions[moving_axis.axis] % 2 == 1)
            .collect();
        let mut passed = None;
        let end = loop {
            if self.deadline.has_expired() || !traversal.advance(&at_breakpoints) {
                break LimitKind::Closed;
            }
            let find_next_breakpoint = |moving_axis: &MovingAxis| {
                let next =
                    traversal.positions[moving_axis.axis].checked_add_signed(moving_axis.sign)?;
                (next < axes[moving_axis.axis].full_range().high).then_some(next)
            };
            let mut ahead: Vec<(&MovingAxis, u32)> = moving_axes
                .iter()
                .filter_map(|moving_axis| Some((moving_axis, find_next_breakpoint(moving_axis)?)))
                .collect();
            // With a single moving axis, the next breakpoint needs no arithmetic.
            if ahead.len() > 1 {
                let nearest = ahead
                    .iter()
                    .map(|&breakpoint| count_steps_to(breakpoint))
                    .min();
                ahead.retain(|&breakpoint| Some(count_steps_to(breakpoint)) == nearest);
            }
            let Some(&reached) = ahead.first() else {
                break LimitKind::Never;
            };
            at_breakpoints.clear();
            at_breakpoints.extend(ahead.iter().map(|&(moving_axis, _)| moving_axis));
            if !traversal.advance(&at_breakpoints) {
                break LimitKind::Open(count_steps_to(reached));
            }
            passed = Some(reached);
        };
        MoveLimit {
            passed: passed.map(count_steps_to).unwrap_or_default(),
            end,
        }
    }
}

struct Traversal<'a> {
    line_search: &'a LineSearch<'a>,
    positions: Vec<u32>,
    extra_cost: i64,
    stop: StopCondition,
    /// The clauses that a move affects, each with its previous truth.
    affected_clauses: Vec<(u32, bool)>,
}

impl Traversal<'_> {
    /// Advances these axes by one position each. Returns false if that ends the line search.
    fn advance(&mut self, moving_axes: &[&MovingAxis]) -> bool {
        let problem = self.line_search.problem;
        self.affected_clauses.clear();
        for moving_axis in moving_axes {
            let crossed = self.positions[moving_axis.axis] + u32::from(moving_axis.sign > 0);
            let cuts = &self.line_search.cuts[moving_axis.axis];
            let crossed_cuts = cuts[cuts.partition_point(|&(cut, _)| cut < crossed)..]
                .iter()
                .take_while(|&&(cut, _)| cut == crossed);
            self.affected_clauses
                .extend(crossed_cuts.map(|&(_, clause)| {
                    (
                        clause,
                        problem.holds(&problem.clauses[clause as usize], &self.positions),
                    )
                }));
        }
        self.affected_clauses.sort_unstable();
        self.affected_clauses.dedup();
        for moving_axis in moving_axes {
            self.positions[moving_axis.axis] =
                self.positions[moving_axis.axis].saturating_add_signed(moving_axis.sign);
        }
        let mut is_any_violated = false;
        for &(clause, held_before) in &self.affected_clauses {
            let clause = &problem.clauses[clause as usize];
            if problem.holds(clause, &self.positions) != held_before {
                is_any_violated |= clause.cost(!held_before) > 0;
                self.extra_cost +=
                    clause.cost(!held_before) as i64 - clause.cost(held_before) as i64;
            }
        }
        match self.stop {
            StopCondition::AnyViolation => !is_any_violated,
            StopCondition::HigherCost => self.extra_cost <= 0,
        }
    }
}
