//! Fits the `?` parameters of a `.plant` file to logs, by simulation error.
//!
//! `log` reads the columns that `dependencies` finds useful, and `schedule` aligns their rows with
//! the plant's steps. A `problem` simulates many points at once, `search` finds the best one with
//! `descent`, and `refine` weights the inputs. `uncertainty` and `diagnosis` assess the result.
//!
//! ```
//! use treeforge_identify::{LogSource, Settings, identify};
//!
//! let plant = "outputs u in [0, 1]  param gain = ?(0, 9)  state x = 0  input y = x  next x = x + gain*u";
//! let log = "U (%),Y (m)\n1,0\n0.5,2\n0,3\n1,3\n0,5\n";
//! let source = LogSource { origin: "log.csv".into(), reader: Box::new(log.as_bytes()) };
//! let fit = identify(plant, "integrator.plant", vec![source], &Settings::default())?;
//! assert!(fit.format_plant().contains("param gain = 2 "));
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod dependencies;
mod descent;
mod diagnosis;
mod external;
mod log;
mod noise_model;
mod normal_equations;
mod problem;
mod refine;
mod results;
mod schedule;
mod search;
mod timing;
mod uncertainty;
mod unknown;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use external::ExternalModel;
pub use results::{Estimate, Identification, InputFit, LogSummary, RunFit, Status};
pub use timing::Timing;
use treeforge_equations::PlantTemplate;
use treeforge_policy::{Error, Result};

use dependencies::Dependencies;
use external::ExternalSimulator;
use log::Log;
use problem::Problem;

/// The maximum number of values that are fitted to one run.
pub const MAX_UNKNOWNS: usize = 128;
/// The maximum number of plant steps in all logs together.
pub const MAX_STEPS: usize = 1 << 23;

/// How the logs are read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Pairs of a name and the heading of its column. A name is an input, a control, `action` or
    /// `time`.
    pub columns: Vec<(String, String)>,
    /// The inputs to fit. If empty, all that are logged and tell something about a `?`.
    pub inputs: Vec<String>,
    /// The unit of a numeric time column in seconds, in place of the one in its heading.
    pub time_unit_seconds: Option<f64>,
}

/// A CSV log.
pub struct LogSource<'a> {
    /// What messages call it.
    pub origin: PathBuf,
    /// Its bytes.
    pub reader: Box<dyn Read + 'a>,
}

impl LogSource<'_> {
    /// Opens the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            origin: path.to_owned(),
            reader: Box::new(File::open(path).map_err(Error::io(path))?),
        })
    }
}

/// Fits the `.plant` file `text`, which errors call `origin`, to the logs. The result depends on
/// nothing else. A file with a `model` line needs `fmu::identify_plant`.
pub fn identify(
    text: &str,
    origin: &str,
    sources: Vec<LogSource<'_>>,
    settings: &Settings,
) -> Result<Identification> {
    identify_with_model(text, origin, sources, settings, None)
}

/// As [`identify`], with what runs the file's `model` line if it has one.
pub fn identify_with_model(
    text: &str,
    origin: &str,
    sources: Vec<LogSource<'_>>,
    settings: &Settings,
    model: Option<&dyn ExternalModel>,
) -> Result<Identification> {
    let template = PlantTemplate::parse(text, origin)?;
    let build_error = |cause: String| Error::content(origin.as_ref(), cause);
    if template.model.is_some() && model.is_none() {
        let cause = "its `model` line loads an FMU; if you trust that, call `fmu::identify_plant`";
        return Err(build_error(cause.to_owned()));
    }
    if template.parameters.is_empty() {
        let cause =
            "no parameter is unknown; mark each one to fit, as in `param gain = ?(0.1, 10)`";
        return Err(build_error(cause.to_owned()));
    }
    if sources.is_empty() {
        return Err(Error::Invalid("a fit needs at least one log".to_owned()));
    }
    log::check_names(&template.interface, settings).map_err(build_error)?;
    let dependencies = Dependencies::new(&template);
    let inputs =
        (dependencies.select_inputs(&template.interface, &settings.inputs)).map_err(build_error)?;
    let logs: Vec<Log> = (sources.into_iter())
        .map(|source| {
            Log::read(
                source,
                &template.interface,
                &inputs,
                &dependencies,
                settings,
            )
        })
        .collect::<Result<_>>()?;
    // Too fine a subdivision exceeds the limit on delays. The plant's own period then serves.
    let template = match timing::choose_subdivision(&logs, &template) {
        1 => template,
        count => PlantTemplate::parse_subdivided(text, origin, count).unwrap_or(template),
    };

    let mut problem = Problem::new(&template, &dependencies, &logs).map_err(build_error)?;
    problem.external = model.map(|model| ExternalSimulator {
        model,
        error: OnceLock::new(),
    });
    let mut optima = search::search_optima(&problem);
    let identification = (!optima.is_empty()).then(|| {
        let refined = refine::refine_optimum(&mut problem, &logs, optima.remove(0));
        results::build_identification(text, &problem, &logs, refined, optima)
    });
    if let Some(error) = (problem.external).and_then(|external| external.error.into_inner()) {
        return Err(error);
    }
    identification.ok_or_else(|| {
        let cause = (model.and_then(ExternalModel::describe_rejection))
            .unwrap_or_else(|| "the simulation overflows or gives NaN".to_owned());
        build_error(format!(
            "{cause} for all parameters that were tried; narrow their bounds, or raise `substeps` if a time constant is shorter than the period"
        ))
    })
}

/// `value` to this many significant `digits`.
fn round_significant(value: f64, digits: usize) -> f32 {
    (format!("{value:.*e}", digits - 1).parse()).unwrap_or(value as f32)
}

/// The median of `values`, which must not be empty.
fn compute_median(values: &mut [f64]) -> f64 {
    *values
        .select_nth_unstable_by(values.len() / 2, f64::total_cmp)
        .1
}
