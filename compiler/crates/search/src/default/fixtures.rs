//! What the unit tests of the search share.

use std::sync::Arc;

use treeforge_policy::{Interface, Law, Policy};
use treeforge_rollout::Plants;

use super::evaluator::BudgetedEvaluator;
use super::parameters::{BudgetAllocation, Parameters};
use super::rng::{Rng, create_rng};
use super::sample::Sample;
use super::{Context, Search};
use crate::Task;

pub const MOUNTAIN_CAR: &str = "inputs x, v actions left, coast, right";

pub fn parse_law(declarations: &str, law: &str) -> Law {
    format!("{declarations} {law}")
        .parse::<Policy>()
        .unwrap()
        .to_law()
}

/// A sample of these `rows`, with no floor on any deviation.
pub fn create_sample(rows: impl Iterator<Item = Vec<f32>>, interface: &Interface) -> Sample {
    let rows: Vec<Vec<f32>> = rows.collect();
    let rows: Vec<&[f32]> = rows.iter().map(Vec::as_slice).collect();
    Sample::from_survey(&rows, interface, 0.0, &mut create_rng(0, 0))
}

/// Runs `test` with a search of the built-in `plant`, sized for 50,000 episodes.
pub fn with_context(plant: &str, budget: u64, test: impl FnOnce(&mut Context<'_>, &mut Rng)) {
    let plant = Plants::built_in().open(plant).unwrap();
    let (task, parameters) = (Task::new(&*plant), Parameters::default());
    let survey = Arc::clone(&Search::new(&task).unwrap().survey);
    let mut context = Context {
        evaluator: BudgetedEvaluator {
            task: &task,
            conditions: task.conditions.fast(),
            constraints: super::ConstraintPenalty::default(),
            probes: super::Probes::default(),
            step_limit: budget,
            step_count: 0.into(),
        },
        allocation: BudgetAllocation::new(50_000.0, &parameters),
        parameters: &parameters,
        budget,
        survey: &survey,
        survival_bonus: 0.0,
    };
    test(&mut context, &mut create_rng(1, 0));
}
