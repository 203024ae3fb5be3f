//! The velocity constraints of a body in contact with the ground.

use heapless::Vec;

use super::POLYGON_RADIUS;
use super::craft::Velocity;
use super::geometry::{Frame, Vec2, vec2};
use super::joint::SymmetricMatrix;
use super::manifold::{ContactImpulse, ContactPoint, Manifold};
use super::shape::Shape;
use crate::Real;

/// Two points are solved together only if their matrix has a condition number below this.
const MAX_CONDITION: f32 = 1000.0;

/// The point and direction at which a contact impulse acts on a body.
#[derive(Clone, Copy)]
pub struct ContactJacobian<R = f32> {
    /// From the body's centre of mass.
    pub arm: Vec2<R>,
    /// From the ground to the body.
    pub normal: Vec2<R>,
}

impl<R: Real> ContactJacobian<R> {
    /// The impulse acts midway between the two surfaces, each offset by its polygon radius.
    #[inline(always)]
    pub fn new(contact_point: ContactPoint<R>, frame: Frame<R>, centre: Vec2<R>) -> Self {
        let contact_point = contact_point.to_world(frame);
        let on_face = contact_point.point
            + contact_point.normal * (-contact_point.separation() + POLYGON_RADIUS);
        let on_point = contact_point.point - contact_point.normal * POLYGON_RADIUS;
        Self {
            arm: (on_face + on_point) * 0.5 - centre,
            normal: contact_point.ground_normal(),
        }
    }
}

/// The inverse effective mass: the velocity along a direction with `other_moment` that results from
/// a unit impulse with `moment`.
#[inline(always)]
pub fn compute_inverse_mass<R: Real>(shape: &Shape, moment: R, other_moment: R) -> R {
    moment * shape.inverse_inertia * other_moment + shape.inverse_mass
}

/// The matrix that couples two points of a manifold, unless they nearly coincide.
pub fn compute_block_matrix(
    shape: &Shape,
    jacobians: [ContactJacobian; 2],
) -> Option<SymmetricMatrix> {
    let [first, second] = jacobians.map(|jacobian| jacobian.arm.cross(jacobian.normal));
    let matrix = SymmetricMatrix {
        xx: compute_inverse_mass(shape, first, first),
        xy: compute_inverse_mass(shape, first, second),
        yy: compute_inverse_mass(shape, second, second),
    };
    (matrix.xx * matrix.xx < MAX_CONDITION * matrix.determinant()).then_some(matrix)
}

struct ConstraintPoint {
    arm: Vec2,
    normal_mass: f32,
    friction_mass: f32,
    impulse: ContactImpulse,
}

/// The solver state of one manifold during a step.
pub(super) struct Contact {
    shape: &'static Shape,
    normal: Vec2,
    friction: f32,
    points: Vec<ConstraintPoint, 2>,
    /// With two points: their block matrix and its inverse.
    block: Option<[SymmetricMatrix; 2]>,
}

impl Contact {
    /// Starts with zero impulses. `manifold` must have a point.
    pub fn new(
        manifold: &Manifold,
        friction: f32,
        shape: &'static Shape,
        frame: Frame,
        centre: Vec2,
    ) -> Self {
        let jacobian =
            |index: usize| ContactJacobian::new(manifold[index].contact_point, frame, centre);
        let jacobians = [jacobian(0), jacobian(manifold.len() - 1)];
        let block_matrix = compute_block_matrix(shape, jacobians).filter(|_| manifold.len() == 2);
        let point = |&ContactJacobian { arm, normal }: &ContactJacobian| {
            let mass = |moment| 1.0 / compute_inverse_mass(shape, moment, moment);
            ConstraintPoint {
                arm,
                normal_mass: mass(arm.cross(normal)),
                friction_mass: mass(arm.cross(normal.perpendicular_cw())),
                impulse: ContactImpulse::default(),
            }
        };
        let count = if block_matrix.is_some() { 2 } else { 1 };
        Self {
            shape,
            normal: jacobians[0].normal,
            friction,
            points: jacobians[..count].iter().map(point).collect(),
            block: block_matrix.map(|matrix| [matrix, matrix.inverse()]),
        }
    }

    /// Copies the impulses stored in `manifold`, and applies them to `velocity`.
    pub fn warm_start(&mut self, manifold: &Manifold, velocity: &mut Velocity) {
        for (point, stored) in self.points.iter_mut().zip(manifold) {
            point.impulse = stored.impulse;
            let ContactImpulse { normal, friction } = stored.impulse;
            let impulse = self.normal * normal + self.normal.perpendicular_cw() * friction;
            velocity.apply_impulse(self.shape, impulse, point.arm.cross(impulse));
        }
    }

    /// Stores the impulses in `manifold`, for the next step.
    pub fn store(&self, manifold: &mut Manifold) {
        for (point, stored) in self.points.iter().zip(manifold) {
            stored.impulse = point.impulse;
        }
    }

    /// Runs one iteration: friction, then the normal constraint. Returns the sum of the absolute
    /// impulse changes.
    #[inline(always)]
    pub fn solve(&mut self, velocity: &mut Velocity) -> f32 {
        let (shape, normal, tangent) = (self.shape, self.normal, self.normal.perpendicular_cw());
        let mut total_change = 0.0;
        let mut apply = |velocity: &mut Velocity, arm: Vec2, direction: Vec2, change: f32| {
            let impulse = direction * change;
            velocity.apply_impulse(shape, impulse, arm.cross(impulse));
            total_change += change.abs();
        };
        for point in &mut self.points {
            let (previous, limit) = (point.impulse.friction, self.friction * point.impulse.normal);
            let unclamped =
                previous - point.friction_mass * velocity.at_point(point.arm).dot(tangent);
            point.impulse.friction = Real::clamp(unclamped, -limit, limit);
            apply(
                velocity,
                point.arm,
                tangent,
                point.impulse.friction - previous,
            );
        }
        if let Some(block) = self.block {
            return total_change + self.solve_block(block, velocity);
        }
        let point = &mut self.points[0];
        let previous = point.impulse.normal;
        let unclamped = previous - point.normal_mass * velocity.at_point(point.arm).dot(normal);
        point.impulse.normal = Real::max(unclamped, 0.0);
        apply(velocity, point.arm, normal, point.impulse.normal - previous);
        total_change
    }

    /// Tries the four complementarity cases: both points active, each alone, then neither.
    fn solve_block(
        &mut self,
        [matrix, inverse]: [SymmetricMatrix; 2],
        velocity: &mut Velocity,
    ) -> f32 {
        let [first, second] = &mut self.points[..] else {
            return 0.0;
        };
        let previous = vec2(first.impulse.normal, second.impulse.normal);
        let normal_velocity =
            |point: &ConstraintPoint| velocity.at_point(point.arm).dot(self.normal);
        let free_velocity =
            vec2(normal_velocity(first), normal_velocity(second)) - matrix.multiply(previous);
        let both = -inverse.multiply(free_velocity);
        let single = -vec2(
            first.normal_mass * free_velocity.x,
            second.normal_mass * free_velocity.y,
        );
        let after = if both.x >= 0.0 && both.y >= 0.0 {
            both
        } else if single.x >= 0.0 && matrix.xy * single.x + free_velocity.y >= 0.0 {
            vec2(single.x, 0.0)
        } else if single.y >= 0.0 && matrix.xy * single.y + free_velocity.x >= 0.0 {
            vec2(0.0, single.y)
        } else if free_velocity.x >= 0.0 && free_velocity.y >= 0.0 {
            Vec2::ZERO
        } else {
            return 0.0;
        };
        (first.impulse.normal, second.impulse.normal) = (after.x, after.y);
        let change = after - previous;
        let (on_first, on_second) = (self.normal * change.x, self.normal * change.y);
        let moment = first.arm.cross(on_first) + second.arm.cross(on_second);
        velocity.apply_impulse(self.shape, on_first + on_second, moment);
        change.x.abs() + change.y.abs()
    }
}
