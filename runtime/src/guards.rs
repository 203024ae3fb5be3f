//! A shield's guards: one Boolean expression of `and` and `or` per action.

use crate::arithmetic::{Operands, Value, evaluate_condition};
use crate::format::{Node, Reader, Side};

/// The tag of [`Guards`].
pub const GUARDS: u8 = 3;

/// Sets of actions, in which bit `i` stands for action `i`, and the conditions of the guards.
#[derive(Clone, Copy, Debug)]
pub struct Guards<'a> {
    /// The actions that are always allowed.
    pub unconditional: u32,
    /// What is allowed when nothing else is: at most one action.
    pub fallback: u32,
    /// Condition nodes. Instead of a skip, each has the level of the operator that follows it, the
    /// index of its action, and 0. An odd level is `or`, an even one is `and`, and a higher one
    /// binds tighter. Level 0 ends the guard.
    pub conditions: Reader<'a>,
}

impl Guards<'_> {
    /// The allowed actions. It short-circuits, and needs no stack for nesting.
    pub(crate) fn evaluate<V: Value>(mut self, operands: Operands<'_, V>) -> Option<u32> {
        let (mut allowed, mut value) = (self.unconditional, false);
        // The level of the operator whose result is already known to be `value`.
        let mut decided_level = None;
        while let Some(Node::Condition {
            side,
            tag,
            threshold,
            skip: &[level, action, _],
        }) = self.conditions.read_node(true)
        {
            match decided_level {
                None => value = evaluate_condition(side, tag, threshold, operands)?,
                Some(decided_level) if level >= decided_level => continue,
                Some(_) => {}
            }
            decided_level = (level != 0 && value == (level % 2 == 1)).then_some(level);
            if level == 0 {
                allowed |= u32::from(value).wrapping_shl(action.into());
            }
        }
        Some(if allowed == 0 { self.fallback } else { allowed })
    }

    /// Whether it contains only complete guards on declared actions, and every condition satisfies
    /// `is_condition_valid`.
    pub(crate) fn is_valid(
        mut self,
        last_action: u8,
        is_condition_valid: impl Fn(Side<'_>, u8) -> bool,
    ) -> bool {
        let mut last_level = 0;
        while !self.conditions.0.is_empty() {
            match self.conditions.read_node(true) {
                Some(Node::Condition {
                    side,
                    tag,
                    skip: &[level, action, 0],
                    ..
                }) if action <= last_action && is_condition_valid(side, tag) => {
                    last_level = level;
                }
                _ => return false,
            }
        }
        last_level == 0
            && last_action < 32
            && (self.unconditional | self.fallback) >> last_action <= 1
            && self.fallback & self.fallback.wrapping_sub(1) == 0
    }
}
