//! Verification that emitted code decides as its policy does.
//!
//! Each artifact is built and run, on the host or in an emulator. Its inputs are states from episodes, the
//! floats on both sides of every boundary, both zeros, infinities and NaN. A stateful policy gets
//! them in runs, with resets and calls of `set_outputs`.
//!
//! ```
//! use treeforge_emit::{Backend, Options};
//! use treeforge_policy::Policy;
//! use treeforge_verify::{Artifact, verify};
//!
//! let policy: Policy = "inputs x, v  actions left, right  if v < 0 { left } else { right }".parse()?;
//! let blob = Artifact::emit(&policy, &Options::new(Backend::Blob))?;
//! assert!(verify(&policy, &[], &[blob])?.passed());
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod answers;
mod artifact;
mod device;
mod episodes;
mod evidence;
mod fixed_loss;
mod host;
#[path = "harness/interpret.rs"]
mod interpret;
mod probes;
mod shared_library;
mod step;
mod subject;
mod tool;

use rayon::prelude::*;

pub use artifact::Artifact;
pub use device::Target;
pub use episodes::{Episodes, SAMPLE_EPISODES, collect_episode_inputs};
pub use evidence::{Check, Cost, Mismatch, SkippedCheck, VerificationReport};
pub use fixed_loss::{FixedLoss, QuantizationError, ReturnLoss};
#[doc(hidden)]
pub use shared_library::compile_shared_library;

use treeforge_policy::{Policy, Result};

use self::answers::ExpectedResults;
use self::probes::Probes;
use self::tool::ToolError;

/// Builds and runs each of `artifacts` on this machine, and compares it with `policy`.
///
/// `samples` holds consecutive rows of inputs from episodes, and may be empty. A fixed-point artifact is
/// compared with the policy's [`FixedPolicy`](treeforge_emit::FixedPolicy).
pub fn verify(
    policy: &Policy,
    samples: &[f32],
    artifacts: &[Artifact],
) -> Result<VerificationReport> {
    run_checks(policy, samples, artifacts, host::check_artifact)
}

/// As [`verify`], but in QEMU or simavr on a bare-metal `target`, and with the [`Cost`] of each artifact.
pub fn verify_on(
    target: Target,
    policy: &Policy,
    samples: &[f32],
    artifacts: &[Artifact],
) -> Result<VerificationReport> {
    let check = |artifact: &Artifact, expected: &ExpectedResults<'_>| {
        device::check_artifact(target, artifact, expected).map(|check| vec![check])
    };
    run_checks(policy, samples, artifacts, check)
}

fn run_checks(
    policy: &Policy,
    samples: &[f32],
    artifacts: &[Artifact],
    check: impl Fn(&Artifact, &ExpectedResults<'_>) -> Result<Vec<Check>, ToolError> + Sync,
) -> Result<VerificationReport> {
    policy.validate()?;
    let any_fixed = artifacts.iter().any(Artifact::is_fixed);
    let probes = Probes::new(policy, samples, any_fixed)?;
    let float = ExpectedResults::float(policy, &probes)?;
    let fixed = any_fixed.then(|| ExpectedResults::fixed(policy, &probes));
    let fixed = fixed.transpose()?;
    let outcomes: Vec<_> = (artifacts.par_iter())
        .map(|artifact| {
            let fixed = fixed.as_ref().filter(|_| artifact.is_fixed());
            check(artifact, fixed.unwrap_or(&float))
        })
        .collect();

    let mut evidence = VerificationReport {
        inputs: probes.steps().len() as u64,
        leaves: policy.tree.leaves().count() as u64,
        ..probes.measure_coverage(policy)
    };
    for (artifact, outcome) in artifacts.iter().zip(outcomes) {
        let name = artifact.name().to_owned();
        match outcome {
            Ok(checks) => evidence.checks.extend(checks),
            Err(ToolError::Failed(cause)) => evidence.checks.push(Check::failed(name, cause)),
            Err(ToolError::Unavailable(reason)) => evidence.unchecked.push(SkippedCheck {
                artifact: name,
                reason,
            }),
            Err(ToolError::Error(error)) => return Err(error),
        }
    }
    evidence.mismatches = evidence.checks.iter().map(|check| check.mismatches).sum();
    Ok(evidence)
}
