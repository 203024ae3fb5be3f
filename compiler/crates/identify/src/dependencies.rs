//! Which unknowns affect which inputs. An unknown is a column of the template's pool.

use treeforge_equations::{Coupling, Equations, Operation, PlantTemplate, Value};
use treeforge_policy::Interface;
use treeforge_trace::names::find_unique;

pub(crate) struct Dependencies {
    parameter_count: usize,
    /// For each input, whether each column affects it.
    input_columns: Vec<Vec<bool>>,
    /// Whether a column affects how the states move, and not only where they start.
    pub affects_dynamics: Vec<bool>,
    /// Whether a column affects only where the states start.
    pub is_initial_only: Vec<bool>,
}

impl Dependencies {
    pub fn new(template: &PlantTemplate) -> Self {
        let equations = template.program().equations();
        let coupling = template.model.as_ref().map(|model| &model.coupling);
        let find_columns =
            |values, follows_states| find_columns(equations, coupling, values, follows_states);
        let dynamics = || {
            let states = equations.states.iter().map(|state| state.next);
            states.chain(equations.delay_lines.iter().map(|line| line.input))
        };
        let steps = dynamics().chain(equations.inputs.iter().map(|input| input.next));
        Self {
            parameter_count: template.parameters.len(),
            input_columns: (equations.inputs.iter())
                .map(|input| find_columns(vec![input.initial, input.next], true))
                .collect(),
            affects_dynamics: find_columns(dynamics().collect(), false),
            is_initial_only: (find_columns(steps.collect(), false).into_iter())
                .map(|is_read| !is_read)
                .collect(),
        }
    }

    pub fn affects_input(&self, column: usize, input: usize) -> bool {
        self.input_columns[input][column]
    }

    pub fn depends_on_parameters(&self, input: usize) -> bool {
        self.input_columns[input][..self.parameter_count].contains(&true)
    }

    /// The inputs with the `requested` names, or else those that depend on a `?` or share a draw
    /// with one that does. A random set point that only the reward reads is not among them.
    pub fn select_inputs(
        &self,
        interface: &Interface,
        requested: &[String],
    ) -> Result<Vec<usize>, String> {
        let names = interface.input_names();
        let requested: Vec<usize> = (requested.iter())
            .map(|name| find_unique(name, &names, "input"))
            .collect::<Result<_, _>>()?;
        let candidates =
            (0..names.len()).filter(|input| requested.is_empty() || requested.contains(input));
        let dependent: Vec<usize> = (candidates.clone())
            .filter(|&input| self.depends_on_parameters(input))
            .collect();
        if dependent.is_empty() {
            return Err("no input to fit depends on a `?`, so no log can determine one".to_owned());
        }
        let shares_column = |a: usize, b: usize| {
            (self.input_columns[a].iter().zip(&self.input_columns[b])).any(|(&a, &b)| a && b)
        };
        Ok(candidates
            .filter(|&input| dependent.iter().any(|&other| shares_column(input, other)))
            .collect())
    }
}

/// Whether the `pending` values read each column: within a step, or also through earlier steps.
/// A variable of an external model may depend on all that the model receives.
fn find_columns(
    equations: &Equations,
    mut coupling: Option<&Coupling>,
    mut pending: Vec<Value>,
    follows_states: bool,
) -> Vec<bool> {
    let mut is_read = vec![false; equations.pool.column_count];
    let mut is_visited = vec![false; equations.operations.len()];
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut is_visited[value.index()], true) {
            continue;
        }
        let is_reading = |coupling: &mut &Coupling| {
            (coupling.readings.iter())
                .any(|reading| [reading.initial, reading.next].contains(&value))
        };
        if let Some(Coupling {
            parameters,
            connections,
            ..
        }) = coupling.take_if(is_reading)
        {
            pending.extend(parameters);
            pending.extend(connections.iter().map(|connection| connection.value));
            pending.extend(
                connections
                    .iter()
                    .filter_map(|connection| connection.initial),
            );
        }
        let operation = equations.operations[value.index()];
        pending.extend(operation.operands());
        let variable = match operation {
            Operation::Column(column) => {
                is_read[column as usize] = true;
                continue;
            }
            Operation::Delay(line, _) => {
                pending.push(equations.delay_lines[line as usize].input);
                continue;
            }
            Operation::State(index) => equations.states[index as usize],
            Operation::Input(index) => equations.inputs[index as usize],
            _ => continue,
        };
        pending.push(variable.next);
        pending.extend(follows_states.then_some(variable.initial));
    }
    is_read
}
