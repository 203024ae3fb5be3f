//! Plants with many gains to tune in few episodes. They have the masses, lengths and rewards of
//! Gymnasium's MuJoCo tasks, with coarser steps that are a hundred times faster.

use treeforge::envs::{self, Controls, Plant, Signal, Spec};

use super::chain::{Chain, Contact, Link, Step, add_scaled, dot};
use super::define::unbounded;

/// A leg that is paid for its speed and for each step upright, so that standing still is a local optimum.
pub struct Hopper;

const fn create_leg_link(
    mass: f32,
    inertia: f32,
    centre: [f32; 2],
    length: f32,
    angle_range: [f32; 2],
) -> Link {
    Link {
        mass,
        inertia,
        centre,
        next_joint: [0.0, -length],
        angle_range,
        armature: 1.0,
        damping: 1.0,
        gear: 200.0,
    }
}

impl Plant for Hopper {
    type Episode = Chain<6>;

    fn spec(&self) -> Spec {
        const OUTPUTS: &[Signal] = &[
            Signal::within("hip_torque", 1.0),
            Signal::within("knee_torque", 1.0),
            Signal::within("ankle_torque", 1.0),
        ];
        const INPUTS: &[Signal] = unbounded![
            height, pitch, hip, knee, ankle, speed, climb, pitch_rate, hip_rate, knee_rate,
            ankle_rate
        ];
        Spec {
            name: "Hopper",
            inputs: INPUTS,
            controls: Controls::Outputs(OUTPUTS),
            max_steps: 1000,
            step_nanos: 600.0,
        }
    }

    fn reset(&self, seed: u64) -> Chain<6> {
        let mut chain = Chain::draw(0.005, seed);
        chain.position[1] += 1.25;
        chain
    }

    fn observe(&self, chain: &Chain<6>, inputs: &mut [f32]) {
        inputs[..5].copy_from_slice(&Chain::to_relative(&chain.position)[1..]);
        inputs[5..].copy_from_slice(
            &Chain::to_relative(&chain.velocity).map(|rate| rate.clamp(-10.0, 10.0)),
        );
    }

    fn step(&self, chain: &mut Chain<6>, action: &[f32]) -> envs::Step {
        const FRICTION: f32 = 2.0;
        const FOOT_RADIUS: f32 = 0.06;
        const LINKS: [Link; 4] = [
            create_leg_link(3.665, 0.0692, [0.0, 0.0], 0.2, [0.0, 0.0]),
            create_leg_link(4.058, 0.0933, [0.0, -0.225], 0.45, [-2.62, 0.0]),
            create_leg_link(2.781, 0.0723, [0.0, -0.25], 0.5, [-2.62, 0.0]),
            create_leg_link(5.316, 0.1035, [0.065, 0.0], 0.0, [-0.785, 0.785]),
        ];
        let mut step = Step::new(chain, &LINKS);
        for heel_or_toe in [-0.13, 0.26] {
            let point = step.locate(3, [heel_or_toe, 0.0]);
            let depth = FOOT_RADIUS - point.position[1];
            // The edges of the friction cone.
            for slope in [FRICTION, -FRICTION] {
                let mut row = point.jacobian[1];
                add_scaled(&mut row, slope, &point.jacobian[0]);
                step.contacts
                    .extend((depth > 0.0).then_some(Contact { row, depth }));
            }
        }
        step.integrate(action, 9.81, 0.008);
        let is_upright = chain.position[1] > 0.7 && chain.position[2].abs() < 0.2;
        envs::Step {
            reward: (f32::from(is_upright) + chain.velocity[0] - 0.001 * sum_squares(action))
                .into(),
            ended: !is_upright,
        }
    }
}

/// Three links in a dense fluid. A gait pays only over a long episode, and a single stroke at once.
pub struct Swimmer;

const fn create_body_link(centre: f32, next_joint: f32) -> Link {
    Link {
        mass: 35.6,
        inertia: 3.918,
        centre: [centre, 0.0],
        next_joint: [next_joint, 0.0],
        angle_range: [-1.745, 1.745],
        armature: 0.1,
        damping: 0.0,
        gear: 150.0,
    }
}

impl Plant for Swimmer {
    type Episode = Chain<5>;

    fn spec(&self) -> Spec {
        const OUTPUTS: &[Signal] = &[
            Signal::within("front_torque", 1.0),
            Signal::within("back_torque", 1.0),
        ];
        const INPUTS: &[Signal] = unbounded![
            heading,
            front,
            back,
            speed,
            drift,
            heading_rate,
            front_rate,
            back_rate
        ];
        Spec {
            name: "Swimmer",
            inputs: INPUTS,
            controls: Controls::Outputs(OUTPUTS),
            max_steps: 1000,
            step_nanos: 600.0,
        }
    }

    fn reset(&self, seed: u64) -> Chain<5> {
        Chain::draw(0.1, seed)
    }

    fn observe(&self, chain: &Chain<5>, inputs: &mut [f32]) {
        inputs[..3].copy_from_slice(&Chain::to_relative(&chain.position)[2..]);
        inputs[3..].copy_from_slice(&Chain::to_relative(&chain.velocity));
    }

    fn step(&self, chain: &mut Chain<5>, action: &[f32]) -> envs::Step {
        /// Quadratic drag along a link, across it, and against its rotation.
        const DRAG: [f32; 3] = [58.5, 388.7, 17.8];
        const LINKS: [Link; 3] = [
            create_body_link(1.0, 0.5),
            create_body_link(-0.5, -1.0),
            create_body_link(-0.5, -1.0),
        ];
        let start = chain.position[0];
        for _ in 0..2 {
            let mut step = Step::new(chain, &LINKS);
            for (index, link) in LINKS.iter().enumerate() {
                let [x, y] = step.locate(index, link.centre).jacobian;
                let (sin, cos) = step.rotations[index + 2];
                let mut rows = [[0.0; 5]; 3];
                for (row, [along_x, along_y]) in rows.iter_mut().zip([[cos, sin], [-sin, cos]]) {
                    add_scaled(row, along_x, &x);
                    add_scaled(row, along_y, &y);
                }
                rows[2][index + 2] = 1.0;
                for (row, drag) in rows.iter().zip(DRAG) {
                    let speed = dot(row, step.velocity());
                    add_scaled(&mut step.force, -drag * speed.abs() * speed, row);
                }
            }
            step.integrate(action, 0.0, 0.02);
        }
        envs::Step {
            reward: ((chain.position[0] - start) / 0.04 - 0.0001 * sum_squares(action)).into(),
            ended: false,
        }
    }
}

fn sum_squares(action: &[f32]) -> f32 {
    action.iter().map(|value| value * value).sum()
}
