//! The `let` lines and the `State` of a Rust module.

use proc_macro2::TokenStream;
use quote::quote;
use treeforge_runtime::count_state_words;
use treeforge_runtime::format::Form;

use super::{Writer, allow_literal_lints, format_literal, to_usize_literal};
use crate::lines::LineSyntax;
use crate::program::{Constant, Product};

impl Writer<'_> {
    /// The type of a line's value.
    fn line_type(&self) -> TokenStream {
        match self.program.scales {
            Some(_) => quote!(i32),
            None => quote!(f32),
        }
    }

    /// The statements that compute the lines.
    pub(super) fn format_lines(&self) -> TokenStream {
        let (used, line_type) = (self.program.collect_used_inputs(), self.line_type());
        let format_statement = |index: usize| {
            let operand = self.program.input_count() + index;
            let name = &self.inputs[operand];
            let value = parse_tokens(&self.format_line(self.program, index));
            let ignore = (!used.contains(&operand)).then(|| quote!(let _ = #name;));
            quote!(let #name: #line_type = #value; #ignore)
        };
        (0..self.program.lines.len())
            .map(format_statement)
            .collect()
    }

    /// Evaluates `tree`, limits the slew, and stores the decision.
    pub(super) fn format_stateful_decision(&self, tree: &TokenStream) -> TokenStream {
        if self.program.limits.is_empty() {
            return quote! {
                let decision = #tree;
                state.previous_action = Some(decision);
                decision
            };
        }
        let outputs = self.program.output_states.iter().enumerate();
        let format_slew = |(index, slew): (usize, Constant)| {
            let (index, slew) = (to_usize_literal(index), format_literal(slew));
            quote!(decision[#index] = limit_slew(decision[#index], state.previous_outputs[#index], #slew);)
        };
        let slews = outputs.filter_map(|(index, output)| Some(format_slew((index, output.slew?))));
        let slews: Vec<_> = slews.collect();
        let mutability = (!slews.is_empty()).then(|| quote!(mut));
        quote! {
            let #mutability decision = #tree;
            #(#slews)*
            state.previous_outputs = decision;
            decision
        }
    }

    /// `State`, its methods, and `STATE_WORDS`.
    pub(super) fn declare_state(&self) -> Vec<TokenStream> {
        let program = self.program;
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        let lines = (self.inputs[program.input_count()..].iter()).zip(&program.lines);
        for (name, line) in lines.filter(|(_, line)| line.has_memory()) {
            let (field_type, value) = match line.form {
                Form::Lowpass => (quote!(Lowpass), quote!(None)),
                Form::Diff => (quote!(Diff), quote!(None)),
                Form::DwellSteps => (quote!(Dwell), quote!(None)),
                _ => (
                    self.line_type(),
                    format_literal(line.compute_initial_value()),
                ),
            };
            fields.push(quote!(#name: #field_type));
            values.push(quote!(#name: #value));
        }
        let (decision, _) = self.decision_type();
        if program.limits.is_empty() {
            fields.push(quote!(previous_action: Option<Action>));
            values.push(quote!(previous_action: None));
        } else {
            let initial =
                (program.output_states.iter()).map(|output| format_literal(output.initial));
            fields.push(quote!(previous_outputs: #decision));
            values.push(quote!(previous_outputs: [#(#initial),*]));
        }
        let set_outputs = self.format_set_outputs();
        let word_count = count_state_words(program.lines.len(), program.limits.len());
        let word_count = to_usize_literal(word_count);
        vec![
            quote! {
                #[doc = " What the policy keeps from one step to the next."]
                #[allow(dead_code, clippy::struct_field_names)]
                #[derive(Clone, Debug, PartialEq)]
                #[rustfmt::skip]
                pub struct State { #(#fields,)* }
            },
            allow_literal_lints(quote! {
                #[allow(dead_code, clippy::trivially_copy_pass_by_ref, clippy::too_many_lines)]
                #[rustfmt::skip]
                impl State {
                    #[doc = " The state in which a run starts."]
                    #[must_use]
                    pub const fn new() -> Self {
                        Self { #(#values,)* }
                    }
                    #set_outputs
                }
            }),
            quote! {
                impl Default for State {
                    fn default() -> Self {
                        Self::new()
                    }
                }
            },
            quote! {
                #[doc = " The words of state that `treeforge_runtime` needs for this policy's blob."]
                #[allow(dead_code)]
                pub const STATE_WORDS: usize = #word_count;
            },
        ]
    }

    fn format_set_outputs(&self) -> TokenStream {
        let outputs = self.program.policy.interface.controls.outputs();
        if outputs.is_empty() {
            return quote! {
                #[doc = " Replaces the latest decision with the `action` that the plant received."]
                pub const fn set_outputs(&mut self, action: Action) {
                    self.previous_action = Some(action);
                }
            };
        }
        let statements = outputs.iter().enumerate().map(|(index, output)| {
            let index = to_usize_literal(index);
            let (target, value) = (
                quote!(self.previous_outputs[#index]),
                quote!(outputs[#index]),
            );
            match (&self.program.scales, output.is_integer) {
                (Some(_), _) => quote!(#target = clamp(#value as i32, 0, LIMITS[#index]);),
                (None, false) => quote! {
                    if #value.is_finite() { #target = clamp(#value, LIMITS[#index]); }
                },
                (None, true) => quote! {
                    if #value.is_finite() { #target = clamp(round_to_even(#value), LIMITS[#index]); }
                },
            }
        });
        let (decision, _) = self.decision_type();
        quote! {
            #[doc = " Replaces the latest decision with the `outputs` that the actuators received."]
            pub const fn set_outputs(&mut self, outputs: &#decision) {
                #(#statements)*
            }
        }
    }
}

impl LineSyntax for Writer<'_> {
    const PREVIOUS_ACTION: &'static str = "state.previous_action";

    fn format_constant(&self, constant: Constant) -> String {
        constant.to_string()
    }

    fn format_line_sum(&self, sum: &[Product]) -> String {
        self.format_sum(sum).to_string()
    }

    fn format_memory(&self, index: usize) -> String {
        let name = &self.inputs[self.program.input_count() + index];
        format!("&mut state.{name}")
    }

    fn format_previous_output(&self, index: usize) -> String {
        let cast = self.program.scales.as_ref().map_or("", |_| " as i32");
        format!("state.previous_outputs[{index}]{cast}")
    }

    fn format_action_flag(&self, index: usize, value: Constant) -> String {
        let (action, zero) = (&self.actions[index], value.with_bits(0));
        format!("match state.previous_action {{ Some(Action::{action}) => {value}, _ => {zero} }}")
    }

    fn format_limits(&self, [low, high]: [Constant; 2]) -> String {
        format!("[{low}, {high}]")
    }
}

fn parse_tokens(expression: &str) -> TokenStream {
    expression.parse().expect("the brackets are balanced")
}
