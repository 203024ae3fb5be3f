//! Table lookup with linear interpolation.

use crate::Real;

/// Up to this many points, testing every segment on lanes is faster than a search in each lane.
const MAX_SCANNED_POINTS: usize = 32;

/// The piecewise linear function through the points (`xs[i]`, `ys[i]`), constant beyond both ends.
/// `xs` must be strictly increasing.
///
/// # Panics
/// If `xs` is empty, or `ys` is shorter.
#[inline(always)]
pub fn interpolate<R: Real>(x: R, xs: &[f32], ys: &[f32]) -> R {
    if R::LANES == 1 || xs.len() > MAX_SCANNED_POINTS {
        let mut lanes = [0.0; 64];
        x.store(&mut lanes);
        for value in &mut lanes[..R::LANES] {
            *value = search_segment(*value, xs, ys);
        }
        return R::load(&lanes);
    }
    let x = x.clamp(xs[0], xs[xs.len() - 1]);
    let mut result = x;
    for index in 0..xs.len() {
        result = R::select(
            x.at_least(xs[index]),
            evaluate_segment(x, xs, ys, index),
            result,
        );
    }
    result
}

fn search_segment(x: f32, xs: &[f32], ys: &[f32]) -> f32 {
    let x = Real::clamp(x, xs[0], xs[xs.len() - 1]);
    evaluate_segment(x, xs, ys, xs[1..].partition_point(|&start| start <= x))
}

#[inline(always)]
fn evaluate_segment<R: Real>(x: R, xs: &[f32], ys: &[f32], index: usize) -> R {
    let slope = match xs.get(index + 1) {
        Some(end) => (ys[index + 1] - ys[index]) / (end - xs[index]),
        None => 0.0,
    };
    (x - xs[index]) * slope + ys[index]
}
