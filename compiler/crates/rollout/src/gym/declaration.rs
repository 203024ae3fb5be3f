//! What a worker says about its environment, as an [`Interface`].

use serde::{Deserialize, Serialize};
use treeforge_policy::{Controls, Input, Interface, Output, Range, Result};

use super::Options;
use super::naming::Naming;

/// The step limit of an environment that registers none.
pub(super) const UNDECLARED_MAX_STEPS: u32 = 10_000;

/// A name, two bounds, and whether it is an integer. A missing bound is the largest `f32`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Signal(String, f32, f32, bool);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Declaration {
    /// The id, with all keyword arguments in order.
    pub(super) address: String,
    pub(super) max_steps: Option<u32>,
    /// The seconds a step.
    period: Option<f32>,
    inputs: Vec<Signal>,
    actions: Vec<String>,
    /// Empty if they are the indices.
    action_values: Vec<Vec<i32>>,
    outputs: Vec<Signal>,
    input_naming: Naming,
    control_naming: Naming,
    /// Makes two workers unequal if the source files changed between their starts.
    source_digest: u64,
}

impl Declaration {
    /// Whether the two are equal apart from their source digests, which cover the interpreter's own
    /// customization too.
    pub(super) fn has_same_interface(&self, other: &Self) -> bool {
        *self
            == Self {
                source_digest: self.source_digest,
                ..other.clone()
            }
    }

    /// The interface, under the names in `options`, or else the metadata's, or else the spaces'.
    pub(super) fn build_interface(
        &self,
        options: &Options,
        print_note: impl Fn(&str),
    ) -> Result<Interface> {
        let mut inputs: Vec<_> = self.inputs.iter().map(Signal::to_input).collect();
        let names = inputs.iter_mut().map(|input| &mut input.name);
        self.input_naming
            .assign_names("inputs", names, &options.input_names, &print_note)?;

        let (naming, requested) = (&self.control_naming, &options.action_names);
        let controls = if self.outputs.is_empty() {
            let mut actions = self.actions.clone();
            naming.assign_names("actions", actions.iter_mut(), requested, &print_note)?;
            Controls::Actions(actions)
        } else {
            let mut outputs: Vec<_> = self.outputs.iter().map(Signal::to_output).collect();
            let names = outputs.iter_mut().map(|output| &mut output.name);
            naming.assign_names("outputs", names, requested, &print_note)?;
            Controls::Outputs(outputs)
        };
        let interface = Interface {
            period: self.period,
            inputs,
            controls,
            action_values: self.action_values.clone(),
        };
        interface.validate()?;
        Ok(interface)
    }
}

impl Signal {
    fn range(&self) -> Range {
        Range {
            low: self.1,
            high: self.2,
        }
    }

    fn to_input(&self) -> Input {
        Input {
            name: self.0.clone(),
            range: Some(self.range()).filter(|range| range.to_search_range() == *range),
        }
    }

    fn to_output(&self) -> Output {
        Output {
            slew: None,
            name: self.0.clone(),
            range: self.range(),
            is_integer: self.3,
        }
    }
}
