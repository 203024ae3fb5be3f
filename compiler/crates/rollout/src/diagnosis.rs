//! What a mean return alone would hide.

use serde::{Deserialize, Serialize};
use treeforge_policy::{Controller, Result};

use super::{Conditions, Episode, Score, Simulator, record_episodes};

/// A fact that limits what a score says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Caveat {
    /// The seed changes nothing.
    IdenticalEpisodes,
    /// The plant ends every episode at its first step.
    ImmediateTermination,
    /// The search returned the policy that it started from.
    StartKept,
    /// The search found nothing better than one fixed action.
    NothingBeatAConstant,
}

impl std::fmt::Display for Caveat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::IdenticalEpisodes => {
                "All episodes are the same, whatever the seed, so this score covers one scenario. \
                 Draw the initial state and the disturbances from the seed in the plant's reset."
            }
            Self::ImmediateTermination => {
                "Every episode terminates at step 1. Unless the task is a single decision, check \
                 that the reward does not pay for ending early."
            }
            Self::StartKept => {
                "The start was kept: no candidate beat it by more than two standard errors."
            }
            Self::NothingBeatAConstant => {
                "Nothing beat a constant action. Check that the reward depends on the actions \
                 within an episode, or raise the budget."
            }
        })
    }
}

/// The caveats of the `score` that `controller` reached on the seeds from `first_seed`.
pub fn find_caveats(
    simulator: &dyn Simulator,
    controller: Controller<'_>,
    first_seed: u64,
    conditions: &Conditions,
    score: &Score,
) -> Result<Vec<Caveat>> {
    const COMPARED_EPISODES: u64 = 8;
    list_caveats(score, || {
        let seeds = first_seed..first_seed + score.episodes.min(COMPARED_EPISODES);
        let episodes = record_episodes(simulator, controller, seeds, &conditions.for_sampling())?;
        let is_same = |other: &Episode| other.inputs == episodes[0].inputs;
        Ok(episodes.iter().all(is_same))
    })
}

/// The caveats of `score`. `have_same_inputs` says whether its episodes are identical.
pub(super) fn list_caveats(
    score: &Score,
    have_same_inputs: impl FnOnce() -> Result<bool>,
) -> Result<Vec<Caveat>> {
    let mut caveats = Vec::new();
    // Equal returns alone prove nothing: a solved survival task has them too.
    if score.episodes > 1 && score.sd <= 1e-9 * score.mean.abs() && have_same_inputs()? {
        caveats.push(Caveat::IdenticalEpisodes);
    }
    if score.terminated_count == Some(score.episodes) && score.steps == score.episodes {
        caveats.push(Caveat::ImmediateTermination);
    }
    Ok(caveats)
}
