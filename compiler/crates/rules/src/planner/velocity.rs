//! The velocity regulation problem.

use super::{Model, Random, Transition};

/// A robot crosses eight segments of hidden difficulty in 36 steps. Speed saves time and risks a
/// collision, and each step tells a little about the segment that it was in.
#[derive(Clone, Copy, Debug)]
pub struct VelocityRegulation;

/// The lengths of each segment's subsegments.
const SEGMENTS: [&[f32]; 8] = [
    &[0.9, 0.9, 1.0],
    &[1.0, 1.0, 1.2, 0.9, 1.15],
    &[0.6, 0.6],
    &[0.9, 0.9, 1.0],
    &[1.1, 1.0],
    &[1.4, 1.0, 0.9, 0.9, 0.95],
    &[1.0, 0.9, 0.9, 0.9],
    &[1.0, 1.4, 1.2, 1.0, 1.2, 1.2, 1.2, 1.2, 1.2, 1.1, 1.1, 0.2],
];
const STEPS: usize = 36;
const COLLISION_COST: f32 = 100.0;

/// By difficulty: the probability of a collision at each speed, and then that of observing an
/// obstacle.
const EVENT_THRESHOLDS: [[u32; 4]; 3] = [
    to_thresholds([0.0, 0.0, 0.0, 0.65]),
    to_thresholds([0.0, 0.056, 0.14, 0.83]),
    to_thresholds([0.028, 0.11, 0.25, 0.93]),
];

const fn to_thresholds([a, b, c, d]: [f64; 4]) -> [u32; 4] {
    [
        Random::threshold(a),
        Random::threshold(b),
        Random::threshold(c),
        Random::threshold(d),
    ]
}

/// By step: its segment, and the reward at each speed without a collision.
const ROUTE: [(u32, [f32; 3]); STEPS] = {
    let mut route = [(0, [0.0; 3]); STEPS];
    let (mut step, mut segment, mut subsegment) = (0, 0, 0);
    while step < STEPS {
        let length = SEGMENTS[segment][subsegment];
        route[step] = (segment as u32, [-3.0 * length, -2.0 * length, -length]);
        step += 1;
        subsegment += 1;
        if subsegment == SEGMENTS[segment].len() {
            (segment, subsegment) = (segment + 1, 0);
        }
    }
    route
};

/// The robot's position, and the difficulties of the segments.
#[derive(Clone, Copy, Debug)]
pub struct RobotState {
    /// Two bits per segment.
    difficulties: u16,
    step: u16,
}

impl Model for VelocityRegulation {
    type State = RobotState;
    const NAME: &str = "VelocityRegulation";
    const ACTIONS: &[&str] = &["slow", "medium", "fast"];
    const OBSERVATIONS: usize = 2;
    const BELIEF: &[&str] = &["p0", "p1", "p2"];
    const REWARD_RANGE: f32 = 103.0;
    const DISCOUNT: f32 = 0.95;
    const HORIZON: usize = 89;

    fn start(&self, random: &mut Random) -> RobotState {
        RobotState {
            difficulties: SEGMENTS
                .iter()
                .fold(0, |bits, _| bits << 2 | random.below(3) as u16),
            step: 0,
        }
    }

    #[inline]
    fn step(&self, state: &mut RobotState, speed: usize, random: &mut Random) -> Transition {
        let thresholds = &EVENT_THRESHOLDS[self.belief_column(state)];
        let reward = ROUTE[usize::from(state.step)].1[speed];
        let (collision_draw, observation_draw) = random.pair();
        state.step += 1;
        Transition {
            reward: reward - [0.0, COLLISION_COST][usize::from(collision_draw < thresholds[speed])],
            observation: usize::from(observation_draw < thresholds[3]),
            ended: usize::from(state.step) == STEPS,
        }
    }

    #[inline]
    fn belief_column(&self, state: &RobotState) -> usize {
        usize::from(state.difficulties >> (2 * ROUTE[usize::from(state.step)].0) & 3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expectations follow from the map and the table of collisions alone.
    #[test]
    fn constant_speeds_have_their_expected_returns() {
        let mut random = Random::new(1, 0);
        for (speed, expected) in [-141.6, -271.2, -504.0].into_iter().enumerate() {
            let mut reward_sum = 0.0;
            for _ in 0..20_000 {
                let mut state = VelocityRegulation.start(&mut random);
                for step in 1..=STEPS {
                    let transition = VelocityRegulation.step(&mut state, speed, &mut random);
                    assert_eq!(transition.ended, step == STEPS);
                    reward_sum += f64::from(transition.reward);
                }
            }
            assert!(
                (reward_sum / 20_000.0 / expected - 1.0).abs() < 0.012,
                "{speed}: {reward_sum}"
            );
        }
    }
}
