//! The imitation of a teacher that precedes a search, and its record.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use treeforge_distill::imitation::{ImitationEvent, ImitationTask, TeacherAssessment, imitate};
use treeforge_policy::{Error, Policy, Result, Tree};
use treeforge_rollout::gym::{self, PythonController, is_python_controller_name};
use treeforge_rollout::{AnyController, Candidate, Score, Simulator};
use treeforge_search::{Grammar, SEARCH_SEEDS, Task, default};

use super::directory::RECORD;
use super::{Event, MethodName, Settings};

/// The fraction of the budget that imitation aims to spend.
const BUDGET_FRACTION: f64 = 0.4;
/// More steps than these episodes, or this time, whichever is more, no longer improve a student.
const SUFFICIENT_EPISODES: f64 = 10_000.0;
const SUFFICIENT_NANOS: f64 = 3e10;
const DEFAULT_TEACHER_STEPS: u64 = 200_000;
const DEFAULT_MAX_SPLITS: usize = 7;
/// Imitation takes one of this many blocks of 2²⁴ seeds, which end where [`SEARCH_SEEDS`] do.
const SEED_BLOCK_COUNT: u64 = 16;

/// A controller for a search to imitate.
#[derive(Clone)]
pub struct Teacher {
    name: String,
    controller: Arc<TeacherController>,
}

// It exists once, behind an `Arc`.
#[allow(clippy::large_enum_variant)]
enum TeacherController {
    Policy(Policy),
    Python(PythonController),
}

impl Teacher {
    /// Reads the policy file `name`, or opens `py:MODULE:NAME` or `py:FILE.py:NAME`, which runs that
    /// code with these `options`.
    pub fn open(name: &str, plant: &dyn Simulator, options: &gym::Options) -> Result<Self> {
        let controller = if is_python_controller_name(name) {
            TeacherController::Python(PythonController::open(name, plant, options)?)
        } else {
            let policy = Policy::load(name)?;
            (plant.description().check_policy(&policy))
                .map_err(|cause| Error::content(name.as_ref(), cause))?;
            TeacherController::Policy(policy)
        };
        Ok(Self {
            name: name.to_owned(),
            controller: Arc::new(controller),
        })
    }

    /// The name that opened it.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Teacher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Teacher").field(&self.name).finish()
    }
}

/// What a run keeps of its teacher. With the students in it, resuming needs no teacher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TeacherRecord {
    /// The name that opened the teacher. Nothing opens it again.
    pub name: String,
    /// How the teacher does.
    #[serde(flatten)]
    pub assessment: TeacherAssessment,
    /// The steps of the plant that imitation ran. They count in the run's budget and steps.
    pub steps: u64,
    /// The decisions that were requested from the teacher.
    pub teacher_steps: u64,
    /// The wall time of imitation.
    pub seconds: f64,
    /// The students that the search starts with, simplest first.
    pub students: Vec<Student>,
}

/// A policy that imitates the teacher.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Student {
    /// Its text.
    pub policy: String,
    /// Its score during imitation.
    pub score: Score,
}

impl TeacherRecord {
    /// Trains students of `teacher` within the limits of `task`.
    pub(super) fn from_imitation(
        teacher: &Teacher,
        task: &Task<'_>,
        settings: &Settings,
        on_event: &mut impl FnMut(Event<'_>),
    ) -> Result<Self> {
        if settings.method == Some(MethodName::Paper) || task.sketch().is_some() {
            return Err(Error::Invalid(
                "a teacher's students have their own structure, so neither the paper's method nor a \
                 sketch can start from them"
                    .into(),
            ));
        }
        let started = Instant::now();
        let description = task.simulator.description();
        let default_budget = default::default_budget(description);
        let sufficient_steps = (SUFFICIENT_EPISODES * f64::from(task.conditions.max_steps))
            .max(SUFFICIENT_NANOS / description.step_nanos);
        let budget = task.budget.unwrap_or(default_budget);
        let template = Policy::new(
            Some(description.name.clone()),
            task.interface.clone(),
            Tree::action(0),
        );
        let (controller, teacher_law) = match &*teacher.controller {
            TeacherController::Policy(policy) => (
                AnyController::Policy(policy.controller()),
                Some(policy.to_law()),
            ),
            TeacherController::Python(controller) => (AnyController::Python(controller), None),
        };
        let imitation_task = ImitationTask {
            simulator: task.simulator,
            teacher: controller,
            teacher_law,
            template: &template,
            conditions: task.conditions.clone(),
            settings: treeforge_distill::Settings {
                max_splits: task.max_splits.unwrap_or(DEFAULT_MAX_SPLITS),
                max_terms: task.max_terms,
                oblique: task.grammar != Some(Grammar::Orthogonal),
                allows_state: task.adds_state,
                seed: task.seed,
                ..Default::default()
            },
            has_dense_conditions: task.grammar == Some(Grammar::Oblique),
            first_seed: SEARCH_SEEDS.end - ((1 + task.seed % SEED_BLOCK_COUNT) << 24),
            step_budget: (BUDGET_FRACTION * budget as f64).min(sufficient_steps) as u64,
            max_teacher_steps: settings.teacher_steps.unwrap_or(DEFAULT_TEACHER_STEPS),
        };
        let imitation = imitate(&imitation_task, |event| {
            on_event(match event {
                ImitationEvent::Teacher(assessment) => Event::Teacher(assessment),
                ImitationEvent::Round {
                    completed_fraction,
                    best,
                } => Event::Imitation {
                    completed_fraction,
                    best,
                },
            });
        })?;
        let to_student = |Candidate { law, score }| Student {
            policy: template.with_law(law).to_string(),
            score,
        };
        Ok(Self {
            name: teacher.name.clone(),
            assessment: imitation.assessment,
            steps: imitation.step_count,
            teacher_steps: imitation.teacher_step_count,
            seconds: started.elapsed().as_secs_f64(),
            students: imitation.students.into_iter().map(to_student).collect(),
        })
    }

    /// Gives `task` the students, and what is left of its budget.
    pub(super) fn add_to_task(&self, task: &mut Task<'_>) -> Result<()> {
        for student in &self.students {
            let policy = Policy::parse(&student.policy, RECORD)?;
            task.simulator.description().check_policy(&policy)?;
            task.initial_laws.push(policy.to_law());
        }
        task.budget = task
            .budget
            .map(|budget| budget.saturating_sub(self.steps).max(1));
        Ok(())
    }
}
