//! Adds to a tree the rare actions, such as a shutdown, that barely affect accuracy.

use treeforge_policy::{Comparison, Condition, MAX_DEPTH, Tree};

use super::examples::{Decisions, Examples, index_by_row};
use super::split::SplitCriterion;

/// An action is rare if it occurs on at most one row in this many.
pub(super) const RARE_ACTION_RATIO: usize = 20;
/// At most this many rare actions are examined, the most frequent first.
const MAX_ACTION_COUNT: usize = 16;
/// The maximum number of conditions that isolate an action inside one leaf.
const MAX_CONDITION_COUNT: usize = 3;
/// This many rows of the action are put first, so that input screening includes them.
const MAX_LEADING_ROWS: usize = 512;

/// Adds conditions to `tree`, up to `max_splits`, for each rare action that it often misses on
/// `rows`.
pub(super) fn add_rare_actions(
    examples: &Examples,
    tree: &mut Tree,
    rows: &[u32],
    max_splits: usize,
) {
    let Decisions::Actions(choices, action_count) = &examples.decisions else {
        return;
    };
    let (mut counts, mut miss_counts) = (vec![0_usize; *action_count], vec![0; *action_count]);
    for &row in rows {
        let action = choices[row as usize] as usize;
        counts[action] += 1;
        miss_counts[action] += usize::from(examples.compute_row_loss(tree, row) > 0.0);
    }
    let mut actions: Vec<usize> = (0..*action_count)
        .filter(|&action| {
            counts[action] * RARE_ACTION_RATIO <= rows.len()
                && 4 * miss_counts[action] > counts[action]
        })
        .collect();
    actions.sort_by_key(|&action| std::cmp::Reverse(counts[action]));
    for action in actions.into_iter().take(MAX_ACTION_COUNT) {
        // Minimum description length: a condition costs the choice of an input, a side and a
        // threshold, and each corrected row saves the cost of encoding it as an exception.
        let condition_cost = libm::log((2 * examples.inputs.width() * rows.len()) as f64);
        let row_cost = libm::log(rows.len() as f64 / counts[action] as f64);
        let mut search = RareActionSearch {
            examples,
            choices,
            action,
            min_rows_per_condition: condition_cost / row_cost,
            remaining_splits: max_splits.saturating_sub(tree.split_count()),
        };
        // Above the root, one condition serves all leaves. An action may have several such causes.
        while search.isolate_action(tree, rows, 1, MAX_DEPTH - tree.depth()) {}
        search.visit_leaves(tree, rows, MAX_DEPTH);
    }
}

struct RareActionSearch<'a> {
    examples: &'a Examples,
    choices: &'a [u32],
    action: usize,
    /// The minimum net number of rows that each new condition must correct.
    min_rows_per_condition: f64,
    remaining_splits: usize,
}

/// How the conditions of a conjunction are chosen.
#[derive(Clone, Copy)]
enum Criterion {
    /// Gini impurity, which finds one of several separate causes.
    Purity,
    /// Youden's index, which keeps the action's rows for the conditions that follow.
    Coverage,
}

impl RareActionSearch<'_> {
    fn has_action(&self, row: u32) -> bool {
        self.choices[row as usize] as usize == self.action
    }

    fn visit_leaves(&mut self, tree: &mut Tree, rows: &[u32], remaining_depth: usize) {
        if matches!(tree, Tree::Leaf(_)) {
            self.isolate_action(tree, rows, MAX_CONDITION_COUNT, remaining_depth);
        }
        if let Tree::Split(split) = tree {
            let (then_rows, else_rows) = self.examples.partition_rows(&split.condition, rows);
            self.visit_leaves(&mut split.then_branch, &then_rows, remaining_depth - 1);
            self.visit_leaves(&mut split.else_branch, &else_rows, remaining_depth - 1);
        }
    }

    /// Puts a conjunction of up to `max_count` conditions for the action above `node`, if one
    /// corrects enough of its `rows`. Returns whether it did.
    fn isolate_action(
        &mut self,
        node: &mut Tree,
        rows: &[u32],
        max_count: usize,
        remaining_depth: usize,
    ) -> bool {
        let max_count = max_count.min(remaining_depth).min(self.remaining_splits);
        let [pure, covering] = [Criterion::Purity, Criterion::Coverage]
            .map(|criterion| self.find_conjunction(node, rows, criterion, max_count));
        let (_, conditions) = if covering.0 > pure.0 { covering } else { pure };
        if conditions.is_empty() {
            return false;
        }
        self.remaining_splits -= conditions.len();
        let fallback = node.clone();
        *node = (conditions.into_iter().rev())
            .fold(Tree::action(self.action), |inner, condition| {
                Tree::split(condition, inner, fallback.clone())
            });
        true
    }

    /// The number of rows that a conjunction corrects beyond its cost, and its conditions; none if
    /// that is not positive.
    fn find_conjunction(
        &self,
        node: &Tree,
        rows: &[u32],
        criterion: Criterion,
        max_count: usize,
    ) -> (f64, Vec<Condition>) {
        let is_correct = |row: u32| self.examples.compute_row_loss(node, row) == 0.0;
        // Rows on which the node already gives the action count for neither side.
        let mut remaining: Vec<u32> = (rows.iter().copied())
            .filter(|&row| !(self.has_action(row) && is_correct(row)))
            .collect();
        let mut conditions = Vec::new();
        let (mut best_gain, mut best_count) = (0.0, 0);
        while conditions.len() < max_count
            && let Some(condition) = self.find_condition(&remaining, criterion)
        {
            remaining = self.examples.partition_rows(&condition, &remaining).0;
            conditions.push(condition);
            let corrected: f64 = (remaining.iter())
                .map(|&row| f64::from(i8::from(self.has_action(row)) - i8::from(is_correct(row))))
                .sum();
            let gain = corrected - self.min_rows_per_condition * conditions.len() as f64;
            if gain > best_gain {
                (best_gain, best_count) = (gain, conditions.len());
            }
        }
        conditions.truncate(best_count);
        (best_gain, conditions)
    }

    /// The condition on one input that best separates the action from the others among `rows`. It
    /// holds where the action is more frequent.
    fn find_condition(&self, rows: &[u32], criterion: Criterion) -> Option<Condition> {
        let (positives, negatives): (Vec<u32>, Vec<u32>) =
            rows.iter().partition(|&&row| self.has_action(row));
        if positives.len() as f64 <= self.min_rows_per_condition || negatives.is_empty() {
            return None;
        }
        // These sum to zero. For two classes, the decrease in variance is that in Gini impurity.
        let positive_weight = negatives.len() as f32 / positives.len() as f32;
        let weights = index_by_row(rows, |row| {
            if self.has_action(row) {
                positive_weight
            } else {
                -1.0
            }
        });
        let split_criterion = match criterion {
            Criterion::Purity => SplitCriterion::Variance(&weights),
            Criterion::Coverage => SplitCriterion::Gain(&weights),
        };
        let (leading, trailing) = positives.split_at(positives.len().min(MAX_LEADING_ROWS));
        let ordered = [leading, &negatives, trailing].concat();
        let candidates =
            split_criterion.find_axis_aligned_splits(&self.examples.inputs, &ordered, 3);
        let mut condition = candidates.into_iter().next()?.condition;
        condition.comparison = Comparison::Less;
        let (below, _) = self.examples.partition_rows(&condition, rows);
        if below
            .iter()
            .map(|&row| f64::from(weights[row as usize]))
            .sum::<f64>()
            < 0.0
        {
            condition.comparison = Comparison::GreaterOrEqual;
        }
        Some(condition)
    }
}
