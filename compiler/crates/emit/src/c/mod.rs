//! A policy as one C99 header.
//!
//! Every name that the header defines has a prefix, so none can collide with a keyword or a macro.

mod state;

use heck::{ToShoutySnakeCase, ToSnakeCase};
use treeforge_policy::{Controls, Error, MAX_NAME_BYTES, Result};
use treeforge_runtime::Scale;
use treeforge_runtime::format::compute_checksum;

use super::lines::select_helpers;
use super::names::build_identifiers;
use super::program::{Constant, LoweredCondition, Node, Product, Program, Side};
use super::text::{
    Syntax, comment_lines, format_action_value, iter_action_indices, iter_signed_products,
};

/// The maximum number of addends in one nested expression. C99 guarantees only 63 levels of
/// parentheses.
const MAX_NESTED_ADDENDS: usize = 48;

pub(super) fn generate_header(program: &Program<'_>, prefix: &str) -> Result<String> {
    let is_identifier = prefix.starts_with(|first: char| first.is_ascii_alphabetic())
        && (prefix.chars()).all(|character| character.is_ascii_alphanumeric() || character == '_');
    if !is_identifier || prefix.len() > MAX_NAME_BYTES {
        return Err(Error::Invalid(format!(
            "{prefix:?} cannot be a prefix in C: use a letter, then letters, digits and `_`"
        )));
    }
    let writer = Writer::new(program, prefix);
    let mut parts = vec![writer.format_declarations()];
    parts.extend(writer.declare_tables());
    let mut entries = Vec::from_iter(program.policy.is_stateful().then(|| writer.declare_state()));
    entries.push(writer.format_decide());
    parts.extend(writer.format_helpers(&entries.concat()));
    parts.extend(entries);
    parts.extend(writer.format_conversions());
    parts.push(writer.format_decide_checked());
    let body = parts.join("\n");

    // The include guard contains a checksum of the content, so two policies with one prefix cause a
    // compile error instead of one being silently omitted.
    let guard = format!(
        "{}_H_{:08X}",
        writer.upper_prefix,
        compute_checksum(0, body.as_bytes())
    );
    let banner = comment_lines(" * ", &program.format_banner(&format!("c --name {prefix}")));
    Ok(format!(
        "/*\n{banner} */\n#ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n\n{body}\n#endif\n"
    ))
}

struct Writer<'a> {
    program: &'a Program<'a>,
    prefix: &'a str,
    upper_prefix: String,
    /// The constant that holds the index of each input.
    input_constants: Vec<String>,
    /// The local variable that holds each input and line.
    inputs: Vec<String>,
    /// The constant that holds the index of each action or output.
    controls: Vec<String>,
}

impl<'a> Writer<'a> {
    fn new(program: &'a Program<'a>, prefix: &'a str) -> Self {
        let interface = &program.policy.interface;
        let upper_prefix = prefix.to_ascii_uppercase();
        let role = if program.limits.is_empty() {
            "ACTION"
        } else {
            "OUTPUT"
        };
        let controls = interface.controls.names();
        // The tables share their prefixes with these constants.
        let is_fixed = program.scales.is_some();
        let is_reserved: fn(&str) -> bool = match interface.effective_action_values() {
            Some(_) => |name| name == "VALUES",
            None if is_fixed && role == "OUTPUT" => |name| name == "SCALES",
            None => |_| false,
        };
        let controls = build_identifiers(&controls, "n", str::to_shouty_snake_case, is_reserved);
        let is_reserved: fn(&str) -> bool = if is_fixed {
            |name| name == "scales"
        } else {
            |_| false
        };
        let inputs = build_identifiers(
            &program.tree_interface.input_names(),
            "n",
            str::to_snake_case,
            is_reserved,
        );
        // A local variable must not shadow a function, whose name starts with `prefix`.
        let build_local = |(index, name): (usize, &String)| {
            let is_input = index < program.input_count();
            let [usual, other] = if is_input {
                ["in_", "input_"]
            } else {
                ["let_", "line_"]
            };
            let collides = format!("{prefix}_").starts_with(usual);
            format!("{}{name}", if collides { other } else { usual })
        };
        Self {
            program,
            prefix,
            input_constants: (inputs[..program.input_count()].iter())
                .map(|name| format!("{upper_prefix}_INPUT_{}", name.to_ascii_uppercase()))
                .collect(),
            inputs: inputs.iter().enumerate().map(build_local).collect(),
            controls: (controls.iter())
                .map(|name| format!("{upper_prefix}_{role}_{name}"))
                .collect(),
            upper_prefix,
        }
    }

    fn is_fixed(&self) -> bool {
        self.program.scales.is_some()
    }

    fn value_type(&self) -> &'static str {
        if self.is_fixed() { "int16_t" } else { "float" }
    }

    fn format_declarations(&self) -> String {
        let Self { upper_prefix, .. } = self;
        let format_enum = |names: &[String]| {
            let lines = names.iter().enumerate();
            let lines: Vec<_> = lines
                .map(|(index, name)| format!("    {name} = {index}"))
                .collect();
            format!("enum {{\n{}\n}};\n", lines.join(",\n"))
        };
        let inputs = &self.input_constants;
        let role = if self.program.limits.is_empty() {
            "ACTIONS"
        } else {
            "OUTPUTS"
        };
        let period = (self.program.policy.interface.period).map_or_else(String::new, |period| {
            let period = format_literal(Constant::Float(period));
            format!("#define {upper_prefix}_PERIOD {period} /* seconds a step */\n")
        });
        format!(
            "{period}#define {upper_prefix}_INPUTS {}\n#define {upper_prefix}_{role} {}\n\
             #define {upper_prefix}_FINGERPRINT UINT64_C({:#018x})\n\n{}\n{}",
            inputs.len(),
            self.controls.len(),
            self.program.fingerprint(),
            format_enum(inputs),
            format_enum(&self.controls),
        )
    }

    /// The tables of action values and of scales.
    fn declare_tables(&self) -> Vec<String> {
        let upper_prefix = &self.upper_prefix;
        let declare =
            |summary: &str, element: &str, name: &str, width: usize, rows: Vec<String>| {
                let columns = if width > 1 {
                    format!("[{width}]")
                } else {
                    String::new()
                };
                format!(
                    "/* {summary} */\n#ifdef __GNUC__\n__attribute__((unused))\n#endif\n\
                 static const {element} {upper_prefix}_{name}[{}]{columns} = {{\n    {}\n}};\n",
                    rows.len(),
                    rows.join(",\n    "),
                )
            };
        let mut tables = Vec::new();
        if let Some(values) = self.program.policy.interface.effective_action_values() {
            let rows = values
                .iter()
                .map(|value| format_action_value(value, ["{", "}"]));
            let summary = "The value that the plant receives for each action, by index.";
            tables.push(declare(
                summary,
                "int32_t",
                "ACTION_VALUES",
                values[0].len(),
                rows.collect(),
            ));
        }
        let scales = self.program.scales.iter().flat_map(|scales| {
            [
                ("INPUT_SCALES", &scales.inputs),
                ("OUTPUT_SCALES", &scales.outputs),
            ]
        });
        for (name, scales) in scales.filter(|(_, scales)| !scales.is_empty()) {
            let rows = scales.iter().map(|&Scale { offset, step }| {
                let [offset, step] = [offset, step].map(Constant::Float).map(format_literal);
                format!("{{{offset}, {step}}}")
            });
            let summary = "{offset, step}: the integer n stands for offset + n * step.";
            tables.push(declare(summary, "float", name, 2, rows.collect()));
        }
        tables
    }

    /// The functions that `entries`, which is the code of the entries, depends on.
    fn format_helpers(&self, entries: &str) -> Vec<String> {
        let (fixed, outputs) = (self.is_fixed(), !self.program.limits.is_empty());
        let helpers = [
            (true, include_str!("../templates/prelude.h.txt")),
            (
                self.program.has_axis_aligned_float_condition(),
                include_str!("../templates/is.h.txt"),
            ),
            (
                !fixed && self.program.has_sums(),
                include_str!("../templates/strict_math.h.txt"),
            ),
            (
                fixed || self.program.has_sums(),
                include_str!("../templates/round.h.txt"),
            ),
            (
                !fixed && self.program.has_integer_output(),
                include_str!("../templates/round_to_even.h.txt"),
            ),
            (
                fixed && self.program.has_integer_output(),
                include_str!("../templates/round_to_even_fixed.h.txt"),
            ),
            (
                fixed && outputs,
                include_str!("../templates/clamp_fixed.h.txt"),
            ),
            (fixed, include_str!("../templates/quantize.h.txt")),
        ];
        let needed = helpers.into_iter().filter(|(needed, _)| *needed);
        let template = if fixed {
            include_str!("../templates/lines_fixed.h.txt")
        } else {
            include_str!("../templates/lines.h.txt")
        };
        let needed = (needed.map(|(_, text)| text)).chain(select_helpers(template, entries));
        let input_expression = if self.program.converts_inputs_early() {
            "input"
        } else {
            "UPPER_READ(input)"
        };
        let substitute = |text: &str| {
            let text = text.replace("READING", input_expression);
            let parts: Vec<_> = (text.split("UPPER"))
                .map(|part| part.replace("PREFIX", self.prefix))
                .collect();
            parts.join(&self.upper_prefix)
        };
        needed.map(substitute).collect()
    }

    /// The parameter through which outputs are written.
    fn format_outputs_parameter(&self) -> String {
        format!("{} outputs[{}]", self.value_type(), self.controls.len())
    }

    /// The first parameter of a stateful policy's entries, with its comma.
    fn format_state_parameter(&self) -> String {
        if self.program.policy.is_stateful() {
            format!("{}_state *state, ", self.prefix)
        } else {
            String::new()
        }
    }

    fn format_decide(&self) -> String {
        let (prefix, count) = (self.prefix, self.program.input_count());
        let state = self.format_state_parameter();
        let (summary, result, outputs) = match self.program.policy.interface.controls {
            Controls::Actions(_) => ("The index of the action.", "int", String::new()),
            Controls::Allowed(_) => (
                "The allowed actions: bit i stands for action i.",
                "uint32_t",
                String::new(),
            ),
            Controls::Outputs(_) => (
                "Writes each output, clamped to its range.",
                "void",
                format!(", {}", self.format_outputs_parameter()),
            ),
        };
        let (upper_prefix, converts_inputs_early) =
            (&self.upper_prefix, self.program.converts_inputs_early());
        let read = |&index: &usize| {
            let (name, input) = (&self.inputs[index], format!("inputs[{index}]"));
            match (self.is_fixed(), converts_inputs_early) {
                (true, _) => format!("    const int32_t {name} = {input};\n"),
                (_, true) => {
                    format!("    const {prefix}_reading {name} = {upper_prefix}_READ({input});\n")
                }
                _ => format!("    const float {name} = {input};\n"),
            }
        };
        let mut reads: String = self
            .program
            .collect_used_inputs()
            .range(..count)
            .map(read)
            .collect();
        if reads.is_empty() {
            reads.push_str("    (void)inputs;\n");
        }
        let tree = self.format_body(&self.program.root);
        let body = [self.format_lines(), tree, self.format_output_updates()].concat();
        if body.contains("(partial = ") {
            reads.push_str("    float partial;\n");
        }
        format!(
            "/* {summary} */\n\
             static inline {result} {prefix}_decide({state}const {} inputs[{count}]{outputs}) {{\n{reads}{body}}}\n",
            self.value_type(),
        )
    }

    /// For fixed point, the functions that convert between quantities and integers.
    fn format_conversions(&self) -> Vec<String> {
        let Some(scales) = &self.program.scales else {
            return Vec::new();
        };
        let Self {
            prefix,
            upper_prefix,
            ..
        } = self;
        let count = scales.inputs.len();
        let mut functions = vec![format!(
            "/* The integers that stand for the inputs. */
static inline void {prefix}_quantize(const float inputs[{count}], int16_t integers[{count}]) {{
    for (int index = 0; index < {count}; index++) {{
        const float *scale = {upper_prefix}_INPUT_SCALES[index];
        integers[index] = {prefix}_integer(inputs[index], scale[0], scale[1]);
    }}
}}
"
        )];
        if let count @ 1.. = scales.outputs.len() {
            functions.push(format!(
                "/* The quantities that the integers from {prefix}_decide stand for. */
static inline void {prefix}_dequantize(const int16_t integers[{count}], float outputs[{count}]) {{
    for (int index = 0; index < {count}; index++) {{
        const float *scale = {upper_prefix}_OUTPUT_SCALES[index];
        outputs[index] = {prefix}_round((float)integers[index] * scale[1]) + scale[0];
    }}
}}
"
            ));
        }
        functions
    }

    fn format_decide_checked(&self) -> String {
        let (prefix, count) = (self.prefix, self.program.input_count());
        let state = self.format_state_parameter();
        let (quantize, inputs) = if self.is_fixed() {
            let call = format!(
                "    int16_t integers[{count}];\n    {prefix}_quantize(inputs, integers);\n"
            );
            (call, "integers")
        } else {
            (String::new(), "inputs")
        };
        let inputs = if state.is_empty() {
            inputs.to_owned()
        } else {
            format!("state, {inputs}")
        };
        let (decision, call) = match self.program.policy.interface.controls {
            Controls::Actions(_) => (
                "int *action".into(),
                format!("*action = {prefix}_decide({inputs})"),
            ),
            Controls::Allowed(_) => (
                "uint32_t *allowed".into(),
                format!("*allowed = {prefix}_decide({inputs})"),
            ),
            Controls::Outputs(_) => (
                self.format_outputs_parameter(),
                format!("{prefix}_decide({inputs}, outputs)"),
            ),
        };
        format!(
            "/* Returns 0 if an input is infinite or NaN. Otherwise it writes the decision and returns 1. */
static inline int {prefix}_decide_checked({state}const float inputs[{count}], {decision}) {{
    for (int index = 0; index < {count}; index++) {{
        if ((uint32_t)({prefix}_bits(inputs[index]) << 1) >= UINT32_C(0xff000000)) {{
            return 0;
        }}
    }}
{quantize}    {call};
    return 1;
}}
"
        )
    }

    /// On `f32`, every product and partial sum passes through `PREFIX_round`.
    fn format_sum(&self, sum: &[Product]) -> String {
        let round = |text: String| {
            if self.is_fixed() {
                text
            } else {
                format!("{}_round({text})", self.prefix)
            }
        };
        let (mut assignments, mut text) = (String::new(), String::new());
        for (index, (is_subtracted, Product { factor, input })) in
            iter_signed_products(sum).enumerate()
        {
            if index > 1 {
                text = round(text);
            }
            if index > 0 && index % MAX_NESTED_ADDENDS == 0 && !self.is_fixed() {
                assignments.extend(["partial = ", &text, ", "]);
                text = "partial".into();
            }
            if index > 0 {
                text.push_str(if is_subtracted { " - " } else { " + " });
            }
            let constant = format_literal(factor);
            text.push_str(&match input.map(|input| &self.inputs[input]) {
                None => constant,
                Some(input) if factor.is_one() => input.clone(),
                Some(input) => round(format!("{constant} * {input}")),
            });
        }
        if assignments.is_empty() {
            text
        } else {
            format!("({assignments}{text})")
        }
    }
}

impl Syntax for Writer<'_> {
    const IF: [&'static str; 2] = ["if (", ") {"];
    const ELSE_IF: [&'static str; 2] = ["} else if (", ") {"];
    const ELSE: &'static str = "} else {";
    const END: Option<&'static str> = Some("}");

    fn format_condition(&self, condition: &LoweredCondition) -> String {
        let (operator, threshold) = (
            condition.comparison.symbol(),
            format_literal(condition.threshold),
        );
        match &condition.side {
            Side::Input(input) if self.is_fixed() => {
                format!("{} {operator} {threshold}", self.inputs[*input])
            }
            Side::Input(input) => {
                let is_normal = f32::from_bits(condition.threshold.bits()).is_normal();
                let name = if is_normal { "IS" } else { "BITS_ARE" };
                let (upper_prefix, input) = (&self.upper_prefix, &self.inputs[*input]);
                format!("{upper_prefix}_{name}({input}, {operator}, {threshold})")
            }
            Side::Sum(sum) => format!("{} {operator} {threshold}", self.format_sum(sum)),
        }
    }

    fn format_leaf(&self, leaf: &Node) -> Vec<String> {
        match leaf {
            Node::Action(action) => {
                let action = &self.controls[*action];
                let store = (self.program.policy.is_stateful())
                    .then(|| format!("state->previous_action = {action};"));
                store
                    .into_iter()
                    .chain([format!("return {action};")])
                    .collect()
            }
            Node::Guarded(guards) => super::guards::write_c(self, guards, &self.controls),
            Node::Allowed(0) => vec!["return 0;".into()],
            Node::Allowed(actions) => {
                let bit = |action: usize| format!("UINT32_C(1) << {}", self.controls[action]);
                let bits: Vec<_> = iter_action_indices(*actions).map(bit).collect();
                vec![format!("return {};", bits.join(" | "))]
            }
            Node::Outputs(formulas) => (formulas
                .iter()
                .zip(&self.controls)
                .zip(&self.program.limits))
            .map(|((formula, output), limits)| {
                let shift = self.is_fixed().then(|| formula.shift.to_string());
                let mut arguments = vec![self.format_sum(&formula.sum)];
                if formula.is_integer {
                    arguments.extend(shift.clone());
                    arguments = vec![format!(
                        "{}_round_to_even({})",
                        self.prefix,
                        arguments.join(", ")
                    )];
                }
                arguments.extend(shift.into_iter().chain(limits.map(format_literal)));
                format!(
                    "outputs[{output}] = {}_clamp({});",
                    self.prefix,
                    arguments.join(", ")
                )
            })
            .collect(),
            Node::Split(..) => unreachable!("a split is not a leaf"),
        }
    }
}

fn format_literal(constant: Constant) -> String {
    match constant {
        Constant::Float(_) => format!("{constant}f"),
        Constant::Integer(_) => constant.to_string(),
    }
}
