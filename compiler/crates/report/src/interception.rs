//! A plant behind a layer that changes its actions or records its signals.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use treeforge_envs::Step;
use treeforge_policy::{Output, Result};
use treeforge_rollout::{Fidelity, PlantDescription, Pool, Readings, Simulator};

/// What happens between a controller and each episode of a plant.
pub(super) trait Interceptor: Send + Sync {
    type EpisodeState: Default;

    /// The signals to select, in place of any that constraints read.
    fn signal_indices(&self) -> &[usize] {
        &[]
    }
    fn modify_action(&self, _state: &mut Self::EpisodeState, _action: &mut [f32]) {}
    fn observe_signals(&self, _state: &mut Self::EpisodeState, _signals: &[f32]) {}
    fn finish_episode(&self, _seed: u64, _state: Self::EpisodeState) {}
}

/// It runs on this machine, and never on SIMD lanes.
pub(super) struct InterceptedPlant<'a, I> {
    pub plant: &'a dyn Simulator,
    pub interceptor: &'a I,
}

impl<I: Interceptor> Simulator for InterceptedPlant<'_, I> {
    fn description(&self) -> &PlantDescription {
        self.plant.description()
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        let mut pool = self.plant.create_pool(fidelity)?;
        if let indices @ [_, ..] = self.interceptor.signal_indices() {
            pool.select_readings(&Readings {
                signal_indices: indices.to_vec(),
                includes_inputs: true,
            })?;
        }
        Ok(Box::new(InterceptedPool {
            pool,
            interceptor: self.interceptor,
            action_width: self.description().interface.controls.width(),
            slots: Vec::new(),
            actions: Vec::new(),
        }))
    }
}

struct InterceptedPool<'a, I: Interceptor> {
    pool: Box<dyn Pool + 'a>,
    interceptor: &'a I,
    action_width: usize,
    /// The seed and the state of each running episode.
    slots: Vec<(u64, I::EpisodeState)>,
    actions: Vec<f32>,
}

impl<I: Interceptor> Pool for InterceptedPool<'_, I> {
    fn capacity(&self) -> usize {
        self.pool.capacity()
    }

    fn start(&mut self, seeds: &[u64]) -> Result<()> {
        (self.slots).extend(seeds.iter().map(|&seed| (seed, Default::default())));
        self.pool.start(seeds)
    }

    fn remove(&mut self, slot: usize) {
        let (seed, state) = self.slots.swap_remove(slot);
        self.interceptor.finish_episode(seed, state);
        self.pool.remove(slot);
    }

    fn inputs(&self) -> &[f32] {
        self.pool.inputs()
    }

    fn step(&mut self, actions: &[f32], steps: &mut [Step]) -> Result<()> {
        actions.clone_into(&mut self.actions);
        let rows = self.actions.chunks_exact_mut(self.action_width);
        for ((_, state), action) in self.slots.iter_mut().zip(rows) {
            self.interceptor.modify_action(state, action);
        }
        self.pool.step(&self.actions, steps)?;
        if let width @ 1.. = self.interceptor.signal_indices().len() {
            let rows = self.pool.signals().chunks_exact(width);
            for ((_, state), signals) in self.slots.iter_mut().zip(rows) {
                self.interceptor.observe_signals(state, signals);
            }
        }
        Ok(())
    }

    fn is_truncated(&self, slot: usize) -> bool {
        self.pool.is_truncated(slot)
    }

    fn select_readings(&mut self, readings: &Readings) -> Result<()> {
        self.pool.select_readings(readings)
    }

    fn signals(&self) -> &[f32] {
        self.pool.signals()
    }
}

/// The plant receives each action this many steps late. Until then it receives the first one.
pub(super) struct Delay(pub usize);

impl Interceptor for Delay {
    /// The values of the pending actions, oldest first.
    type EpisodeState = VecDeque<f32>;

    fn modify_action(&self, pending: &mut VecDeque<f32>, action: &mut [f32]) {
        while pending.len() <= self.0 * action.len() {
            pending.extend(&*action);
        }
        action.fill_with(|| pending.pop_front().unwrap_or_default());
    }
}

/// The plant receives each output times `factor`, clamped and rounded as in its own `outputs`.
pub(super) struct Gain<'a> {
    pub factor: f32,
    pub outputs: &'a [Output],
}

impl Interceptor for Gain<'_> {
    type EpisodeState = ();

    fn modify_action(&self, (): &mut (), action: &mut [f32]) {
        for (value, output) in action.iter_mut().zip(self.outputs) {
            *value = output.clamp_and_round(self.factor * *value);
        }
    }
}

/// Keeps some signals after each step, for episodes that have no constraints.
pub(super) struct SignalRecorder<'a> {
    signal_indices: &'a [usize],
    rows_by_seed: Mutex<BTreeMap<u64, Vec<f32>>>,
}

impl<'a> SignalRecorder<'a> {
    pub fn new(signal_indices: &'a [usize]) -> Self {
        Self {
            signal_indices,
            rows_by_seed: Mutex::default(),
        }
    }

    /// For each episode in the order of the seeds, one row a step.
    pub fn take_rows(&self) -> Vec<Vec<f32>> {
        std::mem::take(&mut *self.lock_rows())
            .into_values()
            .collect()
    }

    fn lock_rows(&self) -> MutexGuard<'_, BTreeMap<u64, Vec<f32>>> {
        (self.rows_by_seed.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Interceptor for SignalRecorder<'_> {
    type EpisodeState = Vec<f32>;

    fn signal_indices(&self) -> &[usize] {
        self.signal_indices
    }

    fn observe_signals(&self, rows: &mut Vec<f32>, signals: &[f32]) {
        rows.extend_from_slice(signals);
    }

    fn finish_episode(&self, seed: u64, rows: Vec<f32>) {
        self.lock_rows().insert(seed, rows);
    }
}
