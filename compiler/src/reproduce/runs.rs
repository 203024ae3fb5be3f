//! The searches, each stored in a run directory.

use std::path::Path;

use treeforge_policy::Result;
use treeforge_rollout::Simulator;
use treeforge_search::{Grammar, default};

use super::Options;
use super::experiments::{Experiment, PUBLISHED_RUNS, Published};
use crate::run::{ExistingRunAction, MethodName, Request, Run, Settings, evolve};

/// The runs of one method on one plant.
pub(super) struct Batch {
    /// What the paper says of this method; nothing for the default search.
    pub published: Option<&'static Published>,
    /// The step budget at which each run was stopped, if any.
    pub budget: Option<u64>,
    /// At least one.
    pub runs: Vec<Run>,
}

impl Batch {
    pub fn method(&self) -> &'static str {
        match self.published.map(|published| published.grammar) {
            Some(Grammar::Orthogonal) => "paper, orthogonal",
            Some(_) => "paper, oblique",
            None => "default",
        }
    }

    /// The run with the highest test score, and of those the simplest.
    pub fn best(&self) -> &Run {
        let get_sort_key = |run: &Run| (run.summary.mean, -run.summary.complexity);
        self.runs.iter().fold(&self.runs[0], |best, run| {
            if get_sort_key(run) > get_sort_key(best) {
                run
            } else {
                best
            }
        })
    }

    pub fn scores(&self) -> Vec<f64> {
        self.runs.iter().map(|run| run.summary.mean).collect()
    }

    pub fn complexities(&self) -> Vec<f64> {
        self.runs.iter().map(|run| run.summary.complexity).collect()
    }
}

/// The paper's method with each of its grammars, and then the default search.
pub(super) fn run_batches(
    experiment: &Experiment,
    plant: &dyn Simulator,
    plan: &Options,
    output_directory: &Path,
    report_progress: &dyn Fn(&str),
) -> Result<Vec<Batch>> {
    let quick = &experiment.quick;
    let count = plan
        .runs
        .unwrap_or(if plan.full {
            PUBLISHED_RUNS as u8
        } else {
            quick.runs
        })
        .max(1);
    let batch = |published: Option<&'static Published>| {
        let (method, step_limit) = match (published, quick.default_divisor) {
            (Some(_), _) => (MethodName::Paper, quick.paper_budget),
            (None, 1) => (MethodName::Default, None),
            (None, divisor) => (
                MethodName::Default,
                Some(default::default_budget(plant.description()) / divisor),
            ),
        };
        let mut batch = Batch {
            published,
            budget: step_limit.filter(|_| !plan.full),
            runs: Vec::new(),
        };
        let budget = batch
            .budget
            .map(|steps| format!("-{steps}-steps"))
            .unwrap_or_default();
        let name = format!("{}{budget}", batch.method().replace(", ", "-"));
        for seed in 0..count {
            report_progress(&format!(
                "{}: {}, run {} of {count}",
                experiment.plant,
                batch.method(),
                seed + 1
            ));
            let request = Request {
                settings: Settings {
                    seed: Some(seed.into()),
                    method: Some(method),
                    grammar: published.map(|published| published.grammar),
                    budget: batch.budget,
                    ..Settings::default()
                },
                existing: ExistingRunAction::Resume,
                ..Request::default()
            };
            let run_directory = output_directory
                .join(experiment.plant)
                .join(format!("{name}-seed-{seed}"));
            batch
                .runs
                .push(evolve(plant, &request, &run_directory, |_| {})?);
        }
        Ok(batch)
    };
    experiment
        .published
        .iter()
        .map(Some)
        .chain([None])
        .map(batch)
        .collect()
}
