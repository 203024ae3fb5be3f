//! Splits a problem into groups that share nothing, and searches each.

use std::time::Duration;

use super::super::deadline::Deadline;
use super::super::exact::Exact;
use super::super::partition::partition;
use super::dependencies::{LinearDependency, find_basis_and_dependencies};
use super::problem::{INFEASIBLE_COST, NO_AXIS, Problem};
use super::schedule::{MIN_PHASE_TIME, Schedule};
use super::search::{Group, SearchResult, branch_and_bound};

/// The minimum time for finding values that satisfy the `where` lines, without which there is no
/// result at all.
const MIN_CONSTRAINT_TIME: Duration = Duration::from_secs(1);
const CONTRADICTION: &str = "the `where` lines contradict each other";

/// The best values that were found, and a lower bound on the cost; or why there are none.
pub(super) fn solve_problem(
    problem: &Problem<'_>,
    dependencies: &[LinearDependency],
    schedule: Schedule,
) -> Result<(Vec<Exact>, u64), &'static str> {
    let every_axis: Vec<usize> = (0..problem.axes.len()).collect();
    let first_solution = schedule.first_solution.at_least(MIN_CONSTRAINT_TIME);
    let is_constrained = |axis: usize| {
        let mut atoms = problem.lines[problem.select_count..]
            .iter()
            .flat_map(|line| &line.atoms);
        atoms.any(|atom| atom.axis == axis)
    };
    let (_, constraint_dependencies) =
        find_basis_and_dependencies(&problem.axes, is_constrained, schedule.first_solution);
    let constraints = Group {
        lines: (problem.select_count..problem.lines.len()).collect(),
        axes: every_axis.clone(),
        dependencies: constraint_dependencies.iter().collect(),
    };
    let feasible = branch_and_bound(
        problem,
        &constraints,
        0,
        Schedule {
            first_solution,
            ..schedule
        },
    );
    let feasible = feasible.ranges.ok_or(if feasible.bound < INFEASIBLE_COST {
        "no values that satisfy the `where` lines were found in time; raise the time limit"
    } else {
        CONTRADICTION
    })?;
    let groups = build_groups(
        problem,
        &Vec::from_iter(0..problem.lines.len()),
        dependencies,
    );
    let (mut ranges, mut bound) = (feasible.clone(), 0);
    for (index, group) in groups.iter().enumerate() {
        let result = search_group(problem, group, schedule.divide(groups.len() - index));
        bound += result.bound;
        if let Some(result) = result.ranges {
            group
                .axes
                .iter()
                .for_each(|&axis| ranges[axis] = result[axis]);
        }
    }
    // The second linear program is one that the search for `feasible` has already solved in time.
    let point = problem
        .find_point_within(
            &every_axis,
            &ranges,
            schedule.distances.at_least(MIN_PHASE_TIME),
        )
        .or_else(|_| problem.find_point_within(&every_axis, &feasible, Deadline::NEVER));
    Ok((point.ok().flatten().ok_or(CONTRADICTION)?, bound))
}

/// Dependencies rarely bind, and without them a group splits into parts that are far easier. So
/// that relaxation is tried first; if it is infeasible, it still gives a bound.
fn search_group(problem: &Problem<'_>, group: &Group<'_>, schedule: Schedule) -> SearchResult {
    if group.dependencies.is_empty() {
        return branch_and_bound(problem, group, 0, schedule);
    }
    let parts = build_groups(problem, &group.lines, &[]);
    let mut ranges: Vec<_> = problem.axes.iter().map(|axis| axis.full_range()).collect();
    let (mut cost, mut bound) = (0, 0);
    for (index, part) in parts.iter().enumerate() {
        let result = branch_and_bound(problem, part, 0, schedule.divide(parts.len() - index + 1));
        (cost, bound) = (cost + result.cost, bound + result.bound);
        if let Some(result) = result.ranges {
            part.axes
                .iter()
                .for_each(|&axis| ranges[axis] = result[axis]);
        }
    }
    let is_feasible = cost < INFEASIBLE_COST
        && matches!(
            problem.find_point_within(&group.axes, &ranges, schedule.tightening),
            Ok(Some(_))
        );
    let relaxed = SearchResult {
        ranges: Some(ranges),
        cost,
        bound,
    };
    if is_feasible && cost == bound {
        return relaxed;
    }
    match branch_and_bound(problem, group, bound, schedule) {
        constrained if is_feasible && cost < constrained.cost => SearchResult {
            bound: constrained.bound,
            ..relaxed
        },
        constrained => constrained,
    }
}

/// The `lines` and `dependencies`, grouped by the axes that they share; the smallest group first.
fn build_groups<'a>(
    problem: &Problem<'_>,
    lines: &[usize],
    dependencies: &'a [LinearDependency],
) -> Vec<Group<'a>> {
    let line_axes = lines.iter().map(|&line| {
        let axes = problem.lines[line].atoms.iter().map(|atom| atom.axis);
        axes.filter(|&axis| axis != NO_AXIS).collect()
    });
    let dependency_axes = dependencies
        .iter()
        .map(|dependency| dependency.axes().collect());
    let groups = partition(line_axes.chain(dependency_axes))
        .into_iter()
        .map(|part| {
            let (line_items, dependency_items) = part
                .items
                .split_at(part.items.partition_point(|&item| item < lines.len()));
            Group {
                lines: line_items.iter().map(|&item| lines[item]).collect(),
                dependencies: dependency_items
                    .iter()
                    .map(|&item| &dependencies[item - lines.len()])
                    .collect(),
                axes: part.keys,
            }
        });
    groups.collect()
}
