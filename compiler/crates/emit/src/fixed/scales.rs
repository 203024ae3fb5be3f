//! Scales that the user chooses, so that the integers are a converter's own counts.

use std::str::FromStr;

use treeforge_policy::blob::{Scales, is_valid_scale};
use treeforge_policy::{Error, Interface, Number, Range, Result, format_suggestion};
use treeforge_runtime::Scale;

use super::quantize_limits;

/// The scale of an input or output, in place of the one that its range gives: the integer `n`
/// stands for `offset + n * step`.
///
/// Its text is `NAME=STEP` or `NAME=STEP,OFFSET`, where a number may be a fraction, as `1/255`.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedScale {
    /// The name of the input or output.
    pub name: String,
    /// The quantity of one count. It is positive.
    pub step: f32,
    /// The quantity that 0 stands for.
    pub offset: f32,
}

impl FromStr for NamedScale {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse_number = |text: &str| {
            let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
            let parse = |text: &str| text.trim().parse::<f64>().ok();
            Some((parse(numerator)? / parse(denominator)?) as f32)
        };
        let parse = || {
            let (name, numbers) = text.split_once('=')?;
            let (step, offset) = numbers.split_once(',').unwrap_or((numbers, "0"));
            Some(Self {
                name: name.trim().to_owned(),
                step: parse_number(step)?,
                offset: parse_number(offset)?,
            })
        };
        parse().ok_or_else(|| {
            Error::Invalid(
                "expected NAME=STEP or NAME=STEP,OFFSET, as in `temp=200/4096,-20`".into(),
            )
        })
    }
}

/// The scales that the ranges of `interface` give, except for those in `overrides`.
pub(crate) fn build_scales(interface: &Interface, overrides: &[NamedScale]) -> Result<Scales> {
    let mut scales = Scales::from_interface(interface)?;
    let outputs = interface.controls.outputs();
    for (index, NamedScale { name, step, offset }) in overrides.iter().enumerate() {
        let scale = Scale {
            offset: *offset,
            step: *step,
        };
        let reject = |cause: &str| Error::Invalid(format!("the scale of `{name}` {cause}"));
        if overrides[..index].iter().any(|other| other.name == *name) {
            return Err(reject("is given twice"));
        }
        if !is_valid_scale(&scale) {
            return Err(reject("needs a positive step, and finite numbers"));
        }
        let input = (interface.inputs.iter()).position(|input| input.name == *name);
        let output = outputs.iter().position(|output| output.name == *name);
        let (target, range) = match (input, output) {
            (Some(_), Some(_)) => {
                return Err(reject(
                    "is ambiguous: an input and an output have that name",
                ));
            }
            (Some(index), None) => (&mut scales.inputs[index], interface.inputs[index].range),
            (None, Some(index)) if outputs[index].is_integer => {
                return Err(reject(
                    "cannot be chosen: an `integer` output has a step of 1",
                ));
            }
            (None, Some(index)) => (&mut scales.outputs[index], Some(outputs[index].range)),
            (None, None) => {
                let output_names = outputs.iter().map(|output| output.name.as_str());
                let names = interface.input_names().into_iter().chain(output_names);
                let suggestion = format_suggestion(name, names);
                return Err(reject(&format!("names no input or output; {suggestion}")));
            }
        };
        let range = range.unwrap_or(Range::ALL);
        let [low, high] = [range.low, range.high].map(|end| ((end - offset) / step).round());
        if low < i16::MIN.into() || high > i16::MAX.into() {
            return Err(reject(&format!(
                "maps its range {range} to the counts {} to {}, beyond the -32768 to 32767 of \
                 `i16`; change the offset or the step, or narrow the range",
                Number(low),
                Number(high)
            )));
        }
        let [low, high] = quantize_limits(range, scale).map(|end| end.to_f64());
        if low >= high && range.low < range.high || low > high {
            return Err(reject(&format!(
                "has a step too large for its range {range}"
            )));
        }
        *target = scale;
    }
    Ok(scales)
}
