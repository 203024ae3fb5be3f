//! Removal of the conditions that make no difference.

use crate::region::Region;
use crate::{Addend, Condition, Law, Leaf, Policy, Split, Tree};

/// Removes the splits that earlier conditions or declared ranges decide, the splits of which one
/// branch is equivalent to both, the terms of weight 0, and the `let` lines that nothing reads.
///
/// No decision changes while each input that declares a range is within it. The other inputs may
/// be anything, infinities and NaN included.
pub fn exact(policy: &Policy) -> Policy {
    let full_region = Region::from_interface(&policy.tree_interface());
    let mut tree = reduce(&policy.tree, &full_region);
    // A condition that has lost a term may now be recognised as the repeat of another.
    loop {
        let reduced = reduce(&tree, &full_region);
        if reduced == tree {
            let lets = policy.lets.clone();
            let mut law = Law { lets, tree };
            law.remove_unused_lets(policy.interface.inputs.len(), 0);
            return policy.with_law(law);
        }
        tree = reduced;
    }
}

fn reduce(tree: &Tree, region: &Region<'_>) -> Tree {
    let split = match find_first_undecided(tree, region) {
        Tree::Split(split) => split,
        leaf @ Tree::Leaf(_) => return leaf.clone(),
    };
    let [then_region, else_region] = split_region(region, split);
    let (then_branch, else_branch) = (
        reduce(&split.then_branch, &then_region),
        reduce(&split.else_branch, &else_region),
    );
    if can_replace(&then_branch, &else_branch, &else_region) {
        then_branch
    } else if can_replace(&else_branch, &then_branch, &then_region) {
        else_branch
    } else {
        Tree::split(
            remove_zero_terms(&split.condition, region),
            then_branch,
            else_branch,
        )
    }
}

/// The first node, on the way down, whose condition is not constant in `region`.
fn find_first_undecided<'t>(mut tree: &'t Tree, region: &Region<'_>) -> &'t Tree {
    while let Tree::Split(split) = tree
        && let Some(truth_value) = region.find_constant_value(&split.condition)
    {
        tree = if truth_value {
            &split.then_branch
        } else {
            &split.else_branch
        };
    }
    tree
}

fn split_region<'a>(region: &Region<'a>, split: &'a Split) -> [Region<'a>; 2] {
    [true, false].map(|truth_value| region.restrict(&split.condition, truth_value))
}

/// Whether `tree` provably decides as `other` does throughout `region`. It visits each node of
/// `tree` at most once.
fn can_replace(tree: &Tree, other: &Tree, region: &Region<'_>) -> bool {
    match (find_first_undecided(tree, region), other) {
        (Tree::Leaf(node), Tree::Leaf(other_node)) => is_same_leaf(node, other_node),
        (Tree::Split(node), _) => {
            let (then_branch, else_branch) = match other {
                Tree::Leaf(_) => (other, other),
                Tree::Split(other_node) if other_node.condition == node.condition => {
                    (&other_node.then_branch, &other_node.else_branch)
                }
                Tree::Split(_) => return false,
            };
            let [then_region, else_region] = split_region(region, node);
            can_replace(&node.then_branch, then_branch, &then_region)
                && can_replace(&node.else_branch, else_branch, &else_region)
        }
        (Tree::Leaf(_), Tree::Split(_)) => false,
    }
}

/// `==` alone takes -0 for 0, but an output keeps the sign.
fn is_same_leaf(a: &Leaf, b: &Leaf) -> bool {
    fn list_signs(leaf: &Leaf) -> impl Iterator<Item = bool> {
        let addends = leaf.sums().iter().flat_map(|sum| &sum.0);
        addends.map(|addend| match addend {
            Addend::Constant(value) => value.is_sign_negative(),
            Addend::Term(term) => term.weight.is_sign_negative(),
        })
    }
    a == b && list_signs(a).eq(list_signs(b))
}

/// 0 times an infinite input is NaN, so such a term counts unless its input is finite.
fn remove_zero_terms(condition: &Condition, region: &Region<'_>) -> Condition {
    let mut shorter = condition.clone();
    shorter
        .terms
        .retain(|term| term.weight != 0.0 || !region.is_finite(term.input));
    if shorter.terms.is_empty() {
        condition.clone()
    } else {
        shorter
    }
}
