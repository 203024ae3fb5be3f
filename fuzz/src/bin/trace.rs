//! A CSV or XES log.
#![no_main]

use std::io::Write;

use treeforge::trace::Trace;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(trace) = Trace::load(file.path()) else {
        return;
    };
    assert_eq!(trace.runs().len(), trace.step_count());
    let mut names = std::collections::HashSet::new();
    for column in trace.columns() {
        assert!(column.name().is_empty() || names.insert(column.name()));
    }
    names.clear();
    assert!(trace.actions().iter().all(|action| names.insert(action)));
    for values in trace.columns().iter().filter_map(|column| column.values()) {
        assert_eq!(values.len(), trace.step_count());
        assert!(values.iter().all(|value| value.is_finite()));
    }
});
