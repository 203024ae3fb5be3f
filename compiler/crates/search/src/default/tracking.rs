//! Finds the tracking errors of a plant: the differences on whose magnitude its reward depends.

use rand::seq::IndexedRandom;
use treeforge_policy::algebra::dot;
use treeforge_policy::{Addend, Sum, Term};

use super::rng::Rng;
use super::sample::Trajectory;

/// A reference less a measurement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrackingError {
    /// An input or a constant. If it is 0, the measurement is itself the error.
    pub reference: Addend,
    pub measurement: usize,
}

impl TrackingError {
    pub fn to_sum(self) -> Sum {
        let (weight, input) = (-1.0, self.measurement);
        Sum(vec![self.reference, Addend::Term(Term { weight, input })])
    }

    /// Whether it reads no `let` line.
    pub fn is_of_inputs(self, input_count: usize) -> bool {
        self.to_sum().terms().all(|term| term.input < input_count)
    }

    fn evaluate(self, inputs: &[f32]) -> f32 {
        let reference = match self.reference {
            Addend::Constant(value) => value,
            Addend::Term(term) => inputs[term.input],
        };
        reference - inputs[self.measurement]
    }
}

/// A step's reward, with the inputs before and after it.
struct Transition<'a> {
    reward: f32,
    before: &'a [f32],
    after: &'a [f32],
}

/// Up to `count` errors, each drawn by how much of the reward it explains that the earlier ones do not.
pub fn draw_tracking_errors(
    trajectories: &[&Trajectory],
    input_count: usize,
    count: usize,
    rng: &mut Rng,
) -> Vec<TrackingError> {
    const ROW_COUNT: usize = 160;
    /// An error that explains half as much as another is drawn `2^SELECTIVITY` times less often.
    const SELECTIVITY: f64 = 6.0;
    let draw_transition = |_| {
        let trajectory = trajectories.choose(rng)?;
        let step = rand::seq::IteratorRandom::choose(1..trajectory.rewards.len(), rng)?;
        let inputs = &trajectory.inputs[(step - 1) * input_count..][..2 * input_count];
        let (before, after) = inputs.split_at(input_count);
        let reward = trajectory.rewards[step - 1];
        let is_finite = inputs.iter().all(|value| value.is_finite());
        is_finite.then_some(Transition {
            reward,
            before,
            after,
        })
    };
    let mut rows: Vec<_> = (0..ROW_COUNT).filter_map(draw_transition).collect();
    rows.sort_by(|a, b| b.reward.total_cmp(&a.reward));
    // Ranks, since a penalty for a failure would outweigh everything else.
    let rank =
        |row: &Transition<'_>| rows.partition_point(|other| other.reward > row.reward) as f64;
    let mut costs = normalize(rows.iter().map(rank).collect());
    let compute_profile = |error: TrackingError| {
        let magnitudes = rows
            .iter()
            .map(|row| error.evaluate(row.after).abs().sqrt());
        (error, normalize(magnitudes.map(f64::from).collect()))
    };
    let candidates = list_candidates(&rows, input_count, rng).into_iter();
    let mut candidates: Vec<_> = candidates.map(compute_profile).collect();
    // A reference that changes at most steps is more often another measurement.
    let has_moving_reference = |error: &TrackingError| match error.reference {
        Addend::Term(Term { input, .. }) => 2 * count_changes(&rows, input) > rows.len(),
        Addend::Constant(_) => false,
    };
    let mut errors = Vec::new();
    for _ in 0..count {
        let explain = |(error, profile): &(_, Vec<f64>)| {
            let correlation = dot(profile, &costs).max(0.01);
            let prior = if has_moving_reference(error) {
                0.03
            } else {
                1.0
            };
            prior * libm::pow(correlation / (1.1 - correlation), SELECTIVITY)
        };
        let Ok((error, profile)) = candidates.choose_weighted(rng, explain).cloned() else {
            break;
        };
        let explained = dot(&profile, &costs);
        let residuals = costs.iter().zip(&profile);
        costs = normalize(
            residuals
                .map(|(cost, own)| cost - explained * own)
                .collect(),
        );
        candidates.retain(|(other, _)| other.measurement != error.measurement);
        errors.push(error);
    }
    errors
}

/// Each input that changes, against zero, against its value in the best of the `rows` (which are in
/// descending order of reward), and against each steadier input of a like value there.
fn list_candidates(
    rows: &[Transition<'_>],
    input_count: usize,
    rng: &mut Rng,
) -> Vec<TrackingError> {
    const MAX_INPUTS: usize = 32;
    let best_rows = &rows[..rows.len().div_ceil(8)];
    let summarize = |input: usize| {
        let values = || rows.iter().map(|row| row.after[input]);
        let span = values().fold(f32::MIN, f32::max) - values().fold(f32::MAX, f32::min);
        let best_sum: f32 = best_rows.iter().map(|row| row.after[input]).sum();
        (
            input,
            best_sum / best_rows.len() as f32,
            span,
            count_changes(rows, input),
        )
    };
    let inputs = rand::seq::index::sample(rng, input_count, input_count.min(MAX_INPUTS));
    let inputs: Vec<_> = inputs.into_iter().map(summarize).collect();
    let mut candidates = Vec::new();
    for &(measurement, best, span, change_count) in &inputs {
        if 4 * change_count <= rows.len() {
            continue;
        }
        let mut push = |reference| {
            candidates.push(TrackingError {
                reference,
                measurement,
            })
        };
        if best.is_finite() {
            push(Addend::Constant(if best.abs() < 0.1 * span {
                0.0
            } else {
                best
            }));
        }
        for &(input, other_best, other_span, other_change_count) in &inputs {
            if input != measurement
                && other_change_count <= change_count
                && (best - other_best).abs() < span + other_span
            {
                push(Addend::Term(Term { weight: 1.0, input }));
            }
        }
    }
    candidates
}

fn count_changes(rows: &[Transition<'_>], input: usize) -> usize {
    rows.iter()
        .filter(|row| row.before[input] != row.after[input])
        .count()
}

/// `values` less their mean, at length 1; zeros if they are all equal.
fn normalize(mut values: Vec<f64>) -> Vec<f64> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.iter_mut().for_each(|value| *value -= mean);
    let length = dot(&values, &values).sqrt();
    let scale = |value: f64| if length > 1e-12 { value / length } else { 0.0 };
    values.into_iter().map(scale).collect()
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::super::rng::create_rng;
    use super::*;

    #[test]
    fn it_finds_a_set_point_among_like_inputs_and_a_target_that_no_input_holds() {
        let rng = &mut create_rng(0, 0);
        let mut create_trajectory = |setpoint: f32| {
            let mut draw = |centre: f32| centre + rng.random_range(-10.0..10.0);
            let rows: Vec<_> = (0..200)
                .map(|_| [draw(60.0), draw(setpoint), setpoint, 58.0, draw(500.0)])
                .collect();
            let reward = |row: &[f32; 5]| -(row[2] - row[1]).abs() - 0.7 * (row[4] - 500.0).abs();
            Trajectory {
                inputs: rows.concat(),
                actions: Vec::new(),
                rewards: rows[1..].iter().map(reward).chain([0.0]).collect(),
            }
        };
        let trajectories = [50.0, 60.0, 70.0].map(&mut create_trajectory);
        let is_right = |_: &u32| {
            let errors = draw_tracking_errors(&trajectories.each_ref(), 5, 2, rng);
            let is_zero =
                |error: &TrackingError| error.evaluate(&[0.0, 40.0, 40.0, 99.0, 500.0]).abs() < 2.0;
            errors.len() == 2 && errors.iter().all(is_zero)
        };
        assert!((0..20).filter(is_right).count() >= 18);
    }
}
