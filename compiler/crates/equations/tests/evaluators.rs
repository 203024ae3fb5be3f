//! One suite of random equations through every evaluator, compared bit for bit with `Episode`.

#[rustfmt::skip]
#[path = "emitted/every_function.rs"]
mod every_function;
mod support;

use std::process::Command;
use std::sync::Arc;

use support::{compute_control, generate_equations, to_canonical_bits};
use treeforge_envs::{Plant, Real};
use treeforge_equations::lanes::{self, LaneWork, MAX_LANES};
use treeforge_equations::{
    Constraint, Episode, Equations, Machine, Operand, PlantFile, Program, Value,
};

#[test]
fn lanes_match_the_scalar_interpreter() {
    for seed in 0..400 {
        let equations = Arc::new(generate_equations(seed, 10 + seed as usize % 100));
        let outputs: Vec<Value> = equations
            .signals
            .iter()
            .map(|signal| signal.value)
            .collect();
        let program = Program::new(equations.clone(), &outputs);
        let mut seeds: Vec<u64> = (0..MAX_LANES as u64)
            .map(|lane| seed * 100 + lane)
            .collect();
        let mut machine = Machine::new(&program);
        machine.start_lanes(0, &seeds);
        let mut episodes: Vec<_> = seeds
            .iter()
            .map(|&seed| Episode::new(&equations, seed))
            .collect();
        for step in 0..20 {
            // One lane restarts, and another takes over a neighbour's episode.
            let lane = step * 3;
            let mut start = vec![0.0; program.start_width()];
            seeds[lane] += 1 << 40;
            program.compute_starts(seeds[lane], &mut start);
            for (row, value) in machine.registers().iter_mut().zip(start) {
                row.0[lane] = value;
            }
            episodes[lane] = Episode::new(&equations, seeds[lane]);
            machine.copy_lane(lane + 2, lane + 1);
            (episodes[lane + 1], seeds[lane + 1]) = (episodes[lane + 2].clone(), seeds[lane + 2]);

            let mut expected = Vec::new();
            for (lane, episode) in episodes.iter_mut().enumerate() {
                let controls =
                    [0, 1].map(|index| compute_control(seeds[lane], episode.step_index, index));
                for (row, value) in machine.controls().iter_mut().zip(controls) {
                    row.0[lane] = value;
                }
                expected.push(episode.step(&controls));
            }
            machine.step();
            for (lane, (episode, result)) in episodes.iter().zip(expected).enumerate() {
                let pairs = (0..3)
                    .map(|index| (machine.input(index), episode.inputs[index]))
                    .chain(
                        (0..4).map(|index| (machine.output(index), episode.value(outputs[index]))),
                    )
                    .chain([(machine.reward(), result.reward)]);
                for (index, (row, expected)) in pairs.enumerate() {
                    let [actual, expected] = [row.0[lane], expected].map(to_canonical_bits);
                    assert_eq!(
                        actual, expected,
                        "seed {seed}, step {step}, lane {lane}, value {index}"
                    );
                }
                assert_eq!(
                    machine.terminated().0[lane] != 0.0,
                    result.terminated,
                    "seed {seed}"
                );
                assert_eq!(
                    machine.truncated().0[lane] != 0.0,
                    result.truncated,
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn lower_simd_levels_match_too() {
    for level in ["avx2", "baseline"] {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "lanes_match_the_scalar_interpreter"])
            .env("TREEFORGE_SIMD", level)
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{level}: {report}");
    }
}

#[test]
fn emitted_rust_matches_the_scalar_interpreter() {
    let plant = PlantFile::parse(include_str!("emitted/every_function.plant"), "plant").unwrap();
    let model = every_function::Model;
    for seed in 0..50 {
        let (mut actual, mut expected) = (model.reset(seed), Episode::new(&plant.equations, seed));
        for step in 0..model.spec().max_steps {
            let mut inputs = [0.0; 6];
            model.observe(&actual, &mut inputs);
            let expected_bits: Vec<u32> = expected
                .inputs
                .iter()
                .copied()
                .map(to_canonical_bits)
                .collect();
            assert_eq!(
                inputs.map(to_canonical_bits)[..],
                expected_bits,
                "seed {seed}, step {step}"
            );
            let controls = [0, 1].map(|index| compute_control(seed, step, index));
            let (actual, expected) = (model.step(&mut actual, &controls), expected.step(&controls));
            assert_eq!(
                (actual.reward, actual.ended),
                (expected.reward.into(), expected.terminated)
            );
        }
    }
}

#[test]
fn json_preserves_equations() {
    for seed in 0..20 {
        let equations = generate_equations(seed, 200);
        let json = serde_json::to_string(&equations).unwrap();
        assert_eq!(serde_json::from_str::<Equations>(&json).unwrap(), equations);
    }
}

#[test]
fn equations_with_a_corrupt_index_are_rejected_or_run() {
    let json = serde_json::to_string(&generate_equations(1, 60)).unwrap();
    let mut rejected_count = 0;
    for (position, _) in json.match_indices(|character: char| character.is_ascii_digit()) {
        for digits in ["0", "7", "4294967295"] {
            let text = format!("{}{digits}{}", &json[..position], &json[position + 1..]);
            let Ok(equations) = serde_json::from_str::<Equations>(&text) else {
                continue;
            };
            if equations.validate().is_err() {
                rejected_count += 1;
                continue;
            }
            Episode::new(&equations, 3).step(&[1.0; 32]);
            Machine::new(&Program::new(Arc::new(equations), &[])).step();
        }
    }
    assert!(rejected_count > 100);
}

struct LaneMargin<'a>(&'a Constraint, &'a dyn Fn(Operand) -> f32);

impl LaneWork for LaneMargin<'_> {
    type Output = f32;

    fn run<R: Real>(self) -> f32 {
        let mut margins = [0.0; MAX_LANES];
        let margin = self
            .0
            .compute_margin(|operand| R::from(self.1(operand)), &mut Vec::new());
        margin.store(&mut margins);
        margins[R::LANES - 1]
    }
}

#[test]
fn a_margin_is_the_same_on_scalars_and_on_lanes() {
    let read = |operand| match operand {
        Operand::Input(index) => [2.0, -4.0][index],
        Operand::Control(_) => 0.25,
        Operand::Signal(_) => 9.0,
    };
    for (text, expected) in [
        ("a*u - abs(b) <= 2", 5.5),
        ("sqrt(s) / b >= -1", 0.25),
        (
            "if a < b { 0 } else { interp(u, [0, 1], [3, 5]) + max(a, u) } <= 1",
            -4.5,
        ),
        ("log(b) <= 1", f32::NEG_INFINITY),
    ] {
        let constraint = Constraint::parse(text, &["a", "b"], &["u"], &["s"]).unwrap();
        assert_eq!(
            constraint.compute_margin(read, &mut Vec::new()),
            expected,
            "{text}"
        );
        assert_eq!(
            lanes::run(LaneMargin(&constraint, &read)),
            expected,
            "{text}"
        );
    }
}
