//! Gives the linker the board's memory. With `all-plants`, it also compiles `.policy` files.

use std::env;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    // Here and not in .cargo/config.toml, where a RUSTFLAGS variable would replace them.
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let directory = env::var("CARGO_MANIFEST_DIR")?;
    println!("cargo::rerun-if-changed=memory");
    println!("cargo::rustc-link-search={directory}/memory/{arch}");
    if arch == "riscv32" {
        println!("cargo::rustc-link-arg=-Tmemory.x");
    }
    println!("cargo::rustc-link-arg=-Tlink.x");

    #[cfg(feature = "all-plants")]
    compile_policies()?;
    Ok(())
}

#[cfg(feature = "all-plants")]
fn compile_policies() -> Result<(), Box<dyn Error>> {
    use std::path::PathBuf;

    use treeforge::emit::{Backend, Options, build};

    println!("cargo::rerun-if-changed=plants");
    let mut sources = vec![PathBuf::from("../compiler/examples/motor/motor.policy")];
    for entry in std::fs::read_dir("plants")? {
        sources.push(entry?.path());
    }
    for source in sources {
        let name = source.file_stem().unwrap_or_default().display();
        for backend in [Backend::Rust, Backend::Blob] {
            let file_name = format!("{name}.{}", backend.extension());
            build(&source, &file_name, &Options::new(backend))?;
        }
    }
    Ok(())
}
