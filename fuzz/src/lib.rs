//! What must hold for any policy that a parser accepts.

use treeforge::emit::{Backend, Options, emit};
use treeforge::policy::{Decision, MAX_LETS, MAX_OUTPUTS, Policy, blob};
use treeforge_runtime::{self as runtime, Float};

/// The words of state that suffice for any blob.
pub const MAX_STATE_WORDS: usize = runtime::count_state_words(MAX_LETS, MAX_OUTPUTS);

/// Panics unless `policy` survives printing, simplifying and each back end unchanged.
pub fn check_invariants(policy: &Policy) {
    let text = policy.to_string();
    let reparsed: Policy = text.parse().expect("printed text parses");
    assert_eq!(reparsed.to_string(), text);

    // A back end may reject a name or a range, but must not panic.
    for backend in [Backend::Rust, Backend::C, Backend::Python, Backend::Blob] {
        for fixed in [false, true] {
            let options = Options {
                fixed,
                ..Options::new(backend)
            };
            if let (Ok(bytes), Backend::Blob) = (emit(policy, &options), backend) {
                blob::decode(&bytes).expect("an emitted blob decodes");
            }
        }
    }

    let simplified = treeforge::simplify::exact(policy);
    let bytes = treeforge::emit::emit_blob(policy).expect("every policy has a blob");
    let fingerprint = blob::compute_policy_fingerprint(policy, None);
    let mut interpreter =
        runtime::Controller::<Float, MAX_STATE_WORDS>::load(&bytes, fingerprint).expect("it loads");
    let (original, simplified) = (policy.controller(), simplified.controller());
    let (mut state, mut simplified_state) = (original.reset(), simplified.reset());
    for inputs in build_probe_rows(policy) {
        let decision = original.step(&mut state, &inputs);
        let simplified_decision = simplified.step(&mut simplified_state, &inputs);
        assert_eq!(simplified_decision, decision, "on {inputs:?}");
        let interpreted = match interpreter.decide(&inputs).expect("the count is right") {
            runtime::Decision::Action(action) => Decision::Action(action.into()),
            runtime::Decision::Allowed(actions) => Decision::Allowed(actions),
            runtime::Decision::Outputs(outputs) => Decision::Outputs(outputs.collect()),
        };
        assert_eq!(interpreted, decision, "on {inputs:?}");
    }
}

/// Rows within the declared ranges, on and beside the tree's first thresholds.
fn build_probe_rows(policy: &Policy) -> Vec<Vec<f32>> {
    let thresholds = policy.tree.conditions().take(8).map(|test| test.threshold);
    let values: Vec<f32> = (thresholds.chain([0.0, 1.0, -1e30]))
        .flat_map(|value| [value.next_down(), value, value.next_up()])
        .filter(|value| value.is_finite())
        .collect();
    let row = |number: usize| {
        let (first, stride) = (number % values.len(), number / values.len());
        (policy.interface.inputs.iter().enumerate())
            .map(|(index, input)| {
                let value = values[(first + index * stride) % values.len()];
                input.range.map_or(value, |range| range.clamp(value))
            })
            .collect()
    };
    (0..3 * values.len()).map(row).collect()
}
