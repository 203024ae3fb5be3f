//! A blob whose checksum is made valid, so that the checks behind it are reached.
#![no_main]

use treeforge_fuzz::MAX_STATE_WORDS;
use treeforge_runtime::format::{Blob, Shape, compute_checksum};
use treeforge_runtime::{Controller, Decision, Fixed, Float, Policy};

/// Decides on a row of each of `values`, with a `Policy` or a `Controller`.
macro_rules! check_decisions {
    ($subject:expr, $fingerprint:expr, $values:expr) => {
        let shape = Shape::from_fingerprint($fingerprint);
        for value in $values {
            match $subject.decide(&vec![value; shape.inputs.into()]).unwrap() {
                Decision::Action(action) => assert!(action <= shape.last_control),
                Decision::Allowed(_) => {}
                Decision::Outputs(outputs) => {
                    assert_eq!(outputs.count(), usize::from(shape.last_control) + 1);
                }
            }
        }
    };
}

/// A blob that loads must decide on any inputs, in any state.
macro_rules! decide_if_it_loads {
    ($arithmetic:ty, $bytes:expr, $fingerprint:expr, $values:expr) => {
        if let Ok(policy) = Policy::<$arithmetic>::load($bytes, $fingerprint) {
            check_decisions!(policy, $fingerprint, $values);
        }
        let loaded = Controller::<$arithmetic, MAX_STATE_WORDS>::load($bytes, $fingerprint);
        if let Ok(mut controller) = loaded {
            check_decisions!(controller, $fingerprint, $values);
            controller.set_outputs(&$values);
            controller.set_action(0);
            check_decisions!(controller, $fingerprint, $values);
        }
    };
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let framed = &bytes[..bytes.len().saturating_sub(4)];
    let bytes = &[framed, &compute_checksum(0, framed).to_le_bytes()].concat();
    let Ok(Blob { fingerprint, .. }) = Blob::parse(bytes) else {
        return;
    };
    decide_if_it_loads!(Float, bytes, fingerprint, [0.0, f32::MIN, f32::NAN]);
    decide_if_it_loads!(Fixed, bytes, fingerprint, [0, i16::MIN, i16::MAX]);
    if let Ok(policy) = treeforge::policy::blob::decode(bytes) {
        treeforge_fuzz::check_invariants(&policy.with_tree(policy.tree.clone()));
        if policy.is_fixed_point() {
            treeforge::emit::emit_blob(&policy).expect("a fixed-point blob is emitted again");
        }
    }
});
