//! A plant as a list of operations on `f32`.
//!
//! `.plant` files, traced Python plants and jaxprs all become [`Equations`], directly or through a
//! [`Builder`]. An [`Episode`] interprets them on scalars. A [`Program`] compiles them for a
//! [`Machine`], which runs 64 episodes on SIMD lanes with the same bits.
//!
//! ```
//! use treeforge_equations::{Episode, PlantFile};
//!
//! let text = "max_steps 10  outputs u in [-1, 1]  state x = 1  input y = x  next x = x + u  reward -x^2";
//! let plant = PlantFile::parse(text, "integrator.plant")?;
//! let mut episode = Episode::new(&plant.equations, 0);
//! assert_eq!(episode.step(&[-0.5]).reward, -0.25);
//! assert_eq!(episode.inputs, [0.5]);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod bounds;
mod builder;
mod constraint;
mod cosimulation;
mod episode;
mod equations;
mod evaluate;
mod expression;
#[doc(hidden)]
pub mod lanes;
mod operation;
mod plant;
mod program;
mod simplify;
mod validate;

pub use builder::Builder;
pub use constraint::{Constraint, Operand};
pub use cosimulation::{Connection, CoupledEpisode, Coupling};
pub use episode::{Episode, StepResult};
pub use equations::{DelayLine, Equations, InitialPool, Signal, Variable};
pub use evaluate::is_zero;
pub use expression::{MODEL_PREFIX, normalize_variable_name};
pub use operation::{Binary, Constant, Operation, Stage, Unary, Value};
pub use plant::{
    Draw, Model, ModelPath, Parameter, PlantFile, PlantTemplate, VariableName,
    find_integration_fault,
};
pub use program::{Machine, Program};

/// The shortest decimal number that reads as `value`, so that an `f32` 0.1 becomes an `f64` 0.1.
pub fn widen_decimal(value: f32) -> f64 {
    value.to_string().parse().unwrap_or(value.into())
}

/// The maximum size of a `.plant` file's text, in bytes.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The maximum nesting depth of an expression.
pub const MAX_NESTING: usize = 64;
/// The maximum number of Runge-Kutta steps in a period.
pub const MAX_SUBSTEPS: u32 = 1000;
/// The maximum step limit: the number of steps that an `f32` counts exactly.
pub const MAX_STEPS: u32 = 1 << 24;
/// The maximum number of operations.
pub const MAX_OPERATIONS: usize = 100_000;
/// The maximum number of states, of signals, of tables, of delay lines and of draws of each stage.
pub const MAX_VARIABLES: usize = 4096;
/// The maximum sum of the capacities of all delay lines, in steps.
pub const MAX_DELAY_STEPS: usize = 65_536;
/// The maximum number of entries in all constant tables together.
pub const MAX_TABLE_ENTRIES: usize = 1 << 20;
/// The maximum number of values in an [`InitialPool`].
pub const MAX_POOL_VALUES: usize = 1 << 24;
