//! Chooses among a distilled front by return.

use treeforge_policy::Result;
use treeforge_rollout::{Batch, Conditions, Evaluator, Job, LocalEvaluator, Score, Simulator};

use super::Distillation;
use super::race::{compute_lead, has_failed};

/// Reported scores use seeds from 0, so the choice does not flatter them.
const FIRST_SEED: u64 = 1 << 30;
/// By default the whole front runs for about this long, within these numbers of episodes.
const DEFAULT_NANOS: f64 = 1e10;
const DEFAULT_EPISODE_COUNTS: (u64, u64) = (10, 500);

/// How the trees of a front did on their plant.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReturnChoice {
    /// One for each tree, on the same seeds.
    pub scores: Vec<Score>,
    /// For each tree, the episodes that violated a constraint or had no finite return.
    pub failure_counts: Vec<usize>,
}

/// Runs each tree of `distilled` on `episode_count` episodes of `plant`, by default as many as its
/// cost allows. Of those with the fewest failures, chooses the smallest whose return is within one
/// standard error of the best. If possible, it gives each action that the earlier choice gave.
pub fn choose_by_return(
    distilled: &mut Distillation,
    plant: &dyn Simulator,
    episode_count: Option<u64>,
) -> Result<ReturnChoice> {
    let conditions = Conditions::exact(plant).for_sampling().fast();
    let nanos_per_seed = distilled.front.len() as f64
        * f64::from(conditions.max_steps)
        * plant.description().step_nanos;
    let (min_count, max_count) = DEFAULT_EPISODE_COUNTS;
    let default_count = ((DEFAULT_NANOS / nanos_per_seed) as u64).clamp(min_count, max_count);
    let seeds = FIRST_SEED..FIRST_SEED.saturating_add(episode_count.unwrap_or(default_count));
    let mut jobs = Vec::new();
    for tree in &distilled.front {
        plant.description().check_policy(&tree.policy)?;
        jobs.push(Job {
            controller: tree.policy.controller(),
            seeds: seeds.clone(),
        });
    }
    let outcomes = LocalEvaluator(plant).evaluate(Batch::new(&jobs, &conditions))?;
    let scores = Vec::from_iter(outcomes.iter().map(|own| Score::from_outcomes(own)));
    let failure_counts = Vec::from_iter(
        (outcomes.iter()).map(|own| own.iter().filter(|outcome| has_failed(outcome)).count()),
    );
    let chosen_by_accuracy = distilled.chosen;
    let min_failure_count = failure_counts.iter().min();
    let safest =
        (0..scores.len()).filter(|&index| Some(&failure_counts[index]) == min_failure_count);
    let best = (safest.clone())
        .max_by(|&a, &b| scores[a].mean.total_cmp(&scores[b].mean))
        .unwrap_or(chosen_by_accuracy);
    let near_best = safest.filter(|&index| {
        let lead = compute_lead(&outcomes[index], &outcomes[best]);
        lead.mean >= -lead.standard_error()
    });
    // The plant may never show the cause of a rare action, such as a shutdown.
    let unreachable = &distilled.unreachable_actions;
    let loses_action = |&index: &usize| {
        (unreachable[index].iter()).any(|action| !unreachable[chosen_by_accuracy].contains(action))
    };
    distilled.chosen = near_best.min_by_key(loses_action).unwrap_or(best);
    distilled.log.unreachable_actions = unreachable[distilled.chosen].clone();
    Ok(ReturnChoice {
        scores,
        failure_counts,
    })
}
