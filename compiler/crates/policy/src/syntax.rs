//! The lexer and the error style that `.policy` and `.rules` files share.

use std::ops::Range;

use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, opt};
use winnow::token::{any, one_of, take_till, take_while};
use winnow::{Parser, error::EmptyError};

use super::{Comparison, MAX_NAME_BYTES};
use crate::{Error, Result, SyntaxError};

/// What sort of thing a [`Token`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// Letters, digits and `_`, not starting with a digit. Keywords are names too.
    Name,
    /// A decimal number without a sign.
    Number,
    /// One of `<=` `>=` `==` `!=`, or any other single character.
    Symbol,
    /// The end of the text.
    End,
}

/// One word, number or symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// Its sort.
    pub kind: TokenKind,
    /// Its text.
    pub text: &'a str,
    /// The byte at which it starts.
    pub start: usize,
}

impl Token<'_> {
    /// The bytes that it covers.
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

/// A `?` in place of a number.
#[derive(Clone, Debug, PartialEq)]
pub struct HoleSyntax {
    /// The number in `?(GUESS)`.
    pub guess: Option<f32>,
    /// The numbers in `?(LOW, HIGH)`.
    pub bounds: Option<super::Range>,
    /// The bytes that it covers.
    pub span: Range<usize>,
}

/// A position in a text, with one token of look-ahead. Space and `#` comments are skipped.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    text: &'a str,
    origin: &'a str,
    next: Token<'a>,
    previous_end: usize,
}

impl<'a> Cursor<'a> {
    /// The start of `text`, which errors call `origin`.
    pub fn new(text: &'a str, origin: &'a str) -> Self {
        Self {
            text,
            origin,
            next: read_token(text, 0),
            previous_end: 0,
        }
    }

    /// A cursor at the start of the same text.
    #[must_use]
    pub fn to_start(&self) -> Self {
        Self::new(self.text, self.origin)
    }

    /// The bytes from `start` to the end of the last token that was taken.
    pub fn span_from(&self, start: usize) -> Range<usize> {
        start..self.previous_end.max(start)
    }

    /// The next token.
    pub fn peek(&self) -> Token<'a> {
        self.next
    }

    /// The token after the next.
    pub fn peek_second(&self) -> Token<'a> {
        read_token(self.text, self.next.span().end)
    }

    /// Whether a line ends between the last token and the next.
    pub fn at_line_start(&self) -> bool {
        self.text[self.previous_end..self.next.start].contains(is_line_end)
    }

    /// Takes the next token.
    pub fn advance(&mut self) -> Token<'a> {
        let token = self.next;
        self.skip_to(token.span().end);
        token
    }

    /// The text from the start of the next token.
    pub fn remaining_text(&self) -> &'a str {
        &self.text[self.next.start..]
    }

    /// Takes everything before the byte `offset`.
    pub fn skip_to(&mut self, offset: usize) {
        self.previous_end = offset;
        self.next = read_token(self.text, offset);
    }

    /// Whether the next token is `text`. Keywords match in any letter case.
    pub fn at(&self, text: &str) -> bool {
        self.next.text.eq_ignore_ascii_case(text)
    }

    /// Takes the next token if it is `text`.
    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        if found {
            self.advance();
        }
        found
    }

    /// Takes the next token, which must be `text`.
    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.build_unexpected_token_error(&format!("`{text}`")))
        }
    }

    /// Takes a name. `role` says what it stands for, as in "an input".
    pub fn parse_name(&mut self, role: &str) -> Result<Token<'a>> {
        if self.next.kind != TokenKind::Name {
            return Err(self.build_unexpected_token_error(role));
        }
        if self.next.text.len() > MAX_NAME_BYTES {
            return Err(self.build_error(
                self.next.span(),
                &format!("a name may be at most {MAX_NAME_BYTES} bytes long"),
            ));
        }
        Ok(self.advance())
    }

    /// Takes everything up to the next space or comment, if it stands on the current line.
    pub fn parse_word(&mut self, role: &str) -> Result<&'a str> {
        if self.next.kind == TokenKind::End || self.at_line_start() {
            return Err(self.build_error(
                self.previous_end..self.previous_end,
                &format!("expected {role} on this line"),
            ));
        }
        let start = self.next.start;
        let word = self.text[start..]
            .split(ends_word)
            .next()
            .unwrap_or_default();
        self.skip_to(start + word.len());
        Ok(word)
    }

    /// Takes a `+` or `-` if there is one, and gives it as a factor.
    pub fn parse_sign(&mut self) -> Option<f32> {
        if self.eat("-") || self.eat("\u{2212}") {
            Some(-1.0)
        } else {
            self.eat("+").then_some(1.0)
        }
    }

    /// Takes a number, with its sign if it has one, read to the nearest `f32`.
    pub fn parse_number(&mut self) -> Result<f32> {
        let sign = self.parse_sign().unwrap_or(1.0);
        if self.at("?") {
            return Err(self.build_unexpected_token_error("a number (no search chooses this one)"));
        }
        if self.next.kind != TokenKind::Number {
            return Err(self.build_unexpected_token_error("a number"));
        }
        let token = self.advance();
        match token.text.parse::<f32>() {
            Ok(value) if value.is_finite() => Ok(sign * value),
            _ => Err(self.build_error(
                token.span(),
                "this number is too large: an f32 ends at 3.4028235e38",
            )),
        }
    }

    /// Takes `?`, `?(GUESS)` or `?(LOW, HIGH)`, if it is next.
    pub fn parse_hole(&mut self) -> Result<Option<HoleSyntax>> {
        let start = self.next.start;
        if !self.eat("?") {
            return Ok(None);
        }
        let (mut guess, mut bounds) = (None, None);
        if self.eat("(") {
            let low = self.parse_number()?;
            if self.eat(",") {
                let high = self.parse_number()?;
                bounds = Some(super::Range { low, high });
            } else {
                guess = Some(low);
            }
            self.expect(")")?;
        }
        let span = self.span_from(start);
        if bounds.is_some_and(|bounds| bounds.low > bounds.high) {
            let message = "no number lies within these bounds: write the smaller one first";
            return Err(self.build_error(span, message));
        }
        Ok(Some(HoleSyntax {
            guess,
            bounds,
            span,
        }))
    }

    /// Takes one of `<` `<=` `>` `>=`.
    pub fn parse_comparison(&mut self) -> Result<Comparison> {
        Comparison::ALL
            .into_iter()
            .find(|comparison| self.eat(comparison.symbol()))
            .ok_or_else(|| self.build_unexpected_token_error("`<`, `<=`, `>` or `>=`"))
    }

    /// The error that the next token is not what was `expected`.
    pub fn build_unexpected_token_error(&self, expected: &str) -> Error {
        if self.next.kind == TokenKind::End {
            let end = self.previous_end;
            return self.build_error(
                end..end,
                &format!("expected {expected}, but the file ends here"),
            );
        }
        let found: String = self
            .next
            .text
            .chars()
            .take(40)
            .flat_map(char::escape_debug)
            .collect();
        self.build_error(
            self.next.span(),
            &format!("expected {expected}, found `{found}`"),
        )
    }

    /// An error that shows the line, and points at the bytes `span`.
    pub fn build_error(&self, span: Range<usize>, message: &str) -> Error {
        const CONTEXT_BYTES: usize = 400;
        let before = &self.text[..span.start];
        let line_start = before.rfind(is_line_end).map_or(0, |at| at + 1);
        let line_end = self.text[span.start..]
            .find(is_line_end)
            .map_or(self.text.len(), |at| span.start + at);
        let line_number = 1 + before.matches(is_line_end).count() - before.matches("\r\n").count();
        let line = &self.text[line_start..line_end];
        let excerpt = (1..=CONTEXT_BYTES).contains(&line.len()).then(|| {
            let span_in_line = span.start - line_start..span.end.min(line_end) - line_start;
            (line.to_owned(), span_in_line)
        });
        Error::Syntax(Box::new(SyntaxError {
            origin: self.origin.to_owned(),
            span,
            line: line_number,
            column: 1 + before[line_start..].chars().count(),
            message: message.to_owned(),
            excerpt,
        }))
    }
}

/// Whether `text` can stand as the name of an input, action or output.
pub fn is_name(text: &str) -> bool {
    let token = read_token(text, 0);
    let reserved = ["if", "else"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text));
    token.kind == TokenKind::Name && token.text == text && text.len() <= MAX_NAME_BYTES && !reserved
}

pub(super) fn ends_word(character: char) -> bool {
    character.is_whitespace() || character.is_control() || character == '#'
}

fn is_line_end(character: char) -> bool {
    matches!(character, '\n' | '\r')
}

fn read_token(text: &str, offset: usize) -> Token<'_> {
    let mut rest = &text[offset..];
    while skip_trivia(&mut rest).is_ok() {}
    let start = text.len() - rest.len();
    let (kind, text) = parse_lexeme
        .with_taken()
        .parse_next(&mut rest)
        .unwrap_or((TokenKind::End, ""));
    Token { kind, text, start }
}

fn skip_trivia(rest: &mut &str) -> Result<(), EmptyError> {
    alt((
        take_while(1.., char::is_whitespace).void(),
        ('#', take_till(0.., is_line_end)).void(),
    ))
    .parse_next(rest)
}

fn parse_lexeme(rest: &mut &str) -> Result<TokenKind, EmptyError> {
    let name = (
        one_of(|first: char| first.is_alphabetic() || first == '_'),
        take_while(0.., |later: char| later.is_alphanumeric() || later == '_'),
    );
    let mantissa = alt(((digit1, opt(('.', digit0))).void(), ('.', digit1).void()));
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    alt((
        name.value(TokenKind::Name),
        (mantissa, opt(exponent)).value(TokenKind::Number),
        (one_of(['<', '>', '=', '!']), '=').value(TokenKind::Symbol),
        any.value(TokenKind::Symbol),
    ))
    .parse_next(rest)
}
