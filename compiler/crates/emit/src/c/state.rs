//! The `let` lines and the state of a C header.

use treeforge_runtime::format::Form;

use super::{Writer, format_literal};
use crate::lines::LineSyntax;
use crate::program::{Constant, Product};

impl Writer<'_> {
    /// The type of a line's value.
    fn line_type(&self) -> &'static str {
        if self.is_fixed() { "int32_t" } else { "float" }
    }

    /// The statements that compute the lines.
    pub(super) fn format_lines(&self) -> String {
        let (used, line_type) = (self.program.collect_used_inputs(), self.line_type());
        let format_statement = |index: usize| {
            let operand = self.program.input_count() + index;
            let (name, value) = (&self.inputs[operand], self.format_line(self.program, index));
            let statement = format!("    const {line_type} {name} = {value};\n");
            if used.contains(&operand) {
                statement
            } else {
                format!("{statement}    (void){name};\n")
            }
        };
        (0..self.program.lines.len())
            .map(format_statement)
            .collect()
    }

    /// The statements that limit the slew of the outputs, and store them.
    pub(super) fn format_output_updates(&self) -> String {
        let mut text = String::new();
        for (index, output) in self.program.output_states.iter().enumerate() {
            let name = &self.controls[index];
            let [value, previous] =
                ["outputs", "state->previous_outputs"].map(|array| format!("{array}[{name}]"));
            if let Some(slew) = output.slew {
                let arguments = [value.clone(), previous.clone(), format_literal(slew)];
                let call = self.format_call("limit_slew", &arguments);
                text.extend(["    ", &value, " = ", &call, ";\n"]);
            }
            text.extend(["    ", &previous, " = ", &value, ";\n"]);
        }
        text
    }

    /// The state's type, `PREFIX_reset` and `PREFIX_set_outputs`.
    pub(super) fn declare_state(&self) -> String {
        let (program, prefix) = (self.program, self.prefix);
        let (mut fields, mut resets) = (String::new(), String::new());
        let mut reset = |field: String, value: &str| {
            resets.extend(["    state->", &field, " = ", value, ";\n"]);
        };
        let lines = (self.inputs[program.input_count()..].iter()).zip(&program.lines);
        for (name, line) in lines.filter(|(_, line)| line.has_memory()) {
            let (kind, members): (_, &[&str]) = match line.form {
                Form::Lowpass => ("lowpass", &["value", "is_initialized"]),
                Form::Diff if self.is_fixed() => ("diff", &["input", "is_initialized"]),
                Form::Diff => ("diff", &["value", "input", "is_initialized"]),
                Form::DwellSteps => ("dwell", &["count", "action"]),
                _ => {
                    fields.extend(["    ", self.line_type(), " ", name, ";\n"]);
                    reset(name.clone(), &format_literal(line.compute_initial_value()));
                    continue;
                }
            };
            fields.extend(["    ", prefix, "_", kind, "_state ", name, ";\n"]);
            for member in members {
                reset(format!("{name}.{member}"), "0");
            }
        }
        let previous = if program.limits.is_empty() {
            reset("previous_action".into(), "-1");
            "int previous_action".to_owned()
        } else {
            for (name, output) in self.controls.iter().zip(&program.output_states) {
                let initial = format_literal(output.initial);
                reset(format!("previous_outputs[{name}]"), &initial);
            }
            let (value_type, count) = (self.value_type(), self.controls.len());
            format!("{value_type} previous_outputs[{count}]")
        };
        format!(
            "/* What the policy keeps from one step to the next. Start each run with {prefix}_reset. */
typedef struct {{
{fields}    {previous};
}} {prefix}_state;

/* Sets the state in which a run starts. */
static inline void {prefix}_reset({prefix}_state *state) {{
{resets}}}

{}",
            self.format_set_outputs()
        )
    }

    fn format_set_outputs(&self) -> String {
        let (program, prefix) = (self.program, self.prefix);
        let outputs = program.policy.interface.controls.outputs();
        let format_statement = |index: usize| {
            let (name, limits) = (
                &self.controls[index],
                self.format_limits(program.limits[index]),
            );
            let (target, value) = (
                format!("state->previous_outputs[{name}]"),
                format!("outputs[{name}]"),
            );
            if self.is_fixed() {
                return format!("    {target} = {prefix}_clamp({value}, 0, {limits});\n");
            }
            let rounded = if outputs[index].is_integer {
                format!("{prefix}_round_to_even({value})")
            } else {
                value.clone()
            };
            format!(
                "    if ({prefix}_is_finite({value})) {{\n        \
                 {target} = {prefix}_clamp({rounded}, {limits});\n    }}\n"
            )
        };
        let (parameter, body) = match outputs.len() {
            0 => (
                "int action".to_owned(),
                "    state->previous_action = action;\n".to_owned(),
            ),
            count => (
                format!("const {}", self.format_outputs_parameter()),
                (0..count).map(format_statement).collect(),
            ),
        };
        format!(
            "/* Replaces the latest decision with what the plant received. */
static inline void {prefix}_set_outputs({prefix}_state *state, {parameter}) {{
{body}}}
"
        )
    }
}

impl LineSyntax for Writer<'_> {
    const PREVIOUS_ACTION: &'static str = "state->previous_action";

    fn format_constant(&self, constant: Constant) -> String {
        format_literal(constant)
    }

    // Further arithmetic follows, so the last partial sum is hidden from the optimizer too.
    fn format_line_sum(&self, sum: &[Product]) -> String {
        match self.format_sum(sum) {
            text if self.is_fixed() || sum.len() == 1 => text,
            text => self.format_call("round", &[text]),
        }
    }

    fn format_memory(&self, index: usize) -> String {
        let name = &self.inputs[self.program.input_count() + index];
        format!("&state->{name}")
    }

    fn format_previous_output(&self, index: usize) -> String {
        let cast = if self.is_fixed() { "(int32_t)" } else { "" };
        format!("{cast}state->previous_outputs[{}]", self.controls[index])
    }

    fn format_action_flag(&self, index: usize, value: Constant) -> String {
        let [value, zero] = [value, value.with_bits(0)].map(format_literal);
        let action = &self.controls[index];
        format!("state->previous_action == {action} ? {value} : {zero}")
    }

    fn format_call(&self, function: &str, arguments: &[String]) -> String {
        format!("{}_{function}({})", self.prefix, arguments.join(", "))
    }
}
