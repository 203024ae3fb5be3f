//! A shield's guards as source code: one `if` per action.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use treeforge_policy::{Formula, Guards};

use super::program::LoweredCondition;
use super::text::{Syntax, iter_action_indices};

/// A name for the set of allowed actions that no input has.
fn choose_variable_name(inputs: &[impl ToString]) -> String {
    let mut name = "allowed".to_owned();
    while inputs.iter().any(|input| input.to_string() == name) {
        name.push_str("_set");
    }
    name
}

fn format_set(set: u32, format_bit: impl Fn(usize) -> String) -> String {
    match set {
        0 => "0".to_owned(),
        _ => iter_action_indices(set)
            .map(format_bit)
            .collect::<Vec<_>>()
            .join(" | "),
    }
}

pub(super) fn write_c(
    syntax: &impl Syntax,
    guards: &Guards<LoweredCondition>,
    actions: &[String],
) -> Vec<String> {
    let format_bit = |action: usize| format!("UINT32_C(1) << {}", actions[action]);
    let mut lines = vec![format!(
        "uint32_t allowed = {};",
        format_set(guards.unconditional_set(), format_bit)
    )];
    for (action, formula) in guards.guarded_actions() {
        lines.extend([
            format!(
                "if ({}) {{",
                formula.format([" && ", " || "], &|atom| syntax.format_condition(atom))
            ),
            format!("    allowed |= {};", format_bit(action)),
            "}".to_owned(),
        ]);
    }
    lines.push(match guards.fallback {
        Some(action) => format!("return allowed != 0 ? allowed : {};", format_bit(action)),
        None => "return allowed;".to_owned(),
    });
    lines
}

pub(super) fn write_python(
    syntax: &impl Syntax,
    guards: &Guards<LoweredCondition>,
    actions: &[String],
    inputs: &[String],
) -> Vec<String> {
    let allowed = choose_variable_name(inputs);
    let format_bit = |action: usize| format!("1 << {}", actions[action]);
    let mut lines = vec![format!(
        "{allowed} = {}",
        format_set(guards.unconditional_set(), format_bit)
    )];
    for (action, formula) in guards.guarded_actions() {
        lines.extend([
            format!(
                "if {}:",
                formula.format([" and ", " or "], &|atom| syntax.format_condition(atom))
            ),
            format!("    {allowed} |= {}", format_bit(action)),
        ]);
    }
    lines.push(match guards.fallback {
        Some(action) => format!("return {allowed} or {}", format_bit(action)),
        None => format!("return {allowed}"),
    });
    lines
}

pub(super) fn write_rust(
    guards: &Guards<LoweredCondition>,
    write_condition: &impl Fn(&LoweredCondition) -> TokenStream,
    actions: &[Ident],
    inputs: &[Ident],
) -> TokenStream {
    let allowed = format_ident!("{}", choose_variable_name(inputs));
    let write_bit = |action: usize| {
        let action = &actions[action];
        quote!(Action::#action.bit())
    };
    let unconditional = iter_action_indices(guards.unconditional_set()).map(write_bit);
    let guarded = guards.guarded_actions().map(|(action, formula)| {
        let (formula, bit) = (
            write_rust_formula(formula, write_condition),
            write_bit(action),
        );
        quote!(if #formula { #allowed |= #bit; })
    });
    let fallback =
        (guards.fallback.map(write_bit)).map(|bit| quote!(if #allowed == 0 { #allowed = #bit; }));
    // The comparisons that these lints check come from the user's rules.
    quote! {
        let mut #allowed = 0;
        #(#allowed |= #unconditional;)*
        #[allow(clippy::nonminimal_bool, clippy::overly_complex_bool_expr)]
        #[allow(clippy::double_comparisons, clippy::manual_range_contains)]
        #[allow(clippy::impossible_comparisons, clippy::redundant_comparisons)]
        #[allow(clippy::suspicious_operation_groupings)]
        { #(#guarded)* }
        #fallback
        #allowed
    }
}

fn write_rust_formula(
    formula: &Formula<LoweredCondition>,
    write_condition: &impl Fn(&LoweredCondition) -> TokenStream,
) -> TokenStream {
    let (parts, operator) = match formula {
        Formula::Atom(atom) => return write_condition(atom),
        Formula::All(parts) => (parts, quote!(&&)),
        Formula::Any(parts) => (parts, quote!(||)),
    };
    let operands =
        parts.iter().map(
            |part| match (part, write_rust_formula(part, write_condition)) {
                (Formula::Atom(_), atom) => atom,
                (_, compound) => quote!((#compound)),
            },
        );
    join_operands(operands.collect(), &operator)
}

/// Parsers recurse once for each operand of a chain, so a long one is parenthesized in chunks.
fn join_operands(operands: Vec<TokenStream>, operator: &TokenStream) -> TokenStream {
    const MAX_CHAIN_LENGTH: usize = 32;
    if let [first, rest @ ..] = &operands[..]
        && operands.len() <= MAX_CHAIN_LENGTH
    {
        return quote!(#first #(#operator #rest)*);
    }
    let chunks = operands.chunks(MAX_CHAIN_LENGTH).map(|chunk| {
        match join_operands(chunk.to_vec(), operator) {
            chain if chunk.len() > 1 => quote!((#chain)),
            operand => operand,
        }
    });
    join_operands(chunks.collect(), operator)
}
