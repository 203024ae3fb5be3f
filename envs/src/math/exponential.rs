//! Exponentials, logarithms and the functions that derive from them.

use core::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::{
    ROUNDER, equal, evaluate_polynomial, flip_sign, keep_bits, patch_lanes, split_significand,
};
use crate::{Real, Word};

/// ln 2 in two parts. The first has 9 bits, so its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (core::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

/// `exp` rounds to 0 below the first, and to infinity above the second.
const MIN_EXPONENT: f32 = -104.0;
const MAX_EXPONENT: f32 = 89.0;

/// The integer nearest to `x / ln 2`.
#[inline(always)]
fn round_to_octaves<R: Real>(x: R) -> R {
    x * LOG2_E + ROUNDER - ROUNDER
}

/// `exp(r) - 1` for `|r|` up to 0.35.
#[inline(always)]
fn approximate_expm1<R: Real>(r: R) -> R {
    const SERIES: [f32; 5] = [
        0.499_999_97,
        0.166_665_42,
        0.041_667_428,
        0.008_366_873_5,
        0.001_387_219_4,
    ];
    r + r * r * evaluate_polynomial(r, SERIES)
}

/// 2ⁿ for an integer `n` from -126 to 127.
#[inline(always)]
fn compute_power_of_two<R: Real>(n: R) -> R {
    R::from_word((n + (ROUNDER + 127.0)).to_word().wrapping_mul(1 << 23))
}

/// `exp(r) * 2ⁿ`. Two factors reach the subnormal range and infinity.
#[inline(always)]
fn scale_exponential<R: Real>(r: R, n: R) -> R {
    let half = n * 0.5 + ROUNDER - ROUNDER;
    (approximate_expm1(r) + 1.0) * compute_power_of_two(half) * compute_power_of_two(n - half)
}

/// eˣ.
#[inline(always)]
pub fn exp<R: Real>(x: R) -> R {
    let x = x.clamp(MIN_EXPONENT, MAX_EXPONENT);
    let n = round_to_octaves(x);
    scale_exponential(x - n * LN_2_HIGH - n * LN_2_LOW, n)
}

/// eˣ - 1, accurate near zero.
#[inline(always)]
pub fn expm1<R: Real>(x: R) -> R {
    let clamped = x.clamp(-20.0, MAX_EXPONENT);
    let n = round_to_octaves(clamped);
    let series = approximate_expm1(clamped - n * LN_2_HIGH - n * LN_2_LOW);
    // Half of the result is computed, because 2ⁿ may overflow where the result does not.
    let scale = compute_power_of_two(n - 1.0);
    let result = (scale * series + (scale - 0.5)) * 2.0;
    R::select(x.abs().less(1e-10), x, result)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<R: Real>(x: R) -> R {
    let numerator = expm1(x.abs().min(10.0) * 2.0);
    flip_sign(numerator / (numerator + 2.0), x)
}

/// `(f, n)` such that a positive normal `x` is `(1 + f) * 2ⁿ`, with `1 + f` from √½ to √2.
#[inline(always)]
fn decompose_normal<R: Real>(x: R) -> (R, R) {
    const OFFSET: u32 = FRAC_1_SQRT_2.to_bits();
    let word = x.to_word().wrapping_add(1.0_f32.to_bits() - OFFSET);
    let n = R::from_word((word >> 23) | ROUNDER.to_bits().into()) - (ROUNDER + 127.0);
    let significand = R::from_word(keep_bits::<R>(word, 0x7f_ffff).wrapping_add(OFFSET));
    (significand - 1.0, n)
}

/// As [`decompose_normal`], for subnormal `x` too.
#[inline(always)]
fn decompose<R: Real>(x: R) -> (R, R) {
    let is_subnormal = x.less(f32::MIN_POSITIVE);
    let (f, n) = decompose_normal(R::select(is_subnormal, x * 16_777_216.0, x));
    (f, R::select(is_subnormal, n - 24.0, n))
}

/// `t` such that `ln(1 + f)` is `2*s + s*t`, where `s` is `f / (2 + f)`.
#[inline(always)]
fn approximate_log_tail<R: Real>(s: R) -> R {
    const SERIES: [f32; 4] = [0.666_666_6, 0.400_009_72, 0.284_988_3, 0.242_771_1];
    let square = s * s;
    square * evaluate_polynomial(square, SERIES)
}

/// `ln(1 + f)` for an `f` from [`decompose`].
#[inline(always)]
fn approximate_log1p<R: Real>(f: R) -> R {
    let s = f / (f + 2.0);
    f - s * (f - approximate_log_tail(s))
}

/// The natural logarithm.
#[inline(always)]
pub fn log<R: Real>(x: R) -> R {
    let (f, n) = decompose(x);
    let result = n * LN_2_HIGH + (approximate_log1p(f) + n * LN_2_LOW);
    let result = R::select(x.less(f32::INFINITY), result, x);
    let result = R::select(x.at_most(0.0), f32::NEG_INFINITY, result);
    R::select(x.less(0.0), f32::NAN, result)
}

/// ln(1 + x), accurate near zero.
#[inline(always)]
pub fn log1p<R: Real>(x: R) -> R {
    let sum = x + 1.0;
    // The first-order correction for the rounding of `sum`.
    let correction = (x - (sum - 1.0)) / sum;
    let correction = R::select(equal(correction, correction), correction, 0.0);
    R::select(equal(sum, 1.0), x, log(sum) + correction)
}

/// `base` raised to `exponent`.
#[inline(always)]
pub fn pow<R: Real>(base: R, exponent: R) -> R {
    // The error of the logarithm is multiplied by up to 104, so it is kept in two parts.
    let (f, n) = decompose(base.abs());
    let denominator = f + 2.0;
    let s = f / denominator;
    let (s_high, _) = split_significand(s);
    let (f_high, f_low) = split_significand(f);
    let s_low = (f - s_high * 2.0 - s_high * f_high - s_high * f_low) / denominator;
    let s = s_high + s_low;
    let tail = s_low * 2.0 + s * approximate_log_tail(s) + n * LN_2_LOW;
    let (log_high, _) = split_significand(n * LN_2_HIGH + s_high * 2.0 + tail);
    let log_low = n * LN_2_HIGH - log_high + s_high * 2.0 + tail;

    let (exponent_high, exponent_low) = split_significand(exponent);
    let high = exponent_high * log_high;
    let low = exponent_low * log_high + exponent * log_low;
    let is_zero = base.abs().at_most(0.0);
    let product = R::select(is_zero, exponent * f32::NEG_INFINITY, high + low);
    let n = round_to_octaves(product);
    let result = scale_exponential(high - n * LN_2_HIGH + (low - n * LN_2_LOW), n);
    let result = R::select(product.less(MIN_EXPONENT), 0.0, result);
    let result = R::select(product.greater(MAX_EXPONENT), f32::INFINITY, result);
    let result = R::select(equal(exponent, 0.0), 1.0, result);

    let is_integer = equal(exponent.round(), exponent);
    let is_odd = is_integer & !equal((exponent * 0.5).round() * 2.0, exponent);
    let result = R::select(is_odd, flip_sign(result, base), result);
    let result = R::select(base.less(0.0) & !is_integer, f32::NAN, result);
    let is_ordinary = base.abs().less(f32::INFINITY) & exponent.abs().less(1e30);
    patch_lanes(result, !is_ordinary, (base, exponent), libm::powf)
}

/// The error function.
#[inline(always)]
pub fn erf<R: Real>(x: R) -> R {
    // erf(a)/a - 1 in a², below 1.
    const CENTRAL: [f32; 7] = [
        0.128_379_17,
        -0.376_126_26,
        0.112_835_79,
        -0.026_853_347,
        0.005_187_162,
        -7.997_853e-4,
        7.806_903e-5,
    ];
    // ln(1 - erf(a)) in a - 1, from 1 to 4.
    const TAIL: [f32; 7] = [
        -1.849_605_6,
        -2.638_963,
        -0.843_168_7,
        -0.041_279_297,
        0.009_484_545,
        -0.001_506_147_2,
        9.697_717e-5,
    ];
    let a = x.abs().min(4.0);
    let central = a + a * evaluate_polynomial(a * a, CENTRAL);
    let tail = R::from(1.0) - exp(evaluate_polynomial(a - 1.0, TAIL));
    flip_sign(R::select(a.less(1.0), central, tail), x)
}

/// The standard normal sample for 32 random bits, within 2.1e-4 of the exact quantile. Bit 0 is
/// the sign, and the others give the two-sided tail probability, down to 2⁻³².
#[inline(always)]
pub(crate) fn compute_normal_quantile<R: Real>(word: R::Word) -> R {
    // quantile/t in t, where t is sqrt(9/16 - ln(probability)) - 3/4.
    const SERIES: [f32; 5] = [
        1.883_034,
        -0.189_669_3,
        0.053_669_91,
        -0.008_733_023,
        5.991_235e-4,
    ];
    const LOW_UNIT: f32 = 1.0 / 512.0;
    let high = R::from_word((word >> 9) | 1.0_f32.to_bits().into()) - 1.0;
    let low_bits = keep_bits::<R>(word, 0x1fe) | (LOW_UNIT.to_bits() | 1).into();
    let (f, n) = decompose_normal(high + (R::from_word(low_bits) - LOW_UNIT));
    let t = (R::from(0.5625) - (n * LN_2 + approximate_log1p(f))).sqrt() - 0.75;
    let magnitude = t * evaluate_polynomial(t, SERIES);
    R::from_word(magnitude.to_word() ^ word.wrapping_mul(1 << 31))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normal_quantile_inverts_the_distribution_function_out_to_the_last_word() {
        let words =
            (0..32).flat_map(|shift| (1..2000).map(move |n| (u32::MAX / 2000 * n) >> shift));
        for word in words {
            let probability = f64::from(word | 1) / 2.0_f64.powi(32);
            let actual = f64::from(compute_normal_quantile::<f32>(word));
            let compute_tail = |z: f64| libm::erfc(z / core::f64::consts::SQRT_2);
            assert!(compute_tail(actual.abs() + 2.1e-4) < probability, "{word}");
            assert!(compute_tail(actual.abs() - 2.1e-4) > probability, "{word}");
            assert_eq!(actual < 0.0, word & 1 == 1);
        }
    }
}
