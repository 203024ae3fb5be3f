//! A run as the subject of a report.

use std::collections::BTreeMap;
use std::path::Path;

use treeforge_emit::{Backend, Options, emit};
use treeforge_policy::{Error, Policy, Result, files};
use treeforge_report::commands::{format_path, join_words};
use treeforge_report::{Baseline, Invocation, Subject, html};
use treeforge_rollout::{AnyController, Outcome, Simulator};

use super::Run;
use super::directory::{BEST, BLOB, RECORD, REPORT, RUST};

/// The subdirectory of a run into which the page's command repeats it.
const REPEAT: &str = "repeat";
/// The most episodes behind a run's score. It bounds the work that an edited `run.json` can request.
pub(crate) const MAX_EPISODES: u64 = 100_000;

impl Run {
    /// What a report on this run, which lies in `directory`, is about. The search, its command and
    /// its verification are left out if the files that they describe have changed since.
    pub fn build_report_subject(
        &self,
        directory: &Path,
        invocation: Invocation,
    ) -> Result<Subject<'_>> {
        let is_best_policy = Policy::load(directory.join(BLOB)).is_ok_and(|blob| {
            let [blob_forms, forms] =
                [&blob, &self.policy].map(|policy| policy.lets.iter().map(|line| &line.form));
            blob.tree == self.policy.tree
                && blob_forms.eq(forms)
                && blob.interface.controls == self.policy.interface.controls
                && blob.interface.inputs.len() == self.policy.interface.inputs.len()
        });
        let is_as_emitted = |(name, backend)| {
            let emitted = emit(&self.policy, &Options::new(backend)).ok();
            files::read(&directory.join(name)).is_ok_and(|bytes| Some(bytes) == emitted)
        };
        let is_verified = [(RUST, Backend::Rust), (BLOB, Backend::Blob)]
            .into_iter()
            .all(is_as_emitted);
        let mut subject = Subject {
            path: directory.join(BEST),
            verification: is_verified.then_some(&self.summary.verified),
            invocation,
            ..Subject::new(&self.policy, BEST)
        };
        if is_best_policy {
            subject.progress = &self.summary.progress;
            subject.front = &self.front;
            subject.command = Some(self.format_repeat_command(directory, &subject.invocation)?);
            subject.version.clone_from(&self.record.version);
        }
        Ok(subject)
    }

    /// The policy that the search started from, unless that is a sketch or does not fit `plant`.
    pub(crate) fn parse_start_policy(&self, plant: &dyn Simulator) -> Option<Policy> {
        let policy = self.record.from.as_ref()?.parse().ok()?;
        (plant.description().check_policy(&policy).is_ok()).then_some(policy)
    }

    /// The default baseline of a run's page.
    pub(crate) fn build_start_baseline(start: &Policy) -> Baseline<'_> {
        Baseline {
            name: "the --from policy".into(),
            controller: AnyController::Policy(start.controller()),
            is_command_argument: false,
            uses_all_seeds: false,
        }
    }

    /// The number of episodes behind this run's score, if `plant`, `max_steps` and `noise` are its own.
    pub fn find_episode_count(
        &self,
        plant: &dyn Simulator,
        max_steps: Option<u32>,
        noise: Option<f32>,
    ) -> Option<u64> {
        let settings = &self.record.settings;
        let is_same = plant.description().name == self.record.env
            && (max_steps, noise) == (settings.max_steps, settings.noise);
        is_same.then_some(self.summary.episodes.min(MAX_EPISODES))
    }

    /// [`Record::command`](super::Record::command), preceded by the commands that write the files
    /// that it reads. They go into a new directory, so nothing is overwritten.
    fn format_repeat_command(&self, directory: &Path, invocation: &Invocation) -> Result<String> {
        let output_directory = directory.join(REPEAT);
        let config = self.record.settings.paper.as_ref().map(|paper| {
            toml::to_string(&BTreeMap::from([("paper", paper)]))
                .map_err(|cause| Error::content(&directory.join(RECORD), cause))
        });
        let config = config.transpose()?;
        let mut commands = Vec::new();
        let mut words = shlex::split(&self.record.command()).unwrap_or_default();
        for index in 1..words.len() {
            let content = match words[index - 1].as_str() {
                "--from" => &self.record.from,
                "--shield" => &self.record.shield,
                "--config" => &config,
                "--out" => {
                    words[index] = format_path(&output_directory);
                    continue;
                }
                _ => continue,
            };
            words[index] = format_path(&output_directory.join(&words[index]));
            commands.extend(content.as_deref().map(|content| {
                let print = join_words(["printf", "%s", content]);
                format!("{print} > {}", join_words([words[index].as_str()]))
            }));
        }
        if !commands.is_empty() {
            commands.insert(0, join_words(["mkdir", &format_path(&output_directory)]));
        }
        let arguments = words.get(1..).unwrap_or_default();
        commands.push(invocation.format_command(arguments, Some(&self.record.env)));
        Ok(commands.join(" &&\n"))
    }

    /// Rejects an `output` that is one of the files of this run, which lies in `directory`.
    pub fn ensure_not_run_file(&self, directory: &Path, output: &Path) -> Result<()> {
        let front = self
            .summary
            .front
            .iter()
            .map(|entry| Path::new(super::FRONT).join(&entry.file));
        let mut names = [BEST, BLOB, RECORD, RUST]
            .map(Into::into)
            .into_iter()
            .chain(front);
        names.try_for_each(|name| files::ensure_distinct(output, &[&directory.join(name)]))
    }
}

/// Writes the report of `run` into its `directory`. `outcomes` are those behind the run's score.
pub(super) fn write(
    run: &Run,
    plant: &dyn Simulator,
    outcomes: &[Outcome],
    invocation: &Invocation,
    directory: &Path,
) -> Result<()> {
    let settings = &run.record.settings;
    let subject = run.build_report_subject(directory, invocation.clone())?;
    let start = run.parse_start_policy(plant);
    let subject = Subject {
        baseline: start.as_ref().map(Run::build_start_baseline),
        outcomes,
        episode_count: Some(outcomes.len() as u64),
        budget: settings.budget.map(|steps| steps / 4),
        ..(subject.with_plant(plant, settings.max_steps, settings.noise)?)
            .with_constraints(&settings.constraints)?
    };
    files::write(&directory.join(REPORT), html(&subject)?)
}
