//! The part of a blob's code that precedes its tree: the `let` lines and the slew limits.

use crate::arithmetic::Value;
use crate::format::{Addend, CONSTANT, Reader, Shape};

/// The tag of a [`Prologue`] that needs no state. Both tags exceed that of a condition on a sum, so
/// [`Bare`](crate::Bare) rejects them with no further code.
pub const LINES: u8 = 0x40;
/// The tag of a [`Prologue`] that needs state.
pub const STATE: u8 = 0x41;
/// In a line's first byte: the line has limits.
pub const CLAMPED: u8 = 0x80;
/// The maximum number of lines.
pub const MAX_LINES: usize = 64;

/// The `let` lines and the slew limits of a blob. The default has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prologue<'a> {
    /// Whether a decision depends on earlier steps.
    pub is_stateful: bool,
    /// The number of lines.
    pub line_count: u8,
    /// One [`Reader::read_line`] per line.
    pub lines: Reader<'a>,
    /// One [`OutputState`] per output, if the blob is stateful.
    outputs: &'a [u8],
    /// The code that follows.
    pub tree: &'a [u8],
}

/// The operation of a [`Line`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Form {
    /// The sum.
    Plain = 0,
    /// The total of the sums. A nonzero parameter bounds the magnitude of each.
    Accumulate = 1,
    /// A first-order filter of the sum. The parameter is `alpha`.
    Lowpass = 2,
    /// The sum less the previous one.
    Diff = 3,
    /// The previous output times the sum; for an action, the sum if it was chosen, and else 0.
    Previous = 4,
    /// The sum, times the consecutive steps for which the previous action has been chosen.
    DwellSteps = 5,
}

/// A `let` line.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Its operation.
    pub form: Form,
    /// For [`Form::Previous`], the index of the output or action.
    pub control: u8,
    /// The number of low bits that fixed point rounds off the 32-bit result, to give an `i16`.
    pub value_shift: u8,
    /// A word whose meaning the form defines.
    pub parameter: u32,
    /// The minimum and the maximum of the result.
    pub limits: Option<[u32; 2]>,
    /// The sum, which reads inputs and earlier lines.
    pub addends: &'a [Addend],
    /// The number of bits by which fixed point shifts the sum to the right.
    pub shift: u8,
}

/// How a stateful blob keeps an output from one step to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputState {
    /// [`ROUND`](crate::format::ROUND) for an integer output, and otherwise 0.
    pub rounding: u8,
    /// The maximum change per step, or 0 for no limit.
    pub slew: u32,
    /// The previous value at the first step.
    pub initial: u32,
}

const OUTPUT_STATE_BYTES: usize = 9;

impl<'a> Prologue<'a> {
    /// Locates the parts of a blob's `code`; `None` if its prologue is truncated.
    pub fn parse(code: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(code);
        let Some(&[tag @ (LINES | STATE), line_count]) = reader.take() else {
            return Some(Self {
                tree: code,
                ..Self::default()
            });
        };
        Some(Self {
            is_stateful: tag == STATE,
            line_count,
            lines: Reader(reader.read_byte_string()?),
            outputs: reader.read_byte_string()?,
            tree: reader.0,
        })
    }

    /// The record of the output at `index`; the default if the blob is stateless.
    pub fn get_output(&self, index: usize) -> OutputState {
        let read = |mut reader: Reader<'_>| {
            Some(OutputState {
                rounding: reader.take::<1>()?[0],
                slew: reader.read_word()?,
                initial: reader.read_word()?,
            })
        };
        let record = self.outputs.get(index.wrapping_mul(OUTPUT_STATE_BYTES)..);
        record.map(Reader).and_then(read).unwrap_or_default()
    }

    /// Whether it fits `shape`, which has `output_count` outputs.
    pub(crate) fn is_valid<V: Value>(&self, shape: Shape, output_count: usize) -> bool {
        let record_count = if self.is_stateful { output_count } else { 0 };
        let mut lines = self.lines;
        let is_next_line_valid = |index: u8| {
            let is_addend = |addend: &Addend| {
                addend[0] == CONSTANT || addend[0] < shape.inputs.wrapping_add(index)
            };
            lines.read_line().is_some_and(|line| {
                let has_valid_form = match line.form {
                    Form::Plain => true,
                    _ if !self.is_stateful => false,
                    Form::Accumulate => line.limits.is_some(),
                    Form::DwellSteps => line.limits.is_some() && output_count == 0,
                    Form::Lowpass | Form::Diff | Form::Previous => line.limits.is_none(),
                };
                has_valid_form
                    && line.control <= shape.last_control
                    && line.addends.iter().all(is_addend)
            })
        };
        usize::from(self.line_count) <= MAX_LINES
            && shape.inputs.checked_add(self.line_count).is_some()
            && self.outputs.len() == record_count * OUTPUT_STATE_BYTES
            && (0..record_count).all(|index| self.get_output(index).slew <= V::MAX_SLEW)
            && (0..self.line_count).all(is_next_line_valid)
            && lines.0.is_empty()
    }
}

impl<'a> Reader<'a> {
    /// Reads a `let` line.
    pub fn read_line(&mut self) -> Option<Line<'a>> {
        let &[tag, control, value_shift] = self.take()?;
        let form = match tag & !CLAMPED {
            0 => Form::Plain,
            1 => Form::Accumulate,
            2 => Form::Lowpass,
            3 => Form::Diff,
            4 => Form::Previous,
            5 => Form::DwellSteps,
            _ => return None,
        };
        let parameter = self.read_word()?;
        let limits = match tag & CLAMPED {
            0 => None,
            _ => Some([self.read_word()?, self.read_word()?]),
        };
        let (addends, shift) = self.read_output()?;
        Some(Line {
            form,
            control,
            value_shift: value_shift % u32::BITS as u8,
            parameter,
            limits,
            addends,
            shift: shift % u32::BITS as u8,
        })
    }

    fn read_word(&mut self) -> Option<u32> {
        self.take().copied().map(u32::from_le_bytes)
    }
}

/// The multiplier and the shift that a fixed-point filter's `parameter` holds: `alpha` is
/// `multiplier / 2^(15 + shift)`.
#[must_use]
pub const fn split_alpha(parameter: u32) -> (i32, u8) {
    (parameter as u16 as i32, (parameter >> 16) as u8 % 32)
}
