//! A tree in the languages of Graphviz and Mermaid.

use treeforge_policy::{Policy, Tree};

use super::chart::format_hex_colour;
use super::drawing::{format_leaf_label, format_let_lines, get_leaf_colour};

/// The `let` lines and the tree as a Graphviz graph.
pub fn render_dot(policy: &Policy) -> String {
    let escape = |label: String| label.replace('\\', "\\\\").replace('"', "\\\"");
    let lines = list_statements(policy).map(|statement| match statement {
        Statement::LetLines(lines) => {
            let label = String::from_iter(lines.into_iter().map(|line| escape(line) + "\\l"));
            format!("    lets [label=\"{label}\", shape=note];\n    lets -> n0;\n")
        }
        Statement::Node(index, label, fill) => {
            let label = escape(label);
            let style =
                fill.map(|fill| format!(", style=\"rounded,filled\", fillcolor=\"{fill}\""));
            format!(
                "    n{index} [label=\"{label}\"{}];\n",
                style.unwrap_or_default()
            )
        }
        Statement::Edge(from, to, label_text) => {
            format!("    n{from} -> n{to} [label=\"{label_text}\"];\n")
        }
    });
    let head =
        "digraph policy {\n    ordering=out;\n    node [shape=box, fontname=\"monospace\"];\n";
    format!("{head}{}}}\n", String::from_iter(lines))
}

/// The `let` lines and the tree as a Mermaid flowchart.
pub fn render_mermaid(policy: &Policy) -> String {
    // Mermaid reads a label as Markdown and as HTML, so `*`, `_` and `<` become entity codes too.
    let escape = |label: String| -> String {
        let code = |character: char| match character {
            plain if plain.is_alphanumeric() || " .,+-=".contains(plain) => plain.to_string(),
            other => format!("#{};", u32::from(other)),
        };
        label.chars().map(code).collect()
    };
    let lines = list_statements(policy).map(|statement| match statement {
        Statement::LetLines(lines) => {
            let label = Vec::from_iter(lines.into_iter().map(escape)).join("<br>");
            format!("    lets[\"{label}\"]\n    lets --> n0\n")
        }
        Statement::Node(index, label, None) => format!("    n{index}[\"{}\"]\n", escape(label)),
        Statement::Node(index, label, Some(_)) => {
            format!("    n{index}([\"{}\"])\n", escape(label))
        }
        Statement::Edge(from, to, label_text) => format!("    n{from} -->|{label_text}| n{to}\n"),
    });
    format!("flowchart TD\n{}", String::from_iter(lines))
}

enum Statement {
    /// One box that leads to the root.
    LetLines(Vec<String>),
    /// An index, a label, and for a leaf its fill.
    Node(usize, String, Option<String>),
    Edge(usize, usize, &'static str),
}

fn list_statements(policy: &Policy) -> impl Iterator<Item = Statement> {
    let mut open_branches = Vec::new();
    let interface = policy.tree_interface();
    let let_lines =
        (!policy.lets.is_empty()).then(|| Statement::LetLines(format_let_lines(policy)));
    let tree = policy
        .tree
        .nodes()
        .enumerate()
        .flat_map(move |(index, node)| {
            let edge = open_branches
                .pop()
                .map(|(from, label_text)| Statement::Edge(from, index, label_text));
            let node = match node {
                Tree::Split(split) => {
                    open_branches.extend([(index, "no"), (index, "yes")]);
                    Statement::Node(index, interface.format_condition(&split.condition), None)
                }
                Tree::Leaf(leaf) => Statement::Node(
                    index,
                    format_leaf_label(&interface, leaf),
                    Some(format_hex_colour(get_leaf_colour(leaf))),
                ),
            };
            std::iter::once(node).chain(edge)
        });
    let_lines.into_iter().chain(tree)
}
