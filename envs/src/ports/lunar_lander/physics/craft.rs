//! The three bodies, and the integration of their unconstrained motion.

use core::f32::consts::FRAC_PI_2;

use super::geometry::{Bounds, Frame, Rotation, Vec2, vec2};
use super::shape::{HULL_SHAPE, LEG_SHAPE, Shape};
use super::{ANGULAR_SLOP, TIME_STEP};
use crate::Real;

/// The hull's index among the bodies. Leg `n` has the index `n + 1`.
pub const HULL: usize = 0;
/// Each body's shape.
pub const SHAPES: [&Shape; 3] = [&HULL_SHAPE, &LEG_SHAPE, &LEG_SHAPE];
/// The order in which the bodies' contacts are solved.
pub const SOLVING_ORDER: [usize; 3] = [2, HULL, 1];

const GRAVITY: Vec2 = vec2(0.0, -10.0);
const MAX_TRANSLATION: f32 = 2.0;
const MAX_ROTATION: f32 = FRAC_PI_2;
const LINEAR_SLEEP_TOLERANCE: f32 = 0.01;
const SECONDS_TO_SLEEP: f32 = 0.5;

/// The position of a body's centre of mass, and the body's angle.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pose<R = f32> {
    pub centre: Vec2<R>,
    pub angle: R,
}

impl<R: Real> Pose<R> {
    #[inline(always)]
    pub fn to_frame(self, shape: &Shape) -> Frame<R> {
        let rotation = Rotation::from_angle(self.angle);
        Frame {
            origin: self.centre - rotation.apply(shape.centre.splat()),
            rotation,
        }
    }

    /// Applies `impulse` and `moment` to the pose instead of the velocity, for position correction.
    #[inline(always)]
    pub fn apply_impulse(&mut self, shape: &Shape, impulse: Vec2<R>, moment: R) {
        self.centre = self.centre + impulse * shape.inverse_mass;
        self.angle = self.angle + moment * shape.inverse_inertia;
    }
}

impl Pose {
    /// The linear interpolation by `fraction` from `self` to `end`.
    pub fn interpolate(self, end: Self, fraction: f32) -> Self {
        Self {
            centre: self.centre * (1.0 - fraction) + end.centre * fraction,
            angle: self.angle * (1.0 - fraction) + end.angle * fraction,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Velocity<R = f32> {
    pub linear: Vec2<R>,
    pub angular: R,
}

impl<R: Real> Velocity<R> {
    /// The velocity of a body with the angular velocity `angular`, whose point at `arm` has the
    /// velocity `linear`.
    #[inline(always)]
    pub fn from_point_velocity(linear: Vec2<R>, arm: Vec2<R>, angular: R) -> Self {
        Self {
            linear: linear - arm.perpendicular_ccw() * angular,
            angular,
        }
    }

    /// The velocity of the point at `arm` from the centre of mass.
    #[inline(always)]
    pub fn at_point(self, arm: Vec2<R>) -> Vec2<R> {
        self.linear + arm.perpendicular_ccw() * self.angular
    }

    #[inline(always)]
    pub fn apply_impulse(&mut self, shape: &Shape, impulse: Vec2<R>, moment: R) {
        self.linear = self.linear + impulse * shape.inverse_mass;
        self.angular = self.angular + moment * shape.inverse_inertia;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Body<R = f32> {
    pub pose: Pose<R>,
    pub velocity: Velocity<R>,
    /// The seconds for which its velocity has been within the sleep tolerances.
    pub sleep_time: R,
}

impl<R: Real> Body<R> {
    /// Integrates the pose over `seconds`, after clamping the velocity to the maximum translation
    /// and rotation.
    #[inline(always)]
    pub fn integrate_position(&mut self, seconds: f32) {
        let Velocity { linear, angular } = &mut self.velocity;
        let (translation, rotation_angle) = (*linear * seconds, *angular * seconds);
        let exceeds_translation = translation
            .dot(translation)
            .greater(MAX_TRANSLATION * MAX_TRANSLATION);
        let exceeds_rotation =
            (rotation_angle * rotation_angle).greater(MAX_ROTATION * MAX_ROTATION);
        if R::any(exceeds_translation | exceeds_rotation) {
            *linear = *linear
                * R::select(
                    exceeds_translation,
                    R::from(MAX_TRANSLATION) / translation.length(),
                    1.0,
                );
            *angular = *angular
                * R::select(
                    exceeds_rotation,
                    R::from(MAX_ROTATION) / rotation_angle.abs(),
                    1.0,
                );
        }
        self.pose.centre = self.pose.centre + *linear * seconds;
        self.pose.angle = self.pose.angle + *angular * seconds;
    }

    /// Advances or resets `sleep_time`, and returns whether the body may sleep.
    #[inline(always)]
    fn update_sleep_timer(&mut self) -> R::Mask {
        let Velocity { linear, angular } = self.velocity;
        let is_moving = linear
            .dot(linear)
            .greater(LINEAR_SLEEP_TOLERANCE * LINEAR_SLEEP_TOLERANCE)
            | (angular * angular).greater(ANGULAR_SLOP * ANGULAR_SLOP);
        self.sleep_time = R::select(is_moving, 0.0, self.sleep_time + TIME_STEP);
        self.sleep_time.at_least(SECONDS_TO_SLEEP)
    }
}

/// A force on a body's centre of mass and a torque, which last for one step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load<R = f32> {
    pub force: Vec2<R>,
    pub torque: R,
}

/// Applies a step of gravity to all `bodies`, and of `load` to the hull.
#[inline(always)]
pub fn integrate_velocities<R: Real>(bodies: &mut [Body<R>; 3], load: Load<R>) {
    let [hull, legs @ ..] = bodies;
    let Velocity { linear, angular } = &mut hull.velocity;
    *linear = *linear + (GRAVITY.splat() + load.force * HULL_SHAPE.inverse_mass) * TIME_STEP;
    *angular = *angular + load.torque * (TIME_STEP * HULL_SHAPE.inverse_inertia);
    for leg in legs {
        leg.velocity.linear.y = leg.velocity.linear.y + GRAVITY.y * TIME_STEP;
    }
}

/// Integrates the poses of all `bodies` over one step, and returns whether all may sleep.
#[inline(always)]
pub fn integrate_positions<R: Real>(bodies: &mut [Body<R>; 3]) -> R::Mask {
    let mut can_sleep = R::Mask::from(true);
    for body in bodies {
        body.integrate_position(TIME_STEP);
        can_sleep = can_sleep & body.update_sleep_timer();
    }
    can_sleep
}

#[inline(always)]
pub fn compute_frames<R: Real>([hull, first, second]: &[Body<R>; 3]) -> [Frame<R>; 3] {
    [
        hull.pose.to_frame(&HULL_SHAPE),
        first.pose.to_frame(&LEG_SHAPE),
        second.pose.to_frame(&LEG_SHAPE),
    ]
}

/// The bounding box of each body over the frames `from` and `to`.
#[inline(always)]
pub fn compute_swept_bounds<R: Real>(from: &[Frame<R>; 3], to: &[Frame<R>; 3]) -> [Bounds<R>; 3] {
    [
        HULL_SHAPE.compute_swept_bounds(from[0], to[0]),
        LEG_SHAPE.compute_swept_bounds(from[1], to[1]),
        LEG_SHAPE.compute_swept_bounds(from[2], to[2]),
    ]
}
