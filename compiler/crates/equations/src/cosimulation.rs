//! Equations that exchange values with an external model, such as an FMU, at each step.

use serde::{Deserialize, Serialize};

use crate::{Episode, Equations, Operation, Stage, StepResult, Value, Variable};

/// The values that [`Equations`] and an external model exchange.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coupling {
    /// What the model receives once, before it initializes.
    pub parameters: Vec<Value>,
    /// What it receives before each step.
    pub connections: Vec<Connection>,
    /// What is read from it. `initial` is a further column of the pool, and `next` a further control.
    pub readings: Vec<Variable>,
}

/// A value that a model receives before each step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    /// Its value while the model initializes, unless that depends on the model.
    pub initial: Option<Value>,
    /// Its value during a step.
    pub value: Value,
}

/// The operations to evaluate before the model's values are known, and those to evaluate after.
type Phases = [Vec<(Value, Operation)>; 2];

/// An [`Episode`] that pauses for the model within its start and within each step.
///
/// Call [`begin_episode`](Self::begin_episode), initialize the model, and call
/// [`finish_start`](Self::finish_start). For each step call [`begin_step`](Self::begin_step), advance
/// the model, and call [`finish_step`](Self::finish_step).
pub struct CoupledEpisode<'a> {
    episode: Episode<'a>,
    coupling: &'a Coupling,
    /// The value and the index of each column that is not the model's.
    columns: Vec<(Value, usize)>,
    start: Phases,
    step: Phases,
}

impl<'a> CoupledEpisode<'a> {
    /// Plans the evaluation of valid `equations`, to which `coupling` belongs.
    pub fn new(equations: &'a Equations, coupling: &'a Coupling) -> Self {
        let (operations, stages) = (&equations.operations, equations.compute_stages());
        let is_live = find_live_operations(equations, coupling);
        let initial_readings = || coupling.readings.iter().map(|reading| reading.initial);
        let next_readings = || coupling.readings.iter().map(|reading| reading.next);
        let is_late_at_start = find_dependents(operations, initial_readings());
        let is_late_in_step = find_dependents(operations, next_readings());
        let (mut columns, mut start, mut step) = (Vec::new(), Phases::default(), Phases::default());
        for (index, &operation) in operations.iter().enumerate() {
            let value = Value(index as u32);
            match (operation, stages[index]) {
                _ if !is_live[index] => {}
                (_, Stage::Constant) => {}
                (Operation::Column(_), _) if is_late_at_start[index] => {}
                (Operation::Control(_), _) if is_late_in_step[index] => {}
                (Operation::Column(column), _) => columns.push((value, column as usize)),
                (_, Stage::Episode) => {
                    start[usize::from(is_late_at_start[index])].push((value, operation));
                }
                _ => step[usize::from(is_late_in_step[index])].push((value, operation)),
            }
        }
        Self {
            episode: Episode::new(equations, 0),
            coupling,
            columns,
            start,
            step,
        }
    }

    /// Computes the parameters and the initial connections of the episode for `seed`. `row` holds the
    /// columns of the pool that precede the model's.
    pub fn begin_episode(&mut self, seed: u64, row: &[f32]) {
        self.episode.rewind(seed);
        for &(value, column) in &self.columns {
            self.episode.values[value.index()] = row[column];
        }
        self.episode.evaluate_operations(&self.start[0], &[]);
    }

    /// Computes the first inputs from the `readings` of the initialized model.
    pub fn finish_start(&mut self, readings: impl Iterator<Item = f32>) {
        for (variable, reading) in self.coupling.readings.iter().zip(readings) {
            self.episode.values[variable.initial.index()] = reading;
        }
        self.episode.evaluate_operations(&self.start[1], &[]);
        self.episode.assign_variables(|variable| variable.initial);
    }

    /// Computes the connections for a step with `controls`.
    #[inline]
    pub fn begin_step(&mut self, controls: &[f32]) {
        self.episode.evaluate_operations(&self.step[0], controls);
    }

    /// Completes the step with the `readings` of the advanced model.
    #[inline]
    pub fn finish_step(&mut self, readings: impl Iterator<Item = f32>) -> StepResult {
        for (variable, reading) in self.coupling.readings.iter().zip(readings) {
            self.episode.values[variable.next.index()] = reading;
        }
        self.episode.evaluate_operations(&self.step[1], &[]);
        self.episode.finish_step()
    }

    /// The episode's inputs, step index and values.
    #[inline]
    pub fn episode(&self) -> &Episode<'a> {
        &self.episode
    }
}

/// Whether each of the `operations` is one of the `sources`, or reads one through its operands.
pub(crate) fn find_dependents(
    operations: &[Operation],
    sources: impl Iterator<Item = Value>,
) -> Vec<bool> {
    let mut is_dependent = vec![false; operations.len()];
    sources.for_each(|source| is_dependent[source.index()] = true);
    for (index, operation) in operations.iter().enumerate() {
        is_dependent[index] |= (operation.operands()).any(|operand| is_dependent[operand.index()]);
    }
    is_dependent
}

/// Whether any result of a step, or any value that the model receives, needs each operation.
fn find_live_operations(equations: &Equations, coupling: &Coupling) -> Vec<bool> {
    let connections = (coupling.connections.iter())
        .flat_map(|connection| connection.initial.into_iter().chain([connection.value]));
    let mut is_live = vec![false; equations.operations.len()];
    for value in (equations.list_results().chain(connections)).chain(coupling.parameters.clone()) {
        is_live[value.index()] = true;
    }
    for (index, operation) in equations.operations.iter().enumerate().rev() {
        if is_live[index] {
            (operation.operands()).for_each(|operand| is_live[operand.index()] = true);
        }
    }
    is_live
}
