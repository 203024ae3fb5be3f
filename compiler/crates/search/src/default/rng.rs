//! Random numbers that are the same on every CPU.

use rand::{Rng as _, RngExt, SeedableRng};

pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// The stream `index` of `seed`. A checkpoint stores the two numbers in place of a generator.
pub fn create_rng(seed: u64, index: u64) -> Rng {
    Rng::seed_from_u64(Rng::seed_from_u64(seed).next_u64() ^ index)
}

/// Nearly standard normal, with no logarithm: the scaled sum of four 16-bit uniform draws.
pub fn draw_normal(rng: &mut Rng) -> f64 {
    let bits = rng.next_u64();
    let sum: u64 = (0..4).map(|part| bits >> (16 * part) & 0xffff).sum();
    (sum as f64 / 65535.0 - 2.0) * 3_f64.sqrt()
}

pub fn draw_log_uniform(rng: &mut Rng, [low, high]: [f64; 2]) -> f64 {
    low * libm::pow(high / low, rng.random())
}
