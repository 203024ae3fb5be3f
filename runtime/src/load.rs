//! The validation that a blob passes once at load time, so that no decision needs it.

use core::marker::PhantomData;

use crate::arithmetic::Value;
use crate::fingerprint::{COVERS_LIMITS, bind_limits};
use crate::format::{ABOVE, AT, Addend, BELOW, Blob, CONSTANT, Limits, Node, Reader};
use crate::format::{GUARDS, INPUT_CONDITION, Prologue, SUM_CONDITION, Shape, Side};
use crate::{Arithmetic, Kind, LoadError, Policy};

impl<'a, A: Arithmetic> Policy<'a, A> {
    /// Checks `bytes`, which must be a complete blob made for the interface `fingerprint`. The
    /// `FINGERPRINT` of an emitted file accepts only blobs with that file's output limits.
    ///
    /// It takes time linear in the blob's length, and constant stack space. It rejects a stateful
    /// blob, which needs a [`Controller`](crate::Controller).
    pub fn load(bytes: &'a [u8], fingerprint: u64) -> Result<Self, LoadError> {
        Self::load_with(bytes, fingerprint, false)
    }

    /// With `has_state`, the result may be stateful, so only an interpreter with state may run it.
    #[inline(always)]
    pub(crate) fn load_with(
        bytes: &'a [u8],
        fingerprint: u64,
        has_state: bool,
    ) -> Result<Self, LoadError> {
        let blob = Blob::parse(bytes)?;
        let actual = if A::SUPPORTS_SUMS && fingerprint & COVERS_LIMITS != 0 {
            bind_limits(blob.fingerprint, blob.limits)
        } else {
            blob.fingerprint
        };
        if actual != fingerprint {
            return Err(LoadError::OtherInterface);
        }
        let shape = Shape::from_fingerprint(blob.fingerprint);
        let has_outputs = shape.kind == Kind::Outputs as u8;
        if shape.arithmetic != A::Value::ARITHMETIC || has_outputs && !A::SUPPORTS_SUMS {
            return Err(LoadError::Unsupported);
        }
        if has_outputs && !are_limits_valid::<A::Value>(blob.limits, shape) {
            return Err(LoadError::Malformed);
        }
        if A::SUPPORTS_SUMS {
            let prologue = check_prologue::<A::Value>(&blob, shape)?;
            if prologue.is_stateful && !has_state {
                return Err(LoadError::NeedsState);
            }
            let inputs = shape.inputs.wrapping_add(prologue.line_count);
            check_tree::<A>(prologue.tree, Shape { inputs, ..shape })?;
        } else {
            check_tree::<A>(blob.code, shape)?;
        }
        Ok(Self {
            code: blob.code,
            limits: blob.limits,
            input_count: shape.inputs,
            arithmetic: PhantomData,
        })
    }
}

fn check_prologue<'a, V: Value>(blob: &Blob<'a>, shape: Shape) -> Result<Prologue<'a>, LoadError> {
    let is_valid = |prologue: &Prologue<'_>| {
        let is_absent = prologue.tree.len() == blob.code.len();
        let kind = if blob.limits.is_empty() {
            Kind::Action
        } else {
            Kind::Outputs
        };
        is_absent
            || blob.version >= 3
                && shape.kind == kind as u8
                && prologue.is_valid::<V>(shape, blob.limits.len() / size_of::<Limits>())
    };
    (Prologue::parse(blob.code).filter(is_valid)).ok_or(LoadError::Malformed)
}

fn are_limits_valid<V: Value>(limits: &[u8], shape: Shape) -> bool {
    let is_range = |limits: &Limits| {
        let [low, high] = limits.map(u32::from_le_bytes);
        V::is_finite_word(low)
            && V::is_finite_word(high)
            && V::to_sort_key(low) <= V::to_sort_key(high)
    };
    limits.len() == (usize::from(shape.last_control) + 1) * size_of::<Limits>()
        && limits.as_chunks().0.as_chunks().0.iter().all(is_range)
}

/// Reads every node in order. `code`, and each `then` branch, must contain exactly one tree, which
/// keeps a traversal aligned to the starts of nodes.
fn check_tree<A: Arithmetic>(code: &[u8], shape: Shape) -> Result<(), LoadError> {
    let mut reader = Reader(code);
    let mut branch = Some(code);
    loop {
        if let Some(branch) = branch {
            check_branch_end::<A>(Reader(branch))?;
        }
        if reader.0.is_empty() {
            return Ok(());
        }
        let node = take_node::<A>(&mut reader)?;
        if !is_node_valid(node, shape) {
            return Err(LoadError::Malformed);
        }
        branch = match node {
            Node::Condition { skip, .. } => Some({ reader }.take_branch(skip).unwrap_or_default()),
            _ => None,
        };
    }
}

/// Follows the `else` branches to a leaf, which must end `branch`. Each node lies on one such path,
/// so all calls together read the code once.
#[inline(always)]
fn check_branch_end<A: Arithmetic>(mut branch: Reader<'_>) -> Result<(), LoadError> {
    while let Node::Condition { skip, .. } = take_node::<A>(&mut branch)? {
        branch.take_branch(skip).ok_or(LoadError::Malformed)?;
    }
    branch
        .0
        .is_empty()
        .then_some(())
        .ok_or(LoadError::Malformed)
}

#[inline(always)]
fn take_node<'a, A: Arithmetic>(reader: &mut Reader<'a>) -> Result<Node<'a>, LoadError> {
    if !A::SUPPORTS_SUMS
        && reader
            .0
            .first()
            .is_some_and(|&tag| tag >= SUM_CONDITION || tag == GUARDS)
    {
        return Err(LoadError::Unsupported);
    }
    reader
        .read_node(A::SUPPORTS_SUMS)
        .ok_or(LoadError::Malformed)
}

/// Whether `node` refers only to inputs, actions and outputs that `shape` has.
#[inline(always)]
fn is_node_valid(node: Node<'_>, shape: Shape) -> bool {
    match node {
        Node::Condition { side, tag, .. } => is_condition_valid(side, tag, shape),
        Node::Guards(guards) => {
            shape.kind == Kind::Allowed as u8
                && guards.is_valid(shape.last_control, |side, tag| {
                    is_condition_valid(side, tag, shape)
                })
        }
        Node::Action(action) => shape.kind == Kind::Action as u8 && action <= shape.last_control,
        Node::Allowed(actions) => {
            shape.kind == Kind::Allowed as u8
                && actions.unbounded_shr(shape.last_control.into()) <= 1
        }
        Node::Outputs(mut sums) => {
            let is_addend = |addend: &Addend| addend[0] == CONSTANT || addend[0] < shape.inputs;
            let is_next_valid = |_| {
                sums.read_output()
                    .is_some_and(|sum| sum.0.iter().all(is_addend))
            };
            shape.kind == Kind::Outputs as u8
                && (0..=shape.last_control).all(is_next_valid)
                && sums.0.is_empty()
        }
    }
}

#[inline(always)]
fn is_condition_valid(side: Side<'_>, tag: u8, shape: Shape) -> bool {
    let (kind, reads_inputs) = match side {
        Side::Input(index) => (INPUT_CONDITION, index < shape.inputs),
        Side::Sum(addends) => (
            SUM_CONDITION,
            addends.iter().all(|addend| addend[0] < shape.inputs),
        ),
    };
    reads_inputs && matches!((tag ^ kind) & !AT, BELOW | ABOVE)
}
