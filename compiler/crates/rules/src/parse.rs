//! Reads the template language.

use treeforge_policy::syntax::{Cursor, TokenKind, is_name};
use treeforge_policy::{self as policy, Error, MAX_ACTIONS, MAX_INPUTS, Result};

use super::exact::{self, Exact};
use super::formula::{Formula, Negate};
use super::inequality::{Inequality, Sum, build_equality};
use super::template::{ComparisonSource, Declarations, FORMAT, Identifier, Select, Template};
use super::{MAX_COMPARISONS, MAX_NESTING, MAX_VARIABLES};

const KEYWORDS: [&str; 6] = ["select", "when", "where", "and", "or", "not"];

impl Template {
    /// Reads the text form. Errors call the text `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let cursor = Cursor::new(text, origin);
        let declared = parse_declarations(text, &cursor)?;
        let mut parser = Parser {
            cursor,
            names: Vec::new(),
            comparison_sources: Vec::new(),
            in_where: false,
            last_end: 0,
        };
        let (mut selects, mut constraints) = (Vec::new(), Vec::new());
        while parser.cursor.peek().kind != TokenKind::End {
            parser.in_where = parser.cursor.eat("where");
            if parser.in_where {
                constraints.push(parser.parse_disjunction(0)?);
            } else if parser.cursor.eat("select") {
                let action = parser.parse_identifier("an action")?;
                parser.cursor.expect("when")?;
                selects.push(Select {
                    action,
                    formula: parser.parse_disjunction(0)?,
                });
            } else if parser.comparison_sources.is_empty() || parser.cursor.at_line_start() {
                return Err(parser
                    .cursor
                    .build_unexpected_token_error("`select` or `where`"));
            } else {
                return Err(parser
                    .cursor
                    .build_unexpected_token_error("`and`, `or` or the end of the line"));
            }
        }
        if selects.is_empty() {
            return Err(Error::content(
                origin.as_ref(),
                "there is no `select` line, such as `select fast when p0 >= x`",
            ));
        }
        Ok(Self {
            text: text.to_owned(),
            origin: origin.to_owned(),
            names: parser.names,
            selects,
            constraints,
            comparison_sources: parser.comparison_sources,
            declared,
        })
    }
}

fn parse_declarations(text: &str, cursor: &Cursor<'_>) -> Result<Declarations> {
    let mut declared = Declarations::default();
    let mut start = 0;
    for line in text.split(['\n', '\r']) {
        let span = start..start + line.len();
        start = span.end + 1;
        let words = line
            .trim_start()
            .strip_prefix("#:")
            .and_then(|rest| rest.trim().split_once(char::is_whitespace));
        let Some((keyword, rest)) = words else {
            continue;
        };
        let rest = rest.split('#').next().unwrap_or_default().trim();
        let keyword = keyword.to_lowercase();
        let (list, limit) = match keyword.as_str() {
            "inputs" => (&mut declared.inputs, MAX_INPUTS),
            "belief" => (&mut declared.belief, MAX_INPUTS),
            "exceeds_f32" => (&mut declared.exceeding_f32, MAX_INPUTS),
            "actions" => (&mut declared.actions, MAX_ACTIONS),
            "format" if rest != FORMAT => {
                return Err(cursor.build_error(
                    span,
                    &format!("this release reads rules of format {FORMAT}; use a newer one"),
                ));
            }
            _ => continue,
        };
        let mut items = Cursor::new(rest, "");
        let build_list_error = || {
            let message =
                format!("expected up to {limit} distinct names, with commas between them");
            cursor.build_error(span.clone(), &message)
        };
        loop {
            let name = items.advance().text;
            if !is_name(name) || list.iter().any(|known| known == name) || list.len() == limit {
                return Err(build_list_error());
            }
            list.push(name.to_owned());
            if keyword == "inputs" && items.eat("in") {
                let range = policy::parse::parse_range(&mut items).map_err(|_| {
                    let message = format!("expected `{name} in [LOW, HIGH]`, with finite numbers and the smaller one first");
                    cursor.build_error(span.clone(), &message)
                })?;
                declared.ranges.push((name.to_owned(), range));
            }
            if items.peek().kind == TokenKind::End {
                break;
            }
            if !items.eat(",") {
                return Err(build_list_error());
            }
        }
    }
    Ok(declared)
}

/// One side of a comparison: its weights, and its constant.
type Side = (Vec<(usize, Exact)>, Exact);

struct Parser<'a> {
    cursor: Cursor<'a>,
    names: Vec<Identifier>,
    comparison_sources: Vec<ComparisonSource>,
    in_where: bool,
    /// Where the last name or number ended.
    last_end: usize,
}

impl Parser<'_> {
    fn parse_disjunction(&mut self, depth: usize) -> Result<Formula<Inequality>> {
        let mut cases = vec![self.parse_conjunction(depth)?];
        while self.cursor.eat("or") {
            cases.push(self.parse_conjunction(depth)?);
        }
        Ok(Formula::any(cases))
    }

    fn parse_conjunction(&mut self, depth: usize) -> Result<Formula<Inequality>> {
        let mut parts = vec![self.parse_literal(depth)?];
        while self.cursor.eat("and") {
            parts.push(self.parse_literal(depth)?);
        }
        Ok(Formula::all(parts))
    }

    fn parse_literal(&mut self, depth: usize) -> Result<Formula<Inequality>> {
        if depth > MAX_NESTING {
            return Err(self
                .build_error_at_cursor(&format!("nested deeper than the limit of {MAX_NESTING}")));
        }
        if self.cursor.eat("not") {
            return Ok(self.parse_literal(depth + 1)?.negated());
        }
        if !self.cursor.eat("(") {
            return self.parse_comparison();
        }
        let inner = self.parse_disjunction(depth + 1)?;
        self.cursor.expect(")")?;
        Ok(inner)
    }

    fn parse_comparison(&mut self) -> Result<Formula<Inequality>> {
        if self.comparison_sources.len() == MAX_COMPARISONS {
            return Err(self.build_error_at_cursor(&format!(
                "more than the limit of {MAX_COMPARISONS} comparisons"
            )));
        }
        let start = self.cursor.peek().start;
        let (left, left_constant) = self.parse_side()?;
        let comparison = if self.cursor.eat("==") {
            None
        } else {
            Some(self.cursor.parse_comparison().map_err(|_| {
                self.cursor
                    .build_unexpected_token_error("`<`, `<=`, `>`, `>=` or `==`")
            })?)
        };
        let (right, right_constant) = self.parse_side()?;
        self.comparison_sources.push(ComparisonSource {
            sides: [&left, &right].map(|side| side.iter().map(|&(name, _)| name).collect()),
            span: start..self.last_end,
            in_where: self.in_where,
        });
        let negated_right = right.into_iter().map(|(name, weight)| (name, -weight));
        let sum = Sum::new(
            left.into_iter().chain(negated_right),
            left_constant - right_constant,
        );
        Ok(match comparison {
            Some(comparison) => Formula::Atom(Inequality { sum, comparison }),
            None => build_equality(&sum),
        })
    }

    fn parse_side(&mut self) -> Result<Side> {
        let (mut weights, mut constant) = (Vec::new(), Exact::ZERO);
        let mut sign = self.cursor.parse_sign().or(Some(1.0));
        for _ in 0..MAX_INPUTS {
            let mut weight = exact::from_float(sign.unwrap_or(1.0));
            let is_number = self.cursor.peek().kind == TokenKind::Number;
            if is_number {
                weight *= self.parse_number()?;
            }
            if is_number && !self.cursor.eat("*") {
                constant += weight;
            } else {
                weights.push((self.parse_name()?, weight));
            }
            if self.cursor.at("*") {
                return Err(self
                    .build_error_at_cursor("a product is a number times a name, as in `2 * p0`"));
            }
            sign = self.cursor.parse_sign();
            if sign.is_none() {
                return Ok((weights, constant));
            }
        }
        Err(self.build_error_at_cursor(&format!("more than the limit of {MAX_INPUTS} terms")))
    }

    fn parse_number(&mut self) -> Result<Exact> {
        let is_in_range =
            |value: &Exact| value.is_zero() || exact::to_nearest_f64(value).is_normal();
        let value = exact::parse_decimal(self.cursor.peek().text)
            .filter(is_in_range)
            .ok_or_else(|| {
                self.build_error_at_cursor(
                    "a number must be 0 or lie from 1e-307 to 1e308, in at most 1000 digits",
                )
            })?;
        self.last_end = self.cursor.advance().span().end;
        Ok(value)
    }

    fn parse_name(&mut self) -> Result<usize> {
        let identifier = self.parse_identifier("a name or a number")?;
        if let Some(known) = self
            .names
            .iter()
            .position(|name| name.text == identifier.text)
        {
            return Ok(known);
        }
        if self.names.len() == MAX_INPUTS + MAX_VARIABLES {
            return Err(self.cursor.build_error(
                identifier.span,
                &format!("more than the limit of {} names", self.names.len()),
            ));
        }
        self.names.push(identifier);
        Ok(self.names.len() - 1)
    }

    fn parse_identifier(&mut self, role: &str) -> Result<Identifier> {
        if KEYWORDS.iter().any(|keyword| self.cursor.at(keyword)) {
            return Err(self.cursor.build_unexpected_token_error(role));
        }
        let token = self.cursor.parse_name(role)?;
        self.last_end = token.span().end;
        Ok(Identifier {
            text: token.text.to_owned(),
            span: token.span(),
        })
    }

    fn build_error_at_cursor(&self, message: &str) -> Error {
        self.cursor.build_error(self.cursor.peek().span(), message)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Rules;
    use crate::formula::build_seeded_config;

    const FRAGMENTS: [&str; 30] = [
        "select a when",
        "\nselect b when",
        "\nwhere",
        "\r\n",
        "p",
        "q >= 0.5",
        "p < 1e-3",
        "2*p - q == .5",
        "é",
        "and",
        "or",
        "not",
        "(",
        ")",
        "<",
        "<=",
        "==",
        "-",
        "+",
        "*",
        "3.",
        "1e400",
        "1e99999999999999999999",
        "#",
        "\n#: inputs p, q\n",
        "\n#: belief",
        "\n#: format",
        ",",
        "\u{0}",
        "\u{feff}",
    ];

    fn generate_formula() -> impl Strategy<Value = String> {
        let comparison = r"-?([1-9]\.[0-9] \* )?[pq]( [-+] [pqr]| [-+] [0-9])? (<|<=|>|>=|==) -?[0-9]\.[0-9]{0,3}(e-?[0-9])?";
        comparison.prop_recursive(4, 16, 2, |inner| {
            (inner.clone(), "and|or|and not|or not", inner)
                .prop_map(|(a, join, b)| format!("({a} {join} {b})"))
        })
    }

    proptest! {
        #![proptest_config(build_seeded_config(3000))]

        #[test]
        fn any_text_is_parsed_or_rejected_with_its_origin(
            start in "select a when|select a when q > 1|",
            fragments in proptest::collection::vec(prop_oneof![9 => proptest::sample::select(&FRAGMENTS[..]).prop_map(String::from), 1 => ".{0,3}"], 0..10),
        ) {
            if let Err(error) = Rules::parse(&format!("{start} {}", fragments.join(" ")), "fuzzed.rules") {
                prop_assert!(error.to_string().contains("fuzzed.rules"), "{error}");
            }
        }
    }

    proptest! {
        #![proptest_config(build_seeded_config(300))]

        #[test]
        fn printing_then_parsing_changes_no_truth(formula in generate_formula(), values in proptest::array::uniform3(-20..20)) {
            let text = format!("#: inputs p, q, r\nselect a when {formula}");
            let (template, rules) = (Template::parse(&text, "first").unwrap(), Rules::parse(&text, "first").unwrap());
            let reparsed = Rules::parse(&rules.to_string(), "second").unwrap();
            let values = values.map(|value| f64::from(value) / 2.0);
            let value = |name: usize| values["pqr".find(&template.names[name].text).unwrap()];
            prop_assert_eq!(reparsed.holds(0, &values), template.selects[0].formula.holds(&|atom| atom.holds(value)));
            prop_assert_eq!(reparsed.to_string(), rules.to_string());
        }
    }

    #[test]
    fn input_beyond_a_limit_is_rejected() {
        for body in [
            "(".repeat(100_000),
            "not ".repeat(100_000),
            "p > 0 or ".repeat(2000),
            "p + ".repeat(2000),
        ] {
            let error = format!("select a when {body}")
                .parse::<Template>()
                .unwrap_err();
            assert!(error.to_string().contains("limit"), "{error}");
        }
    }
}
