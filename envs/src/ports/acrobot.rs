//! `gymnasium/envs/classic_control/acrobot.py`, in `f32`.

use core::f32::consts::PI;

use super::wrap_angle;
use crate::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};

const MAX_SPEEDS: [f32; 2] = [4.0 * PI, 9.0 * PI];
const GRAVITY: f32 = 9.8;
const TIME_STEP: f32 = 0.2;

/// Swing a chain of two links above a bar, with a motor in its middle joint only. Each step but
/// the last costs 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Acrobot;

impl Dynamics for Acrobot {
    const SPEC: Spec = Spec {
        name: "Acrobot-v1",
        inputs: &[
            Signal::within("cos1", 1.0),
            Signal::within("sin1", 1.0),
            Signal::within("cos2", 1.0),
            Signal::within("sin2", 1.0),
            Signal::within("omega1", MAX_SPEEDS[0]),
            Signal::within("omega2", MAX_SPEEDS[1]),
        ],
        controls: Controls::Actions(&["negative", "idle", "positive"]),
        max_steps: 500,
        step_nanos: 7.0,
    };

    /// The six inputs, then the two angles. The next step reuses the inputs' sines and cosines.
    type State<R: Real> = [R; 8];

    fn start(&self, draws: &mut Draws) -> [f32; 8] {
        build_state(core::array::from_fn(|_| draws.uniform(-0.1, 0.1) as f32))
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; 8], inputs: &mut [R]) {
        inputs.copy_from_slice(&state[..6]);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; 8],
        action: &[R],
        _: &mut Noise<R>,
    ) -> Transition<R> {
        let torque = action[0] - 1.0;
        let start = [state[6], state[7], state[4], state[5]];
        // One classical Runge–Kutta step.
        let k1 = compute_derivatives(state, torque);
        let k2 = compute_derivatives(&build_state(add_scaled(start, k1, TIME_STEP / 2.0)), torque);
        let k3 = compute_derivatives(&build_state(add_scaled(start, k2, TIME_STEP / 2.0)), torque);
        let k4 = compute_derivatives(&build_state(add_scaled(start, k3, TIME_STEP)), torque);
        let sum = add_scaled(add_scaled(k1, k4, 1.0), add_scaled(k2, k3, 1.0), 2.0);
        let [theta1, theta2, omega1, omega2] = add_scaled(start, sum, TIME_STEP / 6.0);
        *state = build_state([
            wrap_angle(theta1),
            wrap_angle(theta2),
            omega1.clamp(-MAX_SPEEDS[0], MAX_SPEEDS[0]),
            omega2.clamp(-MAX_SPEEDS[1], MAX_SPEEDS[1]),
        ]);
        let [cos1, sin1, cos2, sin2, ..] = *state;
        let ended = (sin1 * sin2 - cos1 * cos2 - cos1).greater(1.0);
        Transition {
            reward: R::select(ended, 0.0, -1.0),
            ended,
        }
    }
}

#[inline(always)]
fn build_state<R: Real>([theta1, theta2, omega1, omega2]: [R; 4]) -> [R; 8] {
    let (sin1, cos1) = theta1.sin_cos();
    let (sin2, cos2) = theta2.sin_cos();
    [cos1, sin1, cos2, sin2, omega1, omega2, theta1, theta2]
}

#[inline(always)]
fn add_scaled<R: Real>(from: [R; 4], derivatives: [R; 4], factor: f32) -> [R; 4] {
    [
        from[0] + derivatives[0] * factor,
        from[1] + derivatives[1] * factor,
        from[2] + derivatives[2] * factor,
        from[3] + derivatives[3] * factor,
    ]
}

/// The time derivatives of the two angles and the two angular velocities. Upstream's three
/// divisions are combined over one denominator, and its sine of the summed angles is expanded.
#[inline(always)]
fn compute_derivatives<R: Real>(state: &[R; 8], torque: R) -> [R; 4] {
    let [cos1, sin1, cos2, sin2, omega1, omega2, ..] = *state;
    let d1 = cos2 + 3.5;
    let d2 = cos2 * 0.5 + 1.25;
    let phi2 = (sin1 * cos2 + cos1 * sin2) * (0.5 * GRAVITY);
    let phi1 = sin1 * (1.5 * GRAVITY) + phi2 - (omega2 * 0.5 + omega1) * omega2 * sin2;
    let net_torque = torque - omega1 * omega1 * sin2 * 0.5 - phi2;
    let scale = R::from(1.0) / (d1 * 1.25 - d2 * d2);
    [
        omega1,
        omega2,
        (phi1 * -1.25 - d2 * net_torque) * scale,
        (d1 * net_torque + d2 * phi1) * scale,
    ]
}
