//! The `.plant` file: `parse` reads its lines, `resolve` binds and orders the names, and `lower`
//! builds the equations.

mod integration;
mod lower;
mod model;
mod parse;
mod resolve;
mod rust;
mod template;

use std::path::Path;

pub use integration::find_integration_fault;
pub use model::{Model, ModelPath, VariableName};
pub use template::{Draw, Parameter, PlantTemplate};
use treeforge_policy::{Interface, Result, files};

use crate::{Constraint, Equations};
use lower::Mode;
use parse::Source;

/// A `.plant` file, compiled.
#[derive(Clone, Debug)]
pub struct PlantFile {
    /// The name on its `plant` line, or else the stem of the file's name.
    pub name: String,
    /// The inputs, the controls and the period.
    pub interface: Interface,
    /// The step limit.
    pub max_steps: u32,
    /// The number of Runge-Kutta steps in a period; `None` without `der` lines.
    pub substeps: Option<u32>,
    /// The `constraint` lines, over the interface's names and the equations' signals.
    pub constraints: Vec<Constraint>,
    /// The plant. Its signals are each `param`, `state` and `let`, each variable that it reads from
    /// its model, and `time`.
    pub equations: Equations,
    /// The external model. With one, only a [`CoupledEpisode`](crate::CoupledEpisode) runs the equations.
    pub model: Option<Model>,
}

impl PlantFile {
    /// Reads the file at `path`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&files::read_text(path)?, &path.display().to_string())
    }

    /// Reads `text`, which errors call `origin`. A `?` parameter takes its guess, and must have one.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        Self::parse_with_substeps(text, origin, None)
    }

    /// As [`parse`](Self::parse), with `substeps` in place of the file's number.
    fn parse_with_substeps(text: &str, origin: &str, substeps: Option<u32>) -> Result<Self> {
        let mut source = Source::parse(text, origin)?;
        source.substeps = substeps.or(source.substeps);
        let interface = source.build_interface()?;
        let lowered = lower::lower_source(&source, Mode::Episodes)?;
        let max_steps = source.require(source.max_steps, "max_steps 200")?;
        source.require(source.reward.as_ref(), "reward -abs(target - level)")?;
        let stem = || {
            Path::new(origin)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        Ok(Self {
            name: source.name.map_or_else(stem, str::to_owned),
            interface,
            max_steps,
            substeps: source
                .has_derivatives()
                .then(|| source.substeps.unwrap_or(1)),
            constraints: lowered.constraints,
            equations: lowered.equations,
            model: source.build_model(lowered.coupling),
        })
    }
}
