//! Checks a policy that was built in code against what the text form allows.

use std::collections::HashSet;

use super::syntax::{ends_word, is_name};
use super::{
    Addend, Condition, Controls, Interface, Leaf, LetForm, MAX_ACTIONS, MAX_DEPTH, MAX_DWELL_STEPS,
    MAX_INPUTS, MAX_LETS, MAX_NODES, MAX_OUTPUTS, Output, Policy, Sum, Term, Tree,
};
use crate::{Error, Result};

impl Policy {
    /// Checks the names, limits, indices and numbers. A parsed policy always passes.
    pub fn validate(&self) -> Result<()> {
        let is_word = |env: &String| !env.is_empty() && !env.contains(ends_word);
        require(self.env.iter().all(is_word), || {
            "the plant's name must be one word, without `#`".into()
        })?;
        self.interface.validate()?;
        require(self.tree.nodes().count() <= MAX_NODES, || {
            format!("the tree has more than the limit of {MAX_NODES} conditions and leaves")
        })?;
        self.validate_lets()?;
        let interface = self.tree_interface();
        interface.validate()?;
        interface.validate_node(&self.tree, 0)
    }

    fn validate_lets(&self) -> Result<()> {
        let Interface {
            inputs, controls, ..
        } = &self.interface;
        require(self.lets.len() <= MAX_LETS, || {
            format!("there are more than the limit of {MAX_LETS} `let` lines")
        })?;
        for (index, line) in self.lets.iter().enumerate() {
            let has_valid_fields = match line.form {
                _ if matches!(controls, Controls::Allowed(_)) => false,
                LetForm::Plain { .. } | LetForm::Diff { .. } => true,
                LetForm::Accumulate { max_increment, .. } => max_increment.is_none_or(is_positive),
                LetForm::Lowpass { alpha, .. } => alpha > 0.0 && alpha <= 1.0,
                LetForm::Previous { control } => control < controls.names().len(),
                LetForm::DwellSteps { max_steps } => {
                    controls.outputs().is_empty()
                        && max_steps.fract() == 0.0
                        && (1.0..=MAX_DWELL_STEPS).contains(&max_steps)
                }
            };
            let has_valid_sum =
                (line.form.sum()).is_none_or(|sum| is_valid_sum(sum, inputs.len() + index));
            require(has_valid_fields && has_valid_sum, || {
                format!("{line:?} does not fit the declarations and the lines before it")
            })?;
        }
        Ok(())
    }
}

impl Interface {
    /// Checks the names, the ranges and their number.
    pub fn validate(&self) -> Result<()> {
        validate_names("input", &self.input_names(), MAX_INPUTS)?;
        let (role, limit) = match self.controls {
            Controls::Actions(_) => ("action", MAX_ACTIONS),
            Controls::Allowed(_) => ("action", MAX_OUTPUTS),
            Controls::Outputs(_) => ("output", MAX_OUTPUTS),
        };
        validate_names(role, &self.controls.names(), limit)?;
        let output_error = || self.controls.outputs().iter().find_map(Output::find_error);
        if let Some(cause) = self.find_action_values_error().or_else(output_error) {
            return Err(Error::Invalid(cause));
        }
        require(self.period.is_none_or(is_positive), || {
            "the period must be finite, and greater than 0 seconds".into()
        })?;
        let inputs = self
            .inputs
            .iter()
            .filter_map(|input| Some((&input.name, input.range?)));
        let outputs = self
            .controls
            .outputs()
            .iter()
            .map(|output| (&output.name, output.range));
        inputs.chain(outputs).try_for_each(|(name, range)| {
            require(range.low.is_finite() && range.high.is_finite() && range.low <= range.high, || {
                format!("the range {range} of `{name}` must be finite, with the smaller number first")
            })
        })
    }

    fn validate_node(&self, tree: &Tree, depth: usize) -> Result<()> {
        match tree {
            Tree::Leaf(leaf) => require(
                self.is_valid_leaf(leaf) && (depth == 0 || tree.guards().is_none()),
                || format!("the leaf {leaf:?} does not fit the declarations"),
            ),
            Tree::Split(split) => {
                require(depth < MAX_DEPTH, || {
                    format!("the tree is deeper than the limit of {MAX_DEPTH} conditions")
                })?;
                require(self.is_valid_condition(&split.condition), || {
                    format!("{:?} does not fit the declarations", split.condition)
                })?;
                self.validate_node(&split.then_branch, depth + 1)?;
                self.validate_node(&split.else_branch, depth + 1)
            }
        }
    }

    fn is_valid_condition(&self, condition: &Condition) -> bool {
        (1..=MAX_INPUTS).contains(&condition.terms.len())
            && condition
                .terms
                .iter()
                .all(|term| is_valid_term(term, self.inputs.len()))
            && condition.threshold.is_finite()
    }

    fn is_valid_leaf(&self, leaf: &Leaf) -> bool {
        match (leaf, &self.controls) {
            (Leaf::Action(action), Controls::Actions(names)) => *action < names.len(),
            (Leaf::Allowed(actions), Controls::Allowed(names)) => {
                u64::from(*actions) >> names.len() == 0
            }
            (Leaf::Guarded(guards), Controls::Allowed(names)) => {
                guards.is_well_formed(names.len())
                    && guards
                        .conditions()
                        .all(|condition| self.is_valid_condition(condition))
            }
            (Leaf::Outputs(sums), Controls::Outputs(outputs)) => {
                sums.len() == outputs.len()
                    && sums.iter().all(|sum| is_valid_sum(sum, self.inputs.len()))
            }
            _ => false,
        }
    }
}

fn is_positive(value: f32) -> bool {
    value > 0.0 && value.is_finite()
}

fn is_valid_term(term: &Term, input_count: usize) -> bool {
    term.weight.is_finite() && term.input < input_count
}

fn is_valid_sum(sum: &Sum, input_count: usize) -> bool {
    let is_valid_addend = |addend: &Addend| match addend {
        Addend::Constant(value) => value.is_finite(),
        Addend::Term(term) => is_valid_term(term, input_count),
    };
    (1..=MAX_INPUTS).contains(&sum.0.len()) && sum.0.iter().all(is_valid_addend)
}

impl Output {
    pub(super) fn find_error(&self) -> Option<String> {
        let Self { name, range, .. } = self;
        let is_fraction = |value: f32| self.is_integer && value.fract() != 0.0;
        if is_fraction(range.low) || is_fraction(range.high) {
            Some(format!(
                "`{name}` is an integer, so the ends of {range} must be integers"
            ))
        } else if self.slew.is_some_and(is_fraction) {
            Some(format!(
                "`{name}` is an integer, so its slew must be an integer"
            ))
        } else {
            (!self.slew.is_none_or(is_positive))
                .then(|| format!("the slew of `{name}` must be greater than 0"))
        }
    }
}

fn validate_names(role: &str, names: &[&str], limit: usize) -> Result<()> {
    require((1..=limit).contains(&names.len()), || {
        format!(
            "there are {} {role}s, and there must be 1 to {limit}",
            names.len()
        )
    })?;
    let mut seen = HashSet::new();
    names.iter().try_for_each(|name| {
        require(is_name(name), || {
            format!("{name:?} cannot name an {role}: use letters, digits and `_`, with no digit first, and not `if` or `else`")
        })?;
        require(seen.insert(name), || format!("the {role} `{name}` is declared twice"))
    })
}

fn require(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::Invalid(message()))
    }
}
