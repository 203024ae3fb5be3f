//! Reads the declarations.

use crate::syntax::{Cursor, TokenKind, is_name};
use crate::{
    Controls, Input, Interface, MAX_ACTIONS, MAX_INPUTS, MAX_OUTPUTS, Output, Range, Result,
    action_values,
};

/// Takes `period SECONDS` if it is next.
pub(super) fn parse_period(cursor: &mut Cursor<'_>, period: &mut Option<f32>) -> Result<()> {
    let second = cursor.peek_second();
    if !cursor.at("period") || second.kind != TokenKind::Number && second.text != "-" {
        return Ok(());
    }
    let keyword = cursor.advance().span();
    let seconds = cursor.parse_number()?;
    match period.replace(seconds) {
        Some(_) => Err(cursor.build_error(keyword, "`period` is declared twice")),
        None if seconds > 0.0 => Ok(()),
        None => Err(cursor.build_error(
            cursor.span_from(second.start),
            "the period must be greater than 0 seconds",
        )),
    }
}

/// `period` is that of an earlier line, if any.
pub(super) fn parse_interface(
    cursor: &mut Cursor<'_>,
    mut period: Option<f32>,
) -> Result<Interface> {
    parse_period(cursor, &mut period)?;
    cursor.expect("inputs")?;
    let inputs = parse_declarations(cursor, "input", MAX_INPUTS, |cursor, name| {
        let range = cursor.eat("in").then(|| parse_range(cursor)).transpose()?;
        Ok(Input { name, range })
    })?;
    let keyword = cursor.peek().span();
    let (controls, action_values) = if cursor.eat("actions") {
        let (names, values) = parse_actions(cursor, MAX_ACTIONS)?;
        (Controls::Actions(names), values)
    } else if cursor.eat("allowed") {
        let (names, values) = parse_actions(cursor, MAX_OUTPUTS)?;
        (Controls::Allowed(names), values)
    } else if cursor.eat("outputs") {
        let outputs = parse_declarations(cursor, "output", MAX_OUTPUTS, parse_output)?;
        (Controls::Outputs(outputs), Vec::new())
    } else {
        return Err(cursor.build_unexpected_token_error("`,`, `actions` or `outputs`"));
    };
    parse_period(cursor, &mut period)?;
    let interface = Interface {
        period,
        inputs,
        controls,
        action_values,
    };
    match interface.find_action_values_error() {
        Some(cause) => Err(cursor.build_error(keyword, &cause)),
        None => Ok(interface),
    }
}

/// The names of the actions, and the values of those that declare one.
fn parse_actions(cursor: &mut Cursor<'_>, limit: usize) -> Result<(Vec<String>, Vec<Vec<i32>>)> {
    let declared = parse_declarations(cursor, "action", limit, |cursor, name| {
        let value = cursor.eat("=").then(|| action_values::parse_value(cursor));
        Ok((name, value.transpose()?))
    })?;
    let (names, values): (Vec<_>, Vec<_>) = declared.into_iter().unzip();
    let mut values: Vec<_> = values.into_iter().flatten().collect();
    // Without the bracket, `in` is a leaf without braces that names an action.
    if values.is_empty() && cursor.at("in") && cursor.peek_second().text == "[" {
        cursor.advance();
        values = action_values::parse_consecutive(cursor, names.len())?;
    }
    Ok((names, values))
}

fn parse_output(cursor: &mut Cursor<'_>, name: String) -> Result<Output> {
    if !cursor.eat("in") {
        return Err(cursor.build_unexpected_token_error("the output's range, as in `in [-1, 1]`"));
    }
    let range = parse_range(cursor)?;
    let start = cursor.peek().start;
    let mut output = Output::new(name, range);
    // Before `=`, either word starts a leaf without braces that sets an output of that name.
    while cursor.peek_second().text != "=" {
        if !output.is_integer && cursor.eat("integer") {
            output.is_integer = true;
        } else if output.slew.is_none() && cursor.eat("slew") {
            output.slew = Some(cursor.parse_number()?);
        } else {
            break;
        }
    }
    match output.find_error() {
        Some(cause) => Err(cursor.build_error(cursor.span_from(start), &cause)),
        None => Ok(output),
    }
}

/// Names with commas between them. `parse_suffix` reads what follows each.
fn parse_declarations<T>(
    cursor: &mut Cursor<'_>,
    role: &str,
    limit: usize,
    parse_suffix: impl Fn(&mut Cursor<'_>, String) -> Result<T>,
) -> Result<Vec<T>> {
    let mut names = Vec::new();
    let mut declared = Vec::new();
    loop {
        let name = cursor.parse_name(&format!("the name of an {role}"))?;
        let cause = if !is_name(name.text) {
            format!("`{}` is a keyword, so it cannot name an {role}", name.text)
        } else if names.contains(&name.text) {
            format!("the {role} `{}` is declared twice", name.text)
        } else if names.len() == limit {
            format!("more than the limit of {limit} {role}s")
        } else {
            names.push(name.text);
            declared.push(parse_suffix(cursor, name.text.to_owned())?);
            if cursor.eat(",") {
                continue;
            }
            return Ok(declared);
        };
        return Err(cursor.build_error(name.span(), &cause));
    }
}

/// Takes `[LOW, HIGH]`.
pub fn parse_range(cursor: &mut Cursor<'_>) -> Result<Range> {
    let start = cursor.peek().start;
    cursor.expect("[")?;
    let low = cursor.parse_number()?;
    cursor.expect(",")?;
    let high = cursor.parse_number()?;
    let end = cursor.peek().span().end;
    cursor.expect("]")?;
    if low > high {
        return Err(cursor.build_error(start..end, super::EMPTY_RANGE));
    }
    Ok(Range { low, high })
}
