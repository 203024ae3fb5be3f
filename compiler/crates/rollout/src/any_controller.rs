//! Runs a policy and a Python controller alike.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use treeforge_policy::{Controller, Error, Result, State};

use super::gym::{PythonController, PythonEpisode};
use super::score::check_returns;
use super::{Agent, Conditions, Episode, Outcome, Simulator, run_agent};

/// A policy, or a controller in Python.
#[derive(Clone, Copy)]
pub enum AnyController<'a> {
    /// It must fit the plant.
    Policy(Controller<'a>),
    /// It must have been opened for the plant.
    Python(&'a PythonController),
}

/// An [`AnyController`] during one episode.
// There is one for each running episode, and the large variant is the common one.
#[allow(clippy::large_enum_variant)]
pub enum RunningController<'a> {
    /// A policy and its state.
    Policy(Controller<'a>, State),
    /// A process that runs the controller.
    Python(Box<PythonEpisode<'a>>),
}

impl RunningController<'_> {
    /// Writes the index of the action, or the outputs, for `inputs`.
    #[inline]
    pub fn write_action(&mut self, inputs: &[f32], action: &mut [f32]) -> Result<()> {
        match self {
            Self::Policy(controller, state) => controller.write_action(state, inputs, action),
            Self::Python(controller) => controller.write_action(inputs, action)?,
        }
        Ok(())
    }

    /// Tells a policy the `action` that the plant really received. A Python controller has no such
    /// entry.
    pub fn set_outputs(&mut self, action: &[f32]) {
        if let Self::Policy(controller, state) = self {
            controller.set_outputs(state, action);
        }
    }
}

/// Collects what is needed of the steps of one episode.
pub(super) trait Observer: Clone + Send + Sync {
    /// `reward` is that of the step before.
    fn observe_step(&mut self, inputs: &[f32], reward: f64, action: &[f32]);
}

impl Observer for Episode {
    fn observe_step(&mut self, inputs: &[f32], reward: f64, action: &[f32]) {
        self.push_step(inputs, reward, action);
    }
}

pub(super) struct ObservedEpisode<O> {
    seed: u64,
    last_reward: f64,
    pub(super) observer: O,
    pub(super) outcome: Outcome,
}

impl<'a> AnyController<'a> {
    /// Resets it for the episode `seed`.
    pub fn start_episode(self, seed: u64) -> Result<RunningController<'a>> {
        Ok(match self {
            Self::Policy(controller) => RunningController::Policy(controller, controller.reset()),
            Self::Python(controller) => {
                RunningController::Python(Box::new(controller.start_episode(seed)?))
            }
        })
    }

    /// Runs it once on each seed, and keeps every step, without the values of `let` lines. A return
    /// that is not finite is an error.
    pub fn record_episodes(
        self,
        simulator: &dyn Simulator,
        seeds: Range<u64>,
        conditions: &Conditions,
    ) -> Result<Vec<Episode>> {
        let observed =
            self.observe_episodes(simulator, &Episode::default(), seeds.clone(), conditions)?;
        let outcomes = Vec::from_iter(observed.iter().map(|episode| episode.outcome.clone()));
        check_returns(simulator, &outcomes, seeds)?;
        let finish = |episode: ObservedEpisode<Episode>| Episode {
            seed: episode.seed,
            ..(episode.observer).finish(episode.last_reward, episode.outcome)
        };
        Ok(observed.into_iter().map(finish).collect())
    }

    /// Runs it once on each seed, in order, with a copy of `observer`.
    pub(super) fn observe_episodes<O: Observer>(
        self,
        simulator: &dyn Simulator,
        observer: &O,
        seeds: Range<u64>,
        conditions: &Conditions,
    ) -> Result<Vec<ObservedEpisode<O>>> {
        let episode_count = (seeds.end - seeds.start) as usize;
        let thread_count = rayon::current_num_threads().min(episode_count);
        let next_seed = AtomicU64::new(seeds.start);
        let run_thread = |_| {
            let mut agent = ObservingAgent {
                controller: self,
                observer,
                next_seed: &next_seed,
                end_seed: seeds.end,
                free_capacity: match self {
                    Self::Policy(_) => episode_count.div_ceil(thread_count),
                    // Each running episode takes a process.
                    Self::Python(_) => 1,
                },
                finished: Vec::new(),
                error: None,
            };
            run_agent(simulator, &mut agent, conditions)
                .and(agent.error.map_or(Ok(agent.finished), Err))
                .inspect_err(|_| next_seed.store(seeds.end, Ordering::Relaxed))
        };
        let threads = (0..thread_count).into_par_iter().map(run_thread);
        let mut finished =
            Vec::from_iter(threads.collect::<Result<Vec<_>>>()?.into_iter().flatten());
        finished.sort_by_key(|episode| episode.seed);
        Ok(finished)
    }
}

struct ObservingAgent<'a, O> {
    controller: AnyController<'a>,
    observer: &'a O,
    next_seed: &'a AtomicU64,
    end_seed: u64,
    /// How many more episodes it may run at once.
    free_capacity: usize,
    finished: Vec<ObservedEpisode<O>>,
    /// The controller's failure, which cancels the run.
    error: Option<Error>,
}

impl<'a, O: Observer> Agent for ObservingAgent<'a, O> {
    type EpisodeState = (u64, RunningController<'a>, O);

    fn start_episode(&mut self) -> Option<(u64, Self::EpisodeState)> {
        let free_capacity = self
            .free_capacity
            .checked_sub(1)
            .filter(|_| self.error.is_none())?;
        let increment = |seed| (seed < self.end_seed).then(|| seed + 1);
        let seed = (self.next_seed)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, increment)
            .ok()?;
        let controller = (self.controller.start_episode(seed))
            .map_err(|error| self.error = Some(error))
            .ok()?;
        self.free_capacity = free_capacity;
        Some((seed, (seed, controller, self.observer.clone())))
    }

    fn act(
        &mut self,
        (_, controller, observer): &mut Self::EpisodeState,
        inputs: &[f32],
        reward: f64,
        action: &mut [f32],
    ) {
        self.error = controller.write_action(inputs, action).err();
        observer.observe_step(inputs, reward, action);
    }

    fn is_cancelled(&self) -> bool {
        self.error.is_some()
    }

    fn finish_episode(
        &mut self,
        (seed, _, observer): Self::EpisodeState,
        _: &[f32],
        last_reward: f64,
        outcome: Outcome,
    ) {
        self.free_capacity += 1;
        self.finished.push(ObservedEpisode {
            seed,
            last_reward,
            observer,
            outcome,
        });
    }
}
