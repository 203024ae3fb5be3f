//! The part of a step that runs on lanes: from the engines to the new poses.

use heapless::Vec;

use super::velocity::{self, LegConstraints};
use super::{MAX_POINTS, airborne};
use crate::Real;
use crate::ports::lunar_lander::engines::Throttle;
use crate::ports::lunar_lander::episode::{Observation, observe_hull};
use crate::ports::lunar_lander::physics::craft::{self, Body, HULL, Load, Pose};
use crate::ports::lunar_lander::physics::geometry::{Bounds, Frame, Vec2};
use crate::ports::lunar_lander::physics::joint::{self, Joint};
use crate::ports::lunar_lander::physics::manifold::ContactPoint;
use crate::ports::lunar_lander::physics::{POSITION_ITERATIONS, append, position};
use crate::ports::lunar_lander::precision::Single;

/// The throttle and external load on the hull.
#[derive(Clone, Copy)]
pub struct HullInput<R = f32> {
    pub throttle: Throttle<R>,
    pub dispersion: [R; 2],
    pub load: Load<R>,
}

/// The results that the scalar part of the step needs.
pub struct Outcome<R> {
    pub frames: [Frame<R>; 3],
    /// The bounding box of each body at both ends of its motion.
    pub swept_bounds: [Bounds<R>; 3],
    pub summary: Summary<R>,
}

#[derive(Clone, Copy)]
pub struct Summary<R = f32> {
    pub observation: Observation<R>,
    /// The union of `Outcome::swept_bounds`.
    pub bounds: Bounds<R>,
    /// Above 0 if the craft has come to rest.
    pub asleep: R,
}

/// Mirrors `World::step`. Without `constraints`, every craft must satisfy
/// `airborne::would_converge`. Lanes that are not `active` may be left partly solved.
#[inline(always)]
pub fn advance<R: Real>(
    bodies: &mut [Body<R>; 3],
    joints: &mut [Joint<R>; 2],
    constraints: &mut LegConstraints<R>,
    hull_input: HullInput<R>,
    active: R,
) -> Outcome<R> {
    let starts = craft::compute_frames(bodies);
    let Frame { origin, rotation } = starts[HULL];
    let sin_cos = (rotation.sin, rotation.cos);
    (hull_input.throttle).fire_engines::<Single<R>>(
        &mut bodies[HULL],
        origin,
        sin_cos,
        hull_input.dispersion,
    );
    craft::integrate_velocities(bodies, hull_input.load);
    joint::update_limit_states(joints, bodies);
    if constraints[0].is_empty() {
        airborne::solve(bodies, joints, joint::compute_arms(&starts));
    } else {
        velocity::solve(bodies, joints, constraints, &starts);
    }
    let can_sleep = R::select(craft::integrate_positions(bodies), 1.0, 0.0);
    let unsatisfied = solve_positions(bodies, joints, constraints, active);

    let frames = craft::compute_frames(bodies);
    let swept_bounds = craft::compute_swept_bounds(&starts, &frames);
    let summary = Summary {
        observation: observe_hull::<Single<R>>(&bodies[HULL], frames[HULL].origin),
        bounds: swept_bounds[0]
            .union(swept_bounds[1])
            .union(swept_bounds[2]),
        asleep: can_sleep - unsatisfied,
    };
    Outcome {
        frames,
        swept_bounds,
        summary,
    }
}

/// Each lane stops after its own first iteration within tolerance. Returns 1 in the lanes that had
/// none.
#[inline(always)]
fn solve_positions<R: Real>(
    bodies: &mut [Body<R>; 3],
    joints: &[Joint<R>; 2],
    constraints: &LegConstraints<R>,
    active: R,
) -> R {
    let mut contact_points: [Vec<ContactPoint<R>, MAX_POINTS>; 2] = [Vec::new(), Vec::new()];
    for leg in 0..2 {
        for constraint in &constraints[leg] {
            append(&mut contact_points[leg], constraint.contact_point);
        }
    }
    // A number, since a mask that is live across a loop compiles to slow code.
    let mut unconverged = active;
    for _ in 0..POSITION_ITERATIONS {
        let mut poses = [bodies[0].pose, bodies[1].pose, bodies[2].pose];
        let satisfied = position::run_iteration(
            &mut poses,
            [&[], &contact_points[0], &contact_points[1]],
            joints,
        );
        let is_updated = unconverged.greater(0.0);
        for body in 0..3 {
            let Pose { centre, angle } = &mut bodies[body].pose;
            *centre = Vec2::select(is_updated, poses[body].centre, *centre);
            *angle = R::select(is_updated, poses[body].angle, *angle);
        }
        unconverged = R::select(satisfied, 0.0, unconverged);
        if !R::any(unconverged.greater(0.0)) {
            break;
        }
    }
    unconverged
}
