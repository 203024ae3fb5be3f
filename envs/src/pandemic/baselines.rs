//! The government schedules of the paper's Table 7, and the two protocols under which a policy is
//! evaluated.

use super::outbreak::Outbreak;
use super::{DAYS, Pandemic};
use crate::Plant;

/// Custode and Iacca's tree with two splits, as their prose gives it, in the form of a `.policy` file.
pub const PAPER_TREE: &str = include_str!("paper.policy");

/// A schedule of stages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Baseline {
    /// Its name in the paper.
    pub name: &'static str,
    /// Its mean return in the paper.
    pub published: f64,
    /// Each phase's stage, and the last day on which it applies.
    phases: &'static [(usize, u32)],
    /// The stage after the phases.
    final_stage: usize,
}

/// The eight baselines, as the simulator's authors define them.
pub const BASELINES: [Baseline; 8] = {
    const fn create_baseline(
        name: &'static str,
        published: f64,
        phases: &'static [(usize, u32)],
        final_stage: usize,
    ) -> Baseline {
        Baseline {
            name,
            published,
            phases,
            final_stage,
        }
    }
    [
        create_baseline("stage0", -6.09, &[], 0),
        create_baseline("stage1", -6.78, &[], 1),
        create_baseline("stage2", -4.80, &[], 2),
        create_baseline("stage3", -6.80, &[], 3),
        create_baseline("stage4", -10.28, &[], 4),
        create_baseline("S0-4-0", -4.70, &[(4, 30)], 0),
        create_baseline("S0-4-0FI", -3.84, &[(4, 30), (3, 35), (2, 40), (1, 45)], 0),
        create_baseline("S0-4-0GI", -3.77, &[(4, 30), (3, 50), (2, 70), (1, 90)], 0),
    ]
};

impl Baseline {
    /// Returns a function from the day to its stage, for one episode. A phase whose last day has
    /// already passed lasts one day.
    pub fn schedule(&self) -> impl FnMut(u32) -> usize + use<> {
        let Self {
            mut phases,
            final_stage,
            ..
        } = *self;
        move |day| match phases {
            [] => final_stage,
            [(stage, last_day), remaining_phases @ ..] => {
                if day >= *last_day {
                    phases = remaining_phases;
                }
                *stage
            }
        }
    }
}

/// When a policy becomes active, and which towns are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// From day 0, in every town. The paper's trees, and the plants here, use this protocol.
    FromTheStart,
    /// Stage 0 until the alarm; a town with no alarm in 31 days is excluded. The paper's baselines
    /// use this protocol.
    AfterTheAlarm,
}

/// The result of one episode, in true counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OutbreakSummary {
    /// The return.
    pub episode_return: f64,
    /// The number of people who were ever infectious.
    pub ever_infected: i32,
    /// The maximum daily number of infected people.
    pub peak_infected: i32,
    /// The maximum daily number of critical people: the hospital's peak load.
    pub peak_critical: i32,
    /// The number of deaths.
    pub dead: i32,
}

impl Pandemic {
    /// Runs the episode for `seed`, with each day's stage from `choose_stage`. Returns `None` if
    /// `protocol` excludes that town.
    pub fn run_episode(
        &self,
        seed: u64,
        protocol: Protocol,
        mut choose_stage: impl FnMut(&Outbreak) -> usize,
    ) -> Option<OutbreakSummary> {
        const MAX_DAYS_TO_ALARM: u32 = 31;
        let mut outbreak = self.reset(seed);
        let mut is_policy_active = protocol == Protocol::FromTheStart;
        let mut summary = OutbreakSummary::default();
        while outbreak.day() < DAYS {
            is_policy_active |= outbreak.alarm();
            if !is_policy_active && outbreak.day() == MAX_DAYS_TO_ALARM {
                return None;
            }
            let stage = if is_policy_active {
                choose_stage(&outbreak)
            } else {
                0
            };
            let reward = outbreak.run_day(stage);
            let true_counts = outbreak.true_counts();
            summary = OutbreakSummary {
                episode_return: summary.episode_return + reward,
                ever_infected: outbreak.people() as i32 - true_counts.none,
                peak_infected: summary.peak_infected.max(true_counts.infected),
                peak_critical: summary.peak_critical.max(true_counts.critical),
                dead: true_counts.dead,
            };
        }
        Some(summary)
    }
}
