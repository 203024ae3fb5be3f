//! What a planner needs to know about a problem.

use rand_xoshiro::Xoshiro256Plus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

/// A partially observable problem, as a simulator.
///
/// ```
/// use treeforge_rules::planner::{Model, Random, Settings, Transition, plan};
///
/// /// A part is sound or cracked. A condition costs 1 and is right nine times in ten.
/// struct Inspection;
///
/// impl Model for Inspection {
///     type State = bool;
///     const NAME: &str = "Inspection";
///     const ACTIONS: &[&str] = &["test", "ship", "scrap"];
///     const OBSERVATIONS: usize = 2;
///     const BELIEF: &[&str] = &["p_sound", "p_cracked"];
///     const REWARD_RANGE: f32 = 60.0;
///
///     fn start(&self, random: &mut Random) -> bool {
///         random.chance(0.5)
///     }
///
///     fn step(&self, cracked: &mut bool, action: usize, random: &mut Random) -> Transition {
///         let reward = [-1.0, if *cracked { -50.0 } else { 10.0 }, -20.0][action];
///         let observation = usize::from(*cracked == random.chance(0.9));
///         Transition { reward, observation, ended: action != 0 }
///     }
///
///     fn belief_column(&self, cracked: &bool) -> usize {
///         usize::from(*cracked)
///     }
/// }
///
/// let settings = Settings { runs: 50, simulations: 2000, ..Settings::default() };
/// let summary = plan(&Inspection, &settings, &mut std::io::sink(), "nowhere".as_ref(), &|| {})?;
/// assert!(summary.mean > -20.0);
/// # Ok::<(), treeforge_policy::Error>(())
/// ```
pub trait Model: Sync {
    /// The full state, hidden variables included. It is copied often, so keep it small.
    type State: Clone + Send;

    /// For messages.
    const NAME: &str;
    /// 1 to 32 names. The first is the safe one, which a shield allows when it allows no other.
    const ACTIONS: &[&str];
    /// The number of observations. Its product with the action count must be at most 1,024.
    const OBSERVATIONS: usize;
    /// The names of the trace's columns, each of which holds a fraction of the particles.
    const BELIEF: &[&str];
    /// The maximum reward minus the minimum, which is the default exploration constant.
    const REWARD_RANGE: f32;
    /// The weight of the next step's return.
    const DISCOUNT: f32 = 1.0;
    /// The maximum number of steps in a simulation, and in a run.
    const HORIZON: usize = 1000;

    /// Draws a state from the prior.
    fn start(&self, random: &mut Random) -> Self::State;

    /// Takes the action with this index.
    fn step(&self, state: &mut Self::State, action: usize, random: &mut Random) -> Transition;

    /// The index into [`Self::BELIEF`] that a state counts towards.
    fn belief_column(&self, state: &Self::State) -> usize;
}

/// The result of one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transition {
    /// Finite.
    pub reward: f32,
    /// Below [`Model::OBSERVATIONS`].
    pub observation: usize,
    /// Whether the run has terminated.
    pub ended: bool,
}

/// The only RNG that a model may use, so that a seed determines the trace.
#[derive(Clone, Debug)]
pub struct Random(Xoshiro256Plus);

impl Random {
    /// One of the independent streams of a `seed`.
    pub fn new(seed: u64, stream: u64) -> Self {
        let base = Xoshiro256Plus::seed_from_u64(seed).next_u64();
        Self(Xoshiro256Plus::seed_from_u64(base.wrapping_add(stream)))
    }

    /// Two draws, each uniform over `u32`.
    #[inline]
    pub fn pair(&mut self) -> (u32, u32) {
        let bits = self.0.next_u64();
        ((bits >> 32) as u32, bits as u32)
    }

    /// A uniform integer in `0..count`.
    #[inline]
    pub fn below(&mut self, count: usize) -> usize {
        ((u64::from(self.pair().0) * count as u64) >> 32) as usize
    }

    /// True with this probability.
    #[inline]
    pub fn chance(&mut self, probability: f64) -> bool {
        self.pair().0 < Self::threshold(probability)
    }

    /// The value that one draw of a [`Self::pair`] is below with this `probability`.
    #[inline]
    pub const fn threshold(probability: f64) -> u32 {
        (probability * (1_u64 << 32) as f64) as u32
    }
}
