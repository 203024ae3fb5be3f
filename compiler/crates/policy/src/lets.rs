//! `let` lines: inputs that a controller derives, most of them with state.

use serde::{Deserialize, Serialize};

use super::tree::TERM_COMPLEXITY;
use super::{Range, Sum};

/// A derived input. A [`Term`](super::Term) reads line `i` at the index `i` past the last input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Let {
    /// Its name.
    pub name: String,
    /// How it is computed. It reads only inputs and earlier lines.
    pub form: LetForm,
}

/// The right side of a `let` line. A stateful form keeps its value and its state if its sum or its
/// new value is not finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LetForm {
    /// `sum`, or `sum in [a, b]`.
    Plain {
        /// The value.
        sum: Sum,
        /// It is clamped to this, as an output is.
        range: Option<Range>,
    },
    /// `accumulate(sum, max_increment) in [a, b]`. It starts at the value in range nearest to zero.
    Accumulate {
        /// What each step adds.
        sum: Sum,
        /// A positive bound on the magnitude of what is added.
        max_increment: Option<f32>,
        /// The total is clamped to this.
        range: Range,
    },
    /// `lowpass(sum, alpha)`: `old + alpha*(sum - old)`. It is 0 until the first sum initializes it.
    Lowpass {
        /// What is filtered.
        sum: Sum,
        /// Greater than 0, and at most 1.
        alpha: f32,
    },
    /// `diff(sum)`: the sum less the previous one, and 0 for the first.
    Diff {
        /// What is differenced.
        sum: Sum,
    },
    /// `previous(NAME)`: an output at the previous step, or 1 if an action was chosen then.
    Previous {
        /// The index of the output or action.
        control: usize,
    },
    /// `dwell_steps() in [0, n]`: the consecutive steps for which the previous action was chosen.
    DwellSteps {
        /// `n`: an integer from 1 to [`MAX_DWELL_STEPS`](super::MAX_DWELL_STEPS).
        max_steps: f32,
    },
}

impl LetForm {
    /// The sum that it reads, if it has one.
    pub fn sum(&self) -> Option<&Sum> {
        match self {
            Self::Plain { sum, .. }
            | Self::Accumulate { sum, .. }
            | Self::Lowpass { sum, .. }
            | Self::Diff { sum } => Some(sum),
            Self::Previous { .. } | Self::DwellSteps { .. } => None,
        }
    }

    /// The same, to change it.
    pub fn sum_mut(&mut self) -> Option<&mut Sum> {
        match self {
            Self::Plain { sum, .. }
            | Self::Accumulate { sum, .. }
            | Self::Lowpass { sum, .. }
            | Self::Diff { sum } => Some(sum),
            Self::Previous { .. } | Self::DwellSteps { .. } => None,
        }
    }

    /// The range that its text declares.
    pub fn declared_range(&self) -> Option<Range> {
        match *self {
            Self::Plain { range, .. } => range,
            Self::Accumulate { range, .. } => Some(range),
            Self::DwellSteps { max_steps } => Some(Range {
                low: 0.0,
                high: max_steps,
            }),
            Self::Lowpass { .. } | Self::Diff { .. } | Self::Previous { .. } => None,
        }
    }

    /// Whether its value depends on earlier steps.
    pub fn is_stateful(&self) -> bool {
        !matches!(self, Self::Plain { .. })
    }

    /// Its contribution to the complexity M: a term for each term and each bound, and two for state.
    pub fn complexity(&self) -> f64 {
        let has_max_increment = matches!(
            self,
            Self::Accumulate {
                max_increment: Some(_),
                ..
            }
        );
        let term_count = self.sum().map_or(0, |sum| sum.terms().count())
            + usize::from(self.declared_range().is_some())
            + usize::from(has_max_increment)
            + 2 * usize::from(self.is_stateful());
        TERM_COMPLEXITY * term_count as f64
    }
}
