//! A tree that decides some formulas, one comparison at a time.

use treeforge_policy::region::Region;
use treeforge_policy::{Condition, Interface, Leaf, MAX_DEPTH, MAX_NODES, Tree};

use super::formula::Formula;
use super::shield_tree::with_finite_ranges;

/// The limit on nodes times comparisons.
const MAX_TREE_WORK: usize = 1 << 20;

/// Splits on the first open comparison of the `formulas`, until `find_leaf` gives a leaf for what
/// remains of them. It must give one when all are constant. `None` if the tree is too large.
pub(super) fn build_decision_tree(
    formulas: &[Formula<Condition>],
    interface: &Interface,
    find_leaf: impl Fn(&[Formula<&Condition>]) -> Option<Leaf>,
) -> Option<Tree> {
    let open: Vec<_> = (formulas.iter())
        .map(|formula| formula.rewrite(&mut Formula::Atom))
        .collect();
    let atom_count: usize = formulas.iter().map(|formula| formula.atoms().len()).sum();
    let mut builder = TreeBuilder {
        find_leaf,
        node_budget: (MAX_TREE_WORK / atom_count.max(1)).min(MAX_NODES),
    };
    // The declared ranges are left out, so that the tree follows the formulas beyond them too.
    let region = Region::from_interface(&with_finite_ranges(interface, |_| None));
    builder.build_subtree(&open, &region, 0)
}

struct TreeBuilder<F> {
    find_leaf: F,
    /// The remaining number of nodes, counted before equal branches are merged.
    node_budget: usize,
}

impl<F: Fn(&[Formula<&Condition>]) -> Option<Leaf>> TreeBuilder<F> {
    fn build_subtree<'a>(
        &mut self,
        formulas: &[Formula<&'a Condition>],
        region: &Region<'a>,
        depth: usize,
    ) -> Option<Tree> {
        self.node_budget = (self.node_budget.checked_sub(1)).filter(|_| depth <= MAX_DEPTH)?;
        let open = substitute_outcomes(formulas, |atom| region.find_constant_value(atom));
        if let Some(leaf) = (self.find_leaf)(&open) {
            return Some(Tree::Leaf(leaf));
        }
        let atom = (open.iter()).find_map(|formula| formula.atoms().first().map(|&&atom| atom))?;
        let mut build_branch = |outcome| {
            let open = substitute_outcomes(&open, |other| (other == atom).then_some(outcome));
            self.build_subtree(&open, &region.restrict(atom, outcome), depth + 1)
        };
        let (then_branch, else_branch) = (build_branch(true)?, build_branch(false)?);
        Some(if then_branch == else_branch {
            then_branch
        } else {
            Tree::split(atom.clone(), then_branch, else_branch)
        })
    }
}

/// The `formulas`, with a constant for each comparison whose outcome is known.
fn substitute_outcomes<'a>(
    formulas: &[Formula<&'a Condition>],
    find_outcome: impl Fn(&'a Condition) -> Option<bool>,
) -> Vec<Formula<&'a Condition>> {
    let mut substitute =
        |&atom: &&'a Condition| find_outcome(atom).map_or(Formula::Atom(atom), Formula::constant);
    (formulas.iter())
        .map(|formula| formula.rewrite(&mut substitute))
        .collect()
}
