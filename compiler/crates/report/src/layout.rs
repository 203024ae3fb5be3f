//! The positions of the boxes of a drawn tree.

/// A node's box, in pixels. Boxes are listed in the order of the text.
#[derive(Clone, Debug, Default)]
pub(super) struct Frame {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub height: i32,
    /// For a condition, the index of its `else` branch. Its `then` branch is the next box.
    pub else_index: Option<usize>,
}

/// A line from a condition to one of its branches.
pub(super) struct Edge {
    /// As the `d` of an SVG path.
    pub path: String,
    pub label_text: &'static str,
    pub label_centre: (i32, i32),
}

impl Frame {
    pub fn centre(&self) -> i32 {
        self.x + self.width / 2
    }

    pub fn right(&self) -> i32 {
        self.x + self.width
    }

    pub fn bottom(&self) -> i32 {
        self.y + self.height
    }
}

fn build_edges(
    frames: &[Frame],
    route: impl Fn(&Frame, &Frame) -> (String, (i32, i32)),
) -> Vec<Edge> {
    let branches = |(index, frame): (usize, &Frame)| {
        Some([(index, index + 1, "yes"), (index, frame.else_index?, "no")])
    };
    let links = frames.iter().enumerate().filter_map(branches).flatten();
    let edge = |(from, to, label_text): (usize, usize, _)| {
        let (path, label_centre) = route(&frames[from], &frames[to]);
        Edge {
            path,
            label_text,
            label_centre,
        }
    };
    links.map(edge).collect()
}

/// Centres each condition above its branches, which are as close as their boxes allow.
pub(super) fn lay_out_top_down(frames: &mut [Frame]) -> Vec<Edge> {
    const LEVEL_GAP: i32 = 36;
    let mut levels = vec![0; frames.len()];
    let mut heights = vec![0; frames.len()];
    for (index, frame) in frames.iter().enumerate() {
        heights[levels[index]] = frame.height.max(heights[levels[index]]);
        if let Some(else_index) = frame.else_index {
            (levels[index + 1], levels[else_index]) = (levels[index] + 1, levels[index] + 1);
        }
    }
    for (frame, level) in frames.iter_mut().zip(levels) {
        frame.y = heights[..level]
            .iter()
            .map(|height| height + LEVEL_GAP)
            .sum();
    }
    let left = pack_subtree(frames, 0)
        .0
        .iter()
        .map(|span| span.0)
        .min()
        .unwrap_or(0);
    frames.iter_mut().for_each(|frame| frame.x -= left);
    build_edges(frames, |parent, branch| {
        let (from, to, bend_y) = (parent.centre(), branch.centre(), branch.y - LEVEL_GAP + 12);
        let path = format!("M{from} {}V{bend_y}H{to}V{}", parent.bottom(), branch.y);
        (path, (to + 16 * (to - from).signum(), bend_y + 12))
    })
}

/// Sets the `x` of the subtree at `index`, with its root centred on 0. Returns each level's left
/// and right end, and the index that follows the subtree.
fn pack_subtree(frames: &mut [Frame], index: usize) -> (Vec<(i32, i32)>, usize) {
    const GAP: i32 = 14;
    frames[index].x = -frames[index].width / 2;
    let mut spans = vec![(frames[index].x, frames[index].right())];
    let Some(else_index) = frames[index].else_index else {
        return (spans, index + 1);
    };
    let ((left, _), (right, end)) = (
        pack_subtree(frames, index + 1),
        pack_subtree(frames, else_index),
    );
    let overlap = left
        .iter()
        .zip(&right)
        .map(|(left, right)| left.1 - right.0)
        .max();
    let shift = (overlap.unwrap_or(0) + GAP) / 2;
    frames[index + 1..else_index]
        .iter_mut()
        .for_each(|frame| frame.x -= shift);
    frames[else_index..end]
        .iter_mut()
        .for_each(|frame| frame.x += shift);
    spans.extend((0..left.len().max(right.len())).map(|level| {
        let start = left
            .get(level)
            .map_or_else(|| right[level].0 + shift, |span| span.0 - shift);
        let end = right
            .get(level)
            .map_or_else(|| left[level].1 - shift, |span| span.1 + shift);
        (start, end)
    }));
    (spans, end)
}

/// One box per row, indented as the text is. It grows in height rather than in width.
pub(super) fn lay_out_outline(frames: &mut [Frame]) -> Vec<Edge> {
    const INDENT: i32 = 44;
    let mut y = 0;
    for index in 0..frames.len() {
        let x = frames[index].x;
        frames[index].y = y;
        y += frames[index].height + 8;
        if let Some(else_index) = frames[index].else_index {
            frames[index + 1].x = x + INDENT;
            // As with `else if`, a condition on the `else` branch is not indented.
            frames[else_index].x = if frames[else_index].else_index.is_some() {
                x
            } else {
                x + INDENT
            };
        } else if frames
            .get(index + 1)
            .is_some_and(|next| next.else_index.is_some())
        {
            y += 10;
        }
    }
    build_edges(frames, |parent, branch| {
        let (line_x, middle) = (parent.x + 10, branch.y + branch.height / 2 + 5);
        let start = format!("M{line_x} {}", parent.bottom());
        if branch.x == parent.x {
            (format!("{start}V{}", branch.y), (line_x + 14, branch.y - 9))
        } else {
            (
                format!("{start}V{middle}H{}", branch.x),
                (line_x + 17, middle - 9),
            )
        }
    })
}
