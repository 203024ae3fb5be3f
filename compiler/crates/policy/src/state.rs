//! What a controller keeps from one step to the next, and how `let` lines update it.

use super::{Let, LetForm, Output, Range};

/// The state of one run of a [`Controller`](super::Controller), which creates it. That of a
/// stateless controller is empty, and allocates nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The inputs of the latest step, then the value of each `let` line.
    values: Vec<f32>,
    /// The latest finite sum of each `let` line that keeps it.
    arguments: Vec<Option<f32>>,
    pub(super) previous_outputs: Vec<f32>,
    pub(super) previous_action: Option<usize>,
    /// The action that `dwell_steps` counts. It is compared with `previous_action` only at the next
    /// step, so that an override in between is counted in place of the decision.
    counted_action: Option<usize>,
    dwell_steps: u32,
    /// The state of a fixed-point blob, whose interpreter computes the lines.
    pub(super) words: Vec<u32>,
}

impl State {
    pub(super) fn new(input_count: usize, lets: &[Let], outputs: &[Output]) -> Self {
        let compute_initial_value =
            |line: &Let| (line.form.declared_range()).map_or(0.0, |range| range.clamp(0.0));
        let inputs = std::iter::repeat_n(0.0, input_count);
        Self {
            values: inputs
                .chain(lets.iter().map(compute_initial_value))
                .collect(),
            arguments: vec![None; lets.len()],
            previous_outputs: (outputs.iter())
                .map(|output| output.clamp_and_round(0.0))
                .collect(),
            ..Self::default()
        }
    }

    /// The value of each `let` line at the latest step.
    pub fn let_values(&self) -> &[f32] {
        &self.values[self.values.len() - self.arguments.len()..]
    }

    /// What the tree read at the latest step, which had these `inputs`: they, then the `let` lines.
    #[inline]
    pub fn get_tree_inputs<'a>(&'a self, inputs: &'a [f32]) -> &'a [f32] {
        if self.arguments.is_empty() {
            inputs
        } else {
            &self.values
        }
    }

    /// Stores the `inputs` of a step, and the `let_values` that a fixed-point blob computed.
    pub(super) fn store_values(&mut self, inputs: &[f32], let_values: impl Iterator<Item = f32>) {
        let input_count = self.values.len() - self.arguments.len();
        let values = inputs[..input_count].iter().copied().chain(let_values);
        for (stored, value) in self.values.iter_mut().zip(values) {
            *stored = value;
        }
    }

    /// Computes the `lets` in order.
    pub(super) fn update(&mut self, lets: &[Let], inputs: &[f32]) {
        if self.previous_action.is_some() {
            let is_same = self.counted_action == self.previous_action;
            self.dwell_steps = (self.dwell_steps * u32::from(is_same)).saturating_add(1);
            self.counted_action = self.previous_action;
        }
        let input_count = self.values.len() - lets.len();
        self.values[..input_count].copy_from_slice(&inputs[..input_count]);
        for (index, line) in lets.iter().enumerate() {
            let old = self.values[input_count + index];
            self.values[input_count + index] = self.compute_value(index, &line.form, old);
        }
    }

    fn compute_value(&mut self, index: usize, form: &LetForm, old: f32) -> f32 {
        let x = form.sum().map_or(0.0, |sum| sum.evaluate(&self.values));
        let argument = self.arguments[index];
        let new = match *form {
            LetForm::Plain { range, .. } => return range.map_or(x, |range| range.clamp(x)),
            LetForm::Previous { control } => match self.previous_outputs.get(control) {
                Some(&value) => value,
                None => f32::from(self.previous_action == Some(control)),
            },
            LetForm::DwellSteps { .. } => self.dwell_steps as f32,
            LetForm::Accumulate { max_increment, .. } => {
                old + max_increment.map_or(x, |bound| Range::around(0.0, bound).clamp(x))
            }
            LetForm::Lowpass { alpha, .. } => argument.map_or(x, |_| old + alpha * (x - old)),
            LetForm::Diff { .. } => x - argument.unwrap_or(x),
        };
        if !(x.is_finite() && new.is_finite()) {
            return old;
        }
        self.arguments[index] = Some(x);
        form.declared_range().map_or(new, |range| range.clamp(new))
    }
}
