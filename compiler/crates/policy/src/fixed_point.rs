//! Runs a fixed-point blob on quantities, with the device's interpreter.

use serde::{Serialize, Serializer};
use treeforge_runtime::{Decision, Fixed, Interpreter, count_state_words};

use super::blob::Scales;
use super::{Leaf, MAX_INPUTS, MAX_OUTPUTS, State};

/// A fixed-point blob that the runtime has accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct FixedPointBlob {
    pub(super) bytes: Vec<u8>,
    pub(super) fingerprint: u64,
    pub(super) scales: Scales,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LoadedBlob<'a> {
    interpreter: Interpreter<'a, Fixed>,
    source: &'a FixedPointBlob,
}

/// As the blob's bytes, from which the rest is decoded.
impl Serialize for LoadedBlob<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.source.bytes)
    }
}

impl<'a> LoadedBlob<'a> {
    pub(super) fn new(source: &'a FixedPointBlob) -> Self {
        let interpreter = Interpreter::load(&source.bytes, source.fingerprint)
            .expect("the blob was validated when it was decoded");
        Self {
            interpreter,
            source,
        }
    }

    pub(super) fn reset(&self, state: &mut State) {
        state.words = vec![0; self.interpreter.count_state_words()];
        self.interpreter.reset(&mut state.words);
    }

    pub(super) fn set_outputs(&self, state: &mut State, action: &[f32]) {
        let (scales, words) = (&self.source.scales.outputs, &mut state.words);
        if scales.is_empty() {
            self.interpreter.set_action(words, action[0] as u8);
        }
        for (index, (scale, &value)) in scales.iter().zip(action).enumerate() {
            if value.is_finite() {
                (self.interpreter).set_output(words, index, scale.quantize(value));
            }
        }
    }

    pub(super) fn update_lines(&self, state: &mut State, inputs: &[f32]) {
        let mut buffer = [0; MAX_INPUTS];
        (self.interpreter)
            .update_lines(&mut state.words, self.quantize(inputs, &mut buffer))
            .expect("the state is this controller's");
        self.store_values(state, inputs);
    }

    /// Gives the discrete leaf that `inputs` reach, or writes the outputs to `values`.
    pub(super) fn run(
        &self,
        state: &mut State,
        inputs: &[f32],
        values: &mut [f32],
    ) -> Option<Leaf> {
        let mut buffer = [0; MAX_INPUTS];
        // A blob with no lines and no slew limit only writes its state, so its `State` is empty.
        let mut unused_state = [0; count_state_words(0, MAX_OUTPUTS)];
        let words = match &mut state.words[..] {
            [] => &mut unused_state[..],
            words => words,
        };
        let decision = (self.interpreter).decide(words, self.quantize(inputs, &mut buffer));
        let leaf = match decision.expect("the state is this controller's") {
            Decision::Action(action) => Some(Leaf::Action(action.into())),
            Decision::Allowed(actions) => Some(Leaf::Allowed(actions)),
            Decision::Outputs(outputs) => {
                let scales = &self.source.scales.outputs;
                for ((value, integer), scale) in values.iter_mut().zip(outputs).zip(scales) {
                    *value = scale.dequantize(integer);
                }
                None
            }
        };
        if !self.source.scales.lines.is_empty() {
            self.store_values(state, inputs);
        }
        leaf
    }

    fn quantize<'b>(&self, inputs: &[f32], buffer: &'b mut [i16; MAX_INPUTS]) -> &'b [i16] {
        let scales = &self.source.scales.inputs;
        for (index, scale) in scales.iter().enumerate() {
            buffer[index] = scale.quantize(inputs[index]);
        }
        &buffer[..scales.len()]
    }

    fn store_values(&self, state: &mut State, inputs: &[f32]) {
        let words = std::mem::take(&mut state.words);
        let pairs = (self.interpreter.get_line_values(&words)).zip(&self.source.scales.lines);
        state.store_values(inputs, pairs.map(|(value, scale)| scale.dequantize(value)));
        state.words = words;
    }
}
