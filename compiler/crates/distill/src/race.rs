//! Compares policies by their episodes on shared seeds, within a budget of steps.

use std::ops::Range;

use treeforge_policy::{Policy, Result};
use treeforge_rollout::{
    Batch, Conditions, Evaluator, Job, LocalEvaluator, Outcome, Score, Simulator,
};

/// No entry is eliminated on fewer episodes.
const MIN_DECISIVE_EPISODES: u64 = 6;
/// The standard errors by which a paired difference is clear.
const CLEAR_MARGIN: f64 = 2.0;

/// Whether the episode violated a constraint, or has no finite return.
pub(super) fn has_failed(outcome: &Outcome) -> bool {
    !outcome.episode_return.is_finite() || outcome.margins.iter().any(|&margin| margin < 0.0)
}

/// The paired difference between `own` and `other` on the seeds that both have run: that of their
/// failures if it is clear, and otherwise that of their finite returns.
pub(super) fn compute_lead(own: &[Outcome], other: &[Outcome]) -> Score {
    let compare = |measure: fn(&Outcome) -> f64| {
        let differences = std::iter::zip(own, other).map(|(a, b)| measure(a) - measure(b));
        let finite = Vec::from_iter(differences.filter(|difference| difference.is_finite()));
        Score::from_returns(finite.into_iter(), 0)
    };
    let by_failures = compare(|outcome| -f64::from(u8::from(has_failed(outcome))));
    if is_clear(&by_failures) {
        return by_failures;
    }
    compare(|outcome| outcome.episode_return)
}

/// Whether the mean of `lead` differs from 0 by more than sampling noise.
pub(super) fn is_clear(lead: &Score) -> bool {
    lead.mean.abs() > CLEAR_MARGIN * lead.standard_error()
}

/// A policy in a race.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) policy: Policy,
    /// An entry is eliminated only by one that is no larger.
    pub(super) size: usize,
    /// On the race's seeds, from the first.
    pub(super) outcomes: Vec<Outcome>,
}

impl Entry {
    pub(super) fn new(policy: Policy, size: usize) -> Self {
        Self {
            policy,
            size,
            outcomes: Vec::new(),
        }
    }

    pub(super) fn is_ahead_of(&self, other: &Self) -> bool {
        other.outcomes.is_empty() && !self.outcomes.is_empty()
            || compute_lead(&self.outcomes, &other.outcomes).mean > 0.0
    }
}

/// The index of the best of the `entries`, which come with their indices; the first at a tie.
pub(super) fn find_best<'a>(entries: impl Iterator<Item = (usize, &'a Entry)>) -> Option<usize> {
    let best = entries.reduce(|best, next| {
        if next.1.is_ahead_of(best.1) {
            next
        } else {
            best
        }
    });
    best.map(|(index, _)| index)
}

/// Runs episodes, and counts their steps.
pub(super) struct BudgetedPlant<'a> {
    pub(super) simulator: &'a dyn Simulator,
    pub(super) conditions: Conditions,
    /// The first of the shared seeds.
    pub(super) first_seed: u64,
    /// An episode starts only if its step limit fits below this.
    pub(super) step_limit: u64,
    pub(super) step_count: u64,
}

impl BudgetedPlant<'_> {
    /// The episodes that fit below the limit even if none of them terminates.
    pub(super) fn count_affordable_episodes(&self) -> u64 {
        self.step_limit.saturating_sub(self.step_count) / u64::from(self.conditions.max_steps)
    }

    pub(super) fn count_steps<'o>(&mut self, outcomes: impl IntoIterator<Item = &'o Outcome>) {
        for outcome in outcomes {
            self.step_count += u64::from(outcome.step_count);
        }
    }

    /// Runs each of the `entries` on more seeds, until it is clearly behind one that is no larger, or
    /// clearly apart from all others, or has `max_episodes`, or about `step_budget` steps are spent.
    pub(super) fn race(
        &mut self,
        entries: &mut [Entry],
        step_budget: u64,
        max_episodes: u64,
    ) -> Result<()> {
        let end = self.step_count + step_budget;
        let mut episode_count = 0;
        while episode_count < max_episodes {
            let mut undecided = list_undecided(entries);
            let estimate_length = |&index: &usize| match &entries[index].outcomes[..] {
                [] => f64::from(self.conditions.max_steps),
                outcomes => Score::from_outcomes(outcomes).mean_length(),
            };
            let steps_per_seed: f64 = undecided.iter().map(estimate_length).sum();
            let budgeted_count =
                (end.saturating_sub(self.step_count) as f64 / steps_per_seed) as u64;
            let added_count = (episode_count / 2)
                .max(2)
                .min(budgeted_count.max(u64::from(episode_count == 0)))
                .min(self.count_affordable_episodes() / undecided.len().max(1) as u64);
            if undecided.is_empty() || added_count == 0 {
                break;
            }
            episode_count = max_episodes.min(episode_count + added_count);
            // An entry that was decided for a while catches up no faster than the others advance.
            let get_seeds = |entry: &Entry| -> Range<u64> {
                let count = entry.outcomes.len() as u64;
                self.first_seed + count
                    ..self.first_seed + episode_count.clamp(count, count + added_count)
            };
            undecided.retain(|&index| !get_seeds(&entries[index]).is_empty());
            if undecided.is_empty() {
                continue;
            }
            let jobs = Vec::from_iter(undecided.iter().map(|&index| Job {
                controller: entries[index].policy.controller(),
                seeds: get_seeds(&entries[index]),
            }));
            let outcomes =
                LocalEvaluator(self.simulator).evaluate(Batch::new(&jobs, &self.conditions))?;
            self.count_steps(outcomes.iter().flatten());
            for (index, outcomes) in undecided.into_iter().zip(outcomes) {
                entries[index].outcomes.extend(outcomes);
            }
        }
        Ok(())
    }
}

/// The indices of the `entries` whose rank more episodes could change.
fn list_undecided(entries: &[Entry]) -> Vec<usize> {
    // `None` while the difference may be noise.
    let is_behind = |own: usize, other: usize| {
        let lead = compute_lead(&entries[own].outcomes, &entries[other].outcomes);
        let is_tie = lead.sd == 0.0 && lead.episodes >= 4 * MIN_DECISIVE_EPISODES;
        (is_tie || lead.episodes >= MIN_DECISIVE_EPISODES && is_clear(&lead))
            .then_some(lead.mean < 0.0)
    };
    let indices = 0..entries.len();
    let is_dominated = |own: usize| {
        (indices.clone()).any(|other| {
            entries[other].size <= entries[own].size && is_behind(own, other) == Some(true)
        })
    };
    let survivors = Vec::from_iter(indices.clone().filter(|&own| !is_dominated(own)));
    let is_undecided = |&own: &usize| {
        (entries[own].outcomes.len() as u64) < MIN_DECISIVE_EPISODES
            || (survivors.iter()).any(|&other| other != own && is_behind(own, other).is_none())
    };
    survivors.iter().copied().filter(is_undecided).collect()
}
