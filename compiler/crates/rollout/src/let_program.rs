//! The `let` lines and slew limits of several controllers, as one program for lanes.
//!
//! Lines of the same form on the same signals share a *slot*, whatever their constants. Every lane
//! computes every slot, and its tree reads only those of its own lines.

use std::mem::{Discriminant, discriminant};

use treeforge_envs::Real;
use treeforge_policy::{Controller, LetForm, Output, Range};

use super::program::{Constant, add_terms, clamp_number, list_weighted_signals};

/// The state of a filter or a difference before its first finite argument.
const UNINITIALIZED: f32 = f32::NAN;

struct Slot<'a> {
    /// That of its first line, whose constants do not count.
    form: &'a LetForm,
    signals: Vec<usize>,
}

/// What lines must agree on, beside their signals, to share a slot.
fn get_shape(form: &LetForm) -> (Discriminant<LetForm>, usize) {
    let detail = match *form {
        LetForm::Plain { range, .. } => usize::from(range.is_some()),
        LetForm::Previous { control } => control,
        _ => 0,
    };
    (discriminant(form), detail)
}

/// The state is the previous outputs (or the previous action and its dwell), then that of each slot.
pub(super) struct LetProgram<'a> {
    slots: Vec<Slot<'a>>,
    outputs: &'a [Output],
    /// The signal of the first slot.
    first_signal: usize,
    /// For each controller, the slot of each of its lines.
    assignments: Vec<Vec<usize>>,
}

impl<'a> LetProgram<'a> {
    /// `None` if the `controllers` have neither lines nor slew limits.
    pub fn new(
        controllers: &[Controller<'a>],
        input_count: usize,
        outputs: &'a [Output],
    ) -> Option<Self> {
        let has_lines = |controller: &Controller<'_>| !controller.lets().is_empty();
        if !controllers.iter().any(has_lines) && !controllers[0].is_stateful() {
            return None;
        }
        let mut program = Self {
            slots: Vec::new(),
            outputs,
            first_signal: 1 + input_count,
            assignments: Vec::with_capacity(controllers.len()),
        };
        for (index, controller) in controllers.iter().enumerate() {
            program.assignments.push(Vec::new());
            for line in controller.lets() {
                let slot = program.find_slot(index, &line.form);
                program.assignments[index].push(slot);
            }
        }
        Some(program)
    }

    /// A slot for the next line of the `controller`. It follows the slots that the line reads.
    fn find_slot(&mut self, controller: usize, form: &'a LetForm) -> usize {
        let terms = (form.sum().into_iter())
            .flat_map(|sum| list_weighted_signals(sum, |input| self.get_signal(controller, input)));
        let signals: Vec<usize> = terms.map(|(signal, _)| signal).collect();
        let fits = |(index, slot): &(usize, &Slot<'_>)| {
            get_shape(slot.form) == get_shape(form)
                && slot.signals == signals
                && !self.assignments[controller].contains(index)
        };
        let known = self.slots.iter().enumerate().find(fits);
        known.map(|(index, _)| index).unwrap_or_else(|| {
            self.slots.push(Slot { form, signals });
            self.slots.len() - 1
        })
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// The signal that a term of the `controller` reads as `input`.
    pub fn get_signal(&self, controller: usize, input: usize) -> usize {
        match (input + 1).checked_sub(self.first_signal) {
            None => input + 1,
            Some(line) => self.first_signal + self.assignments[controller][line],
        }
    }

    /// Appends the constants and the initial state of the `controller` with this `index`. A slot that
    /// it does not use gets zeros.
    pub fn write_constants(
        &self,
        index: usize,
        controller: &Controller<'_>,
        constants: &mut Vec<f32>,
        state: &mut Vec<f32>,
    ) {
        match self.outputs {
            [] => state.extend([-1.0, 0.0]),
            outputs => state.extend(outputs.iter().map(|output| output.clamp_and_round(0.0))),
        }
        for (slot_index, slot) in self.slots.iter().enumerate() {
            let line = (self.assignments[index].iter()).position(|&own| own == slot_index);
            let form = line.map_or(slot.form, |line| &controller.lets()[line].form);
            let start = constants.len();
            let terms = (form.sum().into_iter()).flat_map(|sum| list_weighted_signals(sum, |_| 0));
            constants.extend(terms.map(|(_, weight)| weight));
            let range = form.declared_range();
            constants.extend(
                range
                    .into_iter()
                    .flat_map(|Range { low, high }| [low, high]),
            );
            match *form {
                LetForm::Accumulate {
                    max_increment,
                    range,
                    ..
                } => {
                    constants.push(max_increment.unwrap_or(f32::INFINITY));
                    state.push(range.clamp(0.0));
                }
                LetForm::Lowpass { alpha, .. } => {
                    constants.push(alpha);
                    state.push(UNINITIALIZED);
                }
                LetForm::Diff { .. } => state.extend([UNINITIALIZED, 0.0]),
                LetForm::Plain { .. } | LetForm::Previous { .. } | LetForm::DwellSteps { .. } => {}
            }
            if line.is_none() {
                constants[start..].fill(0.0);
            }
        }
    }

    /// Computes the slots' `signals`, and returns the `constants` after those that it read. It is compiled
    /// once for each SIMD level, and not again for each plant.
    #[inline(never)]
    pub fn update<'c, R: Real, C: Constant>(
        &self,
        signals: &mut [R],
        state: &mut [R],
        mut constants: &'c [C],
    ) -> &'c [C] {
        R::vectorized(
            #[inline(always)]
            || {
                let history_len = if self.outputs.is_empty() {
                    2
                } else {
                    self.outputs.len()
                };
                let (history, mut state) = state.split_at_mut(history_len);
                for (index, slot) in self.slots.iter().enumerate() {
                    let weights;
                    (weights, constants) = constants.split_at(slot.signals.len());
                    let x = add_terms(&slot.signals, false, signals, weights);
                    signals[self.first_signal + index] =
                        self.compute_value(slot.form, x, history, &mut state, &mut constants);
                }
                constants
            },
        )
    }

    /// Takes the line's own `state` and `constants` from their fronts.
    #[inline(always)]
    fn compute_value<R: Real>(
        &self,
        form: &LetForm,
        x: R,
        history: &[R],
        state: &mut &mut [R],
        constants: &mut &[impl Constant],
    ) -> R {
        match *form {
            LetForm::Plain { range: None, .. } => x,
            LetForm::Plain { .. } => {
                clamp_number(x, take_constant(constants), take_constant(constants))
            }
            LetForm::Previous { control } if self.outputs.is_empty() => {
                R::select((history[0] - control as f32).abs().less(0.5), 1.0, 0.0)
            }
            LetForm::Previous { control } => history[control],
            LetForm::DwellSteps { .. } => clamp_number(
                history[1],
                take_constant(constants),
                take_constant(constants),
            ),
            LetForm::Accumulate { .. } => {
                let (low, high): (R, R) = (take_constant(constants), take_constant(constants));
                let (bound, total): (R, _) = (take_constant(constants), take_state(state));
                let new = *total + x.clamp(-bound, bound);
                *total = R::select(is_finite(x) & is_finite(new), new.clamp(low, high), *total);
                *total
            }
            LetForm::Lowpass { .. } => {
                let (alpha, old): (R, _) = (take_constant(constants), take_state(state));
                // An argument that is not finite gives a new value that is not finite.
                let new = R::select(old.at_most(*old), *old + alpha * (x - *old), x);
                *old = R::select(is_finite(new), new, *old);
                R::select(old.at_most(*old), *old, 0.0)
            }
            LetForm::Diff { .. } => {
                let (argument, value) = (take_state(state), take_state(state));
                let new = x - R::select(argument.at_most(*argument), *argument, x);
                *argument = R::select(is_finite(new), x, *argument);
                *value = R::select(is_finite(new), new, *value);
                *value
            }
        }
    }

    /// Applies the slew limits to the `action`, and records it in the `state`.
    #[inline(never)]
    pub fn commit<R: Real>(&self, action: &mut [R], state: &mut [R]) {
        R::vectorized(
            #[inline(always)]
            || {
                if self.outputs.is_empty() {
                    let is_same = (action[0] - state[0]).abs().less(0.5);
                    (state[0], state[1]) = (action[0], R::select(is_same, state[1] + 1.0, 1.0));
                }
                for (index, output) in self.outputs.iter().enumerate() {
                    if let Some(slew) = output.slew {
                        action[index] =
                            action[index].clamp(state[index] - slew, state[index] + slew);
                    }
                    state[index] = action[index];
                }
            },
        );
    }
}

#[inline(always)]
fn is_finite<R: Real>(value: R) -> R::Mask {
    value.abs().less(f32::INFINITY)
}

#[inline(always)]
fn take_constant<R: Real>(constants: &mut &[impl Constant]) -> R {
    let first = constants.split_off_first();
    first.expect("`write_constants` wrote it").load()
}

#[inline(always)]
fn take_state<'a, R>(state: &mut &'a mut [R]) -> &'a mut R {
    let first = state.split_off_first_mut();
    first.expect("`write_constants` wrote it")
}
