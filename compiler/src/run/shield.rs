//! The proof that a run's winner obeys its shield.

use std::fmt;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Interface, Policy, Range, Result};
use treeforge_rules::{Rules, Semantics, check};

/// The result of checking a policy against rules that are read as a shield.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShieldCheck {
    /// Whether it is proven that the policy chooses only allowed actions.
    pub holds: bool,
    /// The inputs' ranges, if the proof holds only within them.
    pub assumed_ranges: Vec<(String, Range)>,
}

impl ShieldCheck {
    pub(super) fn new(rules: &Rules, policy: &Policy) -> Result<Self> {
        let result = check(rules, policy, Semantics::OnlyWhen)?;
        Ok(Self {
            holds: result.is_proven(),
            assumed_ranges: result.assumed_ranges,
        })
    }
}

impl fmt::Display for ShieldCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.holds {
            return f.write_str("Shield: it is NOT proven that the policy obeys the rules");
        }
        f.write_str("Shield: the policy obeys the rules on every finite input")?;
        for (index, (name, range)) in self.assumed_ranges.iter().enumerate() {
            let separator = if index == 0 { ", assuming" } else { "," };
            write!(f, "{separator} {name} in {range}")?;
        }
        Ok(())
    }
}

/// Rules may cover only the `declared` ranges. If `winner` is not proven within its wider, inferred
/// ranges, this restores the declared ones.
pub(super) fn restrict_ranges(
    rules: &Rules,
    winner: &mut Policy,
    declared: &Interface,
) -> Result<()> {
    if !ShieldCheck::new(rules, winner)?.holds {
        for (input, declared) in winner.interface.inputs.iter_mut().zip(&declared.inputs) {
            input.range = declared.range.or(input.range);
        }
    }
    Ok(())
}
