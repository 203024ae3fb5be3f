//! The ground: a floor, and a chain of edges above it.

use super::geometry::{Bounds, Vec2, vec2};

/// Points in the chain.
pub const POINTS: usize = 11;
/// The floor, which is edge 0, and the chain's edges from left to right.
pub const EDGES: usize = POINTS;
/// Metres between neighbouring points.
const SPACING: f32 = 2.0;

/// A line segment of ground, solid from both sides.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// From left to right.
    pub ends: [Vec2; 2],
    /// Of length 1, and pointing down.
    pub normal: Vec2,
    pub bounds: Bounds,
    pub friction: f32,
}

impl Edge {
    fn new(ends: [Vec2; 2], friction: f32) -> Self {
        Self {
            ends,
            normal: (ends[1] - ends[0]).normalize().perpendicular_cw(),
            bounds: Bounds::from_point(ends[0]).union(Bounds::from_point(ends[1])),
            friction,
        }
    }
}

/// The edges of a ground whose points have these `heights`.
pub fn build_edges(heights: [f32; POINTS]) -> [Edge; EDGES] {
    let point = |index: usize| vec2(index as f32 * SPACING, heights[index]);
    core::array::from_fn(|index| match index {
        0 => Edge::new([Vec2::ZERO, vec2(point(POINTS - 1).x, 0.0)], 0.2),
        _ => Edge::new([point(index - 1), point(index)], 0.1),
    })
}

/// The index of the chain's edge at `x`, or of the nearest.
#[inline]
pub fn find_edge_index(x: f32) -> usize {
    ((x / SPACING) as i32).clamp(0, EDGES as i32 - 2) as usize + 1
}
