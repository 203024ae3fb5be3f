//! The steps of a trace over the region in which one line's condition holds.

use std::collections::HashSet;

use plotters::style::RGBColor;
use treeforge_policy::Result;
use treeforge_rules::Fit;
use treeforge_trace::{Trace, names};

use super::super::chart::{
    ACCENT_COLOUR, Axis, COLOURS, DATA_COLOUR, Mark, Point, TEXT_COLOUR, find_finite_bounds,
    render_chart, render_legend, tint,
};
use super::super::page::{Html, format_number, render_card, render_element};
use super::label_line;

/// The region is sampled on a grid of this many cells per side.
const GRID: usize = 180;
/// Steps closer than this fraction of an axis are drawn as one.
const DOT_SPACING: f64 = 1.0 / 90.0;
const MAX_DOTS: usize = 450;

/// A step's classification under the line. Later variants are drawn on top.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Other,
    Explained,
    FalseAlarm,
    Miss,
    /// A miss or false alarm on a step that is an unexpected decision.
    Unexpected,
}

/// Each role's colour, radius and name.
const ROLES: [(Role, RGBColor, u32, &str); 5] = [
    (Role::Other, RGBColor(160, 160, 160), 2, "other action"),
    (Role::Explained, DATA_COLOUR, 2, "explained"),
    (Role::FalseAlarm, TEXT_COLOUR, 3, "false alarm"),
    (Role::Miss, COLOURS[6], 3, "miss"),
    (Role::Unexpected, ACCENT_COLOUR, 5, "unexpected"),
];

pub(super) struct Map<'a> {
    fit: &'a Fit,
    line: usize,
    columns: Vec<&'a [f64]>,
    /// The input along x and the one along y. With one input, y separates the roles.
    shown: Vec<usize>,
    /// The input whose probability is 1 minus those of the shown ones.
    remainder: Option<usize>,
    roles: Vec<Role>,
    /// Where the inputs that are not shown are held.
    medians: Vec<f64>,
}

impl<'a> Map<'a> {
    pub(super) fn new(fit: &'a Fit, trace: &'a Trace, line: usize) -> Result<Self> {
        let columns = (fit
            .rules
            .inputs()
            .iter()
            .map(|name| trace.get_numbers(trace.find_column(name)?)))
        .collect::<Result<Vec<_>>>()?;
        let (belief, read) = (fit.rules.belief(), fit.rules.line_inputs(line));
        let (shown, remainder) = match belief.split_last() {
            Some((&last, others))
                if others.len() <= 2 && read.iter().any(|input| belief.contains(input)) =>
            {
                (others.to_vec(), Some(last))
            }
            _ => {
                let (mut shown, explanatory) = (read, fit.rules.informative_inputs());
                shown.sort_by_key(|input| !explanatory.contains(input));
                shown.truncate(2);
                (shown, None)
            }
        };
        let action = names::find_matches(&fit.tallies[line].action, trace.actions()).pop();
        let mut row = vec![0.0; columns.len()];
        let roles = trace
            .action_indices()
            .iter()
            .enumerate()
            .map(|(step, &choice)| {
                row.iter_mut()
                    .zip(&columns)
                    .for_each(|(value, column)| *value = column[step]);
                match (Some(choice as usize) == action, fit.rules.holds(line, &row)) {
                    (true, true) => Role::Explained,
                    (true, false) => Role::Miss,
                    (false, true) => Role::FalseAlarm,
                    (false, false) => Role::Other,
                }
            });
        let mut roles: Vec<Role> = roles.collect();
        for failure in fit.unexpected() {
            if matches!(roles[failure.index], Role::Miss | Role::FalseAlarm) {
                roles[failure.index] = Role::Unexpected;
            }
        }
        let median = |column: &&[f64]| {
            *column
                .to_vec()
                .select_nth_unstable_by(column.len() / 2, f64::total_cmp)
                .1
        };
        Ok(Self {
            fit,
            line,
            medians: columns.iter().map(median).collect(),
            columns,
            shown,
            remainder,
            roles,
        })
    }

    /// The full map, and a zoomed one if the line's own steps fill only a corner.
    pub(super) fn render_cards(&self) -> Html {
        let action = label_line(self.fit, self.line);
        if self.shown.is_empty() {
            let rule = render_element("pre", &self.fit.rules.format_line(self.line));
            return render_card(
                &action,
                [rule],
                "The fitted condition reads no column, so there is no region to draw.",
            );
        }
        let full_axes: Vec<Axis> = self
            .shown
            .iter()
            .map(|&input| self.build_axis(input, |_| true))
            .collect();
        let zoomed_axes: Vec<Axis> = self
            .shown
            .iter()
            .map(|&input| self.build_axis(input, |role| role != Role::Other))
            .collect();
        let is_corner = full_axes.len() == 2
            && full_axes
                .iter()
                .zip(&zoomed_axes)
                .all(|(full, zoomed)| zoomed.high - zoomed.low < 0.6 * (full.high - full.low));
        let zoomed_card = is_corner.then(|| {
            render_card(
                &format!("{action}, closer"),
                self.render_figure(&zoomed_axes),
                "The part that holds this line's steps and failures.",
            )
        });
        std::iter::once(render_card(
            &action,
            self.render_figure(&full_axes),
            &self.format_caption(),
        ))
        .chain(zoomed_card)
        .collect()
    }

    fn get_input_name(&self, input: usize) -> &str {
        &self.fit.rules.inputs()[input]
    }

    fn build_axis(&self, input: usize, is_included: impl Fn(Role) -> bool) -> Axis {
        let included_values = self.columns[input]
            .iter()
            .zip(&self.roles)
            .filter(|&(_, &role)| is_included(role));
        let (low, high) = match self.remainder {
            Some(_) if is_included(Role::Other) => (0.0, 1.0),
            _ => find_finite_bounds(included_values.map(|(&value, _)| value)),
        };
        Axis::around(self.get_input_name(input), [low, high])
    }

    fn format_caption(&self) -> String {
        let mut caption =
            "The condition holds in the shaded region. Steps that nearly coincide are drawn once. A ringed dot fails this line and is an unexpected decision."
                .to_owned();
        if let Some(remainder) = self.remainder {
            caption += &format!(
                " `{}` is the probability that is left.",
                self.get_input_name(remainder)
            );
        }
        let is_hidden =
            |input: &usize| !self.shown.contains(input) && Some(*input) != self.remainder;
        let hidden = self
            .fit
            .rules
            .line_inputs(self.line)
            .into_iter()
            .filter(is_hidden);
        let fixed_values: Vec<String> = hidden
            .map(|input| {
                format!(
                    "`{}` = {}",
                    self.get_input_name(input),
                    format_number(self.medians[input])
                )
            })
            .collect();
        if !fixed_values.is_empty() {
            caption += &format!(
                " The region is drawn at the median of the other columns: {}.",
                fixed_values.join(", ")
            );
        }
        caption
    }

    fn render_figure(&self, axes: &[Axis]) -> [Html; 2] {
        let by_role = Axis::named(
            "kind of step",
            ROLES.map(|(.., name)| name.to_owned()).into(),
        )
        .fit_label_width();
        let (x, y) = (&axes[0], axes.get(1).unwrap_or(&by_role));
        let shade = tint(COLOURS[5], 0.35);
        let mut marks: Vec<Mark> = self
            .sample_region(x, y)
            .into_iter()
            .map(|corners| Mark::Block(corners, shade))
            .collect();
        if self.remainder.is_some() && axes.len() == 2 {
            let (from, to) = (
                x.low.max(1.0 - y.high).max(0.0),
                x.high.min(1.0 - y.low).min(1.0),
            );
            marks.extend(
                (from < to).then(|| Mark::Dashed(vec![(from, 1.0 - from), (to, 1.0 - to)])),
            );
        }
        for (role, colour, radius, _) in ROLES {
            let dots = self.collect_dots(role, x, y);
            // The ring distinguishes them without colour.
            marks.extend(
                (role == Role::Unexpected)
                    .then(|| Mark::Dots(dots.clone(), TEXT_COLOUR, radius + 1)),
            );
            marks.push(Mark::Dots(dots, colour, radius));
        }
        let entries = std::iter::once((shade, "condition holds"))
            .chain(ROLES.map(|(_, colour, _, name)| (colour, name)));
        [
            render_chart(x, y, marks),
            render_legend(entries.map(|(colour, name)| (colour, name.to_owned()))),
        ]
    }

    /// The region, as one rectangle for each contiguous segment of a row of the grid.
    fn sample_region(&self, x: &Axis, y: &Axis) -> Vec<[Point; 2]> {
        let rows = if self.shown.len() == 2 { GRID } else { 1 };
        let mut values = self.medians.clone();
        let mut blocks = Vec::new();
        for row in 0..rows {
            let height = |offset: f64| y.at((row as f64 + offset) / rows as f64);
            let inside = (0..GRID).map(|cell| {
                let point = [x.at((cell as f64 + 0.5) / GRID as f64), height(0.5)];
                self.shown
                    .iter()
                    .zip(point)
                    .for_each(|(&input, value)| values[input] = value);
                if let Some(remainder) = self.remainder {
                    values[remainder] = 1.0 - point[..self.shown.len()].iter().sum::<f64>();
                }
                let is_belief = self.remainder.is_none()
                    || self
                        .fit
                        .rules
                        .belief()
                        .iter()
                        .all(|&input| values[input] >= 0.0);
                (cell, is_belief && self.fit.rules.holds(self.line, &values))
            });
            for segment in inside
                .collect::<Vec<_>>()
                .chunk_by(|a, b| a.1 == b.1)
                .filter(|segment| segment[0].1)
            {
                let edge = |offset: usize| x.at((segment[0].0 + offset) as f64 / GRID as f64);
                blocks.push([(edge(0), height(0.0)), (edge(segment.len()), height(1.0))]);
            }
        }
        blocks.truncate(3 * GRID);
        blocks
    }

    fn collect_dots(&self, role: Role, x: &Axis, y: &Axis) -> Vec<Point> {
        // On a line, the golden ratio spreads the steps of a role evenly across its band.
        let band =
            |step: usize| role as usize as f64 + 0.6 * ((step as f64 * 0.618_034).fract() - 0.5);
        let steps = (0..self.roles.len()).filter(|&step| self.roles[step] == role);
        let mut points: Vec<Point> = steps
            .map(|step| {
                (
                    self.columns[self.shown[0]][step],
                    self.shown
                        .get(1)
                        .map_or(band(step), |&input| self.columns[input][step]),
                )
            })
            .filter(|point| {
                (x.low..=x.high).contains(&point.0) && (y.low..=y.high).contains(&point.1)
            })
            .collect();
        // Keeping one point per grid cell preserves every isolated step, and those matter most.
        let mut spacing = DOT_SPACING;
        loop {
            let cell = |axis: &Axis, value: f64| {
                ((value - axis.low) / (axis.high - axis.low) / spacing) as i32
            };
            let mut filled = HashSet::new();
            points.retain(|point| filled.insert((cell(x, point.0), cell(y, point.1))));
            if points.len() <= MAX_DOTS {
                return points;
            }
            spacing *= 1.2;
        }
    }
}
