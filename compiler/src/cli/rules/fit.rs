//! `rules fit`

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use treeforge_policy::files;
use treeforge_report as report;
use treeforge_rules::{Failure, Fit, Settings, TOLERANCE, Template, fit};
use treeforge_trace::{ACTION, Trace};

use super::super::{CommandOutput, Context};

/// Find the thresholds that explain a trace best, and the decisions that break the rules
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  echo 'select fast when p0 >= x1 or p2 <= x2' > fast.rules\n  treeforge rules fit fast.rules velocity.csv -o fitted.rules"
)]
pub(super) struct Args {
    /// A .rules file; a name that is no column of the trace is a threshold to be found
    template: PathBuf,
    /// A CSV or XES log
    trace: PathBuf,
    /// Save the fitted rules
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write a page that shows the rules' regions, the failures and the unexpected decisions
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// After this long, give the best fit so far and its bound
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::default().time_limit.as_secs_f64(), value_parser = parse_non_negative)]
    time_limit: f64,
    /// A failure further than this from its rule is unexpected
    #[arg(long, value_name = "TAU", default_value_t = TOLERANCE, value_parser = parse_non_negative)]
    tolerance: f64,
    /// The column that holds the decisions
    #[arg(long, value_name = "COLUMN", default_value = ACTION)]
    action: String,
    /// How many unexpected decisions to print; --json gives all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

fn parse_non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&number| number >= 0.0)
        .ok_or("expected a number of at least 0")
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        let start = Instant::now();
        for output in self.output.iter().chain(&self.report) {
            files::ensure_distinct(output, &[&self.template, &self.trace])?;
        }
        let place = |path: &Option<PathBuf>| {
            path.as_ref()
                .and_then(|path| std::path::absolute(path).ok())
        };
        anyhow::ensure!(
            self.output.is_none() || place(&self.output) != place(&self.report),
            "--output and --report name the same file"
        );
        let template = Template::load(&self.template)?;
        let trace = Trace::load_with_action(&self.trace, &self.action)?;
        let settings = Settings {
            time_limit: Duration::try_from_secs_f64(self.time_limit)
                .unwrap_or(Duration::MAX)
                .saturating_sub(start.elapsed()),
            tolerance: self.tolerance,
        };
        let fit = fit(&template, &trace, &settings)?;
        for warning in &fit.warnings {
            // A closed stream must not cost the result.
            let _ = writeln!(std::io::stderr(), "warning: {warning}");
        }
        if let Some(output) = &self.output {
            fit.rules.save(output)?;
        }
        if let Some(page) = &self.report {
            let name = self
                .template
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            files::write(page, report::rules::render_html(&fit, &trace, &name)?)?;
        }
        // The JSON lists every unexpected step, so it is built only on request.
        let json = if context.json {
            format_json(&fit)
        } else {
            json!({})
        };
        Ok(CommandOutput::new(format_text(&fit, self.top)?, json))
    }
}

/// The values of a failing step on these `inputs`, by name.
fn list_values<'a>(
    fit: &'a Fit,
    inputs: &'a [usize],
    failure: &'a Failure,
) -> impl Iterator<Item = (&'a String, f64)> {
    inputs
        .iter()
        .map(|&input| (&fit.rules.inputs()[input], failure.values[input]))
}

fn format_text(fit: &Fit, top: usize) -> Result<String, fmt::Error> {
    let mut out = String::new();
    for (line, statistics) in fit.tallies.iter().enumerate() {
        writeln!(out, "{}", fit.rules.format_line(line))?;
        writeln!(
            out,
            "    explains {} of {} `{}` steps; misses {}, false alarms {}",
            statistics.explained,
            statistics.explained + statistics.misses,
            statistics.action,
            statistics.misses,
            statistics.false_alarms
        )?;
    }
    write!(
        out,
        "\nFailures: {} in {} steps, ",
        fit.failure_count(),
        fit.steps
    )?;
    if fit.optimal {
        writeln!(out, "proven to be the fewest.\n")?;
    } else {
        writeln!(
            out,
            "not proven optimal within the time limit; no fit has fewer than {}.\n",
            fit.bound
        )?;
    }
    if fit.failing_step_count < fit.failure_count() {
        writeln!(
            out,
            "Failing steps: {}, since a step can fail several lines.\n",
            fit.failing_step_count
        )?;
    }
    for threshold in &fit.thresholds {
        let setting = format!("{} = {}", threshold.name, threshold.value);
        let note = if threshold.unused {
            "; unused, as its case explains no step"
        } else {
            ""
        };
        writeln!(
            out,
            "{setting:<20} no worse within {}{note}",
            threshold.format_range()
        )?;
    }
    let count = fit.unexpected().count();
    writeln!(
        out,
        "\nUnexpected decisions: {count} ({} above {})",
        fit.metric, fit.tolerance
    )?;
    if count > 0 && top > 0 {
        writeln!(
            out,
            "{:>8} {:>6} {:>6}  {:<12} broken line",
            "distance", "run", "step", "action"
        )?;
    }
    let (actions, used) = (fit.rules.actions(), fit.rules.informative_inputs());
    for failure in fit.unexpected().take(top) {
        let Failure {
            distance,
            run,
            step,
            action,
            line,
            kind,
            ..
        } = failure;
        let mut broken = format!("{}: {kind}", fit.tallies[*line].action);
        if failure.broken_line_count > 1 {
            write!(broken, " (+{})", failure.broken_line_count - 1)?;
        }
        let values: Vec<String> = list_values(fit, &used, failure)
            .map(|(name, value)| format!("{name} = {}", value as f32))
            .collect();
        writeln!(
            out,
            "{distance:>8.4} {run:>6} {step:>6}  {:<12} {broken:<24} {}",
            actions[*action],
            values.join(", ")
        )?;
    }
    if count > top {
        writeln!(out, "… and {} more", count - top)?;
    }
    Ok(out)
}

fn format_json(fit: &Fit) -> Value {
    let used = fit.rules.informative_inputs();
    let whole = |number: f64| {
        if number == number as i64 as f64 {
            json!(number as i64)
        } else {
            json!(number)
        }
    };
    let unexpected = fit.unexpected().map(|failure| {
        json!({
            "index": failure.index,
            "run": whole(failure.run),
            "step": whole(failure.step),
            "action": fit.rules.actions()[failure.action],
            "line": failure.line,
            "kind": failure.kind,
            "broken_line_count": failure.broken_line_count,
            "distance": failure.distance,
            "inputs": list_values(fit, &used, failure).map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>(),
        })
    });
    let mut reply = json!({
        "steps": fit.steps,
        "failures": fit.failure_count(),
        "failing_step_count": fit.failing_step_count,
        "unmeasured_step_count": fit.failing_step_count - fit.worst_failures.len(),
        "optimal": fit.optimal,
        "bound": fit.bound,
        "values": fit.thresholds.iter().map(|threshold| (threshold.name.clone(), json!(threshold.value))).collect::<Map<_, _>>(),
        "thresholds": fit.thresholds,
        "rules": (0..fit.tallies.len()).map(|line| fit.rules.format_line(line)).collect::<Vec<_>>(),
        "lines": fit.tallies,
        "metric": fit.metric,
        "tolerance": fit.tolerance,
        "warnings": fit.warnings,
    });
    reply["unexpected"] = unexpected.collect();
    reply
}
