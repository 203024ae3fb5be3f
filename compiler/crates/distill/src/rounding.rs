//! Makes a tree easy to read: removes redundant splits, and digits that do not reduce the loss.

use treeforge_policy::{Addend, Leaf, Term, Tree};

use super::examples::{TrainingProblem, take_sample};
use super::refine::BranchGains;
use super::split::{SplitCriterion, round_to_digits};

/// The loss that rounding one node may add, in thousandths of that of an uninformed tree.
const ROUNDING_TOLERANCE: f64 = 0.05;
/// Roundings of a leaf are compared on this many rows.
const COMPARED_ROWS: usize = 1024;

impl TrainingProblem<'_> {
    /// Removes the splits whose condition is the same on all `rows`, or whose branches are equal.
    pub(super) fn remove_redundant_splits(&self, tree: &mut Tree, rows: &[u32]) {
        let Tree::Split(split) = tree else { return };
        let (then_rows, else_rows) = self.examples.partition_rows(&split.condition, rows);
        self.remove_redundant_splits(&mut split.then_branch, &then_rows);
        self.remove_redundant_splits(&mut split.else_branch, &else_rows);
        if else_rows.is_empty() || split.then_branch == split.else_branch {
            *tree = split.then_branch.clone();
        } else if then_rows.is_empty() {
            *tree = split.else_branch.clone();
        }
    }

    pub(super) fn simplify_tree(&self, tree: &mut Tree, rows: &[u32]) {
        self.round_constants(tree, rows);
        self.remove_redundant_splits(tree, rows);
    }

    fn round_constants(&self, tree: &mut Tree, rows: &[u32]) {
        let Tree::Split(split) = tree else {
            return self.round_leaf_constants(tree, rows);
        };
        if split.condition.terms.len() > 1 {
            let BranchGains {
                gains,
                rows,
                current,
            } = self.compute_branch_gains(split, rows);
            let mut rounded_variants = (2..7).filter_map(|digits| {
                let terms = current.condition.terms.iter().map(|term| Term {
                    weight: round_to_digits(term.weight, digits),
                    ..*term
                });
                SplitCriterion::Gain(&gains).find_best_threshold(
                    &self.examples.inputs,
                    &rows,
                    terms.collect(),
                )
            });
            if let Some(candidate) = rounded_variants.find(|candidate| {
                candidate.gain >= current.gain - ROUNDING_TOLERANCE * self.loss_unit
            }) {
                split.condition = candidate.condition;
            }
        }
        let (then_rows, else_rows) = self.examples.partition_rows(&split.condition, rows);
        self.round_constants(&mut split.then_branch, &then_rows);
        self.round_constants(&mut split.else_branch, &else_rows);
    }

    fn round_leaf_constants(&self, tree: &mut Tree, rows: &[u32]) {
        let Tree::Leaf(Leaf::Outputs(sums)) = &*tree else {
            return;
        };
        let sampled_rows = take_sample(rows, COMPARED_ROWS);
        let limit = self.examples.compute_loss(tree, sampled_rows)
            + 0.1 * ROUNDING_TOLERANCE * self.loss_unit * sampled_rows.len() as f64
                / rows.len().max(1) as f64;
        let round_leaf = |(digits, keeps_constant): (usize, bool)| {
            let mut sums = sums.clone();
            for sum in &mut sums {
                let is_only_addend = sum.0.len() == 1;
                sum.0.retain_mut(|addend| {
                    let (Addend::Constant(value) | Addend::Term(Term { weight: value, .. })) =
                        addend;
                    *value = round_to_digits(*value, digits);
                    keeps_constant || is_only_addend || matches!(addend, Addend::Term(_))
                });
            }
            Tree::Leaf(Leaf::Outputs(sums))
        };
        let rounding_options = (1..7).flat_map(|digits| [(digits, false), (digits, true)]);
        if let Some(rounded_tree) = rounding_options
            .map(round_leaf)
            .find(|rounded_tree| self.examples.compute_loss(rounded_tree, sampled_rows) <= limit)
        {
            *tree = rounded_tree;
        }
    }
}
