//! The results of verification.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// The outcome of [`verify`](super::verify()).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VerificationReport {
    /// The number of input rows that each artifact was given.
    pub inputs: u64,
    /// The number of results that differ from the policy's, over all checks.
    pub mismatches: u64,
    /// The number of leaves in the tree.
    pub leaves: u64,
    /// The number of leaves that some row reached. The others are unreachable, or too narrow to
    /// find.
    pub leaves_reached: u64,
    /// The number of ends of the ranges that `let` lines declare.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub limits: u64,
    /// The number of those that some step reached. A wrong value of another may go unnoticed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub limits_reached: u64,
    /// One for each build of an artifact.
    pub checks: Vec<Check>,
    /// The artifacts for which this machine lacks a tool.
    pub unchecked: Vec<SkippedCheck>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// One build of one artifact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Its file or back end, and how it was built.
    pub artifact: String,
    /// The number of rows on which it differs from the policy.
    pub mismatches: u64,
    /// The first of them.
    pub first_mismatch: Option<Mismatch>,
    /// Any other failure: it does not build or run, or it has another interface.
    pub failure: Option<String>,
    /// Whether it is in fixed point, and gives a sum that equals its threshold either branch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_rounded_ties: bool,
    /// Its resource use on a device.
    #[serde(flatten)]
    pub cost: Option<Cost>,
}

/// A row on which an artifact is wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    /// Each input's name and value; for a stateful policy, also the step's number in its run.
    pub inputs: String,
    /// The policy's decision.
    pub expected: String,
    /// The artifact's.
    pub found: String,
}

/// An artifact's resource use on a device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Code and constants, with the helpers that they call. For a blob: the blob, the loader with
    /// its checksum, and the smallest interpreter that accepts it.
    pub flash_bytes: u64,
    /// Instructions per decision, over the states from episodes if there were any.
    pub mean_instructions: f64,
    /// The maximum on any row.
    pub worst_instructions: u64,
    /// The maximum clock cycles on any row, if the emulator models them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_cycles: Option<u64>,
    /// The instructions on the longest path through the machine code, which no input can exceed.
    #[serde(default)]
    pub instruction_bound: Option<u64>,
    /// Why `instruction_bound` is `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_bound_reason: Option<String>,
}

/// An artifact that was not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedCheck {
    /// Its file or back end.
    pub artifact: String,
    /// What is missing.
    pub reason: String,
}

impl VerificationReport {
    /// Whether something was checked, and all that was checked agrees with the policy.
    pub fn passed(&self) -> bool {
        !self.checks.is_empty() && self.checks.iter().all(Check::passed)
    }
}

impl Check {
    pub(super) fn failed(artifact: String, cause: String) -> Self {
        Self {
            artifact,
            failure: Some(cause),
            ..Self::default()
        }
    }

    /// Whether it ran, and agrees with the policy.
    pub fn passed(&self) -> bool {
        self.mismatches == 0 && self.failure.is_none()
    }
}

impl Display for VerificationReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} mismatches on {} inputs, which reach {} of {} leaves",
            self.mismatches, self.inputs, self.leaves_reached, self.leaves
        )?;
        if self.limits > 0 {
            write!(
                f,
                " and {} of {} limits of `let` lines",
                self.limits_reached, self.limits
            )?;
        }
        for check in &self.checks {
            write!(f, "\n  {check}")?;
        }
        for SkippedCheck { artifact, reason } in &self.unchecked {
            write!(f, "\n  {artifact}: NOT CHECKED: {reason}")?;
        }
        Ok(())
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.artifact)?;
        match (&self.failure, &self.first_mismatch) {
            (Some(failure), _) => write!(f, "FAILED: {}", failure.replace('\n', "\n    "))?,
            (None, Some(first)) => write!(
                f,
                "DIFFERS on {} inputs; at {} it gives {} and not {}",
                self.mismatches, first.inputs, first.found, first.expected
            )?,
            (None, None) if self.has_rounded_ties => f.write_str(
                "agrees, except where a sum equals its threshold; emit it again to make those ties exact",
            )?,
            (None, None) => f.write_str("agrees")?,
        }
        (self.cost.as_ref()).map_or(Ok(()), |cost| write!(f, "; {cost}"))
    }
}

impl Display for Cost {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} bytes of flash, {:.1} instructions a decision (worst {})",
            self.flash_bytes, self.mean_instructions, self.worst_instructions
        )?;
        if let Some(cycles) = self.worst_cycles {
            write!(f, ", worst {cycles} cycles")?;
        }
        match (self.instruction_bound, &self.no_bound_reason) {
            (Some(bound), _) => write!(f, "; at most {bound} instructions on any input"),
            (None, Some(reason)) => write!(f, "; no bound: {reason}"),
            (None, None) => Ok(()),
        }
    }
}
