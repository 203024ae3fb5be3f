//! Writes a trace as CSV.

use std::fmt::{Display, Write as _};
use std::io::Write;
use std::path::Path;

use treeforge_policy::{Controls, Error, Interface, Number, Result};

use super::{ACTION, RUN, STEP, is_counter, names};

/// Writes `run,step,action` and the inputs; for continuous control, `action_NAME` for each output.
///
/// Every cell is a number or a valid name, so a spreadsheet interprets none as a formula.
pub struct Writer<'a> {
    out: csv::Writer<&'a mut dyn Write>,
    path: &'a Path,
    controls: &'a Controls,
    cell: String,
}

impl<'a> Writer<'a> {
    /// Writes the header to `out`, which errors call `path`.
    pub fn new(out: &'a mut dyn Write, path: &'a Path, interface: &'a Interface) -> Result<Self> {
        interface.validate()?;
        let is_reserved = |name: &&str| {
            is_counter(name)
                || name.eq_ignore_ascii_case(ACTION)
                || !interface.controls.outputs().is_empty()
                    && names::parse_output_name(name).is_some()
        };
        if let Some(name) = interface.input_names().into_iter().find(is_reserved) {
            return Err(Error::Invalid(format!(
                "a trace gives the column `{name}` a meaning of its own; rename that input"
            )));
        }
        let mut header = vec![RUN.to_owned(), STEP.to_owned()];
        match interface.controls.outputs() {
            [] => header.push(ACTION.to_owned()),
            outputs => header.extend(
                outputs
                    .iter()
                    .map(|output| format!("{ACTION}_{}", output.name)),
            ),
        }
        header.extend(interface.inputs.iter().map(|input| input.name.clone()));
        let mut out = csv::Writer::from_writer(out);
        out.write_record(&header)
            .map_err(|cause| convert_error(path, cause))?;
        Ok(Self {
            out,
            path,
            controls: &interface.controls,
            cell: String::new(),
        })
    }

    /// Writes one step. `action` holds the action's index, or the outputs.
    pub fn write_step(
        &mut self,
        run: u64,
        step: usize,
        action: &[f32],
        inputs: &[f32],
    ) -> Result<()> {
        self.write_cell(run)?;
        self.write_cell(step)?;
        match self.controls {
            Controls::Actions(names) | Controls::Allowed(names) => {
                self.write_cell(&names[action[0] as usize])?
            }
            Controls::Outputs(_) => self.write_numbers(action)?,
        }
        self.write_numbers(inputs)?;
        self.out
            .write_record(None::<&[u8]>)
            .map_err(|cause| convert_error(self.path, cause))
    }

    /// Writes what is still buffered.
    pub fn finish(mut self) -> Result<()> {
        self.out.flush().map_err(Error::io(self.path))
    }

    fn write_numbers(&mut self, values: &[f32]) -> Result<()> {
        values.iter().try_for_each(|&value| match value {
            // A spreadsheet would read `-inf` as a formula.
            f32::NEG_INFINITY => self.write_cell(" -inf"),
            _ => self.write_cell(Number(value)),
        })
    }

    fn write_cell(&mut self, value: impl Display) -> Result<()> {
        self.cell.clear();
        // Writing to a string cannot fail.
        let _ = write!(self.cell, "{value}");
        self.out
            .write_field(&self.cell)
            .map_err(|cause| convert_error(self.path, cause))
    }
}

/// Keeps the kind of an I/O error, by which a closed pipe is recognised.
fn convert_error(path: &Path, cause: csv::Error) -> Error {
    let message = cause.to_string();
    match cause.into_kind() {
        csv::ErrorKind::Io(cause) => Error::io(path)(cause),
        _ => Error::content(path, message),
    }
}
