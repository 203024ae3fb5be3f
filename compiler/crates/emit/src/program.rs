//! The intermediate representation of a policy that all back ends share: on `f32` or on integers.

use std::fmt::{self, Display, Formatter};

use treeforge_policy::blob::{Scales, compute_policy_fingerprint};
use treeforge_policy::{
    Addend, Comparison, Condition, Error, Guards, Hint, Interface, Leaf, Number, Output, Policy,
    Result, Sum, Tree,
};
use treeforge_runtime::Scale;
use treeforge_runtime::format::bind_limits;

use super::lines::{Line, OutputState};
use super::{blob, fixed};

pub(super) struct Program<'a> {
    pub(super) policy: &'a Policy,
    /// Present for fixed point.
    pub(super) scales: Option<Scales>,
    /// The declarations as the tree sees them: the lines are further inputs.
    pub(super) tree_interface: Interface,
    pub(super) lines: Vec<Line>,
    pub(super) root: Node,
    /// The minimum and the maximum of each output.
    pub(super) limits: Vec<[Constant; 2]>,
    /// One per output, if the policy is stateful.
    pub(super) output_states: Vec<OutputState>,
}

pub(super) enum Node {
    /// The condition, then the `then` and `else` branches.
    Split(LoweredCondition, Box<[Node; 2]>),
    Action(usize),
    Allowed(u32),
    Outputs(Vec<Formula>),
    Guarded(Guards<LoweredCondition>),
}

impl Node {
    /// Every node, in the order of [`Tree::nodes`].
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            if let Self::Split(_, branches) = node {
                pending.extend(branches.iter().rev());
            }
            Some(node)
        })
    }
}

#[derive(Clone)]
pub(super) struct LoweredCondition {
    pub(super) side: Side,
    pub(super) comparison: Comparison,
    pub(super) threshold: Constant,
}

#[derive(Clone)]
pub(super) enum Side {
    Input(usize),
    Sum(Vec<Product>),
}

impl Side {
    /// The products of a sum; none for one input.
    pub(super) fn products(&self) -> &[Product] {
        match self {
            Self::Input(_) => &[],
            Self::Sum(products) => products,
        }
    }
}

/// An output before it is clamped, or the sum of a line.
pub(super) struct Formula {
    pub(super) sum: Vec<Product>,
    /// The bits by which fixed point shifts the sum to the right.
    pub(super) shift: u8,
    /// Whether it is rounded to an integer, with ties to even.
    pub(super) is_integer: bool,
}

impl Formula {
    pub(super) fn from_sum(sum: Vec<Product>) -> Self {
        Self {
            sum,
            shift: 0,
            is_integer: false,
        }
    }

    pub(super) fn from_constant(factor: Constant) -> Self {
        Self::from_sum(vec![Product {
            factor,
            input: None,
        }])
    }
}

/// A constant, alone or times an input.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) factor: Constant,
    pub(super) input: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Constant {
    Float(f32),
    Integer(i32),
}

impl Constant {
    pub(super) fn bits(self) -> u32 {
        match self {
            Self::Float(value) => value.to_bits(),
            Self::Integer(value) => value as u32,
        }
    }

    /// The constant of the same type that has these `bits`.
    pub(super) fn with_bits(self, bits: u32) -> Self {
        match self {
            Self::Float(_) => Self::Float(f32::from_bits(bits)),
            Self::Integer(_) => Self::Integer(bits as i32),
        }
    }

    pub(super) fn to_f64(self) -> f64 {
        match self {
            Self::Float(value) => value.into(),
            Self::Integer(value) => value.into(),
        }
    }

    pub(super) fn is_negative(self) -> bool {
        self.bits() >> 31 == 1
    }

    pub(super) fn is_one(self) -> bool {
        matches!(self, Self::Float(1.0) | Self::Integer(1))
    }

    pub(super) fn abs(self) -> Self {
        match self {
            Self::Float(value) => Self::Float(value.abs()),
            Self::Integer(value) => Self::Integer(value.wrapping_abs()),
        }
    }
}

/// A float always has a point or an exponent, so that no language reads it as an integer.
impl Display for Constant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => match Number(value).to_string() {
                text if text.contains(['.', 'e']) => f.write_str(&text),
                text => write!(f, "{text}.0"),
            },
        }
    }
}

impl<'a> Program<'a> {
    pub(super) fn new(policy: &'a Policy, fixed: bool) -> Result<Self> {
        let scales = fixed.then(|| Scales::from_policy(policy)).transpose()?;
        Self::with_scales(policy, scales, &|_| true)
    }

    /// In fixed point if there are `scales` of the inputs and outputs. A sum then keeps its ties
    /// only if `keeps_ties(condition)`.
    pub(super) fn with_scales(
        policy: &'a Policy,
        scales: Option<Scales>,
        keeps_ties: &dyn Fn(&Condition) -> bool,
    ) -> Result<Self> {
        policy.validate()?;
        match (scales, &policy.fixed_point) {
            (None, None) => Ok(Self::lower_float(policy)),
            (Some(scales), None) => Self::quantize(policy, scales, keeps_ties),
            // Its tree is an approximation, and quantizing that would move the boundaries again.
            (Some(scales), Some(fixed_point)) => {
                blob::decode_fixed_program(policy, scales, fixed_point.parts())
            }
            (None, Some(_)) => Err(Error::Invalid(
                "a fixed-point blob decides on integers: emit it in fixed point, as Rust or C"
                    .into(),
            )
            .with_hint(Hint::UseFixedPoint)),
        }
    }

    fn lower_float(policy: &'a Policy) -> Self {
        let outputs = policy.interface.controls.outputs();
        let to_limits = |output: &Output| {
            [f32::NEG_INFINITY, f32::INFINITY]
                .map(|sum| Constant::Float(output.clamp_and_round(sum)))
        };
        let to_state = |output: &Output| OutputState {
            slew: output.slew.map(Constant::Float),
            initial: Constant::Float(output.clamp_and_round(0.0)),
        };
        let stateful_outputs = if policy.is_stateful() { outputs } else { &[] };
        Self {
            policy,
            scales: None,
            tree_interface: policy.tree_interface(),
            lines: policy.lets.iter().map(Line::lower_float).collect(),
            root: lower_tree(&policy.tree, outputs, None, &|_| true),
            limits: outputs.iter().map(to_limits).collect(),
            output_states: stateful_outputs.iter().map(to_state).collect(),
        }
    }

    fn quantize(
        policy: &'a Policy,
        mut scales: Scales,
        keeps_ties: &dyn Fn(&Condition) -> bool,
    ) -> Result<Self> {
        let outputs = policy.interface.controls.outputs();
        let limits: Vec<_> = (outputs.iter().zip(&scales.outputs))
            .map(|(output, &scale)| fixed::quantize_limits(output.range, scale))
            .collect();
        let (lines, tree_interface) = fixed::quantize_lines(policy, &mut scales, &limits)?;
        let operands = scales.collect_operand_scales();
        let tree_scales = Some((&operands[..], &scales.outputs[..]));
        let root = lower_tree(&policy.tree, outputs, tree_scales, keeps_ties);
        fixed::check_branches(&tree_interface, &policy.tree, &root, &operands)?;
        let stateful_outputs = if policy.is_stateful() { outputs } else { &[] };
        let output_states = (stateful_outputs.iter().zip(&scales.outputs).zip(&limits))
            .map(|((output, &scale), &limits)| fixed::quantize_output_state(output, scale, limits))
            .collect::<Result<_>>()?;
        Ok(Self {
            policy,
            scales: Some(scales),
            tree_interface,
            lines,
            root,
            limits,
            output_states,
        })
    }

    /// The fingerprint that a blob states.
    pub(super) fn blob_fingerprint(&self) -> u64 {
        compute_policy_fingerprint(self.policy, self.scales.as_ref())
    }

    /// The `FINGERPRINT` of a source file, which also covers the output limits.
    pub(super) fn fingerprint(&self) -> u64 {
        if self.limits.is_empty() {
            return self.blob_fingerprint();
        }
        bind_limits(self.blob_fingerprint(), &self.encode_limits())
    }

    /// The limits as a blob stores them.
    pub(super) fn encode_limits(&self) -> Vec<u8> {
        let ends = self.limits.as_flattened().iter();
        ends.flat_map(|end| end.bits().to_le_bytes()).collect()
    }

    /// Whether some output is rounded to an integer.
    pub(super) fn has_integer_output(&self) -> bool {
        let outputs = self.policy.interface.controls.outputs();
        outputs.iter().any(|output| output.is_integer)
    }

    pub(super) fn input_count(&self) -> usize {
        self.policy.interface.inputs.len()
    }

    /// The indices of the inputs and lines that the tree or a line reads.
    pub(super) fn collect_used_inputs(&self) -> std::collections::BTreeSet<usize> {
        let tree = &self.policy.tree;
        let condition_terms = tree
            .conditions()
            .flat_map(|condition| condition.terms.iter().copied());
        let leaf_terms = tree.leaves().flat_map(Leaf::sums).flat_map(Sum::terms);
        let line_products = self.lines.iter().flat_map(|line| &line.formula.sum);
        condition_terms
            .chain(leaf_terms)
            .map(|term| term.input)
            .chain(line_products.filter_map(|product| product.input))
            .collect()
    }

    /// Whether some condition compares a single `f32` input.
    pub(super) fn has_axis_aligned_float_condition(&self) -> bool {
        self.scales.is_none()
            && (self.policy.tree.conditions())
                .any(|condition| condition.axis_aligned_input().is_some())
    }

    /// Whether some line, condition or leaf contains a sum.
    pub(super) fn has_sums(&self) -> bool {
        !self.limits.is_empty()
            || !self.lines.is_empty()
            || (self.policy.tree.conditions())
                .any(|condition| condition.axis_aligned_input().is_none())
    }

    /// Whether each input is converted for integer comparison once, before the tree, which saves
    /// about a fifth of the flash. With sums, which need the floats, each condition converts its
    /// own input.
    pub(super) fn converts_inputs_early(&self) -> bool {
        self.has_axis_aligned_float_condition() && !self.has_sums()
    }

    /// The first lines of a source file, without comment markers.
    pub(super) fn format_banner(&self, options: &str) -> String {
        let mut fixed = String::new();
        if let Some(scales) = &self.scales {
            fixed.push_str(" --fixed");
            let interface = &self.policy.interface;
            let defaults = Scales::from_interface(interface).unwrap_or_else(|_| scales.clone());
            let names = [interface.input_names(), interface.controls.names()].concat();
            let [actual, default] =
                [scales, &defaults].map(|all| all.inputs.iter().chain(&all.outputs));
            for (name, (scale, default)) in names.iter().zip(actual.zip(default)) {
                if scale != default {
                    let (step, offset) = (Number(scale.step), Number(scale.offset));
                    fixed += &format!(" --scale {name}={step},{offset}");
                }
            }
        }
        format!(
            "Generated by `treeforge emit --to {options}{fixed}`.\n\
             Change the .policy file and emit it again, rather than editing this one."
        )
    }
}

/// For fixed point, `scales` holds those of the inputs and lines, and those of the outputs.
fn lower_tree(
    tree: &Tree,
    outputs: &[Output],
    scales: Option<(&[Scale], &[Scale])>,
    keeps_ties: &dyn Fn(&Condition) -> bool,
) -> Node {
    let lower_condition = |condition: &Condition| match scales {
        Some((operands, _)) => {
            fixed::quantize_condition(condition, operands, keeps_ties(condition))
        }
        None => lower_float_condition(condition),
    };
    match tree {
        Tree::Split(split) => Node::Split(
            lower_condition(&split.condition),
            Box::new(
                [&split.then_branch, &split.else_branch]
                    .map(|branch| lower_tree(branch, outputs, scales, keeps_ties)),
            ),
        ),
        Tree::Leaf(Leaf::Action(action)) => Node::Action(*action),
        Tree::Leaf(Leaf::Allowed(actions)) => Node::Allowed(*actions),
        Tree::Leaf(Leaf::Guarded(guards)) => Node::Guarded(
            guards.rewrite(|condition| treeforge_policy::Formula::Atom(lower_condition(condition))),
        ),
        Tree::Leaf(Leaf::Outputs(sums)) => {
            let formula = |(index, sum): (usize, &Sum)| match scales {
                Some((operands, output_scales)) => fixed::quantize_formula(
                    sum,
                    operands,
                    output_scales[index],
                    outputs[index].is_integer,
                ),
                None => Formula {
                    sum: sum.0.iter().copied().map(lower_float_addend).collect(),
                    shift: 0,
                    is_integer: outputs[index].is_integer,
                },
            };
            Node::Outputs(sums.iter().enumerate().map(formula).collect())
        }
    }
}

fn lower_float_condition(condition: &Condition) -> LoweredCondition {
    let products = condition.terms.iter().copied().map(Addend::Term);
    LoweredCondition {
        side: match condition.axis_aligned_input() {
            Some(input) => Side::Input(input),
            None => Side::Sum(products.map(lower_float_addend).collect()),
        },
        comparison: condition.comparison,
        threshold: Constant::Float(condition.threshold),
    }
}

pub(super) fn lower_float_addend(addend: Addend) -> Product {
    let (factor, input) = match addend {
        Addend::Constant(value) => (value, None),
        Addend::Term(term) => (term.weight, Some(term.input)),
    };
    Product {
        factor: Constant::Float(factor),
        input,
    }
}
