//! The meaning of each function, on `f32` and on lanes.

use treeforge_envs::{Noise, Real, math};

use crate::{Binary, Unary};

impl Unary {
    /// The function's value.
    #[inline(always)]
    pub fn apply<R: Real>(self, a: R) -> R {
        match self {
            Self::Neg => -a,
            Self::Abs => a.abs(),
            Self::Sign => math::sign(a),
            Self::Floor => math::floor(a),
            Self::Ceil => math::ceil(a),
            Self::Trunc => math::trunc(a),
            Self::Round => a.round(),
            Self::Sqrt => a.sqrt(),
            Self::Exp => math::exp(a),
            Self::Expm1 => math::expm1(a),
            Self::Log => math::log(a),
            Self::Log1p => math::log1p(a),
            Self::Sin => math::sin(a),
            Self::Cos => math::cos(a),
            Self::Tan => math::tan(a),
            Self::Asin => math::asin(a),
            Self::Acos => math::acos(a),
            Self::Atan => math::atan(a),
            Self::Tanh => math::tanh(a),
            Self::Erf => math::erf(a),
            Self::Not => convert_mask(is_zero(a)),
        }
    }
}

impl Binary {
    /// The function's value.
    #[inline(always)]
    pub fn apply<R: Real>(self, a: R, b: R) -> R {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Mod => math::modulo(a, b),
            Self::Rem => math::remainder(a, b),
            Self::Pow => math::pow(a, b),
            Self::Atan2 => math::atan2(a, b),
            Self::Less => convert_mask(a.less(b)),
            Self::LessEqual => convert_mask(a.at_most(b)),
            Self::Equal => convert_mask(math::equal(a, b)),
            Self::NotEqual => convert_mask(!math::equal(a, b)),
            Self::And => convert_mask(!(is_zero(a) | is_zero(b))),
            Self::Or => convert_mask(!(is_zero(a) & is_zero(b))),
        }
    }
}

/// Where the truth value `value` is false.
#[inline(always)]
pub fn is_zero<R: Real>(value: R) -> R::Mask {
    value.abs().at_most(0.0)
}

#[inline(always)]
fn convert_mask<R: Real>(mask: R::Mask) -> R {
    R::select(mask, 1.0, 0.0)
}

/// `table[index]`, with the index rounded down and clamped.
pub(crate) fn gather(table: &[f32], index: f32) -> f32 {
    table[(index as usize).min(table.len() - 1)]
}

/// XORed with a seed for the stream of the episode's draws, so that it differs from the steps'.
pub(crate) const EPISODE_STREAM_SALT: u64 = 0x5eed_0000_0000_0000;

/// The streams of the episode's draws and of the steps' draws. Draw `index` of step `n` is at
/// position `n * draw_count + index`.
pub(crate) fn create_streams(seed: u64) -> (Noise<f32>, Noise<f32>) {
    (Noise::new(seed ^ EPISODE_STREAM_SALT), Noise::new(seed))
}
