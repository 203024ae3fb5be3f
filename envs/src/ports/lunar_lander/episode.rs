//! An episode of the lander: its terrain, observations and rewards.

use super::engines::{Throttle, sample_dispersion};
use super::physics::craft::{Body, HULL, Load};
use super::physics::geometry::{Vec2, vec2};
use super::physics::world::World;
use super::precision::{Precision, Upstream};
use super::wind::Wind;
use crate::{Draws, Real, Step};

const WIDTH: f64 = 20.0;
const HEIGHT: f64 = 400.0 / 30.0;
const PAD_HEIGHT: f64 = HEIGHT / 4.0;
const LEG_OFFSET: f64 = 0.6;
const STEPS_PER_SECOND: f64 = 50.0;
const MAX_START_FORCE: f64 = 1000.0;

/// The six inputs that describe the hull, and their part of the shaping potential.
#[derive(Clone, Copy)]
pub struct Observation<W> {
    pub inputs: [W; 6],
    pub shaping: W,
}

/// Computes the observation of a `hull` that has this `origin`.
#[inline(always)]
pub fn observe_hull<P: Precision>(
    hull: &Body<P::Real>,
    origin: Vec2<P::Real>,
) -> Observation<P::Wide> {
    let (constant, Body { pose, velocity, .. }) = (P::constant, hull);
    let x = (P::widen(origin.x) - constant(WIDTH / 2.0)) / constant(WIDTH / 2.0);
    let y = (P::widen(origin.y) - constant(PAD_HEIGHT + LEG_OFFSET)) / constant(HEIGHT / 2.0);
    let vx = P::widen(velocity.linear.x) * constant(WIDTH / 2.0) / constant(STEPS_PER_SECOND);
    let vy = P::widen(velocity.linear.y) * constant(HEIGHT / 2.0) / constant(STEPS_PER_SECOND);
    let omega = constant(20.0) * P::widen(velocity.angular) / constant(STEPS_PER_SECOND);
    Observation {
        inputs: [x, y, vx, vy, P::widen(pose.angle), omega],
        shaping: constant(-100.0) * P::sqrt(x * x + y * y)
            - constant(100.0) * P::sqrt(vx * vx + vy * vy)
            - constant(100.0) * P::widen(pose.angle.abs()),
    }
}

/// An episode of [`LunarLander`](super::LunarLander).
// This field order keeps the data that a step in flight accesses in few cache lines.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct LanderEpisode {
    pub(super) draws: Draws,
    pub(super) inputs: [f32; 8],
    /// The potential whose increase is the reward.
    shaping: f64,
    wind: Option<Wind>,
    pub(super) world: World,
}

impl LanderEpisode {
    /// Samples the terrain and an initial force, and runs one step with the engines off.
    pub(super) fn new(seed: u64, has_wind: bool, solve_velocities: fn(&mut World)) -> Self {
        let mut draws = Draws::new(seed);
        let mut raw_heights: [f64; 12] = core::array::from_fn(|_| draws.uniform(0.0, HEIGHT / 2.0));
        raw_heights[3..8].fill(PAD_HEIGHT);
        let heights = core::array::from_fn(|index| {
            let previous = raw_heights[(index + raw_heights.len() - 1) % raw_heights.len()];
            (0.33 * (previous + raw_heights[index] + raw_heights[index + 1])) as f32
        });
        let mut sample_force = || draws.uniform(-MAX_START_FORCE, MAX_START_FORCE) as f32;
        let initial_force = vec2(sample_force(), sample_force());
        let mut episode = Self {
            inputs: [0.0; 8],
            shaping: 0.0,
            wind: has_wind.then(|| Wind::new(&mut draws)),
            draws,
            world: World::new(heights, vec2((WIDTH / 2.0) as f32, HEIGHT as f32)),
        };
        sample_dispersion(&mut episode.draws);
        let mut load = episode.next_wind_load();
        load.force = load.force + initial_force;
        episode.world.step(load, solve_velocities);
        episode.finish_step(episode.observe_hull(), Throttle::OFF);
        episode
    }

    pub(super) fn step(&mut self, throttle: Throttle) -> Step {
        let (hull, origin) = (&mut self.world.bodies[HULL], self.world.frames[HULL].origin);
        let sin_cos = libm::sincos(hull.pose.angle.into());
        throttle.fire_engines::<Upstream>(
            hull,
            origin,
            sin_cos,
            sample_dispersion(&mut self.draws),
        );
        let load = self.next_wind_load();
        self.world.step(load, World::solve_velocities);
        self.finish_step(self.observe_hull(), throttle)
    }

    /// The wind's load in the next step. The wind pauses while a leg is in contact.
    #[inline]
    pub(super) fn next_wind_load(&mut self) -> Load {
        match (&mut self.wind, self.world.pairs.contact_flags) {
            (Some(wind), [_, false, false]) => wind.next_load(),
            _ => Load::default(),
        }
    }

    pub(super) fn observe_hull(&self) -> Observation<f64> {
        observe_hull::<Upstream>(&self.world.bodies[HULL], self.world.frames[HULL].origin)
    }

    /// Stores the `observation` after a step at `throttle`, and returns that step's result.
    #[inline(always)]
    pub(super) fn finish_step<W: Copy + Into<f64>>(
        &mut self,
        observation: Observation<W>,
        throttle: Throttle,
    ) -> Step {
        let [crashed, left_leg, right_leg] = self.world.pairs.contact_flags;
        let [x, y, vx, vy, angle, omega] = observation.inputs.map(|input| input.into() as f32);
        self.inputs = [
            x,
            y,
            vx,
            vy,
            angle,
            omega,
            left_leg.into(),
            right_leg.into(),
        ];
        let shaping =
            observation.shaping.into() + 10.0 * f64::from(left_leg) + 10.0 * f64::from(right_leg);
        let shaping_change = shaping - core::mem::replace(&mut self.shaping, shaping);
        let (reward, ended) = if self.world.asleep {
            (100.0, true)
        } else if crashed || observation.inputs[0].into().abs() >= 1.0 {
            (-100.0, true)
        } else {
            (throttle.subtract_fuel_cost(shaping_change), false)
        };
        Step { reward, ended }
    }
}
