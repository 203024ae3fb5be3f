//! The episodes that every figure starts from, and the budget for further ones.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use treeforge_policy::blob::Scales;
use treeforge_policy::simplify::Visits;
use treeforge_policy::{Interface, Law, Policy, Result};
use treeforge_rollout::{
    AnyController, Batch, Caveat, Conditions, ConstraintResult, Episode, Evaluation, Evaluator,
    InputStatistics, Job, LocalEvaluator, Outcome, Score, Simulator, collect_input_statistics,
    find_caveats, run_episodes,
};

use super::difference::{Difference, TOLERANCE_FRACTION};
use super::page::{format_count, format_significant};
use super::recording::Recording;
use super::tracking::ControlLoop;
use super::{PlantSetup, Subject};

/// The CPU time in nanoseconds that a report may spend: a fraction of a second on a fast plant, and
/// seconds on a slow one.
const BUDGET_NANOS: Range<f64> = 2.5e8..8e9;
/// A comparison on fewer episodes than this is too imprecise to be shown.
pub(super) const MIN_PAIRED_EPISODES: u64 = 8;
const MAX_PAIRED_EPISODES: u64 = 256;
/// Unless the subject sets their number.
const MAX_NOMINAL_EPISODES: u64 = 1000;

/// A policy's nominal episodes on its plant, and the budget of the analyses.
pub(super) struct AnalysisContext<'a> {
    pub policy: &'a Policy,
    /// The policy's declarations, with each `let` line as a further input.
    pub tree_interface: Interface,
    pub plant: &'a dyn Simulator,
    pub conditions: Conditions,
    /// The `--noise` of `conditions`.
    pub noise_level: f32,
    /// The nominal episodes: one outcome for each seed from 0, on the device's form of the plant.
    pub outcomes: Vec<Outcome>,
    /// Of `outcomes`. Its mean is the only mean return that the page states.
    pub score: Score,
    /// How each constraint held in `outcomes`.
    pub constraints: Vec<ConstraintResult>,
    /// What limits the meaning of `score`.
    pub caveats: Vec<Caveat>,
    /// The first few nominal episodes. Their input rows are those of `tree_interface`.
    pub recording: Recording,
    /// The loops that the subject names.
    pub named_loops: Vec<ControlLoop>,
    /// The plant's signals that those loops read.
    signal_indices: Vec<usize>,
    /// For each node, the decisions in `recording` that passed it.
    pub visits: Vec<u64>,
    /// Of each input and `let` line in `recording`.
    pub recorded_statistics: Vec<InputStatistics>,
    /// The first nominal episodes on the search's form of the plant, on which variants run.
    paired_outcomes: RefCell<Vec<Outcome>>,
    /// Those of a fixed-point blob.
    scales: Option<Scales>,
    input_statistics: OnceCell<Vec<InputStatistics>>,
    budget_nanos: f64,
}

impl<'a> AnalysisContext<'a> {
    pub fn new(subject: &Subject<'a>, setup: &PlantSetup<'a>) -> Result<Self> {
        let (policy, plant) = (subject.policy, setup.plant);
        let steps = subject.budget.unwrap_or(u64::MAX).min(20_000_000);
        let scales = (policy.is_fixed_point()).then(|| Scales::from_policy(policy));
        let mut signal_indices = Vec::new();
        let named_loops = (subject.tracked_signals.iter()).map(|names| {
            ControlLoop::resolve(names, plant.description(), policy, &mut signal_indices)
        });
        let mut context = Self {
            policy,
            tree_interface: policy.tree_interface(),
            plant,
            conditions: setup.conditions.clone(),
            noise_level: setup.noise_level.unwrap_or(0.0).abs(),
            outcomes: subject.outcomes.to_vec(),
            score: Score::default(),
            constraints: Vec::new(),
            caveats: Vec::new(),
            recording: Recording::default(),
            named_loops: named_loops.collect::<Result<_>>()?,
            signal_indices,
            visits: Vec::new(),
            recorded_statistics: Vec::new(),
            paired_outcomes: RefCell::default(),
            scales: scales.transpose()?,
            input_statistics: OnceCell::new(),
            budget_nanos: (plant.description().step_nanos * steps as f64)
                .clamp(BUDGET_NANOS.start, BUDGET_NANOS.end),
        };
        context.extend_outcomes(2)?;
        let affordable_count = context
            .count_scalar_episodes(0.25)
            .min(MAX_NOMINAL_EPISODES);
        context.extend_outcomes(subject.episode_count.unwrap_or(affordable_count))?;
        context.caveats = find_caveats(
            plant,
            policy.controller(),
            0,
            &context.conditions,
            &context.score,
        )?;

        let recorded_count = ((100_000.0 / context.mean_length()) as u64)
            .min(affordable_count / 5)
            .min(context.score.episodes);
        let controller = AnyController::Policy(policy.controller());
        context.recording =
            context.record_with_signals(controller, 0..recorded_count.clamp(1, 100))?;
        let rows: Vec<f32> = context.rows().flatten().copied().collect();
        context.recorded_statistics =
            InputStatistics::from_columns(&rows, context.tree_interface.inputs.len());
        let mut visits = Visits::new(&policy.tree);
        for row in context.rows() {
            context.visit_leaf(&mut visits, row);
        }
        context.visits = visits.counts().to_vec();
        Ok(context)
    }

    fn extend_outcomes(&mut self, episode_count: u64) -> Result<()> {
        let seeds = self.outcomes.len() as u64..episode_count;
        if !seeds.is_empty() {
            let outcomes = run_episodes(self.plant, self.policy, seeds, &self.conditions)?;
            self.outcomes.extend(outcomes);
        }
        let evaluation = Evaluation::from_outcomes(&self.outcomes, 0, &self.conditions);
        (self.score, self.constraints) = (evaluation.score, evaluation.constraints);
        Ok(())
    }

    /// Counts the decision on `inputs` in `visits`, and returns the index of its leaf. For a
    /// fixed-point blob, the inputs are first rounded and saturated as on the device.
    pub fn visit_leaf(&self, visits: &mut Visits<'_>, inputs: &[f32]) -> usize {
        let Some(scales) = &self.scales else {
            return visits.visit(inputs);
        };
        let quantized: Vec<f32> = std::iter::zip(&scales.inputs, inputs)
            .map(|(scale, &value)| scale.dequantize(scale.quantize(value)))
            .chain(inputs.iter().copied().skip(scales.inputs.len()))
            .collect();
        visits.visit(&quantized)
    }

    /// These episodes of `controller`, with the signals of `named_loops`.
    pub fn record_with_signals(
        &self,
        controller: AnyController<'_>,
        seeds: Range<u64>,
    ) -> Result<Recording> {
        Recording::new(
            self.plant,
            controller,
            seeds,
            &self.conditions,
            &self.signal_indices,
        )
    }

    /// The policy's episode `seed`. Its input rows are those of `tree_interface`.
    pub fn record_episode(&self, seed: usize) -> Result<Episode> {
        if let Some(episode) = self.recording.episodes.get(seed) {
            return Ok(episode.clone());
        }
        let (controller, seed) = (AnyController::Policy(self.policy.controller()), seed as u64);
        let mut recording = Recording::new(
            self.plant,
            controller,
            seed..seed + 1,
            &self.conditions,
            &[],
        )?;
        Ok(recording.episodes.remove(0))
    }

    /// What the tree read at every recorded step.
    pub fn rows(&self) -> impl Iterator<Item = &[f32]> + Clone {
        self.recording.episodes.iter().flat_map(Episode::input_rows)
    }

    /// The seeds, worst return first.
    pub fn rank_seeds(&self) -> Vec<usize> {
        let mut seeds: Vec<usize> = (0..self.outcomes.len()).collect();
        seeds.sort_by(|&a, &b| {
            self.outcomes[a]
                .episode_return
                .total_cmp(&self.outcomes[b].episode_return)
        });
        seeds
    }

    /// Whether most episodes reach the step limit, as they do when the task is to hold a state.
    pub fn is_mostly_truncated(&self) -> bool {
        let truncated_count = self
            .outcomes
            .iter()
            .filter(|outcome| !outcome.terminated)
            .count();
        2 * truncated_count > self.outcomes.len()
    }

    /// Each input's statistics under random actions. Its standard deviation is the unit of sensor
    /// noise.
    pub fn get_input_statistics(&self) -> Result<&[InputStatistics]> {
        if self.input_statistics.get().is_none() {
            let _ = self
                .input_statistics
                .set(collect_input_statistics(self.plant)?);
        }
        Ok(self.input_statistics.get().map_or(&[], Vec::as_slice))
    }

    /// The largest loss of return that keeps the score.
    pub fn tolerance(&self) -> f64 {
        TOLERANCE_FRACTION * self.score.mean.abs()
    }

    /// The seconds of a step, if the plant or the policy declares them.
    pub fn period(&self) -> Option<f32> {
        (self.plant.description().interface.period).or(self.policy.interface.period)
    }

    /// `step_count` steps, in seconds if the period is known.
    pub fn format_duration(&self, step_count: f64) -> String {
        match self.period() {
            Some(period) => format!(
                "{} s",
                format_significant(step_count * f64::from(period), 4)
            ),
            None => format_count(step_count as usize, "step"),
        }
    }

    pub fn mean_length(&self) -> f64 {
        self.score.mean_length().max(1.0)
    }

    /// A step without SIMD lanes costs more than the plant declares.
    fn scalar_step_nanos(&self) -> f64 {
        30.0 + 2.0 * self.plant.description().step_nanos
    }

    /// The number of episodes on the device's form of the plant that fit in this `fraction` of the
    /// budget.
    pub fn count_scalar_episodes(&self, fraction: f64) -> u64 {
        (fraction * self.budget_nanos / (self.mean_length() * self.scalar_step_nanos())) as u64
    }

    /// The number of episodes on the search's form of the plant that fit in this `fraction` of the
    /// budget.
    pub fn count_affordable_episodes(&self, fraction: f64) -> u64 {
        // A changed tree may run for longer, and lanes evaluate every node.
        let length = (1.5 * self.mean_length()).min(self.conditions.max_steps.into());
        let step_nanos = match self.policy.is_fixed_point() {
            true => self.scalar_step_nanos(),
            false => {
                let node_count = self.visits.len() + 2 * self.policy.lets.len();
                self.plant.description().step_nanos + 1.0 + 0.1 * node_count as f64
            }
        };
        (fraction * self.budget_nanos / (length * step_nanos)) as u64
    }

    /// The number of episodes for each of `variant_count` variants, unless `fraction` of the budget
    /// allows too few.
    pub fn count_episodes_per_variant(&self, fraction: f64, variant_count: usize) -> Option<u64> {
        self.divide_episodes(self.count_affordable_episodes(fraction), variant_count)
    }

    /// Each of `variant_count` variants' part of `total_count` episodes, unless that is too few.
    pub fn divide_episodes(&self, total_count: u64, variant_count: usize) -> Option<u64> {
        let episode_count = (total_count / variant_count.max(1) as u64)
            .min(self.score.episodes)
            .min(MAX_PAIRED_EPISODES);
        (episode_count >= MIN_PAIRED_EPISODES).then_some(episode_count)
    }

    /// The first `episode_count` nominal episodes, on the search's form of the plant. Pairing
    /// variants with `outcomes` would add the difference between the two forms to the variants' own.
    pub fn get_paired_outcomes(&self, episode_count: u64) -> Result<Vec<Outcome>> {
        let mut nominal = self.paired_outcomes.borrow_mut();
        let seeds = nominal.len() as u64..episode_count;
        if !seeds.is_empty() {
            nominal.extend(self.run_policy(seeds, &self.conditions)?);
        }
        Ok(nominal[..episode_count as usize].to_vec())
    }

    /// The difference that each of `laws` makes instead of the policy's, with the policy's own
    /// outputs. They run on `f32`, so they do not represent a fixed-point blob.
    pub fn compare_laws(
        &self,
        laws: impl IntoIterator<Item = Law>,
        episode_count: u64,
    ) -> Result<Vec<Difference>> {
        let variants = Vec::from_iter(laws.into_iter().map(|law| self.policy.with_law(law)));
        let jobs: Vec<_> = (variants.iter())
            .map(|variant| Job {
                controller: variant.controller(),
                seeds: 0..episode_count,
            })
            .collect();
        let nominal = self.get_paired_outcomes(episode_count)?;
        let outcomes =
            LocalEvaluator(self.plant).evaluate(Batch::new(&jobs, &self.conditions.fast()))?;
        let subtract_nominal = |outcomes: &Vec<_>| Difference::from_outcomes(outcomes, &nominal);
        Ok(outcomes.iter().map(subtract_nominal).collect())
    }

    /// The policy's outcomes under `conditions`, on the search's form of the plant.
    pub fn run_policy(&self, seeds: Range<u64>, conditions: &Conditions) -> Result<Vec<Outcome>> {
        let job = Job {
            controller: self.policy.controller(),
            seeds,
        };
        Ok(LocalEvaluator(self.plant)
            .evaluate(Batch::new(&[job], &conditions.fast()))?
            .concat())
    }
}
