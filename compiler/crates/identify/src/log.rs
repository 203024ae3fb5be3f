//! Reads a log's commands and readings, by the plant's names.

use std::path::PathBuf;

use treeforge_policy::{Controls, Error, Interface, Result};
use treeforge_trace::names::find_unique;
use treeforge_trace::series::{Field, Run, SeriesReader};
use treeforge_trace::{ACTION, STEP};

use crate::dependencies::Dependencies;
use crate::timing::{self, Timing};
use crate::{LogSource, Settings, round_significant};

const TIME: &str = "time";

pub(crate) struct Log {
    pub origin: PathBuf,
    /// Each name that was read, and the heading of its column.
    pub columns: Vec<(String, String)>,
    /// The indices of the plant's inputs that it holds.
    pub inputs: Vec<usize>,
    pub runs: Vec<LoggedRun>,
    /// `None` if each row is one step.
    pub timing: Option<Timing>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub(crate) struct LoggedRun {
    /// The seconds since the first row; steps, if the plant has no period.
    pub times: Vec<f64>,
    pub row_numbers: Vec<u64>,
    /// For each row, the action's index or one value per output.
    pub commands: Vec<f32>,
    /// For each row, one value per logged input; NaN if it is missing.
    pub readings: Vec<f32>,
}

/// Rejects a column assignment whose name the plant does not have.
pub(crate) fn check_names(interface: &Interface, settings: &Settings) -> Result<(), String> {
    let mut names = [
        interface.input_names(),
        interface.controls.names(),
        vec![TIME, ACTION],
    ]
    .concat();
    names.sort_unstable();
    names.dedup();
    (settings.columns.iter())
        .try_for_each(|(name, _)| find_unique(name, &names, "input or control").map(drop))
}

/// Finds the columns of one log.
struct ColumnMatcher<'a, 'b> {
    reader: &'a SeriesReader<'b>,
    settings: &'a Settings,
    /// The name and the column of each field: first the commands, then the readings.
    fields: Vec<(&'a str, usize)>,
}

impl<'a> ColumnMatcher<'a, '_> {
    fn find_assigned_column(&self, name: &str) -> Result<Option<usize>> {
        (self.settings.columns.iter())
            .rfind(|(assigned_name, _)| assigned_name.eq_ignore_ascii_case(name))
            .map(|(_, heading)| self.reader.require_column(heading))
            .transpose()
    }

    fn find_column(&self, name: &str) -> Result<Option<usize>> {
        (self.find_assigned_column(name)?)
            .map_or_else(|| self.reader.find_column(name), |column| Ok(Some(column)))
    }

    fn is_used(&self, column: usize) -> bool {
        self.fields.iter().any(|field| field.1 == column)
    }

    /// Adds a field for each output, for the action, or else for each action that has a column.
    fn match_commands(&mut self, controls: &'a Controls) -> Result<()> {
        let (Controls::Actions(actions) | Controls::Allowed(actions)) = controls else {
            for name in controls.names() {
                // A trace calls the output `action_NAME`, and may have an input `NAME` too.
                let traced_column = self.reader.find_column(&format!("{ACTION}_{name}"))?;
                let column = (self.find_assigned_column(name)?.or(traced_column))
                    .map_or_else(|| self.reader.require_column(name), Ok)?;
                self.fields.push((name, column));
            }
            return Ok(());
        };
        if let Some(column) = self.find_column(ACTION)? {
            self.fields.push((ACTION, column));
            return Ok(());
        }
        for name in actions {
            let column = self.find_column(name)?;
            self.fields
                .extend(column.map(|column| (name.as_str(), column)));
        }
        if self.fields.len() + 1 < actions.len().max(2) {
            let column = (self.reader.find_column_by_labels(actions))
                .map_or_else(|| self.reader.require_column(ACTION), Ok)?;
            self.fields = vec![(ACTION, column)];
        }
        Ok(())
    }

    /// The time's column, and whether it counts steps.
    fn find_time_column(&self) -> Result<Option<(usize, bool)>> {
        let used_columns: Vec<usize> = self.fields.iter().map(|field| field.1).collect();
        let column = (self.find_assigned_column(TIME)?)
            .or_else(|| self.reader.find_time_column(&used_columns));
        Ok(match column {
            Some(column) => Some((column, false)),
            None => (self.reader.find_column(STEP)?)
                .filter(|&column| !self.is_used(column))
                .map(|column| (column, true)),
        })
    }
}

impl Log {
    /// Reads the commands, and those of the `candidate_inputs` that the log holds.
    pub fn read(
        source: LogSource<'_>,
        interface: &Interface,
        candidate_inputs: &[usize],
        dependencies: &Dependencies,
        settings: &Settings,
    ) -> Result<Self> {
        let LogSource { origin, reader } = source;
        let build_error = |cause: String| Error::content(&origin, cause);
        let (controls, input_names) = (&interface.controls, interface.input_names());
        let headings = settings.columns.iter().map(|(_, heading)| heading.as_str());
        let expected_names: Vec<&str> = (input_names.iter().copied().chain(controls.names()))
            .chain(headings)
            .chain([TIME, ACTION])
            .collect();
        let reader = SeriesReader::new(reader, &origin, &expected_names)?;
        let mut matcher = ColumnMatcher {
            reader: &reader,
            settings,
            fields: Vec::new(),
        };
        matcher.match_commands(controls)?;
        let command_count = matcher.fields.len();

        let (mut inputs, mut missing_inputs) = (Vec::new(), Vec::new());
        for &input in candidate_inputs {
            let name = input_names[input];
            match matcher
                .find_column(name)?
                .filter(|&column| !matcher.is_used(column))
            {
                Some(column) => {
                    matcher.fields.push((name, column));
                    inputs.push(input);
                }
                None if dependencies.depends_on_parameters(input) => missing_inputs.push(name),
                None => {}
            }
        }
        if !inputs
            .iter()
            .any(|&input| dependencies.depends_on_parameters(input))
        {
            let name = missing_inputs[0];
            reader.require_column(name)?;
            return Err(build_error(format!(
                "the input `{name}` and a command need a column each"
            )));
        }
        let mut warnings: Vec<String> = (missing_inputs.iter())
            .map(|name| format!("no column holds the input `{name}`, so it is not fitted"))
            .collect();

        let time_column = matcher.find_time_column()?;
        let named_fields = matcher.fields;
        let columns: Vec<(String, String)> = (named_fields.iter().copied())
            .chain(time_column.map(|(column, _)| (TIME, column)))
            .map(|(name, column)| (name.to_owned(), reader.get_heading(column).to_owned()))
            .collect();
        let mut fields: Vec<Field<'_>> = (named_fields.iter())
            .map(|&(_, column)| Field {
                column,
                labels: &[],
            })
            .collect();
        let command_names: Vec<String> = columns[..command_count]
            .iter()
            .map(|(name, _)| name.clone())
            .collect();
        if let Controls::Actions(actions) = controls
            && command_names == [ACTION]
        {
            fields[0].labels = actions;
        }
        let mut series = reader.read_series(time_column.map(|(column, _)| column), &fields)?;
        warnings.extend(series.skipped_rows.iter().map(ToString::to_string));
        for (field, text_cells) in series.text_cells.iter().enumerate() {
            match text_cells {
                Some((_, first)) if field < command_count => {
                    return Err(build_error(first.clone()));
                }
                Some((count, first)) => warnings.push(format!(
                    "readings that hold text count as missing: {count} (first: {first})"
                )),
                None => {}
            }
        }

        let clock = time_column
            .filter(|&(_, counts_steps)| !counts_steps)
            .map(|_| timing::Clock {
                heading: &columns[fields.len()].1,
                unit_seconds: settings.time_unit_seconds.or(series.unit_seconds),
            });
        if time_column.is_none() && interface.period.is_some() {
            warnings.push(
                "no column holds the time, so each row is taken to last one period".to_owned(),
            );
        }
        let timing =
            timing::convert_times(&mut series.runs, clock, interface.period, &mut warnings)
                .map_err(build_error)?;
        let mut runs = Vec::new();
        for run in &series.runs {
            let run = split_fields(run, controls, &command_names).map_err(build_error)?;
            runs.extend(
                run.readings
                    .iter()
                    .any(|reading| !reading.is_nan())
                    .then_some(run),
            );
        }
        if runs.is_empty() {
            let has_values = |field: usize| {
                let mut rows = series
                    .runs
                    .iter()
                    .flat_map(|run| run.values.chunks(fields.len()));
                rows.any(|row| !row[field].is_nan())
            };
            let cause = match (0..fields.len()).find(|&field| !has_values(field)) {
                Some(field) => format!("the column of `{}` holds no value", columns[field].0),
                None => "no row has a reading, with every command given in or above it".to_owned(),
            };
            return Err(build_error(cause));
        }
        warnings.extend(check_command_ranges(&runs, controls));
        Ok(Self {
            origin,
            columns,
            inputs,
            runs,
            timing,
            warnings,
        })
    }
}

/// Separates commands and readings. An empty command keeps its previous value, and the run starts
/// at the first row at which all are known.
fn split_fields(
    run: &Run,
    controls: &Controls,
    command_names: &[String],
) -> Result<LoggedRun, String> {
    let mut logged = LoggedRun::default();
    let mut held = vec![f32::NAN; command_names.len()];
    let mut start_time = None;
    let rows = run.values.chunks_exact(run.values.len() / run.times.len());
    for ((values, &time), &row_number) in rows.zip(&run.times).zip(&run.row_numbers) {
        let (commands, readings) = values.split_at(held.len());
        for (held, &command) in held
            .iter_mut()
            .zip(commands)
            .filter(|(_, command)| !command.is_nan())
        {
            *held = command as f32;
        }
        if held.iter().any(|command| command.is_nan()) {
            continue;
        }
        match controls {
            Controls::Actions(actions) if command_names != [ACTION] => {
                let action = decode_indicators(&held, command_names, actions).ok_or_else(|| {
                    format!("row {row_number} does not choose one action: one of the columns {} must be 1, and the others 0", command_names.join(", "))
                })?;
                logged.commands.push(action as f32);
            }
            _ => logged.commands.extend(&held),
        }
        logged.times.push(time - *start_time.get_or_insert(time));
        logged.row_numbers.push(row_number);
        logged
            .readings
            .extend(readings.iter().map(|&reading| reading as f32));
    }
    Ok(logged)
}

/// The action whose indicator is 1, or else the one action that has no column.
fn decode_indicators(indicators: &[f32], names: &[String], actions: &[String]) -> Option<usize> {
    let mut active = indicators
        .iter()
        .zip(names)
        .filter(|&(&indicator, _)| indicator != 0.0);
    match (active.next(), active.next()) {
        (None, _) => actions.iter().position(|action| !names.contains(action)),
        (Some((1.0, name)), None) => actions.iter().position(|action| action == name),
        _ => None,
    }
}

fn check_command_ranges(runs: &[LoggedRun], controls: &Controls) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, output) in controls.outputs().iter().enumerate() {
        let (range, name) = (output.range, &output.name);
        let measure_excess = |command: f32| (command - range.clamp(command)).abs();
        let extreme = (runs.iter())
            .flat_map(|run| {
                run.commands
                    .iter()
                    .copied()
                    .skip(index)
                    .step_by(controls.width())
            })
            .max_by(|&a, &b| measure_excess(a).total_cmp(&measure_excess(b)));
        if let Some(command) =
            extreme.filter(|&command| measure_excess(command) > 1e-3 * range.half_width())
        {
            warnings.push(format!(
                "`{name}` reaches {}, outside its range [{}, {}]; the fit uses it unclamped, so check its unit",
                round_significant(command.into(), 4), range.low, range.high
            ));
        }
    }
    warnings
}
