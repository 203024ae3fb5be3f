//! Keeps a stateful policy's state for each run of a CSV file, whose rows may be interleaved.

use std::collections::HashMap;
use std::io::Read;
use std::mem;

use treeforge_policy::{Controller, Result, State};

use super::source::NOT_UTF_8;
use super::table::Table;
use super::{EPISODE, RUN, STEP};

/// The `step` of a run's latest row, and whether it was below that of the row before.
#[derive(Clone, Copy, Default)]
struct Position {
    step: Option<f64>,
    has_decreased: bool,
}

pub(super) struct RunStates {
    run_column: Option<usize>,
    step_column: Option<usize>,
    /// The label and the position of the latest row's run.
    label: String,
    position: Position,
    other_runs: HashMap<String, (State, Position)>,
}

impl RunStates {
    /// A column among `input_columns`, such as a flag called `run`, does not mark runs.
    pub(super) fn new(table: &Table<impl Read>, input_columns: &[usize]) -> Result<Self> {
        let find_marker = |name| -> Result<Option<usize>> {
            let column = table.find_optional(name)?;
            Ok(column.filter(|column| !input_columns.contains(column)))
        };
        Ok(Self {
            run_column: find_marker(RUN)?.or(find_marker(EPISODE)?),
            step_column: find_marker(STEP)?,
            label: String::new(),
            position: Position::default(),
            other_runs: HashMap::new(),
        })
    }

    /// Replaces `state`, which is that of the previous row's run, with that of the current row's.
    pub(super) fn select_state(
        &mut self,
        table: &Table<impl Read>,
        controller: &Controller<'_>,
        state: &mut State,
    ) -> Result<()> {
        // A spreadsheet often names a run on its first row only.
        if let Some(column) = self.run_column
            && let label = table.cell(column)
            && !label.is_empty()
            && label != self.label
        {
            if label.contains(char::REPLACEMENT_CHARACTER) {
                return Err(table.build_cell_error(column, &format!("the label {NOT_UTF_8}")));
            }
            let (next_state, next_position) = (self.other_runs.remove(label))
                .unwrap_or_else(|| (controller.reset(), Position::default()));
            self.other_runs.insert(
                mem::replace(&mut self.label, label.to_owned()),
                (
                    mem::replace(state, next_state),
                    mem::replace(&mut self.position, next_position),
                ),
            );
        }
        if let Some(column) = self.step_column
            && let Some(step) = table.classify(column).value()
        {
            let has_decreased = self.position.step.is_some_and(|previous| step < previous);
            if has_decreased && self.position.has_decreased {
                let cause = "the step decreases for the second row in succession; the policy has \
                             state, so sort each run's rows oldest first";
                return Err(table.build_cell_error(column, cause));
            }
            if has_decreased {
                *state = controller.reset();
            }
            self.position = Position {
                step: Some(step),
                has_decreased,
            };
        }
        Ok(())
    }
}
