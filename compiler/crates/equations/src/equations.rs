//! The operation list, with the values that define a plant.

use serde::{Deserialize, Serialize};

use crate::{Operation, Stage, Value};

/// A plant in static single-assignment form: each operation reads only earlier ones.
///
/// An episode starts with the `initial` value of each state and input. A step evaluates the
/// operations on the old states and the controls, and then assigns every `next` value at once. So
/// a step yields what Gymnasium's `step` returns: the new inputs, the reward and the two flags.
/// Names, ranges and the step limit belong to the plant's description.
///
/// The JSON form follows the fields. `states`, `truncated`, `signals`, `tables`, `delay_lines` and
/// `pool` are optional. Call [`validate`](Self::validate) after deserializing.
///
/// ```
/// let equations: treeforge_equations::Equations = serde_json::from_str(
///     r#"{
///         "control_count": 1,
///         "operations": [
///             {"column": 0}, {"state": 0}, {"control": 0}, {"binary": ["add", 1, 2]},
///             "step_index", {"row_gather": [1, 2, 4]}, {"binary": ["add", 3, 5]},
///             {"unary": ["abs", 3]}, {"unary": ["neg", 7]},
///             {"constant": "inf"}, {"binary": ["less", 9, 7]}
///         ],
///         "states": [{"initial": 0, "next": 3}],
///         "inputs": [{"initial": 0, "next": 6}],
///         "reward": 8,
///         "terminated": 10,
///         "signals": [{"name": "distance", "value": 7}],
///         "pool": {"column_count": 3, "values": [0.5, 0.01, -0.02, -0.7, 0.03, 0.0]}
///     }"#,
/// )?;
/// equations.validate()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Equations {
    /// The number of outputs; 1 for discrete actions. A [`Coupling`](crate::Coupling) adds to it.
    pub control_count: usize,
    /// The operations, in evaluation order.
    pub operations: Vec<Operation>,
    /// The hidden variables.
    #[serde(default)]
    pub states: Vec<Variable>,
    /// The variables that the controller reads.
    pub inputs: Vec<Variable>,
    /// The step's reward.
    pub reward: Value,
    /// Whether the step terminates the episode.
    pub terminated: Value,
    /// Whether the step ends the episode without terminating it, before the step limit.
    #[serde(default)]
    pub truncated: Option<Value>,
    /// The named values that can be read after a step.
    #[serde(default)]
    pub signals: Vec<Signal>,
    /// The constant tables.
    #[serde(default)]
    pub tables: Vec<Vec<f32>>,
    /// The delay lines.
    #[serde(default)]
    pub delay_lines: Vec<DelayLine>,
    /// The recorded starts of episodes.
    #[serde(default)]
    pub pool: InitialPool,
}

/// A value that persists between steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    /// Its value before the first step, which must not be of [`Stage::Step`].
    pub initial: Value,
    /// Its value after a step.
    pub next: Value,
}

/// A named value of a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// Its name in a constraint.
    pub name: String,
    /// Its value.
    pub value: Value,
}

/// The recent history of a value, which [`Operation::Delay`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DelayLine {
    /// The value that each step appends. It may come later in the list than the line's readers.
    pub input: Value,
    /// The longest delay, in steps.
    pub capacity: u32,
}

/// Rows of numbers, one for each recorded episode: initial states, parameters and tables. The
/// episode with `seed` reads row `seed % row_count`, in place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InitialPool {
    /// The length of a row.
    pub column_count: usize,
    /// The rows, concatenated.
    pub values: Vec<f32>,
}

impl InitialPool {
    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.values.len() / self.column_count.max(1)
    }

    /// The index in `values` of the row for `seed`.
    pub fn compute_row_offset(&self, seed: u64) -> usize {
        (seed % self.row_count().max(1) as u64) as usize * self.column_count
    }
}

impl Equations {
    /// The stage of each operation.
    pub fn compute_stages(&self) -> Vec<Stage> {
        let mut stages = Vec::with_capacity(self.operations.len());
        for operation in &self.operations {
            stages.push(operation.compute_stage(&stages));
        }
        stages
    }

    /// Every value that is read by something other than an operation.
    pub(crate) fn list_results(&self) -> impl Iterator<Item = Value> {
        (self.states.iter().chain(&self.inputs))
            .flat_map(|variable| [variable.initial, variable.next])
            .chain([self.reward, self.terminated])
            .chain(self.truncated)
            .chain(self.signals.iter().map(|signal| signal.value))
            .chain(self.delay_lines.iter().map(|line| line.input))
    }

    /// One more than the highest index of a step's draw.
    pub fn count_step_draws(&self) -> u32 {
        let counts = self.operations.iter().map(|operation| match operation {
            Operation::Uniform(index) | Operation::Normal(index) => index + 1,
            _ => 0,
        });
        counts.max().unwrap_or(0)
    }
}
