//! A log's rows in time order, and free runs of a policy on them.

use std::ops::Range;

use treeforge_policy::Policy;
use treeforge_trace::{STEP, Trace};

use crate::examples::{Decisions, Examples, Matrix};
use crate::holdout::Holdout;

/// Shorter runs, on average, show too little of a state.
const MIN_MEAN_RUN_LENGTH: usize = 10;
const MIN_ROW_COUNT: usize = 200;
/// A warm start takes a tenth of the mean run, up to this many steps.
const MAX_WARM_START_STEPS: usize = 50;
/// The columns that must increase in a log that is in time order.
const CLOCKS: [&str; 4] = [STEP, "time", "timestamp", "t"];

/// The part of the holdout that a row belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Set {
    Training,
    Validation,
    Test,
}

/// The rows of each run, consecutive and oldest first.
pub(crate) struct Sequences {
    pub(super) input_count: usize,
    inputs: Vec<f32>,
    /// Each row's outputs, or the index of its action.
    actions: Vec<f32>,
    /// The standard deviation of each output; empty for actions.
    pub(super) output_scales: Vec<f64>,
    pub(super) input_means: Vec<f64>,
    pub(super) input_scales: Vec<f64>,
    sets: Vec<Set>,
    runs: Vec<Range<usize>>,
}

impl Sequences {
    /// `examples` holds the steps of `trace` in the order of `holdout`. `None` if the log is too
    /// short, or evidently not in time order.
    pub(crate) fn from_trace(
        trace: &Trace,
        holdout: &Holdout,
        examples: &Examples,
    ) -> Option<Self> {
        let get_step = |row: u32| holdout.order[row as usize] as usize;
        let get_run = |row: u32| trace.runs()[get_step(row)];
        let mut rows_by_step = vec![None; trace.step_count()];
        (0..holdout.order.len() as u32).for_each(|row| rows_by_step[get_step(row)] = Some(row));
        let mut rows: Vec<u32> = rows_by_step.into_iter().flatten().collect();
        rows.sort_by_key(|&row| get_run(row));

        let get_clock =
            |name: &str| Some(trace.columns()[trace.find_column(name).ok()?].values_with_gaps());
        let decreases = |clock: &[f64], a: u32, b: u32| clock[get_step(b)] < clock[get_step(a)];
        let step_clock = get_clock(STEP);
        let is_same_run = |&a: &u32, &b: &u32| {
            get_run(a) == get_run(b) && !step_clock.is_some_and(|clock| decreases(clock, a, b))
        };
        let mut runs: Vec<Range<usize>> = Vec::new();
        for run in rows.chunk_by(is_same_run) {
            let start = runs.last().map_or(0, |last| last.end);
            runs.push(start..start + run.len());
        }
        // `t` may be a temperature, and an input is no clock.
        let is_unordered = |name: &&str| {
            get_clock(name).is_some_and(|clock| {
                let is_input = (0..examples.inputs.width()).any(|input| {
                    rows.iter()
                        .all(|&row| examples.inputs.row(row)[input] == clock[get_step(row)] as f32)
                });
                let pairs = rows
                    .windows(2)
                    .filter(|pair| decreases(clock, pair[0], pair[1]));
                !is_input && MIN_MEAN_RUN_LENGTH * pairs.count() > rows.len()
            })
        };
        if CLOCKS.iter().any(is_unordered) {
            return None;
        }
        let get_set = |&row: &u32| match (row as usize).checked_sub(holdout.training_count) {
            None => Set::Training,
            Some(index) if index < holdout.validation_count => Set::Validation,
            Some(_) => Set::Test,
        };
        Self::new(examples, &rows, rows.iter().map(get_set).collect(), runs)
    }

    /// The `rows` of `examples` are in time order. `sets` has one element for each, and `runs` holds
    /// ranges of their indices. `None` if they are too few, or sorted by the decision.
    pub(crate) fn new(
        examples: &Examples,
        rows: &[u32],
        sets: Vec<Set>,
        runs: Vec<Range<usize>>,
    ) -> Option<Self> {
        if rows.len() < MIN_ROW_COUNT.max(MIN_MEAN_RUN_LENGTH * runs.len()) {
            return None;
        }
        let gather = |matrix: &Matrix| {
            rows.iter()
                .flat_map(|&row| matrix.row(row))
                .copied()
                .collect()
        };
        let (actions, output_scales) = match &examples.decisions {
            Decisions::Outputs(matrix, _) => (gather(matrix), matrix.scales.clone()),
            Decisions::Actions(choices, _) => {
                let actions = rows.iter().map(|&row| choices[row as usize] as f32);
                (actions.collect(), Vec::new())
            }
        };
        let sequences = Self {
            input_count: examples.inputs.width(),
            inputs: gather(&examples.inputs),
            actions,
            output_scales,
            input_means: examples.inputs.means.clone(),
            input_scales: examples.inputs.scales.clone(),
            sets,
            runs,
        };
        (!sequences.is_sorted_by_decision()).then_some(sequences)
    }

    /// In such a log, a line that counts the rows would predict the decision.
    fn is_sorted_by_decision(&self) -> bool {
        let is_sorted = |column: usize| {
            let (mut has_risen, mut has_fallen) = (false, false);
            for row in self.runs.iter().flat_map(|run| run.clone().skip(1)) {
                let change = self.get_action(row)[column] - self.get_action(row - 1)[column];
                has_risen |= change > 0.0;
                has_fallen |= change < 0.0;
                if has_risen && has_fallen {
                    return false;
                }
            }
            has_risen || has_fallen
        };
        (0..self.action_width()).any(is_sorted)
    }

    fn action_width(&self) -> usize {
        self.output_scales.len().max(1)
    }

    #[inline]
    pub(super) fn get_inputs(&self, row: usize) -> &[f32] {
        &self.inputs[row * self.input_count..][..self.input_count]
    }

    #[inline]
    pub(super) fn get_action(&self, row: usize) -> &[f32] {
        &self.actions[row * self.action_width()..][..self.action_width()]
    }

    pub(super) fn max_run_length(&self) -> usize {
        self.runs.iter().map(Range::len).max().unwrap_or(0)
    }

    /// Up to `max_row_count` rows of these `sets`, from runs that are spread evenly over the log.
    pub(super) fn select(&self, sets: &'static [Set], max_row_count: usize) -> Sample<'_> {
        let is_selected = |row: &usize| sets.contains(&self.sets[*row]);
        let stride = ((0..self.sets.len()).filter(is_selected).count() / max_row_count).max(1);
        let mut remaining_count = max_row_count;
        let mut runs = Vec::new();
        let offsets = 0..stride.min(self.runs.len());
        for run in offsets.flat_map(|offset| self.runs[offset..].iter().step_by(stride)) {
            let rows = run.clone().filter(is_selected).take(remaining_count);
            if let Some((index, last)) = rows.enumerate().last() {
                remaining_count -= index + 1;
                runs.push(run.start..last + 1);
            }
        }
        Sample {
            sequences: self,
            runs,
            sets,
            columns: 0..self.action_width(),
            warm_start_steps: 0,
        }
    }
}

/// Some rows of the log, and the earlier rows of their runs.
#[derive(Clone)]
pub(super) struct Sample<'a> {
    pub(super) sequences: &'a Sequences,
    /// Each starts with the first row of a run.
    pub(super) runs: Vec<Range<usize>>,
    sets: &'static [Set],
    /// The logged outputs that a policy's outputs stand for.
    pub(super) columns: Range<usize>,
    /// For this many steps of each run, a policy is given the logged outputs, and is not scored.
    pub(super) warm_start_steps: usize,
}

impl Sample<'_> {
    /// The same rows, for a policy with only this `output`.
    pub(super) fn with_output(&self, output: usize) -> Self {
        Self {
            columns: output..output + 1,
            ..self.clone()
        }
    }

    pub(super) fn with_warm_start(&self, has_warm_start: bool) -> Self {
        let mean_length = self.sequences.sets.len() / self.sequences.runs.len();
        Self {
            warm_start_steps: usize::from(has_warm_start)
                * (mean_length / 10).clamp(2, MAX_WARM_START_STEPS),
            ..self.clone()
        }
    }

    #[inline]
    pub(super) fn contains(&self, row: usize) -> bool {
        self.sets.contains(&self.sequences.sets[row])
    }

    /// Its rows, without the first `skipped_count` of each run.
    pub(super) fn iter_rows(&self, skipped_count: usize) -> impl Iterator<Item = usize> + Clone {
        let rows = self
            .runs
            .iter()
            .flat_map(move |run| run.clone().skip(skipped_count));
        rows.filter(|&row| self.contains(row))
    }

    pub(super) fn row_count(&self) -> usize {
        self.iter_rows(self.warm_start_steps).count()
    }

    pub(super) fn get_action(&self, row: usize) -> &[f32] {
        &self.sequences.get_action(row)[self.columns.clone()]
    }

    /// Runs `policy` freely, and calls `visit` with each row and the policy's action there.
    pub(super) fn run_freely(&self, policy: &Policy, mut visit: impl FnMut(usize, &[f32])) {
        let controller = policy.controller();
        let mut action = vec![0.0; self.columns.len()];
        for run in &self.runs {
            let mut state = controller.reset();
            for row in run.clone() {
                controller.write_action(&mut state, self.sequences.get_inputs(row), &mut action);
                if row - run.start < self.warm_start_steps {
                    controller.set_outputs(&mut state, self.get_action(row));
                } else if self.contains(row) {
                    visit(row, &action);
                }
            }
        }
    }

    /// 1 for a wrong `action`; for outputs, the mean squared standardized error.
    #[inline]
    pub(super) fn compute_row_loss(&self, row: usize, action: &[f32]) -> f64 {
        let (logged, scales) = (self.get_action(row), &self.sequences.output_scales);
        if scales.is_empty() {
            return f64::from(u8::from(logged[0] != action[0]));
        }
        let errors = (logged.iter().zip(action).zip(&scales[self.columns.clone()]))
            .map(|((&logged, &value), scale)| (f64::from(logged) - f64::from(value)) / scale);
        errors.map(|error| error * error).sum::<f64>() / logged.len() as f64
    }

    /// The mean loss of a free run.
    pub(super) fn compute_loss(&self, policy: &Policy) -> f64 {
        let (mut total, mut row_count) = (0.0, 0.0);
        self.run_freely(policy, |row, action| {
            total += self.compute_row_loss(row, action);
            row_count += 1.0;
        });
        total / row_count
    }

    /// What the tree of `policy` would read at each of `rows`, given the logged previous outputs: a
    /// column for each input and `let` line. `rows` are distinct, and belong to this sample.
    pub(super) fn replay(&self, policy: &Policy, rows: &[usize]) -> Vec<Vec<f64>> {
        let mut columns =
            vec![vec![0.0; rows.len()]; self.sequences.input_count + policy.lets.len()];
        let mut pending: Vec<(usize, usize)> = rows.iter().copied().zip(0..).collect();
        pending.sort_unstable();
        let controller = policy.controller();
        for run in &self.runs {
            let mut state = controller.reset();
            let mut next_row = run.start;
            let first = pending.partition_point(|&(row, _)| row < run.start);
            for &(row, index) in pending[first..]
                .iter()
                .take_while(|(row, _)| *row < run.end)
            {
                for row in next_row..=row {
                    controller.replay(
                        &mut state,
                        self.sequences.get_inputs(row),
                        self.get_action(row),
                    );
                }
                next_row = row + 1;
                let values = state.get_tree_inputs(self.sequences.get_inputs(row));
                for (column, &value) in columns.iter_mut().zip(values) {
                    column[index] = value.into();
                }
            }
        }
        columns
    }
}
