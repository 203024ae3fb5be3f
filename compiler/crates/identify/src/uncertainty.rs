//! Standard errors from the linearized fit, and the unknowns that the logs do not determine.
//!
//! An estimate is linear in the noise, so its variance follows from a model of the noise.

use treeforge_policy::algebra::dot;

use crate::descent::{Candidate, visit_jacobians};
use crate::noise_model::{NoiseModel, Residuals};
use crate::normal_equations::NormalEquations;
use crate::problem::Problem;

/// The fraction of its curvature that is added to each unknown, so that equal columns still factor.
const RIDGE: f64 = 1e-11;
/// An unknown's own effect must exceed the error of the differences by this ratio of squares.
const MIN_SIGNAL_RATIO: f64 = 10.0;

/// What is known about a local unknown; for a run's own, about its mean over the runs.
pub(crate) struct Uncertainty {
    /// That of the coordinate. It is infinite if other unknowns reproduce its effect exactly.
    pub standard_error: f64,
    pub has_effect: bool,
    /// The local unknowns that offset most of its effect.
    pub partners: Vec<usize>,
}

/// The weighted Jacobian and residuals at the estimate.
struct Linearization<'a> {
    problem: &'a Problem<'a>,
    system: NormalEquations,
    /// For each sample, its derivative by each local unknown.
    jacobian: Vec<f32>,
    residuals: Vec<f64>,
    curvatures: Vec<f64>,
    /// The squared error of each column of the Jacobian.
    column_errors: Vec<f64>,
    diagonal: Vec<f64>,
}

impl<'a> Linearization<'a> {
    fn new(problem: &'a Problem<'a>, candidate: &Candidate) -> Self {
        // Differences of another width have other rounding and truncation errors.
        let mut narrower = candidate.clone();
        narrower
            .increments
            .iter_mut()
            .for_each(|increment| *increment *= 0.7);
        let local_count = problem.unknowns.len();
        let mut system = NormalEquations::new(problem);
        let (mut jacobian, mut residuals) = (Vec::new(), Vec::new());
        let mut column_errors = vec![0.0; problem.count_coordinates()];
        visit_jacobians(
            problem,
            &[candidate, &narrower],
            usize::MAX,
            |index, run, _, terms| {
                if index == 0 {
                    system.add_sample(run, terms);
                    jacobian.extend(terms[..local_count].iter().map(|&term| term as f32));
                    residuals.push(terms[local_count]);
                    return;
                }
                for (local, &wider) in jacobian[jacobian.len() - local_count..].iter().enumerate() {
                    let difference = terms[local] - f64::from(wider);
                    column_errors[problem.get_index(run, local)] += difference * difference / 3.0;
                }
            },
        );
        let curvatures = system.compute_diagonal(problem);
        let diagonal = (problem.list_unknowns().zip(&curvatures))
            .map(|(unknown, curvature)| unknown.prior_precision + RIDGE * curvature)
            .collect();
        Self {
            problem,
            system,
            jacobian,
            residuals,
            curvatures,
            column_errors,
            diagonal,
        }
    }

    fn solve(&self, right: &[f64]) -> Vec<f64> {
        self.system.solve(self.problem, &self.diagonal, right)
    }

    /// The change of each prediction for this `change` of the point.
    fn multiply(&self, change: &[f64]) -> Vec<f64> {
        let problem = self.problem;
        let mut rows = self.jacobian.chunks_exact(problem.unknowns.len());
        let mut product = Vec::with_capacity(self.residuals.len());
        for (run, schedule) in problem.schedules.iter().enumerate() {
            let local_change: Vec<f64> = (0..problem.unknowns.len())
                .map(|local| change[problem.get_index(run, local)])
                .collect();
            product.extend(rows.by_ref().take(schedule.samples.len()).map(|row| {
                (row.iter().zip(&local_change))
                    .map(|(&entry, change)| f64::from(entry) * change)
                    .sum::<f64>()
            }));
        }
        product
    }
}

/// The cosine between the `values` of each two channels, whose samples pair up by row.
fn correlate_channels(problem: &Problem<'_>, values: &[f64]) -> Vec<f64> {
    let count = problem.channels.len();
    let mut products = vec![0.0; count * count];
    let mut start = 0;
    for row in (problem.schedules.iter())
        .flat_map(|schedule| schedule.samples.chunk_by(|a, b| a.row == b.row))
    {
        for (first, a) in row.iter().zip(&values[start..]) {
            for (second, b) in row.iter().zip(&values[start..]) {
                products[first.channel as usize * count + second.channel as usize] += a * b;
            }
        }
        start += row.len();
    }
    let get_norm = |channel: usize| products[channel * (count + 1)].sqrt().max(1e-150);
    (0..count * count)
        .map(|pair| products[pair] / get_norm(pair / count) / get_norm(pair % count))
        .collect()
}

/// One entry for each local unknown.
pub(crate) fn estimate_uncertainties(
    problem: &Problem<'_>,
    candidate: &Candidate,
) -> Vec<Uncertainty> {
    let (local_count, run_count) = (problem.unknowns.len(), problem.schedules.len());
    if local_count == 0 {
        return Vec::new();
    }
    let linearization = Linearization::new(problem, candidate);
    let residuals = Residuals {
        values: &linearization.residuals,
        jacobian: &linearization.jacobian,
        diagonal: &linearization.diagonal,
    };
    let models: Vec<NoiseModel> = (0..problem.channels.len())
        .map(|channel| NoiseModel::fit(problem, channel, &residuals))
        .collect();
    let noise_correlations = correlate_channels(problem, residuals.values);
    let priors: Vec<f64> = problem
        .list_unknowns()
        .map(|unknown| unknown.prior_precision)
        .collect();

    let estimate_uncertainty = |local: usize| {
        let mut selector = vec![0.0; problem.count_coordinates()];
        (0..run_count)
            .for_each(|run| selector[problem.get_index(run, local)] += 1.0 / run_count as f64);
        // The direction in which this unknown moves at the least cost.
        let direction = linearization.solve(&selector);
        let sum_squares = |weights: &[f64]| -> f64 {
            direction
                .iter()
                .zip(weights)
                .map(|(a, weight)| a * a * weight)
                .sum()
        };
        let influences = linearization.multiply(&direction);
        let deviations: Vec<f64> = (models.iter())
            .map(|model| model.compute_variance(&influences).sqrt())
            .collect();
        // A disturbance that reaches several inputs does not average out across them.
        let products = deviations
            .iter()
            .flat_map(|a| deviations.iter().map(move |b| a * b));
        let correlations = correlate_channels(problem, &influences)
            .into_iter()
            .zip(&noise_correlations);
        let variance: f64 = products
            .zip(correlations)
            .map(|(product, (a, b))| product * a * b)
            .sum();
        let variance = variance.max(0.0) + sum_squares(&priors);

        let effects: Vec<f64> = (direction.iter().zip(&linearization.curvatures))
            .map(|(a, curvature)| a * a * curvature)
            .collect();
        let sum_effects = |local: usize| -> f64 {
            let run_count = if local < problem.own_count {
                run_count
            } else {
                1
            };
            (0..run_count)
                .map(|run| effects[problem.get_index(run, local)])
                .sum()
        };
        let (own_effect, joint_effect) = (sum_effects(local), dot(&influences, &influences));
        let error = sum_squares(&linearization.column_errors) + RIDGE * effects.iter().sum::<f64>();
        let is_offset = joint_effect < 0.01 * own_effect;
        let is_confounded = is_offset && dot(&direction, &selector) < MIN_SIGNAL_RATIO * error;
        Uncertainty {
            standard_error: if is_confounded {
                f64::INFINITY
            } else {
                variance.sqrt()
            },
            has_effect: own_effect > 0.0,
            partners: (0..local_count)
                .filter(|&other| {
                    is_offset && other != local && sum_effects(other) > 0.01 * own_effect
                })
                .collect(),
        }
    };
    (0..local_count).map(estimate_uncertainty).collect()
}
