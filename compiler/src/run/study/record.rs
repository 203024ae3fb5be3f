//! `study.json`: the seeds of a study, and the summary of its finished runs.

use std::path::Path;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result, files};

use super::STUDY_RECORD;
use crate::run::Run;

/// The newest layout of a study's directory.
const FORMAT: u32 = 1;

/// The content of `study.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StudyRecord {
    /// The version of the directory's layout.
    pub format: u32,
    /// The plant's name.
    pub env: String,
    /// The seed of the first search.
    pub first_seed: u64,
    /// The number of searches, finished or not.
    pub seed_count: u64,
    /// The episodes for each point of a curve.
    pub curve_episodes: u64,
    /// The finished runs.
    pub runs: Vec<RunRow>,
    /// Statistics of their means.
    pub summary: Option<Statistics>,
}

/// The main fields of one run's [`Summary`](crate::run::Summary).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRow {
    /// The search's seed.
    pub seed: u64,
    /// The winner's mean return.
    pub mean: f64,
    /// The number of episodes behind it.
    pub episodes: u64,
    /// The winner's conditions.
    pub splits: usize,
    /// The steps that the search ran.
    pub steps: u64,
    /// Whether the winner is verified, kept every constraint and obeys the shield.
    pub passed: bool,
}

/// Statistics of one value for each search.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// The median.
    pub median: f64,
    /// The mean.
    pub mean: f64,
    /// The sample standard deviation; 0 for one search.
    pub sd: f64,
    /// The minimum.
    pub min: f64,
    /// The maximum.
    pub max: f64,
}

impl Statistics {
    pub(super) fn from_values(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (&min, &max, count) = (values.first()?, values.last()?, values.len());
        let mean = values.iter().sum::<f64>() / count as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some(Self {
            median: f64::midpoint(values[(count - 1) / 2], values[count / 2]),
            mean,
            sd: (squares / (count - 1).max(1) as f64).sqrt(),
            min,
            max,
        })
    }
}

impl StudyRecord {
    pub(super) fn new(env: &str, first_seed: u64, seed_count: u64, curve_episodes: u64) -> Self {
        Self {
            format: FORMAT,
            env: env.to_owned(),
            first_seed,
            seed_count,
            curve_episodes,
            runs: Vec::new(),
            summary: None,
        }
    }

    /// Reads the record of the study in `directory`.
    pub fn load(directory: &Path) -> Result<Self> {
        let path = directory.join(STUDY_RECORD);
        let record: Self = serde_json::from_str(&files::read_text(&path)?).map_err(|cause| {
            Error::content(&path, format!("not the record of a study: {cause}"))
        })?;
        if record.format > FORMAT {
            let format = record.format;
            let cause = format!("has format {format}, and this treeforge reads up to {FORMAT}");
            return Err(Error::content(&path, cause));
        }
        Ok(record)
    }

    pub(super) fn save(&self, directory: &Path) -> Result<()> {
        let path = directory.join(STUDY_RECORD);
        let text =
            serde_json::to_string_pretty(self).map_err(|cause| Error::content(&path, cause))?;
        files::write(&path, text + "\n")
    }

    pub(super) fn add_run(&mut self, seed: u64, Run { summary, .. }: &Run) {
        self.runs.push(RunRow {
            seed,
            mean: summary.mean,
            episodes: summary.episodes,
            splits: summary.splits,
            steps: summary.steps,
            passed: summary.passed(),
        });
        self.summary = Statistics::from_values(self.runs.iter().map(|run| run.mean).collect());
    }
}
