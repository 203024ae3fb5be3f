//! Checks the indices, stages and limits of equations from an untrusted source.

use std::collections::HashSet;

use treeforge_policy::{Error, MAX_INPUTS, Result};

use crate::{
    Equations, MAX_DELAY_STEPS, MAX_OPERATIONS, MAX_POOL_VALUES, MAX_TABLE_ENTRIES, MAX_VARIABLES,
    Operation, Stage,
};

impl Equations {
    /// Checks every index and limit. The interpreters cannot fail on equations that pass.
    pub fn validate(&self) -> Result<()> {
        self.validate_sizes()?;
        let is_increasing: Vec<bool> = (self.tables.iter())
            .map(|table| table.is_sorted_by(|a, b| a < b))
            .collect();
        for (index, &operation) in self.operations.iter().enumerate() {
            require(
                operation.operands().all(|value| value.index() < index),
                || format!("operation {index}, {operation:?}, reads itself or a later operation"),
            )?;
            require(self.has_valid_indices(operation, &is_increasing), || {
                format!(
                    "operation {index}, {operation:?}, has an index out of range or an invalid table"
                )
            })?;
        }

        for value in self.list_results() {
            require(value.index() < self.operations.len(), || {
                let count = self.operations.len();
                format!(
                    "value {} is used, but there are {count} operations",
                    value.0
                )
            })?;
        }
        let stages = self.compute_stages();
        for variable in self.states.iter().chain(&self.inputs) {
            require(stages[variable.initial.index()] < Stage::Step, || {
                format!("the initial value {} depends on a step", variable.initial.0)
            })?;
        }
        let mut names = HashSet::new();
        self.signals.iter().try_for_each(|signal| {
            require(names.insert(&signal.name), || {
                format!("the signal {:?} is declared twice", signal.name)
            })
        })
    }

    fn validate_sizes(&self) -> Result<()> {
        let delay_steps = (self.delay_lines.iter()).map(|line| line.capacity as usize);
        let table_entries = self.tables.iter().map(Vec::len);
        let pool = &self.pool;
        for (role, count, min_count, max_count) in [
            ("operations", self.operations.len(), 1, MAX_OPERATIONS),
            ("controls", self.control_count, 1, MAX_VARIABLES),
            ("inputs", self.inputs.len(), 1, MAX_INPUTS),
            ("states", self.states.len(), 0, MAX_VARIABLES),
            ("signals", self.signals.len(), 0, MAX_VARIABLES),
            ("tables", self.tables.len(), 0, MAX_VARIABLES),
            ("delay lines", self.delay_lines.len(), 0, MAX_VARIABLES),
            ("steps of delay", delay_steps.sum(), 0, MAX_DELAY_STEPS),
            ("table entries", table_entries.sum(), 0, MAX_TABLE_ENTRIES),
            ("pool columns", pool.column_count, 0, MAX_TABLE_ENTRIES),
            (
                "pool values",
                pool.values.len(),
                pool.column_count,
                MAX_POOL_VALUES,
            ),
        ] {
            require((min_count..=max_count).contains(&count), || {
                format!("the plant has {count} {role}, and must have {min_count} to {max_count}")
            })?;
        }
        require(
            pool.row_count() * pool.column_count == pool.values.len(),
            || {
                let (count, width) = (pool.values.len(), pool.column_count);
                format!("the pool's {count} values do not form rows of {width} columns")
            },
        )?;
        require(
            self.delay_lines.iter().all(|line| line.capacity > 0),
            || "a delay line has a capacity of 0".into(),
        )?;
        require(self.tables.iter().all(|table| !table.is_empty()), || {
            "a table is empty".into()
        })
    }

    fn has_valid_indices(&self, operation: Operation, is_increasing: &[bool]) -> bool {
        let table_length = |table: u32| self.tables.get(table as usize).map(Vec::len);
        match operation {
            Operation::State(index) => (index as usize) < self.states.len(),
            Operation::Input(index) => (index as usize) < self.inputs.len(),
            Operation::Control(index) => (index as usize) < self.control_count,
            Operation::EpisodeUniform(index)
            | Operation::EpisodeNormal(index)
            | Operation::Uniform(index)
            | Operation::Normal(index) => (index as usize) < MAX_VARIABLES,
            Operation::Column(column) => (column as usize) < self.pool.column_count,
            Operation::RowGather(first, length, _) => {
                length > 0 && u64::from(first) + u64::from(length) <= self.pool.column_count as u64
            }
            Operation::Gather(table, _) => table_length(table).is_some(),
            Operation::Interpolate(xs, ys, _) => {
                table_length(xs) >= Some(2)
                    && table_length(xs) == table_length(ys)
                    && is_increasing[xs as usize]
            }
            Operation::Delay(line, _) => (line as usize) < self.delay_lines.len(),
            Operation::Constant(_)
            | Operation::StepIndex
            | Operation::Unary(..)
            | Operation::Binary(..)
            | Operation::Select(..) => true,
        }
    }
}

fn require(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::Invalid(message()))
    }
}
