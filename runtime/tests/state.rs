//! `Controller` and a `Slot` with state, on the stored blobs of version 3.

use treeforge_runtime::format::{Blob, Prologue, Shape, compute_checksum};
use treeforge_runtime::{
    Arithmetic, Bare, Controller, Decision, Fixed, Float, InputError, LoadError, Policy, Slot,
    count_state_words,
};

const ACTION: &[u8] = include_bytes!("blobs/v3-action.blob");
const ACTION_FIXED: &[u8] = include_bytes!("blobs/v3-action-fixed.blob");
const OUTPUTS: &[u8] = include_bytes!("blobs/v3-outputs.blob");
const OUTPUTS_FIXED: &[u8] = include_bytes!("blobs/v3-outputs-fixed.blob");
const PLAIN: &[u8] = include_bytes!("blobs/v3-plain.blob");
const PLAIN_FIXED: &[u8] = include_bytes!("blobs/v3-plain-fixed.blob");
const OUTPUTS_WORDS: usize = count_state_words(7, 2);

fn get_fingerprint(blob: &[u8]) -> u64 {
    Blob::parse(blob).unwrap().fingerprint
}

fn collect_outputs(decision: Result<Decision<'_, f32>, InputError>) -> Vec<f32> {
    match decision {
        Ok(Decision::Outputs(outputs)) => outputs.collect(),
        other => panic!("{other:?} has no outputs"),
    }
}

#[test]
fn a_stateful_blob_loads_only_where_its_state_fits() {
    let fingerprint = get_fingerprint(OUTPUTS);
    let too_large = LoadError::StateTooLarge { required: 16 };
    let errors = [
        Policy::<Float>::load(OUTPUTS, fingerprint).err(),
        Slot::<Float, 512>::new(OUTPUTS, fingerprint).err(),
        Policy::<Bare>::load(ACTION, get_fingerprint(ACTION)).err(),
        Controller::<Float, 15>::load(OUTPUTS, fingerprint).err(),
        Slot::<Float, 512, 15>::new(OUTPUTS, fingerprint).err(),
        Controller::<Float, OUTPUTS_WORDS>::load(OUTPUTS, fingerprint).err(),
    ];
    let expected = [
        Some(LoadError::NeedsState),
        Some(LoadError::NeedsState),
        Some(LoadError::Unsupported),
        Some(too_large),
        Some(too_large),
        None,
    ];
    assert_eq!(errors, expected);
}

#[test]
fn plain_lines_need_no_state() {
    let slot = Slot::<Float, 512>::new(PLAIN, get_fingerprint(PLAIN)).unwrap();
    let decide = |inputs: [f32; 3]| collect_outputs(slot.policy().decide(&inputs));
    assert_eq!(decide([0.0, 70.0, 0.0]), [12.0, 1.0]);
    assert_eq!(decide([0.0, 50.0, 11.0]), [6.0, 0.75]);
}

#[test]
fn dwell_time_and_overrides_hold_a_relay() {
    let mut controller = Controller::<Float, 10>::load(ACTION, get_fingerprint(ACTION)).unwrap();
    let decide = |controller: &mut Controller<'_, Float, 10>| match controller.decide(&[10.0]) {
        Ok(Decision::Action(action)) => action,
        other => panic!("{other:?} is no action"),
    };
    for _ in 0..2 {
        assert_eq!([(); 5].map(|()| decide(&mut controller)), [0, 0, 0, 1, 1]);
        controller.set_action(0);
        assert_eq!([(); 3].map(|()| decide(&mut controller)), [0, 0, 1]);
        controller.reset();
    }
}

#[test]
fn replacing_restarts_the_lines_and_keeps_the_previous_outputs() {
    let fingerprint = get_fingerprint(OUTPUTS);
    let mut slot = Slot::<Float, 512, OUTPUTS_WORDS>::new(OUTPUTS, fingerprint).unwrap();
    let mut fresh = slot.clone();
    for _ in 0..5 {
        slot.decide(&[2.0, 8.0]).unwrap();
    }
    let before = collect_outputs(slot.clone().decide(&[5.0, 4.0]));
    assert_eq!(slot.replace(&OUTPUTS[1..]), Err(LoadError::NotABlob));
    assert!(slot.decide_checked(&[f32::NAN, 4.0]).is_err() && slot.decide(&[4.0]).is_err());
    assert_eq!(collect_outputs(slot.clone().decide(&[5.0, 4.0])), before);

    slot.replace(OUTPUTS).unwrap();
    fresh.set_outputs(&[1.0, 3.0]);
    assert_eq!(
        collect_outputs(slot.clone().decide(&[5.0, 4.0])),
        [0.75, 1.0]
    );
    for _ in 0..6 {
        let expected = collect_outputs(fresh.decide(&[4.0, 5.0]));
        assert_eq!(collect_outputs(slot.decide(&[4.0, 5.0])), expected);
    }
}

/// If `bytes` load, checks a run on `values`. Returns whether they loaded.
fn check_run<A: Arithmetic<Value: Into<f64>>>(
    bytes: &[u8],
    values: &[A::Value],
    limit_to_f64: fn([u8; 4]) -> f64,
) -> bool {
    let Ok(blob) = Blob::parse(bytes) else {
        return false;
    };
    let Ok(mut controller) = Controller::<A, 160>::load(bytes, blob.fingerprint) else {
        return false;
    };
    let shape = Shape::from_fingerprint(blob.fingerprint);
    let limits: &[[[u8; 4]; 2]] = blob.limits.as_chunks().0.as_chunks().0;
    for step in 0..3 * values.len() {
        let row = values.iter().cycle().skip(step).step_by(1 + step % 3);
        let inputs: Vec<_> = row.take(shape.inputs.into()).copied().collect();
        match controller.decide(&inputs).unwrap() {
            Decision::Action(action) => assert!(action <= shape.last_control),
            Decision::Allowed(_) => assert!(!Prologue::parse(blob.code).unwrap().is_stateful),
            Decision::Outputs(outputs) => {
                let is_within = |(output, [low, high]): &(A::Value, &[_; 2])| {
                    (limit_to_f64(*low)..=limit_to_f64(*high)).contains(&(*output).into())
                };
                assert_eq!(outputs.zip(limits).filter(is_within).count(), limits.len());
            }
        }
        if step % 4 == 0 {
            controller.set_outputs(&inputs);
            controller.set_action(step as u8);
        }
    }
    true
}

#[test]
fn mutated_stateful_blobs_are_rejected_or_stay_within_their_limits() {
    let mut loaded_count = 0;
    for original in [
        ACTION,
        ACTION_FIXED,
        OUTPUTS,
        OUTPUTS_FIXED,
        PLAIN,
        PLAIN_FIXED,
    ] {
        let end = original.len() - Blob::parse(original).unwrap().description.len() - 4;
        for index in 5..end {
            for byte in [0, 1, 5, 31, 0x40, 0x41, 0x7f, 0x80, 0x81, 0x85, 0xff] {
                let mut bytes = original[..original.len() - 4].to_vec();
                bytes[index] = byte;
                bytes.extend(compute_checksum(0, &bytes).to_le_bytes());
                let floats = [-1.0, 0.0, 5.0, f32::MAX, f32::NAN, f32::MIN];
                let integers = [i16::MIN, -1, 0, i16::MAX];
                loaded_count += usize::from(
                    check_run::<Float>(&bytes, &floats, |word| f32::from_le_bytes(word).into())
                        || check_run::<Fixed>(&bytes, &integers, |word| {
                            i32::from_le_bytes(word).into()
                        }),
                );
            }
        }
    }
    assert!(loaded_count > 5000, "{loaded_count}");
}
