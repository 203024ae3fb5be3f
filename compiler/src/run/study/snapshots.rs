//! The policies that a search would have returned along the way.
//!
//! A snapshot is kept for each step count with two significant digits, so a curve's points can be
//! chosen after the search, whatever its budget was.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Interface, Law, Policy, Result, Tree, files};
use treeforge_rollout::Score;
use treeforge_search::SearchProgress;

use crate::run::directory::RECORD;
use crate::run::{Record, Run};

pub(super) const SNAPSHOTS: &str = "snapshots.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// The first step count with two significant digits at which `policy` was the best.
    pub steps: u64,
    pub policy: String,
    /// Kept, so that a resumed study does not repeat the episodes.
    pub measurement: Option<Measurement>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Measurement {
    pub score: Score,
    /// The episodes that violated any constraint.
    pub violation_count: u64,
    pub splits: usize,
    pub complexity: f64,
}

/// The snapshots of one run, in the order of their steps, and their file.
pub(super) struct Snapshots {
    pub path: PathBuf,
    pub entries: Vec<Snapshot>,
}

impl Snapshots {
    fn load(run_directory: &Path) -> Result<Self> {
        let path = run_directory.join(SNAPSHOTS);
        let entries = if path.exists() {
            serde_json::from_str(&files::read_text(&path)?).map_err(|cause| {
                Error::content(&path, format!("not the snapshots of a search: {cause}"))
            })?
        } else {
            Vec::new()
        };
        Ok(Self { path, entries })
    }

    pub fn save(&self) -> Result<()> {
        let text = serde_json::to_string(&self.entries)
            .map_err(|cause| Error::content(&self.path, cause))?;
        files::write(&self.path, text + "\n")
    }

    /// Appends `policy`, unless it equals the last one.
    fn push(&mut self, steps: u64, policy: String) -> Result<()> {
        if (self.entries.last()).is_some_and(|last| last.policy == policy) {
            return Ok(());
        }
        self.entries.push(Snapshot {
            steps,
            policy,
            measurement: None,
        });
        self.save()
    }

    /// Removes the snapshots from `steps` on.
    fn truncate(&mut self, steps: u64) -> Result<()> {
        let count = self.entries.partition_point(|entry| entry.steps < steps);
        if count == self.entries.len() {
            return Ok(());
        }
        self.entries.truncate(count);
        self.save()
    }
}

/// `steps`, rounded up to two significant digits.
pub(super) fn round_steps(steps: u64) -> u64 {
    let unit = 10_u64.pow(steps.max(10).ilog10() - 1);
    steps.div_ceil(unit).saturating_mul(unit)
}

pub(super) struct SnapshotRecorder<'a> {
    run_directory: &'a Path,
    /// The snapshots and the run's declarations, from its first progress on.
    state: Option<(Snapshots, Policy)>,
    /// The rounded steps and the best law of the latest progress.
    latest: Option<(u64, Option<Law>)>,
}

impl<'a> SnapshotRecorder<'a> {
    pub fn new(run_directory: &'a Path) -> Self {
        Self {
            run_directory,
            state: None,
            latest: None,
        }
    }

    /// The run saves its checkpoint after this, so a resumed one repeats all that is not yet saved.
    pub fn record_progress(&mut self, progress: &SearchProgress) -> Result<()> {
        let (snapshots, template) = match &mut self.state {
            Some(state) => state,
            state => {
                let record = Record::load(self.run_directory)?;
                let interface = Interface::parse(&record.declarations, RECORD)?;
                let template = Policy::new(None, interface, Tree::action(0));
                state.insert((Snapshots::load(self.run_directory)?, template))
            }
        };
        let steps = round_steps(progress.steps);
        let best = progress.best.as_ref().map(|best| best.law.clone());
        match self.latest.replace((steps, best)) {
            Some((previous_steps, Some(law))) if previous_steps < steps => {
                snapshots.push(previous_steps, template.with_law(law).to_string())
            }
            // A search that is resumed or restarted repeats its later steps.
            _ => snapshots.truncate(steps),
        }
    }

    /// The snapshots, ending with the winner of the finished `run`.
    pub fn finish(self, run: &Run) -> Result<Snapshots> {
        let mut snapshots = Snapshots::load(self.run_directory)?;
        let (steps, winner) = (round_steps(run.summary.steps), run.policy.to_string());
        if (snapshots.entries.last()).is_none_or(|last| last.policy != winner) {
            snapshots.truncate(steps)?;
            snapshots.push(steps, winner)?;
        }
        Ok(snapshots)
    }
}
