//! Runs episodes for the search, and stops before they could exceed its budget.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::RngExt;
use treeforge_policy::{Error, Law};
use treeforge_rollout::{
    self as rollout, Batch, Conditions, Episode, Evaluator, Job, LocalEvaluator, Outcome,
};

use super::constraints::ConstraintPenalty;
use super::probes::Probes;
use super::rng::Rng;
use super::shield::apply_shield;
use crate::{SEARCH_SEEDS, Task};

/// Seeds below this validate trees, and the others tune and compare them.
const FIRST_FRESH_SEED: u64 = SEARCH_SEEDS.start + (1 << 29);

/// A probe that trips costs this fraction of what a trip loses.
const PROBE_WEIGHT: f64 = 0.02;

/// Replaces a return that is not finite, so that it loses to every real one.
const FAILED_RETURN: f64 = -1e100;

/// Why a part of the search ended early.
#[derive(Debug)]
pub enum Stop {
    BudgetExhausted,
    Failed(Error),
}

pub type Result<T> = std::result::Result<T, Stop>;

/// `None` if the budget ran out.
pub fn allow_exhaustion<T>(result: Result<T>) -> treeforge_policy::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Stop::BudgetExhausted) => Ok(None),
        Err(Stop::Failed(error)) => Err(error),
    }
}

pub struct BudgetedEvaluator<'a> {
    pub task: &'a Task<'a>,
    pub conditions: Conditions,
    pub constraints: ConstraintPenalty,
    pub probes: Probes,
    pub step_limit: u64,
    pub step_count: AtomicU64,
}

impl BudgetedEvaluator<'_> {
    pub fn spent_steps(&self) -> u64 {
        self.step_count.load(Relaxed)
    }

    /// The episodes that fit in the rest of the budget even if none of them terminates.
    pub fn count_affordable_episodes(&self) -> u64 {
        self.step_limit.saturating_sub(self.spent_steps()) / u64::from(self.conditions.max_steps)
    }

    /// Each law's outcomes on its seeds, with the constraint penalty subtracted from the returns. On
    /// fresh seeds, each return also pays for the probes that fail.
    pub fn evaluate(&self, requests: &[(&Law, Range<u64>)]) -> Result<Vec<Vec<Outcome>>> {
        let mut outcomes = self.evaluate_with_constraints(requests)?;
        if !self.probes.seeds.is_empty()
            && requests
                .iter()
                .all(|(_, seeds)| seeds.start >= FIRST_FRESH_SEED)
        {
            let costs = self.compute_probe_costs(requests.iter().map(|(law, _)| *law))?;
            for (own, cost) in outcomes.iter_mut().zip(costs) {
                own.iter_mut()
                    .for_each(|outcome| outcome.episode_return -= cost);
            }
        }
        Ok(outcomes)
    }

    /// What each of the `laws` is charged for the probes.
    pub fn compute_probe_costs<'l>(
        &self,
        laws: impl ExactSizeIterator<Item = &'l Law>,
    ) -> Result<Vec<f64>> {
        let Probes {
            seeds, max_steps, ..
        } = &self.probes;
        if seeds.is_empty() {
            return Ok(vec![0.0; laws.len()]);
        }
        let requests = laws.flat_map(|law| seeds.iter().map(move |&seed| (law, seed..seed + 1)));
        let outcomes = self.run_for(*max_steps, &Vec::from_iter(requests))?;
        Ok(outcomes
            .chunks(seeds.len())
            .map(|own| {
                own.iter()
                    .flatten()
                    .filter(|outcome| outcome.terminated)
                    .count()
            })
            .map(|trip_count| PROBE_WEIGHT * self.probes.loss * trip_count as f64)
            .collect())
    }

    /// On fresh seeds, each return also pays its share of the penalty on some of the hard seeds.
    fn evaluate_with_constraints(
        &self,
        requests: &[(&Law, Range<u64>)],
    ) -> Result<Vec<Vec<Outcome>>> {
        let penalty = &self.constraints;
        if self.conditions.constraints.is_empty() {
            return self.run(requests);
        }
        let list_hard_seeds = |seeds: &Range<u64>| {
            let count = seeds.end.saturating_sub(seeds.start.max(FIRST_FRESH_SEED)) / 3;
            penalty.hard_seeds.iter().take(count as usize)
        };
        let hard_requests = (requests.iter())
            .flat_map(|(law, seeds)| list_hard_seeds(seeds).map(|&seed| (*law, seed..seed + 1)));
        let mut outcomes = self.run(&Vec::from_iter(
            requests.iter().cloned().chain(hard_requests),
        ))?;
        let mut hard_outcomes = outcomes.split_off(requests.len()).into_iter().flatten();
        for (own, (_, seeds)) in outcomes.iter_mut().zip(requests) {
            let hard = hard_outcomes.by_ref().take(list_hard_seeds(seeds).len());
            let hard_cost: f64 = hard.map(|outcome| penalty.compute(&outcome)).sum();
            for outcome in own {
                outcome.episode_return -=
                    penalty.compute(outcome) + penalty.hard_seed_weight * hard_cost;
            }
        }
        Ok(outcomes)
    }

    /// The outcomes as the plant gives them.
    pub fn run(&self, requests: &[(&Law, Range<u64>)]) -> Result<Vec<Vec<Outcome>>> {
        self.run_under(&self.conditions, requests)
    }

    /// The same, with episodes cut off after `max_steps`.
    pub fn run_for(
        &self,
        max_steps: u32,
        requests: &[(&Law, Range<u64>)],
    ) -> Result<Vec<Vec<Outcome>>> {
        self.run_under(
            &self.conditions.clone().with_max_steps(Some(max_steps)),
            requests,
        )
    }

    /// Near the limit, it runs as many episodes at a time as surely fit.
    fn run_under(
        &self,
        conditions: &Conditions,
        requests: &[(&Law, Range<u64>)],
    ) -> Result<Vec<Vec<Outcome>>> {
        let substitutes = &self.task.action_substitutes;
        let shielded: Vec<Law> = (requests.iter())
            .map_while(|(law, _)| apply_shield(law, substitutes))
            .collect();
        let mut pending = requests.to_vec();
        (pending.iter_mut().zip(&shielded)).for_each(|(request, law)| request.0 = law);
        let mut outcomes = vec![Vec::new(); requests.len()];
        while pending.iter().any(|(_, seeds)| !seeds.is_empty()) {
            let mut capacity = self.count_affordable_episodes();
            if capacity == 0 {
                return Err(Stop::BudgetExhausted);
            }
            let jobs = pending.iter_mut().map(|(law, seeds)| {
                let count = capacity.min(seeds.end.saturating_sub(seeds.start));
                (capacity, seeds.start) = (capacity - count, seeds.start + count);
                Job {
                    controller: self.task.controller(law),
                    seeds: seeds.start - count..seeds.start,
                }
            });
            let batch = LocalEvaluator(self.task.simulator)
                .evaluate(Batch::new(&jobs.collect::<Vec<_>>(), conditions));
            let mut steps = 0;
            for (all, mut new) in outcomes.iter_mut().zip(batch.map_err(Stop::Failed)?) {
                for outcome in &mut new {
                    steps += u64::from(outcome.step_count);
                    if !outcome.episode_return.is_finite() {
                        outcome.episode_return = FAILED_RETURN;
                    }
                }
                if all.is_empty() {
                    *all = new
                } else {
                    all.extend(new)
                }
            }
            self.step_count.fetch_add(steps, Relaxed);
        }
        Ok(outcomes)
    }

    /// Every step of `law` on `seeds`.
    pub fn record(&self, law: &Law, seeds: Range<u64>) -> Result<Vec<Episode>> {
        if self.count_affordable_episodes() < seeds.end - seeds.start {
            return Err(Stop::BudgetExhausted);
        }
        let shielded = apply_shield(law, &self.task.action_substitutes);
        let controller = self.task.controller(shielded.as_ref().unwrap_or(law));
        let conditions = self.conditions.for_sampling();
        let episodes =
            rollout::record_episodes(self.task.simulator, controller, seeds, &conditions)
                .map_err(Stop::Failed)?;
        let steps = episodes
            .iter()
            .map(|episode| u64::from(episode.outcome.step_count));
        self.step_count.fetch_add(steps.sum(), Relaxed);
        Ok(episodes)
    }
}

/// The first of a run of seeds on which no tree is validated.
pub fn draw_fresh_seed(rng: &mut Rng) -> u64 {
    rng.random_range(FIRST_FRESH_SEED..SEARCH_SEEDS.end - (1 << 20))
}

pub fn compute_mean(outcomes: &[Outcome]) -> f64 {
    outcomes
        .iter()
        .map(|outcome| outcome.episode_return)
        .sum::<f64>()
        / outcomes.len().max(1) as f64
}

pub fn has_failed(outcomes: &[Outcome]) -> bool {
    outcomes
        .iter()
        .any(|outcome| outcome.episode_return == FAILED_RETURN)
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::with_context;
    use super::*;

    #[test]
    fn it_runs_what_fits_and_never_passes_the_limit() {
        with_context("CartPole-v1", 3000, |context, _| {
            // Its episodes last about ten steps, where 500 are allowed.
            let (evaluator, tree) = (&context.evaluator, treeforge_policy::Tree::action(0).into());
            let outcomes = evaluator
                .evaluate(&[(&tree, 0..100), (&tree, 50..100)])
                .unwrap();
            assert_eq!(outcomes[0][50..], outcomes[1]);
            assert!(matches!(
                evaluator.evaluate(&[(&tree, 0..1000)]),
                Err(Stop::BudgetExhausted)
            ));
            assert!((2500..=3000).contains(&evaluator.spent_steps()));
        });
    }
}
