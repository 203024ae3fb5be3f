//! A model of one input's noise: white noise plus a drift, which is first-order autoregressive.
//!
//! A fit absorbs much of a slow drift, so the residuals understate it. The restricted likelihood
//! (REML) allows for that, and averaging over it allows for how little a short log says about drift.

use treeforge_policy::algebra::dot;

use crate::normal_equations::NormalEquations;
use crate::problem::Problem;

/// The variances of the drift that are tried, in units of the white noise's variance.
const DRIFT_RATIOS: [f64; 9] = [0.004, 0.016, 0.06, 0.25, 1.0, 4.0, 16.0, 64.0, 256.0];
/// Beyond this product of samples and squared unknowns, the plain likelihood serves.
const MAX_RESTRICTED_WORK: usize = 2_000_000;

/// The covariance of the noise, averaged over the models that the residuals support.
pub(crate) struct NoiseModel {
    /// For each run, the indices of the channel's samples.
    runs: Vec<Vec<usize>>,
    white_variance: f64,
    /// The correlation from one sample to the next, and the variance, of each drift.
    drifts: Vec<(f64, f64)>,
}

/// The weighted samples of all channels.
pub(crate) struct Residuals<'a> {
    pub values: &'a [f64],
    /// For each sample, its derivative by each local unknown.
    pub jacobian: &'a [f32],
    /// What makes the normal equations of a single channel regular.
    pub diagonal: &'a [f64],
}

impl NoiseModel {
    pub fn fit(problem: &Problem<'_>, channel: usize, residuals: &Residuals<'_>) -> Self {
        let mut indices = 0..;
        let runs: Vec<Vec<usize>> = (problem.schedules.iter())
            .map(|schedule| {
                let samples = schedule.samples.iter().zip(indices.by_ref());
                (samples.filter(|(sample, _)| sample.channel as usize == channel))
                    .map(|(_, index)| index)
                    .collect()
            })
            .collect();
        let max_length = runs.iter().map(Vec::len).max().unwrap_or(0);
        let correlations: Vec<f64> = (0..=max_length.max(1).ilog2())
            .map(|octave| libm::exp(-libm::exp2(-f64::from(octave))))
            .collect();
        let mut model = Self {
            runs,
            white_variance: 0.0,
            drifts: correlations
                .iter()
                .map(|&correlation| (correlation, 0.0))
                .collect(),
        };

        // White noise alone has half of the prior probability.
        let white_prior = libm::log((correlations.len() * DRIFT_RATIOS.len()) as f64);
        let drifting =
            (0..correlations.len()).flat_map(|drift| DRIFT_RATIOS.map(|ratio| (drift, ratio, 0.0)));
        let fits: Vec<(usize, f64, f64, f64)> = (drifting.chain([(0, 0.0, white_prior)]))
            .map(|(drift, ratio, log_prior)| {
                let (log_likelihood, variance) =
                    model.compute_likelihood(problem, residuals, correlations[drift], ratio);
                (drift, ratio, variance, log_prior + log_likelihood)
            })
            .filter(|fit| fit.3.is_finite())
            .collect();
        let max_score = fits.iter().map(|fit| fit.3).fold(f64::MIN, f64::max);
        let total: f64 = fits.iter().map(|fit| libm::exp(fit.3 - max_score)).sum();
        for (drift, ratio, variance, score) in fits {
            let weighted_variance = variance * libm::exp(score - max_score) / total;
            model.white_variance += weighted_variance;
            model.drifts[drift].1 += weighted_variance * ratio;
        }
        model.drifts.retain(|drift| drift.1 > 0.0);
        model
    }

    /// The log-likelihood of one drift at the best variance of the white noise, and that variance.
    /// A Kalman filter whitens the residuals and the Jacobian.
    fn compute_likelihood(
        &self,
        problem: &Problem<'_>,
        residuals: &Residuals<'_>,
        correlation: f64,
        ratio: f64,
    ) -> (f64, f64) {
        let sample_count: usize = self.runs.iter().map(Vec::len).sum();
        let local_count = problem.unknowns.len();
        let is_restricted = sample_count * local_count * local_count <= MAX_RESTRICTED_WORK;
        let column_count = if is_restricted { local_count } else { 0 };
        let mut system = NormalEquations::new(problem);
        let (mut log_determinant, mut squared_error) = (0.0, 0.0);
        let mut terms = vec![0.0; column_count + 1];
        for (run, samples) in self.runs.iter().enumerate() {
            let mut predictions = vec![0.0; column_count + 1];
            let (mut variance, mut previous_variance) = (ratio, f64::INFINITY);
            let (mut gain, mut factor, mut log_variance) = (0.0, 0.0, 0.0);
            for &sample in samples {
                // The filter soon reaches its steady state.
                if (variance - previous_variance).abs() > 1e-9 * variance {
                    (gain, factor) = (variance / (1.0 + variance), 1.0 / (1.0 + variance).sqrt());
                    (log_variance, previous_variance) = (libm::log1p(variance), variance);
                    variance = ratio + correlation * correlation * (gain - ratio);
                }
                log_determinant += log_variance;
                let derivatives = residuals.jacobian[sample * local_count..][..column_count].iter();
                let values = derivatives
                    .map(|&derivative| f64::from(derivative))
                    .chain([residuals.values[sample]]);
                for ((term, prediction), value) in
                    terms.iter_mut().zip(&mut predictions).zip(values)
                {
                    *term = factor * (value - *prediction);
                    *prediction = correlation * (*prediction + gain * (value - *prediction));
                }
                squared_error += terms[column_count] * terms[column_count];
                if is_restricted {
                    system.add_sample(run, &terms);
                }
            }
        }
        if is_restricted {
            let (fit_log_determinant, remaining_error) =
                system.compute_marginal_terms(problem, residuals.diagonal);
            (log_determinant, squared_error) =
                (log_determinant + fit_log_determinant, remaining_error);
        }
        let degrees_of_freedom = sample_count
            .saturating_sub(problem.count_coordinates())
            .max(1) as f64;
        (
            -0.5 * (log_determinant + degrees_of_freedom * libm::log(squared_error)),
            squared_error / degrees_of_freedom,
        )
    }

    /// The variance of the noise's dot product with `influences`, which has an entry for each sample.
    pub fn compute_variance(&self, influences: &[f64]) -> f64 {
        let mut variance = 0.0;
        for samples in &self.runs {
            let series: Vec<f64> = samples.iter().map(|&sample| influences[sample]).collect();
            variance += self.white_variance * dot(&series, &series);
            for &(correlation, drift_variance) in &self.drifts {
                let mut past = 0.0;
                for influence in &series {
                    variance += drift_variance * influence * (influence + 2.0 * past);
                    past = correlation * (past + influence);
                }
            }
        }
        variance
    }
}
