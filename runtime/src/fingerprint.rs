//! What a blob and the firmware that loads it must agree on.

use crate::Scale;
use crate::checksum::compute_checksum;

/// What a policy's leaves hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// One action.
    Action = 0,
    /// A set of allowed actions.
    Allowed = 1,
    /// A value for each output.
    Outputs = 2,
}

/// Identifies an interface: the names of the `inputs`, and of the actions or outputs (`controls`).
/// For fixed point, `scales` holds those of the inputs and then of the outputs; otherwise none.
///
/// The counts are stored unhashed, so not even a hash collision lets a blob choose an action that
/// the firmware does not have.
///
/// It does not cover output limits, integer outputs or action values. The `FINGERPRINT` of an
/// emitted file does, so a firmware should use that constant.
#[must_use]
pub const fn fingerprint(kind: Kind, inputs: &[&str], controls: &[&str], scales: &[Scale]) -> u64 {
    let mut hash = hash_names(hash_names(0, inputs), controls);
    let mut rest = scales;
    while let [scale, tail @ ..] = rest {
        hash = compute_checksum(hash, &scale.offset.to_le_bytes());
        hash = compute_checksum(hash, &scale.step.to_le_bytes());
        rest = tail;
    }
    let shape = u32::from_le_bytes([
        kind as u8,
        !scales.is_empty() as u8,
        inputs.len() as u8,
        controls.len().wrapping_sub(1) as u8,
    ]);
    (hash as u64) << 32 | shape as u64
}

/// `fingerprint`, with its hash continued over `bytes`.
#[must_use]
pub const fn extend_fingerprint(fingerprint: u64, bytes: &[u8]) -> u64 {
    let hash = compute_checksum((fingerprint >> 32) as u32, bytes);
    (hash as u64) << 32 | fingerprint as u32 as u64
}

/// Set in a firmware's fingerprint that covers its output limits. No blob states it.
pub(crate) const COVERS_LIMITS: u64 = 0x8000;

/// The fingerprint of a firmware that loads a blob only if the blob states `fingerprint` and has
/// these `limits`, which are the bytes of [`Blob::limits`](crate::format::Blob::limits).
#[must_use]
pub const fn bind_limits(fingerprint: u64, limits: &[u8]) -> u64 {
    extend_fingerprint(fingerprint, limits) | COVERS_LIMITS
}

const fn hash_names(mut hash: u32, mut names: &[&str]) -> u32 {
    while let [name, tail @ ..] = names {
        hash = compute_checksum(compute_checksum(hash, name.as_bytes()), b"\n");
        names = tail;
    }
    hash
}

/// The unhashed part of a fingerprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The discriminant of a [`Kind`].
    pub kind: u8,
    /// 0 for `f32`, 1 for fixed point.
    pub arithmetic: u8,
    /// The number of inputs.
    pub inputs: u8,
    /// The index of the last action or output.
    pub last_control: u8,
}

impl Shape {
    /// The shape that `fingerprint` states.
    #[inline]
    #[must_use]
    pub const fn from_fingerprint(fingerprint: u64) -> Self {
        let [kind, arithmetic, inputs, last_control, ..] = fingerprint.to_le_bytes();
        Self {
            kind,
            arithmetic,
            inputs,
            last_control,
        }
    }
}
