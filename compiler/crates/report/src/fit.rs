//! The page that draws a fitted plant's simulation over its logs.

use treeforge_identify::{Identification, RunFit};
use treeforge_policy::Controls;

use super::chart::{
    ACCENT_COLOUR, Axis, DATA_COLOUR, Mark, Point, TEXT_COLOUR, render_chart_with_height,
    render_legend, tint,
};
use super::page::{
    Html, format_count, format_number, render_card, render_document, render_element,
    render_section, render_table, render_wide_card,
};

const TITLE_PREFIX: &str = "Fit of ";
/// These limits keep the page small.
const MAX_CHARTS: usize = 48;
const MAX_POINTS: usize = 800;

/// The page of `fit`, whose plant it calls `name`.
pub fn render_fit(fit: &Identification, name: &str) -> String {
    let chart_count = 2 * fit.inputs.len() + fit.interface.controls.width();
    let run_count = fit.runs.len().min((MAX_CHARTS / chart_count).max(1));
    let runs = fit.runs[..run_count].iter().map(|run| render_run(fit, run));
    let omitted_runs = (run_count < fit.runs.len()).then(|| {
        render_element(
            "p",
            &format!(
                "Not drawn: {}.",
                format_count(fit.runs.len() - run_count, "more run")
            ),
        )
    });
    let sections = [render_summary(fit)]
        .into_iter()
        .chain(runs)
        .chain(omitted_runs);
    render_document(&format!("{TITLE_PREFIX}{name}"), sections)
}

/// Whether `text` is a page from [`render_fit`].
pub fn is_fit_page(text: &str) -> bool {
    text.starts_with("<!doctype html>") && text.contains(&format!("<title>{TITLE_PREFIX}"))
}

fn render_summary(fit: &Identification) -> Html {
    let warnings = (!fit.warnings.is_empty()).then(|| {
        let paragraphs = fit
            .warnings
            .iter()
            .map(|warning| render_element("p", warning));
        render_wide_card("Warnings", paragraphs, "")
    });
    let parameters = fit.parameters.iter().map(|estimate| {
        let format_interval = |[low, high]: [f32; 2]| {
            format!(
                "{} to {}",
                format_number(low.into()),
                format_number(high.into())
            )
        };
        [
            estimate.name.clone(),
            format_number(estimate.value.into()),
            estimate.interval.map_or_else(String::new, format_interval),
            estimate.status.name().to_owned(),
        ]
    });
    let inputs = fit.inputs.iter().map(|input| {
        [
            input.name.clone(),
            format_number(input.rmse),
            input.r_squared.map_or_else(String::new, format_number),
            input.sample_count.to_string(),
        ]
    });
    let cards = [
        render_card(
            "Parameters",
            [render_table(
                ["Name", "Value", "95% interval", "Status"],
                parameters,
            )],
            "The intervals allow for correlated noise, and assume that the equations are right.",
        ),
        render_card(
            "Errors",
            [render_table(["Input", "RMSE", "R²", "Readings"], inputs)],
            "The simulation receives only the logged commands. No reading corrects it.",
        ),
    ];
    render_section("Result", warnings.into_iter().chain(cards))
}

fn render_run(fit: &Identification, run: &RunFit) -> Html {
    let title = if fit.interface.period.is_some() {
        "time (s)"
    } else {
        "step"
    };
    let time_axis = Axis::between(title, 0.0, run.times.last().copied().unwrap_or(0.0));
    let hidden_axis = Axis::between("", time_axis.low, time_axis.high);
    let mut cards = Vec::new();
    for (input, samples) in fit
        .inputs
        .iter()
        .zip(&run.samples)
        .filter(|(_, samples)| !samples.is_empty())
    {
        let select_points = |select: fn(f64, f64) -> f64| {
            thin_points(
                samples
                    .iter()
                    .map(|&[time, reading, prediction]| (time, select(reading, prediction)))
                    .collect(),
            )
        };
        let readings = select_points(|reading, _| reading);
        let predictions = select_points(|_, prediction| prediction);
        let errors = select_points(|reading, prediction| reading - prediction);
        let value_axis = Axis::around(
            &input.name,
            readings.iter().chain(&predictions).map(|point| point.1),
        );
        let error_axis = Axis::around("error", errors.iter().flat_map(|point| [point.1, -point.1]));
        let reading_colour = tint(DATA_COLOUR, 0.6);
        let value_marks = [
            Mark::Dots(readings, reading_colour, 2),
            Mark::Line(predictions, ACCENT_COLOUR, 2),
        ];
        let error_marks = [
            Mark::Line(errors, DATA_COLOUR, 1),
            Mark::Dashed(vec![(time_axis.low, 0.0), (time_axis.high, 0.0)]),
        ];
        let content = [
            render_legend([
                (reading_colour, "log".into()),
                (ACCENT_COLOUR, "simulation".into()),
            ]),
            render_chart_with_height(230, &hidden_axis, &value_axis, value_marks),
            render_chart_with_height(160, &time_axis, &error_axis, error_marks),
        ];
        let caption = "The error is the log less the simulation. If it follows the commands, the equations omit an effect.";
        cards.push(render_card(&input.name, content, caption));
    }
    let values: Vec<String> = (run.values.iter())
        .map(|(name, value)| format!("`{name}` = {}", format_number((*value).into())))
        .collect();
    let caption = if values.is_empty() {
        String::new()
    } else {
        format!("Fitted to this run alone: {}.", values.join(", "))
    };
    cards.push(render_card(
        "Commands",
        render_commands(&fit.interface.controls, run, &time_axis),
        &caption,
    ));
    render_section(&run.name, cards)
}

fn render_commands(controls: &Controls, run: &RunFit, time_axis: &Axis) -> Vec<Html> {
    let render_command = |index: usize| {
        let commands = run.commands.iter().skip(index).step_by(controls.width());
        let ends = run.times.iter().skip(1).chain(run.times.last());
        let corners =
            (run.times.iter().zip(ends).zip(commands)).flat_map(|((&start, &end), &command)| {
                [start, end].map(|time| (time, f64::from(command)))
            });
        let points = thin_points(corners.collect());
        let axis = match controls.outputs().get(index) {
            Some(output) => Axis::around(&output.name, points.iter().map(|point| point.1)),
            None => Axis::named(
                "action",
                controls.names().into_iter().map(String::from).collect(),
            ),
        };
        render_chart_with_height(195, time_axis, &axis, [Mark::Line(points, TEXT_COLOUR, 1)])
    };
    (0..controls.width()).map(render_command).collect()
}

/// At most [`MAX_POINTS`] of the `points`: the lowest and the highest of each stretch.
fn thin_points(points: Vec<Point>) -> Vec<Point> {
    if points.len() <= MAX_POINTS {
        return points;
    }
    let find_extremes = |stretch: &[Point]| {
        let compare = |&a: &usize, &b: &usize| stretch[a].1.total_cmp(&stretch[b].1);
        let mut indices = [
            (0..stretch.len()).min_by(compare),
            (0..stretch.len()).max_by(compare),
        ];
        indices.sort_unstable();
        indices.map(|index| stretch[index.unwrap_or(0)])
    };
    points
        .chunks((2 * points.len()).div_ceil(MAX_POINTS))
        .flat_map(find_extremes)
        .collect()
}
