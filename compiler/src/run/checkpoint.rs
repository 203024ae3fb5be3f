//! A search under way, as it is kept on disk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result, files};
use treeforge_search::{Method, SearchProgress};

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint<M> {
    pub search: M,
    pub seconds: f64,
    pub highest_score: Option<f64>,
    pub progress: Vec<(u64, f64)>,
}

/// Covers the version too, since another one may lay its state out differently.
fn compute_checksum(body: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), body).hash(&mut hasher);
    hasher.finish().to_le_bytes()
}

impl<M: Method> Checkpoint<M> {
    /// The checkpoint at `path`, or the reason why there is none to use.
    pub fn load(path: &Path) -> Result<Result<Self, &'static str>> {
        let bytes = match std::fs::read(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Err("is missing")),
            read => read.map_err(Error::io(path))?,
        };
        let body = bytes
            .split_first_chunk()
            .filter(|(found, body)| **found == compute_checksum(body));
        let state = body.and_then(|(_, body)| postcard::from_bytes(body).ok());
        Ok(state.ok_or("is corrupt, or from another version of treeforge"))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let body = postcard::to_allocvec(self).map_err(|cause| Error::content(path, cause))?;
        files::write(path, [&compute_checksum(&body)[..], &body].concat())
    }

    /// Records the highest score so far when it rises, at most once for each 2% more steps.
    pub fn record_progress(&mut self, progress: &SearchProgress) {
        let scores = progress.front.iter().map(|candidate| candidate.score);
        let means = scores
            .filter(|score| score.episodes > 0)
            .map(|score| score.mean);
        self.highest_score = means.chain(self.highest_score).reduce(f64::max);
        let Some(highest) = self.highest_score else {
            return;
        };
        let is_new =
            |&(steps, score): &(u64, f64)| highest > score && progress.steps > steps + steps / 50;
        if self.progress.last().is_none_or(is_new) || self.search.is_finished() {
            self.progress.push((progress.steps, highest));
        }
    }
}
