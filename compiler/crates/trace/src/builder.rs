//! Builds a trace from the cells that a reader parses.

use std::collections::HashMap;
use std::path::Path;

use treeforge_policy::{Error, MAX_ACTIONS, Result};

use super::labels::Labels;
use super::numbers::Cell;
use super::{Column, MAX_CELLS, MAX_COLUMNS, STEP, SkippedRows, Trace, names};

pub(super) struct Builder {
    trace: Trace,
    labels: Labels,
    run_numbers: HashMap<String, u32>,
    last_run: String,
    malformed_rows: Vec<SkippedRows>,
}

impl Builder {
    /// `position_unit` is what the positions of steps count: rows, or events.
    pub(super) fn new(origin: &Path, position_unit: &'static str) -> Self {
        Self {
            trace: Trace {
                origin: origin.to_owned(),
                columns: Vec::new(),
                action_column: 0,
                actions: Vec::new(),
                labels: Vec::new(),
                choices: Vec::new(),
                runs: Vec::new(),
                position_unit,
                positions: Vec::new(),
                skipped_rows: Vec::new(),
                unread_attributes: Vec::new(),
            },
            labels: Labels::default(),
            run_numbers: HashMap::new(),
            last_run: String::new(),
            malformed_rows: Vec::new(),
        }
    }

    pub(super) fn steps(&self) -> usize {
        self.trace.step_count()
    }

    pub(super) fn add_column(&mut self, heading: &str) -> Result<usize, String> {
        let columns = &mut self.trace.columns;
        if columns.len() == MAX_COLUMNS {
            return Err(format!("more than the limit of {MAX_COLUMNS} columns"));
        }
        columns.push(Column::new(heading));
        self.check_cell_count(self.steps())?;
        Ok(self.trace.columns.len() - 1)
    }

    pub(super) fn column_mut(&mut self, column: usize) -> &mut Column {
        &mut self.trace.columns[column]
    }

    /// Records an attribute of the file that does not become a column.
    pub(super) fn add_unread_attribute(&mut self, key: &str, reason: &'static str) {
        let known = &mut self.trace.unread_attributes;
        if known.len() < MAX_COLUMNS && !known.iter().any(|(other, _)| other == key) {
            known.push((key.to_owned(), reason));
        }
    }

    /// Sets a cell of the current step. `describe_error` describes one that holds no number.
    #[inline]
    pub(super) fn set_cell(
        &mut self,
        column: usize,
        cell: Cell<'_>,
        describe_error: impl Fn() -> String,
    ) {
        let step = self.steps();
        self.trace.columns[column].push(step, cell, describe_error);
    }

    /// Counts a row that is valid but records no decision. Up to half of the rows may be skipped
    /// so.
    pub(super) fn skip_row(&mut self, reason: &str, describe_row: impl FnOnce() -> String) {
        SkippedRows::count_row(&mut self.trace.skipped_rows, reason, describe_row);
    }

    /// Counts a row that cannot be read. Only a few rows may be malformed.
    pub(super) fn skip_malformed_row(
        &mut self,
        reason: &str,
        describe_row: impl FnOnce() -> String,
    ) {
        SkippedRows::count_row(&mut self.malformed_rows, reason, describe_row);
    }

    pub(super) fn is_truncated_label(&self, label: &str) -> bool {
        self.labels.is_truncated_label(label)
    }

    fn check_cell_count(&self, step_count: usize) -> Result<(), String> {
        if step_count * self.trace.columns.len() > MAX_CELLS {
            return Err(format!(
                "the trace has more than the limit of {MAX_CELLS} cells"
            ));
        }
        Ok(())
    }

    /// Ends the current step, whose action is written `label` and reads as `value`.
    pub(super) fn end_step(
        &mut self,
        position: u64,
        run: &str,
        label: &str,
        value: Option<f64>,
    ) -> Result<(), String> {
        self.check_cell_count(self.steps() + 1)?;
        self.trace.choices.push(self.labels.intern(label, value)?);
        self.trace
            .positions
            .push(position.try_into().unwrap_or(u32::MAX));
        let number = match self.trace.runs.last() {
            Some(&last) if run == self.last_run => last,
            _ => {
                run.clone_into(&mut self.last_run);
                let next = self.run_numbers.len() as u32;
                *self.run_numbers.entry(run.to_owned()).or_insert(next)
            }
        };
        self.trace.runs.push(number);
        Ok(())
    }

    fn check_skipped_rows(&self) -> Result<(), String> {
        let count_rows =
            |groups: &[SkippedRows]| groups.iter().map(|group| group.count).sum::<usize>();
        let (malformed, skipped) = (&self.malformed_rows, &self.trace.skipped_rows);
        let row_count = self.steps() + count_rows(malformed) + count_rows(skipped);
        for (groups, limit) in [
            (malformed, SkippedRows::compute_limit(row_count)),
            (skipped, row_count / 2),
        ] {
            if count_rows(groups) > limit
                && let Some(SkippedRows {
                    reason,
                    count,
                    first,
                }) = groups.iter().max_by_key(|group| group.count)
            {
                return Err(format!(
                    "{first} (rows {reason}: {count} of {row_count}, too many to skip)"
                ));
            }
        }
        if self.steps() == 0 {
            return Err("the trace has no steps".to_owned());
        }
        Ok(())
    }

    pub(super) fn finish(self, action_column: usize) -> Result<Trace> {
        (self.check_skipped_rows()).map_err(|cause| Error::content(&self.trace.origin, cause))?;
        let mut trace = Trace {
            action_column,
            ..self.trace
        };
        trace.skipped_rows.extend(self.malformed_rows);
        let step_count = trace.step_count();
        let names = names::name_columns(&trace.headings());
        for (column, name) in trace.columns.iter_mut().zip(names) {
            column.name = name;
            column.finish(step_count);
        }
        if self.labels.is_over_limit() {
            if let Some(fault) = trace.columns[action_column].first_error()
                && !trace.is_numeric(action_column)
            {
                let cause = format!(
                    "more than the limit of {MAX_ACTIONS} actions, and they are not numbers: {fault}"
                );
                return Err(Error::content(&trace.origin, cause));
            }
            trace.choices.fill(0);
        } else {
            (trace.actions, trace.labels) = self.labels.finish();
        }
        if self.run_numbers.len() == 1 {
            find_runs_by_step(&mut trace);
        }
        Ok(trace)
    }
}

/// If no column names the runs, one begins whenever `step` decreases.
fn find_runs_by_step(trace: &mut Trace) {
    let Ok(column) = trace.find_column(STEP) else {
        return;
    };
    let steps = trace.columns[column].values_with_gaps();
    for (index, pair) in steps.windows(2).enumerate() {
        trace.runs[index + 1] = trace.runs[index] + u32::from(pair[1] < pair[0]);
    }
}
