//! Vectors, rotations and boxes in the plane.

use core::ops::{Add, Mul, Neg, Sub};

use super::trigonometry;
use crate::Real;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Vec2<R = f32> {
    pub x: R,
    pub y: R,
}

#[inline(always)]
pub const fn vec2<R>(x: R, y: R) -> Vec2<R> {
    Vec2 { x, y }
}

impl Vec2 {
    pub const ZERO: Self = vec2(0.0, 0.0);

    /// This vector in every lane.
    #[inline(always)]
    pub fn splat<R: Real>(self) -> Vec2<R> {
        vec2(self.x.into(), self.y.into())
    }

    /// This vector with length 1, unless it is too short to have a direction.
    pub fn normalize(self) -> Self {
        let length = self.length();
        if length < f32::EPSILON {
            return self;
        }
        self * (1.0 / length)
    }
}

impl<R: Real> Vec2<R> {
    #[inline(always)]
    pub fn dot(self, other: Self) -> R {
        self.x * other.x + self.y * other.y
    }

    #[inline(always)]
    pub fn cross(self, other: Self) -> R {
        self.x * other.y - self.y * other.x
    }

    #[inline(always)]
    pub fn length(self) -> R {
        self.dot(self).sqrt()
    }

    /// Rotated by 90° counterclockwise: the velocity of this arm's tip at unit angular velocity.
    #[inline(always)]
    pub fn perpendicular_ccw(self) -> Self {
        vec2(-self.y, self.x)
    }

    /// Rotated by 90° clockwise.
    #[inline(always)]
    pub fn perpendicular_cw(self) -> Self {
        vec2(self.y, -self.x)
    }

    #[inline(always)]
    pub fn select(mask: R::Mask, if_true: Self, if_false: Self) -> Self {
        vec2(
            R::select(mask, if_true.x, if_false.x),
            R::select(mask, if_true.y, if_false.y),
        )
    }
}

impl<R: Real> Add for Vec2<R> {
    type Output = Self;
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        vec2(self.x + other.x, self.y + other.y)
    }
}

impl<R: Real> Sub for Vec2<R> {
    type Output = Self;
    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        vec2(self.x - other.x, self.y - other.y)
    }
}

impl<R: Real> Neg for Vec2<R> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        vec2(-self.x, -self.y)
    }
}

impl<R: Real + Mul<Factor, Output = R>, Factor: Copy> Mul<Factor> for Vec2<R> {
    type Output = Self;
    #[inline(always)]
    fn mul(self, factor: Factor) -> Self {
        vec2(self.x * factor, self.y * factor)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rotation<R = f32> {
    pub sin: R,
    pub cos: R,
}

impl<R: Real> Rotation<R> {
    /// A scalar uses Box2D's sine and cosine, and SIMD lanes use their own.
    #[inline(always)]
    pub fn from_angle(angle: R) -> Self {
        let (sin, cos) = if R::LANES == 1 {
            let mut single = [0.0];
            angle.store(&mut single);
            let (sin, cos) = trigonometry::sin_cos(single[0]);
            (sin.into(), cos.into())
        } else {
            angle.sin_cos()
        };
        Self { sin, cos }
    }

    #[inline(always)]
    pub fn apply(self, Vec2 { x, y }: Vec2<R>) -> Vec2<R> {
        vec2(self.cos * x - self.sin * y, self.sin * x + self.cos * y)
    }

    #[inline(always)]
    pub fn apply_inverse(self, Vec2 { x, y }: Vec2<R>) -> Vec2<R> {
        vec2(self.cos * x + self.sin * y, self.cos * y - self.sin * x)
    }
}

/// The transform from a body's coordinates to world coordinates.
#[derive(Clone, Copy, Debug)]
pub struct Frame<R = f32> {
    pub origin: Vec2<R>,
    pub rotation: Rotation<R>,
}

impl<R: Real> Frame<R> {
    #[inline(always)]
    pub fn to_world(self, point: Vec2<R>) -> Vec2<R> {
        self.rotation.apply(point) + self.origin
    }

    #[inline(always)]
    pub fn to_local(self, point: Vec2<R>) -> Vec2<R> {
        self.rotation.apply_inverse(point - self.origin)
    }
}

/// An axis-aligned bounding box.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds<R = f32> {
    pub low: Vec2<R>,
    pub high: Vec2<R>,
}

impl<R: Real> Bounds<R> {
    #[inline(always)]
    pub fn from_point(point: Vec2<R>) -> Self {
        Self {
            low: point,
            high: point,
        }
    }

    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self {
            low: vec2(self.low.x.min(other.low.x), self.low.y.min(other.low.y)),
            high: vec2(self.high.x.max(other.high.x), self.high.y.max(other.high.y)),
        }
    }

    #[inline(always)]
    pub fn expand(self, margin: f32) -> Self {
        Self {
            low: self.low - vec2(margin, margin).splat(),
            high: self.high + vec2(margin, margin).splat(),
        }
    }
}

impl Bounds {
    pub fn contains(self, other: Self) -> bool {
        is_componentwise_at_most(self.low, other.low)
            & is_componentwise_at_most(other.high, self.high)
    }

    pub fn overlaps(self, other: Self) -> bool {
        is_componentwise_at_most(self.low, other.high)
            & is_componentwise_at_most(other.low, self.high)
    }
}

fn is_componentwise_at_most(a: Vec2, b: Vec2) -> bool {
    (a.x <= b.x) & (a.y <= b.y)
}

/// The index and value of the first minimum of `values`.
#[inline(always)]
pub fn find_minimum(values: impl Iterator<Item = f32>) -> (usize, f32) {
    let mut best = (0, f32::MAX);
    for (index, value) in values.enumerate() {
        if value < best.1 {
            best = (index, value);
        }
    }
    best
}

/// The index of the first of `vertices` that lies farthest along `direction`.
pub fn find_support(vertices: &[Vec2], direction: Vec2) -> usize {
    find_minimum(vertices.iter().map(|vertex| -vertex.dot(direction))).0
}
