//! [`Equations`] as a simulator. Its pool and its fused kernel run the same interpreter, so both
//! fidelities take the same steps.

mod kernel;
mod pool;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use treeforge_equations::{Equations, Program};
use treeforge_policy::{Error, Result};

use super::constraints::MarginEvaluator;
use super::lanes::MAX_LANES;
use super::{
    Conditions, Fidelity, Job, Outcome, PlantBackend, PlantDescription, Pool, Simulator, blocks,
};
use kernel::EquationsOnLanes;
use pool::EquationsPool;

/// The time of a typical controller and of the kernel, for one step of one lane.
const CONTROLLER_NANOS: f64 = 1.5;

/// Runs any [`Equations`] on SIMD lanes.
pub struct EquationsSimulator {
    description: PlantDescription,
    equations: Arc<Equations>,
    /// The program for each list of signals that has been requested.
    programs: Mutex<HashMap<Vec<usize>, Arc<Program>>>,
}

impl EquationsSimulator {
    /// Validates `equations` against the interface in `description`. The description's signals,
    /// step time, block size and back end are replaced by those of the equations.
    pub fn new(
        description: PlantDescription,
        equations: impl Into<Arc<Equations>>,
    ) -> Result<Self> {
        let (equations, interface) = (equations.into(), &description.interface);
        equations.validate()?;
        let actual = (equations.inputs.len(), equations.control_count);
        let expected = (interface.inputs.len(), interface.controls.width());
        if actual != expected {
            return Err(Error::Invalid(format!(
                "the equations of {} have {} inputs and {} controls, but its interface has {} and {}",
                description.name, actual.0, actual.1, expected.0, expected.1
            )));
        }
        let description = PlantDescription {
            signals: equations
                .signals
                .iter()
                .map(|signal| signal.name.clone())
                .collect(),
            block_size: MAX_LANES,
            backend: PlantBackend::Equations,
            ..description
        };
        let mut simulator = Self {
            description,
            equations,
            programs: Mutex::default(),
        };
        let plant_nanos = simulator.get_program(&[]).estimate_step_nanos();
        simulator.description.step_nanos = CONTROLLER_NANOS + f64::from(plant_nanos);
        Ok(simulator)
    }

    /// The equations that it runs.
    pub fn equations(&self) -> &Arc<Equations> {
        &self.equations
    }

    /// The program whose outputs are the signals at `signal_indices`. No other signal costs time.
    fn get_program(&self, signal_indices: &[usize]) -> Arc<Program> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        let program = programs.entry(signal_indices.to_vec()).or_insert_with(|| {
            let outputs = signal_indices
                .iter()
                .map(|&index| self.equations.signals[index].value);
            Arc::new(Program::new(
                Arc::clone(&self.equations),
                &outputs.collect::<Vec<_>>(),
            ))
        });
        Arc::clone(program)
    }
}

impl Simulator for EquationsSimulator {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn create_pool(&self, _: Fidelity) -> Result<Box<dyn Pool + '_>> {
        Ok(Box::new(EquationsPool::new(self)))
    }

    fn evaluate_batch(
        &self,
        jobs: &[Job<'_>],
        conditions: &Conditions,
    ) -> Option<Vec<Vec<Outcome>>> {
        let margin_evaluator = MarginEvaluator::new(&self.description, conditions).ok()?;
        let signal_indices = &margin_evaluator.readings().signal_indices;
        let plant = EquationsOnLanes {
            program: &self.get_program(signal_indices),
            signal_indices,
            has_actions: self.description.interface.controls.outputs().is_empty(),
        };
        blocks::evaluate_jobs(
            &plant,
            self.description.step_nanos,
            jobs,
            conditions,
            &margin_evaluator,
        )
    }
}
