//! Random numbers within a step, identical on lanes and on a device.

use crate::{Real, Word, math};

/// An episode's stream of random numbers: a counter passed through an integer hash.
#[derive(Clone, Copy)]
pub struct Noise<R: Real> {
    counter: R::Word,
}

impl Noise<f32> {
    /// Creates the stream for `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            counter: hash_word(
                seed as u32 ^ hash_word((seed >> 32) as u32 ^ GOLDEN_RATIO_INCREMENT),
            ),
        }
    }
}

impl<R: Real> Noise<R> {
    /// Packs the streams that `lane_stream` returns into lanes.
    #[inline(always)]
    pub fn gather(mut lane_stream: impl FnMut(usize) -> Noise<f32>) -> Self {
        let counters = R::from_fn(|lane| f32::from_bits(lane_stream(lane).counter));
        Self {
            counter: counters.to_word(),
        }
    }

    /// Calls `consume_stream` with each lane's index and stream.
    #[inline(always)]
    pub fn scatter(self, mut consume_stream: impl FnMut(usize, Noise<f32>)) {
        let mut counters = [0.0; 64];
        R::from_word(self.counter).store(&mut counters);
        for (lane, counter) in counters[..R::LANES].iter().enumerate() {
            let counter = counter.to_bits();
            consume_stream(lane, Noise { counter });
        }
    }

    /// The stream's position, as a number whose bits [`from_position`](Self::from_position) reads.
    #[inline(always)]
    pub fn to_position(self) -> R {
        R::from_word(self.counter)
    }

    /// The stream at `position`.
    #[inline(always)]
    pub fn from_position(position: R) -> Self {
        let counter = position.to_word();
        Self { counter }
    }

    /// The stream after `count` calls of [`uniform`](Self::uniform) or [`gaussian`](Self::gaussian).
    #[inline(always)]
    #[must_use]
    pub fn skip(self, count: u32) -> Self {
        let counter = (self.counter).wrapping_add(count.wrapping_mul(GOLDEN_RATIO_INCREMENT));
        Self { counter }
    }

    /// A standard normal sample with true tails, out to 6.3 standard deviations.
    #[inline(always)]
    pub fn gaussian(&mut self) -> R {
        *self = self.skip(1);
        math::compute_normal_quantile(hash_word(self.counter))
    }

    /// A uniform sample from [0, 1).
    #[inline(always)]
    pub fn uniform(&mut self) -> R {
        *self = self.skip(1);
        R::from_word((hash_word(self.counter) >> 9) | 1.0_f32.to_bits().into()) - 1.0
    }

    /// An approximately normal sample with mean 0 and standard deviation 1: the scaled sum of six
    /// uniform samples, so its magnitude never exceeds 4.25. Where the tails matter, use
    /// [`gaussian`](Self::gaussian).
    #[inline(always)]
    pub fn normal(&mut self) -> R {
        let mut sum = self.uniform();
        for _ in 1..6 {
            sum = sum + self.uniform();
        }
        (sum - 3.0) * core::f32::consts::SQRT_2
    }
}

const GOLDEN_RATIO_INCREMENT: u32 = 0x9e37_79b9;

/// A bijection with good avalanche; the constants are those of Wellons's `lowbias32`.
#[inline(always)]
fn hash_word<W: Word>(word: W) -> W {
    let word = (word ^ (word >> 16)).wrapping_mul(0x7feb_352d);
    let word = (word ^ (word >> 15)).wrapping_mul(0x846c_a68b);
    word ^ (word >> 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_normal_samples_of_consecutive_seeds_are_standard_and_uncorrelated() {
        let count = 40_000;
        let draw = |seed| f64::from(Noise::new(seed).normal());
        let compute_mean = |f: &dyn Fn(u64) -> f64| (0..count).map(f).sum::<f64>() / count as f64;
        assert!(compute_mean(&draw).abs() < 0.02);
        assert!((compute_mean(&|seed| draw(seed) * draw(seed)) - 1.0).abs() < 0.03);
        assert!(compute_mean(&|seed| draw(seed) * draw(seed + 1)).abs() < 0.02);
    }
}
