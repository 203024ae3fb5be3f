//! The errors of loading a blob and of deciding on a row of inputs.

use core::fmt::{self, Display, Formatter};

use crate::format::VERSION;

/// Why a blob is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// It does not start with the magic number.
    NotABlob,
    /// Its format is not one that this release reads.
    UnsupportedVersion {
        /// The version that it states.
        found: u8,
    },
    /// It was modified or truncated after it was written.
    Corrupt,
    /// It was made for other inputs, actions, action values, outputs, output limits or fixed-point
    /// scales; or it is stateful, and was made for another period.
    OtherInterface,
    /// It needs an arithmetic, or a kind of node, that this build excludes.
    Unsupported,
    /// Its checksum is valid, but it does not contain a well-formed tree.
    Malformed,
    /// It exceeds the capacity of the [`Slot`](crate::Slot).
    TooLarge,
    /// An output's range extends past that of the first blob in the [`Slot`](crate::Slot).
    WiderLimits,
    /// It is stateful, and was given to a [`Policy`](crate::Policy), or to a
    /// [`Slot`](crate::Slot) with no words of state.
    NeedsState,
    /// Its state exceeds the capacity of the [`Controller`](crate::Controller) or the
    /// [`Slot`](crate::Slot).
    StateTooLarge {
        /// The number of words that it needs.
        required: u16,
    },
}

impl Display for LoadError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotABlob => f.write_str("the blob does not start with the magic number"),
            Self::UnsupportedVersion { found } => write!(
                f,
                "the blob states format version {found}, and this release reads versions 1 to {VERSION}"
            ),
            Self::Corrupt => f.write_str("the blob is corrupt or truncated: its checksum is wrong"),
            Self::OtherInterface => {
                f.write_str("the blob was made for other inputs, actions, outputs or scales")
            }
            Self::Unsupported => f.write_str("the blob needs arithmetic that this build excludes"),
            Self::Malformed => f.write_str("the blob does not contain a well-formed tree"),
            Self::TooLarge => f.write_str("the blob exceeds the capacity of the slot"),
            Self::WiderLimits => f.write_str("the blob's output limits exceed the firmware's"),
            Self::NeedsState => {
                f.write_str("the blob is stateful, and the firmware keeps no state")
            }
            Self::StateTooLarge { required } => write!(
                f,
                "the blob needs {required} words of state, which exceeds the firmware's capacity"
            ),
        }
    }
}

impl core::error::Error for LoadError {}

/// Why no decision is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputError {
    /// There are more or fewer inputs than the policy declares.
    WrongCount,
    /// An input is infinite or NaN.
    NotFinite,
}

impl Display for InputError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WrongCount => "the policy declares another number of inputs",
            Self::NotFinite => "an input is not finite",
        })
    }
}

impl core::error::Error for InputError {}
