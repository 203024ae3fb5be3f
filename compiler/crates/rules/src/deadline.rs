//! The instant at which a phase of a fit must stop.

use std::time::{Duration, Instant};

/// `None` never expires.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline(Option<Instant>);

/// A computation was stopped before it had a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Timeout;

impl Deadline {
    pub(super) const NEVER: Self = Self(None);

    pub(super) fn after(duration: Duration) -> Self {
        Self(Instant::now().checked_add(duration))
    }

    pub(super) fn has_expired(self) -> bool {
        self.0.is_some_and(|instant| Instant::now() >= instant)
    }

    pub(super) fn remaining(self) -> Duration {
        self.0.map_or(Duration::MAX, |instant| {
            instant.saturating_duration_since(Instant::now())
        })
    }

    pub(super) fn check(self) -> Result<(), Timeout> {
        if self.has_expired() {
            Err(Timeout)
        } else {
            Ok(())
        }
    }

    /// The end of the first of `part_count` equal parts of the remaining time.
    pub(super) fn divide(self, part_count: usize) -> Self {
        let now = Instant::now();
        Self(
            self.0
                .map(|instant| now + instant.saturating_duration_since(now) / part_count as u32),
        )
    }

    /// The same deadline, postponed if less than `duration` remains.
    pub(super) fn at_least(self, duration: Duration) -> Self {
        Self(self.0.map(|instant| instant.max(Instant::now() + duration)))
    }
}
