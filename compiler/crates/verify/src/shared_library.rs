//! Builds C sources as a shared library for this machine.

use treeforge_policy::{Error, Result};

use crate::tool::{TempDirectory, ToolError, build_tool_command};

/// The library that `$CC` or `cc` builds from the `.c` files among `sources`, which pairs each name
/// with its content. The inner error says why there is no compiler.
pub fn compile_shared_library(sources: &[(&str, &[u8])]) -> Result<Result<Vec<u8>, String>> {
    const LIBRARY_FILE: &str = "library.out";
    let compile = || {
        let directory = TempDirectory::new()?;
        let mut command = build_tool_command("CC", "cc");
        command.args(["-std=c99", "-O2", "-shared", "-fPIC", "-o", LIBRARY_FILE]);
        for (name, content) in sources {
            directory.write(name, content)?;
            command.args(name.ends_with(".c").then_some(name));
        }
        directory.run(&mut command)?;
        directory.read(LIBRARY_FILE)
    };
    match compile() {
        Ok(library) => Ok(Ok(library)),
        Err(ToolError::Unavailable(cause)) => Ok(Err(cause)),
        Err(ToolError::Failed(cause)) => Err(Error::Tool(cause)),
        Err(ToolError::Error(error)) => Err(error),
    }
}
