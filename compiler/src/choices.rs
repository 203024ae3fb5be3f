//! Command-line parsers for the enums of the library crates, which do not depend on clap.

use std::fmt;
use std::path::Path;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use treeforge_emit::Backend;
use treeforge_search::Grammar;
use treeforge_verify::Target;

/// What `emit` writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Backend(Backend),
    /// The C back end, wrapped for co-simulation.
    Fmu,
}

impl Format {
    pub(crate) fn from_path(path: &Path) -> Option<Self> {
        let is_fmu = path.extension()?.eq_ignore_ascii_case("fmu");
        (Backend::from_path(path).map(Self::Backend)).or(is_fmu.then_some(Self::Fmu))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backend(backend) => backend.fmt(f),
            Self::Fmu => f.write_str("fmu"),
        }
    }
}

pub(crate) fn build_format_parser() -> impl TypedValueParser<Value = Format> {
    build_parser([
        (
            Format::Backend(Backend::Rust),
            "A module with no dependencies",
        ),
        (
            Format::Backend(Backend::C),
            "One C99 header, which is also C++",
        ),
        (Format::Backend(Backend::Python), "One module"),
        (
            Format::Backend(Backend::Blob),
            "Bytes for the interpreter in treeforge-runtime",
        ),
        (
            Format::Fmu,
            "An FMI co-simulation unit, for a simulation tool",
        ),
    ])
}

pub(crate) fn build_grammar_parser() -> impl TypedValueParser<Value = Grammar> {
    build_parser([
        (
            Grammar::Orthogonal,
            "Each condition compares one input with a number",
        ),
        (
            Grammar::Oblique,
            "Each condition is a weighted sum of all inputs",
        ),
        (
            Grammar::Mixed,
            "The complexity penalty chooses the terms of each condition",
        ),
    ])
}

pub(crate) fn build_target_parser() -> impl TypedValueParser<Value = Target> {
    build_parser([
        (Target::CortexM0, "Cortex-M0, with no FPU"),
        (Target::CortexM4F, "Cortex-M4F"),
        (Target::Riscv32Imc, "RISC-V with no FPU and no atomics"),
        (Target::Riscv32Imac, "RISC-V with no FPU"),
        (Target::Avr, "8-bit AVR, as in the ATmega328P; C only"),
    ])
}

/// Accepts the displayed name of each value in `choices`, which pairs it with its help text.
fn build_parser<T, const N: usize>(
    choices: [(T, &'static str); N],
) -> impl TypedValueParser<Value = T>
where
    T: Copy + ToString + Send + Sync + 'static,
{
    let values = choices.map(|(value, help)| PossibleValue::new(value.to_string()).help(help));
    PossibleValuesParser::new(values).map(move |name| {
        (choices.into_iter().map(|(value, _)| value))
            .find(|value| value.to_string().eq_ignore_ascii_case(&name))
            .expect("clap accepts only the listed names")
    })
}
