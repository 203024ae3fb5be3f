//! A policy as a Rust module.
//!
//! The module has no inner attribute, so it works through `mod` and through `include!` alike.

mod state;

use heck::{ToSnakeCase, ToUpperCamelCase};
use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote};
use treeforge_policy::{Comparison, Controls, Error, Result};
use treeforge_runtime::Scale;

use super::lines::{RESERVED_NAMES, select_helpers};
use super::names::build_identifiers;
use super::program::{Constant, LoweredCondition, Node, Product, Program, Side};
use super::text::{comment_lines, format_action_value, iter_action_indices, iter_signed_products};

pub(super) fn generate_module(program: &Program<'_>) -> Result<String> {
    let writer = Writer::new(program);
    let controls = &program.policy.interface.controls;
    let is_shield = matches!(controls, Controls::Allowed(_));
    let (fixed, outputs) = (program.scales.is_some(), !program.limits.is_empty());
    let has_float_comparison = program.has_axis_aligned_float_condition();

    let mut items = vec![comment_lines("// ", &program.format_banner("rust"))];
    if has_float_comparison {
        let input_expression = if program.converts_inputs_early() {
            "$input"
        } else {
            "Reading::of($input)"
        };
        items.push(include_str!("../templates/is.rs.txt").replace("READING", input_expression));
    }
    // prettyplease lays out the arguments of a call as an expression, but not those of a macro.
    items.push(
        pretty_print(writer.format_decide())?
            .replace(" is(", " is!(")
            .replace("(is(", "(is!("),
    );
    for item in writer.format_declarations() {
        items.push(pretty_print(item)?);
    }
    let template = if fixed {
        include_str!("../templates/lines_fixed.rs.txt")
    } else {
        include_str!("../templates/lines.rs.txt")
    };
    let line_helpers = select_helpers(template, &items.concat());
    items.extend(line_helpers.into_iter().map(str::to_owned));
    let helpers = [
        (is_shield, include_str!("../templates/bit.rs.txt")),
        (fixed, include_str!("../templates/quantize.rs.txt")),
        (
            fixed && outputs,
            include_str!("../templates/dequantize.rs.txt"),
        ),
        (
            fixed && outputs,
            include_str!("../templates/clamp_fixed.rs.txt"),
        ),
        (
            fixed && program.has_integer_output(),
            include_str!("../templates/round_to_even_fixed.rs.txt"),
        ),
        (
            !fixed && program.has_integer_output(),
            include_str!("../templates/round_to_even.rs.txt"),
        ),
        (
            has_float_comparison,
            include_str!("../templates/compare.rs.txt"),
        ),
    ];
    let needed = helpers.into_iter().filter(|(needed, _)| *needed);
    items.extend(needed.map(|(_, text)| text.to_owned()));
    Ok(items.join("\n"))
}

fn pretty_print(item: TokenStream) -> Result<String> {
    let file = syn::parse2(item).map_err(|cause| Error::Invalid(cause.to_string()))?;
    Ok(prettyplease::unparse(&file))
}

/// Keywords of any edition, and the names that `decide` itself uses.
fn is_reserved(name: &str) -> bool {
    syn::parse_str::<Ident>(name).is_err()
        || ["gen", "inputs", "clamp", "round_to_even"].contains(&name)
}

struct Writer<'a> {
    program: &'a Program<'a>,
    /// The local variable of each input and line.
    inputs: Vec<Ident>,
    actions: Vec<Ident>,
}

impl<'a> Writer<'a> {
    fn new(program: &'a Program<'a>) -> Self {
        let interface = &program.policy.interface;
        let has_helpers = program.policy.is_stateful() || !program.lines.is_empty();
        let is_reserved =
            |name: &str| is_reserved(name) || has_helpers && RESERVED_NAMES.contains(&name);
        let operands = program.tree_interface.input_names();
        let build_idents = |names: &[&str], role, case| {
            let names = build_identifiers(names, role, case, is_reserved).into_iter();
            names.map(|name| format_ident!("{name}")).collect()
        };
        let actions = interface.controls.names();
        Self {
            program,
            inputs: build_idents(&operands, "input", str::to_snake_case),
            actions: build_idents(&actions, "action", str::to_upper_camel_case),
        }
    }

    /// The type of an input or output.
    fn value_type(&self) -> TokenStream {
        match self.program.scales {
            Some(_) => quote!(i16),
            None => quote!(f32),
        }
    }

    /// The type of a decision, and its description.
    fn decision_type(&self) -> (TokenStream, &'static str) {
        match &self.program.policy.interface.controls {
            Controls::Actions(_) => (quote!(Action), "The action"),
            Controls::Allowed(_) => (quote!(u32), "The [`Action::bit`] of each allowed action"),
            Controls::Outputs(outputs) => {
                let (value, count) = (self.value_type(), to_usize_literal(outputs.len()));
                (quote!([#value; #count]), "The [`OUTPUTS`]")
            }
        }
    }

    /// The first parameter of a stateful policy's entries, with its comma.
    fn format_state_parameter(&self) -> Option<TokenStream> {
        (self.program.policy.is_stateful()).then(|| quote!(state: &mut State,))
    }

    fn format_decide(&self) -> TokenStream {
        let fixed = self.program.scales.is_some();
        let (value, count) = (
            self.value_type(),
            to_usize_literal(self.program.input_count()),
        );
        let (decision, description) = self.decision_type();
        let summary =
            format!(" {description} for `inputs`, which stand in the order of [`INPUTS`].");
        let converts_inputs_early = self.program.converts_inputs_early();
        let mut used = self.program.collect_used_inputs();
        used.retain(|&index| index < self.program.input_count());
        let ignore = used.is_empty().then(|| quote!(let _ = inputs;));
        let reads = used.into_iter().map(|index| {
            let (name, index) = (&self.inputs[index], to_usize_literal(index));
            match (fixed, converts_inputs_early) {
                (true, _) => quote!(let #name = inputs[#index] as i32;),
                (_, true) => quote!(let #name = Reading::of(inputs[#index]);),
                _ => quote!(let #name = inputs[#index];),
            }
        });
        let (lines, mut tree) = (self.format_lines(), self.format_node(&self.program.root));
        let state = self.format_state_parameter();
        if state.is_some() {
            tree = self.format_stateful_decision(&tree);
        }
        // The structure, names and numbers that these lints check come from the user's policy.
        quote! {
            #[doc = #summary]
            #[allow(dead_code, clippy::trivially_copy_pass_by_ref, clippy::too_many_lines)]
            #[allow(clippy::if_same_then_else, clippy::ifs_same_cond, clippy::eq_op)]
            #[allow(clippy::same_functions_in_if_condition, clippy::disallowed_names)]
            #[allow(clippy::similar_names, clippy::many_single_char_names)]
            #[allow(clippy::unreadable_literal, clippy::excessive_precision)]
            #[allow(clippy::approx_constant, clippy::comparison_chain)]
            #[allow(clippy::identity_op, clippy::erasing_op, clippy::neg_multiply)]
            #[rustfmt::skip]
            #[inline]
            #[must_use]
            pub const fn decide(#state inputs: &[#value; #count]) -> #decision {
                #ignore
                #(#reads)*
                #lines
                #tree
            }
        }
    }

    fn format_node(&self, node: &Node) -> TokenStream {
        match node {
            Node::Split(condition, branches) => {
                let condition = self.format_condition(condition);
                let (then_branch, else_branch) = (
                    self.format_node(&branches[0]),
                    self.format_node(&branches[1]),
                );
                match branches[1] {
                    Node::Split(..) => quote!(if #condition { #then_branch } else #else_branch),
                    _ => quote!(if #condition { #then_branch } else { #else_branch }),
                }
            }
            Node::Action(action) => {
                let action = &self.actions[*action];
                quote!(Action::#action)
            }
            Node::Guarded(guards) => super::guards::write_rust(
                guards,
                &|condition| self.format_condition(condition),
                &self.actions,
                &self.inputs,
            ),
            Node::Allowed(0) => quote!(0),
            Node::Allowed(actions) => {
                let actions = iter_action_indices(*actions).map(|action| &self.actions[action]);
                quote!(#(Action::#actions.bit())|*)
            }
            Node::Outputs(formulas) => {
                let outputs = formulas.iter().enumerate().map(|(index, formula)| {
                    let (mut sum, index) = (self.format_sum(&formula.sum), to_usize_literal(index));
                    let shift = self.program.scales.iter();
                    let shift: Vec<_> = shift
                        .map(|_| to_usize_literal(formula.shift.into()))
                        .collect();
                    if formula.is_integer {
                        sum = quote!(round_to_even(#sum #(, #shift)*));
                    }
                    quote!(clamp(#sum, #(#shift,)* LIMITS[#index]))
                });
                quote!([#(#outputs),*])
            }
        }
    }

    fn format_condition(&self, condition: &LoweredCondition) -> TokenStream {
        let threshold = format_literal(condition.threshold);
        let operator = match condition.comparison {
            Comparison::Less => quote!(<),
            Comparison::LessOrEqual => quote!(<=),
            Comparison::Greater => quote!(>),
            Comparison::GreaterOrEqual => quote!(>=),
        };
        match &condition.side {
            Side::Input(input) => {
                let input = &self.inputs[*input];
                match self.program.scales {
                    Some(_) => quote!(#input #operator #threshold),
                    None => quote!(is(#input #operator #threshold)),
                }
            }
            Side::Sum(sum) => {
                let sum = self.format_sum(sum);
                quote!(#sum #operator #threshold)
            }
        }
    }

    fn format_sum(&self, sum: &[Product]) -> TokenStream {
        let mut tokens = TokenStream::new();
        for (is_subtracted, Product { factor, input }) in iter_signed_products(sum) {
            if !tokens.is_empty() {
                tokens.extend(if is_subtracted { quote!(-) } else { quote!(+) });
            }
            let constant = format_literal(factor);
            tokens.extend(match input.map(|input| &self.inputs[input]) {
                None => constant,
                Some(input) if factor.is_one() => quote!(#input),
                Some(input) => quote!(#constant * #input),
            });
        }
        tokens
    }

    fn format_decide_checked(&self) -> TokenStream {
        let count = to_usize_literal(self.program.input_count());
        let ((decision, _), state) = (self.decision_type(), self.format_state_parameter());
        let state_argument = state.as_ref().map(|_| quote!(state,));
        let state_note = (state.as_ref()).map(|_| quote!(#[doc = " The state is then unchanged."]));
        let (summary, inputs) = match self.program.scales {
            Some(_) => (" [`quantize`], then [`decide`];", quote!(&quantize(inputs))),
            None => (" As [`decide`], but", quote!(inputs)),
        };
        let summary = format!("{summary} `None` if an input is infinite or NaN.");
        quote! {
            #[doc = #summary]
            #state_note
            #[allow(dead_code, clippy::trivially_copy_pass_by_ref)]
            #[must_use]
            pub const fn decide_checked(#state inputs: &[f32; #count]) -> Option<#decision> {
                let mut index = 0;
                while index < inputs.len() {
                    if inputs[index].to_bits() << 1 >= f32::INFINITY.to_bits() << 1 {
                        return None;
                    }
                    index += 1;
                }
                Some(decide(#state_argument #inputs))
            }
        }
    }

    /// Every generated item except `decide`.
    fn format_declarations(&self) -> Vec<TokenStream> {
        let Program { policy, limits, .. } = self.program;
        let names = |name, summary, names: Vec<&str>| {
            declare_table(
                name,
                summary,
                &quote!(&str),
                names.iter().map(|name| quote!(#name)),
            )
        };
        let inputs = policy.interface.input_names();
        let controls = policy.interface.controls.names();
        let mut items = vec![self.format_decide_checked()];
        if policy.is_stateful() {
            items.extend(self.declare_state());
        }
        if limits.is_empty() {
            items.push(self.declare_action_enum(&controls));
            items.push(names("ACTIONS", "The name of each action.", controls));
            if let Some(values) = policy.interface.effective_action_values() {
                items.extend(declare_action_values(&values));
            }
        } else {
            items.push(names("OUTPUTS", "The name of each output.", controls));
            let rows = limits.iter().map(|ends| ends.map(format_literal));
            let rows = rows.map(|[low, high]| quote!([#low, #high]));
            let (value, summary) = (self.value_type(), "The ends of each output's range.");
            items.push(allow_literal_lints(declare_table(
                "LIMITS",
                summary,
                &quote!([#value; 2]),
                rows,
            )));
        }
        items.push(names("INPUTS", "The name of each input.", inputs));
        if let Some(period) = policy.interface.period {
            let period = format_literal(Constant::Float(period));
            items.push(allow_literal_lints(quote! {
                #[doc = " The seconds from one call of [`decide`] to the next."]
                #[allow(dead_code)]
                pub const PERIOD: f32 = #period;
            }));
        }
        if let Some(scales) = &self.program.scales {
            items.push(declare_scale_table("INPUT_SCALES", &scales.inputs));
            items.extend(
                (!limits.is_empty()).then(|| declare_scale_table("OUTPUT_SCALES", &scales.outputs)),
            );
        }
        let [a, b, c, d] =
            [48, 32, 16, 0].map(|shift| (self.program.fingerprint() >> shift) as u16);
        let fingerprint = format_literal(format!("0x{a:04x}_{b:04x}_{c:04x}_{d:04x}"));
        items.push(quote! {
            #[doc = " Given this, `treeforge_runtime` loads only blobs made for the same interface."]
            #[allow(dead_code)]
            pub const FINGERPRINT: u64 = #fingerprint;
        });
        items
    }

    fn declare_action_enum(&self, names: &[&str]) -> TokenStream {
        let actions = &self.actions;
        let indices = (0..actions.len()).map(to_usize_literal);
        let summaries = names.iter().map(|name| format!(" `{name}`"));
        quote! {
            #[doc = " The actions, in the declared order."]
            #[allow(dead_code, clippy::enum_variant_names, clippy::upper_case_acronyms)]
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[rustfmt::skip]
            #[repr(u8)]
            pub enum Action { #(#[doc = #summaries] #actions = #indices,)* }
        }
    }
}

/// The table `ACTION_VALUES`, and the method `Action::value`.
fn declare_action_values(values: &[Vec<i32>]) -> [TokenStream; 2] {
    let value_type = match values[0].len() {
        1 => quote!(i32),
        length => {
            let length = to_usize_literal(length);
            quote!([i32; #length])
        }
    };
    let rows = (values.iter()).map(|value| format_literal(format_action_value(value, ["[", "]"])));
    let summary = "The value that the plant receives for each action.";
    let method = quote! {
        impl Action {
            #[doc = " The value that the plant receives for this action."]
            #[allow(dead_code)]
            #[must_use]
            pub const fn value(self) -> #value_type {
                ACTION_VALUES[self as usize]
            }
        }
    };
    [
        allow_literal_lints(declare_table("ACTION_VALUES", summary, &value_type, rows)),
        method,
    ]
}

fn declare_scale_table(name: &str, scales: &[Scale]) -> TokenStream {
    let rows = scales.iter().map(|scale| {
        let [offset, step] = [scale.offset, scale.step]
            .map(Constant::Float)
            .map(format_literal);
        quote!((#offset, #step))
    });
    let summary = "`(offset, step)`: the integer `n` stands for `offset + n * step`.";
    allow_literal_lints(declare_table(name, summary, &quote!((f32, f32)), rows))
}

/// Disables the lints on numeric literals for `item`, since its numbers come from the policy.
fn allow_literal_lints(item: TokenStream) -> TokenStream {
    quote! {
        #[allow(clippy::unreadable_literal, clippy::excessive_precision)]
        #[allow(clippy::approx_constant)]
        #item
    }
}

fn declare_table(
    name: &str,
    summary: &str,
    row_type: &TokenStream,
    rows: impl ExactSizeIterator<Item = TokenStream>,
) -> TokenStream {
    let (name, summary, count) = (
        format_ident!("{name}"),
        format!(" {summary}"),
        to_usize_literal(rows.len()),
    );
    quote! {
        #[doc = #summary]
        #[allow(dead_code)]
        #[rustfmt::skip]
        pub const #name: [#row_type; #count] = [#(#rows),*];
    }
}

fn to_usize_literal(value: usize) -> Literal {
    Literal::usize_unsuffixed(value)
}

fn format_literal(number: impl ToString) -> TokenStream {
    let text = number.to_string();
    text.parse().expect("a finite number is a literal")
}
