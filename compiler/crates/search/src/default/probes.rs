//! Probes: the first steps of the hardest episodes, for plants that random actions trip at once.
//!
//! Such a plant rewards gains right up to a trip, which then occurs in too few episodes for tuning to
//! see. But it occurs early, so many starts can be screened for the price of a few episodes.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use treeforge_policy::Law;
use treeforge_rollout::{Episode, Outcome};

use super::Context;
use super::archive::Archive;
use super::evaluator::{Result, draw_fresh_seed};
use super::rng::Rng;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probes {
    /// The starts on which the leader did worst.
    pub seeds: Vec<u64>,
    /// The steps of a probe.
    pub max_steps: u32,
    /// What a trip loses, or 0 if the plant is not probed.
    pub loss: f64,
    /// The median outcome of random actions.
    random_outcome: Outcome,
    /// The fraction of the budget after which the seeds are chosen again.
    next_due: f64,
}

impl Probes {
    pub fn new(survey: &[Episode]) -> Self {
        let mut outcomes = Vec::from_iter(survey.iter().map(|episode| &episode.outcome));
        outcomes.sort_by_key(|outcome| outcome.step_count);
        let median = outcomes.get(outcomes.len() / 2).copied();
        Self {
            random_outcome: median.cloned().unwrap_or_default(),
            ..Self::default()
        }
    }
}

/// The latest trips of laws that survive most episodes. They show where probes must look.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RareTrips(VecDeque<(u64, u32)>);

impl RareTrips {
    /// Takes note of one law's `outcomes` on the seeds from `first_seed`.
    pub fn record(&mut self, outcomes: &[Outcome], first_seed: u64) {
        const CAPACITY: usize = 24;
        let trips = (first_seed..)
            .zip(outcomes)
            .filter(|(_, outcome)| outcome.terminated);
        if 3 * trips.clone().count() <= outcomes.len() {
            for (seed, outcome) in trips.take(3) {
                self.0.push_front((seed, outcome.step_count));
            }
            self.0.truncate(CAPACITY);
        }
    }

    /// The step by which three quarters of them occurred.
    fn find_usual_step(&self) -> u32 {
        let mut steps = Vec::from_iter(self.0.iter().map(|&(_, step)| step));
        steps.sort_unstable();
        steps.get(steps.len() * 3 / 4).copied().unwrap_or(0)
    }

    fn find_most_frequent_seed(&self) -> Option<u64> {
        let seeds = || self.0.iter().map(|&(seed, _)| seed);
        seeds().max_by_key(|&seed| seeds().filter(|&other| other == seed).count())
    }
}

/// The steps of a probe and what a trip loses, if the plant is probed and new probes are due.
fn find_due_probes(archive: &Archive, context: &Context<'_>) -> Option<(u32, f64)> {
    const LENGTH_DIVISOR: f64 = 14.0;
    let Probes {
        random_outcome,
        next_due,
        ..
    } = &context.evaluator.probes;
    let max_steps = (archive.mean_length() / LENGTH_DIVISOR) as u32;
    let loss = archive.members.first()?.penalized_score() - random_outcome.episode_return;
    let trips_at_once = random_outcome.terminated && random_outcome.step_count <= max_steps;
    (context.spent_fraction() >= *next_due && trips_at_once && loss > 0.0)
        .then_some((max_steps, loss))
}

/// If that is due, screens new starts with the law that is most likely to win, and charges the archive
/// for the new probes.
pub fn update_probes(
    get_tuned_law: impl FnOnce(&Context<'_>) -> Option<Law>,
    archive: &mut Archive,
    context: &mut Context<'_>,
    rng: &mut Rng,
) -> Result<()> {
    const PROBE_COUNT: usize = 4;
    const INTERVAL: f64 = 0.1;
    let Some((max_steps, loss)) = find_due_probes(archive, context) else {
        return Ok(());
    };
    let (old, parameters) = (&context.evaluator.probes, context.parameters);
    let tuned = get_tuned_law(context);
    let law = tuned.as_ref().unwrap_or(&archive.members[0].entry.law);
    let count = 0.5 * parameters.stress_fraction * context.budget as f64 / f64::from(max_steps);
    let (first_seed, count) = (draw_fresh_seed(rng), count.min(4096.0) as u64);
    let ranges = (old.seeds.iter().map(|&seed| seed..seed + 1))
        .chain(std::iter::once(first_seed..first_seed + count));
    let requests = Vec::from_iter(ranges.clone().map(|seeds| (law, seeds)));
    let outcomes = context.evaluator.run_for(max_steps, &requests)?.concat();
    let mut ranked = Vec::from_iter(outcomes.iter().zip(ranges.flatten()));
    let get_key = |outcome: &Outcome| (!outcome.terminated, outcome.episode_return);
    ranked.sort_by(|a, b| {
        get_key(a.0)
            .partial_cmp(&get_key(b.0))
            .expect("no return is NaN")
    });
    let screened = ranked.iter().map(|&(_, seed)| seed);
    let frequent = archive.rare_trips.find_most_frequent_seed();
    let max_steps = max_steps.max(archive.rare_trips.find_usual_step() / 4 * 5);
    let max_steps = max_steps.min(context.evaluator.conditions.max_steps / 2);
    let seeds = frequent
        .into_iter()
        .chain(screened.filter(|&seed| Some(seed) != frequent));
    context.evaluator.probes = Probes {
        seeds: seeds.take(PROBE_COUNT).collect(),
        max_steps,
        loss,
        random_outcome: old.random_outcome.clone(),
        next_due: context.spent_fraction() + INTERVAL,
    };
    archive.probe_again(context)
}
