//! Where the law of a new trial comes from.

use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;
use treeforge_policy::Law;

use super::Context;
use super::archive::{Archive, Member};
use super::evaluator::Result;
use super::lines::add_lines;
use super::mutation::{Mutation, Mutator};
use super::race::{Entry, remove_duplicates};
use super::rng::Rng;
use super::sample::Sample;

/// How the laws of an [`Origin`] derive from its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derivation {
    /// Random trees.
    Random,
    /// One leaf with every term, from no gains. With many outputs, no random tree is as good a start.
    Linear,
    Mutant(Mutation),
}

pub struct Origin {
    /// The parent with any new lines; or, without a parent, the lines and the sketch alone.
    pub law: Law,
    pub derivation: Derivation,
    /// How many of the last lines are new.
    pub new_line_count: usize,
    pub lineage: u64,
    /// With a column for each line of `law`.
    pub sample: Arc<Sample>,
}

impl Origin {
    /// Random trees with no lines of their own, scaled to what random actions visit.
    pub fn from_survey(context: &Context<'_>, rng: &mut Rng) -> Self {
        Self::from_blank(context.create_blank_law(), context.survey, context, rng)
    }

    fn from_blank(law: Law, sample: &Arc<Sample>, context: &Context<'_>, rng: &mut Rng) -> Self {
        Self {
            sample: context.replay_sample(sample, &law.lets, rng),
            law,
            derivation: Derivation::Random,
            new_line_count: 0,
            lineage: rng.random(),
        }
    }

    /// The member at `rank`, with other gains.
    pub fn from_member(rank: usize, archive: &mut Archive, context: &Context<'_>) -> Result<Self> {
        Ok(Self {
            sample: archive.get_sample(rank, context)?,
            law: archive.members[rank].entry.law.clone(),
            derivation: Derivation::Mutant(Mutation::Rescale),
            new_line_count: 0,
            lineage: archive.members[rank].lineage,
        })
    }

    pub fn draw(archive: &mut Archive, context: &Context<'_>, rng: &mut Rng) -> Result<Self> {
        let parameters = context.parameters;

        let uses_lines =
            context.allows_lines() && rng.random_bool(compute_line_probability(archive, context));
        archive.line_trial_count += u32::from(uses_lines);
        let is_eligible =
            |member: &Member| uses_lines || !context.allows_lines() || !member.size.is_extended;
        let mut ranks: Vec<usize> = (0..archive.members.len())
            .filter(|&rank| is_eligible(&archive.members[rank]))
            .collect();
        // A law that loses to a constant action is no parent.
        let constant = ranks
            .iter()
            .position(|&rank| archive.members[rank].is_constant());
        ranks.truncate(constant.map_or(ranks.len(), |index| index + 1));
        let indices = Vec::from_iter(0..ranks.len());
        // Lines are tried on the best laws, where a gain is due to them.
        let exponent = parameters.parent_exponent * if uses_lines { 1.6 } else { 1.0 };
        let get_weight = |&index: &usize| libm::pow(1.0 + index as f64, -exponent);
        let rank = indices.choose_weighted(rng, get_weight).ok();
        let rank = rank.filter(|_| {
            !rng.random_bool(
                parameters.random_tree_probabilities
                    [usize::from(uses_lines || context.spent_fraction() >= 0.15)],
            )
        });

        let mut origin = match rank {
            Some(&index) => Self::from_member(ranks[index], archive, context)?,
            None => Self::draw_random(archive, context, rng)?,
        };
        let is_extended = context.skeleton().is_extended_by(&origin.law);
        if uses_lines && (!is_extended || rng.random_bool(parameters.extension_probability)) {
            let old_count = origin.law.lets.len();
            add_lines(&mut origin.law, &origin.sample, context, rng);
            origin.new_line_count = origin.law.lets.len() - old_count;
            origin.sample = context.replay_sample(&origin.sample, &origin.law.lets, rng);
        }
        if rank.is_some() {
            origin.derivation = Derivation::Mutant(origin.draw_mutation(context, rng));
        } else if !uses_lines
            && context.has_linear_trials()
            && rng.random_bool(parameters.linear_probability)
        {
            origin.derivation = Derivation::Linear;
        }
        Ok(origin)
    }

    /// Half of the time, it takes its scales from what the leader visits.
    fn draw_random(archive: &mut Archive, context: &Context<'_>, rng: &mut Rng) -> Result<Self> {
        if archive.members.first().is_none_or(Member::is_constant) || rng.random() {
            return Ok(Self::from_survey(context, rng));
        }
        let (mut law, sample) = (context.create_blank_law(), archive.get_sample(0, context)?);
        let line_count = law.lets.len();
        law.lets
            .clone_from_slice(&archive.members[0].entry.law.lets[..line_count]);
        Ok(Self::from_blank(law, &sample, context, rng))
    }

    fn draw_mutation(&self, context: &Context<'_>, rng: &mut Rng) -> Mutation {
        let (parameters, skeleton) = (context.parameters, context.skeleton());
        let splits = self.law.tree.split_count();
        let has_scalars = !context.list_scalars(&self.law, &self.sample).is_empty();
        let get_weight = |&(mutation, weight): &(Mutation, u32)| match mutation {
            Mutation::Rescale
            | Mutation::Perturb
            | Mutation::RemoveSplit
            | Mutation::RemoveLine
                if self.new_line_count > 0 =>
            {
                0
            }
            Mutation::Perturb => weight * u32::from(has_scalars),
            _ if !skeleton.is_open() => 0,
            Mutation::RemoveLine if self.law.lets.len() == skeleton.line_count() => 0,
            Mutation::AddSplit if splits >= context.current_max_splits() => 0,
            Mutation::AddSplit
                if splits >= context.free_splits(skeleton.is_extended_by(&self.law)) =>
            {
                weight / 2
            }
            Mutation::ReplaceCondition | Mutation::RemoveSplit | Mutation::MoveSplit
                if splits == skeleton.split_count() =>
            {
                0
            }
            Mutation::Rescale if self.law.tree.complexity() == 0.0 => 0,
            Mutation::AddTerm if self.new_line_count > 0 => 4 * weight,
            // With many inputs, a tuner cannot be offered them all.
            Mutation::AddTerm => {
                let input_count = context.task().interface.inputs.len();
                weight * (4 * input_count / parameters.max_terms).clamp(1, 8) as u32
            }
            _ => weight,
        };
        let choice = parameters.mutation_weights.choose_weighted(rng, get_weight);
        choice.map_or(Mutation::Rescale, |choice| choice.0)
    }

    pub fn create_mutator<'m>(&'m self, context: &'m Context<'_>, rng: &'m mut Rng) -> Mutator<'m> {
        Mutator {
            new_line_count: self.new_line_count,
            ..context.create_mutator(&self.law, &self.sample, rng)
        }
    }

    /// The distinct ones of `count` laws. Random trees have `splits`.
    pub fn propose(
        &self,
        count: usize,
        splits: usize,
        context: &Context<'_>,
        rng: &mut Rng,
    ) -> Vec<Entry> {
        let mut mutator = self.create_mutator(context, rng);
        let laws: Vec<Law> = match self.derivation {
            Derivation::Linear => vec![self.law.clone()],
            Derivation::Random => (0..count)
                .map(|_| mutator.draw_law(&self.law, splits))
                .collect(),
            Derivation::Mutant(mutation) => {
                let nodes = self.sample.partition(&self.law.tree);
                (0..count)
                    .map(|_| mutator.mutate(&self.law, &nodes, mutation))
                    .collect()
            }
        };
        let to_entry = |law| Entry::new(context.limit_terms(law, &self.sample), 0.0);
        remove_duplicates(laws.into_iter().map(to_entry))
    }
}

/// Laws with lines get no trials at first, then many, and ever fewer unless they take the lead.
fn compute_line_probability(archive: &Archive, context: &Context<'_>) -> f64 {
    const HALVING_TRIALS: f64 = 20.0;
    let parameters = context.parameters;
    let mut members = archive.members.iter();
    let leader = members.next().filter(|leader| leader.size.is_extended);
    match (leader, members.find(|member| !member.size.is_extended)) {
        (None, _) if context.count_spent_episodes() < parameters.growth_episodes => 0.0,
        (None, _) => {
            let [first, last] = parameters.line_probabilities;
            // With many inputs, it takes more trials to find those that matter.
            let input_count = context.task().interface.inputs.len();
            let first = first
                * (parameters.max_terms as f64 / input_count as f64)
                    .min(1.0)
                    .powi(2);
            last.max(first / (1.0 + f64::from(archive.line_trial_count) / HALVING_TRIALS))
        }
        (Some(leader), plain) => {
            let lead = plain.map_or(1.0, |plain| {
                (leader.penalized_score() - plain.penalized_score()) / archive.penalty.scale
            });
            (0.35 + 6.0 * lead).min(0.92)
        }
    }
}
