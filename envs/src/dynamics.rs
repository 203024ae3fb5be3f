//! Plants defined by a few equations, written once for SIMD lanes and for a device.

use crate::{Draws, Noise, Plant, Real, Spec, Step};

/// The maximum number of outputs of a [`Dynamics`].
pub const MAX_OUTPUTS: usize = 8;

/// The result of one step of [`Dynamics`].
pub struct Transition<R: Real> {
    /// The step's contribution to the return.
    pub reward: R,
    /// Whether the episode has terminated.
    pub ended: R::Mask,
}

/// A fixed number of values: `[R; N]`.
pub trait State<R>: Copy + Send + Sync + AsRef<[R]> + AsMut<[R]> {
    /// A state with `value` at every index.
    fn filled(value: R) -> Self;
}

impl<R: Real, const N: usize> State<R> for [R; N] {
    #[inline(always)]
    fn filled(value: R) -> Self {
        [value; N]
    }
}

/// A plant whose state is a fixed number of `f32`, with at most eight outputs. Every such plant is
/// also a [`Plant`].
///
/// Mark [`sense`](Dynamics::sense), [`advance`](Dynamics::advance) and what they call
/// `#[inline(always)]`: without it the results are the same, but lanes run many times slower.
pub trait Dynamics {
    /// The plant's name, inputs, controls and limits.
    const SPEC: Spec;

    /// The names of the values, other than inputs and controls, that a constraint may read.
    const SIGNAL_NAMES: &'static [&'static str] = &[];

    /// `[R; N]`: the state, with any parameter that differs between episodes.
    type State<R: Real>: State<R>;

    /// The state in which an episode starts.
    fn start(&self, draws: &mut Draws) -> Self::State<f32>;

    /// Writes the observation to `inputs`, one number per input.
    fn sense<R: Real>(&self, state: &Self::State<R>, inputs: &mut [R]);

    /// Advances by one step. `action` holds the action's index, or one value per output.
    fn advance<R: Real>(
        &self,
        state: &mut Self::State<R>,
        action: &[R],
        noise: &mut Noise<R>,
    ) -> Transition<R>;

    /// Writes one number per name in [`SIGNAL_NAMES`](Dynamics::SIGNAL_NAMES) to `signals`. It is
    /// called after each step. A number that it does not write is NaN, which violates a constraint.
    #[inline(always)]
    fn sense_signals<R: Real>(&self, _state: &Self::State<R>, _signals: &mut [R]) {}
}

/// An episode of some [`Dynamics`].
pub struct DynamicsEpisode<D: Dynamics> {
    /// The plant's current state.
    pub state: D::State<f32>,
    /// The RNG for the remaining steps.
    pub noise: Noise<f32>,
}

impl<D: Dynamics> DynamicsEpisode<D> {
    /// Packs 1 to `R::LANES` episodes into lanes. Unused lanes repeat the last episode.
    #[inline(always)]
    pub fn gather<R: Real>(episodes: &[Self]) -> (D::State<R>, Noise<R>) {
        let mut state = D::State::<R>::filled(R::from(0.0));
        let last = episodes.len() - 1;
        for (index, value) in state.as_mut().iter_mut().enumerate() {
            *value = R::from_fn(|lane| episodes[lane.min(last)].state.as_ref()[index]);
        }
        (state, Noise::gather(|lane| episodes[lane.min(last)].noise))
    }
}

impl<D: Dynamics> Plant for D {
    type Episode = DynamicsEpisode<D>;

    fn spec(&self) -> Spec {
        D::SPEC
    }

    fn reset(&self, seed: u64) -> Self::Episode {
        let mut draws = Draws::new(seed);
        let state = self.start(&mut draws);
        let noise = Noise::new(draws.bits());
        DynamicsEpisode { state, noise }
    }

    #[inline]
    fn observe(&self, episode: &Self::Episode, inputs: &mut [f32]) {
        self.sense(&episode.state, inputs);
    }

    #[inline]
    fn step(&self, episode: &mut Self::Episode, action: &[f32]) -> Step {
        let Transition { reward, ended } =
            self.advance(&mut episode.state, action, &mut episode.noise);
        let reward = reward.into();
        Step { reward, ended }
    }

    fn signal_names(&self) -> &[&str] {
        D::SIGNAL_NAMES
    }

    #[inline]
    fn observe_signals(&self, episode: &Self::Episode, signals: &mut [f32]) {
        self.sense_signals(&episode.state, signals);
    }

    fn batch_size(&self) -> usize {
        64
    }

    fn step_many<R: Real>(
        &self,
        episodes: &mut [Self::Episode],
        actions: &[f32],
        steps: &mut [Step],
    ) {
        let width = const {
            assert!(D::SPEC.controls.width() <= MAX_OUTPUTS, "too many outputs");
            D::SPEC.controls.width()
        };
        let full_count = episodes.len() - episodes.len() % R::LANES;
        for first in (0..full_count).step_by(R::LANES) {
            let (episodes, actions) = (&mut episodes[first..], &actions[first * width..]);
            R::vectorized(
                #[inline(always)]
                || {
                    step_block::<D, R>(
                        self,
                        &mut episodes[..R::LANES],
                        actions,
                        &mut steps[first..],
                    )
                },
            );
        }
        // Single vectors take the remainder, so that few lanes are unused.
        for first in (full_count..episodes.len()).step_by(R::Vector::LANES) {
            let (episodes, actions) = (&mut episodes[first..], &actions[first * width..]);
            R::vectorized(
                #[inline(always)]
                || step_block::<D, R::Vector>(self, episodes, actions, &mut steps[first..]),
            );
        }
    }
}

/// Steps the first `R::LANES` of `episodes` together. Unused lanes repeat the last episode, so they
/// can write its result again without a branch.
#[inline(always)]
fn step_block<D: Dynamics, R: Real>(
    dynamics: &D,
    episodes: &mut [DynamicsEpisode<D>],
    actions: &[f32],
    steps: &mut [Step],
) {
    let width = D::SPEC.controls.width();
    let count = episodes.len().min(R::LANES);
    let (episodes, steps) = (&mut episodes[..count], &mut steps[..count]);
    let (actions, last) = (&actions[..count * width], count - 1);
    let (mut state, mut noise) = DynamicsEpisode::gather::<R>(episodes);
    let mut action = [R::from(0.0); MAX_OUTPUTS];
    for (index, value) in action[..width].iter_mut().enumerate() {
        *value = R::from_fn(|lane| actions[lane.min(last) * width + index]);
    }

    let transition = dynamics.advance(&mut state, &action[..width], &mut noise);

    let mut values = [0.0; 64];
    for (index, value) in state.as_ref().iter().enumerate() {
        value.store(&mut values);
        for (lane, &value) in values[..R::LANES].iter().enumerate() {
            episodes[lane.min(last)].state.as_mut()[index] = value;
        }
    }
    noise.scatter(|lane, stream| episodes[lane.min(last)].noise = stream);
    transition.reward.store(&mut values);
    let terminated_lanes = R::to_bitmask(transition.ended);
    for (lane, &reward) in values[..R::LANES].iter().enumerate() {
        steps[lane.min(last)] = Step {
            reward: reward.into(),
            ended: terminated_lanes >> lane & 1 == 1,
        };
    }
}
