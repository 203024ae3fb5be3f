//! CMA-ES with an ask-and-tell interface, sampling through a Cholesky factor.
//!
//! The rates are the defaults of Hansen, "The CMA Evolution Strategy: A Tutorial", table 1.

use serde::{Deserialize, Serialize};

use treeforge_policy::algebra::{add_outer_product, dot};

use super::rng::{Rng, draw_normal};

/// Writes the Cholesky factor of `matrix`. Both are lower triangles, stored by rows.
pub fn factorize(matrix: &[Vec<f64>], factor: &mut [Vec<f64>]) {
    for (i, entries) in matrix.iter().enumerate() {
        let (earlier, rest) = factor.split_at_mut(i);
        let row = &mut rest[0];
        for (j, other) in earlier.iter().enumerate() {
            row[j] = (entries[j] - dot(&row[..j], other)) / other[j];
        }
        // Rounding can leave a pivot at or below zero.
        let pivot = entries[i] - dot(&row[..i], &row[..i]);
        row[i] = pivot.max(1e-12 * entries[i] + f64::MIN_POSITIVE).sqrt();
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cma {
    pub mean: Vec<f64>,
    pub step_size: f64,
    covariance: Vec<Vec<f64>>,
    factor: Vec<Vec<f64>>,
    step_path: Vec<f64>,
    covariance_path: Vec<f64>,
    /// Of the better half of a generation, in the new mean.
    weights: Vec<f64>,
    /// Mirrored samples partly cancel, so a random ranking shrinks the step size. That damps noise near
    /// an optimum, but ends a long run early. This flag corrects for it.
    pub is_unbiased: bool,
}

/// The samples of one generation, a row each.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    standard: Vec<f64>,
    shaped: Vec<f64>,
}

impl Cma {
    /// Starts at the origin with the identity as covariance.
    pub fn new(dimension: usize, population_size: usize) -> Self {
        let identity: Vec<Vec<f64>> = (0..dimension)
            .map(|i| (0..=i).map(|j| f64::from(i == j)).collect())
            .collect();
        let parent_count = population_size / 2;
        let weights =
            (1..=parent_count).map(|rank| libm::log((parent_count as f64 + 0.5) / rank as f64));
        let sum: f64 = weights.clone().sum();
        Self {
            mean: vec![0.0; dimension],
            step_size: 1.0,
            is_unbiased: false,
            covariance: identity.clone(),
            factor: identity,
            step_path: vec![0.0; dimension],
            covariance_path: vec![0.0; dimension],
            weights: weights.map(|weight| weight / sum).collect(),
        }
    }

    pub fn population_size(&self) -> usize {
        2 * self.weights.len()
    }

    /// The largest standard deviation of a coordinate; 0 if there is none.
    pub fn max_deviation(&self) -> f64 {
        let variances = self.covariance.iter().map(|row| row[row.len() - 1]);
        self.step_size * variances.fold(0.0, f64::max).sqrt()
    }

    /// Draws a `generation` of mirrored pairs, which lowers the variance of the update.
    pub fn ask(&self, generation: &mut Generation, rng: &mut Rng) {
        let Generation { standard, shaped } = generation;
        let count = self.population_size() * self.mean.len();
        standard.clear();
        shaped.clear();
        standard.extend((0..count / 2).map(|_| draw_normal(rng)));
        for sample in standard.chunks_exact(self.mean.len()) {
            shaped.extend(self.factor.iter().map(|row| dot(row, sample)));
        }
        for values in [standard, shaped] {
            values.extend_from_within(..);
            values[count / 2..]
                .iter_mut()
                .for_each(|value| *value = -*value);
        }
    }

    /// The coordinates of the sample at `index`.
    pub fn get_point<'a>(
        &'a self,
        generation: &'a Generation,
        index: usize,
    ) -> impl Iterator<Item = f64> + 'a {
        let shaped = &generation.shaped[index * self.mean.len()..];
        self.mean
            .iter()
            .zip(shaped)
            .map(|(mean, shaped)| mean + self.step_size * shaped)
    }

    /// Learns from the `ranking` of a generation: the samples' indices, best first.
    pub fn tell(&mut self, generation: &Generation, ranking: &[usize]) {
        let (dimension, n) = (self.mean.len(), self.mean.len() as f64);
        let mu_eff = 1.0 / dot(&self.weights, &self.weights);
        let c_sigma = (mu_eff + 2.0) / (n + mu_eff + 5.0);
        let damping = 1.0 + 2.0 * (((mu_eff - 1.0) / (n + 1.0)).sqrt() - 1.0).max(0.0) + c_sigma;
        let c_c = (4.0 + mu_eff / n) / (n + 4.0 + 2.0 * mu_eff / n);
        let c_1 = 2.0 / ((n + 1.3) * (n + 1.3) + mu_eff);
        let c_mu = (2.0 * (mu_eff - 1.75 + 1.0 / mu_eff) / ((n + 2.0) * (n + 2.0) + mu_eff))
            .min(0.9 - c_1);
        let kept_variance = 1.0
            - f64::from(self.is_unbiased) * (mu_eff - 1.0) / (self.population_size() - 1) as f64;
        let expected_length =
            (kept_variance * n).sqrt() * (1.0 - 1.0 / (4.0 * n) + 1.0 / (21.0 * n * n));
        let update_path = |path: &mut f64, rate: f64, shift: f64| {
            *path = (1.0 - rate) * *path + (rate * (2.0 - rate) * mu_eff).sqrt() * shift;
        };
        for i in 0..dimension {
            let recombine = |rows: &[f64]| -> f64 {
                (self.weights.iter().zip(ranking))
                    .map(|(weight, index)| weight * rows[index * dimension + i])
                    .sum()
            };
            let shift = recombine(&generation.shaped);
            self.mean[i] += self.step_size * shift;
            update_path(
                &mut self.step_path[i],
                c_sigma,
                recombine(&generation.standard),
            );
            update_path(&mut self.covariance_path[i], c_c, shift);
        }
        let decay = 1.0 - c_1 - c_mu;
        self.covariance
            .iter_mut()
            .flatten()
            .for_each(|entry| *entry *= decay);
        add_outer_product(&mut self.covariance, &self.covariance_path, c_1);
        for (weight, index) in self.weights.iter().zip(ranking) {
            add_outer_product(
                &mut self.covariance,
                &generation.shaped[index * dimension..],
                c_mu * weight,
            );
        }
        let length = dot(&self.step_path, &self.step_path).sqrt();
        self.step_size *=
            libm::exp((c_sigma / damping * (length / expected_length - 1.0)).min(0.5));
        factorize(&self.covariance, &mut self.factor);
    }
}

#[cfg(test)]
mod tests {
    use super::super::rng::create_rng;
    use super::*;

    #[test]
    fn a_random_ranking_shrinks_the_step_size_unless_that_is_corrected() {
        let [biased, unbiased] = [false, true].map(|is_unbiased| {
            let mut cma = Cma {
                is_unbiased,
                ..Cma::new(30, 14)
            };
            let (mut generation, rng) = (Generation::default(), &mut create_rng(0, 0));
            let mut ranking = Vec::from_iter(0..cma.population_size());
            for _ in 0..300 {
                cma.ask(&mut generation, rng);
                rand::seq::SliceRandom::shuffle(&mut ranking[..], rng);
                cma.tell(&generation, &ranking);
            }
            cma.step_size
        });
        assert!(
            biased < 0.03 && (0.1..10.0).contains(&unbiased),
            "{biased}, {unbiased}"
        );
    }

    #[test]
    fn it_finds_the_minimum_of_rosenbrocks_function() {
        let rosenbrock = |x: Vec<f64>| -> f64 {
            x.windows(2)
                .map(|x| 100.0 * (x[1] - x[0] * x[0]).powi(2) + (1.0 - x[0]).powi(2))
                .sum()
        };
        let (mut cma, mut generation, rng) = (
            Cma::new(6, 16),
            Generation::default(),
            &mut create_rng(1, 0),
        );
        cma.step_size = 0.3;
        for _ in 0..500 {
            cma.ask(&mut generation, rng);
            let compute_value =
                |index: usize| rosenbrock(cma.get_point(&generation, index).collect());
            let mut ranking: Vec<usize> = (0..cma.population_size()).collect();
            ranking.sort_by(|&a, &b| compute_value(a).total_cmp(&compute_value(b)));
            cma.tell(&generation, &ranking);
        }
        assert!(
            cma.mean.iter().all(|x| (x - 1.0).abs() < 1e-4),
            "{:?}",
            cma.mean
        );
    }
}
