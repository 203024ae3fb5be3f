//! A policy as a Python module that imports only `array` and `math`, which MicroPython has too.
//!
//! Python computes on doubles. A double represents the product of two `f32` exactly, and rounds
//! their sum finely enough that rounding it again gives the result of `f32` arithmetic.

use heck::{ToShoutySnakeCase, ToSnakeCase};
use treeforge_policy::Controls;
use treeforge_runtime::format::Form;

use super::lines::{LineSyntax, RESERVED_NAMES, select_helpers};
use super::names::build_identifiers;
use super::program::{Constant, LoweredCondition, Node, Product, Program, Side};
use super::text::{Syntax, comment_lines, format_action_value, iter_action_indices};

/// Python's keywords, and the module's own names.
const RESERVED: &str = "and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with \
    yield inputs array f32 total clamp round INPUTS ACTIONS ACTION_VALUES FINGERPRINT TYPE_CHECKING";

pub(super) fn generate_module(program: &Program<'_>) -> String {
    let interface = &program.policy.interface;
    let is_stateful = program.policy.is_stateful();
    let is_reserved = |name: &str| {
        RESERVED.split(' ').any(|word| word == name)
            || (is_stateful || !program.lines.is_empty()) && RESERVED_NAMES.contains(&name)
            || interface.period.is_some() && name == "PERIOD"
    };
    let operands = program.tree_interface.input_names();
    let (inputs, controls) = (interface.input_names(), interface.controls.names());
    let writer = Writer {
        program,
        inputs: build_identifiers(&operands, "input", str::to_snake_case, is_reserved),
        actions: build_identifiers(&controls, "action", str::to_shouty_snake_case, is_reserved),
    };
    let (decision, summary, role) = match interface.controls {
        Controls::Actions(_) => ("int", "The index of the action", "ACTIONS"),
        Controls::Allowed(_) => ("int", "The allowed actions (bit i for action i)", "ACTIONS"),
        Controls::Outputs(_) => ("list[float]", "The OUTPUTS", "OUTPUTS"),
    };
    let has_outputs = !program.limits.is_empty();
    let actions = writer.actions.iter().enumerate().filter(|_| !has_outputs);
    let actions: String = actions
        .map(|(index, name)| format!("{name} = {index}\n"))
        .collect();
    let values = interface.effective_action_values().map(|values| {
        let values = (values.iter()).map(|value| format_action_value(value, ["(", ")"]));
        let values: Vec<String> = values.collect();
        let comma = if values.len() == 1 { "," } else { "" };
        format!("ACTION_VALUES = ({}{comma})\n", values.join(", "))
    });
    let used = program.collect_used_inputs();
    let locals: Vec<&str> = (writer.inputs[..inputs.len()].iter().enumerate())
        .map(|(index, name)| if used.contains(&index) { name } else { "_" })
        .collect();
    // A name holds only letters, digits and `_`, so quotes around it make a string.
    let format_list = |names: &[&str]| format!("[\"{}\"]", names.join("\", \""));
    let period = (interface.period).map(|period| format!("PERIOD = {}\n", Constant::Float(period)));
    let (state_class, [parameter, argument]) = if is_stateful {
        (writer.declare_state(), ["state: State, ", "state, "])
    } else {
        (String::new(), ["", ""])
    };
    let head = format!(
        r#"{banner}
import math
from array import array

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

INPUTS = {inputs}
{role} = {controls}
FINGERPRINT = 0x{fingerprint:016X}
{period}{values}{actions}

{state_class}def decide({parameter}inputs: "Iterable[float]") -> {decision}:
    """{summary} for `inputs`, which stand in the order of INPUTS."""
    [{locals}] = array("f", inputs)
{lines}{body}{epilogue}"#,
        period = period.unwrap_or_default(),
        lines = writer.format_lines(),
        epilogue = if is_stateful {
            writer.format_epilogue()
        } else {
            String::new()
        },
        banner = comment_lines("# ", &program.format_banner("python")),
        values = values.unwrap_or_default(),
        inputs = format_list(&inputs),
        controls = format_list(&controls),
        fingerprint = program.fingerprint(),
        locals = locals.join(", "),
        body = writer.format_body(&program.root),
    );
    let helpers = include_str!("templates/helpers.py.txt")
        .replace("DECISION", decision)
        .replace("PARAMETER", parameter)
        .replace("ARGUMENT", argument);
    let mut parts = vec![head.as_str(), &helpers];
    parts.extend(select_helpers(
        include_str!("templates/lines.py.txt"),
        &head,
    ));
    parts.join("\n\n")
}

struct Writer<'a> {
    program: &'a Program<'a>,
    /// The local variable of each input and line.
    inputs: Vec<String>,
    actions: Vec<String>,
}

impl Writer<'_> {
    fn format_sum(&self, sum: &[Product]) -> String {
        let addend = |&Product { factor, input }: &Product| match input {
            None => format_literal(factor),
            Some(input) if factor.is_one() => self.inputs[input].clone(),
            Some(input) => format!("{} * {}", format_literal(factor), self.inputs[input]),
        };
        let addends: Vec<_> = sum.iter().map(addend).collect();
        format!("total({})", addends.join(", "))
    }

    /// The statements that compute the lines.
    fn format_lines(&self) -> String {
        let used = self.program.collect_used_inputs();
        let format_statement = |index: usize| {
            let operand = self.program.input_count() + index;
            let (name, value) = (&self.inputs[operand], self.format_line(self.program, index));
            let unused_marker = if used.contains(&operand) { "" } else { "_" };
            format!("    {unused_marker}{name} = {value}\n")
        };
        (0..self.program.lines.len())
            .map(format_statement)
            .collect()
    }

    /// The statements that limit the slew of `decision`, store it and return it.
    fn format_epilogue(&self) -> String {
        let mut text = String::new();
        for (index, output) in self.program.output_states.iter().enumerate() {
            if let Some(slew) = output.slew.map(format_literal) {
                let previous = self.format_previous_output(index);
                let value = format!("limit_slew(decision[{index}], {previous}, {slew})");
                text += &format!(
                    "    decision[{index}] = {}\n",
                    self.round_if_integer(index, value)
                );
            }
        }
        text.push_str(if self.program.limits.is_empty() {
            "    state.previous_action = decision\n"
        } else {
            "    state.previous_outputs = decision[:]\n"
        });
        text + "    return decision\n"
    }

    /// Rounds `value`, if the output at `index` is an integer.
    fn round_if_integer(&self, index: usize, value: String) -> String {
        if self.program.policy.interface.controls.outputs()[index].is_integer {
            format!("round({value})")
        } else {
            value
        }
    }

    /// The class `State`, and the blank lines after it.
    fn declare_state(&self) -> String {
        let program = self.program;
        let lines = (self.inputs[program.input_count()..].iter()).zip(&program.lines);
        let mut fields = String::new();
        for (name, line) in lines.filter(|(_, line)| line.has_memory()) {
            let initial = (line.form == Form::Accumulate)
                .then(|| format_literal(line.compute_initial_value()));
            fields += &format!(
                "        self.{name} = Memory({})\n",
                initial.unwrap_or_default()
            );
        }
        let (previous, parameter, body) = if program.limits.is_empty() {
            (
                "previous_action: int | None = None".to_owned(),
                "action: int",
                "        self.previous_action = action\n".to_owned(),
            )
        } else {
            let initial = program.output_states.iter().map(|output| output.initial);
            let initial: Vec<_> = initial.map(format_literal).collect();
            let mut body = "        values = array(\"f\", outputs)\n".to_owned();
            for (index, &limits) in program.limits.iter().enumerate() {
                let value = format!("clamp(values[{index}], {})", self.format_limits(limits));
                body += &format!(
                    "        if math.isfinite(values[{index}]):\n            \
                     self.previous_outputs[{index}] = {}\n",
                    self.round_if_integer(index, value)
                );
            }
            let previous = format!("previous_outputs = [{}]", initial.join(", "));
            (previous, "outputs: \"Iterable[float]\"", body)
        };
        format!(
            r#"class State:
    """What the policy keeps from one step to the next. Each run starts with a new one."""

    def __init__(self) -> None:
{fields}        self.{previous}

    def set_outputs(self, {parameter}) -> None:
        """Replaces the latest decision with what the plant received."""
{body}

"#
        )
    }
}

impl LineSyntax for Writer<'_> {
    const PREVIOUS_ACTION: &'static str = "state.previous_action";

    fn format_constant(&self, constant: Constant) -> String {
        format_literal(constant)
    }

    fn format_line_sum(&self, sum: &[Product]) -> String {
        match *sum {
            [
                Product {
                    factor,
                    input: Some(input),
                },
            ] if factor.is_one() => self.inputs[input].clone(),
            _ => self.format_sum(sum),
        }
    }

    fn format_memory(&self, index: usize) -> String {
        format!("state.{}", self.inputs[self.program.input_count() + index])
    }

    fn format_previous_output(&self, index: usize) -> String {
        format!("state.previous_outputs[{index}]")
    }

    fn format_action_flag(&self, index: usize, _: Constant) -> String {
        format!(
            "1.0 if state.previous_action == {} else 0.0",
            self.actions[index]
        )
    }
}

impl Syntax for Writer<'_> {
    const IF: [&'static str; 2] = ["if ", ":"];
    const ELSE_IF: [&'static str; 2] = ["elif ", ":"];
    const ELSE: &'static str = "else:";
    const END: Option<&'static str> = None;

    fn format_condition(&self, condition: &LoweredCondition) -> String {
        let side = match &condition.side {
            Side::Input(input) => self.inputs[*input].clone(),
            Side::Sum(sum) => self.format_sum(sum),
        };
        let (operator, threshold) = (
            condition.comparison.symbol(),
            format_literal(condition.threshold),
        );
        format!("{side} {operator} {threshold}")
    }

    fn format_leaf(&self, leaf: &Node) -> Vec<String> {
        let value = match leaf {
            Node::Action(action) => self.actions[*action].clone(),
            Node::Guarded(guards) => {
                return super::guards::write_python(self, guards, &self.actions, &self.inputs);
            }
            Node::Allowed(0) => "0".into(),
            Node::Allowed(actions) => {
                let bit = |action: usize| format!("1 << {}", self.actions[action]);
                iter_action_indices(*actions)
                    .map(bit)
                    .collect::<Vec<_>>()
                    .join(" | ")
            }
            Node::Outputs(formulas) => {
                let outputs: Vec<_> = (formulas.iter().zip(&self.program.limits))
                    .map(|(formula, limits)| {
                        let [low, high] = limits.map(format_literal);
                        let value =
                            format!("clamp({}, {low}, {high})", self.format_sum(&formula.sum));
                        if formula.is_integer {
                            format!("round({value})")
                        } else {
                            value
                        }
                    })
                    .collect();
                format!("[{}]", outputs.join(", "))
            }
            Node::Split(..) => unreachable!("a split is not a leaf"),
        };
        if self.program.policy.is_stateful() {
            vec![format!("decision = {value}")]
        } else {
            vec![format!("return {value}")]
        }
    }
}

/// The shortest text that Python reads as exactly this `f32`.
fn format_literal(constant: Constant) -> String {
    let (text, value) = (constant.to_string(), f32::from_bits(constant.bits()));
    match text.parse::<f64>() {
        Ok(double) if double == f64::from(value) => text,
        Ok(double) if double as f32 == value => format!("f32({text})"),
        _ => format!("{:e}", f64::from(value)),
    }
}
