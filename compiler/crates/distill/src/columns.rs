//! Which columns of a log are inputs and which are decisions, and how they map onto a plant.

use treeforge_policy::{Controls, Error, Input, Interface, Output, Range, Result};
use treeforge_rollout::PlantDescription;
use treeforge_trace::{Trace, names};

use super::Settings;
use super::actions::{collect_action_values, index_actions, list_actions};
use super::examples::{Decisions, Examples, Matrix};
use super::report::LogReport;
use super::selection::{find_columns, select_inputs};
use super::steps::select_steps;

/// A numeric `action` with more values than this is continuous.
const MAX_DISCRETE_ACTIONS: usize = 32;

/// The first of the `plants` that has exactly the trace's inputs and all its actions or outputs, by
/// name and within their ranges: the one on which `trace` must have recorded it.
pub fn find_matching_plant<'a>(
    trace: &Trace,
    plants: impl IntoIterator<Item = &'a PlantDescription>,
) -> Option<&'a PlantDescription> {
    let settings = Settings::default();
    let outputs = find_output_columns(trace, &settings).ok()?;
    let default_inputs = select_inputs(trace, &settings, &outputs).ok()?.inputs;
    let get_name = |column: usize| trace.columns()[column].name();
    let is_within = |column: usize, range: Range| {
        (trace.columns()[column].values_with_gaps().iter())
            .all(|&value| value.is_nan() || (range.low..=range.high).contains(&(value as f32)))
    };
    plants
        .into_iter()
        .find(|PlantDescription { interface, .. }| {
            let input_names = interface.input_names();
            let inputs: Vec<usize> = (0..trace.columns().len())
                .filter(|&column| input_names.contains(&get_name(column)))
                .collect();
            let has_inputs = inputs
                .iter()
                .map(|&column| get_name(column))
                .eq(input_names)
                && default_inputs.iter().all(|column| inputs.contains(column))
                && std::iter::zip(&interface.inputs, inputs).all(|(input, column)| {
                    input.range.is_none_or(|range| is_within(column, range))
                });
            has_inputs
                && match &interface.controls {
                    Controls::Outputs(declared) => {
                        declared.len() == outputs.len()
                            && std::iter::zip(declared, &outputs).all(|(output, &column)| {
                                names::parse_output_name(get_name(column)) == Some(&output.name)
                                    && is_within(column, output.range)
                            })
                    }
                    Controls::Actions(action_names) => {
                        outputs.is_empty()
                            && trace
                                .actions()
                                .iter()
                                .all(|action| action_names.contains(action))
                    }
                    Controls::Allowed(_) => false,
                }
        })
}

/// The columns and steps of a log that a tree is trained on, and their interface.
pub(super) struct Mapping<'a> {
    trace: &'a Trace,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    /// The steps that are used, in the log's order.
    pub(super) steps: Vec<u32>,
    /// Each logged action's index in the interface, if it is used. Empty for continuous outputs.
    pub(super) action_indices: Vec<Option<u32>>,
    pub(super) interface: Interface,
    pub(super) report: LogReport,
}

impl<'a> Mapping<'a> {
    pub(super) fn new(trace: &'a Trace, settings: &Settings) -> Result<Self> {
        let mut outputs = find_output_columns(trace, settings)?;
        let is_discrete = outputs.is_empty();
        if is_discrete && trace.actions().is_empty() {
            return Err(Error::content(
                trace.origin(),
                "its decisions are continuous, but the plant takes actions",
            ));
        }
        let selection = select_inputs(trace, settings, &outputs)?;
        selection.validate(trace)?;
        let inputs = selection.inputs;
        let (steps, skipped_rows) = if settings.inputs.is_empty() {
            select_steps(trace, &[&outputs[..], &inputs].concat(), &[])?
        } else {
            select_steps(trace, &outputs, &inputs)?
        };
        if steps.len() < 3 {
            let cause = format!(
                "a tree needs at least 3 complete steps, for training, validation and testing, but there are {}",
                steps.len()
            );
            return Err(Error::content(trace.origin(), cause));
        }
        let interface = match &settings.plant {
            Some(plant) => {
                match_plant_interface(trace, plant, inputs.len(), &mut outputs)?;
                plant.interface.clone()
            }
            None => build_interface(trace, &inputs, &outputs, &steps),
        };
        interface
            .validate()
            .map_err(|cause| Error::content(trace.origin(), cause))?;
        let list_names = |columns: &[usize]| {
            columns
                .iter()
                .map(|&column| trace.columns()[column].name().to_owned())
                .collect()
        };
        let mut report = LogReport {
            inputs: list_names(&inputs),
            decision_columns: list_names(&outputs),
            omitted_columns: selection.omitted,
            rows: steps.len(),
            skipped_rows: [trace.skipped_rows(), &skipped_rows].concat(),
            ..LogReport::default()
        };
        let mut action_indices = Vec::new();
        if is_discrete {
            action_indices = index_actions(trace, &interface, &steps)?;
            report.decision_columns = list_names(&[trace.action_column()]);
            let spellings = trace.labels().iter().map(|label| &label.spellings);
            report.merged_labels = spellings
                .filter(|spellings| spellings.len() > 1)
                .cloned()
                .collect();
        }
        Ok(Self {
            trace,
            inputs,
            outputs,
            steps,
            action_indices,
            interface,
            report,
        })
    }

    /// The examples are the steps in this `order`, which must be among [`Self::steps`].
    pub(super) fn build_examples(&self, order: &[u32]) -> Examples {
        let build_matrix = |columns: &[usize]| {
            let values: Vec<&[f64]> = columns
                .iter()
                .map(|&column| self.trace.columns()[column].values_with_gaps())
                .collect();
            Matrix::from_columns(&values, order)
        };
        let decisions = match &self.interface.controls {
            Controls::Outputs(declared) => {
                Decisions::Outputs(build_matrix(&self.outputs), declared.clone())
            }
            Controls::Actions(action_names) | Controls::Allowed(action_names) => {
                let choices = (order.iter()).filter_map(|&step| {
                    self.action_indices[self.trace.action_indices()[step as usize] as usize]
                });
                Decisions::Actions(choices.collect(), action_names.len())
            }
        };
        Examples {
            inputs: build_matrix(&self.inputs),
            decisions,
        }
    }
}

/// Empty if the decisions are named actions.
fn find_output_columns(trace: &Trace, settings: &Settings) -> Result<Vec<usize>> {
    let columns = trace.columns();
    let action = &columns[trace.action_column()];
    if !settings.outputs.is_empty() {
        return find_columns(trace, &settings.outputs);
    }
    let output_count = columns
        .iter()
        .filter(|column| names::parse_output_name(column.name()).is_some())
        .count();
    let is_continuous = match &settings.plant {
        Some(plant) => !plant.interface.controls.outputs().is_empty(),
        // Ambiguous numbers must be rejected as numbers, and not be parsed as names.
        None => {
            action.is_quantity() && {
                let has_fraction =
                    (action.values_with_gaps().iter()).any(|value| value.fract().abs() > 0.0);
                let is_switch = (trace.actions().iter())
                    .any(|name| ["on", "off", "yes", "no"].contains(&&*name.to_lowercase()));
                names::parse_output_name(action.name()).is_some()
                    && !(is_switch && output_count == 1)
                    || has_fraction && 10 * action.reading_count() >= 9 * trace.step_count()
                    || !(1..=MAX_DISCRETE_ACTIONS).contains(&trace.actions().len())
                        && trace.is_numeric(trace.action_column())
                    || action.first_ambiguity().is_some()
            }
        }
    };
    Ok(match names::parse_output_name(action.name()) {
        _ if !is_continuous => Vec::new(),
        Some(_) => (0..columns.len())
            .filter(|&column| names::parse_output_name(columns[column].name()).is_some())
            .collect(),
        None => vec![trace.action_column()],
    })
}

/// Checks the counts, and sorts `outputs` that have the plant's names into its order.
fn match_plant_interface(
    trace: &Trace,
    plant: &PlantDescription,
    inputs: usize,
    outputs: &mut Vec<usize>,
) -> Result<()> {
    let declared = plant.interface.controls.outputs();
    for (role, actual_count, expected_count) in [
        ("inputs", inputs, plant.interface.inputs.len()),
        ("outputs", outputs.len(), declared.len()),
    ] {
        if actual_count != expected_count {
            return Err(Error::content(
                trace.origin(),
                format!(
                    "gives {actual_count} {role}, but {} has {expected_count}",
                    plant.name
                ),
            ));
        }
    }
    let logged: Vec<&str> = outputs
        .iter()
        .map(|&column| get_output_name(trace, column))
        .collect();
    let indices: Option<Vec<usize>> = declared
        .iter()
        .map(|output| names::find_matches(&output.name, &logged).pop())
        .collect();
    if let Some(indices) = indices {
        *outputs = indices.into_iter().map(|index| outputs[index]).collect();
    }
    Ok(())
}

fn get_output_name(trace: &Trace, column: usize) -> &str {
    let name = trace.columns()[column].name();
    names::parse_output_name(name)
        .filter(|stripped| treeforge_policy::syntax::is_name(stripped))
        .unwrap_or(name)
}

/// The interface that these columns have on these `steps`.
fn build_interface(trace: &Trace, inputs: &[usize], outputs: &[usize], steps: &[u32]) -> Interface {
    let inputs = (inputs.iter())
        .map(|&column| Input {
            name: trace.columns()[column].name().to_owned(),
            range: None,
        })
        .collect();
    if outputs.is_empty() {
        let actions = list_actions(trace, steps);
        let names = actions
            .iter()
            .map(|&action| trace.actions()[action].clone());
        return Interface {
            period: None,
            action_values: collect_action_values(trace, &actions),
            ..Interface::new(inputs, Controls::Actions(names.collect()))
        };
    }
    let build_output = |&column: &usize| {
        let values = trace.columns()[column].values_with_gaps();
        let values = steps.iter().map(|&step| values[step as usize] as f32);
        Output {
            slew: None,
            name: get_output_name(trace, column).to_owned(),
            range: Range {
                low: values.clone().fold(f32::MAX, f32::min),
                high: values.fold(f32::MIN, f32::max),
            },
            is_integer: false,
        }
    };
    Interface::new(
        inputs,
        Controls::Outputs(outputs.iter().map(build_output).collect()),
    )
}
