//! One step of a run, and the row of floats in which a harness reads it.
//!
//! A row holds the inputs. For a stateful policy, a command and an action follow: the command adds
//! 1 to reset the state before the step, and 2 to then give the action to `set_outputs`.

use treeforge_policy::{Controller, Policy, State};

const RESET: u8 = 1;
const SET_OUTPUTS: u8 = 2;

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) inputs: &'a [f32],
    pub(super) resets: bool,
    pub(super) overriding_action: Option<&'a [f32]>,
}

impl<'a> Step<'a> {
    /// The number of floats in a row for `policy`.
    pub(super) fn count_values(policy: &Policy) -> usize {
        let interface = &policy.interface;
        interface.inputs.len()
            + usize::from(policy.is_stateful()) * (1 + interface.controls.width())
    }

    pub(super) fn decode(row: &'a [f32], input_count: usize) -> Self {
        let (inputs, rest) = row.split_at(input_count);
        let command = rest.first().map_or(0, |&command| command as u8);
        Self {
            inputs,
            resets: command & RESET != 0,
            overriding_action: rest.get(1..).filter(|_| command & SET_OUTPUTS != 0),
        }
    }

    pub(super) fn encode(self, policy: &Policy, values: &mut Vec<f32>) {
        let end = values.len() + Self::count_values(policy);
        values.extend(self.inputs);
        let command =
            RESET * u8::from(self.resets) + self.overriding_action.map_or(0, |_| SET_OUTPUTS);
        values.push(command.into());
        values.extend(self.overriding_action.unwrap_or_default());
        values.resize(end, 0.0);
    }

    /// Does to `state` what precedes the decision.
    pub(super) fn prepare_state(self, controller: &Controller<'_>, state: &mut State) {
        if self.resets {
            *state = controller.reset();
        }
        if let Some(action) = self.overriding_action {
            controller.set_outputs(state, action);
        }
    }
}
