//! The outlines and masses of the hull and the legs.

use super::POLYGON_RADIUS;
use super::geometry::{Bounds, Frame, Vec2, vec2};
use crate::Real;

/// The maximum number of vertices of a shape.
pub const MAX_VERTICES: usize = 6;

/// A convex polygon of uniform density.
pub struct Shape {
    /// Counterclockwise, in metres.
    pub vertices: &'static [Vec2],
    /// The outward normal of the face from each vertex to the next.
    pub normals: &'static [Vec2],
    /// The centre of mass.
    pub centre: Vec2,
    pub inverse_mass: f32,
    /// About the centre of mass.
    pub inverse_inertia: f32,
    pub friction: f32,
}

pub const HULL_SHAPE: Shape = Shape {
    vertices: &[
        pixels_to_metres(17.0, -10.0),
        pixels_to_metres(17.0, 0.0),
        pixels_to_metres(14.0, 17.0),
        pixels_to_metres(-14.0, 17.0),
        pixels_to_metres(-17.0, 0.0),
        pixels_to_metres(-17.0, -10.0),
    ],
    normals: &[
        vec2(1.0, 0.0),
        vec2(0.984_783_6, 0.173_785_33),
        vec2(0.0, 1.0),
        vec2(-0.984_783_6, 0.173_785_33),
        vec2(-1.0, 0.0),
        vec2(0.0, -1.0),
    ],
    centre: vec2(0.0, 0.101_307_19),
    inverse_mass: 1.0 / 4.816_666_6,
    inverse_inertia: 1.0 / 0.783_880_7,
    friction: 0.1,
};

pub const LEG_SHAPE: Shape = Shape {
    vertices: &[
        pixels_to_metres(-2.0, -8.0),
        pixels_to_metres(2.0, -8.0),
        pixels_to_metres(2.0, 8.0),
        pixels_to_metres(-2.0, 8.0),
    ],
    normals: &[
        vec2(0.0, -1.0),
        vec2(1.0, 0.0),
        vec2(0.0, 1.0),
        vec2(-1.0, 0.0),
    ],
    centre: Vec2::ZERO,
    inverse_mass: 1.0 / 0.071_111_12,
    inverse_inertia: 1.0 / 0.001_790_947,
    friction: 0.2,
};

/// Upstream gives lengths in pixels, at 30 per metre.
pub const fn pixels_to_metres(x: f32, y: f32) -> Vec2 {
    vec2(x / 30.0, y / 30.0)
}

impl Shape {
    /// The bounding box of the shape, expanded by its polygon radius.
    #[inline(always)]
    pub fn bounds<R: Real>(&self, frame: Frame<R>) -> Bounds<R> {
        let mut bounds = Bounds::from_point(frame.to_world(self.vertices[0].splat()));
        for &vertex in &self.vertices[1..] {
            bounds = bounds.union(Bounds::from_point(frame.to_world(vertex.splat())));
        }
        bounds.expand(POLYGON_RADIUS)
    }

    /// The bounding box of the shape over the frames `from` and `to`.
    #[inline(always)]
    pub fn compute_swept_bounds<R: Real>(&self, from: Frame<R>, to: Frame<R>) -> Bounds<R> {
        self.bounds(from).union(self.bounds(to))
    }
}
