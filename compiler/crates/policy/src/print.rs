//! The text form of a policy.

use std::fmt::{self, Display, Formatter, Write};

use super::{
    Addend, Condition, Controls, Interface, Leaf, Let, LetForm, Output, Policy, Range, Tree,
};

/// Displays a number in the shortest form that reads back the same.
#[derive(Clone, Copy, Debug)]
pub struct Number(pub f32);

impl Display for Number {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 == 0.0 || (1e-5..1e9).contains(&self.0.abs()) {
            write!(f, "{}", self.0)
        } else {
            write!(f, "{:e}", self.0)
        }
    }
}

impl Display for Range {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {}]", Number(self.low), Number(self.high))
    }
}

impl Interface {
    /// A condition as it is written in a `.policy` file.
    pub fn format_condition(&self, condition: &Condition) -> String {
        let sum = self.format_sum(condition.terms.iter().copied().map(Addend::Term));
        format!(
            "{sum} {} {}",
            condition.comparison.symbol(),
            Number(condition.threshold)
        )
    }

    /// A leaf as it is written in a `.policy` file, without braces.
    pub fn format_leaf(&self, leaf: &Leaf) -> String {
        let names = self.controls.names();
        let parts: Vec<String> = match leaf {
            Leaf::Action(action) => vec![names[*action].to_owned()],
            Leaf::Allowed(actions) => (0..names.len())
                .filter(|index| actions >> index & 1 == 1)
                .map(|index| names[index].to_owned())
                .collect(),
            Leaf::Guarded(guards) => return self.format_guards(guards),
            Leaf::Outputs(sums) => std::iter::zip(names, sums)
                .map(|(name, sum)| format!("{name} = {}", self.format_sum(sum.0.iter().copied())))
                .collect(),
        };
        parts.join(", ")
    }

    /// A `let` line as it is written in a `.policy` file. The inputs must include the earlier lines,
    /// as those of [`Policy::tree_interface`] do.
    pub fn format_let(&self, Let { name, form }: &Let) -> String {
        let sum =
            (form.sum()).map_or_else(String::new, |sum| self.format_sum(sum.0.iter().copied()));
        let value = match *form {
            LetForm::Plain { .. } => sum,
            LetForm::Accumulate { max_increment, .. } => match max_increment {
                Some(bound) => format!("accumulate({sum}, {})", Number(bound)),
                None => format!("accumulate({sum})"),
            },
            LetForm::Lowpass { alpha, .. } => format!("lowpass({sum}, {})", Number(alpha)),
            LetForm::Diff { .. } => format!("diff({sum})"),
            LetForm::Previous { control } => {
                format!("previous({})", self.controls.names()[control])
            }
            LetForm::DwellSteps { .. } => "dwell_steps()".to_owned(),
        };
        match form.declared_range() {
            Some(range) => format!("let {name} = {value} in {range}"),
            None => format!("let {name} = {value}"),
        }
    }

    fn format_sum(&self, addends: impl Iterator<Item = Addend>) -> String {
        let mut text = String::new();
        for addend in addends {
            let (factor, name) = match addend {
                Addend::Constant(value) => (value, None),
                Addend::Term(term) => (term.weight, Some(&self.inputs[term.input].name)),
            };
            let is_first = text.is_empty();
            let sign = match (is_first, factor.is_sign_negative()) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let magnitude = Number(factor.abs());
            // Writing to a string cannot fail.
            let _ = match name {
                None => write!(text, "{sign}{magnitude}"),
                Some(name) if magnitude.0 == 1.0 && sign != "-" => write!(text, "{sign}{name}"),
                Some(name) => write!(text, "{sign}{magnitude}*{name}"),
            };
        }
        text
    }

    /// A tree as it is written in a `.policy` file, below the declarations.
    fn format_tree(&self, tree: &Tree) -> String {
        let mut text = String::new();
        self.write_block(&mut text, tree, 0);
        text
    }

    fn write_block(&self, text: &mut String, mut tree: &Tree, level: usize) {
        let indent = "    ".repeat(level);
        if let Tree::Leaf(leaf) = tree {
            let line = self.format_leaf(leaf);
            if !line.is_empty() {
                text.extend([&indent, &line, "\n"]);
            } else if level == 0 {
                text.push_str("{ }\n");
            }
            return;
        }
        text.push_str(&indent);
        while let Tree::Split(split) = tree {
            text.extend(["if ", &self.format_condition(&split.condition), " {\n"]);
            self.write_block(text, &split.then_branch, level + 1);
            text.extend([&indent, "} else "]);
            tree = &split.else_branch;
        }
        text.push_str("{\n");
        self.write_block(text, tree, level + 1);
        text.extend([&indent, "}\n"]);
    }
}

impl Display for Interface {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let declare = |name: &str, range: Option<Range>| match range {
            Some(range) => format!("{name} in {range}"),
            None => name.to_owned(),
        };
        let inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|input| declare(&input.name, input.range))
            .collect();
        let controls = match &self.controls {
            Controls::Actions(names) | Controls::Allowed(names) => self.format_actions(names),
            Controls::Outputs(outputs) => {
                let declare = |output: &Output| {
                    let suffix = if output.is_integer { " integer" } else { "" };
                    let slew = output.slew.map(|slew| format!(" slew {}", Number(slew)));
                    declare(&output.name, Some(output.range)) + suffix + &slew.unwrap_or_default()
                };
                outputs.iter().map(declare).collect::<Vec<_>>().join(", ")
            }
        };
        if let Some(period) = self.period {
            writeln!(f, "period {}", Number(period))?;
        }
        writeln!(f, "inputs {}", inputs.join(", "))?;
        writeln!(f, "{} {controls}", self.controls.keyword())
    }
}

impl Display for Policy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(env) = &self.env {
            writeln!(f, "env {env}")?;
        }
        writeln!(f, "{}", self.interface)?;
        let interface = self.tree_interface();
        for line in &self.lets {
            writeln!(f, "{}", interface.format_let(line))?;
        }
        if !self.lets.is_empty() {
            writeln!(f)?;
        }
        f.write_str(&interface.format_tree(&self.tree))
    }
}
