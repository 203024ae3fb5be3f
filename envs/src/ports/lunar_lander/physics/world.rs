//! The scene, and the stages of its step.

use heapless::Vec;

use super::contact::Contact;
use super::continuous::{self, SweepStart};
use super::craft::{self, Body, HULL, Load, Pose, SHAPES, SOLVING_ORDER, Velocity};
use super::geometry::{Bounds, Frame, Rotation, Vec2, vec2};
use super::joint::{self, HINGES, Joint, JointConstraint};
use super::pairs::{MAX_CONTACTS, Pair, Pairs};
use super::terrain::{self, POINTS};
use super::{POSITION_ITERATIONS, VELOCITY_ITERATIONS, append, position};

// This field order keeps the data that a step in flight accesses in few cache lines.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct World {
    pub bodies: [Body; 3],
    pub joints: [Joint; 2],
    pub frames: [Frame; 3],
    /// Whether the hull has come to rest.
    pub asleep: bool,
    pub pairs: Pairs,
}

impl World {
    /// A craft at rest with its hull's `origin` above ground of these `heights`. The legs start
    /// away from their pivots and beyond their limits, which the first step corrects.
    pub fn new(heights: [f32; POINTS], origin: Vec2) -> Self {
        let leg = |index: usize| {
            let hinge = &HINGES[index];
            (vec2(origin.x - hinge.pivot.x, origin.y), hinge.reference)
        };
        let placements = [(origin, 0.0), leg(0), leg(1)];
        let frames = placements.map(|(origin, angle)| Frame {
            origin,
            rotation: Rotation::from_angle(angle),
        });
        let body = |index: usize| Body {
            pose: Pose {
                centre: frames[index].to_world(SHAPES[index].centre),
                angle: placements[index].1,
            },
            ..Body::default()
        };
        Self {
            bodies: [0, 1, 2].map(body),
            joints: Default::default(),
            frames,
            asleep: false,
            pairs: Pairs::new(terrain::build_edges(heights), frames),
        }
    }

    /// Advances by one step, with `load` on the hull.
    pub fn step(&mut self, load: Load, solve_velocities: fn(&mut Self)) {
        self.pairs.collide(&self.frames);
        joint::update_limit_states(&mut self.joints, &self.bodies);
        let starts = self.get_sweep_starts();
        craft::integrate_velocities(&mut self.bodies, load);
        solve_velocities(self);
        let can_sleep = craft::integrate_positions(&mut self.bodies);
        self.asleep = self.solve_positions() && can_sleep;
        let previous = core::mem::replace(&mut self.frames, craft::compute_frames(&self.bodies));
        self.solve_continuous(
            &starts,
            &craft::compute_swept_bounds(&previous, &self.frames),
            0.0,
        );
    }

    /// The bodies' current poses, as the start of a sweep.
    #[inline]
    pub fn get_sweep_starts(&self) -> [SweepStart; 3] {
        let start = |body: usize| SweepStart {
            pose: self.bodies[body].pose,
            frame: self.frames[body],
        };
        // `array::from_fn` would copy each start five times here.
        [start(0), start(1), start(2)]
    }

    /// Ends a step whose bodies have moved from `starts` within `swept_bounds`: finds new pairs,
    /// and corrects the motion that penetrated the ground. For `tolerance`, see
    /// [`continuous::resolve_impacts`].
    pub fn solve_continuous(
        &mut self,
        starts: &[SweepStart; 3],
        swept_bounds: &[Bounds; 3],
        tolerance: f32,
    ) {
        let old_pair_count = self.pairs.list.len();
        let mut moved = [false; 3];
        for (body, moved) in moved.iter_mut().enumerate() {
            let translation = self.frames[body].origin - starts[body].frame.origin;
            *moved = self
                .pairs
                .update_fat_bounds(body, swept_bounds[body], translation);
        }
        if moved != [false; 3] {
            self.pairs.find_new_pairs(moved);
        }
        let mut awake = [!self.asleep; 3];
        if self.asleep {
            for body in &mut self.bodies {
                (body.velocity, body.sleep_time) = (Velocity::default(), 0.0);
            }
            // A new pair wakes its body.
            for pair in &self.pairs.list[old_pair_count..] {
                awake[usize::from(pair.body)] = true;
            }
            self.asleep = !awake[HULL];
        }
        continuous::resolve_impacts(self, starts, swept_bounds, awake, tolerance);
    }

    /// Box2D's velocity solver.
    pub fn solve_velocities(&mut self) {
        let mut velocities = self.bodies.map(|body| body.velocity);
        let mut contacts: Vec<(usize, usize, Contact), { 3 * MAX_CONTACTS }> = Vec::new();
        for body in SOLVING_ORDER {
            let (frame, centre) = (self.frames[body], self.bodies[body].pose.centre);
            for index in self.pairs.find_touching_pairs(body) {
                let Pair {
                    manifold, friction, ..
                } = &self.pairs.list[index];
                let mut contact = Contact::new(manifold, *friction, SHAPES[body], frame, centre);
                contact.warm_start(manifold, &mut velocities[body]);
                append(&mut contacts, (body, index, contact));
            }
        }
        let arms = joint::compute_arms(&self.frames);
        let constraints = [0, 1].map(|leg| JointConstraint::new(&HINGES[leg], arms[leg]));
        let mut joints = self.joints;
        for leg in [1, 0] {
            let [hull, legs @ ..] = &mut velocities;
            joints[leg].warm_start(arms[leg], hull, &mut legs[leg]);
        }

        for _ in 0..VELOCITY_ITERATIONS {
            let [hull, first, second] = &mut velocities;
            constraints[1].solve(&mut joints[1], hull, second);
            constraints[0].solve(&mut joints[0], hull, first);
            for (body, _, contact) in &mut contacts {
                contact.solve(&mut velocities[*body]);
            }
        }

        for (_, index, contact) in &contacts {
            contact.store(&mut self.pairs.list[*index].manifold);
        }
        for (body, velocity) in self.bodies.iter_mut().zip(velocities) {
            body.velocity = velocity;
        }
        self.joints = joints;
    }

    /// Returns whether the iterations ended with all errors within tolerance.
    fn solve_positions(&mut self) -> bool {
        let contact_points = [0, 1, 2].map(|body| {
            self.pairs
                .collect_contact_points(self.pairs.find_touching_pairs(body))
        });
        let contact_points = contact_points
            .each_ref()
            .map(|contact_points| &contact_points[..]);
        let mut poses = self.bodies.map(|body| body.pose);
        let satisfied = (0..POSITION_ITERATIONS)
            .any(|_| position::run_iteration(&mut poses, contact_points, &self.joints));
        for (body, pose) in self.bodies.iter_mut().zip(poses) {
            body.pose = pose;
        }
        satisfied
    }
}
