//! Replays on the ports what `record.py` recorded from Gymnasium.
//!
//! `TREEFORGE_RECORDINGS` overrides the committed directory of recordings.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::path::PathBuf;
use std::str::FromStr;

use treeforge_envs::ports::{
    Acrobot, CartPole, LunarLander, MountainCar, MountainCarContinuous, Pendulum,
};
use treeforge_envs::{Dynamics, Plant, Step};

/// The fields after the name of every line for `plant` in the recording `kind`.
fn read_cases<const N: usize>(kind: &str, plant: &impl Plant) -> Vec<[String; N]> {
    let committed = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    let directory = std::env::var_os("TREEFORGE_RECORDINGS").map_or_else(committed, PathBuf::from);
    let text = std::fs::read_to_string(directory.join(format!("{kind}.txt"))).unwrap();
    let prefix = format!("{} | ", plant.spec().name);
    let cases: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix(&prefix))
        .map(|line| line.split(" | ").map(str::to_owned).collect::<Vec<_>>())
        .map(|fields| fields.try_into().unwrap())
        .collect();
    assert!(!cases.is_empty(), "no {kind} of {prefix}");
    cases
}

fn parse_numbers<T: FromStr<Err: Debug>>(field: &str) -> Vec<T> {
    field.split(' ').map(|word| word.parse().unwrap()).collect()
}

fn observe_inputs<P: Plant>(plant: &P, episode: &P::Episode) -> Vec<f32> {
    let mut inputs = vec![0.0; plant.spec().inputs.len()];
    plant.observe(episode, &mut inputs);
    inputs
}

/// The error is relative for numbers beyond 1.
#[track_caller]
fn assert_close(actual: &[f32], expected: &str, tolerance: f32) {
    let expected: Vec<f32> = parse_numbers(expected);
    assert_eq!(actual.len(), expected.len());
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(
        actual.iter().zip(&expected).all(is_close),
        "{actual:?} {expected:?}"
    );
}

fn check_classic<D: Dynamics>(plant: &D, tolerance: f32) {
    for [seed, expected] in read_cases("resets", plant) {
        let episode = plant.reset(seed.parse().unwrap());
        assert_close(&observe_inputs(plant, &episode), &expected, 3e-7);
    }

    for [state, action, expected, reward, ended] in read_cases("steps", plant) {
        let mut episode = plant.reset(0);
        episode
            .state
            .as_mut()
            .copy_from_slice(&parse_numbers(&state));
        let step = plant.step(&mut episode, &parse_numbers(&action));
        assert_close(&observe_inputs(plant, &episode), &expected, tolerance);
        assert_close(&[step.reward as f32], &reward, 1e-6);
        assert_eq!(step.ended, ended == "1", "{state}");
    }

    // Rounding differences grow within an episode, so only the mean difference is bounded.
    for [input_index, actions, expected] in read_cases("returns", plant) {
        let (input_index, actions): (usize, Vec<f32>) =
            (input_index.parse().unwrap(), parse_numbers(&actions));
        let policy = |inputs: &[f32]| actions[usize::from(inputs[input_index] > 0.0)];
        let differences: Vec<f64> = (0..)
            .zip(parse_numbers::<f64>(&expected))
            .map(|(seed, expected_return)| run_episode(plant, seed, policy) - expected_return)
            .collect();
        let count = differences.len() as f64;
        let mean = differences.iter().sum::<f64>() / count;
        let standard_error = differences
            .iter()
            .map(|d| (d - mean).powi(2))
            .sum::<f64>()
            .sqrt()
            / count;
        assert!(
            standard_error < 1.0 && mean.abs() <= 3.0 * standard_error + 1e-3,
            "{mean} ± {standard_error}"
        );
    }
}

fn run_episode<P: Plant>(plant: &P, seed: u64, policy: impl Fn(&[f32]) -> f32) -> f64 {
    let (mut episode, mut episode_return) = (plant.reset(seed), 0.0);
    for _ in 0..plant.spec().max_steps {
        let action = policy(&observe_inputs(plant, &episode));
        let Step { reward, ended } = plant.step(&mut episode, &[action]);
        episode_return += reward;
        if ended {
            break;
        }
    }
    episode_return
}

fn check_lander(plant: LunarLander) {
    const CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    let encode_inputs = |episode: &_| -> Vec<u8> {
        let inputs = observe_inputs(&plant, episode);
        inputs.into_iter().flat_map(f32::to_le_bytes).collect()
    };
    let decode = |code: &u8| match code {
        b'0'..=b'9' => f32::from(code - b'0'),
        _ => (f32::from(*code) - f32::from(b'm')) / 10.0,
    };
    let (mut final_rewards, mut mismatched_seeds) = (BTreeSet::new(), Vec::new());
    for [seed, final_reward, checksum, actions] in read_cases("flights", &plant) {
        let mut episode = plant.reset(seed.parse().unwrap());
        let mut digest = CRC.digest();
        digest.update(&encode_inputs(&episode));
        let mut ended = Vec::new();
        for codes in actions.as_bytes().chunks(plant.spec().controls.width()) {
            let step = plant.step(&mut episode, &codes.iter().map(decode).collect::<Vec<_>>());
            digest.update(&encode_inputs(&episode));
            digest.update(&step.reward.to_le_bytes());
            ended.push(step.ended);
        }
        let is_termination_equal =
            ended.pop() == Some(final_reward != "0") && !ended.contains(&true);
        if !is_termination_equal || digest.finalize().to_string() != checksum {
            mismatched_seeds.push(seed);
        }
        final_rewards.insert(final_reward);
    }
    assert_eq!(mismatched_seeds, [""; 0], "these seeds differ");
    assert!(
        final_rewards.contains("100") && final_rewards.contains("-100"),
        "{final_rewards:?}"
    );
}

#[test]
fn cart_pole_matches_gymnasium() {
    check_classic(&CartPole, 1e-6);
}

#[test]
fn mountain_car_matches_gymnasium() {
    check_classic(&MountainCar, 2e-7);
}

#[test]
fn continuous_mountain_car_matches_gymnasium() {
    check_classic(&MountainCarContinuous, 2e-7);
}

#[test]
fn pendulum_matches_gymnasium() {
    check_classic(&Pendulum, 1e-6);
}

#[test]
fn acrobot_matches_gymnasium() {
    // At maximum speed the Runge–Kutta stages amplify rounding errors about 1,000 times.
    check_classic(&Acrobot, 2e-3);
}

#[test]
fn lander_equals_gymnasium_bit_for_bit() {
    check_lander(LunarLander::DISCRETE);
}

#[test]
fn continuous_lander_equals_gymnasium_bit_for_bit() {
    check_lander(LunarLander::CONTINUOUS);
}

#[test]
fn landers_in_wind_equal_gymnasium_bit_for_bit() {
    check_lander(LunarLander::DISCRETE.with_wind());
    check_lander(LunarLander::CONTINUOUS.with_wind());
}
