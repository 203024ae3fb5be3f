//! Compiles the one function that stable Rust cannot define: FMI 2's variadic logger.

fn main() {
    println!("cargo::rerun-if-changed=src/worker/logger.c");
    cc::Build::new()
        .file("src/worker/logger.c")
        .compile("treeforge_fmu_logger");
}
