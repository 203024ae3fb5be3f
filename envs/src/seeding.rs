//! The RNG of NumPy's `default_rng`, so that a seed gives the same episode here as in Gymnasium.

use rand_core::Rng;
use rand_pcg::Pcg64;

/// The generator behind Gymnasium's `reset(seed=n)`.
#[derive(Clone, Debug)]
pub struct Draws(Pcg64);

impl Draws {
    /// Creates the generator for `seed`.
    pub fn new(seed: u64) -> Self {
        let [a, b, c, d] = expand_seed(seed).map(u128::from);
        Self(Pcg64::new((a << 64) | b, (c << 64) | d))
    }

    /// The next 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// A uniform sample from [`low`, `high`).
    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.bits() >> 11) as f64 / (1_u64 << 53) as f64)
    }
}

/// NumPy's `SeedSequence`, for one 64-bit word of entropy.
fn expand_seed(seed: u64) -> [u64; 4] {
    let mut hash_input = create_hasher(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [seed as u32, (seed >> 32) as u32, 0, 0].map(&mut hash_input);
    for source in 0..4 {
        for target in (0..4).filter(|&target| target != source) {
            let scaled_target = pool[target].wrapping_mul(0xca01_f9dd);
            pool[target] = xorshift(
                scaled_target.wrapping_sub(hash_input(pool[source]).wrapping_mul(0x4973_f715)),
            );
        }
    }
    let mut hash_output = create_hasher(0x8b51_f9dd, 0x58f3_8ded);
    [0, 2, 0, 2].map(|index| {
        u64::from(hash_output(pool[index])) | u64::from(hash_output(pool[index + 1])) << 32
    })
}

fn create_hasher(mut state: u32, multiplier: u32) -> impl FnMut(u32) -> u32 {
    move |value| {
        let masked = value ^ state;
        state = state.wrapping_mul(multiplier);
        xorshift(masked.wrapping_mul(state))
    }
}

fn xorshift(value: u32) -> u32 {
    value ^ (value >> 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_bits_match_numpy() {
        for (seed, expected) in [
            (0, [0xa30f_ebcf_d9c2_825f, 0x4510_bdf8_82d9_d721]),
            (42, [0xc621_fbcd_16d9_2688, 0x705a_5661_a791_ffc1]),
        ] {
            let mut draws = Draws::new(seed);
            assert_eq!([draws.bits(), draws.bits()], expected);
        }
    }
}
