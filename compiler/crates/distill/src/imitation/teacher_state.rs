//! Finds out whether a teacher has state, and which `let` lines stand for it.

use treeforge_policy::{Policy, Result};
use treeforge_rollout::{AnyController, Episode};

use super::dataset::{Dataset, request_labels};
use crate::state::{self, Sequences, Set};
use crate::{Settings, compute_reference_loss};

/// The most steps that the test for state shows to the teacher.
const MAX_PROBE_COUNT: usize = 64;
/// State is recovered from this many rows, and compared with stateless trees on fewer.
const RECOVERY_ROWS: usize = 30_000;
const REFERENCE_ROWS: usize = 4000;
/// One episode in this many validates the recovered policies.
const VALIDATION_PERIOD: usize = 4;

/// Whether `teacher` decides differently when it sees steps of its own `episode` in reverse order,
/// as one with state or noise does. Also returns the number of those steps.
pub(super) fn depends_on_history(
    teacher: AnyController<'_>,
    episode: &Episode,
    width: usize,
) -> Result<(bool, u64)> {
    if let AnyController::Policy(controller) = teacher {
        return Ok((controller.is_stateful(), 0));
    }
    let step_count = episode.rewards.len();
    let steps = (0..step_count)
        .step_by(step_count.div_ceil(MAX_PROBE_COUNT))
        .rev();
    let labels = request_labels(teacher, episode, steps.clone(), width)?;
    let expected = steps
        .clone()
        .flat_map(|step| &episode.actions[step * width..][..width]);
    Ok((!labels.iter().eq(expected), steps.len() as u64))
}

/// The stateful policy that explains the teacher's own episodes, if it clearly beats stateless ones.
pub(super) fn recover_state(
    demonstrations: &Dataset<'_>,
    template: &Policy,
    settings: &Settings,
) -> Option<Policy> {
    let (examples, lengths) = demonstrations.collect_sequences(RECOVERY_ROWS);
    let (mut sets, mut runs) = (Vec::new(), Vec::new());
    for (index, length) in lengths.into_iter().enumerate() {
        let set = if index % VALIDATION_PERIOD == 1 {
            Set::Validation
        } else {
            Set::Training
        };
        runs.push(sets.len()..sets.len() + length);
        sets.resize(sets.len() + length, set);
    }
    let rows = examples.list_rows();
    let (training_rows, validation_rows): (Vec<u32>, Vec<u32>) = rows
        .iter()
        .partition(|&&row| sets[row as usize] == Set::Training);
    let sequences =
        Sequences::new(&examples, &rows, sets, runs).filter(|_| !validation_rows.is_empty())?;
    let compute_stateless_loss = || {
        let stride = training_rows.len().div_ceil(REFERENCE_ROWS);
        let spread_rows = Vec::from_iter(training_rows.iter().copied().step_by(stride));
        compute_reference_loss(&examples, &spread_rows, &validation_rows)
    };
    let mut recovery = state::recover(&sequences, template, settings, compute_stateless_loss)?;
    Some(recovery.front.swap_remove(recovery.chosen).policy)
}
