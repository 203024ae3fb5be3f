//! Builds `let` lines with distinct names.

use treeforge_policy::{Addend, Law, Leaf, Let, LetForm, Policy, Sum, Term, Tree};

/// The `let` lines of a policy with the declarations of `template`.
#[derive(Clone)]
pub(super) struct Lines<'a> {
    pub(super) template: &'a Policy,
    lets: Vec<Let>,
}

impl<'a> Lines<'a> {
    pub(super) fn new(template: &'a Policy) -> Self {
        Self {
            template,
            lets: Vec::new(),
        }
    }

    /// The index by which a term reads the line `form`, which is added unless it exists. If `name`
    /// is taken, a number is appended.
    pub(super) fn add(&mut self, name: &str, form: LetForm) -> usize {
        let interface = &self.template.interface;
        if let Some(index) = self.lets.iter().position(|line| line.form == form) {
            return interface.inputs.len() + index;
        }
        let used_names = (interface.input_names().into_iter())
            .chain(interface.controls.names())
            .chain(self.lets.iter().map(|line| line.name.as_str()));
        let used_names: Vec<String> = used_names.map(str::to_lowercase).collect();
        let name = std::iter::once(name.to_owned())
            .chain((2..).map(|number| format!("{name}_{number}")))
            .find(|name| !used_names.contains(&name.to_lowercase()))
            .unwrap_or_default();
        self.lets.push(Let { name, form });
        interface.inputs.len() + self.lets.len() - 1
    }

    /// `let NAME = sum`.
    pub(super) fn add_plain(&mut self, name: &str, sum: Sum) -> usize {
        self.add(name, LetForm::Plain { sum, range: None })
    }

    /// `let filtered_INPUT = lowpass(INPUT, alpha)`.
    pub(super) fn add_filter(&mut self, input: usize, alpha: f32) -> usize {
        let name = format!("filtered_{}", self.template.interface.inputs[input].name);
        let sum = build_sum([(1.0, input)]);
        self.add(&name, LetForm::Lowpass { sum, alpha })
    }

    /// `let previous_OUTPUT = previous(OUTPUT)`, or `let was_ACTION = previous(ACTION)`.
    pub(super) fn add_previous(&mut self, control: usize) -> usize {
        let controls = &self.template.interface.controls;
        let prefix = if controls.outputs().is_empty() {
            "was"
        } else {
            "previous"
        };
        let name = format!("{prefix}_{}", controls.names()[control]);
        self.add(&name, LetForm::Previous { control })
    }

    /// The policy with all of these lines.
    pub(super) fn build_policy(&self, tree: Tree) -> Policy {
        let lets = self.lets.clone();
        self.template.with_law(Law { lets, tree })
    }

    /// The policy whose one output is `sum`.
    pub(super) fn build_linear_policy(&self, sum: Sum) -> Policy {
        self.build_policy(Tree::Leaf(Leaf::Outputs(vec![sum])))
    }
}

/// The sum of these weights times these inputs.
pub(super) fn build_sum(terms: impl IntoIterator<Item = (f32, usize)>) -> Sum {
    let to_addend = |(weight, input)| Addend::Term(Term { weight, input });
    Sum(terms.into_iter().map(to_addend).collect())
}

pub(super) fn add_constant(mut sum: Sum, value: f32) -> Sum {
    sum.0.push(Addend::Constant(value));
    sum
}

/// `policy` without the lines on which no decision depends.
pub(super) fn remove_unused_lines(policy: &Policy) -> Policy {
    let mut law = policy.to_law();
    law.remove_unused_lets(policy.interface.inputs.len(), 0);
    policy.with_law(law)
}
