//! Charts with labelled axes, as inline SVG.

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::page::{Html, escape_text, format_significant, render_element, truncate_text};

/// Okabe and Ito's colours, which are distinguishable with any common colour blindness.
pub(super) const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(240, 228, 66),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
    RGBColor(120, 120, 120),
];
/// The colour of data.
pub(super) const DATA_COLOUR: RGBColor = COLOURS[0];
/// The colour of highlighted data.
pub(super) const ACCENT_COLOUR: RGBColor = COLOURS[2];
/// The colour of text, and of lines over colour.
pub(super) const TEXT_COLOUR: RGBColor = RGBColor(28, 33, 38);

const WIDTH: u32 = 460;
const MARGIN: u32 = 8;
const RIGHT_MARGIN: u32 = 22;
const Y_LABEL_WIDTH: u32 = 72;
/// The start and the width of the plotting area, as fractions of a chart's width.
pub(super) const PLOT_FRACTIONS: (f64, f64) = (
    (MARGIN + Y_LABEL_WIDTH) as f64 / WIDTH as f64,
    (WIDTH - MARGIN - Y_LABEL_WIDTH - RIGHT_MARGIN) as f64 / WIDTH as f64,
);
const FONT: (&str, u32) = ("sans-serif", 16);

/// A point in the units of the axes.
pub(super) type Point = (f64, f64);

/// `colour`, blended with white at this `fraction` of its strength.
pub(super) fn tint(RGBColor(red, green, blue): RGBColor, fraction: f64) -> RGBColor {
    let mix = |part: u8| (255.0 - fraction * f64::from(255 - part)) as u8;
    RGBColor(mix(red), mix(green), mix(blue))
}

/// `colour` as CSS and SVG write it.
pub(super) fn format_hex_colour(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// A legend with each colour's name.
pub(super) fn render_legend(entries: impl IntoIterator<Item = (RGBColor, String)>) -> Html {
    let entry = |(colour, name): (RGBColor, String)| {
        Html(format!(
            "<span><i style=\"background:{}\"></i>{}</span>",
            format_hex_colour(colour),
            escape_text(&name)
        ))
    };
    let entries: Html = entries.into_iter().map(entry).collect();
    Html(format!("<div class=\"legend\">{entries}</div>\n"))
}

/// One axis of a chart.
#[derive(Clone, Debug)]
pub(super) struct Axis {
    pub title: String,
    pub low: f64,
    pub high: f64,
    /// The labels of 0, 1, 2, …, if the axis is not one of numbers.
    names: Vec<String>,
    /// The width of its labels in pixels, if it is the y axis.
    label_width: u32,
}

impl Axis {
    /// From `low` to `high`, or around them if they are too close to distinguish.
    pub fn between(title: &str, low: f64, high: f64) -> Self {
        // Plotters hangs on an empty or infinite range.
        let (low, high) = if (high - low).is_finite() && low <= high {
            (low, high)
        } else {
            (0.0, 1.0)
        };
        let magnitude = low.abs().max(high.abs());
        let margin = match high - low {
            span if span > magnitude * 1e-3 && span > 1e-40 => 0.0,
            _ if magnitude > 1e-40 => magnitude * 0.01,
            _ => 1.0,
        };
        Self {
            title: truncate_text(title, 44),
            low: low - margin,
            high: high + margin,
            names: Vec::new(),
            label_width: Y_LABEL_WIDTH,
        }
    }

    /// Around the finite ones among `values`, with a margin.
    pub fn around(title: &str, values: impl IntoIterator<Item = f64>) -> Self {
        let (low, high) = find_finite_bounds(values);
        let margin = (high - low) * 0.06;
        Self::between(title, low - margin, high + margin)
    }

    /// `names` at 0, 1, 2, ….
    pub fn named(title: &str, names: Vec<String>) -> Self {
        let axis = Self::between(title, -0.5, names.len() as f64 - 0.5);
        Self { names, ..axis }
    }

    /// The same y axis, with labels wide enough for its longest name.
    #[must_use]
    pub fn fit_label_width(self) -> Self {
        let longest = self.names.iter().map(String::len).max().unwrap_or(0);
        let label_width = (8 * longest.min(20) as u32 + 8).max(self.label_width);
        Self {
            label_width,
            ..self
        }
    }

    /// The value at `fraction` of the axis.
    pub fn at(&self, fraction: f64) -> f64 {
        self.low + fraction * (self.high - self.low)
    }

    fn format_label(&self, value: f64) -> String {
        if !self.names.is_empty() {
            let name = self
                .names
                .get(value as usize)
                .filter(|_| value >= 0.0 && value.fract() == 0.0);
            return name
                .map(|name| truncate_text(name, self.label_width as usize / 8))
                .unwrap_or_default();
        }
        let is_zero = value.abs() < (self.high - self.low) * 1e-9;
        format_significant(if is_zero { 0.0 } else { value }, 5)
    }

    /// The maximum number of labels, if `capacity` numbers fit.
    fn count_labels(&self, capacity: usize) -> usize {
        match self.names.len() {
            0 => capacity,
            names => names.min(2 * capacity),
        }
    }
}

/// The minimum and the maximum of the finite `values`.
pub(super) fn find_finite_bounds(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let finite = values.into_iter().filter(|value| value.is_finite());
    finite.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| {
        (low.min(value), high.max(value))
    })
}

/// A step function: each value holds until the next one.
pub(super) fn build_step_line(points: &[Point]) -> Vec<Point> {
    let corners = points
        .windows(2)
        .flat_map(|pair| [pair[0], (pair[1].0, pair[0].1)]);
    corners.chain(points.last().copied()).collect()
}

/// Something drawn on a chart. Points that are not finite are left out.
pub(super) enum Mark {
    /// A line, with its width in pixels.
    Line(Vec<Point>, RGBColor, u32),
    /// A line to compare the data with.
    Dashed(Vec<Point>),
    /// Dots, with their radius in pixels.
    Dots(Vec<Point>, RGBColor, u32),
    /// A filled polygon.
    Area(Vec<Point>, RGBColor),
    /// A filled rectangle between two corners.
    Block([Point; 2], RGBColor),
    /// Text, centred on a point.
    Label(Point, String),
}

impl Mark {
    /// A line with dots, over a band; each point is (x, y, the band's half-width).
    pub fn from_estimates(points: &[(f64, f64, f64)]) -> [Self; 3] {
        let line: Vec<_> = points.iter().map(|&(x, y, _)| (x, y)).collect();
        let above = points.iter().map(|&(x, y, error)| (x, y + error));
        let below = points.iter().rev().map(|&(x, y, error)| (x, y - error));
        [
            Self::Area(above.chain(below).collect(), tint(DATA_COLOUR, 0.25)),
            Self::Line(line.clone(), DATA_COLOUR, 2),
            Self::Dots(line, DATA_COLOUR, 3),
        ]
    }
}

/// A chart of the default height.
pub(super) fn render_chart(x: &Axis, y: &Axis, marks: impl IntoIterator<Item = Mark>) -> Html {
    render_chart_with_height(290, x, y, marks)
}

/// A chart `height` pixels high. An x axis without a title shows no numbers either.
pub(super) fn render_chart_with_height(
    height: u32,
    x: &Axis,
    y: &Axis,
    marks: impl IntoIterator<Item = Mark>,
) -> Html {
    let mut svg = String::new();
    if let Err(cause) = draw_chart(&mut svg, height, x, y, marks) {
        return render_element("p", &format!("This figure could not be drawn: {cause}"));
    }
    let label = escape_text(&format!("{} against {}", y.title, x.title));
    Html(format!(
        "<div class=\"chart\" role=\"img\" aria-label=\"{label}\">{svg}</div>\n"
    ))
}

type DrawResult = Result<(), DrawingAreaErrorKind<std::io::Error>>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub(super) fn draw_chart(
    svg: &mut String,
    height: u32,
    x: &Axis,
    y: &Axis,
    marks: impl IntoIterator<Item = Mark>,
) -> DrawResult {
    let area = SVGBackend::with_string(svg, (WIDTH, height)).into_drawing_area();
    let x_labels = if x.title.is_empty() { 0 } else { 40 };
    let mut plot = ChartBuilder::on(&area)
        .margin(MARGIN)
        .margin_right(RIGHT_MARGIN)
        .x_label_area_size(x_labels)
        .y_label_area_size(y.label_width)
        .build_cartesian_2d(x.low..x.high, y.low..y.high)?;
    let rows = (height - x_labels) as usize / 36;
    plot.configure_mesh()
        .max_light_lines(0)
        .bold_line_style(tint(TEXT_COLOUR, 0.1))
        .label_style(FONT.into_font().color(&TEXT_COLOUR))
        .x_labels(x.count_labels(6))
        .y_labels(y.count_labels(rows.max(4)))
        .x_label_formatter(&|&value| x.format_label(value))
        .y_label_formatter(&|&value| y.format_label(value))
        .x_desc(&x.title)
        .y_desc(truncate_text(&y.title, (height - x_labels) as usize / 8))
        .draw()?;
    marks
        .into_iter()
        .try_for_each(|mark| draw_mark(&mut plot, mark))?;
    area.present()
}

fn draw_mark(plot: &mut Plot<'_, '_>, mark: Mark) -> DrawResult {
    let (xs, ys) = (plot.x_range(), plot.y_range());
    let clamp_points = |points: Vec<Point>| -> Vec<Point> {
        let finite = points
            .into_iter()
            .filter(|(x, y)| x.is_finite() && y.is_finite());
        finite
            .map(|(x, y)| (x.clamp(xs.start, xs.end), y.clamp(ys.start, ys.end)))
            .collect()
    };
    let area = plot.plotting_area();
    match mark {
        Mark::Line(points, colour, width) => area.draw(&PathElement::new(
            clamp_points(points),
            colour.stroke_width(width),
        )),
        Mark::Dashed(points) => plot
            .draw_series(DashedLineSeries::new(
                clamp_points(points),
                5,
                4,
                TEXT_COLOUR.into(),
            ))
            .map(drop),
        Mark::Dots(points, colour, radius) => clamp_points(points)
            .into_iter()
            .try_for_each(|point| area.draw(&Circle::new(point, radius, colour.filled()))),
        Mark::Area(points, colour) => {
            area.draw(&Polygon::new(clamp_points(points), colour.filled()))
        }
        Mark::Block(corners, colour) => match clamp_points(corners.into())[..] {
            [a, b] => area.draw(&Rectangle::new([a, b], colour.filled())),
            _ => Ok(()),
        },
        Mark::Label(point, label) => {
            let style = FONT
                .into_font()
                .color(&TEXT_COLOUR)
                .pos(Pos::new(HPos::Center, VPos::Center));
            let label = |point| area.draw(&Text::new(label.clone(), point, &style));
            clamp_points(vec![point]).into_iter().try_for_each(label)
        }
    }
}
