//! The usual mistakes in a new plant.
//!
//! ```
//! use treeforge_rollout::{Plants, check::check_plant};
//!
//! let report = check_plant(&*Plants::built_in().open("CartPole-v1")?)?;
//! assert!(report.passed(), "{report}");
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

use std::fmt;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;
use treeforge_policy::{Controls, Input, Result};

use super::{
    Agent, Conditions, Episode, Fidelity, InputStatistics, Outcome, PlantDescription, Simulator,
    run_agent,
};

/// The most steps of one episode that are looked at.
const MAX_STEPS: u32 = 10_000;
/// A step limit above this is as good as none.
const NO_LIMIT: u32 = 1_000_000;
/// The number of action scripts that are tried before actions are said to have no effect.
const SCRIPT_COUNT: u64 = 12;
/// The two forms of a plant are compared for this many steps, before rounding errors have grown.
const COMPARED_STEPS: usize = 10;

/// What was found in a plant.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// How many seeds were run.
    pub episodes: usize,
    /// Every check, in the order made.
    pub checks: Vec<Check>,
}

/// One thing that should hold of every plant.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    /// One word for it.
    pub name: &'static str,
    /// What should hold.
    pub claim: &'static str,
    /// The first case in which it does not, with the likely cause.
    pub fault: Option<String>,
}

impl Report {
    /// Whether no check found a fault.
    pub fn passed(&self) -> bool {
        self.checks.iter().all(|check| check.fault.is_none())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checks.iter().try_for_each(|check| match &check.fault {
            None => writeln!(f, "ok      {}", check.claim),
            Some(fault) => writeln!(f, "FAILED  {}\n        {fault}", check.claim),
        })
    }
}

/// Runs a few seconds' worth of episodes with random actions, and looks for the usual mistakes.
pub fn check_plant(simulator: &dyn Simulator) -> Result<Report> {
    check_plant_with_limit(simulator, None)
}

/// As [`check_plant`], with `step_limit` in place of the plant's own, if it is given.
pub fn check_plant_with_limit(
    simulator: &dyn Simulator,
    step_limit: Option<u32>,
) -> Result<Report> {
    let plant = simulator.description();
    let max_steps = step_limit.unwrap_or(plant.max_steps).clamp(1, MAX_STEPS);
    let time_limited_count = 5e8 / (plant.step_nanos * f64::from(max_steps));
    let memory_limited_count = 4e6 / (plant.interface.inputs.len() as f64 * f64::from(max_steps));
    let seeds: Vec<u64> = (0..time_limited_count
        .min(memory_limited_count)
        .clamp(4.0, 64.0) as u64)
        .collect();
    let reversed_seeds: Vec<u64> = seeds.iter().rev().copied().collect();
    let run_script = |seeds: &[u64], script, fidelity| {
        let mut agent = ScriptedAgent {
            controls: &plant.interface.controls,
            seeds: seeds.iter(),
            script,
            episodes: Vec::new(),
        };
        let conditions = Conditions {
            fidelity,
            max_steps,
            ..Conditions::exact(simulator)
        };
        run_agent(simulator, &mut agent, &conditions)?;
        agent.episodes.sort_by_key(|episode| episode.seed);
        Result::<_>::Ok(agent.episodes)
    };
    let first = run_script(&seeds, 0, Fidelity::Exact)?;
    let unrepeatable = find_unrepeatable(&first, &run_script(&reversed_seeds, 0, Fidelity::Exact)?);
    let fidelity_mismatch = match unrepeatable {
        None => find_fidelity_mismatch(plant, &first, &run_script(&seeds, 0, Fidelity::Fast)?),
        Some(_) => Some("this cannot be checked until a seed repeats its episode".into()),
    };
    // Large actions may all trip the plant in the same way, so smaller ones are tried in turn.
    let (mut others, mut have_no_effect) = (Vec::new(), false);
    let mut remaining_steps = (2 * seeds.len() as u64 * u64::from(max_steps))
        .max((5e8 / plant.step_nanos).min(1e6) as u64);
    for script in 1..SCRIPT_COUNT {
        others = run_script(&seeds, script, Fidelity::Exact)?;
        let mut pairs = first.iter().zip(&others);
        if pairs
            .clone()
            .any(|(one, other)| find_first_difference(one, other).is_some())
        {
            have_no_effect = false;
            break;
        }
        have_no_effect |= pairs.any(|(one, other)| one.actions != other.actions);
        let step_count = others
            .iter()
            .map(|episode| u64::from(episode.outcome.step_count));
        remaining_steps = remaining_steps.saturating_sub(step_count.sum());
        if remaining_steps == 0 {
            break;
        }
    }
    let no_effect = have_no_effect
        .then(|| "other actions gave the same inputs and rewards on every seed".into());

    let own_checks = simulator.run_own_checks(&first);
    let all = [first, others].concat();
    let check = |name, claim, fault| Check { name, claim, fault };
    Ok(Report {
        episodes: seeds.len(),
        checks: [
            check(
                "finite",
                "inputs and rewards are finite",
                find_not_finite(plant, &all),
            ),
            check(
                "bounds",
                "inputs stay within their declared bounds",
                find_out_of_bounds(plant, &all),
            ),
            check("repeatable", "a seed repeats its episode", unrepeatable),
            check(
                "ends",
                "episodes end",
                find_unterminated(simulator, step_limit, max_steps, &all),
            ),
            check("responds", "actions have an effect", no_effect),
            check(
                "fast",
                "the search's form agrees with the exact one",
                fidelity_mismatch,
            ),
        ]
        .into_iter()
        .chain(own_checks)
        .collect(),
    })
}

/// Describes the first input that `is_wrong`.
fn find_input<'a>(
    plant: &'a PlantDescription,
    episodes: &[Episode],
    is_wrong: impl Fn(&Input, f32) -> bool,
) -> Option<(&'a Input, String)> {
    episodes.iter().find_map(|episode| {
        episode.input_rows().enumerate().find_map(|(step, row)| {
            let mut values = plant.interface.inputs.iter().zip(row);
            let (input, value) = values.find(|&(input, &value)| is_wrong(input, value))?;
            let (name, seed) = (&input.name, episode.seed);
            Some((
                input,
                format!("`{name}` is {value} on seed {seed} after {step} steps"),
            ))
        })
    })
}

fn find_not_finite(plant: &PlantDescription, episodes: &[Episode]) -> Option<String> {
    let in_rewards = |episode: &Episode| {
        let step = episode
            .rewards
            .iter()
            .position(|reward| !reward.is_finite())?;
        let (reward, seed) = (episode.rewards[step], episode.seed);
        Some(format!(
            "the reward is {reward} on seed {seed} at step {}",
            step + 1
        ))
    };
    let case = find_input(plant, episodes, |_, value| !value.is_finite())
        .map(|(_, case)| case)
        .or_else(|| episodes.iter().find_map(in_rewards))?;
    Some(format!(
        "{case}; look for a division by zero, or a time step that is too long"
    ))
}

fn find_out_of_bounds(plant: &PlantDescription, episodes: &[Episode]) -> Option<String> {
    let is_outside = |input: &Input, value: f32| {
        value.is_finite() && input.range.is_some_and(|range| range.clamp(value) != value)
    };
    let (input, case) = find_input(plant, episodes, is_outside)?;
    Some(format!(
        "{case}, outside {}; fixed-point code relies on the bounds",
        input.range?
    ))
}

/// The number of steps after which two episodes first differ in any bit.
fn find_first_difference(one: &Episode, other: &Episode) -> Option<usize> {
    let same_inputs =
        |(a, b): (&[f32], &[f32])| a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits());
    let in_inputs = one
        .input_rows()
        .zip(other.input_rows())
        .position(|rows| !same_inputs(rows));
    let mut rewards = one.rewards.iter().zip(&other.rewards);
    let in_rewards = rewards
        .position(|(a, b)| a.to_bits() != b.to_bits())
        .map(|step| step + 1);
    let (length, other_length) = (one.rewards.len(), other.rewards.len());
    let in_length = (length != other_length).then_some(length.min(other_length));
    [in_inputs, in_rewards, in_length]
        .into_iter()
        .flatten()
        .min()
}

fn find_unrepeatable(first: &[Episode], again: &[Episode]) -> Option<String> {
    first.iter().zip(again).find_map(|(one, other)| {
        let steps = find_first_difference(one, other)?;
        Some(format!(
            "seed {}, run twice with the same actions, differs after {steps} steps; \
             draw all random numbers from the seed, and keep nothing from one episode to the next",
            one.seed
        ))
    })
}

fn find_unterminated(
    simulator: &dyn Simulator,
    step_limit: Option<u32>,
    max_steps: u32,
    episodes: &[Episode],
) -> Option<String> {
    let limit = step_limit.unwrap_or(simulator.description().max_steps);
    if limit == 0 {
        return Some("the step limit is 0".into());
    }
    let has_limit = (step_limit.is_some() || simulator.declares_step_limit()) && limit <= NO_LIMIT;
    let unterminated = episodes.iter().find(|episode| {
        !has_limit && !episode.outcome.terminated && episode.outcome.step_count == max_steps
    })?;
    Some(format!(
        "seed {} was still running after {} steps, and no step limit is in reach; \
         set `max_steps` in Rust or `max_episode_steps` in Python, or give the check a step limit",
        unterminated.seed, unterminated.outcome.step_count
    ))
}

/// Rounding can cross a threshold in a few episodes, so a quarter of them must differ.
fn find_fidelity_mismatch(
    plant: &PlantDescription,
    exact: &[Episode],
    fast: &[Episode],
) -> Option<String> {
    let inputs = &plant.interface.inputs;
    let rows: Vec<f32> = exact
        .iter()
        .flat_map(|episode| &episode.inputs)
        .copied()
        .collect();
    let input_statistics = InputStatistics::from_columns(&rows, inputs.len());
    let rewards = InputStatistics::from_values(
        exact
            .iter()
            .flat_map(|episode| &episode.rewards)
            .map(|&reward| reward as f32),
    );
    let exceeds_tolerance = |a: f32, b: f32, statistics: &InputStatistics| {
        (a - b).abs() > 0.01 * statistics.standard_deviation + 1e-4 * a.abs()
    };
    let in_episode = |(exact, fast): (&Episode, &Episode)| {
        let rows = exact.input_rows().zip(fast.input_rows());
        rows.take(COMPARED_STEPS).enumerate().find_map(|(step, (exact_row, fast_row))| {
            let of_inputs = (0..inputs.len())
                .map(|index| (inputs[index].name.as_str(), exact_row[index], fast_row[index], &input_statistics[index]));
            let of_reward = ("reward", exact.rewards[step] as f32, fast.rewards[step] as f32, &rewards);
            let (name, a, b, _) = of_inputs.chain([of_reward]).find(|&(_, a, b, statistics)| exceeds_tolerance(a, b, statistics))?;
            Some(format!(
                "`{name}` is {a} in the exact form and {b} in the search's, on seed {} after {step} steps",
                exact.seed
            ))
        })
    };
    let cases: Vec<String> = exact.iter().zip(fast).filter_map(in_episode).collect();
    let is_common = 4 * cases.len() >= exact.len();
    cases.into_iter().next().filter(|_| is_common)
}

/// Acts randomly, ignoring the inputs, so that a seed and a script always give the same actions.
struct ScriptedAgent<'a> {
    controls: &'a Controls,
    seeds: std::slice::Iter<'a, u64>,
    script: u64,
    episodes: Vec<Episode>,
}

impl Agent for ScriptedAgent<'_> {
    type EpisodeState = (Episode, Xoshiro256PlusPlus);

    fn start_episode(&mut self) -> Option<(u64, Self::EpisodeState)> {
        let seed = *self.seeds.next()?;
        let rng =
            Xoshiro256PlusPlus::seed_from_u64(2 * seed + self.script % 2 + (self.script / 2) * 128);
        Some((
            seed,
            (
                Episode {
                    seed,
                    ..Episode::default()
                },
                rng,
            ),
        ))
    }

    fn act(
        &mut self,
        (episode, rng): &mut Self::EpisodeState,
        inputs: &[f32],
        reward: f64,
        action: &mut [f32],
    ) {
        // An action that is held for long drives a plant to its extremes.
        let mean_hold = [1, 8, 64, MAX_STEPS][episode.seed as usize % 4];
        let held = episode.actions.rchunks_exact(action.len()).next();
        match held.filter(|_| !rng.random_ratio(1, mean_hold)) {
            Some(held) => action.copy_from_slice(held),
            None if self.controls.outputs().is_empty() => {
                action[0] = rng.random_range(0..self.controls.names().len() as u32) as f32;
            }
            None => {
                for (value, output) in action.iter_mut().zip(self.controls.outputs()) {
                    // At full amplitude, half the draws land on an end of the range.
                    let draw = output
                        .range
                        .to_search_range()
                        .interpolate(rng.random_range(-0.5..1.5));
                    // Later scripts approach zero and the range's centre in turn.
                    let centre = match self.script % 2 {
                        0 => output.range.clamp(0.0),
                        _ => output.range.to_search_range().interpolate(0.5),
                    };
                    let amplitude = 0.25_f32.powi(self.script as i32 / 2);
                    *value = output.clamp_and_round(draw * amplitude + centre * (1.0 - amplitude));
                }
            }
        }
        episode.rewards.extend(held.map(|_| reward));
        episode.inputs.extend_from_slice(inputs);
        episode.actions.extend_from_slice(action);
    }

    fn finish_episode(
        &mut self,
        (mut episode, _): Self::EpisodeState,
        _: &[f32],
        reward: f64,
        outcome: Outcome,
    ) {
        episode.rewards.push(reward);
        self.episodes.push(Episode { outcome, ..episode });
    }
}
