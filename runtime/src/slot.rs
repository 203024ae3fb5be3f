//! A RAM buffer for a policy that is replaced in the field.

use core::marker::PhantomData;

use crate::arithmetic::Value;
use crate::format::{Blob, Limits};
use crate::policy::check_finite;
use crate::{Arithmetic, Decision, InputError, Interpreter, LoadError, Policy};

/// Always holds a checked policy for one interface. Any blob of up to `CAPACITY` bytes fits.
///
/// The output limits of its first blob are the firmware's: a later blob may narrow them, and is
/// rejected if it exceeds them.
///
/// With `WORDS` at its default of 0, it rejects stateful blobs, and decides through
/// [`policy`](Self::policy). Otherwise it also holds `WORDS` words of state, and has the methods of
/// a [`Controller`](crate::Controller).
#[derive(Clone, Debug)]
pub struct Slot<A, const CAPACITY: usize, const WORDS: usize = 0> {
    state: [u32; WORDS],
    /// The first blob's limits, then the current limits, then the current code.
    bytes: [u8; CAPACITY],
    layout: Layout,
    /// As a blob states it, without the limits.
    fingerprint: u64,
    arithmetic: PhantomData<A>,
}

/// The sizes of the policy in a slot.
#[derive(Clone, Copy, Debug)]
struct Layout {
    code_length: usize,
    limits_length: usize,
    input_count: u8,
}

impl Layout {
    #[inline]
    fn locate_policy<A>(self, bytes: &[u8]) -> Policy<'_, A> {
        let current = bytes.get(self.limits_length..).unwrap_or_default();
        let (limits, rest) = (current.split_at_checked(self.limits_length)).unwrap_or_default();
        Policy {
            code: rest.get(..self.code_length).unwrap_or_default(),
            limits,
            input_count: self.input_count,
            arithmetic: PhantomData,
        }
    }
}

impl<A: Arithmetic, const CAPACITY: usize> Slot<A, CAPACITY> {
    /// The policy that it holds.
    #[inline]
    pub fn policy(&self) -> Policy<'_, A> {
        self.layout.locate_policy(&self.bytes)
    }
}

impl<A: Arithmetic, const CAPACITY: usize, const WORDS: usize> Slot<A, CAPACITY, WORDS> {
    /// A slot that holds `blob`, and takes only blobs made for the interface `fingerprint`.
    pub fn new(blob: &[u8], fingerprint: u64) -> Result<Self, LoadError> {
        let first = Self::load_policy(blob, fingerprint)?;
        let mut slot = Self {
            state: [A::Value::UNSET; WORDS],
            bytes: [0; CAPACITY],
            layout: Layout {
                code_length: 0,
                limits_length: first.limits.len(),
                input_count: first.input_count,
            },
            fingerprint: Blob::parse(blob)?.fingerprint,
            arithmetic: PhantomData,
        };
        slot.write_bytes(0, first.limits, &[])?;
        slot.store_policy(first)?;
        Ok(slot)
    }

    /// Takes a copy of the policy in `blob`. If it is rejected, the old policy and its state stay.
    ///
    /// Otherwise every `let` line starts again from its initial value. The previous decision is
    /// kept, within the new output limits, so `previous` and `slew` continue from what the plant
    /// last received.
    pub fn replace(&mut self, blob: &[u8]) -> Result<(), LoadError> {
        self.store_policy(Self::load_policy(blob, self.fingerprint)?)
    }

    /// See [`Controller::reset`](crate::Controller::reset).
    pub fn reset(&mut self) {
        let (interpreter, state) = self.split_interpreter();
        interpreter.reset(state);
    }

    /// See [`Controller::decide`](crate::Controller::decide).
    pub fn decide(&mut self, inputs: &[A::Value]) -> Result<Decision<'_, A::Value>, InputError> {
        let (interpreter, state) = self.split_interpreter();
        interpreter.decide(state, inputs)
    }

    /// See [`Controller::decide_checked`](crate::Controller::decide_checked).
    pub fn decide_checked(
        &mut self,
        inputs: &[A::Value],
    ) -> Result<Decision<'_, A::Value>, InputError> {
        check_finite(inputs)?;
        self.decide(inputs)
    }

    /// See [`Controller::set_outputs`](crate::Controller::set_outputs).
    pub fn set_outputs(&mut self, outputs: &[A::Value]) {
        let (interpreter, state) = self.split_interpreter();
        interpreter.set_outputs(state, outputs);
    }

    /// See [`Controller::set_action`](crate::Controller::set_action).
    pub fn set_action(&mut self, action: u8) {
        let (interpreter, state) = self.split_interpreter();
        interpreter.set_action(state, action);
    }

    fn load_policy(blob: &[u8], fingerprint: u64) -> Result<Policy<'_, A>, LoadError> {
        if WORDS == 0 {
            return Policy::load(blob, fingerprint);
        }
        Ok((Interpreter::load(blob, fingerprint)?.check_capacity(WORDS)?).policy)
    }

    fn split_interpreter(&mut self) -> (Interpreter<'_, A>, &mut [u32]) {
        const { assert!(WORDS > 0, "a slot with no state decides through `policy()`") };
        let policy = self.layout.locate_policy(&self.bytes);
        (Interpreter::new(policy), &mut self.state)
    }

    fn store_policy(&mut self, policy: Policy<'_, A>) -> Result<(), LoadError> {
        if policy.limits.len() != self.layout.limits_length {
            return Err(LoadError::Malformed);
        }
        if A::SUPPORTS_SUMS && !are_within::<A::Value>(policy.limits, &self.bytes) {
            return Err(LoadError::WiderLimits);
        }
        self.write_bytes(self.layout.limits_length, policy.limits, policy.code)?;
        self.layout.code_length = policy.code.len();
        if WORDS > 0 {
            Interpreter::new(policy).reset_lines(&mut self.state);
        }
        Ok(())
    }

    /// Writes `limits` and then `code` at `offset`, or nothing if they do not fit.
    fn write_bytes(&mut self, offset: usize, limits: &[u8], code: &[u8]) -> Result<(), LoadError> {
        let end = offset + limits.len() + code.len();
        let target = self.bytes.get_mut(offset..end).ok_or(LoadError::TooLarge)?;
        for (byte, source) in target.iter_mut().zip(limits.iter().chain(code)) {
            *byte = *source;
        }
        Ok(())
    }
}

/// Whether each range in `inner` lies within the range at the same index in `outer`.
fn are_within<V: Value>(inner: &[u8], outer: &[u8]) -> bool {
    let to_sort_keys =
        |limits: &Limits| limits.map(|word| V::to_sort_key(u32::from_le_bytes(word)));
    let [inner, outer] = [inner, outer].map(|bytes| bytes.as_chunks().0.as_chunks().0);
    (inner
        .iter()
        .map(to_sort_keys)
        .zip(outer.iter().map(to_sort_keys)))
    .all(|([low, high], [min, max])| min <= low && high <= max)
}
