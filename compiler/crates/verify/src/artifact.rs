//! An emitted file, whose decisions are verified against a policy.

use std::path::Path;

use treeforge_emit::{Backend, Options, emit_allowing_imprecision};
use treeforge_policy::{Error, Policy, Result, blob, files};
use treeforge_runtime::format::{Blob, Shape};

use super::Target;

/// A Rust module, a C header, a Python module or a blob.
#[derive(Clone, Debug)]
pub struct Artifact {
    name: String,
    backend: Backend,
    bytes: Vec<u8>,
}

impl Artifact {
    /// The output of [`emit_allowing_imprecision`] for `policy`.
    pub fn emit(policy: &Policy, options: &Options) -> Result<Self> {
        let fixed = if options.fixed { " --fixed" } else { "" };
        Ok(Self {
            name: format!("{}{fixed}", options.backend),
            backend: options.backend,
            bytes: emit_allowing_imprecision(policy, options)?,
        })
    }

    /// One for each back end that has this arithmetic and runs on `target`, or on this machine.
    pub fn emit_all(policy: &Policy, fixed: bool, target: Option<Target>) -> Result<Vec<Self>> {
        let fixed = fixed || policy.is_fixed_point();
        let applies = |backend: &Backend| match backend {
            Backend::Rust | Backend::Blob => target.is_none_or(Target::builds_rust),
            Backend::C => true,
            Backend::Python => !fixed && target.is_none(),
        };
        let options = |backend| Options {
            fixed,
            ..Options::new(backend)
        };
        let backends = Backend::ALL.into_iter().filter(applies);
        backends
            .map(|backend| Self::emit(policy, &options(backend)))
            .collect()
    }

    /// Reads a file. Its extension determines the language; a blob may have any name, and must be
    /// intact.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = files::read(path)?;
        let (backend, bytes) = match Backend::from_path(path) {
            _ if blob::is_blob(path, &bytes) => {
                blob::decode(&bytes).map_err(|cause| Error::content(path, cause))?;
                (Backend::Blob, bytes)
            }
            Some(backend) => (backend, files::decode(&bytes).into_bytes()),
            None => {
                let cause = "is not a blob, and its name does not end in .rs, .h or .py";
                return Err(Error::content(path, cause));
            }
        };
        Ok(Self {
            name: path.display().to_string(),
            backend,
            bytes,
        })
    }

    /// Sets the `name` under which the verification report lists it.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        Self { name, ..self }
    }

    /// Its file, or else its back end.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its content.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn backend(&self) -> Backend {
        self.backend
    }

    /// The text of a source file.
    pub(super) fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap_or_default()
    }

    /// Whether it was emitted with `--fixed`.
    pub fn is_fixed(&self) -> bool {
        match self.backend {
            Backend::Rust => self.text().contains("fn quantize("),
            Backend::C => self.text().contains("_quantize("),
            Backend::Python => false,
            Backend::Blob => Blob::parse(&self.bytes)
                .is_ok_and(|blob| Shape::from_fingerprint(blob.fingerprint).arithmetic != 0),
        }
    }
}
