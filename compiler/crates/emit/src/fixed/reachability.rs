//! Checks that fixed point reaches every branch that the float policy reaches.
//!
//! Conditions on one input narrow an interval, exactly. Conditions on sums are half-spaces: a
//! branch is safe if some point lies inside all of them by more than quantization can move it.

use std::collections::BTreeSet;

use treeforge_policy::{
    Condition, Error, Formula, Hint, Interface, MAX_DEPTH, Number, Result, Tree,
};
use treeforge_runtime::Scale;

use super::margin::{HalfSpace, maximize_margin};
use super::{MAX_INPUT_MAGNITUDE, QuantizedSum, describe_steps, list_inputs};
use crate::program::{LoweredCondition, Node, Side};

/// Margins closer than this are equal.
const MARGIN_TOLERANCE: f64 = 1e-9;
/// The maximum factor by which quantization may widen an interval that is narrower than a step.
const MAX_WIDENING: f64 = 1.5;

/// Fails if `root`, the fixed-point form of `tree`, loses or distorts a branch.
pub(crate) fn check_branches(
    interface: &Interface,
    tree: &Tree,
    root: &Node,
    scales: &[Scale],
) -> Result<()> {
    // A branch that lies outside the declared ranges, such as a trip, must stay reachable too. One
    // that lies inside them must stay reachable there.
    for is_within_ranges in [false, true] {
        let inputs = interface.inputs.iter().zip(scales);
        let intervals = inputs.map(|(input, scale)| {
            let range = input.range.filter(|_| is_within_ranges);
            let float = range.map_or([f32::NEG_INFINITY, f32::INFINITY], |range| {
                [range.low, range.high]
            });
            let fixed = float.map(|end| scale.quantize(end).into());
            Interval { float, fixed }
        });
        let mut path = Path {
            interface,
            scales,
            intervals: intervals.collect(),
            float_sums: Vec::new(),
            fixed_sums: Vec::new(),
        };
        path.check_subtree(tree, root)?;
        if let (Some(float), Node::Guarded(fixed)) = (tree.guards(), root) {
            for (float, fixed) in float.formulas.iter().zip(&fixed.formulas) {
                path.check_formula(float, fixed, true)?;
                path.check_formula(float, fixed, false)?;
            }
        }
    }
    Ok(())
}

/// The values of one input that reach a node, both ends included.
#[derive(Clone, Copy)]
struct Interval {
    float: [f32; 2],
    fixed: [i64; 2],
}

/// The constraints that the conditions above a node put on the inputs.
#[derive(Clone)]
struct Path<'a> {
    interface: &'a Interface,
    scales: &'a [Scale],
    intervals: Vec<Interval>,
    float_sums: Vec<HalfSpace>,
    fixed_sums: Vec<HalfSpace>,
}

impl Path<'_> {
    fn check_subtree(&mut self, tree: &Tree, node: &Node) -> Result<()> {
        let (Tree::Split(split), Node::Split(fixed_condition, branches)) = (tree, node) else {
            return Ok(());
        };
        let float_condition = &split.condition;
        for (outcome, tree, node) in [
            (true, &split.then_branch, &branches[0]),
            (false, &split.else_branch, &branches[1]),
        ] {
            let first_input = float_condition.terms[0].input;
            let (interval, sum_count) = (self.intervals[first_input], self.float_sums.len());
            if self.require_outcome(float_condition, fixed_condition, outcome)? {
                self.check_subtree(tree, node)?;
            }
            self.intervals[first_input] = interval;
            self.float_sums.truncate(sum_count);
            self.fixed_sums.truncate(sum_count);
        }
        Ok(())
    }

    /// Checks each way in which a guard can have this `outcome`. The conditions that must all have
    /// it are checked together, and with each of their compound siblings in turn.
    fn check_formula(
        &self,
        float: &Formula<Condition>,
        fixed: &Formula<LoweredCondition>,
        outcome: bool,
    ) -> Result<()> {
        let (pairs, needs_all) = match (float, fixed) {
            (Formula::All(float), Formula::All(fixed)) => (float.iter().zip(fixed), outcome),
            (Formula::Any(float), Formula::Any(fixed)) => (float.iter().zip(fixed), !outcome),
            (Formula::Atom(float_condition), Formula::Atom(fixed_condition)) => {
                return self
                    .clone()
                    .require_outcome(float_condition, fixed_condition, outcome)
                    .map(drop);
            }
            _ => unreachable!("lowering keeps the shape of a guard"),
        };
        let (mut path, mut remaining) = (self.clone(), Vec::new());
        for pair in pairs {
            match pair {
                // The linear programs stay as small as a tree's.
                (Formula::Atom(float_condition), Formula::Atom(fixed_condition))
                    if needs_all && path.float_sums.len() < MAX_DEPTH =>
                {
                    if !path.require_outcome(float_condition, fixed_condition, outcome)? {
                        return Ok(());
                    }
                }
                _ => remaining.push(pair),
            }
        }
        (remaining.into_iter())
            .try_for_each(|(float, fixed)| path.check_formula(float, fixed, outcome))
    }

    /// Adds a condition to the path. Returns whether any floats then satisfy the path.
    fn require_outcome(
        &mut self,
        float_condition: &Condition,
        fixed_condition: &LoweredCondition,
        outcome: bool,
    ) -> Result<bool> {
        let is_reachable = match fixed_condition.side {
            Side::Input(input) => {
                self.narrow_interval(input, float_condition, fixed_condition, outcome)?
            }
            Side::Sum(_) => self.add_half_spaces(float_condition, fixed_condition, outcome)?,
        };
        Ok(is_reachable && self.check_sums(float_condition)?)
    }

    /// Requires `outcome` of a condition on `input`. Returns whether any float gives it.
    fn narrow_interval(
        &mut self,
        input: usize,
        float_condition: &Condition,
        fixed_condition: &LoweredCondition,
        outcome: bool,
    ) -> Result<bool> {
        let is_upper_bound = float_condition.comparison.holds(0, 1) == outcome;
        let is_inclusive = float_condition.comparison.holds(0, 0) == outcome;
        let (threshold, integer) = (
            float_condition.threshold,
            i64::from(fixed_condition.threshold.bits() as i32),
        );
        let Interval { float, fixed } = &mut self.intervals[input];
        if is_upper_bound {
            float[1] = float[1].min(if is_inclusive {
                threshold
            } else {
                threshold.next_down()
            });
            fixed[1] = fixed[1].min(integer - i64::from(!is_inclusive));
        } else {
            float[0] = float[0].max(if is_inclusive {
                threshold
            } else {
                threshold.next_up()
            });
            fixed[0] = fixed[0].max(integer + i64::from(!is_inclusive));
        }
        let Interval { float, fixed } = self.intervals[input];
        if float[0] > float[1] {
            return Ok(false);
        }
        if fixed[0] > i16::MAX.into() || fixed[1] < i16::MIN.into() {
            return Err(self.build_range_error(float_condition, &[input].into()));
        }
        // The quantities that round to the integers, as far as the declared range holds them.
        let [low, high] = self.get_float_bounds(input);
        let [mut fixed_low, mut fixed_high] = [fixed[0] as f64 - 0.5, fixed[1] as f64 + 0.5];
        if let Some(range) = self.interface.inputs[input].range {
            let [range_low, range_high] =
                [range.low, range.high].map(|end| self.to_steps(input, end));
            if low >= range_low && high <= range_high {
                (fixed_low, fixed_high) = (fixed_low.max(range_low), fixed_high.min(range_high));
            }
        }
        let width = high - low;
        let is_distorted =
            width > 0.0 && width < 1.0 && fixed_high - fixed_low > MAX_WIDENING * width;
        if fixed[0] > fixed[1] || is_distorted {
            return Err(self.build_resolution_error(float_condition, &[input].into()));
        }
        Ok(true)
    }

    /// Requires `outcome` of a condition on a sum. Returns whether any floats give it.
    fn add_half_spaces(
        &mut self,
        float_condition: &Condition,
        fixed_condition: &LoweredCondition,
        outcome: bool,
    ) -> Result<bool> {
        let holds =
            |sum: f64, threshold: f64| float_condition.comparison.holds(sum, threshold) == outcome;
        let sum = QuantizedSum::new(float_condition.terms.iter().copied(), self.scales);
        let threshold = f64::from(float_condition.threshold) - sum.constant;
        let float = HalfSpace::new(sum.weights.into_iter(), threshold, holds);
        if float.bound == f64::NEG_INFINITY {
            return Ok(false);
        }
        // The weights' magnitudes add up to 2.
        if float.bound < -2.0 * MAX_INPUT_MAGNITUDE {
            return Err(self.build_range_error(float_condition, &float.inputs().collect()));
        }
        let terms = (fixed_condition.side.products().iter())
            .filter_map(|product| Some((product.input?, product.factor.to_f64())));
        self.fixed_sums.push(HalfSpace::new(
            terms,
            fixed_condition.threshold.to_f64(),
            holds,
        ));
        self.float_sums.push(float);
        Ok(true)
    }

    /// Returns whether any floats satisfy the whole path, which ends with `float_condition`.
    fn check_sums(&self, float_condition: &Condition) -> Result<bool> {
        let is_resolved = |margin: f64| margin >= 1.0 - MARGIN_TOLERANCE;
        let get_fixed_bounds = |input: usize| self.intervals[input].fixed.map(|end| end as f64);
        if is_resolved(maximize_margin(&self.fixed_sums, get_fixed_bounds)) {
            return Ok(true);
        }
        let margin = maximize_margin(&self.float_sums, |input| self.get_float_bounds(input));
        // With no margin at all, the branch holds only ties, which the integers keep.
        if margin <= MARGIN_TOLERANCE {
            return Ok(margin >= -MARGIN_TOLERANCE);
        }
        let inputs = self.float_sums.iter().flat_map(HalfSpace::inputs).collect();
        let margin_in_i16 = maximize_margin(&self.float_sums, |input| {
            (self.get_float_bounds(input))
                .map(|end| end.clamp(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE - 1.0))
        });
        Err(if margin_in_i16 < margin - MARGIN_TOLERANCE {
            self.build_range_error(float_condition, &inputs)
        } else {
            self.build_resolution_error(float_condition, &inputs)
        })
    }

    fn to_steps(&self, input: usize, value: f32) -> f64 {
        let Scale { offset, step } = self.scales[input];
        (f64::from(value) - f64::from(offset)) / f64::from(step)
    }

    /// The float interval of `input`, in steps.
    fn get_float_bounds(&self, input: usize) -> [f64; 2] {
        (self.intervals[input].float).map(|end| self.to_steps(input, end))
    }

    fn build_range_error(&self, float_condition: &Condition, inputs: &BTreeSet<usize>) -> Error {
        let extents = list_inputs(self.interface, inputs, |input| {
            let [low, high] =
                [i16::MIN, i16::MAX].map(|end| Number(self.scales[input].dequantize(end)));
            format!("at {low} and {high}")
        });
        let target = match float_condition.axis_aligned_input() {
            Some(_) => format!("past {}", Number(float_condition.threshold)),
            None => "to include inputs that take the branch".into(),
        };
        Error::Invalid(format!(
            "in fixed point, a branch of `{}` could never be taken: the integers saturate for \
             {extents}; widen the declared range {target}",
            self.interface.format_condition(float_condition)
        ))
    }

    fn build_resolution_error(
        &self,
        float_condition: &Condition,
        inputs: &BTreeSet<usize>,
    ) -> Error {
        Error::Invalid(format!(
            "in fixed point, a branch of `{}` is too narrow for {}; narrow the declared range, \
             widen the branch, or use floating point",
            self.interface.format_condition(float_condition),
            describe_steps(self.interface, self.scales, inputs)
        ))
        .with_hint(Hint::UseFloatingPoint)
    }
}
