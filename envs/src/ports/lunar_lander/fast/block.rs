//! Packs one vector of episodes into lanes, steps them, and unpacks them.

use heapless::Vec;

use super::MAX_POINTS;
use super::motion::{self, HullInput, Summary};
use super::table::{LaneLayout, MAX_LANES, Table};
use super::velocity::ContactConstraint;
use crate::ports::lunar_lander::engines::{Throttle, sample_dispersion};
use crate::ports::lunar_lander::episode::LanderEpisode;
use crate::ports::lunar_lander::physics::append;
use crate::ports::lunar_lander::physics::contact::{ContactJacobian, compute_block_matrix};
use crate::ports::lunar_lander::physics::shape::LEG_SHAPE;
use crate::ports::lunar_lander::physics::world::World;
use crate::{Real, Step};

/// An impact's iterations stop once they change the impulses by less than this.
const IMPACT_TOLERANCE: f32 = 1e-7;

/// An episode that waits for the solver.
pub struct PendingStep {
    pub index: usize,
    pub throttle: Throttle,
    /// The number of contact points per leg that it needs.
    pub point_count: usize,
}

/// The index of a pair, and of a point in its manifold.
type PointIndex = (u8, u8);

/// The buffers for one vector of episodes.
pub struct Block {
    /// The source of each lane's contact constraints.
    point_indices: [[Vec<PointIndex, MAX_POINTS, u8>; 2]; MAX_LANES],
    hull_input: Table<7>,
    bodies: Table<21>,
    joints: Table<10>,
    constraints: [[Table<10>; MAX_POINTS]; 2],
    frames: Table<12>,
    swept_bounds: Table<12>,
    summary: Table<12>,
}

impl Block {
    pub const EMPTY: Self = Self {
        point_indices: [const { [Vec::new(), Vec::new()] }; MAX_LANES],
        hull_input: Table::EMPTY,
        bodies: Table::EMPTY,
        joints: Table::EMPTY,
        constraints: [[Table::EMPTY; MAX_POINTS]; 2],
        frames: Table::EMPTY,
        swept_bounds: Table::EMPTY,
        summary: Table::EMPTY,
    };

    /// Completes the step of at most `V::LANES` episodes. Either all need no points, or none.
    #[inline(never)]
    pub fn step<V: Real>(
        &mut self,
        pending_steps: &[PendingStep],
        episodes: &mut [LanderEpisode],
        steps: &mut [Step],
    ) {
        let point_count = self.pack(pending_steps, episodes);
        V::vectorized(
            #[inline(always)]
            || self.advance::<V>(pending_steps.len(), point_count),
        );
        self.unpack(pending_steps, episodes, steps);
    }

    /// Returns the maximum `point_count` of `pending_steps`.
    fn pack(&mut self, pending_steps: &[PendingStep], episodes: &mut [LanderEpisode]) -> usize {
        let point_count = pending_steps
            .iter()
            .fold(0, |max_count, pending| pending.point_count.max(max_count));
        for (lane, pending) in (0..MAX_LANES).zip(pending_steps) {
            let episode = &mut episodes[pending.index];
            let [axial, lateral] = sample_dispersion(&mut episode.draws);
            let hull_input = HullInput {
                throttle: pending.throttle,
                dispersion: [axial as f32, lateral as f32],
                load: episode.next_wind_load(),
            };
            self.hull_input.set(lane, &hull_input);
            self.bodies.set(lane, &episode.world.bodies);
            self.joints.set(lane, &episode.world.joints);
            if point_count > 0 {
                self.pack_constraints(lane, &episode.world, point_count);
            }
        }
        point_count
    }

    /// Packs each leg's first `point_count` points, in the order in which they are solved.
    #[inline(always)]
    fn pack_constraints(&mut self, lane: usize, world: &World, point_count: usize) {
        let point_indices = &mut self.point_indices[lane];
        point_indices
            .iter_mut()
            .for_each(|point_indices| point_indices.clear());
        for (index, pair) in world.pairs.list.iter().enumerate().rev() {
            let usable_count = match &pair.manifold[..] {
                [] => continue,
                [first, second] => {
                    let frame = world.frames[usize::from(pair.body)];
                    let jacobians = [first, second].map(|point| {
                        ContactJacobian::new(point.contact_point, frame, frame.origin)
                    });
                    1 + usize::from(compute_block_matrix(&LEG_SHAPE, jacobians).is_some())
                }
                _ => 1,
            };
            let leg = usize::from(pair.body) - 1;
            for point in 0..usable_count.min(point_count - point_indices[leg].len()) {
                let constraint = ContactConstraint {
                    contact_point: pair.manifold[point].contact_point,
                    impulse: pair.manifold[point].impulse,
                    friction: pair.friction,
                };
                self.constraints[leg][point_indices[leg].len()].set(lane, &constraint);
                append(&mut point_indices[leg], (index as u8, point as u8));
            }
        }
        for (tables, point_indices) in self.constraints.iter_mut().zip(point_indices) {
            for unused in &mut tables[point_indices.len()..point_count] {
                unused.set(lane, &ContactConstraint::<f32>::zero());
            }
        }
    }

    #[inline(always)]
    fn advance<V: Real>(&mut self, lane_count: usize, point_count: usize) {
        let (mut bodies, mut joints) = (self.bodies.get::<V, _>(0), self.joints.get::<V, _>(0));
        let mut constraints = [Vec::new(), Vec::new()];
        for leg in 0..2 {
            for table in &self.constraints[leg][..point_count] {
                append(&mut constraints[leg], table.get::<V, _>(0));
            }
        }
        let active = V::select(
            V::from_fn(|lane| lane as f32).less(lane_count as f32),
            1.0,
            0.0,
        );
        let hull_input = self.hull_input.get::<V, _>(0);
        let outcome = motion::advance(
            &mut bodies,
            &mut joints,
            &mut constraints,
            hull_input,
            active,
        );
        self.bodies.set(0, &bodies);
        self.joints.set(0, &joints);
        self.frames.set(0, &outcome.frames);
        self.swept_bounds.set(0, &outcome.swept_bounds);
        self.summary.set(0, &outcome.summary);
        for leg in 0..2 {
            for point in 0..point_count {
                self.constraints[leg][point].set(0, &constraints[leg][point]);
            }
        }
    }

    fn unpack(
        &self,
        pending_steps: &[PendingStep],
        episodes: &mut [LanderEpisode],
        steps: &mut [Step],
    ) {
        for (lane, pending) in (0..MAX_LANES).zip(pending_steps) {
            let episode = &mut episodes[pending.index];
            let (world, summary) = (&mut episode.world, self.summary.get::<f32, Summary>(lane));
            world.asleep = summary.asleep > 0.0;
            if pending.point_count == 0
                && !world.asleep
                && world.pairs.is_ground_below(summary.bounds)
            {
                self.unpack_craft(lane, world);
                world.pairs.suspend_tracking();
            } else {
                if pending.point_count > 0 {
                    self.unpack_impulses(lane, world);
                }
                let (starts, mut swept_bounds) = (world.get_sweep_starts(), Default::default());
                self.swept_bounds.copy_to::<f32, _>(lane, &mut swept_bounds);
                self.unpack_craft(lane, world);
                world.solve_continuous(&starts, &swept_bounds, IMPACT_TOLERANCE);
            }
            // A sweep that moves the hull is a crash, whose reward does not depend on the
            // observation.
            steps[pending.index] = episode.finish_step(summary.observation, pending.throttle);
        }
    }

    #[inline(always)]
    fn unpack_craft(&self, lane: usize, world: &mut World) {
        self.bodies.copy_to(lane, &mut world.bodies);
        self.joints.copy_to(lane, &mut world.joints);
        self.frames.copy_to(lane, &mut world.frames);
    }

    #[inline(always)]
    fn unpack_impulses(&self, lane: usize, world: &mut World) {
        for (tables, point_indices) in self.constraints.iter().zip(&self.point_indices[lane]) {
            for (table, &(pair, point)) in tables.iter().zip(point_indices) {
                let manifold = &mut world.pairs.list[usize::from(pair)].manifold;
                manifold[usize::from(point)].impulse =
                    table.get::<f32, ContactConstraint>(lane).impulse;
            }
        }
    }
}
