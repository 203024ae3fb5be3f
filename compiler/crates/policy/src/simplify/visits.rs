//! How often each node is reached, and pruning by those counts.

use crate::Tree;

/// Counts the decisions that pass through each node of a tree.
///
/// ```
/// use treeforge_policy::{Policy, Tree};
/// use treeforge_policy::simplify::Visits;
///
/// let policy: Policy = "inputs x  actions left, right  if x < 9 { left } else { right }".parse()?;
/// let mut visits = Visits::new(&policy.tree);
/// visits.extend([&[0.0][..], &[1.0]]);
/// assert_eq!(visits.counts(), [2, 2, 0]);
/// assert_eq!(visits.pruned(), Tree::action(0));
/// # Ok::<(), treeforge_policy::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Visits<'a> {
    nodes: Vec<&'a Tree>,
    /// For each node, the index that follows its last descendant.
    ends: Vec<usize>,
    counts: Vec<u64>,
}

impl<'a> Visits<'a> {
    /// No visits yet.
    pub fn new(tree: &'a Tree) -> Self {
        let nodes: Vec<_> = tree.nodes().collect();
        let mut ends = vec![0; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            ends[index] = match node {
                Tree::Leaf(_) => index + 1,
                Tree::Split(_) => ends[ends[index + 1]],
            };
        }
        let counts = vec![0; nodes.len()];
        Self {
            nodes,
            ends,
            counts,
        }
    }

    /// Counts one decision, and gives the index of its leaf among [`Tree::nodes`].
    #[inline]
    pub fn visit(&mut self, inputs: &[f32]) -> usize {
        let mut index = 0;
        loop {
            self.counts[index] += 1;
            index = match self.nodes[index] {
                Tree::Leaf(_) => return index,
                Tree::Split(split) if split.condition.holds(inputs) => index + 1,
                Tree::Split(_) => self.ends[index + 1],
            };
        }
    }

    /// The node with this index among [`Tree::nodes`].
    pub fn node(&self, index: usize) -> &'a Tree {
        self.nodes[index]
    }

    /// The visits of each node, in the order of [`Tree::nodes`].
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    /// The tree without the branches that no decision took. With no visits at all, it is unchanged.
    pub fn pruned(&self) -> Tree {
        self.prune_subtree(0)
    }

    fn prune_subtree(&self, index: usize) -> Tree {
        let Tree::Split(split) = self.nodes[index] else {
            return self.nodes[index].clone();
        };
        let (then_index, else_index) = (index + 1, self.ends[index + 1]);
        match (self.counts[then_index], self.counts[else_index]) {
            (1.., 0) => self.prune_subtree(then_index),
            (0, 1..) => self.prune_subtree(else_index),
            _ => Tree::split(
                split.condition.clone(),
                self.prune_subtree(then_index),
                self.prune_subtree(else_index),
            ),
        }
    }
}

impl<'r> Extend<&'r [f32]> for Visits<'_> {
    fn extend<I: IntoIterator<Item = &'r [f32]>>(&mut self, rows: I) {
        for inputs in rows {
            self.visit(inputs);
        }
    }
}
