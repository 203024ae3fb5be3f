//! The interpreter of a tree, and of a policy with no state.

use core::marker::PhantomData;

use crate::arithmetic::{Operands, Value, clamp_word, evaluate_condition, sum_addends};
use crate::format::{LINES, Limits, MAX_LINES, Node, Prologue, Reader};
use crate::interpreter::compute_plain_lines;
use crate::{Arithmetic, InputError};

/// A validated stateless blob, which is evaluated in place: nothing is copied to RAM.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a, A> {
    pub(crate) code: &'a [u8],
    pub(crate) limits: &'a [u8],
    pub(crate) input_count: u8,
    pub(crate) arithmetic: PhantomData<A>,
}

/// A policy's decision. The fingerprint that it was loaded with determines the variant.
#[derive(Clone, Debug)]
pub enum Decision<'a, V> {
    /// The index of an action.
    Action(u8),
    /// The allowed actions: bit `i` stands for action `i`.
    Allowed(u32),
    /// One value per output.
    Outputs(Outputs<'a, V>),
}

impl<'a, A: Arithmetic> Policy<'a, A> {
    /// The decision on `inputs`, which are in the declared order. A condition on NaN is false.
    ///
    /// # Errors
    /// If the policy declares another number of inputs.
    #[inline]
    pub fn decide<'b>(&self, inputs: &'b [A::Value]) -> Result<Decision<'b, A::Value>, InputError>
    where
        'a: 'b,
    {
        if inputs.len() != usize::from(self.input_count) {
            return Err(InputError::WrongCount);
        }
        // Loading has verified that the traversal reaches a leaf with that number of inputs.
        let decision = if !A::SUPPORTS_SUMS {
            self.traverse_inline(self.code, inputs, &[], Reader(&[]))
        } else if self.code.first() == Some(&LINES) {
            self.decide_with_lines(inputs)
        } else {
            self.traverse(self.code, inputs, &[], Reader(&[]))
        };
        decision.ok_or(InputError::WrongCount)
    }

    /// As [`decide`](Self::decide), for sensors that may fail.
    ///
    /// # Errors
    /// Also if an input is infinite or NaN.
    pub fn decide_checked<'b>(
        &self,
        inputs: &'b [A::Value],
    ) -> Result<Decision<'b, A::Value>, InputError>
    where
        'a: 'b,
    {
        check_finite(inputs)?;
        self.decide(inputs)
    }

    // Not inlined, so that only a policy with `let` lines needs their buffer on the stack.
    #[inline(never)]
    fn decide_with_lines<'b>(&self, inputs: &'b [A::Value]) -> Option<Decision<'b, A::Value>>
    where
        'a: 'b,
    {
        let Prologue { lines, tree, .. } = Prologue::parse(self.code)?;
        let mut buffer = [0; MAX_LINES];
        let values = compute_plain_lines(lines, inputs, &mut buffer)?;
        self.traverse(tree, inputs, values, lines)
    }

    /// Evaluates `tree` on `inputs` and the `values` of the `let` lines. The outputs will compute
    /// `lines` again. Not inlined, so that its callers share one copy.
    #[inline(never)]
    pub(crate) fn traverse<'b>(
        &self,
        tree: &'a [u8],
        inputs: &'b [A::Value],
        values: &[u32],
        lines: Reader<'a>,
    ) -> Option<Decision<'b, A::Value>>
    where
        'a: 'b,
    {
        self.traverse_inline(tree, inputs, values, lines)
    }

    #[inline(always)]
    fn traverse_inline<'b>(
        &self,
        tree: &'a [u8],
        inputs: &'b [A::Value],
        values: &[u32],
        lines: Reader<'a>,
    ) -> Option<Decision<'b, A::Value>>
    where
        'a: 'b,
    {
        let (mut code, operands) = (Reader(tree), Operands { inputs, values });
        loop {
            match code.read_node(A::SUPPORTS_SUMS)? {
                Node::Condition {
                    side,
                    tag,
                    threshold,
                    skip,
                } => {
                    if !evaluate_condition(side, tag, threshold, operands)? {
                        code.take_branch(skip)?;
                    }
                }
                Node::Action(action) => return Some(Decision::Action(action)),
                Node::Allowed(actions) => return Some(Decision::Allowed(actions)),
                Node::Guards(guards) => return guards.evaluate(operands).map(Decision::Allowed),
                Node::Outputs(sums) => {
                    return Some(Decision::Outputs(Outputs {
                        sums,
                        limits: self.limits.as_chunks().0.as_chunks().0,
                        inputs,
                        lines,
                        computed: &[],
                    }));
                }
            }
        }
    }
}

pub(crate) fn check_finite<V: Value>(inputs: &[V]) -> Result<(), InputError> {
    let is_finite = |input: &V| V::is_finite_word(input.to_word());
    (inputs.iter().all(is_finite).then_some(())).ok_or(InputError::NotFinite)
}

/// Yields each output in the declared order, clamped to its range. A NaN becomes the value in range
/// that is nearest to zero.
#[derive(Clone, Debug)]
pub struct Outputs<'a, V> {
    sums: Reader<'a>,
    limits: &'a [Limits],
    inputs: &'a [V],
    /// The plain `let` lines that the sums read. They are computed again for each output, since a
    /// decision has no storage for their values.
    lines: Reader<'a>,
    /// The outputs that a state holds, in place of sums.
    computed: &'a [u32],
}

impl<'a, V: Value> Outputs<'a, V> {
    #[inline]
    pub(crate) fn from_words(computed: &'a [u32]) -> Self {
        Self {
            sums: Reader(&[]),
            limits: &[],
            inputs: &[],
            lines: Reader(&[]),
            computed,
        }
    }

    /// The next output, given the `values` of the `let` lines.
    #[inline(never)]
    pub(crate) fn compute_next(&mut self, values: &[u32]) -> Option<u32> {
        let limits = self.limits.split_off_first()?.map(u32::from_le_bytes);
        let ((addends, shift), inputs) = (self.sums.read_output()?, self.inputs);
        let sum = sum_addends(addends, Operands { inputs, values });
        Some(clamp_word::<V>(V::finalize_output(sum, shift), limits))
    }

    #[inline(never)]
    fn compute_next_with_lines(&mut self) -> Option<u32> {
        self.limits.first()?;
        let mut buffer = [0; MAX_LINES];
        self.compute_next(compute_plain_lines(self.lines, self.inputs, &mut buffer)?)
    }
}

impl<V: Value> Iterator for Outputs<'_, V> {
    type Item = V;

    fn next(&mut self) -> Option<V> {
        let word = match self.computed.split_off_first() {
            Some(&word) => word,
            None if self.lines.0.is_empty() => self.compute_next(&[])?,
            None => self.compute_next_with_lines()?,
        };
        Some(V::from_word(word))
    }
}
