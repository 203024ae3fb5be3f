//! `gymnasium/envs/classic_control/cartpole.py`, in `f32`.

use crate::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};

const TRACK_LIMIT: f32 = 2.4;
const ANGLE_LIMIT: f32 = 12.0 * core::f32::consts::PI / 180.0;
const TOTAL_MASS: f32 = 1.1;
const POLE_MASS: f32 = 0.1;
const HALF_LENGTH: f32 = 0.5;
const POLE_MOMENT: f32 = POLE_MASS * HALF_LENGTH;
const GRAVITY: f32 = 9.8;
const FORCE_MAGNITUDE: f32 = 10.0;
const TIME_STEP: f32 = 0.02;

/// Keep a pole upright by pushing its cart. Each step earns 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct CartPole;

impl Dynamics for CartPole {
    const SPEC: Spec = Spec {
        name: "CartPole-v1",
        inputs: &[
            Signal::within("x", 2.0 * TRACK_LIMIT),
            Signal::unbounded("v"),
            Signal::within("theta", 2.0 * ANGLE_LIMIT),
            Signal::unbounded("omega"),
        ],
        controls: Controls::Actions(&["left", "right"]),
        max_steps: 500,
        step_nanos: 1.5,
    };

    type State<R: Real> = [R; 4];

    fn start(&self, draws: &mut Draws) -> [f32; 4] {
        core::array::from_fn(|_| draws.uniform(-0.05, 0.05) as f32)
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; 4], inputs: &mut [R]) {
        inputs.copy_from_slice(state);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; 4],
        action: &[R],
        _: &mut Noise<R>,
    ) -> Transition<R> {
        let [x, v, theta, omega] = *state;
        let force = R::select(action[0].greater(0.5), FORCE_MAGNITUDE, -FORCE_MAGNITUDE);
        let (sin, cos) = theta.sin_cos();
        let base_acceleration = (force + omega * omega * POLE_MOMENT * sin) * (1.0 / TOTAL_MASS);
        let inertia = (-(cos * cos * (POLE_MASS / TOTAL_MASS)) + 4.0 / 3.0) * HALF_LENGTH;
        let angular_acceleration = (sin * GRAVITY - cos * base_acceleration) / inertia;
        let acceleration =
            base_acceleration - angular_acceleration * cos * (POLE_MOMENT / TOTAL_MASS);
        // Explicit Euler: positions move with the old velocities.
        *state = [
            x + v * TIME_STEP,
            v + acceleration * TIME_STEP,
            theta + omega * TIME_STEP,
            omega + angular_acceleration * TIME_STEP,
        ];
        Transition {
            reward: R::from(1.0),
            ended: state[0].abs().greater(TRACK_LIMIT) | state[2].abs().greater(ANGLE_LIMIT),
        }
    }
}
