//! The choice between a Python plant and its trace, and the checks that end a search on the trace.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration};
use treeforge_policy::{Policy, Result};
use treeforge_rollout::gym::{FallbackReason, TracedSimulator};
use treeforge_rollout::{Candidate, PlantBackend, PlantDescription};
use treeforge_search::{Method, SearchProgress, Task, default};

use super::checkpoint::Checkpoint;
use super::directory::{self, CHECKPOINT};
use super::{BackendChoice, Event, Record, Runner};

/// The completed fractions of a search at which its best controller is checked.
const CHECK_FRACTIONS: [f64; 4] = [1.0 / 128.0, 1.0 / 32.0, 1.0 / 8.0, 1.0 / 2.0];
/// The most controllers of the final front that are checked, besides the winner.
const MAX_CHECKED_FRONT_SIZE: usize = 4;

impl Runner<'_> {
    /// Searches on the plant's trace if it has one that passes every check, and otherwise on the
    /// plant itself. `record` says which, so a resumed run does not repeat a failed attempt.
    pub(super) fn search_any_backend<M: Method>(
        &self,
        record: &mut Record,
        start: impl Fn(&Task<'_>) -> Result<M>,
        template: &Policy,
        mut on_event: impl FnMut(Event<'_>),
    ) -> Result<(Checkpoint<M>, SearchProgress)> {
        let (started, plant) = (Instant::now(), self.task.simulator);
        let may_trace = if self.is_resumed {
            record.plant_backend == Some(PlantBackend::Equations)
        } else {
            record.settings.plant_backend != Some(BackendChoice::Python)
        };
        let trace = || plant.trace(&self.task.interface, &self.task.conditions);
        let mut trace = may_trace.then(trace).flatten();
        let mut has_saved_record = self.is_resumed;
        loop {
            let mut saved_state = None;
            if let Some(Err(FallbackReason(reason))) = &trace {
                let budget_note = describe_budget(plant.description(), record);
                on_event(Event::Fallback(&format!("{reason}{budget_note}")));
                record.fallback_reason = Some(reason.clone());
                if self.is_resumed {
                    self.directory.back_up_best()?;
                }
            } else if self.is_resumed {
                saved_state = self.load_checkpoint(&mut on_event)?;
            }
            let traced = trace.and_then(Result::ok);
            let task = Task {
                simulator: traced.as_ref().map_or(plant, |traced| traced),
                budget: record.fallback_budget.or(self.task.budget),
                ..self.task.clone()
            };
            record.plant_backend = Some(task.simulator.description().backend);
            let mut state = match saved_state {
                Some(state) => state,
                None => {
                    let search = start(&task)?;
                    // Only now, so that settings which the search rejects cost no earlier run.
                    if !has_saved_record {
                        self.directory.clear()?;
                    }
                    directory::remove(&self.directory.file(CHECKPOINT))?;
                    record.save(&self.directory.path)?;
                    has_saved_record = true;
                    Checkpoint {
                        search,
                        seconds: 0.0,
                        highest_score: None,
                        progress: Vec::new(),
                    }
                }
            };
            let target = (&task, traced.as_ref());
            match self.search(target, &mut state, started, template, &mut on_event)? {
                Ok(progress) => return Ok((state, progress)),
                Err(reason) => {
                    record.fallback_budget = reduce_budget(&task, plant.description());
                    trace = Some(Err(reason));
                }
            }
        }
    }
}

/// A budget for the real `plant`, if that of `traced_task` would take much longer on it. It takes as
/// long as the search on the trace would have, or else as long as a default search.
fn reduce_budget(traced_task: &Task<'_>, plant: &PlantDescription) -> Option<u64> {
    let requested = traced_task.budget?;
    let cost_ratio = traced_task.simulator.description().step_nanos / plant.step_nanos;
    let budget = default::default_budget(plant).max((requested as f64 * cost_ratio) as u64);
    (budget < requested).then_some(budget)
}

/// A line on what becomes of an explicit budget in Python, or nothing if it is no larger than the default.
fn describe_budget(plant: &PlantDescription, record: &Record) -> String {
    let requested = record.settings.budget.unwrap_or(0);
    if requested <= default::default_budget(plant) {
        return String::new();
    }
    let seconds = requested as f64 * plant.step_nanos / 1e9;
    let cost = format!(
        "\nIn Python, the budget of {} steps takes about {} of CPU time",
        HumanCount(requested),
        HumanDuration(Duration::from_secs(seconds.min(1e12) as u64))
    );
    match record.fallback_budget {
        Some(budget) => format!(
            "{cost}, so it is reduced to {}. A run that starts on the Python back end keeps it.",
            HumanCount(budget)
        ),
        None => format!("{cost}."),
    }
}

/// `task` with a budget that its own plant can afford, if the search ran on a trace. The budget
/// sizes the final scoring.
pub(super) fn limit_to_real_cost<'a>(task: &Task<'a>, record: &Record) -> Task<'a> {
    let description = task.simulator.description();
    let is_traced = record.plant_backend != Some(description.backend);
    let max_budget = default::default_budget(description);
    Task {
        budget: (record.fallback_budget.or(task.budget)).map(|budget| {
            if is_traced {
                budget.min(max_budget)
            } else {
                budget
            }
        }),
        ..task.clone()
    }
}

/// Checks the trace after a search has advanced from the fraction `previous_fraction` to `progress`.
///
/// What is checked depends on the search's state alone, so a resumed run makes the same checks.
pub(super) fn check_trace(
    traced: &TracedSimulator<'_>,
    template: &Policy,
    previous_fraction: f64,
    progress: &SearchProgress,
    is_finished: bool,
) -> Result<(), FallbackReason> {
    traced.check_traps()?;
    let count_rounds = |fraction| CHECK_FRACTIONS.partition_point(|&start| start <= fraction);
    let check = |candidates: Vec<&Candidate>, round: usize| {
        let policies: Vec<_> = (candidates.iter())
            .map(|candidate| template.with_law(candidate.law.clone()))
            .collect();
        let lengths = candidates
            .iter()
            .map(|candidate| candidate.score.mean_length());
        let controllers: Vec<_> = policies
            .iter()
            .map(Policy::controller)
            .zip(lengths)
            .collect();
        traced.check_controllers(&controllers, round as u64)
    };
    let best = progress.best.iter().collect();
    if is_finished {
        check(best, CHECK_FRACTIONS.len() + 1)?;
        let others = (progress.front.iter().rev())
            .filter(|&candidate| Some(candidate) != progress.best.as_ref());
        check(
            others.take(MAX_CHECKED_FRONT_SIZE).collect(),
            CHECK_FRACTIONS.len() + 2,
        )
    } else if count_rounds(progress.completed_fraction) > count_rounds(previous_fraction) {
        check(best, count_rounds(progress.completed_fraction))
    } else {
        Ok(())
    }
}
