//! Resolves the variables of a `.plant` file against an FMU's description.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use treeforge_equations::{MODEL_PREFIX, Model, Value, VariableName};
use treeforge_policy::syntax::Cursor;
use treeforge_policy::{Result, format_suggestion};

use crate::description::{ModelDescription, ValueType, Variable};

const MAX_ARRAY_LENGTH: usize = 1 << 22;
/// The elements of a longer array are signals only if the `.plant` file reads them.
const MAX_SIGNAL_ARRAY_LENGTH: usize = 256;

/// A scalar variable, or one element of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Element {
    pub value_type: ValueType,
    pub reference: u32,
    /// Its index in row-major order, and the number of the variable's elements.
    pub index: usize,
    pub length: usize,
}

/// An element that the FMU receives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub element: Element,
    /// The start values of its variable. FMI sets an array only as a whole.
    pub start: Vec<f64>,
    /// Its value at the start of an episode, if that is not its start value.
    pub initial: Option<Value>,
    /// Its value in each step, if that changes.
    pub value: Option<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// What is set before the initialization mode.
    pub parameters: Vec<Assignment>,
    /// What is set in the initialization mode, and before each step.
    pub inputs: Vec<Assignment>,
    /// One for each reading of the coupling.
    pub readings: Vec<Element>,
    /// The signals that follow those of the equations.
    pub other_signals: Vec<Element>,
}

pub(crate) struct Resolver<'a> {
    description: &'a ModelDescription,
    indices: HashMap<&'a str, usize>,
    /// The `.plant` file.
    source: Cursor<'a>,
}

impl Element {
    /// What identifies its variable. FMI 2 numbers each type's variables separately.
    pub fn get_key(self) -> (ValueType, u32) {
        (self.value_type, self.reference)
    }
}

impl<'a> Resolver<'a> {
    pub fn new(description: &'a ModelDescription, source: Cursor<'a>) -> Self {
        let names = description.names.iter();
        Self {
            description,
            indices: names.map(|(name, index)| (name.as_str(), *index)).collect(),
            source,
        }
    }

    /// The binding of `model`, and the names of its other signals.
    pub fn bind(&self, model: &Model) -> Result<(Binding, Vec<String>)> {
        let mut binding = Binding::default();
        for (name, connection) in model.connections.iter().zip(&model.coupling.connections) {
            let (variable, element) = self.find_element(name)?;
            let is_tunable = variable.causality == "parameter" && variable.variability == "tunable";
            if variable.causality != "input" && !is_tunable {
                let advice = match is_settable(variable) {
                    true => "write `set` to give it a value once an episode".to_owned(),
                    false => self.describe_inputs(),
                };
                let cause = format!("is not an input or a tunable parameter of the FMU; {advice}");
                return Err(self.build_error(name, &cause));
            }
            if binding.inputs.iter().any(|input| input.element == element) {
                return Err(self.build_error(name, "already has a `connect` line"));
            }
            binding.inputs.push(Assignment {
                element,
                start: variable.parse_start(),
                initial: connection.initial,
                value: Some(connection.value),
            });
        }
        self.bind_parameters(model, &mut binding)?;
        for name in &model.readings {
            binding.readings.push(self.find_element(name)?.1);
        }
        let read_names: HashSet<&str> = model.readings.iter().map(|name| &*name.name).collect();
        let signal_names;
        (signal_names, binding.other_signals) = (self.list_elements())
            .filter(|(name, _)| !read_names.contains(name.as_str()))
            .map(|(name, element)| (format!("{MODEL_PREFIX}{name}"), element))
            .unzip();
        Ok((binding, signal_names))
    }

    fn bind_parameters(&self, model: &Model, binding: &mut Binding) -> Result<()> {
        let mut set_elements = HashSet::new();
        for (name, &value) in model.parameters.iter().zip(&model.coupling.parameters) {
            let (variable, element) = self.find_element(name)?;
            if !is_settable(variable) {
                let cause = match (&*variable.causality, &*variable.variability) {
                    ("structuralParameter", _) => "is a structural parameter, which cannot be set",
                    (_, "constant") => "is a constant, which cannot be set",
                    _ => {
                        "is computed by the FMU; only a parameter, an input or a variable with a start value can be set"
                    }
                };
                return Err(self.build_error(name, cause));
            }
            if !set_elements.insert(element) {
                return Err(self.build_error(name, "already has a `set` line"));
            }
            let inputs = &mut binding.inputs;
            if let Some(input) = inputs.iter_mut().find(|input| input.element == element) {
                input.initial = Some(value);
                continue;
            }
            let is_input = variable.causality == "input"
                || (inputs.iter()).any(|input| input.element.get_key() == element.get_key());
            let assignments = if is_input {
                inputs
            } else {
                &mut binding.parameters
            };
            assignments.push(Assignment {
                element,
                start: variable.parse_start(),
                initial: Some(value),
                value: None,
            });
        }
        Ok(())
    }

    fn find_element(&self, name: &VariableName) -> Result<(&'a Variable, Element)> {
        let find = |name| Some(&self.description.variables[*self.indices.get(name)?]);
        let find_array = || {
            let (array, indices) = name.name.strip_suffix(']')?.rsplit_once('[')?;
            let variable = find(array).filter(|variable| !variable.dimensions.is_empty())?;
            Some((variable, indices.split(',').collect()))
        };
        let found = find(&name.name).map(|variable| (variable, Vec::new()));
        let Some((variable, indices)) = found.or_else(find_array) else {
            let names = self.description.names.iter().map(|(name, _)| name);
            let suggestion = format_suggestion(&name.name, names);
            let cause = format!("is not a variable of the FMU; {suggestion}");
            return Err(self.build_error(name, &cause));
        };
        let Some(value_type) = variable.value_type else {
            let cause = "is a string, a binary or a clock; only numbers and Booleans are supported";
            return Err(self.build_error(name, cause));
        };
        let Some((shape, length)) = measure_variable(variable) else {
            let cause = format!(
                "is in an array of unknown size, or of more than {MAX_ARRAY_LENGTH} elements"
            );
            return Err(self.build_error(name, &cause));
        };
        let index = (shape.iter().zip(&indices)).try_fold(0, |offset, (&size, text)| {
            let index: usize = text.parse().ok()?;
            (1..=size)
                .contains(&index)
                .then(|| offset * size + index - 1)
        });
        let Some(index) = index.filter(|_| shape.len() == indices.len()) else {
            let cause = format!("needs indices from {:?} to {shape:?}", vec![1; shape.len()]);
            return Err(self.build_error(name, &cause));
        };
        let element = Element {
            value_type,
            reference: variable.reference,
            index,
            length,
        };
        Ok((variable, element))
    }

    /// Each numeric scalar and each element of a short array, with its name.
    fn list_elements(&self) -> impl Iterator<Item = (String, Element)> {
        let variables = self.description.names.iter().filter_map(|(name, index)| {
            let variable = &self.description.variables[*index];
            let (shape, length) = measure_variable(variable)?;
            let first = Element {
                value_type: variable.value_type?,
                reference: variable.reference,
                index: 0,
                length,
            };
            (length <= MAX_SIGNAL_ARRAY_LENGTH).then_some((name, shape, first))
        });
        variables.flat_map(|(name, shape, first)| {
            (0..first.length).map(move |index| {
                (
                    format_element_name(name, &shape, index),
                    Element { index, ..first },
                )
            })
        })
    }

    fn describe_inputs(&self) -> String {
        const MAX_LISTED: usize = 12;
        let ModelDescription {
            names, variables, ..
        } = self.description;
        let inputs = (names.iter()).filter(|(_, index)| variables[*index].causality == "input");
        let inputs: Vec<&str> = inputs.map(|(name, _)| &**name).take(MAX_LISTED).collect();
        match inputs[..] {
            [] => "it has no inputs".to_owned(),
            _ => format!("its inputs include {}", inputs.join(", ")),
        }
    }

    fn build_error(&self, name: &VariableName, cause: &str) -> treeforge_policy::Error {
        (self.source).build_error(name.span.clone(), &format!("`{}` {cause}", name.name))
    }
}

/// Whether the standard allows a value for `variable` before the first step.
fn is_settable(variable: &Variable) -> bool {
    match &*variable.causality {
        _ if variable.variability == "constant" => false,
        "input" | "parameter" => true,
        "structuralParameter" | "independent" => false,
        _ => variable.start.is_some() && !variable.is_calculated,
    }
}

/// The shape of `variable` and the number of its elements, if that is known and within the limit.
fn measure_variable(variable: &Variable) -> Option<(Vec<usize>, usize)> {
    let shape = variable.get_shape()?;
    let length = (shape.iter()).try_fold(1_usize, |length, &size| {
        (length.checked_mul(size)).filter(|&length| length <= MAX_ARRAY_LENGTH)
    })?;
    Some((shape, length))
}

/// `name` with the indices, from 1, of the element at the row-major `index`.
fn format_element_name(name: &str, shape: &[usize], mut index: usize) -> String {
    if shape.is_empty() {
        return name.to_owned();
    }
    let mut indices = vec![String::new(); shape.len()];
    for (text, size) in indices.iter_mut().zip(shape).rev() {
        *text = (index % size + 1).to_string();
        index /= size;
    }
    format!("{name}[{}]", indices.join(","))
}
