//! The broad phase: pairs of a body and a nearby edge. Their age determines the order of solving
//! and of events.

use heapless::Vec;

use super::craft::{HULL, SHAPES};
use super::geometry::{Bounds, Frame, Vec2, vec2};
use super::manifold::{self, CONTACT_DISTANCE, ContactPoint, Manifold};
use super::shape::{HULL_SHAPE, LEG_SHAPE};
use super::terrain::{self, EDGES, Edge};
use super::{POLYGON_RADIUS, append};
use crate::Real;

/// Every body with every edge.
pub const MAX_PAIRS: usize = 3 * EDGES;
/// A body is narrower than an edge, so it touches at most two of the chain, and the floor.
pub const MAX_CONTACTS: usize = 3;

/// The distance that a body may move before its fat bounds are recomputed.
const BOUNDS_MARGIN: f32 = 0.1;

/// A body near an edge.
#[derive(Clone, Debug)]
pub struct Pair {
    pub body: u8,
    pub edge: u8,
    /// The coefficient of friction.
    pub friction: f32,
    pub manifold: Manifold,
}

/// The ground's edges, and the bodies near them or in contact with them.
// This field order keeps the data that a step in flight accesses in few cache lines.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Pairs {
    /// Each body's flag is set when any of its contacts begins, and cleared when any ends, even if
    /// another persists. The hull's stays set.
    pub contact_flags: [bool; 3],
    /// False from [`Pairs::suspend_tracking`] until a body's fat bounds are updated.
    pub is_tracking: bool,
    fat_bounds: [Bounds; 3],
    pub edges: [Edge; EDGES],
    /// Oldest first.
    pub list: Vec<Pair, MAX_PAIRS, u8>,
}

impl Pairs {
    /// For bodies that start at `frames`, far from the ground.
    pub fn new(edges: [Edge; EDGES], frames: [Frame; 3]) -> Self {
        Self {
            edges,
            fat_bounds: [0, 1, 2]
                .map(|body| SHAPES[body].bounds(frames[body]).expand(BOUNDS_MARGIN)),
            is_tracking: true,
            contact_flags: [false; 3],
            list: Vec::new(),
        }
    }

    /// Removes the pairs whose bounds no longer overlap, and rebuilds the others, newest first.
    pub fn collide(&mut self, frames: &[Frame; 3]) {
        for index in (0..self.list.len()).rev() {
            let Pair { body, edge, .. } = self.list[index];
            if self.do_bounds_overlap(body.into(), edge.into()) {
                self.rebuild(index, frames[usize::from(body)]);
            } else if !self.list.remove(index).manifold.is_empty() {
                self.update_contact_flag(body.into(), false);
            }
        }
    }

    /// Rebuilds a pair's manifold for its body at `frame`, and returns whether they touch.
    pub fn rebuild(&mut self, index: usize, frame: Frame) -> bool {
        let pair = &mut self.list[index];
        let (body, edge) = (pair.body.into(), &self.edges[usize::from(pair.edge)]);
        let was_touching = !pair.manifold.is_empty();
        // A call for each shape, so that its loops are unrolled.
        if body == HULL {
            manifold::rebuild(&mut pair.manifold, edge, &HULL_SHAPE, frame);
        } else {
            manifold::rebuild(&mut pair.manifold, edge, &LEG_SHAPE, frame);
        }
        let is_touching = !pair.manifold.is_empty();
        if is_touching != was_touching {
            self.update_contact_flag(body, is_touching);
        }
        is_touching
    }

    /// The indices of the pairs in which `body` touches, newest first.
    pub fn find_touching_pairs(&self, body: usize) -> impl Iterator<Item = usize> {
        (0..self.list.len()).rev().filter(move |&index| {
            let pair = &self.list[index];
            usize::from(pair.body) == body && !pair.manifold.is_empty()
        })
    }

    /// The points of the pairs with these `indices`, all of one body.
    pub fn collect_contact_points(
        &self,
        indices: impl Iterator<Item = usize>,
    ) -> Vec<ContactPoint, { 2 * MAX_CONTACTS }> {
        let points = indices.flat_map(|index| &self.list[index].manifold);
        points.map(|point| point.contact_point).collect()
    }

    /// Recomputes a body's fat bounds if they do not contain `swept_bounds`, and returns whether it
    /// did.
    #[inline(always)]
    pub fn update_fat_bounds(
        &mut self,
        body: usize,
        swept_bounds: Bounds,
        translation: Vec2,
    ) -> bool {
        if self.fat_bounds[body].contains(swept_bounds) {
            return false;
        }
        self.is_tracking = true;
        let Bounds { low, high } = swept_bounds.expand(BOUNDS_MARGIN);
        let Vec2 { x, y } = translation * 2.0;
        self.fat_bounds[body] = Bounds {
            low: low + vec2(Real::min(x, 0.0), Real::min(y, 0.0)),
            high: high + vec2(Real::max(x, 0.0), Real::max(y, 0.0)),
        };
        true
    }

    /// Adds the new pairs of the bodies whose fat bounds have `moved`.
    pub fn find_new_pairs(&mut self, moved: [bool; 3]) {
        let [hull, first, second] = self.fat_bounds;
        let combined = hull.union(first).union(second).expand(2.0 * BOUNDS_MARGIN);
        let chain =
            terrain::find_edge_index(combined.low.x)..terrain::find_edge_index(combined.high.x) + 1;
        for edge in [0].into_iter().chain(chain) {
            for body in (0..3).filter(|&body| moved[body]) {
                let is_same_pair = |pair: &Pair| (pair.body, pair.edge) == (body as u8, edge as u8);
                if self.do_bounds_overlap(body, edge) && !self.list.iter().any(is_same_pair) {
                    append(
                        &mut self.list,
                        Pair {
                            body: body as u8,
                            edge: edge as u8,
                            friction: libm::sqrtf(
                                self.edges[edge].friction * SHAPES[body].friction,
                            ),
                            manifold: Manifold::new(),
                        },
                    );
                }
            }
        }
    }

    /// Whether `bounds` lie more than `CONTACT_DISTANCE` above the ground.
    #[inline]
    pub fn is_ground_below(&self, bounds: Bounds) -> bool {
        let top = |x: f32| self.edges[terrain::find_edge_index(x)].bounds.high.y;
        // The craft is narrower than two edges, so the ends of these two cover all beneath it.
        let ground = Real::max(top(bounds.low.x), top(bounds.high.x));
        bounds.low.y > ground + CONTACT_DISTANCE
    }

    /// Removes all pairs, none of which may be in contact, until the fat bounds are next updated.
    #[inline]
    pub fn suspend_tracking(&mut self) {
        if self.is_tracking {
            self.list.clear();
            self.fat_bounds = Default::default();
            self.is_tracking = false;
        }
    }

    fn do_bounds_overlap(&self, body: usize, edge: usize) -> bool {
        let bounds = self.edges[edge].bounds;
        self.fat_bounds[body].overlaps(bounds.expand(POLYGON_RADIUS).expand(BOUNDS_MARGIN))
    }

    fn update_contact_flag(&mut self, body: usize, is_beginning: bool) {
        self.contact_flags[body] = is_beginning || body == HULL;
    }
}
