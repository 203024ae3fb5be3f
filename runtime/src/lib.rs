//! Loads and runs treeforge's policy blobs, with no `std`, no allocator and no panic path.
//!
//! Use it when a device must take a new policy without new firmware. A policy that never changes
//! is smaller and faster as the `policy.rs` that treeforge emits, which needs no crate at all.
//!
//! ```
//! use treeforge_runtime::{Decision, Float, Kind, Policy, fingerprint};
//!
//! // An emitted `policy.rs` holds the same constant.
//! const FINGERPRINT: u64 = fingerprint(Kind::Action, &["x", "v"], &["left", "coast", "right"], &[]);
//!
//! let blob = include_bytes!("../tests/blobs/v1-action.blob");
//! let policy = Policy::<Float>::load(blob, FINGERPRINT)?;
//! assert!(matches!(policy.decide(&[-0.5, 0.01]), Ok(Decision::Action(2))));
//! # Ok::<(), treeforge_runtime::LoadError>(())
//! ```
//!
//! A stateful blob runs in a [`Controller`], or in a [`Slot`] that has words of state.
//!
//! A blob is checked once, by [`Policy::load`]. After that a decision reads each node at most
//! once, and gives a declared action or outputs within their limits, whatever the bytes were.
#![no_std]
#![forbid(unsafe_code)]

mod arithmetic;
mod checksum;
mod controller;
mod error;
mod fingerprint;
pub mod format;
mod guards;
mod interpreter;
mod load;
mod policy;
mod prologue;
mod scale;
mod slot;
pub mod validate;

pub use arithmetic::{Arithmetic, Bare, Fixed, Float};
pub use controller::Controller;
pub use error::{InputError, LoadError};
pub use fingerprint::{Kind, fingerprint};
#[doc(hidden)]
pub use interpreter::Interpreter;
pub use interpreter::count_state_words;
pub use policy::{Decision, Outputs, Policy};
pub use scale::Scale;
pub use slot::Slot;
#[cfg(feature = "validate")]
pub use treeforge_envs as envs;

macro_rules! with_text {
    ($($file:literal)*) => { &[$(($file, include_str!($file))),*] };
}

/// The name and text of each file of this crate, from which `treeforge verify` builds it for a
/// device.
#[doc(hidden)]
pub const SOURCES: &[(&str, &str)] = with_text!(
    "arithmetic.rs" "checksum.rs" "controller.rs" "error.rs" "fingerprint.rs" "format.rs"
    "guards.rs" "interpreter.rs" "lib.rs" "load.rs" "policy.rs" "prologue.rs" "scale.rs" "slot.rs"
    "validate.rs"
);
