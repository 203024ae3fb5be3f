//! Removes duplicate, constant and unused work from equations.

use std::collections::HashMap;

use crate::{Builder, DelayLine, Equations, Operation, Stage, Value, Variable};

/// The step of a plant, reduced to what some results need.
///
/// Inputs and the step index are states here, so no operation is `Input` or `StepIndex`. States
/// that never change have become values of the episode.
pub(crate) struct Simplified {
    pub builder: Builder,
    pub states: Vec<Variable>,
    pub delay_lines: Vec<DelayLine>,
    /// The number of steps before this one.
    pub step_index: Value,
    /// For each input, a state or a value of the episode.
    pub inputs: Vec<Value>,
    /// The new number of each operation.
    pub values: Vec<Value>,
}

impl Simplified {
    /// Passes `equations` through a builder, with each operation replaced by `push`.
    pub fn new(equations: &Equations, push: impl Fn(&mut Builder, Operation) -> Value) -> Self {
        let mut builder = Builder::with_tables(equations.tables.clone());
        let stages = equations.compute_stages();
        let mut values = vec![Value(0); stages.len()];
        let operations = || equations.operations.iter().copied().enumerate();
        for (index, operation) in operations().filter(|&(index, _)| stages[index] < Stage::Step) {
            values[index] = push(
                &mut builder,
                operation.map_operands(|value| values[value.index()]),
            );
        }

        // Variables with the same two values are equal at every step.
        let mut states = Vec::new();
        let mut readers = HashMap::new();
        let mut add_variables =
            |variables: &[Variable], read: fn(u32) -> Operation| -> Vec<Value> {
                let add_variable = |(&Variable { initial, next }, index)| {
                    let is_constant =
                        next == initial || equations.operations[next.index()] == read(index);
                    let initial = values[initial.index()];
                    if is_constant {
                        return initial;
                    }
                    *readers.entry((initial, next)).or_insert_with(|| {
                        states.push(Variable { initial, next });
                        builder.push(Operation::State(states.len() as u32 - 1))
                    })
                };
                variables.iter().zip(0..).map(add_variable).collect()
            };
        let state_values = add_variables(&equations.states, Operation::State);
        let inputs = add_variables(&equations.inputs, Operation::Input);
        let step_index = builder.push(Operation::State(states.len() as u32));

        for (index, operation) in operations().filter(|&(index, _)| stages[index] == Stage::Step) {
            values[index] = match operation {
                Operation::State(state) => state_values[state as usize],
                Operation::Input(input) => inputs[input as usize],
                Operation::StepIndex => step_index,
                _ => push(
                    &mut builder,
                    operation.map_operands(|value| values[value.index()]),
                ),
            };
        }
        for state in &mut states {
            state.next = values[state.next.index()];
        }
        let one = builder.constant(1.0);
        states.push(Variable {
            initial: builder.constant(0.0),
            next: builder.binary(crate::Binary::Add, step_index, one),
        });
        let renumber = |line: &DelayLine| DelayLine {
            input: values[line.input.index()],
            ..*line
        };
        let delay_lines = equations.delay_lines.iter().map(renumber).collect();
        Self {
            builder,
            states,
            delay_lines,
            step_index,
            inputs,
            values,
        }
    }

    /// Which operations `roots` depend on, in this step or through a state or delay line.
    pub fn find_live_operations(&self, roots: impl IntoIterator<Item = Value>) -> Vec<bool> {
        let operations = self.builder.operations();
        let mut is_live = vec![false; operations.len()];
        let mut pending: Vec<Value> = roots.into_iter().collect();
        while let Some(value) = pending.pop() {
            if std::mem::replace(&mut is_live[value.index()], true) {
                continue;
            }
            let operation = operations[value.index()];
            pending.extend(operation.operands());
            match operation {
                Operation::State(index) => {
                    let state = self.states[index as usize];
                    pending.extend([state.initial, state.next]);
                }
                Operation::Delay(line, _) => {
                    pending.push(self.delay_lines[line as usize].input);
                }
                _ => {}
            }
        }
        is_live
    }
}
