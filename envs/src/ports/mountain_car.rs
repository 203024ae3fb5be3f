//! `gymnasium/envs/classic_control/mountain_car.py` and `continuous_mountain_car.py`, in `f32`.

use crate::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};

const MIN_POSITION: f32 = -1.2;
const MAX_POSITION: f32 = 0.6;
const MAX_SPEED: f32 = 0.07;
const GRAVITY: f32 = 0.0025;

const INPUTS: &[Signal] = &[
    Signal::new("x", MIN_POSITION, MAX_POSITION),
    Signal::within("v", MAX_SPEED),
];

/// Rock a weak car up a hill. Each step costs 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct MountainCar;

impl Dynamics for MountainCar {
    const SPEC: Spec = Spec {
        name: "MountainCar-v0",
        inputs: INPUTS,
        controls: Controls::Actions(&["left", "coast", "right"]),
        max_steps: 200,
        step_nanos: 1.1,
    };

    type State<R: Real> = [R; 2];

    fn start(&self, draws: &mut Draws) -> [f32; 2] {
        [draws.uniform(-0.6, -0.4) as f32, 0.0]
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; 2], inputs: &mut [R]) {
        inputs.copy_from_slice(state);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; 2],
        action: &[R],
        _: &mut Noise<R>,
    ) -> Transition<R> {
        Transition {
            reward: R::from(-1.0),
            ended: advance_car(state, (action[0] - 1.0) * 0.001, 0.5),
        }
    }
}

/// [`MountainCar`] with a throttle. The goal earns 100, and each step costs a tenth of the
/// throttle's square.
#[derive(Clone, Copy, Debug, Default)]
pub struct MountainCarContinuous;

impl Dynamics for MountainCarContinuous {
    const SPEC: Spec = Spec {
        name: "MountainCarContinuous-v0",
        inputs: INPUTS,
        controls: Controls::Outputs(&[Signal::within("force", 1.0)]),
        max_steps: 999,
        step_nanos: 1.3,
    };

    type State<R: Real> = [R; 2];

    fn start(&self, draws: &mut Draws) -> [f32; 2] {
        MountainCar.start(draws)
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; 2], inputs: &mut [R]) {
        inputs.copy_from_slice(state);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; 2],
        action: &[R],
        _: &mut Noise<R>,
    ) -> Transition<R> {
        let force = action[0];
        let ended = advance_car(state, force.clamp(-1.0, 1.0) * 0.0015, 0.45);
        Transition {
            // Upstream penalizes the requested force, not the clamped one.
            reward: R::select(ended, 100.0, 0.0) - force * force * 0.1,
            ended,
        }
    }
}

/// Advances the car by one step, and returns whether it has reached `goal`.
#[inline(always)]
fn advance_car<R: Real>(state: &mut [R; 2], acceleration: R, goal: f32) -> R::Mask {
    let [x, v] = *state;
    let v = (v + (acceleration - (x * 3.0).cos() * GRAVITY)).clamp(-MAX_SPEED, MAX_SPEED);
    let x = (x + v).clamp(MIN_POSITION, MAX_POSITION);
    let v = R::select(x.at_most(MIN_POSITION) & v.less(0.0), 0.0, v);
    *state = [x, v];
    x.at_least(goal) & v.at_least(0.0)
}
