//! Rules with a value for every threshold, and their text form.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::path::Path;

use treeforge_policy::{Error, Hint, Range, Result, files};
use treeforge_trace::{is_counter, names};

use super::exact::{self, Exact};
use super::formula::{Formula, Negate};
use super::inequality::{Inequality, Sum, as_equality};
use super::template::{ComparisonSource, FORMAT, Identifier, Template};

/// `select` lines over named inputs, with no free variable.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub(super) inputs: Vec<String>,
    /// One per input. They give a shield its fixed-point scales, and clamp nothing.
    pub(super) ranges: Vec<Option<Range>>,
    pub(super) actions: Vec<String>,
    /// The inputs that together are a probability distribution.
    pub(super) belief: Vec<usize>,
    /// The inputs whose values in the fitted trace `f32` could not separate.
    pub(super) exceeding_f32: Vec<usize>,
    pub(super) lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Line {
    pub(super) action: usize,
    pub(super) formula: Formula<Inequality>,
}

impl Rules {
    /// Reads a `.rules` file that was fitted, or written with numbers for all its thresholds.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_template(&Template::load(path)?)
    }

    /// Reads the text form. Errors call the text `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        Self::from_template(&Template::parse(text, origin)?)
    }

    /// Writes the text form to `path` atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), self.to_string())
    }

    fn from_template(template: &Template) -> Result<Self> {
        let declared = &template.declared;
        let is_open = |comparison_source: &&ComparisonSource| {
            comparison_source.in_where
                || declared.inputs.is_empty()
                    && comparison_source.sides.iter().all(|side| !side.is_empty())
        };
        if let Some(comparison_source) = template.comparison_sources.iter().find(is_open) {
            let message = "these rules have free variables; fit them to a trace, or, if every name is an input, list them on a line `#: inputs a, b` and drop the `where` lines";
            return Err(template
                .build_error(&comparison_source.span, message)
                .with_hint(Hint::FitRules));
        }
        let mut inputs = if declared.inputs.is_empty() {
            declared.belief.clone()
        } else {
            declared.inputs.clone()
        };
        let mut actions = declared.actions.clone();
        let resolve_name = |word: &Identifier, known: &mut Vec<String>, is_closed: bool, role| {
            if !is_closed && names::find_matches(&word.text, known).is_empty() {
                known.push(word.text.clone());
            }
            names::find_unique(&word.text, known, role)
                .map_err(|cause| template.build_error(&word.span, &cause))
        };
        let indices = (template.names.iter())
            .map(|name| resolve_name(name, &mut inputs, !declared.inputs.is_empty(), "input"))
            .collect::<Result<Vec<_>>>()?;
        let lines = (template.selects.iter())
            .map(|select| {
                Ok(Line {
                    action: resolve_name(
                        &select.action,
                        &mut actions,
                        !declared.actions.is_empty(),
                        "action",
                    )?,
                    formula: select
                        .formula
                        .rewrite(&mut |atom| atom.substitute(|name| Ok(indices[name]))),
                })
            })
            .collect::<Result<_>>()?;
        let find_inputs = |keyword: &str, names: &[String]| {
            (names
                .iter()
                .map(|name| names::find_unique(name, &inputs, "input")))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|cause| {
                Error::content(
                    template.origin.as_ref(),
                    format!("`#: {keyword}` line: {cause}"),
                )
            })
        };
        let belief = find_inputs("belief", &declared.belief)?;
        Ok(Self {
            exceeding_f32: find_inputs("exceeds_f32", &declared.exceeding_f32)?,
            ranges: declared.collect_ranges(&inputs),
            inputs,
            actions,
            belief,
            lines,
        })
    }

    /// The same rules on the `inputs` and `actions` of `owner`, matched by name. Only the names
    /// that the lines use must be there.
    pub(crate) fn moved_to(&self, inputs: &[&str], actions: &[&str], owner: &str) -> Result<Self> {
        let find = |name: &str, known: &[&str], role| {
            names::find_unique(name, known, role)
                .map_err(|cause| Error::Invalid(format!("the rules do not fit {owner}: {cause}")))
        };
        let mut indices = vec![0; self.inputs.len()];
        for input in self.list_used_inputs() {
            indices[input] = find(&self.inputs[input], inputs, "input")?;
        }
        let lines = self.lines.iter().map(|line| {
            Ok(Line {
                action: find(&self.actions[line.action], actions, "action")?,
                formula: line
                    .formula
                    .rewrite(&mut |atom| atom.substitute(|input| Ok(indices[input]))),
            })
        });
        let to_owned_names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        Ok(Self {
            inputs: to_owned_names(inputs),
            ranges: vec![None; inputs.len()],
            exceeding_f32: Vec::new(),
            actions: to_owned_names(actions),
            belief: Vec::new(),
            lines: lines.collect::<Result<_>>()?,
        })
    }

    /// The same rules, with the first `states` inputs as the belief.
    pub(crate) fn with_belief(self, states: usize) -> Self {
        Self {
            belief: (0..states).collect(),
            ..self
        }
    }

    /// The names of the values that the rules are given, in order.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// Every action, with a line or without.
    pub fn actions(&self) -> &[String] {
        &self.actions
    }

    /// The indices of the inputs that together are a probability distribution, if any are.
    pub fn belief(&self) -> &[usize] {
        &self.belief
    }

    /// The indices of the inputs that a `line` reads, in order.
    pub fn line_inputs(&self, line: usize) -> Vec<usize> {
        let atoms = self.lines[line].formula.atoms();
        let terms = atoms.iter().flat_map(|atom| atom.sum.terms());
        BTreeSet::from_iter(terms.map(|term| term.index))
            .into_iter()
            .collect()
    }

    /// The indices of the inputs that some line reads, in order.
    pub(super) fn list_used_inputs(&self) -> Vec<usize> {
        BTreeSet::from_iter((0..self.lines.len()).flat_map(|line| self.line_inputs(line)))
            .into_iter()
            .collect()
    }

    /// The indices of the inputs that explain a step: the belief, and what else the lines read,
    /// without `run` and `step`.
    pub fn informative_inputs(&self) -> Vec<usize> {
        let inputs = BTreeSet::from_iter([self.list_used_inputs(), self.belief.clone()].concat());
        inputs
            .into_iter()
            .filter(|&input| !is_counter(&self.inputs[input]))
            .collect()
    }

    /// Whether the condition of a `line` holds on `values`, one per input.
    pub fn holds(&self, line: usize, values: &[f64]) -> bool {
        self.lines[line]
            .formula
            .holds(&|atom| atom.holds(|input| values[input]))
    }

    /// A line as it is written in a file.
    pub fn format_line(&self, line: usize) -> String {
        let Line { action, formula } = &self.lines[line];
        format!(
            "select {} when {}",
            self.actions[*action],
            self.format_formula(formula).0
        )
    }

    /// The text, and the word that joins its parts if it has several.
    fn format_formula(&self, formula: &Formula<Inequality>) -> (String, Option<&'static str>) {
        if let Some(sum) = as_equality(formula) {
            return (self.format_comparison(sum, "=="), None);
        }
        if let Some(sum) = as_equality(&formula.negated()) {
            return (format!("not ({})", self.format_comparison(sum, "==")), None);
        }
        let (parts, word, when_empty) = match formula {
            Formula::Atom(atom) => {
                return (
                    self.format_comparison(&atom.sum, atom.comparison.symbol()),
                    None,
                );
            }
            Formula::All(parts) => (parts, " and ", "0 < 1"),
            Formula::Any(parts) => (parts, " or ", "0 > 1"),
        };
        let parts: Vec<String> = (parts.iter().map(|part| self.format_formula(part)))
            .map(|(text, inner)| {
                if inner.is_some_and(|inner| inner != word) {
                    format!("({text})")
                } else {
                    text
                }
            })
            .collect();
        if parts.is_empty() {
            (when_empty.to_owned(), None)
        } else {
            (parts.join(word), Some(word))
        }
    }

    fn format_comparison(&self, sum: &Sum, symbol: &str) -> String {
        let mut text = String::new();
        for term in sum.terms() {
            let magnitude = &term.weight * term.weight.signum();
            text.push_str(match (text.is_empty(), term.weight < Exact::ZERO) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            });
            if !magnitude.is_one() {
                text.extend([&exact::format_decimal(&magnitude), " * "]);
            }
            text.push_str(&self.inputs[term.index]);
        }
        format!(
            "{text} {symbol} {}",
            exact::format_decimal(&-sum.constant())
        )
    }
}

impl Display for Rules {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "#: format {FORMAT}")?;
        let list_names = |inputs: &[usize]| -> Vec<String> {
            inputs
                .iter()
                .map(|&input| self.inputs[input].clone())
                .collect()
        };
        let inputs = self
            .inputs
            .iter()
            .zip(&self.ranges)
            .map(|(name, range)| match range {
                Some(range) => format!("{name} in {range}"),
                None => name.clone(),
            });
        for (keyword, names) in [
            ("inputs", &inputs.collect()),
            ("belief", &list_names(&self.belief)),
            ("exceeds_f32", &list_names(&self.exceeding_f32)),
            ("actions", &self.actions),
        ] {
            if !names.is_empty() {
                writeln!(f, "#: {keyword} {}", names.join(", "))?;
            }
        }
        (0..self.lines.len()).try_for_each(|line| writeln!(f, "{}", self.format_line(line)))
    }
}
