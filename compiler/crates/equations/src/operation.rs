//! The operations, and their meaning.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The result of an operation: its index in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Value(pub u32);

impl Value {
    /// The index of the operation.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An `f32` that compares by its bits. In JSON it is a number, `"inf"`, `"-inf"` or `"NaN"`.
#[derive(Clone, Copy, Debug)]
pub struct Constant(pub f32);

/// One operation. Truth values are 1 and 0, and any operand other than zero is true.
///
/// An index is rounded down and clamped to its table; NaN selects the first entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// A number.
    Constant(Constant),
    /// The state with this index, before the step.
    State(u32),
    /// The input with this index, as the controller read it before the step.
    Input(u32),
    /// The output with this index. For discrete actions, control 0 is the action's index.
    Control(u32),
    /// The number of steps before this one, up to [`MAX_STEPS`](crate::MAX_STEPS).
    StepIndex,
    /// The episode's draw with this index, uniform in [0, 1).
    EpisodeUniform(u32),
    /// The episode's draw with this index, standard normal.
    EpisodeNormal(u32),
    /// The step's draw with this index, uniform in [0, 1).
    Uniform(u32),
    /// The step's draw with this index, standard normal.
    Normal(u32),
    /// This column of the episode's row of the pool.
    Column(u32),
    /// `(first_column, length, index)`: an entry of a table in the episode's row of the pool.
    RowGather(u32, u32, Value),
    /// `(table, index)`: an entry of a constant table.
    Gather(u32, Value),
    /// `(x_table, y_table, x)`: linear interpolation, constant beyond both ends. `x_table` is
    /// strictly increasing.
    Interpolate(u32, u32, Value),
    /// `(line, steps)`: the input of a delay line `steps` steps ago, or 0 if that is before the
    /// episode. `steps` is rounded down and clamped to 1 through the line's capacity.
    Delay(u32, Value),
    /// A function of one value.
    Unary(Unary, Value),
    /// A function of two values.
    Binary(Binary, Value, Value),
    /// `(condition, if_true, if_false)`.
    Select(Value, Value, Value),
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the undocumented functions are those of C")]
pub enum Unary {
    Neg,
    Abs,
    /// -1, 0 or 1; NaN for NaN.
    Sign,
    Floor,
    Ceil,
    Trunc,
    /// The nearest integer, with ties to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Tanh,
    Erf,
    /// 1 for zero, and otherwise 0.
    Not,
}

/// A function of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the undocumented functions are those of C")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// The smaller operand; the first if either is NaN, as in Python.
    Min,
    /// The larger operand; the first if either is NaN, as in Python.
    Max,
    /// The remainder with the sign of the divisor, as Python's `%`.
    Mod,
    /// The remainder with the sign of the dividend, as C's `fmod`.
    Rem,
    Pow,
    /// The angle of the point with the first operand as `y` and the second as `x`.
    Atan2,
    Less,
    LessEqual,
    Equal,
    NotEqual,
    And,
    Or,
}

impl Binary {
    /// Whether the result is a truth value.
    pub fn is_boolean(self) -> bool {
        matches!(
            self,
            Self::Less | Self::LessEqual | Self::Equal | Self::NotEqual | Self::And | Self::Or
        )
    }
}

/// How often a value changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Never.
    Constant,
    /// Between episodes.
    Episode,
    /// Between steps.
    Step,
}

impl Operation {
    /// This operation with each operand replaced by `replace(operand)`, in order.
    #[must_use]
    pub fn map_operands(self, mut replace: impl FnMut(Value) -> Value) -> Self {
        match self {
            Self::RowGather(first, length, index) => Self::RowGather(first, length, replace(index)),
            Self::Gather(table, index) => Self::Gather(table, replace(index)),
            Self::Interpolate(xs, ys, x) => Self::Interpolate(xs, ys, replace(x)),
            Self::Delay(line, steps) => Self::Delay(line, replace(steps)),
            Self::Unary(function, a) => Self::Unary(function, replace(a)),
            Self::Binary(function, a, b) => Self::Binary(function, replace(a), replace(b)),
            Self::Select(a, b, c) => Self::Select(replace(a), replace(b), replace(c)),
            _ => self,
        }
    }

    /// The values that it reads.
    pub fn operands(self) -> impl Iterator<Item = Value> {
        let (mut operands, mut count) = ([Value(0); 3], 0);
        let _ = self.map_operands(|operand| {
            operands[count] = operand;
            count += 1;
            operand
        });
        operands.into_iter().take(count)
    }

    /// Its stage, given the `stages` of the operations before it.
    pub fn compute_stage(self, stages: &[Stage]) -> Stage {
        let own_stage = match self {
            Self::State(_)
            | Self::Input(_)
            | Self::Control(_)
            | Self::StepIndex
            | Self::Uniform(_)
            | Self::Normal(_)
            | Self::Delay(..) => Stage::Step,
            Self::EpisodeUniform(_)
            | Self::EpisodeNormal(_)
            | Self::Column(_)
            | Self::RowGather(..) => Stage::Episode,
            _ => Stage::Constant,
        };
        self.operands()
            .map(|operand| stages[operand.index()])
            .fold(own_stage, Stage::max)
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Constant {}

impl std::hash::Hash for Constant {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl Serialize for Constant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() && !self.0.is_finite() {
            serializer.collect_str(&self.0)
        } else {
            serializer.serialize_f32(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Constant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Literal {
            Number(f32),
            Text(String),
        }
        if !deserializer.is_human_readable() {
            return f32::deserialize(deserializer).map(Self);
        }
        match Literal::deserialize(deserializer)? {
            Literal::Number(value) => Ok(Self(value)),
            Literal::Text(text) => text.parse().map(Self).map_err(serde::de::Error::custom),
        }
    }
}
