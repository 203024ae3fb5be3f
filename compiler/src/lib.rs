//! Evolves small decision trees that control a plant, and compiles them for microcontrollers.
//!
//! This crate holds whole runs and the command line, and re-exports the crates that do the work.
//! Without the default `workstation` feature only [`policy`], [`simplify`] and [`emit`] are built,
//! which is all that a `build.rs` needs.

#[cfg(feature = "workstation")]
mod choices;
#[cfg(feature = "workstation")]
pub mod cli;
#[cfg(feature = "workstation")]
pub mod cluster;
#[cfg(feature = "workstation")]
pub mod reproduce;
#[cfg(feature = "workstation")]
pub mod run;

pub use treeforge_emit as emit;
pub use treeforge_policy::{self as policy, Error, Result, simplify};
#[cfg(feature = "workstation")]
pub use {
    treeforge_distill as distill, treeforge_envs as envs, treeforge_equations as equations,
    treeforge_fmu as fmu, treeforge_identify as identify, treeforge_report as report,
    treeforge_rollout as rollout,
    treeforge_rules::{self as rules, planner},
    treeforge_search as search, treeforge_trace as trace, treeforge_verify as verify,
};
