//! The time of impact of a moving shape with an edge.

use core::f32::consts::TAU;

use super::LINEAR_SLOP;
use super::craft::Pose;
use super::distance::{ClosestFeatures, Indices, compute_distance};
use super::geometry::{Frame, Vec2, find_support};
use super::manifold::CONTACT_DISTANCE;
use super::shape::Shape;
use super::terrain::Edge;
use crate::Real;

/// An impact occurs when the distance without polygon radii is within `TOLERANCE` of this.
const TARGET: f32 = CONTACT_DISTANCE - 3.0 * LINEAR_SLOP;
const TOLERANCE: f32 = 0.25 * LINEAR_SLOP;
const MAX_AXES: usize = 20;
const MAX_VERTEX_PAIRS: usize = 16;
const MAX_ROOT_ITERATIONS: usize = 50;

/// A shape that is this far from a line at both ends of a sweep by `rotation_angle` hits nothing
/// behind that line.
#[inline(always)]
pub fn compute_clearance(rotation_angle: f32) -> f32 {
    const ROUNDING: f32 = 1e-4;
    // Every vertex is within a metre of its centre of mass, so its arc deviates from the chord by
    // less than this.
    let sagitta = rotation_angle * rotation_angle / 8.0;
    TARGET + TOLERANCE + ROUNDING + sagitta
}

/// A cheap sufficient condition for [`compute_time_of_impact`] to return `None`: the shape stays
/// above the edge's line, or to one side of the edge, between two `frames` that are
/// `rotation_angle` apart.
#[inline(always)]
pub fn is_provably_separated(
    edge: &Edge,
    shape: &Shape,
    frames: [Frame; 2],
    rotation_angle: f32,
) -> bool {
    let is_clear_of = |point: Vec2, direction: Vec2| {
        let gap = |frame: Frame| {
            let local = frame.rotation.apply_inverse(direction);
            let heights = shape.vertices.iter().map(|vertex| vertex.dot(local));
            heights.fold(f32::MAX, Real::min) + (frame.origin - point).dot(direction)
        };
        Real::min(gap(frames[0]), gap(frames[1])) > compute_clearance(rotation_angle)
    };
    is_clear_of(edge.ends[0], -edge.normal)
        || is_clear_of(edge.ends[0], edge.normal.perpendicular_cw())
        || is_clear_of(edge.ends[1], edge.normal.perpendicular_ccw())
}

/// The fraction of the sweep from `start` to `end` at which `shape` hits `edge`, if it does.
pub fn compute_time_of_impact(
    edge: &Edge,
    shape: &Shape,
    mut start: Pose,
    mut end: Pose,
) -> Option<f32> {
    let angle_offset = TAU * libm::floorf(start.angle / TAU);
    start.angle -= angle_offset;
    end.angle -= angle_offset;
    let sweep = Sweep {
        ends: &edge.ends,
        shape,
        start,
        end,
    };
    let mut closest = ClosestFeatures::Vertices((0, 0));
    let mut lower_time = 0.0;
    for _ in 0..MAX_AXES {
        let frame = sweep.frame_at(lower_time);
        let gap;
        (gap, closest) = compute_distance(&edge.ends, shape.vertices, frame, closest)?;
        if gap <= 0.0 {
            return None;
        }
        if gap < TARGET + TOLERANCE {
            return Some(lower_time);
        }
        let axis = sweep.compute_axis(closest, frame);
        let mut upper_time = 1.0;
        for _ in 0..MAX_VERTEX_PAIRS {
            let upper_frame = sweep.frame_at(upper_time);
            let deepest = sweep.find_deepest_points(axis, upper_frame);
            let upper_gap = sweep.compute_separation(axis, deepest, upper_frame);
            if upper_gap > TARGET + TOLERANCE {
                return None;
            }
            if upper_gap > TARGET - TOLERANCE {
                lower_time = upper_time;
                break;
            }
            let lower_gap = sweep.compute_separation(axis, deepest, frame);
            if lower_gap < TARGET - TOLERANCE {
                return None;
            }
            if lower_gap <= TARGET + TOLERANCE {
                return Some(lower_time);
            }
            let gap_at = |time| sweep.compute_separation(axis, deepest, sweep.frame_at(time));
            upper_time = find_root(gap_at, (lower_time, lower_gap), (upper_time, upper_gap))
                .unwrap_or(upper_time);
        }
    }
    None
}

/// A time at which the gap is within `TOLERANCE` of `TARGET`, by alternating bisection and false
/// position.
fn find_root(
    gap_at: impl Fn(f32) -> f32,
    mut lower: (f32, f32),
    mut upper: (f32, f32),
) -> Option<f32> {
    for iteration in 0..MAX_ROOT_ITERATIONS {
        let time = if iteration % 2 == 0 {
            0.5 * (lower.0 + upper.0)
        } else {
            lower.0 + (TARGET - lower.1) * (upper.0 - lower.0) / (upper.1 - lower.1)
        };
        let gap = gap_at(time);
        if (gap - TARGET).abs() < TOLERANCE {
            return Some(time);
        }
        *(if gap > TARGET { &mut lower } else { &mut upper }) = (time, gap);
    }
    None
}

/// A direction along which the edge and the shape are separated.
#[derive(Clone, Copy)]
enum SeparatingAxis {
    /// From a vertex of the edge to one of the shape.
    Between(Vec2),
    /// The edge's normal and midpoint.
    OfEdge { normal: Vec2, midpoint: Vec2 },
    /// A face's normal and midpoint, which move with the shape.
    OfShape { normal: Vec2, midpoint: Vec2 },
}

struct Sweep<'a> {
    ends: &'a [Vec2; 2],
    shape: &'a Shape,
    start: Pose,
    end: Pose,
}

impl Sweep<'_> {
    fn frame_at(&self, time: f32) -> Frame {
        self.start.interpolate(self.end, time).to_frame(self.shape)
    }

    fn compute_axis(&self, closest: ClosestFeatures, frame: Frame) -> SeparatingAxis {
        let vertices = self.shape.vertices;
        let [first, second] = match closest {
            ClosestFeatures::Vertices((end, vertex)) => {
                return SeparatingAxis::Between(
                    (frame.to_world(vertices[vertex]) - self.ends[end]).normalize(),
                );
            }
            ClosestFeatures::Face(indices, _) => indices,
        };
        let on_shape = first.0 == second.0;
        let (a, b) = if on_shape {
            (vertices[first.1], vertices[second.1])
        } else {
            (self.ends[first.0], self.ends[second.0])
        };
        let (normal, midpoint) = ((b - a).perpendicular_cw().normalize(), (a + b) * 0.5);
        let create_axis = |normal| match on_shape {
            true => SeparatingAxis::OfShape { normal, midpoint },
            false => SeparatingAxis::OfEdge { normal, midpoint },
        };
        if self.compute_separation(create_axis(normal), first, frame) < 0.0 {
            create_axis(-normal)
        } else {
            create_axis(normal)
        }
    }

    fn find_deepest_points(&self, axis: SeparatingAxis, frame: Frame) -> Indices {
        let end = |direction| find_support(self.ends, direction);
        let vertex =
            |direction| find_support(self.shape.vertices, frame.rotation.apply_inverse(direction));
        match axis {
            SeparatingAxis::Between(direction) => (end(direction), vertex(-direction)),
            SeparatingAxis::OfEdge { normal, .. } => (0, vertex(-normal)),
            SeparatingAxis::OfShape { normal, .. } => (end(-frame.rotation.apply(normal)), 0),
        }
    }

    fn compute_separation(
        &self,
        axis: SeparatingAxis,
        (end, vertex): Indices,
        frame: Frame,
    ) -> f32 {
        let (end, vertex) = (self.ends[end], frame.to_world(self.shape.vertices[vertex]));
        match axis {
            SeparatingAxis::Between(direction) => (vertex - end).dot(direction),
            SeparatingAxis::OfEdge { normal, midpoint } => (vertex - midpoint).dot(normal),
            SeparatingAxis::OfShape { normal, midpoint } => {
                (end - frame.to_world(midpoint)).dot(frame.rotation.apply(normal))
            }
        }
    }
}
