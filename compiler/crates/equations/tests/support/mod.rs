//! Seeded random equations that use every operation.

use treeforge_envs::Draws;
use treeforge_equations::{
    Binary, Constant, DelayLine, Equations, InitialPool, Operation, Signal, Stage, Unary, Value,
    Variable,
};

const UNARY: [Unary; 21] = {
    use Unary::*;
    [
        Neg, Abs, Sign, Floor, Ceil, Trunc, Round, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan,
        Asin, Acos, Atan, Tanh, Erf, Not,
    ]
};
const BINARY: [Binary; 16] = {
    use Binary::*;
    [
        Add, Sub, Mul, Div, Min, Max, Mod, Rem, Pow, Atan2, Less, LessEqual, Equal, NotEqual, And,
        Or,
    ]
};
const CONSTANTS: [f32; 12] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    0.3,
    3.0,
    -7.5,
    1e4,
    1e-40,
    f32::INFINITY,
    f32::NAN,
];

struct Generator {
    draws: Draws,
    operations: Vec<Operation>,
    stages: Vec<Stage>,
}

impl Generator {
    fn draw_index(&mut self, count: usize) -> u32 {
        (self.draws.bits() % count as u64) as u32
    }

    /// Mostly a recent value, so that chains form.
    fn draw_value(&mut self) -> Value {
        let count = self.operations.len();
        let window = [1, 3, count][self.draw_index(3) as usize].min(count);
        Value(count as u32 - 1 - self.draw_index(window))
    }

    fn draw_any_value(&mut self) -> Value {
        Value(self.draw_index(self.operations.len()))
    }

    fn draw_variable(&mut self) -> Variable {
        loop {
            let (initial, next) = (self.draw_any_value(), self.draw_any_value());
            if self.stages[initial.index()] < Stage::Step {
                return Variable { initial, next };
            }
        }
    }

    fn draw_operation(&mut self) -> Operation {
        let (a, b, c) = (self.draw_value(), self.draw_any_value(), self.draw_value());
        let (a, b) = if self.draw_index(2) == 0 {
            (a, b)
        } else {
            (b, a)
        };
        let small = self.draw_index(3);
        match self.draw_index(40) {
            0 => Operation::Constant(Constant(
                CONSTANTS[self.draw_index(CONSTANTS.len()) as usize],
            )),
            1 | 2 => Operation::State(small),
            3 => Operation::Input(small),
            4 => Operation::Control(small % 2),
            5 => Operation::StepIndex,
            6 => [
                Operation::EpisodeUniform,
                Operation::EpisodeNormal,
                Operation::Column,
            ][self.draw_index(3) as usize](small),
            7 => [Operation::Uniform, Operation::Normal][self.draw_index(2) as usize](small),
            8 => [Operation::RowGather(1, 4, a), Operation::Gather(1, a)][small as usize % 2],
            9 => Operation::Interpolate(small % 2 * 2, small % 2 * 2 + 1, a),
            10 | 11 => Operation::Delay(small, a),
            12..=14 => Operation::Select(c, a, b),
            15..=19 => Operation::Unary(UNARY[self.draw_index(UNARY.len()) as usize], a),
            20..=26 => Operation::Binary(BINARY[self.draw_index(BINARY.len()) as usize], a, b),
            _ => Operation::Binary(BINARY[self.draw_index(3) as usize], a, b),
        }
    }

    fn draw_numbers(&mut self, count: usize) -> Vec<f32> {
        (0..count)
            .map(|_| self.draws.uniform(-2.0, 6.0) as f32)
            .collect()
    }
}

/// Valid equations with two controls, three inputs and four signals.
pub fn generate_equations(seed: u64, operation_count: usize) -> Equations {
    let mut generator = Generator {
        draws: Draws::new(seed),
        operations: vec![Operation::EpisodeNormal(0), Operation::Control(0)],
        stages: vec![Stage::Episode, Stage::Step],
    };
    while generator.operations.len() < operation_count {
        let operation = generator.draw_operation();
        generator
            .stages
            .push(operation.compute_stage(&generator.stages));
        generator.operations.push(operation);
    }
    let create_grid = |count: usize| {
        (0..count)
            .map(|index| 4.0 * index as f32 / count as f32 - 1.0)
            .collect()
    };
    let equations = Equations {
        control_count: 2,
        states: (0..3).map(|_| generator.draw_variable()).collect(),
        inputs: (0..3).map(|_| generator.draw_variable()).collect(),
        reward: generator.draw_value(),
        terminated: generator.draw_any_value(),
        truncated: Some(generator.draw_any_value()),
        signals: (0..4)
            .map(|index| Signal {
                name: format!("s{index}"),
                value: generator.draw_any_value(),
            })
            .collect(),
        tables: vec![
            create_grid(4),
            generator.draw_numbers(4),
            create_grid(50),
            generator.draw_numbers(50),
        ],
        delay_lines: [1, 4, 12]
            .map(|capacity| DelayLine {
                input: generator.draw_any_value(),
                capacity,
            })
            .to_vec(),
        pool: InitialPool {
            column_count: 5,
            values: generator.draw_numbers(35),
        },
        operations: generator.operations,
    };
    equations.validate().unwrap();
    equations
}

/// The control with this `index` at `step` of the episode for `seed`.
pub fn compute_control(seed: u64, step: u32, index: usize) -> f32 {
    ((seed % 1000 * 7 + u64::from(step) * 3 + index as u64 * 5) % 23) as f32 * 0.75 - 3.0
}

/// The bits of `value`, with one pattern for every NaN.
pub fn to_canonical_bits(value: f32) -> u32 {
    if value.is_nan() {
        u32::MAX
    } else {
        value.to_bits()
    }
}
