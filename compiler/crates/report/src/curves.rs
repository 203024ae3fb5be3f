//! The learning curves of a study, as an SVG file.

use treeforge_policy::{Error, Result};

use super::chart::{ACCENT_COLOUR, Axis, DATA_COLOUR, Mark, Point, draw_chart, tint};

const HEIGHT: u32 = 340;

/// Each search's mean return against its steps as a thin line, and their `median` as a bold one.
pub fn render_learning_curves(curves: &[Vec<(u64, f64)>], median: &[(u64, f64)]) -> Result<String> {
    let points = || curves.iter().flatten();
    let last_steps = points().map(|point| point.0).max().unwrap_or(1) as f64;
    let (unit, title) = match last_steps {
        ..1e6 => (1e3, "steps of the plant, in thousands"),
        _ => (1e6, "steps of the plant, in millions"),
    };
    let scale_points = |curve: &[(u64, f64)]| -> Vec<Point> {
        (curve.iter())
            .map(|&(steps, mean)| (steps as f64 / unit, mean))
            .collect()
    };
    let x = Axis::between(title, 0.0, 1.02 * last_steps / unit);
    let y = Axis::around("return (bold: the median)", points().map(|point| point.1));
    let lines =
        (curves.iter()).map(|curve| Mark::Line(scale_points(curve), tint(DATA_COLOUR, 0.7), 1));
    let marks = lines.chain([
        Mark::Line(scale_points(median), ACCENT_COLOUR, 2),
        Mark::Dots(scale_points(median), ACCENT_COLOUR, 3),
    ]);
    let mut svg = String::new();
    draw_chart(&mut svg, HEIGHT, &x, &y, marks)
        .map_err(|cause| Error::Invalid(format!("the curves could not be drawn: {cause}")))?;
    // A file of its own may be shown on a dark background.
    let background = ">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>";
    Ok(svg.replacen('>', background, 1))
}
