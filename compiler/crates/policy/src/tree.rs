//! The one tree type, and its arithmetic.

use serde::{Deserialize, Serialize};

use super::Guards;

/// An input times a weight.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    /// The factor; 1 for an unweighted input.
    pub weight: f32,
    /// The input's index. Those of the `let` lines follow the last input's.
    pub input: usize,
}

impl Term {
    /// The rounded product.
    #[inline]
    pub fn evaluate(self, inputs: &[f32]) -> f32 {
        self.weight * inputs[self.input]
    }
}

/// How a condition compares its sum with its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Comparison {
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// All four.
    pub const ALL: [Self; 4] = [
        Self::Less,
        Self::LessOrEqual,
        Self::Greater,
        Self::GreaterOrEqual,
    ];

    /// How it is written.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }

    /// The comparison that holds when both sides are negated, or swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
        }
    }

    /// Whether `left` compares so with `right`. False if either is NaN.
    #[inline]
    pub fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}

/// A sum of terms, compared with a number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// At least one term.
    pub terms: Vec<Term>,
    /// How the sum is compared.
    pub comparison: Comparison,
    /// What it is compared with.
    pub threshold: f32,
}

impl Condition {
    /// A condition on one unweighted input.
    pub fn axis_aligned(input: usize, comparison: Comparison, threshold: f32) -> Self {
        Self {
            terms: vec![Term { weight: 1.0, input }],
            comparison,
            threshold,
        }
    }

    /// The input that it compares, if it is a condition on one unweighted input.
    pub fn axis_aligned_input(&self) -> Option<usize> {
        match self.terms[..] {
            [Term { weight: 1.0, input }] => Some(input),
            _ => None,
        }
    }

    /// The left-hand side.
    #[inline]
    pub fn compute_sum(&self, inputs: &[f32]) -> f32 {
        add_in_order(self.terms.iter().map(|term| term.evaluate(inputs)))
    }

    /// Whether the condition holds on `inputs`.
    #[inline]
    pub fn holds(&self, inputs: &[f32]) -> bool {
        self.comparison
            .holds(self.compute_sum(inputs), self.threshold)
    }

    /// `(sign, bound)` such that the condition holds exactly when `sign * sum < bound`.
    pub fn as_upper_bound(&self) -> (f32, f32) {
        match self.comparison {
            Comparison::Less => (1.0, self.threshold),
            Comparison::LessOrEqual => (1.0, self.threshold.next_up()),
            Comparison::Greater => (-1.0, -self.threshold),
            Comparison::GreaterOrEqual => (-1.0, (-self.threshold).next_up()),
        }
    }

    /// Its contribution to the complexity M.
    pub fn complexity(&self) -> f64 {
        match self.axis_aligned_input() {
            Some(_) => 17.8,
            None => 16.9 + TERM_COMPLEXITY * self.terms.len() as f64,
        }
    }
}

pub(super) const TERM_COMPLEXITY: f64 = 1.8;

/// Left to right, each sum rounded. The start is -0.0 because adding to it changes no value.
#[inline]
fn add_in_order(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(-0.0, |sum, value| sum + value)
}

/// One part of an output's sum.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Addend {
    /// A number.
    Constant(f32),
    /// An input times a weight.
    Term(Term),
}

/// An output before it is clamped: at least one addend, added in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sum(pub Vec<Addend>);

impl Sum {
    /// The sum on `inputs`.
    #[inline]
    pub fn evaluate(&self, inputs: &[f32]) -> f32 {
        add_in_order(self.0.iter().map(|addend| match *addend {
            Addend::Constant(value) => value,
            Addend::Term(term) => term.evaluate(inputs),
        }))
    }

    /// The addends that read an input.
    pub fn terms(&self) -> impl Iterator<Item = Term> {
        self.0.iter().filter_map(|addend| match *addend {
            Addend::Constant(_) => None,
            Addend::Term(term) => Some(term),
        })
    }
}

/// A terminal node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Leaf {
    /// The index of an action.
    Action(usize),
    /// The allowed actions: bit `i` stands for action `i`.
    Allowed(u32),
    /// One sum an output.
    Outputs(Vec<Sum>),
    /// The actions whose conditions hold. Such a leaf must be the whole tree.
    Guarded(Box<Guards>),
}

impl Leaf {
    /// The action that a plant receives: for a shield the first allowed one, and 0 if there is none.
    #[inline]
    pub fn action_index(&self) -> usize {
        match self {
            Self::Action(index) => *index,
            Self::Allowed(actions) => (actions.trailing_zeros() % u32::BITS) as usize,
            Self::Outputs(_) | Self::Guarded(_) => 0,
        }
    }

    /// Its sums; none unless it holds outputs.
    pub fn sums(&self) -> &[Sum] {
        match self {
            Self::Outputs(sums) => sums,
            Self::Action(_) | Self::Allowed(_) | Self::Guarded(_) => &[],
        }
    }
}

/// A condition and its two branches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// Selects the branch.
    pub condition: Condition,
    /// Taken when the condition holds.
    pub then_branch: Tree,
    /// Taken otherwise, and so on NaN.
    pub else_branch: Tree,
}

/// A decision tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tree {
    /// A decision.
    Leaf(Leaf),
    /// A condition and two subtrees.
    Split(Box<Split>),
}

impl Tree {
    /// A tree that branches on `condition`.
    pub fn split(condition: Condition, then_branch: Self, else_branch: Self) -> Self {
        Self::Split(Box::new(Split {
            condition,
            then_branch,
            else_branch,
        }))
    }

    /// A tree that always chooses `action`.
    pub fn action(action: usize) -> Self {
        Self::Leaf(Leaf::Action(action))
    }

    /// The leaf that `inputs` reach.
    #[inline]
    pub fn find_leaf(&self, inputs: &[f32]) -> &Leaf {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(leaf) => return leaf,
                Self::Split(split) => {
                    node = if split.condition.holds(inputs) {
                        &split.then_branch
                    } else {
                        &split.else_branch
                    }
                }
            }
        }
    }

    /// Every node in the order of the text: a split, its `then_branch`, its `else_branch`.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            if let Self::Split(split) = node {
                pending.extend([&split.else_branch, &split.then_branch]);
            }
            Some(node)
        })
    }

    /// The node with this `index` among [`Tree::nodes`]; the last one if there are fewer.
    pub fn get_node_mut(&mut self, index: usize) -> &mut Self {
        match (index, self) {
            (1.., Self::Split(split)) => {
                match index.checked_sub(1 + split.then_branch.node_count()) {
                    None => split.then_branch.get_node_mut(index - 1),
                    Some(rest) => split.else_branch.get_node_mut(rest),
                }
            }
            (_, node) => node,
        }
    }

    /// The number of conditions and leaves.
    pub fn node_count(&self) -> usize {
        match self {
            Self::Leaf(_) => 1,
            Self::Split(split) => {
                1 + split.then_branch.node_count() + split.else_branch.node_count()
            }
        }
    }

    /// Its guards, if it is one such leaf.
    #[inline]
    pub fn guards(&self) -> Option<&Guards> {
        match self {
            Self::Leaf(Leaf::Guarded(guards)) => Some(guards),
            _ => None,
        }
    }

    /// Every condition, of a split or a guard, in the order of the text.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let split_conditions = self.nodes().filter_map(|node| match node {
            Self::Split(split) => Some(&split.condition),
            Self::Leaf(_) => None,
        });
        split_conditions.chain(self.guards().into_iter().flat_map(Guards::conditions))
    }

    /// Every leaf, in the order of the text.
    pub fn leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.nodes().filter_map(|node| match node {
            Self::Leaf(leaf) => Some(leaf),
            Self::Split(_) => None,
        })
    }

    /// The number of splits.
    pub fn split_count(&self) -> usize {
        self.node_count() / 2
    }

    /// The most conditions that one decision evaluates.
    pub fn depth(&self) -> usize {
        match self {
            Self::Leaf(_) => self
                .guards()
                .map_or(0, |guards| guards.conditions().count()),
            Self::Split(split) => 1 + split.then_branch.depth().max(split.else_branch.depth()),
        }
    }

    /// Custode and Iacca's M: 17.8 for a condition on one unweighted input, 16.9 + 1.8 d for one of
    /// d weighted terms, and 1.8 for each term of an output.
    pub fn complexity(&self) -> f64 {
        let output_terms = self
            .leaves()
            .flat_map(Leaf::sums)
            .flat_map(Sum::terms)
            .count();
        let total = self
            .conditions()
            .map(Condition::complexity)
            .fold(TERM_COMPLEXITY * output_terms as f64, |a, b| a + b);
        (total * 10.0).round() / 10.0
    }
}
