//! Chooses the input columns of a log, and records the reason for each omitted column.

use treeforge_policy::{Error, Hint, MAX_INPUTS, Result};
use treeforge_trace::{Trace, is_counter, names};

use super::{Settings, leaks};

/// A column that is mostly empty, and has fewer numbers than this, is not a sensor.
const MIN_READING_COUNT: usize = 10;

/// A column that is neither an input nor a decision.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct OmittedColumn {
    /// Its name, or its number if it has no heading.
    pub column: String,
    /// Why the tree does not read it.
    pub reason: String,
}

/// Every column of a log except the decisions is in one of these lists.
pub(super) struct Selection {
    pub(super) inputs: Vec<usize>,
    pub(super) omitted: Vec<OmittedColumn>,
}

pub(super) fn find_columns(trace: &Trace, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
    names
        .iter()
        .map(|name| trace.find_column(name.as_ref()))
        .collect()
}

/// The inputs that the `settings` name, or their plant's, or else the default ones.
pub(super) fn select_inputs(
    trace: &Trace,
    settings: &Settings,
    outputs: &[usize],
) -> Result<Selection> {
    let is_decision = |column: usize| column == trace.action_column() || outputs.contains(&column);
    let mut reasons = find_default_reasons(trace, &is_decision);
    for column in find_columns(trace, &settings.excluded)? {
        reasons[column] = Some("excluded by name".to_owned());
    }
    let (inputs, other_reason) = match (&settings.inputs[..], &settings.plant) {
        ([], None) => {
            let is_input = |&column: &usize| reasons[column].is_none() && !is_decision(column);
            ((0..reasons.len()).filter(is_input).collect(), String::new())
        }
        ([], Some(plant)) => {
            let inputs = find_columns(trace, &plant.interface.input_names()).map_err(|cause| {
                Error::Invalid(format!(
                    "{cause} (for other names, list the columns in the order of the inputs of {})",
                    plant.name
                ))
            })?;
            (inputs, format!("not an input of {}", plant.name))
        }
        (named, _) => (
            find_columns(trace, named)?,
            "not among the listed inputs".to_owned(),
        ),
    };
    if inputs.iter().copied().any(is_decision) {
        return Err(Error::content(
            trace.origin(),
            "a column cannot be both an input and a decision",
        ));
    }
    let mut omitted = Vec::new();
    for ((index, column), reason) in trace.columns().iter().enumerate().zip(reasons) {
        // A separator at the end of each row gives a column with neither a heading nor cells.
        let is_absent = column.name().is_empty() && column.is_empty();
        if !(is_absent || is_decision(index) || inputs.contains(&index)) {
            omitted.push(OmittedColumn {
                column: match column.name() {
                    "" => format!("column {}", index + 1),
                    name => name.to_owned(),
                },
                reason: reason.unwrap_or_else(|| other_reason.clone()),
            });
        }
    }
    omitted.extend(
        trace
            .unread_attributes()
            .iter()
            .map(|(key, reason)| OmittedColumn {
                column: names::derive_from_heading(key),
                reason: (*reason).to_owned(),
            }),
    );
    Ok(Selection { inputs, omitted })
}

impl Selection {
    /// Rejects a selection with no input, or with more than a policy can read.
    pub(super) fn validate(&self, trace: &Trace) -> Result<()> {
        let cause = match self.inputs.len() {
            0 => {
                let reasons = (self.omitted.iter().take(12))
                    .map(|omitted| format!("; `{}`: {}", omitted.column, omitted.reason));
                let hint = if self.omitted.is_empty() {
                    ""
                } else {
                    "; a numeric column is read anyway if it is listed as an input"
                };
                format!(
                    "there is no column of numbers for a tree to read{}{hint}",
                    reasons.collect::<String>()
                )
            }
            count if count > MAX_INPUTS => {
                format!("{count} columns are inputs, more than the limit of {MAX_INPUTS}")
            }
            _ => return Ok(()),
        };
        let error = Error::content(trace.origin(), cause);
        let has_columns = !(self.inputs.is_empty() && self.omitted.is_empty());
        Err(if has_columns {
            error.with_hint(Hint::SelectInputs)
        } else {
            error
        })
    }
}

/// For each column, why it is not an input by default.
fn find_default_reasons(trace: &Trace, is_decision: &dyn Fn(usize) -> bool) -> Vec<Option<String>> {
    let mut reasons: Vec<Option<String>> = (0..trace.columns().len())
        .map(|column| find_own_reason(trace, column))
        .collect();
    let candidates: Vec<usize> = (0..reasons.len())
        .filter(|&column| reasons[column].is_none() && !is_decision(column))
        .collect();
    // With more, even half of them would be too many inputs, so the pairs are not compared.
    if candidates.len() > 2 * MAX_INPUTS {
        return reasons;
    }
    for &column in &candidates {
        // Where the sensors come before the action, what comes after it is likely its effect.
        let follows_decision = (candidates[0]..column).contains(&trace.action_column());
        if let Some(present) = leaks::find_present_state(trace, column, &candidates) {
            let name = trace.columns()[present].name();
            reasons[column] = Some(format!("the next state: it holds the next row's `{name}`"));
        } else if follows_decision && leaks::is_copy_of_action(trace, column) {
            reasons[column] = Some("a copy of the action".to_owned());
        }
    }
    reasons
}

/// The reason that does not depend on the values of other columns.
fn find_own_reason(trace: &Trace, index: usize) -> Option<String> {
    let column = &trace.columns()[index];
    let reading_count = column.reading_count();
    Some(if column.name().is_empty() {
        "it has no heading".to_owned()
    } else if is_counter(column.name()) {
        "it numbers the runs or their steps".to_owned()
    } else if column.is_empty() {
        "it has no values".to_owned()
    } else if column.is_declared_text() {
        "text: the log declares it as a string".to_owned()
    } else if !column.is_quantity() {
        let samples: Vec<String> = column
            .text_samples()
            .iter()
            .take(2)
            .map(|text| names::quote_cell(text))
            .collect();
        format!(
            "text, such as {}; a tree reads only numbers",
            samples.join(" and ")
        )
    } else if reading_count < MIN_READING_COUNT.min(trace.step_count() / 10) {
        format!(
            "it has a number on only {reading_count} of {} rows",
            trace.step_count()
        )
    } else {
        leaks::find_leak(trace, index)?.to_owned()
    })
}
