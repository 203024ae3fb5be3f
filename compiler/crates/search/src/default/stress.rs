//! Stress tests: runs of a leading law on many new seeds, to find those nearest to a violation.

use serde::{Deserialize, Serialize};
use treeforge_policy::Law;
use treeforge_rollout::Outcome;

use super::Context;
use super::archive::Archive;
use super::constraints::ConstraintPenalty;
use super::evaluator::{Result, compute_mean, draw_fresh_seed};
use super::race::Race;
use super::rng::Rng;

/// The most tests at the end of a search, and their size as a multiple of the usual one.
pub const FINAL_TEST_COUNT: usize = 2;
pub const FINAL_TEST_SIZE: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StressTests {
    /// The fraction of the budget after which the next one is due.
    next_due: f64,
    test_count: u32,
    tested: Vec<TestedLaw>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TestedLaw {
    law: Law,
    mean_return: f64,
    /// The mean of the final constraint penalty, at the scales of its own margins.
    risk: f64,
}

impl StressTests {
    pub fn is_due(&self, context: &Context<'_>) -> bool {
        context.spent_fraction() >= self.next_due
    }

    /// Tests `law` on `size` times the usual number of seeds, fits the evaluator's penalty to its
    /// margins, and ranks the archive anew.
    pub fn run(
        &mut self,
        law: Law,
        size: usize,
        archive: &mut Archive,
        context: &mut Context<'_>,
        rng: &mut Rng,
    ) -> Result<()> {
        const EPISODE_LIMITS: [f64; 2] = [16.0, 100_000.0];
        const MIN_INTERVAL: f64 = 0.06;
        const FULL_BARRIER_EPISODES: f64 = 40_000.0;
        let (parameters, old) = (context.parameters, context.evaluator.constraints.clone());
        let episodes_in_budget = context.budget as f64 / archive.mean_length();
        let count = (parameters.stress_fraction * episodes_in_budget)
            .clamp(EPISODE_LIMITS[0], EPISODE_LIMITS[1]) as usize
            * size;
        let first_seed = draw_fresh_seed(rng);
        let ranges = std::iter::once(first_seed..first_seed + count as u64)
            .chain(old.hard_seeds.iter().map(|&seed| seed..seed + 1));
        let requests: Vec<_> = ranges.clone().map(|seeds| (&law, seeds)).collect();
        let outcomes = context.evaluator.run(&requests)?.concat();

        // Few episodes show a wide tail, and a high barrier on that would leave only doing nothing.
        let barrier_fraction =
            libm::pow((count / size) as f64 / FULL_BARRIER_EPISODES, 0.6).min(1.0);
        let own = ConstraintPenalty {
            return_scale: old.return_scale.max(archive.penalty.gain),
            strictness: 1.0,
            barrier: barrier_fraction * parameters.barrier_factor * archive.penalty.scale,
            hard_seed_weight: 1.0 / count as f64,
            ..fit_margins(&outcomes, &Vec::from_iter(ranges.flatten()), count)
        };
        self.tested.retain(|tested| tested.law != law);
        self.test_count += 1;
        self.tested.push(TestedLaw {
            law,
            mean_return: compute_mean(&outcomes[..count]),
            risk: outcomes
                .iter()
                .map(|outcome| own.compute(outcome))
                .sum::<f64>()
                / count as f64,
        });

        let remaining = context.count_remaining_steps()[0] / context.budget as f64;
        let progress = (1.0 - remaining / parameters.phase_ends[0]).clamp(0.0, 1.0);
        // One law with a long tail must not push all others far from the limit.
        let smooth = |(own, old): (&f64, &f64)| match self.test_count {
            ..=2 => *own,
            _ => (own * old).sqrt().min(2.0 * old).max(0.25 * own),
        };
        context.evaluator.constraints = ConstraintPenalty {
            scales: own.scales.iter().zip(&old.scales).map(smooth).collect(),
            strictness: progress,
            barrier: own.barrier * progress * progress,
            ..own
        };
        let interval = (15.0 * count as f64 / episodes_in_budget).max(MIN_INTERVAL);
        self.next_due = context.spent_fraction() + interval;
        archive.rescore(&old, context);
        Ok(())
    }

    /// The best of the tested laws, each charged for its own risk. One that violated a constraint wins
    /// only if all did.
    pub fn select_best(
        &self,
        archive: &Archive,
        context: &mut Context<'_>,
        rng: &mut Rng,
    ) -> Result<Option<Law>> {
        const FINALIST_COUNT: usize = 5;
        // Tuning settles where risk and return balance, and the choice errs on the safe side of that.
        const RISK_WEIGHT: f64 = 3.0;
        let create_entry = |tested: &TestedLaw| {
            let mut entry = archive.create_entry(tested.law.clone(), context);
            entry.penalty += RISK_WEIGHT * tested.risk;
            (tested.mean_return - entry.penalty, entry)
        };
        let mut entries: Vec<_> = self.tested.iter().map(create_entry).collect();
        entries.sort_by(|a, b| b.0.total_cmp(&a.0));
        let finalists = entries
            .into_iter()
            .take(FINALIST_COUNT)
            .map(|(_, entry)| entry);
        let race = Race {
            min_survivors: 2,
            ..context.create_comparison_race(rng)
        };
        // Each finalist's own risk takes the place of the barrier.
        let barrier = std::mem::take(&mut context.evaluator.constraints.barrier);
        let ranking = race.rank(finalists, &context.evaluator);
        context.evaluator.constraints.barrier = barrier;
        Ok(ranking?.into_iter().next().map(|entry| entry.law))
    }
}

/// The hard seeds among all `outcomes`, and the scales of the first `fresh_count`.
fn fit_margins(outcomes: &[Outcome], seeds: &[u64], fresh_count: usize) -> ConstraintPenalty {
    const HARD_SEEDS_PER_CONSTRAINT: usize = 32;
    let (mut ranked_seeds, mut scales) = (Vec::new(), Vec::new());
    for constraint in 0..outcomes[0].margins.len() {
        let mut margins: Vec<(f64, usize)> = (outcomes.iter().zip(0..))
            .map(|(outcome, index)| (outcome.margins[constraint].into(), index))
            .collect();
        margins.sort_by(|a, b| a.0.total_cmp(&b.0));
        let nearest = margins
            .iter()
            .take(HARD_SEEDS_PER_CONSTRAINT.min(fresh_count / 4));
        ranked_seeds.extend((0..).zip(nearest.map(|&(_, index)| seeds[index])));
        // The least `f32` stands for NaN.
        margins.retain(|&(margin, index)| margin > f32::MIN.into() && index < fresh_count);
        scales.push(fit_tail_scale(&Vec::from_iter(
            margins.iter().map(|pair| pair.0),
        )));
    }
    ranked_seeds.sort_unstable();
    ConstraintPenalty {
        scales,
        hard_seeds: ranked_seeds.into_iter().map(|(_, seed)| seed).collect(),
        ..ConstraintPenalty::default()
    }
}

/// The mean distance by which the least few of the ascending `margins` fall short of the next. It is
/// tiny if the least is repeated, since the margin then has a bound.
fn fit_tail_scale(margins: &[f64]) -> f64 {
    const TAIL_LENGTH: usize = 16;
    let [least, second, .., greatest] = *margins else {
        return f32::MIN_POSITIVE.into();
    };
    let tail = &margins[..=TAIL_LENGTH.min(margins.len() / 2)];
    let end = tail[tail.len() - 1];
    let shortfall = tail.iter().map(|margin| end - margin).sum::<f64>() / (tail.len() - 1) as f64;
    let floor = (1e-4 * greatest.abs().max(least.abs())).max(f32::MIN_POSITIVE.into());
    if least == second {
        floor
    } else {
        shortfall.max(floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_is_that_of_an_exponential_tail_and_tiny_for_a_bounded_one() {
        let margins = Vec::from_iter((1..=5000).map(|rank| 9.0 + 0.3 * libm::log(f64::from(rank))));
        assert!((fit_tail_scale(&margins) - 0.3).abs() < 0.04);
        assert!(fit_tail_scale(&[1.0, 1.0, 2.0, 3.0, 3.0, 4.0]) < 1e-3);
    }
}
