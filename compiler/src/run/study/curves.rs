//! Learning curves: each run's snapshots, scored at the same step counts on the same seeds.

use std::path::Path;

use serde::Serialize;
use treeforge_policy::{Error, Policy, Result, files};
use treeforge_report::render_learning_curves;
use treeforge_rollout::{
    Batch, Conditions, Evaluator, Job, LocalEvaluator, Outcome, Score, Simulator,
};

use super::snapshots::{Measurement, Snapshots, round_steps};
use super::{CURVES, PLOT, Statistics};
use crate::run::Run;

/// With at most 20 multiples of 1, 2 or 5 times a power of ten, each has two significant digits.
const MAX_INTERVAL_COUNT: u64 = 20;

pub(super) struct Curve {
    seed: u64,
    total_steps: u64,
    conditions: Conditions,
    snapshots: Snapshots,
}

/// A row of the CSV file.
#[derive(Serialize)]
struct CurvePoint {
    seed: u64,
    steps: u64,
    mean: f64,
    sd: f64,
    episodes: u64,
    violation_count: u64,
    splits: usize,
    complexity: f64,
}

impl Curve {
    pub fn new(seed: u64, run: &Run, snapshots: Snapshots, plant: &dyn Simulator) -> Result<Self> {
        let (settings, interface) = (&run.record.settings, &run.policy.interface);
        Ok(Self {
            seed,
            total_steps: run.summary.steps,
            conditions: Conditions::from_options(plant, settings.max_steps, settings.noise)?
                .with_constraints(plant.description(), interface, &settings.constraints)?,
            snapshots,
        })
    }

    /// The point at `steps`, unless the search had no tree by then.
    fn measure_point(
        &mut self,
        plant: &dyn Simulator,
        steps: u64,
        episodes: u64,
    ) -> Result<Option<CurvePoint>> {
        let Snapshots { path, entries } = &mut self.snapshots;
        let Some(snapshot) = entries.iter_mut().rfind(|entry| entry.steps <= steps) else {
            return Ok(None);
        };
        let measurement = match snapshot.measurement {
            Some(measurement) if measurement.score.episodes == episodes => measurement,
            _ => {
                let policy = (snapshot.policy.parse())
                    .and_then(|policy| plant.description().check_policy(&policy).map(|()| policy))
                    .map_err(|cause| Error::content(path, cause))?;
                let measurement = measure_policy(plant, &policy, episodes, &self.conditions)?;
                // An early tree may drive the plant to a return that is not finite.
                if !measurement.score.sd.is_finite() {
                    return Ok(None);
                }
                snapshot.measurement = Some(measurement);
                self.snapshots.save()?;
                measurement
            }
        };
        Ok(Some(CurvePoint {
            seed: self.seed,
            steps,
            mean: measurement.score.mean,
            sd: measurement.score.sd,
            episodes,
            violation_count: measurement.violation_count,
            splits: measurement.splits,
            complexity: measurement.complexity,
        }))
    }
}

fn measure_policy(
    plant: &dyn Simulator,
    policy: &Policy,
    episodes: u64,
    conditions: &Conditions,
) -> Result<Measurement> {
    let job = Job {
        controller: policy.controller(),
        seeds: 0..episodes,
    };
    let outcomes = (LocalEvaluator(plant).evaluate(Batch::new(&[job], conditions))?).remove(0);
    let is_violating = |outcome: &&Outcome| outcome.margins.iter().any(|&margin| margin < 0.0);
    Ok(Measurement {
        score: Score::from_outcomes(&outcomes),
        violation_count: outcomes.iter().filter(is_violating).count() as u64,
        splits: policy.tree.split_count(),
        complexity: policy.complexity(),
    })
}

/// Evenly spaced step counts up to `total_steps`, and three within the first interval, where a
/// search improves fastest.
fn choose_step_counts(total_steps: u64) -> Vec<u64> {
    let last = round_steps(total_steps);
    let interval = (0..19)
        .flat_map(|exponent| [1, 2, 5].map(|digit| digit * 10_u64.pow(exponent)))
        .find(|&interval| interval >= last.div_ceil(MAX_INTERVAL_COUNT))
        .unwrap_or(last);
    let early = [10, 5, 2].map(|divisor| interval / divisor);
    let multiples = (1..last.div_ceil(interval)).map(|index| index * interval);
    let mut counts: Vec<u64> = early.into_iter().chain(multiples).chain([last]).collect();
    counts.dedup();
    counts
}

/// Writes the table and the plot of `curves` into `directory`.
pub(super) fn write_curves(
    curves: &mut [Curve],
    plant: &dyn Simulator,
    episodes: u64,
    directory: &Path,
) -> Result<()> {
    let total_steps = curves.iter().map(|curve| curve.total_steps).max();
    let step_counts = choose_step_counts(total_steps.unwrap_or_default());
    let mut lines = Vec::new();
    for curve in curves {
        let points = (step_counts.iter())
            .filter_map(|&steps| curve.measure_point(plant, steps, episodes).transpose());
        lines.push(points.collect::<Result<Vec<_>>>()?);
    }

    let path = directory.join(CURVES);
    files::write_with(&path, |file| {
        let mut writer = csv::Writer::from_writer(file);
        (lines.iter().flatten())
            .try_for_each(|point| writer.serialize(point))
            .map_err(|cause| Error::content(&path, cause))?;
        writer.flush().map_err(Error::io(&path))
    })?;

    let compute_median = |&steps: &u64| {
        let find_mean = |line: &Vec<CurvePoint>| {
            let point = line.iter().find(|point| point.steps == steps)?;
            Some(point.mean)
        };
        let means = lines.iter().map(find_mean).collect::<Option<_>>()?;
        Some((steps, Statistics::from_values(means)?.median))
    };
    let median: Vec<_> = step_counts.iter().filter_map(compute_median).collect();
    let plotted: Vec<Vec<_>> = (lines.iter())
        .map(|line| line.iter().map(|point| (point.steps, point.mean)).collect())
        .collect();
    files::write(
        &directory.join(PLOT),
        render_learning_curves(&plotted, &median)?,
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_step_count_has_a_snapshot_boundary(mantissa in 0..100_000_u64, exponent in 0..14_u32) {
            let total_steps = mantissa * 10_u64.pow(exponent);
            let counts = choose_step_counts(total_steps);
            prop_assert!(counts.is_sorted_by(|a, b| a < b) && counts.len() <= 23);
            prop_assert!(counts.iter().all(|&steps| round_steps(steps) == steps));
            prop_assert!(counts.last() >= Some(&total_steps));
        }
    }
}
