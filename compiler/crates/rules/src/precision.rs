//! Rules in the `f32` arithmetic of a device, and where that changes their meaning.

use std::collections::BTreeSet;

use treeforge_policy::{Condition, Error, Result, Term};

use super::binding::Binding;
use super::exact::{self, Exact};
use super::fitted::{Line, Rules};
use super::formula::Formula;
use super::inequality::{Inequality, is_strict};

/// Above this, `f32` cannot represent every integer.
const MAX_CONSECUTIVE_INTEGER: f64 = 16_777_216.0;
/// The significant digits that `f32` keeps.
pub(super) const F32_DIGITS: isize = 7;

/// The errors that `f32` adds to some lines on a trace.
#[derive(Default)]
pub(super) struct RoundingErrors {
    pub(super) count: usize,
    /// The inputs of the comparisons that cause them.
    pub(super) inputs: BTreeSet<usize>,
}

impl RoundingErrors {
    /// Counts the steps that satisfy one of `lines` exactly but fail it in `f32`, and the
    /// thresholds that `f32` cannot represent.
    pub(super) fn find(lines: &[Line], binding: &Binding<'_>) -> Self {
        let mut errors = Self::default();
        let mut row = vec![0.0; binding.inputs.len()];
        for line in lines {
            let atoms = line.formula.atoms();
            for atom in atoms
                .iter()
                .filter(|atom| has_unrepresentable_threshold(atom))
            {
                errors.count += 1;
                errors.inputs.extend(atom.inputs());
            }
            let inputs = Vec::from_iter(BTreeSet::from_iter(
                atoms.iter().flat_map(|atom| atom.inputs()),
            ));
            let f32_formula = line
                .formula
                .rewrite(&mut |atom| Formula::Atom(to_f32_condition(atom)));
            for (step, &action) in binding.step_actions.iter().enumerate() {
                let value = |input: usize| binding.values[input][step];
                inputs
                    .iter()
                    .for_each(|&input| row[input] = value(input) as f32);
                let is_taken = action == line.action;
                if f32_formula.holds(&|condition| condition.holds(&row)) != is_taken
                    && line.formula.holds(&|atom| atom.holds(value)) == is_taken
                {
                    errors.count += 1;
                    let changed = (atoms.iter().zip(f32_formula.atoms()))
                        .filter(|(atom, condition)| atom.holds(value) != condition.holds(&row));
                    errors
                        .inputs
                        .extend(changed.flat_map(|(atom, _)| atom.inputs()));
                }
            }
        }
        errors
    }
}

/// A strict bound such as `time > 1767225749`: `f32` rounds the threshold and many integers beyond
/// it to one value, and so excludes them.
fn has_unrepresentable_threshold(atom: &Inequality) -> bool {
    let threshold = atom.sum.constant();
    is_strict(atom.comparison)
        && atom.sum.rounded_constant().abs() > MAX_CONSECUTIVE_INTEGER
        && exact::from_float(threshold.to_f32().value()) != *threshold
        && !(threshold * exact::power_of_ten(exact::compute_decimal_places(threshold, F32_DIGITS)))
            .is_int()
}

impl Rules {
    /// Fails if the rules are known to mean something else in `f32`.
    pub(super) fn check_f32_precision(&self) -> Result<()> {
        let atoms = self.lines.iter().flat_map(|line| line.formula.atoms());
        let inputs: BTreeSet<usize> = (atoms.filter(|atom| has_unrepresentable_threshold(atom)))
            .flat_map(Inequality::inputs)
            .chain(self.exceeding_f32.iter().copied())
            .collect();
        if inputs.is_empty() {
            return Ok(());
        }
        let names: Vec<String> = inputs
            .iter()
            .map(|&input| format!("`{}`", self.inputs[input]))
            .collect();
        Err(Error::Invalid(format!(
            "a device computes in f32, whose {F32_DIGITS} digits cannot separate the values of {} on \
             the two sides of a threshold; subtract an offset (such as the start time) from the \
             column or round it, and fit again",
            names.join(", ")
        )))
    }
}

fn to_f32_condition(atom: &Inequality) -> Condition {
    let to_f32 = |value: &Exact| value.to_f32().value();
    let terms = atom.sum.terms().iter().map(|term| Term {
        weight: to_f32(&term.weight),
        input: term.index,
    });
    Condition {
        terms: terms.collect(),
        comparison: atom.comparison,
        threshold: to_f32(&-atom.sum.constant()),
    }
}

/// A formula in the `f32` conditions that a device evaluates.
pub(super) fn to_f32_formula(formula: &Formula<Inequality>) -> Result<Formula<Condition>> {
    let f32_formula = formula.rewrite(&mut |atom| Formula::Atom(to_f32_condition(atom)));
    let is_finite = |condition: &&Condition| {
        condition.threshold.is_finite()
            && condition.terms.iter().all(|term| term.weight.is_finite())
    };
    if !f32_formula.atoms().iter().all(is_finite) {
        return Err(Error::Invalid(
            "the rules hold a number that is too large for an f32".to_owned(),
        ));
    }
    Ok(f32_formula)
}
