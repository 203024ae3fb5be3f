//! Tunes all constants of a tree at once, by gradient descent on a relaxation of it.
//!
//! Each condition becomes a sigmoid, so a row reaches each leaf with some probability, and the
//! expected loss is differentiable. The sigmoids get steeper as the descent goes on. Unlike
//! alternating optimisation, this moves a boundary together with the leaves on both sides of it.

use rand::RngExt;
use treeforge_policy::{Addend, Comparison, Condition, Leaf, Term, Tree};

use super::Rng;
use crate::examples::{Decisions, TrainingProblem};

const BATCH_SIZE: usize = 128;
/// Rows are padded to a multiple of this, so that sums vectorize in one order on every CPU.
const LANE_COUNT: usize = 4;
/// Beyond this argument of a sigmoid, only one branch is followed.
const MAX_LOGIT: f32 = 6.0;
/// The logit of an existing leaf's action at the start; the others have 0.
const INITIAL_LOGIT: f32 = 2.0;
/// The decay rates of Adam's two moments.
const MOMENT_DECAYS: [f32; 2] = [0.9, 0.99];
/// The learning rate rises over this fraction of the steps, while the sums find their scale.
const WARM_UP_FRACTION: f32 = 0.05;

/// One run of gradient descent.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) step_count: usize,
    /// The width of the sigmoids at the start and at the end, in standard deviations of their sums.
    pub(super) widths: [f32; 2],
    /// The highest learning rate, on standardized variables.
    pub(super) learning_rate: f32,
    /// Whether terms that the tree lacks may be added.
    pub(super) adds_terms: bool,
}

/// A node, in the order of [`Tree::nodes`].
#[derive(Clone, Copy)]
struct Node {
    /// The index of its first parameter. A sum has a constant, and then a weight for each input.
    offset: usize,
    /// The index of the `else` branch; `None` for a leaf.
    else_index: Option<usize>,
}

/// A tree on standardized inputs. A leaf holds a sum for each output, or a logit for each action.
pub(super) struct SoftTree<'a> {
    problem: TrainingProblem<'a>,
    /// The parameters of one sum.
    width: usize,
    nodes: Vec<Node>,
    parameters: Vec<f32>,
}

/// The sums over one batch.
struct Accumulator {
    gradient: Vec<f32>,
    /// For each node, the moments 0 to 2 of its condition's sum, weighted by the probability of reaching it.
    moments: Vec<[f32; 3]>,
    /// At the indices of the logits: their softmax.
    probabilities: Vec<f32>,
    /// The standardized range of each output.
    ranges: Vec<[f32; 2]>,
    inverse_width: f32,
}

impl<'a> SoftTree<'a> {
    fn new(problem: TrainingProblem<'a>) -> Self {
        let width = (problem.examples.inputs.width() + 1).next_multiple_of(LANE_COUNT);
        Self {
            problem,
            width,
            nodes: Vec::new(),
            parameters: Vec::new(),
        }
    }

    pub(super) fn from_tree(problem: TrainingProblem<'a>, tree: &Tree) -> Self {
        let mut soft = Self::new(problem);
        for (index, node) in tree.nodes().enumerate() {
            let offset = soft.parameters.len();
            let else_index = match node {
                Tree::Split(split) => {
                    // The condition holds where its sum is positive.
                    let (sign, bound) = split.condition.as_upper_bound();
                    let terms = split.condition.terms.iter().copied();
                    soft.push_sum(terms, -f64::from(sign * bound), -f64::from(sign));
                    normalize_sum(&mut soft.parameters[offset..]);
                    Some(index + 1 + split.then_branch.node_count())
                }
                Tree::Leaf(leaf) => {
                    soft.push_leaf(leaf);
                    None
                }
            };
            soft.nodes.push(Node { offset, else_index });
        }
        soft
    }

    /// A balanced tree with random conditions and uninformed leaves.
    pub(super) fn from_random(
        problem: TrainingProblem<'a>,
        split_count: usize,
        rng: &mut Rng,
    ) -> Self {
        let mut soft = Self::new(problem);
        let mut pending = vec![split_count];
        while let Some(split_count) = pending.pop() {
            let offset = soft.parameters.len();
            let else_index = split_count.checked_sub(1).map(|remaining_count| {
                let then_count = remaining_count / 2;
                pending.extend([remaining_count - then_count, then_count]);
                soft.parameters.resize(offset + soft.width, 0.0);
                let sum = &mut soft.parameters[offset..=offset + problem.examples.inputs.width()];
                sum[1..].fill_with(|| rng.random_range(-1.0..1.0));
                normalize_sum(sum);
                soft.nodes.len() + 2 * then_count + 2
            });
            if else_index.is_none() {
                soft.parameters.resize(offset + soft.leaf_size(), 0.0);
            }
            soft.nodes.push(Node { offset, else_index });
        }
        soft
    }

    fn leaf_size(&self) -> usize {
        match &self.problem.examples.decisions {
            Decisions::Actions(_, action_count) => *action_count,
            Decisions::Outputs(_, outputs) => outputs.len() * self.width,
        }
    }

    /// Appends `factor * (terms + constant)`, as a sum on the standardized inputs.
    fn push_sum(&mut self, terms: impl Iterator<Item = Term>, mut constant: f64, factor: f64) {
        let (inputs, offset) = (&self.problem.examples.inputs, self.parameters.len());
        self.parameters.resize(offset + self.width, 0.0);
        for Term { weight, input } in terms {
            constant += f64::from(weight) * inputs.means[input];
            self.parameters[offset + 1 + input] +=
                (factor * f64::from(weight) * inputs.scales[input]) as f32;
        }
        self.parameters[offset] = (factor * constant) as f32;
    }

    fn push_leaf(&mut self, leaf: &Leaf) {
        match &self.problem.examples.decisions {
            Decisions::Actions(_, action_count) => (self.parameters).extend(
                (0..*action_count)
                    .map(|action| INITIAL_LOGIT * f32::from(action == leaf.action_index())),
            ),
            Decisions::Outputs(labels, _) => {
                for (output, sum) in leaf.sums().iter().enumerate() {
                    let get_constant = |addend: &Addend| match *addend {
                        Addend::Constant(value) => f64::from(value),
                        Addend::Term(_) => 0.0,
                    };
                    let constant =
                        sum.0.iter().map(get_constant).sum::<f64>() - labels.means[output];
                    self.push_sum(sum.terms(), constant, labels.scales[output].recip());
                }
            }
        }
    }

    /// Runs Adam on batches of consecutive rows, and returns the hard tree.
    pub(super) fn descend(mut self, schedule: Schedule) -> Tree {
        let examples = self.problem.examples;
        let (rows, row_width) = self.standardize_rows();
        let mut rows = rows.chunks_exact(row_width).cycle();
        let count = self.parameters.len();
        let mut accumulator = Accumulator {
            gradient: vec![0.0; count],
            moments: vec![[0.0; 3]; self.nodes.len()],
            probabilities: vec![0.0; count],
            ranges: match &examples.decisions {
                Decisions::Actions(..) => Vec::new(),
                Decisions::Outputs(labels, outputs) => {
                    Vec::from_iter(outputs.iter().enumerate().map(|(index, output)| {
                        [output.range.low, output.range.high]
                            .map(|end| labels.standardize(index, end) as f32)
                    }))
                }
            },
            inverse_width: 0.0,
        };
        let is_free = self.list_free_parameters(schedule.adds_terms);
        let mut moments = vec![[0.0_f32; 2]; count];
        let [first_width, last_width] = schedule.widths;
        let [first_decay, second_decay] = MOMENT_DECAYS;
        for step in 0..schedule.step_count {
            let progress = (step as f32 + 0.5) / schedule.step_count as f32;
            accumulator.inverse_width =
                libm::powf(first_width / last_width, progress) / first_width;
            self.reset_accumulator(&mut accumulator);
            for row in rows.by_ref().take(BATCH_SIZE) {
                self.backpropagate(0, 1.0, row.split_at(self.width), &mut accumulator);
            }
            let rate = schedule.learning_rate * (1.0 - progress).min(progress / WARM_UP_FRACTION);
            let correction = (1.0 - libm::powf(second_decay, step as f32 + 1.0)).recip();
            for (index, [first, second]) in moments.iter_mut().enumerate() {
                let slope = if is_free[index] {
                    accumulator.gradient[index]
                } else {
                    0.0
                };
                *first = first_decay * *first + (1.0 - first_decay) * slope;
                *second = second_decay * *second + (1.0 - second_decay) * slope * slope;
                self.parameters[index] -= rate * *first / ((correction * *second).sqrt() + 1e-9);
            }
            self.rescale_conditions(&accumulator.moments);
        }
        self.build_tree(0)
    }

    /// For each example: 1, the standardized inputs, padding, and the standardized outputs or the
    /// action. Also returns the length of a row.
    fn standardize_rows(&self) -> (Vec<f32>, usize) {
        let examples = self.problem.examples;
        let mut cells = Vec::new();
        for row in examples.list_rows() {
            let start = cells.len();
            cells.push(1.0);
            cells.extend(examples.inputs.standardize_row(row));
            cells.resize(start + self.width, 0.0);
            match &examples.decisions {
                Decisions::Actions(choices, _) => cells.push(choices[row as usize] as f32),
                Decisions::Outputs(labels, _) => cells.extend(labels.standardize_row(row)),
            }
        }
        let row_width = cells.len() / examples.inputs.row_count();
        (cells, row_width)
    }

    /// Whether each parameter may change: all but the weights of absent terms.
    fn list_free_parameters(&self, adds_terms: bool) -> Vec<bool> {
        let mut is_free = Vec::from_iter(self.parameters.iter().map(|&value| value != 0.0));
        let has_actions = matches!(self.problem.examples.decisions, Decisions::Actions(..));
        for node in &self.nodes {
            let (size, is_dense) = match node.else_index {
                Some(_) => (self.width, adds_terms && self.problem.oblique),
                None => (self.leaf_size(), adds_terms || has_actions),
            };
            for (index, is_free) in is_free[node.offset..][..size].iter_mut().enumerate() {
                *is_free |= is_dense || index % self.width == 0;
            }
        }
        is_free
    }

    fn reset_accumulator(&self, accumulator: &mut Accumulator) {
        accumulator.gradient.fill(0.0);
        accumulator.moments.fill([0.0; 3]);
        let Decisions::Actions(_, action_count) = self.problem.examples.decisions else {
            return;
        };
        for node in self.nodes.iter().filter(|node| node.else_index.is_none()) {
            let logits = &self.parameters[node.offset..][..action_count];
            let probabilities = &mut accumulator.probabilities[node.offset..][..action_count];
            let max_logit = logits.iter().copied().fold(f32::MIN, f32::max);
            for (probability, logit) in probabilities.iter_mut().zip(logits) {
                *probability = libm::expf(logit - max_logit);
            }
            let total: f32 = probabilities.iter().sum();
            probabilities
                .iter_mut()
                .for_each(|probability| *probability /= total);
        }
    }

    /// The expected loss of `row` below the node `index`, which it reaches with the probability
    /// `reach`. Adds the gradient of that part of its loss.
    fn backpropagate(
        &self,
        index: usize,
        reach: f32,
        row: (&[f32], &[f32]),
        accumulator: &mut Accumulator,
    ) -> f32 {
        let Node { offset, else_index } = self.nodes[index];
        let Some(else_index) = else_index else {
            return self.backpropagate_leaf(offset, reach, row, accumulator);
        };
        let sum = compute_dot_product(&self.parameters[offset..], row.0);
        let [count, total, squares] = &mut accumulator.moments[index];
        (*count, *total, *squares) = (
            *count + reach,
            *total + reach * sum,
            *squares + reach * sum * sum,
        );
        let logit = sum * accumulator.inverse_width;
        if logit.abs() > MAX_LOGIT {
            let branch = if logit > 0.0 { index + 1 } else { else_index };
            return self.backpropagate(branch, reach, row, accumulator);
        }
        let probability = 1.0 / (1.0 + libm::expf(-logit));
        let then_loss = self.backpropagate(index + 1, reach * probability, row, accumulator);
        let else_loss =
            self.backpropagate(else_index, reach * (1.0 - probability), row, accumulator);
        let slope = reach * probability * (1.0 - probability) * (then_loss - else_loss);
        add_scaled(&mut accumulator.gradient[offset..], slope, row.0);
        else_loss + probability * (then_loss - else_loss)
    }

    fn backpropagate_leaf(
        &self,
        offset: usize,
        reach: f32,
        (inputs, labels): (&[f32], &[f32]),
        accumulator: &mut Accumulator,
    ) -> f32 {
        if let Decisions::Actions(_, action_count) = self.problem.examples.decisions {
            // The loss 1 - √p lies between the error rate, whose gradient vanishes for a leaf with a
            // wrong action, and the cross-entropy, which rewards pure leaves over correct ones.
            let (label, probabilities) = (
                labels[0] as usize,
                &accumulator.probabilities[offset..][..action_count],
            );
            let root = probabilities[label].sqrt();
            add_scaled(
                &mut accumulator.gradient[offset..],
                reach * root,
                probabilities,
            );
            accumulator.gradient[offset + label] -= reach * root;
            return 1.0 - root;
        }
        let mut loss = 0.0;
        for (output, (&label, &[low, high])) in labels.iter().zip(&accumulator.ranges).enumerate() {
            let offset = offset + output * self.width;
            let sum = compute_dot_product(&self.parameters[offset..], inputs);
            let error = sum.max(low).min(high) - label;
            // A label at a limit is censored: any sum beyond that limit is correct.
            if error != 0.0 {
                add_scaled(
                    &mut accumulator.gradient[offset..],
                    reach * (sum - label),
                    inputs,
                );
            }
            loss += error * error;
        }
        loss
    }

    /// Moves the sum of each condition towards unit variance on the rows that reach it.
    fn rescale_conditions(&mut self, moments: &[[f32; 3]]) {
        const MIN_ROW_COUNT: f32 = 4.0;
        const RESCALING_RATE: f32 = 0.05;
        for (node, &[count, total, squares]) in self.nodes.iter().zip(moments) {
            let variance = squares / count - (total / count) * (total / count);
            if count >= MIN_ROW_COUNT && variance > 0.0 {
                let factor = libm::powf(variance, -0.5 * RESCALING_RATE);
                self.parameters[node.offset..][..self.width]
                    .iter_mut()
                    .for_each(|value| *value *= factor);
            }
        }
    }

    fn build_tree(&self, index: usize) -> Tree {
        let Node { offset, else_index } = self.nodes[index];
        let (problem, inputs) = (self.problem, &self.problem.examples.inputs);
        let get_sum = |offset: usize| {
            Vec::from_iter(
                self.parameters[offset..=offset + inputs.width()]
                    .iter()
                    .copied()
                    .map(f64::from),
            )
        };
        let Some(else_index) = else_index else {
            return match &problem.examples.decisions {
                Decisions::Actions(_, action_count) => {
                    let logits = &self.parameters[offset..];
                    Tree::action(
                        (0..*action_count)
                            .max_by(|&a, &b| logits[a].total_cmp(&logits[b]))
                            .unwrap_or(0),
                    )
                }
                Decisions::Outputs(labels, _) => Tree::Leaf(Leaf::Outputs(Vec::from_iter(
                    (0..labels.width()).map(|output| {
                        problem.unstandardize_sum(
                            &get_sum(offset + output * self.width),
                            labels.means[output],
                            labels.scales[output],
                        )
                    }),
                ))),
            };
        };
        let sum = get_sum(offset);
        let Some(terms) =
            problem.unstandardize_terms(&Vec::from_iter(0..inputs.width()), &sum[1..])
        else {
            return self.build_tree(if sum[0] > 0.0 { index + 1 } else { else_index });
        };
        // The standardized sum is `sum[0] + factor * (terms - their value at the means)`.
        let Term { weight, input } = terms[0];
        let factor = sum[1 + input] / inputs.scales[input] / f64::from(weight);
        let at_means: f64 = terms
            .iter()
            .map(|term| f64::from(term.weight) * inputs.means[term.input])
            .sum();
        let condition = Condition {
            terms,
            comparison: if factor > 0.0 {
                Comparison::Greater
            } else {
                Comparison::Less
            },
            threshold: (at_means - sum[0] / factor) as f32,
        };
        Tree::split(
            condition,
            self.build_tree(index + 1),
            self.build_tree(else_index),
        )
    }
}

/// Scales `sum` so that its weights have the norm 1.
fn normalize_sum(sum: &mut [f32]) {
    let norm = sum[1..]
        .iter()
        .map(|weight| weight * weight)
        .sum::<f32>()
        .sqrt();
    if norm.is_normal() {
        sum.iter_mut().for_each(|value| *value /= norm);
    }
}

/// Over the length of `values`, which is a multiple of [`LANE_COUNT`].
#[inline]
fn compute_dot_product(weights: &[f32], values: &[f32]) -> f32 {
    let mut sums = [0.0; LANE_COUNT];
    for (weights, values) in std::iter::zip(
        weights.as_chunks::<LANE_COUNT>().0,
        values.as_chunks::<LANE_COUNT>().0,
    ) {
        sums = std::array::from_fn(|lane| sums[lane] + weights[lane] * values[lane]);
    }
    sums.iter().sum()
}

#[inline]
fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut()
        .zip(values)
        .for_each(|(sum, value)| *sum += factor * value);
}
