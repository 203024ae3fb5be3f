//! The runs on which an artifact with `let` lines or state is most likely to be wrong.
//!
//! A wrong constant in a line shows only through later decisions. So each step tries several rows
//! from the current state, and bisects between two that decide differently: it ends next to a
//! boundary, or where an output is not clamped, and there any error in the state is visible. Other
//! runs drive each line to both ends of its range first.

use std::collections::HashMap;

use rand::RngExt;
use rand::seq::IndexedRandom;
use treeforge_policy::{Controller, Leaf, LetForm, Policy, State};

use super::{ProbeGenerator, Row, SPECIAL_BITS};
use crate::step::Step;

/// The steps of a random run.
const RUN_LENGTH: usize = 48;
/// The rows that are tried at each step.
const CANDIDATE_COUNT: usize = 4;
/// The steps of one drive toward an end of a line's range, unless that takes longer to reach.
const SHORT_DRIVE_LENGTH: usize = 48;
/// The approximate limit on the steps of all longer drives together.
const MAX_LONG_DRIVE_STEPS: usize = 30_000;
/// A drive ends once the line has kept its value for this many steps.
const MAX_STALLED_STEPS: usize = 24;

/// One possible next step.
#[derive(Clone)]
struct Trial {
    row: Row,
    state: State,
    action: Vec<f32>,
    leaf: *const Leaf,
}

pub(super) struct SequenceGenerator<'a> {
    base: &'a mut ProbeGenerator,
    policy: &'a Policy,
    controller: Controller<'a>,
    typical: &'a [Row],
    /// Each condition on one input, as the input's index and the threshold.
    thresholds: Vec<(usize, f32)>,
    /// Whether rows may lie far outside the sampling ranges.
    is_wide: bool,
    state: State,
    latest: Trial,
    /// What precedes the next step.
    resets: bool,
    overriding_action: Option<Vec<f32>>,
    visit_counts: HashMap<*const Leaf, usize>,
}

impl<'a> SequenceGenerator<'a> {
    /// Adds the steps for `policy` to `base`.
    pub(super) fn probe_policy(
        base: &'a mut ProbeGenerator,
        policy: &'a Policy,
        typical: &'a [Row],
    ) {
        let controller = policy.controller();
        let thresholds = (policy.tree.conditions())
            .filter_map(|condition| Some((condition.axis_aligned_input()?, condition.threshold)))
            .filter(|&(input, _)| input < policy.interface.inputs.len());
        let mut generator = Self {
            latest: Trial {
                row: base.sample_row(),
                state: controller.reset(),
                action: Vec::new(),
                leaf: std::ptr::null(),
            },
            base,
            policy,
            controller,
            typical,
            thresholds: thresholds.collect(),
            is_wide: false,
            state: controller.reset(),
            resets: true,
            overriding_action: None,
            visit_counts: HashMap::new(),
        };
        for index in 0..(48 + policy.tree.split_count()).min(256) {
            generator.add_random_run(index);
        }
        generator.add_extreme_run();
        let has_long_drives =
            |form: &LetForm| form.is_stateful() && form.declared_range().is_some();
        let lines = policy.lets.iter();
        let long_count = lines.filter(|line| has_long_drives(&line.form)).count();
        for (index, line) in policy.lets.iter().enumerate() {
            let is_long = has_long_drives(&line.form);
            if is_long || line.form.declared_range().is_some() {
                generator.drive_line(
                    index,
                    false,
                    SHORT_DRIVE_LENGTH * if is_long { 8 } else { 1 },
                );
                let length = MAX_LONG_DRIVE_STEPS / (3 * long_count.max(1));
                generator.drive_line(
                    index,
                    true,
                    if is_long { length } else { SHORT_DRIVE_LENGTH },
                );
            }
        }
    }

    fn start_run(&mut self, is_wide: bool) {
        (self.state, self.is_wide, self.resets) = (self.controller.reset(), is_wide, true);
        self.latest.row = self.base.sample_row();
    }

    /// Every third run has special values, which can leave a filter far out of range for good.
    fn add_random_run(&mut self, index: usize) {
        self.start_run(index % 2 == 1);
        let has_special_values = index % 3 == 2;
        for step in 0..RUN_LENGTH {
            if self.base.rng.random_ratio(1, 12) {
                let action = self.sample_action();
                self.override_action(action);
            }
            if has_special_values && self.base.rng.random_ratio(1, if step == 0 { 2 } else { 8 }) {
                let mut row = self.latest.row.clone();
                let input = self.base.rng.random_range(0..row.len());
                row[input] = self.take_special_value();
                self.commit_trial(self.run_trial(row));
            } else if self.base.rng.random_ratio(1, 4) {
                self.commit_trial(self.run_trial(self.latest.row.clone()));
            } else {
                self.add_boundary_step();
            }
        }
    }

    /// Jumps between the largest inputs, where floats overflow and integers must not.
    fn add_extreme_run(&mut self) {
        self.start_run(true);
        for _ in 0..2 * RUN_LENGTH {
            let mut sample = |_| {
                *[f32::MIN, f32::MAX]
                    .choose(&mut self.base.rng)
                    .unwrap_or(&0.0)
            };
            let row = self.latest.row.iter().map(&mut sample).collect();
            self.commit_trial(self.run_trial(row));
        }
    }

    /// Takes the line at `index` to its maximum, its minimum and its maximum again, in at most
    /// `max_length` steps each. What follows an end shows where that end was.
    fn drive_line(&mut self, index: usize, is_wide: bool, max_length: usize) {
        self.start_run(is_wide);
        let counts_steps = matches!(self.policy.lets[index].form, LetForm::DwellSteps { .. });
        for sign in [1.0, -1.0, 1.0] {
            let held_action = counts_steps.then(|| self.sample_action());
            let get_value = |trial: &Trial| sign * trial.state.let_values()[index];
            let (mut stalled_count, mut was_bisected) = (0, false);
            for _ in 0..max_length {
                if let Some(action) = &held_action {
                    self.override_action(action.clone());
                }
                let candidates = self.run_candidates();
                // The first of equals is the latest row.
                let compare = |a: &&Trial, b: &&Trial| get_value(b).total_cmp(&get_value(a));
                let best = candidates.iter().min_by(compare).unwrap_or(&candidates[0]);
                let has_stalled = get_value(best) == get_value(&self.latest);
                stalled_count = if has_stalled { stalled_count + 1 } else { 0 };
                let is_crossing = best.leaf != self.latest.leaf && !was_bisected;
                was_bisected = is_crossing || self.base.rng.random_ratio(1, 8);
                let boundary = was_bisected.then(|| self.find_boundary(best, &candidates));
                self.commit_trial(boundary.flatten().unwrap_or_else(|| best.clone()));
                if stalled_count == MAX_STALLED_STEPS {
                    break;
                }
            }
            for _ in 0..8 {
                self.add_boundary_step();
            }
        }
    }

    /// Prefers the leaves that have been reached least often.
    fn add_boundary_step(&mut self) {
        let mut candidates = self.run_candidates();
        candidates.reverse();
        candidates.sort_by_key(|trial| self.visit_counts.get(&trial.leaf).copied());
        let boundary = self.find_boundary(&candidates[0], &candidates);
        self.commit_trial(boundary.unwrap_or_else(|| candidates.swap_remove(0)));
    }

    /// A trial between `start` and one of `candidates` that decides differently, if any does.
    fn find_boundary(&mut self, start: &Trial, candidates: &[Trial]) -> Option<Trial> {
        const MAX_BISECTIONS: usize = 48;
        let is_finite = |trial: &Trial| trial.row.iter().all(|input| input.is_finite());
        let end = (candidates.iter())
            .find(|trial| trial.action != start.action && is_finite(trial) && is_finite(start))?;
        let outputs =
            (0..start.action.len()).filter(|&index| start.action[index] != end.action[index]);
        let output = *outputs.collect::<Vec<_>>().choose(&mut self.base.rng)?;
        let fraction = self.base.rng.random_range(0.1..0.9);
        let level = start.action[output] * (1.0 - fraction) + end.action[output] * fraction;
        let seeks_leaf = start.leaf != end.leaf && self.base.rng.random();
        let is_like_start = |trial: &Trial| {
            if seeks_leaf {
                trial.leaf == start.leaf
            } else {
                (trial.action[output] < level) == (start.action[output] < level)
            }
        };
        let mut ends = [start.clone(), end.clone()];
        for _ in 0..MAX_BISECTIONS {
            let pairs = ends[0].row.iter().zip(&ends[1].row);
            let middle: Row = pairs.map(|(a, b)| a.midpoint(*b)).collect();
            if ends.iter().any(|end| end.row == middle) {
                break;
            }
            let trial = self.run_trial(middle);
            let side = usize::from(!is_like_start(&trial));
            ends[side] = trial;
        }
        ends.into_iter().nth(self.base.rng.random_range(0..2))
    }

    /// The trials of the latest row, and of some others.
    fn run_candidates(&mut self) -> Vec<Trial> {
        let mut rows = vec![self.latest.row.clone()];
        if !rows[0].iter().all(|input| input.abs() < 1e30) {
            rows[0] = self.base.sample_row();
        }
        for _ in 0..CANDIDATE_COUNT {
            rows.push(self.sample_neighbour(&rows[0]));
        }
        rows.into_iter().map(|row| self.run_trial(row)).collect()
    }

    fn sample_neighbour(&mut self, row: &[f32]) -> Row {
        let (fresh, mut row) = (self.base.sample_row(), row.to_vec());
        let rng = &mut self.base.rng;
        let input = rng.random_range(0..row.len());
        let range = self.base.sampling_ranges[input];
        let offset = range.half_width().max(f32::EPSILON) * rng.random_range(-1.0..1.0);
        match rng.random_range(0..if self.is_wide { 8 } else { 6 }) {
            0 => row = fresh,
            1 => row[input] = fresh[input],
            2 => row[input] = if rng.random() { range.low } else { range.high },
            3 => row[input] += offset / (1 << rng.random_range(0..12)) as f32,
            4 => row = self.typical.choose(rng).cloned().unwrap_or(fresh),
            5 => match self.thresholds.choose(rng) {
                Some(&(input, threshold)) => {
                    let sides = [threshold.next_down(), threshold, threshold.next_up()];
                    row[input] = sides[rng.random_range(0..sides.len())];
                }
                None => row = fresh,
            },
            _ => row[input] = fresh[input] + offset * (1 << rng.random_range(1..16)) as f32,
        }
        row
    }

    /// An action for `set_outputs`. An output may be out of range, a tie or a special value.
    fn sample_action(&mut self) -> Vec<f32> {
        let controls = &self.policy.interface.controls;
        if controls.outputs().is_empty() {
            return vec![self.base.rng.random_range(0..controls.names().len()) as f32];
        }
        let sample = |output: &treeforge_policy::Output| {
            let range = output.range.to_search_range();
            let value = range.interpolate(self.base.rng.random());
            match self.base.rng.random_range(0..6) {
                0 => self.take_special_value(),
                1 => value + range.half_width() * self.base.rng.random_range(-4.0..4.0),
                2 => value.floor() + 0.5,
                _ => value,
            }
        };
        controls.outputs().iter().map(sample).collect()
    }

    fn take_special_value(&mut self) -> f32 {
        f32::from_bits(self.base.specials.next().unwrap_or(SPECIAL_BITS[0]))
    }

    fn override_action(&mut self, action: Vec<f32>) {
        self.controller.set_outputs(&mut self.state, &action);
        self.overriding_action = Some(action);
    }

    fn run_trial(&self, row: Row) -> Trial {
        let mut state = self.state.clone();
        let mut action = vec![0.0; self.policy.interface.controls.width()];
        self.controller.write_action(&mut state, &row, &mut action);
        Trial {
            leaf: self.policy.tree.find_leaf(state.get_tree_inputs(&row)),
            row,
            state,
            action,
        }
    }

    fn commit_trial(&mut self, trial: Trial) {
        let overriding_action = self.overriding_action.take();
        let step = Step {
            inputs: &trial.row,
            resets: std::mem::take(&mut self.resets),
            overriding_action: overriding_action.as_deref(),
        };
        step.encode(self.policy, &mut self.base.values);
        *self.visit_counts.entry(trial.leaf).or_default() += 1;
        self.state.clone_from(&trial.state);
        self.latest = trial;
    }
}
