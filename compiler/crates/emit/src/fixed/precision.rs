//! Checks that fixed point keeps every term of a condition, and the magnitude of every output.

use std::collections::BTreeSet;

use treeforge_policy::blob::Scales;
use treeforge_policy::{
    Condition, Error, Hint, Interface, Leaf, Let, LetForm, Number, Policy, Result, Sum, Tree,
};

use super::{QuantizedSum, describe_steps};
use crate::lines::Line;
use crate::program::{Formula, LoweredCondition, Node, Program};

/// The maximum error of an output, as a fraction of the span of the values that the policy gives
/// it.
const MAX_RELATIVE_ERROR: f64 = 0.1;

/// The most steps of its operands that a line's state may fail to resolve.
const MAX_DEAD_BAND_STEPS: f64 = 4.0;

/// Fails if converting `policy` to fixed point drops a term, computes an output coarsely, or stalls
/// an accumulator or a filter.
pub fn check_precision(policy: &Policy) -> Result<()> {
    check_precision_at(policy, &Scales::from_policy(policy)?)
}

/// As [`check_precision`], with these `scales` of the inputs and outputs.
pub fn check_precision_at(policy: &Policy, scales: &Scales) -> Result<()> {
    if policy.is_fixed_point() {
        return Ok(());
    }
    let program = Program::with_scales(policy, Some(scales.clone()), &|_| true)?;
    let (interface, root) = (&program.tree_interface, &program.root);
    // To the checks, the lines are further inputs.
    let scales = &Scales {
        inputs: (program.scales.as_ref()).map_or_else(Vec::new, Scales::collect_operand_scales),
        ..scales.clone()
    };
    for (index, (line, lowered)) in policy.lets.iter().zip(&program.lines).enumerate() {
        let step = scales.inputs[program.input_count() + index].step;
        check_line(interface, scales, line, lowered, step)?;
    }
    let mut formulas_by_output = vec![Vec::new(); scales.outputs.len()];
    for pair in policy.tree.nodes().zip(root.nodes()) {
        match pair {
            (Tree::Split(split), Node::Split(fixed_condition, _)) => {
                check_terms(interface, scales, &split.condition, fixed_condition)?;
            }
            (Tree::Leaf(Leaf::Guarded(float)), Node::Guarded(fixed)) => {
                for (float_condition, fixed_condition) in float.conditions().zip(fixed.conditions())
                {
                    check_terms(interface, scales, float_condition, fixed_condition)?;
                }
            }
            (Tree::Leaf(Leaf::Outputs(sums)), Node::Outputs(formulas)) => {
                for (index, pair) in sums.iter().zip(formulas).enumerate() {
                    formulas_by_output[index].push(pair);
                }
            }
            _ => {}
        }
    }
    (formulas_by_output.iter().enumerate())
        .try_for_each(|(index, formulas)| check_output(interface, scales, index, formulas))
}

/// `lowered` is the fixed-point form of `line`, and its value has this `step`.
fn check_line(
    interface: &Interface,
    scales: &Scales,
    line: &Let,
    lowered: &Line,
    step: f32,
) -> Result<()> {
    let Some(sum) = line.form.sum() else {
        return Ok(());
    };
    let reject = |problem: String, remedy: &str| {
        Err(Error::Invalid(format!(
            "in fixed point, the line `{}` {problem}; {remedy}, or use floating point",
            line.name
        ))
        .with_hint(Hint::UseFloatingPoint))
    };
    let products = (lowered.formula.sum.iter()).filter(|product| product.input.is_some());
    let mut terms = sum.terms().zip(products);
    if let Some((term, _)) =
        terms.find(|(term, product)| term.weight != 0.0 && product.factor.bits() == 0)
    {
        let name = &interface.inputs[term.input].name;
        return reject(
            format!("loses `{name}`, whose weight rounds to 0"),
            "narrow the declared ranges, remove the term",
        );
    }
    let unit = f64::from(step) / f64::from(1_u32 << lowered.value_shift);
    let weights = QuantizedSum::new(sum.terms(), &scales.inputs).weights;
    let operand_step: f64 = weights.iter().map(|(_, weight)| weight.abs()).sum();
    let (dead_band, resolution, remedy) = match line.form {
        LetForm::Accumulate { max_increment, .. } => {
            let increment = if operand_step > 0.0 {
                operand_step
            } else {
                super::add_constants(sum).abs() / 256.0
            };
            let resolution =
                max_increment.map_or(increment, |bound| increment.min(f64::from(bound) / 256.0));
            (unit / 2.0, resolution, "narrow its range")
        }
        LetForm::Lowpass { alpha, .. } => {
            let resolution = operand_step.max(step.into());
            (unit / f64::from(alpha), resolution, "raise `alpha`")
        }
        _ => return Ok(()),
    };
    if resolution > 0.0 && dead_band > MAX_DEAD_BAND_STEPS * resolution {
        let problem = format!("cannot resolve changes below {}", Number(dead_band as f32));
        return reject(problem, remedy);
    }
    Ok(())
}

fn check_terms(
    interface: &Interface,
    scales: &Scales,
    float_condition: &Condition,
    fixed_condition: &LoweredCondition,
) -> Result<()> {
    let factors = (fixed_condition.side.products().iter()).map(|product| product.factor.to_f64());
    let mut terms = float_condition.terms.iter().zip(factors);
    let Some((dropped, _)) = terms.find(|(term, factor)| term.weight != 0.0 && *factor == 0.0)
    else {
        return Ok(());
    };
    let others = float_condition.terms.iter().map(|term| term.input);
    let others = others.filter(|&input| input != dropped.input).collect();
    Err(Error::Invalid(format!(
        "in fixed point, the weight of `{}` in `{}` rounds to 0 beside {}; narrow the other \
         inputs' declared ranges, remove the term, or use floating point",
        interface.inputs[dropped.input].name,
        interface.format_condition(float_condition),
        describe_steps(interface, &scales.inputs, &others)
    ))
    .with_hint(Hint::UseFloatingPoint))
}

/// `formulas` holds the float and the fixed-point form of the output at `index` in each leaf.
fn check_output(
    interface: &Interface,
    scales: &Scales,
    index: usize,
    formulas: &[(&Sum, &Formula)],
) -> Result<()> {
    let (output, scale) = (&interface.controls.outputs()[index], scales.outputs[index]);
    let extents: Vec<[f32; 2]> = (formulas.iter())
        .map(|(sum, _)| {
            compute_extent(interface, sum).map(|end| output.clamp_and_round(end as f32))
        })
        .collect();
    let ends = extents.as_flattened().iter().map(|&end| f64::from(end));
    let span = ends.clone().fold(f64::MIN, f64::max) - ends.fold(f64::MAX, f64::min);
    let build_error = |problem: String, cause: String| {
        Error::Invalid(format!(
            "in fixed point, `{}` {problem}, because of {cause}; narrow the declared range, or \
             use floating point",
            output.name
        ))
        .with_hint(Hint::UseFloatingPoint)
    };
    let own_step = || format!("its step of {}", Number(scale.step));
    for (&(sum, formula), [low, high]) in formulas.iter().zip(extents) {
        let (input_error, output_error) = if low == high {
            let rounded = scale.dequantize(scale.quantize(low));
            if low != 0.0 && rounded == 0.0 {
                return Err(build_error(
                    format!("is 0 instead of {}", Number(low)),
                    own_step(),
                ));
            }
            (0.0, f64::from((rounded - low).abs()))
        } else {
            let rounding = if output.is_integer {
                0.0
            } else {
                scale.step / 2.0
            };
            (
                compute_input_error(sum, formula, scales, index),
                rounding.into(),
            )
        };
        let error = input_error + output_error;
        if span > 0.0 && error > MAX_RELATIVE_ERROR * span {
            let problem = format!(
                "can be off by {error:.3e} in a span of {}",
                Number(span as f32)
            );
            let inputs: BTreeSet<usize> = sum.terms().map(|term| term.input).collect();
            let cause = if input_error > output_error {
                describe_steps(interface, &scales.inputs, &inputs)
            } else {
                own_step()
            };
            return Err(build_error(problem, cause));
        }
    }
    Ok(())
}

/// The minimum and the maximum of `sum` within the declared ranges.
fn compute_extent(interface: &Interface, sum: &Sum) -> [f64; 2] {
    sum.terms()
        .fold([super::add_constants(sum); 2], |[low, high], term| {
            let range = interface.inputs[term.input].range;
            let ends = range.map_or([f32::MIN, f32::MAX], |range| [range.low, range.high]);
            let [a, b] = ends.map(|end| f64::from(end) * f64::from(term.weight));
            [low + a.min(b), high + a.max(b)]
        })
}

/// The maximum change that rounding the inputs and the weights causes in the output at `index`.
fn compute_input_error(sum: &Sum, formula: &Formula, scales: &Scales, index: usize) -> f64 {
    let unit = f64::from(scales.outputs[index].step) / f64::from(1_u32 << formula.shift);
    let exact = QuantizedSum::new(sum.terms(), &scales.inputs).weights;
    let products = formula.sum.iter().filter(|product| product.input.is_some());
    let errors = exact.iter().zip(products).map(|((_, weight), product)| {
        weight.abs() / 2.0
            + (product.factor.to_f64() * unit - weight).abs() * super::MAX_INPUT_MAGNITUDE
    });
    errors.sum()
}
