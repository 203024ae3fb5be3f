//! The episodes on the host that supply inputs and a reference report to the checks.

use std::ops::Range;

use treeforge_policy::{Policy, Result};
use treeforge_rollout::{Conditions, Simulator, record_episodes};
use treeforge_runtime::validate::Report;

/// The default number of episodes from which states are sampled.
pub const SAMPLE_EPISODES: u64 = 10;

/// Some episodes of a policy, on the device's form of its plant.
#[derive(Clone, Debug, Default)]
pub struct Episodes {
    /// Every input row that the policy received.
    pub inputs: Vec<f32>,
    /// The report that a device must produce for the same episodes.
    pub report: Report,
}

impl Episodes {
    /// Runs one episode per seed.
    pub fn record(plant: &dyn Simulator, policy: &Policy, seeds: Range<u64>) -> Result<Self> {
        let mut episodes = Self::default();
        for episode in record_episodes(plant, policy, seeds, &Conditions::exact(plant))? {
            for action in episode.actions.chunks(policy.interface.controls.width()) {
                episodes.report.add_step(action);
            }
            episodes.report.add_episode(episode.outcome.episode_return);
            episodes.inputs.extend(episode.inputs);
        }
        Ok(episodes)
    }
}

/// The input rows that `policy` receives in a few episodes on `plant`.
pub fn collect_episode_inputs(plant: &dyn Simulator, policy: &Policy) -> Result<Vec<f32>> {
    Ok(Episodes::record(plant, policy, 0..SAMPLE_EPISODES)?.inputs)
}
