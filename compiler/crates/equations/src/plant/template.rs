//! A `.plant` file with unknown parameters, for fitting to logs.

use std::ops::Range;
use std::sync::Arc;

use treeforge_policy::{Interface, Result};

use super::lower::{Lowered, Mode, lower_source};
use super::parse::Source;
use crate::expression::Distribution;
use crate::{Equations, Model, Program, Value};

/// A `param` or `set` line whose value is a `?`.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// The number in `?(guess)`.
    pub guess: Option<f32>,
    /// The numbers in `?(low, high)`.
    pub bounds: Option<treeforge_policy::Range>,
    /// The bytes of the `?` and its parentheses in the text.
    pub span: Range<usize>,
}

/// A `uniform` or `normal` in a `param`, `state` or `set` line, which is drawn once an episode.
#[derive(Clone, Debug, PartialEq)]
pub struct Draw {
    /// The name on that line.
    pub name: String,
    /// Whether its standard sample is uniform in [0, 1], and not standard normal.
    pub is_uniform: bool,
    /// The value of that line before the first step.
    pub value: Value,
}

/// A `.plant` file as a deterministic function of a row of its pool. The row holds the
/// [`parameters`](Self::parameters), and then the standard sample of each of the
/// [`draws`](Self::draws). A draw of a step takes its mean. The file needs no `reward` or
/// `max_steps` line.
///
/// ```
/// use treeforge_equations::{Episode, PlantTemplate};
///
/// let text = "outputs u in [0, 1]  param gain = ?  state x = uniform(0, 4)  input y = x  next x = x + gain*u";
/// let template = PlantTemplate::parse(text, "integrator.plant")?;
/// let mut episode = Episode::with_row(template.program().equations(), 0, &[3.0, 0.25]);
/// episode.step(&[0.5]);
/// assert_eq!(episode.inputs, [2.5]);
/// # Ok::<(), treeforge_policy::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PlantTemplate {
    /// The inputs, the controls and the period.
    pub interface: Interface,
    /// The `?` parameters, in the order of the file.
    pub parameters: Vec<Parameter>,
    /// The draws of an episode, in the order of the file.
    pub draws: Vec<Draw>,
    /// Whether `der` lines move all its states, so that a period can be subdivided.
    pub is_continuous: bool,
    /// The number of the program's steps in a period.
    pub subdivision: u32,
    /// The external model, whose columns follow those of the draws.
    pub model: Option<Model>,
    program: Program,
    finer_program: Option<Program>,
}

impl PlantTemplate {
    /// Reads `text`, which errors call `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        Self::parse_subdivided(text, origin, 1)
    }

    /// As [`parse`](Self::parse), with `subdivision` steps in a period. Delays keep their duration.
    pub fn parse_subdivided(text: &str, origin: &str, subdivision: u32) -> Result<Self> {
        let mut source = Source::parse(text, origin)?;
        source.subdivision = subdivision.max(1);
        source.substeps = (source.substeps).map(|count| count.div_ceil(source.subdivision));
        let Lowered {
            equations,
            coupling,
            initial_values,
            ..
        } = lower_source(&source, Mode::Identification)?;
        let model = source.build_model(coupling);
        let is_integrated = source.has_derivatives() && model.is_none();
        source.substeps = Some(2 * source.substeps.unwrap_or(1));
        let finer_program = is_integrated
            .then(|| lower_source(&source, Mode::Identification).ok())
            .flatten()
            .map(|lowered| compile_inputs(lowered.equations));
        let (mut parameters, mut draws) = (Vec::new(), Vec::new());
        for (definition, value) in source.definitions.iter().zip(initial_values) {
            let name = definition.name.text;
            parameters.extend(definition.kind.hole().map(|hole| Parameter {
                name: name.to_owned(),
                guess: hole.guess,
                bounds: hole.bounds,
                span: hole.span.clone(),
            }));
            draws.extend(
                (source.list_episode_draws(definition)).map(|(distribution, _)| Draw {
                    name: name.to_owned(),
                    is_uniform: distribution == Distribution::Uniform,
                    value,
                }),
            );
        }
        Ok(Self {
            interface: source.build_interface()?,
            parameters,
            draws,
            is_continuous: is_integrated
                && source.updates.iter().all(|update| update.is_derivative),
            subdivision: source.subdivision,
            model,
            program: compile_inputs(equations),
            finer_program,
        })
    }

    /// The compiled equations.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The same with twice the Runge-Kutta steps, if it has any and stays within the size limit.
    pub fn finer_program(&self) -> Option<&Program> {
        self.finer_program.as_ref()
    }
}

/// Compiles only what the inputs need, since nothing else is compared with a log.
fn compile_inputs(mut equations: Equations) -> Program {
    let unused = equations.inputs[0].initial;
    (equations.reward, equations.terminated) = (unused, unused);
    Program::new(Arc::new(equations), &[])
}
