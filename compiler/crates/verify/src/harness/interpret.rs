//! A blob's result for a row, on the host and on a device.

use treeforge_runtime::format::MAX_LINES;
use treeforge_runtime::{
    Arithmetic, Controller, Decision, InputError, Outputs, Policy, Scale, count_state_words,
};

const MAX_OUTPUTS: usize = 32;
/// The words of state that suffice for any policy.
pub const MAX_STATE_WORDS: usize = count_state_words(MAX_LINES, MAX_OUTPUTS);

type DecisionResult<'a, V> = Result<Decision<'a, V>, InputError>;

/// The entries that a stateless `Policy` and a `Controller` share.
pub trait Entries<V> {
    fn run_plain<'a>(&'a mut self, inputs: &'a [V]) -> DecisionResult<'a, V>;
    fn run_checked<'a>(&'a mut self, inputs: &'a [V]) -> DecisionResult<'a, V>;
    /// Runs the `command` of a row, which has this `action`.
    fn prepare(&mut self, _command: u8, _action: &[f32]) {}
}

impl<A: Arithmetic> Entries<A::Value> for Policy<'_, A> {
    fn run_plain<'a>(&'a mut self, inputs: &'a [A::Value]) -> DecisionResult<'a, A::Value> {
        self.decide(inputs)
    }

    fn run_checked<'a>(&'a mut self, inputs: &'a [A::Value]) -> DecisionResult<'a, A::Value> {
        self.decide_checked(inputs)
    }
}

impl<A: Arithmetic<Value: Quantity>> Entries<A::Value> for Controller<'_, A, MAX_STATE_WORDS> {
    fn run_plain<'a>(&'a mut self, inputs: &'a [A::Value]) -> DecisionResult<'a, A::Value> {
        self.decide(inputs)
    }

    fn run_checked<'a>(&'a mut self, inputs: &'a [A::Value]) -> DecisionResult<'a, A::Value> {
        self.decide_checked(inputs)
    }

    fn prepare(&mut self, command: u8, action: &[f32]) {
        if command & 1 != 0 {
            self.reset();
        }
        if command & 2 != 0 {
            let mut outputs = [A::Value::default(); MAX_OUTPUTS];
            for (output, &value) in outputs.iter_mut().zip(action) {
                *output = Quantity::from_quantity(value, Some(&(0.0, 1.0)));
            }
            // The call that does not fit the policy's kind has no effect.
            self.set_outputs(&outputs[..action.len()]);
            self.set_action(action[0] as u8);
        }
    }
}

/// An input or output of the interpreter, converted to and from the quantity that it represents.
/// `scale` is an offset and a step.
pub trait Quantity: Copy + Default {
    fn from_quantity(quantity: f32, scale: Option<&(f32, f32)>) -> Self;
    fn to_quantity(self, scale: Option<&(f32, f32)>) -> f32;
}

impl Quantity for f32 {
    fn from_quantity(quantity: f32, _: Option<&(f32, f32)>) -> Self {
        quantity
    }

    fn to_quantity(self, _: Option<&(f32, f32)>) -> f32 {
        self
    }
}

impl Quantity for i16 {
    fn from_quantity(quantity: f32, scale: Option<&(f32, f32)>) -> Self {
        scale.map_or(0, |&(offset, step)| {
            Scale { offset, step }.quantize(quantity)
        })
    }

    fn to_quantity(self, scale: Option<&(f32, f32)>) -> f32 {
        scale.map_or(0.0, |&(offset, step)| {
            Scale { offset, step }.dequantize(self)
        })
    }
}

/// Fills `inputs` from `row`, and `answer`, which holds zeros, from the policy. `policies` are its
/// copies for the timed, the plain and the checked entry.
pub fn answer<V: Quantity>(
    policies: &mut [impl Entries<V>; 3],
    [input_scales, output_scales]: [&[(f32, f32)]; 2],
    row: &[f32],
    inputs: &mut [V],
    answer: &mut [u32],
) where
    for<'a> Outputs<'a, V>: Iterator<Item = V>,
{
    let (row, rest) = row.split_at(inputs.len());
    if let [command, action @ ..] = rest {
        for policy in &mut *policies {
            policy.prepare(*command as u8, action);
        }
    }
    for (index, (input, &quantity)) in inputs.iter_mut().zip(row).enumerate() {
        *input = Quantity::from_quantity(quantity, input_scales.get(index));
    }
    let write = |decision: DecisionResult<'_, V>, words: &mut [u32]| {
        match decision {
            Ok(Decision::Action(action)) => words[0] = action.into(),
            Ok(Decision::Allowed(actions)) => words[0] = actions,
            Ok(Decision::Outputs(outputs)) => {
                for (index, (word, output)) in words.iter_mut().zip(outputs).enumerate() {
                    *word = output.to_quantity(output_scales.get(index)).to_bits();
                }
            }
            Err(_) => return 0,
        }
        1
    };
    let (plain, checked) = answer.split_at_mut(answer.len() / 2);
    write(policies[1].run_plain(inputs), plain);
    // Integers are always finite, so in fixed point the caller rejects non-finite inputs before it
    // quantizes.
    if input_scales.is_empty() || row.iter().all(|quantity| quantity.is_finite()) {
        checked[0] = write(policies[2].run_checked(inputs), &mut checked[1..]);
    }
}
