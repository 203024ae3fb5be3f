//! The `model`, `set` and `connect` lines, which couple a `.plant` file to an external model.

use std::collections::HashSet;
use std::ops::Range;

use treeforge_policy::Result;
use treeforge_policy::syntax::{Token, TokenKind};

use super::parse::{Definition, DefinitionKind, Source};
use crate::expression::{Syntax, convert_to_signal_name};
use crate::{Coupling, MODEL_PREFIX, normalize_variable_name};

/// What a `.plant` file says about its external model.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// Its file.
    pub path: ModelPath,
    /// The number of its communication steps in a period.
    pub substeps: u32,
    /// The CPU seconds of a step, if the file declares them.
    pub step_cost: Option<f32>,
    /// The values that it exchanges with the equations.
    pub coupling: Coupling,
    /// The variable of each of the coupling's parameters.
    pub parameters: Vec<VariableName>,
    /// The variable of each of its connections.
    pub connections: Vec<VariableName>,
    /// The variable of each of its readings.
    pub readings: Vec<VariableName>,
}

/// The path on a `model` line.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelPath {
    /// The path as written. If relative, it starts from the directory of the `.plant` file.
    pub text: String,
    /// Its bytes in the file, without the quotes.
    pub span: Range<usize>,
}

/// A mention of a model's variable.
#[derive(Clone, Debug, PartialEq)]
pub struct VariableName {
    /// Its normalized name in the model.
    pub name: String,
    /// The bytes of `model.NAME` in the file.
    pub span: Range<usize>,
}

impl ModelPath {
    /// The path on the `model` line of the `.plant` file `text`, which errors call `origin`.
    pub fn find(text: &str, origin: &str) -> Result<Option<Self>> {
        Ok(Source::parse(text, origin)?.model_path.map(Self::new))
    }

    fn new(token: Token<'_>) -> Self {
        Self {
            text: token.text.to_owned(),
            span: token.span(),
        }
    }
}

impl VariableName {
    fn new(token: Token<'_>) -> Self {
        Self {
            name: normalize_variable_name(&token.text[MODEL_PREFIX.len()..]),
            span: token.span(),
        }
    }
}

impl Source<'_> {
    /// The rest of a `set` or `connect` line.
    pub fn parse_assignment(&mut self, keyword: &str) -> Result<()> {
        let Some(name) = self.parser.parse_model_variable()? else {
            let expected = format!("a variable of the model, as in `{keyword} model.gain = 2`");
            return Err(self.parser.cursor.build_unexpected_token_error(&expected));
        };
        self.check_definition_count(name)?;
        self.parser.cursor.expect("=")?;
        if keyword == "set" {
            let kind = DefinitionKind::Set(self.parser.cursor.parse_hole()?);
            return self.parse_value(kind, name);
        }
        let expression = self.parser.parse_expression()?;
        self.connections.push((name, expression));
        Ok(())
    }

    /// Adds a definition for each variable that an expression reads from the model.
    pub fn declare_model_variables(&mut self) -> Result<()> {
        let mut signals = HashSet::new();
        for index in 0..self.parser.nodes.len() {
            let node = &self.parser.nodes[index];
            if let Syntax::Name(text) = node.syntax
                && convert_to_signal_name(text).is_some_and(|signal| signals.insert(signal))
            {
                let name = Token {
                    kind: TokenKind::Name,
                    text,
                    start: node.span.start,
                };
                self.check_definition_count(name)?;
                self.definitions.push(Definition {
                    kind: DefinitionKind::ModelVariable,
                    name,
                    expression: 0..0,
                });
            }
        }
        let mut names = (self.definitions.iter().map(|definition| definition.name))
            .chain(self.connections.iter().map(|connection| connection.0));
        let message = "no model has this variable: add a line such as `model \"block.fmu\"`";
        match names.find(|name| name.text.starts_with(MODEL_PREFIX)) {
            _ if self.model_path.is_some() => Ok(()),
            Some(name) => Err(self.build_error(name.span(), message)),
            None if self.step_cost.is_some() => {
                Err(self.build_file_error("`step_cost` needs a `model` line"))
            }
            None => Ok(()),
        }
    }

    /// The indices of the `set` lines among the definitions.
    pub fn list_set_lines(&self) -> impl Iterator<Item = usize> {
        (0..self.definitions.len())
            .filter(|&index| matches!(self.definitions[index].kind, DefinitionKind::Set(_)))
    }

    /// The indices of the variables that are read from the model among the definitions.
    pub fn list_model_variables(&self) -> impl Iterator<Item = usize> {
        (0..self.definitions.len())
            .filter(|&index| matches!(self.definitions[index].kind, DefinitionKind::ModelVariable))
    }

    /// The model that `coupling` belongs to, if the file has one.
    pub fn build_model(&self, coupling: Coupling) -> Option<Model> {
        let get_name = |index: usize| VariableName::new(self.definitions[index].name);
        Some(Model {
            path: ModelPath::new(self.model_path?),
            substeps: self.substeps.unwrap_or(1),
            step_cost: self.step_cost,
            coupling,
            parameters: self.list_set_lines().map(get_name).collect(),
            connections: (self.connections.iter())
                .map(|connection| VariableName::new(connection.0))
                .collect(),
            readings: self.list_model_variables().map(get_name).collect(),
        })
    }
}
