//! The hinges between the hull and its legs, and their velocity constraints.
//!
//! A hinge is a revolute joint: a pivot, two angle limits, and a weak motor that presses the leg
//! against one limit.

use super::TIME_STEP;
use super::craft::{Body, HULL, Pose, Velocity};
use super::geometry::{Frame, Rotation, Vec2, vec2};
use super::shape::{HULL_SHAPE, LEG_SHAPE, pixels_to_metres};
use crate::Real;

/// The maximum angular impulse of a motor in one step.
pub const MAX_MOTOR_IMPULSE: f32 = TIME_STEP * 40.0;
/// The effective inertia of relative rotation between hull and leg, ignoring the pivot.
pub const MOTOR_MASS: f32 = 1.0 / AXIAL_INVERSE_MASS;
/// The inverse of [`MOTOR_MASS`].
pub const AXIAL_INVERSE_MASS: f32 = HULL_SHAPE.inverse_inertia + LEG_SHAPE.inverse_inertia;

/// The definition of a leg's joint.
pub struct Hinge {
    /// The pivot's position on the leg. On the hull it is at the origin.
    pub pivot: Vec2,
    /// The leg's initial angle, from which the hinge's angle is measured.
    pub reference: f32,
    pub lower: f32,
    pub upper: f32,
    pub motor_speed: f32,
}

pub const HINGES: [Hinge; 2] = [
    Hinge {
        pivot: pixels_to_metres(-20.0, 18.0),
        reference: -0.05,
        lower: 0.4,
        upper: 0.9,
        motor_speed: -0.3,
    },
    Hinge {
        pivot: pixels_to_metres(20.0, 18.0),
        reference: 0.05,
        lower: -0.9,
        upper: -0.4,
        motor_speed: 0.3,
    },
];

impl Hinge {
    #[inline(always)]
    pub fn angle<R: Real>(&self, hull: Pose<R>, leg: Pose<R>) -> R {
        leg.angle - hull.angle - self.reference
    }

    /// The sign of the impulse that a limit may apply to the leg: 1 at the lower, -1 at the upper,
    /// else 0.
    #[inline(always)]
    pub fn get_limit_side<R: Real>(&self, hull: Pose<R>, leg: Pose<R>) -> R {
        let angle = self.angle(hull, leg);
        let upper = R::select(angle.at_least(self.upper), -1.0, 0.0);
        R::select(angle.at_most(self.lower), 1.0, upper)
    }

    #[inline(always)]
    pub fn compute_arms<R: Real>(&self, hull: Rotation<R>, leg: Rotation<R>) -> Arms<R> {
        Arms {
            hull: hull.apply((-HULL_SHAPE.centre).splat()),
            leg: leg.apply(self.pivot.splat()),
        }
    }
}

/// From each body's centre of mass to the pivot.
#[derive(Clone, Copy)]
pub struct Arms<R = f32> {
    pub hull: Vec2<R>,
    pub leg: Vec2<R>,
}

impl<R: Real> Arms<R> {
    /// The relative velocity at the pivot per unit impulse.
    #[inline(always)]
    pub fn inverse_mass_matrix(self) -> SymmetricMatrix<R> {
        let (a, b) = (self.hull, self.leg);
        let (hull, leg) = (HULL_SHAPE.inverse_inertia, LEG_SHAPE.inverse_inertia);
        let linear = HULL_SHAPE.inverse_mass + LEG_SHAPE.inverse_mass;
        SymmetricMatrix {
            xx: a.y * a.y * hull + linear + b.y * b.y * leg,
            xy: -a.y * a.x * hull - b.y * b.x * leg,
            yy: a.x * a.x * hull + linear + b.x * b.x * leg,
        }
    }

    /// The relative velocity at the pivot per unit angular impulse.
    #[inline(always)]
    pub fn angular_coupling(self) -> Vec2<R> {
        self.hull.perpendicular_ccw() * HULL_SHAPE.inverse_inertia
            + self.leg.perpendicular_ccw() * LEG_SHAPE.inverse_inertia
    }
}

/// A symmetric 2×2 matrix.
#[derive(Clone, Copy, Default)]
pub struct SymmetricMatrix<R = f32> {
    pub xx: R,
    pub xy: R,
    pub yy: R,
}

impl<R: Real> SymmetricMatrix<R> {
    #[inline(always)]
    pub fn determinant(self) -> R {
        self.xx * self.yy - self.xy * self.xy
    }

    #[inline(always)]
    pub fn multiply(self, Vec2 { x, y }: Vec2<R>) -> Vec2<R> {
        vec2(self.xx * x + self.xy * y, self.xy * x + self.yy * y)
    }

    #[inline(always)]
    pub fn inverse(self) -> Self {
        let scale = R::from(1.0) / self.determinant();
        Self {
            xx: self.yy * scale,
            xy: -self.xy * scale,
            yy: self.xx * scale,
        }
    }

    /// Cramer's rule, which rounds differently from a product with the inverse.
    #[inline(always)]
    pub fn solve(self, Vec2 { x, y }: Vec2<R>) -> Vec2<R> {
        vec2(self.yy * x - self.xy * y, self.xx * y - self.xy * x)
            * (R::from(1.0) / self.determinant())
    }
}

/// The impulses that a hinge applied to its leg in the last step, which warm-start the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Joint<R = f32> {
    pub pivot: Vec2<R>,
    pub motor: R,
    pub limit: R,
    /// See [`Hinge::get_limit_side`]. It is constant during a step.
    pub side: R,
}

impl<R: Real> Joint<R> {
    #[inline(always)]
    pub fn is_at_limit(&self) -> R::Mask {
        self.side.abs().greater(0.0)
    }

    /// Applies the last step's impulses.
    #[inline(always)]
    pub fn warm_start(&self, arms: Arms<R>, hull: &mut Velocity<R>, leg: &mut Velocity<R>) {
        let hull_moment = arms.hull.cross(self.pivot) + self.motor + self.limit;
        hull.apply_impulse(&HULL_SHAPE, -self.pivot, -hull_moment);
        let leg_moment = arms.leg.cross(self.pivot) + self.motor + self.limit;
        leg.apply_impulse(&LEG_SHAPE, self.pivot, leg_moment);
    }

    /// Updates the motor's impulse to approach `motor_speed`, and returns the change.
    #[inline(always)]
    pub fn solve_motor(&mut self, relative_angular_velocity: R, motor_speed: f32) -> R {
        let previous = self.motor;
        let unclamped = previous - (relative_angular_velocity - motor_speed) * MOTOR_MASS;
        self.motor = unclamped.clamp(-MAX_MOTOR_IMPULSE, MAX_MOTOR_IMPULSE);
        self.motor - previous
    }
}

/// Starts a step. A limit's impulse is kept only while the leg stays at that limit.
#[inline(always)]
pub fn update_limit_states<R: Real>(joints: &mut [Joint<R>; 2], bodies: &[Body<R>; 3]) {
    for (leg, joint) in joints.iter_mut().enumerate() {
        let side = HINGES[leg].get_limit_side(bodies[HULL].pose, bodies[leg + 1].pose);
        joint.limit = R::select((side * joint.side).greater(0.0), joint.limit, 0.0);
        joint.side = side;
    }
}

/// Both hinges' arms, given the frames of the three bodies.
#[inline(always)]
pub fn compute_arms<R: Real>([hull, first, second]: &[Frame<R>; 3]) -> [Arms<R>; 2] {
    [
        HINGES[0].compute_arms(hull.rotation, first.rotation),
        HINGES[1].compute_arms(hull.rotation, second.rotation),
    ]
}

/// The values of one hinge that are constant over a step's iterations.
pub(super) struct JointConstraint {
    arms: Arms,
    motor_speed: f32,
    inverse_mass_matrix: SymmetricMatrix,
    angular_coupling: Vec2,
}

impl JointConstraint {
    pub fn new(hinge: &Hinge, arms: Arms) -> Self {
        Self {
            arms,
            motor_speed: hinge.motor_speed,
            inverse_mass_matrix: arms.inverse_mass_matrix(),
            angular_coupling: arms.angular_coupling(),
        }
    }

    /// Runs one iteration: the motor, then the pivot and the limit together.
    #[inline(always)]
    pub fn solve(&self, joint: &mut Joint, hull: &mut Velocity, leg: &mut Velocity) {
        let motor_impulse = joint.solve_motor(leg.angular - hull.angular, self.motor_speed);
        hull.angular -= motor_impulse * HULL_SHAPE.inverse_inertia;
        leg.angular += motor_impulse * LEG_SHAPE.inverse_inertia;

        let relative_velocity = leg.at_point(self.arms.leg)
            - hull.linear
            - self.arms.hull.perpendicular_ccw() * hull.angular;
        let (pivot, limit) = if !joint.is_at_limit() {
            (self.inverse_mass_matrix.solve(-relative_velocity), 0.0)
        } else {
            let (pivot, limit) = self.solve_block(relative_velocity, leg.angular - hull.angular);
            if (joint.limit + limit) * joint.side < 0.0 {
                // The limit's impulse would change sign, so it is reset to zero.
                let relative_velocity = -relative_velocity + self.angular_coupling * joint.limit;
                (
                    self.inverse_mass_matrix.solve(relative_velocity),
                    -joint.limit,
                )
            } else {
                (pivot, limit)
            }
        };
        joint.pivot = joint.pivot + pivot;
        joint.limit += limit;
        hull.apply_impulse(&HULL_SHAPE, -pivot, -(self.arms.hull.cross(pivot) + limit));
        leg.apply_impulse(&LEG_SHAPE, pivot, self.arms.leg.cross(pivot) + limit);
    }

    /// The pivot and limit impulses that cancel `relative_velocity` and `angular`, by Cramer's
    /// rule.
    #[inline(always)]
    fn solve_block(&self, relative_velocity: Vec2, angular: f32) -> (Vec2, f32) {
        let (SymmetricMatrix { xx, xy, yy }, Vec2 { x: xz, y: yz }) =
            (self.inverse_mass_matrix, self.angular_coupling);
        let (x, y, z) = ([xx, xy, xz], [xy, yy, yz], [xz, yz, AXIAL_INVERSE_MASS]);
        let error = [relative_velocity.x, relative_velocity.y, angular];
        let scale = -1.0 / triple_product(x, y, z);
        (
            vec2(triple_product(error, y, z), triple_product(x, error, z)) * scale,
            triple_product(x, y, error) * scale,
        )
    }
}

/// The scalar triple product `a · (b × c)`.
#[inline(always)]
fn triple_product(a: [f32; 3], b: [f32; 3], c: [f32; 3]) -> f32 {
    a[0] * (b[1] * c[2] - b[2] * c[1])
        + a[1] * (b[2] * c[0] - b[0] * c[2])
        + a[2] * (b[0] * c[1] - b[1] * c[0])
}
