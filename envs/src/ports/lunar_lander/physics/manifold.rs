//! The contact manifold of a shape and an edge.

use heapless::Vec;

use super::geometry::{Frame, Vec2, find_minimum};
use super::shape::{MAX_VERTICES, Shape};
use super::terrain::Edge;
use super::{POLYGON_RADIUS, append};
use crate::Real;

/// Outlines at most this far apart are in contact.
pub const CONTACT_DISTANCE: f32 = 2.0 * POLYGON_RADIUS;

/// A point of one outline against a face of the other, each in its owner's coordinates.
#[derive(Clone, Copy, Debug, Default)]
pub struct ContactPoint<R = f32> {
    /// 1 if the face is the ground's, -1 if it is the body's, and 0 in a lane with no contact.
    pub face_owner: R,
    /// The face's outward normal.
    pub normal: Vec2<R>,
    /// A point of the face.
    pub anchor: Vec2<R>,
    pub point: Vec2<R>,
}

impl<R: Real> ContactPoint<R> {
    #[inline(always)]
    pub fn exists(&self) -> R::Mask {
        self.face_owner.abs().greater(0.0)
    }

    /// Converts to world coordinates, for a body at `frame`.
    #[inline(always)]
    pub fn to_world(self, frame: Frame<R>) -> Self {
        let on_body = self.face_owner.less(0.0);
        Self {
            face_owner: self.face_owner,
            normal: Vec2::select(on_body, frame.rotation.apply(self.normal), self.normal),
            anchor: Vec2::select(on_body, frame.to_world(self.anchor), self.anchor),
            point: Vec2::select(on_body, self.point, frame.to_world(self.point)),
        }
    }

    /// The distance of the point above the face, without polygon radii. Needs world coordinates.
    #[inline(always)]
    pub fn separation(&self) -> R {
        (self.point - self.anchor).dot(self.normal)
    }

    /// The normal from the ground to the body. Needs world coordinates.
    #[inline(always)]
    pub fn ground_normal(&self) -> Vec2<R> {
        self.normal * self.face_owner
    }
}

/// The impulses that the ground applied at one point in the last step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ContactImpulse<R = f32> {
    pub normal: R,
    pub friction: R,
}

/// The features of the two outlines that form a point. They identify the point across steps.
// One word: with three fields, stalls in copying them took a third of the time in this file.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Features(u32);

impl Features {
    fn new(edge_index: usize, shape_index: usize, is_edge_vertex: bool) -> Self {
        Self(u32::from_le_bytes([
            edge_index as u8,
            shape_index as u8,
            is_edge_vertex.into(),
            0,
        ]))
    }

    fn shape_index(self) -> usize {
        self.0.to_le_bytes()[1].into()
    }

    /// With the roles of edge and shape exchanged.
    fn swap_roles(self) -> Self {
        let [edge_index, shape_index, is_edge_vertex, _] = self.0.to_le_bytes();
        Self::new(shape_index.into(), edge_index.into(), is_edge_vertex == 0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ManifoldPoint {
    pub contact_point: ContactPoint,
    pub impulse: ContactImpulse,
    features: Features,
}

/// The points, if any, at which a shape touches an edge.
pub type Manifold = Vec<ManifoldPoint, 2, u8>;

#[derive(Clone, Copy)]
struct ClipVertex {
    point: Vec2,
    features: Features,
}

impl ClipVertex {
    fn new(point: Vec2, shape_index: usize, is_edge_vertex: bool) -> Self {
        let features = Features::new(0, shape_index, is_edge_vertex);
        Self { point, features }
    }
}

/// The face to which the other outline is clipped.
struct ReferenceFace {
    ends: [Vec2; 2],
    indices: [usize; 2],
    normal: Vec2,
}

/// Recomputes the points. A point with the same features as before keeps its impulse.
#[inline(always)]
pub fn rebuild(manifold: &mut Manifold, edge: &Edge, shape: &Shape, frame: Frame) {
    let old_points = [0, 1].map(|index| {
        manifold
            .get(index)
            .map(|point| (point.features, point.impulse))
    });
    manifold.clear();
    collide(edge, shape, frame, |contact_point, features| {
        let impulse = match old_points {
            [Some((old_features, impulse)), _] | [_, Some((old_features, impulse))]
                if old_features == features =>
            {
                impulse
            }
            _ => ContactImpulse::default(),
        };
        append(
            manifold,
            ManifoldPoint {
                contact_point,
                impulse,
                features,
            },
        );
    });
}

#[inline(always)]
fn collide(
    edge: &Edge,
    shape: &Shape,
    frame: Frame,
    mut on_point: impl FnMut(ContactPoint, Features),
) {
    let [start, end] = edge.ends;
    let count = shape.vertices.len();
    let ground = if edge.normal.dot(frame.to_world(shape.centre) - start) >= 0.0 {
        ReferenceFace {
            ends: [start, end],
            indices: [0, 1],
            normal: edge.normal,
        }
    } else {
        ReferenceFace {
            ends: [end, start],
            indices: [1, 0],
            normal: -edge.normal,
        }
    };

    let mut vertices = [Vec2::ZERO; MAX_VERTICES];
    for (world_vertex, &vertex) in vertices.iter_mut().zip(shape.vertices) {
        *world_vertex = frame.to_world(vertex);
    }
    let vertices = &vertices[..count];
    let (_, edge_separation) = find_minimum(
        vertices
            .iter()
            .map(|&vertex| ground.normal.dot(vertex - start)),
    );
    if edge_separation > CONTACT_DISTANCE {
        return;
    }
    let normal = |face: usize| frame.rotation.apply(shape.normals[face]);
    let (face, depth) = find_minimum(vertices.iter().enumerate().map(|(face, &vertex)| {
        let normal = normal(face);
        Real::max(normal.dot(vertex - start), normal.dot(vertex - end))
    }));
    if -depth > CONTACT_DISTANCE {
        return;
    }

    // The edge is preferred by a margin, so that the choice does not oscillate.
    if -depth > 0.98 * edge_separation + 0.001 {
        let next = (face + 1) % count;
        let reference = ReferenceFace {
            ends: [vertices[face], vertices[next]],
            indices: [face, next],
            normal: normal(face),
        };
        let ends = [
            ClipVertex::new(start, face, true),
            ClipVertex::new(end, face, true),
        ];
        reference.clip(ends, |ClipVertex { point, features }| {
            let contact_point = ContactPoint {
                face_owner: -1.0,
                normal: shape.normals[face],
                anchor: shape.vertices[face],
                point,
            };
            on_point(contact_point, features.swap_roles());
        });
    } else {
        let (face, _) = find_minimum((0..count).map(|face| ground.normal.dot(normal(face))));
        let next = (face + 1) % count;
        let ends = [
            ClipVertex::new(vertices[face], face, false),
            ClipVertex::new(vertices[next], next, false),
        ];
        ground.clip(ends, |ClipVertex { point, features }| {
            let contact_point = ContactPoint {
                face_owner: 1.0,
                normal: ground.normal,
                anchor: ground.ends[0],
                point: frame.to_local(point),
            };
            on_point(contact_point, features);
        });
    }
}

impl ReferenceFace {
    /// Clips a segment to the width of this face, and calls `on_vertex` for each end within
    /// `CONTACT_DISTANCE`.
    #[inline(always)]
    fn clip(&self, ends: [ClipVertex; 2], mut on_vertex: impl FnMut(ClipVertex)) {
        let side = self.normal.perpendicular_cw();
        if let Some(ends) = self.clip_to_side(ends, side, 0)
            && let Some([first, second]) = self.clip_to_side(ends, -side, 1)
        {
            let is_in_contact =
                |end: ClipVertex| self.normal.dot(end.point - self.ends[0]) <= CONTACT_DISTANCE;
            if is_in_contact(first) {
                on_vertex(first);
            }
            if is_in_contact(second) {
                on_vertex(second);
            }
        }
    }

    /// The part of a segment that does not lie beyond this face's `corner`, towards `outward`.
    #[inline(always)]
    fn clip_to_side(
        &self,
        [a, b]: [ClipVertex; 2],
        outward: Vec2,
        corner: usize,
    ) -> Option<[ClipVertex; 2]> {
        let offset = outward.dot(self.ends[corner]);
        let (distance_a, distance_b) =
            (outward.dot(a.point) - offset, outward.dot(b.point) - offset);
        if distance_a <= 0.0 && distance_b <= 0.0 {
            return Some([a, b]);
        }
        (distance_a * distance_b < 0.0).then(|| {
            let crossing = ClipVertex {
                point: a.point + (b.point - a.point) * (distance_a / (distance_a - distance_b)),
                features: Features::new(self.indices[corner], a.features.shape_index(), true),
            };
            [if distance_a <= 0.0 { a } else { b }, crossing]
        })
    }
}
