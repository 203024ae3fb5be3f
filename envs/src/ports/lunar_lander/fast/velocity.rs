//! An accelerated velocity solver for a craft on the ground.
//!
//! These are the iterations of `physics::joint` and `physics::contact` in other variables. Each
//! body's velocity is expressed at the pivot, where the three bodies meet, so no iteration needs a
//! cross product. The pivot constraint is eliminated from its hinge, which leaves the limit as one
//! clamped number. Two points of one manifold are solved sequentially and not as a block.
//!
//! Under load an iteration removes only about 1% of the error, and nearly repeats the previous one.
//! So every third iteration is extrapolated over the next five. Unlike a lower iteration count,
//! that preserves the compliance of the legs.

use heapless::Vec;

use super::MAX_POINTS;
use crate::Real;
use crate::ports::lunar_lander::physics::contact::{ContactJacobian, compute_inverse_mass};
use crate::ports::lunar_lander::physics::craft::{Body, Velocity};
use crate::ports::lunar_lander::physics::geometry::{Frame, Vec2, vec2};
use crate::ports::lunar_lander::physics::joint::{self, AXIAL_INVERSE_MASS, Arms, HINGES, Joint};
use crate::ports::lunar_lander::physics::manifold::{ContactImpulse, ContactPoint};
use crate::ports::lunar_lander::physics::shape::{HULL_SHAPE, LEG_SHAPE, Shape};
use crate::ports::lunar_lander::physics::{VELOCITY_ITERATIONS, append};

/// The number of iterations that one extrapolation replaces. Larger values overshoot.
const EXTRAPOLATED_ITERATIONS: u32 = 5;
/// These iterations damp the oscillation that an extrapolation causes in the light legs.
const ITERATIONS_BETWEEN_EXTRAPOLATIONS: u32 = 3;
/// The minimum number of iterations before the first extrapolation and after the last.
const SETTLING_ITERATIONS: u32 = 6;

/// A contact point of a leg, with its impulse and friction.
#[derive(Clone, Copy)]
pub struct ContactConstraint<R = f32> {
    pub contact_point: ContactPoint<R>,
    pub impulse: ContactImpulse<R>,
    /// The coefficient of friction.
    pub friction: R,
}

/// Each leg's contact constraints. Both legs have the same number.
pub type LegConstraints<R> = [Vec<ContactConstraint<R>, MAX_POINTS>; 2];

/// A linear velocity at the pivot and an angular velocity, or any other vector with those three
/// components.
#[derive(Clone, Copy)]
struct Twist<R> {
    linear: Vec2<R>,
    angular: R,
}

impl<R: Real> Twist<R> {
    #[inline(always)]
    fn at_pivot(velocity: Velocity<R>, arm: Vec2<R>) -> Self {
        Self {
            linear: velocity.at_point(arm),
            angular: velocity.angular,
        }
    }

    /// The twist that `impulse` and `moment` add to a body whose `arm` leads to the pivot.
    #[inline(always)]
    fn response(shape: &Shape, arm: Vec2<R>, impulse: Vec2<R>, moment: R) -> Self {
        let velocity = Velocity {
            linear: impulse * shape.inverse_mass,
            angular: moment * shape.inverse_inertia,
        };
        Self::at_pivot(velocity, arm)
    }

    #[inline(always)]
    fn dot(self, other: Self) -> R {
        self.linear.dot(other.linear) + self.angular * other.angular
    }

    #[inline(always)]
    fn add_scaled(&mut self, other: Self, factor: R) {
        self.linear = self.linear + other.linear * factor;
        self.angular = self.angular + other.angular * factor;
    }

    #[inline(always)]
    fn extrapolate(&mut self, previous: Self) {
        extrapolate(&mut self.linear.x, previous.linear.x);
        extrapolate(&mut self.linear.y, previous.linear.y);
        extrapolate(&mut self.angular, previous.angular);
    }
}

/// One direction in which the ground constrains a leg.
#[derive(Clone, Copy)]
struct ConstraintRow<R> {
    /// Its dot product with the leg's twist is the leg's effective momentum in this direction.
    gain: Twist<R>,
    /// The twist that a unit impulse adds.
    response: Twist<R>,
}

impl<R: Real> ConstraintRow<R> {
    #[inline(always)]
    fn new(direction: Vec2<R>, arm: Vec2<R>, pivot_arm: Vec2<R>) -> Self {
        let moment = arm.cross(direction);
        let mass = R::from(1.0) / compute_inverse_mass(&LEG_SHAPE, moment, moment);
        Self {
            gain: Twist {
                linear: direction * mass,
                angular: (arm - pivot_arm).cross(direction) * mass,
            },
            response: Twist::response(&LEG_SHAPE, pivot_arm, direction, moment),
        }
    }
}

/// The solver state of a contact constraint. In a lane without a contact its rows are zero.
#[derive(Clone, Copy)]
struct ContactSolver<R> {
    normal: Vec2<R>,
    normal_row: ConstraintRow<R>,
    friction_row: ConstraintRow<R>,
    coefficient: R,
    impulse: ContactImpulse<R>,
    /// The impulse before the last iteration.
    last_impulse: ContactImpulse<R>,
}

impl<R: Real> ContactSolver<R> {
    /// Applies the last step's impulse to a `leg` at `frame`.
    #[inline(always)]
    fn warm_start(
        constraint: &ContactConstraint<R>,
        frame: Frame<R>,
        pivot_arm: Vec2<R>,
        leg: &mut Twist<R>,
    ) -> Self {
        let ContactJacobian { arm, normal } =
            ContactJacobian::new(constraint.contact_point, frame, frame.origin);
        let solver = Self {
            normal,
            normal_row: ConstraintRow::new(normal, arm, pivot_arm),
            friction_row: ConstraintRow::new(normal.perpendicular_cw(), arm, pivot_arm),
            coefficient: constraint.friction,
            impulse: constraint.impulse,
            last_impulse: constraint.impulse,
        };
        leg.add_scaled(solver.normal_row.response, solver.impulse.normal);
        leg.add_scaled(solver.friction_row.response, solver.impulse.friction);
        solver
    }

    #[inline(always)]
    fn solve(&mut self, leg: &mut Twist<R>) {
        let impulse = self.impulse;
        let limit = self.coefficient * impulse.normal;
        let friction = (impulse.friction - self.friction_row.gain.dot(*leg)).clamp(-limit, limit);
        leg.add_scaled(self.friction_row.response, friction - impulse.friction);
        let normal = (impulse.normal - self.normal_row.gain.dot(*leg)).max(0.0);
        leg.add_scaled(self.normal_row.response, normal - impulse.normal);
        (self.last_impulse, self.impulse) = (impulse, ContactImpulse { normal, friction });
    }
}

/// The solver state of a hinge. Its inputs are the relative velocity at the pivot and an angular
/// impulse.
#[derive(Clone, Copy)]
struct HingeSolver<R> {
    motor_speed: f32,
    /// Its dot product with the relative twist is the effective angular momentum once the pivot
    /// constraint holds.
    gain: Twist<R>,
    min_limit_impulse: R,
    max_limit_impulse: R,
    /// The change in the hull's twist per unit of each input.
    hull_responses: [Twist<R>; 3],
    /// The change in the leg's angular velocity per unit of each input.
    leg_response: Twist<R>,
}

impl<R: Real> HingeSolver<R> {
    #[inline(always)]
    fn new(motor_speed: f32, arms: Arms<R>, side: R) -> Self {
        let inverse = arms.inverse_mass_matrix().inverse();
        let coupled_impulse = inverse.multiply(arms.angular_coupling());
        let inertia =
            R::from(1.0) / (-coupled_impulse.dot(arms.angular_coupling()) + AXIAL_INVERSE_MASS);
        // Per unit of each input: the impulses on the hull, which are opposite to those on the leg.
        let zero = R::from(0.0);
        let impulses = [
            (vec2(inverse.xx, inverse.xy), zero),
            (vec2(inverse.xy, inverse.yy), zero),
            (coupled_impulse, R::from(-1.0)),
        ];
        let mut hull_responses = [Twist {
            linear: coupled_impulse,
            angular: zero,
        }; 3];
        let mut angular_responses = [zero; 3];
        for input in 0..3 {
            let (pivot, angular_impulse) = impulses[input];
            hull_responses[input] = Twist::response(
                &HULL_SHAPE,
                arms.hull,
                pivot,
                arms.hull.cross(pivot) + angular_impulse,
            );
            angular_responses[input] =
                (arms.leg.cross(pivot) + angular_impulse) * -LEG_SHAPE.inverse_inertia;
        }
        Self {
            motor_speed,
            gain: Twist {
                linear: -coupled_impulse * inertia,
                angular: inertia,
            },
            min_limit_impulse: R::select(side.less(0.0), f32::MIN, 0.0),
            max_limit_impulse: R::select(side.greater(0.0), f32::MAX, 0.0),
            hull_responses,
            leg_response: Twist {
                linear: vec2(angular_responses[0], angular_responses[1]),
                angular: angular_responses[2],
            },
        }
    }

    #[inline(always)]
    fn solve(&self, joint: &mut Joint<R>, hull: &mut Twist<R>, leg: &mut Twist<R>) {
        let (relative_velocity, angular) = (leg.linear - hull.linear, leg.angular - hull.angular);
        let motor_impulse = joint.solve_motor(angular, self.motor_speed);
        let limit_without_motor = joint.limit - motor_impulse;
        let limit = limit_without_motor
            - self.gain.dot(Twist {
                linear: relative_velocity,
                angular,
            });
        joint.limit = limit.clamp(self.min_limit_impulse, self.max_limit_impulse);
        let angular_impulse = joint.limit - limit_without_motor;
        hull.add_scaled(self.hull_responses[0], relative_velocity.x);
        hull.add_scaled(self.hull_responses[1], relative_velocity.y);
        hull.add_scaled(self.hull_responses[2], angular_impulse);
        leg.linear = hull.linear;
        leg.angular = leg.angular
            + self.leg_response.linear.dot(relative_velocity)
            + self.leg_response.angular * angular_impulse;
    }
}

/// All variables of the solver, except the contact impulses.
#[derive(Clone, Copy)]
struct SolverState<R> {
    hull: Twist<R>,
    legs: [Twist<R>; 2],
    joints: [Joint<R>; 2],
}

impl<R: Real> SolverState<R> {
    /// Runs or extrapolates all iterations of a step.
    #[inline(always)]
    fn run_iterations(
        &mut self,
        hinges: &[HingeSolver<R>; 2],
        contact_solvers: &mut [[ContactSolver<R>; 2]],
    ) {
        let (mut remaining, mut until_extrapolation) = (VELOCITY_ITERATIONS, SETTLING_ITERATIONS);
        while remaining > 0 {
            let previous = *self;
            hinges[1].solve(&mut self.joints[1], &mut self.hull, &mut self.legs[1]);
            hinges[0].solve(&mut self.joints[0], &mut self.hull, &mut self.legs[0]);
            for [first, second] in &mut *contact_solvers {
                second.solve(&mut self.legs[1]);
                first.solve(&mut self.legs[0]);
            }
            remaining -= 1;
            until_extrapolation -= 1;
            if until_extrapolation == 0
                && remaining >= EXTRAPOLATED_ITERATIONS + SETTLING_ITERATIONS
            {
                self.extrapolate(&previous, contact_solvers);
                remaining -= EXTRAPOLATED_ITERATIONS;
            }
            if until_extrapolation == 0 {
                until_extrapolation = ITERATIONS_BETWEEN_EXTRAPOLATIONS;
            }
        }
    }

    /// Extrapolates the last iteration's changes. That keeps impulses and velocities consistent,
    /// and the next iteration clamps any impulse that exceeds its bound.
    #[inline(always)]
    fn extrapolate(&mut self, previous: &Self, contact_solvers: &mut [[ContactSolver<R>; 2]]) {
        self.hull.extrapolate(previous.hull);
        for leg in 0..2 {
            self.legs[leg].extrapolate(previous.legs[leg]);
            extrapolate(&mut self.joints[leg].motor, previous.joints[leg].motor);
            extrapolate(&mut self.joints[leg].limit, previous.joints[leg].limit);
        }
        for solver in contact_solvers.as_flattened_mut() {
            extrapolate(&mut solver.impulse.normal, solver.last_impulse.normal);
            extrapolate(&mut solver.impulse.friction, solver.last_impulse.friction);
        }
    }
}

#[inline(always)]
fn extrapolate<R: Real>(value: &mut R, previous: R) {
    *value = *value + (*value - previous) * EXTRAPOLATED_ITERATIONS as f32;
}

/// Sets `bodies`, `joints` and the impulses of `constraints` to the result of a step's velocity
/// iterations.
#[inline(always)]
pub fn solve<R: Real>(
    bodies: &mut [Body<R>; 3],
    joints: &mut [Joint<R>; 2],
    constraints: &mut LegConstraints<R>,
    frames: &[Frame<R>; 3],
) {
    let arms = joint::compute_arms(frames);
    let [hull, legs @ ..] = bodies;
    let free_velocities = [legs[0].velocity.linear, legs[1].velocity.linear];
    joints[1].warm_start(arms[1], &mut hull.velocity, &mut legs[1].velocity);
    joints[0].warm_start(arms[0], &mut hull.velocity, &mut legs[0].velocity);
    let hinges = [
        HingeSolver::new(HINGES[0].motor_speed, arms[0], joints[0].side),
        HingeSolver::new(HINGES[1].motor_speed, arms[1], joints[1].side),
    ];
    let mut state = SolverState {
        hull: Twist::at_pivot(hull.velocity, arms[0].hull),
        legs: [
            Twist::at_pivot(legs[0].velocity, arms[0].leg),
            Twist::at_pivot(legs[1].velocity, arms[1].leg),
        ],
        joints: *joints,
    };
    let mut contact_solvers: Vec<_, MAX_POINTS> = Vec::new();
    for point in 0..constraints[0].len() {
        let leg_solvers = [
            ContactSolver::warm_start(
                &constraints[0][point],
                frames[1],
                arms[0].leg,
                &mut state.legs[0],
            ),
            ContactSolver::warm_start(
                &constraints[1][point],
                frames[2],
                arms[1].leg,
                &mut state.legs[1],
            ),
        ];
        append(&mut contact_solvers, leg_solvers);
    }

    state.run_iterations(&hinges, &mut contact_solvers);

    *joints = state.joints;
    hull.velocity =
        Velocity::from_point_velocity(state.hull.linear, arms[0].hull, state.hull.angular);
    for leg in 0..2 {
        let Twist { linear, angular } = state.legs[leg];
        legs[leg].velocity = Velocity::from_point_velocity(linear, arms[leg].leg, angular);
        // The part of the leg's impulse that is not from the ground is the pivot's.
        let mut pivot =
            (legs[leg].velocity.linear - free_velocities[leg]) * (1.0 / LEG_SHAPE.inverse_mass);
        for point in 0..contact_solvers.len() {
            let ContactSolver {
                normal, impulse, ..
            } = contact_solvers[point][leg];
            pivot = pivot - normal * impulse.normal - normal.perpendicular_cw() * impulse.friction;
            constraints[leg][point].impulse = impulse;
        }
        joints[leg].pivot = pivot;
    }
}
