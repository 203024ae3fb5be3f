//! Sketches: policies in which `?` stands for the constants and subtrees that a search must find.

use std::path::Path;

use super::{Addend, Law, Leaf, LetForm, Policy, Range, Sum, Tree, blob, files};
use crate::Result;

/// A policy with holes. Without any, it is an ordinary policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Sketch {
    /// The policy, with a valid placeholder in each hole.
    pub policy: Policy,
    /// The constants that are asked for, in the order of the text.
    pub holes: Vec<Hole>,
    /// The leaves that stand for subtrees, by their ascending indices among [`Tree::nodes`].
    pub open_leaves: Vec<usize>,
    /// The source, if it has a `?`.
    pub(super) text: Option<String>,
}

/// A constant that is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hole {
    /// Where it stands.
    pub location: Location,
    /// Whether its placeholder is the user's guess.
    pub has_guess: bool,
    /// The values that it may take. An end that the text leaves open is the largest `f32`.
    pub bounds: Range,
}

/// The position of a constant in a [`Law`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Location {
    /// The line or node.
    pub owner: Owner,
    /// The constant within it.
    pub field: Field,
}

/// What holds a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Owner {
    /// The `let` line with this index.
    Let(usize),
    /// The node with this index among [`Tree::nodes`].
    Node(usize),
}

/// One constant of a `let` line or a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Field {
    /// A weight, or a constant addend.
    Addend {
        /// The output's index in a leaf, and otherwise 0.
        output: usize,
        /// The index in the sum.
        index: usize,
    },
    /// A condition's threshold.
    Threshold,
    /// An accumulator's `max_increment`.
    MaxIncrement,
    /// A filter's `alpha`.
    Alpha,
    /// The lower end of a line's range.
    Low,
    /// The upper end of a line's range.
    High,
}

impl Sketch {
    /// Reads a `.policy` file, with or without holes, or a blob.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = files::read(path)?;
        match blob::read(path, &bytes) {
            Some(policy) => policy.map(Self::from),
            None => Self::parse(&files::decode(&bytes), &path.display().to_string()),
        }
    }

    /// Whether it has no `?`.
    pub fn is_complete(&self) -> bool {
        self.holes.is_empty() && self.open_leaves.is_empty()
    }
}

impl From<Policy> for Sketch {
    fn from(policy: Policy) -> Self {
        Self {
            policy,
            holes: Vec::new(),
            open_leaves: Vec::new(),
            text: None,
        }
    }
}

impl std::fmt::Display for Sketch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.text {
            Some(text) => f.write_str(text),
            None => self.policy.fmt(f),
        }
    }
}

impl Law {
    /// The constant at `location`, if there is one.
    pub fn get_constant_mut(&mut self, Location { owner, field }: Location) -> Option<&mut f32> {
        fn get_addend(sum: &mut Sum, index: usize) -> Option<&mut f32> {
            sum.0.get_mut(index).map(|addend| match addend {
                Addend::Constant(value) => value,
                Addend::Term(term) => &mut term.weight,
            })
        }
        match owner {
            Owner::Node(node) => match (self.tree.get_node_mut(node), field) {
                (Tree::Split(split), Field::Threshold) => Some(&mut split.condition.threshold),
                (Tree::Split(split), Field::Addend { index, .. }) => {
                    Some(&mut split.condition.terms.get_mut(index)?.weight)
                }
                (Tree::Leaf(Leaf::Outputs(sums)), Field::Addend { output, index }) => {
                    get_addend(sums.get_mut(output)?, index)
                }
                _ => None,
            },
            Owner::Let(line) => match (&mut self.lets.get_mut(line)?.form, field) {
                (form, Field::Addend { index, .. }) => get_addend(form.sum_mut()?, index),
                (LetForm::Accumulate { max_increment, .. }, Field::MaxIncrement) => {
                    max_increment.as_mut()
                }
                (LetForm::Lowpass { alpha, .. }, Field::Alpha) => Some(alpha),
                (LetForm::DwellSteps { max_steps }, Field::High) => Some(max_steps),
                (
                    LetForm::Accumulate { range, .. }
                    | LetForm::Plain {
                        range: Some(range), ..
                    },
                    Field::Low | Field::High,
                ) => Some(match field {
                    Field::Low => &mut range.low,
                    _ => &mut range.high,
                }),
                _ => None,
            },
        }
    }
}
