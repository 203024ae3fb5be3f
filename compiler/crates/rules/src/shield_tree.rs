//! A shield as a policy, for the back ends: a tree if that is small, and otherwise one guard per
//! action.

use std::path::Path;

use treeforge_policy::{
    Condition, Controls, Error, Guards, Input, Interface, Leaf, Policy, Range, Result, Tree,
};

use super::decision_tree::build_decision_tree;
use super::exact::{self, Exact};
use super::fitted::Rules;
use super::formula::Formula;
use super::inequality::{Inequality, Sum, is_lower_bound};
use super::precision::to_f32_formula;
use super::shield::{Shield, every_action};

/// A tree is used up to this many splits, or two for each comparison of the rules.
const SMALL_TREE_SPLITS: usize = 64;

/// Reads fitted rules as a policy that allows an action exactly where its conditions hold.
pub fn load_shield(path: impl AsRef<Path>) -> Result<Policy> {
    let path = path.as_ref();
    let rules = Rules::load(path)?;
    let policy = Shield::new(rules, 0.0, None).and_then(|shield| shield.policy());
    policy.map_err(|cause| Error::content(path, cause))
}

impl Shield {
    /// The shield as a policy whose size is linear in the rules, with its numbers rounded to `f32`.
    ///
    /// The tolerance becomes a shifted threshold. No tree of linear conditions can represent it for
    /// a case with several bounds on three or more states, so such a case keeps its fitted bounds:
    /// there the tree allows less than [`Self::allowed`], never more.
    pub fn policy(&self) -> Result<Policy> {
        self.rules.check_f32_precision()?;
        let Rules {
            inputs,
            ranges,
            actions,
            belief,
            lines,
            ..
        } = &self.rules;
        let input = |(index, name): (usize, &String)| Input {
            name: name.clone(),
            range: (ranges.get(index).copied().flatten()).or(belief.contains(&index).then_some(
                Range {
                    low: 0.0,
                    high: 1.0,
                },
            )),
        };
        let mut interface = Interface {
            period: None,
            action_values: Vec::new(),
            inputs: inputs.iter().enumerate().map(input).collect(),
            controls: Controls::Allowed(actions.clone()),
        };
        if inputs.is_empty() {
            interface.inputs.push(input((0, &"unused".to_owned())));
        }
        let conditions = (lines.iter())
            .map(|line| to_f32_formula(&self.widen_formula(&line.formula)))
            .collect::<Result<Vec<_>>>()?;
        let atom_count: usize = conditions
            .iter()
            .map(|condition| condition.atoms().len())
            .sum();
        let tree =
            build_decision_tree(&conditions, &interface, |open| self.find_allowed_leaf(open))
                .filter(|tree| tree.split_count() <= SMALL_TREE_SPLITS.max(2 * atom_count))
                .unwrap_or_else(|| self.build_guards(&conditions));
        let policy = Policy::new(None, interface, tree);
        policy.validate()?;
        Ok(policy)
    }

    /// Whether the tree allows all that [`Self::allowed`] does.
    pub fn is_tree_exact(&self) -> bool {
        self.tolerance == 0.0
            || self
                .rules
                .lines
                .iter()
                .all(|line| self.can_widen(&line.formula))
    }

    /// `conditions` has one formula per line.
    fn build_guards(&self, conditions: &[Formula<Condition>]) -> Tree {
        let action_conditions = (0..self.rules.actions.len()).map(|action| {
            let lines =
                (self.rules.lines.iter().zip(conditions)).filter(|(line, _)| line.action == action);
            Formula::all(
                lines
                    .flat_map(|(_, condition)| condition.conjuncts())
                    .cloned(),
            )
        });
        let guards = Guards {
            formulas: action_conditions.collect(),
            fallback: self.fallback,
        };
        let is_constant = guards.guarded_actions().next().is_none();
        Tree::Leaf(if is_constant {
            Leaf::Allowed(self.or_fallback(guards.unconditional_set()))
        } else {
            Leaf::Guarded(Box::new(guards))
        })
    }

    /// The allowed actions, if the `conditions` of all lines are constant.
    fn find_allowed_leaf(&self, conditions: &[Formula<&Condition>]) -> Option<Leaf> {
        let mut allowed = every_action(self.rules.actions.len());
        for (line, condition) in self.rules.lines.iter().zip(conditions) {
            allowed &= !(u32::from(!condition.as_constant()?) << line.action);
        }
        Some(Leaf::Allowed(self.or_fallback(allowed)))
    }

    fn select_belief_parts<'a>(
        &self,
        parts: &'a [Formula<Inequality>],
    ) -> Vec<&'a Formula<Inequality>> {
        let reads_belief = |part: &&Formula<Inequality>| {
            part.atoms()
                .iter()
                .any(|atom| atom.uses_any(&self.rules.belief))
        };
        parts.iter().filter(reads_belief).collect()
    }

    /// Between two states a belief is one number, so bounds on it can be moved one by one.
    fn is_separable(&self, parts: &[Formula<Inequality>]) -> bool {
        let parts = self.select_belief_parts(parts);
        let are_bounds = parts
            .iter()
            .all(|part| matches!(part, Formula::Atom(atom) if self.widen_bound(atom).is_some()));
        let is_nonempty = || {
            let region = Formula::all(parts.iter().copied().cloned());
            let uniform_belief = vec![0.5; self.rules.inputs.len()];
            self.measure.compute_distance(&region, &uniform_belief) < 1.0
        };
        parts.len() <= 1 || self.rules.belief.len() == 2 && are_bounds && is_nonempty()
    }

    fn can_widen(&self, formula: &Formula<Inequality>) -> bool {
        match formula {
            Formula::Atom(atom) => {
                !atom.uses_any(&self.rules.belief) || self.widen_bound(atom).is_some()
            }
            Formula::All(parts) if !self.is_separable(parts) => false,
            Formula::All(parts) | Formula::Any(parts) => {
                parts.iter().all(|part| self.can_widen(part))
            }
        }
    }

    fn widen_formula(&self, formula: &Formula<Inequality>) -> Formula<Inequality> {
        match formula {
            _ if self.tolerance == 0.0 => formula.clone(),
            Formula::Atom(atom) => self.widen_bound(atom).unwrap_or_else(|| formula.clone()),
            Formula::All(parts) if !self.is_separable(parts) => formula.clone(),
            Formula::All(parts) => Formula::all(parts.iter().map(|part| self.widen_formula(part))),
            Formula::Any(parts) => Formula::any(parts.iter().map(|part| self.widen_formula(part))),
        }
    }

    /// A bound on a plain sum of probabilities, moved outwards by the tolerance.
    fn widen_bound(&self, atom: &Inequality) -> Option<Formula<Inequality>> {
        let (terms, belief) = (atom.sum.terms(), &self.rules.belief);
        let weight = &terms.first()?.weight;
        if terms.len() == belief.len()
            || !terms
                .iter()
                .all(|term| term.weight == *weight && belief.contains(&term.index))
        {
            return None;
        }
        let plain = atom.scaled(&(Exact::ONE / weight));
        let threshold = -plain.sum.rounded_constant();
        if !(0.0..=1.0).contains(&threshold) {
            return Some(Formula::Atom(plain));
        }
        // A probability is the squared sine of an angle, and Hellinger distance depends on that
        // angle alone.
        let angle_offset = libm::acos(1.0 - self.tolerance * self.tolerance);
        let angle = libm::asin(threshold.sqrt())
            + if is_lower_bound(plain.comparison) {
                -angle_offset
            } else {
                angle_offset
            };
        if !(0.0..=std::f64::consts::FRAC_PI_2).contains(&angle) {
            return Some(Formula::constant(true));
        }
        let sum = Sum::new(
            terms.iter().map(|term| (term.index, Exact::ONE)),
            -exact::from_float(libm::sin(angle).powi(2)),
        );
        Some(Formula::Atom(Inequality { sum, ..plain }))
    }
}

/// The same interface with a range for every input: its `range`, or else all finite numbers.
pub(super) fn with_finite_ranges(
    interface: &Interface,
    range: impl Fn(&Input) -> Option<Range>,
) -> Interface {
    let input = |input: &Input| Input {
        name: input.name.clone(),
        range: range(input).or(Some(Range {
            low: f32::MIN,
            high: f32::MAX,
        })),
    };
    Interface {
        period: None,
        action_values: Vec::new(),
        inputs: interface.inputs.iter().map(input).collect(),
        controls: interface.controls.clone(),
    }
}
