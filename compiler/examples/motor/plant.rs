//! A DC motor that must turn its load to a mark and hold it there. This file needs neither `std`
//! nor an allocator, so a firmware can run it too.

use treeforge_envs::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};

const SECONDS_A_STEP: f32 = 0.002;
const OHMS: f32 = 2.0;
const HENRIES: f32 = 0.008;
/// Newton-metres an ampere, and volts for each radian a second.
const MOTOR_CONSTANT: f32 = 0.05;

/// A position servo with noisy sensors, a late command, and a load that it is not told.
pub struct Motor;

impl Dynamics for Motor {
    const SPEC: Spec = Spec {
        name: "Motor",
        inputs: &[
            Signal::within("error", 100.0),
            Signal::within("speed", 300.0),
            Signal::within("current", 15.0),
        ],
        controls: Controls::Outputs(&[Signal::within("volts", 12.0)]),
        max_steps: 150,
        step_nanos: 3.0,
    };

    const SIGNAL_NAMES: &'static [&'static str] = &["true_error", "true_speed"];

    /// The error, speed and current; two sensor readings; the command on its way; and the
    /// episode's inertia and load.
    type State<R: Real> = [R; 8];

    fn start(&self, draws: &mut Draws) -> [f32; 8] {
        let error = draws.uniform(-10.0, 10.0) as f32;
        let inertia = draws.uniform(4e-5, 8e-5) as f32;
        let load = draws.uniform(-0.02, 0.02) as f32;
        [error, 0.0, 0.0, error, 0.0, 0.0, inertia, load]
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; 8], inputs: &mut [R]) {
        let [_, _, current, read_error, read_speed, ..] = *state;
        inputs.copy_from_slice(&[read_error, read_speed, current]);
    }

    #[inline(always)]
    fn sense_signals<R: Real>(&self, state: &[R; 8], signals: &mut [R]) {
        signals.copy_from_slice(&state[..2]);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; 8],
        action: &[R],
        noise: &mut Noise<R>,
    ) -> Transition<R> {
        let [error, speed, current, _, _, volts, inertia, load] = *state;
        let current = current
            + (volts - current * OHMS - speed * MOTOR_CONSTANT) * (SECONDS_A_STEP / HENRIES);
        let speed = speed + (current * MOTOR_CONSTANT - load) / inertia * SECONDS_A_STEP;
        let error = error + speed * SECONDS_A_STEP;
        let read_error = error + noise.normal() * 0.01;
        let read_speed = speed + noise.normal() * 2.0;
        // The command reaches the winding one step late.
        *state = [
            error, speed, current, read_error, read_speed, action[0], inertia, load,
        ];
        Transition {
            reward: -(error.abs() + current * current * 0.05),
            ended: false.into(),
        }
    }
}
