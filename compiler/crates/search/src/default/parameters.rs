//! The search's parameters, and the sizes that follow from a budget.

use serde::{Deserialize, Serialize};
use treeforge_rollout::PlantDescription;

use super::lines::Feature;
use super::mutation::Mutation;

/// Everything that can be tuned in the default search. The defaults were chosen by randomized
/// factorial experiments on the training plants of the benchmark suite.
///
/// `E` is the estimated number of episodes in the budget, and `V` that of the validation seeds. A
/// *unit* is the standard deviation of an expression on the inputs that reach it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    /// The fractions of the budget at which exploring, refining, pruning and retuning end.
    pub phase_ends: [f64; 4],
    /// `V` is this times `E^0.85`.
    pub validation_factor: f64,
    /// The least and the greatest `V`.
    pub validation_limits: [f64; 2],
    /// The opening race has this times `√E` random trees.
    pub opening_factor: f64,
    /// A trial starts from the best of `√E` trees, and at most this many.
    pub max_proposals: f64,
    /// `√E` over this is the number of concurrent trials, from 2 to 16.
    pub concurrency_divisor: f64,
    /// The trees that the archive keeps of each size.
    pub archive_width: usize,

    /// The relative frequency of each mutation.
    pub mutation_weights: Vec<(Mutation, u32)>,
    /// The probability that a trial starts from a random tree, in the first 15% of the budget and later.
    pub random_tree_probabilities: [f64; 2],
    /// The probability that a random tree without lines is one leaf, which starts with no gains.
    pub linear_probability: f64,
    /// The archive's member of rank `r`, from 1, is a parent in proportion to `r` to minus this power.
    pub parent_exponent: f64,
    /// New trees may have one more split after this many episodes, and again at each doubling.
    pub growth_episodes: f64,
    /// The probability that a new feature is the difference of two inputs whose values overlap.
    pub difference_probability: f64,
    /// The probability that a new leaf with outputs continues its sibling across their boundary.
    pub hinge_probability: f64,
    /// The log-uniform range of a new output's unit, as a multiple of half the output's range.
    pub gain_range: [f64; 2],
    /// The probability that a trial also tunes the terms that its tree lacks.
    pub dense_probability: f64,
    /// The most terms that are added to one expression at once.
    pub max_terms: usize,

    /// The probability that a trial has `let` lines while no such law leads, at first and in the end.
    pub line_probabilities: [f64; 2],
    /// The probability that a parent with `let` lines gets more.
    pub extension_probability: f64,
    /// The probability of each feature among a law's first lines, with outputs and with actions.
    pub feature_probabilities: Vec<(Feature, [f64; 2])>,

    /// The least deviation of an input under a controller, as a fraction of that under random actions.
    pub survey_floor: f32,
    /// The least deviation of an input at one node, as a fraction of that at the root.
    pub node_floor: f32,
    /// How far correlations are shrunk towards 0. It bounds whitening to a factor of its inverse root.
    pub correlation_shrinkage: f64,
    /// The log-uniform range of the first CMA-ES step for a random tree, in units.
    pub random_tree_steps: [f64; 2],
    /// The same for a leaf that has no gains yet.
    pub linear_steps: [f64; 2],
    /// The same for a mutated tree.
    pub mutant_steps: [f64; 2],
    /// The first step when refining, and when retuning.
    pub final_steps: [f64; 2],

    /// The generations of a trial's first rung, for each 16 constants.
    pub epoch_generations: u64,
    /// The fraction of recent trials of its kind that may be better than a trial that continues.
    pub promotion_quantile: f64,
    /// The most rungs that a trial climbs. Each doubles its generations.
    pub max_rung: u32,
    /// A trial does not continue after this fraction of `E`.
    pub trial_fraction: f64,
    /// It continues regardless while it beats the leader, and its own last rung, by this fraction of the scale.
    pub leading_gain: f64,
    /// The probability that a trial first ranks samples by their best episodes alone.
    pub optimistic_probability: f64,
    /// A CMA-ES sample runs at least this times `E^0.25` episodes.
    pub min_episodes_factor: f64,
    /// In a trial's first rung, it runs at most this times `√V`.
    pub max_episodes_factor: f64,
    /// Between these limits, it runs as many as keep noise to this fraction of a generation's variance.
    pub noise_target: f64,
    /// Refining and retuning spread their episodes over about this many generations, without and with
    /// constraints, whose hard seeds replace many episodes.
    pub final_generations: [f64; 2],

    /// A term costs this times the scale of the returns, over `√V`.
    pub term_penalty: f64,
    /// For each split past the free ones, a term costs this times the gain over a constant, over `√V`.
    pub late_split_penalty: f64,
    /// A `let` line costs this times the scale of the returns, and the first three times as much.
    pub line_penalty: f64,
    /// An episode that just keeps a constraint costs up to this times the scale of the returns.
    pub barrier_factor: f64,
    /// The fraction of the budget for each run of the leader that looks for near violations.
    pub stress_fraction: f64,
    /// Pruning goes on until it loses this fraction of the scale, which retuning may then recover.
    pub recoverable_loss: f64,
    /// Tuned trees are compared on this times `V` new seeds, and the finalists on twice that.
    pub comparison_factor: u64,
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            phase_ends: [0.66, 0.84, 0.89, 0.99],
            validation_factor: 0.02,
            validation_limits: [6.0, 2048.0],
            opening_factor: 4.0,
            max_proposals: 100.0,
            concurrency_divisor: 20.0,
            archive_width: 3,
            mutation_weights: vec![
                (Mutation::Rescale, 4),
                (Mutation::AddTerm, 4),
                (Mutation::ReplaceCondition, 2),
                (Mutation::ReplaceLeaf, 1),
                (Mutation::AddSplit, 5),
                (Mutation::RemoveSplit, 1),
                (Mutation::MoveSplit, 2),
                (Mutation::Perturb, 3),
                (Mutation::RemoveLine, 3),
            ],
            random_tree_probabilities: [0.5, 0.15],
            linear_probability: 0.3,
            parent_exponent: 1.2,
            growth_episodes: 400.0,
            difference_probability: 0.3,
            hinge_probability: 0.5,
            gain_range: [0.03, 10.0],
            dense_probability: 0.7,
            max_terms: 16,
            line_probabilities: [0.6, 0.1],
            extension_probability: 0.3,
            feature_probabilities: vec![
                (Feature::Integral, [0.6, 0.25]),
                (Feature::Rate, [0.5, 0.3]),
                (Feature::Filter, [0.15, 0.5]),
                (Feature::Limit, [0.25, 0.0]),
                (Feature::Previous, [0.35, 0.6]),
                (Feature::Dwell, [0.0, 0.2]),
            ],
            survey_floor: 0.1,
            node_floor: 0.35,
            correlation_shrinkage: 0.003,
            random_tree_steps: [0.4, 1.2],
            linear_steps: [0.15, 0.6],
            mutant_steps: [0.15, 0.9],
            final_steps: [0.2, 0.1],
            epoch_generations: 8,
            promotion_quantile: 0.3,
            max_rung: 4,
            trial_fraction: 0.008,
            leading_gain: 0.01,
            optimistic_probability: 0.5,
            min_episodes_factor: 0.1,
            max_episodes_factor: 0.12,
            noise_target: 0.5,
            final_generations: [45.0, 400.0],
            term_penalty: 0.0054,
            late_split_penalty: 0.022,
            line_penalty: 0.002,
            barrier_factor: 300.0,
            stress_fraction: 0.004,
            recoverable_loss: 0.015,
            comparison_factor: 2,
        }
    }
}

/// The steps that the default search spends on a plant: fewer on one that is too costly for them, but
/// enough for `MIN_EPISODES` unless that takes very long.
pub fn default_budget(plant: &PlantDescription) -> u64 {
    const MAX_STEPS: f64 = 3.5e9;
    const MIN_EPISODES: f64 = 12_000.0;
    const CPU_SECONDS: [f64; 2] = [130.0, 800.0];
    let [usual, most] = CPU_SECONDS.map(|seconds| seconds * 1e9 / plant.step_nanos);
    let min_steps = MIN_EPISODES * f64::from(plant.max_steps);
    usual.max(min_steps.min(most)).min(MAX_STEPS) as u64
}

/// The sizes that follow from the number of episodes in the budget.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BudgetAllocation {
    /// `E`.
    pub episode_count: f64,
    /// `V`.
    pub validation_count: u64,
    /// The trees that race to start one trial.
    pub proposal_count: usize,
    /// The trials that run side by side.
    pub trial_count: usize,
    /// The fewest episodes of a CMA-ES sample.
    pub min_episodes: u64,
    /// The multiple of the usual CMA-ES population. Small ones make more generations.
    pub population_factor: f64,
}

impl BudgetAllocation {
    /// The episodes in `budget`. Where poor controllers last `mean_length` steps, good ones may last longer.
    pub fn estimate_episodes(budget: u64, mean_length: f64, max_steps: u32) -> f64 {
        budget as f64 / (4.0 * mean_length).clamp(1.0, max_steps.into())
    }

    pub fn new(episode_count: f64, parameters: &Parameters) -> Self {
        let (root, [min, max]) = (episode_count.sqrt(), parameters.validation_limits);
        let validation =
            (parameters.validation_factor * libm::pow(episode_count, 0.85)).clamp(min, max);
        Self {
            episode_count,
            validation_count: validation as u64,
            proposal_count: root.clamp(4.0, parameters.max_proposals) as usize,
            trial_count: (root / parameters.concurrency_divisor).clamp(2.0, 16.0) as usize,
            min_episodes: (parameters.min_episodes_factor * root.sqrt()).max(1.0) as u64,
            population_factor: (validation / 80.0).clamp(0.7, 1.5),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_size_shrinks_or_jumps_as_the_budget_grows() {
        let list_sizes = |exponent: i32| {
            let sizes = BudgetAllocation::new(1.2_f64.powi(exponent), &Parameters::default());
            [
                sizes.validation_count,
                sizes.proposal_count as u64,
                sizes.trial_count as u64,
                sizes.min_episodes,
            ]
        };
        for exponent in 0..120 {
            for (smaller, larger) in list_sizes(exponent)
                .into_iter()
                .zip(list_sizes(exponent + 1))
            {
                assert!(
                    (smaller..=smaller + smaller / 5 + 1).contains(&larger),
                    "{exponent}"
                );
            }
        }
    }
}
