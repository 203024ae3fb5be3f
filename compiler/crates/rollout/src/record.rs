//! Whole episodes, step by step.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use treeforge_policy::{Controller, Result, State};

use super::{Agent, Conditions, Job, Outcome, Simulator, run_agent};

/// Everything that a policy saw and did in one episode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// The seed that replays it.
    pub seed: u64,
    /// What the policy saw before each step: one row a step.
    pub inputs: Vec<f32>,
    /// The values of its `let` lines: one row a step.
    pub let_values: Vec<f32>,
    /// The action's index, or the outputs: one row a step.
    pub actions: Vec<f32>,
    /// One a step.
    pub rewards: Vec<f64>,
    /// How it went.
    pub outcome: Outcome,
}

impl Episode {
    /// The inputs of each step.
    pub fn input_rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.inputs
            .chunks_exact((self.inputs.len() / self.rewards.len().max(1)).max(1))
    }

    /// Appends a step. `reward` is that of the step before it.
    pub(super) fn push_step(&mut self, inputs: &[f32], reward: f64, action: &[f32]) {
        if !self.actions.is_empty() {
            self.rewards.push(reward);
        }
        self.inputs.extend_from_slice(inputs);
        self.actions.extend_from_slice(action);
    }

    pub(super) fn finish(mut self, last_reward: f64, outcome: Outcome) -> Self {
        self.rewards.push(last_reward);
        Self { outcome, ..self }
    }

    /// What the tree read, one row a step: the inputs, then the `let` lines.
    pub fn collect_tree_inputs(&self) -> Vec<f32> {
        let let_count = self.let_values.len() / self.rewards.len().max(1);
        let join = |(step, inputs)| [inputs, &self.let_values[step * let_count..][..let_count]];
        let parts = self.input_rows().enumerate().flat_map(join);
        parts.flatten().copied().collect()
    }
}

/// Runs `controller` once on each seed, and keeps every step.
pub fn record_episodes<'a>(
    simulator: &dyn Simulator,
    controller: impl Into<Controller<'a>>,
    seeds: Range<u64>,
    conditions: &Conditions,
) -> Result<Vec<Episode>> {
    let controller = controller.into();
    let job = Job { controller, seeds };
    if let Some(episodes) = simulator.record_remotely(&job, conditions) {
        return episodes;
    }
    let seeds: Vec<u64> = job.seeds.collect();
    let chunk_size = seeds.len().div_ceil(rayon::current_num_threads()).max(1);
    let chunks: Vec<_> = seeds
        .par_chunks(chunk_size)
        .map(|seeds| {
            let mut recorder = Recorder {
                controller,
                seeds: seeds.iter(),
                episodes: Vec::new(),
            };
            run_agent(simulator, &mut recorder, conditions)?;
            recorder.episodes.sort_by_key(|episode| episode.seed);
            Ok(recorder.episodes)
        })
        .collect::<Result<_>>()?;
    Ok(chunks.into_iter().flatten().collect())
}

struct Recorder<'a> {
    controller: Controller<'a>,
    seeds: std::slice::Iter<'a, u64>,
    episodes: Vec<Episode>,
}

impl Agent for Recorder<'_> {
    type EpisodeState = (Episode, State);

    fn start_episode(&mut self) -> Option<(u64, Self::EpisodeState)> {
        let episode = Episode {
            seed: *self.seeds.next()?,
            ..Episode::default()
        };
        Some((episode.seed, (episode, self.controller.reset())))
    }

    fn act(
        &mut self,
        (episode, state): &mut Self::EpisodeState,
        inputs: &[f32],
        reward: f64,
        action: &mut [f32],
    ) {
        self.controller.write_action(state, inputs, action);
        episode.push_step(inputs, reward, action);
        episode.let_values.extend_from_slice(state.let_values());
    }

    fn finish_episode(
        &mut self,
        (episode, _): Self::EpisodeState,
        _: &[f32],
        reward: f64,
        outcome: Outcome,
    ) {
        self.episodes.push(episode.finish(reward, outcome));
    }
}
