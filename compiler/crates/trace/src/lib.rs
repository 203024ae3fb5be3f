//! Recorded decisions: CSV and XES.
//!
//! ```
//! use treeforge_trace::Trace;
//!
//! let saved = "Night shift\r\nAction;Level\r\nOpen;0,75\r\nSHUT;0,25\r\nopen;0,8\r\n";
//! let trace = Trace::from_csv(saved.as_bytes(), "tank.csv".as_ref())?;
//! assert_eq!(trace.actions(), ["Open", "SHUT"]);
//! assert_eq!(trace.action_indices(), [0, 1, 0]);
//! assert_eq!(trace.get_numbers(trace.find_column("level")?)?, [0.75, 0.25, 0.8]);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod builder;
mod column;
mod decide;
mod diagnosis;
mod labels;
mod layout;
#[doc(hidden)]
pub mod names;
mod numbers;
mod rows;
mod run_states;
pub mod series;
mod skipped;
mod source;
mod table;
mod visits;
mod write;
mod xes;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use column::Column;
pub use decide::Decisions;
pub use labels::Label;
pub use skipped::SkippedRows;
pub use visits::count_visits;
pub use write::Writer;

use source::Source;
use table::Table;
use treeforge_policy::{Error, Result, format_suggestion};

/// The maximum number of columns in a trace.
const MAX_COLUMNS: usize = 4096;
/// The maximum number of cells in a trace that is held in memory.
const MAX_CELLS: usize = 200_000_000;
/// The maximum length of one CSV row or XML tag, in bytes.
const MAX_ROW_BYTES: u64 = 1 << 20;

/// The column that holds the decision.
pub const ACTION: &str = "action";
/// The column that holds a step's episode.
pub const RUN: &str = "run";
/// Another name for [`RUN`].
const EPISODE: &str = "episode";
/// The column that counts the steps of a run.
pub const STEP: &str = "step";

/// The steps of a log: the observations before each decision, and the decision.
#[derive(Clone, Debug)]
pub struct Trace {
    origin: PathBuf,
    columns: Vec<Column>,
    action_column: usize,
    actions: Vec<String>,
    labels: Vec<Label>,
    choices: Vec<u32>,
    runs: Vec<u32>,
    /// What the `positions` count: rows, or events.
    position_unit: &'static str,
    positions: Vec<u32>,
    skipped_rows: Vec<SkippedRows>,
    unread_attributes: Vec<(String, &'static str)>,
}

impl Trace {
    /// Reads a CSV or XES file, whichever its content is, and gzip of either.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with_action(path, ACTION)
    }

    /// The same, for a log whose decisions are in the column `action`.
    pub fn load_with_action(path: impl AsRef<Path>, action: &str) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(Error::io(path))?;
        let Source { text, is_xml } = Source::open(file, path)?;
        if is_xml {
            xes::read_trace(text, path, Some(action))
        } else {
            rows::read_trace(Table::open(text, path, &[action, RUN, STEP])?, action)
        }
    }

    /// Reads CSV from any source, which errors call `origin`.
    pub fn from_csv(source: impl Read, origin: &Path) -> Result<Self> {
        let text = Source::open(source, origin)?.text;
        rows::read_trace(Table::open(text, origin, &[ACTION, RUN, STEP])?, ACTION)
    }

    /// The file that it came from.
    pub fn origin(&self) -> &Path {
        &self.origin
    }

    /// The number of decisions: at least one.
    pub fn step_count(&self) -> usize {
        self.choices.len()
    }

    /// The distinct actions, in order of appearance. Empty when the decisions are numbers with
    /// more values than a policy has actions.
    pub fn actions(&self) -> &[String] {
        &self.actions
    }

    /// How the log writes each of the [`Self::actions`].
    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// The rows of the file that are not steps, by reason.
    pub fn skipped_rows(&self) -> &[SkippedRows] {
        &self.skipped_rows
    }

    /// The key of each XES attribute that is not a column, and the reason.
    pub fn unread_attributes(&self) -> &[(String, &'static str)] {
        &self.unread_attributes
    }

    /// The position of `step` in the file, as in `row 12`.
    pub fn describe_position(&self, step: usize) -> String {
        format!("{} {}", self.position_unit, self.positions[step])
    }

    /// Each step's index into [`Self::actions`].
    pub fn action_indices(&self) -> &[u32] {
        &self.choices
    }

    /// Each step's run, numbered from 0 in order of appearance.
    pub fn runs(&self) -> &[u32] {
        &self.runs
    }

    /// Every column, text and decisions included.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The index of the column that holds the decisions.
    pub fn action_column(&self) -> usize {
        self.action_column
    }

    fn headings(&self) -> Vec<&str> {
        self.columns.iter().map(Column::heading).collect()
    }

    fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(Column::name).collect()
    }

    /// The index of the column with this `name` or heading, in any letter case.
    pub fn find_column(&self, name: &str) -> Result<usize> {
        names::require_column(name, &self.column_names(), &self.headings())
            .map_err(|cause| Error::content(&self.origin, cause))
    }

    /// Whether `name` matches at least one column.
    pub fn has_column(&self, name: &str) -> bool {
        !names::match_columns(name, &self.column_names(), &self.headings()).is_empty()
    }

    /// The values of a column, or an error that names its first cell that is not a number.
    pub fn get_numbers(&self, column: usize) -> Result<&[f64]> {
        let column = &self.columns[column];
        match column.first_error() {
            None => Ok(column.values_with_gaps()),
            Some(fault) => Err(Error::content(&self.origin, fault)),
        }
    }

    /// Whether most cells of a column are numbers, so that any other cell is an error.
    pub fn is_numeric(&self, column: usize) -> bool {
        2 * self.columns[column].number_count() > self.step_count()
    }

    /// The columns that describe the state: meant as numbers, and neither the decision, `run` nor
    /// `step`.
    pub fn measurement_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&index| {
            let column = &self.columns[index];
            index != self.action_column
                && column.is_quantity()
                && !column.is_declared_text()
                && !column.name.is_empty()
                && !is_counter(&column.name)
        })
    }

    /// The index of the action `name`, in any letter case, or why there is none.
    pub fn find_action(&self, name: &str) -> Result<usize, String> {
        names::find_matches(name, &self.actions)
            .first()
            .copied()
            .ok_or_else(|| {
                let origin = self.origin.display();
                format!(
                    "the action `{name}` never occurs in {origin}; {}",
                    format_suggestion(name, &self.actions)
                )
            })
    }
}

/// Whether a column of this name only gives a step's position in the log.
pub fn is_counter(name: &str) -> bool {
    [RUN, STEP, EPISODE]
        .iter()
        .any(|counter| counter.eq_ignore_ascii_case(name))
}
