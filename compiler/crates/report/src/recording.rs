//! Episodes of a policy or of a Python controller, step by step.

use std::ops::Range;

use treeforge_policy::Result;
use treeforge_rollout::{AnyController, Conditions, Episode, Simulator, record_episodes};

use super::interception::{InterceptedPlant, SignalRecorder};

/// The maximum number of recorded steps of an episode.
const MAX_RECORDED_STEPS: u32 = 10_000;

/// Consecutive episodes of one controller.
#[derive(Default)]
pub(super) struct Recording {
    /// Each input row also holds the controller's `let` lines.
    pub episodes: Vec<Episode>,
    /// For each episode, the selected signals after each step. Empty if none is selected.
    pub signal_rows: Vec<Vec<f32>>,
}

impl Recording {
    /// `signal_indices` selects among the `plant`'s signals.
    pub fn new(
        plant: &dyn Simulator,
        controller: AnyController<'_>,
        seeds: Range<u64>,
        conditions: &Conditions,
        signal_indices: &[usize],
    ) -> Result<Self> {
        let conditions = Conditions {
            max_steps: conditions.max_steps.min(MAX_RECORDED_STEPS),
            constraints: Vec::new(),
            ..conditions.clone()
        };
        let interceptor = &SignalRecorder::new(signal_indices);
        let intercepted = InterceptedPlant { plant, interceptor };
        let plant = if signal_indices.is_empty() {
            plant
        } else {
            &intercepted
        };
        let mut episodes = match controller {
            AnyController::Policy(policy) => record_episodes(plant, policy, seeds, &conditions)?,
            AnyController::Python(_) => controller.record_episodes(plant, seeds, &conditions)?,
        };
        for episode in &mut episodes {
            episode.inputs = episode.collect_tree_inputs();
            episode.let_values = Vec::new();
        }
        Ok(Self {
            episodes,
            signal_rows: interceptor.take_rows(),
        })
    }
}
