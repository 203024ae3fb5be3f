//! The bytes of a blob, for tools that write or inspect one. `docs/blob-format.md` specifies them.

use crate::LoadError;
pub use crate::checksum::compute_checksum;
pub use crate::fingerprint::{Shape, bind_limits, extend_fingerprint};
pub use crate::guards::{GUARDS, Guards};
pub use crate::prologue::{
    CLAMPED, Form, LINES, Line, MAX_LINES, OutputState, Prologue, STATE, split_alpha,
};

/// The first four bytes. No text starts with them, even if one of them is corrupt.
pub const MAGIC: [u8; 4] = *b"\x89TF\0";
/// The newest format version. This release reads every version from 1 to this one.
pub const VERSION: u8 = 3;

/// The tag of an axis-aligned condition. A leaf's tag is the discriminant of its
/// [`Kind`](crate::Kind).
pub const INPUT_CONDITION: u8 = 0x10;
/// The tag of a condition on a weighted sum.
pub const SUM_CONDITION: u8 = 0x20;
/// In a condition's tag: it holds below its threshold.
pub const BELOW: u8 = 1;
/// In a condition's tag: it holds at its threshold.
pub const AT: u8 = 2;
/// In a condition's tag: it holds above its threshold.
pub const ABOVE: u8 = 4;
/// Instead of an input's index: the addend is a constant.
pub const CONSTANT: u8 = 0xff;
/// In an output's shift: the output is rounded to the nearest integer, with ties to even.
pub const ROUND: u8 = 0x80;

/// The maximum length of a `then` branch, in bytes.
pub const MAX_SKIP: u32 = 0xff_ffff;

/// An `f32` or an `i32`, least significant byte first.
pub type Word = [u8; 4];
/// An input's index or [`CONSTANT`], then a [`Word`].
pub type Addend = [u8; 5];
/// The minimum and the maximum of an output.
pub type Limits = [Word; 2];

/// A blob whose magic number, version and checksum are valid. Its tree is not yet checked.
#[derive(Clone, Copy, Debug)]
pub struct Blob<'a> {
    /// The format version.
    pub version: u8,
    /// See [`fingerprint`](crate::fingerprint()).
    pub fingerprint: u64,
    /// Any [`Prologue`], then the nodes in preorder: each condition, its `then` branch, and its
    /// `else` branch.
    pub code: &'a [u8],
    /// The [`Limits`] of each output.
    pub limits: &'a [u8],
    /// The names and ranges, which a device skips.
    pub description: &'a [u8],
}

impl<'a> Blob<'a> {
    /// Checks the frame of `bytes`, and locates its sections.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, LoadError> {
        let mut reader = Reader(bytes);
        let &[magic @ .., found] = reader.take::<5>().ok_or(LoadError::Corrupt)?;
        if u32::from_le_bytes(magic) != u32::from_le_bytes(MAGIC) {
            return Err(LoadError::NotABlob);
        }
        if !matches!(found, 1..=VERSION) {
            return Err(LoadError::UnsupportedVersion { found });
        }
        // The checksum of any bytes followed by their own checksum.
        const RESIDUE: u32 = 0x2144_df1c;
        if compute_checksum(0, bytes) != RESIDUE {
            return Err(LoadError::Corrupt);
        }
        Self::read_sections(found, reader).ok_or(LoadError::Malformed)
    }

    #[inline]
    fn read_sections(version: u8, mut reader: Reader<'a>) -> Option<Self> {
        Some(Self {
            version,
            fingerprint: u64::from_le_bytes(*reader.take()?),
            code: reader.read_byte_string()?,
            limits: reader.read_byte_string()?,
            description: reader.0.split_last_chunk::<4>()?.0,
        })
    }
}

/// One condition or leaf.
#[derive(Clone, Copy, Debug)]
pub enum Node<'a> {
    /// A condition, which its `then` branch follows.
    Condition {
        /// What is compared.
        side: Side<'a>,
        /// Its tag, which says where it holds: see [`BELOW`], [`AT`] and [`ABOVE`].
        tag: u8,
        /// What it is compared with.
        threshold: u32,
        /// The number of bytes in the `then` branch.
        skip: &'a [u8; 3],
    },
    /// The index of an action.
    Action(u8),
    /// The allowed actions: bit `i` stands for action `i`.
    Allowed(u32),
    /// One [`Reader::read_output`] per output.
    Outputs(Reader<'a>),
    /// The actions whose conditions hold.
    Guards(Guards<'a>),
}

/// The left-hand side of a condition.
#[derive(Clone, Copy, Debug)]
pub enum Side<'a> {
    /// The input with this index.
    Input(u8),
    /// A sum.
    Sum(&'a [Addend]),
}

/// The unread bytes. Each method returns `None` if too few remain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader<'a>(pub &'a [u8]);

// Always inlined: a node then stays in registers, and an unsupported kind costs no flash.
impl<'a> Reader<'a> {
    /// Reads a node. Unless `supports_sums` is set, returns `None` for one that contains a sum or
    /// guards.
    #[inline(always)]
    pub fn read_node(&mut self, supports_sums: bool) -> Option<Node<'a>> {
        let &[tag, index] = self.0.first_chunk()?;
        if tag < INPUT_CONDITION {
            self.take::<1>()?;
            return match tag {
                0 => Some(Node::Action(self.take::<1>()?[0])),
                1 => Some(Node::Allowed(u32::from_le_bytes(*self.take()?))),
                2 if supports_sums => Some(Node::Outputs(Self(self.read_byte_string()?))),
                GUARDS if supports_sums => Some(Node::Guards(Guards {
                    unconditional: u32::from_le_bytes(*self.take()?),
                    fallback: u32::from_le_bytes(*self.take()?),
                    conditions: Self(self.read_byte_string()?),
                })),
                _ => None,
            };
        }
        let head = self.take::<9>()?;
        let &[_, _, threshold @ .., _, _, _] = head;
        Some(Node::Condition {
            side: match tag {
                ..SUM_CONDITION => Side::Input(index),
                _ if supports_sums => Side::Sum(self.read_addends(index)?),
                _ => return None,
            },
            tag,
            threshold: u32::from_le_bytes(threshold),
            skip: head.last_chunk()?,
        })
    }

    /// Consumes the `then` branch of the condition that has this `skip`.
    #[inline(always)]
    pub(crate) fn take_branch(&mut self, &[low, middle, high]: &[u8; 3]) -> Option<&'a [u8]> {
        self.skip(u32::from_le_bytes([low, middle, high, 0]))
    }

    /// Reads an output's sum, and its shift: the number of bits by which fixed point shifts the sum
    /// to the right, plus [`ROUND`] for an integer output.
    #[inline(always)]
    pub fn read_output(&mut self) -> Option<(&'a [Addend], u8)> {
        let &[shift, last] = self.take()?;
        Some((self.read_addends(last)?, shift))
    }

    #[inline(always)]
    fn read_addends(&mut self, last: u8) -> Option<&'a [Addend]> {
        let bytes = self.skip((u32::from(last) + 1) * size_of::<Addend>() as u32)?;
        Some(bytes.as_chunks().0)
    }

    /// Reads a byte string as postcard writes one: its length as a varint, then its bytes.
    #[inline(never)]
    pub(crate) fn read_byte_string(&mut self) -> Option<&'a [u8]> {
        let (mut length, mut shift) = (0, 0);
        while shift < 28 {
            let &[byte] = self.take()?;
            length |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return self.skip(length);
            }
            shift += 7;
        }
        None
    }

    #[inline(always)]
    pub(crate) fn take<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(taken)
    }

    #[inline(always)]
    fn skip(&mut self, count: u32) -> Option<&'a [u8]> {
        let (skipped, rest) = self.0.split_at_checked(count.try_into().ok()?)?;
        self.0 = rest;
        Some(skipped)
    }
}
