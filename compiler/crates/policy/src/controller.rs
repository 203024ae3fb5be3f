//! A policy in the form that runs.

use serde::{Deserialize, Deserializer, Serialize};

use super::fixed_point::{FixedPointBlob, LoadedBlob};
use super::{Decision, Leaf, Let, Output, Policy, Range, State, Tree};

/// `let` lines, a tree and the outputs that it sets, or a fixed-point blob. Rollouts, logs and reports
/// all decide through it, and its meaning is the one that every back end must match.
///
/// ```
/// use treeforge_policy::{Decision, Policy};
///
/// let policy: Policy = "inputs x  outputs u in [0, 9]  let sum = accumulate(x) in [0, 5]  u = sum".parse()?;
/// let controller = policy.controller();
/// let mut state = controller.reset();
/// let decisions = [3.0, 3.0].map(|x| controller.step(&mut state, &[x]));
/// assert_eq!(decisions, [3.0, 5.0].map(|u| Decision::Outputs(vec![u])));
/// # Ok::<(), treeforge_policy::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Controller<'a> {
    /// The index of the first `let` line.
    input_count: usize,
    lets: &'a [Let],
    tree: &'a Tree,
    outputs: &'a [Output],
    fixed_point: Option<LoadedBlob<'a>>,
}

impl<'a> Controller<'a> {
    /// Runs `tree` on `f32`. `outputs` is empty if its leaves hold actions.
    pub fn new(tree: &'a Tree, outputs: &'a [Output]) -> Self {
        Self {
            input_count: 0,
            lets: &[],
            tree,
            outputs,
            fixed_point: None,
        }
    }

    /// The same, with `lets` after this many inputs.
    #[must_use]
    pub fn with_lets(self, lets: &'a [Let], input_count: usize) -> Self {
        Self {
            input_count,
            lets,
            ..self
        }
    }

    /// Its `let` lines.
    pub fn lets(&self) -> &'a [Let] {
        self.lets
    }

    /// Whether a decision depends on earlier steps.
    pub fn is_stateful(&self) -> bool {
        self.has_slew() || self.lets.iter().any(|line| line.form.is_stateful())
    }

    fn has_slew(&self) -> bool {
        self.outputs.iter().any(|output| output.slew.is_some())
    }

    pub(super) fn with_fixed_point(self, blob: &'a FixedPointBlob) -> Self {
        Self {
            fixed_point: Some(LoadedBlob::new(blob)),
            ..self
        }
    }

    /// The tree and its outputs, unless it runs in fixed point or has guards.
    pub fn as_float(&self) -> Option<(&'a Tree, &'a [Output])> {
        (self.fixed_point.is_none() && self.tree.guards().is_none())
            .then_some((self.tree, self.outputs))
    }

    /// The state in which a run starts.
    #[inline]
    pub fn reset(&self) -> State {
        if self.lets.is_empty() && !self.has_slew() {
            return State::default();
        }
        let mut state = State::new(self.input_count, self.lets, self.outputs);
        if let Some(blob) = &self.fixed_point {
            blob.reset(&mut state);
        }
        state
    }

    /// The decision on `inputs` at the first step of a run.
    ///
    /// # Panics
    /// If `inputs` is shorter than the list of inputs.
    #[inline]
    pub fn decide(&self, inputs: &[f32]) -> Decision {
        self.step(&mut self.reset(), inputs)
    }

    /// The next decision of a run.
    ///
    /// # Panics
    /// If `inputs` is shorter than the list of inputs, or `state` is another controller's.
    #[inline]
    pub fn step(&self, state: &mut State, inputs: &[f32]) -> Decision {
        let mut values = vec![0.0; self.outputs.len()];
        match self.run(state, inputs, &mut values) {
            Some(Leaf::Action(action)) => Decision::Action(action),
            Some(Leaf::Allowed(actions)) => Decision::Allowed(actions),
            _ => Decision::Outputs(values),
        }
    }

    /// As [`step`](Self::step), but writes what a plant receives: the action's index (for a shield,
    /// the first allowed one), or each output.
    #[inline]
    pub fn write_action(&self, state: &mut State, inputs: &[f32], action: &mut [f32]) {
        if let Some(leaf) = self.run(state, inputs, action) {
            action[0] = leaf.action_index() as f32;
        }
    }

    /// Replaces the latest decision in `state` with the `action` that the plant really received, in
    /// the form of [`write_action`](Self::write_action). Outputs are clamped and rounded as
    /// declared, and one that is not finite is ignored.
    pub fn set_outputs(&self, state: &mut State, action: &[f32]) {
        if let Some(blob) = &self.fixed_point {
            return blob.set_outputs(state, action);
        }
        if self.outputs.is_empty() {
            state.previous_action = Some(action[0] as usize);
        }
        let previous = state.previous_outputs.iter_mut();
        for ((previous, &value), output) in previous.zip(action).zip(self.outputs) {
            if value.is_finite() {
                *previous = output.clamp_and_round(value);
            }
        }
    }

    /// Computes the `let` lines for a recorded step, at which the plant received `action`.
    pub fn replay(&self, state: &mut State, inputs: &[f32], action: &[f32]) {
        match &self.fixed_point {
            _ if self.lets.is_empty() => {}
            Some(blob) => blob.update_lines(state, inputs),
            None => state.update(self.lets, inputs),
        }
        self.set_outputs(state, action);
    }

    /// Gives the discrete leaf that `inputs` reach, or writes the outputs to `values`.
    #[inline]
    fn run(&self, state: &mut State, inputs: &[f32], values: &mut [f32]) -> Option<Leaf> {
        if let Some(blob) = &self.fixed_point {
            return blob.run(state, inputs, values);
        }
        if !self.lets.is_empty() {
            state.update(self.lets, inputs);
        }
        let inputs = state.get_tree_inputs(inputs);
        match self.tree.find_leaf(inputs) {
            &Leaf::Action(action) => {
                state.previous_action = Some(action);
                Some(Leaf::Action(action))
            }
            &Leaf::Allowed(actions) => Some(Leaf::Allowed(actions)),
            Leaf::Guarded(guards) => Some(Leaf::Allowed(
                guards.evaluate(|condition| condition.holds(inputs)),
            )),
            Leaf::Outputs(sums) => {
                for ((value, sum), output) in values.iter_mut().zip(sums).zip(self.outputs) {
                    *value = output.clamp_and_round(sum.evaluate(inputs));
                }
                let previous = state.previous_outputs.iter_mut();
                for ((previous, value), output) in previous.zip(values).zip(self.outputs) {
                    if let Some(slew) = output.slew {
                        *value = Range::around(*previous, slew).clamp(*value);
                    }
                    *previous = *value;
                }
                None
            }
        }
    }
}

impl<'a> From<&'a Policy> for Controller<'a> {
    fn from(policy: &'a Policy) -> Self {
        policy.controller()
    }
}

/// A deserialized [`Controller`].
#[derive(Clone, Debug, Deserialize)]
pub struct OwnedController {
    input_count: usize,
    lets: Vec<Let>,
    tree: Tree,
    outputs: Vec<Output>,
    #[serde(deserialize_with = "deserialize_blob")]
    fixed_point: Option<FixedPointBlob>,
}

impl OwnedController {
    /// The form that runs.
    pub fn controller(&self) -> Controller<'_> {
        let controller =
            Controller::new(&self.tree, &self.outputs).with_lets(&self.lets, self.input_count);
        match &self.fixed_point {
            Some(blob) => controller.with_fixed_point(blob),
            None => controller,
        }
    }
}

fn deserialize_blob<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<FixedPointBlob>, D::Error> {
    let Some(bytes) = Option::<Vec<u8>>::deserialize(deserializer)? else {
        return Ok(None);
    };
    let policy = super::blob::decode(&bytes).map_err(serde::de::Error::custom)?;
    Ok(policy.fixed_point)
}
