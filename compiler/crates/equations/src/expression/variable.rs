//! The names of an external model's variables: `model.a.b[1]`, `model.der(x)` and `model."any text"`.

use treeforge_policy::Result;
use treeforge_policy::syntax::{Token, TokenKind};

use super::Parser;

/// What precedes the name of a model's variable.
pub const MODEL_PREFIX: &str = "model.";
const MAX_VARIABLE_NAME_BYTES: usize = 1000;

/// `name` without double quotes around it, and without the spaces in its indices, so that `a[1, 2]`
/// and `a[1,2]` are one name.
pub fn normalize_variable_name(name: &str) -> String {
    let unquoted = (name.strip_prefix('"')).and_then(|name| name.strip_suffix('"'));
    let mut is_in_brackets = false;
    let is_kept = |&character: &char| {
        is_in_brackets = matches!(character, '[' | '(')
            || is_in_brackets && !matches!(character, ']' | ')' | '\'');
        !(is_in_brackets && character == ' ')
    };
    unquoted.unwrap_or(name).chars().filter(is_kept).collect()
}

/// The signal that `name`, as an expression has it, stands for if it is a model's variable.
pub(crate) fn convert_to_signal_name(name: &str) -> Option<String> {
    let variable = normalize_variable_name(name.strip_prefix(MODEL_PREFIX)?);
    Some(format!("{MODEL_PREFIX}{variable}"))
}

impl<'a> Parser<'a> {
    /// Takes `model.NAME` as one token, if it is next.
    pub fn parse_model_variable(&mut self) -> Result<Option<Token<'a>>> {
        let (start, text) = (self.cursor.peek().start, self.cursor.remaining_text());
        let Some(rest) = text.strip_prefix(MODEL_PREFIX) else {
            return Ok(None);
        };
        let Some(length @ 1..=MAX_VARIABLE_NAME_BYTES) = measure_name(rest) else {
            let message = format!(
                "expected a variable of at most {MAX_VARIABLE_NAME_BYTES} bytes, as in `model.tank[1].level`, `model.der(level)` or `model.\"Out 1\"`"
            );
            return Err((self.cursor).build_error(start..start + MODEL_PREFIX.len(), &message));
        };
        let text = &text[..MODEL_PREFIX.len() + length];
        self.cursor.skip_to(start + text.len());
        Ok(Some(Token {
            kind: TokenKind::Name,
            text,
            start,
        }))
    }

    /// Takes text in double quotes, which has no escapes, and gives it without them.
    pub fn parse_quoted_text(&mut self, role: &str) -> Result<Token<'a>> {
        let (start, text) = (self.cursor.peek().start, self.cursor.remaining_text());
        let Some(length @ 3..) = measure_quoted_text(text) else {
            return Err(self.cursor.build_unexpected_token_error(role));
        };
        self.cursor.skip_to(start + length);
        Ok(Token {
            kind: TokenKind::Name,
            text: &text[1..length - 1],
            start: start + 1,
        })
    }
}

/// The length of the text in double quotes that starts `text`, if it ends on its line.
fn measure_quoted_text(text: &str) -> Option<usize> {
    let end = 1 + text.strip_prefix('"')?.find(['"', '\n', '\r'])?;
    text[end..].starts_with('"').then_some(end + 1)
}

/// The length of the structured or quoted name that starts `text`; `None` if a bracket or a quote
/// is not closed.
fn measure_name(text: &str) -> Option<usize> {
    if text.starts_with('"') {
        return measure_quoted_text(text);
    }
    let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
    let end = text.find(|character: char| {
        match character {
            '\n' | '\r' => return true,
            _ if is_escaped => is_escaped = false,
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted => is_escaped = character == '\\',
            '[' | '(' => depth += 1,
            ']' | ')' if depth > 0 => depth -= 1,
            ',' | ' ' if depth > 0 => {}
            _ => return !(character.is_alphanumeric() || matches!(character, '_' | '.')),
        }
        false
    });
    (depth == 0 && !is_quoted).then_some(end.unwrap_or(text.len()))
}
