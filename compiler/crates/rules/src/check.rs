//! Whether a policy obeys fitted rules on every input.

use serde::Serialize;
use treeforge_policy::region::Region;
use treeforge_policy::{
    Condition, Controls, Error, Input, Interface, Leaf, Policy, Range, Result, Tree,
};
use treeforge_trace::{is_counter, names};

use super::derived::DerivedInputs;
use super::failures::FailureKind;
use super::fitted::Rules;
use super::formula::Formula;
use super::precision::to_f32_formula;
use super::witness::{ConditionOutcome, Witness, find_witness};

/// The maximum number of conditions that one check evaluates against a region.
const MAX_WORK: usize = 20_000_000;

/// The number of atoms of the open goals that are evaluated in the time of one such evaluation.
const ATOMS_PER_WORK_UNIT: usize = 8;

/// What a `select` line requires of a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Semantics {
    /// The action is taken if and only if the condition holds, as in fitting.
    #[default]
    Exactly,
    /// The action is taken only where the condition holds, as under a shield.
    OnlyWhen,
}

/// The outcome of [`check`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct CheckResult {
    /// An input on which the policy violates the rules, if there is one.
    pub counterexample: Option<Counterexample>,
    /// The number of undecided cases: there a weighted sum of the policy and another of the rules
    /// differ by no more than their rounding error, and no input that was tried falls between them.
    pub within_rounding: usize,
    /// If the rules hold, but were proven only within the inputs' ranges: those ranges. A policy
    /// does not clamp its inputs, so they are an assumption.
    pub assumed_ranges: Vec<(String, Range)>,
}

impl CheckResult {
    /// Whether it is proven that no input violates the rules.
    pub fn is_proven(&self) -> bool {
        self.counterexample.is_none() && self.within_rounding == 0
    }
}

/// An input on which the interpreter's decision violates a line.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Counterexample {
    /// The policy's inputs, and then `step` or `run` if only the rules read them.
    pub inputs: Vec<(String, f32)>,
    /// The stateful `let` lines that the tree or the rules read. Each value is within its line's
    /// range, but it is not shown that a run reaches them together.
    pub state: Vec<(String, f32)>,
    /// What the policy decides there.
    pub decision: String,
    /// The index of the violated line.
    pub line: usize,
    /// The kind of violation.
    pub kind: FailureKind,
}

/// Searches all finite inputs within the policy's ranges. Rules are read in `f32`, as a device
/// reads them, so the same number means the same in both files. They may also read its `let` lines.
/// A stateful line is taken to have any value in its range.
pub fn check(rules: &Rules, policy: &Policy, reading: Semantics) -> Result<CheckResult> {
    if let Controls::Outputs(_) = policy.interface.controls {
        return Err(Error::Invalid(
            "rules need named actions, and this policy sets continuous outputs".to_owned(),
        ));
    }
    if policy.is_fixed_point() {
        return Err(Error::Invalid(
            "the check is in f32, and this blob decides in fixed point; check the .policy file that it was emitted from".to_owned(),
        ));
    }
    rules.check_f32_precision()?;
    let mut derived = DerivedInputs::new(policy);
    let mut interface = derived.build_interface();
    for name in rules
        .list_used_inputs()
        .into_iter()
        .map(|input| &rules.inputs[input])
    {
        if is_counter(name) && names::find_matches(name, &interface.input_names()).is_empty() {
            interface.inputs.push(Input {
                name: name.clone(),
                range: Some(Range {
                    low: 0.0,
                    high: f32::MAX,
                }),
            });
        }
    }
    let rules = rules.moved_to(
        &interface.input_names(),
        &interface.controls.names(),
        "the policy",
    )?;
    let tree = derived.normalize_tree(&policy.tree);
    let conditions = (rules.lines.iter())
        .map(|line| {
            let formula = to_f32_formula(&line.formula)?;
            let mut normalize = |atom| Formula::Atom(derived.normalize_condition(atom));
            Ok((line.action, formula.rewrite(&mut normalize)))
        })
        .collect::<Result<Vec<_>>>()?;
    let constraints = derived.list_constraints();
    let search_within = |interface: &Interface, stops_at_first_case| {
        let mut search = CounterexampleSearch {
            tree: &tree,
            derived: &derived,
            constraints: &constraints,
            interface,
            conditions: &conditions,
            reading,
            path: Vec::new(),
            verdict: CheckResult::default(),
            stops_at_first_case,
            is_done: false,
            work: 0,
        };
        search.visit_tree(&tree, &Region::from_interface(interface));
        (search.work <= MAX_WORK || search.verdict.counterexample.is_some())
            .then_some(search.verdict)
    };
    let bounded = derived.bound_values(&interface, true).map_err(|name| {
        Error::Invalid(format!(
            "the line `{name}` may overflow on finite values; declare a range for each input that it reads, or clamp it with `in [low, high]`"
        ))
    })?;
    let mut verdict = search_within(&bounded, false).ok_or_else(|| {
        Error::Invalid(format!(
            "the rules and the policy have more cases than the limit of {MAX_WORK}"
        ))
    })?;
    let ranges: Vec<_> = (interface.inputs.iter().enumerate())
        .filter(|&(index, _)| !derived.is_derived(index))
        .filter_map(|(_, input)| Some((input.name.clone(), input.range?)))
        .collect();
    let holds_everywhere = || {
        (derived.bound_values(&interface, false).ok())
            .and_then(|unbounded| search_within(&unbounded, true))
            .is_some_and(|verdict| verdict.is_proven())
    };
    if verdict.is_proven() && !ranges.is_empty() && !holds_everywhere() {
        verdict.assumed_ranges = ranges;
    }
    Ok(verdict)
}

/// The outcomes that make `formula` evaluate to `truth`. A condition is not negated, since a sum
/// that overflows to NaN fails both a comparison and its opposite.
fn require_truth(formula: &Formula<Condition>, truth: bool) -> Formula<ConditionOutcome<'_>> {
    let (parts, is_conjunction) = match formula {
        Formula::Atom(condition) => return Formula::Atom((condition, truth)),
        Formula::All(parts) => (parts, truth),
        Formula::Any(parts) => (parts, !truth),
    };
    let parts = parts.iter().map(|part| require_truth(part, truth));
    if is_conjunction {
        Formula::all(parts)
    } else {
        Formula::any(parts)
    }
}

/// The outcomes under which `leaf` takes or allows `action`; or, unless `is_taken`, does not.
fn require_action(leaf: &Leaf, action: usize, is_taken: bool) -> Formula<ConditionOutcome<'_>> {
    let guards = match leaf {
        Leaf::Action(taken) => return Formula::constant((*taken == action) == is_taken),
        Leaf::Allowed(actions) => {
            return Formula::constant((actions >> action & 1 == 1) == is_taken);
        }
        Leaf::Outputs(_) => return Formula::constant(!is_taken),
        Leaf::Guarded(guards) => guards,
    };
    let own = require_truth(&guards.formulas[action], is_taken);
    let others = (guards.formulas.iter().enumerate())
        .filter(|&(other, _)| other != action)
        .map(|(_, condition)| require_truth(condition, !is_taken));
    match (guards.fallback == Some(action), is_taken) {
        (false, _) => own,
        (true, true) => Formula::any([own, Formula::all(others)]),
        (true, false) => Formula::all([own, Formula::any(others)]),
    }
}

struct CounterexampleSearch<'a> {
    tree: &'a Tree,
    derived: &'a DerivedInputs<'a>,
    /// What the values of the `let` lines satisfy.
    constraints: &'a [Formula<ConditionOutcome<'a>>],
    interface: &'a Interface,
    /// Each line's action and condition.
    conditions: &'a [(usize, Formula<Condition>)],
    reading: Semantics,
    path: Vec<ConditionOutcome<'a>>,
    verdict: CheckResult,
    /// Whether only a proof is of interest, so that any open case ends the search.
    stops_at_first_case: bool,
    is_done: bool,
    work: usize,
}

impl<'a> CounterexampleSearch<'a> {
    fn should_stop(&self) -> bool {
        self.is_done
            || self.work > MAX_WORK
            || self.stops_at_first_case && !self.verdict.is_proven()
    }

    /// Calls `visit` on the part of `region` where the condition has this `outcome`, unless that is
    /// empty.
    fn visit_with_outcome(
        &mut self,
        region: &Region<'a>,
        condition: &'a Condition,
        outcome: bool,
        visit: impl FnOnce(&mut Self, &Region<'a>),
    ) {
        self.work += 1;
        if self.should_stop() || region.find_constant_value(condition) == Some(!outcome) {
            return;
        }
        self.path.push((condition, outcome));
        visit(self, &region.restrict(condition, outcome));
        self.path.pop();
    }

    fn visit_tree(&mut self, tree: &'a Tree, region: &Region<'a>) {
        match tree {
            Tree::Split(split) => {
                for (outcome, branch) in [(true, &split.then_branch), (false, &split.else_branch)] {
                    self.visit_with_outcome(region, &split.condition, outcome, |search, part| {
                        search.visit_tree(branch, part)
                    });
                }
            }
            Tree::Leaf(leaf) => {
                for (line, (action, condition)) in self.conditions.iter().enumerate() {
                    for is_taken in [true, false] {
                        let decision = require_action(leaf, *action, is_taken);
                        if decision.as_constant() != Some(false)
                            && (is_taken || self.reading == Semantics::Exactly)
                        {
                            let truth = require_truth(condition, !is_taken);
                            let goals = [&decision, &truth].into_iter().chain(self.constraints);
                            self.satisfy_goals(goals.collect(), line, region);
                        }
                    }
                }
            }
        }
    }

    /// Looks for an input of `region` on which all the `goals` hold.
    fn satisfy_goals(
        &mut self,
        mut goals: Vec<&Formula<ConditionOutcome<'a>>>,
        line: usize,
        region: &Region<'a>,
    ) {
        let may_hold = |goal: &&Formula<ConditionOutcome<'a>>| {
            goal.holds(&|&(condition, outcome)| {
                region.find_constant_value(condition) != Some(!outcome)
            })
        };
        if self.should_stop() || !goals.iter().all(may_hold) {
            return;
        }
        // Goals that need no branching come first. Then the largest disjunction: each of its cases
        // excludes the most.
        let sizes: Vec<usize> = goals.iter().map(|goal| goal.atoms().len()).collect();
        self.work += sizes.iter().sum::<usize>() / ATOMS_PER_WORK_UNIT;
        let next = (0..goals.len()).max_by_key(|&index| match goals[index] {
            Formula::Any(_) => sizes[index],
            _ => usize::MAX,
        });
        match next.map(|index| goals.remove(index)) {
            None => self.record_witness(line),
            Some(&Formula::Atom((condition, outcome))) => {
                self.visit_with_outcome(region, condition, outcome, |search, part| {
                    search.satisfy_goals(goals, line, part)
                })
            }
            Some(Formula::All(parts)) => {
                self.satisfy_goals(goals.into_iter().chain(parts).collect(), line, region)
            }
            Some(Formula::Any(cases)) => {
                for case in cases {
                    self.satisfy_goals([&goals[..], &[case]].concat(), line, region);
                }
            }
        }
    }

    fn record_witness(&mut self, line: usize) {
        // A linear program costs about as much as this many conditions.
        self.work += 100;
        let (mut inputs, has_margin) = match find_witness(&self.path, self.interface, self.derived)
        {
            Witness::None => return,
            Witness::WithinRounding => {
                // The random search costs about as much as this many more.
                self.work += 10_000;
                return self.verdict.within_rounding += 1;
            }
            Witness::Found { inputs, has_margin } => (inputs, has_margin),
        };
        self.derived.complete_values(&mut inputs);
        let (action, condition) = &self.conditions[line];
        let leaf = self.tree.find_leaf(&inputs);
        let kind = match (
            require_action(leaf, *action, true)
                .holds(&|&(condition, outcome)| condition.holds(&inputs) == outcome),
            condition.holds(&|atom| atom.holds(&inputs)),
        ) {
            (true, false) => FailureKind::Miss,
            (false, true) => FailureKind::FalseAlarm,
            _ => return self.verdict.within_rounding += 1,
        };
        // A counterexample that does not depend on rounding is more informative, so the search
        // continues until it finds one.
        self.is_done = has_margin;
        let list_values = |is_listed: &dyn Fn(usize) -> bool| {
            let indices = (0..inputs.len()).filter(|&index| is_listed(index));
            indices
                .map(|index| (self.interface.inputs[index].name.clone(), inputs[index]))
                .collect()
        };
        self.verdict.counterexample = Some(Counterexample {
            decision: match leaf {
                Leaf::Guarded(guards) => self.interface.format_leaf(&Leaf::Allowed(
                    guards.evaluate(|condition| condition.holds(&inputs)),
                )),
                _ => self.interface.format_leaf(leaf),
            },
            inputs: list_values(&|index| !self.derived.is_derived(index)),
            state: list_values(&|index| self.derived.is_state(index)),
            line,
            kind,
        });
    }
}
