//! What complexity costs, in units of return.

use serde::{Deserialize, Serialize};
use treeforge_policy::{Addend, Law, Leaf, LetForm, Sum};

use super::Context;
use super::edit::list_expressions;
use super::parameters::Parameters;
use super::rounding::count_digits;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ComplexityPenalty {
    /// A difference in return that a user would call large.
    pub scale: f64,
    /// How far the best mean return lies from that of the best constant action.
    pub gain: f64,
    pub per_term: f64,
    per_late_split: f64,
    per_line: f64,
}

/// The amounts of a law that the penalty prices.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Size {
    pub split_count: usize,
    /// Whether it has lines that are more than sums.
    pub is_extended: bool,
    /// Its terms, splits, lines and digits, in terms.
    terms: f64,
    /// The same for the splits past the free ones.
    late_terms: f64,
    /// Its own lines, of which the first and those past a readable number count more than once.
    lines: f64,
}

impl ComplexityPenalty {
    /// `cost` is how far the best mean return lies from zero, or from the highest that is possible.
    pub fn new(cost: f64, gain: f64, validation_count: u64, parameters: &Parameters) -> Self {
        // Returns that are costs compare as ratios, however bad the constant action is.
        let scale = gain
            .min(cost.abs().max(0.05 * gain))
            .max(f64::from(f32::MIN_POSITIVE));
        // The fewer the episodes, the more of a larger tree's lead may be sampling noise.
        let noise = (validation_count as f64).sqrt().recip();
        Self {
            scale,
            gain,
            per_line: parameters.line_penalty * scale * (1.0 + 5.0 * noise),
            per_term: parameters.term_penalty * scale * noise,
            per_late_split: parameters.late_split_penalty * gain * noise,
        }
    }

    pub fn compute(&self, size: Size) -> f64 {
        self.per_term * size.terms
            + self.per_late_split * size.late_terms
            + self.per_line * size.lines
    }
}

impl Size {
    pub fn measure(law: &Law, context: &Context<'_>) -> Self {
        const FIRST_LINE_WEIGHT: f64 = 3.0;
        const READABLE_LINES_PER_OUTPUT: usize = 5;
        const EXCESS_LINE_WEIGHT: f64 = 10.0;
        const TERMS_PER_SPLIT: f64 = 3.0;
        const TERMS_PER_DIGIT: f64 = 0.1;
        const READABLE_TERMS: f64 = 24.0;
        const TERMS_PER_EXCESS_TERM: f64 = 4.0;
        let (tree, mut term_count, mut digit_count) = (&law.tree, 0.0, 0.0);
        for (_, expression) in list_expressions(tree) {
            term_count += expression.terms.len() as f64;
            digit_count += expression.constants().map(count_digits).sum::<usize>() as f64;
        }
        // One linear leaf stays readable at any length.
        let count_terms = |leaf: &Leaf| leaf.sums().iter().flat_map(Sum::terms).count();
        let largest_leaf = tree.leaves().map(count_terms).max().unwrap_or(0) as f64;
        // A user who states the size has decided what is readable.
        let excess = match context.task().max_splits {
            Some(_) => 0.0,
            None => TERMS_PER_EXCESS_TERM * (term_count - largest_leaf - READABLE_TERMS).max(0.0),
        };
        let mut line_terms = 0.0;
        for form in law.lets.iter().map(|line| &line.form) {
            let has_max_increment = matches!(
                form,
                LetForm::Accumulate {
                    max_increment: Some(_),
                    ..
                }
            );
            line_terms += f64::from(has_max_increment);
            line_terms += form.sum().map_or(0, |sum| sum.terms().count()) as f64;
            let addends = form.sum().into_iter().flat_map(|sum| &sum.0);
            let constants = addends.map(|addend| match *addend {
                Addend::Constant(value) => value,
                Addend::Term(term) => term.weight,
            });
            let ends = form.declared_range().map(|range| [range.low, range.high]);
            digit_count += constants
                .chain(ends.into_iter().flatten())
                .map(count_digits)
                .sum::<usize>() as f64;
        }
        let split_count = tree.split_count();
        let is_extended = context.skeleton().is_extended_by(law);
        let late_splits = split_count.saturating_sub(context.free_splits(is_extended)) as f64;
        let line_count = law.lets.len() - context.skeleton().line_count();
        let readable_count = READABLE_LINES_PER_OUTPUT * context.task().interface.controls.width();
        let excess_lines = EXCESS_LINE_WEIGHT * line_count.saturating_sub(readable_count) as f64;
        Self {
            split_count,
            is_extended,
            lines: f64::from(is_extended)
                * (FIRST_LINE_WEIGHT + line_count as f64 - 1.0 + excess_lines),
            terms: term_count
                + excess
                + line_terms
                + TERMS_PER_SPLIT * split_count as f64
                + TERMS_PER_DIGIT * digit_count,
            late_terms: late_splits * term_count * (term_count / 8.0).max(1.0),
        }
    }

    /// What the archive keeps the best laws for.
    pub fn niche(self) -> (usize, bool) {
        (self.split_count, self.is_extended)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn digits_terms_splits_and_state_cost_ever_more() {
        with_context("MountainCar-v0", 0, |context, _| {
            let penalty = ComplexityPenalty::new(-100.0, 100.0, 400, context.parameters);
            let costs = [
                "if v > 1 { right } else { left }",
                "if v > 1.25 { right } else { left }",
                "if x + v > 1.25 { right } else { left }",
                "if x + v > 1.25 { right } else if x > 1 { coast } else { left }",
                "let d = diff(v) if x + v > 1.25 { right } else if d > 1 { coast } else { left }",
            ]
            .map(|text| penalty.compute(Size::measure(&parse_law(MOUNTAIN_CAR, text), context)));
            let increments: Vec<f64> = costs.windows(2).map(|pair| pair[1] - pair[0]).collect();
            assert!(
                increments[0] > 0.0 && increments.is_sorted_by(|a, b| 2.0 * a < *b),
                "{costs:?}"
            );
        });
    }
}
