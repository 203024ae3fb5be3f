//! From a short probe of a plant to the cost of its step and the size of its batches.

use serde::{Deserialize, Serialize};

use super::protocol::SignalPath;

/// The most copies of an environment in one worker. A copy's number is sent as one byte.
pub(super) const MAX_COPIES: u8 = 128;
/// The nanoseconds that a request and its reply take, beside the plant's own work.
const ROUND_TRIP_NANOS: f64 = 20_000.0;
/// The nanoseconds of a step in a full batch of JAX: a constant part, and a part for each scalar operation.
const BATCHED_STEP_NANOS: (f64, f64) = (1000.0, 0.2);

/// What a worker saw in a few hundred random steps, resets included.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ProbeResult {
    /// The scalar operations of a step, if JAX runs all copies as one batch.
    batched_operation_count: Option<f64>,
    /// Lines of Python run, a step.
    lines: f64,
    /// Functions called, a step.
    calls: f64,
    /// Measured time, a step.
    nanos: f64,
    /// Whether it draws from the global generator of `rng` or of NumPy.
    pub(super) uses_globals: bool,
    /// Whether a seed gave the same episode twice.
    pub(super) repeats: bool,
    /// Whether two copies in one process leave each other's episodes unchanged.
    pub(super) can_share: bool,
    /// The time to make and close one copy.
    seconds_per_copy: f64,
    /// The number of steps that fitted in the probe's time.
    pub(super) step_count: u16,
    /// Whether it gives an action mask, which must then be checked at every step.
    pub(super) has_masks: bool,
    /// The steps of a `TimeLimit` under other wrappers, if that bounds an episode's length.
    pub(super) inner_limit: Option<u32>,
    /// The indices of the inputs that left their declared ranges.
    pub(super) out_of_range_inputs: Vec<usize>,
    /// Hashes of the paths of the files that it changed.
    pub(super) changed_paths: Vec<u32>,
    /// The name and the path of each number that `info` held at some step.
    pub(super) signals: Vec<(String, SignalPath)>,
    /// A hash of the user's source files that were loaded by the end of the probe.
    pub(super) source_digest: u64,
}

impl ProbeResult {
    /// The default budget follows this figure, so it comes from counts, which every run repeats.
    /// The measured time is used only when the plant sleeps or works outside the interpreter.
    pub(super) fn step_nanos(&self) -> f64 {
        if let Some(count) = self.batched_operation_count {
            let (constant_nanos, operation_nanos) = BATCHED_STEP_NANOS;
            return (constant_nanos + operation_nanos * count.max(0.0))
                .round()
                .min(1e12);
        }
        let counted = 1500.0 + 80.0 * self.lines.max(0.0) + 350.0 * self.calls.max(0.0);
        let plant_nanos = if self.nanos > 3.0 * counted {
            round_coarsely(self.nanos)
        } else {
            counted
        };
        let transport_nanos = if self.can_share {
            0.0
        } else {
            ROUND_TRIP_NANOS
        };
        (plant_nanos + transport_nanos).round().min(1e12)
    }

    /// Enough copies to hide the round trip, if they can be made and closed in about a second.
    pub(super) fn copy_count(&self) -> usize {
        if !self.can_share {
            return 1;
        }
        if self.batched_operation_count.is_some() {
            return MAX_COPIES.into();
        }
        let useful_count = 50.0 * ROUND_TRIP_NANOS / self.step_nanos();
        useful_count
            .min(1.0 / self.seconds_per_copy)
            .clamp(1.0, MAX_COPIES.into()) as usize
    }
}

/// Rounds to two values a decade. The borders, at 3.4 and 8.5, lie far from the round numbers that
/// plants sleep for.
pub fn round_coarsely(nanos: f64) -> f64 {
    let decade = 10_f64.powi((nanos / 0.85).log10().floor() as i32);
    decade * if nanos < 3.4 * decade { 1.7 } else { 5.4 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_result(nanos: f64) -> ProbeResult {
        ProbeResult {
            lines: 60.0,
            calls: 10.0,
            nanos,
            can_share: true,
            ..ProbeResult::default()
        }
    }

    #[test]
    fn measured_time_is_used_only_when_far_above_the_estimate() {
        for (nanos, expected) in [
            (500.0, 9800.0),
            (29_000.0, 9800.0),
            (1.05e6, 1.7e6),
            (3.2e6, 1.7e6),
            (5.1e6, 5.4e6),
        ] {
            assert_eq!(build_result(nanos).step_nanos(), expected, "{nanos}");
        }
    }

    #[test]
    fn slow_plants_and_those_with_shared_state_get_few_copies() {
        let fast = build_result(5000.0);
        assert_eq!(fast.copy_count(), 102);
        assert_eq!(build_result(5e6).copy_count(), 1);
        assert_eq!(
            ProbeResult {
                seconds_per_copy: 0.25,
                ..fast.clone()
            }
            .copy_count(),
            4
        );
        assert_eq!(
            ProbeResult {
                can_share: false,
                ..fast.clone()
            }
            .copy_count(),
            1
        );
    }
}
