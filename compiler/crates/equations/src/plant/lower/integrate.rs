//! Unrolls the classical fourth-order Runge-Kutta method over one period.

use treeforge_policy::Result;

use super::{Frame, Instant, Lowering};
use crate::expression::Expression;
use crate::{Binary, MAX_OPERATIONS, Value};

/// The part of the source that each stage evaluates.
struct System<'a> {
    /// The definition of each continuous state, and its derivative.
    derivatives: Vec<(usize, &'a Expression)>,
    /// The `let` lines that the derivatives read.
    lets: Vec<usize>,
    start_time: Value,
}

impl<'a> Lowering<'a> {
    /// The new value of each updated state, given the `updates`' own values in the `old` frame.
    pub(super) fn integrate(&mut self, old: &Frame, mut updates: Vec<Value>) -> Result<Vec<Value>> {
        let source = self.source;
        let derivatives: Vec<_> = (self.scope.updated_states.iter().zip(&source.updates))
            .filter(|(_, update)| update.is_derivative)
            .map(|(&definition, update)| (definition, &update.expression))
            .collect();
        let lets = self
            .scope
            .find_lets(source, derivatives.iter().map(|entry| entry.1));
        let substeps = source.substeps.unwrap_or(1);
        // Equal operations merge, so the limit on operations alone would not bound this work.
        let node_count: usize = (lets
            .iter()
            .map(|&index| source.definitions[index].expression.len()))
        .chain(derivatives.iter().map(|entry| entry.1.len()))
        .sum();
        if node_count * substeps as usize > 2 * MAX_OPERATIONS {
            return Err(self.build_size_error());
        }

        let mut states: Vec<Value> = derivatives
            .iter()
            .map(|entry| old.definitions[entry.0])
            .collect();
        let system = System {
            derivatives,
            lets,
            start_time: old.time,
        };
        let mut frame = Frame {
            instant: Instant::Intermediate,
            ..old.clone()
        };
        let duration = source.compute_step_seconds() / f64::from(substeps);
        let (old_states, mut changes) = (states.clone(), Vec::new());
        for substep in 0..substeps {
            let start = f64::from(substep) * duration;
            let k1 = self.lower_slopes(&system, &states, start, &mut frame)?;
            let probe = self.add_scaled(&states, &k1, duration / 2.0);
            let k2 = self.lower_slopes(&system, &probe, start + duration / 2.0, &mut frame)?;
            let probe = self.add_scaled(&states, &k2, duration / 2.0);
            let k3 = self.lower_slopes(&system, &probe, start + duration / 2.0, &mut frame)?;
            let probe = self.add_scaled(&states, &k3, duration);
            let k4 = self.lower_slopes(&system, &probe, start + duration, &mut frame)?;
            let middle = self.add_scaled(&k2, &k3, 1.0);
            let sum = self.add_scaled(&k1, &middle, 2.0);
            let sum = self.add_scaled(&sum, &k4, 1.0);
            // The changes are summed apart from the states, which would round small ones away.
            changes = match substep {
                0 => self.scale(&sum, duration / 6.0),
                _ => self.add_scaled(&changes, &sum, duration / 6.0),
            };
            states = self.add_scaled(&old_states, &changes, 1.0);
        }
        let continuous = updates
            .iter_mut()
            .zip(&source.updates)
            .filter(|(_, update)| update.is_derivative);
        for ((value, _), state) in continuous.zip(states) {
            *value = state;
        }
        Ok(updates)
    }

    /// The derivatives at `states`, `elapsed_seconds` into the step.
    fn lower_slopes(
        &mut self,
        system: &System<'a>,
        states: &[Value],
        elapsed_seconds: f64,
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        frame.time = system.start_time;
        if elapsed_seconds > 0.0 {
            let elapsed = self.builder.constant(elapsed_seconds as f32);
            frame.time = self.builder.binary(Binary::Add, system.start_time, elapsed);
        }
        for (&(definition, _), &state) in system.derivatives.iter().zip(states) {
            frame.definitions[definition] = state;
        }
        for &index in &system.lets {
            frame.definitions[index] =
                self.lower_expression(&self.source.definitions[index].expression, frame)?;
        }
        (system.derivatives.iter())
            .map(|(_, expression)| self.lower_expression(expression, frame))
            .collect()
    }

    /// `base + scale * increment`, element by element.
    fn add_scaled(&mut self, base: &[Value], increment: &[Value], scale: f64) -> Vec<Value> {
        let scaled = self.scale(increment, scale);
        let add = |(&base, scaled)| self.builder.binary(Binary::Add, base, scaled);
        base.iter().zip(scaled).map(add).collect()
    }

    fn scale(&mut self, values: &[Value], factor: f64) -> Vec<Value> {
        let factor = self.builder.constant(factor as f32);
        let multiply = |&value| self.builder.binary(Binary::Mul, value, factor);
        values.iter().map(multiply).collect()
    }
}
