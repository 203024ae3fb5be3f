//! The policy: its tree, its text and blob forms, and its simplification. Also the error type and
//! the file access that all treeforge crates share.
//!
//! ```
//! use treeforge_policy::{Decision, Policy};
//!
//! let policy: Policy = "inputs x, v  actions left, right  if v < 0 { left } else { right }".parse()?;
//! assert_eq!(policy.decide(&[0.3, -0.1]), Decision::Action(0));
//! assert_eq!(policy.tree.split_count(), 1);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod action_values;
#[doc(hidden)]
pub mod algebra;
pub mod blob;
mod controller;
mod error;
pub mod files;
mod fixed_point;
mod formula;
mod guards;
mod infix;
mod interface;
mod law;
mod lets;
#[doc(hidden)]
pub mod parse;
mod print;
pub mod region;
pub mod simplify;
mod sketch;
mod state;
#[cfg(test)]
mod state_tests;
#[doc(hidden)]
pub mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod validate;

use std::path::Path;

pub use controller::{Controller, OwnedController};
#[doc(hidden)]
pub use error::format_suggestion;
pub use error::{Error, Hint, Result, SyntaxError};
pub use fixed_point::FixedPointBlob;
pub use formula::Formula;
pub use guards::{Guards, MAX_GUARD_CONDITIONS, MAX_GUARD_DEPTH};
pub use interface::{Controls, Input, Interface, Output, Range};
pub use law::Law;
pub use lets::{Let, LetForm};
pub use print::Number;
pub use sketch::{Field, Hole, Location, Owner, Sketch};
pub use state::State;
pub use tree::{Addend, Comparison, Condition, Leaf, Split, Sum, Term, Tree};

/// The most conditions and leaves in a tree.
pub const MAX_NODES: usize = 32_767;
/// The most conditions on the way to a leaf. Python rejects code that is indented 100 times.
pub const MAX_DEPTH: usize = 96;
/// The most inputs and `let` lines together, and the most terms in one sum.
pub const MAX_INPUTS: usize = 255;
/// The most `let` lines.
pub const MAX_LETS: usize = 64;
/// The highest limit of `dwell_steps`, up to which an `f32` counts exactly.
pub const MAX_DWELL_STEPS: f32 = 16_777_216.0;
/// The most actions.
pub const MAX_ACTIONS: usize = 256;
/// The most outputs, and the most actions of a shield.
pub const MAX_OUTPUTS: usize = 32;
/// The most bytes in a name.
pub const MAX_NAME_BYTES: usize = 100;

/// A tree, with the names of what it reads and chooses.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Policy {
    /// The plant that it was made for.
    pub env: Option<String>,
    /// What it reads and chooses.
    pub interface: Interface,
    /// The inputs that it derives, which the tree reads after the declared ones.
    #[serde(default)]
    pub lets: Vec<Let>,
    /// How it chooses.
    pub tree: Tree,
    /// The fixed-point blob that it was read from. The blob then decides, and `tree` only
    /// approximates it for display.
    #[serde(skip)]
    pub fixed_point: Option<FixedPointBlob>,
}

/// What a policy chose.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The index of an action.
    Action(usize),
    /// The allowed actions: bit `i` stands for action `i`.
    Allowed(u32),
    /// One value an output, clamped to its range, and rounded if it is an integer.
    Outputs(Vec<f32>),
}

impl Policy {
    /// A policy on `f32`, with no `let` lines.
    pub fn new(env: Option<String>, interface: Interface, tree: Tree) -> Self {
        Self {
            env,
            interface,
            lets: Vec::new(),
            tree,
            fixed_point: None,
        }
    }

    /// Reads a `.policy` file or a blob.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = files::read(path)?;
        blob::read(path, &bytes)
            .unwrap_or_else(|| Self::parse(&files::decode(&bytes), &path.display().to_string()))
    }

    /// Writes the text form to `path`, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.validate()?;
        files::write(path.as_ref(), self.to_string())
    }

    /// The same declarations and `let` lines around another tree, on `f32`.
    pub fn with_tree(&self, tree: Tree) -> Self {
        let lets = self.lets.clone();
        self.with_law(Law { lets, tree })
    }

    /// The same declarations around other `let` lines and another tree, on `f32`.
    pub fn with_law(&self, Law { lets, tree }: Law) -> Self {
        Self {
            lets,
            ..Self::new(self.env.clone(), self.interface.clone(), tree)
        }
    }

    /// Its `let` lines and its tree.
    pub fn to_law(&self) -> Law {
        Law {
            lets: self.lets.clone(),
            tree: self.tree.clone(),
        }
    }

    /// The declarations as the tree sees them: each `let` line is a further input, with the range
    /// that it can never leave, if it has one.
    pub fn tree_interface(&self) -> Interface {
        let (mut interface, outputs) = (self.interface.clone(), self.interface.controls.outputs());
        let to_input = |Let { name, form }: &Let| Input {
            name: name.clone(),
            range: match *form {
                LetForm::Previous { control } => Some(
                    (outputs.get(control)).map_or(Range::around(0.5, 0.5), |output| output.range),
                ),
                _ => form.declared_range(),
            },
        };
        interface.inputs.extend(self.lets.iter().map(to_input));
        interface
    }

    /// Whether a decision depends on earlier steps, through a `let` line or a slew limit.
    pub fn is_stateful(&self) -> bool {
        self.controller().is_stateful()
    }

    /// The complexity M of the tree and the `let` lines.
    pub fn complexity(&self) -> f64 {
        law::compute_complexity(&self.lets, &self.tree)
    }

    /// Whether it decides with a device's fixed-point arithmetic.
    pub fn is_fixed_point(&self) -> bool {
        self.fixed_point.is_some()
    }

    /// The form that runs. For many decisions, get it once: it validates a fixed-point blob.
    #[inline]
    pub fn controller(&self) -> Controller<'_> {
        let controller = Controller::new(&self.tree, self.interface.controls.outputs())
            .with_lets(&self.lets, self.interface.inputs.len());
        match &self.fixed_point {
            Some(blob) => controller.with_fixed_point(blob),
            None => controller,
        }
    }

    /// The decision on `inputs` at the first step of a run. A stateful policy's later steps need
    /// [`Controller::step`].
    ///
    /// # Panics
    /// If `inputs` is shorter than the list of inputs.
    pub fn decide(&self, inputs: &[f32]) -> Decision {
        self.controller().decide(inputs)
    }
}

impl std::str::FromStr for Policy {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, "policy")
    }
}
