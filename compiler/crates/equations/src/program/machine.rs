//! The registers of [`MAX_LANES`] episodes that step together.

use std::ops::Deref;

use super::Program;
use super::execute::{Memory, execute_tape};
use super::instruction::Tape;
use crate::InitialPool;
use crate::evaluate::create_streams;
use crate::lanes::{MAX_LANES, Row};

/// Runs a [`Program`] on [`MAX_LANES`] lanes, one episode in each. Lanes are independent, and an
/// episode may start in any lane between two steps.
#[derive(Clone)]
pub struct Machine<P> {
    program: P,
    /// The pool that replaces the equations' own.
    pool: Option<InitialPool>,
    registers: Vec<Row>,
    history: Vec<Row>,
    step_count: usize,
    lane_count: usize,
}

impl<P: Deref<Target = Program>> Machine<P> {
    /// A machine whose lanes hold no episode yet. Such lanes can step, to no effect on the others.
    pub fn new(program: P) -> Self {
        Self::with_pool(program, None)
    }

    /// A machine that reads `pool` in place of the equations' pool, whose columns it must have.
    pub fn with_pool(program: P, pool: Option<InitialPool>) -> Self {
        let mut machine = Self {
            registers: create_registers(&program.step),
            history: vec![Row([0.0; MAX_LANES]); program.history_row_count],
            step_count: 0,
            lane_count: MAX_LANES,
            program,
            pool,
        };
        // Idle lanes get valid delays and ordinary numbers, which cost no time on any CPU.
        machine.start_lanes(0, &[0; MAX_LANES]);
        machine
    }

    /// Starts the episode for each of the `seeds`, in consecutive lanes from `first_lane`.
    pub fn start_lanes(&mut self, first_lane: usize, seeds: &[u64]) {
        let start = &self.program.start;
        let mut registers = create_registers(start);
        let pool = self.pool.as_ref().unwrap_or(&self.program.equations.pool);
        self.program.run_start(pool, seeds, &mut registers);
        for (row, &result) in self.registers.iter_mut().zip(&start.results) {
            let values = &registers[result as usize].0[..seeds.len()];
            row.0[first_lane..][..seeds.len()].copy_from_slice(values);
        }
    }

    /// The registers, which the caller may borrow by swapping them out between two steps. Writing
    /// the values from [`Program::compute_starts`] to a lane of the first rows starts that episode.
    #[inline(always)]
    pub fn registers(&mut self) -> &mut Vec<Row> {
        &mut self.registers
    }

    /// Replaces the episode in `lane` by a copy of the one in `source_lane`.
    pub fn copy_lane(&mut self, source_lane: usize, lane: usize) {
        for row in self.registers.iter_mut().chain(&mut self.history) {
            row.0[lane] = row.0[source_lane];
        }
    }

    /// The current values of the input with this `index`.
    #[inline(always)]
    pub fn input(&self, index: usize) -> &Row {
        &self.registers[self.program.input_registers[index] as usize]
    }

    /// The controls of the next step: the action's index, or one row per output.
    #[inline(always)]
    pub fn controls(&mut self) -> &mut [Row] {
        &mut self.registers[self.program.first_control..][..self.program.equations.control_count]
    }

    /// Lets [`step`](Self::step) skip the lanes from `lane_count` on, which then hold no episode.
    #[inline(always)]
    pub fn set_lane_count(&mut self, lane_count: usize) {
        self.lane_count = lane_count.clamp(1, MAX_LANES);
    }

    /// Advances the lanes by one step.
    pub fn step(&mut self) {
        let mut memory = Memory {
            idle_lane_count: MAX_LANES - self.lane_count,
            tables: &self.program.equations.tables,
            pool: &self
                .pool
                .as_ref()
                .unwrap_or(&self.program.equations.pool)
                .values,
            rings: &self.program.rings,
            history: &mut self.history,
            head: self.step_count,
        };
        execute_tape(&self.program.step, &mut self.registers, &mut memory);
        self.step_count = self.step_count.wrapping_add(1);
    }

    /// The rewards of the last step.
    #[inline(always)]
    pub fn reward(&self) -> &Row {
        self.result(0)
    }

    /// Not zero where the last step terminated the episode.
    #[inline(always)]
    pub fn terminated(&self) -> &Row {
        self.result(1)
    }

    /// Not zero where the last step truncated the episode.
    #[inline(always)]
    pub fn truncated(&self) -> &Row {
        self.result(2)
    }

    /// The last step's values of the output with this `index`, as given to [`Program::new`].
    #[inline(always)]
    pub fn output(&self, index: usize) -> &Row {
        self.result(3 + index)
    }

    #[inline(always)]
    fn result(&self, index: usize) -> &Row {
        &self.registers[self.program.step.results[index] as usize]
    }
}

impl Program {
    /// Writes [`start_width`](Self::start_width) values to `starts` for each seed from `first_seed`.
    pub fn compute_starts(&self, first_seed: u64, starts: &mut [f32]) {
        let width = self.start_width();
        let mut registers = create_registers(&self.start);
        for (index, block) in starts.chunks_mut(width * MAX_LANES).enumerate() {
            let seeds: [u64; MAX_LANES] = std::array::from_fn(|lane| {
                first_seed.wrapping_add((index * MAX_LANES + lane) as u64)
            });
            self.run_start(
                &self.equations.pool,
                &seeds[..block.len() / width],
                &mut registers,
            );
            for (lane, start) in block.chunks_exact_mut(width).enumerate() {
                for (value, &result) in start.iter_mut().zip(&self.start.results) {
                    *value = registers[result as usize].0[lane];
                }
            }
        }
    }

    /// Runs the start tape with one of the `seeds` in each of the first lanes.
    fn run_start(&self, pool: &InitialPool, seeds: &[u64], registers: &mut [Row]) {
        for (lane, &seed) in seeds.iter().enumerate() {
            let (episode_stream, step_stream) = create_streams(seed);
            registers[0].0[lane] = episode_stream.to_position();
            registers[1].0[lane] = step_stream.to_position();
            if pool.column_count > 0 {
                registers[2].0[lane] = f32::from_bits(pool.compute_row_offset(seed) as u32);
            }
        }
        let mut memory = Memory {
            tables: &self.equations.tables,
            pool: &pool.values,
            ..Memory::default()
        };
        execute_tape(&self.start, registers, &mut memory);
    }
}

fn create_registers(tape: &Tape) -> Vec<Row> {
    let mut registers = vec![Row([0.0; MAX_LANES]); tape.register_count];
    for &(register, number) in &tape.constants {
        registers[register as usize] = Row([number; MAX_LANES]);
    }
    registers
}
