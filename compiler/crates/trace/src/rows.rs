//! Reads the rows of a CSV table into a trace, and skips those that are not steps.

use std::io::Read;

use treeforge_policy::{Error, Result};

use super::builder::Builder;
use super::numbers::{Cell, is_missing_marker};
use super::source::NOT_UTF_8;
use super::table::Table;
use super::{ACTION, EPISODE, RUN, STEP, Trace, names};

/// From this many rows on, the length of a column's cells is known.
pub(super) const MIN_ROWS_FOR_LENGTH: usize = 20;

pub(super) fn read_trace(mut table: Table<impl Read>, action: &str) -> Result<Trace> {
    let action_column = find_action_column(&table, action)?;
    table.check_heading_encoding()?;
    let run_column = table.find_optional(RUN)?.or(table.find_optional(EPISODE)?);
    table.find_optional(STEP)?;
    let mut builder = Builder::new(table.origin(), "row");
    for heading in table.headings() {
        builder
            .add_column(heading)
            .map_err(|cause| Error::content(table.origin(), cause))?;
    }
    let columns = 0..table.names().len();
    let last_column = table
        .names()
        .iter()
        .rposition(|name| !name.is_empty())
        .unwrap_or(action_column);
    let mut min_last_length = usize::MAX;
    let mut is_first_column_text = true;
    let mut run = String::new();
    while table.advance()? {
        if let Some(cause) = table.describe_extra_cells() {
            check_header(&table)?;
            builder.skip_malformed_row("with too many cells", || cause);
            continue;
        }
        let first_cell = table.classify(0);
        let starts_with_text = matches!(first_cell, Cell::Text(_));
        if starts_with_text && !is_first_column_text && table.repeats_title() {
            builder.skip_row("of repeated titles", || {
                format!("row {}", table.row_number())
            });
            continue;
        }
        let classify = |column| {
            if column == 0 {
                first_cell
            } else {
                table.classify(column)
            }
        };
        if columns
            .clone()
            .all(|column| classify(column).value().is_none())
        {
            check_header(&table)?;
        }
        // A spreadsheet often names a run on its first row only.
        if let Some(column) = run_column
            && !table.cell(column).is_empty()
        {
            table.cell(column).clone_into(&mut run);
        }
        let label = table.cell(action_column);
        if is_missing_marker(label) {
            builder.skip_row("with no action", || {
                let content = if label.is_empty() {
                    "the cell is empty".to_owned()
                } else {
                    format!("{} is a missing value", names::quote_cell(label))
                };
                table.describe_cell(action_column, &content)
            });
            continue;
        }
        let last_cell = table.cell(last_column);
        if table.is_unterminated() && builder.steps() >= MIN_ROWS_FOR_LENGTH {
            let is_truncated = match table.classify(last_column) {
                Cell::Number(_) => last_cell.len() < min_last_length,
                _ => last_column == action_column && builder.is_truncated_label(label),
            };
            if is_truncated {
                builder.skip_row("that is truncated", || {
                    let cause = format!(
                        "the file ends after {} with no line end",
                        names::quote_cell(last_cell)
                    );
                    table.describe_cell(last_column, &cause)
                });
                continue;
            }
        }
        if !last_cell.is_empty() {
            min_last_length = min_last_length.min(last_cell.len());
        }
        if let Some(column) = run_column
            && table.cell(column).contains(char::REPLACEMENT_CHARACTER)
        {
            return Err(table.build_cell_error(column, &format!("the label {NOT_UTF_8}")));
        }
        is_first_column_text = starts_with_text;
        for column in columns.clone() {
            builder.set_cell(column, classify(column), || {
                table.describe_bad_number(column)
            });
        }
        let value = table.classify(action_column).value();
        builder
            .end_step(table.row_number(), &run, label, value)
            .map_err(|cause| table.build_cell_error(action_column, &cause))?;
    }
    builder.finish(action_column)
}

/// The column `action`; by default, and without one, the first `action_NAME`.
fn find_action_column(table: &Table<impl Read>, action: &str) -> Result<usize> {
    // In a file without a header, the cell `action:1` would be mistaken for an output's heading.
    let is_output = |(name, heading): (&String, &str)| {
        names::parse_output_name(name).is_some() && !heading.contains([':', '='])
    };
    match table
        .names()
        .iter()
        .zip(table.headings())
        .position(is_output)
    {
        Some(output) if action == ACTION && !table.has_column(ACTION) => Ok(output),
        _ => table.require(action),
    }
}

pub(super) fn check_header(table: &Table<impl Read>) -> Result<()> {
    if table.is_other_header() {
        let cause = format!(
            "row {} is a second header, with other columns or another order; give all parts of the log the same columns",
            table.row_number()
        );
        return Err(Error::content(table.origin(), cause));
    }
    Ok(())
}
