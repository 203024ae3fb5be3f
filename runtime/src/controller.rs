//! A policy together with its state.

use crate::policy::check_finite;
use crate::{Arithmetic, Decision, InputError, Interpreter, LoadError};

/// A validated blob, stateful or not, and the state of its run. The blob is evaluated in place.
///
/// The state has a capacity of `WORDS` 32-bit words. An emitted file states what its own policy
/// needs as `STATE_WORDS`; see also [`count_state_words`](crate::count_state_words).
#[derive(Clone, Debug)]
pub struct Controller<'a, A, const WORDS: usize> {
    interpreter: Interpreter<'a, A>,
    state: [u32; WORDS],
}

impl<'a, A: Arithmetic, const WORDS: usize> Controller<'a, A, WORDS> {
    /// As [`Policy::load`](crate::Policy::load), but it accepts a stateful blob, and rejects any
    /// blob that needs more than `WORDS` words. The state is that in which a run starts.
    pub fn load(bytes: &'a [u8], fingerprint: u64) -> Result<Self, LoadError> {
        let mut controller = Self {
            interpreter: Interpreter::load(bytes, fingerprint)?.check_capacity(WORDS)?,
            state: [0; WORDS],
        };
        controller.reset();
        Ok(controller)
    }

    /// Starts a new run.
    pub fn reset(&mut self) {
        self.interpreter.reset(&mut self.state);
    }

    /// The next decision of the run. Call it once per period.
    ///
    /// # Errors
    /// If the policy declares another number of inputs. The state is then unchanged.
    pub fn decide(&mut self, inputs: &[A::Value]) -> Result<Decision<'_, A::Value>, InputError> {
        self.interpreter.decide(&mut self.state, inputs)
    }

    /// As [`decide`](Self::decide), for sensors that may fail.
    ///
    /// # Errors
    /// Also if an input is infinite or NaN.
    pub fn decide_checked(
        &mut self,
        inputs: &[A::Value],
    ) -> Result<Decision<'_, A::Value>, InputError> {
        check_finite(inputs)?;
        self.decide(inputs)
    }

    /// Replaces the latest decision with the `outputs` that the actuators received. Each is clamped
    /// and rounded as declared, and one that is not finite is ignored.
    pub fn set_outputs(&mut self, outputs: &[A::Value]) {
        self.interpreter.set_outputs(&mut self.state, outputs);
    }

    /// Replaces the latest decision with the `action` that the plant received.
    pub fn set_action(&mut self, action: u8) {
        self.interpreter.set_action(&mut self.state, action);
    }
}
