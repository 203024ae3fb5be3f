//! A controller's score, with how it kept each constraint.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Controller, Result};

use super::{Conditions, Outcome, Score, Simulator, format_significant, run_episodes};

/// One minus the confidence of [`ConstraintResult::violation_rate_bound`].
const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// How one constraint held in some episodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConstraintResult {
    /// Its text.
    pub constraint: String,
    /// The number of episodes in which it was violated at some step.
    pub violation_count: u64,
    /// The number of episodes.
    pub episode_count: u64,
    /// The least margin at any step: negative for a violation, and `f32::MIN` if that was by NaN.
    pub min_margin: f32,
    /// The first seed with that margin.
    pub min_margin_seed: u64,
    /// The exact one-sided 95% upper confidence bound (Clopper-Pearson) on the probability that an
    /// episode violates it.
    pub violation_rate_bound: f64,
}

impl ConstraintResult {
    /// Whether no episode violated it.
    pub fn holds(&self) -> bool {
        self.violation_count == 0
    }

    /// The least margin, with three significant digits.
    pub fn format_margin(&self) -> String {
        match self.min_margin {
            f32::MIN => "not finite".into(),
            margin => format_significant(margin.into(), 3),
        }
    }

    /// The bound on the violation rate as a percentage, rounded up.
    pub fn format_rate_bound(&self) -> String {
        let percent = 100.0 * self.violation_rate_bound;
        let unit = libm::exp10(percent.log10().floor() - 2.0);
        format_significant((percent / unit).ceil() * unit, 3) + "%"
    }
}

impl fmt::Display for ConstraintResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.violation_count {
            0 => "held in all".into(),
            count => format!("VIOLATED in {count} of"),
        };
        write!(
            f,
            "Constraint `{}` {verdict} {} episodes; least margin {} (seed {}); violation rate at most {} (95% confidence)",
            self.constraint,
            self.episode_count,
            self.format_margin(),
            self.min_margin_seed,
            self.format_rate_bound()
        )
    }
}

/// The score and the constraints of some episodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    /// The statistics of the returns.
    pub score: Score,
    /// One for each of [`Conditions::constraints`].
    pub constraints: Vec<ConstraintResult>,
}

impl Evaluation {
    /// Sums up `outcomes`, which ran under `conditions` on the seeds from `first_seed`.
    pub fn from_outcomes(outcomes: &[Outcome], first_seed: u64, conditions: &Conditions) -> Self {
        let constraints = (conditions.constraints.iter()).map(|constraint| ConstraintResult {
            constraint: constraint.text().to_owned(),
            violation_count: 0,
            episode_count: 0,
            min_margin: f32::MAX,
            min_margin_seed: first_seed,
            violation_rate_bound: 1.0,
        });
        let mut evaluation = Self {
            score: Score::default(),
            constraints: constraints.collect(),
        };
        evaluation.add_outcomes(outcomes, first_seed);
        evaluation
    }

    pub(super) fn add_outcomes(&mut self, outcomes: &[Outcome], first_seed: u64) {
        self.score = self.score.merged(Score::from_outcomes(outcomes));
        for (index, result) in self.constraints.iter_mut().enumerate() {
            for (offset, outcome) in outcomes.iter().enumerate() {
                let margin = outcome.margins[index];
                result.violation_count += u64::from(margin < 0.0);
                if margin < result.min_margin {
                    result.min_margin = margin;
                    result.min_margin_seed = first_seed + offset as u64;
                }
            }
            result.episode_count = self.score.episodes;
            result.violation_rate_bound =
                compute_rate_bound(result.violation_count, result.episode_count);
        }
    }

    /// Whether no episode violated any constraint.
    pub fn is_feasible(&self) -> bool {
        self.constraints.iter().all(ConstraintResult::holds)
    }
}

/// Runs `controller` once on each seed. A return that is not finite is an error.
pub fn evaluate_controller<'a>(
    simulator: &dyn Simulator,
    controller: impl Into<Controller<'a>>,
    seeds: Range<u64>,
    conditions: &Conditions,
) -> Result<Evaluation> {
    let controller = controller.into();
    let mut evaluation = Evaluation::from_outcomes(&[], seeds.start, conditions);
    for seeds in split_seeds(seeds) {
        let outcomes = run_episodes(simulator, controller, seeds.clone(), conditions)?;
        evaluation.add_outcomes(&outcomes, seeds.start);
    }
    Ok(evaluation)
}

/// `seeds` in chunks, so that memory does not grow with the number of episodes.
pub(super) fn split_seeds(seeds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    const CHUNK_SIZE: u64 = 1 << 16;
    let end = seeds.end;
    (seeds.step_by(CHUNK_SIZE as usize))
        .map(move |first| first..end.min(first.saturating_add(CHUNK_SIZE)))
}

/// The rate at which at most `event_count` events in `trial_count` trials have the probability
/// `SIGNIFICANCE_LEVEL`.
fn compute_rate_bound(event_count: u64, trial_count: u64) -> f64 {
    const BISECTION_COUNT: usize = 100;
    if event_count >= trial_count {
        return 1.0;
    }
    let (mut low, mut high) = (event_count as f64 / trial_count as f64, 1.0);
    for _ in 0..BISECTION_COUNT {
        let middle = 0.5 * (low + high);
        if compute_binomial_cdf(event_count, trial_count, middle) > SIGNIFICANCE_LEVEL {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

/// `rate` must be at least `event_count / trial_count`, so that the terms decrease.
fn compute_binomial_cdf(event_count: u64, trial_count: u64, rate: f64) -> f64 {
    let (k, n) = (event_count as f64, trial_count as f64);
    let log_coefficient = libm::lgamma(n + 1.0) - libm::lgamma(k + 1.0) - libm::lgamma(n - k + 1.0);
    let mut term = libm::exp(log_coefficient + k * libm::log(rate) + (n - k) * libm::log1p(-rate));
    let mut sum = term;
    for count in (1..=event_count).rev() {
        term *= count as f64 / (n - count as f64 + 1.0) * (1.0 - rate) / rate;
        sum += term;
        if term <= f64::EPSILON * sum {
            break;
        }
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are SciPy's `beta.ppf(0.95, k + 1, n - k)`.
    #[test]
    fn the_rate_bound_matches_scipy() {
        for (event_count, trial_count, expected) in [
            (0, 1, 9.5000000000e-01),
            (0, 100_000, 2.9956874019e-05),
            (1, 10, 3.9416330244e-01),
            (209, 10_000, 2.3409217863e-02),
            (999, 1_000, 9.9994870802e-01),
            (400000, 1_000_000, 4.0080652356e-01),
        ] {
            let actual = compute_rate_bound(event_count, trial_count);
            assert!(
                (actual / expected - 1.0_f64).abs() < 1e-7,
                "{actual} {expected}"
            );
        }
        assert_eq!(compute_rate_bound(7, 7), 1.0);
    }
}
