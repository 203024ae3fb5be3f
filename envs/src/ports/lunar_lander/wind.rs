//! Gusts and turbulence, which never repeat.

use core::f64::consts::PI;

use super::physics::craft::Load;
use super::physics::geometry::vec2;
use crate::Draws;

const FORCE: f64 = 15.0;
const TORQUE: f64 = 1.5;
/// Each of the two patterns starts within this many steps of zero.
const MAX_OFFSET: i32 = 9999;

/// The current indices into the wind's force and torque sequences.
#[derive(Clone, Copy, Debug)]
pub struct Wind {
    force_index: f64,
    torque_index: f64,
}

impl Wind {
    /// Samples the offsets as NumPy's `integers` does: by Lemire's method, on 32-bit halves of a
    /// sample.
    pub fn new(draws: &mut Draws) -> Self {
        const SPAN: u32 = 2 * MAX_OFFSET as u32;
        let mut buffered_half = None;
        let mut sample_offset = || loop {
            let half = buffered_half.take().unwrap_or_else(|| {
                let bits = draws.bits();
                buffered_half = Some((bits >> 32) as u32);
                bits as u32
            });
            let scaled = u64::from(half) * u64::from(SPAN);
            if scaled as u32 >= SPAN.wrapping_neg() % SPAN {
                break f64::from((scaled >> 32) as i32 - MAX_OFFSET);
            }
        };
        Self {
            force_index: sample_offset(),
            torque_index: sample_offset(),
        }
    }

    /// The next step's load on the hull.
    pub fn next_load(&mut self) -> Load {
        let next_value = |index: &mut f64, strength: f64| {
            let waves = libm::sin(0.02 * *index) + libm::sin(PI * 0.01 * *index);
            *index += 1.0;
            (libm::tanh(waves) * strength) as f32
        };
        Load {
            force: vec2(next_value(&mut self.force_index, FORCE), 0.0),
            torque: next_value(&mut self.torque_index, TORQUE),
        }
    }
}
