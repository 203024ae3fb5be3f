//! The distinct actions of a log. Their names do not depend on the order of its rows.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use treeforge_policy::MAX_ACTIONS;
use unicode_normalization::UnicodeNormalization;

use super::names::{self, expand_symbols, normalize_text, to_identifier};
use super::source::NOT_UTF_8;
use super::{ACTION, numbers};

/// How a log writes one action.
#[derive(Clone, Debug)]
pub struct Label {
    /// The most frequent first.
    pub spellings: Vec<String>,
    /// Its numeric value; 0 or 1 for a boolean.
    pub value: Option<f64>,
}

struct Spelling {
    action: u32,
    row_count: usize,
}

#[derive(Default)]
pub(super) struct Labels {
    spellings: HashMap<String, Spelling>,
    action_by_key: HashMap<String, u32>,
    values: Vec<Option<f64>>,
}

impl Labels {
    /// Whether there are more labels than `MAX_ACTIONS`. Further labels are then not recorded.
    pub(super) fn is_over_limit(&self) -> bool {
        self.values.len() > MAX_ACTIONS
    }

    /// Whether `text` is new, and a prefix of a known label.
    pub(super) fn is_truncated_label(&self, text: &str) -> bool {
        !self.spellings.contains_key(text)
            && self.spellings.keys().any(|known| known.starts_with(text))
    }

    /// The index of the action that is written `text`, and reads as `value`.
    pub(super) fn intern(&mut self, text: &str, value: Option<f64>) -> Result<u32, String> {
        if self.is_over_limit() {
            return Ok(0);
        }
        if let Some(spelling) = self.spellings.get_mut(text) {
            spelling.row_count += 1;
            return Ok(spelling.action);
        }
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!(
                "the action {} {NOT_UTF_8}",
                names::quote_cell(text)
            ));
        }
        let key = match filter_numeral(text, value) {
            Some(number) => name_number(number),
            None => compute_key(text),
        };
        let action = *self.action_by_key.entry(key).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        });
        (self.spellings).insert(
            text.to_owned(),
            Spelling {
                action,
                row_count: 1,
            },
        );
        Ok(action)
    }

    /// Each action's name and label, in order of appearance.
    pub(super) fn finish(self) -> (Vec<String>, Vec<Label>) {
        let mut labels: Vec<Label> = (self.values.into_iter())
            .map(|value| Label {
                spellings: Vec::new(),
                value,
            })
            .collect();
        let mut spellings: Vec<_> = (self.spellings.into_iter())
            .map(|(text, spelling)| {
                (
                    Reverse(spelling.row_count),
                    normalize_text(&text),
                    spelling.action,
                )
            })
            .collect();
        spellings.sort();
        for (_, text, action) in spellings {
            labels[action as usize].spellings.push(text);
        }
        for label in &mut labels {
            let mut seen = HashSet::new();
            label.spellings.retain(|text| seen.insert(text.clone()));
        }
        (name_labels(&labels), labels)
    }
}

/// The value of a label that is written in digits.
fn filter_numeral(text: &str, value: Option<f64>) -> Option<f64> {
    value.filter(|_| numbers::parse_boolean(text).is_none())
}

/// `-1` becomes `action_minus_1`.
fn name_number(number: f64) -> String {
    let digits = (number + 0.0).to_string().replace('-', "minus_");
    to_identifier(&format!("{ACTION}_{digits}"), ACTION)
}

/// Writes out `+`, and each `-` that is not a hyphen inside a word.
fn expand_signs(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let is_alphanumeric = |index: usize| characters.get(index).is_some_and(|c| c.is_alphanumeric());
    let is_space = |index: usize| characters.get(index).is_some_and(|c| c.is_whitespace());
    let mut expanded = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let neighbors = [index.wrapping_sub(1), index + 1];
        let is_separator =
            neighbors.into_iter().all(is_alphanumeric) || neighbors.into_iter().all(is_space);
        match character {
            '+' => expanded.push_str(" plus "),
            '-' if !is_separator => expanded.push_str(" minus "),
            _ => expanded.push(character),
        }
    }
    expanded
}

/// The key that all spellings of one action share. Signs and symbols still distinguish actions.
fn compute_key(text: &str) -> String {
    let text = text
        .trim_end_matches(['.', '\0'])
        .nfkc()
        .collect::<String>();
    let text = normalize_text(&text).to_lowercase();
    let text = expand_signs(&text)
        .replace(" plus ", "+")
        .replace(" minus ", "\u{2212}");
    let mut key = String::new();
    for word in text.split(|character: char| character.is_whitespace() || character == '_') {
        for (index, part) in word
            .split('-')
            .enumerate()
            .filter(|(_, part)| !part.is_empty())
        {
            // In `gear-1` the hyphen may be a sign.
            let may_be_sign = index > 0 && part.starts_with(|first: char| first.is_ascii_digit());
            key.extend([if may_be_sign { "-" } else { " " }, part]);
        }
    }
    key
}

/// `open left` becomes `open_left`, and `heat+` becomes `heat_plus`. Other symbols are written
/// out only where two labels would otherwise have one name.
fn name_labels(labels: &[Label]) -> Vec<String> {
    let texts: Vec<&str> = labels.iter().map(|label| &*label.spellings[0]).collect();
    let count_names = |names: &[String], name: &str| {
        (names
            .iter()
            .filter(|other| other.to_lowercase() == name.to_lowercase()))
        .count()
    };
    let unsigned: Vec<String> = texts
        .iter()
        .map(|text| to_identifier(text, ACTION))
        .collect();
    let mut names: Vec<String> = (labels.iter().zip(&texts).zip(&unsigned))
        .map(
            |((label, text), name)| match filter_numeral(text, label.value) {
                Some(number) => name_number(number),
                None if count_names(&unsigned, name) > 1 => {
                    to_identifier(&expand_symbols(text), ACTION)
                }
                None => to_identifier(&expand_signs(text), ACTION),
            },
        )
        .collect();
    // A label that is spelt as its name keeps it; the others are numbered in alphabetical order.
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|&index| (names[index] != texts[index], texts[index]));
    let mut used_names = HashSet::new();
    for index in order {
        let stem = names[index].clone();
        let mut suffix = 1;
        while !used_names.insert(names[index].to_lowercase()) {
            suffix += 1;
            names[index] = format!("{stem}_{suffix}");
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_texts(texts: &[&str]) -> Vec<String> {
        let mut labels = Labels::default();
        let actions: Vec<u32> = (texts.iter())
            .map(|text| labels.intern(text, text.parse().ok()).unwrap())
            .collect();
        let (names, _) = labels.finish();
        (actions.iter().map(|&action| names[action as usize].clone())).collect()
    }

    #[test]
    fn names_distinguish_signs_in_any_row_order() {
        for (texts, expected) in [
            (["Open  Left", "open-left"], ["Open_Left", "Open_Left"]),
            (["slow.", "slow"], ["slow", "slow"]),
            (["1.0", "1"], ["action_1", "action_1"]),
            (["-1", "+1"], ["action_minus_1", "action_1"]),
            (["trim -2", "trim 2"], ["trim_minus_2", "trim_2"]),
            (["trim-2", "trim+2"], ["trim_minus_2", "trim_plus_2"]),
            (["trim\u{2212}2", "trim 2"], ["trim_minus_2", "trim_2"]),
            (["stage-1", "stage-2"], ["stage_1", "stage_2"]),
            (["fan-", "stop"], ["fan_minus", "stop"]),
            (["slow?", "slow"], ["slow_u3f", "slow"]),
            (["<", ">"], ["less", "greater"]),
            (["a+", "a_plus"], ["a_plus_2", "a_plus"]),
            (["arre\u{302}t", "arr\u{ea}t"], ["arr\u{ea}t", "arr\u{ea}t"]),
        ] {
            assert_eq!(name_texts(&texts), expected);
            assert_eq!(
                name_texts(&[texts[1], texts[0]]),
                [expected[1], expected[0]]
            );
        }
    }
}
