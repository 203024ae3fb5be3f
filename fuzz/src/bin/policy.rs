//! The text of a `.policy` file.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(policy) = text.parse() {
        treeforge_fuzz::check_invariants(&policy);
    }
});
