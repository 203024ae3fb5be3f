//! What a plant declares, and whether a policy fits it.

use std::fmt;

use serde::{Deserialize, Serialize};
use treeforge_envs::{self as envs, Signal, Spec};
use treeforge_equations::Constraint;
use treeforge_policy::{Controls, Error, Input, Interface, Leaf, Output, Policy, Range, Result};

/// Everything that the search knows about a plant.
#[derive(Clone, Debug, PartialEq)]
pub struct PlantDescription {
    /// The name that opens it again, as a policy's `env` line holds it.
    pub name: String,
    /// Its inputs, with ranges where they are finite, and its controls.
    pub interface: Interface,
    /// The names of the other values that a constraint may read after a step.
    pub signals: Vec<String>,
    /// The plant's own constraints.
    pub constraints: Vec<Constraint>,
    /// The step after which an episode is cut off.
    pub max_steps: u32,
    /// Roughly the nanoseconds of one core that a step takes. The same on every run.
    pub step_nanos: f64,
    /// A job runs fastest when its episode count is a multiple of this.
    pub block_size: usize,
    /// What runs its episodes.
    pub backend: PlantBackend,
}

/// What runs the episodes of a plant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlantBackend {
    /// Compiled Rust.
    Native,
    /// The interpreter of [`Equations`](treeforge_equations::Equations).
    Equations,
    /// Python worker processes.
    Python,
    /// Worker processes that load an FMU.
    Fmu,
}

impl fmt::Display for PlantBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl From<Spec> for PlantDescription {
    fn from(spec: Spec) -> Self {
        let range = |signal: &Signal| Range {
            low: signal.low,
            high: signal.high,
        };
        let input = |signal: &Signal| Input {
            name: signal.name.to_owned(),
            range: (signal.low.is_finite() && signal.high.is_finite()).then(|| range(signal)),
        };
        let output = |signal: &Signal| Output::new(signal.name.to_owned(), range(signal));
        let controls = match spec.controls {
            envs::Controls::Actions(names) => {
                Controls::Actions(names.iter().map(|&name| name.to_owned()).collect())
            }
            envs::Controls::Outputs(outputs) => {
                Controls::Outputs(outputs.iter().map(output).collect())
            }
        };
        Self {
            name: spec.name.to_owned(),
            interface: Interface::new(spec.inputs.iter().map(input).collect(), controls),
            signals: Vec::new(),
            constraints: Vec::new(),
            max_steps: spec.max_steps,
            step_nanos: spec.step_nanos.into(),
            block_size: 1,
            backend: PlantBackend::Native,
        }
    }
}

impl PlantDescription {
    /// The episodes from which a batch runs at full speed. Lanes are soon full, while a pool gains
    /// from every episode that joins it. It affects scheduling, and never a result.
    pub fn efficient_batch_size(&self) -> usize {
        const BLOCKS: usize = 8;
        if self.block_size > 1 {
            BLOCKS * self.block_size
        } else {
            usize::MAX
        }
    }

    /// Checks that `policy` can drive this plant. Names are free, since only their order counts,
    /// but one of the plant's own names at another index is rejected as a likely mistake.
    pub fn check_policy(&self, policy: &Policy) -> Result<()> {
        self.check_interface(&policy.interface)?;
        self.check_integer_outputs(policy)
    }

    /// The part of [`check_policy`](Self::check_policy) that needs no tree.
    pub fn check_interface(&self, actual: &Interface) -> Result<()> {
        let expected = &self.interface;
        if expected.controls.keyword() != actual.controls.keyword() {
            return Err(Error::Invalid(format!(
                "{} takes `{}`, but the policy declares `{}`",
                self.name,
                expected.controls.keyword(),
                actual.controls.keyword()
            )));
        }
        self.check_names("inputs", &expected.input_names(), &actual.input_names())?;
        self.check_names(
            expected.controls.keyword(),
            &expected.controls.names(),
            &actual.controls.names(),
        )?;
        match (expected.period, actual.period) {
            (Some(expected), Some(actual)) if (actual / expected - 1.0).abs() > 1e-3 => {
                Err(Error::Invalid(format!(
                    "{} has a period of {expected} s, but the policy declares `period {actual}`",
                    self.name
                )))
            }
            _ => self.check_action_values(actual),
        }
    }

    fn check_action_values(&self, declared: &Interface) -> Result<()> {
        let indices = (0..declared.controls.names().len() as i32).map(|index| vec![index]);
        let expected = match &self.interface.action_values[..] {
            [] => indices.collect(),
            values => values.to_vec(),
        };
        let names = declared.controls.names();
        let mut values = declared.action_values.iter().zip(&expected).zip(names);
        match values.find(|((actual, expected), _)| actual != expected) {
            Some(((actual, expected), name)) => Err(Error::Invalid(format!(
                "the policy gives the action `{name}` the value {actual:?}, but in that position {} \
                 takes {expected:?}",
                self.name
            ))),
            None => Ok(()),
        }
    }

    /// Rounding on the policy's behalf would score another controller than the one that is emitted.
    fn check_integer_outputs(&self, policy: &Policy) -> Result<()> {
        let expected = self.interface.controls.outputs();
        for (index, output) in policy.interface.controls.outputs().iter().enumerate() {
            let is_integer_constant = |leaf: &Leaf| {
                let sum = &leaf.sums()[index];
                sum.terms().next().is_none()
                    && output.clamp_and_round(sum.evaluate(&[])).fract() == 0.0
            };
            if expected[index].is_integer
                && !output.is_integer
                && (output.slew.is_some() || !policy.tree.leaves().all(is_integer_constant))
            {
                let Output { name, range, .. } = output;
                let range = Range {
                    low: range.low.ceil(),
                    high: range.high.floor(),
                };
                return Err(Error::Invalid(format!(
                    "{} takes only integers for `{name}`, and the policy does not round it; \
                     declare it as `{name} in {range} integer`",
                    self.name
                )));
            }
        }
        Ok(())
    }

    fn check_names(&self, role: &str, expected: &[&str], actual: &[&str]) -> Result<()> {
        let is_misplaced = |(expected_name, actual_name): (&&str, &&str)| {
            !expected_name.eq_ignore_ascii_case(actual_name)
                && expected
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(actual_name))
        };
        if expected.len() == actual.len() && !expected.iter().zip(actual).any(is_misplaced) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the {role} of {} are, in order, `{}`, but the policy declares `{}`",
            self.name,
            expected.join(", "),
            actual.join(", ")
        )))
    }
}
