//! How the columns, rows and labels of a log were used.

use std::fmt;

use treeforge_policy::{Leaf, Policy, Tree};
use treeforge_trace::{SkippedRows, Trace, names};

use super::selection::OmittedColumn;

/// The parts of a log that [`distill`](super::distill) used, and those that it omitted.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct LogReport {
    /// The columns that the tree may read, in the order of its inputs.
    pub inputs: Vec<String>,
    /// The columns that hold the action, or the outputs.
    pub decision_columns: Vec<String>,
    /// Every other column.
    pub omitted_columns: Vec<OmittedColumn>,
    /// The number of rows used.
    pub rows: usize,
    /// The other rows.
    pub skipped_rows: Vec<SkippedRows>,
    /// The spellings of each action that the log writes in several ways.
    pub merged_labels: Vec<Vec<String>>,
    /// The logged actions that no leaf of the chosen tree gives.
    pub unreachable_actions: Vec<String>,
}

/// The actions of `trace` that no leaf of `policy` gives. `indices` holds each one's index in the
/// policy, unless it occurs only on skipped rows.
pub(super) fn list_unreachable_actions(
    trace: &Trace,
    policy: &Policy,
    indices: &[Option<u32>],
) -> Vec<String> {
    let has_leaf = |index: u32| {
        policy
            .tree
            .nodes()
            .any(|node| *node == Tree::Leaf(Leaf::Action(index as usize)))
    };
    std::iter::zip(trace.actions(), indices)
        .filter(|(_, index)| !index.is_some_and(has_leaf))
        .map(|(name, _)| name.clone())
        .collect()
}

/// One fact per line.
impl fmt::Display for LogReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "Inputs: {}", self.inputs.join(", "))?;
        writeln!(formatter, "Decisions: {}", self.decision_columns.join(", "))?;
        for OmittedColumn { column, reason } in &self.omitted_columns {
            writeln!(formatter, "Left out `{column}`: {reason}")?;
        }
        writeln!(formatter, "Rows used: {}", self.rows)?;
        for group in &self.skipped_rows {
            writeln!(formatter, "  {group}")?;
        }
        for spellings in &self.merged_labels {
            let quoted: Vec<String> = spellings
                .iter()
                .map(|text| names::quote_cell(text))
                .collect();
            writeln!(formatter, "Read as one action: {}", quoted.join(", "))?;
        }
        if !self.unreachable_actions.is_empty() {
            writeln!(
                formatter,
                "Logged, but in no leaf of the saved tree: {}",
                self.unreachable_actions.join(", ")
            )?;
        }
        Ok(())
    }
}
