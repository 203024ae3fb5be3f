//! Continuous collision: a body that would penetrate the ground within a step is stopped at its
//! time of impact.

use heapless::Vec;

use super::contact::Contact;
use super::craft::{HULL, Pose, SHAPES};
use super::geometry::{Bounds, Frame};
use super::impact::{compute_clearance, compute_time_of_impact, is_provably_separated};
use super::pairs::{MAX_CONTACTS, MAX_PAIRS, Pair};
use super::position::{CorrectionConfig, solve_contact_positions};
use super::shape::{HULL_SHAPE, LEG_SHAPE};
use super::world::World;
use super::{LINEAR_SLOP, POLYGON_RADIUS, TIME_STEP, VELOCITY_ITERATIONS, append};

const MAX_IMPACTS_PER_PAIR: u8 = 9;
const POSITION_ITERATIONS: u32 = 20;
const IMPACT_CORRECTION: CorrectionConfig = CorrectionConfig {
    rate: 0.75,
    tolerance: 1.5 * LINEAR_SLOP,
};

/// The start of a body's sweep through the rest of the step.
#[derive(Clone, Copy)]
pub struct SweepStart {
    pub pose: Pose,
    pub frame: Frame,
}

/// The cached state of a pair in this step.
#[derive(Clone, Copy, Default)]
struct PairState {
    /// The time of impact as a fraction of the step, or 1.
    time: Option<f32>,
    impact_count: u8,
    /// An impact was predicted, but the manifold was empty.
    is_disabled: bool,
}

struct ImpactSolver<'a> {
    world: &'a mut World,
    starts: [SweepStart; 3],
    /// The fraction of the step at which each body's sweep starts.
    start_times: [f32; 3],
    /// The ground is static, but its start time advances those of the bodies.
    ground_time: f32,
    pair_states: [PairState; MAX_PAIRS],
    tolerance: f32,
}

/// Repeats the motion of the `awake` bodies from `starts` to their poses, one impact at a time.
/// Each body's motion lies within its `swept_bounds`. An impact's iterations stop once the impulses
/// change by at most `tolerance`; 0 changes no result.
pub fn resolve_impacts(
    world: &mut World,
    starts: &[SweepStart; 3],
    swept_bounds: &[Bounds; 3],
    awake: [bool; 3],
    tolerance: f32,
) {
    let is_clear = |pair: &Pair| {
        let (body, edge) = (
            usize::from(pair.body),
            &world.pairs.edges[usize::from(pair.edge)],
        );
        let rotation_angle = world.bodies[body].pose.angle - starts[body].pose.angle;
        !swept_bounds[body]
            .expand(compute_clearance(rotation_angle) - POLYGON_RADIUS)
            .overlaps(edge.bounds)
            || is_pair_separated(world, starts, pair)
    };
    if world.pairs.list.iter().all(is_clear) {
        return;
    }
    let mut solver = ImpactSolver {
        world,
        starts: *starts,
        start_times: [0.0; 3],
        ground_time: 0.0,
        pair_states: [PairState::default(); MAX_PAIRS],
        tolerance,
    };
    while let Some((pair, time)) = solver.find_next_impact(awake) {
        solver.handle_impact(pair, time);
    }
}

fn is_pair_separated(world: &World, starts: &[SweepStart; 3], pair: &Pair) -> bool {
    let (body, edge) = (usize::from(pair.body), usize::from(pair.edge));
    let frames = [starts[body].frame, world.frames[body]];
    let rotation_angle = world.bodies[body].pose.angle - starts[body].pose.angle;
    // A call for each shape, so that its loops are unrolled.
    if body == HULL {
        is_provably_separated(
            &world.pairs.edges[edge],
            &HULL_SHAPE,
            frames,
            rotation_angle,
        )
    } else {
        is_provably_separated(&world.pairs.edges[edge], &LEG_SHAPE, frames, rotation_angle)
    }
}

impl ImpactSolver<'_> {
    /// The index of the pair with the earliest impact, and its time.
    fn find_next_impact(&mut self, awake: [bool; 3]) -> Option<(usize, f32)> {
        let mut first = (0, 1.0);
        for index in (0..self.world.pairs.list.len()).rev() {
            let (state, body) = (self.pair_states[index], self.get_body_index(index));
            if state.is_disabled || state.impact_count >= MAX_IMPACTS_PER_PAIR || !awake[body] {
                continue;
            }
            let time = state
                .time
                .unwrap_or_else(|| self.compute_impact_time(index));
            self.pair_states[index].time = Some(time);
            if time < first.1 {
                first = (index, time);
            }
        }
        (first.1 <= 1.0 - 10.0 * f32::EPSILON).then_some(first)
    }

    fn compute_impact_time(&mut self, index: usize) -> f32 {
        let body = self.get_body_index(index);
        if self.start_times[body] < self.ground_time {
            self.advance(body, self.ground_time);
        }
        let start_time = self.start_times[body];
        self.ground_time = start_time;
        let pair = &self.world.pairs.list[index];
        if is_pair_separated(self.world, &self.starts, pair) {
            return 1.0;
        }
        let edge = &self.world.pairs.edges[usize::from(pair.edge)];
        let (start, end) = (self.starts[body].pose, self.world.bodies[body].pose);
        compute_time_of_impact(edge, SHAPES[body], start, end).map_or(1.0, |fraction| {
            (start_time + (1.0 - start_time) * fraction).min(1.0)
        })
    }

    /// Advances the start of a body's sweep to `time`.
    fn advance(&mut self, body: usize, time: f32) {
        let fraction = (time - self.start_times[body]) / (1.0 - self.start_times[body]);
        let end = self.world.bodies[body].pose;
        self.set_start(body, self.starts[body].pose.interpolate(end, fraction));
        self.start_times[body] = time;
    }

    fn set_start(&mut self, body: usize, pose: Pose) {
        let frame = pose.to_frame(SHAPES[body]);
        self.starts[body] = SweepStart { pose, frame };
    }

    /// Moves a pair's body to the `time` of its impact, solves the impact, and integrates the rest
    /// of the step.
    fn handle_impact(&mut self, index: usize, time: f32) {
        let body = self.get_body_index(index);
        let previous = (self.starts[body], self.start_times[body]);
        self.advance(body, time);
        let frame = self.starts[body].frame;
        self.pair_states[index].time = None;
        self.pair_states[index].impact_count += 1;
        if !self.world.pairs.rebuild(index, frame) {
            self.pair_states[index].is_disabled = true;
            (self.starts[body], self.start_times[body]) = previous;
            return;
        }
        self.ground_time = time;

        let mut touching: Vec<usize, MAX_CONTACTS> = [index].into();
        for other in (0..self.world.pairs.list.len()).rev() {
            if other != index && self.get_body_index(other) == body {
                self.pair_states[other].time = None;
                self.pair_states[other].is_disabled = false;
                if self.world.pairs.rebuild(other, frame) {
                    append(&mut touching, other);
                }
            }
        }
        self.solve_impact(body, &touching);

        let world = &mut *self.world;
        world.bodies[body].pose = self.starts[body].pose;
        world.bodies[body].integrate_position((1.0 - time) * TIME_STEP);
        world.frames[body] = world.bodies[body].pose.to_frame(SHAPES[body]);
        let (from, to) = (self.starts[body].frame, world.frames[body]);
        if world.pairs.update_fat_bounds(
            body,
            SHAPES[body].compute_swept_bounds(from, to),
            to.origin - from.origin,
        ) {
            world
                .pairs
                .find_new_pairs([0, 1, 2].map(|other| other == body));
        }
    }

    /// Solves one body against the ground, without its hinges.
    fn solve_impact(&mut self, body: usize, touching: &[usize]) {
        let (shape, mut pose) = (SHAPES[body], self.starts[body].pose);
        let contact_points = self
            .world
            .pairs
            .collect_contact_points(touching.iter().copied());
        (0..POSITION_ITERATIONS)
            .any(|_| solve_contact_positions(&mut pose, shape, &contact_points, IMPACT_CORRECTION));
        self.set_start(body, pose);

        let (pairs, frame) = (&self.world.pairs, self.starts[body].frame);
        let contact = |&index: &usize| {
            let Pair {
                manifold, friction, ..
            } = &pairs.list[index];
            Contact::new(manifold, *friction, shape, frame, pose.centre)
        };
        let mut contacts: Vec<Contact, MAX_CONTACTS> = touching.iter().map(contact).collect();
        let velocity = &mut self.world.bodies[body].velocity;
        for _ in 0..VELOCITY_ITERATIONS {
            let changes = contacts.iter_mut().map(|contact| contact.solve(velocity));
            if changes.sum::<f32>() <= self.tolerance {
                break;
            }
        }
    }

    fn get_body_index(&self, index: usize) -> usize {
        self.world.pairs.list[index].body.into()
    }
}
