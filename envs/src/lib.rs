//! The plants that treeforge controls: the traits that describe one, and ports of Gymnasium's tasks.
//!
//! Implement [`Dynamics`] when a plant is a few equations: the one source then runs on SIMD lanes in
//! the search and on `f32` on a device. Implement [`Plant`] for any other simulator.
//!
//! The crate needs neither `std` nor an allocator, except for the `pandemic` feature.
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "pandemic")]
extern crate alloc;

mod dynamics;
pub mod math;
mod noise;
#[cfg(feature = "pandemic")]
pub mod pandemic;
mod plant;
pub mod ports;
mod real;
mod seeding;

pub use dynamics::{Dynamics, DynamicsEpisode, MAX_OUTPUTS, State, Transition};
pub use noise::Noise;
pub use plant::{Controls, Plant, Signal, Spec, Step};
pub use real::{Real, Word};
pub use seeding::Draws;
