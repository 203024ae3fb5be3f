//! Reads the lines of a `.plant` file.

use std::ops::Range;

use treeforge_policy::parse::parse_range;
use treeforge_policy::syntax::{HoleSyntax, Token, TokenKind};
use treeforge_policy::{
    Controls, Error, Input, Interface, MAX_ACTIONS, MAX_INPUTS, Output, Result, format_suggestion,
};

use crate::expression::{Distribution, Expression, Parser, Syntax};
use crate::{MAX_SOURCE_BYTES, MAX_STEPS, MAX_SUBSTEPS, MAX_VARIABLES, MODEL_PREFIX};

const KEYWORDS: &[&str] = &[
    "param",
    "state",
    "input",
    "let",
    "der",
    "next",
    "reward",
    "terminate",
    "constraint",
    "outputs",
    "actions",
    "plant",
    "period",
    "max_steps",
    "substeps",
    "model",
    "set",
    "connect",
    "step_cost",
];

/// Definitions and constraints together. Half of the limit on signals leaves room for hidden states.
const MAX_DEFINITIONS: usize = MAX_VARIABLES / 2;

/// The lines of a file, before names are resolved.
pub(super) struct Source<'a> {
    pub parser: Parser<'a>,
    pub text: &'a str,
    origin: &'a str,
    pub name: Option<&'a str>,
    pub period: Option<f32>,
    pub max_steps: Option<u32>,
    pub substeps: Option<u32>,
    /// The path on the `model` line, without its quotes.
    pub model_path: Option<Token<'a>>,
    pub step_cost: Option<f32>,
    /// The number of steps in a period. Only a fit to a faster log raises it.
    pub subdivision: u32,
    /// The controls, and the bytes of their line.
    controls: Option<(Controls, Range<usize>)>,
    inputs: Vec<Input>,
    pub definitions: Vec<Definition<'a>>,
    pub updates: Vec<Update<'a>>,
    /// The variable and the value of each `connect` line.
    pub connections: Vec<(Token<'a>, Expression)>,
    pub reward: Option<Expression>,
    pub terminations: Vec<Expression>,
    /// The margin of each constraint, and its bytes.
    pub constraints: Vec<(Expression, Range<usize>)>,
}

/// A `param`, `state`, `let`, `input` or `set` line, or a variable that is read from the model.
pub(super) struct Definition<'a> {
    pub kind: DefinitionKind,
    pub name: Token<'a>,
    /// The value, or a state's initial value. It is empty for a `?` and for a model's variable.
    pub expression: Expression,
}

#[derive(Clone, Debug)]
pub(super) enum DefinitionKind {
    Param(Option<HoleSyntax>),
    State,
    Let,
    /// The index among the inputs.
    Input(u32),
    Set(Option<HoleSyntax>),
    ModelVariable,
}

impl DefinitionKind {
    /// Whether its expression is evaluated only once, before the first step.
    pub fn is_initial(&self) -> bool {
        matches!(self, Self::Param(_) | Self::State | Self::Set(_))
    }

    /// The `?` that is its value, if there is one.
    pub fn hole(&self) -> Option<&HoleSyntax> {
        match self {
            Self::Param(hole) | Self::Set(hole) => hole.as_ref(),
            _ => None,
        }
    }
}

/// A `der` or `next` line.
pub(super) struct Update<'a> {
    pub is_derivative: bool,
    pub state: Token<'a>,
    pub expression: Expression,
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a str, origin: &'a str) -> Result<Self> {
        if text.len() > MAX_SOURCE_BYTES {
            let cause = format!("larger than the limit of {} MiB", MAX_SOURCE_BYTES >> 20);
            return Err(Error::content(origin.as_ref(), cause));
        }
        let mut source = Self {
            parser: Parser::new(text, origin, KEYWORDS),
            text,
            origin,
            name: None,
            period: None,
            max_steps: None,
            substeps: None,
            model_path: None,
            step_cost: None,
            subdivision: 1,
            controls: None,
            inputs: Vec::new(),
            definitions: Vec::new(),
            updates: Vec::new(),
            connections: Vec::new(),
            reward: None,
            terminations: Vec::new(),
            constraints: Vec::new(),
        };
        while source.parser.cursor.peek().kind != TokenKind::End {
            source.parse_line()?;
        }
        source.require(
            source.controls.as_ref(),
            "outputs valve in [0, 1]` or `actions off, on",
        )?;
        source.require(source.inputs.first(), "input depth = level")?;
        if source.has_derivatives() || source.model_path.is_some() {
            source.require(source.period, "period 0.5")?;
        }
        source.declare_model_variables()?;
        Ok(source)
    }

    /// `value`, or the error that the file has no line like `example`.
    pub fn require<T>(&self, value: Option<T>, example: &str) -> Result<T> {
        value.ok_or_else(|| {
            let keyword = example.split(' ').next().unwrap_or_default();
            self.build_file_error(&format!(
                "the `{keyword}` line is missing: add one such as `{example}`"
            ))
        })
    }

    pub fn build_error(&self, span: Range<usize>, message: &str) -> Error {
        self.parser.cursor.build_error(span, message)
    }

    /// An error about the file as a whole.
    pub fn build_file_error(&self, message: &str) -> Error {
        Error::content(self.origin.as_ref(), message)
    }

    pub fn has_derivatives(&self) -> bool {
        self.updates.iter().any(|update| update.is_derivative)
    }

    pub fn compute_step_seconds(&self) -> f64 {
        f64::from(self.period.unwrap_or(1.0)) / f64::from(self.subdivision)
    }

    /// The distribution and the index of each draw in `definition`, if it is evaluated once.
    pub fn list_episode_draws(
        &self,
        definition: &Definition<'_>,
    ) -> impl Iterator<Item = (Distribution, u32)> {
        let nodes = match definition.kind.is_initial() {
            true => definition.expression.clone(),
            false => 0..0,
        };
        (self.parser.nodes[nodes].iter()).filter_map(|node| match node.syntax {
            Syntax::Draw(distribution, index, ..) => Some((distribution, index)),
            _ => None,
        })
    }

    /// The controls, and the bytes of their line.
    pub fn controls(&self) -> (&Controls, Range<usize>) {
        let (controls, span) = self.controls.as_ref().expect("`parse` requires controls");
        (controls, span.clone())
    }

    pub fn build_interface(&self) -> Result<Interface> {
        let (controls, span) = self.controls();
        let interface = Interface {
            period: self.period,
            ..Interface::new(self.inputs.clone(), controls.clone())
        };
        interface
            .validate()
            .map_err(|error| self.build_error(span, &error.to_string()))?;
        Ok(interface)
    }

    fn parse_line(&mut self) -> Result<()> {
        let cursor = &mut self.parser.cursor;
        let token = cursor.peek();
        let keyword = token.text.to_ascii_lowercase();
        let is_repeated = match keyword.as_str() {
            "plant" => self.name.is_some(),
            "period" => self.period.is_some(),
            "max_steps" => self.max_steps.is_some(),
            "substeps" => self.substeps.is_some(),
            "reward" => self.reward.is_some(),
            "model" => self.model_path.is_some(),
            "step_cost" => self.step_cost.is_some(),
            _ => false,
        };
        if cursor.remaining_text().starts_with(MODEL_PREFIX) {
            let message = "a line cannot start with a variable: write `set` (once an episode) or `connect` (at each step) before it";
            return Err(cursor.build_error(token.span(), message));
        }
        if is_repeated {
            return Err(cursor.build_error(
                token.span(),
                &format!("the file already has a `{keyword}` line"),
            ));
        }
        if matches!(keyword.as_str(), "outputs" | "actions") {
            return self.parse_controls_line(token);
        }
        if !KEYWORDS.contains(&keyword.as_str()) {
            return Err(self.build_unknown_line_error(token));
        }
        cursor.advance();
        match keyword.as_str() {
            "plant" => self.name = Some(cursor.parse_word("the plant's name")?),
            "period" => self.period = Some(self.parse_seconds(&keyword)?),
            "step_cost" => self.step_cost = Some(self.parse_seconds(&keyword)?),
            "model" => {
                let role = "a path in double quotes, as in `model \"block.fmu\"`";
                self.model_path = Some(self.parser.parse_quoted_text(role)?);
            }
            "set" | "connect" => self.parse_assignment(&keyword)?,
            "max_steps" => self.max_steps = Some(self.parse_count(&keyword, MAX_STEPS)?),
            "substeps" => self.substeps = Some(self.parse_count(&keyword, MAX_SUBSTEPS)?),
            "reward" => self.reward = Some(self.parser.parse_expression()?),
            "terminate" => {
                cursor.expect("when")?;
                self.terminations.push(self.parser.parse_expression()?);
            }
            "constraint" => {
                let start = cursor.peek().start;
                self.check_definition_count(token)?;
                let margin = self.parser.parse_margin()?;
                self.constraints
                    .push((margin, self.parser.cursor.span_from(start)));
            }
            "der" | "next" => {
                let state = cursor.parse_name("the name of a state")?;
                cursor.expect("=")?;
                let expression = self.parser.parse_expression()?;
                self.updates.push(Update {
                    is_derivative: keyword == "der",
                    state,
                    expression,
                });
            }
            _ => self.parse_definition(&keyword)?,
        }
        Ok(())
    }

    fn build_unknown_line_error(&self, token: Token<'_>) -> Error {
        let cursor = &self.parser.cursor;
        let is_line_start = cursor.at_line_start() || self.text[..token.start].trim().is_empty();
        if token.kind != TokenKind::Name || !is_line_start {
            return cursor.build_unexpected_token_error("an operator or the next line");
        }
        let word: String = token.text.chars().take(40).collect();
        let suggestion = format_suggestion(&word, KEYWORDS);
        let message = format!("a line cannot start with `{word}`; {suggestion}");
        cursor.build_error(token.span(), &message)
    }

    fn parse_controls_line(&mut self, keyword: Token<'_>) -> Result<()> {
        if self.controls.is_some() {
            let message = "the file already declares its controls: list them all on one `outputs` or `actions` line";
            return Err(self.build_error(keyword.span(), message));
        }
        let cursor = &mut self.parser.cursor;
        let has_actions = cursor.at("actions");
        cursor.advance();
        let (mut names, mut outputs) = (Vec::new(), Vec::new());
        while names.is_empty() || cursor.eat(",") {
            let name = cursor.parse_name("the name of a control")?;
            if names.len() == MAX_ACTIONS {
                return Err(cursor.build_error(
                    name.span(),
                    &format!("more than the limit of {MAX_ACTIONS} controls"),
                ));
            }
            names.push(name.text.to_owned());
            if has_actions {
                continue;
            }
            if !cursor.eat("in") {
                return Err(
                    cursor.build_unexpected_token_error("the output's range, as in `in [0, 1]`")
                );
            }
            let (range, is_integer) = (parse_range(cursor)?, cursor.eat("integer"));
            outputs.push(Output {
                name: name.text.to_owned(),
                range,
                is_integer,
                slew: None,
            });
        }
        let controls = if has_actions {
            Controls::Actions(names)
        } else {
            Controls::Outputs(outputs)
        };
        self.controls = Some((controls, cursor.span_from(keyword.start)));
        Ok(())
    }

    fn parse_seconds(&mut self, keyword: &str) -> Result<f32> {
        let start = self.parser.cursor.peek().start;
        let seconds = self.parser.cursor.parse_number()?;
        if seconds > 0.0 {
            return Ok(seconds);
        }
        Err(self.build_error(
            self.parser.cursor.span_from(start),
            &format!("`{keyword}` must be a positive number of seconds"),
        ))
    }

    fn parse_count(&mut self, keyword: &str, max_count: u32) -> Result<u32> {
        let token = self.parser.cursor.advance();
        match token.text.parse::<f64>() {
            Ok(count) if count.fract() == 0.0 && (1.0..=f64::from(max_count)).contains(&count) => {
                Ok(count as u32)
            }
            _ => Err(self.build_error(
                token.span(),
                &format!("`{keyword}` must be an integer from 1 to {max_count}"),
            )),
        }
    }

    pub fn check_definition_count(&self, token: Token<'_>) -> Result<()> {
        let count = self.definitions.len() + self.connections.len() + self.constraints.len();
        if count < MAX_DEFINITIONS {
            return Ok(());
        }
        Err(self.build_error(
            token.span(),
            &format!("more than the limit of {MAX_DEFINITIONS} names and constraints"),
        ))
    }

    fn parse_definition(&mut self, keyword: &str) -> Result<()> {
        let name = self
            .parser
            .cursor
            .parse_name(&format!("a name after `{keyword}`"))?;
        self.check_definition_count(name)?;
        let cursor = &mut self.parser.cursor;
        if Parser::is_operator_word(name.text) {
            return Err(cursor.build_error(
                name.span(),
                &format!("`{}` is a keyword, so it cannot be a name", name.text),
            ));
        }
        if keyword == "input" {
            if self.inputs.len() == MAX_INPUTS {
                return Err(cursor.build_error(
                    name.span(),
                    &format!("more than the limit of {MAX_INPUTS} inputs"),
                ));
            }
            let range = cursor.eat("in").then(|| parse_range(cursor)).transpose()?;
            self.inputs.push(Input {
                name: name.text.to_owned(),
                range,
            });
        }
        cursor.expect("=")?;
        let kind = match keyword {
            "param" => DefinitionKind::Param(cursor.parse_hole()?),
            "state" => DefinitionKind::State,
            "let" => DefinitionKind::Let,
            _ => DefinitionKind::Input(self.inputs.len() as u32 - 1),
        };
        self.parse_value(kind, name)
    }

    /// Adds the definition of `name`, with the expression that is next unless `kind` holds a `?`.
    pub fn parse_value(&mut self, kind: DefinitionKind, name: Token<'a>) -> Result<()> {
        let expression = match kind.hole() {
            Some(_) => 0..0,
            None => self.parser.parse_expression()?,
        };
        self.definitions.push(Definition {
            kind,
            name,
            expression,
        });
        Ok(())
    }
}
