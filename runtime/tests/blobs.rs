//! The loader and the interpreter, on stored blobs and on arbitrary bytes.
//!
//! The files in `blobs/` were written by the first release of each format version. They must load
//! in every later release: never regenerate them.

use treeforge_runtime::format::{Blob, Shape, compute_checksum};
use treeforge_runtime::{
    Arithmetic, Bare, Decision, Fixed, Float, InputError, Kind, LoadError, Policy, Scale, Slot,
    fingerprint,
};

const ACTION: &[u8] = include_bytes!("blobs/v1-action.blob");
const ACTION_FIXED: &[u8] = include_bytes!("blobs/v1-action-fixed.blob");
const ALLOWED: &[u8] = include_bytes!("blobs/v1-allowed.blob");
const OUTPUTS: &[u8] = include_bytes!("blobs/v1-outputs.blob");
const OUTPUTS_FIXED: &[u8] = include_bytes!("blobs/v1-outputs-fixed.blob");
const INTEGER: &[u8] = include_bytes!("blobs/v2-integer.blob");
const INTEGER_FIXED: &[u8] = include_bytes!("blobs/v2-integer-fixed.blob");
const VALUES: &[u8] = include_bytes!("blobs/v2-values.blob");
const STORED_BLOBS: [&[u8]; 8] = [
    ACTION,
    ACTION_FIXED,
    ALLOWED,
    OUTPUTS,
    OUTPUTS_FIXED,
    INTEGER,
    INTEGER_FIXED,
    VALUES,
];

const CAR_FINGERPRINT: u64 =
    fingerprint(Kind::Action, &["x", "v"], &["left", "coast", "right"], &[]);

/// Loads a blob for whatever interface it states.
fn load<A: Arithmetic>(bytes: &[u8]) -> Result<Policy<'_, A>, LoadError> {
    Policy::load(bytes, Blob::parse(bytes)?.fingerprint)
}

fn format_decision<V>(decision: Result<Decision<'_, V>, InputError>) -> String
where
    for<'a> treeforge_runtime::Outputs<'a, V>: Iterator<Item: std::fmt::Debug>,
{
    match decision {
        Ok(Decision::Action(action)) => action.to_string(),
        Ok(Decision::Allowed(actions)) => format!("{actions:03b}"),
        Ok(Decision::Outputs(outputs)) => {
            let outputs: Vec<_> = outputs.map(|output| format!("{output:?}")).collect();
            outputs.join(" ")
        }
        Err(cause) => format!("{cause:?}"),
    }
}

/// `bytes`, with its last four replaced by the valid checksum.
fn replace_checksum(bytes: &[u8]) -> Vec<u8> {
    let body = &bytes[..bytes.len() - 4];
    [body, &compute_checksum(0, body).to_le_bytes()].concat()
}

#[test]
fn version_1_decisions_are_unchanged() {
    let cases: [(&[u8], [f32; 2], &str); 10] = [
        (ACTION, [-0.5, -0.01], "0"),
        (ACTION, [-0.9, -0.01], "2"),
        (ACTION, [0.0, -0.0], "0"),
        (ACTION, [0.0, f32::NAN], "2"),
        (ALLOWED, [0.9, 300.0], "101"),
        (ALLOWED, [0.5, 310.0], "111"),
        (ALLOWED, [0.5, -f32::NAN], "000"),
        (OUTPUTS, [0.0, 0.0], "0.3 0.5"),
        (OUTPUTS, [1.0, 8.0], "2.0 1.0"),
        (OUTPUTS, [0.0, f32::NAN], "0.0 0.5"),
    ];
    for (blob, inputs, expected) in cases {
        let policy = load::<Float>(blob).unwrap();
        assert_eq!(
            format_decision(policy.decide(&inputs)),
            expected,
            "{inputs:?}"
        );
    }

    let scales = [Scale::covering(-1.2, 0.6), Scale::covering(-0.07, 0.07)];
    let car = fingerprint(
        Kind::Action,
        &["x", "v"],
        &["left", "coast", "right"],
        &scales,
    );
    let policy = Policy::<Fixed>::load(ACTION_FIXED, car).unwrap();
    let decide =
        |x, v| format_decision(policy.decide(&[scales[0].quantize(x), scales[1].quantize(v)]));
    assert_eq!([decide(-0.5, -0.01), decide(-0.5, 0.01)], ["0", "2"]);
    let policy = load::<Fixed>(OUTPUTS_FIXED).unwrap();
    assert_eq!(
        format_decision(policy.decide(&[i16::MAX; 2])),
        "16384 16384"
    );
}

#[test]
fn version_2_decisions_are_unchanged() {
    let policy = load::<Float>(INTEGER).unwrap();
    for (inputs, expected) in [
        ([-1.0, 0.0], "0.0 -0.25 40049.0"),
        ([3.0, 0.0], "2.0 0.75 40053.0"),
        ([-7.5, 0.0], "-3.0 -1.0 40042.0"),
        ([0.0, 1.0], "2.0 0.0 40004.0"),
    ] {
        assert_eq!(format_decision(policy.decide(&inputs)), expected);
    }
    // An error of 5, in steps of 2^-11. The offset of the last output is 40050.
    let policy = load::<Fixed>(INTEGER_FIXED).unwrap();
    assert_eq!(format_decision(policy.decide(&[5 << 11, 0])), "2 16384 5");
    assert_eq!(
        format_decision(load::<Bare>(VALUES).unwrap().decide(&[0.0])),
        "2"
    );
    // Firmware that reads only version 1 rejects them.
    assert_eq!([INTEGER[4], INTEGER_FIXED[4], VALUES[4]], [2; 3]);
}

#[test]
fn invalid_inputs_are_rejected() {
    let policy = Policy::<Float>::load(ACTION, CAR_FINGERPRINT).unwrap();
    assert_eq!(format_decision(policy.decide(&[0.0])), "WrongCount");
    assert_eq!(format_decision(policy.decide(&[0.0; 3])), "WrongCount");
    assert_eq!(
        format_decision(policy.decide_checked(&[f32::INFINITY, 0.0])),
        "NotFinite"
    );
    assert_eq!(
        format_decision(policy.decide_checked(&[f32::MAX, 0.0])),
        "0"
    );
}

#[test]
fn each_arithmetic_rejects_unsupported_blobs() {
    assert!(load::<Bare>(ALLOWED).is_ok());
    for blob in [ACTION, ACTION_FIXED, OUTPUTS] {
        assert_eq!(load::<Bare>(blob).err(), Some(LoadError::Unsupported));
    }
    assert_eq!(
        load::<Float>(ACTION_FIXED).err(),
        Some(LoadError::Unsupported)
    );
    assert_eq!(load::<Fixed>(ACTION).err(), Some(LoadError::Unsupported));
}

#[test]
fn every_truncation_and_every_flipped_bit_is_rejected() {
    for blob in STORED_BLOBS {
        for length in 0..blob.len() {
            assert!(Blob::parse(&blob[..length]).is_err());
        }
        for bit in 0..8 * blob.len() {
            let mut flipped = blob.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Blob::parse(&flipped).is_err());
        }
    }
}

#[test]
fn slot_keeps_its_policy_until_a_valid_blob_replaces_it() {
    let swapped = fingerprint(Kind::Action, &["v", "x"], &["left", "coast", "right"], &[]);
    assert_eq!(
        Slot::<Float, 64>::new(ACTION, swapped).err(),
        Some(LoadError::OtherInterface)
    );
    assert_eq!(
        Slot::<Float, 16>::new(ACTION, CAR_FINGERPRINT).err(),
        Some(LoadError::TooLarge)
    );

    let mut slot = Slot::<Float, 64>::new(ACTION, CAR_FINGERPRINT).unwrap();
    let decide = |slot: &Slot<Float, 64>| format_decision(slot.policy().decide(&[-0.5, -0.01]));
    // The action of the first leaf, which follows the header, the code's length and two tests.
    let mut coasting = ACTION.to_vec();
    coasting[13 + 1 + 2 * 9 + 1] = 1;
    let mut newer = ACTION.to_vec();
    newer[4] = 4;
    for (blob, cause) in [
        (&coasting[..], LoadError::Corrupt),
        (
            &replace_checksum(&newer),
            LoadError::UnsupportedVersion { found: 4 },
        ),
        (b"inputs x, v", LoadError::NotABlob),
        (ALLOWED, LoadError::OtherInterface),
    ] {
        assert_eq!(slot.replace(blob), Err(cause));
        assert_eq!(decide(&slot), "0");
    }
    assert_eq!(slot.replace(&replace_checksum(&coasting)), Ok(()));
    assert_eq!(decide(&slot), "1");
}

/// If `bytes` load, checks the decisions on rows made of `values`. Returns whether they loaded.
fn check_decisions<A: Arithmetic>(
    bytes: &[u8],
    values: &[A::Value],
    value_to_f64: fn(A::Value) -> f64,
    limit_to_f64: fn([u8; 4]) -> f64,
) -> bool {
    let Ok(policy) = load::<A>(bytes) else {
        return false;
    };
    let blob = Blob::parse(bytes).unwrap();
    let shape = Shape::from_fingerprint(blob.fingerprint);
    let control_count = usize::from(shape.last_control) + 1;
    for row in 0..values.len().pow(2) {
        let pair = [values[row % values.len()], values[row / values.len()]];
        let inputs: Vec<_> = pair.into_iter().cycle().take(shape.inputs.into()).collect();
        match policy.decide(&inputs).unwrap() {
            Decision::Action(action) => {
                assert!(shape.kind == 0 && usize::from(action) < control_count)
            }
            Decision::Allowed(set) => {
                assert!(shape.kind == 1 && (32 - set.leading_zeros()) as usize <= control_count)
            }
            Decision::Outputs(outputs) => {
                let limits: &[[[u8; 4]; 2]] = blob.limits.as_chunks().0.as_chunks().0;
                let within = |(output, [low, high]): &(_, &[_; 2])| {
                    (limit_to_f64(*low)..=limit_to_f64(*high)).contains(&value_to_f64(*output))
                };
                assert_eq!(outputs.zip(limits).filter(within).count(), control_count);
            }
        }
    }
    true
}

#[test]
fn mutated_blobs_with_a_valid_checksum_are_rejected_or_decide_safely() {
    let mut state = 1_u64;
    let mut random_index = |bound: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let floats = [-1.0, -0.01, 0.0, 1.0, 305.0, f32::INFINITY, f32::NAN];
    let float = |word| f32::from_le_bytes(word).into();
    let integers = [i16::MIN, -1, 0, i16::MAX];
    let integer = |word| i32::from_le_bytes(word).into();
    let (iteration_count, mut loaded_count) = (100_000, 0);
    for iteration in 0..iteration_count {
        let mut bytes = STORED_BLOBS[iteration % STORED_BLOBS.len()].to_vec();
        let trailer_length = Blob::parse(&bytes).unwrap().description.len() + 4;
        for _ in 0..=random_index(3) {
            let mutable_length = bytes.len() - trailer_length - 5;
            let (index, other_index) = (
                5 + random_index(mutable_length),
                5 + random_index(mutable_length),
            );
            match random_index(6) {
                0 => bytes[index] = random_index(256) as u8,
                1 => bytes[index] ^= 1 << random_index(8),
                2 => {
                    bytes[index] = bytes[index]
                        .wrapping_add(random_index(19) as u8)
                        .wrapping_sub(9)
                }
                3 => bytes.swap(index, other_index),
                4 => bytes.copy_within(other_index..other_index + random_index(10), index),
                _ => bytes[index.min(other_index)..index.max(other_index)].reverse(),
            }
        }
        let bytes = replace_checksum(&bytes);
        check_decisions::<Bare>(&bytes, &floats, f64::from, float);
        loaded_count += usize::from(
            check_decisions::<Float>(&bytes, &floats, f64::from, float)
                || check_decisions::<Fixed>(&bytes, &integers, f64::from, integer),
        );
    }
    assert!(
        (iteration_count / 10..iteration_count * 9 / 10).contains(&loaded_count),
        "{loaded_count} loaded"
    );
}
