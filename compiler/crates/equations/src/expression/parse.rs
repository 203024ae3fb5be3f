//! Parses operators, from the loosest to the tightest: `or`, `and`, `not`, comparisons, `+ -`,
//! `* / %`, signs and `^`.

use std::ops::Range;

use treeforge_policy::Result;
use treeforge_policy::syntax::{Cursor, TokenKind};

use super::{Expression, Node, NodeIndex, Syntax};
use crate::{Binary, MAX_NESTING, MAX_OPERATIONS, Unary};

/// Reads expressions from a text into one list of nodes.
pub(crate) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub nodes: Vec<Node<'a>>,
    pub tables: Vec<Vec<f32>>,
    pub draw_count: u32,
    /// The words that start a line of the file, and so reveal an incomplete expression before it.
    line_keywords: &'static [&'static str],
    depth: usize,
}

type Rule<'a> = fn(&mut Parser<'a>) -> Result<NodeIndex>;

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, origin: &'a str, line_keywords: &'static [&'static str]) -> Self {
        Self {
            cursor: Cursor::new(text, origin),
            nodes: Vec::new(),
            tables: Vec::new(),
            draw_count: 0,
            line_keywords,
            depth: 0,
        }
    }

    pub fn parse_expression(&mut self) -> Result<Expression> {
        let first = self.nodes.len();
        self.parse_nested()?;
        Ok(first..self.nodes.len())
    }

    /// `A <= B` or `A >= B`, as the difference that is positive where it holds.
    pub fn parse_margin(&mut self) -> Result<Expression> {
        let first = self.nodes.len();
        let left = self.parse_sum()?;
        let span = self.cursor.peek().span();
        let is_upper_limit = self.cursor.eat("<=");
        if !is_upper_limit && !self.cursor.eat(">=") {
            return Err(self
                .cursor
                .build_unexpected_token_error("`<=` or `>=`, as in `temp <= 45`"));
        }
        let right = self.parse_sum()?;
        if ["<", "<=", ">", ">=", "and", "or"]
            .iter()
            .any(|word| self.cursor.at(word))
        {
            let message =
                "a constraint has one comparison: write each limit as a constraint of its own";
            return Err(self.cursor.build_error(self.cursor.peek().span(), message));
        }
        let (larger, smaller) = if is_upper_limit {
            (right, left)
        } else {
            (left, right)
        };
        self.push(Syntax::Binary(Binary::Sub, larger, smaller), span)?;
        Ok(first..self.nodes.len())
    }

    pub(super) fn push(&mut self, syntax: Syntax<'a>, span: Range<usize>) -> Result<NodeIndex> {
        if self.nodes.len() == MAX_OPERATIONS {
            let message =
                format!("more than the limit of {MAX_OPERATIONS} numbers, names and operators");
            return Err(self.cursor.build_error(span, &message));
        }
        self.nodes.push(Node { syntax, span });
        Ok(self.nodes.len() - 1)
    }

    pub(super) fn parse_nested(&mut self) -> Result<NodeIndex> {
        self.descend(Self::parse_disjunction)
    }

    /// Applies `rule` one level deeper. Every cycle of rules passes through here.
    fn descend(&mut self, rule: Rule<'a>) -> Result<NodeIndex> {
        if self.depth == MAX_NESTING {
            let message = format!("nested deeper than the limit of {MAX_NESTING} levels");
            return Err(self.cursor.build_error(self.cursor.peek().span(), &message));
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }

    /// Operands joined by any of the left-associative `operators`.
    fn parse_chain(
        &mut self,
        operators: &[(&str, Binary)],
        parse_operand: Rule<'a>,
    ) -> Result<NodeIndex> {
        let mut left = parse_operand(self)?;
        while let Some(&(_, function)) = operators.iter().find(|(symbol, _)| self.cursor.at(symbol))
        {
            let span = self.cursor.advance().span();
            if function == Binary::Mul && self.cursor.at("*") {
                return Err(self
                    .cursor
                    .build_error(span.start..span.end + 1, "write a power as `x^2`"));
            }
            let right = parse_operand(self)?;
            left = self.push(Syntax::Binary(function, left, right), span)?;
        }
        Ok(left)
    }

    fn parse_disjunction(&mut self) -> Result<NodeIndex> {
        self.parse_chain(&[("or", Binary::Or)], Self::parse_conjunction)
    }

    fn parse_conjunction(&mut self) -> Result<NodeIndex> {
        self.parse_chain(&[("and", Binary::And)], Self::parse_negation)
    }

    fn parse_negation(&mut self) -> Result<NodeIndex> {
        if !self.cursor.at("not") {
            return self.parse_comparison();
        }
        let span = self.cursor.advance().span();
        let operand = self.descend(Self::parse_negation)?;
        self.push(Syntax::Unary(Unary::Not, operand), span)
    }

    fn parse_comparison(&mut self) -> Result<NodeIndex> {
        const COMPARISONS: [(&str, Binary, bool); 6] = [
            ("<", Binary::Less, false),
            ("<=", Binary::LessEqual, false),
            (">", Binary::Less, true),
            (">=", Binary::LessEqual, true),
            ("==", Binary::Equal, false),
            ("!=", Binary::NotEqual, false),
        ];
        let find_comparison =
            |cursor: &Cursor<'_>| COMPARISONS.into_iter().find(|entry| cursor.at(entry.0));
        let left = self.parse_sum()?;
        let Some((_, function, is_swapped)) = find_comparison(&self.cursor) else {
            return Ok(left);
        };
        let span = self.cursor.advance().span();
        let right = self.parse_sum()?;
        if find_comparison(&self.cursor).is_some() {
            let message = "comparisons do not chain: write `a < b and b < c`";
            return Err(self.cursor.build_error(self.cursor.peek().span(), message));
        }
        let (a, b) = if is_swapped {
            (right, left)
        } else {
            (left, right)
        };
        self.push(Syntax::Binary(function, a, b), span)
    }

    fn parse_sum(&mut self) -> Result<NodeIndex> {
        let operators = [
            ("+", Binary::Add),
            ("-", Binary::Sub),
            ("\u{2212}", Binary::Sub),
        ];
        self.parse_chain(&operators, Self::parse_product)
    }

    fn parse_product(&mut self) -> Result<NodeIndex> {
        let operators = [("*", Binary::Mul), ("/", Binary::Div), ("%", Binary::Mod)];
        self.parse_chain(&operators, Self::parse_signed)
    }

    fn parse_signed(&mut self) -> Result<NodeIndex> {
        let span = self.cursor.peek().span();
        let Some(sign) = self.cursor.parse_sign() else {
            return self.parse_power();
        };
        let operand = self.descend(Self::parse_signed)?;
        if sign > 0.0 {
            return Ok(operand);
        }
        self.push(Syntax::Unary(Unary::Neg, operand), span)
    }

    fn parse_power(&mut self) -> Result<NodeIndex> {
        let base = self.parse_operand()?;
        if !self.cursor.at("^") {
            return Ok(base);
        }
        let span = self.cursor.advance().span();
        let exponent = self.descend(Self::parse_signed)?;
        self.push(Syntax::Binary(Binary::Pow, base, exponent), span)
    }

    fn parse_operand(&mut self) -> Result<NodeIndex> {
        let token = self.cursor.peek();
        if token.kind == TokenKind::Number {
            let number = self.cursor.parse_number()?;
            return self.push(Syntax::Number(number), token.span());
        }
        if self.cursor.eat("(") {
            let inner = self.parse_nested()?;
            self.cursor.expect(")")?;
            return Ok(inner);
        }
        if self.cursor.at("if") {
            return self.parse_conditional();
        }
        if self.cursor.at("?") {
            let message = "`?` must be the whole value of a `param`, as in `param gain = ?(0, 10)`";
            return Err(self.cursor.build_error(token.span(), message));
        }
        if self.is_at_next_statement() || Self::is_operator_word(token.text) {
            return Err(self
                .cursor
                .build_unexpected_token_error("a number, a name or `(`"));
        }
        if let Some(name) = self.parse_model_variable()? {
            return self.push(Syntax::Name(name.text), name.span());
        }
        let name = self.cursor.parse_name("a number, a name or `(`")?;
        if self.cursor.at("(") {
            self.parse_call(name)
        } else {
            self.push(Syntax::Name(name.text), name.span())
        }
    }

    /// Whether `word` belongs to the syntax of expressions, and so cannot be a name.
    pub fn is_operator_word(word: &str) -> bool {
        ["if", "else", "and", "or", "not"]
            .iter()
            .any(|keyword| keyword.eq_ignore_ascii_case(word))
    }

    fn is_at_next_statement(&self) -> bool {
        if !self.cursor.at_line_start()
            || !self.line_keywords.iter().any(|word| self.cursor.at(word))
        {
            return false;
        }
        let mut lookahead = self.cursor.clone();
        lookahead.advance();
        let next = lookahead.peek();
        (next.kind != TokenKind::Symbol || next.text == "\"")
            && !lookahead.at_line_start()
            && !Self::is_operator_word(next.text)
    }

    /// `if a { b } else if c { d } else { e }`. A chain of `else if` does not count as nesting.
    fn parse_conditional(&mut self) -> Result<NodeIndex> {
        let mut branches = Vec::new();
        while self.cursor.at("if") {
            let span = self.cursor.advance().span();
            branches.push((self.parse_nested()?, self.parse_block()?, span));
            if !self.cursor.eat("else") {
                return Err(self
                    .cursor
                    .build_unexpected_token_error("`else` (every `if` needs one)"));
            }
        }
        let last = self.parse_block()?;
        (branches.into_iter().rev()).try_fold(last, |otherwise, (condition, value, span)| {
            self.push(Syntax::Select(condition, value, otherwise), span)
        })
    }

    fn parse_block(&mut self) -> Result<NodeIndex> {
        self.cursor.expect("{")?;
        let value = self.parse_nested()?;
        self.cursor.expect("}")?;
        Ok(value)
    }
}
