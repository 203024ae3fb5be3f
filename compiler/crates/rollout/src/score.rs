//! The summary of many episodes.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Controller, Error, Law, Result};

use super::{
    Batch, Conditions, Evaluator, Job, LocalEvaluator, Outcome, Simulator, evaluate_controller,
};

/// Statistics of some episodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The mean return.
    pub mean: f64,
    /// The standard deviation of the returns.
    pub sd: f64,
    /// How many episodes were run.
    pub episodes: u64,
    /// How many steps they took in all.
    pub steps: u64,
    /// How many of them the plant ended before the step limit, if that was counted.
    #[serde(default)]
    pub terminated_count: Option<u64>,
}

impl Score {
    /// Sums up `outcomes`.
    pub fn from_outcomes(outcomes: &[Outcome]) -> Self {
        let steps = outcomes
            .iter()
            .map(|outcome| u64::from(outcome.step_count))
            .sum();
        Self {
            terminated_count: Some(
                outcomes.iter().filter(|outcome| outcome.terminated).count() as u64
            ),
            ..Self::from_returns(outcomes.iter().map(|outcome| outcome.episode_return), steps)
        }
    }

    /// Sums up episodes with these `returns`, which took `steps` in all.
    pub fn from_returns(returns: impl ExactSizeIterator<Item = f64> + Clone, steps: u64) -> Self {
        let episodes = returns.len() as u64;
        let count = episodes.max(1) as f64;
        let mean = returns.clone().sum::<f64>() / count;
        let squares: f64 = returns.map(|value| (value - mean) * (value - mean)).sum();
        Self {
            mean,
            sd: (squares / count).sqrt(),
            episodes,
            steps,
            terminated_count: None,
        }
    }

    /// The score of both sets of episodes together.
    #[must_use]
    pub fn merged(self, other: Self) -> Self {
        let episodes = self.episodes + other.episodes;
        let fraction = other.episodes as f64 / episodes.max(1) as f64;
        let difference = other.mean - self.mean;
        let variance = (1.0 - fraction) * (self.sd * self.sd + fraction * difference * difference)
            + fraction * other.sd * other.sd;
        Self {
            mean: self.mean + fraction * difference,
            sd: variance.sqrt(),
            episodes,
            steps: self.steps + other.steps,
            terminated_count: match self.episodes {
                0 => other.terminated_count,
                _ => (self.terminated_count.zip(other.terminated_count)).map(|(a, b)| a + b),
            },
        }
    }

    /// The mean steps of an episode.
    pub fn mean_length(&self) -> f64 {
        self.steps as f64 / self.episodes.max(1) as f64
    }

    /// The mean length and the terminations, as a sentence.
    pub fn describe_lengths(&self) -> String {
        let length = format!("Mean length {:.1} steps", self.mean_length());
        match self.terminated_count {
            Some(count) => format!("{length}; {count} of {} episodes terminated", self.episodes),
            None => length,
        }
    }

    /// The standard error of the mean.
    pub fn standard_error(&self) -> f64 {
        self.sd / (self.episodes.saturating_sub(1).max(1) as f64).sqrt()
    }
}

/// Runs `controller` once on each seed. A return that is not finite is an error.
pub fn compute_score<'a>(
    simulator: &dyn Simulator,
    controller: impl Into<Controller<'a>>,
    seeds: Range<u64>,
    conditions: &Conditions,
) -> Result<Score> {
    Ok(evaluate_controller(simulator, controller, seeds, conditions)?.score)
}

/// The outcome of `controller` on each seed. A return that is not finite is an error.
pub fn run_episodes<'a>(
    simulator: &dyn Simulator,
    controller: impl Into<Controller<'a>>,
    seeds: Range<u64>,
    conditions: &Conditions,
) -> Result<Vec<Outcome>> {
    let job = Job {
        controller: controller.into(),
        seeds: seeds.clone(),
    };
    let outcomes = LocalEvaluator(simulator)
        .evaluate(Batch::new(&[job], conditions))?
        .remove(0);
    check_returns(simulator, &outcomes, seeds)?;
    Ok(outcomes)
}

/// Rejects a return that is not finite. `outcomes` has one element for each of the `seeds`.
pub(super) fn check_returns(
    simulator: &dyn Simulator,
    outcomes: &[Outcome],
    seeds: Range<u64>,
) -> Result<()> {
    match std::iter::zip(outcomes, seeds).find(|(outcome, _)| !outcome.episode_return.is_finite()) {
        Some((outcome, seed)) => Err(Error::Plant(format!(
            "{} gave the return {} on seed {seed}; rewards must be finite",
            simulator.description().name,
            outcome.episode_return
        ))),
        None => Ok(()),
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let size = self.mean.abs().max(self.sd);
        let digits = if size > 0.0 && size < 10.0 {
            (2.0 - size.log10().floor()).min(12.0) as usize
        } else {
            2
        };
        let Self {
            mean, sd, episodes, ..
        } = self;
        write!(
            f,
            "mean {mean:.digits$} ± {:.digits$} (sd {sd:.digits$}, {episodes} episodes)",
            self.standard_error()
        )
    }
}

/// `value` to this many significant `digits`, with an exponent only if it is very large or small.
#[doc(hidden)]
pub fn format_significant(value: f64, digits: usize) -> String {
    let rounded: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    if rounded == 0.0 {
        "0".into()
    } else if (1e-4..1e6).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// A control law, and its score in a search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// Its `let` lines and its tree.
    pub law: Law,
    /// Finite, and measured on episodes of the search.
    pub score: Score,
}
