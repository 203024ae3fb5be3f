//! A tree as a picture.

use plotters::style::RGBColor;
use treeforge_policy::{Interface, Leaf, Policy, Tree};

use super::chart::{COLOURS, TEXT_COLOUR, format_hex_colour, tint};
use super::layout::{Edge, Frame, lay_out_outline, lay_out_top_down};
use super::page::{Html, escape_text, format_count, format_percent, render_element, truncate_text};

/// The maximum number of boxes in a picture. Deeper levels are collapsed into one box per branch.
pub(super) const MAX_BOXES: usize = 255;
/// The maximum width of a top-down picture that is legible across a page, in half of one, and on a
/// phone.
pub(super) const PAGE_WIDTH: i32 = 1100;
pub(super) const HALF_PAGE_WIDTH: i32 = 640;
const PHONE_WIDTH: i32 = 420;

const LINE_CHARACTERS: usize = 30;
const MAX_LINES: usize = 7;
const MAX_LET_CHARACTERS: usize = 200;
const LINE_HEIGHT: i32 = 17;
const BORDER: i32 = 4;

/// The tree, below its `let` lines, as an SVG file.
pub fn render_svg(policy: &Policy) -> String {
    let drawing = Drawing::new(policy, &[], 2047);
    drawing.render_svg(PAGE_WIDTH, "tree", &drawing.let_lines).0
}

/// The text of each `let` line.
pub(super) fn format_let_lines(policy: &Policy) -> Vec<String> {
    let interface = policy.tree_interface();
    let lines = policy.lets.iter().map(|line| interface.format_let(line));
    lines.collect()
}

/// The fill of a leaf, and of its region of the inputs.
pub(super) fn get_leaf_colour(leaf: &Leaf) -> RGBColor {
    let index = match *leaf {
        Leaf::Action(action) => action,
        Leaf::Allowed(actions) => actions as usize + COLOURS.len() - 1,
        Leaf::Outputs(_) | Leaf::Guarded(_) => 5,
    };
    tint(COLOURS[index % COLOURS.len()], 0.45)
}

/// A leaf's text, which unlike that in a file is never empty.
pub(super) fn format_leaf_label(interface: &Interface, leaf: &Leaf) -> String {
    match leaf {
        Leaf::Allowed(0) => "(none)".into(),
        _ => interface.format_leaf(leaf).replace('\n', " "),
    }
}

/// The boxes of a tree, before they are laid out.
pub(super) struct Drawing {
    frames: Vec<Frame>,
    contents: Vec<Content>,
    let_lines: Vec<String>,
}

struct Content {
    lines: Vec<String>,
    fill: RGBColor,
    /// Unless it is a condition, the first and last of the nodes that it represents.
    nodes: Option<(usize, usize)>,
}

impl Drawing {
    /// `visits` holds each node's count, or nothing.
    pub fn new(policy: &Policy, visits: &[u64], max_boxes: usize) -> Self {
        let (interface, tree) = (&policy.tree_interface(), &policy.tree);
        let fits = |&levels: &usize| count_boxes(tree, levels) <= max_boxes;
        let levels = (1..=tree.depth()).take_while(fits).count();
        let mut drawing = Self {
            frames: Vec::new(),
            contents: Vec::new(),
            let_lines: (format_let_lines(policy).iter())
                .map(|line| truncate_text(line, MAX_LET_CHARACTERS))
                .collect(),
        };
        drawing.add_subtree(interface, tree, visits, levels, 0);
        drawing
    }

    /// Adds `levels` levels of conditions of the subtree whose root is node `first`, and returns
    /// its last node.
    fn add_subtree(
        &mut self,
        interface: &Interface,
        tree: &Tree,
        visits: &[u64],
        levels: usize,
        first: usize,
    ) -> usize {
        let neutral_fill = tint(TEXT_COLOUR, 0.04);
        let (label, fill) = match tree {
            Tree::Split(split) if levels > 0 => {
                let index = self.push_box(
                    wrap_label(&interface.format_condition(&split.condition)),
                    neutral_fill,
                    None,
                );
                let last =
                    self.add_subtree(interface, &split.then_branch, visits, levels - 1, first + 1);
                self.frames[index].else_index = Some(self.frames.len());
                return self.add_subtree(
                    interface,
                    &split.else_branch,
                    visits,
                    levels - 1,
                    last + 1,
                );
            }
            Tree::Split(_) => (
                format!("… {}", format_count(tree.split_count(), "more condition")),
                neutral_fill,
            ),
            Tree::Leaf(leaf) => (format_leaf_label(interface, leaf), get_leaf_colour(leaf)),
        };
        let mut lines = wrap_label(&label);
        lines.extend(
            visits
                .get(first)
                .map(|&count| format_percent(count as f64 / visits[0].max(1) as f64)),
        );
        let last = first + 2 * tree.split_count();
        self.push_box(lines, fill, Some((first, last)));
        last
    }

    fn push_box(
        &mut self,
        lines: Vec<String>,
        fill: RGBColor,
        nodes: Option<(usize, usize)>,
    ) -> usize {
        let characters = lines
            .iter()
            .map(|line| line.chars().count())
            .max()
            .unwrap_or(0);
        self.frames.push(Frame {
            // A character of a 13-pixel monospaced font is just under 8 pixels wide.
            width: (8 * characters as i32 + 16).max(56),
            height: LINE_HEIGHT * lines.len() as i32 + 10,
            ..Frame::default()
        });
        self.contents.push(Content { lines, fill, nodes });
        self.frames.len() - 1
    }

    /// The `let` lines, the picture for a card `max_width` pixels wide, and another for phones if
    /// that one is too wide.
    pub fn render(&self, max_width: i32) -> Html {
        let pictures = match self.top_down_width() {
            width if width > PHONE_WIDTH && width <= max_width => Html::from_iter([
                self.render_svg(max_width, "broad", &[]),
                self.render_svg(PHONE_WIDTH, "narrow", &[]),
            ]),
            _ => self.render_svg(max_width, "any", &[]),
        };
        let let_lines = match self.let_lines[..] {
            [] => Html::default(),
            _ => render_element("pre", &self.let_lines.join("\n")),
        };
        Html(format!(
            "{let_lines}<div class=\"tree\" tabindex=\"0\">{pictures}</div>\n"
        ))
    }

    pub fn top_down_width(&self) -> i32 {
        let mut frames = self.frames.clone();
        lay_out_top_down(&mut frames);
        frames.iter().map(Frame::right).max().unwrap_or(0)
    }

    /// `header` holds lines of text, which stand above the tree.
    fn render_svg(&self, max_width: i32, class: &str, header: &[String]) -> Html {
        let mut frames = self.frames.clone();
        let lay_out = if self.top_down_width() <= max_width {
            lay_out_top_down
        } else {
            lay_out_outline
        };
        let edges: Html = lay_out(&mut frames).iter().map(render_edge).collect();
        let boxes: Html = frames.iter().zip(&self.contents).map(render_node).collect();
        let extent =
            |end: fn(&Frame) -> i32| frames.iter().map(end).max().unwrap_or(0) + 2 * BORDER;
        let header_height = LINE_HEIGHT * (header.len() + usize::from(!header.is_empty())) as i32;
        let top = BORDER + header_height;
        let width = (header.iter())
            .map(|line| 8 * line.chars().count() as i32 + 2 * BORDER)
            .fold(extent(Frame::right), i32::max);
        let (height, min_width) = (extent(Frame::bottom) + header_height, width * 7 / 10);
        let render_line = |(row, line): (i32, &String)| {
            Html(format!(
                "<text x=\"0\" y=\"{}\" text-anchor=\"start\">{}</text>\n",
                row * LINE_HEIGHT - top,
                escape_text(line)
            ))
        };
        let header: Html = (1..).zip(header).map(render_line).collect();
        Html(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"{class}\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"-{BORDER} -{top} {width} {height}\" style=\"background:#fff;min-width:{min_width}px\" \
             font-family=\"ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace\" font-size=\"13\" \
             text-anchor=\"middle\" fill=\"{ink}\">\n{header}{edges}{boxes}</svg>\n",
            ink = format_hex_colour(TEXT_COLOUR),
        ))
    }
}

fn count_boxes(tree: &Tree, levels: usize) -> usize {
    match tree {
        Tree::Split(split) if levels > 0 => {
            1 + count_boxes(&split.then_branch, levels - 1)
                + count_boxes(&split.else_branch, levels - 1)
        }
        _ => 1,
    }
}

fn render_edge(edge: &Edge) -> Html {
    let Edge {
        path,
        label_text,
        label_centre: (x, y),
    } = edge;
    Html(format!(
        "<path d=\"{path}\" fill=\"none\" stroke=\"#68727c\"/><text x=\"{x}\" y=\"{}\" font-size=\"11\">{label_text}</text>\n",
        y + 4
    ))
}

fn render_node((frame, content): (&Frame, &Content)) -> Html {
    let Frame {
        x,
        y,
        width,
        height,
        ..
    } = *frame;
    let (nodes, radius) = match content.nodes {
        Some((first, last)) => (format!(" data-first=\"{first}\" data-last=\"{last}\""), 12),
        None => (String::new(), 2),
    };
    let line = |(row, line): (i32, &String)| {
        Html(format!(
            "<text x=\"{}\" y=\"{}\">{}</text>",
            frame.centre(),
            y + 1 + row * LINE_HEIGHT,
            escape_text(line)
        ))
    };
    let lines: Html = (1..).zip(&content.lines).map(line).collect();
    Html(format!(
        "<g{nodes}><rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"{radius}\" \
         fill=\"{}\" stroke=\"#68727c\"/>{lines}</g>\n",
        format_hex_colour(content.fill)
    ))
}

/// Breaks a label before an operator or after a comma, so that each term keeps its sign.
fn wrap_label(label: &str) -> Vec<String> {
    let mut terms: Vec<String> = Vec::new();
    for word in label.split(' ') {
        let is_operator = matches!(word, "+" | "-" | "<" | "<=" | ">" | ">=");
        match terms.last_mut() {
            Some(term) if !is_operator && !term.ends_with(',') => term.extend([" ", word]),
            _ => terms.push(word.into()),
        }
    }
    let mut lines: Vec<String> = Vec::new();
    for term in terms {
        match lines.last_mut() {
            Some(line) if line.len() + term.len() < LINE_CHARACTERS && !line.ends_with(',') => {
                line.extend([" ", &term])
            }
            _ => lines.push(truncate_text(&term, 2 * LINE_CHARACTERS)),
        }
    }
    if lines.len() > MAX_LINES {
        lines.splice(MAX_LINES - 2..lines.len() - 1, ["…".into()]);
    }
    lines
}
