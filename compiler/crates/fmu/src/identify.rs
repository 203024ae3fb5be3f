//! An FMU as the external model of a fit.

use std::path::Path;
use std::sync::OnceLock;

use treeforge_equations::PlantTemplate;
use treeforge_identify::{ExternalModel, Identification, LogSource, Settings, identify_with_model};
use treeforge_policy::{Result, files};

use crate::Options;
use crate::protocol::{PlainRequest, Trajectory};
use crate::workers::{CoupledPlant, Workers};

/// The episode length over which the cost of an instance is spread. Logs are not read yet.
const TYPICAL_RUN_STEPS: u32 = 200;

struct FmuModel {
    workers: Workers,
    step_nanos: f64,
    control_count: usize,
    first_rejection: OnceLock<String>,
}

/// Fits the `.plant` file at `path` to the logs. If it has a `model` line, this runs the FMU's code.
pub fn identify_plant(
    path: &Path,
    sources: Vec<LogSource<'_>>,
    settings: &Settings,
    options: &Options,
) -> Result<Identification> {
    let (text, origin) = (files::read_text(path)?, path.display().to_string());
    let template = PlantTemplate::parse(&text, &origin)?;
    let Some(model) = &template.model else {
        return identify_with_model(&text, &origin, sources, settings, None);
    };
    let plant = CoupledPlant {
        text: &text,
        path,
        interface: &template.interface,
        equations: template.program().equations(),
        model,
    };
    let mut workers = Workers::new(&plant, options)?;
    workers.has_seeds = false;
    let model = FmuModel {
        step_nanos: workers.probe(&plant, TYPICAL_RUN_STEPS, |fraction| {
            build_row(&template, fraction)
        })?,
        workers,
        control_count: template.interface.controls.width(),
        first_rejection: OnceLock::new(),
    };
    identify_with_model(&text, &origin, sources, settings, Some(&model))
}

/// A row with each parameter at `fraction` of its bounds or else at its guess, and each draw at its mean.
fn build_row(template: &PlantTemplate, fraction: f32) -> Vec<f32> {
    let parameters = template.parameters.iter().map(|parameter| {
        let bounded = parameter.bounds.map(|bounds| bounds.interpolate(fraction));
        bounded.or(parameter.guess).unwrap_or(1.0)
    });
    let draws = (template.draws.iter()).map(|draw| if draw.is_uniform { 0.5 } else { 0.0 });
    parameters.chain(draws).collect()
}

impl ExternalModel for FmuModel {
    fn step_nanos(&self) -> f64 {
        self.step_nanos
    }

    fn simulate(
        &self,
        rows: &[&[f32]],
        commands: &[f32],
        inputs: &[usize],
    ) -> Result<Vec<Vec<f32>>> {
        let row_nanos = self.step_nanos * (1 + commands.len() / self.control_count) as f64;
        let trajectories: Vec<Trajectory> =
            self.workers
                .run_items((rows.len(), row_nanos), |items| PlainRequest::Simulate {
                    rows: rows[items].iter().map(|row| row.to_vec()).collect(),
                    commands: commands.to_vec(),
                    inputs: inputs.to_vec(),
                })?;
        let note_rejection = |cause| {
            self.first_rejection.get_or_init(|| cause);
            Vec::new()
        };
        Ok((trajectories.into_iter())
            .map(|trajectory| trajectory.unwrap_or_else(note_rejection))
            .collect())
    }

    fn describe_rejection(&self) -> Option<String> {
        Some(format!("the FMU {}", self.first_rejection.get()?))
    }
}
