//! The page of `rules fit --report`.

mod map;

use std::cmp::Reverse;

use map::Map;
use treeforge_policy::Result;
use treeforge_rules::{Failure, Fit, Threshold};
use treeforge_trace::Trace;

use super::page::{
    Html, format_count, format_number, render_card, render_details, render_document,
    render_element, render_section, render_table, render_wide_card, truncate_text,
};

/// These limits keep a page small, whatever the trace.
const MAX_MAPS: usize = 16;
const MAX_LISTED: usize = 200;
/// The number of unexpected decisions that are shown before the reader expands the list.
const MAX_EXPANDED: usize = 15;

/// One page, which opens offline, on the `fit` of the template `name` to `trace`.
pub fn render_html(fit: &Fit, trace: &Trace, name: &str) -> Result<String> {
    let sections = [
        render_verdict(fit),
        render_section("The fit", [render_line_counts(fit), render_thresholds(fit)]),
        render_section("Where the rules hold", draw_maps(fit, trace)?),
        render_section("Unexpected decisions", [render_unexpected(fit)]),
    ];
    let log = trace.origin().file_name().unwrap_or_default();
    Ok(render_document(
        &format!("{name} on {}", log.display()),
        sections,
    ))
}

/// A figure for each line; past [`MAX_MAPS`], for those that fail most, and a list of the others.
fn draw_maps(fit: &Fit, trace: &Trace) -> Result<Vec<Html>> {
    let mut drawn: Vec<usize> = (0..fit.tallies.len()).collect();
    drawn.sort_by_key(|&line| Reverse(fit.tallies[line].failure_count()));
    let mut omitted = drawn.split_off(drawn.len().min(MAX_MAPS));
    drawn.sort_unstable();
    omitted.sort_unstable();
    let mut cards = (drawn.into_iter())
        .map(|line| Ok(Map::new(fit, trace, line)?.render_cards()))
        .collect::<Result<Vec<_>>>()?;
    if !omitted.is_empty() {
        let labels: Vec<String> = omitted.iter().map(|&line| label_line(fit, line)).collect();
        cards.push(render_wide_card(
            &format!("Not drawn: {}", format_count(omitted.len(), "line")),
            [render_element("p", &labels.join(", "))],
            &format!("Only the {MAX_MAPS} lines with the most failures have a figure."),
        ));
    }
    Ok(cards)
}

/// A line's action, with the line's number from 1 if that action has several lines.
fn label_line(fit: &Fit, line: usize) -> String {
    let action = &fit.tallies[line].action;
    let name = truncate_text(action, 30);
    match fit
        .tallies
        .iter()
        .filter(|tally| tally.action == *action)
        .count()
    {
        1 => name,
        _ => format!("{name} (line {})", line + 1),
    }
}

fn render_verdict(fit: &Fit) -> Html {
    let rules: Vec<String> = (0..fit.tallies.len())
        .map(|line| fit.rules.format_line(line))
        .collect();
    let proof = if fit.optimal {
        "No thresholds give fewer.".to_owned()
    } else {
        format!(
            "The time limit came before a proof; no thresholds give fewer than {}.",
            fit.bound
        )
    };
    let summary = format!(
        "{} on {} of {}. {proof} Of those steps, {} unexpected.",
        format_count(fit.failure_count(), "failure"),
        fit.failing_step_count,
        format_count(fit.steps, "step"),
        match fit.unexpected().count() {
            1 => "1 is".to_owned(),
            count => format!("{count} are"),
        }
    );
    let warnings = fit
        .warnings
        .iter()
        .map(|warning| render_element("p", &format!("Warning: {warning}")));
    [
        render_element("pre", &rules.join("\n")),
        render_element("p", &summary),
    ]
    .into_iter()
    .chain(warnings)
    .collect()
}

fn render_line_counts(fit: &Fit) -> Html {
    let rows = fit.tallies.iter().enumerate().map(|(line, tally)| {
        [
            label_line(fit, line),
            tally.explained.to_string(),
            tally.misses.to_string(),
            tally.false_alarms.to_string(),
        ]
    });
    render_card(
        "What each line explains",
        [render_table(
            ["action", "explained", "misses", "false alarms"],
            rows,
        )],
        "A miss took the action while the condition was false. A false alarm took another while it was true.",
    )
}

fn render_thresholds(fit: &Fit) -> Html {
    if fit.thresholds.is_empty() {
        return Html::default();
    }
    let row = |threshold: &Threshold| {
        let end = |end: Option<f64>, unbounded_text: &str| {
            end.map_or(unbounded_text.to_owned(), format_number)
        };
        let value = if threshold.unused {
            "unused".to_owned()
        } else {
            format_number(threshold.value)
        };
        [
            threshold.name.clone(),
            value,
            end(threshold.low, "−∞"),
            end(threshold.high, "∞"),
        ]
    };
    render_card(
        "Thresholds",
        [render_table(
            ["name", "value", "from", "to"],
            fit.thresholds.iter().map(row),
        )],
        "Each can move alone within its range, with no more failures. A narrow range means that the trace determines it closely.",
    )
}

fn render_unexpected(fit: &Fit) -> Html {
    let explanatory = fit.rules.informative_inputs();
    let row = |failure: &Failure| {
        let values = explanatory.iter().map(|&input| {
            format!(
                "{} = {}",
                truncate_text(&fit.rules.inputs()[input], 16),
                format_number(failure.values[input])
            )
        });
        let others = match failure.broken_line_count - 1 {
            0 => String::new(),
            count => format!(", and {}", format_count(count, "other line")),
        };
        [
            format_number(failure.distance),
            format!("{}, {}", failure.run, failure.step),
            format!(
                "{} ({} of {}{others})",
                truncate_text(&fit.rules.actions()[failure.action], 16),
                failure.kind,
                label_line(fit, failure.line)
            ),
            truncate_text(&values.collect::<Vec<_>>().join(", "), 200),
        ]
    };
    let count = fit.unexpected().count();
    let render_rows = |from: usize, to: usize| {
        render_table(
            ["distance", "run, step", "action", "values"],
            fit.unexpected().take(to).skip(from).map(row),
        )
    };
    let content = match count {
        0 if fit.worst_failures.len() < fit.failing_step_count => {
            render_element("p", "None was found within the time limit.")
        }
        0 => render_element("p", "There are none."),
        1..=MAX_EXPANDED => render_rows(0, count),
        _ => Html::from_iter([
            render_rows(0, MAX_EXPANDED),
            render_details("More", render_rows(MAX_EXPANDED, MAX_LISTED)),
        ]),
    };
    let rest = if count > MAX_LISTED {
        format!(" These are the first {MAX_LISTED} of {count}; `--json` gives all.")
    } else {
        String::new()
    };
    let caption = format!(
        "Steps whose {} from a rule is above {}, the furthest first. Each is listed once, with the line that it is furthest from.{rest}",
        fit.metric, fit.tolerance
    );
    render_wide_card("Ranked by distance from the rule", [content], &caption)
}
