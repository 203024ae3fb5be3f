//! A rigid-body solver for one scene: a hull on two sprung legs, above a chain of edges.
//!
//! It computes what Box2D 2.3 (Erin Catto, zlib licence) computes for that scene, bit for bit.
//! So the order of operations matters everywhere: regrouping a sum changes episodes.

pub(super) mod contact;
pub(super) mod continuous;
pub(super) mod craft;
mod distance;
pub(super) mod geometry;
mod impact;
pub(super) mod joint;
pub(super) mod manifold;
mod pairs;
pub(super) mod position;
pub(super) mod shape;
pub(super) mod terrain;
mod trigonometry;
pub(super) mod world;

use core::f32::consts::PI;

use heapless::{LenType, Vec};

/// Seconds in a step.
pub(super) const TIME_STEP: f32 = 0.02;
/// Iterations of the velocity solver per step. They are too few to converge under load, which makes
/// the legs compliant, so their number is part of the physics.
pub(super) const VELOCITY_ITERATIONS: u32 = 180;
/// The maximum number of iterations of the position solver per step.
pub(super) const POSITION_ITERATIONS: u32 = 60;
/// The overlap, in metres, that is not corrected.
const LINEAR_SLOP: f32 = 0.005;
/// The violation of a joint's limit, in radians, that is not corrected.
const ANGULAR_SLOP: f32 = 2.0 / 180.0 * PI;
/// The margin around every shape, in metres.
const POLYGON_RADIUS: f32 = 2.0 * LINEAR_SLOP;

/// Appends `item` to a list whose capacity is an upper bound for this scene.
#[inline(always)]
pub(super) fn append<T, const N: usize, L: LenType>(list: &mut Vec<T, N, L>, item: T) {
    assert!(
        list.push(item).is_ok(),
        "a fixed-capacity list of the lander is full"
    );
}
