//! Binds the names of a `.plant` file, and orders its definitions by dependency.

use std::collections::HashMap;

use treeforge_policy::{Error, Result, format_suggestion};

use super::parse::{DefinitionKind, Source};
use crate::expression::{Expression, Parser, Syntax, convert_to_signal_name};

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Symbol {
    /// The index of a definition.
    Definition(usize),
    /// The index of an output or action.
    Control(usize),
    Time,
    Number(f32),
}

pub(super) struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol>,
    /// For each definition, the definitions that its expression names.
    dependencies: Vec<Vec<usize>>,
    /// The indices of the definitions, each after its dependencies.
    pub order: Vec<usize>,
    /// For each update, the index of its state's definition.
    pub updated_states: Vec<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(source: &'a Source<'a>) -> Result<Self> {
        let mut scope = Self {
            symbols: declare_names(source)?,
            dependencies: Vec::new(),
            order: Vec::new(),
            updated_states: Vec::new(),
        };
        for node in &source.parser.nodes {
            if let Syntax::Name(name) = node.syntax
                && !scope.symbols.contains_key(name)
            {
                let (controls, _) = source.controls();
                let names = source
                    .definitions
                    .iter()
                    .map(|definition| definition.name.text);
                let suggestion =
                    format_suggestion(name, names.chain(controls.names()).chain(["time"]));
                return Err(source.build_error(
                    node.span.clone(),
                    &format!("`{name}` is not defined; {suggestion}"),
                ));
            }
        }
        scope.dependencies = (source.definitions.iter())
            .map(|definition| {
                scope
                    .list_definitions(source, &definition.expression)
                    .collect()
            })
            .collect();
        scope.reject_early_controls(source)?;
        scope.order = scope.sort_definitions(source)?;
        scope.updated_states = scope.resolve_updates(source)?;
        Ok(scope)
    }

    /// The meaning of a name that occurs in the source.
    pub fn resolve(&self, name: &str) -> Symbol {
        self.symbols[name]
    }

    fn list_definitions(
        &self,
        source: &Source<'_>,
        expression: &Expression,
    ) -> impl Iterator<Item = usize> {
        let nodes = source.parser.nodes[expression.clone()].iter();
        nodes.filter_map(|node| match node.syntax {
            Syntax::Name(name) => match self.resolve(name) {
                Symbol::Definition(index) => Some(index),
                _ => None,
            },
            _ => None,
        })
    }

    /// The `let` lines that the `expressions` read, directly or through others, in dependency order.
    pub fn find_lets<'b>(
        &self,
        source: &Source<'_>,
        expressions: impl Iterator<Item = &'b Expression>,
    ) -> Vec<usize> {
        let mut is_read = vec![false; source.definitions.len()];
        for expression in expressions {
            self.list_definitions(source, expression)
                .for_each(|index| is_read[index] = true);
        }
        let mut lets = Vec::new();
        for &index in self.order.iter().rev() {
            if is_read[index] && matches!(source.definitions[index].kind, DefinitionKind::Let) {
                self.dependencies[index]
                    .iter()
                    .for_each(|&dependency| is_read[dependency] = true);
                lets.push(index);
            }
        }
        lets.reverse();
        lets
    }

    fn reject_early_controls(&self, source: &Source<'_>) -> Result<()> {
        let initial_nodes = (source.definitions.iter())
            .filter(|definition| definition.kind.is_initial())
            .flat_map(|definition| &source.parser.nodes[definition.expression.clone()]);
        for node in initial_nodes {
            let name = match node.syntax {
                Syntax::Name(name)
                    if matches!(self.resolve(name), Symbol::Control(_) | Symbol::Time) =>
                {
                    name
                }
                Syntax::Delay(..) => "delay",
                _ => continue,
            };
            let message = format!(
                "`{name}` changes at each step, but this value is computed once, before the first step: use a `let` line"
            );
            return Err(source.build_error(node.span.clone(), &message));
        }
        Ok(())
    }

    /// A depth-first topological sort, with an explicit stack.
    fn sort_definitions(&self, source: &Source<'_>) -> Result<Vec<usize>> {
        let count = source.definitions.len();
        let (mut is_started, mut is_finished) = (vec![false; count], vec![false; count]);
        let mut order = Vec::with_capacity(count);
        for root in 0..count {
            if std::mem::replace(&mut is_started[root], true) {
                continue;
            }
            let mut stack = vec![(root, self.dependencies[root].iter())];
            while let Some((index, dependencies)) = stack.last_mut() {
                match dependencies.next() {
                    None => {
                        is_finished[*index] = true;
                        order.push(*index);
                        stack.pop();
                    }
                    Some(&next) if is_finished[next] => {}
                    Some(&next) if is_started[next] => {
                        let cycle = stack
                            .iter()
                            .map(|entry| entry.0)
                            .skip_while(|&index| index != next);
                        return Err(build_cycle_error(source, &cycle.collect::<Vec<_>>()));
                    }
                    Some(&next) => {
                        is_started[next] = true;
                        stack.push((next, self.dependencies[next].iter()));
                    }
                }
            }
        }
        Ok(order)
    }

    fn resolve_updates(&self, source: &Source<'_>) -> Result<Vec<usize>> {
        let is_state =
            |&index: &usize| matches!(source.definitions[index].kind, DefinitionKind::State);
        let mut is_updated = vec![false; source.definitions.len()];
        let mut states = Vec::new();
        for update in &source.updates {
            let name = update.state.text;
            let message = match self.symbols.get(name) {
                Some(&Symbol::Definition(index)) if is_state(&index) => {
                    if !std::mem::replace(&mut is_updated[index], true) {
                        states.push(index);
                        continue;
                    }
                    format!("the state `{name}` already has a `der` or `next` line")
                }
                None if (0..is_updated.len()).any(|index| is_state(&index)) => {
                    let states = (0..is_updated.len()).filter(is_state);
                    let suggestion = format_suggestion(
                        name,
                        states.map(|index| source.definitions[index].name.text),
                    );
                    format!("`{name}` is not a state; {suggestion}")
                }
                _ => format!(
                    "`{name}` is not a state: declare it with a line such as `state {name} = 0`"
                ),
            };
            return Err(source.build_error(update.state.span(), &message));
        }
        Ok(states)
    }
}

/// An input may share its name with a signal or a control, which then hides it in expressions.
fn declare_names<'a>(source: &'a Source<'a>) -> Result<HashMap<&'a str, Symbol>> {
    let (controls, controls_span) = source.controls();
    let mut symbols = HashMap::new();
    for (index, name) in controls.names().into_iter().enumerate() {
        if Parser::is_operator_word(name) {
            return Err(source.build_error(
                controls_span,
                &format!("`{name}` is a keyword, so it cannot be a name"),
            ));
        }
        symbols.insert(name, Symbol::Control(index));
    }
    let mut inputs = HashMap::new();
    for (index, definition) in source.definitions.iter().enumerate() {
        let name = definition.name;
        let names = match definition.kind {
            DefinitionKind::Input(_) => &mut inputs,
            DefinitionKind::Set(_) | DefinitionKind::ModelVariable => continue,
            _ => &mut symbols,
        };
        if names.insert(name.text, Symbol::Definition(index)).is_some() {
            return Err(
                source.build_error(name.span(), &format!("`{}` is declared twice", name.text))
            );
        }
    }
    let variables: HashMap<_, _> = (source.list_model_variables())
        .filter_map(|index| {
            Some((
                convert_to_signal_name(source.definitions[index].name.text)?,
                index,
            ))
        })
        .collect();
    for node in &source.parser.nodes {
        if let Syntax::Name(name) = node.syntax
            && let Some(signal) = convert_to_signal_name(name)
        {
            symbols.insert(name, Symbol::Definition(variables[&signal]));
        }
    }
    let period = source
        .period
        .map(|period| ("period", Symbol::Number(period)));
    let built_in = [
        ("time", Symbol::Time),
        ("pi", Symbol::Number(std::f32::consts::PI)),
    ];
    for (name, symbol) in built_in.into_iter().chain(period).chain(inputs) {
        symbols.entry(name).or_insert(symbol);
    }
    Ok(symbols)
}

fn build_cycle_error(source: &Source<'_>, cycle: &[usize]) -> Error {
    const MAX_LISTED: usize = 8;
    let get_name = |&index: &usize| source.definitions[index].name.text;
    let first = source.definitions[cycle[0]].name;
    let mut names: Vec<&str> = cycle.iter().take(MAX_LISTED).map(get_name).collect();
    names.extend((cycle.len() > MAX_LISTED).then_some("…"));
    let message = format!(
        "`{0}` depends on itself ({1} -> {0}): to read an earlier value, use a `state` with a `next` line",
        first.text,
        names.join(" -> "),
    );
    source.build_error(first.span(), &message)
}
