//! Mazzi, Castellini and Farinelli's three rule templates for velocity regulation.

use std::path::Path;

use treeforge_policy::Result;
use treeforge_rules::planner::{self, VelocityRegulation};
use treeforge_rules::{self as rules, Template};
use treeforge_trace::Trace;

use super::{Cell, Options, Source, Table};

const PUBLISHED_STEPS: usize = 370;
const INITIAL_FAST: &str = "select fast when p0 >= x1 or p2 <= x2";
const FAST: &str =
    "select fast when not (step == 35) and (p0 >= x1 or p2 <= x2 or (p0 >= x3 and p1 >= x4))";
const SLOW: &str = "select slow when step == 35 or p1 >= y1 or p2 >= y2";

/// Each iteration's lines, with the published failures and thresholds.
const ITERATIONS: [(&[&str], usize, &[f64]); 3] = [
    (&[INITIAL_FAST], 6, &[0.858, 0.004]),
    (&[FAST], 2, &[0.841, 0.004, 0.789, 0.156]),
    (
        &[FAST, SLOW],
        38,
        &[0.841, 0.004, 0.789, 0.156, 0.244, 0.024],
    ),
];
const THRESHOLDS: [&str; 6] = ["x1", "x2", "x3", "x4", "y1", "y2"];

pub(super) fn build_iterations_table(plan: &Options) -> Result<Table> {
    let settings = planner::Settings {
        runs: if plan.full { 100 } else { 10 },
        ..planner::Settings::default()
    };
    let (mut csv, origin) = (Vec::new(), Path::new("the planner's trace"));
    planner::plan(&VelocityRegulation, &settings, &mut csv, origin, &|| {})?;
    let trace = Trace::from_csv(&csv[..], origin)?;

    let columns = [
        "iteration",
        "steps",
        "failures",
        "per 100 steps",
        "unexpected",
    ];
    let mut table = Table::new(
        "VelocityRegulation: the three rule templates",
        columns.iter().chain(&THRESHOLDS),
    );
    for (iteration, (lines, failures, thresholds)) in (1..).zip(ITERATIONS) {
        let row = |steps: usize, failures: usize, unexpected: Option<usize>| {
            let rate = Cell::score(100.0 * failures as f64 / steps as f64);
            [
                Cell::count(iteration),
                Cell::count(steps),
                Cell::count(failures),
                rate,
                Cell::count(unexpected),
            ]
            .into_iter()
        };
        let thresholds = thresholds.iter().map(|&value| Cell::Number(value, 3));
        table.push(
            Source::Published,
            row(PUBLISHED_STEPS, failures, None).chain(thresholds),
        );

        let template: Template = format!(
            "#: actions slow, medium, fast\n{}\nwhere x1 >= 0.8",
            lines.join("\n")
        )
        .parse()?;
        let fit = rules::fit(&template, &trace, &rules::Settings::default())?;
        let thresholds = THRESHOLDS.map(|name| {
            let used = fit
                .thresholds
                .iter()
                .find(|threshold| threshold.name == name && !threshold.unused);
            used.map_or(Cell::Empty, |threshold| Cell::Number(threshold.value, 3))
        });
        let figures = row(
            fit.steps,
            fit.failure_count(),
            Some(fit.unexpected().count()),
        );
        table.push(Source::Computed, figures.chain(thresholds));
        if !fit.optimal {
            table.notes.push(format!(
                "The fit of iteration {iteration} ran out of time, and may not be the best."
            ));
        }
    }
    table.notes.push(format!(
        "The paper's trace is not published, so these rules are fitted to {} fresh runs of POMCP. The best thresholds \
         are not unique: compare the rates of failure. A threshold is left blank if its case explains no step.",
        settings.runs
    ));
    Ok(table)
}
