//! Builds the equations of a `.plant` file.
//!
//! An expression has a value at each [`Instant`] at which it is read. The builder merges the values
//! that turn out to be equal.

mod coupling;
mod delay;
mod integrate;

use std::collections::HashMap;

use treeforge_policy::{Controls, Result};

use super::parse::{DefinitionKind, Source};
use super::resolve::{Scope, Symbol};
use crate::bounds::Bounds;
use crate::constraint::normalize_text;
use crate::expression::{Distribution, Expression, Syntax, convert_to_signal_name};
use crate::{
    Binary, Builder, Constraint, Coupling, DelayLine, Equations, InitialPool, MAX_OPERATIONS,
    Operand, Operation, Signal, Value, Variable,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Draws are random, and a `?` takes its guess.
    Episodes,
    /// Each `?`, and then each draw of an episode, is a column of the pool. Other draws take their
    /// mean.
    Identification,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Instant {
    /// Before the first decision.
    Initial,
    /// After a decision, with the old state.
    Old,
    /// A Runge-Kutta stage within the step.
    Intermediate,
    /// The next observation: the new state, with the controls that led to it.
    Observed,
    /// The new state, as the reward sees it.
    New,
}

/// The values of the names and nodes at one instant.
#[derive(Clone)]
struct Frame {
    instant: Instant,
    time: Value,
    definitions: Vec<Value>,
    nodes: Vec<Value>,
}

struct Lowering<'a> {
    source: &'a Source<'a>,
    scope: Scope<'a>,
    mode: Mode,
    builder: Builder,
    states: Vec<Variable>,
    /// For each draw that an input reads, the state that holds it from the observation to the step.
    held_draws: HashMap<u32, Value>,
    delay_lines: HashMap<DelayLine, u32>,
    /// The values of the nodes at [`Instant::Old`].
    old_nodes: Vec<Value>,
    /// The columns of the pool so far.
    column_count: u32,
    /// The column of each draw that has one.
    draw_columns: HashMap<u32, Value>,
    coupling: Coupling,
}

/// A compiled file.
pub(super) struct Lowered {
    pub equations: Equations,
    pub constraints: Vec<Constraint>,
    /// Empty without a model.
    pub coupling: Coupling,
    /// The value of each definition before the first step.
    pub initial_values: Vec<Value>,
}

pub(super) fn lower_source(source: &Source<'_>, mode: Mode) -> Result<Lowered> {
    let lowering = Lowering {
        source,
        scope: Scope::new(source)?,
        mode,
        builder: Builder::with_tables(source.parser.tables.clone()),
        states: Vec::new(),
        held_draws: HashMap::new(),
        delay_lines: HashMap::new(),
        old_nodes: Vec::new(),
        column_count: 0,
        draw_columns: HashMap::new(),
        coupling: Coupling::default(),
    };
    let lowered = lowering.lower_plant()?;
    (lowered.equations.validate()).map_err(|error| source.build_file_error(&error.to_string()))?;
    Ok(lowered)
}

impl Lowering<'_> {
    fn lower_plant(mut self) -> Result<Lowered> {
        let source = self.source;
        let zero = self.builder.constant(0.0);
        let mut initial = Frame {
            instant: Instant::Initial,
            time: zero,
            definitions: vec![zero; source.definitions.len()],
            nodes: vec![zero; source.parser.nodes.len()],
        };
        self.lower_definitions(&mut initial)?;
        self.hold_observed_draws();

        let step_index = self.builder.push(Operation::StepIndex);
        let mut old = self.derive_frame(&initial, Instant::Old, step_index);
        let mut state_indices = HashMap::new();
        for &definition in &self.scope.updated_states.clone() {
            state_indices.insert(definition, self.states.len());
            old.definitions[definition] = self.add_state(initial.definitions[definition], zero);
        }
        for (definition, reading) in source
            .list_model_variables()
            .zip(self.coupling.readings.clone())
        {
            old.definitions[definition] = self.add_state(reading.initial, reading.next);
        }
        self.lower_definitions(&mut old)?;
        self.lower_coupling(&mut initial, &mut old)?;
        let updates: Vec<Value> = (source.updates.iter())
            .map(|update| self.lower_expression(&update.expression, &mut old))
            .collect::<Result<_>>()?;
        self.old_nodes.clone_from(&old.nodes);

        let one = self.builder.constant(1.0);
        let next_index = self.builder.binary(Binary::Add, step_index, one);
        let mut new = self.derive_frame(&old, Instant::Observed, next_index);
        let next_values = self.integrate(&old, updates)?;
        for (&definition, next) in self.scope.updated_states.iter().zip(next_values) {
            new.definitions[definition] = next;
            self.states[state_indices[&definition]].next = next;
        }
        for (definition, reading) in source.list_model_variables().zip(&self.coupling.readings) {
            new.definitions[definition] = reading.next;
        }
        self.lower_definitions(&mut new)?;
        new.instant = Instant::New;
        self.lower_definitions(&mut new)?;
        self.finish(initial, new)
    }

    fn finish(mut self, initial: Frame, mut new: Frame) -> Result<Lowered> {
        let source = self.source;
        let zero = self.builder.constant(0.0);
        let reward = match &source.reward {
            Some(expression) => self.lower_expression(expression, &mut new)?,
            None => zero,
        };
        let mut terminated = None;
        for expression in &source.terminations {
            let condition = self.lower_expression(expression, &mut new)?;
            terminated = Some(terminated.map_or(condition, |earlier| {
                self.builder.binary(Binary::Or, earlier, condition)
            }));
        }

        let (mut inputs, mut signals, mut operands) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, definition) in source.definitions.iter().enumerate() {
            let value = new.definitions[index];
            match definition.kind {
                DefinitionKind::Input(_) => {
                    operands.insert(index, Operand::Input(inputs.len()));
                    inputs.push(Variable {
                        initial: initial.definitions[index],
                        next: value,
                    });
                }
                DefinitionKind::Set(_) => {}
                _ => {
                    operands.insert(index, Operand::Signal(signals.len()));
                    let name = definition.name.text;
                    let name = convert_to_signal_name(name).unwrap_or_else(|| name.to_owned());
                    signals.push(Signal { name, value });
                }
            }
        }
        let time = Operand::Signal(signals.len());
        if self.scope.resolve("time") == Symbol::Time {
            signals.push(Signal {
                name: "time".to_owned(),
                value: new.time,
            });
        }

        let mut constraints: Vec<Constraint> = Vec::new();
        for (margin, span) in &source.constraints {
            let text = normalize_text(&source.text[span.clone()]);
            if constraints
                .iter()
                .any(|constraint| constraint.text() == text)
            {
                continue;
            }
            // A margin with a delay or a draw needs the plant's state, so it becomes a signal.
            let nodes = &source.parser.nodes[margin.clone()];
            constraints.push(if nodes.iter().any(|node| node.syntax.is_stateful()) {
                let value = self.lower_expression(margin, &mut new)?;
                signals.push(Signal {
                    name: format!("margin of {text}"),
                    value,
                });
                Constraint::from_signal(&text, signals.len() - 1)
            } else {
                Constraint::from_expression(
                    &text,
                    &source.parser,
                    margin.clone(),
                    |name| match self.scope.resolve(name) {
                        Symbol::Definition(index) => Ok(operands[&index]),
                        Symbol::Control(index) => Ok(Operand::Control(index)),
                        Symbol::Time => Ok(time),
                        Symbol::Number(number) => Err(number),
                    },
                )
            });
        }

        let column_count = self.column_count as usize;
        let equations = Equations {
            states: self.states,
            inputs,
            signals,
            pool: InitialPool {
                column_count,
                values: vec![0.0; column_count],
            },
            ..self.builder.finish(
                source.controls().0.width() + self.coupling.readings.len(),
                reward,
                terminated.unwrap_or(zero),
            )
        };
        Ok(Lowered {
            equations,
            constraints,
            coupling: self.coupling,
            initial_values: initial.definitions,
        })
    }

    /// A copy of `frame` for another `instant`, at which `step_count` steps have been taken.
    fn derive_frame(&mut self, frame: &Frame, instant: Instant, step_count: Value) -> Frame {
        let period = self
            .builder
            .constant(self.source.compute_step_seconds() as f32);
        let time = self.builder.binary(Binary::Mul, step_count, period);
        Frame {
            instant,
            time,
            ..frame.clone()
        }
    }

    fn add_state(&mut self, initial: Value, next: Value) -> Value {
        self.states.push(Variable { initial, next });
        self.builder
            .push(Operation::State(self.states.len() as u32 - 1))
    }

    /// A `let` that an input reads must keep its draws for the step after that observation.
    fn hold_observed_draws(&mut self) {
        let definitions = &self.source.definitions;
        let inputs = (definitions.iter())
            .filter(|definition| matches!(definition.kind, DefinitionKind::Input(_)))
            .map(|definition| &definition.expression);
        let lets = self.scope.find_lets(self.source, inputs.clone());
        let expressions = inputs.chain(lets.iter().map(|&index| &definitions[index].expression));
        for node in expressions.flat_map(|expression| &self.source.parser.nodes[expression.clone()])
        {
            if let Syntax::Draw(distribution, index, ..) = node.syntax {
                let initial = self.lower_sample(distribution, index, Instant::Initial);
                let next = self.lower_sample(distribution, index, Instant::Observed);
                let state = self.add_state(initial, next);
                self.held_draws.insert(index, state);
            }
        }
    }

    /// Computes the definitions that `frame` does not inherit.
    fn lower_definitions(&mut self, frame: &mut Frame) -> Result<()> {
        let source = self.source;
        if frame.instant == Instant::Initial {
            for index in 0..source.definitions.len() {
                frame.definitions[index] = self.lower_hole(index)?;
            }
            if self.mode == Mode::Identification {
                self.add_draw_columns();
            }
            self.add_readings(frame);
        }
        for index in self.scope.order.clone() {
            let definition = &source.definitions[index];
            frame.definitions[index] = match (&definition.kind, frame.instant) {
                (DefinitionKind::ModelVariable, _) => continue,
                (kind, _) if kind.hole().is_some() => continue,
                (DefinitionKind::Let, _)
                | (_, Instant::Initial)
                | (DefinitionKind::Input(_), Instant::Observed) => {
                    self.lower_expression(&definition.expression, frame)?
                }
                (&DefinitionKind::Input(input), Instant::Old) => {
                    // A delay within the expression records its operand at this instant.
                    self.lower_expression(&definition.expression, frame)?;
                    self.builder.push(Operation::Input(input))
                }
                _ => continue,
            };
        }
        Ok(())
    }

    fn add_column(&mut self) -> Value {
        self.column_count += 1;
        self.builder.push(Operation::Column(self.column_count - 1))
    }

    fn add_draw_columns(&mut self) {
        let source = self.source;
        let definitions = source.definitions.iter();
        for (distribution, index) in definitions.flat_map(|line| source.list_episode_draws(line)) {
            let draw = match distribution {
                Distribution::Uniform => Operation::EpisodeUniform(index),
                Distribution::Normal => Operation::EpisodeNormal(index),
            };
            let column = self.add_column();
            (self.builder).assume_bounds(column, Bounds::compute(draw, &[]));
            self.draw_columns.insert(index, column);
        }
    }

    /// The value of the definition with this `index` if it is a `?`, and otherwise zero.
    fn lower_hole(&mut self, index: usize) -> Result<Value> {
        let definition = &self.source.definitions[index];
        let Some(hole) = definition.kind.hole() else {
            return Ok(self.builder.constant(0.0));
        };
        if self.mode == Mode::Identification {
            let value = self.add_column();
            if let Some(range) = hole.bounds {
                self.builder
                    .assume_bounds(value, Bounds::new(range.low, range.high, false));
            }
            return Ok(value);
        }
        let guess = hole.guess.ok_or_else(|| {
            let name = definition.name.text;
            let message = format!("`{name}` has no value: fit it to a log with `identify`, or write a number or `?(guess)`");
            self.source.build_error(hole.span.clone(), &message)
        })?;
        Ok(self.builder.constant(guess))
    }

    fn lower_expression(&mut self, expression: &Expression, frame: &mut Frame) -> Result<Value> {
        for index in expression.clone() {
            let node = &self.source.parser.nodes[index];
            frame.nodes[index] = match node.syntax {
                Syntax::Name(name) => self.lower_name(name, frame),
                Syntax::Draw(distribution, draw, a, b) => {
                    let sample = self.lower_sample(distribution, draw, frame.instant);
                    self.scale_sample(distribution, sample, frame.nodes[a], frame.nodes[b])
                }
                Syntax::Delay(operand, steps) => {
                    self.lower_delay(operand, steps, frame, &node.span)?
                }
                syntax => syntax
                    .lower(&mut self.builder, &frame.nodes)
                    .expect("no other node needs a frame"),
            };
            if self.builder.operations().len() > MAX_OPERATIONS {
                return Err(self.build_size_error());
            }
        }
        Ok(frame.nodes[expression.end - 1])
    }

    fn build_size_error(&self) -> treeforge_policy::Error {
        let advice = if self.source.substeps > Some(1) {
            ": lower `substeps`"
        } else {
            ""
        };
        self.source.build_file_error(&format!(
            "a step needs more than the limit of {MAX_OPERATIONS} operations{advice}"
        ))
    }

    fn lower_name(&mut self, name: &str, frame: &Frame) -> Value {
        let builder = &mut self.builder;
        match (
            self.scope.resolve(name),
            self.source.controls().0,
            frame.instant,
        ) {
            (Symbol::Definition(index), ..) => frame.definitions[index],
            (Symbol::Time, ..) => frame.time,
            (Symbol::Number(number), ..) => builder.constant(number),
            (Symbol::Control(index), Controls::Outputs(outputs), Instant::Initial) => {
                builder.constant(outputs[index].range.clamp(0.0))
            }
            (Symbol::Control(_), _, Instant::Initial) => builder.constant(0.0),
            (Symbol::Control(index), Controls::Outputs(_), _) => {
                builder.push(Operation::Control(index as u32))
            }
            (Symbol::Control(index), ..) => {
                let (chosen, action) = (
                    builder.push(Operation::Control(0)),
                    builder.constant(index as f32),
                );
                builder.binary(Binary::Equal, chosen, action)
            }
        }
    }

    /// The standard sample of the draw with this `index`.
    fn lower_sample(&mut self, distribution: Distribution, index: u32, instant: Instant) -> Value {
        let is_uniform = distribution == Distribution::Uniform;
        if self.mode == Mode::Identification {
            let mean = self.builder.constant(if is_uniform { 0.5 } else { 0.0 });
            return self.draw_columns.get(&index).copied().unwrap_or(mean);
        }
        let operation = match (instant, self.held_draws.get(&index)) {
            (Instant::Initial, _) if is_uniform => Operation::EpisodeUniform(index),
            (Instant::Initial, _) => Operation::EpisodeNormal(index),
            (Instant::Old | Instant::Intermediate | Instant::New, Some(&state)) => return state,
            _ if is_uniform => Operation::Uniform(index),
            _ => Operation::Normal(index),
        };
        self.builder.push(operation)
    }

    fn scale_sample(
        &mut self,
        distribution: Distribution,
        sample: Value,
        offset: Value,
        second: Value,
    ) -> Value {
        let builder = &mut self.builder;
        let scale = match distribution {
            Distribution::Uniform => builder.binary(Binary::Sub, second, offset),
            Distribution::Normal => second,
        };
        let scaled = builder.binary(Binary::Mul, sample, scale);
        if builder.as_constant(offset) == Some(0.0) {
            return scaled;
        }
        builder.binary(Binary::Add, offset, scaled)
    }
}
