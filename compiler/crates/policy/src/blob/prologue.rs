//! Reads the `let` lines and the slew limits of a blob that the runtime has checked.

use treeforge_runtime::Scale;
use treeforge_runtime::format::{CONSTANT, Form, Line, Prologue, ROUND, split_alpha};

use super::{Scales, clamp_to_f32, decode_fixed_sum, decode_float_sum};
use crate::{Addend, Controls, Interface, Let, LetForm, Range, Sum};

/// Sets the slew of each output; `None` if `prologue` contradicts `interface`.
pub(super) fn decode_slews(
    prologue: &Prologue<'_>,
    scales: Option<&Scales>,
    interface: &mut Interface,
) -> Option<()> {
    let (true, Controls::Outputs(outputs)) = (prologue.is_stateful, &mut interface.controls) else {
        return Some(());
    };
    for (index, output) in outputs.iter_mut().enumerate() {
        let record = prologue.get_output(index);
        output.slew = (record.slew != 0).then(|| match scales {
            Some(scales) => record.slew as f32 * scales.outputs[index].step,
            None => f32::from_bits(record.slew),
        });
        let has_initial_value =
            scales.is_some() || record.initial == output.clamp_and_round(0.0).to_bits();
        (has_initial_value && record.rounding == ROUND * u8::from(output.is_integer))
            .then_some(())?;
    }
    Some(())
}

/// For fixed point, `scales` holds those of the inputs and the lines. Returns `None` for a line
/// that no text can state.
pub(super) fn decode_lets(
    prologue: &Prologue<'_>,
    names: &[String],
    scales: Option<&[Scale]>,
) -> Option<Vec<Let>> {
    let mut lines = prologue.lines;
    let decode_let = |(index, name): (usize, &String)| {
        let decoder = LineDecoder {
            line: lines.read_line()?,
            fixed_point: scales.map(|scales| (scales, scales[scales.len() - names.len() + index])),
        };
        Some(Let {
            name: name.clone(),
            form: decoder.decode_form()?,
        })
    };
    names.iter().enumerate().map(decode_let).collect()
}

struct LineDecoder<'a> {
    line: Line<'a>,
    /// The scales of the inputs and the lines, and this line's own.
    fixed_point: Option<(&'a [Scale], Scale)>,
}

impl LineDecoder<'_> {
    fn decode_form(&self) -> Option<LetForm> {
        let Line {
            form, parameter, ..
        } = self.line;
        let range = (self.line.limits).map(|limits| limits.map(|word| self.decode_word(word)));
        let range = range.map(|[low, high]| Range { low, high });
        let sum = self.decode_sum();
        Some(match form {
            Form::Plain => LetForm::Plain { sum, range },
            Form::Accumulate => LetForm::Accumulate {
                sum,
                max_increment: (parameter != 0).then(|| self.decode_word(parameter)),
                range: range?,
            },
            Form::Lowpass => {
                let (multiplier, shift) = split_alpha(parameter);
                let alpha = match self.fixed_point {
                    Some(_) => multiplier as f32 / (1_u64 << (15 + shift)) as f32,
                    None => f32::from_bits(parameter),
                };
                LetForm::Lowpass { sum, alpha }
            }
            Form::Diff => LetForm::Diff { sum },
            Form::Previous if self.has_unit_sum() => LetForm::Previous {
                control: self.line.control.into(),
            },
            Form::DwellSteps if self.has_unit_sum() && self.line.limits?[0] == 0 => {
                LetForm::DwellSteps {
                    max_steps: range?.high,
                }
            }
            Form::Previous | Form::DwellSteps => return None,
        })
    }

    /// Whether the sum is a constant that can stand for 1.
    fn has_unit_sum(&self) -> bool {
        match (self.line.addends, self.fixed_point) {
            (&[[CONSTANT, word @ ..]], None) => f32::from_le_bytes(word) == 1.0,
            (&[[CONSTANT, word @ ..]], _) => i32::from_le_bytes(word) > 0 && self.line.shift == 0,
            _ => false,
        }
    }

    /// The scale of the line's 32-bit result, given that of its value.
    fn widen_scale(&self, scale: Scale) -> Scale {
        let step = scale.step / (1_u32 << self.line.value_shift) as f32;
        Scale { step, ..scale }
    }

    fn decode_word(&self, word: u32) -> f32 {
        let Some((_, scale)) = self.fixed_point else {
            return f32::from_bits(word);
        };
        let Scale { offset, step } = self.widen_scale(scale);
        clamp_to_f32(f64::from(word as i32) * f64::from(step) + f64::from(offset))
    }

    fn decode_sum(&self) -> Sum {
        let Line { addends, shift, .. } = self.line;
        let Some((scales, scale)) = self.fixed_point else {
            return decode_float_sum(addends);
        };
        let mut sum = decode_fixed_sum(addends, shift, scales, self.widen_scale(scale));
        // A constant within a step of zero is the bias for rounding, and `diff` cancels any.
        if let [Addend::Constant(constant), _, ..] = sum.0[..]
            && (self.line.form == Form::Diff || constant.abs() <= self.widen_scale(scale).step)
        {
            sum.0.remove(0);
        }
        sum
    }
}
