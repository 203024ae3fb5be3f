//! Keeps `emitted/every_function.rs` current. `evaluators.rs` compiles and runs it.

use std::path::Path;

use treeforge_equations::PlantFile;

#[test]
fn the_stored_module_is_the_emitted_one() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/emitted/every_function.rs");
    let source = PlantFile::load(path.with_extension("plant"))
        .unwrap()
        .emit_rust()
        .unwrap();
    if std::env::var_os("UPDATE_EMITTED").is_some() {
        std::fs::write(&path, &source).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).unwrap() == source;
    assert!(is_current, "run this test with UPDATE_EMITTED=1");
}
