//! Builds an operation list, sharing equal operations and folding constants.

use std::collections::HashMap;

use treeforge_envs::math;

use crate::bounds::Bounds;
use crate::evaluate::gather;
use crate::{Binary, Constant, DelayLine, Equations, InitialPool, Operation, Stage, Unary, Value};

/// An operation list under construction. No rewrite changes the bits of a result, except for the
/// payload of a NaN.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    operations: Vec<Operation>,
    stages: Vec<Stage>,
    bounds: Vec<Bounds>,
    values: HashMap<Operation, Value>,
    tables: Vec<Vec<f32>>,
    delay_lines: Vec<DelayLine>,
}

impl Builder {
    /// An empty list whose operations may read `tables`.
    pub fn with_tables(tables: Vec<Vec<f32>>) -> Self {
        Self {
            tables,
            ..Self::default()
        }
    }

    /// The constant tables so far.
    pub fn tables(&self) -> &[Vec<f32>] {
        &self.tables
    }

    pub(crate) fn bounds(&self, value: Value) -> Bounds {
        self.bounds[value.index()]
    }

    /// Declares the `bounds` of `value`, before any operation reads it.
    pub(crate) fn assume_bounds(&mut self, value: Value, bounds: Bounds) {
        self.bounds[value.index()] = bounds;
    }

    /// The operations so far.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The stage of `value`.
    pub fn stage(&self, value: Value) -> Stage {
        self.stages[value.index()]
    }

    /// The number that `value` is, if it is a constant.
    pub fn as_constant(&self, value: Value) -> Option<f32> {
        match self.operations[value.index()] {
            Operation::Constant(Constant(number)) => Some(number),
            _ => None,
        }
    }

    /// The value of `operation`, whose operands must come from this builder.
    pub fn push(&mut self, operation: Operation) -> Value {
        let operation = match operation {
            Operation::Binary(function @ (Binary::Add | Binary::Mul), a, b) if a > b => {
                Operation::Binary(function, b, a)
            }
            _ => operation,
        };
        if let Some(value) = self.fold(operation) {
            return value;
        }
        *self.values.entry(operation).or_insert_with(|| {
            self.stages.push(operation.compute_stage(&self.stages));
            self.bounds.push(Bounds::compute(operation, &self.bounds));
            self.operations.push(operation);
            Value(self.operations.len() as u32 - 1)
        })
    }

    /// The constant `number`.
    pub fn constant(&mut self, number: f32) -> Value {
        self.push(Operation::Constant(Constant(number)))
    }

    /// `function(a)`.
    pub fn unary(&mut self, function: Unary, a: Value) -> Value {
        self.push(Operation::Unary(function, a))
    }

    /// `function(a, b)`.
    pub fn binary(&mut self, function: Binary, a: Value, b: Value) -> Value {
        self.push(Operation::Binary(function, a, b))
    }

    /// `if_true` where `condition` is not zero, and otherwise `if_false`.
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.push(Operation::Select(condition, if_true, if_false))
    }

    /// Adds a constant table, and returns its index.
    pub fn add_table(&mut self, entries: Vec<f32>) -> u32 {
        self.tables.push(entries);
        self.tables.len() as u32 - 1
    }

    /// Adds a delay line, and returns its index.
    pub fn add_delay_line(&mut self, line: DelayLine) -> u32 {
        self.delay_lines.push(line);
        self.delay_lines.len() as u32 - 1
    }

    /// The equations with this `reward` and `terminated`. The caller adds the states, inputs,
    /// signals and pool, and then calls [`Equations::validate`].
    pub fn finish(self, control_count: usize, reward: Value, terminated: Value) -> Equations {
        Equations {
            control_count,
            operations: self.operations,
            states: Vec::new(),
            inputs: Vec::new(),
            reward,
            terminated,
            truncated: None,
            signals: Vec::new(),
            tables: self.tables,
            delay_lines: self.delay_lines,
            pool: InitialPool::default(),
        }
    }

    /// A simpler value that equals `operation`.
    fn fold(&mut self, operation: Operation) -> Option<Value> {
        let table = |index: u32| self.tables.get(index as usize);
        let number = match operation {
            Operation::Unary(function, a) => function.apply(self.as_constant(a)?),
            Operation::Binary(function, a, b) => match (self.as_constant(a), self.as_constant(b)) {
                (Some(a), Some(b)) => function.apply(a, b),
                constants => return self.fold_identity(function, (a, b), constants),
            },
            Operation::Gather(entries, index) => gather(table(entries)?, self.as_constant(index)?),
            Operation::Interpolate(xs, ys, x) => {
                math::interpolate(self.as_constant(x)?, table(xs)?, table(ys)?)
            }
            Operation::Select(_, a, b) if a == b => return Some(a),
            Operation::Select(condition, a, b) => {
                return Some(if self.as_constant(condition)? == 0.0 {
                    b
                } else {
                    a
                });
            }
            _ => return None,
        };
        Some(self.constant(number))
    }

    fn fold_identity(
        &mut self,
        function: Binary,
        (a, b): (Value, Value),
        constants: (Option<f32>, Option<f32>),
    ) -> Option<Value> {
        let is_power_of_two = |number: f32| number.is_normal() && number.to_bits() << 9 == 0;
        let (a_bounds, b_bounds) = (self.bounds(a), self.bounds(b));
        let is_always_less = a_bounds.low.is_finite() && a_bounds.high < b_bounds.low;
        match (function, constants) {
            (Binary::Mul | Binary::Div, (_, Some(1.0))) => Some(a),
            (Binary::Mul, (Some(1.0), _)) => Some(b),
            (Binary::Sub, (_, Some(zero))) if zero.to_bits() == 0 => Some(a),
            (Binary::Div, (_, Some(divisor))) if is_power_of_two(divisor) => {
                let reciprocal = self.constant(1.0 / divisor);
                Some(self.binary(Binary::Mul, a, reciprocal))
            }
            (Binary::Less, _) if is_always_less => Some(self.constant(1.0)),
            (Binary::Less, _) if a_bounds.low >= b_bounds.high => Some(self.constant(0.0)),
            _ => None,
        }
    }
}
