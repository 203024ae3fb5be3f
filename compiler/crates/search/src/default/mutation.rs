//! New trees: at random, or one mutation away from a known one.

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde::{Deserialize, Serialize};
use treeforge_policy::algebra::dot;
use treeforge_policy::{Comparison, Condition, Interface, Law, Leaf, Output, Tree};

use super::edit::{AffineExpression, Site, list_expressions, set_expression};
use super::lines::list_errors;
use super::parameters::Parameters;
use super::pruning::list_line_removals;
use super::rng::{Rng, draw_log_uniform, draw_normal};
use super::sample::{InputScales, NodeSample, Sample, compute_unit};
use super::scalar::{Scalar, repair_lines};
use super::skeleton::Skeleton;
use crate::Grammar;

/// A way to change a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mutation {
    /// Multiplies one weight, or all of an output's, by a log-normal factor.
    Rescale,
    /// Adds one input, or the difference of two, to an expression.
    AddTerm,
    /// Draws one condition anew.
    ReplaceCondition,
    /// Draws one leaf anew.
    ReplaceLeaf,
    /// Puts a new condition above a node, with a new leaf as its other branch.
    AddSplit,
    /// Replaces a split with one of its branches.
    RemoveSplit,
    /// Removes a split, and adds one elsewhere.
    MoveSplit,
    /// Moves some of the sketch's holes and of the constants of `let` lines.
    Perturb,
    /// Does without one `let` line.
    RemoveLine,
}

pub struct Mutator<'a> {
    pub interface: &'a Interface,
    pub skeleton: Skeleton<'a>,
    pub grammar: Grammar,
    pub parameters: &'a Parameters,
    /// The inputs and lines that a new term may read, in ascending order.
    pub inputs: Vec<usize>,
    /// The task's limit on the terms of an expression.
    pub max_terms: usize,
    /// How many of the last `inputs` a new expression reads one of.
    pub new_line_count: usize,
    /// Those of the law that is mutated.
    pub scalars: Vec<Scalar>,
    pub sample: &'a Sample,
    pub rng: &'a mut Rng,
}

impl Mutator<'_> {
    /// All that the tree of `law` can read, except the measurements that an error line stands for.
    pub fn list_inputs(law: &Law, input_count: usize) -> Vec<usize> {
        let is_replaced = |input| {
            list_errors(&law.lets, input_count).any(|(_, error)| error.measurement == input)
        };
        (0..input_count + law.lets.len())
            .filter(|&input| !is_replaced(input))
            .collect()
    }

    /// `blank` with random constants in its holes, and random subtrees that bring it to this many `splits`.
    pub fn draw_law(&mut self, blank: &Law, splits: usize) -> Law {
        let mut law = blank.clone();
        for scalar in &self.scalars {
            scalar.write(&mut law, scalar.draw(self.rng));
        }
        repair_lines(&mut law);
        for (node, _) in self.skeleton.list_free_nodes(&blank.tree) {
            *law.tree.get_node_mut(node) = self.draw_leaf(&self.sample.scales, None);
        }
        for _ in blank.tree.split_count()..splits {
            let node = self.draw_node(&law.tree, |node| matches!(node, Tree::Leaf(_)));
            let fraction = self.rng.random_range(0.2..0.8);
            self.insert_split(&mut law.tree, node, None, fraction);
        }
        law
    }

    /// The index of a free node that `is_target`. There must be one.
    fn draw_node(&mut self, tree: &Tree, is_target: impl Fn(&Tree) -> bool) -> usize {
        let nodes = self.skeleton.list_free_nodes(tree);
        let chosen = nodes.filter(|(_, node)| is_target(node)).choose(self.rng);
        chosen.map_or(0, |(index, _)| index)
    }

    /// `parent` after one `mutation` at a random site. `nodes` is the parent's partition of the sample.
    pub fn mutate(&mut self, parent: &Law, nodes: &[NodeSample<'_>], mutation: Mutation) -> Law {
        let mut law = parent.clone();
        let tree = &mut law.tree;
        match mutation {
            Mutation::Rescale | Mutation::AddTerm => {
                let expressions = self.skeleton.list_free_expressions(tree).into_iter();
                if let Some((site, mut expression)) = expressions.choose(self.rng) {
                    self.mutate_expression(
                        site,
                        &mut expression,
                        &nodes[site.node].scales,
                        mutation,
                    );
                    set_expression(tree, site, &expression);
                }
            }
            Mutation::ReplaceCondition | Mutation::ReplaceLeaf => {
                let is_condition = mutation == Mutation::ReplaceCondition;
                let index =
                    self.draw_node(tree, |node| matches!(node, Tree::Split(_)) == is_condition);
                let NodeSample { rows, scales } = &nodes[index];
                let fraction = self.rng.random_range(0.05..0.95);
                match tree.get_node_mut(index) {
                    Tree::Split(split) => {
                        split.condition = self.draw_condition(rows, scales, fraction)
                    }
                    leaf => *leaf = self.draw_leaf(scales, Some(leaf)),
                }
            }
            Mutation::AddSplit | Mutation::RemoveSplit | Mutation::MoveSplit => {
                if mutation != Mutation::AddSplit
                    && let Some(smaller) = self
                        .skeleton
                        .list_split_removals(tree)
                        .into_iter()
                        .choose(self.rng)
                {
                    *tree = smaller;
                }
                if mutation != Mutation::RemoveSplit {
                    let node = self.draw_node(tree, |_| true);
                    let known = (mutation == Mutation::AddSplit).then(|| &nodes[node]);
                    let fraction = draw_log_uniform(self.rng, [0.02, 0.6]);
                    self.insert_split(tree, node, known, fraction);
                }
            }
            Mutation::Perturb => {
                let count = self.rng.random_range(1..=3);
                for scalar in self.scalars.sample(self.rng, count) {
                    let moved = scalar.compute_moved(draw_normal(self.rng));
                    let is_redrawn = count == 1 || self.rng.random_ratio(1, 4);
                    scalar.write(
                        &mut law,
                        if is_redrawn {
                            scalar.draw(self.rng)
                        } else {
                            moved
                        },
                    );
                }
                repair_lines(&mut law);
            }
            Mutation::RemoveLine => {
                let removals = list_line_removals(parent, nodes, self.skeleton, self.grammar);
                return removals.into_iter().choose(self.rng).unwrap_or(law);
            }
        }
        law
    }

    /// Adds terms of weight 0 for a tuner to move, as far as the grammar allows: on the new lines, and
    /// on the others and the inputs until an expression has `max_terms`.
    pub fn add_zero_terms(&mut self, tree: &mut Tree, max_terms: usize) {
        // A generation of CMA-ES takes time in the cube of its dimension.
        const MAX_TREE_TERMS: usize = 300;
        let expressions = self.skeleton.list_free_expressions(tree);
        let capacity = MAX_TREE_TERMS / expressions.len().max(1);
        let (others, new) = self
            .inputs
            .split_at(self.inputs.len() - self.new_line_count);
        for (site, mut expression) in expressions {
            if site.output.is_some() || self.grammar != Grammar::Orthogonal {
                for (inputs, max_terms) in [
                    (new, 2 * capacity.min(self.parameters.max_terms)),
                    (others, capacity.min(max_terms)),
                ] {
                    let is_absent =
                        |input: &&usize| expression.terms.iter().all(|term| term.input != **input);
                    let count =
                        (max_terms.min(self.max_terms)).saturating_sub(expression.terms.len());
                    for &input in inputs.iter().filter(is_absent).sample(self.rng, count) {
                        expression.add_weight(input, 0.0, &self.sample.scales.means);
                    }
                }
                set_expression(tree, site, &expression);
            }
        }
    }

    fn mutate_expression(
        &mut self,
        site: Site,
        expression: &mut AffineExpression,
        scales: &InputScales,
        mutation: Mutation,
    ) {
        let origin = vec![0.0; scales.means.len()];
        // Feedback on an error pivots about zero, and on a raw measurement about its mean.
        let centre = if self.rng.random() {
            &scales.means
        } else {
            &origin
        };
        let index = (0..expression.terms.len()).choose(self.rng);
        match (mutation, index) {
            (Mutation::Rescale, Some(index)) => {
                let change = libm::exp(draw_normal(self.rng)) as f32 - 1.0;
                let scales_all = site.output.is_some() && self.rng.random();
                for (_, term) in expression
                    .terms
                    .clone()
                    .into_iter()
                    .enumerate()
                    .filter(|(other, _)| scales_all || *other == index)
                {
                    expression.add_weight(term.input, change * term.weight, centre);
                }
            }
            (Mutation::AddTerm, _)
                if site.output.is_some() || self.grammar != Grammar::Orthogonal =>
            {
                let range = if expression.terms.is_empty() {
                    self.parameters.gain_range
                } else {
                    [0.15, 1.5]
                };
                let size = draw_log_uniform(self.rng, range) as f32
                    * compute_unit(
                        site,
                        scales.expression_deviation(expression),
                        self.interface,
                    );
                for term in self.draw_direction(scales, 1, true).terms {
                    expression.add_weight(term.input, size * term.weight, centre);
                }
            }
            _ => {}
        }
    }

    /// Puts a condition above `node` that sends about `fraction` of its rows to a new leaf.
    /// Without a `known` sample of the node, a few rows are routed to it.
    fn insert_split(
        &mut self,
        tree: &mut Tree,
        node: usize,
        known: Option<&NodeSample<'_>>,
        fraction: f64,
    ) {
        const ROUTED_ROWS: usize = 80;
        let sample = self.sample;
        let (rows, scales) = match known {
            Some(NodeSample { rows, scales }) => (rows, scales),
            None => (
                &sample
                    .route_first(ROUTED_ROWS, tree)
                    .nth(node)
                    .unwrap_or_default(),
                &sample.scales,
            ),
        };
        let condition = self.draw_condition(rows, scales, fraction);
        let subtree = tree.get_node_mut(node);
        let is_hinge = !self.interface.controls.outputs().is_empty()
            && self.rng.random_bool(self.parameters.hinge_probability);
        let hinge = is_hinge.then(|| self.draw_hinge(subtree, &condition, rows));
        let leaf = hinge
            .flatten()
            .unwrap_or_else(|| self.draw_leaf(scales, Some(subtree)));
        *subtree = Tree::split(condition, leaf, subtree.clone());
    }

    /// A leaf that agrees with `subtree` on the boundary of `condition`, and departs from it beyond. That
    /// is the least or the greatest of two laws, as in override control.
    fn draw_hinge(
        &mut self,
        subtree: &Tree,
        condition: &Condition,
        rows: &[&[f32]],
    ) -> Option<Tree> {
        let compute_depth = |row: &[f32]| condition.threshold - condition.compute_sum(row);
        let by_distance =
            |a: &&&[f32], b: &&&[f32]| compute_depth(a).abs().total_cmp(&compute_depth(b).abs());
        let mut leaf = Tree::Leaf(subtree.find_leaf(rows.iter().min_by(by_distance)?).clone());
        let max_depth = rows
            .iter()
            .map(|row| compute_depth(row))
            .fold(0.0, f32::max);
        let (site, mut expression) = list_expressions(&leaf).into_iter().choose(self.rng)?;
        let range = self.interface.controls.outputs()[site.output?]
            .range
            .to_search_range();
        let change = range.half_width() * draw_log_uniform(self.rng, [0.02, 4.0]) as f32;
        let slope = if self.rng.random() { change } else { -change } / max_depth;
        for term in &condition.terms {
            expression.get_term_mut(term.input).weight -= slope * term.weight;
        }
        expression.offset += slope * condition.threshold;
        set_expression(&mut leaf, site, &expression);
        Some(leaf)
    }

    /// A condition that holds on about `fraction` of the `rows`, or one through the origin, where a plant
    /// with a symmetry switches.
    fn draw_condition(
        &mut self,
        rows: &[&[f32]],
        scales: &InputScales,
        fraction: f64,
    ) -> Condition {
        const QUANTILE_ROWS: usize = 48;
        let term_count = match self.grammar {
            Grammar::Orthogonal => 1,
            Grammar::Oblique => self.inputs.len(),
            Grammar::Mixed => self.draw_term_count(),
        };
        let direction = self.draw_direction(scales, term_count, self.grammar == Grammar::Mixed);
        let chosen = (0..QUANTILE_ROWS).filter_map(|_| rows.choose(self.rng));
        let mut values: Vec<f32> = chosen.map(|row| direction.evaluate(row)).collect();
        let passes_zero =
            values.iter().any(|&value| value < 0.0) && values.iter().any(|&value| value > 0.0);
        let threshold = if values.is_empty() {
            direction.evaluate(&scales.means)
        } else if passes_zero && self.rng.random_ratio(1, 3) {
            0.0
        } else {
            let index = (fraction * values.len() as f64) as usize;
            let (_, &mut value, above) = values.select_nth_unstable_by(index, f32::total_cmp);
            // Between two values, so that an input with few values is split between them.
            let larger = above.iter().copied().filter(|&next| next > value);
            value.midpoint(larger.reduce(f32::min).unwrap_or(value - 1.0))
        };
        Condition {
            terms: direction.terms,
            comparison: Comparison::Less,
            threshold: if threshold.is_finite() {
                threshold
            } else {
                0.0
            },
        }
    }

    fn draw_term_count(&mut self) -> usize {
        [1, 1, 2, 2, 3, self.parameters.max_terms][self.rng.random_range(0..6)]
    }

    /// Random weights on `feature_count` features, with a standard deviation near 1 and no offset. A
    /// feature is an input, or the exact difference of two inputs whose values overlap.
    fn draw_direction(
        &mut self,
        scales: &InputScales,
        feature_count: usize,
        allows_difference: bool,
    ) -> AffineExpression {
        let InputScales { means, deviations } = scales;
        let mut inputs: Vec<usize> = self
            .inputs
            .sample(self.rng, feature_count)
            .copied()
            .collect();
        let new_lines = &self.inputs[self.inputs.len() - self.new_line_count..];
        if !inputs.iter().any(|input| new_lines.contains(input))
            && let Some(&line) = new_lines.choose(self.rng)
        {
            inputs[0] = line;
        }
        let weights: Vec<f64> = inputs.iter().map(|_| draw_normal(self.rng)).collect();
        let length = dot(&weights, &weights).sqrt();
        let mut direction = AffineExpression::default();
        for (input, weight) in inputs.into_iter().zip(weights) {
            let overlaps = |&other: &usize| {
                other != input
                    && (means[input] - means[other]).abs()
                        < 3.0 * (deviations[input] + deviations[other])
                    && (0.03..30.0).contains(&(deviations[input] / deviations[other]))
            };
            let is_difference = allows_difference
                && direction.terms.is_empty()
                && self.rng.random_bool(self.parameters.difference_probability);
            let other = is_difference
                .then(|| {
                    self.inputs
                        .iter()
                        .copied()
                        .filter(overlaps)
                        .choose(self.rng)
                })
                .flatten();
            let deviation = other
                .and_then(|other| self.sample.difference_deviation(input, other))
                .unwrap_or(deviations[input]);
            let weight = Some((weight / length) as f32 / deviation)
                .filter(|weight| weight.is_normal())
                .unwrap_or(1.0);
            direction.add_weight(input, weight, means);
            other.inspect(|&other| direction.add_weight(other, -weight, means));
        }
        AffineExpression {
            offset: 0.0,
            ..direction
        }
    }

    /// A random leaf, which differs from `other` if that is an action.
    fn draw_leaf(&mut self, scales: &InputScales, other: Option<&Tree>) -> Tree {
        let controls = &self.interface.controls;
        if controls.outputs().is_empty() {
            let actions = (0..controls.names().len()).map(Tree::action);
            return actions
                .filter(|action| Some(action) != other)
                .choose(self.rng)
                .unwrap_or(Tree::action(0));
        }
        let sums = controls
            .outputs()
            .iter()
            .map(|output| self.draw_output(scales, output).to_sum(0));
        Tree::Leaf(Leaf::Outputs(sums.collect()))
    }

    fn draw_output(&mut self, scales: &InputScales, output: &Output) -> AffineExpression {
        let range = output.range.to_search_range();
        let constant = AffineExpression {
            terms: Vec::new(),
            offset: list_levels(output)[self.rng.random_range(0..4)],
        };
        if self.rng.random_ratio(1, 3) {
            return constant;
        }
        let term_count = self.draw_term_count();
        let mut expression = self.draw_direction(scales, term_count, true);
        let gain =
            range.half_width() * draw_log_uniform(self.rng, self.parameters.gain_range) as f32;
        expression.scale(gain);
        let at_mean = expression.evaluate(&scales.means);
        expression.offset = if at_mean.abs() < 2.0 * gain && self.rng.random() {
            range.interpolate(0.5)
        } else {
            range.interpolate(self.rng.random()) - at_mean
        };
        if expression.constants().all(f32::is_finite) {
            expression
        } else {
            constant
        }
    }
}

/// An output's value nearest to zero, its middle, and its ends.
fn list_levels(output: &Output) -> [f32; 4] {
    let range = output.range.to_search_range();
    [
        range.clamp(0.0),
        range.interpolate(0.5),
        range.low,
        range.high,
    ]
}

/// Each action, or all outputs at each of their levels.
pub fn list_constant_trees(interface: &Interface) -> Vec<Tree> {
    let outputs = interface.controls.outputs();
    if outputs.is_empty() {
        return (0..interface.controls.names().len())
            .map(Tree::action)
            .collect();
    }
    let to_sum = |offset| {
        AffineExpression {
            terms: Vec::new(),
            offset,
        }
        .to_sum(0)
    };
    let to_leaf = |level: usize| {
        Leaf::Outputs(
            outputs
                .iter()
                .map(|output| to_sum(list_levels(output)[level]))
                .collect(),
        )
    };
    (0..4).map(to_leaf).map(Tree::Leaf).collect()
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::with_context;
    use super::*;

    #[test]
    fn every_mutation_gives_valid_trees_of_the_expected_size_and_grammar() {
        for (plant, grammar) in [
            ("Acrobot-v1", Grammar::Orthogonal),
            ("Pendulum-v1", Grammar::Mixed),
        ] {
            with_context(plant, 0, |context, rng| {
                let blank = context.create_blank_law();
                let mut mutator = Mutator {
                    grammar,
                    ..context.create_mutator(&blank, context.survey, rng)
                };
                for &(mutation, _) in &context.parameters.mutation_weights {
                    let mut changed_count = 0;
                    for _ in 0..50 {
                        let parent = mutator.draw_law(&blank, 2);
                        let child = mutator
                            .mutate(&parent, &context.survey.partition(&parent.tree), mutation)
                            .tree;
                        let expected = 2 + usize::from(mutation == Mutation::AddSplit);
                        assert!(
                            child.split_count() == expected
                                || matches!(mutation, Mutation::RemoveSplit | Mutation::MoveSplit)
                                    && child.split_count() <= 2
                        );
                        assert!(
                            grammar == Grammar::Mixed
                                || child
                                    .conditions()
                                    .all(|condition| condition.terms.len() == 1)
                        );
                        changed_count += usize::from(child != parent.tree);
                        treeforge_policy::Policy::new(
                            None,
                            context.task().interface.clone(),
                            child,
                        )
                        .validate()
                        .unwrap();
                    }
                    let is_ruled_out = (grammar, mutation)
                        == (Grammar::Orthogonal, Mutation::AddTerm)
                        || matches!(mutation, Mutation::Perturb | Mutation::RemoveLine);
                    assert_eq!(changed_count > 25, !is_ruled_out, "{plant}: {mutation:?}");
                }
            });
        }
    }
}
