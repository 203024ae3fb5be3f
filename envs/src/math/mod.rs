//! Elementary functions that give the same bits on `f32`, on every SIMD level and on a device.
//!
//! Each is written once on [`Real`], without fused multiply-add. Zeros, infinities and NaN follow
//! C, except for the sign and payload of a NaN. Rounding and remainders are exact, [`pow`] is
//! within 8 ulp, and the others are within 4 ulp. Polynomial coefficients are minimax fits.
//!
//! ```
//! use treeforge_envs::{Real, math};
//!
//! #[inline(always)]
//! fn compute_reaction_rate<R: Real>(kelvin: R) -> R {
//!     math::exp(R::from(-8750.0) / kelvin) * 7.2e10
//! }
//! assert!((compute_reaction_rate(350.0_f32) - 1.0).abs() < 1e-3);
//! ```

mod exponential;
mod interpolation;
mod rounding;
mod trigonometric;

pub(crate) use exponential::compute_normal_quantile;
pub use exponential::{erf, exp, expm1, log, log1p, pow, tanh};
pub use interpolation::interpolate;
pub use rounding::{ceil, floor, modulo, remainder, sign, trunc};
pub use trigonometric::{acos, asin, atan, atan2, cos, sin, tan};

use crate::Real;

const SIGN_BIT: u32 = 1 << 31;

/// Adding this to a number of magnitude below 2²² leaves the nearest integer in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// `a == b`.
#[inline(always)]
pub fn equal<R: Real>(a: R, b: impl Into<R>) -> R::Mask {
    let b = b.into();
    a.at_most(b) & b.at_most(a)
}

/// The magnitude of `magnitude` with the sign of `sign`.
#[inline(always)]
pub fn copysign<R: Real>(magnitude: R, sign: R) -> R {
    flip_sign(magnitude.abs(), sign)
}

/// `value`, negated where the sign bit of `sign` is set.
#[inline(always)]
fn flip_sign<R: Real>(value: R, sign: R) -> R {
    R::from_word(value.to_word() ^ keep_bits::<R>(sign.to_word(), SIGN_BIT))
}

/// `word & mask`, which is what the compiler generates.
#[inline(always)]
fn keep_bits<R: Real>(word: R::Word, mask: u32) -> R::Word {
    (word | (!mask).into()) ^ (!mask).into()
}

/// `x` as the sum of two numbers of 12 significant bits, so that their products are exact.
#[inline(always)]
fn split_significand<R: Real>(x: R) -> (R, R) {
    let high = R::from_word(keep_bits::<R>(x.to_word(), !0xfff));
    (high, x - high)
}

/// The polynomial with these `coefficients`, lowest degree first.
#[inline(always)]
fn evaluate_polynomial<R: Real, const N: usize>(x: R, coefficients: [f32; N]) -> R {
    let mut sum = R::from(coefficients[N - 1]);
    for index in (0..N - 1).rev() {
        sum = sum * x + coefficients[index];
    }
    sum
}

/// Replaces `result` by `scalar(a, b)` in the lanes of `is_rare`. A lane's own operands select the
/// path, so its bits do not depend on its neighbours.
#[inline(always)]
fn patch_lanes<R: Real>(
    result: R,
    is_rare: R::Mask,
    (a, b): (R, R),
    scalar: fn(f32, f32) -> f32,
) -> R {
    if !R::any(is_rare) {
        return result;
    }
    if R::LANES == 1 {
        let mut operands = [0.0; 2];
        a.store(&mut operands[..1]);
        b.store(&mut operands[1..]);
        return R::from(scalar(operands[0], operands[1]));
    }
    let mut lanes = [[0.0; 64]; 3];
    result.store(&mut lanes[0]);
    a.store(&mut lanes[1]);
    b.store(&mut lanes[2]);
    apply_scalar(&mut lanes, R::to_bitmask(is_rare), scalar);
    R::load(&lanes[0])
}

#[cold]
fn apply_scalar(lanes: &mut [[f32; 64]; 3], bitmask: u64, scalar: fn(f32, f32) -> f32) {
    let [results, a, b] = lanes;
    for lane in (0..64).filter(|lane| bitmask >> lane & 1 == 1) {
        results[lane] = scalar(a[lane], b[lane]);
    }
}
