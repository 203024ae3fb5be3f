//! Reads a policy back from a blob. `emit` writes one.

mod prologue;

use std::path::Path;

use serde::{Deserialize, Serialize};
use treeforge_runtime as runtime;
use treeforge_runtime::format::{self, Blob, MAGIC, Node, Prologue, Reader, Shape, Side};
use treeforge_runtime::{Kind, LoadError, Scale};

use super::{
    Addend, Comparison, Condition, Controls, FixedPointBlob, Guards, Input, Interface, Leaf,
    MAX_DEPTH, MAX_INPUTS, MAX_NODES, Output, Policy, Range, Sum, Term, Tree,
};
use crate::{Error, Hint, Result};

/// The policy in `bytes`, or `None` if they are meant as text.
pub(super) fn read(path: &Path, bytes: &[u8]) -> Option<Result<Policy>> {
    is_blob(path, bytes).then(|| decode(bytes).map_err(|cause| Error::content(path, cause)))
}

/// Whether a file is meant as a blob, though it may be corrupt anywhere.
pub fn is_blob(path: &Path, bytes: &[u8]) -> bool {
    bytes.starts_with(&MAGIC[..1])
        || bytes.get(1..MAGIC.len()) == Some(&MAGIC[1..])
        || path.extension().is_some_and(|end| end == "blob")
}

/// The policy in a blob.
///
/// The policy keeps a fixed-point blob, and decides with it as the device does. Its tree is the one
/// that the blob's integers stand for, which does not round or saturate its inputs.
pub fn decode(bytes: &[u8]) -> Result<Policy> {
    let reject = |cause: LoadError| Error::Invalid(cause.to_string());
    let blob = Blob::parse(bytes).map_err(reject)?;
    let shape = Shape::from_fingerprint(blob.fingerprint);
    let fixed = shape.arithmetic != 0;
    if fixed {
        runtime::Interpreter::<runtime::Fixed>::load(bytes, blob.fingerprint).map_err(reject)?;
    } else {
        runtime::Interpreter::<runtime::Float>::load(bytes, blob.fingerprint).map_err(reject)?;
    }
    let malformed = || reject(LoadError::Malformed);
    let (description, rest): (Metadata, _) =
        postcard::take_from_bytes(blob.description).or(Err(malformed()))?;
    let (extension, rest) = match blob.version {
        1 => (Extension::default(), rest),
        _ => postcard::take_from_bytes(rest).or(Err(malformed()))?,
    };
    let appendix: Appendix = match rest {
        [] => Appendix::default(),
        _ => postcard::from_bytes(rest).or(Err(malformed()))?,
    };
    let env = description.env.map(str::to_owned);
    let mut interface =
        (description.build_interface(shape.kind, extension)).ok_or_else(malformed)?;
    interface.period = appendix.period;
    interface.validate()?;
    let prologue = Prologue::parse(blob.code)
        .filter(|prologue| usize::from(prologue.line_count) == appendix.line_names.len())
        .ok_or_else(malformed)?;
    let scales = match (fixed, appendix.scales.is_empty()) {
        (false, _) => None,
        (true, true) if prologue.line_count == 0 => Some(Scales::from_interface(&interface)?),
        (true, _) => Some(appendix.build_scales(&interface).ok_or_else(malformed)?),
    };
    // The runtime has checked the code's indices against `shape`, and not against the names.
    if Shape::from_fingerprint(compute_fingerprint(&interface, scales.as_ref())) != shape {
        return Err(malformed());
    }
    prologue::decode_slews(&prologue, scales.as_ref(), &mut interface).ok_or_else(malformed)?;
    let operand_scales = scales.as_ref().map(Scales::collect_operand_scales);
    let lets = prologue::decode_lets(&prologue, &appendix.line_names, operand_scales.as_deref())
        .ok_or_else(malformed)?;
    let mut decoder = Decoder {
        code: Reader(prologue.tree),
        scales: operand_scales,
        output_scales: scales.as_ref().map_or(&[], |scales| &scales.outputs),
        outputs: interface.controls.outputs(),
        control_count: interface.controls.names().len(),
        has_wrong_rounding: false,
        nodes: 0,
    };
    let tree = decoder.decode_tree(0).ok_or_else(|| {
        Error::Invalid(format!(
            "the blob's tree is past the limit of {MAX_NODES} nodes or {MAX_DEPTH} conditions in depth"
        ))
    })?;
    if decoder.has_wrong_rounding {
        return Err(malformed());
    }
    let policy = Policy {
        lets,
        ..Policy::new(env, interface, tree)
    };
    policy.validate()?;
    if compute_policy_fingerprint(&policy, scales.as_ref()) != blob.fingerprint
        || policy.is_stateful() != prologue.is_stateful
        || policy.interface.controls.outputs().is_empty() != blob.limits.is_empty()
    {
        return Err(malformed());
    }
    Ok(Policy {
        fixed_point: scales.map(|scales| FixedPointBlob {
            bytes: bytes.to_vec(),
            fingerprint: blob.fingerprint,
            scales,
        }),
        ..policy
    })
}

impl FixedPointBlob {
    /// The parts of the blob.
    pub fn parts(&self) -> Blob<'_> {
        Blob::parse(&self.bytes).expect("the blob was validated when it was decoded")
    }
}

/// What version 2 appends to the [`Metadata`]. Its fields are the format: they must not change.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Extension {
    /// Bit `i` is set if output `i` is an integer.
    integer_outputs: u32,
    action_values: Vec<Vec<i32>>,
}

impl Extension {
    /// `None` if version 1 describes `interface` completely.
    pub fn from_interface(interface: &Interface) -> Option<Self> {
        let extension = Self {
            integer_outputs: compute_integer_mask(interface),
            action_values: interface.action_values.clone(),
        };
        (extension != Self::default()).then_some(extension)
    }
}

/// What a blob of any version may append last. Its fields are the format: they must not change.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Appendix {
    period: Option<f32>,
    line_names: Vec<String>,
    /// The offset and the step of each input, output and line; none if the ranges determine them.
    scales: Vec<[f32; 2]>,
}

impl Appendix {
    /// `None` if it would be empty.
    pub fn from_policy(policy: &Policy, scales: Option<&Scales>) -> Option<Self> {
        let default_scales = Scales::from_interface(&policy.interface).ok();
        let scales = scales.filter(|&scales| Some(scales) != default_scales.as_ref());
        let lists = (scales.iter()).flat_map(|all| [&all.inputs, &all.outputs, &all.lines]);
        let appendix = Self {
            period: policy.interface.period,
            line_names: policy.lets.iter().map(|line| line.name.clone()).collect(),
            scales: (lists.flatten().map(|scale| [scale.offset, scale.step])).collect(),
        };
        (appendix != Self::default()).then_some(appendix)
    }

    fn build_scales(&self, interface: &Interface) -> Option<Scales> {
        let to_scale = |&[offset, step]: &[f32; 2]| Scale { offset, step };
        let all: Vec<Scale> = self.scales.iter().map(to_scale).collect();
        let (inputs, rest) = all.split_at_checked(interface.inputs.len())?;
        let (outputs, lines) = rest.split_at_checked(interface.controls.outputs().len())?;
        (lines.len() == self.line_names.len() && all.iter().all(is_valid_scale)).then(|| Scales {
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
            lines: lines.to_vec(),
        })
    }
}

/// Whether the offset is finite, and the step a positive normal number.
pub fn is_valid_scale(scale: &Scale) -> bool {
    scale.offset.is_finite() && scale.step.is_normal() && scale.step > 0.0
}

fn compute_integer_mask(interface: &Interface) -> u32 {
    let outputs = interface.controls.outputs().iter();
    outputs.rfold(0, |mask, output| mask << 1 | u32::from(output.is_integer))
}

/// The part of a blob that a device skips. Its fields are the format: they must not change.
#[derive(Serialize, Deserialize)]
pub struct Metadata<'a> {
    env: Option<&'a str>,
    inputs: Vec<Declaration<'a>>,
    controls: Vec<Declaration<'a>>,
}

type Declaration<'a> = (&'a str, Option<[f32; 2]>);

impl<'a> Metadata<'a> {
    /// The names and ranges that `policy` declares.
    pub fn from_policy(policy: &'a Policy) -> Self {
        let ends = |range: Range| [range.low, range.high];
        let Interface {
            inputs, controls, ..
        } = &policy.interface;
        let mut ranges = controls.outputs().iter().map(|output| ends(output.range));
        Self {
            env: policy.env.as_deref(),
            inputs: (inputs.iter())
                .map(|input| (input.name.as_str(), input.range.map(ends)))
                .collect(),
            controls: (controls.names().into_iter())
                .map(|name| (name, ranges.next()))
                .collect(),
        }
    }

    fn build_interface(&self, kind: u8, extension: Extension) -> Option<Interface> {
        let input = |&(name, ends): &Declaration| Input {
            name: name.to_owned(),
            range: ends.map(|[low, high]| Range { low, high }),
        };
        let declared = self.controls.iter().map(input);
        let output = |(index, Input { name, range })| {
            range.map(|range| Output {
                name,
                range,
                slew: None,
                is_integer: extension.integer_outputs.unbounded_shr(index) & 1 == 1,
            })
        };
        let controls = if kind == Kind::Outputs as u8 {
            Controls::Outputs((0..).zip(declared).map(output).collect::<Option<_>>()?)
        } else if kind == Kind::Allowed as u8 {
            Controls::Allowed(declared.map(|control| control.name).collect())
        } else {
            Controls::Actions(declared.map(|control| control.name).collect())
        };
        Some(Interface {
            period: None,
            inputs: self.inputs.iter().map(input).collect(),
            controls,
            action_values: extension.action_values,
        })
    }
}

/// How fixed point stands for each input, output and `let` line.
#[derive(Clone, Debug, PartialEq)]
pub struct Scales {
    /// One an input.
    pub inputs: Vec<Scale>,
    /// One an output.
    pub outputs: Vec<Scale>,
    /// One a line, once the policy is quantized.
    pub lines: Vec<Scale>,
}

impl Scales {
    /// Those of a fixed-point blob, and otherwise [`from_interface`](Self::from_interface).
    pub fn from_policy(policy: &Policy) -> Result<Self> {
        match &policy.fixed_point {
            Some(blob) => Ok(blob.scales.clone()),
            None => Self::from_interface(&policy.interface),
        }
    }

    /// The scales of what a sum reads: the inputs, then the lines.
    pub fn collect_operand_scales(&self) -> Vec<Scale> {
        [&self.inputs[..], &self.lines].concat()
    }

    /// The scales that the declared ranges give, or an error that names those that are missing.
    pub fn from_interface(interface: &Interface) -> Result<Self> {
        let mut missing = Vec::new();
        let mut scale = |name: &str, range: Option<Range>| {
            let bounded = range.filter(|&range| range.to_search_range() == range);
            if bounded.is_none() {
                missing.push(format!("`{name}`"));
            }
            bounded.map(|range| Scale::covering(range.low, range.high))
        };
        let inputs = (interface.inputs.iter())
            .filter_map(|input| scale(&input.name, input.range))
            .collect();
        let outputs = (interface.controls.outputs().iter())
            .filter_map(|output| {
                let scale = scale(&output.name, Some(output.range))?;
                Some(if output.is_integer {
                    compute_integer_scale(output)
                } else {
                    Ok(scale)
                })
            })
            .collect::<Result<_>>()?;
        if missing.is_empty() {
            return Ok(Self {
                inputs,
                outputs,
                lines: Vec::new(),
            });
        }
        Err(Error::Invalid(format!(
            "fixed point takes its scales from the ranges, and a bounded range is missing for {}; \
             declare each as `NAME in [LOW, HIGH]` on the `inputs` line (`#: inputs` in a .rules file)",
            missing.join(", ")
        )))
    }
}

/// A step of 1, and no offset if `i16` holds the range. An offset is even, so that rounding ties to
/// even gives the same result on either side of it.
fn compute_integer_scale(output: &Output) -> Result<Scale> {
    let Output { name, range, .. } = output;
    let covers_range = |offset: &f32| {
        range.low - offset >= f32::from(i16::MIN) && range.high - offset <= f32::from(i16::MAX)
    };
    let even_middle = 2.0 * (range.low / 4.0 + range.high / 4.0).round();
    let offset = [0.0, even_middle].into_iter().find(covers_range);
    let offset = offset.ok_or_else(|| {
        Error::Invalid(format!(
            "the integer output `{name}` has too many values in {range} for the `i16` of fixed \
             point; narrow its range, or use floating point"
        ))
        .with_hint(Hint::UseFloatingPoint)
    })?;
    Ok(Scale { offset, step: 1.0 })
}

/// The fingerprint that a blob of `policy` states. That of a stateful policy covers its period,
/// since its constants are valid for no other.
pub fn compute_policy_fingerprint(policy: &Policy, fixed_point: Option<&Scales>) -> u64 {
    let base = compute_fingerprint(&policy.interface, fixed_point);
    match policy.interface.period {
        Some(period) if policy.is_stateful() => {
            format::extend_fingerprint(base, &period.to_le_bytes())
        }
        _ => base,
    }
}

/// The fingerprint that a stateless blob for `interface` states.
pub fn compute_fingerprint(interface: &Interface, fixed_point: Option<&Scales>) -> u64 {
    let kind = match interface.controls {
        Controls::Actions(_) => Kind::Action,
        Controls::Allowed(_) => Kind::Allowed,
        Controls::Outputs(_) => Kind::Outputs,
    };
    let scales = fixed_point.map(|scales| [&scales.inputs[..], &scales.outputs[..]].concat());
    let (inputs, controls) = (interface.input_names(), interface.controls.names());
    let base = runtime::fingerprint(kind, &inputs, &controls, &scales.unwrap_or_default());

    let mut suffix = Vec::new();
    if let mask @ 1.. = compute_integer_mask(interface) {
        suffix.extend(mask.to_le_bytes());
    }
    // Values that the names already imply add nothing, so such a firmware loads version 1 blobs.
    let undeclared = Interface::new(Vec::new(), interface.controls.clone());
    if interface.effective_action_values() != undeclared.effective_action_values() {
        let values = interface.action_values.iter().flatten();
        suffix.extend(values.flat_map(|value| value.to_le_bytes()));
    }
    format::extend_fingerprint(base, &suffix)
}

/// Where a condition with this comparison holds, as a blob states it.
pub fn encode_comparison(comparison: Comparison) -> u8 {
    let bit = |bit: u8, value: i8| bit * u8::from(comparison.holds(value, 0));
    bit(format::BELOW, -1) | bit(format::AT, 0) | bit(format::ABOVE, 1)
}

/// The comparison of the condition that has this `tag`.
pub fn decode_comparison(tag: u8) -> Option<Comparison> {
    let is_match =
        |&comparison: &Comparison| encode_comparison(comparison) == tag % format::INPUT_CONDITION;
    Comparison::ALL.into_iter().find(is_match)
}

/// Reads code that the runtime has checked.
struct Decoder<'a> {
    code: Reader<'a>,
    /// For fixed point, the scales of the inputs and the lines.
    scales: Option<Vec<Scale>>,
    output_scales: &'a [Scale],
    outputs: &'a [Output],
    control_count: usize,
    /// Whether some leaf's rounding contradicts `outputs`.
    has_wrong_rounding: bool,
    nodes: usize,
}

impl Decoder<'_> {
    fn decode_tree(&mut self, depth: usize) -> Option<Tree> {
        self.nodes += 1;
        let leaf = match self
            .code
            .read_node(true)
            .filter(|_| self.nodes <= MAX_NODES && depth <= MAX_DEPTH)?
        {
            Node::Condition {
                side,
                tag,
                threshold,
                ..
            } => {
                let condition = self.decode_condition(side, decode_comparison(tag)?, threshold);
                return Some(Tree::split(
                    condition,
                    self.decode_tree(depth + 1)?,
                    self.decode_tree(depth + 1)?,
                ));
            }
            Node::Action(action) => Leaf::Action(action.into()),
            Node::Allowed(actions) => Leaf::Allowed(actions),
            Node::Guards(stored) => {
                let mut guards = Guards::decode(stored, |side, tag, threshold| {
                    Some(self.decode_condition(side, decode_comparison(tag)?, threshold))
                })?;
                guards.formulas.truncate(self.control_count);
                Leaf::Guarded(Box::new(guards))
            }
            Node::Outputs(mut sums) => {
                let sums = std::iter::from_fn(|| sums.read_output()).enumerate();
                Leaf::Outputs(sums.map(|(at, sum)| self.decode_output(at, sum)).collect())
            }
        };
        Some(Tree::Leaf(leaf))
    }

    fn decode_condition(
        &self,
        side: Side<'_>,
        comparison: Comparison,
        threshold: u32,
    ) -> Condition {
        let integer = f64::from(threshold as i32);
        let (terms, threshold) = match (side, &self.scales) {
            (Side::Input(input), None) => (vec![build_unit_term(input)], f32::from_bits(threshold)),
            (Side::Sum(addends), None) => {
                let terms = decode_float_sum(addends).terms().collect();
                (terms, f32::from_bits(threshold))
            }
            (Side::Input(input), Some(scales)) => {
                // The outcome changes halfway between two integers.
                let ends_below = comparison.holds(-1, 0) != comparison.holds(0, 0);
                let steps = integer + if ends_below { -0.5 } else { 0.5 };
                let Scale { offset, step } = scales[usize::from(input)];
                let threshold = steps * f64::from(step) + f64::from(offset);
                (vec![build_unit_term(input)], clamp_to_f32(threshold))
            }
            (Side::Sum(addends), Some(scales)) => {
                // Any positive factor gives the same condition; this one makes the largest weight 1.
                let largest = (dequantize_sum(addends, scales).0.iter())
                    .fold(0.0, |largest, (_, weight)| weight.abs().max(largest));
                let factor = if largest > 0.0 { largest.recip() } else { 1.0 };
                let (terms, constant) = dequantize_terms(addends, scales, factor);
                (terms, clamp_to_f32(integer * factor - constant))
            }
        };
        Condition {
            terms,
            comparison,
            threshold,
        }
    }

    fn decode_output(&mut self, index: usize, (addends, shift): (&[format::Addend], u8)) -> Sum {
        self.has_wrong_rounding |= (shift & format::ROUND != 0) != self.outputs[index].is_integer;
        match &self.scales {
            Some(scales) => decode_fixed_sum(addends, shift, scales, self.output_scales[index]),
            None => decode_float_sum(addends),
        }
    }
}

fn decode_float_sum(addends: &[format::Addend]) -> Sum {
    Sum(addends.iter().map(decode_float_addend).collect())
}

/// The sum that `addends` stand for, if they give an integer on the `result` scale once shifted.
fn decode_fixed_sum(addends: &[format::Addend], shift: u8, scales: &[Scale], result: Scale) -> Sum {
    let Scale { offset, step } = result;
    let factor = f64::from(step) / f64::from(1_u32.wrapping_shl(shift.into()));
    let (terms, constant) = dequantize_terms(addends, scales, factor);
    // Shifting rounds down, which takes off half a step on average.
    let constant = constant + f64::from(offset) - (f64::from(step) - factor) / 2.0;
    // A sum that cannot hold a constant had none before it was quantized.
    let constant = (terms.len() < MAX_INPUTS).then(|| Addend::Constant(clamp_to_f32(constant)));
    let terms = terms.into_iter().map(Addend::Term);
    Sum(constant.into_iter().chain(terms).collect())
}

fn build_unit_term(input: u8) -> Term {
    Term {
        weight: 1.0,
        input: input.into(),
    }
}

fn decode_float_addend(&[input, word @ ..]: &format::Addend) -> Addend {
    let weight = f32::from_le_bytes(word);
    match input {
        format::CONSTANT => Addend::Constant(weight),
        _ => Addend::Term(Term {
            weight,
            ..build_unit_term(input)
        }),
    }
}

/// An integer sum in the inputs' own units: each input with its weight, and a constant.
fn dequantize_sum(addends: &[format::Addend], scales: &[Scale]) -> (Vec<(usize, f64)>, f64) {
    let (mut terms, mut constant) = (Vec::new(), 0.0);
    for &[input, word @ ..] in addends {
        let integer = f64::from(i32::from_le_bytes(word));
        match scales.get(usize::from(input)) {
            Some(scale) => {
                let weight = integer / f64::from(scale.step);
                terms.push((input.into(), weight));
                constant -= weight * f64::from(scale.offset);
            }
            None => constant += integer,
        }
    }
    (terms, constant)
}

fn dequantize_terms(addends: &[format::Addend], scales: &[Scale], factor: f64) -> (Vec<Term>, f64) {
    let (terms, constant) = dequantize_sum(addends, scales);
    let term = |(input, weight): (usize, f64)| Term {
        weight: clamp_to_f32(weight * factor),
        input,
    };
    (terms.into_iter().map(term).collect(), constant * factor)
}

fn clamp_to_f32(value: f64) -> f32 {
    (value as f32).clamp(f32::MIN, f32::MAX)
}
