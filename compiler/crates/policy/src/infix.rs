//! A guard as a blob stores it: each atom with the level of the operator that follows it.
//!
//! An odd level is `or`, an even one is `and`, and a higher one binds tighter. Level 0 ends the formula.

use treeforge_runtime::format::{self, Node, Side};

use super::{Formula, Guards, MAX_OUTPUTS};

impl<T: Clone> Guards<T> {
    /// Guards that the runtime has validated, with a condition for each of [`MAX_OUTPUTS`] actions.
    /// `decode_condition` takes a condition's side, tag and threshold.
    pub fn decode(
        mut stored: format::Guards<'_>,
        decode_condition: impl Fn(Side<'_>, u8, u32) -> Option<T>,
    ) -> Option<Self> {
        let is_unconditional = |action: usize| stored.unconditional >> action & 1 == 1;
        let mut cases: Vec<_> = (0..MAX_OUTPUTS)
            .map(|action| vec![Formula::constant(is_unconditional(action))])
            .collect();
        let mut infix = Vec::new();
        while let Some(Node::Condition {
            side,
            tag,
            threshold,
            skip: &[level, action, _],
        }) = stored.conditions.read_node(true)
        {
            infix.push((decode_condition(side, tag, threshold)?, level));
            if level == 0 {
                cases[usize::from(action)].push(Formula::from_infix(&std::mem::take(&mut infix)));
            }
        }
        Some(Self {
            formulas: cases.into_iter().map(Formula::any).collect(),
            fallback: stored
                .fallback
                .checked_ilog2()
                .map(|action| action as usize),
        })
    }
}

impl<A> Formula<A> {
    /// Each atom, with its level. The formula must not be constant.
    pub fn to_infix(&self) -> Vec<(&A, u8)> {
        let mut infix = Vec::new();
        self.append_infix(1, 0, &mut infix);
        infix
    }

    fn append_infix<'a>(
        &'a self,
        min_level: u8,
        following_level: u8,
        infix: &mut Vec<(&'a A, u8)>,
    ) {
        let (parts, level) = match self {
            Self::Atom(atom) => return infix.push((atom, following_level)),
            Self::All(parts) => (parts, min_level.next_multiple_of(2)),
            Self::Any(parts) => (parts, min_level | 1),
        };
        for (index, part) in parts.iter().enumerate() {
            let is_last = index + 1 == parts.len();
            part.append_infix(level, if is_last { following_level } else { level }, infix);
        }
    }

    /// The formula of `infix`, which must not be empty. Its last level is ignored.
    fn from_infix(infix: &[(A, u8)]) -> Self
    where
        A: Clone,
    {
        let Some(loosest) = infix[..infix.len() - 1]
            .iter()
            .map(|&(_, level)| level)
            .min()
        else {
            return Self::Atom(infix[0].0.clone());
        };
        let parts = infix
            .split_inclusive(|&(_, level)| level == loosest)
            .map(Self::from_infix);
        if loosest % 2 == 1 {
            Self::any(parts)
        } else {
            Self::all(parts)
        }
    }
}
