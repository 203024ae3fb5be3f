//! The default search: structure by mutation, constants by CMA-ES, every choice by one race.
//!
//! `state` runs the phases in order: `opening`, `exploration`, `fine_tuning`, `pruning`,
//! `fine_tuning` again, and `selection`. They keep the best law of each size in the `archive`. `lines`
//! adds state, `skeleton` confines every edit to a sketch, and `stress` and `probes` look for rare
//! failures. The search reads only what any plant declares or reveals.

mod archive;
mod authority;
mod basis;
mod cma;
mod constraints;
mod context;
mod edit;
mod evaluator;
mod exploration;
mod fine_tuning;
#[cfg(test)]
mod fixtures;
mod guards;
mod lines;
mod mutation;
mod opening;
mod origin;
mod parameters;
mod penalty;
mod probes;
mod pruning;
mod race;
mod rng;
mod rounding;
mod sample;
mod saturation;
mod scalar;
mod selection;
mod shield;
mod skeleton;
mod state;
mod stress;
mod survival;
mod tracking;
mod tuner;

use std::sync::Arc;

use rand::RngExt;
use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, MAX_INPUTS, Result, Sketch, Tree};
use treeforge_rollout::{Candidate, Conditions, Episode, run_random_episodes_within_budget};

pub use lines::Feature;
pub use mutation::Mutation;
pub use parameters::{Parameters, default_budget};

use self::constraints::ConstraintPenalty;
use self::context::Context;
use self::evaluator::BudgetedEvaluator;
use self::parameters::BudgetAllocation;
use self::probes::Probes;
use self::rng::create_rng;
use self::sample::Sample;
use self::state::SearchState;
use crate::{Grammar, Method, SEARCH_SEEDS, SearchProgress, Task};

/// The search shortens its step limit until the budget holds this many episodes.
const MIN_EPISODES: u64 = 50;

/// A default search, between two of its steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    parameters: Parameters,
    budget: u64,
    step_count: u64,
    advance_count: u64,
    survey: Arc<Sample>,
    survival_bonus: f64,
    allocation: BudgetAllocation,
    /// The step limit of the search's episodes.
    max_steps: u32,
    constraints: ConstraintPenalty,
    probes: Probes,
    /// The task's, for the laws in [`Method::progress`].
    action_substitutes: Vec<Tree>,
    state: SearchState,
}

impl Search {
    /// Surveys the plant with random actions.
    pub fn new(task: &Task<'_>) -> Result<Self> {
        Self::with_parameters(task, Parameters::default())
    }

    /// The same, with other `parameters`.
    pub fn with_parameters(task: &Task<'_>, parameters: Parameters) -> Result<Self> {
        check_start(task)?;
        let rng = &mut create_rng(task.seed, 0);
        // Constants alone are found in a fraction of the steps that a structure takes.
        let divisor = if skeleton::Skeleton(task.sketch()).is_open() {
            1
        } else {
            8
        };
        let budget =
            (task.budget).unwrap_or_else(|| default_budget(task.simulator.description()) / divisor);
        // An episode starts only if its step limit fits, so a distant limit would block every one.
        let max_steps = u64::from(task.conditions.max_steps)
            .min(budget / MIN_EPISODES)
            .max(1) as u32;
        let episodes = match u64::from(max_steps).min(budget / 8) {
            0 => Vec::new(),
            length => run_random_episodes_within_budget(task.simulator, length as u32, budget)?,
        };
        let rows: Vec<&[f32]> = episodes.iter().flat_map(Episode::input_rows).collect();
        let mean_length = rows.len() as f64 / episodes.len().max(1) as f64;
        Ok(Self {
            survey: Arc::new(
                Sample::from_survey(&rows, &task.interface, parameters.node_floor, rng)
                    .with_trajectories(&episodes),
            ),
            constraints: ConstraintPenalty::new(task.conditions.constraints.len(), &episodes),
            probes: Probes::new(&episodes),
            survival_bonus: survival::estimate_survival_bonus(&episodes),
            action_substitutes: task.action_substitutes.clone(),
            allocation: BudgetAllocation::new(
                BudgetAllocation::estimate_episodes(budget, mean_length, max_steps),
                &parameters,
            ),
            parameters,
            budget,
            step_count: rows.len() as u64,
            advance_count: 0,
            max_steps,
            state: SearchState::new(SEARCH_SEEDS.start + rng.random_range(0..1 << 28)),
        })
    }
}

/// Rejects a starting tree that the task's own limits rule out.
fn check_start(task: &Task<'_>) -> Result<()> {
    // A generation of CMA-ES takes time in the cube of the constants that it tunes.
    const MAX_CONSTANTS: usize = 1000;
    let Some(Sketch { policy, holes, .. }) = &task.start else {
        return Ok(());
    };
    let (tree, skeleton) = (&policy.tree, skeleton::Skeleton(task.sketch()));
    let expressions = skeleton.list_free_expressions(tree);
    let term_count = skeleton.count_max_terms(tree);
    let fault = if expressions
        .iter()
        .flat_map(|(_, expression)| expression.constants())
        .count()
        + holes.len()
        > MAX_CONSTANTS
    {
        format!("more than the limit of {MAX_CONSTANTS} constants; simplify or distill it first")
    } else if term_count + 1 >= MAX_INPUTS {
        format!("a sum that is too near the limit of {MAX_INPUTS} terms to be extended")
    } else if let Some(limit) = task.max_splits.filter(|&limit| tree.split_count() > limit) {
        format!(
            "more splits ({}) than the {limit} allowed",
            tree.split_count()
        )
    } else if let Some(limit) = task.max_terms.filter(|&limit| term_count > limit) {
        format!("a sum of more terms ({term_count}) than the {limit} allowed")
    } else if task.grammar == Some(Grammar::Orthogonal)
        && tree.conditions().any(|condition| condition.terms.len() > 1)
    {
        "a condition on several inputs, which the orthogonal grammar rules out".into()
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!(
        "the tree to start from has {fault}"
    )))
}

impl Method for Search {
    fn advance(&mut self, task: &Task<'_>) -> Result<()> {
        let mut context = Context {
            evaluator: BudgetedEvaluator {
                task,
                conditions: Conditions {
                    max_steps: self.max_steps,
                    ..task.conditions.fast()
                },
                constraints: self.constraints.clone(),
                probes: self.probes.clone(),
                step_limit: self.budget,
                step_count: self.step_count.into(),
            },
            parameters: &self.parameters,
            allocation: self.allocation,
            budget: self.budget,
            survey: &self.survey,
            survival_bonus: self.survival_bonus,
        };
        self.advance_count += 1;
        let rng = &mut create_rng(task.seed, self.advance_count);
        // Inside the pool, the many small batches do not each have to wake a thread and wait for it.
        rayon::scope(|_| self.state.advance(&mut context, rng))?;
        self.allocation = context.allocation;
        (self.max_steps, self.step_count) = (
            context.evaluator.conditions.max_steps,
            context.evaluator.spent_steps(),
        );
        (self.constraints, self.probes) = (context.evaluator.constraints, context.evaluator.probes);
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.state.is_finished()
    }

    fn progress(&self) -> SearchProgress {
        let apply_shield = |Candidate { law, score }: &Candidate| Candidate {
            law: shield::apply_shield(law, &self.action_substitutes).unwrap_or_else(|| law.clone()),
            score: *score,
        };
        let standings: Vec<_> = self.state.standings.iter().map(apply_shield).collect();
        let best = standings.first().cloned();
        SearchProgress {
            front: crate::compute_front(standings, best.as_ref()),
            best,
            steps: self.step_count,
            completed_fraction: if self.is_finished() {
                1.0
            } else {
                (self.step_count as f64 / self.budget as f64).min(0.99)
            },
        }
    }
}
