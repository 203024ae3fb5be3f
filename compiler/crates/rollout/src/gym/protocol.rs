//! The messages between treeforge and a worker. Nothing that a worker sends is trusted.
//!
//! After its greeting, a worker answers each request with one message of the same kind, or with a
//! failure that holds text. A message is a kind byte, a `u32` length and a body, in the machine's
//! byte order.
//!
//! | kind | request | reply |
//! |---|---|---|
//! | open | JSON: [`OpenRequest`] | JSON: the declaration |
//! | probe | nothing | JSON: the probe result |
//! | replay | JSON: [`Replay`] | JSON: [`ReplayResult`] |
//! | layout | nothing | JSON: how rows map to the spaces |
//! | inventory | nothing | JSON: its files and versions |
//! | select | JSON: [`Selection`] | nothing |
//! | start | a count and the copies, a byte each; a `u64` seed a copy | `f32` inputs |
//! | step | a count and the copies; `f32` actions | `f32` inputs; `f32` selected signals; `f64` rewards; a byte a copy: 1 if it terminated, 2 if it was truncated, else 0 |
//!
//! A tracer also answers trace and check, which `traced/tracer.rs` describes.
//!
//! A controller's worker answers these:
//!
//! | kind | request | reply |
//! |---|---|---|
//! | open | JSON: its address and the plant's layout | nothing |
//! | start | a `u64` seed | nothing |
//! | act | `f32` inputs | the `f32` action |

use std::io::{self, BufRead, Read};

use serde::{Deserialize, Serialize};
use treeforge_envs::Step;

const GREETING: &[u8] = b"treeforge worker";
const FAILURE: u8 = b'E';
const RUNNING: u8 = 0;
const TRUNCATED: u8 = 2;
/// Above the largest reply that a plant within the limits on inputs and signals can cause.
const MAX_REPLY_BYTES: u32 = 1 << 20;
/// The same for a trace with its pool, for the steps that check it, and for a service.
const MAX_LONG_REPLY_BYTES: u32 = 1 << 28;

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(super) enum Kind {
    Open = b'O',
    Probe = b'P',
    Replay = b'W',
    Select = b'L',
    Start = b'R',
    Step = b'S',
    Layout = b'Y',
    Act = b'A',
    Trace = b'T',
    Check = b'C',
    Inventory = b'I',
    Service = b'V',
}

/// The environment that a worker is to make.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OpenRequest {
    pub(super) address: String,
    /// The prefix of an absolute path in `address`; empty for none.
    pub(super) root_directory: String,
    pub(super) arguments: Vec<(String, String)>,
    /// Whether each reset also seeds Python's global generators.
    pub(super) seeds_globals: bool,
    /// Whether each reset and step looks for an action mask.
    pub(super) checks_masks: bool,
}

/// What constraints read after each of the following steps.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct Selection {
    pub(super) signal_paths: Vec<SignalPath>,
    /// Whether an episode's last observation must be readable.
    pub(super) reads_inputs: bool,
}

/// The keys and indices that lead from `info` to a number.
pub(super) type SignalPath = Vec<serde_json::Value>;

/// Steps with seeded random actions, by which two workers are compared.
#[derive(Serialize)]
pub(super) struct Replay {
    /// The seed to start from, or `None` to continue the last replay.
    pub(super) first_seed: Option<u64>,
    pub(super) step_count: u16,
}

#[derive(Deserialize)]
pub(super) struct ReplayResult {
    /// A hash of the inputs, rewards and statuses.
    pub(super) digest: u32,
    /// Hashes of the paths of the files that the plant has changed.
    pub(super) changed_paths: Vec<u32>,
}

/// A reply's body, or the worker's account of why the plant failed.
pub(super) type Reply = Result<Vec<u8>, String>;

pub(super) fn encode_message(kind: Kind, body: &[u8]) -> Vec<u8> {
    [&[kind as u8][..], &(body.len() as u32).to_ne_bytes(), body].concat()
}

/// The body of a request for `copies`.
pub(super) fn encode_batch(copies: &[u8], values: impl Iterator<Item = u8>) -> Vec<u8> {
    let count = [copies.len() as u8];
    count.iter().chain(copies).copied().chain(values).collect()
}

/// Skips what the interpreter printed before the script took over its output. If the output ends
/// with no greeting, its last line is the reason.
pub(super) fn read_greeting(replies: impl BufRead) -> io::Result<Result<(), String>> {
    let mut replies = replies.take(MAX_REPLY_BYTES.into());
    let mut last = Vec::new();
    for line in (&mut replies).split(b'\n') {
        last = line?;
        if last == GREETING {
            return Ok(Ok(()));
        }
    }
    match (replies.limit(), last.is_empty()) {
        (0, _) => Err(build_malformed_error("no greeting")),
        (_, true) => Err(io::ErrorKind::UnexpectedEof.into()),
        (_, false) => Ok(Err(String::from_utf8_lossy(&last).into_owned())),
    }
}

pub(super) fn read_reply(mut replies: impl Read, kind: Kind) -> io::Result<Reply> {
    let mut header = [0; 5];
    replies.read_exact(&mut header)?;
    let [found, length @ ..] = header;
    let length = u32::from_ne_bytes(length);
    let max_length = match kind {
        Kind::Trace | Kind::Check | Kind::Service => MAX_LONG_REPLY_BYTES,
        _ => MAX_REPLY_BYTES,
    };
    if (found != kind as u8 && found != FAILURE) || length > max_length {
        return Err(build_malformed_error("a wrong header"));
    }
    let mut body = vec![0; length as usize];
    replies.read_exact(&mut body)?;
    Ok(match found {
        FAILURE => Err(String::from_utf8_lossy(&body).into_owned()),
        _ => Ok(body),
    })
}

/// Fills the slices from the reply to a step, or with only `inputs`, to a start.
pub(super) fn decode_rows(
    body: &[u8],
    inputs: &mut [f32],
    signals: &mut [f32],
    steps: &mut [Step],
    truncations: &mut [bool],
) -> io::Result<()> {
    let value_count = inputs.len() + signals.len();
    if body.len() != 4 * value_count + 9 * steps.len() {
        return Err(build_malformed_error("a wrong length"));
    }
    let (value_bytes, rest) = body.split_at(4 * value_count);
    let (rewards, statuses) = rest.split_at(8 * steps.len());
    if statuses.iter().any(|&status| status > TRUNCATED) {
        return Err(build_malformed_error("a wrong flag"));
    }
    for (value, bytes) in (inputs.iter_mut().chain(signals)).zip(value_bytes.as_chunks().0) {
        *value = f32::from_ne_bytes(*bytes);
    }
    for ((step, reward), &status) in steps.iter_mut().zip(rewards.as_chunks().0).zip(statuses) {
        *step = Step {
            reward: f64::from_ne_bytes(*reward),
            ended: status != RUNNING,
        };
    }
    for (is_truncated, &status) in truncations.iter_mut().zip(statuses) {
        *is_truncated = status == TRUNCATED;
    }
    Ok(())
}

pub(super) fn build_malformed_error(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::super::Options;
    use super::super::cost::ProbeResult;
    use super::super::declaration::Declaration;
    use super::*;

    fn encode_step_reply() -> Vec<u8> {
        let inputs = [0.5_f32, -2.0].map(f32::to_ne_bytes);
        let body = [inputs.as_flattened(), &0.1_f64.to_ne_bytes(), &[1]].concat();
        encode_message(Kind::Step, &body)
    }

    fn decode_step(bytes: &[u8]) -> Option<([f32; 2], [Step; 1])> {
        let (mut inputs, mut steps) = ([0.0; 2], [Step::default()]);
        let body = read_reply(bytes, Kind::Step).ok()?.ok()?;
        decode_rows(&body, &mut inputs, &mut [], &mut steps, &mut [false]).ok()?;
        Some((inputs, steps))
    }

    /// Seeded variants of `valid`, with a few bytes changed, dropped or added.
    fn corrupt_bytes(valid: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        (0..20_000).map(move |_| {
            let mut bytes = valid.to_vec();
            for _ in 0..rng.random_range(1..4) {
                let at = rng.random_range(0..bytes.len());
                match rng.random_range(0..4) {
                    0 => bytes[at] = rng.random(),
                    1 => bytes[at] = b"-09e"[rng.random_range(0..4)],
                    2 => bytes.insert(at, valid[rng.random_range(0..valid.len())]),
                    _ => drop(bytes.remove(at)),
                }
            }
            bytes
        })
    }

    #[test]
    fn step_reply_is_read_only_when_its_frame_is_complete() {
        let valid = encode_step_reply();
        let step = Step {
            reward: 0.1,
            ended: true,
        };
        assert_eq!(decode_step(&valid), Some(([0.5, -2.0], [step])));
        for bytes in corrupt_bytes(&valid) {
            let is_complete = bytes[..5] == valid[..5]
                && bytes
                    .get(valid.len() - 1)
                    .is_some_and(|&flag| flag <= TRUNCATED);
            assert_eq!(decode_step(&bytes).is_some(), is_complete, "{bytes:?}");
        }
    }

    #[test]
    fn corrupt_declarations_and_probe_results_are_rejected_or_usable() {
        let declaration =
            br#"{"address":"A-v0","max_steps":9,"inputs":[["x",-1.5,20,false]],"actions":[],"action_values":[],
            "outputs":[["u",-100,100,true]],"input_naming":{"metadata_names":["y"],"sorted_members":[["x","x"]]},
            "control_naming":{"metadata_names":[],"sorted_members":[]},"source_digest":7}"#;
        let interfaces: Vec<_> = corrupt_bytes(declaration)
            .filter_map(|bytes| serde_json::from_slice::<Declaration>(&bytes).ok())
            .filter_map(|declaration| {
                declaration
                    .build_interface(&Options::default(), |_| ())
                    .ok()
            })
            .collect();
        assert!(interfaces.len() > 100);
        for interface in interfaces {
            let range = interface.controls.outputs()[0].range;
            assert!(range.low <= range.high && range.low.is_finite() && range.high.is_finite());
        }

        let probe_result = br#"{"lines":1000,"calls":1000,"nanos":1e300,"uses_globals":false,"repeats":true,"can_share":true,
            "seconds_per_copy":0.001,"step_count":256,"has_masks":false,"inner_limit":200,
            "out_of_range_inputs":[0],"changed_paths":[5],"signals":[["a_0",["a",0]]],"source_digest":7}"#;
        let probe_results: Vec<ProbeResult> = corrupt_bytes(probe_result)
            .filter_map(|bytes| serde_json::from_slice(&bytes).ok())
            .collect();
        assert!(probe_results.len() > 100);
        for probe_result in probe_results {
            assert!(
                (1.0..=1e12).contains(&probe_result.step_nanos()),
                "{probe_result:?}"
            );
            assert!(
                (1..=128).contains(&probe_result.copy_count()),
                "{probe_result:?}"
            );
        }
    }

    #[test]
    fn unbounded_replies_are_rejected() {
        let endless = || io::BufReader::new(io::repeat(FAILURE));
        let kinds = [
            read_greeting(endless()).unwrap_err().kind(),
            read_reply(endless(), Kind::Step).unwrap_err().kind(),
        ];
        assert_eq!(kinds, [io::ErrorKind::InvalidData; 2]);
        let after_a_banner = read_greeting(&b"a banner\ntreeforge worker\n"[..]);
        assert_eq!(after_a_banner.unwrap(), Ok(()));
    }
}
