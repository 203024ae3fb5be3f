//! A control law: `let` lines and the tree that reads them.

use serde::{Deserialize, Serialize};

use super::{Addend, Leaf, Let, Sum, Term, Tree};

/// A policy without its declarations: what a search varies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Law {
    /// The derived inputs, in the order in which they are computed.
    pub lets: Vec<Let>,
    /// How it chooses.
    pub tree: Tree,
}

impl From<Tree> for Law {
    fn from(tree: Tree) -> Self {
        Self {
            lets: Vec::new(),
            tree,
        }
    }
}

impl Law {
    /// Whether a `let` line has state.
    pub fn is_stateful(&self) -> bool {
        self.lets.iter().any(|line| line.form.is_stateful())
    }

    /// The complexity M of the tree and the `let` lines.
    pub fn complexity(&self) -> f64 {
        compute_complexity(&self.lets, &self.tree)
    }

    /// Calls `visit` on each term of the `let` lines and the tree.
    pub fn visit_terms(&mut self, visit: &mut impl FnMut(&mut Term)) {
        for sum in self.lets.iter_mut().filter_map(|line| line.form.sum_mut()) {
            visit_sum(sum, visit);
        }
        visit_tree(&mut self.tree, visit);
    }

    /// Removes the `let` lines on which no decision depends, except the first `kept_count`.
    pub fn remove_unused_lets(&mut self, input_count: usize, kept_count: usize) {
        if self.lets.len() <= kept_count {
            return;
        }
        let mut is_used = vec![false; input_count + self.lets.len()];
        is_used[..input_count + kept_count].fill(true);
        visit_tree(&mut self.tree, &mut |term| is_used[term.input] = true);
        for (index, line) in self.lets.iter().enumerate().rev() {
            if is_used[input_count + index] {
                let terms = line.form.sum().into_iter().flat_map(Sum::terms);
                terms.for_each(|term| is_used[term.input] = true);
            }
        }
        let mut flags = is_used[input_count..].iter();
        self.lets.retain(|_| flags.next() == Some(&true));
        let mut used_count = 0;
        let new_indices: Vec<usize> = (is_used.iter().map(|&is_used| {
            used_count += usize::from(is_used);
            used_count - usize::from(is_used)
        }))
        .collect();
        self.visit_terms(&mut |term| term.input = new_indices[term.input]);
    }
}

pub(super) fn compute_complexity(lets: &[Let], tree: &Tree) -> f64 {
    let total = (lets.iter()).fold(tree.complexity(), |sum, line| sum + line.form.complexity());
    (total * 10.0).round() / 10.0
}

fn visit_sum(sum: &mut Sum, visit: &mut impl FnMut(&mut Term)) {
    for addend in &mut sum.0 {
        if let Addend::Term(term) = addend {
            visit(term);
        }
    }
}

/// Guards belong to shields, which have no `let` lines.
fn visit_tree(tree: &mut Tree, visit: &mut impl FnMut(&mut Term)) {
    match tree {
        Tree::Split(split) => {
            split.condition.terms.iter_mut().for_each(&mut *visit);
            visit_tree(&mut split.then_branch, visit);
            visit_tree(&mut split.else_branch, visit);
        }
        Tree::Leaf(Leaf::Outputs(sums)) => sums.iter_mut().for_each(|sum| visit_sum(sum, visit)),
        Tree::Leaf(_) => {}
    }
}
