//! The back ends: a policy as Rust, C, Python or a blob.
//!
//! ```
//! use treeforge_policy::Policy;
//!
//! let policy: Policy = "inputs x, v  actions left, right  if v < 0 { left } else { right }".parse()?;
//! assert!(treeforge_emit::emit_rust(&policy)?.contains("pub const fn decide(inputs: &[f32; 2]) -> Action"));
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod blob;
mod c;
mod fixed;
mod guards;
mod lines;
mod names;
mod program;
mod python;
mod rust;
mod text;

use std::fmt::{self, Display, Formatter};
use std::path::Path;

pub use fixed::{FixedPolicy, NamedScale, check_precision, check_precision_at};
use program::Program;
use treeforge_policy::blob::Scales;
use treeforge_policy::{Condition, Error, Hint, Policy, Range, Result, Term, files};

/// A form that a policy can be emitted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// A module with no dependencies
    Rust,
    /// One C99 header, which is also C++
    C,
    /// One module
    Python,
    /// Bytes for the interpreter in treeforge-runtime
    Blob,
}

impl Backend {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Rust, Self::C, Self::Python, Self::Blob];

    /// Its file extension.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Rust => "rs",
            Self::C => "h",
            Self::Python => "py",
            Self::Blob => "blob",
        }
    }

    /// The back end for the extension of `path`.
    pub fn from_path(path: &Path) -> Option<Self> {
        let extension = path.extension()?;
        (Self::ALL.into_iter()).find(|backend| extension.eq_ignore_ascii_case(backend.extension()))
    }
}

impl Display for Backend {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rust => "rust",
            Self::C => "c",
            Self::Python => "python",
            Self::Blob => "blob",
        })
    }
}

/// The options of [`emit`].
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The back end.
    pub backend: Backend,
    /// The prefix of every name in a C header.
    pub name: String,
    /// Whether the policy computes on integers alone, with scales from the declared ranges.
    pub fixed: bool,
    /// With `fixed`, the scales that replace those from the ranges.
    pub scales: Vec<NamedScale>,
}

impl Options {
    /// On `f32`, under the name `policy`.
    pub fn new(backend: Backend) -> Self {
        Self {
            backend,
            name: "policy".to_owned(),
            fixed: false,
            scales: Vec::new(),
        }
    }
}

/// Returns the content of the file that `options` specify.
pub fn emit(policy: &Policy, options: &Options) -> Result<Vec<u8>> {
    let bytes = emit_allowing_imprecision(policy, options)?;
    if options.fixed {
        check_precision_at(policy, &build_scales(policy, &options.scales)?)?;
    }
    Ok(bytes)
}

/// As [`emit`], without [`check_precision`]: for a caller that measures what fixed point costs.
pub fn emit_allowing_imprecision(policy: &Policy, options: &Options) -> Result<Vec<u8>> {
    // A blob states its own arithmetic, so a fixed-point one needs no option to stay so.
    let keeps_fixed_point = policy.is_fixed_point() && options.backend == Backend::Blob;
    if !options.fixed && !options.scales.is_empty() {
        return Err(
            Error::Invalid("only fixed point has scales".into()).with_hint(Hint::UseFixedPoint)
        );
    }
    let scales =
        (options.fixed || keeps_fixed_point).then(|| build_scales(policy, &options.scales));
    let program = Program::with_scales(policy, scales.transpose()?, &|_| true)?;
    match options.backend {
        Backend::Rust => rust::generate_module(&program).map(String::into_bytes),
        Backend::C => c::generate_header(&program, &options.name).map(String::into_bytes),
        Backend::Python if options.fixed => Err(Error::Invalid(
            "fixed point is for Rust, C and blobs; Python computes on floats".into(),
        )),
        Backend::Python => Ok(python::generate_module(&program).into_bytes()),
        Backend::Blob => blob::encode(&program),
    }
}

fn build_scales(policy: &Policy, overrides: &[NamedScale]) -> Result<Scales> {
    match (policy.is_fixed_point(), overrides) {
        (_, []) => Scales::from_policy(policy),
        (false, _) => fixed::build_scales(&policy.interface, overrides),
        (true, _) => Err(Error::Invalid(
            "a fixed-point blob keeps its scales; emit the .policy file to change them".into(),
        )),
    }
}

/// The `FINGERPRINT` that an emitted source file holds, with which a firmware loads blobs.
pub fn compute_fingerprint(policy: &Policy, fixed: bool) -> Result<u64> {
    Ok(Program::new(policy, fixed || policy.is_fixed_point())?.fingerprint())
}

/// The policy that decides as `emit --fixed` makes `policy` decide.
pub fn convert_to_fixed_point(policy: &Policy) -> Result<Policy> {
    convert_with_scales(policy, &[])
}

/// As [`convert_to_fixed_point`], with these `scales` in place of those from the ranges.
pub fn convert_with_scales(policy: &Policy, scales: &[NamedScale]) -> Result<Policy> {
    let program = Program::with_scales(policy, Some(build_scales(policy, scales)?), &|_| true)?;
    treeforge_policy::blob::decode(&blob::encode(&program)?)
}

/// The fixed-point form that files of version 0.3.0 hold, in which a sum that equals its threshold
/// may take either branch. A sum of flags meets such ties all the time, so it must still keep them.
pub fn convert_with_rounded_ties(policy: &Policy) -> Result<Policy> {
    if !policy.lets.is_empty() || policy.is_stateful() {
        return convert_to_fixed_point(policy);
    }
    let is_flag = |term: &Term| {
        policy.interface.inputs[term.input].range
            == Some(Range {
                low: 0.0,
                high: 1.0,
            })
    };
    let counts_flags = |condition: &Condition| {
        condition.threshold.fract() == 0.0 && condition.terms.iter().all(is_flag)
    };
    treeforge_policy::blob::decode(&blob::encode(&Program::with_scales(
        policy,
        Some(Scales::from_policy(policy)?),
        &counts_flags,
    )?)?)
}

/// A Rust module with `pub const fn decide`.
pub fn emit_rust(policy: &Policy) -> Result<String> {
    rust::generate_module(&Program::new(policy, false)?)
}

/// A blob with the policy's own arithmetic.
pub fn emit_blob(policy: &Policy) -> Result<Vec<u8>> {
    emit(policy, &Options::new(Backend::Blob))
}

/// For a `build.rs`: compiles the file `source` to `file_name` in Cargo's `OUT_DIR`, and asks Cargo
/// to run the script again when `source` changes.
///
/// ```no_run
/// use treeforge_emit::{Backend, Options, build};
///
/// build("pump.policy", "pump.rs", &Options::new(Backend::Rust))?;
/// # Ok::<(), treeforge_policy::Error>(())
/// ```
pub fn build(source: impl AsRef<Path>, file_name: &str, options: &Options) -> Result<()> {
    let source = source.as_ref();
    println!("cargo::rerun-if-changed={}", source.display());
    let output_directory = std::env::var_os("OUT_DIR")
        .ok_or_else(|| Error::Invalid("OUT_DIR is not set: call this from a build.rs".into()))?;
    let bytes = emit(&Policy::load(source)?, options);
    let bytes = bytes.map_err(|cause| Error::content(source, cause))?;
    files::write(&Path::new(&output_directory).join(file_name), bytes)
}
