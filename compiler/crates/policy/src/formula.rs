//! Formulas of `and` and `or`.

use serde::{Deserialize, Serialize};

/// A formula over atoms of type `A`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Formula<A> {
    /// One comparison.
    Atom(A),
    /// True when empty.
    All(Vec<Self>),
    /// False when empty.
    Any(Vec<Self>),
}

impl<A> Formula<A> {
    /// The formula that is always `truth`.
    pub fn constant(truth: bool) -> Self {
        if truth {
            Self::All(Vec::new())
        } else {
            Self::Any(Vec::new())
        }
    }

    /// Its value, if it is a [`constant`](Self::constant).
    pub fn as_constant(&self) -> Option<bool> {
        match self {
            Self::All(parts) if parts.is_empty() => Some(true),
            Self::Any(parts) if parts.is_empty() => Some(false),
            _ => None,
        }
    }

    /// The conjunction of `parts`.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join_parts(parts, true, Self::All)
    }

    /// The disjunction of `parts`.
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join_parts(parts, false, Self::Any)
    }

    /// Leaves out the parts that are constant.
    fn join_parts(
        parts: impl IntoIterator<Item = Self>,
        neutral: bool,
        join: fn(Vec<Self>) -> Self,
    ) -> Self {
        let mut parts: Vec<Self> = parts
            .into_iter()
            .filter(|part| part.as_constant() != Some(neutral))
            .collect();
        match parts
            .iter()
            .position(|part| parts.len() == 1 || part.as_constant().is_some())
        {
            Some(decisive) => parts.swap_remove(decisive),
            None => join(parts),
        }
    }

    /// Replaces each atom with a formula, from left to right.
    pub fn rewrite<'a, B>(&'a self, replace: &mut impl FnMut(&'a A) -> Formula<B>) -> Formula<B> {
        match self {
            Self::Atom(atom) => replace(atom),
            Self::All(parts) => Formula::all(parts.iter().map(|part| part.rewrite(replace))),
            Self::Any(parts) => Formula::any(parts.iter().map(|part| part.rewrite(replace))),
        }
    }

    /// Its value, given the `truth` of each atom.
    pub fn holds(&self, truth: &impl Fn(&A) -> bool) -> bool {
        match self {
            Self::Atom(atom) => truth(atom),
            Self::All(parts) => parts.iter().all(|part| part.holds(truth)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(truth)),
        }
    }

    /// The formulas that must all hold, with nested conjunctions flattened.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::All(parts) => parts.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// Its text with these words for `and` and `or`, and brackets around each compound operand. It
    /// must not be constant.
    pub fn format(&self, [and, or]: [&str; 2], format_atom: &impl Fn(&A) -> String) -> String {
        let (parts, operator) = match self {
            Self::Atom(atom) => return format_atom(atom),
            Self::All(parts) => (parts, and),
            Self::Any(parts) => (parts, or),
        };
        let operands = parts.iter().map(|part| match part {
            Self::Atom(atom) => format_atom(atom),
            _ => format!("({})", part.format([and, or], format_atom)),
        });
        operands.collect::<Vec<_>>().join(operator)
    }

    /// From left to right.
    pub fn atoms(&self) -> Vec<&A> {
        match self {
            Self::Atom(atom) => vec![atom],
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::atoms).collect(),
        }
    }
}
