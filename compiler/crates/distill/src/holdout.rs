//! Splits the runs of a log into training, validation and test sets.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use treeforge_trace::Trace;

use super::rare::RARE_ACTION_RATIO;

/// The fraction of rows in the test set, and in the validation set.
const HELD_OUT_FRACTION: f64 = 0.15;
const MIN_RUN_COUNT: usize = 6;
/// The number of contiguous segments that replace the runs if there are too few.
const SEGMENT_COUNT: usize = 100;

/// Consecutive steps are correlated, so complete runs are held out.
pub(super) struct Holdout {
    /// The training, validation and test steps. The training steps are shuffled, so that any prefix
    /// of a subset of them is an unbiased sample.
    pub(super) order: Vec<u32>,
    /// The number of training steps.
    pub(super) training_count: usize,
    /// The number of validation steps.
    pub(super) validation_count: usize,
    pub(super) by_run: bool,
}

impl Holdout {
    /// Divides these `steps` of `trace`, of which there are at least three. With `is_discrete`, a
    /// rare action stays in the training set.
    pub(super) fn new(trace: &Trace, steps: &[u32], is_discrete: bool, seed: u64) -> Self {
        let run_count = trace
            .runs()
            .iter()
            .max()
            .map_or(0, |&last| last as usize + 1);
        let mut parts = vec![Vec::new(); run_count];
        for &step in steps {
            parts[trace.runs()[step as usize] as usize].push(step);
        }
        parts.retain(|part| !part.is_empty());
        let by_run = parts.len() >= MIN_RUN_COUNT;
        if !by_run {
            parts = vec![Vec::new(); SEGMENT_COUNT.min(steps.len())];
            for (index, &step) in steps.iter().enumerate() {
                let part = index * parts.len() / steps.len();
                parts[part].push(step);
            }
        }
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        parts.shuffle(&mut rng);
        if is_discrete {
            parts = reserve_rare_actions(trace, parts);
        }
        let max_parts = parts.len() / 3;
        let [test_steps, validation_steps] = [(); 2].map(|()| {
            let mut rows = Vec::new();
            for _ in 0..max_parts {
                if (rows.len() as f64) < HELD_OUT_FRACTION * steps.len() as f64 {
                    rows.extend(parts.pop().unwrap_or_default());
                }
            }
            rows
        });
        let mut training_steps = parts.concat();
        training_steps.shuffle(&mut rng);
        Self {
            training_count: training_steps.len(),
            validation_count: validation_steps.len(),
            order: [training_steps, validation_steps, test_steps].concat(),
            by_run,
        }
    }
}

/// Parts are held out from the end of the list. Moves to its start each part whose removal would
/// leave a rare action with less than half of its rows.
fn reserve_rare_actions(trace: &Trace, parts: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
    let get_action = |step: &u32| trace.action_indices()[*step as usize] as usize;
    let mut counts = vec![0_usize; trace.actions().len()];
    (parts.iter().flatten()).for_each(|step| counts[get_action(step)] += 1);
    let step_count: usize = counts.iter().sum();
    let mut held_out_counts = vec![0; counts.len()];
    let (mut reserved, mut others) = (Vec::new(), Vec::new());
    let mut held_out_count = 0;
    for part in parts.into_iter().rev() {
        if (held_out_count as f64) < 2.0 * HELD_OUT_FRACTION * step_count as f64 {
            (part.iter()).for_each(|step| held_out_counts[get_action(step)] += 1);
            let is_depleted = |action: usize| {
                counts[action] * RARE_ACTION_RATIO <= step_count
                    && 2 * held_out_counts[action] > counts[action]
            };
            if part.iter().map(get_action).any(is_depleted) {
                (part.iter()).for_each(|step| held_out_counts[get_action(step)] -= 1);
                reserved.push(part);
                continue;
            }
            held_out_count += part.len();
        }
        others.push(part);
    }
    reserved.extend(others.into_iter().rev());
    reserved
}
