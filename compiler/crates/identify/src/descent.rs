//! Bounded Levenberg-Marquardt, for many starts at once. Each iteration takes one simulation for
//! the central differences of all starts, and one that tries several dampings for each.

use crate::normal_equations::NormalEquations;
use crate::problem::Problem;
use crate::schedule::Sample;

/// The multiples of the last successful damping that an iteration tries.
const DAMPING_FACTORS: [f64; 8] = [1e-4, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0];
const INITIAL_DAMPING: f64 = 0.1;
const MIN_DAMPING: f64 = 1e-9;
/// With this much damping, a step that still fails shows a minimum.
const MAX_DAMPING: f64 = 100.0;
/// The change of the inputs that a difference aims for, as a fraction of their scale. It is far
/// above the rounding error of `f32`, whatever the unit of the unknown.
const DIFFERENCE_FRACTION: f64 = 0.01;

/// A point on its way to a minimum.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub point: Vec<f64>,
    pub cost: f64,
    /// The half-width of each coordinate's central difference.
    pub increments: Vec<f64>,
    damping: f64,
    is_converged: bool,
}

impl Candidate {
    pub fn new(problem: &Problem<'_>, point: Vec<f64>, cost: f64) -> Self {
        let increments = (problem.list_unknowns())
            .map(|unknown| 0.002 * unknown.get_linear_radius())
            .collect();
        Self {
            point,
            cost,
            increments,
            damping: INITIAL_DAMPING,
            is_converged: false,
        }
    }
}

/// Prepares `candidates` for another horizon, other weights or other samples.
pub(crate) fn restart_candidates(
    problem: &Problem<'_>,
    candidates: &mut [Candidate],
    horizon: usize,
) {
    let points: Vec<Vec<f64>> = candidates
        .iter()
        .map(|candidate| candidate.point.clone())
        .collect();
    for (candidate, cost) in candidates
        .iter_mut()
        .zip(problem.compute_costs(&points, horizon))
    {
        (candidate.cost, candidate.is_converged) = (cost, false);
        candidate.damping = candidate.damping.clamp(1e-4, INITIAL_DAMPING);
    }
}

/// Gives `visit` the index of a candidate, a run, a sample and its weighted terms: the derivative
/// by each local unknown, and then the residual. A derivative that is not finite is zero.
pub(crate) fn visit_jacobians(
    problem: &Problem<'_>,
    candidates: &[&Candidate],
    horizon: usize,
    mut visit: impl FnMut(usize, usize, &Sample, &[f64]),
) {
    let local_count = problem.unknowns.len();
    let mut terms = vec![0.0; local_count + 1];
    for run in 0..problem.schedules.len() {
        let (mut rows, mut factors) = (Vec::new(), Vec::new());
        for Candidate {
            point, increments, ..
        } in candidates
        {
            let row = problem.build_row(point, run);
            rows.extend(&row);
            for (local, unknown) in problem.unknowns.iter().enumerate() {
                let index = problem.get_index(run, local);
                let ends = [-1.0, 1.0].map(|sign| {
                    let value = unknown
                        .compute_value(unknown.clamp(point[index] + sign * increments[index]))
                        as f32;
                    let start = rows.len();
                    rows.extend(&row);
                    rows[start + unknown.column] = value;
                    f64::from(value)
                });
                factors.push(unknown.compute_slope(point[index]) / (ends[1] - ends[0]));
            }
        }
        problem.simulate_rows(
            problem.template.program(),
            run,
            horizon,
            &rows,
            |sample, values| {
                let weight = problem.channels[sample.channel as usize].weight;
                for (candidate, values) in values.chunks_exact(2 * local_count + 1).enumerate() {
                    let pairs = values[1..]
                        .chunks_exact(2)
                        .zip(&factors[candidate * local_count..]);
                    for (term, (pair, factor)) in terms.iter_mut().zip(pairs) {
                        let derivative = weight * factor * f64::from(pair[1] - pair[0]);
                        *term = if derivative.is_finite() {
                            derivative
                        } else {
                            0.0
                        };
                    }
                    terms[local_count] = weight * f64::from(sample.reading - values[0]);
                    visit(candidate, run, sample, &terms);
                }
            },
        );
    }
}

/// Improves each candidate until its cost falls by less than the fraction `tolerance`, and sorts
/// them by cost.
pub(crate) fn descend(
    problem: &Problem<'_>,
    candidates: &mut [Candidate],
    horizon: usize,
    max_iterations: usize,
    tolerance: f64,
) {
    let samples = problem.list_samples_within(horizon);
    let channels = samples.map(|sample| &problem.channels[sample.channel as usize]);
    let changes = channels.map(|channel| DIFFERENCE_FRACTION * channel.scale * channel.weight);
    let target_change = changes.map(|change| change * change).sum::<f64>().sqrt();
    for _ in 0..max_iterations {
        let mut active: Vec<&mut Candidate> = (candidates.iter_mut())
            .filter(|candidate| !candidate.is_converged && candidate.cost.is_finite())
            .collect();
        if active.is_empty() {
            break;
        }
        let mut systems: Vec<NormalEquations> = active
            .iter()
            .map(|_| NormalEquations::new(problem))
            .collect();
        let shared: Vec<&Candidate> = active.iter().map(|candidate| &**candidate).collect();
        visit_jacobians(problem, &shared, horizon, |candidate, run, _, terms| {
            systems[candidate].add_sample(run, terms)
        });
        let mut trials = Vec::new();
        for (candidate, system) in active.iter_mut().zip(&systems) {
            let curvatures = system.compute_diagonal(problem);
            trials.extend(propose_points(problem, candidate, system, &curvatures));
            adapt_increments(problem, candidate, &curvatures, target_change);
        }
        let costs = problem.compute_costs(&trials, horizon);
        let count = DAMPING_FACTORS.len();
        for ((candidate, trials), costs) in active
            .iter_mut()
            .zip(trials.chunks(count))
            .zip(costs.chunks(count))
        {
            let best = (0..count)
                .min_by(|&a, &b| costs[a].total_cmp(&costs[b]))
                .unwrap_or(0);
            if costs[best] < candidate.cost {
                candidate.is_converged = costs[best] > (1.0 - tolerance) * candidate.cost;
                candidate.damping = (candidate.damping * DAMPING_FACTORS[best]).max(MIN_DAMPING);
                candidate.cost = costs[best];
                candidate.point.clone_from(&trials[best]);
            } else {
                candidate.is_converged = candidate.damping >= MAX_DAMPING;
                candidate.damping = (1e4 * candidate.damping).max(INITIAL_DAMPING);
            }
        }
    }
    candidates.sort_by(|a, b| a.cost.total_cmp(&b.cost));
}

/// The next point for each of the [`DAMPING_FACTORS`].
fn propose_points(
    problem: &Problem<'_>,
    candidate: &Candidate,
    system: &NormalEquations,
    curvatures: &[f64],
) -> [Vec<f64>; DAMPING_FACTORS.len()] {
    let point = &candidate.point;
    let descent = system.compute_descent(problem, point);
    DAMPING_FACTORS.map(|factor| {
        let damping = factor * candidate.damping;
        // The term in the cost keeps an unknown with little effect from jumping to a bound.
        let mut diagonal: Vec<f64> = (problem.list_unknowns().zip(curvatures))
            .map(|(unknown, curvature)| {
                unknown.prior_precision
                    + damping * (curvature + candidate.cost / (unknown.width * unknown.width))
            })
            .collect();
        // An infinite diagonal fixes each coordinate that the step would push through its bound.
        let mut step = descent.clone();
        for pass in 0..2 {
            let mut has_changed = pass == 0;
            for (index, unknown) in problem.list_unknowns().enumerate() {
                let bound = if step[index] < 0.0 {
                    unknown.low
                } else {
                    unknown.high
                };
                if point[index] == bound && diagonal[index].is_finite() {
                    (diagonal[index], has_changed) = (f64::INFINITY, true);
                }
            }
            if has_changed {
                step = system.solve(problem, &diagonal, &descent);
            }
        }
        (problem.list_unknowns().zip(point).zip(step))
            .map(|((unknown, coordinate), change)| unknown.clamp(coordinate + change))
            .collect()
    })
}

fn adapt_increments(
    problem: &Problem<'_>,
    candidate: &mut Candidate,
    curvatures: &[f64],
    target_change: f64,
) {
    let coordinates = problem
        .list_unknowns()
        .zip(&candidate.point)
        .zip(curvatures);
    for (increment, ((unknown, &coordinate), curvature)) in
        candidate.increments.iter_mut().zip(coordinates)
    {
        let resolution =
            1e-6 * unknown.compute_value(coordinate).abs() / unknown.compute_slope(coordinate);
        *increment = (target_change / curvature.sqrt())
            .max(*increment / 100.0)
            .min(0.05 * unknown.get_linear_radius())
            .max(resolution);
    }
}
