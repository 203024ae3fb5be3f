//! Reads `let` lines.

use super::{EMPTY_RANGE, Parser, parse_declared_name};
use crate::syntax::{Cursor, TokenKind, is_name};
use crate::{
    Controls, Field, Let, LetForm, Location, MAX_DWELL_STEPS, MAX_INPUTS, MAX_LETS, Owner, Range,
    Result, Sum, format_suggestion,
};

const FUNCTIONS: [&str; 5] = ["accumulate", "lowpass", "diff", "previous", "dwell_steps"];

/// Whether `let NAME =` is next. The word is not reserved: it may also name an action or an output.
fn is_at_let(cursor: &Cursor<'_>) -> bool {
    let mut ahead = cursor.clone();
    ahead.eat("let") && ahead.advance().kind == TokenKind::Name && ahead.at("=")
}

impl Parser<'_> {
    pub(super) fn parse_lets(&mut self) -> Result<Vec<Let>> {
        let mut lets = Vec::new();
        while is_at_let(&self.cursor) {
            self.cursor.advance();
            let name = self.cursor.parse_name("a name")?;
            let cause = if matches!(self.controls, Controls::Allowed(_)) {
                "a shield cannot have `let` lines: it does not know which action is taken".into()
            } else if !is_name(name.text) {
                format!("`{}` is a keyword, so it cannot name a line", name.text)
            } else if self.inputs.contains(&name.text) {
                format!("`{}` already names an input or a line", name.text)
            } else if lets.len() == MAX_LETS {
                format!("more than the limit of {MAX_LETS} `let` lines")
            } else if self.inputs.len() == MAX_INPUTS {
                format!("more than the limit of {MAX_INPUTS} inputs and `let` lines")
            } else {
                self.cursor.advance();
                self.owner = Owner::Let(lets.len());
                lets.push(Let {
                    name: name.text.to_owned(),
                    form: self.parse_form()?,
                });
                self.inputs.push(name.text);
                continue;
            };
            return Err(self.cursor.build_error(name.span(), &cause));
        }
        Ok(lets)
    }

    fn parse_form(&mut self) -> Result<LetForm> {
        let function = self.cursor.peek();
        if function.kind != TokenKind::Name || self.cursor.peek_second().text != "(" {
            let sum = self.parse_argument()?;
            let range = self.is_at_range().then(|| self.parse_line_range());
            return Ok(LetForm::Plain {
                sum,
                range: range.transpose()?,
            });
        }
        self.cursor.advance();
        self.cursor.advance();
        let form = match function.text.to_ascii_lowercase().as_str() {
            "accumulate" => return self.parse_accumulate(),
            "dwell_steps" => return self.parse_dwell_steps(function.span()),
            "lowpass" => {
                let sum = self.parse_argument()?;
                if !self.cursor.eat(",") {
                    return Err(self.cursor.build_unexpected_token_error("`, ALPHA`"));
                }
                let message = "`alpha` must be greater than 0, and at most 1";
                let alpha = self.parse_positive(Field::Alpha, 1.0, message)?;
                LetForm::Lowpass { sum, alpha }
            }
            "diff" => LetForm::Diff {
                sum: self.parse_argument()?,
            },
            "previous" => {
                let role = match self.controls {
                    Controls::Outputs(_) => "output",
                    _ => "action",
                };
                let control = parse_declared_name(&mut self.cursor, role, &self.control_names)?;
                LetForm::Previous { control }
            }
            name => {
                let suggestion = format_suggestion(name, FUNCTIONS);
                let message = format!("unknown function `{}`; {suggestion}", function.text);
                return Err(self.cursor.build_error(function.span(), &message));
            }
        };
        self.cursor.expect(")")?;
        if self.is_at_range() {
            let message = format!(
                "`{}` takes no range; clamp it on another line",
                function.text
            );
            return Err(self.cursor.build_error(self.cursor.peek().span(), &message));
        }
        Ok(form)
    }

    fn parse_accumulate(&mut self) -> Result<LetForm> {
        let sum = self.parse_argument()?;
        let message = "`max_increment` must be greater than 0";
        let max_increment = (self.cursor.eat(","))
            .then(|| self.parse_positive(Field::MaxIncrement, f32::MAX, message))
            .transpose()?;
        self.cursor.expect(")")?;
        if !self.is_at_range() {
            let expected = "the accumulator's range, as in `in [-100, 100]`";
            return Err(self.cursor.build_unexpected_token_error(expected));
        }
        Ok(LetForm::Accumulate {
            sum,
            max_increment,
            range: self.parse_line_range()?,
        })
    }

    fn parse_dwell_steps(&mut self, function: std::ops::Range<usize>) -> Result<LetForm> {
        if matches!(self.controls, Controls::Outputs(_)) {
            let message =
                "`dwell_steps` counts the steps of an action, and this policy has outputs";
            return Err(self.cursor.build_error(function, message));
        }
        for token in [")", "in", "[", "0", ","] {
            self.cursor.expect(token)?;
        }
        let start = self.cursor.peek().start;
        let message = format!("the step count must be an integer from 1 to {MAX_DWELL_STEPS}");
        let value = self.parse_positive(Field::High, MAX_DWELL_STEPS, &message)?;
        let max_steps = match self.get_bounds_mut(Field::High) {
            Some(bounds) => {
                (bounds.low, bounds.high) = (bounds.low.ceil(), bounds.high.floor());
                (bounds.low <= bounds.high).then(|| bounds.clamp(value.round()))
            }
            None => (value.fract() == 0.0).then_some(value),
        };
        let span = self.cursor.span_from(start);
        let max_steps = max_steps.ok_or_else(|| self.cursor.build_error(span, &message))?;
        self.cursor.expect("]")?;
        Ok(LetForm::DwellSteps { max_steps })
    }

    fn parse_argument(&mut self) -> Result<Sum> {
        self.parse_sum(0, |_, addend, _| Ok(addend)).map(Sum)
    }

    /// A constant that is greater than 0 and at most `max`. A hole's bounds may start at 0.
    fn parse_positive(&mut self, field: Field, max: f32, message: &str) -> Result<f32> {
        let start = self.cursor.peek().start;
        let value = self.parse_constant(field, 1.0)?;
        let mut is_valid = value > 0.0 && value <= max;
        if let Some(bounds) = self.get_bounds_mut(field) {
            is_valid &= *bounds == Range::ALL || bounds.low >= 0.0 && bounds.high <= max;
            bounds.low = bounds.low.max(f32::MIN_POSITIVE).min(value);
            bounds.high = bounds.high.min(max);
        }
        if is_valid {
            Ok(value)
        } else {
            Err(self
                .cursor
                .build_error(self.cursor.span_from(start), message))
        }
    }

    /// Without the bracket, `in` is a leaf without braces that names an action.
    fn is_at_range(&self) -> bool {
        self.cursor.at("in") && self.cursor.peek_second().text == "["
    }

    fn parse_line_range(&mut self) -> Result<Range> {
        self.cursor.advance();
        let start = self.cursor.advance().start;
        let low = self.parse_constant(Field::Low, 1.0)?;
        self.cursor.expect(",")?;
        let high = self.parse_constant(Field::High, 1.0)?;
        self.cursor.expect("]")?;
        let min = self.get_bounds_mut(Field::Low).map_or(low, |b| b.low);
        let max = self.get_bounds_mut(Field::High).map_or(high, |b| b.high);
        if min > max {
            return Err(self
                .cursor
                .build_error(self.cursor.span_from(start), EMPTY_RANGE));
        }
        // Each end can then take any value within its bounds, if the other gives way.
        let low = self.get_bounds_mut(Field::Low).map_or(low, |bounds| {
            bounds.high = bounds.high.min(max);
            bounds.clamp(low)
        });
        let high = self.get_bounds_mut(Field::High).map_or(high, |bounds| {
            bounds.low = bounds.low.max(min);
            bounds.clamp(high.max(low))
        });
        Ok(Range { low, high })
    }

    /// The bounds of this line's `field`, if that is a hole.
    fn get_bounds_mut(&mut self, field: Field) -> Option<&mut Range> {
        let owner = self.owner;
        let mut holes = self.holes.iter_mut().rev().take(2);
        let hole = holes.find(|hole| hole.location == Location { owner, field })?;
        Some(&mut hole.bounds)
    }

    /// Explains the two mistakes that "unknown input" would not: a nested call, and a later line.
    pub(super) fn check_operand(&self) -> Result<()> {
        let name = self.cursor.peek();
        if self.inputs.contains(&name.text) {
            return Ok(());
        }
        let is_function = FUNCTIONS.iter().any(|function| self.cursor.at(function));
        let message = if is_function && self.cursor.peek_second().text == "(" {
            format!(
                "`{}(…)` must be the whole right side of a `let` line",
                name.text
            )
        } else if self.is_defined_by_a_line(name.text) {
            format!(
                "`{}` is not computed yet: a `let` line reads only inputs and earlier lines, so                  lines cannot form a cycle; `previous(OUTPUT)` gives feedback",
                name.text
            )
        } else {
            return Ok(());
        };
        Err(self.cursor.build_error(name.span(), &message))
    }

    fn is_defined_by_a_line(&self, name: &str) -> bool {
        let mut cursor = self.cursor.to_start();
        while cursor.peek().kind != TokenKind::End {
            if is_at_let(&cursor) && cursor.peek_second().text == name {
                return true;
            }
            cursor.advance();
        }
        false
    }
}
