//! Laws under a shield, whose forbidden actions give way to allowed ones.

use treeforge_policy::{Law, Leaf, Tree};

/// `law` with the substitute of each action in place of its leaves, if there are `substitutes`.
pub fn apply_shield(law: &Law, substitutes: &[Tree]) -> Option<Law> {
    (!substitutes.is_empty()).then(|| Law {
        lets: law.lets.clone(),
        tree: substitute_leaves(&law.tree, substitutes),
    })
}

fn substitute_leaves(tree: &Tree, substitutes: &[Tree]) -> Tree {
    match tree {
        &Tree::Leaf(Leaf::Action(action)) => substitutes[action].clone(),
        Tree::Leaf(_) => tree.clone(),
        Tree::Split(split) => Tree::split(
            split.condition.clone(),
            substitute_leaves(&split.then_branch, substitutes),
            substitute_leaves(&split.else_branch, substitutes),
        ),
    }
}
