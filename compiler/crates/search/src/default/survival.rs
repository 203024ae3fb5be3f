//! A bonus for each step before termination makes standing still a local optimum: whatever moves, falls.

use treeforge_rollout::{Episode, Outcome};

/// What each step pays for mere survival, or 0 if the plant does not terminate or pays for nothing else.
///
/// It is the median reward of a first step, before any action has had time to gain or lose, with a
/// margin so that standing still surely earns nothing.
pub fn estimate_survival_bonus(survey: &[Episode]) -> f64 {
    const MARGIN: f64 = 1.05;
    const MIN_PEAK_RATIO: f64 = 1.1;
    let mut first_rewards = Vec::from_iter(survey.iter().map(|episode| episode.rewards[0]));
    first_rewards.sort_by(f64::total_cmp);
    let Some(&bonus) = first_rewards.get(first_rewards.len() / 2) else {
        return 0.0;
    };
    let mut rewards = survey.iter().flat_map(|episode| &episode.rewards);
    let is_bonus = bonus > 0.0
        && survey.iter().any(|episode| episode.outcome.terminated)
        && rewards.any(|&reward| reward > MIN_PEAK_RATIO * bonus);
    if is_bonus { MARGIN * bonus } else { 0.0 }
}

/// Takes `bonus` for each step out of the returns.
pub fn subtract_bonus(outcomes: &mut [Outcome], bonus: f64) {
    for outcome in outcomes {
        outcome.episode_return -= bonus * f64::from(outcome.step_count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_terminating_plant_that_also_pays_for_something_else_has_a_bonus() {
        let estimate = |rewards: [f64; 3], terminated| {
            estimate_survival_bonus(&[Episode {
                rewards: rewards.into(),
                outcome: Outcome {
                    terminated,
                    ..Outcome::default()
                },
                ..Episode::default()
            }])
        };
        assert!((2.0..2.2).contains(&estimate([2.0, 3.0, 0.0], true)));
        assert_eq!(estimate([2.0, 3.0, 0.0], false), 0.0);
        assert_eq!(estimate([2.0, 2.0, 0.0], true), 0.0);
        assert_eq!(estimate([-2.0, 3.0, 0.0], true), 0.0);
    }
}
