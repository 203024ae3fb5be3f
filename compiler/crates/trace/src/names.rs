//! Converts headings and labels to identifiers, and matches names.

use std::collections::{HashMap, HashSet};

use treeforge_policy::syntax::is_name;
use treeforge_policy::{MAX_NAME_BYTES, format_suggestion};
use unicode_normalization::UnicodeNormalization;

use super::ACTION;

/// Unicode normalization form C, with `-` for the minus sign and the en dash.
pub(super) fn normalize_text(text: &str) -> String {
    (text.nfc())
        .map(|character| match character {
            '\u{2212}' | '\u{2013}' => '-',
            other => other,
        })
        .collect()
}

/// A heading without its unit, and that unit: `Wheel speed` and `m/s` for `Wheel speed (m/s)`.
pub fn split_unit(heading: &str) -> (&str, Option<&str>) {
    let heading = heading.trim();
    let parts = heading
        .strip_suffix([')', ']'])
        .and_then(|text| text.rsplit_once(" (").or_else(|| text.rsplit_once(" [")));
    parts.map_or((heading, None), |(name, unit)| (name, Some(unit)))
}

/// A column's name: `Wheel speed (m/s)` becomes `Wheel_speed`. Empty for an empty heading.
pub fn derive_from_heading(heading: &str) -> String {
    name_text(split_unit(heading).0)
}

fn name_text(text: &str) -> String {
    match text.trim_start_matches('#').trim() {
        "" => String::new(),
        text => to_identifier(&normalize_text(text), "column"),
    }
}

/// The name of a column whose unit and symbols distinguish it from another: `Speed_GPS` for
/// `Speed (GPS)`.
fn qualify_heading(heading: &str) -> String {
    let signed = normalize_text(heading).replace('+', " plus ");
    name_text(&match signed.strip_suffix('-') {
        Some(stem) => format!("{stem} minus"),
        None => signed,
    })
}

/// A distinct name for each heading that is not empty. Columns that would share a name keep their
/// units in it, and if that is not enough they are numbered from 1.
pub(super) fn name_columns(headings: &[impl AsRef<str>]) -> Vec<String> {
    let find_repeated = |names: &[String]| -> Vec<usize> {
        let mut counts: HashMap<&str, usize> = HashMap::new();
        (names.iter()).for_each(|name| *counts.entry(name).or_default() += 1);
        (0..names.len())
            .filter(|&index| !names[index].is_empty() && counts[&*names[index]] > 1)
            .collect()
    };
    let mut names: Vec<String> = (headings
        .iter()
        .map(|heading| derive_from_heading(heading.as_ref())))
    .collect();
    for index in find_repeated(&names) {
        names[index] = qualify_heading(headings[index].as_ref());
    }
    let used_names: HashSet<String> = names.iter().cloned().collect();
    let mut last_suffixes: HashMap<String, usize> = HashMap::new();
    for index in find_repeated(&names) {
        let stem = names[index].clone();
        let suffix = last_suffixes.entry(stem.clone()).or_default();
        while used_names.contains(&names[index]) {
            *suffix += 1;
            names[index] = format!("{stem}_{suffix}");
        }
    }
    names
}

/// The columns that `name` matches, among those with these `names` and `headings`.
pub(super) fn match_columns(
    name: &str,
    names: &[impl AsRef<str>],
    headings: &[&str],
) -> Vec<usize> {
    let filter_columns = |is_match: &dyn Fn(usize) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&index| is_match(index)).collect()
    };
    let (qualified, plain) = (
        qualify_heading(name).to_lowercase(),
        derive_from_heading(name).to_lowercase(),
    );
    let stages: [&dyn Fn(usize) -> bool; 5] = [
        &|index| names[index].as_ref() == name,
        &|index| headings[index] == name,
        &|index| names[index].as_ref().to_lowercase() == plain,
        &|index| qualify_heading(headings[index]).to_lowercase() == qualified,
        &|index| derive_from_heading(headings[index]).to_lowercase() == plain,
    ];
    (stages.into_iter().map(filter_columns))
        .find(|columns| !columns.is_empty())
        .unwrap_or_default()
}

/// The index of the only column that `name` matches.
pub(super) fn require_column(
    name: &str,
    names: &[impl AsRef<str>],
    headings: &[&str],
) -> Result<usize, String> {
    match match_columns(name, names, headings)[..] {
        [index] => Ok(index),
        [] => find_unique(name, names, "column"),
        [first, second, ..] => Err(format!(
            "columns {} and {} are both called `{name}`; name one as `{}` or `{}`, or rename it",
            first + 1,
            second + 1,
            names[first].as_ref(),
            names[second].as_ref()
        )),
    }
}

/// Writes out each symbol, as a word or as its code point.
pub(super) fn expand_symbols(text: &str) -> String {
    let mut expanded = String::new();
    for character in text.chars() {
        match character {
            '+' => expanded.push_str(" plus "),
            '-' => expanded.push_str(" minus "),
            '<' => expanded.push_str(" less "),
            '>' => expanded.push_str(" greater "),
            '=' => expanded.push_str(" equal "),
            _ if character.is_alphanumeric() || character.is_whitespace() || character == '_' => {
                expanded.push(character)
            }
            _ => expanded.push_str(&format!(" u{:x} ", u32::from(character))),
        }
    }
    expanded
}

/// `text` with `_` for its spaces and symbols, after `prefix` if it is not a valid name without it.
pub(super) fn to_identifier(text: &str, prefix: &str) -> String {
    if is_name(text) {
        return text.to_owned();
    }
    let words: Vec<&str> = text
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let mut name = words.join("_");
    // Reserves space for the prefix, and for a number that distinguishes two such names.
    while name.len() > MAX_NAME_BYTES - 16 {
        name.pop();
    }
    if is_name(&name) {
        name
    } else {
        format!("{prefix}_{name}")
    }
}

/// The output that the column `action_NAME` holds.
pub fn parse_output_name(column: &str) -> Option<&str> {
    let (head, name) = column.split_once('_')?;
    (head.eq_ignore_ascii_case(ACTION) && !name.is_empty()).then_some(name)
}

/// The indices of `name` in `known`: exact matches if there are any, else case-insensitive ones.
pub fn find_matches(name: &str, known: &[impl AsRef<str>]) -> Vec<usize> {
    let find_indices = |is_same: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..known.len())
            .filter(|&index| is_same(known[index].as_ref()))
            .collect()
    };
    let exact = find_indices(&|other| other == name);
    if !exact.is_empty() {
        return exact;
    }
    let folded = derive_from_heading(name).to_lowercase();
    find_indices(&|other| other.to_lowercase() == folded)
}

/// The unique index of `name` in `known`, each of which is a `role`.
pub fn find_unique(name: &str, known: &[impl AsRef<str>], role: &str) -> Result<usize, String> {
    match find_matches(name, known)[..] {
        [index] => Ok(index),
        [] => {
            let named = known
                .iter()
                .map(AsRef::as_ref)
                .filter(|name| !name.is_empty());
            Err(format!(
                "there is no {role} `{name}`; {}",
                format_suggestion(name, named)
            ))
        }
        [first, second, ..] => Err(format!(
            "{role}s {} and {} are both called `{name}`; rename one",
            first + 1,
            second + 1
        )),
    }
}

/// A cell's text, short and printable enough for a message.
pub fn quote_cell(cell: &str) -> String {
    let truncated: String = cell.chars().take(40).flat_map(char::escape_debug).collect();
    format!("`{truncated}`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_become_names() {
        for (heading, name) in [
            (" Wheel speed (m/s) ", "Wheel_speed"),
            ("obs[0]", "obs_0"),
            ("# run", "run"),
            ("2nd", "column_2nd"),
            ("if", "column_if"),
            ("=SUM(A1)", "SUM_A1"),
        ] {
            assert_eq!(derive_from_heading(heading), name);
        }
    }

    #[test]
    fn colliding_headings_get_distinct_names() {
        let headings = [
            "Flow (in)",
            "Flow (out)",
            "V+",
            "V-",
            "t",
            "t",
            "t_1",
            "",
            "",
        ];
        let names = name_columns(&headings);
        assert_eq!(
            names,
            [
                "Flow_in", "Flow_out", "V_plus", "V_minus", "t_2", "t_3", "t_1", "", ""
            ]
        );
        assert_eq!(match_columns("flow (OUT)", &names, &headings), [1]);
        assert_eq!(match_columns("flow", &names, &headings), [0, 1]);
        assert_eq!(match_columns("Flow_in", &["Flow"], &["Flow (in)"]), [0]);
    }
}
