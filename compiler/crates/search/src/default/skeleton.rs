//! The part of a law that a sketch fixes. Without a sketch, nothing is fixed.

use treeforge_policy::{Hole, Law, LetForm, Owner, Sketch, Tree};

use super::edit::{AffineExpression, Site, list_expressions};

#[derive(Clone, Copy, Default)]
pub struct Skeleton<'a>(pub Option<&'a Sketch>);

impl Skeleton<'_> {
    /// The leading `let` lines that stay.
    pub fn line_count(self) -> usize {
        self.0.map_or(0, |sketch| sketch.policy.lets.len())
    }

    pub fn split_count(self) -> usize {
        self.0.map_or(0, |sketch| sketch.policy.tree.split_count())
    }

    /// Whether the search chooses any structure, and not only constants.
    pub fn is_open(self) -> bool {
        self.0.is_none_or(|sketch| !sketch.open_leaves.is_empty())
    }

    /// Whether `law` has lines of its own that no sum of its inputs could replace.
    pub fn is_extended_by(self, law: &Law) -> bool {
        let mut lines = law.lets[self.line_count()..].iter();
        lines.any(|line| !matches!(line.form, LetForm::Plain { range: None, .. }))
    }

    /// For each node of the sketch, the index of its counterpart in `tree`, which completes it.
    fn map_nodes(sketch: &Sketch, tree: &Tree) -> Vec<usize> {
        let (nodes, mut next): (Vec<&Tree>, _) = (tree.nodes().collect(), 0);
        let map = |index| {
            let own = next;
            next += match sketch.open_leaves.contains(&index) {
                true => nodes[own].node_count(),
                false => 1,
            };
            own
        };
        (0..sketch.policy.tree.node_count()).map(map).collect()
    }

    /// For each node of `tree`, whether the search may rewrite it.
    pub fn mark_free_nodes(self, tree: &Tree) -> Vec<bool> {
        let mut is_free = vec![true; tree.node_count()];
        if let Some(sketch) = self.0 {
            for (index, node) in Self::map_nodes(sketch, tree).into_iter().enumerate() {
                is_free[node] = sketch.open_leaves.contains(&index);
            }
        }
        is_free
    }

    /// The nodes of `tree` that the search may rewrite, with their indices.
    pub fn list_free_nodes(self, tree: &Tree) -> impl Iterator<Item = (usize, &Tree)> {
        let is_free = self.0.map(|_| self.mark_free_nodes(tree));
        let nodes = tree.nodes().enumerate();
        nodes.filter(move |(index, _)| is_free.as_ref().is_none_or(|is_free| is_free[*index]))
    }

    /// The expressions of those nodes.
    pub fn list_free_expressions(self, tree: &Tree) -> Vec<(Site, AffineExpression)> {
        let mut expressions = list_expressions(tree);
        if self.0.is_some() {
            let is_free = self.mark_free_nodes(tree);
            expressions.retain(|(site, _)| is_free[site.node]);
        }
        expressions
    }

    /// The terms of the longest of those expressions.
    pub fn count_max_terms(self, tree: &Tree) -> usize {
        let expressions = self.list_free_expressions(tree).into_iter();
        let counts = expressions.map(|(_, expression)| expression.terms.len());
        counts.max().unwrap_or(0)
    }

    /// Every tree that results from replacing one free split with one of its branches.
    pub fn list_split_removals(self, tree: &Tree) -> Vec<Tree> {
        let mut results = Vec::new();
        for (index, node) in self.list_free_nodes(tree) {
            if let Tree::Split(split) = node {
                for branch in [&split.then_branch, &split.else_branch] {
                    let mut result = tree.clone();
                    result.get_node_mut(index).clone_from(branch);
                    results.push(result);
                }
            }
        }
        results
    }

    /// The sketch's holes, at their locations in `tree`.
    pub fn list_holes(self, tree: &Tree) -> Vec<Hole> {
        let Some(sketch) = self.0 else {
            return Vec::new();
        };
        let (mut holes, nodes) = (sketch.holes.clone(), Self::map_nodes(sketch, tree));
        for hole in &mut holes {
            if let Owner::Node(node) = &mut hole.location.owner {
                *node = nodes[*node];
            }
        }
        holes
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law};
    use super::*;

    #[test]
    fn only_what_replaces_an_open_leaf_is_free_and_holes_move_with_their_nodes() {
        let build = |leaf, threshold| {
            format!("if x < 0 {{ {leaf} }} else if v < {threshold} {{ left }} else {{ right }}")
        };
        let sketch = Sketch::parse(&format!("{MOUNTAIN_CAR} {}", build("?", "?")), "").unwrap();
        let parse = |leaf| parse_law(MOUNTAIN_CAR, &build(leaf, "3")).tree;
        let (skeleton, tree) = (
            Skeleton(Some(&sketch)),
            parse("if v > 1 { coast } else { left }"),
        );
        let free = skeleton.list_free_nodes(&tree).map(|(index, _)| index);
        assert_eq!(Vec::from_iter(free), [1, 2, 3]);
        assert_eq!(skeleton.list_holes(&tree)[0].location.owner, Owner::Node(4));
        assert_eq!(
            skeleton.list_split_removals(&tree),
            ["coast", "left"].map(parse)
        );
    }
}
