//! Interval analysis, which sizes delay lines and recognizes truth values.

use crate::{Binary, Operation, Unary};

/// An interval that holds every number that a value can be. If the value can be NaN, `low` is -∞.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds {
    pub low: f32,
    pub high: f32,
    /// Whether every finite number that it can be is an integer.
    pub is_integer: bool,
}

/// No Gaussian sample is larger.
const MAX_GAUSSIAN: f32 = 6.4;

impl Bounds {
    pub const UNBOUNDED: Self = Self::new(f32::NEG_INFINITY, f32::INFINITY, false);
    const BOOLEAN: Self = Self::new(0.0, 1.0, true);

    pub const fn new(low: f32, high: f32, is_integer: bool) -> Self {
        Self {
            low,
            high,
            is_integer,
        }
    }

    /// The bounds of `operation`, given the `bounds` of the operations before it.
    pub fn compute(operation: Operation, bounds: &[Self]) -> Self {
        match operation {
            Operation::Constant(constant) => {
                Self::enclose(&[constant.0], constant.0.fract() == 0.0)
            }
            Operation::StepIndex => Self::new(0.0, crate::MAX_STEPS as f32, true),
            Operation::Uniform(_) | Operation::EpisodeUniform(_) => {
                Self::new(0.0, 1.0 - f32::EPSILON, false)
            }
            Operation::Normal(_) | Operation::EpisodeNormal(_) => {
                Self::new(-MAX_GAUSSIAN, MAX_GAUSSIAN, false)
            }
            Operation::Unary(function, a) => bounds[a.index()].apply_unary(function),
            Operation::Binary(function, a, b) => {
                bounds[a.index()].apply_binary(function, bounds[b.index()])
            }
            Operation::Select(_, a, b) => {
                let (a, b) = (bounds[a.index()], bounds[b.index()]);
                Self::new(
                    a.low.min(b.low),
                    a.high.max(b.high),
                    a.is_integer && b.is_integer,
                )
            }
            _ => Self::UNBOUNDED,
        }
    }

    fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    fn enclose(numbers: &[f32], is_integer: bool) -> Self {
        if !numbers.iter().all(|number| number.is_finite()) {
            return Self {
                is_integer,
                ..Self::UNBOUNDED
            };
        }
        let low = numbers.iter().copied().fold(f32::INFINITY, f32::min);
        Self::new(low, numbers.iter().copied().fold(low, f32::max), is_integer)
    }

    fn apply_unary(self, function: Unary) -> Self {
        let ends = [self.low, self.high];
        match function {
            Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round => {
                Self::new(function.apply(self.low), function.apply(self.high), true)
            }
            Unary::Neg => Self::enclose(&ends.map(|end| -end), self.is_integer),
            Unary::Abs => Self::enclose(&[0.0, self.low.abs(), self.high.abs()], self.is_integer),
            Unary::Sqrt => Self::enclose(&ends.map(f32::sqrt), false),
            Unary::Not => Self::BOOLEAN,
            _ => Self::UNBOUNDED,
        }
    }

    fn apply_binary(self, function: Binary, other: Self) -> Self {
        let is_integer = self.is_integer && other.is_integer;
        let enclose_corners = |is_integer| {
            let corners = [self.low, self.high]
                .map(|a| [other.low, other.high].map(|b| function.apply(a, b)));
            Self::enclose(corners.as_flattened(), is_integer)
        };
        match function {
            Binary::Add | Binary::Sub | Binary::Mul => enclose_corners(is_integer),
            Binary::Div if other.is_finite() && other.low * other.high > 0.0 => {
                enclose_corners(false)
            }
            // A second operand that is NaN leaves the first, which its bounds do not show.
            Binary::Min if other.low == f32::NEG_INFINITY => {
                Self::new(other.low, self.high, is_integer)
            }
            Binary::Min => Self::new(
                self.low.min(other.low),
                self.high.min(other.high),
                is_integer,
            ),
            Binary::Max if self.low == f32::NEG_INFINITY => {
                Self::new(self.low, self.high.max(other.high), is_integer)
            }
            Binary::Max => Self::new(
                self.low.max(other.low),
                self.high.max(other.high),
                is_integer,
            ),
            Binary::Mod if other.low > 0.0 => Self::new(f32::NEG_INFINITY, other.high, is_integer),
            _ if function.is_boolean() => Self::BOOLEAN,
            _ => Self::UNBOUNDED,
        }
    }
}
