//! Statistics of the inputs under random actions.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use treeforge_policy::{Controls, Result};

use super::{Agent, Conditions, Episode, Outcome, Simulator, run_agent};

/// Summary statistics of an input's values.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct InputStatistics {
    /// The mean.
    pub mean: f32,
    /// The standard deviation.
    pub standard_deviation: f32,
    /// The least value.
    pub min: f32,
    /// The greatest value.
    pub max: f32,
}

impl InputStatistics {
    /// The statistics of the finite ones among `values`; all zero if there are none.
    pub fn from_values(values: impl Iterator<Item = f32> + Clone) -> Self {
        let values = values.filter(|value| value.is_finite());
        let count = values.clone().count().max(1) as f64;
        let mean = values.clone().map(f64::from).sum::<f64>() / count;
        let squares: f64 = values
            .clone()
            .map(|value| f64::from(value) - mean)
            .map(|deviation| deviation * deviation)
            .sum();
        Self {
            mean: mean as f32,
            standard_deviation: (squares / count).sqrt() as f32,
            min: values.clone().reduce(f32::min).unwrap_or(0.0),
            max: values.reduce(f32::max).unwrap_or(0.0),
        }
    }

    /// The statistics of each column of `rows`, which has `width` numbers a row.
    pub fn from_columns(rows: &[f32], width: usize) -> Vec<Self> {
        (0..width)
            .map(|column| Self::from_values(rows.iter().skip(column).step_by(width).copied()))
            .collect()
    }
}

/// Each input's statistics under random actions, each held for a few steps. They depend on the plant
/// alone, which makes them the unit of sensor noise.
pub fn collect_input_statistics(simulator: &dyn Simulator) -> Result<Vec<InputStatistics>> {
    let description = simulator.description();
    let rows = run_random_episodes(simulator, description.max_steps)?.concat();
    Ok(InputStatistics::from_columns(
        &rows,
        description.interface.inputs.len(),
    ))
}

/// The inputs of a few episodes of random actions: a row a step, a list an episode.
pub fn run_random_episodes(simulator: &dyn Simulator, max_steps: u32) -> Result<Vec<Vec<f32>>> {
    let episodes = run_random_episodes_within_budget(simulator, max_steps, u64::MAX)?;
    Ok(episodes.into_iter().map(|episode| episode.inputs).collect())
}

/// The first of those episodes: at least two, and as many as take a small fraction of a search's `budget`.
pub fn run_random_episodes_within_budget(
    simulator: &dyn Simulator,
    max_steps: u32,
    budget: u64,
) -> Result<Vec<Episode>> {
    const FIRST_SEED: u64 = 1 << 29;
    const MAX_EPISODE_STEPS: u32 = 2000;
    let max_steps = max_steps.clamp(1, MAX_EPISODE_STEPS);
    let episodes = (budget / 25 / u64::from(max_steps)).clamp(2, 16);
    let conditions = Conditions {
        max_steps,
        ..Conditions::exact(simulator)
    };
    record_random_episodes(simulator, FIRST_SEED..FIRST_SEED + episodes, &conditions)
}

/// Runs random actions, each held for a few steps, once on each seed, and keeps every step.
pub fn record_random_episodes(
    simulator: &dyn Simulator,
    seeds: Range<u64>,
    conditions: &Conditions,
) -> Result<Vec<Episode>> {
    if let Some(episodes) = simulator.record_random_remotely(seeds.clone(), conditions) {
        return episodes;
    }
    let mut agent = RandomAgent {
        controls: &simulator.description().interface.controls,
        seeds,
        episodes: Vec::new(),
    };
    run_agent(simulator, &mut agent, conditions)?;
    agent.episodes.sort_by_key(|episode| episode.seed);
    Ok(agent.episodes)
}

impl Conditions {
    /// `level`, if it is a valid noise level.
    pub fn validate_noise_level(level: f32) -> Result<f32, &'static str> {
        Some(level)
            .filter(|level| (0.0..=1000.0).contains(level))
            .ok_or("the noise must be a number from 0 to 1000, such as 0.1")
    }

    /// The device's path, with an optional step limit and noise level.
    pub fn from_options(
        simulator: &dyn Simulator,
        max_steps: Option<u32>,
        noise: Option<f32>,
    ) -> Result<Self> {
        Self::exact(simulator)
            .with_max_steps(max_steps)
            .with_noise(simulator, noise.unwrap_or(0.0))
    }

    /// Adds sensor noise of `level` times each input's standard deviation in [`collect_input_statistics`].
    fn with_noise(mut self, simulator: &dyn Simulator, level: f32) -> Result<Self> {
        self.noise = if level > 0.0 {
            collect_input_statistics(simulator)?
                .iter()
                .map(|statistics| level * statistics.standard_deviation)
                .collect()
        } else {
            Vec::new()
        };
        Ok(self)
    }
}

struct RandomAgent<'a> {
    controls: &'a Controls,
    seeds: Range<u64>,
    episodes: Vec<Episode>,
}

struct RandomEpisode {
    rng: Xoshiro256PlusPlus,
    held_action: Vec<f32>,
    record: Episode,
}

impl Agent for RandomAgent<'_> {
    type EpisodeState = RandomEpisode;

    fn start_episode(&mut self) -> Option<(u64, RandomEpisode)> {
        let seed = self.seeds.next()?;
        Some((
            seed,
            RandomEpisode {
                rng: Xoshiro256PlusPlus::seed_from_u64(seed),
                held_action: Vec::new(),
                record: Episode {
                    seed,
                    ..Episode::default()
                },
            },
        ))
    }

    fn act(
        &mut self,
        episode: &mut RandomEpisode,
        inputs: &[f32],
        reward: f64,
        action: &mut [f32],
    ) {
        if episode.held_action.is_empty() || episode.rng.random_ratio(1, 8) {
            episode.held_action = match self.controls {
                Controls::Actions(names) | Controls::Allowed(names) => {
                    vec![episode.rng.random_range(0..names.len() as u32) as f32]
                }
                Controls::Outputs(outputs) => outputs
                    .iter()
                    .map(|output| {
                        output
                            .range
                            .to_search_range()
                            .interpolate(episode.rng.random())
                    })
                    .collect(),
            };
        }
        action.copy_from_slice(&episode.held_action);
        episode.record.push_step(inputs, reward, action);
    }

    fn finish_episode(&mut self, episode: RandomEpisode, _: &[f32], reward: f64, outcome: Outcome) {
        self.episodes.push(episode.record.finish(reward, outcome));
    }
}
