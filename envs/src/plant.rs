//! The `Plant` trait, and the specification that every plant declares.

use crate::Real;

/// A named number that a policy reads or sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Signal {
    /// Its name in a `.policy` file.
    pub name: &'static str,
    /// Its minimum; may be infinite for an input.
    pub low: f32,
    /// Its maximum; may be infinite for an input.
    pub high: f32,
}

impl Signal {
    /// A signal with the range from `low` to `high`.
    pub const fn new(name: &'static str, low: f32, high: f32) -> Self {
        Self { name, low, high }
    }

    /// A signal with the range from `-bound` to `bound`.
    pub const fn within(name: &'static str, bound: f32) -> Self {
        Self::new(name, -bound, bound)
    }

    /// An input with no known bounds.
    pub const fn unbounded(name: &'static str) -> Self {
        Self::within(name, f32::INFINITY)
    }
}

/// What a policy chooses at each step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controls {
    /// One of these actions. A step receives its index, as the only number.
    Actions(&'static [&'static str]),
    /// A value for each of these outputs.
    Outputs(&'static [Signal]),
}

impl Controls {
    /// How many numbers a step receives.
    pub const fn width(&self) -> usize {
        match self {
            Self::Actions(_) => 1,
            Self::Outputs(outputs) => outputs.len(),
        }
    }
}

/// The description of a plant that the search uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    /// The name that the command line and a policy's `env` line use.
    pub name: &'static str,
    /// The policy's inputs, in order.
    pub inputs: &'static [Signal],
    /// The policy's actions or outputs.
    pub controls: Controls,
    /// The number of steps after which an episode is truncated.
    pub max_steps: u32,
    /// The approximate CPU time of one step in the search, in nanoseconds. The default budget is
    /// derived from this value and not from a clock, so that a seed gives the same tree on every
    /// machine.
    pub step_nanos: f32,
}

/// The result of one step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    /// The step's contribution to the return, which the search maximizes.
    pub reward: f64,
    /// Whether the episode has terminated. The caller applies the step limit.
    pub ended: bool,
}

/// A simulator that runs one episode at a time. All of its randomness must derive from the seed.
pub trait Plant {
    /// All state that changes during an episode, observed or not.
    type Episode;

    /// The plant's name, inputs, controls and limits.
    fn spec(&self) -> Spec;

    /// Starts the episode for `seed`.
    fn reset(&self, seed: u64) -> Self::Episode;

    /// Writes the observation to `inputs`, one number per input.
    fn observe(&self, episode: &Self::Episode, inputs: &mut [f32]);

    /// Advances by one step. `action` holds the action's index, or one value per output.
    fn step(&self, episode: &mut Self::Episode, action: &[f32]) -> Step;

    /// The names of the values, other than inputs and controls, that a constraint may read.
    fn signal_names(&self) -> &[&str] {
        &[]
    }

    /// Writes one number per name in [`signal_names`](Plant::signal_names) to `signals`. It is
    /// called after each step. A number that it does not write is NaN, which violates a constraint.
    fn observe_signals(&self, _episode: &Self::Episode, _signals: &mut [f32]) {}

    /// The variant of [`reset`](Plant::reset) that the search calls, which may trade precision in
    /// the last bits for speed.
    fn reset_for_search(&self, seed: u64) -> Self::Episode {
        self.reset(seed)
    }

    /// The preferred number of episodes per call of [`step_many`](Plant::step_many).
    fn batch_size(&self) -> usize {
        1
    }

    /// The variant of [`step`](Plant::step) that the search calls: advances every episode, with one
    /// row of `actions` each. A plant may override it to use the lanes `R` and to trade precision
    /// in the last bits for speed. An episode's result must not depend on `R::LANES` or on the
    /// other episodes.
    fn step_many<R: Real>(
        &self,
        episodes: &mut [Self::Episode],
        actions: &[f32],
        steps: &mut [Step],
    ) {
        let rows = actions.chunks_exact(self.spec().controls.width());
        for ((episode, action), step) in episodes.iter_mut().zip(rows).zip(steps) {
            *step = self.step(episode, action);
        }
    }
}
