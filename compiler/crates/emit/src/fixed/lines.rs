//! `let` lines and slew limits in fixed point.
//!
//! A line computes and keeps 32 bits, in a *unit* that is a power of two. The tree and later lines
//! read it as they read an input: as an `i16`, in a step that is a power of two times the unit.

use treeforge_policy::blob::{Scales, is_valid_scale};
use treeforge_policy::{
    Addend, Error, Hint, Input, Interface, LetForm, Number, Output, Policy, Range, Result, Sum,
};
use treeforge_runtime::Scale;

use super::ranges::compute_line_ranges;
use super::{QuantizedSum, add_constants, quantize_formula, round_to_constant};
use crate::lines::{Line, OutputState};
use crate::program::{Constant, Formula};

/// The maximum magnitude of a total, and twice that of a line's sum on any inputs, in units. The
/// sum of the two, and the difference of two sums, then fit an `i32` with room for rounding.
const MAX_TOTAL: f64 = (1 << 30) as f64;
/// The maximum ratio of a line's step to its unit.
const MAX_UNITS_PER_STEP: f64 = (1 << 29) as f64;
/// A filter's `alpha` is a multiplier of at most this, times a power of two.
const MAX_MULTIPLIER: f64 = (1 << 15) as f64;

/// Quantizes the lines of `policy`, whose outputs have these `limits`, and sets their `scales`.
/// Also returns the declarations as the tree sees them, with a range for every line.
pub(crate) fn quantize_lines(
    policy: &Policy,
    scales: &mut Scales,
    limits: &[[Constant; 2]],
) -> Result<(Vec<Line>, Interface)> {
    let (mut lines, mut interface) = (Vec::new(), policy.interface.clone());
    scales.lines.clear();
    if policy.lets.is_empty() {
        return Ok((lines, interface));
    }
    for (line, range) in policy.lets.iter().zip(compute_line_ranges(policy)?) {
        let mut lowered = Line::lower_float(line);
        let scale = match line.form {
            LetForm::Previous { control } => {
                let output = (scales.outputs.get(control).copied()).zip(limits.get(control));
                quantize_previous(&mut lowered, output)
            }
            _ => quantize_line(
                &mut lowered,
                &line.form,
                range,
                &scales.collect_operand_scales(),
            ),
        };
        if !is_valid_scale(&scale) {
            return Err(Error::Invalid(format!(
                "the values of the line `{}` are too large or too small for fixed point",
                line.name
            ))
            .with_hint(Hint::UseFloatingPoint));
        }
        lines.push(lowered);
        scales.lines.push(scale);
        interface.inputs.push(Input {
            name: line.name.clone(),
            range: Some(range),
        });
    }
    Ok((lines, interface))
}

/// Multiplies the previous `output`, or the flag of an action, so that it fills an `i16`. A sum's
/// weights assume that every operand does.
fn quantize_previous(line: &mut Line, output: Option<(Scale, &[Constant; 2])>) -> Scale {
    let flag = Scale {
        offset: 0.0,
        step: 1.0,
    };
    let (scale, magnitude) = output.map_or((flag, 1.0), |(scale, [low, high])| {
        (scale, low.to_f64().abs().max(high.to_f64().abs()).max(1.0))
    });
    let multiplier = 1 << ((f64::from(i16::MAX) / magnitude) as u32).max(1).ilog2();
    line.formula = Formula::from_constant(Constant::Integer(multiplier));
    Scale {
        step: scale.step / multiplier as f32,
        ..scale
    }
}

/// Replaces the constants of `line`, which has this `form`. Returns the scale of its value.
fn quantize_line(line: &mut Line, form: &LetForm, range: Range, operands: &[Scale]) -> Scale {
    let Scale { offset, step } = match form {
        LetForm::Plain { .. } | LetForm::Lowpass { .. } => Scale::covering(range.low, range.high),
        _ => Scale::covering(range.low.min(0.0), range.high.max(0.0)),
    };
    let (mut sum, mut operands) = (
        (form.sum().cloned()).unwrap_or_else(|| Sum(vec![Addend::Constant(1.0)])),
        operands.to_vec(),
    );
    if let LetForm::Diff { .. } = form {
        // Constants cancel, and would only use up bits.
        sum.0.retain(|addend| matches!(addend, Addend::Term(_)));
        operands.iter_mut().for_each(|scale| scale.offset = 0.0);
    }
    let terms = QuantizedSum::new(sum.terms(), &operands);
    let constant = add_constants(&sum) + terms.constant - f64::from(offset);
    let max_sum = terms.compute_max_magnitude() + constant.abs();
    let max_total =
        (form.declared_range()).map_or(0.0, |Range { low, high }| low.abs().max(high.abs()));
    let min_unit = (2.0 * max_sum).max(max_total.into()) / MAX_TOTAL;
    let unit = match form {
        LetForm::Plain { .. } => {
            round_up_to_power_of_two((2.0 * max_sum / MAX_TOTAL).max(step.into()))
        }
        LetForm::DwellSteps { .. } => round_up_to_power_of_two(min_unit.max(step.min(1.0).into())),
        _ => round_up_to_power_of_two(min_unit.max(f64::from(step) / MAX_UNITS_PER_STEP)),
    };
    let scale = Scale {
        offset,
        step: step.max(unit),
    };
    let to_units = |value: f32| (f64::from(value) - f64::from(offset)) / f64::from(unit);

    let unit_scale = Scale { offset, step: unit };
    line.formula = reduce_formula(quantize_formula(&sum, &operands, unit_scale, false));
    line.value_shift = ((scale.step / unit) as u32).max(1).ilog2() as u8;
    line.limits = form.declared_range().map(|range| {
        [range.low, range.high].map(|end| match form {
            LetForm::Plain { .. } => Constant::Integer(scale.quantize(end).into()),
            _ => round_to_constant(to_units(end)),
        })
    });
    line.parameter = match *form {
        LetForm::Accumulate { max_increment, .. } => {
            max_increment.map(|bound| round_to_constant(to_units(bound).clamp(1.0, MAX_TOTAL)))
        }
        LetForm::Lowpass { alpha, .. } => Some(quantize_alpha(alpha)),
        _ => None,
    };
    scale
}

/// The word that [`split_alpha`](treeforge_runtime::format::split_alpha) reads.
fn quantize_alpha(alpha: f32) -> Constant {
    const MAX_SHIFT: i32 = 29;
    let scale = |shift: i32| f64::from(alpha) * f64::from(1 << shift) * MAX_MULTIPLIER;
    let shift = (1..=MAX_SHIFT).rfind(|&shift| scale(shift) <= MAX_MULTIPLIER);
    let shift = shift.unwrap_or(0);
    Constant::Integer(shift << 16 | (scale(shift).round() as i32).max(1))
}

/// The same function, with the smallest weights and shift, and with no constant of zero. The first
/// product of `formula` is its constant.
fn reduce_formula(mut formula: Formula) -> Formula {
    let weight_bits = (formula.sum[1..].iter()).fold(0, |bits, term| bits | term.factor.bits());
    let shift = weight_bits.trailing_zeros().min(formula.shift.into());
    for product in &mut formula.sum {
        product.factor = Constant::Integer(product.factor.bits() as i32 >> shift);
    }
    formula.shift -= shift as u8;
    if formula.sum.len() > 1 && formula.sum[0].factor.bits() == 0 {
        formula.sum.remove(0);
    }
    formula
}

fn round_up_to_power_of_two(value: f64) -> f32 {
    let value = value.max(f32::MIN_POSITIVE.into());
    let floor = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
    (if floor < value { 2.0 * floor } else { floor }) as f32
}

/// The slew limit is rounded down, so that it is never exceeded.
pub(crate) fn quantize_output_state(
    output: &Output,
    scale: Scale,
    [low, high]: [Constant; 2],
) -> Result<OutputState> {
    // A slew of 0.2 in steps of 0.001 is 200 steps, although neither number is exact.
    let tolerance = 1.0 + 2.0 * f64::from(f32::EPSILON);
    let to_steps = |slew: f32| (f64::from(slew) / f64::from(scale.step) * tolerance) as u16;
    if let Some(slew) = output.slew.filter(|&slew| to_steps(slew) == 0) {
        return Err(Error::Invalid(format!(
            "in fixed point, the slew of `{}`, {}, is less than its step of {}; narrow its range, \
             give it a finer scale, or use floating point",
            output.name,
            Number(slew),
            Number(scale.step)
        ))
        .with_hint(Hint::UseFloatingPoint));
    }
    let initial = f64::from(scale.quantize(output.clamp_and_round(0.0)));
    Ok(OutputState {
        slew: (output.slew).map(|slew| Constant::Integer(to_steps(slew).into())),
        initial: round_to_constant(initial.max(low.to_f64()).min(high.to_f64())),
    })
}
