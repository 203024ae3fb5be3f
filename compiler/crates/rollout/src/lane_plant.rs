//! What the fused kernel needs of a plant, and its implementation for [`Dynamics`].

use rayon::prelude::*;
use treeforge_envs::{Controls, Dynamics, MAX_OUTPUTS, Noise, Plant, Real, State};

use super::blocks::CHUNK_SIZE;
use super::lanes::{self, LaneWork, MAX_LANES, Row};

/// The initial states of consecutive episodes.
pub(super) struct Starts {
    /// One row an episode.
    pub states: Vec<f32>,
    /// Each episode's random stream.
    pub noise: Vec<Noise<f32>>,
}

/// A plant that steps on lanes. Its methods are inlined into the kernel, so those that return
/// constants cost nothing.
pub(super) trait LanePlant: Sync {
    type Stepper<R: Real>: LaneStepper<R>;

    fn input_count(&self) -> usize;
    /// Whether the control is the index of an action.
    fn has_actions(&self) -> bool;
    fn compute_starts(&self, first_seed: u64, episode_count: usize) -> Starts;
    /// Does `work` on the lanes that its stepper needs.
    fn run_on_lanes(work: impl LaneWork<Output = ()>);
    /// A stepper for one thread. It may append rows of its own to the initial state in `rows`.
    fn create_stepper<R: Real>(&self, rows: &mut Vec<Row>) -> Self::Stepper<R>;
}

pub(super) trait LaneStepper<R: Real> {
    /// The state during an interval, which may stay in CPU registers.
    type State;
    /// Storage for the controls of a step, which lives for one interval.
    type Action;

    /// Tells it that the lanes from `lane_count` on are idle, for the rest of its life.
    fn set_lane_count(&mut self, _lane_count: usize) {}
    fn load_state(&mut self, rows: &mut Vec<Row>) -> (Self::State, Self::Action);
    fn store_state(&mut self, state: Self::State, action: Self::Action, rows: &mut Vec<Row>);
    /// Writes the observation to `inputs`.
    fn sense(&self, state: &Self::State, inputs: &mut [R]);
    /// After a step, writes at least the signals that constraints read, each at its own index.
    fn sense_signals(&self, state: &Self::State, signals: &mut [R]);
    /// The controls in `action`: the action's index, or one value per output.
    fn get_controls(action: &mut Self::Action) -> &mut [R];
    fn advance(
        &mut self,
        state: &mut Self::State,
        controls: &[R],
        noise: &mut [Noise<f32>; MAX_LANES],
    ) -> LaneTransition<R>;
}

pub(super) struct LaneTransition<R> {
    pub reward: R,
    /// The bitmask of the lanes whose episodes the step has terminated or truncated.
    pub ended_lanes: u64,
    /// The bitmask of those that it has truncated, and not terminated.
    pub truncated_lanes: u64,
}

pub(super) struct DynamicsOnLanes<'a, D>(pub &'a D);

impl<D: Dynamics + Sync> LanePlant for DynamicsOnLanes<'_, D> {
    type Stepper<R: Real> = Self;

    #[inline(always)]
    fn input_count(&self) -> usize {
        const { D::SPEC.inputs.len() }
    }

    #[inline(always)]
    fn has_actions(&self) -> bool {
        const { matches!(D::SPEC.controls, Controls::Actions(_)) }
    }

    fn compute_starts(&self, first_seed: u64, episode_count: usize) -> Starts {
        let offsets = (0..episode_count).into_par_iter().with_min_len(CHUNK_SIZE);
        let episodes: Vec<_> = offsets
            .map(|offset| self.0.reset(first_seed + offset as u64))
            .collect();
        let states = episodes.iter().flat_map(|episode| episode.state.as_ref());
        Starts {
            states: states.copied().collect(),
            noise: episodes.iter().map(|episode| episode.noise).collect(),
        }
    }

    fn run_on_lanes(work: impl LaneWork<Output = ()>) {
        lanes::run(work);
    }

    fn create_stepper<R: Real>(&self, _: &mut Vec<Row>) -> Self {
        Self(self.0)
    }
}

impl<D: Dynamics, R: Real> LaneStepper<R> for DynamicsOnLanes<'_, D> {
    type State = D::State<R>;
    type Action = [R; MAX_OUTPUTS];

    #[inline(always)]
    fn load_state(&mut self, rows: &mut Vec<Row>) -> (Self::State, Self::Action) {
        let mut state = D::State::<R>::filled(R::from(0.0));
        let row_count = state.as_ref().len();
        load_rows(state.as_mut(), &rows[..row_count]);
        (state, [R::from(0.0); MAX_OUTPUTS])
    }

    #[inline(always)]
    fn store_state(&mut self, state: Self::State, _: Self::Action, rows: &mut Vec<Row>) {
        store_rows(state.as_ref(), &mut rows[..state.as_ref().len()]);
    }

    #[inline(always)]
    fn sense(&self, state: &Self::State, inputs: &mut [R]) {
        self.0.sense(state, inputs);
    }

    #[inline(always)]
    fn sense_signals(&self, state: &Self::State, signals: &mut [R]) {
        self.0.sense_signals(state, signals);
    }

    #[inline(always)]
    fn get_controls(action: &mut Self::Action) -> &mut [R] {
        &mut action[..const { D::SPEC.controls.width() }]
    }

    #[inline(always)]
    fn advance(
        &mut self,
        state: &mut Self::State,
        controls: &[R],
        streams: &mut [Noise<f32>; MAX_LANES],
    ) -> LaneTransition<R> {
        let mut noise = Noise::<R>::gather(|lane| streams[lane]);
        let transition = self.0.advance(state, controls, &mut noise);
        noise.scatter(|lane, stream| streams[lane] = stream);
        LaneTransition {
            reward: transition.reward,
            ended_lanes: R::to_bitmask(transition.ended),
            truncated_lanes: 0,
        }
    }
}

#[inline(always)]
pub(super) fn load_rows<R: Real>(values: &mut [R], rows: &[Row]) {
    for (value, row) in values.iter_mut().zip(rows) {
        *value = R::load(&row.0);
    }
}

#[inline(always)]
pub(super) fn store_rows<R: Real>(values: &[R], rows: &mut [Row]) {
    for (value, row) in values.iter().zip(rows) {
        value.store(&mut row.0);
    }
}
