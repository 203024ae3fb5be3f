//! A table of results, as Markdown and as JSON.

use std::fmt::{self, Display, Formatter};
use std::iter::once;

use serde_json::{Map, Value, json};
use tabled::builder::Builder;
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Style};

/// Figures from a paper and from this program, side by side.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    /// What it shows.
    pub title: String,
    /// The names of the columns.
    pub columns: Vec<String>,
    /// The source of each row, and one cell per column.
    pub rows: Vec<(Source, Vec<Cell>)>,
    /// How it was measured, and where it disagrees with the paper.
    pub notes: Vec<String>,
}

/// Where a row comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A paper reports it.
    Published,
    /// This program has just measured it.
    Computed,
}

/// One entry of a table.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// Words.
    Text(String),
    /// A number, and the decimals that are shown.
    Number(f64, usize),
    /// Nothing to show.
    Empty,
}

impl Cell {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub(super) fn score(value: impl Into<Option<f64>>) -> Self {
        value
            .into()
            .map_or(Self::Empty, |value| Self::Number(value, 2))
    }

    pub(super) fn complexity(value: impl Into<Option<f64>>) -> Self {
        value
            .into()
            .map_or(Self::Empty, |value| Self::Number(value, 1))
    }

    pub(super) fn count(count: impl Into<Option<usize>>) -> Self {
        count
            .into()
            .map_or(Self::Empty, |count| Self::Number(count as f64, 0))
    }
}

impl Source {
    fn name(self) -> &'static str {
        match self {
            Self::Published => "published",
            Self::Computed => "computed",
        }
    }
}

impl Table {
    pub(super) fn new<S: ToString>(
        title: impl Into<String>,
        columns: impl IntoIterator<Item = S>,
    ) -> Self {
        Self {
            title: title.into(),
            columns: columns.into_iter().map(|name| name.to_string()).collect(),
            rows: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Adds a row, which is empty past its last cell.
    pub(super) fn push(&mut self, source: Source, cells: impl IntoIterator<Item = Cell>) {
        let mut cells = Vec::from_iter(cells);
        cells.resize(self.columns.len(), Cell::Empty);
        self.rows.push((source, cells));
    }

    /// The table with each row as an object, whose keys are `source` and the columns' names.
    pub fn json(&self) -> Value {
        let value = |cell: &Cell| match *cell {
            Cell::Text(ref text) => json!(text),
            Cell::Number(count, 0) => json!(count as i64),
            Cell::Number(number, _) => json!(number),
            Cell::Empty => Value::Null,
        };
        let row = |(source, cells): &(Source, Vec<Cell>)| -> Map<_, _> {
            let cells = self.columns.iter().cloned().zip(cells.iter().map(value));
            [("source".into(), json!(source.name()))]
                .into_iter()
                .chain(cells)
                .collect()
        };
        let rows: Vec<_> = self.rows.iter().map(row).collect();
        json!({ "title": self.title, "rows": rows, "notes": self.notes })
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Number(number, decimals) => write!(f, "{number:.decimals$}"),
            Self::Empty => Ok(()),
        }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut builder = Builder::new();
        builder.push_record(once("source").chain(self.columns.iter().map(String::as_str)));
        for (source, cells) in &self.rows {
            builder.push_record(
                once(source.name().to_owned()).chain(cells.iter().map(Cell::to_string)),
            );
        }
        let mut table = builder.build();
        table
            .with(Style::markdown())
            .modify(Columns::new(2..), Alignment::right());
        writeln!(f, "## {}\n\n{table}", self.title)?;
        self.notes
            .iter()
            .try_for_each(|note| write!(f, "\n{note}\n"))
    }
}
