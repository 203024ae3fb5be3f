//! The five stages of restriction, and the daily reward.

use super::locations::LocationKind;

/// The number of stages.
pub const STAGES: usize = 5;

/// The probability that a person complies with a restriction.
pub(super) const COMPLIANCE: f32 = 0.99;

pub(super) struct Restrictions {
    pub(super) isolates_sick: bool,
    /// The factor by which hygiene and masks scale a spread rate.
    pub(super) spread_multiplier: f32,
    pub(super) distancing: f32,
    pub(super) bans_visits: bool,
    pub(super) closed_kinds: &'static [LocationKind],
}

impl Restrictions {
    pub(super) fn for_stage(stage: usize) -> Self {
        use LocationKind::{Bar, HairSalon, Office, Restaurant, Retail, School};
        const CLOSURE_ORDER: &[LocationKind] =
            &[School, HairSalon, Restaurant, Bar, Office, Retail];
        Self {
            isolates_sick: stage >= 1,
            spread_multiplier: 1.0 - COMPLIANCE * (1.0 - [1.0, 0.8, 0.48, 0.48, 0.48][stage]),
            distancing: [0.0, 0.0, 0.3, 0.5, 0.7][stage],
            bans_visits: stage >= 3,
            closed_kinds: &CLOSURE_ORDER[..[0, 0, 2, 4, 6][stage]],
        }
    }
}

/// The reward of a day at `stage` after one at `previous_stage`. `critical_per_thousand` is the
/// true critical count per thousand people.
pub fn compute_reward(critical_per_thousand: f64, stage: usize, previous_stage: usize) -> f64 {
    let excess = |capacity: f64| ((critical_per_thousand - capacity) / capacity).max(0.0);
    let strictness = stage as f64 / (STAGES - 1) as f64;
    -0.4 * excess(10.0)
        - excess(30.0)
        - 0.1 * strictness * libm::sqrt(strictness)
        - 0.02 * stage.abs_diff(previous_stage) as f64
}
