//! A whole run: search, simplify, emit and verify, kept in a directory.
//!
//! ```
//! use treeforge::rollout::Plants;
//! use treeforge::run::{Request, evolve};
//!
//! let plant = Plants::built_in().open("CartPole-v1")?;
//! let directory = tempfile::tempdir()?;
//! let run = evolve(&*plant, &Request::default(), directory.path(), |_| {})?;
//! assert_eq!(run.summary.mean, 500.0);
//! println!("{}", run.policy);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod checkpoint;
mod directory;
mod finalize;
mod layout;
mod page;
mod plant_digest;
mod ranges;
mod record;
mod run_plant;
mod settings;
mod shield;
pub mod study;
mod teacher;

use std::path::Path;
use std::time::{Duration, Instant};

pub use directory::BEST;
pub(crate) use page::MAX_EPISODES;
pub use record::{FrontEntry, Record, Summary, describe_score};
pub use settings::{BackendChoice, MethodName, Settings, StateMode};
pub(crate) use settings::{CONSTRAINT_HELP, CONSTRAINT_SYNTAX};
pub use shield::ShieldCheck;
pub use teacher::{Student, Teacher, TeacherRecord};

use treeforge_distill::imitation::TeacherAssessment;
use treeforge_policy::{
    Controls, Error, Hint, Interface, Output, Policy, Result, Sketch, Tree, files,
};
use treeforge_report::Invocation;
use treeforge_rollout::gym::{FallbackReason, TracedSimulator};
use treeforge_rollout::{Candidate, Conditions, Simulator};
use treeforge_rules::{Rules, build_action_substitutes};
use treeforge_search::{Method, SearchProgress, Task, default, paper};

use self::checkpoint::Checkpoint;
use self::directory::{CHECKPOINT, FRONT, RECORD, RunDirectory};
use self::run_plant::RunPlant;

/// The time between checkpoints. A call of `advance` in progress may extend it.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// What to do with a directory that already holds a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExistingRunAction {
    /// Leave it, and fail.
    #[default]
    Reject,
    /// Continue it, under its own settings.
    Resume,
    /// Remove its files, and start anew.
    Replace,
}

/// What [`evolve`] is asked to do.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The settings.
    pub settings: Settings,
    /// A policy to improve, than which the winner is never worse; or a sketch to complete.
    pub start: Option<Sketch>,
    /// Rules that the winner must provably obey: it chooses an action only where they allow it.
    pub shield: Option<Rules>,
    /// A controller whose imitations the search starts with. A resumed run does not need it.
    pub teacher: Option<Teacher>,
    /// What to do with an earlier run in the directory.
    pub existing: ExistingRunAction,
    /// The cluster that runs the episodes, in place of this machine.
    pub cluster: Option<crate::cluster::Options>,
    /// The program and options that the commands in the report use.
    pub invocation: Invocation,
}

/// What [`evolve`] reports while it runs.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The search's progress; many times a second on a fast plant.
    Progress(&'a SearchProgress),
    /// A resumed search starts again from its first step, for this reason.
    Restart(&'a str),
    /// A Python plant is searched in Python and not on its trace, for this reason. If the search
    /// has begun, it starts again.
    Fallback(&'a str),
    /// The teacher has run its own episodes. This is the first event of a new run that has one.
    Teacher(&'a TeacherAssessment),
    /// A round of imitation has ended.
    Imitation {
        /// The fraction of the rounds that are done.
        completed_fraction: f64,
        /// The best student of the round.
        best: &'a Candidate,
    },
}

/// A finished run.
#[derive(Clone, Debug)]
pub struct Run {
    /// The winner.
    pub policy: Policy,
    /// The content of `run.json`.
    pub record: Record,
    /// What was found.
    pub summary: Summary,
    /// The trees of the front, simplest first, with their scores in the search.
    pub front: Vec<Candidate>,
    /// The returns behind the summary's mean, by seed. Empty if the run was read from its files.
    pub returns: Vec<f64>,
}

impl Run {
    /// Reads the finished run in `directory`.
    pub fn load(directory: &Path) -> Result<Self> {
        Self::from_record(Record::load(directory)?, directory)
    }

    fn from_record(record: Record, directory: &Path) -> Result<Self> {
        let Some(summary) = record.summary.clone() else {
            return Err(
                Error::content(directory, "this run has not finished").with_hint(Hint::ResumeRun)
            );
        };
        let candidate = |entry: &FrontEntry| {
            let name = Path::new(&entry.file).file_name().unwrap_or_default();
            Ok(Candidate {
                law: Policy::load(directory.join(FRONT).join(name))?.to_law(),
                score: entry.score,
            })
        };
        let front = summary.front.iter().map(candidate).collect::<Result<_>>()?;
        Ok(Self {
            policy: Policy::load(directory.join(BEST))?,
            record,
            summary,
            front,
            returns: Vec::new(),
        })
    }
}

/// Searches for a tree that controls `plant`, and leaves it in the directory `output_directory`, with its code and
/// its verification report.
pub fn evolve(
    plant: &dyn Simulator,
    request: &Request,
    output_directory: &Path,
    mut on_event: impl FnMut(Event<'_>),
) -> Result<Run> {
    request.settings.validate()?;
    request.start.iter().try_for_each(|Sketch { policy, .. }| {
        policy
            .validate()
            .and_then(|()| plant.description().check_policy(policy))
    })?;
    let directory = RunDirectory::lock(output_directory)?;
    let is_resumed =
        request.existing == ExistingRunAction::Resume && directory.file(RECORD).exists();
    let mut record = if is_resumed {
        load_resumed_record(plant, request, output_directory)?
    } else {
        create_record(plant, request, output_directory)?
    };
    if record.summary.is_some() {
        return Run::load(output_directory);
    }
    let plant: &dyn Simulator = &RunPlant::new(plant, &record, request.cluster.as_ref())?;

    let from = record
        .from
        .as_deref()
        .map(|text| Sketch::parse(text, RECORD))
        .transpose()?;
    let settings = &record.settings;
    let interface = Interface::parse(&record.declarations, RECORD)?;
    let conditions = Conditions::from_options(plant, settings.max_steps, settings.noise)?
        .with_constraints(plant.description(), &interface, &settings.constraints)?;
    let shield = (record
        .shield
        .as_deref()
        .map(|text| Rules::parse(text, RECORD)))
    .transpose()?;
    let action_substitutes = (shield.as_ref()).map_or(Ok(Vec::new()), |rules| {
        build_action_substitutes(rules, &interface)
    })?;
    let mut task = Task {
        simulator: plant,
        interface,
        conditions,
        seed: settings.seed.unwrap_or_default(),
        grammar: settings.grammar,
        max_splits: settings.max_splits,
        max_terms: settings.max_terms,
        budget: settings.budget,
        start: from,
        initial_laws: Vec::new(),
        adds_state: settings.state != Some(StateMode::None),
        action_substitutes,
    };
    if let Some(teacher) = request.teacher.as_ref().filter(|_| !is_resumed) {
        record.teacher = Some(TeacherRecord::from_imitation(
            teacher,
            &task,
            settings,
            &mut on_event,
        )?);
    }
    (record.teacher.iter()).try_for_each(|teacher| teacher.add_to_task(&mut task))?;
    let runner = Runner {
        directory,
        record: &record,
        is_resumed,
        task: &task,
        shield: shield.as_ref(),
        invocation: &request.invocation,
    };
    match (settings.method.unwrap_or_default(), &settings.paper) {
        (MethodName::Default, None) => runner.run(default::Search::new, on_event),
        (MethodName::Default, Some(_)) => Err(Error::Invalid(
            "the `[paper]` settings are read only by the paper's method".into(),
        )
        .with_hint(Hint::UsePaperMethod)),
        (MethodName::Paper, _) if shield.is_some() || !task.conditions.constraints.is_empty() => {
            Err(Error::Invalid(
                "the paper's method learns its leaves from rewards alone, so it supports neither \
                 constraints nor a shield; use the default method"
                    .into(),
            ))
        }
        (MethodName::Paper, paper_settings) => runner.run(
            |task| paper::Search::new(task, &paper_settings.clone().unwrap_or_default()),
            on_event,
        ),
    }
}

fn create_record(
    plant: &dyn Simulator,
    request: &Request,
    output_directory: &Path,
) -> Result<Record> {
    if let Some(file) = directory::find_first_result(output_directory)
        .filter(|_| request.existing != ExistingRunAction::Replace)
    {
        let (content, hint) = if output_directory.join(RECORD).exists() {
            ("a run", Hint::ResumeOrReplaceRun)
        } else {
            ("results", Hint::ReplaceResults)
        };
        let cause = format!("already holds {content} ({} exists)", file.display());
        return Err(Error::content(output_directory, cause).with_hint(hint));
    }
    let description = plant.description();
    let mut interface = description.interface.clone();
    if let Some(Sketch { policy: from, .. }) = &request.start {
        interface.copy_names_from(&from.interface);
        // The start's declarations are the user's, and the result keeps them.
        interface.period = from.interface.period.or(interface.period);
        for (input, declared) in interface.inputs.iter_mut().zip(&from.interface.inputs) {
            input.range = declared.range.or(input.range);
        }
        if let Controls::Outputs(outputs) = &mut interface.controls {
            for (output, declared) in outputs.iter_mut().zip(from.interface.controls.outputs()) {
                *output = merge_output(output, declared);
            }
        }
    }
    Ok(Record {
        format: record::FORMAT,
        version: env!("CARGO_PKG_VERSION").into(),
        env: description.name.clone(),
        declarations: interface.to_string(),
        plant_digest: Some(plant_digest::compute_digest(plant)?),
        settings: request.settings.clone().with_explicit_defaults(),
        from: request.start.as_ref().map(Sketch::to_string),
        shield: request.shield.as_ref().map(Rules::to_string),
        teacher: None,
        plant_backend: Some(description.backend),
        fallback_reason: None,
        fallback_budget: None,
        step_nanos: Some(description.step_nanos),
        summary: None,
    })
}

/// The `declared` output, which must also be an integer if the `plant`'s is.
fn merge_output(plant: &Output, declared: &Output) -> Output {
    let mut output = declared.clone();
    if plant.is_integer && !declared.is_integer {
        // The start's leaves are integer constants within this range, so it is not empty.
        output.range.low = declared.range.low.ceil();
        output.range.high = declared.range.high.floor();
        output.is_integer = true;
    }
    output
}

fn load_resumed_record(
    plant: &dyn Simulator,
    request: &Request,
    output_directory: &Path,
) -> Result<Record> {
    let record = Record::load(output_directory)?;
    let is_same = record.env == plant.description().name
        && request.settings.clone().or(record.settings.clone()) == record.settings
        && request
            .start
            .as_ref()
            .is_none_or(|from| record.from == Some(from.to_string()))
        && (request.shield.as_ref()).is_none_or(|rules| record.shield == Some(rules.to_string()))
        && (request.teacher.as_ref()).is_none_or(|teacher| {
            record
                .teacher
                .as_ref()
                .is_some_and(|stored| stored.name == teacher.name())
        });
    if !is_same {
        let cause = format!(
            "holds a run with other settings (`{}`); resume it with those, or choose another directory",
            record.command()
        );
        return Err(Error::content(output_directory, cause));
    }
    if let Some(digest) = &record.plant_digest
        && *digest != plant_digest::compute_digest(plant)?
    {
        let cause = format!(
            "the plant {} has changed since this run started, so its scores no longer hold; undo \
             the change, or start again",
            record.env
        );
        return Err(Error::content(output_directory, cause)
            .with_hint(Hint::RestartFrom(output_directory.join(BEST))));
    }
    Ok(record)
}

struct Runner<'a> {
    directory: RunDirectory,
    record: &'a Record,
    is_resumed: bool,
    task: &'a Task<'a>,
    shield: Option<&'a Rules>,
    invocation: &'a Invocation,
}

impl Runner<'_> {
    fn run<M: Method>(
        self,
        start: impl Fn(&Task<'_>) -> Result<M>,
        on_event: impl FnMut(Event<'_>),
    ) -> Result<Run> {
        let plant = self.task.simulator;
        let interface = self.task.interface.clone();
        let template = Policy::new(Some(self.record.env.clone()), interface, Tree::action(0));
        plant.description().check_interface(&template.interface)?;

        let mut record = self.record.clone();
        let (state, progress) = self.search_any_backend(&mut record, start, &template, on_event)?;
        let (summary, outcomes) = finalize::finalize(
            &self.directory,
            &backend::limit_to_real_cost(self.task, &record),
            self.shield,
            &template,
            progress,
            state.seconds
                + record
                    .teacher
                    .as_ref()
                    .map_or(0.0, |teacher| teacher.seconds),
            state.progress,
        )?;
        let record = Record {
            summary: Some(summary),
            step_nanos: None,
            ..record
        };
        let run = Run {
            returns: outcomes
                .iter()
                .map(|outcome| outcome.episode_return)
                .collect(),
            ..Run::from_record(record, &self.directory.path)?
        };
        page::write(
            &run,
            plant,
            &outcomes,
            self.invocation,
            &self.directory.path,
        )?;
        // Last, so that a run which counts as finished has all of its files.
        run.record.save(&self.directory.path)?;
        directory::remove(&self.directory.file(CHECKPOINT))?;
        Ok(run)
    }

    /// Without a usable checkpoint the search repeats its steps, and overwrites `best.policy` early.
    fn load_checkpoint<M: Method>(
        &self,
        on_event: &mut impl FnMut(Event<'_>),
    ) -> Result<Option<Checkpoint<M>>> {
        let path = self.directory.file(CHECKPOINT);
        let cause = match Checkpoint::load(&path)? {
            Ok(state) => return Ok(Some(state)),
            Err(cause) => cause,
        };
        let mut reason = format!("{} {cause}, so the search starts again", path.display());
        if let Some(backup) = self.directory.back_up_best()? {
            reason += &format!("; the best policy so far is kept in {}", backup.display());
        }
        on_event(Event::Restart(&reason));
        Ok(None)
    }

    /// Runs the search on `task` to its end, unless a check of its `traced` plant fails.
    fn search<M: Method>(
        &self,
        (task, traced): (&Task<'_>, Option<&TracedSimulator<'_>>),
        state: &mut Checkpoint<M>,
        started: Instant,
        template: &Policy,
        mut on_event: impl FnMut(Event<'_>),
    ) -> Result<Result<SearchProgress, FallbackReason>> {
        let layout = layout::format_layout_comment(self.task.simulator)?;
        let earlier_seconds = state.seconds;
        let mut saved_at: Option<Instant> = None;
        let mut previous_fraction = state.search.progress().completed_fraction;
        loop {
            let mut progress = state.search.progress();
            progress.steps += self
                .record
                .teacher
                .as_ref()
                .map_or(0, |teacher| teacher.steps);
            // Before the checkpoint, so that a resumed run has passed all earlier checks.
            let is_finished = state.search.is_finished();
            if let Some(traced) = traced
                && let Err(reason) = backend::check_trace(
                    traced,
                    template,
                    previous_fraction,
                    &progress,
                    is_finished,
                )
            {
                return Ok(Err(reason));
            }
            previous_fraction = progress.completed_fraction;
            state.record_progress(&progress);
            state.seconds = earlier_seconds + started.elapsed().as_secs_f64();
            on_event(Event::Progress(&progress));
            if saved_at.is_none_or(|at| at.elapsed() >= CHECKPOINT_INTERVAL) {
                state.save(&self.directory.file(CHECKPOINT))?;
                if let Some(Candidate { law, score }) = progress.best.clone() {
                    let text = format!(
                        "# The best so far of an unfinished search: {score}\n{}{layout}",
                        template.with_law(law)
                    );
                    files::write(&self.directory.file(BEST), text)?;
                }
                // The first tree is saved as soon as there is one.
                saved_at = progress.best.is_some().then(Instant::now);
            }
            if is_finished {
                return Ok(Ok(progress));
            }
            state.search.advance(task)?;
        }
    }
}
