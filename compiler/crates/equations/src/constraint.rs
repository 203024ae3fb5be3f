//! Limits on an expression of a plant's inputs, controls and signals.

use std::fmt;

use serde::{Deserialize, Serialize};
use treeforge_envs::Real;
use treeforge_policy::syntax::TokenKind;
use treeforge_policy::{Result, format_suggestion};

use crate::evaluate::is_zero;
use crate::expression::{Expression, Parser, Syntax, convert_to_signal_name};
use crate::lanes::{MAX_LANES, Row};
use crate::program::apply_function;
use crate::{Binary, Builder, Operation, Unary, Value};

/// `EXPRESSION <= LIMIT` or `EXPRESSION >= LIMIT`, compiled to its margin: the distance to the
/// limit, which is negative where the constraint is violated.
///
/// ```
/// use treeforge_equations::{Constraint, Operand};
///
/// let constraint = Constraint::parse("volts*amps <= 30", &["volts"], &["amps"], &[])?;
/// let read = |operand| if operand == Operand::Input(0) { 4.0 } else { 7.0_f32 };
/// assert_eq!(constraint.compute_margin(read, &mut Vec::new()), 2.0);
/// # Ok::<(), treeforge_policy::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    text: String,
    /// `Input`, `Control` and `State` stand for the three kinds of [`Operand`].
    operations: Vec<Operation>,
    tables: Vec<Vec<f32>>,
    margin: Value,
}

/// A name that a constraint reads, by its index in the list that it was parsed against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operand {
    /// An input.
    Input(usize),
    /// An output, or an action, which is 1 while it is chosen and otherwise 0.
    Control(usize),
    /// A signal.
    Signal(usize),
}

impl Operand {
    fn from_operation(operation: Operation) -> Option<Self> {
        match operation {
            Operation::Input(index) => Some(Self::Input(index as usize)),
            Operation::Control(index) => Some(Self::Control(index as usize)),
            Operation::State(index) => Some(Self::Signal(index as usize)),
            _ => None,
        }
    }

    fn to_operation(self) -> Operation {
        match self {
            Self::Input(index) => Operation::Input(index as u32),
            Self::Control(index) => Operation::Control(index as u32),
            Self::Signal(index) => Operation::State(index as u32),
        }
    }
}

impl Constraint {
    /// Parses `text` against the names of the `inputs`, `controls` and `signals`. Of equal names,
    /// the last one counts, so a signal hides an input.
    pub fn parse<S: AsRef<str>>(
        text: &str,
        inputs: &[S],
        controls: &[S],
        signals: &[S],
    ) -> Result<Self> {
        let mut parser = Parser::new(text, "constraint", &[]);
        let expression = parser.parse_margin()?;
        let cursor = &parser.cursor;
        if cursor.peek().kind != TokenKind::End {
            return Err(
                cursor.build_unexpected_token_error("an operator or the end of the constraint")
            );
        }
        let find = |names: &[S], name: &str| names.iter().rposition(|known| known.as_ref() == name);
        let resolve = |name: &str| {
            let variable = convert_to_signal_name(name);
            (find(signals, variable.as_deref().unwrap_or(name)).map(Operand::Signal))
                .or_else(|| find(controls, name).map(Operand::Control))
                .or_else(|| find(inputs, name).map(Operand::Input))
        };
        for node in &parser.nodes {
            let message = match node.syntax {
                Syntax::Name(name) if resolve(name).is_none() && name != "pi" => {
                    let suggestion =
                        format_suggestion(name, inputs.iter().chain(controls).chain(signals));
                    format!(
                        "`{name}` is not an input, control or signal of the plant; {suggestion}"
                    )
                }
                syntax if syntax.is_stateful() => {
                    "`delay` and random draws are available only within a `.plant` file".to_owned()
                }
                _ => continue,
            };
            return Err(cursor.build_error(node.span.clone(), &message));
        }
        Ok(Self::from_expression(text, &parser, expression, |name| {
            resolve(name).ok_or(std::f32::consts::PI)
        }))
    }

    /// The constraint whose margin is `expression`, which has no stateful node. `resolve` gives
    /// each name's operand, or else its number.
    pub(crate) fn from_expression(
        text: &str,
        parser: &Parser<'_>,
        expression: Expression,
        resolve: impl Fn(&str) -> Result<Operand, f32>,
    ) -> Self {
        let mut builder = Builder::default();
        let mut values = vec![Value(0); expression.end];
        for index in expression.clone() {
            let syntax = match parser.nodes[index].syntax {
                Syntax::Name(name) => match resolve(name) {
                    Ok(operand) => {
                        values[index] = builder.push(operand.to_operation());
                        continue;
                    }
                    Err(number) => Syntax::Number(number),
                },
                Syntax::Interpolate(xs, x) => {
                    let first = builder.add_table(parser.tables[xs as usize].clone());
                    builder.add_table(parser.tables[xs as usize + 1].clone());
                    Syntax::Interpolate(first, x)
                }
                syntax => syntax,
            };
            values[index] = syntax
                .lower(&mut builder, &values)
                .expect("no node is stateful");
        }
        Self::from_builder(text, &builder, values[expression.end - 1])
    }

    /// The constraint whose margin is the signal with this `index`.
    pub(crate) fn from_signal(text: &str, index: usize) -> Self {
        let mut builder = Builder::default();
        let margin = builder.push(Operand::Signal(index).to_operation());
        Self::from_builder(text, &builder, margin)
    }

    fn from_builder(text: &str, builder: &Builder, margin: Value) -> Self {
        Self {
            text: normalize_text(text),
            operations: builder.operations().to_vec(),
            tables: builder.tables().to_vec(),
            margin,
        }
    }

    /// Its source text, on one line.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The names that it reads, each once.
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        self.operations
            .iter()
            .copied()
            .filter_map(Operand::from_operation)
    }

    /// The margin, on `f32` or on lanes with the same bits. Where the expression is NaN, it is -∞.
    /// `scratch` is working memory that calls may share.
    #[inline(always)]
    pub fn compute_margin<R: Real>(
        &self,
        mut read: impl FnMut(Operand) -> R,
        scratch: &mut Vec<R>,
    ) -> R {
        if scratch.len() < self.operations.len() {
            scratch.resize(self.operations.len(), R::from(0.0));
        }
        for (index, &operation) in self.operations.iter().enumerate() {
            scratch[index] = match operation {
                Operation::Constant(constant) => R::from(constant.0),
                Operation::Unary(Unary::Abs, a) => scratch[a.index()].abs(),
                Operation::Binary(Binary::Add, a, b) => scratch[a.index()] + scratch[b.index()],
                Operation::Binary(Binary::Sub, a, b) => scratch[a.index()] - scratch[b.index()],
                Operation::Binary(Binary::Mul, a, b) => scratch[a.index()] * scratch[b.index()],
                Operation::Select(condition, a, b) => R::select(
                    is_zero(scratch[condition.index()]),
                    scratch[b.index()],
                    scratch[a.index()],
                ),
                _ => match Operand::from_operation(operation) {
                    Some(operand) => read(operand),
                    None => {
                        let mut rows = [Row([0.0; MAX_LANES]); 2];
                        for (operand, row) in operation.operands().zip(&mut rows) {
                            scratch[operand.index()].store(&mut row.0);
                        }
                        self.apply_to_rows(operation, &mut rows, R::LANES);
                        R::load(&rows[0].0)
                    }
                },
            };
        }
        R::from(f32::NEG_INFINITY).max(scratch[self.margin.index()])
    }

    /// Applies `operation` to the first `lane_count` lanes of its operands' `rows`, into row 0.
    fn apply_to_rows(&self, operation: Operation, rows: &mut [Row; 2], lane_count: usize) {
        let (a, b) = (rows[0].0[0], rows[1].0[0]);
        match operation {
            Operation::Interpolate(xs, ys, _) => {
                let (xs, ys) = (&self.tables[xs as usize], &self.tables[ys as usize]);
                for x in &mut rows[0].0[..lane_count] {
                    *x = treeforge_envs::math::interpolate(*x, xs, ys);
                }
            }
            Operation::Unary(function, _) if lane_count == 1 => rows[0].0[0] = function.apply(a),
            Operation::Binary(function, ..) if lane_count == 1 => {
                rows[0].0[0] = function.apply(a, b)
            }
            _ => apply_function(operation, rows),
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `text` without comments, and with single spaces.
pub(crate) fn normalize_text(text: &str) -> String {
    let code = text
        .split(['\n', '\r'])
        .filter_map(|line| line.split('#').next());
    code.flat_map(str::split_whitespace)
        .collect::<Vec<_>>()
        .join(" ")
}
