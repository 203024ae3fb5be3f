//! Paired comparisons with the nominal episodes, and the test for "keeps the score".

use std::fmt::{self, Display, Formatter};

use treeforge_rollout::{Outcome, Score};

use super::chart::{Axis, Mark, render_chart};
use super::page::{Html, format_significant};

/// The loss that still keeps the score, as a fraction of the absolute nominal mean return.
pub(super) const TOLERANCE_FRACTION: f64 = 0.01;
/// The half-width of an interval, in standard errors. From 7 episodes on, 2 exceeds the one-sided
/// 95% quantile of Student's t distribution.
const INTERVAL_ERRORS: f64 = 2.0;

/// A variant's return minus the nominal one, over episodes with the same seeds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Difference {
    pub mean: f64,
    pub standard_error: f64,
}

/// Where a [`Difference`]'s interval lies relative to the tolerance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Kept,
    Lost,
    /// The interval contains the tolerance, so the episodes support neither claim.
    Undecided,
}

impl Difference {
    /// Pairs `returns` with `nominal` by index.
    pub fn from_returns(
        returns: impl ExactSizeIterator<Item = f64> + Clone,
        nominal: &[Outcome],
    ) -> Self {
        let differences = returns
            .zip(nominal)
            .map(|(episode_return, outcome)| episode_return - outcome.episode_return);
        let statistics = Score::from_returns(differences, 0);
        Self {
            mean: statistics.mean,
            standard_error: statistics.standard_error(),
        }
    }

    pub fn from_outcomes(outcomes: &[Outcome], nominal: &[Outcome]) -> Self {
        Self::from_returns(
            outcomes.iter().map(|outcome| outcome.episode_return),
            nominal,
        )
    }

    pub fn half_width(self) -> f64 {
        INTERVAL_ERRORS * self.standard_error
    }

    /// `tolerance` is the largest loss of return that keeps the score.
    pub fn classify_effect(self, tolerance: f64) -> Effect {
        if self.mean - self.half_width() >= -tolerance {
            Effect::Kept
        } else if self.mean + self.half_width() < -tolerance {
            Effect::Lost
        } else {
            Effect::Undecided
        }
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = if self.mean > 0.0 { "+" } else { "" };
        let (mean, error) = (
            format_significant(self.mean, 3),
            format_significant(self.standard_error, 2),
        );
        write!(f, "{sign}{mean} ± {error}")
    }
}

impl Display for Effect {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kept => "kept",
            Self::Lost => "lost",
            Self::Undecided => "undecided",
        })
    }
}

/// A curve of `differences` at their x coordinates, with their intervals and a dashed line at 0.
pub(super) fn plot_differences(
    x: &Axis,
    y_title: &str,
    differences: impl Iterator<Item = (f64, Difference)>,
) -> Html {
    let points: Vec<_> = differences
        .map(|(x, difference)| (x, difference.mean, difference.half_width()))
        .collect();
    let bounds = points
        .iter()
        .flat_map(|&(_, y, half_width)| [y - half_width, y + half_width]);
    let y = Axis::around(y_title, bounds.chain([0.0]));
    let zero = Mark::Dashed(vec![(x.low, 0.0), (x.high, 0.0)]);
    render_chart(
        x,
        &y,
        Mark::from_estimates(&points).into_iter().chain([zero]),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_effect_follows_the_paired_error_and_not_the_variance_of_returns() {
        let nominal: Vec<_> = (0..16)
            .map(|index| Outcome {
                episode_return: 100.0 * f64::from(index),
                ..Outcome::default()
            })
            .collect();
        let classify_changes = |changes: [f64; 2]| {
            let returns = (0..16).map(|index| nominal[index].episode_return + changes[index % 2]);
            Difference::from_returns(returns, &nominal).classify_effect(1.0)
        };
        assert_eq!(classify_changes([-0.5, -0.6]), Effect::Kept);
        assert_eq!(classify_changes([-2.0, -2.1]), Effect::Lost);
        assert_eq!(classify_changes([-30.0, 30.0]), Effect::Undecided);
        assert_eq!(classify_changes([0.0, f64::NAN]), Effect::Undecided);
    }
}
