//! Resolves each name of a template to a column of a trace or a free variable, and detects misspelt
//! ones.

use treeforge_policy::{Error, MAX_INPUTS, Result, format_suggestion};
use treeforge_trace::{self as trace, Trace, names};

use super::template::Template;
use super::{MAX_VARIABLES, belief};

/// What a name resolves to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbol {
    /// An index into [`Binding::inputs`].
    Input(usize),
    /// An index into [`Binding::variables`].
    Variable(usize),
}

pub(super) struct Binding<'a> {
    /// One for each of the template's names.
    pub(super) symbols: Vec<Symbol>,
    pub(super) variables: Vec<String>,
    /// The columns that the fitted rules are given, and their values.
    pub(super) inputs: Vec<String>,
    pub(super) values: Vec<&'a [f64]>,
    pub(super) belief: Vec<usize>,
    pub(super) actions: Vec<String>,
    /// Each `select` line's action.
    pub(super) select_actions: Vec<usize>,
    /// Each step's action.
    pub(super) step_actions: Vec<usize>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Binding<'a> {
    pub(super) fn new(template: &Template, trace: &'a Trace) -> Result<Self> {
        let columns = resolve_columns(template, trace)?;
        let mut warnings = check_variable_names(template, trace, &columns)?;
        warnings.extend(trace.skipped_rows().iter().map(ToString::to_string));
        let used: Vec<usize> = columns.iter().flatten().copied().collect();
        let belief = match &template.declared.belief[..] {
            [] => belief::find_belief_columns(trace, &used),
            names => names
                .iter()
                .map(|name| trace.find_column(name))
                .collect::<Result<_>>()?,
        };
        let mut inputs = [&used[..], &belief].concat();
        for column in trace
            .measurement_columns()
            .filter(|column| !used.contains(column))
        {
            match trace.get_numbers(column) {
                // Without a belief, a shield is given what the controller was given.
                Ok(_) if belief.is_empty() && inputs.len() < MAX_INPUTS => inputs.push(column),
                Ok(_) => {}
                Err(error) => warnings.push(format!("{error}; the column is ignored")),
            }
        }
        inputs.sort_unstable();
        inputs.dedup();
        if inputs.len() > MAX_INPUTS {
            return Err(Error::content(
                trace.origin(),
                format!("the rules would read more than the limit of {MAX_INPUTS} columns"),
            ));
        }
        let get_input_index = |column: usize| inputs.partition_point(|&other| other < column);
        // A column takes the template's spelling, so that its letter case in a file changes nothing.
        let get_input_name =
            |&column: &usize| match columns.iter().position(|&other| other == Some(column)) {
                Some(name) => template.names[name].text.clone(),
                None if belief.contains(&column) => trace.columns()[column].name().to_lowercase(),
                None => trace.columns()[column].name().to_owned(),
            };
        let mut variables = Vec::new();
        let symbols = (template.names.iter().zip(&columns))
            .map(|(name, column)| match *column {
                Some(column) => Symbol::Input(get_input_index(column)),
                None => {
                    variables.push(name.text.clone());
                    Symbol::Variable(variables.len() - 1)
                }
            })
            .collect();
        if variables.len() > MAX_VARIABLES {
            return Err(Error::content(
                template.origin.as_ref(),
                format!("more than the limit of {MAX_VARIABLES} free variables"),
            ));
        }
        let actions = collect_actions(template, trace)?;
        let get_action_index = |name: &str| names::find_matches(name, &actions)[0];
        let action_indices: Vec<usize> = trace
            .actions()
            .iter()
            .map(|name| get_action_index(name))
            .collect();
        Ok(Self {
            symbols,
            variables,
            values: inputs
                .iter()
                .map(|&column| trace.get_numbers(column))
                .collect::<Result<_>>()?,
            belief: belief
                .iter()
                .map(|&column| get_input_index(column))
                .collect(),
            inputs: inputs.iter().map(get_input_name).collect(),
            select_actions: template
                .selects
                .iter()
                .map(|select| get_action_index(&select.action.text))
                .collect(),
            step_actions: trace
                .action_indices()
                .iter()
                .map(|&choice| action_indices[choice as usize])
                .collect(),
            actions,
            warnings,
        })
    }
}

/// The declared actions, then the template's, then the trace's others in alphabetical order.
fn collect_actions(template: &Template, trace: &Trace) -> Result<Vec<String>> {
    if trace.actions().is_empty() {
        return Err(Error::content(
            trace.origin(),
            "its decisions are continuous, and rules need named actions",
        ));
    }
    let mut actions = template.declared.actions.clone();
    for word in template.selects.iter().map(|select| &select.action) {
        if names::find_matches(&word.text, &actions).is_empty() {
            trace.find_action(&word.text).map_err(|cause| {
                template.build_error(
                    &word.span,
                    &format!("{cause} (to keep it, list it on a line `#: actions a, b`)"),
                )
            })?;
            actions.push(word.text.clone());
        }
    }
    let others = trace
        .actions()
        .iter()
        .filter(|name| names::find_matches(name, &actions).is_empty());
    let mut others: Vec<String> = others.map(|name| name.to_lowercase()).collect();
    others.sort();
    Ok([actions, others].concat())
}

/// The column of each name, if it has one.
fn resolve_columns(template: &Template, trace: &Trace) -> Result<Vec<Option<usize>>> {
    let known: Vec<&str> = trace.columns().iter().map(trace::Column::name).collect();
    let mut columns = Vec::new();
    for name in &template.names {
        let column = match names::find_matches(&name.text, &known).first() {
            // In `x >= X`, one is the column and the other is free.
            Some(&column)
                if known[column] != name.text
                    && template
                        .names
                        .iter()
                        .any(|other| other.text == known[column]) =>
            {
                None
            }
            Some(_) => Some(trace.find_column(&name.text)?),
            None if trace.has_column(&name.text) => Some(trace.find_column(&name.text)?),
            None if trace::is_counter(&name.text)
                || !names::find_matches(&name.text, &template.declared.inputs).is_empty() =>
            {
                let message = format!("{} has no column `{}`", trace.origin().display(), name.text);
                return Err(template.build_error(&name.span, &message));
            }
            None => None,
        };
        if column == Some(trace.action_column()) {
            return Err(template.build_error(
                &name.span,
                "the action is what a rule explains, so it cannot be compared",
            ));
        }
        columns.push(column);
    }
    for comparison_source in template
        .comparison_sources
        .iter()
        .filter(|comparison_source| comparison_source.in_where)
    {
        if let Some(name) = comparison_source
            .names()
            .find(|&name| columns[name].is_some())
        {
            let name = &template.names[name].text;
            return Err(template.build_error(
                &comparison_source.span,
                &format!("`{name}` is a column, and a `where` line may name only free variables"),
            ));
        }
    }
    Ok(columns)
}

/// Rejects a free variable that must be a misspelt column, and warns of one that may be.
fn check_variable_names(
    template: &Template,
    trace: &Trace,
    columns: &[Option<usize>],
) -> Result<Vec<String>> {
    let is_column = |name: usize| columns[name].is_some();
    let known: Vec<(usize, &str)> = (trace.columns().iter().map(trace::Column::name).enumerate())
        .filter(|&(column, name)| column != trace.action_column() && !name.is_empty())
        .collect();
    let normalize_name = |name: &str| name.replace('_', "").to_lowercase();
    let mut warnings = Vec::new();
    for (index, name) in template
        .names
        .iter()
        .enumerate()
        .filter(|&(index, _)| !is_column(index))
    {
        let comparison_sources: Vec<_> = template
            .comparison_sources
            .iter()
            .filter(|comparison_source| comparison_source.names().any(|other| other == index))
            .collect();
        if comparison_sources
            .iter()
            .any(|comparison_source| comparison_source.in_where)
        {
            continue;
        }
        let is_never_compared_with_column = !comparison_sources
            .iter()
            .any(|comparison_source| comparison_source.names().any(is_column));
        let sides = comparison_sources
            .iter()
            .flat_map(|comparison_source| &comparison_source.sides);
        let is_added_to_column = sides
            .filter(|side| side.contains(&index))
            .flatten()
            .any(|&other| is_column(other));
        let text = normalize_name(&name.text);
        let is_variant_spelling = known.iter().any(|(_, column)| {
            normalize_name(column) == text && !column.eq_ignore_ascii_case(&name.text)
        });
        let is_near = |column: &str| {
            column.chars().next() == text.chars().next() && strsim::osa_distance(column, &text) == 1
        };
        let near: Vec<_> = known
            .iter()
            .filter(|(_, column)| is_near(&normalize_name(column)))
            .collect();
        let is_near_unused = near
            .iter()
            .any(|&&(column, _)| !columns.contains(&Some(column)));
        let hint = format_suggestion(&text, known.iter().map(|&(_, column)| column));
        if is_never_compared_with_column
            || is_variant_spelling
            || is_added_to_column && is_near_unused
        {
            let origin = trace.origin().display();
            let message = format!(
                "{origin} has no column `{}`; {hint} (if it is a free variable, bound it on a `where` line)",
                name.text
            );
            return Err(template.build_error(&name.span, &message));
        }
        if is_added_to_column || is_near_unused {
            warnings.push(format!("`{}` is taken as a free variable, since no column has that name; if it is a column, {hint}", name.text));
        }
    }
    Ok(warnings)
}
