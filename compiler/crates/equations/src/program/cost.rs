//! The estimated time of a step, which sets the default budget of a search.

use super::Program;
use super::instruction::{Call, Opcode};
use crate::{Binary, Unary};

impl Program {
    /// The approximate CPU time of one step of one lane, in nanoseconds. It depends on the
    /// instructions alone, so it is the same on every machine. The costs were measured on AVX2.
    pub fn estimate_step_nanos(&self) -> f32 {
        const DISPATCH_NANOS: f32 = 0.3;
        let instruction_nanos = |opcode| match opcode {
            Opcode::Call => 0.0,
            _ => 0.12,
        };
        let call_nanos = |call| match call {
            Call::Skip(_) => 0.1,
            Call::Unary(Unary::Exp | Unary::Expm1 | Unary::Log) => 0.6,
            Call::Unary(Unary::Sin | Unary::Cos | Unary::Tan | Unary::Tanh | Unary::Log1p) => 0.7,
            Call::Unary(Unary::Asin | Unary::Acos | Unary::Atan | Unary::Erf) => 1.0,
            Call::Binary(Binary::Mod | Binary::Rem) => 0.6,
            Call::Binary(Binary::Atan2) => 1.0,
            Call::Normal(_) => 2.2,
            Call::Binary(Binary::Pow) => 2.5,
            Call::Unary(_) | Call::Binary(_) | Call::Uniform(_) => 0.2,
            Call::Column(_) | Call::Gather(_) | Call::RowGather { .. } => 1.0,
            Call::Interpolate(xs, _) => {
                0.1 * self.equations.tables[xs as usize].len().min(50) as f32
            }
            Call::Delay {
                min_steps,
                max_steps,
                ..
            } => 0.15 + 0.1 * (max_steps - min_steps).min(8) as f32,
        };
        let instructions = self.step.instructions.iter();
        (instructions.map(|instruction| instruction_nanos(instruction.opcode)))
            .chain(self.step.calls.iter().copied().map(call_nanos))
            .fold(DISPATCH_NANOS, |sum, nanos| sum + nanos)
    }
}
