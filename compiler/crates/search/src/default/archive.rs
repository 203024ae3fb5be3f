//! The best trees of each size, all scored on the same validation seeds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use treeforge_policy::Law;
use treeforge_rollout::{Candidate, Outcome, Score};

use super::Context;
use super::constraints::ConstraintPenalty;
use super::evaluator::{Result, compute_mean, has_failed};
use super::penalty::{ComplexityPenalty, Size};
use super::probes::RareTrips;
use super::race::{Entry, Race};
use super::sample::Sample;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub entry: Entry,
    /// Names the random tree that it descends from. One niche holds one member of a lineage.
    pub lineage: u64,
    pub size: Size,
    /// Of the plant's own returns.
    score: Score,
    /// Of the returns less the constraint penalty.
    mean: f64,
    /// What it is charged for the probes.
    probe_cost: f64,
    is_feasible: bool,
    sample: Option<Arc<Sample>>,
}

impl Member {
    pub fn new(law: Law, lineage: u64, context: &Context<'_>) -> Self {
        Self {
            size: Size::measure(&law, context),
            entry: Entry::new(law, 0.0),
            lineage,
            score: Score::default(),
            mean: 0.0,
            probe_cost: 0.0,
            is_feasible: true,
            sample: None,
        }
    }

    pub fn is_constant(&self) -> bool {
        matches!(&self.entry.law.tree, treeforge_policy::Tree::Leaf(leaf)
            if leaf.sums().iter().all(|sum| sum.terms().next().is_none()))
    }

    pub fn penalized_score(&self) -> f64 {
        self.mean - self.entry.penalty
    }

    fn summarize_outcomes(&mut self, penalty: &ConstraintPenalty) {
        let outcomes = &self.entry.outcomes;
        self.mean = compute_mean(outcomes);
        self.score = penalty.compute_plain_score(outcomes);
        let mut margins = outcomes.iter().flat_map(|outcome| &outcome.margins);
        self.is_feasible = margins.all(|&margin| margin >= 0.0);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Archive {
    /// In the order of their penalized scores, best first.
    pub members: Vec<Member>,
    pub first_seed: u64,
    /// The number of validation seeds under the task's own step limit.
    pub validation_count: u64,
    pub penalty: ComplexityPenalty,
    /// The mean return of the best constant action.
    pub constant_return: Option<f64>,
    /// The highest reward in the samples so far, and at least 0.
    max_reward: f64,
    /// The trials so far that were meant to have lines.
    pub line_trial_count: u32,
    pub rare_trips: RareTrips,
}

impl Archive {
    pub fn new(first_seed: u64) -> Self {
        Self {
            first_seed,
            ..Self::default()
        }
    }

    pub fn with_niche(&self, niche: (usize, bool)) -> impl Iterator<Item = &Member> {
        (self.members.iter()).filter(move |member| member.size.niche() == niche)
    }

    /// The mean steps of the best member's episodes.
    pub fn mean_length(&self) -> f64 {
        (self.members.first()).map_or(1.0, |best| best.score.mean_length())
    }

    /// The best member and, if the budget affords a second, the best that is larger. A larger tree has
    /// had less tuning for its size, so its rank understates it.
    pub fn list_most_promising(&self, context: &Context<'_>) -> Vec<Member> {
        const EPISODES_PER_TREE: f64 = 80_000.0;
        let Some((best, others)) = self.members.split_first() else {
            return Vec::new();
        };
        let sizes = best.size.split_count + 1..=context.free_splits(best.size.is_extended);
        let others = || {
            others
                .iter()
                .filter(|other| other.size.is_extended <= best.size.is_extended)
        };
        let larger = others().find(|member| sizes.contains(&member.size.split_count));
        let count = (context.allocation.episode_count / EPISODES_PER_TREE).max(1.0) as usize;
        std::iter::once(best)
            .chain(larger.or(others().next()))
            .take(count)
            .cloned()
            .collect()
    }

    pub fn create_entry(&self, law: Law, context: &Context<'_>) -> Entry {
        let penalty = self.penalty.compute(Size::measure(&law, context));
        Entry::new(law, penalty)
    }

    /// The leader, and the members that kept every constraint.
    pub fn list_candidates(&self) -> Vec<Candidate> {
        let convert = |(rank, member): (usize, &Member)| {
            (rank == 0 || member.is_feasible).then(|| Candidate {
                law: member.entry.law.clone(),
                score: member.score,
            })
        };
        self.members
            .iter()
            .enumerate()
            .filter_map(convert)
            .collect()
    }

    /// The inputs that the member at `index` meets, in its worst episode and some others.
    pub fn get_sample(&mut self, index: usize, context: &Context<'_>) -> Result<Arc<Sample>> {
        let Member { entry, sample, .. } = &mut self.members[index];
        if let Some(sample) = sample {
            return Ok(Arc::clone(sample));
        }
        let by_return = |a: &(&Outcome, u64), b: &(&Outcome, u64)| {
            a.0.episode_return.total_cmp(&b.0.episode_return)
        };
        let worst = entry
            .outcomes
            .iter()
            .zip(self.first_seed..)
            .min_by(by_return);
        let new =
            context.collect_sample(&entry.law, worst.map_or(self.first_seed, |(_, seed)| seed))?;
        let rewards = new.trajectories.iter().flat_map(|own| &own.rewards);
        self.max_reward = rewards.fold(self.max_reward, |max, &reward| max.max(reward.into()));
        Ok(Arc::clone(sample.insert(new)))
    }

    /// Races each of the `entrants` against the member that it would replace, and keeps the better.
    pub fn submit(&mut self, entrants: Vec<Member>, context: &Context<'_>) -> Result<()> {
        let validation_count = context.allocation.validation_count;
        let (mut groups, mut pending) = (Vec::new(), Vec::new());
        let laws = entrants.iter().map(|entrant| &entrant.entry.law);
        let probe_costs = context.evaluator.compute_probe_costs(laws)?;
        for (mut entrant, probe_cost) in entrants.into_iter().zip(probe_costs) {
            entrant.probe_cost = probe_cost;
            if (self.members.iter()).any(|member| member.entry.law == entrant.entry.law) {
                continue;
            }
            let entry = Entry {
                law: entrant.entry.law.clone(),
                outcomes: std::mem::take(&mut entrant.entry.outcomes),
                penalty: self.penalty.compute(entrant.size) + probe_cost,
                is_protected: false,
            };
            let peers = || self.with_niche(entrant.size.niche());
            let rival = (peers().find(|member| member.lineage == entrant.lineage))
                .or_else(|| peers().nth(context.parameters.archive_width - 1));
            groups.push(match rival {
                Some(rival) => vec![entry, rival.entry.clone().into_protected()],
                None => vec![entry.into_protected()],
            });
            pending.push(entrant);
        }
        let race = Race {
            first_seed: self.first_seed,
            first_round_episodes: (validation_count / 9).max(2),
            max_episodes: validation_count,
            min_survivors: 2,
            elimination_margin: 0.5,
        };
        race.run(&mut groups, &context.evaluator)?;
        for (group, mut entrant) in groups.into_iter().zip(pending) {
            let is_admitted = |entry: &Entry| {
                entry.law == entrant.entry.law
                    && entry.outcomes.len() as u64 == validation_count
                    && !has_failed(&entry.outcomes)
            };
            if let Some(entry) = group.into_iter().find(is_admitted) {
                self.rare_trips.record(&entry.outcomes, self.first_seed);
                entrant.entry.outcomes = entry.outcomes;
                entrant.summarize_outcomes(&context.evaluator.constraints);
                self.members.push(entrant);
                self.rank(context);
            }
        }
        Ok(())
    }

    /// Scores every member anew, after the conditions have changed.
    pub fn validate_again(&mut self, context: &Context<'_>) -> Result<()> {
        let members = self.members.drain(..);
        let entrants = members.map(|member| Member::new(member.entry.law, member.lineage, context));
        let entrants = entrants.collect();
        self.submit(entrants, context)
    }

    /// Charges every member anew, after the probes have changed.
    pub fn probe_again(&mut self, context: &Context<'_>) -> Result<()> {
        let laws = self.members.iter().map(|member| &member.entry.law);
        let costs = context.evaluator.compute_probe_costs(laws)?;
        (self.members.iter_mut().zip(costs)).for_each(|(member, cost)| member.probe_cost = cost);
        self.rank(context);
        Ok(())
    }

    /// Replaces the `old` constraint penalty in every return with the evaluator's.
    pub fn rescore(&mut self, old: &ConstraintPenalty, context: &Context<'_>) {
        let new = &context.evaluator.constraints;
        for member in &mut self.members {
            for outcome in &mut member.entry.outcomes {
                outcome.episode_return += old.compute(outcome) - new.compute(outcome);
            }
            member.summarize_outcomes(new);
        }
        self.rank(context);
    }

    /// Updates the penalty to the best score, sorts the members, and removes the surplus ones.
    fn rank(&mut self, context: &Context<'_>) {
        let mut ranked = std::mem::take(&mut self.members);
        let find_best = |is_constant: bool| {
            let members = ranked
                .iter()
                .filter(|member| !is_constant || member.is_constant());
            let best = members.max_by(|a, b| a.mean.total_cmp(&b.mean));
            best.map(|member| member.score)
        };
        self.constant_return = find_best(true)
            .map(|score| score.mean)
            .or(self.constant_return);
        let best = find_best(false).unwrap_or_default();
        // Where every episode runs to the limit, a bonus for each step changes nothing.
        let ceiling =
            self.max_reward * best.mean_length() * f64::from(best.terminated_count == Some(0));
        let cost = best.mean.abs().min((ceiling - best.mean).abs());
        let gain = (best.mean - self.constant_return.unwrap_or(0.0)).abs();
        let validation_count = context.allocation.validation_count;
        self.penalty = ComplexityPenalty::new(cost, gain, validation_count, context.parameters);
        for member in &mut ranked {
            member.entry.penalty = self.penalty.compute(member.size) + member.probe_cost;
        }
        // Where nothing gains over a constant, the penalty is too small to survive a subtraction.
        ranked.sort_by(|a, b| {
            let by_score = b.penalized_score().total_cmp(&a.penalized_score());
            by_score.then(a.entry.penalty.total_cmp(&b.entry.penalty))
        });
        for member in ranked {
            let peers = || self.with_niche(member.size.niche());
            if peers().count() < context.parameters.archive_width
                && peers().all(|peer| peer.lineage != member.lineage)
            {
                self.members.push(member);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn a_size_keeps_the_best_of_each_lineage_on_the_same_seeds() {
        with_context("MountainCar-v0", u64::MAX, |context, _| {
            let [good, bad, constant] = [
                "if v > 0 { right } else { left }",
                "if v > 0 { left } else { right }",
                "coast",
            ]
            .map(|text| parse_law(MOUNTAIN_CAR, text));
            let mut archive = Archive::new(0);
            for (tree, lineage) in [(&constant, 1), (&bad, 2), (&good, 2), (&bad, 2)] {
                archive
                    .submit(vec![Member::new(tree.clone(), lineage, context)], context)
                    .unwrap();
            }
            let candidates = archive.list_candidates();
            assert_eq!(
                Vec::from_iter(candidates.iter().map(|candidate| &candidate.law)),
                [&good, &constant]
            );
            let episode_count = context.allocation.validation_count;
            assert!(
                candidates
                    .iter()
                    .all(|candidate| candidate.score.episodes == episode_count)
            );
        });
    }
}
