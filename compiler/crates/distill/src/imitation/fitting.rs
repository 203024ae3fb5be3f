//! Fits a student's tree to labelled states: dense by gradient descent, and then pruned.

use treeforge_policy::{Term, Tree};

use super::Rng;
use super::soft_tree::{Schedule, SoftTree};
use crate::Settings;
use crate::examples::{Decisions, Examples, TrainingProblem, take_sample};
use crate::refine::{BranchGains, RefinementScope};
use crate::split::SplitCriterion;

/// Terms and structures are chosen on this many rows.
const SELECTION_ROWS: usize = 6000;
/// The limits on the steps of one descent, which makes about one for each 16 rows.
const STEP_COUNTS: (usize, usize) = (100, 1000);
/// Bounds the steps of a descent times the constants of a dense tree.
const MAX_CONSTANT_UPDATES: usize = 1_000_000;
/// The random trees that compete for one cold start.
const RESTART_COUNT: usize = 3;

pub(super) struct Fitter<'a> {
    /// On `rows`.
    problem: TrainingProblem<'a>,
    rows: Vec<u32>,
    /// Whether each condition must weigh every input.
    has_dense_conditions: bool,
}

impl<'a> Fitter<'a> {
    /// A term must save `penalty_factor` times the loss that `distill` asks of it.
    pub(super) fn new(
        examples: &'a Examples,
        settings: &Settings,
        has_dense_conditions: bool,
        penalty_factor: f64,
    ) -> Self {
        let rows = take_sample(&examples.list_rows(), SELECTION_ROWS).to_vec();
        let mut problem = TrainingProblem::new(examples, rows.len(), settings);
        problem.loss_unit *= penalty_factor;
        Self {
            problem,
            rows,
            has_dense_conditions,
        }
    }

    /// The best tree of each size up to `max_splits` that greedy growth finds.
    pub(super) fn grow_trees(&self, max_splits: usize) -> Vec<Tree> {
        self.problem.search_structures(&self.rows, max_splits)
    }

    /// A tree from random conditions, which is independent of the local optimum of greedy growth.
    /// `None` unless conditions may have several terms.
    pub(super) fn fit_random_tree(&self, split_count: usize, rng: &mut Rng) -> Option<Tree> {
        let schedule = Schedule {
            step_count: self.count_steps(split_count),
            widths: [0.5, 0.05],
            learning_rate: 0.05,
            adds_terms: true,
        };
        let restart_count = RESTART_COUNT * usize::from(self.problem.oblique && split_count > 0);
        let trees = (0..restart_count).map(|_| {
            let tree = SoftTree::from_random(self.problem, split_count, rng).descend(schedule);
            (self.problem.examples.compute_loss(&tree, &self.rows), tree)
        });
        let (_, tree) = trees.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(self.prune_tree(tree))
    }

    /// `tree` with new constants and terms.
    pub(super) fn refit_tree(&self, tree: &Tree) -> Tree {
        let split_count = tree.split_count();
        if split_count == 0 {
            return self.round_tree(self.problem.fit_leaf(&self.rows));
        }
        let mut tree = tree.clone();
        if !self.problem.oblique {
            self.problem
                .refine(&mut tree, &self.rows, RefinementScope::Full);
        }
        self.prune_tree(SoftTree::from_tree(self.problem, &tree).descend(Schedule {
            step_count: self.count_steps(split_count),
            widths: [0.15, 0.04],
            learning_rate: 0.025,
            adds_terms: true,
        }))
    }

    /// `tree` with few digits. `None` if its conditions lack terms that they must have.
    pub(super) fn finish_grown_tree(&self, tree: &Tree) -> Option<Tree> {
        (!self.has_dense_conditions).then(|| self.round_tree(tree.clone()))
    }

    fn count_steps(&self, split_count: usize) -> usize {
        let Examples { inputs, decisions } = self.problem.examples;
        let sums_per_leaf = match decisions {
            Decisions::Actions(..) => 0,
            Decisions::Outputs(_, outputs) => outputs.len(),
        };
        let constant_count = (inputs.width() + 1) * (split_count + 1) * (sums_per_leaf + 1);
        let (min_count, max_count) = STEP_COUNTS;
        (inputs.row_count() / 16)
            .min(MAX_CONSTANT_UPDATES / constant_count)
            .clamp(min_count, max_count)
    }

    /// Removes the terms of a dense `tree` that do not earn their penalty, and retunes the others.
    fn prune_tree(&self, mut tree: Tree) -> Tree {
        self.problem.remove_redundant_splits(&mut tree, &self.rows);
        self.select_terms(&mut tree, &self.rows);
        let schedule = Schedule {
            step_count: self.count_steps(tree.split_count()) / 2,
            widths: [0.08, 0.03],
            learning_rate: 0.01,
            adds_terms: false,
        };
        let tree = SoftTree::from_tree(self.problem, &tree).descend(schedule);
        self.round_tree(tree)
    }

    fn round_tree(&self, mut tree: Tree) -> Tree {
        self.problem.simplify_tree(&mut tree, &self.rows);
        tree
    }

    /// Refits each leaf with its best terms, and removes the weakest terms of each condition.
    fn select_terms(&self, tree: &mut Tree, rows: &[u32]) {
        let (problem, inputs) = (&self.problem, &self.problem.examples.inputs);
        let Tree::Split(split) = tree else {
            *tree = problem.fit_leaf(rows);
            return;
        };
        let BranchGains {
            gains,
            rows: affected_rows,
            mut current,
        } = problem.compute_branch_gains(split, rows);
        let criterion = SplitCriterion::Gain(&gains);
        let compute_magnitude =
            |term: &Term| f64::from(term.weight.abs()) * inputs.scales[term.input];
        let mut weakest_first = current.condition.terms.clone();
        weakest_first.sort_by(|a, b| compute_magnitude(a).total_cmp(&compute_magnitude(b)));
        let min_count = if self.has_dense_conditions {
            problem.max_terms
        } else {
            1
        };
        for removed in weakest_first {
            let mut terms = current.condition.terms.clone();
            if terms.len() <= min_count {
                break;
            }
            let is_forced = terms.len() > problem.max_terms;
            terms.retain(|&term| term != removed);
            let reduced = criterion.find_best_threshold(inputs, &affected_rows, terms.clone());
            let rival = (!is_forced).then(|| current.clone());
            match problem.select_best_candidate(reduced.into_iter().chain(rival), 1.0) {
                Some(best) => current = best,
                None => current.condition.terms = terms,
            }
        }
        split.condition = current.condition;
        let (then_rows, else_rows) = problem.examples.partition_rows(&split.condition, rows);
        self.select_terms(&mut split.then_branch, &then_rows);
        self.select_terms(&mut split.else_branch, &else_rows);
    }
}
