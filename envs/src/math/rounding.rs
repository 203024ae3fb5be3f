//! Rounding and remainders, all exact.

use super::{copysign, equal, flip_sign, patch_lanes, split_significand};
use crate::Real;

/// -1 or 1. Zeros and NaN are returned unchanged.
#[inline(always)]
pub fn sign<R: Real>(x: R) -> R {
    R::select(x.less(0.0), -1.0, R::select(x.greater(0.0), 1.0, x))
}

/// The largest integer that is at most `x`.
#[inline(always)]
pub fn floor<R: Real>(x: R) -> R {
    let nearest = x.round();
    R::select(x.less(nearest), nearest - 1.0, nearest)
}

/// The smallest integer that is at least `x`.
#[inline(always)]
pub fn ceil<R: Real>(x: R) -> R {
    -floor(-x)
}

/// The integer part of `x`.
#[inline(always)]
pub fn trunc<R: Real>(x: R) -> R {
    flip_sign(floor(x.abs()), x)
}

/// The remainder with the sign of `dividend`, as C's `fmod`.
#[inline(always)]
pub fn remainder<R: Real>(dividend: R, divisor: R) -> R {
    let (a, b) = (dividend.abs(), divisor.abs());
    // The quotient is exact or 1 too large. Below 2¹², its products with both parts are exact.
    let quotient = floor(a / b);
    let (high, low) = split_significand(b);
    let difference = a - quotient * high - quotient * low;
    let magnitude = R::select(difference.less(0.0), difference + b, difference);
    let is_rare = quotient.at_least(4096.0) | a.max(b).greater(1e37);
    let result = flip_sign(magnitude, dividend);
    patch_lanes(result, is_rare, (dividend, divisor), libm::fmodf)
}

/// The remainder with the sign of `divisor`, as Python's `%`.
#[inline(always)]
pub fn modulo<R: Real>(dividend: R, divisor: R) -> R {
    let truncated = remainder(dividend, divisor);
    let has_wrong_sign = flip_sign(truncated, divisor).less(0.0);
    let result = R::select(has_wrong_sign, truncated + divisor, truncated);
    R::select(equal(truncated, 0.0), copysign(result, divisor), result)
}
