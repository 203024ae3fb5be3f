//! Shrinks each rule's region onto the data, and gives the thresholds short decimal values.

use super::super::deadline::Deadline;
use super::super::exact::{self, Exact};
use super::super::simplex::{Row, find_feasible_point};
use super::line_search::{LimitKind, LineSearch, StopCondition};
use super::problem::Problem;

/// Dependent thresholds can move each other in ever smaller steps; this limit ends that.
const MAX_ITERATIONS: usize = 16;
/// A threshold just below a value has this many digits if it can, so that an `f32` distinguishes
/// them.
const SHORT_DIGITS: isize = 6;

/// An axis, and the direction along it that makes the regions smaller.
struct Move {
    axis: usize,
    /// Whether the axis rises.
    upward: bool,
    /// A step of the variables that moves it by 1, and no other axis of the basis.
    direction: Vec<Exact>,
}

/// Tightens `point`. Returns the axes on which the move is unbounded, each with whether it is
/// upward.
pub(super) fn tighten_thresholds(
    problem: &Problem<'_>,
    line_search: &LineSearch<'_>,
    basis: &[usize],
    point: &mut [Exact],
) -> Vec<(usize, bool)> {
    let moves: Vec<Move> = basis
        .iter()
        .take_while(|_| !line_search.deadline.has_expired())
        .filter_map(|&axis| find_shrinking_move(problem, basis, axis, line_search.deadline))
        .collect();
    let mut unbounded_axes = Vec::new();
    for _ in 0..MAX_ITERATIONS {
        let previous_point = point.to_vec();
        unbounded_axes.clear();
        for Move {
            axis,
            upward,
            direction,
        } in &moves
        {
            let limit = line_search.find_move_limit(point, direction, StopCondition::AnyViolation);
            // The axis's value, with the sign that makes this a move upward.
            let start = exact::dot(&problem.axes[*axis].form, point)
                * exact::dot(&problem.axes[*axis].form, direction);
            let steps = match limit.end {
                LimitKind::Closed => limit.passed,
                LimitKind::Open(end) => {
                    find_decimal_below(&(&start + end), &(&start + limit.passed)) - start
                }
                LimitKind::Never => {
                    unbounded_axes.push((*axis, *upward));
                    let is_beyond = limit.passed.is_zero()
                        && problem.axes[*axis]
                            .position(&exact::dot(&problem.axes[*axis].form, point))
                            .is_multiple_of(2);
                    let last = &start + limit.passed;
                    if is_beyond && start.is_int() {
                        Exact::ZERO
                    } else {
                        Exact::from(last.floor()) + Exact::ONE - start
                    }
                }
            };
            exact::add_scaled(point, &steps, direction);
        }
        if point == previous_point {
            break;
        }
    }
    round_values(problem, point, line_search.deadline);
    unbounded_axes
}

/// None for an axis that only `where` lines read, and after the `deadline`.
fn find_shrinking_move(
    problem: &Problem<'_>,
    basis: &[usize],
    axis: usize,
    deadline: Deadline,
) -> Option<Move> {
    let atoms = problem.lines[..problem.select_count]
        .iter()
        .flat_map(|line| &line.atoms);
    let votes: Vec<bool> = atoms
        .filter(|atom| atom.axis == axis)
        .map(|atom| !atom.holds_above)
        .collect();
    // Where a threshold bounds regions from both sides, the majority decides, and then the first.
    let upward = 2 * votes.iter().filter(|&&upward| upward).count() + usize::from(*votes.first()?)
        > votes.len();
    let rows: Vec<Row<'_>> = (basis.iter())
        .map(|&other| {
            let rate = Exact::from(i8::from(other == axis) * if upward { 1 } else { -1 });
            Row::new(&problem.axes[other].form)
                .with_lower_bound(rate.clone(), false)
                .with_upper_bound(rate, false)
        })
        .collect();
    Some(Move {
        axis,
        upward,
        direction: find_feasible_point(&rows, problem.variables.count(), deadline).ok()??,
    })
}

/// A short decimal that is one unit in its last place below `end`, and not below `minimum`.
fn find_decimal_below(end: &Exact, minimum: &Exact) -> Exact {
    let mut places = exact::compute_decimal_places(end, SHORT_DIGITS);
    loop {
        let unit = exact::power_of_ten(-places);
        let value = (Exact::from((end / &unit).ceil()) - Exact::ONE) * unit;
        if value >= *minimum {
            return value;
        }
        places += 1;
    }
}

/// Rounds a value that an `f64` cannot represent, such as a third, if that adds no cost.
fn round_values(problem: &Problem<'_>, point: &mut [Exact], deadline: Deadline) {
    for variable in (0..point.len()).take_while(|_| !deadline.has_expired()) {
        let value = point[variable].clone();
        if exact::from_shortest_decimal(exact::to_nearest_f64(&value)) == value {
            continue;
        }
        let cost = problem.cost(point);
        let units = [9, 12, 15]
            .map(|digits| exact::power_of_ten(-exact::compute_decimal_places(&value, digits)));
        let candidates = units.iter().flat_map(|unit| {
            let count = &value / unit;
            [count.floor(), count.ceil()].map(|count| Exact::from(count) * unit)
        });
        for candidate in candidates.chain([value.clone()]) {
            point[variable] = candidate;
            if problem.cost(point) <= cost {
                break;
            }
        }
    }
}
