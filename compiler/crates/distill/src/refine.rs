//! Improves each node of a tree while the others stay as they are (the alternating optimisation
//! of Carreira-Perpiñán and Tavallali, 2018).

use treeforge_policy::{Split, Tree};

use super::examples::{TrainingProblem, index_by_row};
use super::split::{SplitCandidate, SplitCriterion};

/// The outcomes of the conditions that lead from the root to a node.
pub(super) type NodePath = Vec<bool>;

/// The nodes that are refined, and the changes that are tried.
#[derive(Clone, Copy)]
pub(super) enum RefinementScope<'a> {
    /// Every node, with new directions tried for each condition.
    Full,
    /// Every node, with only each condition's threshold and weights adjusted.
    FineTune,
    /// The last splits of a path, and the leaves beside it.
    Along(&'a [bool]),
}

/// The number of splits above the end of a path that are refined. Higher ones hold many rows and
/// gain little.
const MAX_REFINED_DEPTH: usize = 2;

/// The loss that each row of a split saves in its `then` branch compared with its `else` branch.
pub(super) struct BranchGains {
    /// Indexed by row.
    pub(super) gains: Vec<f32>,
    /// The rows whose gain is not zero.
    pub(super) rows: Vec<u32>,
    /// The split's own condition, with its total gain.
    pub(super) current: SplitCandidate,
}

impl TrainingProblem<'_> {
    pub(super) fn compute_branch_gains(&self, split: &Split, rows: &[u32]) -> BranchGains {
        let examples = self.examples;
        let gains = index_by_row(rows, |row| {
            (examples.compute_row_loss(&split.else_branch, row)
                - examples.compute_row_loss(&split.then_branch, row)) as f32
        });
        let rows: Vec<u32> = rows
            .iter()
            .copied()
            .filter(|&row| gains[row as usize] != 0.0)
            .collect();
        let get_realized_gain = |&row: &u32| {
            f64::from(gains[row as usize])
                * f64::from(u8::from(split.condition.holds(examples.inputs.row(row))))
        };
        let current = SplitCandidate {
            condition: split.condition.clone(),
            gain: rows.iter().map(get_realized_gain).sum(),
        };
        BranchGains {
            gains,
            rows,
            current,
        }
    }

    /// Refines the nodes in `scope`, from the bottom up.
    pub(super) fn refine(&self, tree: &mut Tree, rows: &[u32], scope: RefinementScope<'_>) {
        let Tree::Split(split) = tree else {
            let refitted = self.fit_leaf(rows);
            if !rows.is_empty()
                && refitted != *tree
                && self.examples.compute_loss(&refitted, rows)
                    < self.examples.compute_loss(tree, rows)
            {
                *tree = refitted;
            }
            return;
        };
        let (then_rows, else_rows) = self.examples.partition_rows(&split.condition, rows);
        for (outcome, branch, rows) in [
            (true, &mut split.then_branch, then_rows),
            (false, &mut split.else_branch, else_rows),
        ] {
            match scope {
                RefinementScope::Along([next, rest @ ..]) if *next == outcome => {
                    self.refine(branch, &rows, RefinementScope::Along(rest))
                }
                RefinementScope::Along(_) if matches!(branch, Tree::Split(_)) => {}
                _ => self.refine(branch, &rows, scope),
            }
        }
        match scope {
            RefinementScope::Full => self.improve_condition(split, rows, true),
            RefinementScope::FineTune => self.improve_condition(split, rows, false),
            RefinementScope::Along(path) if path.len() <= MAX_REFINED_DEPTH => {
                self.improve_condition(split, rows, path.len() < MAX_REFINED_DEPTH)
            }
            RefinementScope::Along(_) => {}
        }
    }

    fn improve_condition(&self, split: &mut Split, rows: &[u32], tries_new_directions: bool) {
        let BranchGains {
            gains,
            rows,
            current,
        } = self.compute_branch_gains(split, rows);
        let (criterion, inputs) = (SplitCriterion::Gain(&gains), &self.examples.inputs);
        let attainable: f64 = rows
            .iter()
            .map(|&row| f64::from(gains[row as usize].max(0.0)))
            .sum();
        if current.gain >= attainable && current.condition.terms.len() == 1 {
            return;
        }
        // The re-thresholded condition comes first, so that a threshold that can stay in its gap is
        // centred there.
        let mut candidates = Vec::from_iter(criterion.find_best_threshold(
            inputs,
            &rows,
            current.condition.terms.clone(),
        ));
        candidates.push(current);
        if tries_new_directions {
            candidates.extend(criterion.find_axis_aligned_splits(inputs, &rows, 1));
        }
        if self.oblique
            && attainable - candidates[0].gain + self.compute_penalty(&split.condition)
                > 0.5 * self.loss_unit
        {
            let oblique = tries_new_directions
                .then(|| self.find_oblique_split(&criterion, &gains, &rows))
                .flatten();
            let mut best = self.select_best_candidate(
                candidates
                    .iter()
                    .filter(|candidate| candidate.condition.terms.len() > 1)
                    .cloned()
                    .chain(oblique),
                1.0,
            );
            for divisor in [4, 16] {
                let refitted = best.as_ref().and_then(|candidate| {
                    self.refit_near_boundary(&candidate.condition, &gains, &rows, divisor)
                });
                best = self.select_best_candidate(best.into_iter().chain(refitted), 1.0);
            }
            candidates.extend(best);
        }
        if let Some(best) = self.select_best_candidate(candidates, 1.0) {
            split.condition = best.condition;
        }
    }
}
