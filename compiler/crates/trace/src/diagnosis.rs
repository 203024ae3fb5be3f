//! Names the layouts that are not supported, for the message about a missing column.

use super::layout::trim_cell;
use super::numbers::DecimalMark;

/// The headings of the signal and value columns in exports with one row per reading.
const SIGNAL_HEADINGS: [&str; 10] = [
    "entity_id",
    "tag",
    "tagname",
    "signal",
    "variable",
    "sensor",
    "topic",
    "name",
    "metric",
    "_field",
];
const VALUE_HEADINGS: [&str; 4] = ["value", "_value", "state", "payload"];

/// Why the file that starts with `sample` is not a table with these `headings`, if that is evident.
pub(super) fn diagnose_layout(sample: &[u8], headings: &[&str]) -> Option<&'static str> {
    if sample[..sample.len().min(1024)].contains(&0) {
        return Some("the file is not UTF-8 text; save it as CSV in UTF-8");
    }
    let text = String::from_utf8_lossy(sample);
    let lines: Vec<&str> = (text.split(['\n', '\r']).map(str::trim))
        .filter(|line| !line.is_empty())
        .take(2)
        .collect();
    let [first, second] = lines[..] else {
        return None;
    };
    let is_number = |text: &str| {
        DecimalMark::Point
            .parse_number::<f64>(text.trim())
            .is_some()
    };
    let mark_numbers = |line: &str| -> Vec<bool> {
        line.split([',', ';', '\t', '|', ' '])
            .map(is_number)
            .collect()
    };
    let find_key = |line: &'_ str| {
        let (key, _) = line.split_once([':', '='])?;
        key.starts_with(char::is_alphabetic).then(|| key.to_owned())
    };
    // In long format, a row of data that names a signal can be mistaken for the header.
    let first_cells: Vec<&str> = first.split([',', ';', '\t', '|']).map(trim_cell).collect();
    let has_heading = |known: &[&str]| {
        (headings.iter().chain(&first_cells))
            .any(|heading| known.iter().any(|name| name.eq_ignore_ascii_case(heading)))
    };
    if first.starts_with('{') || first == "[" || first.starts_with("[{") {
        Some("the file is JSON; convert it to CSV with a header row")
    } else if find_key(first).is_some_and(|key| Some(key) == find_key(second))
        && first.matches([':', '=']).count() > 1
    {
        Some(
            "each cell carries its own name, as in `name:value`; write the names once, in a header row, and only values below it",
        )
    } else if mark_numbers(first).contains(&true)
        && mark_numbers(first) == mark_numbers(second)
        && (headings.len() == 1 || headings.iter().any(|heading| is_number(heading)))
    {
        Some("the file has no header row; add a first row that names the columns")
    } else if headings.len() == 1
        && first.contains(' ')
        && second.contains(' ')
        && mark_numbers(second).contains(&true)
    {
        Some("the cells are separated by spaces; separate them with commas, semicolons or tabs")
    } else if has_heading(&SIGNAL_HEADINGS) && has_heading(&VALUE_HEADINGS) {
        Some(
            "the file seems to be in long format, with one row for each reading; pivot it to one row a step and one column a signal",
        )
    } else {
        None
    }
}
