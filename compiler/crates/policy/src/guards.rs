//! A shield as one condition an action. A tree would need a leaf for every combination of
//! independent conditions.

use serde::{Deserialize, Serialize};

use super::{Condition, Formula, Interface};

/// The most conditions in all guards together.
pub const MAX_GUARD_CONDITIONS: usize = 2048;
/// The deepest nesting of `and` and `or` in a guard.
pub const MAX_GUARD_DEPTH: usize = 140;

/// The conditions under which a shield allows its actions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guards<T = Condition> {
    /// One an action.
    pub formulas: Vec<Formula<T>>,
    /// The action that is allowed when no condition holds.
    pub fallback: Option<usize>,
}

impl<T> Guards<T> {
    /// The allowed actions, given which conditions hold: bit `i` stands for action `i`.
    pub fn evaluate(&self, holds: impl Fn(&T) -> bool) -> u32 {
        match self.collect_actions(|formula| formula.holds(&holds)) {
            0 => self.fallback_set(),
            actions => actions,
        }
    }

    /// The set of actions that are always allowed.
    pub fn unconditional_set(&self) -> u32 {
        self.collect_actions(|formula| formula.as_constant() == Some(true))
    }

    /// The set that holds only the fallback; empty if there is none.
    pub fn fallback_set(&self) -> u32 {
        self.fallback.map_or(0, |action| 1 << action)
    }

    fn collect_actions(&self, is_member: impl Fn(&Formula<T>) -> bool) -> u32 {
        (self.formulas.iter()).rfold(0, |set, formula| set << 1 | u32::from(is_member(formula)))
    }

    /// Each action whose condition is not constant, with that condition.
    pub fn guarded_actions(&self) -> impl Iterator<Item = (usize, &Formula<T>)> {
        let formulas = self.formulas.iter().enumerate();
        formulas.filter(|(_, formula)| formula.as_constant().is_none())
    }

    /// Every condition, in the order of the text.
    pub fn conditions(&self) -> impl Iterator<Item = &T> {
        self.formulas.iter().flat_map(Formula::atoms)
    }

    /// The same guards with a formula in place of each condition.
    pub fn rewrite<'a, U>(&'a self, mut replace: impl FnMut(&'a T) -> Formula<U>) -> Guards<U> {
        let formulas = self
            .formulas
            .iter()
            .map(|formula| formula.rewrite(&mut replace));
        Guards {
            formulas: formulas.collect(),
            fallback: self.fallback,
        }
    }

    /// Whether the text form and a blob can hold these guards, for `action_count` actions.
    pub(super) fn is_well_formed(&self, action_count: usize) -> bool {
        self.formulas.len() == action_count
            && self.fallback.is_none_or(|action| action < action_count)
            && self
                .guarded_actions()
                .all(|(_, formula)| is_within_depth(formula, MAX_GUARD_DEPTH))
            && (1..=MAX_GUARD_CONDITIONS).contains(&self.conditions().count())
    }
}

/// Also false if an operator has fewer than two operands.
pub(super) fn is_within_depth<T>(formula: &Formula<T>, max_depth: usize) -> bool {
    match formula {
        Formula::Atom(_) => true,
        Formula::All(parts) | Formula::Any(parts) => {
            max_depth > 0
                && parts.len() > 1
                && parts
                    .iter()
                    .all(|part| is_within_depth(part, max_depth - 1))
        }
    }
}

impl Interface {
    /// Guards as they are written in a `.policy` file, one action a line.
    pub(super) fn format_guards(&self, guards: &Guards) -> String {
        let names = self.controls.names();
        let lines =
            (names.iter().zip(&guards.formulas)).filter_map(|(&name, formula)| {
                match formula.as_constant() {
                    Some(is_allowed) => is_allowed.then(|| name.to_owned()),
                    None => Some(format!(
                        "{name} when {}",
                        formula.format([" and ", " or "], &|condition| self
                            .format_condition(condition))
                    )),
                }
            });
        let fallback = guards
            .fallback
            .map(|action| format!("\nfallback {}", names[action]));
        lines.collect::<Vec<_>>().join(",\n") + &fallback.unwrap_or_default()
    }
}
