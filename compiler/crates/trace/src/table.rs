//! A CSV file, one row at a time.

use std::collections::HashSet;
use std::io::{Chain, Cursor, Read, Take};
use std::path::{Path, PathBuf};

use csv::StringRecord;
use treeforge_policy::{Error, Result};

use super::diagnosis::diagnose_layout;
use super::layout::{Layout, MAX_TITLE_ROWS, is_blank, trim_cell};
use super::numbers::Cell;
use super::source::NOT_UTF_8;
use super::{MAX_COLUMNS, MAX_ROW_BYTES, names};

const BUFFER_BYTES: usize = 1 << 16;

/// The sample that the layout was read from, the rest, and a line end in case the last is missing.
type Source<R> = Take<Chain<Chain<Cursor<Vec<u8>>, R>, Cursor<[u8; 1]>>>;

pub(super) struct Table<R> {
    origin: PathBuf,
    reader: csv::Reader<Source<R>>,
    layout: Layout,
    /// The first cell of each row above the header.
    titles: Vec<String>,
    header: StringRecord,
    names: Vec<String>,
    /// Why a column may be missing, if the file has a layout that is not supported.
    diagnosis: Option<&'static str>,
    row: StringRecord,
    /// The number of rows with only separators between rows of data.
    empty_row_count: usize,
    repeated_header_count: u64,
}

impl<R: Read> Table<R> {
    /// Reads `text` up to its header, which holds some of the `expected_names`.
    pub(super) fn open(mut text: R, origin: &Path, expected_names: &[&str]) -> Result<Self> {
        let mut sample = Vec::new();
        (text
            .by_ref()
            .take(BUFFER_BYTES as u64)
            .read_to_end(&mut sample))
        .map_err(Error::io(origin))?;
        if sample.starts_with(b"PK\x03\x04") {
            return Err(Error::content(
                origin,
                "this is a workbook or an archive; save the sheet as CSV",
            ));
        }
        let layout = Layout::detect(&sample, expected_names);
        let source = Cursor::new(sample.clone())
            .chain(text)
            .chain(Cursor::new([layout.line_end]));
        let mut table = Self {
            origin: origin.to_owned(),
            reader: layout
                .configure_reader()
                .buffer_capacity(BUFFER_BYTES)
                .from_reader(source.take(0)),
            layout,
            titles: Vec::new(),
            header: StringRecord::new(),
            names: Vec::new(),
            diagnosis: None,
            row: StringRecord::new(),
            empty_row_count: 0,
            repeated_header_count: 0,
        };
        table.read_record()?;
        for _ in 0..table.layout.title_rows {
            if !is_blank(&table.row) {
                table.titles.push(table.cell(0).to_owned());
            }
            table.read_record()?;
        }
        if is_blank(&table.row) {
            return Err(Error::content(
                origin,
                "the file is empty; expected a row of column names",
            ));
        }
        if table.row.len() > MAX_COLUMNS {
            let cause = format!("more than the limit of {MAX_COLUMNS} columns");
            return Err(Error::content(origin, cause));
        }
        table.header = table.row.clone();
        table.names = names::name_columns(&table.headings());
        table.diagnosis = diagnose_layout(&sample, &table.headings());
        Ok(table)
    }

    pub(super) fn origin(&self) -> &Path {
        &self.origin
    }

    pub(super) fn names(&self) -> &[String] {
        &self.names
    }

    pub(super) fn headings(&self) -> Vec<&str> {
        self.header.iter().map(trim_cell).collect()
    }

    pub(super) fn empty_row_count(&self) -> usize {
        self.empty_row_count
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        !names::match_columns(name, &self.names, &self.headings()).is_empty()
    }

    pub(super) fn require(&self, name: &str) -> Result<usize> {
        names::require_column(name, &self.names, &self.headings()).or_else(|cause| {
            let cause = match self.diagnosis {
                _ if self.has_column(name) => cause,
                Some(diagnosis) => format!("there is no column `{name}`: {diagnosis}"),
                None => {
                    self.check_heading_encoding()?;
                    if self.names.len() > 2 {
                        cause
                    } else {
                        format!("{cause} (the header must follow at most {MAX_TITLE_ROWS} rows, within the first {} KiB)", BUFFER_BYTES >> 10)
                    }
                }
            };
            Err(Error::content(&self.origin, cause))
        })
    }

    pub(super) fn find_optional(&self, name: &str) -> Result<Option<usize>> {
        self.has_column(name)
            .then(|| self.require(name))
            .transpose()
    }

    /// Rejects a heading whose name lost characters in decoding. Its unit does not matter.
    pub(super) fn check_heading_encoding(&self) -> Result<()> {
        let is_corrupt = |heading: &&str| {
            names::split_unit(heading)
                .0
                .contains(char::REPLACEMENT_CHARACTER)
        };
        match self.headings().into_iter().find(is_corrupt) {
            Some(heading) => Err(Error::content(
                &self.origin,
                format!("the heading {} {NOT_UTF_8}", names::quote_cell(heading)),
            )),
            None => Ok(()),
        }
    }

    fn read_record(&mut self) -> Result<bool> {
        let first_line = self.reader.position().line();
        self.reader
            .get_mut()
            .set_limit(MAX_ROW_BYTES + BUFFER_BYTES as u64);
        let has_record = (self.reader.read_record(&mut self.row))
            .map_err(|cause| Error::content(&self.origin, cause))?;
        let cause = if self.reader.get_ref().limit() == 0 {
            format!(
                "is longer than the limit of {} MiB; is a quote left open?",
                MAX_ROW_BYTES >> 20
            )
        } else if has_record && self.reader.is_done() || self.has_quoted_final_line_end() {
            "opens a quote that is never closed".to_owned()
        } else if (self.reader.position().line() > first_line + 1 || self.layout.line_end != b'\n')
            && self.has_quoted_rows()
        {
            format!(
                "opens a quote that hides the rows up to row {}; remove it, or write it as `\"\"` inside a quoted cell",
                self.row_number()
            )
        } else {
            return Ok(has_record);
        };
        Err(Error::content(
            &self.origin,
            format!("row {first_line} {cause}"),
        ))
    }

    /// Whether the current row is the last one, and the file gave it no line end.
    pub(super) fn is_unterminated(&self) -> bool {
        self.reader.get_ref().get_ref().get_ref().1.position() == 1
    }

    /// The line end that is appended to the source becomes part of a cell only inside a quote.
    fn has_quoted_final_line_end(&self) -> bool {
        self.is_unterminated()
            && self.row.as_slice().as_bytes().last() == Some(&self.layout.line_end)
    }

    /// Whether a cell of several lines has the separators of a complete row, and a number
    /// between them. Two stray quotes give such a cell; a note of several lines does not.
    fn has_quoted_rows(&self) -> bool {
        let (line_end, separator) = (
            char::from(self.layout.line_end),
            char::from(self.layout.separator),
        );
        !self.names.is_empty()
            && self.row.iter().any(|cell| {
                cell.contains(line_end)
                    && cell.split(separator).count() >= self.names.len()
                    && (cell.split([separator, line_end])).any(|part| {
                        matches!(self.layout.mark.classify(part.trim()), Cell::Number(_))
                    })
            })
    }

    /// Moves to the next row of data, if there is one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let mut empty_row_count = 0;
        while self.read_record()? {
            let is_comment =
                self.row.len() < self.names.len() && self.row.as_slice().starts_with('#');
            if is_blank(&self.row) {
                empty_row_count += usize::from(self.row.len() > 1);
            } else if self.row.as_slice() == self.header.as_slice() {
                // Concatenated logs repeat their header.
                self.repeated_header_count += 1;
            } else if !is_comment {
                self.empty_row_count += empty_row_count;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The same, in a table where every row must be complete. With a single column, an empty line
    /// before a value is how a missing value is saved, so it is an error.
    #[inline]
    pub(super) fn advance_strictly(&mut self) -> Result<bool> {
        let (previous_row, previous_count) = (self.row_number(), self.repeated_header_count);
        let has_record = self.advance()?;
        let cause = if !has_record {
            None
        } else if self.names.len() == 1
            && self.row_number() - previous_row > 1 + self.repeated_header_count - previous_count
        {
            Some(format!(
                "row {}, column `{}`: the row holds no value; expected a number",
                previous_row + 1,
                self.names[0]
            ))
        } else {
            self.describe_extra_cells()
        };
        cause.map_or(Ok(has_record), |cause| {
            Err(Error::content(&self.origin, cause))
        })
    }

    /// What is wrong with a row that has more cells than the header.
    #[inline]
    pub(super) fn describe_extra_cells(&self) -> Option<String> {
        let (cell_count, column_count) = (self.row.len(), self.names.len());
        (column_count..cell_count).any(|extra| !self.cell(extra).is_empty()).then(|| {
            let row_names = if cell_count == column_count + 1 {
                "if each row starts with a row name, as R writes it, add a heading for that column; otherwise, "
            } else {
                ""
            };
            format!(
                "row {} has {cell_count} cells, but the header has {column_count}; {row_names}is a decimal comma or a separator unquoted?",
                self.row_number()
            )
        })
    }

    /// Whether the row starts like one of the rows above the header.
    pub(super) fn repeats_title(&self) -> bool {
        self.titles.iter().any(|title| title == self.cell(0))
    }

    /// Whether the row is a header too, with other columns or another order than the first.
    pub(super) fn is_other_header(&self) -> bool {
        let [cells, headings] = [&self.row, &self.header].map(|record| {
            Vec::from_iter(record.iter().map(trim_cell).filter(|cell| !cell.is_empty()))
        });
        let known: HashSet<&&str> = headings.iter().collect();
        cells != headings && cells.iter().filter(|cell| known.contains(cell)).count() > 1
    }

    #[inline]
    pub(super) fn cell(&self, column: usize) -> &str {
        trim_cell(self.row.get(column).unwrap_or_default())
    }

    #[inline]
    pub(super) fn classify(&self, column: usize) -> Cell<'_> {
        self.layout.mark.classify(self.cell(column))
    }

    /// The nearest `f32`, read in one rounding. NaN and infinity count only when spelt out.
    #[inline]
    pub(super) fn parse_f32(&self, column: usize) -> Result<f32> {
        let cell = self.cell(column);
        match self.layout.mark.parse_number::<f32>(cell) {
            Some(value)
                if value.is_infinite() && cell.ends_with(|last: char| last.is_ascii_digit()) =>
            {
                Err(self.build_cell_error(
                    column,
                    &format!("{} is too large for an f32", names::quote_cell(cell)),
                ))
            }
            Some(value) => Ok(value),
            None => Err(Error::content(
                &self.origin,
                self.describe_bad_number(column),
            )),
        }
    }

    /// The position of a cell, and why it is not a number.
    pub(super) fn describe_bad_number(&self, column: usize) -> String {
        let cell = names::quote_cell(self.cell(column));
        let cause = match self.classify(column) {
            _ if self.cell(column).is_empty() => "the cell is empty; expected a number".to_owned(),
            Cell::Ambiguous => format!(
                "{cell} may have a decimal mark or a thousands separator; save the file with commas between cells, decimal points and no grouping"
            ),
            Cell::WithUnit => format!(
                "{cell} has a unit or a symbol beside its number; move it into the header, as in `speed (m/s)`"
            ),
            _ => format!("{cell} is not a finite number"),
        };
        let follows_header = self.reader.position().record() == self.layout.title_rows as u64 + 2;
        let is_text = |column| matches!(self.classify(column), Cell::Text(_) | Cell::Missing);
        let hint = if follows_header && (0..self.row.len()).all(is_text) {
            "; if this row holds units, delete it, or move them into the header as in `speed (m/s)`"
        } else {
            ""
        };
        self.describe_cell(column, &format!("{cause}{hint}"))
    }

    pub(super) fn build_cell_error(&self, column: usize, cause: &str) -> Error {
        Error::content(&self.origin, self.describe_cell(column, cause))
    }

    pub(super) fn describe_cell(&self, column: usize, cause: &str) -> String {
        format!(
            "row {}, column `{}`: {cause}",
            self.row_number(),
            self.names[column]
        )
    }

    /// The line number, from 1.
    pub(super) fn row_number(&self) -> u64 {
        let after = self.reader.position();
        after.record().max(after.line() - 1)
    }
}
