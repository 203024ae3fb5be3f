//! Lowers the values that the equations exchange with an external model.

use treeforge_policy::Result;

use super::{Frame, Lowering};
use crate::cosimulation::{Connection, find_dependents};
use crate::{Operation, Variable};

impl Lowering<'_> {
    /// Gives each variable that is read from the model a column and a control.
    pub(super) fn add_readings(&mut self, initial: &mut Frame) {
        let source = self.source;
        let first_control = source.controls().0.width() as u32;
        for (definition, control) in source.list_model_variables().zip(first_control..) {
            let reading = Variable {
                initial: self.add_column(),
                next: self.builder.push(Operation::Control(control)),
            };
            initial.definitions[definition] = reading.initial;
            self.coupling.readings.push(reading);
        }
    }

    /// Lowers the `connect` lines, and collects the values of the `set` lines.
    pub(super) fn lower_coupling(&mut self, initial: &mut Frame, old: &mut Frame) -> Result<()> {
        let source = self.source;
        let mut values = Vec::new();
        for (_, expression) in &source.connections {
            let initial_value = self.lower_expression(expression, initial)?;
            values.push((initial_value, self.lower_expression(expression, old)?));
        }
        let readings = self.coupling.readings.iter().map(|reading| reading.initial);
        let reads_model = find_dependents(self.builder.operations(), readings);
        self.coupling.connections = (values.into_iter())
            .map(|(initial, value)| Connection {
                initial: (!reads_model[initial.index()]).then_some(initial),
                value,
            })
            .collect();
        for index in source.list_set_lines() {
            let value = initial.definitions[index];
            if reads_model[value.index()] {
                let message = "this value depends on a variable of the model, which has none before it is initialized";
                return Err(source.build_error(source.definitions[index].name.span(), message));
            }
            self.coupling.parameters.push(value);
        }
        Ok(())
    }
}
