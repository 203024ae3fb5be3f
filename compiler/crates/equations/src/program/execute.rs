//! Interprets a tape on all lanes of its registers.

use treeforge_envs::{Noise, Real, math};

use super::instruction::{Call, Instruction, Opcode, Ring, Tape, with_chains};
use crate::Operation;
use crate::evaluate::is_zero;
use crate::lanes::{self, LaneWork, MAX_LANES, Row};

/// Up to this many candidate rows, selecting among them is faster than reading each lane's own.
const MAX_SCANNED_DELAYS: u32 = 8;

/// The data that a tape accesses besides its registers.
#[derive(Default)]
pub(super) struct Memory<'a> {
    /// The last lanes that hold no episode. Blocks of those are not computed.
    pub idle_lane_count: usize,
    pub tables: &'a [Vec<f32>],
    pub pool: &'a [f32],
    pub rings: &'a [Ring],
    pub history: &'a mut [Row],
    /// The position in every ring buffer that this step writes. All lanes share it.
    pub head: usize,
}

impl Memory<'_> {
    /// The lanes in the blocks that are computed.
    #[inline(always)]
    fn count_lanes<R: Real>(&self) -> usize {
        MAX_LANES - self.idle_lane_count / R::LANES * R::LANES
    }
}

pub(super) fn execute_tape(tape: &Tape, registers: &mut [Row], memory: &mut Memory<'_>) {
    struct Execution<'a, 'b>(&'a Tape, &'a mut [Row], &'a mut Memory<'b>);

    impl LaneWork for Execution<'_, '_> {
        type Output = ();

        #[inline(always)]
        fn run<R: Real>(self) {
            R::vectorized(
                #[inline(always)]
                || execute_instructions::<R>(self.0, self.1, self.2),
            );
        }
    }

    lanes::run(Execution(tape, registers, memory));
}

/// Applies a unary or binary `operation` to `rows`, which hold its operands, and writes the result
/// to row 0. Generic code that calls it does not instantiate the long functions again.
pub(crate) fn apply_function(operation: Operation, rows: &mut [Row; 2]) {
    struct Application<'a>(Call, &'a mut [Row]);

    impl LaneWork for Application<'_> {
        type Output = ();

        fn run<R: Real>(self) {
            let instruction = Instruction {
                opcode: Opcode::Call,
                destination: 0,
                sources: [0, 1, 0, 0],
            };
            execute_call::<R>(&self.0, &instruction, self.1, &Memory::default());
        }
    }

    let call = match operation {
        Operation::Unary(function, _) => Call::Unary(function),
        Operation::Binary(function, ..) => Call::Binary(function),
        _ => unreachable!("{operation:?} is not a function"),
    };
    lanes::run(Application(call, rows));
}

/// Stores `$value` in the instruction's destination, for one block of `R::LANES` lanes at a time.
/// Within `$value`, each `$name` is that block of a source, in order.
macro_rules! compute {
    ($registers:ident[..$lane_count:ident], $instruction:ident, |$lane:pat_param $(, $name:ident)*| $value:expr) => {{
        let mut first_lane = 0;
        while first_lane < MAX_LANES {
            let [$($name,)* ..] = $instruction.sources;
            $(let $name = R::load(&$registers[$name as usize].0[first_lane..]);)*
            let $lane = first_lane;
            let value: R = $value;
            value.store(&mut $registers[$instruction.destination as usize].0[first_lane..]);
            first_lane += R::LANES;
            if first_lane >= $lane_count {
                break;
            }
        }
    }};
}

macro_rules! apply_link {
    (Add, $a:expr, $b:ident) => {
        $a + $b
    };
    (Sub, $a:expr, $b:ident) => {
        $a - $b
    };
    (From, $a:expr, $b:ident) => {
        $b - $a
    };
    (Mul, $a:expr, $b:ident) => {
        $a * $b
    };
    (Div, $a:expr, $b:ident) => {
        $a / $b
    };
    (Min, $a:expr, $b:ident) => {
        $a.min($b)
    };
    (Max, $a:expr, $b:ident) => {
        $a.max($b)
    };
    (Abs, $a:expr, $b:ident) => {{
        let _ = $b;
        $a.abs()
    }};
}

macro_rules! compute_chain {
    ($registers:ident[..$lane_count:ident], $instruction:ident, $x:ident) => {
        compute!(
            $registers[..$lane_count],
            $instruction,
            |_, a, b| apply_link!($x, a, b)
        )
    };
    ($registers:ident[..$lane_count:ident], $instruction:ident, $x:ident $y:ident) => {
        compute!(
            $registers[..$lane_count],
            $instruction,
            |_, a, b, c| apply_link!($y, apply_link!($x, a, b), c)
        )
    };
    ($registers:ident[..$lane_count:ident], $instruction:ident, $x:ident $y:ident $z:ident) => {
        compute!($registers[..$lane_count], $instruction, |_, a, b, c, d| {
            apply_link!($z, apply_link!($y, apply_link!($x, a, b), c), d)
        })
    };
}

/// One `match` over the chains and the other `$arms`, so that dispatch is a single jump.
macro_rules! dispatch {
    ($registers:ident[..$lane_count:ident], $instruction:ident, { $($arms:tt)* } $($chain:ident: $($link:ident)+),*) => {
        match $instruction.opcode {
            $(Opcode::$chain => compute_chain!($registers[..$lane_count], $instruction, $($link)+),)*
            $($arms)*
        }
    };
}

#[inline(always)]
fn execute_instructions<R: Real>(tape: &Tape, registers: &mut [Row], memory: &mut Memory<'_>) {
    let lane_count = memory.count_lanes::<R>();
    for instruction in &tape.instructions {
        let operands = *instruction;
        with_chains!(dispatch! { registers[..lane_count], operands, {
            Opcode::Copy => compute!(registers[..lane_count], operands, |_, a| a),
            Opcode::Select => compute!(registers[..lane_count], operands, |_, a, b, c| R::select(is_zero(a), c, b)),
            Opcode::SelectLess => {
                compute!(registers[..lane_count], operands, |_, a, b, c, d| R::select(a.less(b), c, d))
            }
            Opcode::SelectLessEqual => {
                compute!(registers[..lane_count], operands, |_, a, b, c, d| R::select(a.at_most(b), c, d))
            }
            Opcode::SelectEqual => {
                compute!(registers[..lane_count], operands, |_, a, b, c, d| R::select(math::equal(a, b), c, d))
            }
            Opcode::Floor => compute!(registers[..lane_count], operands, |_, a| math::floor(a)),
            Opcode::Sqrt => compute!(registers[..lane_count], operands, |_, a| a.sqrt()),
            Opcode::Record => {
                let [source, line, ..] = operands.sources;
                let ring = memory.rings[line as usize];
                memory.history[ring.first_row + (memory.head & ring.mask)] = registers[source as usize];
            }
            Opcode::Call => {
                let call = &tape.calls[operands.sources[3] as usize];
                execute_call::<R>(call, instruction, registers, memory);
            }
        }});
    }
}

#[inline(never)]
fn execute_call<R: Real>(
    call: &Call,
    instruction: &Instruction,
    registers: &mut [Row],
    memory: &Memory<'_>,
) {
    let (operands, lane_count) = (*instruction, memory.count_lanes::<R>());
    let table = |index: u32| &memory.tables[index as usize][..];
    macro_rules! run {
        ($($body:tt)*) => {
            R::vectorized(#[inline(always)] || compute!(registers[..lane_count], operands, $($body)*))
        };
    }
    match *call {
        Call::Unary(function) => run!(|_, a| function.apply(a)),
        Call::Binary(function) => run!(|_, a, b| function.apply(a, b)),
        Call::Uniform(index) => run!(|_, a| Noise::from_position(a).skip(index).uniform()),
        Call::Normal(index) => run!(|_, a| Noise::from_position(a).skip(index).gaussian()),
        Call::Skip(count) => run!(|_, a| Noise::from_position(a).skip(count).to_position()),
        Call::Interpolate(xs, ys) => {
            let (xs, ys) = (table(xs), table(ys));
            run!(|_, x| math::interpolate(x, xs, ys));
        }
        Call::Column(column) => {
            let offsets = registers[operands.sources[0] as usize].0;
            let values = &mut registers[operands.destination as usize].0[..lane_count];
            for (value, offset) in values.iter_mut().zip(&offsets) {
                *value = memory.pool[offset.to_bits() as usize + column as usize];
            }
        }
        Call::Gather(entries) => {
            let entries = table(entries);
            run!(|_, index| encode_index(index, entries.len()));
            for value in &mut registers[operands.destination as usize].0[..lane_count] {
                *value = entries[decode_index(*value)];
            }
        }
        Call::RowGather { first, length } => {
            let (pool, offsets) = (
                &memory.pool[first as usize..],
                registers[operands.sources[1] as usize].0,
            );
            run!(|_, index| encode_index(index, length as usize));
            for (value, offset) in registers[operands.destination as usize]
                .0
                .iter_mut()
                .zip(&offsets[..lane_count])
            {
                *value = pool[offset.to_bits() as usize + decode_index(*value)];
            }
        }
        Call::Delay {
            line,
            min_steps,
            max_steps,
        } => {
            let (Ring { first_row, mask }, head) = (memory.rings[line as usize], memory.head);
            let rows = &memory.history[first_row..=first_row + mask];
            let read_row = |steps: usize| &rows[head.wrapping_sub(steps) & mask].0;
            // A lane's rows hold the previous episode's values until it has overwritten them.
            if max_steps - min_steps < MAX_SCANNED_DELAYS {
                run!(|lane, steps, step_index| {
                    let mut value = R::load(&read_row(min_steps as usize)[lane..]);
                    for candidate in min_steps + 1..max_steps + 1 {
                        let older = R::load(&read_row(candidate as usize)[lane..]);
                        value = R::select(steps.less(candidate as f32), value, older);
                    }
                    R::select(step_index.less(steps), 0.0, value)
                });
            } else {
                run!(|lane, steps, step_index| {
                    let mut values = [0.0; MAX_LANES];
                    (steps + INDEX_BIAS).store(&mut values);
                    for (offset, value) in values[..R::LANES].iter_mut().enumerate() {
                        *value = read_row(decode_index(*value))[lane + offset];
                    }
                    R::select(step_index.less(steps), 0.0, R::load(&values))
                });
            }
        }
    }
}

/// Adding this to an integer below 2²³ leaves that integer in the lowest bits.
const INDEX_BIAS: f32 = 8_388_608.0;

/// `index`, rounded down and clamped to a table of `length` entries, for [`decode_index`].
#[inline(always)]
fn encode_index<R: Real>(index: R, length: usize) -> R {
    math::floor(R::from(0.0).max(index).min((length - 1) as f32)) + INDEX_BIAS
}

#[inline(always)]
fn decode_index(encoded: f32) -> usize {
    (encoded.to_bits() & 0x7f_ffff) as usize
}
