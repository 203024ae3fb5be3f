//! `run.json`: the settings and the results of a run.

use std::path::Path;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result, files};
use treeforge_rollout::{Caveat, ConstraintResult, PlantBackend, Score};
use treeforge_verify::VerificationReport;

use super::directory::RECORD;
use super::{Settings, ShieldCheck, TeacherRecord};

/// The newest layout of a run directory.
pub(super) const FORMAT: u32 = 1;

/// The content of `run.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The version of the directory's layout.
    pub format: u32,
    /// The version of treeforge that wrote it.
    pub version: String,
    /// The plant's name.
    pub env: String,
    /// The plant's inputs and controls, as a `.policy` file declares them.
    pub declarations: String,
    /// A hash of the plant when the run started; absent from the runs of version 0.3.0.
    pub plant_digest: Option<String>,
    /// The requested settings.
    pub settings: Settings,
    /// The text of the policy that the search started from.
    pub from: Option<String>,
    /// The text of the rules that the winner must obey.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shield: Option<String>,
    /// The teacher, and the students that the search started with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teacher: Option<TeacherRecord>,
    /// What the search runs on; absent from the runs of version 0.3.0.
    pub plant_backend: Option<PlantBackend>,
    /// Why a Python plant is not searched on its trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_reason: Option<String>,
    /// The budget in Python, if it is less than the requested one because the trace failed during the search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_budget: Option<u64>,
    /// The cost of a step when the run started, which may have been measured; absent once it has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_nanos: Option<f64>,
    /// The result; absent until the run has finished.
    #[serde(flatten)]
    pub summary: Option<Summary>,
}

/// What a finished run found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The winner's mean return on the device's path, on the seeds from 0, which no search runs.
    pub mean: f64,
    /// The standard deviation of those returns.
    pub sd: f64,
    /// Their number.
    pub episodes: u64,
    /// How many of them the plant ended; absent from the runs of version 0.3.0.
    pub terminated_count: Option<u64>,
    /// Their mean steps; likewise absent.
    pub mean_length: Option<f64>,
    /// How each constraint held in those episodes.
    #[serde(default)]
    pub constraints: Vec<ConstraintResult>,
    /// Whether the winner provably obeys the shield, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shield_check: Option<ShieldCheck>,
    /// What the mean alone would hide.
    #[serde(default)]
    pub caveats: Vec<Caveat>,
    /// The winner's conditions.
    pub splits: usize,
    /// The winner's complexity M.
    pub complexity: f64,
    /// The steps of live episodes that the search ran.
    pub steps: u64,
    /// The wall time of the search and of imitation.
    pub seconds: f64,
    /// The front of score against complexity, simplest first.
    pub front: Vec<FrontEntry>,
    /// The best score in the search, against the steps spent.
    pub progress: Vec<(u64, f64)>,
    /// That `policy.rs` and `policy.blob` decide as the host does.
    pub verified: VerificationReport,
}

impl Summary {
    /// Whether the winner is verified, kept every constraint and obeys the shield.
    pub fn passed(&self) -> bool {
        self.verified.passed()
            && self.constraints.iter().all(ConstraintResult::holds)
            && self.shield_check.as_ref().is_none_or(|check| check.holds)
    }

    /// The winner's score. Its steps are 0 if the record lacks `mean_length`.
    pub fn score(&self) -> Score {
        Score {
            mean: self.mean,
            sd: self.sd,
            episodes: self.episodes,
            steps: (self.mean_length.unwrap_or(0.0) * self.episodes as f64).round() as u64,
            terminated_count: self.terminated_count,
        }
    }
}

/// The headline of a run.
pub fn describe_score(score: &Score, caveats: &[Caveat]) -> String {
    if caveats.contains(&Caveat::IdenticalEpisodes) {
        format!(
            "On the one scenario that the search saw: return {:.6}",
            score.mean
        )
    } else {
        format!("On unseen episodes: {score}")
    }
}

/// One tree of the front.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrontEntry {
    /// Its file's name, in `front/`.
    pub file: String,
    /// Its conditions.
    pub splits: usize,
    /// Its complexity M.
    pub complexity: f64,
    /// Its score in the search.
    pub score: Score,
}

impl Record {
    /// Reads the record of the run in `directory`.
    pub fn load(directory: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = directory.join(RECORD);
        let text = files::read_text(&path)?;
        let build_error =
            |cause| Error::content(&path, format!("not the record of a run: {cause}"));
        let Versioned { format } = serde_json::from_str(&text).map_err(build_error)?;
        if format > FORMAT {
            return Err(Error::content(
                &path,
                format!("has format {format}, and this treeforge reads up to {FORMAT}"),
            ));
        }
        serde_json::from_str(&text).map_err(build_error)
    }

    pub(super) fn save(&self, directory: &Path) -> Result<()> {
        let path = directory.join(RECORD);
        let text =
            serde_json::to_string_pretty(self).map_err(|cause| Error::content(&path, cause))?;
        files::write(&path, text + "\n")
    }

    /// A shell command that repeats the run. The starting policy, the shield and the paper's
    /// parameters, if there were any, must first be saved from this record under the names that it uses.
    pub fn command(&self) -> String {
        let mut words = ["treeforge", "evolve", &self.env]
            .map(str::to_owned)
            .to_vec();
        words.extend(self.settings.format_options());
        words.extend(
            self.from
                .iter()
                .flat_map(|_| ["--from", "from.policy"].map(str::to_owned)),
        );
        words.extend(
            (self.shield.iter()).flat_map(|_| ["--shield", "shield.rules"].map(str::to_owned)),
        );
        words.extend(
            self.settings
                .paper
                .iter()
                .flat_map(|_| ["--config", "paper.toml"].map(str::to_owned)),
        );
        words.extend((self.teacher.iter()).map(|teacher| format!("--teacher={}", teacher.name)));
        words.extend(["--out", "run"].map(str::to_owned));
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}
