//! The negation of formulas. A `not` is pushed down to the comparisons as it is read.

pub(super) use treeforge_policy::Formula;

/// An atom that has an opposite.
pub(super) trait Negate {
    fn negated(&self) -> Self;
}

impl<A: Negate> Negate for Formula<A> {
    fn negated(&self) -> Self {
        match self {
            Self::Atom(atom) => Self::Atom(atom.negated()),
            Self::All(parts) => Self::Any(parts.iter().map(Self::negated).collect()),
            Self::Any(parts) => Self::All(parts.iter().map(Self::negated).collect()),
        }
    }
}

/// The settings of a property test that tries the same `cases` on every run.
#[cfg(test)]
pub(super) fn build_seeded_config(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
