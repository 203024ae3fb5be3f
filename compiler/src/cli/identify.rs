//! `identify`

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tabled::builder::Builder;
use tabled::settings::Style;
use treeforge_fmu::{find_archive, identify_plant, replace_model_path};
use treeforge_identify::{Identification, LogSource, Settings};
use treeforge_policy::files;
use treeforge_report::{is_fit_page, render_fit};
use treeforge_rollout::format_significant;
use treeforge_trace::series::parse_time_unit;

use super::CommandOutput;
use super::plant::TimeoutArgs;

/// Fit the `?` parameters of a .plant file, so that the logged commands reproduce the logged inputs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge identify hotend.plant step-test.csv -o fitted.plant")]
pub(super) struct Args {
    /// A .plant file with lines such as `param gain = ?(0.1, 10)`
    template: PathBuf,
    /// CSV logs, with a column for the time, each output or the action, and the measured inputs
    #[arg(required = true)]
    logs: Vec<PathBuf>,
    /// The .plant file to write
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write each parameter as uniform(LOW, HIGH) over its 95% interval, so that a search covers it
    #[arg(long, requires = "output")]
    ranges: bool,
    /// The page that draws the fit over the logs [default: beside the output, as .html]
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write no page
    #[arg(long, conflicts_with = "report")]
    no_report: bool,
    /// Read an input, an output, `action` or `time` from the column with this heading; repeatable
    #[arg(long = "column", value_name = "NAME=HEADING", value_parser = parse_assignment)]
    columns: Vec<(String, String)>,
    /// The inputs to fit [default: all that are logged and depend on a `?`]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    inputs: Vec<String>,
    /// The unit of a numeric time column [default: the one in its heading, or seconds]
    #[arg(long, value_name = "UNIT", value_parser = parse_unit)]
    time_unit: Option<f64>,
    #[command(flatten)]
    timeout: TimeoutArgs,
}

fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, heading) = text
        .split_once('=')
        .ok_or("expected NAME=HEADING, as in temp=T1")?;
    Ok((name.trim().to_owned(), heading.trim().to_owned()))
}

fn parse_unit(text: &str) -> Result<f64, &'static str> {
    parse_time_unit(text).ok_or("expected ns, us, ms, s, min, h or d")
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<CommandOutput> {
        let archive = find_archive(&self.template)?;
        let inputs: Vec<&Path> = self
            .logs
            .iter()
            .chain([&self.template])
            .chain(&archive)
            .map(PathBuf::as_path)
            .collect();
        for output in self.output.iter().chain(&self.report) {
            files::ensure_distinct(output, &inputs)?;
        }
        if let (Some(output), Some(report)) = (&self.output, &self.report) {
            anyhow::ensure!(
                std::path::absolute(output)? != std::path::absolute(report)?
                    && !same_file::is_same_file(output, report).unwrap_or(false),
                "--output and --report name the same file"
            );
        }
        let mut settings = Settings::default();
        (settings.columns, settings.inputs) = (self.columns, self.inputs);
        settings.time_unit_seconds = self.time_unit;
        let sources = self
            .logs
            .iter()
            .map(|path| LogSource::open(path))
            .collect::<Result<_, _>>()?;
        let name = self.template.display().to_string();
        let mut fit = identify_plant(
            &self.template,
            sources,
            &settings,
            &self.timeout.to_fmu_options(),
        )?;

        let mut report = self.report;
        if let Some(output) = &self.output {
            let mut text = if self.ranges {
                fit.format_plant_with_ranges()
            } else {
                fit.format_plant()
            };
            if let Some(archive) = archive.filter(|_| !is_same_directory(&self.template, output)) {
                // The `model` line is relative to the file that holds it.
                text =
                    replace_model_path(&text, &name, &archive.canonicalize()?.to_string_lossy())?;
            }
            files::write(output, text)?;
            if report.is_none() && !self.no_report {
                report = choose_report_path(output, &mut fit.warnings);
            }
        }
        if let Some(path) = &report {
            files::write(path, render_fit(&fit, &name))?;
        }
        for warning in &fit.warnings {
            // A failure to print a warning cannot be reported.
            let _ = writeln!(std::io::stderr(), "warning: {warning}");
        }
        let mut text = format_fit(&fit)?;
        for path in self
            .output
            .iter()
            .chain(&report)
            .filter(|path| path.is_file())
        {
            writeln!(text, "wrote {}", path.display())?;
        }
        let mut json = build_json(&fit);
        json["report"] = json!(report.map(|path| path.display().to_string()));
        Ok(CommandOutput::new(text, json))
    }
}

fn is_same_directory(file: &Path, other_file: &Path) -> bool {
    let [directory, other] = [file, other_file].map(|path| path.with_file_name("."));
    same_file::is_same_file(directory, other).unwrap_or(false)
}

/// The page beside a `.plant` file, unless another file has that name.
fn choose_report_path(output: &Path, warnings: &mut Vec<String>) -> Option<PathBuf> {
    if !output.is_file() || output.extension()? != "plant" {
        return None;
    }
    let path = output.with_extension("html");
    let is_earlier_page =
        || path.is_file() && files::read_text(&path).is_ok_and(|text| is_fit_page(&text));
    if path.symlink_metadata().is_err() || is_earlier_page() {
        return Some(path);
    }
    warnings.push(format!(
        "{} exists and is not the page of a fit, so it is kept; name another with --report",
        path.display()
    ));
    None
}

fn format_fit(fit: &Identification) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for log in &fit.logs {
        write!(text, "{}: {} rows", log.path.display(), log.row_count)?;
        if log.run_count > 1 {
            write!(text, " in {} runs", log.run_count)?;
        }
        if let Some(timing) = log.timing {
            write!(text, ", {} s apart", format_significant(timing.interval, 4))?;
        }
        let columns: Vec<String> = (log.columns.iter())
            .map(|(name, heading)| format!("{name} = {heading:?}"))
            .collect();
        writeln!(text, "; {}", columns.join(", "))?;
    }
    let mut table = Builder::default();
    table.push_record([
        "parameter",
        "value",
        "standard error",
        "95% interval",
        "status",
    ]);
    let format_value = |value: f32| format_significant(value.into(), 5);
    for estimate in &fit.parameters {
        table.push_record([
            estimate.name.clone(),
            format_value(estimate.value),
            (estimate.standard_error)
                .map_or_else(String::new, |error| format_significant(error, 2)),
            (estimate.interval)
                .map_or_else(String::new, |ends| ends.map(format_value).join(" to ")),
            estimate.status.name().to_owned(),
        ]);
    }
    writeln!(text, "\n{}\n", table.build().with(Style::blank()))?;
    for run in fit.runs.iter().filter(|run| !run.values.is_empty()) {
        let values: Vec<String> = (run.values.iter())
            .map(|(name, value)| format!("{name} = {}", format_value(*value)))
            .collect();
        writeln!(text, "fitted to {} alone: {}", run.name, values.join(", "))?;
    }
    write!(
        text,
        "RMSE {} over {} readings",
        format_significant(fit.rmse, 4),
        fit.sample_count
    )?;
    if fit.inputs.len() > 1 {
        let errors: Vec<String> = (fit.inputs.iter())
            .map(|input| format!("{} {}", input.name, format_significant(input.rmse, 4)))
            .collect();
        write!(text, " ({})", errors.join(", "))?;
    }
    Ok(text + "\n")
}

/// The shortest decimal of `value`, where `json!` would write its expansion to `f64`.
fn convert_number(value: f32) -> Value {
    json!(value.to_string().parse::<f64>().ok())
}

fn build_json(fit: &Identification) -> Value {
    let parameters = (fit.parameters.iter())
        .map(|estimate| (estimate.name.clone(), convert_number(estimate.value)));
    let uncertainties = fit.parameters.iter().map(|estimate| {
        let fields = json!({
            "standard_error": estimate.standard_error,
            "interval": estimate.interval.map(|ends| ends.map(convert_number)),
            "status": estimate.status.name(),
        });
        (estimate.name.clone(), fields)
    });
    let inputs = fit.inputs.iter().map(|input| {
        let fields = json!({ "rmse": input.rmse, "r_squared": input.r_squared, "sample_count": input.sample_count });
        (input.name.clone(), fields)
    });
    let logs = fit.logs.iter().map(|log| {
        let columns = (log.columns.iter()).map(|(name, heading)| (name.clone(), json!(heading)));
        json!({
            "path": log.path.display().to_string(),
            "columns": Map::from_iter(columns),
            "row_count": log.row_count,
            "run_count": log.run_count,
            "interval": log.timing.map(|timing| timing.interval),
            "jitter": log.timing.map(|timing| timing.jitter),
            "gap_count": log.timing.map(|timing| timing.gap_count),
        })
    });
    let runs = fit.runs.iter().map(|run| {
        let values =
            (run.values.iter()).map(|(name, value)| (name.clone(), convert_number(*value)));
        json!({ "name": run.name, "values": Map::from_iter(values) })
    });
    json!({
        "parameters": Map::from_iter(parameters),
        "rmse": fit.rmse,
        "sample_count": fit.sample_count,
        "uncertainty": Map::from_iter(uncertainties),
        "combinations": fit.combinations,
        "inputs": Map::from_iter(inputs),
        "logs": Value::from_iter(logs),
        "runs": Value::from_iter(runs),
        "warnings": fit.warnings,
    })
}
