//! The closed-form velocities of a craft with no contacts.
//!
//! In flight the iterations converge: each leg either rests against its limit, or rotates at its
//! motor's speed. Conservation of the craft's momentum then determines the remaining velocities.

use crate::Real;
use crate::ports::lunar_lander::physics::VELOCITY_ITERATIONS;
use crate::ports::lunar_lander::physics::craft::{Body, HULL, Velocity};
use crate::ports::lunar_lander::physics::geometry::Vec2;
use crate::ports::lunar_lander::physics::joint::{
    self, Arms, HINGES, Joint, MAX_MOTOR_IMPULSE, MOTOR_MASS,
};
use crate::ports::lunar_lander::physics::shape::{HULL_SHAPE, LEG_SHAPE, Shape};
use crate::ports::lunar_lander::physics::world::World;

/// A free leg whose motor impulse in the last step exceeded this needs more iterations than a step
/// has.
const MAX_CONVERGENT_MOTOR_IMPULSE: f32 = 0.1;
const TOTAL_MASS: f32 = 1.0 / HULL_SHAPE.inverse_mass + 2.0 / LEG_SHAPE.inverse_mass;

/// Whether the iterations would converge, given that there are no contacts.
#[inline]
pub fn would_converge(world: &World) -> bool {
    let would_converge = |leg: usize| {
        let side = HINGES[leg].get_limit_side(world.bodies[HULL].pose, world.bodies[leg + 1].pose);
        let is_driven_into_limit = side * HINGES[leg].motor_speed < 0.0;
        is_driven_into_limit
            | ((side == 0.0) & (world.joints[leg].motor.abs() < MAX_CONVERGENT_MOTOR_IMPULSE))
    };
    would_converge(0) & would_converge(1)
}

/// Sums over the bodies, about the pivot.
struct MomentumSums<R> {
    /// The sum of mass times the arm to the pivot.
    first_moment: Vec2<R>,
    inertia: R,
    /// The momentum that remains for the craft as one rigid body.
    linear: Vec2<R>,
    angular: R,
}

impl<R: Real> MomentumSums<R> {
    /// The terms of one body, whose angular velocity will exceed the hull's by `relative_rate`.
    #[inline(always)]
    fn from_body(shape: &Shape, arm: Vec2<R>, velocity: Velocity<R>, relative_rate: R) -> Self {
        let (mass, inertia) = (1.0 / shape.inverse_mass, 1.0 / shape.inverse_inertia);
        let linear = (velocity.linear + arm.perpendicular_ccw() * relative_rate) * mass;
        Self {
            first_moment: arm * mass,
            inertia: arm.dot(arm) * mass + inertia,
            linear,
            angular: (velocity.angular - relative_rate) * inertia - arm.cross(linear),
        }
    }

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        Self {
            first_moment: self.first_moment + other.first_moment,
            inertia: self.inertia + other.inertia,
            linear: self.linear + other.linear,
            angular: self.angular + other.angular,
        }
    }
}

/// [`solve`] for a single craft.
pub fn solve_one(world: &mut World) {
    solve(
        &mut world.bodies,
        &mut world.joints,
        joint::compute_arms(&world.frames),
    );
}

/// Sets `bodies` and `joints` to the result of a step's velocity iterations.
#[inline(always)]
pub fn solve<R: Real>(bodies: &mut [Body<R>; 3], joints: &mut [Joint<R>; 2], arms: [Arms<R>; 2]) {
    let [hull, legs @ ..] = bodies;
    let zero = R::from(0.0);
    let mut relative_rates = [zero; 2];
    let mut sums = MomentumSums::from_body(&HULL_SHAPE, arms[0].hull, hull.velocity, zero);
    for leg in 0..2 {
        relative_rates[leg] = R::select(joints[leg].is_at_limit(), 0.0, HINGES[leg].motor_speed);
        sums = sums.combine(MomentumSums::from_body(
            &LEG_SHAPE,
            arms[leg].leg,
            legs[leg].velocity,
            relative_rates[leg],
        ));
    }
    let (centre, mean_velocity) = (
        sums.first_moment * (1.0 / TOTAL_MASS),
        sums.linear * (1.0 / TOTAL_MASS),
    );
    let angular = (sums.angular + sums.first_moment.cross(mean_velocity))
        / (sums.inertia - sums.first_moment.dot(centre));
    let pivot = mean_velocity + centre.perpendicular_ccw() * angular;

    hull.velocity = Velocity::from_point_velocity(pivot, arms[0].hull, angular);
    for leg in 0..2 {
        let (joint, previous) = (&mut joints[leg], legs[leg].velocity);
        let after =
            Velocity::from_point_velocity(pivot, arms[leg].leg, angular + relative_rates[leg]);
        joint.pivot = (after.linear - previous.linear) * (1.0 / LEG_SHAPE.inverse_mass);
        let angular_impulse = (after.angular - previous.angular)
            * (1.0 / LEG_SHAPE.inverse_inertia)
            - arms[leg].leg.cross(joint.pivot);
        // At its limit a motor accumulates impulse in each iteration, which later damps the
        // landing.
        let motor_increment = VELOCITY_ITERATIONS as f32 * MOTOR_MASS * HINGES[leg].motor_speed;
        let accumulated_motor =
            (joint.motor + motor_increment).clamp(-MAX_MOTOR_IMPULSE, MAX_MOTOR_IMPULSE);
        joint.motor = R::select(joint.is_at_limit(), accumulated_motor, angular_impulse);
        joint.limit = angular_impulse - joint.motor;
        legs[leg].velocity = after;
    }
}
