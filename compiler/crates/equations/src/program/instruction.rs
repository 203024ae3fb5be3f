//! The instruction set of the lane interpreter.
//!
//! Loads, stores and dispatch cost more than arithmetic, so one instruction applies a chain of up to
//! three operations. Each is still rounded on its own.

use crate::{Binary, Unary};

/// One operation of a chain, between the value so far and the next source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    Add,
    Sub,
    /// The source minus the value.
    From,
    Mul,
    Div,
    Min,
    Max,
    /// Ignores its source.
    Abs,
}

/// Calls `$consumer!` with its own tokens, followed by the name and the links of each chain.
macro_rules! with_chains {
    ($consumer:ident! { $($tokens:tt)* }) => {
        $consumer! {
            $($tokens)*
            Add: Add, Sub: Sub, Mul: Mul, Div: Div, Min: Min, Max: Max, Abs: Abs,
            AddAdd: Add Add, AddSub: Add Sub, AddFrom: Add From, AddMul: Add Mul, AddDiv: Add Div,
            SubAdd: Sub Add, SubSub: Sub Sub, SubFrom: Sub From, SubMul: Sub Mul, SubDiv: Sub Div,
            MulAdd: Mul Add, MulSub: Mul Sub, MulFrom: Mul From, MulMul: Mul Mul, MulDiv: Mul Div,
            DivAdd: Div Add, DivSub: Div Sub, DivFrom: Div From, DivMul: Div Mul,
            SubAbs: Sub Abs, AbsMul: Abs Mul, MaxMin: Max Min, MinMax: Min Max,
            AddAddAdd: Add Add Add, AddAddMul: Add Add Mul, AddSubMul: Add Sub Mul,
            AddMulAdd: Add Mul Add, AddMulSub: Add Mul Sub, AddMulFrom: Add Mul From,
            AddMaxMin: Add Max Min,
            SubSubMul: Sub Sub Mul, SubSubDiv: Sub Sub Div, SubAbsMul: Sub Abs Mul,
            SubMulAdd: Sub Mul Add, SubMulSub: Sub Mul Sub, SubMulFrom: Sub Mul From,
            SubMulMul: Sub Mul Mul, SubMulDiv: Sub Mul Div,
            SubDivAdd: Sub Div Add, SubDivMul: Sub Div Mul,
            MulAddAdd: Mul Add Add, MulAddSub: Mul Add Sub, MulAddMul: Mul Add Mul,
            MulAddDiv: Mul Add Div,
            MulSubAdd: Mul Sub Add, MulSubSub: Mul Sub Sub, MulSubMul: Mul Sub Mul,
            MulSubDiv: Mul Sub Div,
            MulFromAdd: Mul From Add, MulFromSub: Mul From Sub, MulFromMul: Mul From Mul,
            MulFromDiv: Mul From Div,
            MulMulAdd: Mul Mul Add, MulMulSub: Mul Mul Sub, MulMulFrom: Mul Mul From,
            MulMulMul: Mul Mul Mul, MulDivAdd: Mul Div Add, DivMulAdd: Div Mul Add
        }
    };
}
pub(super) use with_chains;

macro_rules! define_opcodes {
    ($($chain:ident: $($link:ident)+),*) => {
        /// What an instruction computes from its sources `a`, `b`, `c` and `d`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Opcode {
            $($chain,)*
            /// `a`.
            Copy,
            /// `if a != 0 { b } else { c }`.
            Select,
            /// `if a < b { c } else { d }`.
            SelectLess,
            /// `if a <= b { c } else { d }`.
            SelectLessEqual,
            /// `if a == b { c } else { d }`.
            SelectEqual,
            Floor,
            Sqrt,
            /// Appends `a` to the delay line with the index `b`. It has no destination.
            Record,
            /// The [`Call`] with the index `d`.
            Call,
        }

        impl Opcode {
            /// The opcode that applies `links`, if there is one.
            pub fn from_links(links: &[Link]) -> Option<Self> {
                match links {
                    $([$(Link::$link),+] => Some(Self::$chain),)*
                    _ => None,
                }
            }
        }
    };
}
with_chains!(define_opcodes! {});

/// An operation that is too long to gain from being inlined into the dispatch loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Unary(Unary),
    Binary(Binary),
    /// The draw with this index, from the stream at position `a`.
    Uniform(u32),
    Normal(u32),
    /// The position `a`, advanced by this many draws.
    Skip(u32),
    /// This column of the row at the offset `a`.
    Column(u32),
    /// Entry `a` of a table in the row at the offset `b`.
    RowGather {
        first: u32,
        length: u32,
    },
    Gather(u32),
    Interpolate(u32, u32),
    /// The entry of `line` from `a` steps ago, at the step index `b`. `a` is an integer in range.
    Delay {
        line: u32,
        min_steps: u32,
        max_steps: u32,
    },
}

/// An operation on registers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub opcode: Opcode,
    pub destination: u32,
    pub sources: [u32; 4],
}

/// The rows of a machine's history that hold one delay line, as a ring buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ring {
    pub first_row: usize,
    /// The number of rows less one. That number is a power of two, and exceeds every delay.
    pub mask: usize,
}

/// Instructions, with the layout of their registers.
#[derive(Clone, Debug, Default)]
pub(super) struct Tape {
    pub instructions: Vec<Instruction>,
    pub calls: Vec<Call>,
    /// The registers that hold constants, with their numbers.
    pub constants: Vec<(u32, f32)>,
    pub register_count: usize,
    /// The register of each result, after the instructions have run.
    pub results: Vec<u32>,
}
