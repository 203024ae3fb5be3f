//! Long tunings of a few good trees, with enough episodes to see small gains.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use treeforge_policy::Law;

use super::Context;
use super::archive::{Archive, Member};
use super::basis::Basis;
use super::evaluator::{Result, draw_fresh_seed};
use super::rng::Rng;
use super::rounding::TOLERANCES;
use super::sample::Sample;
use super::tuner::{Tuner, advance_tuners};

/// Each tuner has its tree's lineage and sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FineTuning(Vec<(Tuner, u64, Arc<Sample>)>);

impl FineTuning {
    /// Divides `step_count` among the `starts`. `is_dense` also tunes the terms that they lack.
    pub fn new(
        starts: Vec<Member>,
        is_dense: bool,
        step_count: f64,
        archive: &Archive,
        context: &Context<'_>,
        rng: &mut Rng,
    ) -> Result<Self> {
        let (parameters, allocation) = (context.parameters, context.allocation);
        let episode_count = step_count / archive.mean_length() / starts.len() as f64;
        let create_tuner = |start: Member| {
            let mut law = start.entry.law;
            let sample = context.collect_sample(&law, draw_fresh_seed(rng))?;
            (context.create_mutator(&law, &sample, rng))
                .add_zero_terms(&mut law.tree, parameters.max_terms * usize::from(is_dense));
            let step = parameters.final_steps[usize::from(!is_dense)];
            let basis = Basis::new(law, &sample, step, context);
            let mut tuner = Tuner::new(
                basis,
                0.7 + 0.6 * allocation.population_factor,
                context,
                rng,
            );
            // Ranks count a crash as merely the worst of a generation, so few episodes favour risk.
            let max_episodes = episode_count
                / tuner.population_size() as f64
                / parameters.final_generations[usize::from(context.has_constraints())];
            tuner.episode_limits[1] = (max_episodes as u64).min(2 * allocation.validation_count);
            tuner.sample_episodes = tuner
                .sample_episodes
                .max(tuner.episode_limits[1] as f64 / 2.0);
            Ok((tuner, start.lineage, sample))
        };
        starts
            .into_iter()
            .map(create_tuner)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The law that the first tuner has reached.
    pub fn get_law(&self, context: &Context<'_>) -> Option<Law> {
        let (tuner, _, sample) = self.0.first()?;
        Some(context.round(&tuner.get_law(true), sample, TOLERANCES[0]))
    }

    pub fn is_finished(&self) -> bool {
        self.0.iter().all(|(tuner, ..)| tuner.is_finished())
    }

    pub fn advance(&mut self, context: &Context<'_>) -> Result<()> {
        advance_tuners(
            self.0.iter_mut().map(|(tuner, ..)| tuner).collect(),
            2,
            context,
        )
    }

    /// Submits the tuned trees, and gives the best of them, the `leader` and the archive's top two.
    pub fn finish(
        &self,
        leader: Option<Law>,
        archive: &mut Archive,
        context: &Context<'_>,
        rng: &mut Rng,
    ) -> Result<Option<Law>> {
        let to_member = |(tuner, lineage, sample): &(Tuner, u64, Arc<Sample>)| {
            Member::new(
                context.round(&tuner.get_law(true), sample, TOLERANCES[0]),
                *lineage,
                context,
            )
        };
        let tuned: Vec<Member> = self.0.iter().map(to_member).collect();
        let challengers = tuned.iter().chain(archive.members.iter().take(2));
        let laws = leader
            .into_iter()
            .chain(challengers.map(|member| member.entry.law.clone()));
        let entries = laws.map(|law| archive.create_entry(law, context));
        let ranking = context
            .create_comparison_race(rng)
            .rank(entries, &context.evaluator)?;
        archive.submit(tuned, context)?;
        Ok(ranking.into_iter().next().map(|entry| entry.law))
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn refining_finds_a_term_that_the_tree_lacks() {
        with_context("MountainCar-v0", u64::MAX, |context, rng| {
            let start = Member::new(
                parse_law(MOUNTAIN_CAR, "if v > 0 { right } else { left }"),
                2,
                context,
            );
            let mut archive = Archive::new(0);
            archive
                .submit(
                    vec![
                        Member::new(parse_law(MOUNTAIN_CAR, "left"), 1, context),
                        start.clone(),
                    ],
                    context,
                )
                .unwrap();
            let mut tuning =
                FineTuning::new(vec![start], true, 2e6, &archive, context, rng).unwrap();
            (0..30).for_each(|_| tuning.advance(context).unwrap());
            let leader = tuning
                .finish(None, &mut archive, context, rng)
                .unwrap()
                .unwrap();
            assert_eq!(leader.tree.conditions().next().unwrap().terms.len(), 2);
            assert!(archive.list_candidates()[0].score.mean > -115.0);
        });
    }
}
