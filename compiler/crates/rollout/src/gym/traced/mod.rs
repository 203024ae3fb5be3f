//! A Python plant as equations, for a search. The real plant still runs every exact episode.

mod comparison;
mod pool;
mod tracer;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use treeforge_equations::{Constant, Equations, Operand, Operation, Signal, Value};
use treeforge_policy::{Controller, Interface, Result};

use self::comparison::Comparison;
use self::pool::TrapDetectingPool;
use self::tracer::{RecordedEpisode, Trace, TraceRequest, Tracer};
use super::{Environment, lock};
use crate::{
    Conditions, EquationsSimulator, Fidelity, Job, Outcome, PlantDescription, Pool, Simulator,
    record_episodes,
};

/// The seed of the pool's first row, as in `treeforge_model.py`.
const FIRST_POOL_SEED: u64 = 1 << 30;
const MAX_POOL_ROWS: u64 = 1 << 14;
/// The time of the real steps in one survey or check, and the bounds on their number.
const SAMPLE_NANOS: f64 = 1.5e8;
const SAMPLE_STEP_COUNTS: (f64, f64) = (200.0, 3000.0);
/// A very slow plant takes fewer steps than the lower bound.
const MAX_SAMPLE_NANOS: f64 = 2e9;
const MAX_CHECKED_EPISODES: u64 = 32;
/// The reward of a step that the equations do not describe.
const TRAP_REWARD: f64 = f64::INFINITY;
const MAX_LISTED_TRAP_CAUSES: usize = 3;

/// Why a plant must run in Python: what prevented its trace, or how the trace differs from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FallbackReason(pub String);

impl From<treeforge_policy::Error> for FallbackReason {
    fn from(error: treeforge_policy::Error) -> Self {
        Self(error.to_string())
    }
}

/// A Python plant whose [`Fidelity::Fast`] form is its trace. Its description has the trace's cost.
///
/// The trace holds for the output ranges, the step limit and the constraints for which it was made.
pub struct TracedSimulator<'a> {
    plant: &'a Environment,
    simulator: EquationsSimulator,
    tracer: Mutex<Tracer>,
    conditions: Conditions,
    /// The signals that are traced, in the order of the request.
    signals: Vec<Signal>,
    row_count: u64,
    sample_step_count: u64,
    trap_causes: Vec<String>,
    has_trapped: AtomicBool,
}

impl<'a> TracedSimulator<'a> {
    /// Traces `plant` in a new process, and checks the trace on random actions.
    pub(super) fn new(
        plant: &'a Environment,
        interface: &Interface,
        conditions: &Conditions,
    ) -> Result<Self, FallbackReason> {
        if plant.exclusive_lock.is_some() {
            let cause = "its episodes depend on more than their seeds and actions";
            return Err(FallbackReason(cause.into()));
        }
        if plant.open_request.checks_masks {
            let cause = "its action mask must be checked at every step";
            return Err(FallbackReason(cause.into()));
        }
        let request = build_request(plant, interface, conditions);
        let mut tracer = Tracer::spawn(plant)?;
        let Trace {
            mut equations,
            row_count,
            trap_causes,
        } = tracer.trace(&request)?;
        equations.validate()?;
        let signals = declare_all_signals(&mut equations, &plant.description.signals);
        let traced = Self {
            plant,
            simulator: EquationsSimulator::new(plant.description.clone(), equations)?,
            tracer: Mutex::new(tracer),
            conditions: conditions.clone(),
            signals,
            row_count: row_count.clamp(1, MAX_POOL_ROWS),
            sample_step_count: request.sample_step_count,
            trap_causes,
            has_trapped: AtomicBool::new(false),
        };
        traced.compare_episodes(None)?;
        Ok(traced)
    }

    /// The trace.
    pub fn equations(&self) -> &Equations {
        self.simulator.equations()
    }

    /// Runs each of the `controllers` on the real plant, and compares every step with the trace's.
    /// Each comes with its mean episode length. Each `round` uses other seeds.
    pub fn check_controllers(
        &self,
        controllers: &[(Controller<'_>, f64)],
        round: u64,
    ) -> Result<(), FallbackReason> {
        let conditions = Conditions {
            fidelity: Fidelity::Exact,
            ..self.conditions.for_sampling()
        };
        let step_count = self.sample_step_count as f64 / controllers.len() as f64;
        let mut episodes = Vec::new();
        for (controller, mean_length) in controllers {
            let count = ((step_count / mean_length) as u64).clamp(1, MAX_CHECKED_EPISODES);
            let first_row = (round * MAX_CHECKED_EPISODES + episodes.len() as u64) % self.row_count;
            let end_row = self.row_count.min(first_row + count);
            let seeds = FIRST_POOL_SEED + first_row..FIRST_POOL_SEED + end_row;
            let recorded = record_episodes(self.plant, *controller, seeds, &conditions)?;
            episodes.extend((recorded.into_iter()).map(|episode| (episode.seed, episode.actions)));
        }
        if episodes.is_empty() {
            return Ok(());
        }
        self.compare_episodes(Some(&episodes))
    }

    /// Fails if any episode so far has taken a path on which the plant raises or that is not traced.
    pub fn check_traps(&self) -> Result<(), FallbackReason> {
        if !self.has_trapped.load(Ordering::Relaxed) {
            return Ok(());
        }
        let causes = &self.trap_causes[..self.trap_causes.len().min(MAX_LISTED_TRAP_CAUSES)];
        Err(FallbackReason(format!(
            "an episode took a path that the trace does not cover ({})",
            causes.join("; or ")
        )))
    }

    fn compare_episodes(&self, episodes: Option<&[RecordedEpisode]>) -> Result<(), FallbackReason> {
        let steps = lock(&self.tracer).record_steps(episodes)?;
        let comparison = Comparison {
            equations: self.equations(),
            input_names: &self.description().interface.input_names(),
            signals: &self.signals,
        };
        let result = comparison.compare_steps(&steps, |reward| self.detect_trap(reward));
        self.check_traps().and(result)
    }

    /// Records a trap, and replaces its reward or return by NaN, which no search prefers.
    fn detect_trap(&self, reward: &mut f64) {
        if *reward == TRAP_REWARD && !self.trap_causes.is_empty() {
            self.has_trapped.store(true, Ordering::Relaxed);
            *reward = f64::NAN;
        }
    }
}

fn build_request(
    plant: &Environment,
    interface: &Interface,
    conditions: &Conditions,
) -> TraceRequest {
    let is_read = |index: usize| {
        let mut operands = (conditions.constraints.iter()).flat_map(|item| item.operands());
        operands.any(|operand| operand == Operand::Signal(index))
    };
    let signals = plant.description.signals.iter().zip(&plant.signal_paths);
    let outputs = interface.controls.outputs();
    let count_steps = |nanos: f64| (nanos / plant.description.step_nanos).ceil();
    let min_count = count_steps(MAX_SAMPLE_NANOS).min(SAMPLE_STEP_COUNTS.0);
    TraceRequest {
        max_steps: conditions.max_steps,
        output_ranges: (outputs.iter())
            .map(|output| {
                [
                    output.range.low.max(f32::MIN),
                    output.range.high.min(f32::MAX),
                ]
                .map(f64::from)
            })
            .collect(),
        action_count: match outputs {
            [] => interface.controls.names().len(),
            _ => 0,
        },
        sample_step_count: count_steps(SAMPLE_NANOS).clamp(min_count, SAMPLE_STEP_COUNTS.1) as u64,
        max_row_count: MAX_POOL_ROWS,
        signals: (signals.enumerate())
            .filter(|&(index, _)| is_read(index))
            .map(|(_, (name, path))| (name.clone(), path.clone()))
            .collect(),
    }
}

/// Constraints read signals by index, so `equations` gets all `names`, with NaN for those that are
/// not traced. Returns the traced ones.
fn declare_all_signals(equations: &mut Equations, names: &[String]) -> Vec<Signal> {
    let traced = std::mem::take(&mut equations.signals);
    let placeholder = Value(equations.operations.len() as u32);
    (equations.operations).push(Operation::Constant(Constant(f32::NAN)));
    for name in names {
        let signal = traced.iter().find(|signal| signal.name == *name);
        equations.signals.push(Signal {
            name: name.clone(),
            value: signal.map_or(placeholder, |signal| signal.value),
        });
    }
    traced
}

impl Simulator for TracedSimulator<'_> {
    fn description(&self) -> &PlantDescription {
        self.simulator.description()
    }

    fn declares_step_limit(&self) -> bool {
        self.plant.declares_step_limit()
    }

    fn allows_longer_episodes(&self) -> bool {
        false
    }

    fn source_digest(&self) -> Option<u64> {
        self.plant.source_digest()
    }

    fn describe_python_layout(&self) -> Result<Option<serde_json::Value>> {
        self.plant.describe_python_layout()
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        match fidelity {
            Fidelity::Exact => self.plant.create_pool(fidelity),
            Fidelity::Fast => Ok(Box::new(TrapDetectingPool {
                pool: self.simulator.create_pool(fidelity)?,
                simulator: self,
            })),
        }
    }

    fn evaluate_batch(
        &self,
        jobs: &[Job<'_>],
        conditions: &Conditions,
    ) -> Option<Vec<Vec<Outcome>>> {
        let mut outcomes = self.simulator.evaluate_batch(jobs, conditions)?;
        for outcome in outcomes.iter_mut().flatten() {
            self.detect_trap(&mut outcome.episode_return);
        }
        Some(outcomes)
    }
}
