//! What every part of the search reads.

use std::sync::Arc;

use treeforge_policy::{Controller, Law, Let, MAX_DEPTH, MAX_INPUTS};
use treeforge_rollout::Episode;

use super::evaluator::{BudgetedEvaluator, Result, draw_fresh_seed};
use super::lines::bypass_idle_filters;
use super::mutation::{Mutator, list_constant_trees};
use super::parameters::{BudgetAllocation, Parameters};
use super::pruning::remove_excess_terms;
use super::race::Race;
use super::rng::{Rng, create_rng};
use super::rounding::round_constants;
use super::sample::Sample;
use super::scalar::{Scalar, list_scalars};
use super::skeleton::Skeleton;
use super::stress::{FINAL_TEST_COUNT, FINAL_TEST_SIZE};
use crate::{Grammar, Task};

pub struct Context<'a> {
    pub evaluator: BudgetedEvaluator<'a>,
    pub parameters: &'a Parameters,
    pub allocation: BudgetAllocation,
    pub budget: u64,
    /// What random actions visit.
    pub survey: &'a Arc<Sample>,
    /// What each step pays for mere survival, if that may trap the search.
    pub survival_bonus: f64,
}

impl Context<'_> {
    pub fn task(&self) -> &Task<'_> {
        self.evaluator.task
    }

    pub fn skeleton(&self) -> Skeleton<'_> {
        Skeleton(self.task().sketch())
    }

    pub fn has_constraints(&self) -> bool {
        !self.task().conditions.constraints.is_empty()
    }

    pub fn allows_lines(&self) -> bool {
        self.task().adds_state && self.skeleton().is_open()
    }

    /// Whether some trials are [`Derivation::Linear`](super::origin::Derivation::Linear). With one
    /// output and no survival bonus, random trees do as well.
    pub fn has_linear_trials(&self) -> bool {
        let output_count = self.task().interface.controls.outputs().len();
        self.task().sketch().is_none() && output_count > usize::from(self.survival_bonus == 0.0)
    }

    /// The sketch with its placeholders, or else a constant.
    pub fn create_blank_law(&self) -> Law {
        match self.task().sketch() {
            Some(sketch) => sketch.policy.to_law(),
            None => list_constant_trees(&self.task().interface)
                .swap_remove(0)
                .into(),
        }
    }

    pub fn spent_fraction(&self) -> f64 {
        self.evaluator.spent_steps() as f64 / self.budget as f64
    }

    pub fn count_spent_episodes(&self) -> f64 {
        self.spent_fraction() * self.allocation.episode_count
    }

    /// The steps until the end of each phase; negative once it has passed.
    pub fn count_remaining_steps(&self) -> [f64; 4] {
        // The last races need about this many validations, which a small budget must set aside.
        const FINAL_VALIDATIONS: f64 = 12.0;
        let BudgetAllocation {
            validation_count,
            episode_count,
            ..
        } = self.allocation;
        let reserve = (FINAL_VALIDATIONS * validation_count as f64 / episode_count).min(0.25);
        let test_sizes = (FINAL_TEST_COUNT * FINAL_TEST_SIZE + 2) as f64;
        let reserve = reserve
            + test_sizes * self.parameters.stress_fraction * f64::from(self.has_constraints());
        (self.parameters.phase_ends)
            .map(|end| (end * (1.0 - reserve) - self.spent_fraction()) * self.budget as f64)
    }

    pub fn has_raised_step_limit(&self) -> bool {
        self.evaluator.conditions.max_steps > self.task().conditions.max_steps
    }

    /// Lowers the estimate of the budget's episodes, after a controller lasted `mean_length` steps.
    pub fn shrink_allocation(&mut self, mean_length: f64) {
        let estimate = BudgetAllocation::estimate_episodes(
            self.budget,
            mean_length,
            self.evaluator.conditions.max_steps,
        );
        self.allocation =
            BudgetAllocation::new(estimate.min(self.allocation.episode_count), self.parameters);
    }

    /// The most splits of a new tree, which grows with the episodes spent so that small trees come first.
    pub fn current_max_splits(&self) -> usize {
        let growth =
            libm::log2(1.0 + self.count_spent_episodes() / self.parameters.growth_episodes);
        (self.min_splits() + growth as usize)
            .max((self.task().start.as_ref()).map_or(0, |start| start.policy.tree.split_count()))
            .min(self.max_splits())
    }

    pub fn grammar(&self) -> Grammar {
        self.task().grammar.unwrap_or(Grammar::Mixed)
    }

    /// The fewest splits of a tree that is not constant.
    pub fn min_splits(&self) -> usize {
        usize::from(self.task().interface.controls.outputs().is_empty())
            .max(self.skeleton().split_count())
            .min(self.max_splits())
    }

    pub fn max_splits(&self) -> usize {
        let fixed_count = self.skeleton().split_count();
        let substitutes = self.task().action_substitutes.iter();
        let max_depth = MAX_DEPTH - substitutes.map(|tree| tree.depth()).max().unwrap_or(0);
        match self.skeleton().is_open() {
            true => (self.task().max_splits.unwrap_or(max_depth).min(max_depth)).max(fixed_count),
            false => fixed_count,
        }
    }

    /// Whether a law from elsewhere keeps the task's limits.
    pub fn is_admissible(&self, law: &Law) -> bool {
        let (task, tree) = (self.task(), &law.tree);
        let is_oblique = tree.conditions().any(|condition| condition.terms.len() > 1);
        task.sketch().is_none()
            && tree.split_count() <= self.max_splits()
            && self.skeleton().count_max_terms(tree) <= task.max_terms.unwrap_or(MAX_INPUTS - 2)
            && !(is_oblique && self.grammar() == Grammar::Orthogonal)
            && (task.adds_state || law.lets.is_empty())
    }

    /// The splits that carry no extra penalty. Three would only reach each of four actions once. Lines
    /// take a reader's attention too, so a law that `is_extended` by them gets two fewer.
    pub fn free_splits(&self, is_extended: bool) -> usize {
        let controls = &self.task().interface.controls;
        let action_count = controls.names().len() - controls.outputs().len();
        let own_count = action_count.clamp(3, 4) - 2 * usize::from(is_extended);
        let usual_count =
            self.skeleton().split_count() + own_count.max(action_count.min(4).saturating_sub(1));
        (self.task().max_splits)
            .map_or(usual_count, |_| usize::MAX)
            .min(self.max_splits())
    }

    /// A mutator for `law` and its like, whose lines `sample` holds.
    pub fn create_mutator<'m>(
        &'m self,
        law: &Law,
        sample: &'m Sample,
        rng: &'m mut Rng,
    ) -> Mutator<'m> {
        let interface = &self.task().interface;
        Mutator {
            interface,
            skeleton: self.skeleton(),
            grammar: self.grammar(),
            parameters: self.parameters,
            inputs: Mutator::list_inputs(law, interface.inputs.len()),
            max_terms: self.task().max_terms.unwrap_or(usize::MAX),
            new_line_count: 0,
            scalars: self.list_scalars(law, sample),
            sample,
            rng,
        }
    }

    pub fn list_scalars(&self, law: &Law, sample: &Sample) -> Vec<Scalar> {
        list_scalars(law, self.skeleton(), &sample.scales, &self.task().interface)
    }

    /// `law` without the lines that nothing reads.
    pub fn remove_unused_lines(&self, mut law: Law) -> Law {
        law.remove_unused_lets(
            self.task().interface.inputs.len(),
            self.skeleton().line_count(),
        );
        law
    }

    /// `law` without the weakest terms of each expression that has more than the task allows.
    pub fn limit_terms(&self, mut law: Law, sample: &Sample) -> Law {
        if let Some(max_terms) = self.task().max_terms {
            remove_excess_terms(&mut law.tree, max_terms, sample, self.skeleton());
        }
        law
    }

    pub fn round(&self, law: &Law, sample: &Sample, tolerance: f32) -> Law {
        let (interface, skeleton) = (&self.task().interface, self.skeleton());
        let mut rounded =
            round_constants(law, sample, tolerance, interface, skeleton, self.grammar());
        bypass_idle_filters(&mut rounded, self);
        self.remove_unused_lines(rounded)
    }

    /// What the tree of `law` reads on a few seeds from `first_seed`.
    pub fn collect_sample(&self, law: &Law, first_seed: u64) -> Result<Arc<Sample>> {
        let episode_count = (self.allocation.validation_count / 4).clamp(2, 8);
        let episodes = self
            .evaluator
            .record(law, first_seed..first_seed + episode_count)?;
        let values: Vec<_> = episodes.iter().map(Episode::collect_tree_inputs).collect();
        let sample = self.create_sample(&values, &law.lets, &mut create_rng(first_seed, 0));
        Ok(Arc::new(sample.with_trajectories(&episodes)))
    }

    /// The sample that the episodes behind `base` give with these `lets`, were the actions the same.
    pub fn replay_sample(&self, base: &Arc<Sample>, lets: &[Let], rng: &mut Rng) -> Arc<Sample> {
        let interface = &self.task().interface;
        if lets.is_empty() && base.scales.means.len() == interface.inputs.len() {
            return Arc::clone(base);
        }
        let tree = treeforge_policy::Tree::action(0);
        let controller = Controller::new(&tree, interface.controls.outputs())
            .with_lets(lets, interface.inputs.len());
        let trajectories = base.trajectories.iter();
        let values: Vec<_> = trajectories.map(|own| own.replay(&controller)).collect();
        let mut sample = self.create_sample(&values, lets, rng);
        sample.trajectories.clone_from(&base.trajectories);
        Arc::new(sample)
    }

    fn create_sample(&self, episodes: &[Vec<f32>], lets: &[Let], rng: &mut Rng) -> Sample {
        let (parameters, interface) = (self.parameters, &self.task().interface);
        let width = interface.inputs.len() + lets.len();
        let rows = Vec::from_iter(
            episodes
                .iter()
                .flat_map(|values| values.chunks_exact(width)),
        );
        let surveyed = self.survey.scales.deviations.iter();
        let minimum = surveyed.map(|deviation| parameters.survey_floor * deviation);
        let minimum = minimum.chain(lets.iter().map(|_| 0.0));
        let mut sample = Sample::new(&rows, minimum, parameters.node_floor, rng);
        sample.scales.bound_line_deviations(lets, interface);
        sample
    }

    /// A short race among many untuned trees.
    pub fn create_proposal_race(&self, rng: &mut Rng) -> Race {
        Race {
            first_seed: draw_fresh_seed(rng),
            first_round_episodes: self.allocation.min_episodes,
            max_episodes: (self.allocation.validation_count / 4).max(3),
            min_survivors: 1,
            elimination_margin: 3.0,
        }
    }

    /// A race of tuned trees on new seeds, which frees their scores of the noise that selected them.
    pub fn create_comparison_race(&self, rng: &mut Rng) -> Race {
        let max_episodes = self.parameters.comparison_factor * self.allocation.validation_count;
        Race {
            first_seed: draw_fresh_seed(rng),
            first_round_episodes: (max_episodes / 9).max(3),
            max_episodes,
            min_survivors: 4,
            elimination_margin: 2.5,
        }
    }
}
