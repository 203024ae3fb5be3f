//! Fixed point: `i16` inputs and outputs, and `i32` sums that no inputs can overflow.

mod lines;
mod margin;
mod precision;
mod ranges;
mod reachability;
mod scales;

use std::collections::BTreeSet;

use treeforge_policy::blob::Scales;
use treeforge_policy::{
    Addend, Condition, Decision, Interface, MAX_INPUTS, Number, Policy, Range, Result, Sum, Term,
};
use treeforge_runtime::Scale;

pub(super) use self::lines::{quantize_lines, quantize_output_state};
pub use self::precision::{check_precision, check_precision_at};
pub(super) use self::reachability::check_branches;
pub use self::scales::NamedScale;
pub(super) use self::scales::build_scales;
use super::program::{Constant, Formula, LoweredCondition, Node, Product, Program, Side};

/// The maximum magnitude of an `i16`.
const MAX_INPUT_MAGNITUDE: f64 = 32_768.0;
/// The maximum total magnitude of a sum's addends before rounding. Rounding adds at most half of
/// `MAX_INPUT_MAGNITUDE` to each, and the total still fits an `i32`.
const MAX_SUM_MAGNITUDE: f64 =
    i32::MAX as f64 - MAX_INPUT_MAGNITUDE * (MAX_INPUTS + 1) as f64 / 2.0;

/// The fixed-point form of a policy, as `emit --fixed` generates it. Its [`decide`](Self::decide)
/// is the reference that the fixed-point back ends must match.
pub struct FixedPolicy {
    scales: Scales,
    root: Node,
    limits: Vec<[Constant; 2]>,
    /// For a policy with `let` lines or state, its blob, which the runtime's interpreter evaluates.
    blob: Option<Policy>,
}

impl FixedPolicy {
    /// Fails if an input has no declared range, or if the ranges give scales that lose a branch.
    pub fn new(policy: &Policy) -> Result<Self> {
        let Program { root, limits, .. } = Program::new(policy, true)?;
        let needs_interpreter = !policy.lets.is_empty() || policy.is_stateful();
        let blob = needs_interpreter.then(|| crate::convert_to_fixed_point(policy));
        Ok(Self {
            blob: blob.transpose()?,
            scales: Scales::from_policy(policy)?,
            root,
            limits,
        })
    }

    /// The scales of its inputs and outputs.
    pub fn scales(&self) -> &Scales {
        &self.scales
    }

    /// Quantizes `inputs`, decides on the integers, and returns any outputs in their own units.
    /// For a stateful policy, this is the first step of a run.
    ///
    /// # Panics
    /// If `inputs` is shorter than the list of inputs.
    pub fn decide(&self, inputs: &[f32]) -> Decision {
        if let Some(blob) = &self.blob {
            return blob.decide(inputs);
        }
        let integer = |constant: Constant| constant.bits() as i32;
        let input = |index: usize| i32::from(self.scales.inputs[index].quantize(inputs[index]));
        let evaluate_sum = |sum: &[Product]| -> i32 {
            let product =
                |part: &Product| integer(part.factor).wrapping_mul(part.input.map_or(1, input));
            // As in the runtime: only a blob from another tool can overflow.
            sum.iter().map(product).fold(0, i32::wrapping_add)
        };
        let holds = |condition: &LoweredCondition| {
            let side = match &condition.side {
                Side::Input(index) => input(*index),
                Side::Sum(sum) => evaluate_sum(sum),
            };
            condition
                .comparison
                .holds(side, integer(condition.threshold))
        };
        let mut node = &self.root;
        loop {
            match node {
                Node::Split(condition, branches) => {
                    node = &branches[usize::from(!holds(condition))]
                }
                Node::Guarded(guards) => return Decision::Allowed(guards.evaluate(holds)),
                Node::Action(action) => return Decision::Action(*action),
                Node::Allowed(actions) => return Decision::Allowed(*actions),
                Node::Outputs(formulas) => {
                    let output = |(index, formula): (usize, &Formula)| {
                        let [low, high] = self.limits[index].map(integer);
                        let sum = evaluate_sum(&formula.sum);
                        let is_tie =
                            formula.shift > 0 && sum.trailing_zeros() >= formula.shift.into();
                        let mask = !i32::from(formula.is_integer && is_tie);
                        let value = (sum >> formula.shift & mask).clamp(low, high);
                        self.scales.outputs[index].dequantize(value as i16)
                    };
                    return Decision::Outputs(formulas.iter().enumerate().map(output).collect());
                }
            }
        }
    }
}

/// The names of `inputs`, each followed by `describe(input)`, for an error message.
fn list_inputs(
    interface: &Interface,
    inputs: &BTreeSet<usize>,
    describe: impl Fn(usize) -> String,
) -> String {
    const MAX_LISTED: usize = 8;
    let describe =
        |&input: &usize| format!("`{}` {}", interface.inputs[input].name, describe(input));
    let mut parts: Vec<String> = inputs.iter().take(MAX_LISTED).map(describe).collect();
    parts.extend(
        (inputs.len() > MAX_LISTED).then(|| format!("and {} more", inputs.len() - MAX_LISTED)),
    );
    parts.join(", ")
}

fn describe_steps(interface: &Interface, scales: &[Scale], inputs: &BTreeSet<usize>) -> String {
    list_inputs(interface, inputs, |input| {
        format!("in steps of {}", Number(scales[input].step))
    })
}

pub(super) fn quantize_condition(
    condition: &Condition,
    scales: &[Scale],
    keeps_ties: bool,
) -> LoweredCondition {
    let sum = QuantizedSum::new(condition.terms.iter().copied(), scales);
    let threshold = f64::from(condition.threshold) - sum.constant;
    let (side, threshold) = match condition.axis_aligned_input() {
        Some(input) => {
            let steps = threshold / f64::from(scales[input].step);
            let threshold = if steps.abs() < MAX_INPUT_MAGNITUDE - 1.0 {
                quantize_threshold(condition, scales[input])
            } else {
                steps
            };
            (Side::Input(input), threshold)
        }
        None => {
            // The floor keeps the factor finite when every weight is zero.
            let factor = MAX_SUM_MAGNITUDE / sum.compute_max_magnitude().max(1e-200);
            let factor = if keeps_ties {
                sum.preserve_ties(threshold, factor)
            } else {
                factor
            };
            (Side::Sum(sum.build_products(factor)), threshold * factor)
        }
    };
    LoweredCondition {
        side,
        comparison: condition.comparison,
        threshold: round_to_constant(threshold),
    }
}

/// Rounds the threshold as an input is rounded, so that the threshold itself keeps its branch. If
/// that would give an integer reading the wrong branch, as 11 in `count > 10.5`, it moves by a step.
fn quantize_threshold(condition: &Condition, scale: Scale) -> f64 {
    let rounded = scale.quantize(condition.threshold);
    let is_misclassified = |reading: &f32| {
        let outcome = condition
            .comparison
            .holds(scale.quantize(*reading), rounded);
        scale.step <= 1.0 && outcome != condition.comparison.holds(*reading, condition.threshold)
    };
    let misclassified = [condition.threshold.floor(), condition.threshold.ceil()]
        .into_iter()
        .find(is_misclassified);
    f64::from(rounded)
        + misclassified.map_or(0.0, |reading| {
            (condition.threshold - reading).signum().into()
        })
}

fn add_constants(sum: &Sum) -> f64 {
    let constants = sum.0.iter().map(|addend| match *addend {
        Addend::Constant(value) => f64::from(value),
        Addend::Term(_) => 0.0,
    });
    constants.sum()
}

pub(super) fn quantize_formula(
    sum: &Sum,
    scales: &[Scale],
    output: Scale,
    is_integer: bool,
) -> Formula {
    const MAX_SHIFT: u8 = 30;
    let terms = QuantizedSum::new(sum.terms(), scales);
    let step = f64::from(output.step);
    let constant = add_constants(sum) + terms.constant - f64::from(output.offset);
    // The added step is headroom for the half that turns the shift into rounding to nearest.
    let headroom =
        MAX_SUM_MAGNITUDE / ((terms.compute_max_magnitude() + constant.abs() + step) / step);
    let has_terms = !terms.weights.is_empty();
    let constant = if is_integer && !has_terms {
        constant.round_ties_even()
    } else {
        constant
    };
    let shift = (1..=MAX_SHIFT).rfind(|&shift| has_terms && f64::from(1_u32 << shift) <= headroom);
    let shift = shift.unwrap_or(0);
    // With `headroom` below 1 the output crosses its entire range within a few steps of the inputs.
    // Scaling the sum down preserves the position of that transition.
    let factor = f64::from(1_u32 << shift).min(headroom) / step;
    let bias = Product {
        factor: round_to_constant(constant * factor + f64::from((1_u32 << shift) >> 1)),
        input: None,
    };
    let sum = [vec![bias], terms.build_products(factor)].concat();
    Formula {
        sum,
        shift,
        is_integer,
    }
}

/// The minimum and maximum integers that represent values within `range`.
pub(super) fn quantize_limits(range: Range, scale: Scale) -> [Constant; 2] {
    // A step such as 1/255 is itself rounded, which must not cost the last count.
    let is_power_of_two = scale.step.to_bits() << 9 == 0;
    let magnitude = range
        .low
        .abs()
        .max(range.high.abs())
        .max(scale.offset.abs());
    let tolerance = if is_power_of_two {
        0.0
    } else {
        2.0 * f32::EPSILON * magnitude
    };
    let (low, high) = (scale.quantize(range.low), scale.quantize(range.high));
    [
        i32::from(low) + i32::from(scale.dequantize(low) < range.low - tolerance),
        i32::from(high) - i32::from(scale.dequantize(high) > range.high + tolerance),
    ]
    .map(Constant::Integer)
}

/// A sum of terms, expressed on the quantized inputs.
struct QuantizedSum {
    weights: Vec<(usize, f64)>,
    constant: f64,
}

impl QuantizedSum {
    fn new(terms: impl Iterator<Item = Term>, scales: &[Scale]) -> Self {
        let (mut weights, mut constant) = (Vec::new(), 0.0);
        for Term { weight, input } in terms {
            weights.push((input, f64::from(weight) * f64::from(scales[input].step)));
            constant += f64::from(weight) * f64::from(scales[input].offset);
        }
        Self { weights, constant }
    }

    /// The maximum magnitude of the sum of the terms.
    fn compute_max_magnitude(&self) -> f64 {
        let magnitudes = self.weights.iter().map(|(_, weight)| weight.abs());
        magnitudes.sum::<f64>() * MAX_INPUT_MAGNITUDE
    }

    /// `factor`, or the power of two below it if only that keeps the ties of the sum with
    /// `threshold`. Such ties are common with discrete inputs, as in `a + b + c > 1`.
    fn preserve_ties(&self, threshold: f64, factor: f64) -> f64 {
        let power_of_two = f64::from_bits(factor.to_bits() & f64::INFINITY.to_bits());
        let weights = self.weights.iter().map(|&(_, weight)| weight);
        let constants = weights.clone().chain([threshold]);
        let is_exact = |constant: f64| (constant * power_of_two).fract() == 0.0;
        let divisor =
            (weights.clone()).fold(0.0, |divisor, weight| compute_gcd(divisor, weight.abs()));
        let has_ties = constants.clone().all(is_exact) && threshold % divisor == 0.0;
        // Ties survive if rounding leaves all constants the same multiple of their exact values.
        let multiple = (divisor * factor).round();
        let is_proportional =
            |constant: f64| (constant * factor).round() == constant / divisor * multiple;
        if has_ties && !constants.clone().all(is_proportional) {
            power_of_two
        } else {
            factor
        }
    }

    fn build_products(&self, factor: f64) -> Vec<Product> {
        let product = |&(input, weight): &(usize, f64)| Product {
            factor: round_to_constant(weight * factor),
            input: Some(input),
        };
        self.weights.iter().map(product).collect()
    }
}

fn compute_gcd(mut a: f64, mut b: f64) -> f64 {
    while b != 0.0 {
        (a, b) = (b, a % b);
    }
    a
}

/// The nearest integer. It excludes the extremes of `i32`, where compilers warn of a comparison
/// that always holds, and still exceeds every sum.
fn round_to_constant(value: f64) -> Constant {
    Constant::Integer((value.round() as i32).clamp(1 - i32::MAX, i32::MAX - 1))
}
