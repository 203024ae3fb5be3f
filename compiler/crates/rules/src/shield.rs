//! Fitted rules as a guard: which actions they allow on a belief.

use treeforge_policy::{Error, MAX_OUTPUTS, Result};
use treeforge_trace::names;

use super::distance::DistanceMeasure;
use super::fitted::Rules;

/// Allows an action unless one of its lines fails by more than a tolerance. It only forbids: a
/// condition that holds does not force its action.
#[derive(Clone, Debug)]
pub struct Shield {
    pub(super) rules: Rules,
    pub(super) tolerance: f64,
    pub(super) fallback: Option<usize>,
    pub(super) measure: DistanceMeasure,
}

impl Shield {
    /// The `tolerance` is a Hellinger distance, so it needs rules on a belief unless it is 0.
    /// `fallback` names the action that is allowed when no other is.
    pub fn new(rules: Rules, tolerance: f64, fallback: Option<&str>) -> Result<Self> {
        let reject = |cause: String| Err(Error::Invalid(cause));
        if rules.actions.len() > MAX_OUTPUTS {
            return reject(format!("a shield may have at most {MAX_OUTPUTS} actions"));
        }
        if !(0.0..1.0).contains(&tolerance) {
            return reject(format!(
                "the tolerance {tolerance} must be at least 0 and below 1"
            ));
        }
        if tolerance > 0.0 && rules.belief.is_empty() {
            return reject(
                "a tolerance needs probabilities; name them on a line `#: belief a, b`".to_owned(),
            );
        }
        let fallback = (fallback
            .map(|name| names::find_unique(name, &rules.actions, "action"))
            .transpose())
        .map_err(|cause| Error::Invalid(format!("the fallback: {cause}")))?;
        Ok(Self {
            measure: DistanceMeasure::for_belief(&rules.belief),
            rules,
            tolerance,
            fallback,
        })
    }

    /// The allowed actions on `values`, one for each input of the rules: bit `i` stands for action `i`.
    pub fn allowed(&self, values: &[f64]) -> u32 {
        let mut allowed = every_action(self.rules.actions.len());
        for (index, line) in self.rules.lines.iter().enumerate() {
            let is_near = || {
                self.tolerance > 0.0
                    && self.measure.compute_distance(&line.formula, values) <= self.tolerance
            };
            if !self.rules.holds(index, values) && !is_near() {
                allowed &= !(1 << line.action);
            }
        }
        self.or_fallback(allowed)
    }

    pub(super) fn or_fallback(&self, allowed: u32) -> u32 {
        self.fallback
            .filter(|_| allowed == 0)
            .map_or(allowed, |action| 1 << action)
    }
}

/// The set of all `count` actions.
pub(crate) fn every_action(count: usize) -> u32 {
    ((1_u64 << count) - 1) as u32
}
