//! Counts the rows of a log that are not used.

use std::fmt;

/// The rows that were skipped for one reason.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct SkippedRows {
    /// What these rows have in common.
    pub reason: String,
    /// The number of rows.
    pub count: usize,
    /// The position of the first one, and what is wrong with it.
    pub first: String,
}

impl SkippedRows {
    /// Counts one row in the entry of `groups` for `reason`.
    pub fn count_row(groups: &mut Vec<Self>, reason: &str, describe_row: impl FnOnce() -> String) {
        match groups.iter_mut().find(|group| group.reason == reason) {
            Some(group) => group.count += 1,
            None => groups.push(Self {
                reason: reason.to_owned(),
                count: 1,
                first: describe_row(),
            }),
        }
    }

    /// The maximum number of `row_count` rows that may be defective: a tenth, or in a short log up
    /// to three.
    pub fn compute_limit(row_count: usize) -> usize {
        (row_count / 10).max((row_count / 5).min(3))
    }
}

impl fmt::Display for SkippedRows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            reason,
            count,
            first,
        } = self;
        match count {
            1 => write!(formatter, "skipped 1 row {reason} ({first})"),
            _ => write!(formatter, "skipped {count} rows {reason} (first: {first})"),
        }
    }
}
