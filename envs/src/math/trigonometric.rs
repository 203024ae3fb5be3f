//! The trigonometric functions and their inverses.

use core::f32::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::{ROUNDER, copysign, equal, evaluate_polynomial, flip_sign, patch_lanes};
use crate::{Real, Word};

/// Beyond this angle, the number of quarter turns exceeds 12 bits, and libm reduces the angle.
const MAX_REDUCED_ANGLE: f32 = 6400.0;

/// The sine and cosine of `x - n*π/2`, and a word with `n` in its lowest bits.
#[inline(always)]
fn reduce_angle<R: Real>(x: R) -> (R, R, R::Word) {
    // π/2 in four parts. The first three have 12 bits, so their multiples are exact.
    const PARTS: [f32; 4] = [1.570_800_8, -4.453_584_6e-6, -8.706_138e-10, 6.223_372e-14];
    const SINE: [f32; 3] = [-0.166_666_54, 0.008_332_107, -1.950_804_1e-4];
    const COSINE: [f32; 5] = [1.0, -0.5, 0.041_666_646, -0.001_388_730_4, 2.443_120_1e-5];
    let shifted = x * FRAC_2_PI + ROUNDER;
    let n = shifted - ROUNDER;
    let r = x - n * PARTS[0] - n * PARTS[1] - n * PARTS[2] - n * PARTS[3];
    let square = r * r;
    let sine = r + r * square * evaluate_polynomial(square, SINE);
    (sine, evaluate_polynomial(square, COSINE), shifted.to_word())
}

#[inline(always)]
fn is_odd<R: Real>(word: R::Word) -> R::Mask {
    R::from_word(word.wrapping_mul(1 << 31) | 1.0_f32.to_bits().into()).less(0.0)
}

/// The sine of `x + quarter_turns*π/2`.
#[inline(always)]
fn compute_shifted_sine<R: Real>(x: R, quarter_turns: u32) -> R {
    let (sine, cosine, n) = reduce_angle(x);
    let n = n.wrapping_add(quarter_turns);
    let value = R::select(is_odd::<R>(n), cosine, sine);
    flip_sign(value, R::from_word(n.wrapping_mul(1 << 30)))
}

/// The sine. Unlike [`Real::sin`], it has the same bits on lanes as on `f32`.
#[inline(always)]
pub fn sin<R: Real>(x: R) -> R {
    let result = flip_sign(compute_shifted_sine(x.abs(), 0), x);
    let is_rare = x.abs().greater(MAX_REDUCED_ANGLE);
    patch_lanes(result, is_rare, (x, x), |x, _| libm::sinf(x))
}

/// The cosine. Unlike [`Real::cos`], it has the same bits on lanes as on `f32`.
#[inline(always)]
pub fn cos<R: Real>(x: R) -> R {
    let result = compute_shifted_sine(x.abs(), 1);
    let is_rare = x.abs().greater(MAX_REDUCED_ANGLE);
    patch_lanes(result, is_rare, (x, x), |x, _| libm::cosf(x))
}

/// The tangent.
#[inline(always)]
pub fn tan<R: Real>(x: R) -> R {
    let (sine, cosine, n) = reduce_angle(x.abs());
    let is_odd = is_odd::<R>(n);
    let ratio = R::select(is_odd, -cosine, sine) / R::select(is_odd, sine, cosine);
    let is_rare = x.abs().greater(MAX_REDUCED_ANGLE);
    patch_lanes(flip_sign(ratio, x), is_rare, (x, x), |x, _| libm::tanf(x))
}

/// The angle of the point (`x`, `y`), from -π to π.
#[inline(always)]
pub fn atan2<R: Real>(y: R, x: R) -> R {
    const ARCTANGENT: [f32; 8] = [
        -0.333_331_53,
        0.199_937_69,
        -0.142_110_24,
        0.106_658_93,
        -0.075_519_934,
        0.043_209_426,
        -0.016_366_52,
        0.002_920_359_8,
    ];
    let (a, b) = (y.abs(), x.abs());
    let is_steep = b.less(a);
    let ratio = R::select(is_steep, b, a) / R::select(is_steep, a, b);
    // Two zeros or two infinities would give NaN.
    let ratio = R::select(equal(a, b), R::select(a.greater(0.0), 1.0, 0.0), ratio);
    let square = ratio * ratio;
    let angle = ratio + ratio * square * evaluate_polynomial(square, ARCTANGENT);
    let angle = R::select(is_steep, R::from(FRAC_PI_2) - angle, angle);
    let is_left = copysign(R::from(1.0), x).less(0.0);
    flip_sign(R::select(is_left, R::from(PI) - angle, angle), y)
}

/// The inverse tangent.
#[inline(always)]
pub fn atan<R: Real>(x: R) -> R {
    atan2(x, R::from(1.0))
}

/// The inverse sine.
#[inline(always)]
pub fn asin<R: Real>(x: R) -> R {
    atan2(x, ((R::from(1.0) - x) * (x + 1.0)).sqrt())
}

/// The inverse cosine.
#[inline(always)]
pub fn acos<R: Real>(x: R) -> R {
    atan2(((R::from(1.0) - x) * (x + 1.0)).sqrt(), x)
}
