//! Plants written in Rust, as simulators.

use treeforge_envs::{Dynamics, Plant, Real, Step};
use treeforge_policy::Result;

use super::constraints::MarginEvaluator;
use super::lane_plant::DynamicsOnLanes;
use super::lanes::{self, LaneWork};
use super::{
    Conditions, Fidelity, Job, Outcome, PlantDescription, Pool, Readings, Simulator, blocks,
};

/// Any [`Plant`] as a simulator. For [`Dynamics`], [`OnLanes`] is many times faster.
pub struct Stepwise<P> {
    pub(super) plant: P,
    description: PlantDescription,
}

impl<P: Plant> Stepwise<P> {
    /// Wraps `plant`.
    pub fn new(plant: P) -> Self {
        let signals = plant.signal_names().iter().map(|&name| name.to_owned());
        let description = PlantDescription {
            signals: signals.collect(),
            ..plant.spec().into()
        };
        Self { plant, description }
    }
}

impl<P: Plant + Send + Sync> Simulator for Stepwise<P> {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        Ok(Box::new(NativePool {
            simulator: self,
            fidelity,
            episodes: Vec::new(),
            inputs: Vec::new(),
            signal_indices: Vec::new(),
            all_signals: vec![f32::NAN; self.description.signals.len()],
            signals: Vec::new(),
        }))
    }
}

/// [`Dynamics`] as a simulator that searches on SIMD lanes.
pub struct OnLanes<D>(Stepwise<D>);

impl<D: Dynamics> OnLanes<D> {
    /// Wraps `dynamics`.
    pub fn new(dynamics: D) -> Self {
        let mut stepwise = Stepwise::new(dynamics);
        stepwise.description.block_size = lanes::MAX_LANES;
        Self(stepwise)
    }
}

impl<D: Dynamics + Send + Sync> Simulator for OnLanes<D> {
    fn description(&self) -> &PlantDescription {
        &self.0.description
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        self.0.create_pool(fidelity)
    }

    fn evaluate_batch(
        &self,
        jobs: &[Job<'_>],
        conditions: &Conditions,
    ) -> Option<Vec<Vec<Outcome>>> {
        let margin_evaluator = MarginEvaluator::new(self.description(), conditions).ok()?;
        blocks::evaluate_jobs(
            &DynamicsOnLanes(&self.0.plant),
            self.description().step_nanos,
            jobs,
            conditions,
            &margin_evaluator,
        )
    }
}

struct NativePool<'a, P: Plant> {
    simulator: &'a Stepwise<P>,
    fidelity: Fidelity,
    episodes: Vec<P::Episode>,
    inputs: Vec<f32>,
    signal_indices: Vec<usize>,
    /// A buffer for the signals of one episode.
    all_signals: Vec<f32>,
    signals: Vec<f32>,
}

impl<P: Plant> NativePool<'_, P> {
    fn input_count(&self) -> usize {
        self.simulator.description.interface.inputs.len()
    }
}

impl<P: Plant> Pool for NativePool<'_, P> {
    fn capacity(&self) -> usize {
        self.simulator.plant.batch_size().max(1)
    }

    fn start(&mut self, seeds: &[u64]) -> Result<()> {
        for &seed in seeds {
            let episode = match self.fidelity {
                Fidelity::Exact => self.simulator.plant.reset(seed),
                Fidelity::Fast => self.simulator.plant.reset_for_search(seed),
            };
            let row = self.inputs.len();
            self.inputs.resize(row + self.input_count(), 0.0);
            self.simulator
                .plant
                .observe(&episode, &mut self.inputs[row..]);
            self.episodes.push(episode);
        }
        Ok(())
    }

    fn remove(&mut self, slot: usize) {
        let count = self.input_count();
        let last_row = self.inputs.len() - count;
        self.episodes.swap_remove(slot);
        self.inputs.copy_within(last_row.., slot * count);
        self.inputs.truncate(last_row);
    }

    fn inputs(&self) -> &[f32] {
        &self.inputs
    }

    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()> {
        let plant = &self.simulator.plant;
        match self.fidelity {
            Fidelity::Fast => lanes::run(StepMany {
                plant,
                episodes: &mut self.episodes,
                actions,
                steps,
            }),
            Fidelity::Exact => {
                let rows = actions.chunks_exact(plant.spec().controls.width());
                for ((episode, action), step) in self.episodes.iter_mut().zip(rows).zip(steps) {
                    *step = plant.step(episode, action);
                }
            }
        }
        let rows = self.inputs.chunks_exact_mut(plant.spec().inputs.len());
        for (episode, inputs) in self.episodes.iter().zip(rows) {
            plant.observe(episode, inputs);
        }
        if !self.signal_indices.is_empty() {
            self.signals.clear();
            for episode in &self.episodes {
                self.all_signals.fill(f32::NAN);
                plant.observe_signals(episode, &mut self.all_signals);
                let selected = self.signal_indices.iter();
                (self.signals).extend(selected.map(|&index| self.all_signals[index]));
            }
        }
        Ok(())
    }

    fn select_readings(&mut self, readings: &Readings) -> Result<()> {
        self.signal_indices.clone_from(&readings.signal_indices);
        Ok(())
    }

    fn signals(&self) -> &[f32] {
        &self.signals
    }
}

struct StepMany<'a, P: Plant> {
    plant: &'a P,
    episodes: &'a mut [P::Episode],
    actions: &'a [f32],
    steps: &'a mut [Step],
}

impl<P: Plant> LaneWork for StepMany<'_, P> {
    type Output = ();

    fn run<R: Real>(self) {
        self.plant
            .step_many::<R>(self.episodes, self.actions, self.steps);
    }
}
