//! The decision regions over two inputs, with trajectories.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use plotters::style::RGBColor;
use treeforge_policy::{Controller, Controls, Decision, Leaf, Output, Policy, Range};
use treeforge_rollout::Episode;

use super::chart::{
    Axis, DATA_COLOUR, Mark, Point, TEXT_COLOUR, render_chart_with_height, render_legend, tint,
};
use super::drawing::{format_leaf_label, get_leaf_colour};
use super::inputs::count_tree_uses;
use super::page::{Html, format_number, render_card, truncate_text};

const TRAJECTORIES: usize = 3;
/// A trajectory ends after this many widths of the plane, so that chatter does not hide the
/// regions.
const TRAJECTORY_LENGTH: f64 = 9.0;
const TRAJECTORY_STEPS: usize = 500;
/// The maximum number of intervals between the levels at which an output is drawn.
const MAX_INTERVALS: f32 = 8.0;
/// A picture with more rectangles than this is redrawn at a lower resolution.
const MAX_BLOCKS: usize = 3000;

/// The plane of the first two inputs in `ranking`, or for a policy with `let` lines, of the two
/// values that its tree reads most often. Nothing if the tree is one constant. The rows of
/// `episodes` include the `let` lines.
pub(super) fn render_regions(policy: &Policy, ranking: &[usize], episodes: &[Episode]) -> Html {
    if policy.tree.complexity() == 0.0 {
        return Html::default();
    }
    if policy.lets.is_empty() && !policy.is_stateful() {
        return render_plane(policy, ranking, episodes, "");
    }
    // The inputs alone do not determine a decision, so this is the plane of the tree by itself.
    let (mut interface, mut ranking, mut note) =
        (policy.tree_interface(), ranking.to_vec(), String::new());
    if !policy.lets.is_empty() {
        let use_counts = count_tree_uses(policy);
        ranking = (0..use_counts.len())
            .filter(|&index| use_counts[index] > 0)
            .collect();
        let input_count = policy.interface.inputs.len();
        ranking.sort_by_key(|&index| (Reverse(use_counts[index]), index < input_count));
        note += " Each `let` line is drawn as an independent input, so not every point can occur.";
    }
    if let Controls::Outputs(outputs) = &mut interface.controls {
        if outputs[0].slew.is_some() {
            note += " The level is that before the slew limit.";
        }
        outputs.iter_mut().for_each(|output| output.slew = None);
    }
    let stateless = Policy::new(None, interface, policy.tree.clone());
    render_plane(&stateless, &ranking, episodes, &note)
}

/// `policy` is stateless, and reads only inputs in `ranking`. `note` ends the caption.
fn render_plane(policy: &Policy, ranking: &[usize], episodes: &[Episode], note: &str) -> Html {
    let plane = Plane::new(policy, ranking, episodes);
    let mut blocks = plane.build_blocks(360);
    if blocks.len() > MAX_BLOCKS {
        blocks = plane.build_blocks(60);
    }
    // The largest block of each kind names it, so that the figure also reads without colour.
    let mut largest: BTreeMap<u32, Block> = BTreeMap::new();
    for block in &blocks {
        let current_largest = largest.entry(block.kind).or_insert(*block);
        if block.compute_label_priority() > current_largest.compute_label_priority() {
            *current_largest = *block;
        }
    }
    let style = |block: &Block| plane.get_style(block.kind);
    let corners = |block: &Block| {
        [
            plane.point(block.left, block.bottom),
            plane.point(block.right, block.top),
        ]
    };
    let mut marks: Vec<Mark> = blocks
        .iter()
        .map(|block| Mark::Block(corners(block), style(block).0))
        .collect();
    marks.extend(
        episodes
            .iter()
            .take(TRAJECTORIES)
            .flat_map(|episode| plane.build_trajectory(episode)),
    );
    let labelled = largest
        .values()
        .filter(|_| policy.interface.controls.outputs().is_empty());
    marks.extend(labelled.filter_map(|block| {
        let name = truncate_text(&style(block).1, 14);
        let (x, y) = block.centre();
        (block.right - block.left > 0.022 * name.len() as f64)
            .then(|| Mark::Label(plane.point(x, y.clamp(0.04, 0.96)), name))
    }));
    let entries = largest
        .values()
        .take(16)
        .map(style)
        .map(|(colour, name)| (colour, truncate_text(&name, 60)));
    let content = [
        render_chart_with_height(330, &plane.axes[0], &plane.axes[1], marks),
        render_legend(entries),
    ];
    render_card(
        "Decision regions",
        content,
        &(plane.format_caption(ranking, episodes.len()) + note),
    )
}

/// A rectangle of one kind of decision, in fractions of the axes.
#[derive(Clone, Copy)]
struct Block {
    kind: u32,
    left: f64,
    right: f64,
    bottom: f64,
    top: f64,
}

impl Block {
    fn centre(&self) -> Point {
        (
            self.left.midpoint(self.right),
            self.bottom.midpoint(self.top),
        )
    }

    /// High for a block that is wide, and away from the top and the bottom.
    fn compute_label_priority(&self) -> f64 {
        let y = self.centre().1;
        (self.right - self.left) * (y.min(1.0 - y).min(0.12) + 0.1 * (self.top - self.bottom))
    }
}

struct Plane<'a> {
    policy: &'a Policy,
    controller: Controller<'a>,
    /// The input along each axis. A policy with one input has none on the second.
    inputs: Vec<usize>,
    axes: [Axis; 2],
    /// The values at which the other inputs are held.
    fixed_values: Vec<f32>,
}

impl<'a> Plane<'a> {
    fn new(policy: &'a Policy, ranking: &[usize], episodes: &[Episode]) -> Self {
        let mut inputs: Vec<usize> = ranking.iter().copied().take(2).collect();
        inputs.sort_unstable();
        let column = |input: usize| -> Vec<f32> {
            let values = episodes
                .iter()
                .flat_map(Episode::input_rows)
                .map(|row| row[input]);
            values.filter(|value| value.is_finite()).collect()
        };
        let axis = |index: usize| {
            let Some(&input) = inputs.get(index) else {
                return Axis::named("", vec![String::new()]);
            };
            let (name, observed) = (&policy.interface.inputs[input].name, column(input));
            if observed.is_empty() {
                let Range { low, high } = estimate_range(policy, input);
                return Axis::between(name, low.into(), high.into());
            }
            Axis::around(name, observed.into_iter().map(f64::from))
        };
        let median = |input: usize| match &mut column(input)[..] {
            [] => estimate_range(policy, input).interpolate(0.5),
            observed => {
                *observed
                    .select_nth_unstable_by(observed.len() / 2, f32::total_cmp)
                    .1
            }
        };
        Self {
            policy,
            controller: policy.controller(),
            axes: [axis(0), axis(1)],
            fixed_values: (0..policy.interface.inputs.len()).map(median).collect(),
            inputs,
        }
    }

    fn point(&self, x: f64, y: f64) -> Point {
        (self.axes[0].at(x), self.axes[1].at(y))
    }

    /// The plane on a grid of `columns`, with equal neighbours merged.
    fn build_blocks(&self, columns: u32) -> Vec<Block> {
        let rows = columns / 2;
        let mut inputs = self.fixed_values.clone();
        let mut kind_at = |column: u32, row: u32| {
            let (x, y) = self.point(
                (f64::from(column) + 0.5) / f64::from(columns),
                (f64::from(row) + 0.5) / f64::from(rows),
            );
            self.inputs
                .iter()
                .zip([x, y])
                .for_each(|(&input, value)| inputs[input] = value as f32);
            self.classify_decision(&inputs)
        };
        let grid: Vec<Vec<u32>> = (0..rows)
            .map(|row| (0..columns).map(|column| kind_at(column, row)).collect())
            .collect();
        let (mut blocks, mut bottom) = (Vec::new(), 0.0);
        for band in grid.chunk_by(PartialEq::eq) {
            let (mut left, top) = (0.0, bottom + band.len() as f64 / f64::from(rows));
            for run in band[0].chunk_by(PartialEq::eq) {
                let (kind, right) = (run[0], left + run.len() as f64 / f64::from(columns));
                blocks.push(Block {
                    kind,
                    left,
                    right,
                    bottom,
                    top,
                });
                left = right;
            }
            bottom = top;
        }
        blocks
    }

    /// The action, the set of actions, or the shade of the first output.
    fn classify_decision(&self, inputs: &[f32]) -> u32 {
        match self.controller.decide(inputs) {
            Decision::Action(action) => action as u32,
            Decision::Allowed(actions) => actions,
            Decision::Outputs(values) => {
                let output = &self.policy.interface.controls.outputs()[0];
                let range = output.range.to_search_range();
                let fraction = (range.clamp(values[0]) - range.low) / (range.high - range.low);
                (fraction * count_intervals(output)).round() as u32
            }
        }
    }

    fn get_style(&self, kind: u32) -> (RGBColor, String) {
        let interface = &self.policy.interface;
        let leaf = match self.policy.tree.find_leaf(&self.fixed_values) {
            Leaf::Action(_) => Leaf::Action(kind as usize),
            Leaf::Allowed(_) | Leaf::Guarded(_) => Leaf::Allowed(kind),
            Leaf::Outputs(_) => {
                let output = &interface.controls.outputs()[0];
                let fraction = kind as f32 / count_intervals(output);
                let range = output.range.to_search_range();
                let value = output.clamp_and_round(range.interpolate(fraction));
                // The levels of an unbounded output cover only a part of its range.
                let suffix = match value {
                    _ if value == range.low && range.low > output.range.low => " or less",
                    _ if value == range.high && range.high < output.range.high => " or more",
                    _ => "",
                };
                return (
                    tint(DATA_COLOUR, 0.03 + 0.8 * f64::from(fraction)),
                    format!("{} ≈ {}{suffix}", output.name, format_number(value.into())),
                );
            }
        };
        (get_leaf_colour(&leaf), format_leaf_label(interface, &leaf))
    }

    fn build_trajectory(&self, episode: &Episode) -> [Mark; 2] {
        let point = |row: &[f32]| {
            (
                row[self.inputs[0]].into(),
                self.inputs.get(1).map_or(0.0, |&input| row[input].into()),
            )
        };
        let mut points: Vec<Point> = episode
            .input_rows()
            .take(TRAJECTORY_STEPS)
            .map(point)
            .collect();
        let [width, height] = self.axes.each_ref().map(|axis| axis.high - axis.low);
        let mut length = 0.0;
        let drawn = points.windows(2).take_while(|pair| {
            length += ((pair[1].0 - pair[0].0) / width).hypot((pair[1].1 - pair[0].1) / height);
            length < TRAJECTORY_LENGTH
        });
        points.truncate(drawn.count() + 1);
        let start = points.iter().copied().take(1).collect();
        [
            Mark::Line(points, tint(TEXT_COLOUR, 0.75), 1),
            Mark::Dots(start, TEXT_COLOUR, 3),
        ]
    }

    fn format_caption(&self, ranking: &[usize], episodes: usize) -> String {
        let names = self.policy.interface.input_names();
        let others = (0..names.len())
            .filter(|input| ranking.contains(input) && !self.inputs.contains(input));
        let fixed_values: Vec<String> = others
            .map(|input| {
                format!(
                    "{} = {}",
                    names[input],
                    format_number(self.fixed_values[input].into())
                )
            })
            .collect();
        let mut caption =
            String::from("The policy's decision, sampled on a grid that can miss a thin region.");
        if let Some(output) = self.policy.interface.controls.outputs().first() {
            caption += &format!(" The colour is the nearest level of {}.", output.name);
        }
        if !fixed_values.is_empty() {
            caption += &format!(
                " It is the slice at {}.",
                truncate_text(&fixed_values.join(", "), 300).trim_end()
            );
        }
        if episodes > 0 {
            caption += " Each line is the start of an episode, from its dot on";
            caption += if fixed_values.is_empty() {
                "."
            } else {
                "; off the slice, its decisions may differ from the colour."
            };
        }
        caption
    }
}

/// An integer output with few values has one level for each.
fn count_intervals(output: &Output) -> f32 {
    match output.is_integer {
        true => (output.range.high - output.range.low).clamp(1.0, MAX_INTERVALS),
        false => MAX_INTERVALS,
    }
}

/// The declared range, or else one that holds the thresholds on the input.
fn estimate_range(policy: &Policy, input: usize) -> Range {
    policy.interface.inputs[input].range.map_or_else(
        || {
            let crossings = policy.tree.conditions().flat_map(|condition| {
                let terms = condition
                    .terms
                    .iter()
                    .filter(move |term| term.input == input);
                terms.map(|term| (condition.threshold / term.weight).abs())
            });
            let magnitude = crossings
                .filter(|magnitude| (2.0 * magnitude).is_normal())
                .reduce(f32::max);
            let high = magnitude.map_or(1.0, |magnitude| 2.0 * magnitude);
            Range { low: -high, high }
        },
        Range::to_search_range,
    )
}
