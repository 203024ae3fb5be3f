//! CMA-ES on the constants of one law.

use rand::RngExt;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use treeforge_policy::Law;
use treeforge_rollout::Outcome;

use super::Context;
use super::basis::Basis;
use super::cma::{Cma, Generation};
use super::evaluator::{Result, compute_mean, draw_fresh_seed};
use super::rng::{Rng, create_rng};
use super::survival::subtract_bonus;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuner {
    basis: Basis,
    cma: Cma,
    /// A running average of the mean, which cancels sampling noise.
    average: Vec<f64>,
    seed: u64,
    pub generation_count: u64,
    /// The episodes that it has run.
    pub episode_count: u64,
    /// The episodes of one sample. They follow the noise, between the two limits.
    pub sample_episodes: f64,
    pub episode_limits: [u64; 2],
    /// Until this generation, samples are ranked by their best episodes alone. That favours a
    /// strategy that is better but does not yet work every time.
    pub optimistic_until: u64,
    /// The part of each step's reward that it ignores.
    pub survival_bonus: f64,
    #[serde(skip)]
    generation: Generation,
    #[serde(skip)]
    laws: Vec<Law>,
}

impl Tuner {
    pub fn new(basis: Basis, population_factor: f64, context: &Context<'_>, rng: &mut Rng) -> Self {
        let dimension = basis.dimension();
        let usual_population = 4.0 + 3.0 * libm::log(dimension.max(1) as f64);
        let cma = Cma::new(
            dimension,
            ((population_factor * usual_population) as usize).max(4),
        );
        Self {
            basis,
            cma,
            average: vec![0.0; dimension],
            seed: rng.random(),
            generation_count: 0,
            episode_count: 0,
            sample_episodes: context.allocation.min_episodes as f64,
            episode_limits: [context.allocation.min_episodes; 2],
            optimistic_until: 0,
            survival_bonus: 0.0,
            generation: Generation::default(),
            laws: Vec::new(),
        }
    }

    /// The same tuner, for a start far from any optimum: its steps shrink only when the ranking asks
    /// for that, and it ignores the `survival_bonus`.
    pub fn into_long_range(mut self, survival_bonus: f64) -> Self {
        (self.cma.is_unbiased, self.survival_bonus) = (true, survival_bonus);
        self
    }

    pub fn dimension(&self) -> usize {
        self.average.len()
    }

    pub fn population_size(&self) -> usize {
        self.cma.population_size()
    }

    /// Whether the step size has collapsed, or has grown without finding any difference.
    pub fn is_finished(&self) -> bool {
        !(1e-4..100.0).contains(&self.cma.max_deviation())
    }

    /// The current mean, or else the running average, which lags while the mean still travels.
    pub fn get_law(&self, is_averaged: bool) -> Law {
        let point = if is_averaged {
            &self.average
        } else {
            &self.cma.mean
        };
        let mut law = self.basis.law.clone();
        self.basis
            .write_point(point.iter().copied(), &mut law, &mut Vec::new());
        law
    }

    /// Fills `laws` with a generation, and gives its seeds.
    fn ask(&mut self) -> std::ops::Range<u64> {
        let rng = &mut create_rng(self.seed, self.episode_count);
        self.cma.ask(&mut self.generation, rng);
        self.laws
            .resize_with(self.cma.population_size(), || self.basis.law.clone());
        let mut buffer = Vec::new();
        for (index, law) in self.laws.iter_mut().enumerate() {
            self.basis.write_point(
                self.cma.get_point(&self.generation, index),
                law,
                &mut buffer,
            );
        }
        let first_seed = draw_fresh_seed(rng);
        first_seed..first_seed + self.sample_episodes as u64
    }

    fn tell(&mut self, outcomes: &mut [Vec<Outcome>], noise_target: f64) {
        (outcomes.iter_mut()).for_each(|own| subtract_bonus(own, self.survival_bonus));
        self.episode_count += (outcomes.len() * outcomes[0].len()) as u64;
        let means: Vec<f64> = outcomes.iter().map(|own| compute_mean(own)).collect();
        self.generation_count += 1;
        if means.iter().all(|&mean| mean == means[0]) {
            self.cma.step_size *= 1.5;
            return;
        }
        let keys = if self.generation_count <= self.optimistic_until {
            &outcomes
                .iter()
                .map(|own| compute_upper_quartile_mean(own))
                .collect()
        } else {
            &means
        };
        let mut ranking: Vec<usize> = (0..keys.len()).collect();
        ranking.sort_by(|&a, &b| keys[b].total_cmp(&keys[a]));
        self.cma.tell(&self.generation, &ranking);
        let rate = (6.0 / (5.0 + self.generation_count as f64)).max(0.05);
        for (average, mean) in self.average.iter_mut().zip(&self.cma.mean) {
            *average += rate * (mean - *average);
        }
        let is_noisy = estimate_noise_fraction(outcomes, &means)
            .is_none_or(|fraction| fraction > noise_target);
        let [min, max] = self.episode_limits.map(|limit| limit as f64);
        self.sample_episodes = (self.sample_episodes * if is_noisy { 1.2 } else { 0.85 })
            .min(max)
            .max(min);
    }
}

fn compute_upper_quartile_mean(outcomes: &[Outcome]) -> f64 {
    let mut sorted = outcomes.to_vec();
    sorted.sort_unstable_by(|a, b| b.episode_return.total_cmp(&a.episode_return));
    compute_mean(&sorted[..outcomes.len().div_ceil(4)])
}

/// The fraction of the variance of the samples' `means` that is noise, after removing what each
/// shared seed does to all of them. It takes two seeds to tell.
fn estimate_noise_fraction(outcomes: &[Vec<Outcome>], means: &[f64]) -> Option<f64> {
    let (sample_count, seed_count) = (means.len() as f64, outcomes[0].len());
    let overall = means.iter().sum::<f64>() / sample_count;
    let square = |value: f64| value * value;
    let mut residual = 0.0;
    for seed in 0..seed_count {
        let differences = || {
            outcomes
                .iter()
                .zip(means)
                .map(|(own, mean)| own[seed].episode_return - mean)
        };
        let seed_effect = differences().sum::<f64>() / sample_count;
        residual += differences()
            .map(|difference| square(difference - seed_effect))
            .sum::<f64>();
    }
    let between: f64 = means.iter().map(|mean| square(mean - overall)).sum();
    (seed_count > 1).then(|| residual / (seed_count * (seed_count - 1)) as f64 / between)
}

/// Runs each of the `tuners` for `generation_count` generations. The way in which they share batches
/// and threads changes no result.
pub fn advance_tuners(
    mut tuners: Vec<&mut Tuner>,
    generation_count: u64,
    context: &Context<'_>,
) -> Result<()> {
    let evaluator = &context.evaluator;
    let count_episodes = |tuner: &&mut Tuner| {
        tuner.population_size() as u64 * tuner.episode_limits[0].max(tuner.episode_limits[1])
    };
    let max_episodes: u64 = tuners.iter().map(count_episodes).sum();
    // Near the end of the budget, threads would compete for its last steps. Hard seeds and probes add
    // fewer steps than three times the episodes' own.
    let group_count =
        if 4 * max_episodes * generation_count <= evaluator.count_affordable_episodes() {
            (max_episodes as usize
                / evaluator
                    .task
                    .simulator
                    .description()
                    .efficient_batch_size())
            .max(1)
        } else {
            1
        };
    let group_size = tuners.len().div_ceil(group_count).max(1);
    tuners
        .par_chunks_mut(group_size)
        .with_max_len(1)
        .try_for_each(|group| {
            for _ in 0..generation_count {
                let mut running: Vec<_> = group
                    .iter_mut()
                    .filter(|tuner| !tuner.is_finished())
                    .collect();
                let seeds: Vec<_> = running.iter_mut().map(|tuner| tuner.ask()).collect();
                let requests: Vec<_> = (running.iter().zip(&seeds))
                    .flat_map(|(tuner, seeds)| tuner.laws.iter().map(|law| (law, seeds.clone())))
                    .collect();
                let mut outcomes = evaluator.evaluate(&requests)?;
                let mut rest = &mut outcomes[..];
                for tuner in running {
                    let own;
                    (own, rest) = rest.split_at_mut(tuner.laws.len());
                    tuner.tell(own, context.parameters.noise_target);
                }
            }
            Ok(())
        })
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn tuning_improves_a_condition_and_grouping_changes_no_result() {
        with_context("MountainCar-v0", u64::MAX, |context, rng| {
            let start = parse_law(MOUNTAIN_CAR, "if v + 0.1*x > 0 { right } else { left }");
            let mut create_tuner = || {
                Tuner::new(
                    Basis::new(start.clone(), context.survey, 0.8, context),
                    1.5,
                    context,
                    rng,
                )
            };
            let mut together = [create_tuner(), create_tuner()];
            let mut alone = together[1].clone();
            advance_tuners(together.iter_mut().collect(), 30, context).unwrap();
            advance_tuners(vec![&mut alone], 30, context).unwrap();
            let tuned = alone.get_law(false);
            assert_eq!(together[1].get_law(false), tuned);
            let outcomes = context
                .evaluator
                .evaluate(&[(&start, 0..100), (&tuned, 0..100)])
                .unwrap();
            assert!(
                compute_mean(&outcomes[0]) < -190.0 && compute_mean(&outcomes[1]) > -150.0,
                "{tuned:?}"
            );
        });
    }
}
