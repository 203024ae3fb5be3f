//! The integers that a plant receives for each action, where they are not the actions' indices.

use super::syntax::{Cursor, TokenKind};
use super::{Controls, Interface, MAX_OUTPUTS};
use crate::Result;

impl Interface {
    /// The value of each action: those declared, or else those that the default names such as
    /// `action_minus_1` and `action_2` state. `None` if each action's value is its index.
    pub fn effective_action_values(&self) -> Option<Vec<Vec<i32>>> {
        let values = match &self.controls {
            _ if !self.action_values.is_empty() => self.action_values.clone(),
            Controls::Actions(names) => (names.iter())
                .map(|name| Some(vec![parse_default_name(name)?]))
                .collect::<Option<_>>()?,
            Controls::Allowed(_) | Controls::Outputs(_) => return None,
        };
        (find_consecutive_start(&values) != Some(0)).then_some(values)
    }

    /// The declaration of the actions `names`, without its keyword.
    pub(super) fn format_actions(&self, names: &[String]) -> String {
        let values = &self.action_values;
        if values.is_empty() {
            return names.join(", ");
        }
        if let Some(first) = find_consecutive_start(values) {
            let last = values[values.len() - 1][0];
            return format!("{} in [{first}, {last}]", names.join(", "));
        }
        let declarations: Vec<String> = std::iter::zip(names, values)
            .map(|(name, value)| match value[..] {
                [integer] => format!("{name} = {integer}"),
                _ => format!("{name} = {value:?}"),
            })
            .collect();
        declarations.join(", ")
    }

    /// Why the declared values do not fit the controls, if they do not.
    pub(super) fn find_action_values_error(&self) -> Option<String> {
        let values = &self.action_values;
        let length = values.first()?.len();
        let names = self.controls.names();
        if !self.controls.outputs().is_empty() || values.len() != names.len() {
            return Some("either every action has a value, or none has".into());
        }
        if !(1..=MAX_OUTPUTS).contains(&length) || values.iter().any(|value| value.len() != length)
        {
            return Some(format!(
                "the values of all actions must have one length, from 1 to {MAX_OUTPUTS}"
            ));
        }
        values.iter().enumerate().find_map(|(index, value)| {
            let earlier = values[..index].iter().position(|other| other == value)?;
            let (first, second) = (names[earlier], names[index]);
            Some(format!("`{first}` and `{second}` have the same value"))
        })
    }
}

fn parse_default_name(name: &str) -> Option<i32> {
    let digits = name.strip_prefix("action_")?;
    let text = digits.replacen("minus_", "-", 1);
    text.parse()
        .ok()
        .filter(|value: &i32| value.to_string() == text)
}

/// The first of the `values`, if they are single integers that count up by 1.
fn find_consecutive_start(values: &[Vec<i32>]) -> Option<i32> {
    let first = *values.first()?.first()?;
    std::iter::zip(values, i64::from(first)..)
        .all(|(value, expected)| value.len() == 1 && i64::from(value[0]) == expected)
        .then_some(first)
}

/// Reads what follows the `=` after an action's name: an integer, or a list of them in brackets.
pub(super) fn parse_value(cursor: &mut Cursor<'_>) -> Result<Vec<i32>> {
    if cursor.at("[") {
        parse_list(cursor)
    } else {
        Ok(vec![parse_integer(cursor)?])
    }
}

/// Reads the `[first, last]` that gives `action_count` actions consecutive values.
pub(super) fn parse_consecutive(
    cursor: &mut Cursor<'_>,
    action_count: usize,
) -> Result<Vec<Vec<i32>>> {
    let span = cursor.peek().span();
    match parse_list(cursor)?[..] {
        [first, last] if i64::from(last) - i64::from(first) + 1 == action_count as i64 => {
            Ok((first..=last).map(|value| vec![value]).collect())
        }
        _ => Err(cursor.build_error(
            span,
            &format!("expected the first and the last of {action_count} consecutive integers"),
        )),
    }
}

fn parse_list(cursor: &mut Cursor<'_>) -> Result<Vec<i32>> {
    cursor.expect("[")?;
    let mut integers = vec![parse_integer(cursor)?];
    while integers.len() < MAX_OUTPUTS && cursor.eat(",") {
        integers.push(parse_integer(cursor)?);
    }
    cursor.expect("]")?;
    Ok(integers)
}

fn parse_integer(cursor: &mut Cursor<'_>) -> Result<i32> {
    let sign = if cursor.parse_sign() == Some(-1.0) {
        "-"
    } else {
        ""
    };
    let token = cursor.peek();
    match format!("{sign}{}", token.text).parse() {
        Ok(integer) if token.kind == TokenKind::Number => {
            cursor.advance();
            Ok(integer)
        }
        _ => Err(cursor.build_unexpected_token_error("a 32-bit integer")),
    }
}
