//! [`Real`] on SIMD lanes, chosen at run time.
//!
//! No operation here is fused or approximated differently on another CPU, so every level computes
//! the same bits. Set `TREEFORGE_SIMD` to `avx2` or `baseline` to use a lower level.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shr, Sub};
use std::sync::LazyLock;

use fearless_simd::{Bytes, Level, Select, Simd, SimdBase, SimdFloat, SimdMask};
use treeforge_envs::{Real, Word};

/// The hardware vectors in one value. A step is one long dependency chain, and four independent
/// chains hide its latency.
const VECTOR_COUNT: usize = 4;

/// The number of lanes at the widest level. Every level's lane count divides it.
pub const MAX_LANES: usize = 64;

/// One value per lane, aligned so that no vector crosses a cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(pub [f32; MAX_LANES]);

/// A computation that can run on lanes of any width.
pub trait LaneWork {
    /// Its result.
    type Output;
    /// Does the work on the lanes `R`.
    fn run<R: Real>(self) -> Self::Output;
}

/// Does `work` on the widest lanes that this CPU has.
#[inline]
pub fn run<W: LaneWork>(work: W) -> W::Output {
    dispatch::<W, false>(work)
}

/// Does `work` on [`MAX_LANES`] lanes, with as many hardware vectors as that takes. With SSE2
/// alone it uses as few lanes as [`run`].
pub fn run_on_rows<W: LaneWork>(work: W) -> W::Output {
    dispatch::<W, true>(work)
}

static LEVEL: LazyLock<Level> =
    LazyLock::new(|| match std::env::var("TREEFORGE_SIMD").as_deref() {
        Ok("baseline") => Level::baseline(),
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Ok("avx2") => Level::new()
            .as_avx2()
            .map_or(Level::baseline(), Level::Avx2),
        _ => Level::new(),
    });

#[inline]
fn dispatch<W: LaneWork, const FILLS_ROW: bool>(work: W) -> W::Output {
    fn run_at_level<S: Simd, W: LaneWork, const FILLS_ROW: bool>(token: S, work: W) -> W::Output {
        // SSE2 alone is too rare to justify the compile time of 16 vectors.
        if const { !FILLS_ROW || S::f32s::LEN == 16 || cfg!(target_arch = "x86_64") && S::f32s::LEN == 4 }
        {
            token.vectorize(|| work.run::<Lanes<S, VECTOR_COUNT>>())
        } else if const { S::f32s::LEN == 8 } {
            token.vectorize(|| work.run::<Lanes<S, 8>>())
        } else {
            token.vectorize(|| work.run::<Lanes<S, 16>>())
        }
    }
    // `dispatch!` would compile all work a fourth time, for SSE4.2.
    #[cfg(target_arch = "x86_64")]
    match (LEVEL.as_avx512(), LEVEL.as_avx2(), LEVEL.as_sse2()) {
        (Some(token), ..) => run_at_level::<_, W, FILLS_ROW>(token, work),
        (_, Some(token), _) => run_at_level::<_, W, FILLS_ROW>(token, work),
        (.., token) => run_at_level::<_, W, FILLS_ROW>(token.expect("x86-64 has SSE2"), work),
    }
    #[cfg(not(target_arch = "x86_64"))]
    fearless_simd::dispatch!(*LEVEL, simd => run_at_level::<_, W, FILLS_ROW>(simd, work))
}

/// Runs `work` with this CPU's SIMD features, for the compiler's auto-vectorization. Only inlined
/// code gains, so mark `work` and the functions that it calls `#[inline(always)]`.
#[doc(hidden)]
pub fn run_vectorized(work: impl FnOnce()) {
    struct Closure<F>(F);

    impl<F: FnOnce()> LaneWork for Closure<F> {
        type Output = ();

        fn run<R: Real>(self) {
            R::vectorized(self.0);
        }
    }

    run(Closure(work));
}

/// The token that proves that the CPU has the level `S`.
#[inline(always)]
#[expect(
    unsafe_code,
    reason = "`Real::from` has no argument that could carry the token"
)]
fn create_token<S: Simd>() -> S {
    const { assert!(size_of::<S>() == 0) };
    // SAFETY: `S` holds no data, and what it asserts about the CPU is true: the types below are
    // private, and only `dispatch` names them, after it has received a valid `S`.
    unsafe { std::mem::zeroed() }
}

#[derive(Clone, Copy)]
struct Lanes<S: Simd, const N: usize>([S::f32s; N]);

#[derive(Clone, Copy)]
struct Masks<S: Simd, const N: usize>([S::mask32s; N]);

#[derive(Clone, Copy)]
struct Words<S: Simd, const N: usize>([S::u32s; N]);

/// `array::from_fn` for the `N` vectors, without a closure, which would lose the CPU features if it
/// were not inlined.
macro_rules! each {
    ($index:ident => $body:expr) => {
        each!($index => $body; 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($index:ident => $body:expr; $($value:literal)*) => {{
        let $index = 0;
        let mut all = [$body; N];
        $(if const { $value < N } {
            let $index = $value % N;
            all[$index] = $body;
        })*
        all
    }};
}

macro_rules! binary_operators {
    ($type:ident: $($operator:ident $method:ident),*) => {$(
        impl<S: Simd, const N: usize> $operator for $type<S, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(each!(i => self.0[i].$method(other.0[i])))
            }
        }
    )*};
    ($type:ident with $scalar:ty: $($operator:ident $method:ident),*) => {$(
        impl<S: Simd, const N: usize> $operator<$scalar> for $type<S, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: $scalar) -> Self {
                Self(each!(i => self.0[i].$method(other)))
            }
        }
    )*};
}

macro_rules! splat {
    ($($type:ident: $scalar:ty => $vector:ident),*) => {$(
        impl<S: Simd, const N: usize> From<$scalar> for $type<S, N> {
            #[inline(always)]
            fn from(value: $scalar) -> Self {
                Self([S::$vector::splat(create_token(), value); N])
            }
        }
    )*};
}

binary_operators!(Lanes: Add add, Sub sub, Mul mul, Div div);
binary_operators!(Lanes with f32: Add add, Sub sub, Mul mul, Div div);
binary_operators!(Masks: BitAnd bitand, BitOr bitor);
binary_operators!(Words: BitOr bitor, BitXor bitxor);
binary_operators!(Words with u32: Shr shr);
splat!(Lanes: f32 => f32s, Masks: bool => mask32s, Words: u32 => u32s);

impl<S: Simd, const N: usize> Neg for Lanes<S, N> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(each!(i => -self.0[i]))
    }
}

impl<S: Simd, const N: usize> Not for Masks<S, N> {
    type Output = Self;
    #[inline(always)]
    fn not(self) -> Self {
        Self(each!(i => !self.0[i]))
    }
}

impl<S: Simd, const N: usize> Word for Words<S, N> {
    #[inline(always)]
    fn wrapping_add(self, addend: u32) -> Self {
        Self(each!(i => self.0[i] + addend))
    }

    #[inline(always)]
    fn wrapping_mul(self, factor: u32) -> Self {
        Self(each!(i => self.0[i] * factor))
    }
}

impl<S: Simd, const N: usize> Real for Lanes<S, N> {
    type Mask = Masks<S, N>;
    type Word = Words<S, N>;
    type Vector = Lanes<S, 1>;
    const LANES: usize = N * S::f32s::LEN;

    #[inline(always)]
    fn from_fn(mut lane_value: impl FnMut(usize) -> f32) -> Self {
        let mut values = [0.0; MAX_LANES];
        for (lane, value) in values[..Self::LANES].iter_mut().enumerate() {
            *value = lane_value(lane);
        }
        Self::load(&values)
    }

    #[inline(always)]
    fn load(values: &[f32]) -> Self {
        let len = S::f32s::LEN;
        Self(each!(i => S::f32s::from_slice(create_token(), &values[i * len..][..len])))
    }

    #[inline(always)]
    fn store(self, values: &mut [f32]) {
        let len = S::f32s::LEN;
        let _: [(); N] = each!(i => self.0[i].store_slice(&mut values[i * len..][..len]));
    }

    #[inline(always)]
    fn vectorized<T>(work: impl FnOnce() -> T) -> T {
        create_token::<S>().vectorize(work)
    }

    #[inline(always)]
    fn select(mask: Masks<S, N>, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self {
        let (if_true, if_false) = (if_true.into(), if_false.into());
        Self(each!(i => mask.0[i].select(if_true.0[i], if_false.0[i])))
    }

    #[inline(always)]
    fn any(Masks(masks): Masks<S, N>) -> bool {
        let mut union = masks[0];
        let _: [(); N] = each!(i => union |= masks[i]);
        union.any_true()
    }

    #[inline(always)]
    fn to_bitmask(Masks(masks): Masks<S, N>) -> u64 {
        let mut bitmask = 0;
        let _: [(); N] = each!(i => bitmask |= masks[i].to_bitmask() << (i * S::f32s::LEN));
        bitmask
    }

    #[inline(always)]
    fn less(self, other: impl Into<Self>) -> Masks<S, N> {
        let other = other.into();
        Masks(each!(i => self.0[i].simd_lt(other.0[i])))
    }

    #[inline(always)]
    fn at_most(self, other: impl Into<Self>) -> Masks<S, N> {
        let other = other.into();
        Masks(each!(i => self.0[i].simd_le(other.0[i])))
    }

    /// The instruction gives its second operand at a tie or a NaN, just as the default does.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        Self(each!(i => other.0[i].min(self.0[i])))
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        Self(each!(i => other.0[i].max(self.0[i])))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(each!(i => self.0[i].abs()))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(each!(i => self.0[i].sqrt()))
    }

    #[inline(always)]
    fn round(self) -> Self {
        Self(each!(i => self.0[i].round_ties_even()))
    }

    /// Subtracts a multiple of π, which only flips both signs, so each function needs only its own
    /// polynomial. The coefficients are minimax fits on [-π/2, π/2].
    #[inline(always)]
    fn sin_cos(self) -> (Self, Self) {
        // Adding this leaves the nearest integer in the lowest bits.
        const ROUNDER: f32 = 12_582_912.0;
        // π in two parts, the first so short that its multiples are exact.
        const PI_HIGH: f32 = 3.140_625;
        const PI_LOW: f32 = (std::f64::consts::PI - PI_HIGH as f64) as f32;
        const SINE: [f32; 4] = [-1.6666657e-1, 8.333016e-3, -1.9806529e-4, 2.5998615e-6];
        const COSINE: [f32; 4] = [-4.999993e-1, 4.166398e-2, -1.3855845e-3, 2.31924e-5];
        let shifted = self * std::f32::consts::FRAC_1_PI + ROUNDER;
        let half_turns = shifted - ROUNDER;
        let bits = shifted.to_word();
        let sign = Words::<S, N>(each!(i => bits.0[i] << 31));
        let r = self - half_turns * PI_HIGH - half_turns * PI_LOW;
        let r2 = r * r;
        let r4 = r2 * r2;
        let sin = r + r * r2 * ((r2 * SINE[1] + SINE[0]) + r4 * (r2 * SINE[3] + SINE[2]));
        let cos = (r2 * COSINE[0] + 1.0) + r4 * ((r2 * COSINE[2] + COSINE[1]) + r4 * COSINE[3]);
        (
            Self::from_word(sin.to_word() ^ sign),
            Self::from_word(cos.to_word() ^ sign),
        )
    }

    /// The library's `to_bits` and `from_bits` are not marked inline, and a call spills every vector.
    #[inline(always)]
    fn to_word(self) -> Words<S, N> {
        Words(each!(i => self.0[i].bitcast::<S::u32s>()))
    }

    #[inline(always)]
    fn from_word(word: Words<S, N>) -> Self {
        Self(each!(i => word.0[i].bitcast::<S::f32s>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct MaxError;

    impl LaneWork for MaxError {
        type Output = f32;

        fn run<R: Real>(self) -> f32 {
            let angles: Vec<f32> = (-64_000..64_000)
                .map(|step| step as f32 * 0.000_79)
                .collect();
            let (mut sines, mut cosines) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
            let mut max_error = 0.0_f32;
            for block in angles.chunks_exact(R::LANES) {
                let (sin, cos) = R::load(block).sin_cos();
                sin.store(&mut sines);
                cos.store(&mut cosines);
                for ((&angle, sin), cos) in block.iter().zip(sines).zip(cosines) {
                    max_error = max_error
                        .max((sin - libm::sinf(angle)).abs())
                        .max((cos - libm::cosf(angle)).abs());
                }
            }
            max_error
        }
    }

    struct Extremes(f32, f32);

    impl LaneWork for Extremes {
        type Output = [u32; 2];

        fn run<R: Real>(self) -> [u32; 2] {
            [R::from(self.0).min(self.1), R::from(self.0).max(self.1)].map(|result| {
                let mut lanes = [0.0; MAX_LANES];
                result.store(&mut lanes);
                lanes[0].to_bits()
            })
        }
    }

    #[test]
    fn min_and_max_treat_zeros_and_nan_as_f32_does() {
        let values = [0.0, -0.0, 1.0, f32::NEG_INFINITY, f32::NAN];
        for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
            assert_eq!(run(Extremes(a, b)), Extremes(a, b).run::<f32>(), "{a} {b}");
        }
    }

    struct BitmaskRoundTrip(u64);

    impl LaneWork for BitmaskRoundTrip {
        type Output = ();

        fn run<R: Real>(self) {
            let values = R::from_fn(|lane| (self.0 >> lane & 1) as f32);
            let expected = self.0 & u64::MAX >> (MAX_LANES - R::LANES);
            assert_eq!(R::to_bitmask(values.greater(0.0)), expected);
        }
    }

    #[test]
    fn a_bitmask_has_one_bit_per_lane_in_order() {
        for bits in (0..MAX_LANES).map(|lane| 1 << lane).chain([0, u64::MAX]) {
            run(BitmaskRoundTrip(bits));
            BitmaskRoundTrip(bits).run::<f32>();
        }
    }

    #[test]
    fn sine_and_cosine_stay_near_libm_for_eight_turns_either_way() {
        let max_error = run(MaxError);
        assert!(max_error < 3e-7, "{max_error}");
    }
}
