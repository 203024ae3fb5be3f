//! Equations compiled for SIMD lanes.
//!
//! [`Equations`] are simplified, `select` turns their operations into nodes, and `allocate` turns
//! those into two tapes: one runs once an episode, and one at each step. `execute` interprets a
//! tape, and a [`Machine`] holds the registers.

mod allocate;
mod cost;
mod execute;
mod instruction;
mod machine;
mod select;

use std::sync::Arc;

use allocate::{Signature, allocate_registers};
pub(crate) use execute::apply_function;
use instruction::{Call, Ring, Tape};
pub use machine::Machine;
use select::{ImplicitSources, Kind, Node, push_canonical, select_node};

use crate::simplify::Simplified;
use crate::{Binary, Builder, Equations, Operation, Stage, Unary, Value};

/// Equations as instructions for a [`Machine`]. Every result has the bits that an
/// [`Episode`](crate::Episode) computes.
#[derive(Clone, Debug)]
pub struct Program {
    equations: Arc<Equations>,
    /// Reads the stream of the episode's draws, the stream of the steps' draws and the row offset.
    /// Its results are the first registers of `step`.
    start: Tape,
    /// Its results are the reward, the two flags and the outputs.
    step: Tape,
    first_control: usize,
    input_registers: Vec<u32>,
    rings: Vec<Ring>,
    history_row_count: usize,
}

impl Program {
    /// Compiles valid `equations`. After a step, [`Machine::output`] reads the `outputs`.
    pub fn new(equations: Arc<Equations>, outputs: &[Value]) -> Self {
        let mut simplified = Simplified::new(&equations, |builder, operation| match operation {
            Operation::Delay(line, steps) => {
                let steps = clamp_steps(
                    builder,
                    steps,
                    equations.delay_lines[line as usize].capacity,
                );
                builder.push(Operation::Delay(line, steps))
            }
            _ => push_canonical(builder, operation),
        });
        let builder = &mut simplified.builder;
        let controls: Vec<Value> = (0..equations.control_count as u32)
            .map(|index| builder.push(Operation::Control(index)))
            .collect();
        // No `Input` is left, so these stand for values that no operation computes.
        let [episode_stream, stream, next_stream, row_offset] =
            [0, 1, 2, 3].map(|index| builder.push(Operation::Input(index)));
        let (zero, one) = (builder.constant(0.0), builder.constant(1.0));
        let step_index = simplified.step_index;
        let implicit = ImplicitSources {
            zero,
            one,
            step_index,
            stream,
            row_offset,
        };
        let renumber = |value: &Value| simplified.values[value.index()];
        let mut results = [equations.reward, equations.terminated]
            .each_ref()
            .map(renumber)
            .to_vec();
        results.push(equations.truncated.as_ref().map_or(zero, renumber));
        results.extend(outputs.iter().map(renumber));

        let mut signature = Signature {
            results,
            ..Signature::default()
        };
        let mut nodes = select_step_nodes(&simplified, implicit, &mut signature);
        if signature.arguments.contains(&stream) {
            let kind = Kind::Call(Call::Skip(equations.count_step_draws()));
            nodes[next_stream.index()] = Some(Node {
                kind,
                sources: vec![stream],
            });
            signature.updates.push((stream, next_stream));
        }
        let start_implicit = ImplicitSources {
            stream: episode_stream,
            ..implicit
        };
        let start = compile_start(&simplified, start_implicit, stream, &signature.arguments);

        let find_register = |input| {
            signature
                .arguments
                .iter()
                .position(|argument| argument == input)
        };
        let input_registers = (simplified.inputs.iter())
            .map(|input| find_register(input).expect("every input is an argument") as u32)
            .collect();
        let first_control = signature.arguments.len();
        signature.arguments.extend(controls);
        let mut rings = vec![Ring::default(); simplified.delay_lines.len()];
        let mut history_row_count = 0;
        for &(line, _) in &signature.records {
            let capacity = simplified.delay_lines[line as usize].capacity as usize;
            let row_count = (capacity + 1).next_power_of_two();
            rings[line as usize] = Ring {
                first_row: history_row_count,
                mask: row_count - 1,
            };
            history_row_count += row_count;
        }
        let step = allocate_registers(&simplified.builder, nodes, signature);
        Self {
            equations,
            start,
            step,
            first_control,
            input_registers,
            rings,
            history_row_count,
        }
    }

    /// The equations that it was compiled from.
    pub fn equations(&self) -> &Arc<Equations> {
        &self.equations
    }

    /// The number of values that define the start of an episode.
    pub fn start_width(&self) -> usize {
        self.first_control
    }

    /// Whether any step can terminate an episode.
    pub fn can_terminate(&self) -> bool {
        !self.step.constants.contains(&(self.step.results[1], 0.0))
    }

    /// The number of instructions in a step.
    pub fn instruction_count(&self) -> usize {
        self.step.instructions.len()
    }
}

/// `steps` as [`Operation::Delay`] reads it.
fn clamp_steps(builder: &mut Builder, steps: Value, capacity: u32) -> Value {
    let (one, capacity_value) = (builder.constant(1.0), builder.constant(capacity as f32));
    let bounds = builder.bounds(steps);
    if bounds.is_integer && bounds.low >= 1.0 && bounds.high <= capacity as f32 {
        return steps;
    }
    let steps = builder.unary(Unary::Floor, steps);
    let steps = builder.binary(Binary::Max, one, steps);
    builder.binary(Binary::Min, steps, capacity_value)
}

/// The nodes of a step, indexed by value. Completes `signature` with what they read and update,
/// except for the controls.
fn select_step_nodes(
    simplified: &Simplified,
    implicit: ImplicitSources,
    signature: &mut Signature,
) -> Vec<Option<Node>> {
    let builder = &simplified.builder;
    let operations = builder.operations();
    let is_local = |value| builder.stage(value) == Stage::Step;
    let mut nodes = vec![None; operations.len()];
    let mut is_visited = vec![false; operations.len()];
    let mut is_recorded = vec![false; simplified.delay_lines.len()];
    let mut pending: Vec<Value> = signature
        .results
        .iter()
        .chain(&simplified.inputs)
        .copied()
        .collect();
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut is_visited[value.index()], true) {
            continue;
        }
        match operations[value.index()] {
            Operation::Control(_) => {}
            Operation::Constant(_) if !simplified.inputs.contains(&value) => {}
            Operation::State(index) => {
                let next = simplified.states[index as usize].next;
                signature.arguments.push(value);
                signature.updates.push((value, next));
                pending.push(next);
            }
            Operation::Input(_) => signature.arguments.push(value),
            _ if !is_local(value) => signature.arguments.push(value),
            operation => {
                let node = select_node(builder, value, implicit, is_local);
                pending.extend(node.iter().flat_map(|node| &node.sources));
                nodes[value.index()] = node;
                if let Operation::Delay(line, _) = operation
                    && !std::mem::replace(&mut is_recorded[line as usize], true)
                {
                    let input = simplified.delay_lines[line as usize].input;
                    signature.records.push((line, input));
                    pending.push(input);
                }
            }
        }
    }
    nodes
}

/// The tape whose results are the initial values of the step's `arguments`.
fn compile_start(
    simplified: &Simplified,
    implicit: ImplicitSources,
    step_stream: Value,
    arguments: &[Value],
) -> Tape {
    let builder = &simplified.builder;
    let find_initial_value = |&argument: &Value| match builder.operations()[argument.index()] {
        Operation::State(index) => simplified.states[index as usize].initial,
        _ => argument,
    };
    let signature = Signature {
        arguments: vec![implicit.stream, step_stream, implicit.row_offset],
        results: arguments.iter().map(find_initial_value).collect(),
        ..Signature::default()
    };
    let mut nodes = vec![None; builder.operations().len()];
    let mut pending = signature.results.clone();
    while let Some(value) = pending.pop() {
        if nodes[value.index()].is_none() {
            let node = select_node(builder, value, implicit, |_| true);
            pending.extend(node.iter().flat_map(|node| &node.sources));
            nodes[value.index()] = node;
        }
    }
    allocate_registers(builder, nodes, signature)
}
