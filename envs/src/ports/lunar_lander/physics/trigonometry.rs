//! The sine and cosine that Box2D gets from glibc.

/// The sine and cosine of `angle`, as glibc's `sinf` and `cosf` round them.
///
/// Those are not correctly rounded, so `libm` differs in the last bit often enough to change nearly
/// every episode. The coefficients are those of Arm's Optimized Routines, which glibc uses.
#[inline]
pub(super) fn sin_cos(angle: f32) -> (f32, f32) {
    // Adding this leaves the nearest integer in the lowest bits.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    const SINE: [f64; 3] = [
        -0.166_666_549_437_010_84,
        0.008_332_178_146_138_854,
        -0.000_195_172_989_813_857_25,
    ];
    const COSINE: [f64; 4] = [
        -0.499_999_997_251_082_24,
        0.041_666_623_324_344_516,
        -0.001_388_676_379_437_604,
        2.439_045_070_356_454_2e-5,
    ];
    let shifted = f64::from(angle) * core::f64::consts::FRAC_2_PI + ROUNDER;
    let r = f64::from(angle) - (shifted - ROUNDER) * core::f64::consts::FRAC_PI_2;
    let w = r * r;
    let sin = (r + r * w * (SINE[0] + w * (SINE[1] + w * SINE[2]))) as f32;
    let cos = (1.0 + w * (COSINE[0] + w * (COSINE[1] + w * (COSINE[2] + w * COSINE[3])))) as f32;
    match shifted.to_bits() % 4 {
        0 => (sin, cos),
        1 => (cos, -sin),
        2 => (-sin, -cos),
        _ => (-cos, sin),
    }
}
