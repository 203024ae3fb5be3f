//! The position solver, which corrects the overlaps and joint gaps that remain after integration.

use core::f32::consts::PI;

use super::contact::compute_inverse_mass;
use super::craft::{HULL, Pose, SHAPES};
use super::geometry::Rotation;
use super::joint::{HINGES, Hinge, Joint, MOTOR_MASS, SymmetricMatrix};
use super::manifold::ContactPoint;
use super::shape::{HULL_SHAPE, LEG_SHAPE, Shape};
use super::{ANGULAR_SLOP, LINEAR_SLOP, POLYGON_RADIUS};
use crate::Real;

const MAX_LINEAR_CORRECTION: f32 = 0.2;
const MAX_ANGULAR_CORRECTION: f32 = 8.0 / 180.0 * PI;

/// The parameters of overlap correction.
#[derive(Clone, Copy)]
pub struct CorrectionConfig {
    /// The fraction of an overlap that one iteration removes.
    pub rate: f32,
    /// The maximum acceptable overlap.
    pub tolerance: f32,
}

const DEFAULT_CORRECTION: CorrectionConfig = CorrectionConfig {
    rate: 0.2,
    tolerance: 3.0 * LINEAR_SLOP,
};

/// Runs one iteration over each body's `contact_points` and the hinges. Returns whether all errors
/// were within tolerance.
#[inline(always)]
pub fn run_iteration<R: Real>(
    poses: &mut [Pose<R>; 3],
    contact_points: [&[ContactPoint<R>]; 3],
    joints: &[Joint<R>; 2],
) -> R::Mask {
    let [hull, first, second] = poses;
    solve_contact_positions(second, SHAPES[2], contact_points[2], DEFAULT_CORRECTION)
        & solve_contact_positions(hull, SHAPES[HULL], contact_points[HULL], DEFAULT_CORRECTION)
        & solve_contact_positions(first, SHAPES[1], contact_points[1], DEFAULT_CORRECTION)
        & solve_joint_position(&HINGES[1], joints[1].side, hull, second)
        & solve_joint_position(&HINGES[0], joints[0].side, hull, first)
}

/// Moves a body out of the ground, one contact point at a time. Returns whether all errors were
/// within tolerance.
#[inline(always)]
pub fn solve_contact_positions<R: Real>(
    pose: &mut Pose<R>,
    shape: &Shape,
    contact_points: &[ContactPoint<R>],
    config: CorrectionConfig,
) -> R::Mask {
    let mut satisfied = R::Mask::from(true);
    for contact_point in contact_points {
        let contact_point = contact_point.to_world(pose.to_frame(shape));
        let separation = R::select(
            contact_point.exists(),
            contact_point.separation() - POLYGON_RADIUS - POLYGON_RADIUS,
            0.0,
        );
        satisfied = satisfied & separation.at_least(-config.tolerance);
        let error = ((separation + LINEAR_SLOP) * config.rate).clamp(-MAX_LINEAR_CORRECTION, 0.0);
        let (arm, normal) = (
            contact_point.point - pose.centre,
            contact_point.ground_normal(),
        );
        let moment = arm.cross(normal);
        let impulse = normal * (-error / compute_inverse_mass(shape, moment, moment));
        pose.apply_impulse(shape, impulse, arm.cross(impulse));
    }
    satisfied
}

/// Rotates a leg back to its limit and closes the gap at its pivot. Returns whether both errors
/// were within tolerance.
#[inline(always)]
fn solve_joint_position<R: Real>(
    hinge: &Hinge,
    side: R,
    hull: &mut Pose<R>,
    leg: &mut Pose<R>,
) -> R::Mask {
    let limit = R::select(side.greater(0.0), hinge.lower, hinge.upper);
    let overshoot = (limit - hinge.angle(*hull, *leg)) * side;
    let angular_impulse =
        (overshoot - ANGULAR_SLOP).clamp(0.0, MAX_ANGULAR_CORRECTION) * MOTOR_MASS * side;
    hull.angle = hull.angle - angular_impulse * HULL_SHAPE.inverse_inertia;
    leg.angle = leg.angle + angular_impulse * LEG_SHAPE.inverse_inertia;

    let arms = hinge.compute_arms(
        Rotation::from_angle(hull.angle),
        Rotation::from_angle(leg.angle),
    );
    let gap = leg.centre + arms.leg - hull.centre - arms.hull;
    // `Arms::compute_inverse_mass` with its products in another order, which Box2D uses here.
    let (a, b) = (arms.hull, arms.leg);
    let (scaled_a, scaled_b) = (
        a * HULL_SHAPE.inverse_inertia,
        b * LEG_SHAPE.inverse_inertia,
    );
    let linear = HULL_SHAPE.inverse_mass + LEG_SHAPE.inverse_mass;
    let inverse_mass_matrix = SymmetricMatrix {
        xx: scaled_a.y * a.y + linear + scaled_b.y * b.y,
        xy: -scaled_a.x * a.y - scaled_b.x * b.y,
        yy: scaled_a.x * a.x + linear + scaled_b.x * b.x,
    };
    let impulse = inverse_mass_matrix.solve(gap);
    hull.apply_impulse(&HULL_SHAPE, impulse, a.cross(impulse));
    leg.apply_impulse(&LEG_SHAPE, -impulse, -b.cross(impulse));
    gap.length().at_most(LINEAR_SLOP) & overshoot.at_most(ANGULAR_SLOP)
}
