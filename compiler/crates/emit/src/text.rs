//! The code that the source back ends share.

use super::program::{LoweredCondition, Node, Product};

/// A language's syntax for a tree.
pub(super) trait Syntax {
    /// The text before and after the condition of an `if`, and of an `else if`.
    const IF: [&str; 2];
    const ELSE_IF: [&str; 2];
    const ELSE: &str;
    /// The line after the last branch, if there is one.
    const END: Option<&str>;

    fn format_condition(&self, condition: &LoweredCondition) -> String;
    /// The statements of a node that is not a split.
    fn format_leaf(&self, leaf: &Node) -> Vec<String>;

    /// The body of a function that evaluates the tree.
    fn format_body(&self, root: &Node) -> String {
        let mut text = String::new();
        write_block(self, &mut text, root, 1);
        text
    }
}

fn write_block<S: Syntax + ?Sized>(syntax: &S, text: &mut String, mut node: &Node, level: usize) {
    let indent = "    ".repeat(level);
    if !matches!(node, Node::Split(..)) {
        for statement in syntax.format_leaf(node) {
            text.extend([&indent, &statement, "\n"]);
        }
        return;
    }
    let mut delimiters = S::IF;
    while let Node::Split(condition, branches) = node {
        text.extend([
            &indent,
            delimiters[0],
            &syntax.format_condition(condition),
            delimiters[1],
            "\n",
        ]);
        write_block(syntax, text, &branches[0], level + 1);
        (node, delimiters) = (&branches[1], S::ELSE_IF);
    }
    text.extend([&indent, S::ELSE, "\n"]);
    write_block(syntax, text, node, level + 1);
    if let Some(end) = S::END {
        text.extend([&indent, end, "\n"]);
    }
}

/// The products of a sum, each with whether it is subtracted. Subtracting a product gives the same
/// bits as adding its negative, and reads as the `.policy` file does.
pub(super) fn iter_signed_products(sum: &[Product]) -> impl Iterator<Item = (bool, Product)> {
    sum.iter().enumerate().map(|(index, &product)| {
        if index > 0 && product.factor.is_negative() {
            let factor = product.factor.abs();
            (true, Product { factor, ..product })
        } else {
            (false, product)
        }
    })
}

/// The indices of the actions in a shield's leaf.
pub(super) fn iter_action_indices(actions: u32) -> impl Iterator<Item = usize> {
    (0..u32::BITS as usize).filter(move |action| actions >> action & 1 == 1)
}

/// Prefixes each line of `text` with `marker`.
pub(super) fn comment_lines(marker: &str, text: &str) -> String {
    text.lines().flat_map(|line| [marker, line, "\n"]).collect()
}

/// An action's `value`: one integer, or several between `open` and `close`.
pub(super) fn format_action_value(value: &[i32], [open, close]: [&str; 2]) -> String {
    let integers: Vec<String> = value.iter().map(i32::to_string).collect();
    match &integers[..] {
        [integer] => integer.clone(),
        _ => format!("{open}{}{close}", integers.join(", ")),
    }
}
