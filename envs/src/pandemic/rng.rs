//! A counter-based RNG: each sample is keyed by what it decides, not by the order of calls.
//!
//! Two policies on one seed therefore have the same turns, disease progressions and transmission
//! samples, and differ only through the effects of their stages.

/// A node in a tree of generators. Each key derives one child, which gives a sample or further
/// children.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyedRng(u64);

impl KeyedRng {
    pub(super) fn new(seed: u64) -> Self {
        Self(crate::Draws::new(seed).bits())
    }

    /// The output function of Wang Yi's `wyrand`, at index `key` of this generator's sequence.
    #[inline]
    pub(super) fn derive(self, key: impl Into<u64>) -> Self {
        let state = self
            .0
            .wrapping_add(key.into().wrapping_mul(0xa076_1d64_78bd_642f));
        let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
        Self((product >> 64) as u64 ^ product as u64)
    }

    /// Returns a child and advances the state, for samples whose order never depends on the policy.
    pub(super) fn split(&mut self) -> Self {
        let child = self.derive(1_u8);
        *self = self.derive(2_u8);
        child
    }

    /// Two independent uniform samples.
    #[inline]
    pub(super) fn sample_pair(self) -> [UniformSample; 2] {
        [
            UniformSample((self.0 >> 32) as u32),
            UniformSample(self.0 as u32),
        ]
    }

    #[inline]
    pub(super) fn sample_uniform(self) -> UniformSample {
        self.sample_pair()[0]
    }

    /// A normal sample, by the Box–Muller transform. It is always within [`NORMAL_BOUND`] standard
    /// deviations of `mean`.
    pub(super) fn normal(self, mean: f32, standard_deviation: f32) -> f32 {
        let [radius, angle] = self.sample_pair().map(UniformSample::uniform);
        let radius = libm::sqrtf(-2.0 * libm::logf(1.0 - radius));
        mean + standard_deviation * radius * libm::cosf(core::f32::consts::TAU * angle)
    }

    pub(super) fn triangular(self, [low, mode, high]: [f32; 3]) -> f32 {
        let quantile = self.sample_uniform().uniform();
        if quantile * (high - low) < mode - low {
            low + libm::sqrtf(quantile * (high - low) * (mode - low))
        } else {
            high - libm::sqrtf((1.0 - quantile) * (high - low) * (high - mode))
        }
    }
}

pub(super) const NORMAL_BOUND: f32 = 5.8;

/// One uniform 32-bit sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UniformSample(u32);

/// A probability, scaled for comparison with a [`UniformSample`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Probability(u32);

impl Probability {
    pub(super) const fn new(probability: f32) -> Self {
        Self((probability as f64 * u32::MAX as f64) as u32)
    }
}

impl UniformSample {
    /// The sample as a number in [0, 1).
    #[inline]
    pub(super) fn uniform(self) -> f32 {
        (self.0 >> 8) as f32 / (1 << 24) as f32
    }

    #[inline]
    pub(super) fn is_below(self, probability: Probability) -> bool {
        self.0 <= probability.0
    }

    /// An index below `count`.
    #[inline]
    pub(super) fn to_index(self, count: usize) -> usize {
        ((u64::from(self.0) * count as u64) >> 32) as usize
    }

    /// A sample of lower resolution that is independent of `to_index(count)`.
    #[inline]
    pub(super) fn remainder_after_index(self, count: usize) -> Self {
        Self(self.0.wrapping_mul(count as u32))
    }
}

impl From<UniformSample> for u64 {
    fn from(sample: UniformSample) -> Self {
        sample.0.into()
    }
}
