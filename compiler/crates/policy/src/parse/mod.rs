//! Reads the text form of a policy or a sketch.

mod declarations;
mod lets;
mod sums;
mod tree;

pub use declarations::parse_range;

use self::declarations::{parse_interface, parse_period};
use super::syntax::{Cursor, TokenKind};
use super::{Controls, Hole, Interface, Owner, Policy, Sketch};
use crate::{Result, format_suggestion};

const EMPTY_RANGE: &str = "this range is empty: write the smaller number first";

impl Policy {
    /// Reads the text form. Errors call the text `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        parse_text(text, origin, false).map(|sketch| sketch.policy)
    }
}

impl Sketch {
    /// Reads the text form, which may have holes. Errors call the text `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let mut sketch = parse_text(text, origin, true)?;
        sketch.text = (!sketch.is_complete()).then(|| text.to_owned());
        Ok(sketch)
    }
}

impl Interface {
    /// Reads the declarations alone, as `Display` writes them.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        parse_interface(&mut Cursor::new(text, origin), None)
    }
}

/// Reads what follows the declarations.
struct Parser<'a> {
    cursor: Cursor<'a>,
    /// The names that a term may read: the inputs, and the `let` lines so far.
    inputs: Vec<&'a str>,
    controls: &'a Controls,
    control_names: Vec<&'a str>,
    nodes: usize,
    /// The line or node that is being read.
    owner: Owner,
    allows_holes: bool,
    holes: Vec<Hole>,
    open_leaves: Vec<usize>,
}

fn parse_text(text: &str, origin: &str, allows_holes: bool) -> Result<Sketch> {
    let (mut cursor, mut period) = (Cursor::new(text, origin), None);
    parse_period(&mut cursor, &mut period)?;
    let env = cursor
        .eat("env")
        .then(|| cursor.parse_word("the plant's name"))
        .transpose()?;
    let interface = parse_interface(&mut cursor, period)?;
    let mut parser = Parser {
        cursor,
        inputs: interface.input_names(),
        controls: &interface.controls,
        control_names: interface.controls.names(),
        nodes: 0,
        owner: Owner::Node(0),
        allows_holes,
        holes: Vec::new(),
        open_leaves: Vec::new(),
    };
    let lets = parser.parse_lets()?;
    let tree = if parser.cursor.at("{") {
        parser.parse_block(0)?
    } else {
        parser.parse_tree(0)?
    };
    if parser.cursor.peek().kind != TokenKind::End {
        let expected = if parser.cursor.at("let") {
            "the end of the file (`let` lines stand before the tree)"
        } else {
            "the end of the file"
        };
        return Err(parser.cursor.build_unexpected_token_error(expected));
    }
    let (holes, open_leaves) = (parser.holes, parser.open_leaves);
    Ok(Sketch {
        policy: Policy {
            lets,
            ..Policy::new(env.map(str::to_owned), interface, tree)
        },
        holes,
        open_leaves,
        text: None,
    })
}

/// Takes a name, and finds it among the `declared` ones.
fn parse_declared_name(cursor: &mut Cursor<'_>, role: &str, declared: &[&str]) -> Result<usize> {
    if let Some(index) = declared.iter().position(|&name| name == cursor.peek().text) {
        cursor.advance();
        return Ok(index);
    }
    let name = cursor.parse_name(&format!("an {role}"))?;
    let message = format!(
        "unknown {role} `{}`; {}",
        name.text,
        format_suggestion(name.text, declared)
    );
    Err(cursor.build_error(name.span(), &message))
}
