//! Instruction selection: operations become nodes, and arithmetic is fused into chains.

use super::instruction::{Call, Link, Opcode};
use crate::{Binary, Builder, Operation, Unary, Value};

/// An instruction whose sources are still values.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub kind: Kind,
    pub sources: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// The links, applied in order from the first source.
    Chain(Vec<Link>),
    Plain(Opcode),
    Call(Call),
}

/// The values that some operations read implicitly.
#[derive(Clone, Copy)]
pub(super) struct ImplicitSources {
    pub zero: Value,
    pub one: Value,
    pub step_index: Value,
    /// The position of a random stream, as bits.
    pub stream: Value,
    /// The offset of the episode's row in the pool, as bits.
    pub row_offset: Value,
}

/// Pushes `operation` in terms of the operations that [`select_node`] handles best.
pub(super) fn push_canonical(builder: &mut Builder, operation: Operation) -> Value {
    let (zero, one) = (builder.constant(0.0), builder.constant(1.0));
    let to_boolean = |builder: &mut Builder, value: Value| match builder.operations()[value.index()]
    {
        Operation::Binary(function, ..) if function.is_boolean() => value,
        _ => builder.select(value, one, zero),
    };
    match operation {
        Operation::Unary(Unary::Neg, a) => {
            let minus_one = builder.constant(-1.0);
            builder.binary(Binary::Mul, a, minus_one)
        }
        Operation::Unary(Unary::Not, a) => builder.select(a, zero, one),
        Operation::Binary(Binary::And, a, b) => {
            let b = to_boolean(builder, b);
            builder.select(a, b, zero)
        }
        Operation::Binary(Binary::Or, a, b) => {
            let b = to_boolean(builder, b);
            builder.select(a, one, b)
        }
        _ => builder.push(operation),
    }
}

/// The node that computes `value`; `None` for a constant, state or control. A delay's `steps` must
/// be an integer within its line's capacity. `is_local` tells which values the same tape computes.
pub(super) fn select_node(
    builder: &Builder,
    value: Value,
    implicit: ImplicitSources,
    is_local: impl Fn(Value) -> bool,
) -> Option<Node> {
    let operations = builder.operations();
    let call = |call, sources: &[Value]| (Kind::Call(call), sources.to_vec());
    let chain = |link, a, b| (Kind::Chain(vec![link]), vec![a, b]);
    let fuse_comparison = |condition: Value, if_true, if_false| {
        let Operation::Binary(function, a, b) = operations[condition.index()] else {
            return None;
        };
        let (opcode, if_true, if_false) = match function {
            Binary::Less => (Opcode::SelectLess, if_true, if_false),
            Binary::LessEqual => (Opcode::SelectLessEqual, if_true, if_false),
            Binary::Equal => (Opcode::SelectEqual, if_true, if_false),
            Binary::NotEqual => (Opcode::SelectEqual, if_false, if_true),
            _ => return None,
        };
        Some((Kind::Plain(opcode), vec![a, b, if_true, if_false]))
    };
    let (kind, sources) = match operations[value.index()] {
        Operation::Constant(_)
        | Operation::State(_)
        | Operation::Input(_)
        | Operation::Control(_)
        | Operation::StepIndex => return None,
        Operation::EpisodeUniform(index) | Operation::Uniform(index) => {
            call(Call::Uniform(index), &[implicit.stream])
        }
        Operation::EpisodeNormal(index) | Operation::Normal(index) => {
            call(Call::Normal(index), &[implicit.stream])
        }
        Operation::Column(column) => call(Call::Column(column), &[implicit.row_offset]),
        Operation::RowGather(first, length, index) => call(
            Call::RowGather { first, length },
            &[index, implicit.row_offset],
        ),
        Operation::Gather(table, index) => call(Call::Gather(table), &[index]),
        Operation::Interpolate(xs, ys, x) => call(Call::Interpolate(xs, ys), &[x]),
        Operation::Delay(line, steps) => {
            let bounds = builder.bounds(steps);
            let (min_steps, max_steps) = (bounds.low as u32, bounds.high as u32);
            call(
                Call::Delay {
                    line,
                    min_steps,
                    max_steps,
                },
                &[steps, implicit.step_index],
            )
        }
        Operation::Unary(Unary::Abs, a) => chain(Link::Abs, a, implicit.zero),
        Operation::Unary(Unary::Floor, a) => (Kind::Plain(Opcode::Floor), vec![a]),
        Operation::Unary(Unary::Sqrt, a) => (Kind::Plain(Opcode::Sqrt), vec![a]),
        Operation::Unary(function, a) => call(Call::Unary(function), &[a]),
        Operation::Binary(Binary::Add, a, b) => chain(Link::Add, a, b),
        Operation::Binary(Binary::Sub, a, b) => chain(Link::Sub, a, b),
        Operation::Binary(Binary::Mul, a, b) => chain(Link::Mul, a, b),
        Operation::Binary(Binary::Div, a, b) => chain(Link::Div, a, b),
        Operation::Binary(Binary::Min, a, b) => chain(Link::Min, a, b),
        Operation::Binary(Binary::Max, a, b) => chain(Link::Max, a, b),
        Operation::Binary(function, a, b) => fuse_comparison(value, implicit.one, implicit.zero)
            .unwrap_or_else(|| call(Call::Binary(function), &[a, b])),
        Operation::Select(condition, a, b) => fuse_comparison(condition, a, b)
            .filter(|_| is_local(condition))
            .unwrap_or_else(|| (Kind::Plain(Opcode::Select), vec![condition, a, b])),
    };
    Some(Node { kind, sources })
}

/// Merges each chain that has one reader into that reader, where an opcode exists for the two.
/// `nodes` is indexed by value, and the `roots` have readers outside it.
pub(super) fn fuse_chains(nodes: &mut [Option<Node>], roots: &[Value]) {
    let mut reader_counts = vec![0_u32; nodes.len()];
    for value in nodes
        .iter()
        .flatten()
        .flat_map(|node| &node.sources)
        .chain(roots)
    {
        reader_counts[value.index()] += 1;
    }
    for index in 0..nodes.len() {
        let Some(Node {
            kind: Kind::Chain(links),
            sources,
        }) = &nodes[index]
        else {
            continue;
        };
        let (link, a, b) = (links[0], sources[0], sources[1]);
        let swapped_link = match link {
            Link::Add | Link::Mul => Some(link),
            Link::Sub => Some(Link::From),
            _ => None,
        };
        let extend = |(link, inner, other): (Option<Link>, Value, Value)| {
            let mut node = nodes[inner.index()]
                .clone()
                .filter(|_| reader_counts[inner.index()] == 1)?;
            let Kind::Chain(links) = &mut node.kind else {
                return None;
            };
            links.push(link?);
            Opcode::from_links(links)?;
            node.sources.push(other);
            Some((inner, node))
        };
        let candidates = [(Some(link), a, b), (swapped_link, b, a)]
            .into_iter()
            .filter_map(extend);
        if let Some((inner, node)) = candidates.min_by_key(|(_, node)| node.sources.len()) {
            nodes[inner.index()] = None;
            nodes[index] = Some(node);
        }
    }
}
