//! Grows a tree split by split, and then prunes it back, refining it at every size.

use std::collections::HashMap;

use rayon::prelude::*;
use treeforge_policy::{Condition, Leaf, MAX_DEPTH, Tree};

use super::examples::{Decisions, TrainingProblem, index_by_row, take_sample};
use super::leaf::sort_actions_by_frequency;
use super::refine::{NodePath, RefinementScope};
use super::split::{SplitCandidate, SplitCriterion};

/// Splits between linear leaves are compared on this many rows.
const COMPARED_ROWS: usize = 1024;
/// Up to this size every tree is kept and refined; beyond it, about one in eight.
const MAX_SMALL_SPLITS: usize = 32;
/// Every tree is grown to at least this size, so that pruning has alternatives.
const MIN_GROWN_SPLITS: usize = 8;
/// The number of other roots that are tried, each on [`RESTART_ROWS`] rows and up to
/// [`MIN_GROWN_SPLITS`].
const RESTART_COUNT: usize = 4;
const RESTART_ROWS: usize = 2000;

/// The best split of a leaf, and the leaf's row count when it was found.
type CachedSplit = (Option<SplitCandidate>, usize);

impl TrainingProblem<'_> {
    /// The best tree of each size up to `max_splits`, in ascending order of size. Greedy growth
    /// finds different local optima with and without weighted sums, so both are tried.
    pub(super) fn search_structures(&self, rows: &[u32], max_splits: usize) -> Vec<Tree> {
        let tree_sequences: Vec<Vec<Tree>> = [false, true][..=usize::from(self.oblique)]
            .par_iter()
            .map(|&oblique| Self { oblique, ..*self }.grow_candidates(rows, max_splits))
            .collect();
        self.select_best_per_size(tree_sequences.concat(), rows)
    }

    /// Trees of all sizes up to `max_splits`.
    fn grow_candidates(&self, rows: &[u32], max_splits: usize) -> Vec<Tree> {
        let mut trees =
            self.grow_and_prune(self.fit_leaf(rows), rows, max_splits.max(MIN_GROWN_SPLITS));
        // A greedy root is often wrong, and the right one is then among the conditions below it.
        let sampled_rows = take_sample(rows, RESTART_ROWS);
        let sampled_problem = self.with_row_fraction(sampled_rows.len() as f64 / rows.len() as f64);
        let small = trees
            .iter()
            .rfind(|tree| tree.split_count() == RESTART_COUNT + 1);
        let roots: Vec<&Condition> = small
            .iter()
            .flat_map(|tree| tree.conditions().skip(1))
            .collect();
        let restarts = roots.into_par_iter().flat_map_iter(|root| {
            sampled_problem.grow_and_prune(
                sampled_problem.build_stump(root.clone(), sampled_rows),
                sampled_rows,
                MIN_GROWN_SPLITS,
            )
        });
        let mut restarts =
            self.select_best_per_size(restarts.collect(), take_sample(rows, 3 * RESTART_ROWS));
        restarts
            .par_iter_mut()
            .for_each(|tree| self.refine(tree, rows, RefinementScope::FineTune));
        trees.extend(restarts);
        trees.retain(|tree| tree.split_count() <= max_splits);
        trees
    }

    /// The best of `trees` for each size, in ascending order of size.
    fn select_best_per_size(&self, trees: Vec<Tree>, rows: &[u32]) -> Vec<Tree> {
        let cost = |tree: &Tree| {
            self.examples.compute_loss(tree, rows)
                + tree
                    .conditions()
                    .map(|condition| self.compute_penalty(condition))
                    .sum::<f64>()
        };
        let mut scored_trees: Vec<_> = trees
            .into_par_iter()
            .map(|tree| (tree.split_count(), cost(&tree), tree))
            .collect();
        scored_trees.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        scored_trees.dedup_by_key(|&mut (splits, ..)| splits);
        scored_trees.into_iter().map(|(.., tree)| tree).collect()
    }

    /// Grows `tree` and prunes it back. Pruning gives the better small trees, since a condition may
    /// reduce the loss only together with those below it.
    fn grow_and_prune(&self, mut tree: Tree, rows: &[u32], max_splits: usize) -> Vec<Tree> {
        let mut trees = vec![tree.clone()];
        let mut split_cache = HashMap::new();
        let mut largest_small = tree.clone();
        for splits in tree.split_count() + 1..=max_splits {
            let Some(path) = self.split_best_leaf(&mut tree, rows, &mut split_cache) else {
                break;
            };
            let is_small = splits <= MAX_SMALL_SPLITS;
            if is_small || splits.is_multiple_of(splits.next_power_of_two() / 16) {
                self.refine(
                    &mut tree,
                    rows,
                    if is_small {
                        choose_scope(splits, &path)
                    } else {
                        RefinementScope::FineTune
                    },
                );
                trees.push(tree.clone());
            }
            if is_small {
                largest_small = tree.clone();
            }
        }
        trees.push(std::mem::replace(&mut tree, largest_small));
        while let Some((_, mut path)) = self.find_weakest_branch(&tree, rows) {
            let survivor = get_node_mut(&mut tree, &path).clone();
            path.pop();
            *get_node_mut(&mut tree, &path) = survivor;
            let scope = choose_scope(tree.split_count(), &path);
            self.refine(&mut tree, rows, scope);
            trees.push(tree.clone());
        }
        trees
            .iter_mut()
            .for_each(|tree| self.remove_redundant_splits(tree, rows));
        trees
    }

    /// Splits the leaf with the highest gain, and returns its path.
    fn split_best_leaf(
        &self,
        tree: &mut Tree,
        rows: &[u32],
        split_cache: &mut HashMap<NodePath, CachedSplit>,
    ) -> Option<NodePath> {
        let mut best: Option<(f64, Condition, NodePath, Vec<u32>)> = None;
        let mut pending = vec![(&*tree, NodePath::new(), rows.to_vec())];
        while let Some((node, path, rows)) = pending.pop() {
            match node {
                Tree::Split(split) => {
                    let (then_rows, else_rows) =
                        self.examples.partition_rows(&split.condition, &rows);
                    pending.push((
                        &split.else_branch,
                        [&path[..], &[false]].concat(),
                        else_rows,
                    ));
                    pending.push((&split.then_branch, [&path[..], &[true]].concat(), then_rows));
                }
                Tree::Leaf(leaf) if path.len() < MAX_DEPTH => {
                    // A cached split is valid until refinement has changed the leaf's row count by
                    // over 5%.
                    if split_cache
                        .get(&path)
                        .is_none_or(|&(_, count)| count.abs_diff(rows.len()) * 20 > count)
                    {
                        split_cache.insert(
                            path.clone(),
                            (self.find_best_split(leaf, &rows), rows.len()),
                        );
                    }
                    let Some(candidate) = &split_cache[&path].0 else {
                        continue;
                    };
                    let penalized_gain =
                        candidate.gain - self.compute_penalty(&candidate.condition);
                    if penalized_gain > best.as_ref().map_or(1e-3 * self.loss_unit, |best| best.0) {
                        best = Some((penalized_gain, candidate.condition.clone(), path, rows));
                    }
                }
                Tree::Leaf(_) => {}
            }
        }
        let (_, condition, path, rows) = best?;
        *get_node_mut(tree, &path) = self.build_stump(condition, &rows);
        Some(path)
    }

    fn build_stump(&self, condition: Condition, rows: &[u32]) -> Tree {
        let (then_rows, else_rows) = self.examples.partition_rows(&condition, rows);
        Tree::split(
            condition,
            self.fit_leaf(&then_rows),
            self.fit_leaf(&else_rows),
        )
    }

    fn find_best_split(&self, leaf: &Leaf, rows: &[u32]) -> Option<SplitCandidate> {
        let inputs = &self.examples.inputs;
        let Decisions::Actions(choices, count) = &self.examples.decisions else {
            return self.find_best_linear_split(leaf, rows);
        };
        let present = sort_actions_by_frequency(choices, *count, rows);
        if present.len() < 2 {
            return None;
        }
        let criterion = SplitCriterion::Purity(choices, *count);
        let mut candidates = criterion.find_axis_aligned_splits(inputs, rows, 3);
        let contrast_count = if !self.oblique {
            0
        } else if present.len() == 2 {
            1
        } else {
            3
        };
        for &action in &present[..contrast_count] {
            let gains = index_by_row(rows, |row| {
                if choices[row as usize] as usize == action {
                    1.0
                } else {
                    -1.0
                }
            });
            candidates.extend(self.find_oblique_split(&criterion, &gains, rows));
        }
        self.select_best_candidate(candidates, 1.0)
    }

    /// Fitting two linear models at each threshold is too slow. So conditions are proposed where
    /// the outputs and the residuals change, and the best is then refined together with its leaves.
    fn find_best_linear_split(&self, leaf: &Leaf, rows: &[u32]) -> Option<SplitCandidate> {
        let (examples, sampled_rows) = (self.examples, take_sample(rows, COMPARED_ROWS));
        let Decisions::Outputs(logged, _) = &examples.decisions else {
            return None;
        };
        let previous_loss = examples.compute_loss(&Tree::Leaf(leaf.clone()), sampled_rows);
        let scale = rows.len() as f64 / sampled_rows.len() as f64;
        if sampled_rows.len() < 8 || previous_loss * scale < 0.01 * self.loss_unit {
            return None;
        }
        let residual = |row, output| {
            examples
                .compute_residuals(leaf, row)
                .nth(output)
                .unwrap_or_default()
        };
        let compute_error = |output| {
            sampled_rows
                .iter()
                .map(|&row| residual(row, output).powi(2))
                .sum::<f64>()
        };
        let worst =
            (0..logged.width()).max_by(|&a, &b| compute_error(a).total_cmp(&compute_error(b)))?;
        let signals: [&dyn Fn(u32) -> f64; 3] = [
            &|row| residual(row, worst),
            &|row| residual(row, worst).abs(),
            &|row| logged.standardize(worst, logged.row(row)[worst]),
        ];
        let sampled_problem = self.with_row_fraction(scale.recip());
        let mut proposals = Vec::new();
        for signal in signals {
            let mean = sampled_rows.iter().map(|&row| signal(row)).sum::<f64>()
                / sampled_rows.len() as f64;
            let values = index_by_row(sampled_rows, |row| (signal(row) - mean) as f32);
            let criterion = SplitCriterion::Variance(&values);
            proposals.extend(criterion.find_axis_aligned_splits(&examples.inputs, sampled_rows, 3));
            proposals.extend(
                self.oblique
                    .then(|| sampled_problem.find_oblique_split(&criterion, &values, sampled_rows))
                    .flatten(),
            );
        }
        let evaluate_stump = |stump: &Tree| {
            Some(SplitCandidate {
                condition: stump.conditions().next()?.clone(),
                gain: (previous_loss - examples.compute_loss(stump, sampled_rows)) * scale,
            })
        };
        let best = self.select_best_candidate(
            proposals.into_iter().filter_map(|candidate| {
                evaluate_stump(&sampled_problem.build_stump(candidate.condition, sampled_rows))
            }),
            1.0,
        )?;
        let mut stump = sampled_problem.build_stump(best.condition, sampled_rows);
        (0..3)
            .for_each(|_| sampled_problem.refine(&mut stump, sampled_rows, RefinementScope::Full));
        evaluate_stump(&stump)
    }

    /// The branch that can replace its parent with the minimum increase in loss: that increase, and
    /// its path.
    fn find_weakest_branch(&self, tree: &Tree, rows: &[u32]) -> Option<(f64, NodePath)> {
        let Tree::Split(split) = tree else {
            return None;
        };
        let (then_rows, else_rows) = self.examples.partition_rows(&split.condition, rows);
        let sides = [
            (
                true,
                &split.then_branch,
                &then_rows,
                &split.else_branch,
                &else_rows,
            ),
            (
                false,
                &split.else_branch,
                &else_rows,
                &split.then_branch,
                &then_rows,
            ),
        ];
        let options =
            sides
                .into_iter()
                .flat_map(|(outcome, branch, own_rows, other, other_rows)| {
                    let loss = self.examples.compute_loss(branch, other_rows)
                        - self.examples.compute_loss(other, other_rows);
                    let deeper = self
                        .find_weakest_branch(branch, own_rows)
                        .map(|(loss, path)| (loss, [vec![outcome], path].concat()));
                    // Only a leaf is removed, so that every size occurs.
                    matches!(other, Tree::Leaf(_))
                        .then(|| (loss, vec![outcome]))
                        .into_iter()
                        .chain(deeper)
                });
        options.min_by(|a, b| a.0.total_cmp(&b.0))
    }
}

/// The full tree if it is tiny, and for one size in eight; otherwise only the `changed` path.
fn choose_scope(splits: usize, changed: &[bool]) -> RefinementScope<'_> {
    if splits <= 4 || splits % 8 == 7 {
        RefinementScope::Full
    } else {
        RefinementScope::Along(changed)
    }
}

fn get_node_mut<'a>(tree: &'a mut Tree, path: &[bool]) -> &'a mut Tree {
    path.iter().fold(tree, |node, &outcome| match node {
        Tree::Split(split) => {
            if outcome {
                &mut split.then_branch
            } else {
                &mut split.else_branch
            }
        }
        leaf => leaf,
    })
}
