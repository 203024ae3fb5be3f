//! The worker that traces a plant. `treeforge_tracer.py` is its other side.
//!
//! A reply is the `u32` length of a JSON header, the header, and `f32` values. The header of a
//! refusal has only the key `untraceable`.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use treeforge_equations::Equations;

use super::super::Environment;
use super::super::protocol::{Kind, SignalPath, build_malformed_error};
use super::super::worker::{Role, Worker};
use super::FallbackReason;

/// A request takes thousands of steps, and a timeout on a busy machine would change the result.
const TIMEOUT_FACTOR: u32 = 4;

/// The fields of `TraceRequest` in `treeforge_model.py`.
#[derive(Serialize)]
pub(super) struct TraceRequest {
    pub max_steps: u32,
    pub output_ranges: Vec<[f64; 2]>,
    pub action_count: usize,
    pub sample_step_count: u64,
    pub max_row_count: u64,
    pub signals: Vec<(String, SignalPath)>,
}

#[derive(Deserialize)]
pub(super) struct Trace {
    pub equations: Equations,
    pub row_count: u64,
    pub trap_causes: Vec<String>,
}

/// A seed, and the controls of each step.
pub(super) type RecordedEpisode = (u64, Vec<f32>);

/// Steps of the real plant.
#[derive(Deserialize)]
pub(super) struct RecordedSteps {
    /// The seed and the step index of each.
    pub steps: Vec<(u64, u32)>,
    pub state_names: Vec<String>,
    /// One row a step, as `Comparison.encode_rows` in `treeforge_comparison.py` describes it.
    #[serde(skip)]
    pub rows: Vec<f32>,
}

pub(super) struct Tracer(Worker);

impl Tracer {
    pub fn spawn(plant: &Environment) -> Result<Self, FallbackReason> {
        let mut options = plant.options.clone();
        options.timeout = options.timeout.saturating_mul(TIMEOUT_FACTOR);
        Ok(Self(plant.open_worker(Role::Tracer, &options)?))
    }

    pub fn trace(&mut self, request: &TraceRequest) -> Result<Trace, FallbackReason> {
        let (mut trace, pool): (Trace, _) = self.send_request(Kind::Trace, request)?;
        trace.equations.pool.values = pool;
        Ok(trace)
    }

    /// Replays `episodes` on the real plant, or else runs it on random actions.
    pub fn record_steps(
        &mut self,
        episodes: Option<&[RecordedEpisode]>,
    ) -> Result<RecordedSteps, FallbackReason> {
        let (steps, rows) = self.send_request(Kind::Check, &episodes)?;
        Ok(RecordedSteps { rows, ..steps })
    }

    fn send_request<T: DeserializeOwned>(
        &mut self,
        kind: Kind,
        request: &impl Serialize,
    ) -> Result<(T, Vec<f32>), FallbackReason> {
        let body = json!(request).to_string();
        self.0.send_request(kind, body.as_bytes(), decode_reply)?
    }
}

fn decode_reply<T: DeserializeOwned>(
    reply: &[u8],
) -> io::Result<Result<(T, Vec<f32>), FallbackReason>> {
    #[derive(Deserialize)]
    struct Refusal {
        untraceable: String,
    }
    let (header, values) = (reply.split_first_chunk())
        .and_then(|(length, rest)| rest.split_at_checked(u32::from_ne_bytes(*length) as usize))
        .ok_or_else(|| build_malformed_error("a wrong length"))?;
    if let Ok(Refusal { untraceable }) = serde_json::from_slice(header) {
        return Ok(Err(FallbackReason(untraceable)));
    }
    let header = serde_json::from_slice(header).map_err(build_malformed_error)?;
    let values = values.as_chunks().0.iter().copied().map(f32::from_ne_bytes);
    Ok(Ok((header, values.collect())))
}
