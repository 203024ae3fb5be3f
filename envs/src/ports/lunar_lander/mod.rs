//! `gymnasium/envs/box2d/lunar_lander.py`, with its own physics.

mod engines;
mod episode;
mod fast;
mod physics;
mod precision;
mod wind;

use core::f32::consts::TAU;

use engines::Throttle;
pub use episode::LanderEpisode;
use physics::world::World;

use crate::{Controls, Plant, Real, Signal, Spec, Step};

const INPUTS: &[Signal] = &[
    Signal::within("x", 2.5),
    Signal::within("y", 2.5),
    Signal::within("vx", 10.0),
    Signal::within("vy", 10.0),
    Signal::within("angle", TAU),
    Signal::within("omega", 10.0),
    Signal::new("left_leg", 0.0, 1.0),
    Signal::new("right_leg", 0.0, 1.0),
];
const ACTIONS: &[&str] = &["idle", "left", "main", "right"];
const OUTPUTS: &[Signal] = &[Signal::within("main", 1.0), Signal::within("side", 1.0)];

/// Land a craft between two flags, gently and on little fuel. Coming to rest earns 100, and a
/// crash costs 100.
///
/// [`Plant::step`] gives Gymnasium's observations and rewards bit for bit. [`Plant::step_many`]
/// is some fifty times faster, and differs from it without bias.
///
/// ```
/// use treeforge_envs::{Plant, ports::LunarLander};
///
/// let plant = LunarLander::DISCRETE;
/// let mut inputs = [0.0; 8];
/// plant.observe(&plant.reset(0), &mut inputs);
/// assert_eq!(inputs[..2], [0.0057061194, 1.3990337]);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct LunarLander {
    continuous: bool,
    has_wind: bool,
}

impl LunarLander {
    /// `LunarLander-v3`: at most one engine fires, at full power.
    pub const DISCRETE: Self = Self {
        continuous: false,
        has_wind: false,
    };

    /// `LunarLanderContinuous-v3`: the main engine fires while its output is above 0, and a side
    /// engine while the other output is beyond ±0.5.
    pub const CONTINUOUS: Self = Self {
        continuous: true,
        has_wind: false,
    };

    /// The same plant as Gymnasium's `enable_wind=True` makes it, with `-wind` after its name.
    #[must_use]
    pub const fn with_wind(self) -> Self {
        Self {
            has_wind: true,
            ..self
        }
    }
}

impl Plant for LunarLander {
    type Episode = LanderEpisode;

    fn spec(&self) -> Spec {
        Spec {
            name: match (self.continuous, self.has_wind) {
                (false, false) => "LunarLander-v3",
                (false, true) => "LunarLander-v3-wind",
                (true, false) => "LunarLanderContinuous-v3",
                (true, true) => "LunarLanderContinuous-v3-wind",
            },
            inputs: INPUTS,
            controls: if self.continuous {
                Controls::Outputs(OUTPUTS)
            } else {
                Controls::Actions(ACTIONS)
            },
            max_steps: 1000,
            step_nanos: if self.has_wind { 270.0 } else { 200.0 },
        }
    }

    fn reset(&self, seed: u64) -> LanderEpisode {
        LanderEpisode::new(seed, self.has_wind, World::solve_velocities)
    }

    fn reset_for_search(&self, seed: u64) -> LanderEpisode {
        LanderEpisode::new(seed, self.has_wind, fast::solve_airborne)
    }

    #[inline]
    fn observe(&self, episode: &LanderEpisode, inputs: &mut [f32]) {
        inputs.copy_from_slice(&episode.inputs);
    }

    fn step(&self, episode: &mut LanderEpisode, action: &[f32]) -> Step {
        episode.step(Throttle::new(action))
    }

    fn batch_size(&self) -> usize {
        512
    }

    fn step_many<R: Real>(
        &self,
        episodes: &mut [LanderEpisode],
        actions: &[f32],
        steps: &mut [Step],
    ) {
        let actions = actions.chunks_exact(self.spec().controls.width());
        fast::step_many::<R::Vector>(episodes, actions, steps);
    }
}
