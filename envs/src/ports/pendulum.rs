//! `gymnasium/envs/classic_control/pendulum.py`, in `f32`.

use core::f64::consts::PI;

use super::wrap_angle;
use crate::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};

const MAX_SPEED: f32 = 8.0;
const MAX_TORQUE: f32 = 2.0;
const TIME_STEP: f32 = 0.05;

/// Swing a pendulum up with a weak motor, and hold it there. Angle, speed and torque all cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pendulum;

impl Dynamics for Pendulum {
    const SPEC: Spec = Spec {
        name: "Pendulum-v1",
        inputs: &[
            Signal::within("cos", 1.0),
            Signal::within("sin", 1.0),
            Signal::within("omega", MAX_SPEED),
        ],
        controls: Controls::Outputs(&[Signal::within("torque", MAX_TORQUE)]),
        max_steps: 200,
        step_nanos: 1.2,
    };

    /// The three inputs, then the angle from upright.
    type State<R: Real> = [R; 4];

    fn start(&self, draws: &mut Draws) -> [f32; 4] {
        let theta = draws.uniform(-PI, PI) as f32;
        build_state(theta, draws.uniform(-1.0, 1.0) as f32)
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; 4], inputs: &mut [R]) {
        inputs.copy_from_slice(&state[..3]);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; 4],
        action: &[R],
        _: &mut Noise<R>,
    ) -> Transition<R> {
        let [_, sin, omega, theta] = *state;
        let torque = action[0].clamp(-MAX_TORQUE, MAX_TORQUE);
        let cost = theta * theta + omega * omega * 0.1 + torque * torque * 0.001;
        let omega = (omega + (sin * 15.0 + torque * 3.0) * TIME_STEP).clamp(-MAX_SPEED, MAX_SPEED);
        // Upstream does not wrap the angle, which would lose precision in `f32`.
        *state = build_state(wrap_angle(theta + omega * TIME_STEP), omega);
        Transition {
            reward: -cost,
            ended: false.into(),
        }
    }
}

#[inline(always)]
fn build_state<R: Real>(theta: R, omega: R) -> [R; 4] {
    let (sin, cos) = theta.sin_cos();
    [cos, sin, omega, theta]
}
