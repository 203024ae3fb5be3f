//! Custode and Iacca's method: grammatical evolution of the conditions, and Q-learning in the leaves.
//!
//! ```
//! use treeforge_rollout::Plants;
//! use treeforge_search::paper::{Search, Settings};
//! use treeforge_search::{Method, Task};
//!
//! let plant = Plants::built_in().open("CartPole-v1")?;
//! let task = Task::new(&*plant);
//! let settings = Settings { generations: Some(3), ..Settings::default() };
//! let mut search = Search::new(&task, &settings)?;
//! while !search.is_finished() {
//!     search.advance(&task)?;
//! }
//! assert_eq!(search.mean_fitness().len(), 4);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod breeding;
mod genotype;
mod learner;
mod router;
mod settings;
mod tables;
#[cfg(test)]
mod tests;
mod training;

use serde::{Deserialize, Serialize};

use breeding::{Individual, breed};
use learner::Learner;
use settings::Parameters;
pub use settings::{Grid, Scale, Settings};

use treeforge_policy::simplify::{self, Visits};
use treeforge_policy::{Controls, Error, Hint, Policy, Result};
use treeforge_rollout::{FIRST_PRUNING_SEED, count_visits};

use super::{Candidate, Grammar, Method, SearchProgress, Task};

/// The nanoseconds of one core that a call of `advance` aims at.
const ADVANCE_NANOS: f64 = 2e9;
/// Roughly the nanoseconds that learning adds to a step.
const LEARNING_NANOS: f64 = 25.0;

/// A run of the paper's method.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    parameters: Parameters,
    population: Vec<Individual>,
    /// The generation under evaluation.
    children: Vec<Individual>,
    /// The children in training, each with its index in `children`.
    learners: Vec<(usize, Learner)>,
    /// The first individual to reach the highest fitness, with its generation and index.
    best: Option<(Candidate, (usize, usize))>,
    mean_fitness: Vec<f64>,
    steps: u64,
    budget: u64,
    is_finished: bool,
}

impl Search {
    /// A run that has run no training episode yet.
    pub fn new(task: &Task<'_>, settings: &Settings) -> Result<Self> {
        check_task_support(task)?;
        let mut search = Self {
            parameters: Parameters::new(task, settings)?,
            population: Vec::new(),
            children: Vec::new(),
            learners: Vec::new(),
            best: None,
            mean_fitness: Vec::new(),
            steps: 0,
            budget: task.budget.unwrap_or(u64::MAX),
            is_finished: false,
        };
        search.begin_generation();
        Ok(search)
    }

    /// The population's mean fitness after each generation so far, the random one first.
    pub fn mean_fitness(&self) -> &[f64] {
        &self.mean_fitness
    }

    fn begin_generation(&mut self) {
        self.children = breed(&self.population, self.mean_fitness.len(), &self.parameters);
        let children = self.children.iter_mut().enumerate();
        for (index, child) in children.filter(|(_, child)| child.fitness.is_none()) {
            match Learner::new(&child.codons, &self.parameters) {
                Some(learner) => self.learners.push((index, learner)),
                None => child.fitness = Some(self.parameters.invalid_fitness),
            }
        }
    }

    /// Trains for about `steps` steps. On a slow plant or a small budget only the first few
    /// learners run, so that some of them finish.
    fn train(&mut self, steps: u64, task: &Task<'_>) -> Result<()> {
        let typical_steps =
            self.parameters.episodes.min(10) as u64 * u64::from(task.conditions.max_steps);
        let count = ((steps / typical_steps.max(1)).max(4) as usize).min(self.learners.len());
        let learners = self.learners[..count]
            .iter_mut()
            .map(|(_, learner)| learner);
        let step_limit = steps / count.max(1) as u64;
        self.steps += training::train(learners.collect(), step_limit, &self.parameters, task)?;

        for (index, learner) in self
            .learners
            .extract_if(.., |(_, learner)| learner.is_trained())
        {
            let score = learner.score(&self.parameters);
            self.children[index].fitness = Some(score.mean);
            let birth = (self.mean_fitness.len(), index);
            let improves_on = |(incumbent, incumbent_birth): &(Candidate, _)| {
                (score.mean, *incumbent_birth) > (incumbent.score.mean, birth)
            };
            if self.best.as_ref().is_none_or(improves_on) {
                let tree =
                    learner.build_greedy_tree(&self.children[index].codons, &self.parameters);
                self.best = tree.map(|tree| {
                    (
                        Candidate {
                            law: tree.into(),
                            score,
                        },
                        birth,
                    )
                });
            }
        }
        Ok(())
    }

    /// A child competes with the individual at the same index, which is seldom its parent.
    fn end_generation(&mut self) {
        let children = std::mem::take(&mut self.children);
        if self.population.is_empty() {
            self.population = children;
        } else {
            for (incumbent, child) in self.population.iter_mut().zip(children) {
                if child.fitness > incumbent.fitness {
                    *incumbent = child;
                }
            }
        }
        let fitnesses = self
            .population
            .iter()
            .filter_map(|individual| individual.fitness);
        self.mean_fitness
            .push(fitnesses.sum::<f64>() / self.population.len() as f64);
    }

    /// Simplifies the best tree, which keeps its fitness as its score.
    fn finish(&mut self, task: &Task<'_>) -> Result<()> {
        let Some((best_candidate, _)) = &mut self.best else {
            return Err(Error::Invalid(
                "no genotype decoded to a valid tree; raise `paper.genotype_length`, `paper.population` or `max_splits`".into(),
            ).with_hint(Hint::RaiseMaxSplits));
        };
        let mut visits = Visits::new(&best_candidate.law.tree);
        let episodes = u64::from(self.parameters.pruning_episodes);
        let seeds = FIRST_PRUNING_SEED..FIRST_PRUNING_SEED + episodes;
        count_visits(
            &mut visits,
            task.simulator,
            task.controller(&best_candidate.law),
            seeds,
            &task.conditions,
        )?;
        self.steps += visits.counts()[0];
        let pruned = Policy::new(None, task.interface.clone(), visits.pruned());
        best_candidate.law.tree = simplify::exact(&pruned).tree;
        self.is_finished = true;
        Ok(())
    }

    fn is_exhausted(&self) -> bool {
        self.mean_fitness.len() > self.parameters.generations
            || self.steps >= self.budget && self.best.is_some()
    }
}

impl Method for Search {
    fn advance(&mut self, task: &Task<'_>) -> Result<()> {
        // The bound on rounds ends a sequence of generations that run almost no steps.
        const MAX_ROUNDS: usize = 100;
        let step_nanos = task.simulator.description().step_nanos + LEARNING_NANOS;
        let advance_steps = (ADVANCE_NANOS / step_nanos) as u64;
        let first_step = self.steps;
        for _ in 0..MAX_ROUNDS {
            if self.is_exhausted() {
                return if self.is_finished {
                    Ok(())
                } else {
                    self.finish(task)
                };
            }
            self.train(
                advance_steps.min(self.budget.saturating_sub(self.steps)),
                task,
            )?;
            if self.learners.is_empty() {
                self.end_generation();
                self.begin_generation();
            }
            if self.steps - first_step >= advance_steps / 2 {
                break;
            }
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn progress(&self) -> SearchProgress {
        let best = self.best.as_ref().map(|(incumbent, _)| incumbent.clone());
        let evaluated = 1.0 - self.learners.len() as f64 / self.parameters.population as f64;
        let generations = self.mean_fitness.len() as f64 + evaluated;
        let completed_fraction = (generations / (self.parameters.generations + 1) as f64)
            .max(self.steps as f64 / self.budget.max(1) as f64);
        SearchProgress {
            front: best.iter().cloned().collect(),
            best,
            steps: self.steps,
            completed_fraction: completed_fraction.min(1.0),
        }
    }
}

fn check_task_support(task: &Task<'_>) -> Result<()> {
    let description = task.simulator.description();
    let reason = if !matches!(description.interface.controls, Controls::Actions(_)) {
        format!("needs discrete actions, which {} lacks", description.name)
    } else if task.grammar == Some(Grammar::Mixed) {
        "has an orthogonal and an oblique grammar, but no mixed one".into()
    } else if task.start.is_some() || !task.initial_laws.is_empty() {
        "starts from random genotypes, and cannot start from a given tree".into()
    } else if task.max_terms.is_some() {
        "has no limit on the terms of a condition".into()
    } else if task.max_splits == Some(0) {
        "grows at least one split, which a `max_splits` of 0 forbids".into()
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!(
        "the paper's method {reason}; use the default method"
    )))
}
