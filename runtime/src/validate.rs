//! Seeded episodes, run on the device and summarized in a line that the host must match.
//!
//! `treeforge verify` prints the host's line. Running episodes needs the `validate` feature.

use core::fmt::{self, Display, Formatter};

use crate::checksum::compute_checksum;

/// A summary of some episodes. Two reports are equal only if every decision and return was.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    /// The number of episodes.
    pub episodes: u32,
    /// The number of decisions.
    pub steps: u64,
    /// The sum of the returns.
    pub return_sum: f64,
    /// The CRC-32 of the bits of every decision and every return, in order.
    pub digest: u32,
}

impl Report {
    /// Adds a decision: the action's index, or one value per output.
    pub fn add_step(&mut self, action: &[f32]) {
        self.steps += 1;
        for value in action {
            self.digest = compute_checksum(self.digest, &value.to_le_bytes());
        }
    }

    /// Adds a finished episode with `episode_return`.
    pub fn add_episode(&mut self, episode_return: f64) {
        self.episodes += 1;
        self.return_sum += episode_return;
        self.digest = compute_checksum(self.digest, &episode_return.to_le_bytes());
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mean = self.return_sum / f64::from(self.episodes);
        write!(
            f,
            "{} episodes, {} steps, mean return {mean}, digest {:08x}",
            self.episodes, self.steps, self.digest
        )
    }
}

/// Runs one episode of `plant` for each of `seeds`. `decide` returns the action's index, or the
/// outputs.
///
/// # Panics
/// If the plant does not have `INPUTS` inputs, or does not take `WIDTH` numbers per step.
#[cfg(feature = "validate")]
pub fn play<const INPUTS: usize, const WIDTH: usize>(
    plant: &impl treeforge_envs::Plant,
    seeds: core::ops::Range<u64>,
    mut decide: impl FnMut(&[f32; INPUTS]) -> [f32; WIDTH],
) -> Report {
    play_with_state(plant, seeds, &(), |(), inputs| decide(inputs))
}

/// As [`play`], for a stateful policy. Each episode starts with a copy of `initial_state`.
///
/// # Panics
/// As [`play`].
#[cfg(feature = "validate")]
pub fn play_with_state<S: Clone, const INPUTS: usize, const WIDTH: usize>(
    plant: &impl treeforge_envs::Plant,
    seeds: core::ops::Range<u64>,
    initial_state: &S,
    mut decide: impl FnMut(&mut S, &[f32; INPUTS]) -> [f32; WIDTH],
) -> Report {
    let spec = plant.spec();
    assert!(
        spec.inputs.len() == INPUTS && spec.controls.width() == WIDTH,
        "the policy does not fit the plant"
    );
    let mut report = Report::default();
    let mut inputs = [0.0; INPUTS];
    for seed in seeds {
        // Not through a tuple, whose copy of a large episode can overflow a small stack.
        let mut episode = plant.reset(seed);
        let mut state = initial_state.clone();
        let mut episode_return = 0.0;
        for _ in 0..spec.max_steps {
            plant.observe(&episode, &mut inputs);
            let action = decide(&mut state, &inputs);
            report.add_step(&action);
            let step = plant.step(&mut episode, &action);
            episode_return += step.reward;
            if step.ended {
                break;
            }
        }
        report.add_episode(episode_return);
    }
    report
}
