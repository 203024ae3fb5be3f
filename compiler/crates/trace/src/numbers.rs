//! Numbers as spreadsheets write them.

use std::str::FromStr;

/// What loggers, spreadsheets and data frames write for a missing value, in any letter case.
const MISSING_MARKERS: [&str; 13] = [
    "", "?", "na", "n/a", "<na>", "nan", "-nan", "null", "#n/a", "#value!", "#div/0!", "#ref!",
    "#num!",
];
/// These are missing values among numbers, but could be the names of actions.
const MISSING_NUMBER_MARKERS: [&str; 5] = ["-", "--", "none", "unknown", "unavailable"];

/// What a cell holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    /// A finite number.
    Number(f64),
    Boolean(bool),
    /// Nothing, a marker for a missing value, or a number that is not finite.
    Missing,
    /// A number whose mark may be a decimal mark or a thousands separator.
    Ambiguous,
    /// A number with a unit or a currency symbol.
    WithUnit,
    Text(&'a str),
}

impl Cell<'_> {
    #[inline]
    pub(super) fn value(self) -> Option<f64> {
        match self {
            Self::Number(value) => Some(value),
            Self::Boolean(value) => Some(u8::from(value).into()),
            _ => None,
        }
    }
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    [
        ("true", true),
        ("false", false),
        ("on", true),
        ("off", false),
        ("yes", true),
        ("no", false),
    ]
    .into_iter()
    .find_map(|(word, value)| word.eq_ignore_ascii_case(text).then_some(value))
}

#[inline]
pub(super) fn is_missing_marker(text: &str) -> bool {
    (MISSING_MARKERS.iter()).any(|marker| marker.eq_ignore_ascii_case(text))
}

/// The character before a number's fraction, as inferred from a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// The mark that `cell` implies, if any: `1,234` and `1.234` imply none.
    pub(super) fn infer_from_cell(cell: &str) -> Option<Self> {
        let mark = match &cell[cell.rfind(['.', ','])?..][..1] {
            "." => Self::Point,
            _ => Self::Comma,
        };
        (!is_ambiguous(cell) && mark.parse_number::<f64>(cell).is_some()).then_some(mark)
    }

    /// The number in `cell`. The other mark is accepted too, where it cannot be a thousands
    /// separator.
    #[inline]
    pub(super) fn parse_number<T: FromStr>(self, cell: &str) -> Option<T> {
        let plain = match self {
            Self::Point => cell.parse().ok(),
            Self::Comma => parse_with_decimal_comma(cell),
        };
        plain.or_else(|| self.normalize_number(cell)?.parse().ok())
    }

    /// What `text` holds, in a file with this mark.
    #[inline]
    pub(super) fn classify(self, text: &str) -> Cell<'_> {
        if !text.as_bytes().iter().any(u8::is_ascii_digit) {
            return classify_word(text);
        }
        match self.parse_number::<f64>(text) {
            Some(value) if value.is_finite() => Cell::Number(value),
            Some(_) => Cell::Missing,
            None => classify_unreadable(text),
        }
    }

    fn normalize_number(self, cell: &str) -> Option<String> {
        if let Some(value) = parse_boolean(cell) {
            return Some(u8::from(value).to_string());
        }
        if !cell.ends_with(|last: char| last.is_ascii_digit() || matches!(last, '.' | ',')) {
            return None;
        }
        let other = if self == Self::Point { ',' } else { '.' };
        if cell.contains(other) && is_ambiguous(cell) {
            return None;
        }
        let cell = cell.replace('\u{2212}', "-");
        let (integer_part, fraction) = cell.rsplit_once(['.', ',']).unwrap_or((&cell, ""));
        let mut groups = integer_part.split(['.', ',', ' ', '\u{a0}', '\u{202f}', '\'']);
        let mut text = groups.next()?.to_owned();
        let last_mark = cell[integer_part.len()..].chars().next();
        for group in groups {
            if group.len() != 3 || last_mark.is_some_and(|mark| integer_part.contains(mark)) {
                return None;
            }
            text.push_str(group);
        }
        if last_mark.is_some() {
            text.extend([".", fraction]);
        }
        Some(text)
    }
}

/// Classifies a cell with no digit.
fn classify_word(text: &str) -> Cell<'_> {
    let is_marker = |marker: &&str| marker.eq_ignore_ascii_case(text);
    match parse_boolean(text) {
        Some(value) => Cell::Boolean(value),
        None if is_missing_marker(text)
            || MISSING_NUMBER_MARKERS.iter().any(is_marker)
            || text.parse::<f64>().is_ok() =>
        {
            Cell::Missing
        }
        None => Cell::Text(text),
    }
}

/// Classifies a cell that has a digit but is not a number.
fn classify_unreadable(text: &str) -> Cell<'_> {
    let is_numeral = |character: char| {
        character.is_ascii_digit() || "+-\u{2212}.,' \u{a0}\u{202f}".contains(character)
    };
    let unsigned = text.trim_start_matches(['$', '€', '£', '¥', '<', '>']);
    let (numeral, unit) =
        unsigned.split_at(unsigned.find(|c| !is_numeral(c)).unwrap_or(unsigned.len()));
    let numeral = numeral.trim();
    let is_grouped = numeral
        .trim_start_matches(['-', '+'])
        .split(['.', ',', ' ', '\u{a0}', '\u{202f}', '\''])
        .enumerate()
        .all(|(index, group)| {
            (if index == 0 { 1..=3 } else { 3..=3 }).contains(&group.len())
                && group.bytes().all(|byte| byte.is_ascii_digit())
        });
    // A digit in the rest, other than an exponent as in `m/s2`, makes it a date or an identifier.
    let is_unit = unit.len() <= 10
        && !unit.starts_with([':', '/'])
        && !unit
            .trim_end_matches(['2', '3'])
            .contains(|c: char| c.is_ascii_digit());
    if numeral.len() == text.len() {
        // Three dots are also an IPv4 address.
        if is_grouped && numeral.matches('.').count() != 3 {
            Cell::Ambiguous
        } else {
            Cell::Text(text)
        }
    } else if is_unit && (is_grouped || DecimalMark::Point.parse_number::<f64>(numeral).is_some()) {
        Cell::WithUnit
    } else {
        Cell::Text(text)
    }
}

/// Reads a short cell with no other mark than a decimal comma, without allocating.
#[inline]
fn parse_with_decimal_comma<T: FromStr>(cell: &str) -> Option<T> {
    let mut buffer = [0; 32];
    let swapped = buffer.get_mut(..cell.len())?;
    for (to, byte) in swapped.iter_mut().zip(cell.bytes()) {
        *to = match byte {
            b',' => b'.',
            b'.' => b',',
            other => other,
        };
    }
    str::from_utf8(swapped).ok()?.parse().ok()
}

/// Whether the one mark in `cell` could also be a thousands separator.
fn is_ambiguous(cell: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = cell.trim_start_matches(['-', '+', '\u{2212}']);
    unsigned
        .split_once(['.', ','])
        .is_some_and(|(integer_part, rest)| {
            (1..=3).contains(&integer_part.len())
                && rest.len() == 3
                && !integer_part.starts_with('0')
                && is_digits(integer_part)
                && is_digits(rest)
        })
}

#[cfg(test)]
mod tests {
    use super::Cell;
    use super::DecimalMark::{Comma, Point};

    #[test]
    fn unreadable_numbers_are_distinguished_from_text() {
        for (texts, expected) in [
            (&["", "N/A", "inf", "None"][..], Cell::Missing),
            (&["1,250", "1,234,567"], Cell::Ambiguous),
            (
                &["12 kg", "-3.5°C", "40%", "$12", "9.8 m/s2"],
                Cell::WithUnit,
            ),
            (&["ON", "yes"], Cell::Boolean(true)),
        ] {
            for text in texts {
                assert_eq!(Point.classify(text), expected, "{text}");
            }
        }
        for text in ["2031-04-05", "4.1.2031", "12:03", "1/2", "7f3a9c", "idle"] {
            assert_eq!(Point.classify(text), Cell::Text(text));
        }
    }

    #[test]
    fn unambiguous_numbers_parse_and_others_are_rejected() {
        for (cell, with_point, with_comma) in [
            ("0.125", Some(0.125), Some(0.125)),
            ("0,125", Some(0.125), Some(0.125)),
            ("1,250", None, Some(1.25)),
            ("1.250", Some(1.25), None),
            ("1,234.5", Some(1234.5), Some(1234.5)),
            ("1.234,5", Some(1234.5), Some(1234.5)),
            ("1 234,5", Some(1234.5), Some(1234.5)),
            ("\u{2212}2,5E-1", Some(-0.25), Some(-0.25)),
            ("TRUE", Some(1.0), Some(1.0)),
            ("1,234,567", None, None),
            ("4.1.2027", None, None),
            ("12 kg", None, None),
            ("", None, None),
        ] {
            assert_eq!(
                (Point.parse_number(cell), Comma.parse_number(cell)),
                (with_point, with_comma),
                "{cell}"
            );
        }
    }
}
