//! Finds a table's separator, header row and decimal mark from its first rows.

use std::cmp::Reverse;
use std::collections::HashSet;

use csv::{ReaderBuilder, StringRecord, Terminator};

use super::numbers::DecimalMark;
use super::{ACTION, names};

/// The maximum number of rows above the header.
pub(super) const MAX_TITLE_ROWS: usize = 1000;

pub(super) struct Layout {
    pub(super) separator: u8,
    pub(super) line_end: u8,
    /// The number of records above the header.
    pub(super) title_rows: usize,
    pub(super) mark: DecimalMark,
}

impl Layout {
    /// The header is the row of the `sample` that contains most of the `expected_names`.
    pub(super) fn detect(sample: &[u8], expected_names: &[&str]) -> Self {
        let uses_carriage_returns = sample.contains(&b'\r') && !sample.contains(&b'\n');
        let with_separator = |separator| Self {
            separator,
            line_end: if uses_carriage_returns { b'\r' } else { b'\n' },
            title_rows: 0,
            mark: DecimalMark::Point,
        };
        let mut layout = with_separator(b',');
        let mut best = None;
        for separator in *b",;\t|" {
            let rows = with_separator(separator).read_records(sample, MAX_TITLE_ROWS + 1);
            for (title_rows, row) in rows.iter().enumerate() {
                let header_score = (
                    score_header(row, &rows[title_rows + 1..], expected_names),
                    Reverse(title_rows),
                );
                if !is_blank(row) && best.is_none_or(|best| header_score > best) {
                    best = Some(header_score);
                    layout = Self {
                        title_rows,
                        ..with_separator(separator)
                    };
                }
            }
        }
        layout.title_rows = layout.find_first_header(sample, expected_names);
        layout.mark = layout.detect_decimal_mark(sample);
        layout
    }

    /// Of two concatenated logs, the second may have more columns. The first one's rows are not
    /// titles.
    fn find_first_header(&self, sample: &[u8], expected_names: &[&str]) -> usize {
        let rows = self.read_records(sample, self.title_rows + 1);
        let Some(best) = rows.get(self.title_rows) else {
            return self.title_rows;
        };
        let count_found = |row| score_header(row, &[], expected_names).0;
        let (found_count, headings) = (count_found(best), HashSet::<&str>::from_iter(best));
        let is_header = |row| {
            found_count > 0
                && count_found(row) == found_count
                && row.len() > 1
                && row.iter().all(|cell| headings.contains(cell))
        };
        rows.iter().position(is_header).unwrap_or(self.title_rows)
    }

    pub(super) fn configure_reader(&self) -> ReaderBuilder {
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(self.separator)
            // With one byte as the line end, the reader counts the lines of a Windows file
            // correctly.
            .terminator(Terminator::Any(self.line_end))
            .has_headers(false)
            .flexible(true);
        builder
    }

    fn read_records(&self, sample: &[u8], max_count: usize) -> Vec<StringRecord> {
        let reader = self.configure_reader().from_reader(sample);
        reader
            .into_records()
            .map_while(Result::ok)
            .take(max_count)
            .collect()
    }

    fn detect_decimal_mark(&self, sample: &[u8]) -> DecimalMark {
        let rows = self.read_records(sample, self.title_rows + 200);
        let inferred_marks: Vec<DecimalMark> = (rows.iter().skip(self.title_rows + 1).flatten())
            .filter_map(|cell| DecimalMark::infer_from_cell(trim_cell(cell)))
            .collect();
        let comma_count = inferred_marks
            .iter()
            .filter(|&&mark| mark == DecimalMark::Comma)
            .count();
        let is_implied_by_semicolons = inferred_marks.is_empty() && self.separator == b';';
        if 2 * comma_count > inferred_marks.len() || is_implied_by_semicolons {
            DecimalMark::Comma
        } else {
            DecimalMark::Point
        }
    }
}

/// A sort key for how likely `row` is the header of the rows `below` it.
fn score_header(
    row: &StringRecord,
    below: &[StringRecord],
    expected_names: &[&str],
) -> (usize, bool, usize, bool) {
    let is_number = |cell: &str| {
        DecimalMark::Point
            .parse_number::<f64>(trim_cell(cell))
            .is_some()
    };
    let headings: Vec<&str> = row.iter().filter(|cell| !is_number(cell)).collect();
    let names: Vec<String> = headings
        .iter()
        .map(|cell| names::derive_from_heading(trim_cell(cell)).to_lowercase())
        .collect();
    let found_count = expected_names
        .iter()
        .filter(|&&name| {
            names.contains(&name.to_lowercase())
                || name == ACTION
                    && names
                        .iter()
                        .any(|name| names::parse_output_name(name).is_some())
        })
        .count();
    let named_count = names.iter().filter(|name| !name.is_empty()).count();
    let next = below.iter().find(|row| !is_blank(row));
    let matches_next_row = next.is_some_and(|next| next.len() == row.len());
    (found_count, named_count > 1, named_count, matches_next_row)
}

/// A cell's text without spaces, and without the quotes that a leading space hid from the parser.
#[inline]
pub(super) fn trim_cell(cell: &str) -> &str {
    let is_unquoted_graphic = |byte: &u8| byte.is_ascii_graphic() && *byte != b'"';
    // Most cells need no trimming, and this check is much cheaper than one for Unicode spaces.
    if cell.as_bytes().first().is_some_and(is_unquoted_graphic)
        && cell.as_bytes().last().is_some_and(is_unquoted_graphic)
    {
        return cell;
    }
    let cell = cell.trim();
    match cell
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(inner) => inner.trim(),
        None => cell,
    }
}

pub(super) fn is_blank(row: &StringRecord) -> bool {
    row.as_slice().trim_start().is_empty()
}
