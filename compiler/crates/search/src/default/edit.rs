//! Edits of one node of a tree, which leave all others as they are written.

use treeforge_policy::{Addend, Leaf, Sum, Term, Tree};

/// The left side of a condition less its threshold, or the sum of one output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AffineExpression {
    pub terms: Vec<Term>,
    pub offset: f32,
}

/// Where an expression stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Site {
    /// The node's index among [`Tree::nodes`].
    pub node: usize,
    /// The output's index, or `None` for a condition.
    pub output: Option<usize>,
}

impl AffineExpression {
    /// The offset, then the weights.
    pub fn constants(&self) -> impl Iterator<Item = f32> {
        std::iter::once(self.offset).chain(self.terms.iter().map(|term| term.weight))
    }

    pub fn evaluate(&self, inputs: &[f32]) -> f32 {
        self.terms
            .iter()
            .map(|term| term.evaluate(inputs))
            .sum::<f32>()
            + self.offset
    }

    pub fn scale(&mut self, factor: f32) {
        self.terms.iter_mut().for_each(|term| term.weight *= factor);
        self.offset *= factor;
    }

    /// The term on `input`, which is inserted with weight 0 if there is none.
    pub fn get_term_mut(&mut self, input: usize) -> &mut Term {
        let index = self
            .terms
            .iter()
            .position(|term| term.input == input)
            .unwrap_or_else(|| {
                let index = self
                    .terms
                    .iter()
                    .take_while(|term| term.input < input)
                    .count();
                self.terms.insert(index, Term { weight: 0.0, input });
                index
            });
        &mut self.terms[index]
    }

    /// Adds to the weight of `input`, and moves the offset so that the value at `centre` stays.
    pub fn add_weight(&mut self, input: usize, change: f32, centre: &[f32]) {
        self.get_term_mut(input).weight += change;
        self.offset -= change * centre[input];
    }

    /// Replaces the term on `input`, if there is one, with its weight times `sum`.
    pub fn substitute(&mut self, input: usize, sum: &Sum) {
        let Some(index) = self.terms.iter().position(|term| term.input == input) else {
            return;
        };
        let weight = self.terms.remove(index).weight;
        for addend in &sum.0 {
            match *addend {
                Addend::Constant(value) => self.offset += weight * value,
                Addend::Term(term) => self.get_term_mut(term.input).weight += weight * term.weight,
            }
        }
    }

    /// The sum, with the constant at `position`.
    pub fn to_sum(&self, position: usize) -> Sum {
        let mut addends: Vec<_> = self.terms.iter().copied().map(Addend::Term).collect();
        addends.insert(
            position.min(addends.len()),
            Addend::Constant(self.offset + 0.0),
        );
        Sum(addends)
    }
}

/// Every expression of `tree`, in the order of the text.
pub fn list_expressions(tree: &Tree) -> Vec<(Site, AffineExpression)> {
    let mut expressions = Vec::new();
    for (node, subtree) in tree.nodes().enumerate() {
        let mut push = |output, terms, offset| {
            expressions.push((Site { node, output }, AffineExpression { terms, offset }))
        };
        match subtree {
            Tree::Split(split) => push(
                None,
                split.condition.terms.clone(),
                -split.condition.threshold,
            ),
            Tree::Leaf(leaf) => {
                for (output, sum) in leaf.sums().iter().enumerate() {
                    let constants = sum.0.iter().map(|addend| match addend {
                        Addend::Constant(value) => *value,
                        Addend::Term(_) => 0.0,
                    });
                    push(
                        Some(output),
                        sum.terms().collect(),
                        constants.sum::<f32>().clamp(f32::MIN, f32::MAX),
                    );
                }
            }
        }
    }
    expressions
}

/// Writes `expression` at `site`, unless it is not valid there. An output's constant
/// keeps its position, and is left out if it is zero.
pub fn set_expression(tree: &mut Tree, site: Site, expression: &AffineExpression) {
    write_expression(tree, site, expression, expression.terms.is_empty());
}

/// The same, with a constant in each output, as [`set_constants`] needs.
pub fn set_expression_with_constant(tree: &mut Tree, site: Site, expression: &AffineExpression) {
    write_expression(tree, site, expression, true);
}

fn write_expression(tree: &mut Tree, site: Site, expression: &AffineExpression, keeps_zero: bool) {
    let is_empty_condition = site.output.is_none() && expression.terms.is_empty();
    if is_empty_condition || !expression.constants().all(f32::is_finite) {
        return;
    }
    match (tree.get_node_mut(site.node), site.output) {
        (Tree::Split(split), _) => {
            split.condition.terms.clone_from(&expression.terms);
            split.condition.threshold = 0.0 - expression.offset;
        }
        (Tree::Leaf(Leaf::Outputs(sums)), Some(output)) => {
            let is_constant = |addend: &Addend| matches!(addend, Addend::Constant(_));
            let position = sums[output].0.iter().position(is_constant).unwrap_or(0);
            sums[output] = expression.to_sum(position);
            sums[output]
                .0
                .retain(|addend| keeps_zero || *addend != Addend::Constant(0.0));
        }
        (Tree::Leaf(_), _) => {}
    }
}

/// Overwrites the [`AffineExpression::constants`] of each expression of the nodes that are free, without
/// allocating. Each of their outputs must have exactly one constant addend.
pub fn set_constants(
    tree: &mut Tree,
    free_flags: &mut impl Iterator<Item = bool>,
    constants: &mut impl Iterator<Item = f32>,
) {
    let mut next = || constants.next().expect("there is one value a constant");
    let is_free = free_flags.next() == Some(true);
    match tree {
        Tree::Split(split) => {
            if is_free {
                split.condition.threshold = -next();
                (split.condition.terms.iter_mut()).for_each(|term| term.weight = next());
            }
            set_constants(&mut split.then_branch, free_flags, constants);
            set_constants(&mut split.else_branch, free_flags, constants);
        }
        Tree::Leaf(Leaf::Outputs(sums)) if is_free => {
            for sum in sums {
                let offset = next();
                for addend in &mut sum.0 {
                    match addend {
                        Addend::Constant(value) => *value = offset,
                        Addend::Term(term) => term.weight = next(),
                    }
                }
            }
        }
        Tree::Leaf(_) => {}
    }
}

/// The sum that is one unweighted `input`.
pub fn to_unit_sum(input: usize) -> Sum {
    Sum(vec![Addend::Term(Term { weight: 1.0, input })])
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::parse_law;
    use super::*;

    const DECLARATIONS: &str = "inputs a, b outputs u in [-9, 9]";

    #[test]
    fn an_edit_leaves_the_rest_of_the_tree_as_it_was_written() {
        let build = |last: &str| {
            let text = format!(
                "if 3*b - a >= 0.5 {{ u = b + 1 + 2*a }} else if a <= 1 {{ u = 0 }} else {{ u = {last} }}"
            );
            parse_law(DECLARATIONS, &text).tree
        };
        let mut tree = build("4*b + 2");
        let (site, mut expression) = list_expressions(&tree).pop().unwrap();
        expression.add_weight(0, 0.5, &[2.0, 0.0]);
        set_expression(&mut tree, site, &expression);
        assert_eq!(tree, build("0.5*a + 1 + 4*b"));
    }

    #[test]
    fn constants_are_overwritten_in_the_order_in_which_they_are_listed() {
        let mut tree = parse_law(DECLARATIONS, "if a + b > 0 { u = b + 1 } else { u = 0 }").tree;
        set_constants(
            &mut tree,
            &mut std::iter::repeat(true),
            &mut (1..).map(|value| value as f32),
        );
        let constants = Vec::from_iter(
            list_expressions(&tree)
                .iter()
                .flat_map(|(_, expression)| expression.constants()),
        );
        assert_eq!(constants, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    }
}
