//! Many short tunings of new trees, of which the promising ones continue.
//!
//! A trial is validated after 1, 2, 4, … epochs. It continues while it beats most recent
//! trials of its kind at that rung, and while its progress could still take it to the front.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use treeforge_policy::Law;

use super::Context;
use super::archive::{Archive, Member};
use super::basis::Basis;
use super::evaluator::{Result, compute_mean};
use super::mutation::Mutation;
use super::origin::{Derivation, Origin};
use super::race::Entry;
use super::rng::{Rng, create_rng, draw_log_uniform};
use super::rounding::TOLERANCES;
use super::sample::Sample;
use super::survival::subtract_bonus;
use super::tuner::{Tuner, advance_tuners};

/// How many earlier trials of its kind a trial is compared with.
const HISTORY_LENGTH: usize = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Trial {
    tuner: Tuner,
    sample: Arc<Sample>,
    lineage: u64,
    is_random: bool,
    rung: u32,
    /// Whether it had passed the leader at the last rung, and was still gaining.
    is_leading: bool,
    /// Its validation at the last rung.
    previous: Option<Entry>,
}

impl Trial {
    fn new(mut law: Law, origin: Origin, context: &Context<'_>, rng: &mut Rng) -> Self {
        let (parameters, allocation) = (context.parameters, context.allocation);
        let (derivation, mut sample) = (origin.derivation, Arc::clone(&origin.sample));
        let max_terms = match derivation {
            Derivation::Linear => 2 * parameters.max_terms,
            Derivation::Mutant(Mutation::RemoveLine) => 0,
            Derivation::Mutant(Mutation::AddTerm) if origin.new_line_count == 0 => 0,
            _ => parameters.max_terms * usize::from(rng.random_bool(parameters.dense_probability)),
        };
        if max_terms + origin.new_line_count > 0 {
            (origin.create_mutator(context, rng)).add_zero_terms(&mut law.tree, max_terms);
        }
        law = context.remove_unused_lines(law);
        if law.lets != origin.law.lets {
            sample = context.replay_sample(&sample, &law.lets, rng);
        }
        let tuner = if derivation == Derivation::Linear {
            let step = draw_log_uniform(rng, parameters.linear_steps);
            // Correlations under other controllers say nothing about a law that has no gains yet.
            let basis = Basis::with_shrinkage(law, &sample, step, 1.0, context);
            Tuner::new(basis, allocation.population_factor.max(1.0), context, rng)
                .into_long_range(context.survival_bonus)
        } else {
            let steps = match derivation {
                Derivation::Random => parameters.random_tree_steps,
                _ => parameters.mutant_steps,
            };
            let basis = Basis::new(law, &sample, draw_log_uniform(rng, steps), context);
            Tuner::new(basis, allocation.population_factor, context, rng)
        };
        let mut trial = Self {
            tuner,
            sample,
            lineage: origin.lineage,
            is_random: !matches!(derivation, Derivation::Mutant(_)),
            rung: 0,
            is_leading: false,
            previous: None,
        };
        // With one episode a sample, there would be no best ones to rank by.
        if allocation.min_episodes > 1 && rng.random_bool(parameters.optimistic_probability) {
            trial.tuner.optimistic_until = trial.count_first_generations(context);
            trial.rung = 1;
        }
        trial
    }

    /// The generations before its first validation.
    fn count_first_generations(&self, context: &Context<'_>) -> u64 {
        context.parameters.epoch_generations * self.tuner.dimension().div_ceil(16) as u64
    }

    fn to_member(&self, context: &Context<'_>) -> Member {
        Member::new(
            context.round(
                &self.tuner.get_law(self.rung >= 2),
                &self.sample,
                TOLERANCES[1],
            ),
            self.lineage,
            context,
        )
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exploration {
    trials: Vec<Trial>,
    /// Recent scores, by whether the tree was random, its niche and the rung.
    history: BTreeMap<(bool, (usize, bool), u32), VecDeque<f64>>,
}

impl Exploration {
    /// Starts with a trial of the archive's best law, and a linear one if the task has those.
    pub fn from_leader(
        archive: &mut Archive,
        context: &Context<'_>,
        rng: &mut Rng,
    ) -> Result<Self> {
        let mut origins = Vec::new();
        let task = context.task();
        // With a survival bonus, the best of some random trees merely stands still.
        let is_trapped =
            context.survival_bonus > 0.0 && task.start.is_none() && task.initial_laws.is_empty();
        let linear_count = usize::from(context.has_linear_trials()) * (1 + usize::from(is_trapped));
        if linear_count < 2 && !archive.members.is_empty() {
            origins.push(Origin::from_member(0, archive, context)?);
        }
        origins.extend((0..linear_count).map(|_| Origin {
            derivation: Derivation::Linear,
            ..Origin::from_survey(context, rng)
        }));
        let start = |origin: Origin| Trial::new(origin.law.clone(), origin, context, rng);
        Ok(Self {
            trials: origins.into_iter().map(start).collect(),
            ..Self::default()
        })
    }

    /// Drops the scores of earlier validations, after the constraint penalty has changed.
    pub fn clear_scores(&mut self) {
        self.history.clear();
        (self.trials.iter_mut()).for_each(|trial| trial.previous = None);
    }

    /// Fills the vacancies, runs every trial for one epoch, and validates those that are due.
    pub fn advance(
        &mut self,
        archive: &mut Archive,
        context: &Context<'_>,
        rng: &mut Rng,
    ) -> Result<()> {
        self.start_trials(archive, context, rng)?;
        let validation_root = (context.allocation.validation_count as f64).sqrt();
        for trial in &mut self.trials {
            let episodes =
                ((context.parameters.max_episodes_factor * validation_root) as u64).max(1);
            trial.tuner.episode_limits[1] =
                episodes << (trial.rung.div_ceil(2) + u32::from(!trial.is_random));
        }
        let tuners = self.trials.iter_mut().map(|trial| &mut trial.tuner);
        advance_tuners(
            tuners.collect(),
            context.parameters.epoch_generations,
            context,
        )?;
        let is_due = |trial: &mut Trial| {
            trial.tuner.is_finished()
                || trial.tuner.generation_count
                    >= trial.count_first_generations(context) << trial.rung
        };
        let due = self.trials.extract_if(.., is_due).collect();
        self.validate(due, archive, context)
    }

    /// Offers the trials that still run to the archive.
    pub fn submit(&self, archive: &mut Archive, context: &Context<'_>) -> Result<()> {
        archive.submit(
            self.trials
                .iter()
                .map(|trial| trial.to_member(context))
                .collect(),
            context,
        )
    }

    /// Starts each new trial from the winner of a race among trees of one origin.
    fn start_trials(
        &mut self,
        archive: &mut Archive,
        context: &Context<'_>,
        rng: &mut Rng,
    ) -> Result<()> {
        // A leading trial takes two slots, so that a small budget goes to it alone.
        let leading_count = self.trials.iter().filter(|trial| trial.is_leading).count();
        let vacancies = self.trials.len() + leading_count..context.allocation.trial_count;
        let origins = vacancies
            .map(|_| Origin::draw(archive, context, rng))
            .collect::<Result<Vec<_>>>()?;
        let seed = rng.random();
        let propose = |(index, origin): (usize, &Origin)| {
            let rng = &mut create_rng(seed, index as u64);
            let is_extended = context.skeleton().is_extended_by(&origin.law);
            let max_splits = context
                .free_splits(is_extended)
                .min(context.current_max_splits());
            let splits = rng.random_range(context.min_splits()..=max_splits);
            origin.propose(context.allocation.proposal_count, splits, context, rng)
        };
        let mut groups: Vec<_> = origins.par_iter().enumerate().map(propose).collect();
        context
            .create_proposal_race(rng)
            .run(&mut groups, &context.evaluator)?;
        let seed = rng.random();
        let start = |(index, (origin, mut group)): (usize, (Origin, Vec<Entry>))| {
            let law = group.swap_remove(0).law;
            let winner = Member::new(
                context.round(&law, &origin.sample, TOLERANCES[1]),
                origin.lineage,
                context,
            );
            (
                winner,
                Trial::new(law, origin, context, &mut create_rng(seed, index as u64)),
            )
        };
        let (winners, trials): (_, Vec<_>) = origins
            .into_par_iter()
            .zip(groups)
            .enumerate()
            .map(start)
            .unzip();
        self.trials.extend(trials);
        archive.submit(winners, context)
    }

    fn validate(
        &mut self,
        due: Vec<Trial>,
        archive: &mut Archive,
        context: &Context<'_>,
    ) -> Result<()> {
        let validation_count = context.allocation.validation_count;
        let mut entrants: Vec<Member> = due
            .par_iter()
            .map(|trial| trial.to_member(context))
            .collect();
        let requests = due.iter().zip(&entrants).map(|(trial, entrant)| {
            let episode_count =
                validation_count.min((validation_count / 9).max(4) << (trial.rung / 2));
            (
                &entrant.entry.law,
                archive.first_seed..archive.first_seed + episode_count,
            )
        });
        let outcomes = context.evaluator.evaluate(&requests.collect::<Vec<_>>())?;
        for ((mut trial, entrant), outcomes) in due.into_iter().zip(&mut entrants).zip(outcomes) {
            archive.rare_trips.record(&outcomes, archive.first_seed);
            entrant.entry.outcomes = outcomes;
            entrant.entry.penalty = archive.penalty.compute(entrant.size);
            let beats_its_kind = self.beats_its_kind(&trial, entrant, context);
            trial.is_leading = is_leading(&trial, entrant, archive, context);
            if trial.is_leading
                || beats_its_kind && should_continue(&trial, entrant, archive, context)
            {
                (trial.rung, trial.previous) = (trial.rung + 1, Some(entrant.entry.clone()));
                self.trials.push(trial);
            }
        }
        archive.submit(entrants, context)
    }

    fn beats_its_kind(&mut self, trial: &Trial, member: &Member, context: &Context<'_>) -> bool {
        let score = compute_mean(&member.entry.outcomes);
        let scores = self
            .history
            .entry((trial.is_random, member.size.niche(), trial.rung))
            .or_default();
        let better_count = scores.iter().filter(|&&earlier| earlier >= score).count();
        let is_better =
            better_count as f64 <= context.parameters.promotion_quantile * scores.len() as f64;
        scores.push_front(score);
        scores.truncate(HISTORY_LENGTH);
        is_better
    }
}

/// Whether a trial still gains, and has passed the leader by its own measure of return.
fn is_leading(trial: &Trial, entrant: &Member, archive: &Archive, context: &Context<'_>) -> bool {
    let to_own_measure = |entry: &Entry| {
        let mut entry = entry.clone();
        subtract_bonus(&mut entry.outcomes, trial.tuner.survival_bonus);
        entry
    };
    let entry = to_own_measure(&entrant.entry);
    let leader = archive.members.first().map(|leader| &leader.entry);
    let min_gain = context.parameters.leading_gain * archive.penalty.scale;
    let mut rivals = leader.into_iter().chain(&trial.previous);
    // With only constants to find, more starts gain more than one long trial does.
    context.skeleton().is_open()
        && trial.rung < context.parameters.max_rung
        && !trial.tuner.is_finished()
        && rivals.all(|rival| entry.compute_lead(&to_own_measure(rival)).mean > min_gain)
}

/// Whether a trial is within its part of the budget, and may still pass the trees that are no larger.
fn should_continue(
    trial: &Trial,
    entrant: &Member,
    archive: &Archive,
    context: &Context<'_>,
) -> bool {
    let (parameters, Member { entry, size, .. }) = (context.parameters, entrant);
    let rival = archive.members.iter().find(|member| {
        member.size.split_count <= size.split_count && member.size.is_extended <= size.is_extended
    });
    let may_pass = trial
        .previous
        .as_ref()
        .zip(rival)
        .is_none_or(|(previous, rival)| {
            let (lead, progress) = (
                entry.compute_lead(&rival.entry),
                entry.compute_lead(previous),
            );
            lead.mean
                + lead.standard_error()
                + 3.0 * (progress.mean + 0.5 * progress.standard_error()).max(0.0)
                >= 0.0
        });
    // A size that is far behind only fills in the front.
    let is_outclassed = archive
        .members
        .first()
        .zip(rival)
        .is_some_and(|(leader, rival)| {
            leader.entry.compute_lead(&rival.entry).mean > 0.3 * archive.penalty.scale
        });
    let max_episodes = parameters.trial_fraction
        * context.allocation.episode_count
        * if is_outclassed { 0.125 } else { 1.0 };
    may_pass
        && trial.rung < parameters.max_rung
        && (trial.tuner.episode_count as f64) < max_episodes
        && !trial.tuner.is_finished()
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::with_context;
    use super::super::opening::run_opening;
    use super::*;

    #[test]
    fn exploration_grows_trees_from_the_smallest_and_improves_on_the_opening() {
        with_context("MountainCar-v0", 10_000_000, |context, rng| {
            let mut archive = Archive::new(0);
            assert_eq!(context.current_max_splits(), 1);
            let mut exploration = run_opening(&mut archive, context, rng).unwrap();
            let opening = archive.list_candidates().remove(0);
            while context.spent_fraction() < 0.8 {
                exploration.advance(&mut archive, context, rng).unwrap();
            }
            let best = archive.list_candidates().remove(0);
            assert_eq!(opening.law.tree.split_count(), 1);
            assert!(
                best.law.tree.split_count() > 1 && best.score.mean > opening.score.mean + 5.0,
                "{best:?}"
            );
        });
    }
}
