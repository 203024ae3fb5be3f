//! A policy's `let` lines as further inputs of a check.
//!
//! A stateful line is free within its range, which covers every history. A plain line is tied to
//! what it reads, with the rounding of `f32`.

use treeforge_policy::{
    Addend, Comparison, Condition, Input, Interface, Let, LetForm, Policy, Range, Sum, Term, Tree,
};

use super::formula::Formula;
use super::shield_tree::with_finite_ranges;
use super::witness::ConditionOutcome;

/// The lines of `policy`. Their indices follow those of its inputs, and then comes the constant 1,
/// by which a condition holds a line's constant addend.
pub(super) struct DerivedInputs<'a> {
    policy: &'a Policy,
    /// Whether a condition depends on each line.
    is_read: Vec<bool>,
    /// What the values of the lines that are read must satisfy.
    constraints: Vec<Formula<(Condition, bool)>>,
    /// The conditions among those that equate a line with its sum.
    definitions: Vec<Condition>,
}

impl<'a> DerivedInputs<'a> {
    /// No line is read yet.
    pub(super) fn new(policy: &'a Policy) -> Self {
        Self {
            policy,
            is_read: vec![false; policy.lets.len()],
            constraints: Vec::new(),
            definitions: Vec::new(),
        }
    }

    /// The policy's inputs, its lines and, if it has any, the constant.
    pub(super) fn build_interface(&self) -> Interface {
        let mut interface = self.policy.tree_interface();
        interface
            .inputs
            .extend((!self.policy.lets.is_empty()).then(|| Input {
                name: "(constant)".to_owned(),
                range: Some(Range::around(1.0, 0.0)),
            }));
        interface
    }

    fn input_count(&self) -> usize {
        self.policy.interface.inputs.len()
    }

    fn constant_index(&self) -> usize {
        self.input_count() + self.policy.lets.len()
    }

    fn get_line(&self, index: usize) -> Option<&'a Let> {
        self.policy.lets.get(index.checked_sub(self.input_count())?)
    }

    fn iter_read_lines(&self) -> impl Iterator<Item = (usize, &'a Let)> {
        let lines = (self.input_count()..)
            .zip(&self.policy.lets)
            .zip(&self.is_read);
        lines.filter_map(|(line, &is_read)| is_read.then_some(line))
    }

    /// Whether `index` is that of a line or of the constant.
    pub(super) fn is_derived(&self, index: usize) -> bool {
        !self.policy.lets.is_empty()
            && (self.input_count()..=self.constant_index()).contains(&index)
    }

    /// Whether `index` is that of a stateful line on which a condition depends.
    pub(super) fn is_state(&self, index: usize) -> bool {
        (self.get_line(index))
            .is_some_and(|line| line.form.is_stateful() && self.is_read[index - self.input_count()])
    }

    fn is_integer(&self, index: usize) -> bool {
        self.get_line(index).is_some_and(|line| match line.form {
            LetForm::Previous { .. } => self.policy.interface.controls.outputs().is_empty(),
            LetForm::DwellSteps { .. } => true,
            _ => false,
        })
    }

    fn to_terms(&self, sum: &Sum) -> impl Iterator<Item = Term> {
        let input = self.constant_index();
        sum.0.iter().map(move |addend| match *addend {
            Addend::Term(term) => term,
            Addend::Constant(weight) => Term { weight, input },
        })
    }

    /// An equivalent condition that is easier to decide, whose lines count as read from now on.
    pub(super) fn normalize_condition(&mut self, condition: &Condition) -> Condition {
        let mut condition = condition.clone();
        // Sums are added from the left, so a leading line can be written out with no change in rounding.
        while let Some(&Term {
            weight: sign,
            input,
        }) = condition.terms.first()
            && sign.abs() == 1.0
            && let Some(LetForm::Plain { sum, range: None }) =
                self.get_line(input).map(|line| &line.form)
        {
            let terms = self.to_terms(sum).map(|term| Term {
                weight: sign * term.weight,
                ..term
            });
            condition.terms.splice(..1, Vec::from_iter(terms));
        }
        if condition
            .axis_aligned_input()
            .is_some_and(|input| self.is_integer(input))
        {
            let threshold = condition.threshold;
            let (above, at_least) = (
                (threshold.floor() + 1.0).max(threshold.next_up()),
                threshold.ceil(),
            );
            (condition.comparison, condition.threshold) = match condition.comparison {
                Comparison::Less => (Comparison::Less, at_least),
                Comparison::LessOrEqual => (Comparison::Less, above),
                Comparison::Greater => (Comparison::GreaterOrEqual, above),
                Comparison::GreaterOrEqual => (Comparison::GreaterOrEqual, at_least),
            };
        }
        condition
            .terms
            .iter()
            .for_each(|term| self.mark_as_read(term.input));
        condition
    }

    pub(super) fn normalize_tree(&mut self, tree: &Tree) -> Tree {
        match tree {
            Tree::Split(split) => Tree::split(
                self.normalize_condition(&split.condition),
                self.normalize_tree(&split.then_branch),
                self.normalize_tree(&split.else_branch),
            ),
            Tree::Leaf(_) => tree.clone(),
        }
    }

    fn mark_as_read(&mut self, index: usize) {
        let Some(line) = self.get_line(index) else {
            return;
        };
        let line_index = index - self.input_count();
        if std::mem::replace(&mut self.is_read[line_index], true) {
            return;
        }
        let compare_line = |comparison, bound| {
            Formula::Atom((Condition::axis_aligned(index, comparison, bound), true))
        };
        let (at_most, at_least) = (Comparison::LessOrEqual, Comparison::GreaterOrEqual);
        let constraint = match &line.form {
            LetForm::Previous { .. } => {
                Formula::any([compare_line(at_most, 0.0), compare_line(at_least, 1.0)])
            }
            LetForm::Plain { sum, range } => {
                sum.terms().for_each(|term| self.mark_as_read(term.input));
                let terms: Vec<Term> = self.to_terms(sum).collect();
                let difference = [
                    &terms[..],
                    &[Term {
                        weight: -1.0,
                        input: index,
                    }],
                ]
                .concat();
                // Neither below nor above, which also holds for a sum that is NaN.
                let definitions =
                    [Comparison::Less, Comparison::Greater].map(|comparison| Condition {
                        terms: difference.clone(),
                        comparison,
                        threshold: 0.0,
                    });
                self.definitions.extend(definitions.clone());
                let is_equal =
                    Formula::all(definitions.map(|condition| Formula::Atom((condition, false))));
                let ends = range
                    .iter()
                    .flat_map(|range| [(at_most, range.low), (at_least, range.high)]);
                let is_clamped = ends.map(|(comparison, threshold)| {
                    let terms = terms.clone();
                    let is_beyond = Formula::Atom((
                        Condition {
                            terms,
                            comparison,
                            threshold,
                        },
                        true,
                    ));
                    Formula::all([compare_line(comparison, threshold), is_beyond])
                });
                Formula::any(std::iter::once(is_equal).chain(is_clamped))
            }
            _ => return,
        };
        self.constraints.push(constraint);
    }

    pub(super) fn list_constraints(&self) -> Vec<Formula<ConditionOutcome<'_>>> {
        (self.constraints.iter())
            .map(|formula| {
                formula.rewrite(&mut |(condition, outcome)| Formula::Atom((condition, *outcome)))
            })
            .collect()
    }

    /// Whether `condition` is a half of an equation, and so can hold with no margin.
    pub(super) fn is_definition(&self, condition: &Condition) -> bool {
        self.definitions.contains(condition)
    }

    /// `interface` with a finite range for everything. Those of the inputs are the declared ones
    /// only if `assumes_ranges`. The error is the name of a plain line that may overflow.
    pub(super) fn bound_values(
        &self,
        interface: &Interface,
        assumes_ranges: bool,
    ) -> Result<Interface, &'a str> {
        let mut interface = interface.clone();
        for (index, input) in interface.inputs.iter_mut().enumerate() {
            input.range = input
                .range
                .filter(|_| assumes_ranges || self.is_derived(index));
        }
        let mut interface = with_finite_ranges(&interface, |input| input.range);
        for (index, line) in self.iter_read_lines() {
            if let LetForm::Plain { sum, range: None } = &line.form {
                // Rounding is monotonic, so the extremes of the terms give those of the sum.
                let compute_end = |select: fn(f32, f32) -> f32| -> f32 {
                    let ends = self.to_terms(sum).map(|Term { weight, input }| {
                        let range = interface.inputs[input].range.unwrap_or(Range::ALL);
                        select(weight * range.low, weight * range.high)
                    });
                    ends.sum()
                };
                let (low, high) = (compute_end(f32::min), compute_end(f32::max));
                if !(low.is_finite() && high.is_finite()) {
                    return Err(&line.name);
                }
                interface.inputs[index].range = Some(Range { low, high });
            }
        }
        Ok(interface)
    }

    /// Computes each plain line from the other `values`, and rounds the counts down.
    pub(super) fn complete_values(&self, values: &mut [f32]) {
        for (index, line) in (self.input_count()..).zip(&self.policy.lets) {
            values[index] = match &line.form {
                LetForm::Plain { sum, range } => {
                    let value = sum.evaluate(values);
                    range.map_or(value, |range| range.clamp(value))
                }
                _ if self.is_integer(index) => values[index].floor(),
                _ => values[index],
            };
        }
    }
}
