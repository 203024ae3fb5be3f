//! Complete runs of the planner, on all threads, and their trace.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use serde::Serialize;
use treeforge_policy::{Controls, Error, Input, Interface, MAX_OUTPUTS, Result};
use treeforge_rollout::{Outcome, Score};
use treeforge_trace::{RUN, STEP, Writer};

use super::pomcp::{Planner, compute_ucb_table};
use super::{Model, Random};
use crate::{Rules, Shield, TOLERANCE, every_action};

/// The maximum number of simulations per decision.
pub const MAX_SIMULATIONS: u32 = 1 << 22;
/// The maximum product of a model's action count and observation count.
const MAX_BRANCHES: usize = 1024;
/// How many runs are held in memory at once.
const RUN_BATCH_SIZE: u64 = 4096;

/// How a planner is run.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of episodes to run.
    pub runs: u64,
    /// Simulations for each decision, and particles at the start.
    pub simulations: u32,
    /// The constant of UCB; by default the model's reward range.
    pub exploration: Option<f32>,
    /// The same seed gives the same trace, on any number of threads.
    pub seed: u64,
    /// Rules that limit the actions at the root of each search.
    pub shield: Option<ShieldSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            runs: 100,
            simulations: 1 << 15,
            exploration: None,
            seed: 0,
            shield: None,
        }
    }
}

/// Fitted rules, and how they shield a planner.
#[derive(Clone, Debug)]
pub struct ShieldSettings {
    /// They may read the model's belief, `run` and `step`.
    pub rules: Rules,
    /// An action is still allowed this far, in Hellinger distance, from its rule's region.
    pub tolerance: f64,
    /// What is allowed when nothing else is; by default the model's first action.
    pub fallback: Option<String>,
}

impl From<Rules> for ShieldSettings {
    fn from(rules: Rules) -> Self {
        Self {
            rules,
            tolerance: TOLERANCE,
            fallback: None,
        }
    }
}

/// Statistics of the runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The mean undiscounted return.
    pub mean: f64,
    /// The standard deviation of the returns.
    pub sd: f64,
    /// The standard error of the mean.
    pub error: f64,
    /// The number of runs.
    pub runs: u64,
    /// How many decisions were planned and recorded.
    pub steps: u64,
    /// How many simulations were made in all.
    pub simulations: u64,
    /// The wall time of the planning alone.
    pub seconds: f64,
    /// The runs that lost every particle, and so ended with random actions that are not recorded.
    pub deprived: u64,
}

/// Runs the episodes, and writes their trace as CSV to `out`, which errors call `path`. `on_run` is
/// called after each run.
pub fn plan<M: Model>(
    model: &M,
    settings: &Settings,
    out: &mut dyn Write,
    path: &Path,
    on_run: &(dyn Fn() + Sync),
) -> Result<Summary> {
    let exploration = settings.exploration.unwrap_or(M::REWARD_RANGE);
    validate_settings::<M>(settings.simulations, exploration)?;
    let interface = Interface {
        period: None,
        action_values: Vec::new(),
        inputs: M::BELIEF
            .iter()
            .map(|&name| Input {
                name: name.to_owned(),
                range: None,
            })
            .collect(),
        controls: Controls::Actions(M::ACTIONS.iter().map(|&name| name.to_owned()).collect()),
    };
    let shield = settings
        .shield
        .as_ref()
        .map(build_shield::<M>)
        .transpose()?;
    let mut writer = Writer::new(out, path, &interface)?;
    let ucb_table = compute_ucb_table(exploration, settings.simulations);
    let (mut score, mut deprived, mut planning_time) = (Score::default(), 0, Duration::ZERO);
    for first_run_index in (0..settings.runs).step_by(RUN_BATCH_SIZE as usize) {
        let start = Instant::now();
        let runs: Vec<Run> = (first_run_index
            ..settings
                .runs
                .min(first_run_index.saturating_add(RUN_BATCH_SIZE)))
            .into_par_iter()
            .map_init(
                || Planner::new(model, &ucb_table),
                |planner, run_index| {
                    let run = run_episode(model, planner, shield.as_ref(), settings, run_index);
                    on_run();
                    run
                },
            )
            .collect();
        planning_time += start.elapsed();
        for (run, run_index) in runs.iter().zip(first_run_index..) {
            for (step, (action, belief)) in run.decisions.iter().enumerate() {
                writer.write_step(run_index, step, &[*action as f32], belief)?;
            }
            score = score.merged(Score::from_outcomes(&[Outcome {
                margins: Box::default(),
                episode_return: run.episode_return,
                step_count: run.decisions.len() as u32,
                terminated: true,
            }]));
            deprived += u64::from(run.is_deprived);
        }
    }
    if !score.mean.is_finite() {
        return Err(Error::Plant(format!(
            "{} gave a reward that is not finite",
            M::NAME
        )));
    }
    writer.finish()?;
    Ok(Summary {
        mean: score.mean,
        sd: score.sd,
        error: score.standard_error(),
        runs: score.episodes,
        steps: score.steps,
        simulations: score.steps * u64::from(settings.simulations),
        seconds: planning_time.as_secs_f64(),
        deprived,
    })
}

fn validate_settings<M: Model>(simulations: u32, exploration: f32) -> Result<()> {
    let cause = if !(1..=MAX_SIMULATIONS).contains(&simulations) {
        format!("the simulations for a decision must number 1 to {MAX_SIMULATIONS}")
    } else if !(0.0..=1e30).contains(&exploration) {
        "the exploration constant must be a number from 0 to 1e30".to_owned()
    } else if M::ACTIONS.len() > MAX_OUTPUTS
        || !(1..=MAX_BRANCHES).contains(&(M::ACTIONS.len() * M::OBSERVATIONS))
    {
        format!(
            "{} must have 1 to {MAX_OUTPUTS} actions, and at most {MAX_BRANCHES} actions times observations",
            M::NAME
        )
    } else if M::HORIZON == 0 {
        format!("{} has a horizon of no steps", M::NAME)
    } else {
        return Ok(());
    };
    Err(Error::Invalid(cause))
}

fn build_shield<M: Model>(shield_settings: &ShieldSettings) -> Result<Shield> {
    let rules =
        shield_settings
            .rules
            .moved_to(&[M::BELIEF, &[RUN, STEP]].concat(), M::ACTIONS, M::NAME)?;
    let fallback = shield_settings
        .fallback
        .as_deref()
        .or(M::ACTIONS.first().copied());
    Shield::new(
        rules.with_belief(M::BELIEF.len()),
        shield_settings.tolerance,
        fallback,
    )
}

#[derive(Default)]
struct Run {
    /// Each action, with the belief before it.
    decisions: Vec<(usize, Vec<f32>)>,
    episode_return: f64,
    is_deprived: bool,
}

fn run_episode<M: Model>(
    model: &M,
    planner: &mut Planner<'_, M>,
    shield: Option<&Shield>,
    settings: &Settings,
    run_index: u64,
) -> Run {
    // The environment has its own RNG stream, so planners with other settings get the same
    // episodes.
    let [mut environment_random, mut random] =
        [0, 1].map(|stream| Random::new(settings.seed, run_index.wrapping_mul(2) + stream));
    let mut true_state = model.start(&mut environment_random);
    let mut particles: Vec<_> = (0..settings.simulations)
        .map(|_| model.start(&mut random))
        .collect();
    let mut run = Run::default();
    for step in 0..M::HORIZON {
        run.is_deprived = particles.is_empty();
        let action = if run.is_deprived {
            random.below(M::ACTIONS.len())
        } else {
            let belief = compute_belief(model, &particles);
            let allowed = shield.map_or(every_action(M::ACTIONS.len()), |shield| {
                shield.allowed(&[&belief[..], &[run_index as f64, step as f64]].concat())
            });
            let action = planner.decide(&particles, allowed, &mut random);
            run.decisions.push((
                action,
                belief.iter().map(|&fraction| fraction as f32).collect(),
            ));
            action
        };
        let transition = model.step(&mut true_state, action, &mut environment_random);
        run.episode_return += f64::from(transition.reward);
        if transition.ended {
            break;
        }
        if !run.is_deprived {
            planner.advance(action, transition.observation, &mut particles);
        }
    }
    run
}

/// The fraction of `particles` in each column, rounded to the six decimals that the trace stores
/// and a shield therefore reads.
fn compute_belief<M: Model>(model: &M, particles: &[M::State]) -> Vec<f64> {
    let mut counts = vec![0_u32; M::BELIEF.len()];
    particles
        .iter()
        .for_each(|state| counts[model.belief_column(state)] += 1);
    counts
        .iter()
        .map(|&count| (f64::from(count) / particles.len() as f64 * 1e6).round() / 1e6)
        .collect()
}
