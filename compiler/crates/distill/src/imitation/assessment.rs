//! The teacher's own episodes, beside those of constant and random actions.

use std::fmt;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Addend, Interface, Leaf, Output, Policy, Result, Sum, Tree};
use treeforge_rollout::{AnyController, Episode, Outcome, Score, record_random_episodes};

use crate::race::{BudgetedPlant, Entry, compute_lead, find_best, has_failed, is_clear};

const MAX_TEACHER_EPISODES: u64 = 500;
const MAX_BASELINE_EPISODES: u64 = 32;
/// A larger fraction of saturated steps suggests inputs of the wrong scale.
const SUSPICIOUS_SATURATION: f64 = 0.9;

/// How a teacher does on its plant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TeacherAssessment {
    /// The teacher's score, on seeds of the search.
    pub score: Score,
    /// The step limit of those episodes, if the budget made it shorter than the task's.
    pub shortened_max_steps: Option<u32>,
    /// How many of them violated a constraint.
    pub violation_count: u64,
    /// The fraction of its outputs that are at a limit, or of its steps with its most frequent action.
    pub saturated_fraction: f64,
    /// The better of the best constant action and random actions.
    pub baseline: Baseline,
    /// The mean return of that.
    pub baseline_mean: f64,
    /// Whether the teacher beats it by more than two standard errors, on the same seeds.
    pub is_better_than_baseline: bool,
}

/// A controller that reads no input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    /// One fixed action.
    Constant,
    /// Random actions, each held for a few steps.
    Random,
}

impl TeacherAssessment {
    /// What to check, if the teacher is no better than the baseline.
    pub fn format_warning(&self) -> Option<String> {
        let baseline = match self.baseline {
            Baseline::Constant => "a constant action",
            Baseline::Random => "random actions",
        };
        let saturation = if self.saturated_fraction > SUSPICIOUS_SATURATION {
            let percent = (100.0 * self.saturated_fraction).floor();
            format!(" {percent}% of its decisions are one action, or at a limit of the output.")
        } else {
            String::new()
        };
        let mean = treeforge_rollout::format_significant(self.baseline_mean, 4);
        (!self.is_better_than_baseline).then(|| {
            format!(
                "the teacher is not clearly better than {baseline} (mean {mean}).{saturation} It gets \
                 the plant's raw observations: if it was trained on normalized, stacked or reordered \
                 ones, or with rescaled actions, apply the same transforms inside it."
            )
        })
    }
}

impl fmt::Display for TeacherAssessment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Teacher: {}", self.score)?;
        if let Some(max_steps) = self.shortened_max_steps {
            write!(f, "; episodes cut off after {max_steps} steps")?;
        }
        if self.violation_count > 0 {
            write!(
                f,
                "; it violated a constraint in {} episodes",
                self.violation_count
            )?;
        }
        Ok(())
    }
}

/// Calls `record` on consecutive ranges of the shared seeds, for about `step_budget` steps, and for
/// at least one episode if the `plant` affords it.
fn record_within_budget(
    plant: &mut BudgetedPlant<'_>,
    step_budget: u64,
    max_episodes: u64,
    record: impl Fn(&BudgetedPlant<'_>, std::ops::Range<u64>) -> Result<Vec<Episode>>,
) -> Result<Vec<Episode>> {
    let (start, mut episodes) = (plant.step_count, Vec::new());
    loop {
        let remaining_steps = step_budget.saturating_sub(plant.step_count - start);
        let count = (remaining_steps / u64::from(plant.conditions.max_steps))
            .max(u64::from(remaining_steps > 0 || episodes.is_empty()))
            .min(max_episodes - episodes.len() as u64)
            .min(plant.count_affordable_episodes());
        if count == 0 {
            return Ok(episodes);
        }
        let first_seed = plant.first_seed + episodes.len() as u64;
        let recorded = record(plant, first_seed..first_seed + count)?;
        plant.count_steps(recorded.iter().map(|episode| &episode.outcome));
        episodes.extend(recorded);
    }
}

pub(super) fn record_demonstrations(
    plant: &mut BudgetedPlant<'_>,
    teacher: AnyController<'_>,
    step_budget: u64,
) -> Result<Vec<Episode>> {
    record_within_budget(plant, step_budget, MAX_TEACHER_EPISODES, |plant, seeds| {
        teacher.record_episodes(plant.simulator, seeds, &plant.conditions)
    })
}

pub(super) fn list_outcomes(episodes: &[Episode]) -> Vec<Outcome> {
    episodes
        .iter()
        .map(|episode| episode.outcome.clone())
        .collect()
}

/// Compares the `demonstrations` with baselines, which take about `step_budget` steps. Also returns
/// whether the teacher's mean is ahead of theirs at all.
pub(super) fn assess_teacher(
    plant: &mut BudgetedPlant<'_>,
    template: &Policy,
    demonstrations: &[Episode],
    task_max_steps: u32,
    step_budget: u64,
) -> Result<(TeacherAssessment, bool)> {
    let outcomes = list_outcomes(demonstrations);
    let max_episodes = MAX_BASELINE_EPISODES.min(outcomes.len() as u64);
    let random = record_within_budget(plant, step_budget / 3, max_episodes, |plant, seeds| {
        record_random_episodes(plant.simulator, seeds, &plant.conditions)
    })?;
    let trees = list_constant_trees(&template.interface).into_iter();
    let mut constants = Vec::from_iter(trees.map(|tree| Entry::new(template.with_tree(tree), 0)));
    plant.race(&mut constants, step_budget / 3, max_episodes)?;
    let best = find_best(constants.iter().enumerate()).unwrap_or_default();
    // A race stops early when its winner is clear, so that one goes on against the teacher.
    let teacher = Entry {
        outcomes: outcomes.clone(),
        ..Entry::new(template.clone(), 0)
    };
    let mut finalists = [constants.swap_remove(best), teacher];
    plant.race(&mut finalists, step_budget / 3, max_episodes)?;

    let baselines = [
        (
            Baseline::Constant,
            std::mem::take(&mut finalists[0].outcomes),
        ),
        (Baseline::Random, list_outcomes(&random)),
    ];
    let [constant, random] = baselines.map(|(baseline, own)| {
        let lead = compute_lead(&outcomes, &own);
        let is_beaten = lead.episodes == 0 || lead.mean > 0.0;
        let is_clearly_beaten = is_beaten && (lead.episodes == 0 || is_clear(&lead));
        (
            is_clearly_beaten,
            is_beaten,
            -Score::from_outcomes(&own).mean,
            baseline,
        )
    });
    let (is_better_than_baseline, is_ahead, cost, baseline) =
        if (random.0, random.1, random.2) < (constant.0, constant.1, constant.2) {
            random
        } else {
            constant
        };
    let max_steps = plant.conditions.max_steps;
    let score = Score::from_outcomes(&outcomes);
    let is_shortened = max_steps < task_max_steps && score.terminated_count < Some(score.episodes);
    let assessment = TeacherAssessment {
        score,
        shortened_max_steps: is_shortened.then_some(max_steps),
        violation_count: outcomes
            .iter()
            .filter(|outcome| has_failed(outcome))
            .count() as u64,
        saturated_fraction: measure_saturation(&template.interface, demonstrations),
        baseline,
        baseline_mean: if cost.is_finite() { -cost } else { f64::MIN },
        is_better_than_baseline,
    };
    Ok((assessment, is_ahead))
}

/// Each action; or all outputs at 0, at their middle, and at each end.
fn list_constant_trees(interface: &Interface) -> Vec<Tree> {
    let outputs = interface.controls.outputs();
    if outputs.is_empty() {
        return (0..interface.controls.names().len())
            .map(Tree::action)
            .collect();
    }
    let mut trees = Vec::new();
    for fraction in [None, Some(0.5), Some(0.0), Some(1.0)] {
        let build_sum = |output: &Output| {
            let value = fraction.map_or(0.0, |fraction| {
                output.range.to_search_range().interpolate(fraction)
            });
            Sum(vec![Addend::Constant(output.clamp_and_round(value))])
        };
        let tree = Tree::Leaf(Leaf::Outputs(outputs.iter().map(build_sum).collect()));
        if !trees.contains(&tree) {
            trees.push(tree);
        }
    }
    trees
}

fn measure_saturation(interface: &Interface, episodes: &[Episode]) -> f64 {
    let outputs = interface.controls.outputs();
    let values = episodes.iter().flat_map(|episode| &episode.actions);
    let saturated_count = if outputs.is_empty() {
        let mut counts = vec![0; interface.controls.names().len()];
        values
            .clone()
            .for_each(|&action| counts[action as usize] += 1);
        counts.into_iter().fold(0, usize::max)
    } else {
        let pairs = values.clone().zip(outputs.iter().cycle());
        pairs
            .filter(|&(&value, output)| value <= output.range.low || value >= output.range.high)
            .count()
    };
    saturated_count as f64 / values.count().max(1) as f64
}
