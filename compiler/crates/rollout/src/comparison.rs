//! Several controllers on the same seeds.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use serde::Serialize;
use treeforge_policy::{Controls, Result};

use super::any_controller::{AnyController, Observer};
use super::diagnosis::list_caveats;
use super::evaluation::split_seeds;
use super::score::check_returns;
use super::{Caveat, Conditions, Evaluation, Outcome, Score, Simulator};

/// How one of the compared controllers did.
#[derive(Clone, Debug, PartialEq)]
pub struct ComparisonResult {
    /// Its score and constraints, as [`evaluate_controller`](crate::evaluate_controller) gives them.
    pub evaluation: Evaluation,
    /// What limits the meaning of the score.
    pub caveats: Vec<Caveat>,
    /// Its returns less the first controller's; `None` for the first.
    pub difference: Option<PairedDifference>,
    /// One for each output, or one for the action.
    pub activity: Vec<Activity>,
}

/// Statistics of the differences between two controllers' returns, seed by seed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PairedDifference {
    /// The mean difference.
    pub mean: f64,
    /// Its standard error.
    pub standard_error: f64,
    /// The number of positive differences.
    pub higher_count: u64,
    /// The number of negative differences.
    pub lower_count: u64,
}

/// How much a controller moves one actuator.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Activity {
    /// The output's name, or `action`.
    pub name: String,
    /// The mean absolute change between consecutive steps. A change of action counts as 1.
    pub mean_change: f64,
    /// The fraction of steps at an end of the plant's range; `None` for actions.
    pub saturated_fraction: Option<f64>,
}

/// Runs each of the `controllers` once on each seed. The first is the reference.
pub fn compare_controllers(
    simulator: &dyn Simulator,
    controllers: &[AnyController<'_>],
    seeds: Range<u64>,
    conditions: &Conditions,
) -> Result<Vec<ComparisonResult>> {
    compare_controllers_with(simulator, controllers, seeds, conditions, |_, _| {})
}

/// As [`compare_controllers`]. `on_outcomes` receives a controller's index and its next outcomes,
/// in the order of the seeds.
pub fn compare_controllers_with(
    simulator: &dyn Simulator,
    controllers: &[AnyController<'_>],
    seeds: Range<u64>,
    conditions: &Conditions,
    mut on_outcomes: impl FnMut(usize, &[Outcome]),
) -> Result<Vec<ComparisonResult>> {
    let controls = &simulator.description().interface.controls;
    let empty_totals = Totals {
        evaluation: Evaluation::from_outcomes(&[], seeds.start, conditions),
        differences: Score::default(),
        higher_count: 0,
        lower_count: 0,
        activity_sums: vec![ActivitySums::default(); controls.width()],
        have_same_inputs: true,
    };
    let empty_measurement = Measurement {
        controls,
        previous_action: Vec::new(),
        activity_sums: empty_totals.activity_sums.clone(),
        input_hasher: DefaultHasher::new(),
    };
    let mut all_totals = vec![empty_totals; controllers.len()];
    for seeds in split_seeds(seeds) {
        let mut reference_returns = None;
        for (index, (&controller, totals)) in controllers.iter().zip(&mut all_totals).enumerate() {
            let (outcomes, measurements): (Vec<_>, Vec<_>) = controller
                .observe_episodes(simulator, &empty_measurement, seeds.clone(), conditions)?
                .into_iter()
                .map(|episode| (episode.outcome, episode.observer))
                .unzip();
            check_returns(simulator, &outcomes, seeds.clone())?;
            on_outcomes(index, &outcomes);
            let returns = outcomes.iter().map(|outcome| outcome.episode_return);
            let reference =
                reference_returns.get_or_insert_with(|| Vec::from_iter(returns.clone()));
            totals.add_differences(
                returns
                    .zip(reference.iter())
                    .map(|(own, other)| own - other),
            );
            totals.evaluation.add_outcomes(&outcomes, seeds.start);
            totals.add_measurements(&measurements);
        }
    }
    (all_totals.into_iter().enumerate())
        .map(|(index, totals)| totals.into_result(controls, index == 0))
        .collect()
}

#[derive(Clone, Copy, Default)]
struct ActivitySums {
    change: f64,
    saturated_count: u64,
}

/// What is measured in an episode, apart from its outcome.
#[derive(Clone)]
struct Measurement<'a> {
    controls: &'a Controls,
    /// Empty before the first step.
    previous_action: Vec<f32>,
    activity_sums: Vec<ActivitySums>,
    input_hasher: DefaultHasher,
}

/// The sums over the episodes of one controller.
#[derive(Clone)]
struct Totals {
    evaluation: Evaluation,
    differences: Score,
    higher_count: u64,
    lower_count: u64,
    activity_sums: Vec<ActivitySums>,
    have_same_inputs: bool,
}

impl Totals {
    fn add_differences(&mut self, differences: impl ExactSizeIterator<Item = f64> + Clone) {
        for difference in differences.clone() {
            self.higher_count += u64::from(difference > 0.0);
            self.lower_count += u64::from(difference < 0.0);
        }
        self.differences = self.differences.merged(Score::from_returns(differences, 0));
    }

    fn add_measurements(&mut self, measurements: &[Measurement<'_>]) {
        for measurement in measurements {
            for (total, sums) in self
                .activity_sums
                .iter_mut()
                .zip(&measurement.activity_sums)
            {
                total.change += sums.change;
                total.saturated_count += sums.saturated_count;
            }
            self.have_same_inputs &=
                measurement.input_hasher.finish() == measurements[0].input_hasher.finish();
        }
    }

    fn into_result(self, controls: &Controls, is_reference: bool) -> Result<ComparisonResult> {
        let score = self.evaluation.score;
        let build_activity = |(index, sums): (usize, &ActivitySums)| {
            let output = controls.outputs().get(index);
            Activity {
                name: output.map_or("action", |output| &output.name).to_owned(),
                mean_change: sums.change / (score.steps - score.episodes).max(1) as f64,
                saturated_fraction: output
                    .map(|_| sums.saturated_count as f64 / score.steps.max(1) as f64),
            }
        };
        Ok(ComparisonResult {
            caveats: list_caveats(&score, || Ok(self.have_same_inputs))?,
            difference: (!is_reference).then_some(PairedDifference {
                mean: self.differences.mean,
                standard_error: self.differences.standard_error(),
                higher_count: self.higher_count,
                lower_count: self.lower_count,
            }),
            activity: self
                .activity_sums
                .iter()
                .enumerate()
                .map(build_activity)
                .collect(),
            evaluation: self.evaluation,
        })
    }
}

impl Observer for Measurement<'_> {
    fn observe_step(&mut self, inputs: &[f32], _: f64, action: &[f32]) {
        for input in inputs {
            self.input_hasher.write_u32(input.to_bits());
        }
        for (index, (sums, &value)) in self.activity_sums.iter_mut().zip(action).enumerate() {
            let previous = self.previous_action.get(index).copied().unwrap_or(value);
            let change = (f64::from(value) - f64::from(previous)).abs();
            match self.controls.outputs().get(index) {
                Some(output) => {
                    sums.change += change;
                    sums.saturated_count +=
                        u64::from(value <= output.range.low || value >= output.range.high);
                }
                None => sums.change += change.min(1.0),
            }
        }
        action.clone_into(&mut self.previous_action);
    }
}
