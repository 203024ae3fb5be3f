//! Plants on which the task is to survive, so that a tree can reach the highest possible return.

use serde::{Deserialize, Serialize};

use super::Context;
use super::archive::Archive;
use super::evaluator::{Result, draw_fresh_seed};
use super::parameters::BudgetAllocation;
use super::rng::Rng;

/// Fewer episodes than this without a failure say too little to stop on.
const MIN_EPISODES: u64 = 64;

const MAX_STEP_LIMIT_FACTOR: u64 = 20;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Saturation {
    /// The steps spent when a tree first saturated under the final step limit.
    reached_at: Option<u64>,
}

impl Saturation {
    /// Whether a tree has saturated, and a smaller or a better one has been sought for long enough.
    pub fn is_solved(&self, archive: &Archive, context: &Context<'_>) -> bool {
        let spent = context.evaluator.spent_steps();
        let is_smallest = (archive.members.first()).is_some_and(|best| best.size.split_count <= 1);
        self.reached_at.is_some_and(|reached_at| {
            spent > context.budget / 100 && (is_smallest || spent > 4 * reached_at)
        })
    }

    /// Looks at the best tree. The first that saturates raises the step limit, if the plant and the
    /// budget allow, so that the winner does not merely fail late. Tells whether it did.
    pub fn update(
        &mut self,
        archive: &mut Archive,
        context: &mut Context<'_>,
        rng: &mut Rng,
    ) -> Result<bool> {
        if !is_saturated(archive) {
            // A higher return has turned up, or the best tree has changed.
            self.reached_at = None;
            return Ok(false);
        }
        if self.reached_at.is_some() || !has_constant_rewards(archive, context, rng)? {
            return Ok(false);
        }
        let max_steps = context.evaluator.conditions.max_steps;
        let affordable_factor = context.budget / (200 * MIN_EPISODES * u64::from(max_steps));
        let factor = affordable_factor.min(MAX_STEP_LIMIT_FACTOR);
        if factor < 2
            || context.has_raised_step_limit()
            || !context.task().simulator.allows_longer_episodes()
        {
            self.reached_at = Some(context.evaluator.spent_steps());
            return Ok(false);
        }
        context.evaluator.conditions.max_steps = max_steps.saturating_mul(factor as u32);
        context.allocation = BudgetAllocation::new(
            context.allocation.episode_count / factor as f64,
            context.parameters,
        );
        context.allocation.validation_count =
            (context.allocation.validation_count / 8).max(MIN_EPISODES);
        archive.validate_again(context).map(|()| true)
    }
}

/// Whether the best tree always reaches the step limit, with a return that no episode has exceeded,
/// where others fail. A constant action does not count: standing still often survives.
fn is_saturated(archive: &Archive) -> bool {
    let Some(best) = archive.members.first().map(|member| &member.entry) else {
        return false;
    };
    let best_return = best.outcomes[0].episode_return;
    let all_outcomes = || {
        archive
            .members
            .iter()
            .flat_map(|member| &member.entry.outcomes)
    };
    best.law.tree.complexity() > 0.0
        && best.outcomes.len() as u64 >= MIN_EPISODES
        && (best.outcomes.iter())
            .all(|outcome| !outcome.terminated && outcome.episode_return == best_return)
        && all_outcomes().all(|outcome| outcome.episode_return <= best_return)
        && all_outcomes().any(|outcome| outcome.terminated)
}

/// Equal returns alone may only mean that the plant has one scenario.
fn has_constant_rewards(archive: &Archive, context: &Context<'_>, rng: &mut Rng) -> Result<bool> {
    let seed = draw_fresh_seed(rng);
    let episodes = context
        .evaluator
        .record(&archive.members[0].entry.law, seed..seed + 1)?;
    let rewards = &episodes[0].rewards;
    Ok(rewards.iter().all(|&reward| reward == rewards[0]))
}

#[cfg(test)]
mod tests {
    use super::super::archive::Member;
    use super::super::fixtures::{parse_law, with_context};
    use super::*;

    #[test]
    fn a_tree_that_always_survives_raises_the_step_limit_once() {
        with_context("CartPole-v1", 10_000_000_000, |context, rng| {
            let text = "if 0.02*x + 0.08*v + theta + 0.3*omega > 0 { right } else { left }";
            let balancing = parse_law("inputs x, v, theta, omega actions left, right", text);
            let (mut archive, mut saturation) = (Archive::new(0), Saturation::default());
            archive
                .submit(
                    vec![Member::new(context.create_blank_law(), 1, context)],
                    context,
                )
                .unwrap();
            assert!(!saturation.update(&mut archive, context, rng).unwrap());
            archive
                .submit(vec![Member::new(balancing, 2, context)], context)
                .unwrap();
            let raises = [(); 2].map(|()| saturation.update(&mut archive, context, rng).unwrap());
            assert_eq!(
                (raises, context.evaluator.conditions.max_steps),
                ([true, false], 10_000)
            );
            assert!(saturation.reached_at.is_some() && !saturation.is_solved(&archive, context));
        });
    }
}
