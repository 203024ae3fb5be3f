//! Parses calls, and expands the functions that are not operations.

use std::f32::consts::{LOG2_E, LOG10_E};
use std::ops::Range;

use treeforge_policy::syntax::Token;
use treeforge_policy::{Result, format_suggestion};

use super::{Distribution, NodeIndex, Parser, Syntax};
use crate::{Binary, MAX_VARIABLES, Unary};

#[derive(Clone, Copy)]
enum Function {
    Unary(Unary),
    Binary(Binary),
    /// Takes two or more arguments.
    Fold(Binary),
    /// The natural logarithm times this factor.
    Logarithm(f32),
    Sinh,
    Cosh,
    Hypot,
    Clamp,
    Interpolate,
    Draw(Distribution),
    Delay,
}

/// Each function's name, the names of its parameters, and its meaning.
const FUNCTIONS: [(&str, &str, Function); 35] = [
    ("abs", "x", Function::Unary(Unary::Abs)),
    ("min", "a, b", Function::Fold(Binary::Min)),
    ("max", "a, b", Function::Fold(Binary::Max)),
    ("clamp", "x, low, high", Function::Clamp),
    ("sqrt", "x", Function::Unary(Unary::Sqrt)),
    ("exp", "x", Function::Unary(Unary::Exp)),
    ("log", "x", Function::Unary(Unary::Log)),
    ("sin", "x", Function::Unary(Unary::Sin)),
    ("interp", "x, [x0, x1], [y0, y1]", Function::Interpolate),
    (
        "uniform",
        "low, high",
        Function::Draw(Distribution::Uniform),
    ),
    (
        "normal",
        "mean, deviation",
        Function::Draw(Distribution::Normal),
    ),
    ("delay", "x, steps", Function::Delay),
    ("sign", "x", Function::Unary(Unary::Sign)),
    ("floor", "x", Function::Unary(Unary::Floor)),
    ("ceil", "x", Function::Unary(Unary::Ceil)),
    ("trunc", "x", Function::Unary(Unary::Trunc)),
    ("round", "x", Function::Unary(Unary::Round)),
    ("mod", "x, divisor", Function::Binary(Binary::Mod)),
    ("pow", "x, exponent", Function::Binary(Binary::Pow)),
    ("hypot", "x, y", Function::Hypot),
    ("expm1", "x", Function::Unary(Unary::Expm1)),
    ("log1p", "x", Function::Unary(Unary::Log1p)),
    ("log2", "x", Function::Logarithm(LOG2_E)),
    ("log10", "x", Function::Logarithm(LOG10_E)),
    ("ln", "x", Function::Unary(Unary::Log)),
    ("cos", "x", Function::Unary(Unary::Cos)),
    ("tan", "x", Function::Unary(Unary::Tan)),
    ("asin", "x", Function::Unary(Unary::Asin)),
    ("acos", "x", Function::Unary(Unary::Acos)),
    ("atan", "x", Function::Unary(Unary::Atan)),
    ("atan2", "y, x", Function::Binary(Binary::Atan2)),
    ("sinh", "x", Function::Sinh),
    ("cosh", "x", Function::Cosh),
    ("tanh", "x", Function::Unary(Unary::Tanh)),
    ("erf", "x", Function::Unary(Unary::Erf)),
];

impl<'a> Parser<'a> {
    /// The call of the function `name`, from its opening parenthesis.
    pub(super) fn parse_call(&mut self, name: Token<'a>) -> Result<NodeIndex> {
        let entry = FUNCTIONS
            .iter()
            .find(|entry| entry.0.eq_ignore_ascii_case(name.text));
        let Some(&(function_name, parameters, function)) = entry else {
            let suggestion = format_suggestion(name.text, FUNCTIONS.map(|entry| entry.0));
            let message = format!("`{}` is not a function; {suggestion}", name.text);
            return Err(self.cursor.build_error(name.span(), &message));
        };
        self.cursor.expect("(")?;
        let mut arguments = vec![self.parse_nested()?];
        if let Function::Interpolate = function {
            self.parse_tables()?;
        }
        while self.cursor.eat(",") {
            arguments.push(self.parse_nested()?);
        }
        self.cursor.expect(")")?;
        let span = self.cursor.span_from(name.start);
        match self.expand_call(function, &arguments, &span)? {
            Some(syntax) => self.push(syntax, span),
            None => {
                let message =
                    format!("wrong number of arguments: write `{function_name}({parameters})`");
                Err(self.cursor.build_error(span, &message))
            }
        }
    }

    /// The root of the call; `None` if the number of `arguments` is wrong.
    fn expand_call(
        &mut self,
        function: Function,
        arguments: &[NodeIndex],
        span: &Range<usize>,
    ) -> Result<Option<Syntax<'a>>> {
        if let Function::Draw(_) = function {
            if self.draw_count as usize == MAX_VARIABLES {
                let message = format!("more than the limit of {MAX_VARIABLES} random draws");
                return Err(self.cursor.build_error(span.clone(), &message));
            }
            self.draw_count += 1;
        }
        let (draw_count, table_count) = (self.draw_count, self.tables.len() as u32);
        let mut push = |syntax| self.push(syntax, span.clone());
        Ok(Some(match (function, arguments) {
            (Function::Unary(function), &[x]) => Syntax::Unary(function, x),
            (Function::Binary(function), &[a, b]) => Syntax::Binary(function, a, b),
            (Function::Fold(function), &[first, ref middle @ .., last]) => {
                let combine = |result, &next| push(Syntax::Binary(function, result, next));
                Syntax::Binary(function, middle.iter().try_fold(first, combine)?, last)
            }
            (Function::Logarithm(factor), &[x]) => {
                let logarithm = push(Syntax::Unary(Unary::Log, x))?;
                Syntax::Binary(Binary::Mul, logarithm, push(Syntax::Number(factor))?)
            }
            (Function::Sinh | Function::Cosh, &[x]) => {
                // `expm1` keeps the hyperbolic sine accurate near zero.
                let (exponential, combination) = match function {
                    Function::Sinh => (Unary::Expm1, Binary::Sub),
                    _ => (Unary::Exp, Binary::Add),
                };
                let negated = push(Syntax::Unary(Unary::Neg, x))?;
                let rising = push(Syntax::Unary(exponential, x))?;
                let falling = push(Syntax::Unary(exponential, negated))?;
                let twice = push(Syntax::Binary(combination, rising, falling))?;
                Syntax::Binary(Binary::Mul, twice, push(Syntax::Number(0.5))?)
            }
            (Function::Hypot, &[x, y]) => {
                let x_squared = push(Syntax::Binary(Binary::Mul, x, x))?;
                let y_squared = push(Syntax::Binary(Binary::Mul, y, y))?;
                Syntax::Unary(
                    Unary::Sqrt,
                    push(Syntax::Binary(Binary::Add, x_squared, y_squared))?,
                )
            }
            (Function::Clamp, &[x, low, high]) => Syntax::Binary(
                Binary::Min,
                push(Syntax::Binary(Binary::Max, x, low))?,
                high,
            ),
            (Function::Interpolate, &[x]) => Syntax::Interpolate(table_count - 2, x),
            (Function::Draw(distribution), &[a, b]) => {
                Syntax::Draw(distribution, draw_count - 1, a, b)
            }
            (Function::Delay, &[x, steps]) => Syntax::Delay(x, steps),
            _ => return Ok(None),
        }))
    }

    /// `, [x0, x1, …], [y0, y1, …]`.
    fn parse_tables(&mut self) -> Result<()> {
        let (xs, xs_span) = self.parse_table()?;
        let (ys, ys_span) = self.parse_table()?;
        let (span, message) = if xs.len() < 2 || !xs.is_sorted_by(|a, b| a < b) {
            (
                xs_span,
                "the x values must be two or more numbers in strictly increasing order".to_owned(),
            )
        } else if xs.len() != ys.len() {
            (
                ys_span,
                format!(
                    "the table has {} x values, but {} y values",
                    xs.len(),
                    ys.len()
                ),
            )
        } else if self.tables.len() == MAX_VARIABLES {
            (
                xs_span,
                format!(
                    "more than the limit of {} calls of `interp`",
                    MAX_VARIABLES / 2
                ),
            )
        } else {
            self.tables.extend([xs, ys]);
            return Ok(());
        };
        Err(self.cursor.build_error(span, &message))
    }

    fn parse_table(&mut self) -> Result<(Vec<f32>, Range<usize>)> {
        let has_comma = self.cursor.eat(",");
        let start = self.cursor.peek().start;
        if !has_comma || !self.cursor.eat("[") {
            let expected = "a list of numbers, as in `interp(x, [0, 1, 2], [5, 7, 8])`";
            return Err(self.cursor.build_unexpected_token_error(expected));
        }
        let mut entries = vec![self.cursor.parse_number()?];
        while self.cursor.eat(",") && !self.cursor.at("]") {
            entries.push(self.cursor.parse_number()?);
        }
        self.cursor.expect("]")?;
        Ok((entries, self.cursor.span_from(start)))
    }
}
