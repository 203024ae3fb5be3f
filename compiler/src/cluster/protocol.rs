//! The messages between a search and its workers. Each is in postcard's format, in a frame that
//! starts with its length as a little-endian `u32`.

use std::io::{self, Read, Write};
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result};
use treeforge_rollout::{Conditions, Episode};

/// The work of one Dask task. `C` is a controller, borrowed or owned.
#[derive(Serialize, Deserialize)]
pub(super) struct Task<C> {
    /// A job without a controller takes random actions.
    pub jobs: Vec<(Option<C>, Range<u64>)>,
    pub conditions: Conditions,
    /// Whether its episodes keep their steps, or only their outcomes.
    pub is_recorded: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TaskResult {
    pub episodes: Vec<Episode>,
    /// Whether the worker's reference episode differs from the search's in its last digits.
    pub rounds_differently: bool,
}

fn build_protocol_error(cause: impl std::fmt::Display) -> Error {
    Error::Tool(format!(
        "a message between the search and a worker is unreadable ({cause}); they must run the same \
         build of treeforge"
    ))
}

pub(super) fn encode_message(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(message).map_err(build_protocol_error)
}

pub(super) fn decode_message<T: DeserializeOwned>(frame: &[u8]) -> Result<T> {
    postcard::from_bytes(frame).map_err(build_protocol_error)
}

pub(super) fn write_frame(output: &mut impl Write, frame: &[u8]) -> Result<()> {
    let length = u32::try_from(frame.len()).map_err(build_protocol_error)?;
    (output.write_all(&length.to_le_bytes()))
        .and_then(|()| output.write_all(frame))
        .and_then(|()| output.flush())
        .map_err(build_protocol_error)
}

/// The next frame, or `None` at the end of `input`.
pub(super) fn read_frame(input: &mut impl Read) -> Result<Option<Vec<u8>>> {
    let mut header = [0; 4];
    match input.read_exact(&mut header) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        result => result.map_err(build_protocol_error)?,
    }
    let (length, mut frame) = (u64::from(u32::from_le_bytes(header)), Vec::new());
    (input.take(length).read_to_end(&mut frame)).map_err(build_protocol_error)?;
    Ok((frame.len() as u64 == length).then_some(frame))
}
