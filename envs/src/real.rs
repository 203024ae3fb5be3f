//! The number trait that lets one source run on `f32` and on SIMD lanes.

use core::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shr, Sub};

/// One `f32`, or a SIMD vector of them.
///
/// There is no `if`: compare to get a mask, then [`select`](Real::select). Put a constant on the
/// right of an operator (`x * 0.5`) or wrap it (`R::from(1.0) / x`). Everything but
/// [`sin_cos`](Real::sin_cos) gives the same bits on lanes as on `f32`.
pub trait Real:
    Copy
    + Send
    + Sync
    + From<f32>
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f32, Output = Self>
    + Sub<f32, Output = Self>
    + Mul<f32, Output = Self>
    + Div<f32, Output = Self>
{
    /// One boolean per lane.
    type Mask: Copy
        + From<bool>
        + BitAnd<Output = Self::Mask>
        + BitOr<Output = Self::Mask>
        + Not<Output = Self::Mask>;
    /// One `u32` per lane.
    type Word: Word;
    /// One hardware vector, of at most 16 lanes, for work that would overflow the registers or
    /// leave lanes empty at full width. It computes the same bits.
    type Vector: Real;
    /// The number of lanes, at most 64.
    const LANES: usize;

    /// Takes each lane's value from `lane_value`.
    fn from_fn(lane_value: impl FnMut(usize) -> f32) -> Self;
    /// Reads the first [`LANES`](Real::LANES) values.
    fn load(values: &[f32]) -> Self;
    /// Writes the first [`LANES`](Real::LANES) values.
    fn store(self, values: &mut [f32]);
    /// Runs `work` with the CPU features that this type needs. Arithmetic on lanes is fast only
    /// when it is inlined into such a call, so mark what `work` calls `#[inline(always)]`.
    fn vectorized<T>(work: impl FnOnce() -> T) -> T;

    /// `if_true` in the lanes where `mask` is set, and `if_false` in the others.
    fn select(mask: Self::Mask, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self;
    /// Whether `mask` is set in any lane.
    fn any(mask: Self::Mask) -> bool;
    /// `self < other`.
    fn less(self, other: impl Into<Self>) -> Self::Mask;
    /// `self <= other`.
    fn at_most(self, other: impl Into<Self>) -> Self::Mask;

    /// The magnitude.
    fn abs(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The nearest integer, with ties to even.
    fn round(self) -> Self;
    /// The sine and the cosine.
    fn sin_cos(self) -> (Self, Self);
    /// The IEEE 754 encoding.
    fn to_word(self) -> Self::Word;
    /// The number with this IEEE 754 encoding.
    fn from_word(word: Self::Word) -> Self;

    /// `mask` as an integer in which bit `i` is lane `i`.
    #[inline(always)]
    fn to_bitmask(mask: Self::Mask) -> u64 {
        let mut lanes = [0.0; 64];
        Self::select(mask, 1.0, 0.0).store(&mut lanes);
        (lanes[..Self::LANES].iter().rev()).fold(0, |bits, &lane| bits << 1 | u64::from(lane > 0.0))
    }

    /// `self > other`.
    #[inline(always)]
    fn greater(self, other: impl Into<Self>) -> Self::Mask {
        other.into().less(self)
    }

    /// `self >= other`.
    #[inline(always)]
    fn at_least(self, other: impl Into<Self>) -> Self::Mask {
        other.into().at_most(self)
    }

    /// The smaller of the two; `self` if either is NaN.
    #[inline(always)]
    fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        Self::select(other.less(self), other, self)
    }

    /// The larger of the two; `self` if either is NaN.
    #[inline(always)]
    fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        Self::select(self.less(other), other, self)
    }

    /// The nearest value from `low` to `high`. NaN stays NaN.
    #[inline(always)]
    fn clamp(self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.max(low).min(high)
    }

    /// The sine.
    #[inline(always)]
    fn sin(self) -> Self {
        self.sin_cos().0
    }

    /// The cosine.
    #[inline(always)]
    fn cos(self) -> Self {
        self.sin_cos().1
    }
}

/// One `u32`, or a SIMD vector of them.
pub trait Word:
    Copy + From<u32> + BitOr<Output = Self> + BitXor<Output = Self> + Shr<u32, Output = Self>
{
    /// The sum modulo 2³².
    fn wrapping_add(self, addend: u32) -> Self;
    /// The product modulo 2³².
    fn wrapping_mul(self, factor: u32) -> Self;
}

impl Word for u32 {
    #[inline(always)]
    fn wrapping_add(self, addend: u32) -> Self {
        u32::wrapping_add(self, addend)
    }

    #[inline(always)]
    fn wrapping_mul(self, factor: u32) -> Self {
        u32::wrapping_mul(self, factor)
    }
}

/// The scalar implementation, which devices use. It calls libm, so every target computes the same
/// bits.
impl Real for f32 {
    type Mask = bool;
    type Word = u32;
    type Vector = f32;
    const LANES: usize = 1;

    #[inline(always)]
    fn from_fn(mut lane_value: impl FnMut(usize) -> f32) -> Self {
        lane_value(0)
    }

    #[inline(always)]
    fn load(values: &[f32]) -> Self {
        values[0]
    }

    #[inline(always)]
    fn store(self, values: &mut [f32]) {
        values[0] = self;
    }

    #[inline(always)]
    fn vectorized<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    fn select(mask: bool, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self {
        if mask {
            if_true.into()
        } else {
            if_false.into()
        }
    }

    #[inline(always)]
    fn any(mask: bool) -> bool {
        mask
    }

    #[inline(always)]
    fn less(self, other: impl Into<Self>) -> bool {
        self < other.into()
    }

    #[inline(always)]
    fn at_most(self, other: impl Into<Self>) -> bool {
        self <= other.into()
    }

    #[inline(always)]
    fn abs(self) -> Self {
        libm::fabsf(self)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        libm::sqrtf(self)
    }

    #[inline(always)]
    fn round(self) -> Self {
        libm::roundevenf(self)
    }

    #[inline(always)]
    fn sin_cos(self) -> (Self, Self) {
        (libm::sinf(self), libm::cosf(self))
    }

    #[inline(always)]
    fn sin(self) -> Self {
        libm::sinf(self)
    }

    #[inline(always)]
    fn cos(self) -> Self {
        libm::cosf(self)
    }

    #[inline(always)]
    fn to_word(self) -> u32 {
        self.to_bits()
    }

    #[inline(always)]
    fn from_word(word: u32) -> Self {
        f32::from_bits(word)
    }
}
