//! The steps that violate fitted rules, and the distance of each from its rule.

use serde::Serialize;
use treeforge_trace::{RUN, STEP, Trace};

use super::binding::Binding;
use super::deadline::{Deadline, Timeout};
use super::distance::{Budget, DistanceMeasure, Metric};
use super::fitted::{Line, Rules};
use super::formula::Negate;

/// The branch limit of a distance in the first pass, so that one hard step does not starve the
/// rest.
const FIRST_PASS_BRANCHES: usize = 4096;

/// How a step violates a `select` line, which reads "if and only if".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The action was taken, but the condition is false.
    Miss,
    /// The condition is true, but another action was taken.
    FalseAlarm,
}

impl std::fmt::Display for FailureKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Miss => "miss",
            Self::FalseAlarm => "false alarm",
        })
    }
}

/// A step that violates some lines, and the one of them that it is furthest from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Failure {
    /// The step's index in the trace.
    pub index: usize,
    /// Its `run`, or else the number of its run from 0.
    pub run: f64,
    /// Its `step`, or else `index`.
    pub step: f64,
    /// The action that was taken: an index into [`Rules::actions`].
    pub action: usize,
    /// The index of the violated line.
    pub line: usize,
    /// The kind of violation.
    pub kind: FailureKind,
    /// The number of lines that it violates, this one included.
    pub broken_line_count: usize,
    /// The distance from its values to the nearest that satisfy the line.
    pub distance: f64,
    /// One for each of [`Rules::inputs`].
    pub values: Vec<f64>,
}

/// The counts of explained and failing steps of one line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LineStatistics {
    /// The line's action.
    pub action: String,
    /// The steps that took the action while the condition held.
    pub explained: usize,
    /// Those that took it while it did not.
    pub misses: usize,
    /// Those that took another while it held.
    pub false_alarms: usize,
}

impl LineStatistics {
    /// Its misses and false alarms.
    pub fn failure_count(&self) -> usize {
        self.misses + self.false_alarms
    }
}

fn find_failure(line: &Line, binding: &Binding<'_>, index: usize) -> Option<FailureKind> {
    let holds = (line.formula).holds(&|atom| atom.holds(|input| binding.values[input][index]));
    match (binding.step_actions[index] == line.action, holds) {
        (true, false) => Some(FailureKind::Miss),
        (false, true) => Some(FailureKind::FalseAlarm),
        _ => None,
    }
}

/// One set of counts per line, and the index of each step that fails any.
pub(super) fn count_failures(
    rules: &Rules,
    binding: &Binding<'_>,
) -> (Vec<LineStatistics>, Vec<usize>) {
    let mut is_failing = vec![false; binding.step_actions.len()];
    let tallies = rules.lines.iter().map(|line| {
        let mut tally = LineStatistics {
            action: rules.actions[line.action].clone(),
            ..LineStatistics::default()
        };
        for (index, &action) in binding.step_actions.iter().enumerate() {
            let failure = find_failure(line, binding, index);
            is_failing[index] |= failure.is_some();
            match failure {
                Some(FailureKind::Miss) => tally.misses += 1,
                Some(FailureKind::FalseAlarm) => tally.false_alarms += 1,
                None => tally.explained += usize::from(action == line.action),
            }
        }
        tally
    });
    let tallies = tallies.collect();
    (
        tallies,
        (0..is_failing.len())
            .filter(|&index| is_failing[index])
            .collect(),
    )
}

/// The furthest failure of each of `failing_steps` that is measured before the `deadline`, the
/// furthest first.
pub(super) fn rank_steps(
    rules: &Rules,
    binding: &Binding<'_>,
    trace: &Trace,
    failing_steps: &[usize],
    deadline: Deadline,
) -> (Vec<Failure>, Metric) {
    let measure = DistanceMeasure::for_columns(rules, &binding.values);
    let find_counter_values = |name| {
        trace
            .find_column(name)
            .ok()
            .and_then(|column| trace.columns()[column].values())
    };
    let (runs, steps) = (find_counter_values(RUN), find_counter_values(STEP));
    let negations: Vec<_> = rules
        .lines
        .iter()
        .map(|line| line.formula.negated())
        .collect();
    let measure_step = |index: usize, branch_count: usize| -> Result<Failure, Timeout> {
        deadline.check()?;
        let mut worst = Failure {
            index,
            run: runs.map_or(trace.runs()[index].into(), |runs| runs[index]),
            step: steps.map_or(index as f64, |steps| steps[index]),
            action: binding.step_actions[index],
            line: 0,
            kind: FailureKind::Miss,
            broken_line_count: 0,
            distance: f64::NEG_INFINITY,
            values: binding.values.iter().map(|column| column[index]).collect(),
        };
        for (line_index, line) in rules.lines.iter().enumerate() {
            let (kind, target) = match find_failure(line, binding, index) {
                Some(kind @ FailureKind::Miss) => (kind, &line.formula),
                Some(kind @ FailureKind::FalseAlarm) => (kind, &negations[line_index]),
                None => continue,
            };
            let distance = measure.compute_distance_within(
                target,
                &worst.values,
                &mut Budget {
                    branch_count,
                    deadline,
                },
            )?;
            worst.broken_line_count += 1;
            if distance > worst.distance {
                (worst.line, worst.kind, worst.distance) = (line_index, kind, distance);
            }
        }
        Ok(worst)
    };
    let (mut failures, mut pending) = (Vec::new(), failing_steps.to_vec());
    for branch_count in [FIRST_PASS_BRANCHES, usize::MAX] {
        pending.retain(|&index| {
            measure_step(index, branch_count)
                .map(|failure| failures.push(failure))
                .is_err()
        });
    }
    failures.sort_unstable_by(|a, b| {
        b.distance
            .total_cmp(&a.distance)
            .then(a.index.cmp(&b.index))
    });
    (failures, measure.metric())
}
