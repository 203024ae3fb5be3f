//! The one way in which laws are compared: successive halving on shared seeds.

use serde::{Deserialize, Serialize};
use treeforge_policy::Law;
use treeforge_rollout::{Outcome, Score};

use super::evaluator::{BudgetedEvaluator, Result, Stop, compute_mean};

/// Each round has this many times the episodes of the last, and this many times fewer entries.
const REDUCTION_FACTOR: usize = 3;

/// A law in a race.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub law: Law,
    /// On the race's seeds, from the first.
    pub outcomes: Vec<Outcome>,
    /// What its complexity subtracts from its mean return.
    pub penalty: f64,
    /// Whether it runs to the end, however far behind it is.
    pub is_protected: bool,
}

impl Entry {
    pub fn new(law: Law, penalty: f64) -> Self {
        Self {
            law,
            outcomes: Vec::new(),
            penalty,
            is_protected: false,
        }
    }

    pub fn into_protected(self) -> Self {
        Self {
            is_protected: true,
            ..self
        }
    }

    /// On its first `episode_count` episodes.
    pub fn penalized_score(&self, episode_count: usize) -> f64 {
        compute_mean(&self.outcomes[..episode_count.min(self.outcomes.len())]) - self.penalty
    }

    /// The paired difference of the penalized returns, on the seeds that both have run.
    pub fn compute_lead(&self, other: &Self) -> Score {
        let pairs = self.outcomes.iter().zip(&other.outcomes);
        let lead = Score::from_returns(
            pairs.map(|(own, other)| own.episode_return - other.episode_return),
            0,
        );
        Score {
            mean: lead.mean - self.penalty + other.penalty,
            ..lead
        }
    }
}

#[derive(Clone, Copy)]
pub struct Race {
    pub first_seed: u64,
    pub first_round_episodes: u64,
    pub max_episodes: u64,
    /// Halving alone leaves at least this many entries.
    pub min_survivors: usize,
    /// An entry this many standard errors behind the leader is eliminated.
    pub elimination_margin: f64,
}

impl Race {
    /// Races each group on its own, but in shared batches. Leaves the survivors, best first. If the
    /// budget runs out, they stand as they did after the last complete round.
    pub fn run(&self, groups: &mut [Vec<Entry>], evaluator: &BudgetedEvaluator<'_>) -> Result<()> {
        let mut episode_count = self.first_round_episodes.clamp(1, self.max_episodes);
        loop {
            let is_open = |group: &&mut Vec<Entry>| {
                group.len() > 1 || group.iter().any(|entry| entry.is_protected)
            };
            let mut open: Vec<_> = groups.iter_mut().filter(is_open).collect();
            let requests: Vec<_> = (open.iter().flat_map(|group| group.iter()))
                .map(|entry| {
                    (
                        &entry.law,
                        self.first_seed + entry.outcomes.len() as u64
                            ..self.first_seed + episode_count,
                    )
                })
                .collect();
            let outcomes = match evaluator.evaluate(&requests) {
                Err(Stop::BudgetExhausted) => return Ok(()),
                outcomes => outcomes?,
            };
            for (entry, new) in open
                .iter_mut()
                .flat_map(|group| group.iter_mut())
                .zip(outcomes)
            {
                entry.outcomes.extend(new);
            }
            open.iter_mut().for_each(|group| {
                self.eliminate(group, episode_count as usize, evaluator.probes.loss)
            });
            if open.is_empty() || episode_count == self.max_episodes {
                return Ok(());
            }
            episode_count = self
                .max_episodes
                .min(episode_count * REDUCTION_FACTOR as u64);
        }
    }

    /// The survivors of one group, best first. Repeated laws run once.
    pub fn rank(
        &self,
        entries: impl IntoIterator<Item = Entry>,
        evaluator: &BudgetedEvaluator<'_>,
    ) -> Result<Vec<Entry>> {
        let mut group = remove_duplicates(entries);
        self.run(std::slice::from_mut(&mut group), evaluator)?;
        Ok(group)
    }

    /// The leader's next episode may be a trip that costs `trip_loss`, however steady its lead is so far.
    fn eliminate(&self, group: &mut Vec<Entry>, episode_count: usize, trip_loss: f64) {
        let mut ranked: Vec<_> = group
            .drain(..)
            .map(|entry| (entry.penalized_score(episode_count), entry))
            .collect();
        ranked.sort_by(|a, b| {
            b.0.total_cmp(&a.0)
                .then(a.1.penalty.total_cmp(&b.1.penalty))
        });
        let survivor_count = ranked
            .len()
            .div_ceil(REDUCTION_FACTOR)
            .max(self.min_survivors);
        for (_, entry) in ranked {
            let is_behind = |leader: &Entry| {
                let lead = leader.compute_lead(&entry);
                // Equal returns so far say nothing about a rare event on a later seed.
                let is_tied = lead.sd == 0.0 && lead.mean == entry.penalty - leader.penalty;
                lead.episodes > 1
                    && !is_tied
                    && lead.mean
                        > self.elimination_margin
                            * lead.standard_error().max(trip_loss / episode_count as f64)
            };
            if entry.is_protected
                || group.len() < survivor_count && !group.first().is_some_and(is_behind)
            {
                group.push(entry);
            }
        }
    }
}

/// The first entry of each law, in quadratic time.
pub fn remove_duplicates(entries: impl IntoIterator<Item = Entry>) -> Vec<Entry> {
    let mut distinct: Vec<Entry> = Vec::new();
    for entry in entries {
        if distinct.iter().all(|other| other.law != entry.law) {
            distinct.push(entry);
        }
    }
    distinct
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn losers_leave_early_unless_protected_and_a_penalty_breaks_a_tie() {
        with_context("MountainCar-v0", u64::MAX, |context, _| {
            let create_entry = |text, penalty| Entry::new(parse_law(MOUNTAIN_CAR, text), penalty);
            let entries = [
                create_entry("left", 0.0),
                create_entry("coast", 0.0).into_protected(),
                create_entry("if 2*v > 0 { right } else { left }", 0.2),
                create_entry("if v > 0 { right } else { left }", 0.1),
            ];
            let race = Race {
                first_seed: 0,
                first_round_episodes: 4,
                max_episodes: 100,
                min_survivors: 4,
                elimination_margin: 2.0,
            };
            let ranking = race.rank(entries.clone(), &context.evaluator).unwrap();
            let laws: Vec<_> = ranking.iter().map(|entry| &entry.law).collect();
            assert_eq!(laws, [3, 2, 1].map(|index| &entries[index].law));
            let steps: u64 = ranking
                .iter()
                .map(|entry| Score::from_outcomes(&entry.outcomes).steps)
                .sum();
            assert_eq!(context.evaluator.spent_steps(), steps + 4 * 200);
        });
    }
}
