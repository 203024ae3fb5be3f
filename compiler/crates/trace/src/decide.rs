//! A policy's decision on each row of a CSV file, which is streamed, or each event of an XES log.

use std::io::Read;
use std::path::Path;

use treeforge_policy::{Controller, Decision, Error, Policy, Result, State};

use super::run_states::RunStates;
use super::source::Source;
use super::table::Table;
use super::{Trace, xes};

/// Yields one decision per row. Columns are matched to the policy's inputs by name. A stateful
/// policy has a separate state for each run.
///
/// ```
/// use treeforge_policy::{Decision, Policy};
/// use treeforge_trace::Decisions;
///
/// let policy: Policy = "inputs x, v  actions left, right  if v < 0 { left } else { right }".parse()?;
/// let mut decisions = Decisions::new(&policy, "V,note,X\n0.5,uphill,0\n".as_bytes(), "log".as_ref())?;
/// assert_eq!(decisions.next().transpose()?, Some(Decision::Action(1)));
/// # Ok::<(), treeforge_policy::Error>(())
/// ```
pub struct Decisions<'a> {
    controller: Controller<'a>,
    rows: Rows<'a>,
    columns: Vec<usize>,
    inputs: Vec<f32>,
    /// That of the latest row's run.
    state: State,
    /// The other runs of a CSV file, if the policy is stateful.
    run_states: Option<RunStates>,
}

enum Rows<'a> {
    Csv(Box<Table<Box<dyn Read + 'a>>>),
    /// Read at once, because a belief's columns are known only at the end of the log.
    Xes {
        trace: Box<Trace>,
        next_step: usize,
    },
}

impl<'a> Decisions<'a> {
    /// Reads the header of `source`, which errors call `origin`.
    pub fn new(policy: &'a Policy, source: impl Read + 'a, origin: &Path) -> Result<Self> {
        let names = policy.interface.input_names();
        let Source { text, is_xml } = Source::open(source, origin)?;
        let rows = if is_xml {
            let trace = Box::new(xes::read_trace(text, origin, None)?);
            Rows::Xes {
                trace,
                next_step: 0,
            }
        } else {
            Rows::Csv(Box::new(Table::open(text, origin, &names)?))
        };
        let mut columns = Vec::new();
        for name in &names {
            let column = match &rows {
                Rows::Csv(table) => table.require(name)?,
                Rows::Xes { trace, .. } => trace.find_column(name)?,
            };
            if let Some(earlier_index) = columns
                .iter()
                .position(|&used_column| used_column == column)
            {
                let cause = format!(
                    "the inputs `{}` and `{name}` need a column each",
                    names[earlier_index]
                );
                return Err(Error::content(origin, cause));
            }
            columns.push(column);
        }
        let controller = policy.controller();
        let run_states = match &rows {
            Rows::Csv(table) if controller.is_stateful() => Some(RunStates::new(table, &columns)?),
            _ => None,
        };
        Ok(Self {
            controller,
            state: controller.reset(),
            run_states,
            rows,
            columns,
            inputs: vec![0.0; names.len()],
        })
    }

    /// The inputs of the latest row.
    pub fn inputs(&self) -> &[f32] {
        &self.inputs
    }

    /// What the tree read on the latest row: the inputs, then the `let` lines.
    pub fn get_tree_inputs(&self) -> &[f32] {
        self.state.get_tree_inputs(&self.inputs)
    }

    /// The number of rows with only separators between rows of data so far. They give no decision.
    pub fn empty_row_count(&self) -> usize {
        match &self.rows {
            Rows::Csv(table) => table.empty_row_count(),
            Rows::Xes { .. } => 0,
        }
    }

    fn decide_next(&mut self) -> Result<Option<Decision>> {
        let targets = self.inputs.iter_mut().zip(&self.columns);
        match &mut self.rows {
            Rows::Csv(table) => {
                if !table.advance_strictly()? {
                    return Ok(None);
                }
                for (input, &column) in targets {
                    *input = table.parse_f32(column)?;
                }
                if let Some(run_states) = &mut self.run_states {
                    run_states.select_state(table, &self.controller, &mut self.state)?;
                }
            }
            Rows::Xes { trace, next_step } => {
                if *next_step == trace.step_count() {
                    return Ok(None);
                }
                let step = *next_step;
                *next_step += 1;
                if step > 0 && trace.runs()[step] != trace.runs()[step - 1] {
                    self.state = self.controller.reset();
                }
                for (input, &column) in targets {
                    *input = trace.get_numbers(column)?[step] as f32;
                }
            }
        }
        Ok(Some(self.controller.step(&mut self.state, &self.inputs)))
    }
}

impl Iterator for Decisions<'_> {
    type Item = Result<Decision>;

    fn next(&mut self) -> Option<Self::Item> {
        self.decide_next().transpose()
    }
}
