//! What a worker and its parent send each other: postcard messages, each after its length.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treeforge_equations::{Coupling, Equations};
use treeforge_policy::Interface;
use treeforge_rollout::Conditions;

use crate::binding::Binding;
use crate::description::Version;

/// Both sides must have this version, since postcard does not describe its messages.
pub(crate) const PROTOCOL_VERSION: &str = env!("CARGO_PKG_VERSION");

/// The first message to a worker: all that it needs of the plant, so that it parses no file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub interface: Interface,
    pub equations: Equations,
    pub coupling: Coupling,
    pub binding: Binding,
    pub version: Version,
    pub library: PathBuf,
    pub token: String,
    /// A URI for FMI 2, and a path for FMI 3.
    pub resources: String,
    pub start_time: f64,
    pub tolerance: Option<f64>,
    /// The communication step in seconds, and the number of them in a period.
    pub step_size: f64,
    pub substeps: u32,
}

/// The second message.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct WorkerOptions {
    pub parent_id: u32,
    pub isolation: Isolation,
    /// FMI's `loggingOn`.
    pub is_verbose: bool,
}

/// What is replaced between two episodes. `fmi2Reset` and `fmi3Reset` are never called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Isolation {
    Instance,
    Library,
    Process,
}

/// A request for one result for each of its items. `C` is a borrowed or an owned controller.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request<C> {
    /// An `Outcome` for each seed of each job.
    Evaluate(Vec<(C, Range<u64>)>, Conditions),
    /// An `Episode` for each seed.
    Record(C, Range<u64>, Conditions),
    /// A [`Trajectory`] of the `inputs` under `commands`, for each row of the pool.
    Simulate {
        rows: Vec<Vec<f32>>,
        commands: Vec<f32>,
        inputs: Vec<usize>,
    },
    /// One [`ProbeResult`].
    Probe(Script),
    /// The [`Observation`] that starts an episode, of which these signals are read.
    Start(u64, Vec<usize>),
    /// The [`Observation`] after a step of that episode with this action.
    Step(Vec<f32>),
}

/// A request that holds no controller.
pub(crate) type PlainRequest = Request<()>;

/// The results of the first items of a request, of which there is at least one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply<T> {
    pub results: Vec<T>,
    /// Whether the process must start no further episode.
    pub is_exhausted: bool,
}

/// The inputs before the first step and after each, or why the FMU rejected the row.
pub(crate) type Trajectory = Result<Vec<f32>, String>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub inputs: Vec<f32>,
    pub signals: Vec<f32>,
    pub reward: f64,
    pub terminated: bool,
}

/// An episode under one constant action.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Script {
    pub seed: u64,
    pub row: Vec<f32>,
    pub action: Vec<f32>,
    pub max_steps: u32,
    /// Whether a slow FMU stops before `max_steps`.
    pub has_time_limit: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ProbeResult {
    /// A hash of all that was read from the FMU.
    pub digest: u32,
    pub step_count: u32,
    pub start_nanos: f64,
    /// The mean time of a step.
    pub step_nanos: f64,
}

pub(crate) fn encode_message(message: &impl Serialize) -> io::Result<Vec<u8>> {
    const HEADER_BYTES: usize = size_of::<u64>();
    let mut bytes =
        postcard::to_extend(message, vec![0; HEADER_BYTES]).map_err(io::Error::other)?;
    let length = (bytes.len() - HEADER_BYTES) as u64;
    bytes[..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    Ok(bytes)
}

pub(crate) fn read_message<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut header = [0; size_of::<u64>()];
    reader.read_exact(&mut header)?;
    let length = u64::from_le_bytes(header);
    // A corrupt length must not allocate.
    let mut bytes = Vec::with_capacity(length.min(1 << 20) as usize);
    reader.take(length).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
