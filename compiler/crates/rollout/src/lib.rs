//! Policy × plant → returns: on lanes, scalar, or through a worker process.
//!
//! A result depends on the controller, the seed and the [`Conditions`] alone: not on the number of
//! threads, the CPU, or what else is in the batch.
//!
//! ```
//! use treeforge_policy::Policy;
//! use treeforge_rollout::{Conditions, Plants, compute_score};
//!
//! let policy: Policy = "inputs x, v  actions left, coast, right  if v > 0 { right } else { left }".parse()?;
//! let plant = Plants::built_in().open("MountainCar-v0")?;
//! let score = compute_score(&*plant, &policy, 0..1, &Conditions::exact(&*plant))?;
//! assert_eq!(score.mean, -101.0);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod agent;
mod any_controller;
mod blocks;
mod branching;
mod built_in;
mod catalogue;
pub mod check;
mod comparison;
mod constraints;
mod description;
mod diagnosis;
mod equations;
mod evaluation;
mod evaluator;
pub mod gym;
mod input_statistics;
mod lane_plant;
mod let_program;
mod native;
pub mod pandemic;
pub mod plant_file;
mod program;
mod record;
mod scheduler;
mod score;
mod visits;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use treeforge_envs::Step;
use treeforge_equations::lanes;
use treeforge_policy::{Controller, Result};

pub use agent::{Agent, run_agent};
pub use any_controller::{AnyController, RunningController};
pub use branching::Branching;
pub use catalogue::Plants;
pub use comparison::{
    Activity, ComparisonResult, PairedDifference, compare_controllers, compare_controllers_with,
};
pub use description::{PlantBackend, PlantDescription};
pub use diagnosis::{Caveat, find_caveats};
pub use equations::EquationsSimulator;
pub use evaluation::{ConstraintResult, Evaluation, evaluate_controller};
pub use evaluator::{Batch, Evaluator, LocalEvaluator};
pub use input_statistics::{
    InputStatistics, collect_input_statistics, record_random_episodes, run_random_episodes,
    run_random_episodes_within_budget,
};
pub use lanes::run_vectorized;
pub use native::{OnLanes, Stepwise};
pub use record::{Episode, record_episodes};
pub use score::{Candidate, Score, compute_score, format_significant, run_episodes};
pub use treeforge_equations::Constraint;
pub use visits::{FIRST_PRUNING_SEED, count_visits};

/// A plant, as everything on the workstation sees it.
pub trait Simulator: Send + Sync {
    /// Its name, inputs, controls and limits.
    fn description(&self) -> &PlantDescription;

    /// Whether the step limit is the plant's own, rather than a stand-in for none.
    fn declares_step_limit(&self) -> bool {
        true
    }

    /// Whether episodes may run past the plant's step limit without the user asking for that.
    fn allows_longer_episodes(&self) -> bool {
        true
    }

    /// A hash of the plant's source files, if they can change between two starts of this program.
    fn source_digest(&self) -> Option<u64> {
        None
    }

    /// How rows of inputs and actions map to its Gymnasium spaces, if it has any.
    #[doc(hidden)]
    fn describe_python_layout(&self) -> Result<Option<serde_json::Value>> {
        Ok(None)
    }

    /// The checks that only this kind of plant has, given some `episodes` with random actions.
    fn run_own_checks(&self, _episodes: &[Episode]) -> Vec<check::Check> {
        Vec::new()
    }

    /// A faster form of a Python plant, for a search for a controller with `interface` under
    /// `conditions`. It takes a few seconds. Other plants have none.
    fn trace(
        &self,
        _interface: &treeforge_policy::Interface,
        _conditions: &Conditions,
    ) -> Option<Result<gym::TracedSimulator<'_>, gym::FallbackReason>> {
        None
    }

    /// An empty pool, for one thread's use.
    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>>;

    /// Runs `jobs` for a search, if the plant has a faster way than a [`Pool`].
    fn evaluate_batch(
        &self,
        _jobs: &[Job<'_>],
        _conditions: &Conditions,
    ) -> Option<Vec<Vec<Outcome>>> {
        None
    }

    /// Runs `batch` at any fidelity, if the plant sends whole batches to other processes.
    fn evaluate_remotely(&self, _batch: Batch<'_>) -> Option<Result<Vec<Vec<Outcome>>>> {
        None
    }

    /// As [`evaluate_remotely`](Self::evaluate_remotely), keeping every step of `job`.
    fn record_remotely(
        &self,
        _job: &Job<'_>,
        _conditions: &Conditions,
    ) -> Option<Result<Vec<Episode>>> {
        None
    }

    /// As [`record_remotely`](Self::record_remotely), for [`record_random_episodes`].
    fn record_random_remotely(
        &self,
        _seeds: Range<u64>,
        _conditions: &Conditions,
    ) -> Option<Result<Vec<Episode>>> {
        None
    }

    /// The plant, if it is written in Python.
    #[doc(hidden)]
    fn as_environment(&self) -> Option<&gym::Environment> {
        None
    }
}

/// Episodes that advance side by side, in slots numbered from 0.
pub trait Pool {
    /// How many episodes it runs best with.
    fn capacity(&self) -> usize;
    /// Starts an episode for each seed, in new slots after the last.
    fn start(&mut self, seeds: &[u64]) -> Result<()>;
    /// Drops the episode in `slot`, and moves the last one there.
    fn remove(&mut self, slot: usize);
    /// What the policy sees now: one row a slot.
    fn inputs(&self) -> &[f32];
    /// Advances every episode, with one row of `actions` and one of `steps` a slot.
    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()>;
    /// Whether the last step ended the episode in `slot` by truncation, as a step limit does.
    fn is_truncated(&self, _slot: usize) -> bool {
        false
    }
    /// Says what is read after each step. Call it before the first [`start`](Pool::start). The
    /// pool of a plant that has signals must implement this and [`signals`](Pool::signals).
    fn select_readings(&mut self, _readings: &Readings) -> Result<()> {
        Ok(())
    }
    /// The selected signals, one row a slot. They are valid from a step until the slots change.
    fn signals(&self) -> &[f32] {
        &[]
    }
}

/// The values of a plant that are read after each step, including an episode's last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Readings {
    /// Indices in [`PlantDescription::signals`].
    pub signal_indices: Vec<usize>,
    /// Whether any input is read.
    pub includes_inputs: bool,
}

/// Which form of a plant runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fidelity {
    /// The device's: scalar, with libm. Every reported score comes from it.
    Exact,
    /// The search's, which may differ in the last bits.
    Fast,
}

/// How episodes are run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// Which form of the plant runs.
    pub fidelity: Fidelity,
    /// The step after which an episode is cut off.
    pub max_steps: u32,
    /// The standard deviation of the noise added to each input; empty for none.
    pub noise: Vec<f32>,
    /// What must hold after every step. [`with_constraints`](Self::with_constraints) adds to them.
    pub constraints: Vec<Constraint>,
}

impl Conditions {
    /// The device's path, the plant's own step limit and constraints, and no noise.
    pub fn exact(simulator: &dyn Simulator) -> Self {
        Self {
            fidelity: Fidelity::Exact,
            max_steps: simulator.description().max_steps,
            noise: Vec::new(),
            constraints: simulator.description().constraints.clone(),
        }
    }

    /// The same, with another step limit if one is given.
    #[must_use]
    pub fn with_max_steps(self, max_steps: Option<u32>) -> Self {
        Self {
            max_steps: max_steps.unwrap_or(self.max_steps),
            ..self
        }
    }

    /// The same, cut short where a longer record would only cost memory.
    pub fn for_sampling(&self) -> Self {
        const MAX_SAMPLE_STEPS: u32 = 20_000;
        self.clone()
            .with_max_steps(Some(self.max_steps.min(MAX_SAMPLE_STEPS)))
    }

    /// The same, on the search's form of the plant.
    pub fn fast(&self) -> Self {
        Self {
            fidelity: Fidelity::Fast,
            ..self.clone()
        }
    }
}

/// One controller, to be run once on each seed.
#[derive(Clone, Debug, Serialize)]
pub struct Job<'a> {
    /// The controller, which must fit the plant.
    pub controller: Controller<'a>,
    /// One episode each.
    pub seeds: Range<u64>,
}

impl Job<'_> {
    fn episode_count(&self) -> usize {
        self.seeds.end.saturating_sub(self.seeds.start) as usize
    }

    /// Default outcomes for the episodes of each of the `jobs`.
    fn allocate_outcomes(jobs: &[Self]) -> Vec<Vec<Outcome>> {
        let allocate = |job: &Self| vec![Outcome::default(); job.episode_count()];
        jobs.iter().map(allocate).collect()
    }
}

/// The result of one episode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The sum of the rewards.
    pub episode_return: f64,
    /// Its length.
    pub step_count: u32,
    /// Whether the plant ended it, rather than the step limit.
    pub terminated: bool,
    /// For each constraint, its least margin at any step: negative if it was violated, and never NaN.
    pub margins: Box<[f32]>,
}

impl Outcome {
    /// The outcome of an episode that has not yet taken a step.
    #[inline]
    fn new(conditions: &Conditions) -> Self {
        Self {
            margins: conditions.constraints.iter().map(|_| f32::MAX).collect(),
            ..Self::default()
        }
    }

    #[inline]
    fn add(&mut self, step: Step) {
        self.episode_return += step.reward;
        self.step_count += 1;
        self.terminated = step.ended;
    }

    #[inline]
    fn is_finished(&self, conditions: &Conditions) -> bool {
        self.terminated || self.step_count >= conditions.max_steps
    }
}
