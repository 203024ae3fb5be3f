//! The choice of a Python interpreter.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The directory that an installer of Python packages creates for this version.
const DIST_INFO: &str = concat!("treeforge-", env!("CARGO_PKG_VERSION"), ".dist-info");

/// The interpreter to use when none is named.
pub(super) fn find_default_python() -> PathBuf {
    let (in_venv, on_path) = if cfg!(windows) {
        ("Scripts/python.exe", "python")
    } else {
        ("bin/python", "python3")
    };
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    variable("TREEFORGE_PYTHON")
        .or_else(|| find_installing_python(env::current_exe().ok()?.parent()?))
        .or_else(|| Some(variable("VIRTUAL_ENV")?.join(in_venv)).filter(|path| path.exists()))
        .unwrap_or_else(|| on_path.into())
}

/// The interpreter whose environment holds the Python package, if that package installed the
/// command into `scripts_directory`.
fn find_installing_python(scripts_directory: &Path) -> Option<PathBuf> {
    let prefix = scripts_directory.parent()?;
    let has_package = |library: &Path| {
        ["site-packages", "dist-packages"]
            .iter()
            .any(|packages| library.join(packages).join(DIST_INFO).is_dir())
    };
    if cfg!(windows) {
        let candidates = [scripts_directory, prefix].map(|directory| directory.join("python.exe"));
        return (candidates.into_iter())
            .find(|path| path.exists() && has_package(&prefix.join("Lib")));
    }
    let libraries = ["lib", "lib64"]
        .into_iter()
        .flat_map(|name| fs::read_dir(prefix.join(name)).into_iter().flatten());
    // Such as `python3.12`. Conda links `python3.1` to it, in both directories.
    let name = (libraries.flatten())
        .filter(|entry| has_package(&entry.path()))
        .map(|entry| entry.file_name())
        .max()?;
    // `pip install --user` puts no interpreter beside the command.
    let sibling = scripts_directory.join(&name);
    Some(if sibling.exists() {
        sibling
    } else {
        name.into()
    })
}
