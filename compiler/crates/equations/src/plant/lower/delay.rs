//! Lowers `delay(x, steps)` to delay lines.

use std::ops::Range;

use treeforge_policy::Result;

use super::{Frame, Instant, Lowering};
use crate::expression::NodeIndex;
use crate::{Binary, DelayLine, MAX_DELAY_STEPS, Operation, Unary, Value};

impl Lowering<'_> {
    /// A fractional delay interpolates between the two nearest steps.
    pub(super) fn lower_delay(
        &mut self,
        operand: NodeIndex,
        steps: NodeIndex,
        frame: &Frame,
        span: &Range<usize>,
    ) -> Result<Value> {
        let subdivision = self.builder.constant(self.source.subdivision as f32);
        let mut steps = (self.builder).binary(Binary::Mul, frame.nodes[steps], subdivision);
        let bounds = self.builder.bounds(steps);
        if bounds.high < 0.0 {
            return Err(self
                .source
                .build_error(span.clone(), "the number of steps is negative"));
        }
        if bounds.high > MAX_DELAY_STEPS as f32 {
            let message = format!(
                "the number of steps must be known to be at most {MAX_DELAY_STEPS}: bound it, as in `min(steps, 100)` or `?(0, 100)`"
            );
            return Err(self.source.build_error(span.clone(), &message));
        }
        if bounds.is_integer {
            return Ok(self.read_past_value(operand, steps, frame));
        }
        let (zero, one) = (self.builder.constant(0.0), self.builder.constant(1.0));
        if bounds.low < 0.0 {
            steps = self.builder.binary(Binary::Max, zero, steps);
        }
        let fewer_steps = self.builder.unary(Unary::Floor, steps);
        let more_steps = self.builder.binary(Binary::Add, fewer_steps, one);
        let newer = self.read_past_value(operand, fewer_steps, frame);
        let older = self.read_past_value(operand, more_steps, frame);
        let builder = &mut self.builder;
        let fraction = builder.binary(Binary::Sub, steps, fewer_steps);
        let difference = builder.binary(Binary::Sub, older, newer);
        let correction = builder.binary(Binary::Mul, difference, fraction);
        Ok(builder.binary(Binary::Add, newer, correction))
    }

    /// The value of `operand` an integer number of `steps` before `frame`.
    fn read_past_value(&mut self, operand: NodeIndex, steps: Value, frame: &Frame) -> Value {
        let current = frame.nodes[operand];
        let past = match frame.instant {
            Instant::Initial => self.builder.constant(0.0),
            Instant::Old | Instant::New => self.read_line(current, steps),
            Instant::Intermediate => self.read_line(self.old_nodes[operand], steps),
            // The observation belongs to the next step, so this step is one of the `steps`.
            Instant::Observed => {
                let one = self.builder.constant(1.0);
                let remaining_steps = self.builder.binary(Binary::Sub, steps, one);
                let past = self.read_line(self.old_nodes[operand], remaining_steps);
                self.select_current(remaining_steps, self.old_nodes[operand], past)
            }
        };
        self.select_current(steps, current, past)
    }

    /// `current` if `steps` is less than 1, and otherwise `past`.
    fn select_current(&mut self, steps: Value, current: Value, past: Value) -> Value {
        let one = self.builder.constant(1.0);
        let is_current = self.builder.binary(Binary::Less, steps, one);
        self.builder.select(is_current, current, past)
    }

    /// The value of `input` at least 1 and otherwise `steps` steps ago.
    fn read_line(&mut self, input: Value, steps: Value) -> Value {
        let capacity = self
            .builder
            .bounds(steps)
            .high
            .clamp(1.0, MAX_DELAY_STEPS as f32) as u32;
        let line = DelayLine { input, capacity };
        let builder = &mut self.builder;
        let index = *self
            .delay_lines
            .entry(line)
            .or_insert_with(|| builder.add_delay_line(line));
        builder.push(Operation::Delay(index, steps))
    }
}
