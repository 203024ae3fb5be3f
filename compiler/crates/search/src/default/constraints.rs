//! What violating a constraint costs in the search, and coming near to it.
//!
//! An episode pays `barrier * exp(-margin / scale)`, where the scale is that of the tail of the
//! leader's margins. The mean of that exponential bounds the probability of a violation, so a few
//! hundred episodes steer away from violations that are too rare to be among them.

use serde::{Deserialize, Serialize};
use treeforge_rollout::{Episode, Outcome, Score};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConstraintPenalty {
    /// For each constraint, the distance over which the leader's small margins get `e` times rarer.
    pub scales: Vec<f64>,
    /// The most that a controller is known to gain or lose.
    pub return_scale: f64,
    /// From 0 to 1. Early violations cost little, so that doing nothing does not end the search.
    pub strictness: f64,
    pub barrier: f64,
    /// The seeds on which the leader came nearest to a violation, the nearest first.
    pub hard_seeds: Vec<u64>,
    /// The fraction of all episodes that one of them stands for.
    pub hard_seed_weight: f64,
}

impl ConstraintPenalty {
    pub fn new(constraint_count: usize, survey: &[Episode]) -> Self {
        let returns = survey
            .iter()
            .map(|episode| episode.outcome.episode_return.abs());
        Self {
            scales: vec![f64::from(f32::MIN_POSITIVE); constraint_count],
            return_scale: returns
                .filter(|value| value.is_finite())
                .fold(1e-9, f64::max),
            ..Self::default()
        }
    }

    pub fn compute(&self, outcome: &Outcome) -> f64 {
        let compute = |(&margin, scale): (&f32, &f64)| match f64::from(margin) / scale {
            // A count or a clamped output that just reaches its limit is not near to exceeding it.
            0.0 => 0.0,
            distance @ 0.0.. => self.barrier * libm::exp(-distance),
            distance => {
                let violation = self.return_scale * libm::pow(1e7, self.strictness) + self.barrier;
                violation * (1.0 + 0.1 * libm::log1p((-distance).min(1e60)))
            }
        };
        outcome.margins.iter().zip(&self.scales).map(compute).sum()
    }

    /// The score of `outcomes` from whose returns this penalty was subtracted, without it.
    pub fn compute_plain_score(&self, outcomes: &[Outcome]) -> Score {
        let score = Score::from_outcomes(outcomes);
        if self.scales.is_empty() {
            return score;
        }
        let returns = outcomes
            .iter()
            .map(|own| own.episode_return + self.compute(own));
        Score {
            terminated_count: score.terminated_count,
            ..Score::from_returns(returns, score.steps)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_rises_as_the_margin_falls_and_any_violation_outweighs_the_return() {
        let penalty = ConstraintPenalty {
            scales: vec![0.5],
            return_scale: 10.0,
            strictness: 1.0,
            barrier: 1000.0,
            ..ConstraintPenalty::default()
        };
        let costs = [0.0, 20.0, 1.0, 1e-6, -1e-6, -5.0, f32::NEG_INFINITY].map(|margin| {
            penalty.compute(&Outcome {
                margins: [margin].into(),
                ..Outcome::default()
            })
        });
        assert!(costs.is_sorted_by(|a, b| a < b), "{costs:?}");
        assert!(costs[1] < 1e-9 && costs[4] > 1e8 && costs[6].is_finite());
    }
}
