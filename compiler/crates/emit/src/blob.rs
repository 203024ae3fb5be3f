//! Conversion between a program and a blob, as `docs/blob-format.md` specifies it.

use treeforge_policy::blob::{
    Appendix, Extension, Metadata, Scales, decode_comparison, encode_comparison,
};
use treeforge_policy::files::MAX_SOURCE_BYTES;
use treeforge_policy::{Error, Guards, Policy, Result};
use treeforge_runtime::format::{
    self, Blob, CLAMPED, CONSTANT, Form, GUARDS, INPUT_CONDITION, LINES, MAGIC, MAX_SKIP, Prologue,
    ROUND, Reader, STATE, SUM_CONDITION, compute_checksum,
};
use treeforge_runtime::{Kind, LoadError};

use super::lines::{Line, OutputState};
use super::program::{Constant, Formula, LoweredCondition, Node, Product, Program, Side};

pub(super) fn encode(program: &Program<'_>) -> Result<Vec<u8>> {
    let prologue = encode_prologue(program)?;
    let body = (
        [&prologue[..], &encode_node(&program.root)?].concat(),
        program.encode_limits(),
        Metadata::from_policy(program.policy),
    );
    // The oldest version that can represent the policy, so that deployed firmware can load it.
    let extension = Extension::from_interface(&program.policy.interface);
    let version = if !prologue.is_empty() {
        3
    } else if extension.is_some() || program.policy.tree.guards().is_some() {
        2
    } else {
        1
    };
    let fingerprint = program.blob_fingerprint().to_le_bytes();
    let mut blob = append_serialized([&MAGIC[..], &[version], &fingerprint].concat(), &body)?;
    if version > 1 {
        blob = append_serialized(blob, &extension.unwrap_or_default())?;
    }
    if let Some(appendix) = Appendix::from_policy(program.policy, program.scales.as_ref()) {
        blob = append_serialized(blob, &appendix)?;
    }
    blob.extend(compute_checksum(0, &blob).to_le_bytes());
    if blob.len() as u64 > MAX_SOURCE_BYTES {
        return Err(Error::Invalid(format!(
            "the blob would be larger than the limit of {} MiB",
            MAX_SOURCE_BYTES >> 20
        )));
    }
    Ok(blob)
}

/// Empty for a stateless policy with no lines.
fn encode_prologue(program: &Program<'_>) -> Result<Vec<u8>> {
    let tag = match (program.policy.is_stateful(), program.lines.len()) {
        (true, _) => STATE,
        (false, 0) => return Ok(Vec::new()),
        (false, _) => LINES,
    };
    let encode_word = |constant: Option<Constant>| constant.map_or(0, Constant::bits).to_le_bytes();
    let (mut lines, mut outputs) = (Vec::new(), Vec::new());
    for line in &program.lines {
        let form = line.form as u8 | line.limits.map_or(0, |_| CLAMPED);
        lines.extend([form, line.control as u8, line.value_shift]);
        lines.extend(encode_word(line.parameter));
        lines.extend((line.limits.iter().flatten()).flat_map(|&end| encode_word(Some(end))));
        lines.extend(encode_formula(&line.formula));
    }
    let declared = program.policy.interface.controls.outputs();
    for (state, output) in program.output_states.iter().zip(declared) {
        outputs.push(ROUND * u8::from(output.is_integer));
        outputs.extend(
            [state.slew, Some(state.initial)]
                .into_iter()
                .flat_map(encode_word),
        );
    }
    append_serialized(vec![tag, program.lines.len() as u8], &(lines, outputs))
}

fn encode_formula(formula: &Formula) -> Vec<u8> {
    let rounding = if formula.is_integer { ROUND } else { 0 };
    let head = [formula.shift | rounding, (formula.sum.len() - 1) as u8];
    [&head[..], &encode_addends(&formula.sum)].concat()
}

fn encode_node(node: &Node) -> Result<Vec<u8>> {
    match node {
        Node::Split(condition, branches) => {
            let (then_branch, else_branch) =
                (encode_node(&branches[0])?, encode_node(&branches[1])?);
            if then_branch.len() > MAX_SKIP as usize {
                return Err(Error::Invalid(
                    "a branch exceeds the blob format's limit of 16 MiB".into(),
                ));
            }
            let [low, middle, high, _] = (then_branch.len() as u32).to_le_bytes();
            Ok([
                encode_condition(condition, [low, middle, high]),
                then_branch,
                else_branch,
            ]
            .concat())
        }
        Node::Guarded(guards) => {
            let mut encoded_conditions = Vec::new();
            for (action, condition) in guards.guarded_actions() {
                for (atom, level) in condition.to_infix() {
                    encoded_conditions.extend(encode_condition(atom, [level, action as u8, 0]));
                }
            }
            let sets = [guards.unconditional_set(), guards.fallback_set()].map(u32::to_le_bytes);
            append_serialized(vec![GUARDS], &(sets, encoded_conditions))
        }
        Node::Action(action) => Ok(vec![Kind::Action as u8, *action as u8]),
        Node::Allowed(actions) => {
            append_serialized(vec![Kind::Allowed as u8], &actions.to_le_bytes())
        }
        Node::Outputs(formulas) => {
            let sums: Vec<u8> = formulas.iter().flat_map(encode_formula).collect();
            append_serialized(vec![Kind::Outputs as u8], &sums)
        }
    }
}

fn encode_condition(condition: &LoweredCondition, skip: [u8; 3]) -> Vec<u8> {
    let (tag, index, sum) = match &condition.side {
        Side::Input(input) => (INPUT_CONDITION, *input, &[][..]),
        Side::Sum(sum) => (SUM_CONDITION, sum.len() - 1, &sum[..]),
    };
    [
        &[tag | encode_comparison(condition.comparison), index as u8][..],
        &condition.threshold.bits().to_le_bytes(),
        &skip,
        &encode_addends(sum),
    ]
    .concat()
}

fn encode_addends(sum: &[Product]) -> Vec<u8> {
    let encode_addend = |product: &Product| {
        let input = product.input.map_or(CONSTANT, |input| input as u8);
        std::iter::once(input).chain(product.factor.bits().to_le_bytes())
    };
    sum.iter().flat_map(encode_addend).collect()
}

/// The integers of `blob`, from which `policy` and its `scales` were decoded.
pub(super) fn decode_fixed_program<'a>(
    policy: &'a Policy,
    scales: Scales,
    blob: Blob<'_>,
) -> Result<Program<'a>> {
    let malformed = || Error::Invalid(LoadError::Malformed.to_string());
    let prologue = Prologue::parse(blob.code).ok_or_else(malformed)?;
    let limits: &[format::Limits] = blob.limits.as_chunks().0.as_chunks().0;
    let limits: Vec<_> = (limits.iter())
        .map(|ends| ends.map(|end| to_integer(u32::from_le_bytes(end))))
        .collect();
    let decode_output_state = |(index, [low, high]): (usize, &[Constant; 2])| {
        let format::OutputState { slew, initial, .. } = prologue.get_output(index);
        OutputState {
            slew: (slew != 0).then(|| to_integer(slew)),
            initial: Constant::Integer(
                (initial as i32).clamp(low.bits() as i32, high.bits() as i32),
            ),
        }
    };
    let stateful_outputs = limits.iter().enumerate().filter(|_| prologue.is_stateful);
    let mut lines = prologue.lines;
    let lines = std::iter::from_fn(|| lines.read_line()).map(decode_fixed_line);
    Ok(Program {
        policy,
        scales: Some(scales),
        tree_interface: policy.tree_interface(),
        lines: lines.collect(),
        root: decode_fixed_node(&mut Reader(prologue.tree)).ok_or_else(malformed)?,
        output_states: stateful_outputs.map(decode_output_state).collect(),
        limits,
    })
}

fn to_integer(word: u32) -> Constant {
    Constant::Integer(word as i32)
}

fn decode_fixed_line(line: format::Line<'_>) -> Line {
    let has_parameter = line.parameter != 0 || line.form == Form::Lowpass;
    Line {
        form: line.form,
        formula: Formula {
            shift: line.shift,
            ..Formula::from_sum(decode_sum(line.addends))
        },
        control: line.control.into(),
        parameter: has_parameter.then(|| to_integer(line.parameter)),
        limits: line.limits.map(|limits| limits.map(to_integer)),
        value_shift: line.value_shift,
    }
}

fn decode_sum(addends: &[format::Addend]) -> Vec<Product> {
    let decode_product = |&[input, word @ ..]: &format::Addend| Product {
        factor: Constant::Integer(i32::from_le_bytes(word)),
        input: (input != CONSTANT).then_some(input.into()),
    };
    addends.iter().map(decode_product).collect()
}

fn decode_fixed_node(code: &mut Reader<'_>) -> Option<Node> {
    let decode_condition = |side: format::Side<'_>, tag, threshold: u32| {
        Some(LoweredCondition {
            side: match side {
                format::Side::Input(input) => Side::Input(input.into()),
                format::Side::Sum(addends) => Side::Sum(decode_sum(addends)),
            },
            comparison: decode_comparison(tag)?,
            threshold: Constant::Integer(threshold as i32),
        })
    };
    Some(match code.read_node(true)? {
        format::Node::Condition {
            side,
            tag,
            threshold,
            ..
        } => Node::Split(
            decode_condition(side, tag, threshold)?,
            Box::new([decode_fixed_node(code)?, decode_fixed_node(code)?]),
        ),
        format::Node::Guards(guards) => Node::Guarded(Guards::decode(guards, decode_condition)?),
        format::Node::Action(action) => Node::Action(action.into()),
        format::Node::Allowed(actions) => Node::Allowed(actions),
        format::Node::Outputs(mut sums) => {
            let formulas =
                std::iter::from_fn(|| sums.read_output()).map(|(addends, shift)| Formula {
                    sum: decode_sum(addends),
                    shift: shift % u32::BITS as u8,
                    is_integer: shift & ROUND != 0,
                });
            Node::Outputs(formulas.collect())
        }
    })
}

fn append_serialized(bytes: Vec<u8>, value: &impl serde::Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, bytes).map_err(|cause| Error::Invalid(cause.to_string()))
}
