//! The expressions of `.plant` files and constraints, as a flat list of syntax nodes.
//!
//! A node follows its operands, so every later pass is a loop and cannot overflow the stack.

mod functions;
mod parse;
mod variable;

use std::ops::Range;

pub(crate) use parse::Parser;
pub(crate) use variable::convert_to_signal_name;
pub use variable::{MODEL_PREFIX, normalize_variable_name};

use crate::{Binary, Builder, Operation, Unary, Value};

/// The index of a node.
pub(crate) type NodeIndex = usize;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Syntax<'a> {
    Number(f32),
    Name(&'a str),
    Unary(Unary, NodeIndex),
    Binary(Binary, NodeIndex, NodeIndex),
    Select(NodeIndex, NodeIndex, NodeIndex),
    /// The index of the table of `x` values, which the table of `y` values follows, and the argument.
    Interpolate(u32, NodeIndex),
    /// The index of the draw, and the two arguments.
    Draw(Distribution, u32, NodeIndex, NodeIndex),
    Delay(NodeIndex, NodeIndex),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    Uniform,
    Normal,
}

#[derive(Clone, Debug)]
pub(crate) struct Node<'a> {
    pub syntax: Syntax<'a>,
    /// The bytes of the source that an error about it points at.
    pub span: Range<usize>,
}

/// The nodes of one expression. The last is its root.
pub(crate) type Expression = Range<NodeIndex>;

impl Syntax<'_> {
    /// Whether its value depends on more than its operands and names.
    pub fn is_stateful(self) -> bool {
        matches!(self, Self::Draw(..) | Self::Delay(..))
    }

    /// Its value, given the `values` of the earlier nodes; `None` for a name, draw or delay.
    pub fn lower(self, builder: &mut Builder, values: &[Value]) -> Option<Value> {
        Some(match self {
            Self::Number(number) => builder.constant(number),
            Self::Unary(function, a) => builder.unary(function, values[a]),
            Self::Binary(Binary::Pow, a, b) => lower_power(builder, values[a], values[b]),
            Self::Binary(function, a, b) => builder.binary(function, values[a], values[b]),
            Self::Select(a, b, c) => builder.select(values[a], values[b], values[c]),
            Self::Interpolate(xs, x) => builder.push(Operation::Interpolate(xs, xs + 1, values[x])),
            Self::Name(_) | Self::Draw(..) | Self::Delay(..) => return None,
        })
    }
}

/// Small constant exponents become multiplications or a square root, which are many times faster.
fn lower_power(builder: &mut Builder, base: Value, exponent: Value) -> Value {
    match builder.as_constant(exponent) {
        Some(0.5) => builder.unary(Unary::Sqrt, base),
        Some(number) if number.fract() == 0.0 && (1.0..=8.0).contains(&number.abs()) => {
            let count = number.abs() as u32;
            let mut power = base;
            for bit in (0..count.ilog2()).rev() {
                power = builder.binary(Binary::Mul, power, power);
                if count >> bit & 1 == 1 {
                    power = builder.binary(Binary::Mul, power, base);
                }
            }
            if number < 0.0 {
                let one = builder.constant(1.0);
                power = builder.binary(Binary::Div, one, power);
            }
            power
        }
        _ => builder.binary(Binary::Pow, base, exponent),
    }
}
