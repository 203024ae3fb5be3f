//! `let` lines and slew limits in the intermediate representation, and their source code.

use treeforge_policy::{Let, LetForm};
use treeforge_runtime::format::{Form, split_alpha};

use super::program::{Constant, Formula, Product, Program, lower_float_addend};

/// The names of the functions and variables that the code of lines uses.
pub(super) const RESERVED_NAMES: [&str; 14] = [
    "accumulate",
    "count_steps",
    "decision",
    "diff",
    "limit_increment",
    "limit_slew",
    "lowpass",
    "narrow",
    "previous_action",
    "previous_outputs",
    "saturate",
    "set_outputs",
    "shift_right",
    "state",
];

/// A `let` line. Its fields mean what those of a blob's [`Line`](treeforge_runtime::format::Line)
/// do.
pub(super) struct Line {
    pub(super) form: Form,
    pub(super) formula: Formula,
    pub(super) control: usize,
    pub(super) parameter: Option<Constant>,
    pub(super) limits: Option<[Constant; 2]>,
    pub(super) value_shift: u8,
}

/// How a stateful policy keeps an output from one step to the next.
#[derive(Clone, Copy)]
pub(super) struct OutputState {
    pub(super) slew: Option<Constant>,
    pub(super) initial: Constant,
}

impl Line {
    pub(super) fn lower_float(Let { form, .. }: &Let) -> Self {
        let (lowered_form, control, parameter) = match *form {
            LetForm::Plain { .. } => (Form::Plain, 0, None),
            LetForm::Accumulate { max_increment, .. } => (Form::Accumulate, 0, max_increment),
            LetForm::Lowpass { alpha, .. } => (Form::Lowpass, 0, Some(alpha)),
            LetForm::Diff { .. } => (Form::Diff, 0, None),
            LetForm::Previous { control } => (Form::Previous, control, None),
            LetForm::DwellSteps { .. } => (Form::DwellSteps, 0, None),
        };
        let formula = match form.sum() {
            Some(sum) => Formula::from_sum(sum.0.iter().copied().map(lower_float_addend).collect()),
            None => Formula::from_constant(Constant::Float(1.0)),
        };
        Self {
            form: lowered_form,
            formula,
            control,
            parameter: parameter.map(Constant::Float),
            limits: (form.declared_range())
                .map(|range| [range.low, range.high].map(Constant::Float)),
            value_shift: 0,
        }
    }

    /// Whether it has a field in the emitted state.
    pub(super) fn has_memory(&self) -> bool {
        !matches!(self.form, Form::Plain | Form::Previous)
    }

    /// For an accumulator, the value within its limits that is nearest to zero.
    pub(super) fn compute_initial_value(&self) -> Constant {
        match self.limits {
            Some([low, _]) if low.to_f64() > 0.0 => low,
            Some([_, high]) if high.to_f64() < 0.0 => high,
            _ => self.formula.sum[0].factor.with_bits(0),
        }
    }
}

/// A language's syntax for the right side of a line.
pub(super) trait LineSyntax {
    /// The previous action, as `count_steps` takes it.
    const PREVIOUS_ACTION: &str;

    fn format_constant(&self, constant: Constant) -> String;
    fn format_line_sum(&self, sum: &[Product]) -> String;
    /// The field of the state that the line at `index` updates, as an argument.
    fn format_memory(&self, index: usize) -> String;
    /// The previous value of the output at `index`, in the type of a line.
    fn format_previous_output(&self, index: usize) -> String;
    /// `value` if the previous action has this `index`, and otherwise zero.
    fn format_action_flag(&self, index: usize, value: Constant) -> String;

    fn format_limits(&self, limits: [Constant; 2]) -> String {
        limits.map(|end| self.format_constant(end)).join(", ")
    }

    fn format_call(&self, function: &str, arguments: &[String]) -> String {
        format!("{function}({})", arguments.join(", "))
    }

    /// The value of the line at `index`.
    fn format_line(&self, program: &Program<'_>, index: usize) -> String {
        let (line, is_fixed) = (&program.lines[index], program.scales.is_some());
        let mut sum = self.format_line_sum(&line.formula.sum);
        if line.formula.shift > 0 {
            sum = self.format_call("shift_right", &[sum, line.formula.shift.to_string()]);
        }
        let memory = || self.format_memory(index);
        let limits = line.limits.map(|limits| self.format_limits(limits));
        let unit = line.formula.sum[0].factor;
        // The ends of the result, where they are known.
        let mut bounds = line.limits.map(|limits| limits.map(Constant::to_f64));
        let result = match (line.form, limits) {
            (Form::Plain, None) => sum,
            (Form::Plain, Some(limits)) => {
                self.format_call(if is_fixed { "saturate" } else { "clamp" }, &[sum, limits])
            }
            (Form::Accumulate, limits) => {
                if let Some(bound) = line.parameter {
                    sum = self.format_call("limit_increment", &[sum, self.format_constant(bound)]);
                }
                self.format_call("accumulate", &[memory(), sum, limits.unwrap_or_default()])
            }
            (Form::Lowpass, _) => {
                let alpha = line.parameter.map_or_else(String::new, |alpha| {
                    if is_fixed {
                        let (multiplier, shift) = split_alpha(alpha.bits());
                        format!("{multiplier}, {shift}")
                    } else {
                        self.format_constant(alpha)
                    }
                });
                self.format_call("lowpass", &[memory(), sum, alpha])
            }
            (Form::Diff, _) => self.format_call("diff", &[memory(), sum]),
            (Form::Previous, _) => match program.limits.get(line.control) {
                Some(limits) => {
                    bounds = Some(limits.map(|end| end.to_f64() * unit.to_f64()));
                    match self.format_previous_output(line.control) {
                        output if unit.is_one() => output,
                        output => format!("{unit} * {output}"),
                    }
                }
                None => {
                    bounds = Some([0.0, unit.to_f64()]);
                    self.format_action_flag(line.control, unit)
                }
            },
            (Form::DwellSteps, _) => {
                let mut arguments = vec![memory(), Self::PREVIOUS_ACTION.to_owned()];
                arguments.extend(is_fixed.then(|| unit.to_string()));
                arguments.extend(line.limits.map(|[_, high]| self.format_constant(high)));
                self.format_call("count_steps", &arguments)
            }
        };
        let fits_i16 = |ends: [f64; 2]| ends.iter().all(|&end| f64::from(end as i16) == end);
        if is_fixed && !(line.value_shift == 0 && bounds.is_some_and(fits_i16)) {
            self.format_call("narrow", &[result, line.value_shift.to_string()])
        } else {
            result
        }
    }
}

/// The sections of `template` that `code` needs, in order. A section starts with a line of `@@` and
/// the text whose presence requires it, and may require earlier sections.
pub(super) fn select_helpers<'a>(template: &'a str, code: &str) -> Vec<&'a str> {
    let mut selected: Vec<&str> = Vec::new();
    for section in template.rsplit("@@ ") {
        let Some((key, text)) = section.split_once('\n') else {
            continue;
        };
        if code.contains(key) || selected.iter().any(|other| other.contains(key)) {
            selected.push(text);
        }
    }
    selected.reverse();
    selected
}
