//! The steps of a policy with state, on a slice of words.

use crate::arithmetic::{Operands, Value, clamp_word, sum_addends};
use crate::format::{Form, Limits, Line, Prologue, Reader};
use crate::{Arithmetic, Decision, InputError, LoadError, Outputs, Policy};

/// A validated blob of any kind, whose state the caller holds. A firmware uses
/// [`Controller`](crate::Controller) or [`Slot`](crate::Slot), which check the state's length.
#[derive(Clone, Copy, Debug)]
pub struct Interpreter<'a, A> {
    pub(crate) policy: Policy<'a, A>,
    prologue: Prologue<'a>,
}

/// The sections of a state, in order.
struct Sections<'s> {
    /// Each output; or the action, then the action that `dwell_steps` has counted.
    previous: &'s mut [u32],
    /// What each line keeps: its total, its filtered value, its previous sum or its count.
    memories: &'s mut [u32],
    /// The value of each line.
    values: &'s mut [u32],
}

impl<'a, A: Arithmetic> Interpreter<'a, A> {
    /// As [`Policy::load`], but it also accepts a stateful blob.
    pub fn load(bytes: &'a [u8], fingerprint: u64) -> Result<Self, LoadError> {
        Policy::load_with(bytes, fingerprint, true).map(Self::new)
    }

    pub(crate) fn new(policy: Policy<'a, A>) -> Self {
        let prologue = Prologue::parse(policy.code).unwrap_or_default();
        Self { policy, prologue }
    }

    /// The length of its state.
    pub fn count_state_words(&self) -> usize {
        count_state_words(self.prologue.line_count.into(), self.limits().len())
    }

    pub(crate) fn check_capacity(self, word_count: usize) -> Result<Self, LoadError> {
        match self.count_state_words() {
            required if required > word_count => Err(LoadError::StateTooLarge {
                required: required as u16,
            }),
            _ => Ok(self),
        }
    }

    /// Sets `state` to that in which a run starts.
    pub fn reset(&self, state: &mut [u32]) {
        state.fill(A::Value::UNSET);
        self.reset_lines(state);
    }

    /// As [`reset`](Self::reset), but keeps the previous decision.
    pub(crate) fn reset_lines(&self, state: &mut [u32]) {
        if let Some(sections) = self.split_state(state) {
            sections.memories.fill(A::Value::UNSET);
            sections.values.fill(0);
        }
    }

    /// The value of each line at the latest step.
    pub fn get_line_values(&self, state: &[u32]) -> impl Iterator<Item = A::Value> {
        let end = self.count_state_words();
        let values = state.get(end - usize::from(self.prologue.line_count)..end);
        (values.unwrap_or_default().iter()).map(|&word| A::Value::from_word(word))
    }

    /// The next decision of a run.
    pub fn decide<'b>(
        &self,
        state: &'b mut [u32],
        inputs: &[A::Value],
    ) -> Result<Decision<'b, A::Value>, InputError> {
        // Loading has verified that a step succeeds with the declared number of inputs.
        self.run_step(state, inputs).ok_or(InputError::WrongCount)
    }

    fn run_step<'b>(
        &self,
        state: &'b mut [u32],
        inputs: &[A::Value],
    ) -> Option<Decision<'b, A::Value>> {
        self.update_lines(state, inputs)?;
        let Sections {
            previous, values, ..
        } = self.split_state(state)?;
        match (self.policy).traverse(self.prologue.tree, inputs, values, Reader(&[]))? {
            Decision::Action(action) => {
                *previous.first_mut()? = action.into();
                Some(Decision::Action(action))
            }
            Decision::Allowed(actions) => Some(Decision::Allowed(actions)),
            Decision::Outputs(mut outputs) => {
                for (index, stored) in previous.iter_mut().enumerate() {
                    let word = outputs.compute_next(values)?;
                    *stored = match self.prologue.get_output(index).slew {
                        0 => word,
                        slew => limit_change::<A::Value>(
                            word,
                            self.get_previous_output(index, *stored)?,
                            slew,
                        ),
                    };
                }
                Some(Decision::Outputs(Outputs::from_words(previous)))
            }
        }
    }

    /// Computes the lines in order; `None` if `state` or `inputs` has the wrong length.
    pub fn update_lines(&self, state: &mut [u32], inputs: &[A::Value]) -> Option<()> {
        if inputs.len() != usize::from(self.policy.input_count) {
            return None;
        }
        let Sections {
            previous,
            memories,
            values,
        } = self.split_state(state)?;
        let mut lines = self.prologue.lines;
        for (index, memory) in memories.iter_mut().enumerate() {
            let line = lines.read_line()?;
            let sum = evaluate_sum(&line, Operands { inputs, values });
            if let Some(word) = self.compute_word(&line, sum, memory, previous) {
                *values.get_mut(index)? = A::Value::narrow(word, line.value_shift);
            }
        }
        if let ([], [action, counted_action]) = (self.limits(), previous) {
            *counted_action = *action;
        }
        Some(())
    }

    /// The 32-bit result of `line`, or `None` if the line keeps its value.
    fn compute_word(
        &self,
        line: &Line<'_>,
        sum: u32,
        memory: &mut u32,
        previous: &[u32],
    ) -> Option<u32> {
        let clamp = |word| apply_limits::<A::Value>(line, word);
        let is_finite = |word| A::Value::is_finite_sum(sum) && A::Value::is_finite_sum(word);
        let old = Some(*memory).filter(|&word| word != A::Value::UNSET);
        match line.form {
            Form::Plain => return Some(clamp(sum)),
            Form::Accumulate => {
                let old = old.unwrap_or_else(|| clamp(0));
                let increment = match line.parameter {
                    0 => sum,
                    bound => limit_change::<A::Value>(sum, 0, bound),
                };
                let new = A::Value::add_words(old, increment);
                *memory = if is_finite(new) { clamp(new) } else { old };
            }
            Form::Lowpass => {
                let new = old.map_or(sum, |old| A::Value::filter(old, sum, line.parameter));
                *memory = is_finite(new).then_some(new)?;
            }
            Form::Diff => {
                let new = A::Value::subtract_words(sum, old.unwrap_or(sum));
                *memory = is_finite(new).then_some(sum)?;
                return Some(new);
            }
            Form::Previous if self.limits().is_empty() => {
                let is_chosen = *previous.first()? == u32::from(line.control);
                return Some(if is_chosen { sum } else { 0 });
            }
            Form::Previous => {
                let index = usize::from(line.control);
                let output = self.get_previous_output(index, *previous.get(index)?)?;
                let output = Some(A::Value::from_word(output));
                return Some(A::Value::add(A::Value::ADDITIVE_IDENTITY, sum, output));
            }
            Form::DwellSteps => {
                let &[action, counted_action] = previous.first_chunk()?;
                if action == A::Value::UNSET {
                    return None;
                }
                let count = old.filter(|_| action == counted_action).unwrap_or(0);
                *memory = clamp(A::Value::add_words(count, sum));
            }
        }
        Some(*memory)
    }

    /// Replaces the previous value of the output at `index`, unless `value` is not finite.
    pub fn set_output(&self, state: &mut [u32], index: usize, value: A::Value) {
        let word = value.to_word();
        if let Some(stored) = state.get_mut(index)
            && index < self.limits().len()
            && A::Value::is_finite_word(word)
        {
            let rounding = self.prologue.get_output(index).rounding;
            *stored = A::Value::finalize_output(word, rounding);
        }
    }

    /// [`set_output`](Self::set_output) for each of `outputs`.
    pub(crate) fn set_outputs(&self, state: &mut [u32], outputs: &[A::Value]) {
        for (index, &value) in outputs.iter().enumerate() {
            self.set_output(state, index, value);
        }
    }

    /// Replaces the previous action, if the policy has actions.
    pub fn set_action(&self, state: &mut [u32], action: u8) {
        if let ([], Some(stored)) = (self.limits(), state.first_mut()) {
            *stored = action.into();
        }
    }

    /// It is clamped here, since it may come from the caller or from a blob with wider limits.
    fn get_previous_output(&self, index: usize, stored: u32) -> Option<u32> {
        let word = if stored == A::Value::UNSET {
            self.prologue.get_output(index).initial
        } else {
            stored
        };
        let limits = self.limits().get(index)?.map(u32::from_le_bytes);
        Some(clamp_word::<A::Value>(word, limits))
    }

    fn limits(&self) -> &'a [Limits] {
        self.policy.limits.as_chunks().0.as_chunks().0
    }

    fn split_state<'s>(&self, state: &'s mut [u32]) -> Option<Sections<'s>> {
        let line_count = usize::from(self.prologue.line_count);
        let (previous, rest) =
            state.split_at_mut_checked(count_state_words(0, self.limits().len()))?;
        let (memories, rest) = rest.split_at_mut_checked(line_count)?;
        Some(Sections {
            previous,
            memories,
            values: rest.get_mut(..line_count)?,
        })
    }
}

/// The 32-bit words of state that the interpreter needs for a policy with this many `let` lines and
/// outputs. A policy with actions has no outputs.
#[must_use]
pub const fn count_state_words(line_count: usize, output_count: usize) -> usize {
    2 * line_count + if output_count == 0 { 2 } else { output_count }
}

/// Computes `lines`, which are all plain, in `buffer`. Returns their values.
pub(crate) fn compute_plain_lines<'b, V: Value>(
    mut lines: Reader<'_>,
    inputs: &[V],
    buffer: &'b mut [u32],
) -> Option<&'b [u32]> {
    let mut count = 0;
    while let Some(line) = lines.read_line() {
        let values = buffer.get(..count)?;
        let word = apply_limits::<V>(&line, evaluate_sum(&line, Operands { inputs, values }));
        *buffer.get_mut(count)? = V::narrow(word, line.value_shift);
        count += 1;
    }
    buffer.get(..count)
}

fn evaluate_sum<V: Value>(line: &Line<'_>, operands: Operands<'_, V>) -> u32 {
    V::shift_right(sum_addends(line.addends, operands), line.shift)
}

fn apply_limits<V: Value>(line: &Line<'_>, word: u32) -> u32 {
    (line.limits).map_or(word, |limits| clamp_word::<V>(word, limits))
}

/// The nearest value to `word` that lies within `max_change` of `centre`.
fn limit_change<V: Value>(word: u32, centre: u32, max_change: u32) -> u32 {
    let limits = [
        V::subtract_words(centre, max_change),
        V::add_words(centre, max_change),
    ];
    clamp_word::<V>(word, limits)
}
