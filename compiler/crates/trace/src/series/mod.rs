//! Logs of signals over time, whose cells may be empty.
//!
//! ```
//! use treeforge_trace::series::{Field, SeriesReader};
//!
//! let saved = "Time (ms);Temp[°C]\n500;20,5\n1000;\n1500;21\n";
//! let reader = SeriesReader::new(saved.as_bytes(), "log.csv".as_ref(), &["temp"])?;
//! let field = Field { column: reader.require_column("temp")?, labels: &[] };
//! let time_column = reader.find_time_column(&[field.column]);
//! let series = reader.read_series(time_column, &[field])?;
//! assert_eq!(series.runs[0].times, [0.0, 500.0, 1000.0]);
//! assert_eq!(series.unit_seconds, Some(0.001));
//! assert!(series.runs[0].values[1].is_nan());
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod headings;
mod runs;
mod timestamp;

use std::io::Read;
use std::path::Path;

pub use headings::parse_time_unit;
use treeforge_policy::{Error, Result, format_suggestion};

use super::numbers::Cell;
use super::rows::{MIN_ROWS_FOR_LENGTH, check_header};
use super::source::Source;
use super::table::Table;
use super::{EPISODE, MAX_CELLS, RUN, SkippedRows, names};
use runs::RunCollector;
use timestamp::Timestamp;

/// A column to read.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// Its index in the file.
    pub column: usize,
    /// If not empty, each cell holds one of these names or its index, and reads as that index.
    pub labels: &'a [String],
}

/// The rows of one experiment, in the order of time.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// Each row's time since the first. Without a time column, it is the row's index.
    pub times: Vec<f64>,
    /// Each row's line number in the file.
    pub row_numbers: Vec<u64>,
    /// One value per field for each row, and NaN where the cell holds none.
    pub values: Vec<f64>,
}

/// The requested fields of a log.
#[derive(Clone, Debug)]
pub struct Series {
    /// The runs, in order of appearance. None is empty.
    pub runs: Vec<Run>,
    /// The unit of the times in seconds, if the heading or the cells state it.
    pub unit_seconds: Option<f64>,
    /// The rows that were not read, by reason.
    pub skipped_rows: Vec<SkippedRows>,
    /// For each field, the number of cells that hold text, and a description of the first.
    pub text_cells: Vec<Option<(usize, String)>>,
}

/// A CSV file whose header has been read.
pub struct SeriesReader<'a> {
    /// Positioned on the first row of data.
    table: Table<Box<dyn Read + 'a>>,
}

impl<'a> SeriesReader<'a> {
    /// Reads `source`, which errors call `origin`, up to the header, which holds some of the
    /// `expected_names`.
    pub fn new(source: impl Read + 'a, origin: &Path, expected_names: &[&str]) -> Result<Self> {
        let mut table = Table::open(Source::open(source, origin)?.text, origin, expected_names)?;
        if !table.advance()? {
            // A missing column names the cause if the file is not a table at all.
            if let Some(name) = expected_names.first() {
                table.require(name)?;
            }
            return Err(Error::content(origin, "the log has no rows of data"));
        }
        Ok(Self { table })
    }

    /// The heading of `column`, as the file spells it.
    pub fn get_heading(&self, column: usize) -> &str {
        self.table.headings()[column]
    }

    /// The column `name`, ignoring case, spaces, punctuation and a unit.
    pub fn find_column(&self, name: &str) -> Result<Option<usize>> {
        if self.table.has_column(name) {
            return self.table.require(name).map(Some);
        }
        match headings::match_loosely(name, &self.table.headings())[..] {
            [] => Ok(None),
            [column] => Ok(Some(column)),
            [first, second, ..] => {
                let [first, second] =
                    [first, second].map(|column| names::quote_cell(self.get_heading(column)));
                let cause = format!("the columns {first} and {second} both match `{name}`");
                Err(Error::content(self.table.origin(), cause))
            }
        }
    }

    /// As [`find_column`](Self::find_column), with an error if there is none.
    pub fn require_column(&self, name: &str) -> Result<usize> {
        (self.find_column(name)?).map_or_else(|| self.table.require(name), Ok)
    }

    /// The only column whose first cell is one of the `labels`.
    pub fn find_column_by_labels(&self, labels: &[String]) -> Option<usize> {
        let mut columns = (0..self.table.names().len())
            .filter(|&column| find_label(self.table.cell(column), labels).is_some());
        columns.next().filter(|_| columns.next().is_none())
    }

    /// The column that holds the time, other than the `used_columns`.
    pub fn find_time_column(&self, used_columns: &[usize]) -> Option<usize> {
        let headings = self.table.headings();
        let rank_column = |column: usize| {
            let is_timestamp = Timestamp::parse(self.table.cell(column)).is_some();
            let has_content = is_timestamp
                || !self.table.cell(column).contains(['/', '-'])
                || self.table.classify(column).value().is_some();
            (headings::rank_time_heading(headings[column], column == 0))
                .filter(|_| has_content)
                .or(is_timestamp.then_some(usize::MAX))
        };
        (0..headings.len())
            .filter(|column| !used_columns.contains(column))
            .filter_map(|column| Some((rank_column(column)?, column)))
            .min()
            .map(|(_, column)| column)
    }

    /// Reads the `fields` of every row. A run starts where the `run` column changes, and where the
    /// time returns to the start.
    pub fn read_series(
        mut self,
        time_column: Option<usize>,
        fields: &[Field<'_>],
    ) -> Result<Series> {
        let table = &mut self.table;
        let origin = table.origin().to_owned();
        let run_column = table.find_optional(RUN)?.or(table.find_optional(EPISODE)?);
        let last_column = (table.names().iter().rposition(|name| !name.is_empty())).unwrap_or(0);
        let mut collector = RunCollector::default();
        let (mut skipped_rows, mut text_cells) = (Vec::new(), vec![None; fields.len()]);
        let (mut row_count, mut min_last_length) = (0, usize::MAX);
        let mut values = Vec::with_capacity(fields.len());
        loop {
            let time = time_column.map_or(Ok(Timestamp::Number(row_count as f64)), |column| {
                parse_time(table, column)
            });
            let last_length = table.cell(last_column).len();
            let is_truncated = table.is_unterminated()
                && row_count >= MIN_ROWS_FOR_LENGTH
                && last_length < min_last_length;
            let is_text = |field: &Field<'_>| {
                let cell = table.cell(field.column);
                matches!(table.classify(field.column), Cell::Text(_) | Cell::Missing)
                    && find_label(cell, field.labels).is_none()
            };
            // A row of empty cells still takes a period, if there is no time column.
            let holds_text = || {
                fields.iter().all(is_text)
                    && time_column.is_none()
                    && matches!(table.classify(0), Cell::Text(_))
            };
            let time = match (table.describe_extra_cells(), time) {
                (Some(cause), _) => Err(("with too many cells", cause)),
                (_, Err(cause)) => Err(("with no time", cause)),
                _ if is_truncated => Err(("that is truncated", describe_row(table))),
                _ if holds_text() => Err(("of text", describe_row(table))),
                (_, Ok(time)) => Ok(time),
            };
            match time {
                Ok(time) => {
                    values.clear();
                    for (field, text_cells) in fields.iter().zip(&mut text_cells) {
                        values.push(parse_value(table, field, text_cells)?);
                    }
                    let label = run_column.map_or("", |column| table.cell(column));
                    (collector.push_row(label, table.row_number(), time, &values))
                        .map_err(|cause| Error::content(&origin, cause))?;
                    row_count += 1;
                    min_last_length = min_last_length.min(last_length);
                }
                Err((reason, cause)) => {
                    check_header(table)?;
                    SkippedRows::count_row(&mut skipped_rows, reason, || cause);
                }
            }
            if row_count * (fields.len() + 3) > MAX_CELLS {
                let cause = format!("the log has more than the limit of {MAX_CELLS} cells");
                return Err(Error::content(&origin, cause));
            }
            if !table.advance()? {
                break;
            }
        }
        check_skipped_rows(&skipped_rows, row_count)
            .map_err(|cause| Error::content(&origin, cause))?;
        let unit_seconds = match time_column {
            Some(_) if collector.has_clock_times() => Some(1.0),
            Some(column) => headings::find_time_unit(table.headings()[column]),
            None => None,
        };
        Ok(Series {
            runs: (collector.finish()).map_err(|cause| Error::content(&origin, cause))?,
            unit_seconds,
            skipped_rows,
            text_cells,
        })
    }
}

fn describe_row(table: &Table<impl Read>) -> String {
    format!("row {}", table.row_number())
}

fn check_skipped_rows(skipped_rows: &[SkippedRows], row_count: usize) -> Result<(), String> {
    let skipped_count: usize = skipped_rows.iter().map(|group| group.count).sum();
    let total_count = row_count + skipped_count;
    match skipped_rows.iter().max_by_key(|group| group.count) {
        Some(SkippedRows {
            reason,
            count,
            first,
        }) if skipped_count > SkippedRows::compute_limit(total_count) => Err(format!(
            "{first} (rows {reason}: {count} of {total_count}, too many to skip)"
        )),
        _ => Ok(()),
    }
}

fn find_label(cell: &str, labels: &[String]) -> Option<usize> {
    if labels.is_empty() || cell.is_empty() {
        return None;
    }
    names::find_matches(cell, labels).first().copied()
}

fn parse_time(table: &Table<impl Read>, column: usize) -> Result<Timestamp, String> {
    let cell = table.cell(column);
    match table.classify(column) {
        Cell::Number(time) => Ok(Timestamp::Number(time)),
        Cell::Text(_) => Timestamp::parse(cell).ok_or_else(|| {
            let cause = format!(
                "{} is not a time; expected a number, `12:30:05` or `2027-01-31 12:30:05`",
                names::quote_cell(cell)
            );
            table.describe_cell(column, &cause)
        }),
        _ => Err(table.describe_bad_number(column)),
    }
}

/// The value of `field` in the current row. A sensor's status word counts in `text_cells`.
fn parse_value(
    table: &Table<impl Read>,
    &Field { column, labels }: &Field<'_>,
    text_cells: &mut Option<(usize, String)>,
) -> Result<f64> {
    let text = table.cell(column);
    if let Some(index) = find_label(text, labels) {
        return Ok(index as f64);
    }
    let cell = table.classify(column);
    let is_index = |value: f64| value.fract() == 0.0 && (0.0..labels.len() as f64).contains(&value);
    match (cell, cell.value()) {
        (Cell::Missing, _) => Ok(f64::NAN),
        (_, Some(value)) if labels.is_empty() && (value as f32).is_infinite() => {
            table.parse_f32(column).map(f64::from)
        }
        (_, Some(value)) if labels.is_empty() || is_index(value) => Ok(value),
        _ if !labels.is_empty() => {
            let cause = format!(
                "{} is neither an action nor the index of one; {}",
                names::quote_cell(text),
                format_suggestion(text, labels)
            );
            Err(table.build_cell_error(column, &cause))
        }
        (Cell::Text(_), _) => {
            text_cells
                .get_or_insert_with(|| (0, table.describe_bad_number(column)))
                .0 += 1;
            Ok(f64::NAN)
        }
        _ => Err(Error::content(
            table.origin(),
            table.describe_bad_number(column),
        )),
    }
}
