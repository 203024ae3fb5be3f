//! The global search: successive halving of random starts, on ever longer parts of the logs.
//!
//! Over a short horizon an oscillating or unstable plant has few local minima, and a long log costs
//! little. The best fits move on to the next horizon, where new starts compete with them.

use treeforge_envs::Noise;

use crate::descent::{Candidate, descend, restart_candidates};
use crate::problem::{ASSUMED_NOISE, Problem};

const MIN_HORIZON: usize = 16;
const HORIZON_RATIO: usize = 4;
const MIN_START_COUNT: usize = 3;
const MAX_START_COUNT: usize = 48;
const MAX_RESTART_COUNT: usize = 24;
const MAX_RESTART_ROUNDS: usize = 4;
/// The instructions of all lanes that one iteration of all starts may take.
const ITERATION_BUDGET: usize = 600_000_000;
/// Each new start is the best of this many random points.
const TOURNAMENT_SIZE: usize = 32;
/// The iterations of each round, after which a third of the starts remain.
const ROUND_ITERATIONS: [usize; 3] = [6, 12, 30];
const TOLERANCE: f64 = 1e-4;
/// A fit is an artifact if finer integration adds this error, as a fraction of the inputs' scale.
const MAX_INTEGRATION_ERROR: f64 = 0.1;

/// The best local minima that were found, in order of cost. None diverges.
pub(crate) fn search_optima(problem: &Problem<'_>) -> Vec<Candidate> {
    let mut rng = Noise::new(0);
    let mut candidates: Vec<Candidate> = Vec::new();
    for horizon in list_horizons(problem) {
        let start_count = count_starts(problem, horizon);
        candidates.truncate((start_count / 3).max(2));
        restart_candidates(problem, &mut candidates, horizon);
        let leader = candidates.first().map(|candidate| candidate.point.clone());
        while candidates.len() < start_count {
            candidates.extend(sample_starts(problem, horizon, leader.as_deref(), &mut rng));
        }
        // A start that a round eliminates may still move on to the next horizon.
        let mut active_count = candidates.len();
        for iteration_count in ROUND_ITERATIONS {
            descend(
                problem,
                &mut candidates[..active_count],
                horizon,
                iteration_count,
                TOLERANCE,
            );
            candidates.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            candidates.dedup_by(|a, b| is_same_point(problem, a, b));
            remove_artifacts(problem, &mut candidates, horizon);
            active_count = active_count.div_ceil(3).min(candidates.len());
        }
        candidates.retain(|candidate| candidate.cost.is_finite());
    }
    if let Some(best) = candidates.first_mut()
        && problem.schedules.len() > 1
        && problem.own_count > 0
    {
        for _ in 0..MAX_RESTART_ROUNDS {
            let previous_cost = best.cost;
            restart_runs(problem, best, &mut rng);
            if best.cost > 0.9 * previous_cost {
                break;
            }
        }
    }
    candidates
}

/// A start gives all runs the same own unknowns, but each run may need another local minimum, such
/// as its own integer delay. Tries further starts, and gives each run the best for it.
fn restart_runs(problem: &Problem<'_>, best: &mut Candidate, rng: &mut Noise<f32>) {
    let (shared_count, own_count) = (problem.count_shared(), problem.own_count);
    let start_count = count_starts(problem, usize::MAX).min(MAX_RESTART_COUNT);
    let mut trials = vec![best.clone(); start_count];
    for trial in &mut trials[1..] {
        let own: Vec<f64> = (problem.unknowns[..own_count].iter())
            .map(|unknown| unknown.sample_coordinate(rng))
            .collect();
        trial.point[shared_count..].copy_from_slice(&own.repeat(problem.schedules.len()));
    }
    restart_candidates(problem, &mut trials, usize::MAX);
    // A descent also moves the shared unknowns to a compromise, so the starts compete too.
    let starts = trials.clone();
    descend(
        problem,
        &mut trials,
        usize::MAX,
        ROUND_ITERATIONS[1],
        TOLERANCE,
    );
    let mut combined = [best.clone()];
    let mut min_costs = vec![f64::INFINITY; problem.schedules.len()];
    for trial in starts.iter().chain(&trials) {
        let mut residuals = problem.compute_residuals(&trial.point).into_iter();
        for (run, schedule) in problem.schedules.iter().enumerate() {
            let cost: f64 = (schedule.samples.iter().zip(&mut residuals))
                .map(|(sample, residual)| {
                    residual * problem.channels[sample.channel as usize].weight
                })
                .map(|residual| residual * residual)
                .sum();
            if cost < min_costs[run] {
                min_costs[run] = cost;
                let start = problem.get_index(run, 0);
                combined[0].point[start..][..own_count]
                    .copy_from_slice(&trial.point[start..][..own_count]);
            }
        }
    }
    restart_candidates(problem, &mut combined, usize::MAX);
    descend(
        problem,
        &mut combined,
        usize::MAX,
        ROUND_ITERATIONS[2],
        TOLERANCE,
    );
    if combined[0].cost < best.cost {
        best.clone_from(&combined[0]);
    }
}

/// Near its stability limit, Runge-Kutta turns a very short time constant into a long one. Removes
/// the candidates that fit only through such an error, unless all do.
fn remove_artifacts(problem: &Problem<'_>, candidates: &mut Vec<Candidate>, horizon: usize) {
    let Some(program) = problem.template.finer_program() else {
        return;
    };
    let points: Vec<Vec<f64>> = candidates
        .iter()
        .map(|candidate| candidate.point.clone())
        .collect();
    let samples = problem.list_samples_within(horizon);
    let error = MAX_INTEGRATION_ERROR / ASSUMED_NOISE;
    let tolerance = samples.count() as f64 * error * error;
    let is_accurate: Vec<bool> = (candidates
        .iter()
        .zip(problem.compute_program_costs(program, &points, horizon)))
    .map(|(candidate, finer_cost)| finer_cost < candidate.cost + tolerance)
    .collect();
    if is_accurate.contains(&true) {
        let mut flags = is_accurate.into_iter();
        candidates.retain(|_| flags.next() == Some(true));
    }
}

/// The numbers of steps to fit, in rising order. The last covers every run.
fn list_horizons(problem: &Problem<'_>) -> Vec<usize> {
    let step_counts = problem
        .schedules
        .iter()
        .map(|schedule| schedule.count_steps());
    let mut horizons = vec![step_counts.max().unwrap_or(0)];
    loop {
        let horizon = horizons[0] / HORIZON_RATIO;
        let samples = problem.list_samples_within(horizon);
        if horizon < MIN_HORIZON || samples.count() < 2 * problem.count_coordinates() {
            return horizons;
        }
        horizons.insert(0, horizon);
    }
}

fn count_starts(problem: &Problem<'_>, horizon: usize) -> usize {
    let step_count: usize = (problem.schedules.iter())
        .map(|schedule| schedule.count_steps().min(horizon))
        .sum();
    let local_count = problem.unknowns.len();
    // The normal equations cost about as much per lane as this many instructions.
    let algebra_cost = 4 * (local_count + 4) * problem.channels.len();
    let step_cost = (2 * local_count + 9) * (problem.count_step_instructions() + algebra_cost);
    (ITERATION_BUDGET / step_cost / step_count.max(1)).clamp(MIN_START_COUNT, MAX_START_COUNT)
}

/// Two new starts, whose tournaments fill the lanes. The second takes the runs' own unknowns from
/// the `leader`, since a short horizon determines initial states well.
fn sample_starts(
    problem: &Problem<'_>,
    horizon: usize,
    leader: Option<&[f64]>,
    rng: &mut Noise<f32>,
) -> Vec<Candidate> {
    let shared_count = problem.count_shared();
    let sample_point = |index: usize| {
        let local: Vec<f64> = (problem.unknowns.iter())
            .map(|unknown| {
                if index == 0 {
                    unknown.center
                } else {
                    unknown.sample_coordinate(rng)
                }
            })
            .collect();
        let (own, shared) = local.split_at(problem.own_count);
        match leader.filter(|_| index >= TOURNAMENT_SIZE) {
            Some(leader) => [shared, &leader[shared_count..]].concat(),
            None => [shared, &own.repeat(problem.schedules.len())].concat(),
        }
    };
    let points: Vec<Vec<f64>> = (0..2 * TOURNAMENT_SIZE).map(sample_point).collect();
    let costs = problem.compute_costs(&points, horizon);
    (points
        .chunks(TOURNAMENT_SIZE)
        .zip(costs.chunks(TOURNAMENT_SIZE)))
    .filter_map(|(points, costs)| points.iter().zip(costs).min_by(|a, b| a.1.total_cmp(b.1)))
    .map(|(point, &cost)| Candidate::new(problem, point.clone(), cost))
    .collect()
}

fn is_same_point(problem: &Problem<'_>, a: &Candidate, b: &Candidate) -> bool {
    (problem.list_unknowns().zip(a.point.iter().zip(&b.point)))
        .all(|(unknown, (a, b))| (a - b).abs() < 0.01 * unknown.get_linear_radius())
}
