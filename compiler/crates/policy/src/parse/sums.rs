//! Reads sums and their constants, which in a sketch may be holes.

use super::{Parser, parse_declared_name};
use crate::syntax::{Token, TokenKind};
use crate::{Addend, Controls, Field, Hole, Location, MAX_INPUTS, Owner, Range, Result, Term};

impl<'a> Parser<'a> {
    /// Addends with signs between them, each passed through `accept`.
    pub(super) fn parse_sum<T>(
        &mut self,
        output: usize,
        accept: impl Fn(&Self, Addend, Token<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut addends = Vec::new();
        let mut sign = Some(1.0);
        while let Some(joining_sign) = sign {
            let (token, index) = (self.cursor.peek(), addends.len());
            if index == MAX_INPUTS {
                return Err(self.cursor.build_error(
                    token.span(),
                    &format!("more than the limit of {MAX_INPUTS} terms"),
                ));
            }
            let addend = self.parse_addend(joining_sign, Field::Addend { output, index })?;
            addends.push(accept(self, addend, token)?);
            sign = self.cursor.parse_sign();
        }
        Ok(addends)
    }

    fn parse_addend(&mut self, joining_sign: f32, field: Field) -> Result<Addend> {
        let mut weight = joining_sign * self.cursor.parse_sign().unwrap_or(1.0);
        let is_in_let = matches!(self.owner, Owner::Let(_));
        if self.cursor.peek().kind == TokenKind::Number || self.cursor.at("?") {
            weight = self.parse_constant(field, weight)?;
            // Only a `let` line can be followed by a name: that of a keyword, an output or an action.
            let next = self.cursor.peek();
            let is_factor = !self.cursor.at_line_start() && self.inputs.contains(&next.text);
            if next.kind == TokenKind::Name && (is_factor || !is_in_let) {
                return Err(self.cursor.build_unexpected_token_error("`*`"));
            }
            if !self.cursor.eat("*") {
                return Ok(Addend::Constant(weight));
            }
        }
        self.check_operand()?;
        let input = parse_declared_name(&mut self.cursor, "input", &self.inputs)?;
        Ok(Addend::Term(Term { weight, input }))
    }

    /// A number times `sign`, or the placeholder of a hole.
    pub(super) fn parse_constant(&mut self, field: Field, sign: f32) -> Result<f32> {
        let sign = sign * self.cursor.parse_sign().unwrap_or(1.0);
        if self.cursor.at("?") {
            self.check_hole_is_allowed()?;
        }
        let Some(hole) = self.cursor.parse_hole()? else {
            return Ok(sign * self.cursor.parse_number()?);
        };
        let Range { low, high } = hole.bounds.unwrap_or(Range::ALL);
        let bounds = Range {
            low: f32::min(sign * low, sign * high),
            high: f32::max(sign * low, sign * high),
        };
        self.holes.push(Hole {
            location: Location {
                owner: self.owner,
                field,
            },
            has_guess: hole.guess.is_some(),
            bounds,
        });
        let default = match field {
            _ if hole.bounds.is_some() => bounds.interpolate(0.5),
            Field::Alpha => 0.5,
            Field::Low => -1.0,
            Field::Addend { .. } | Field::Threshold => sign,
            Field::MaxIncrement | Field::High => 1.0,
        };
        Ok(hole.guess.map_or(default, |guess| sign * guess))
    }

    pub(super) fn check_hole_is_allowed(&self) -> Result<()> {
        let cause = match self.controls {
            Controls::Allowed(_) => "a shield cannot be a sketch, since no search completes one",
            _ if self.allows_holes => return Ok(()),
            _ => "`?` makes this file a sketch, which a search must complete before it can run",
        };
        Err(self.cursor.build_error(self.cursor.peek().span(), cause))
    }
}
