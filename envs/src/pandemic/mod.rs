//! An agent-based model of a town with an infectious disease, controlled by one of five stages per
//! day.
//!
//! It matches the behaviour, anomalies included, of Sony AI's PandemicSimulator 1.1.0 (Kompella et
//! al. 2020, arXiv:2010.10560) in distribution: the same seed gives a different town there. It is a
//! benchmark, not health advice.
//!
//! ```
//! use treeforge_envs::pandemic::{Pandemic, Protocol};
//!
//! let summary = Pandemic::FULL.run_episode(0, Protocol::FromTheStart, |_| 4).unwrap();
//! assert!(summary.episode_return <= -12.08 + 1e-9);
//! ```

mod baselines;
mod clock;
mod contacts;
mod errands;
mod health;
mod locations;
mod movement;
mod occupancy;
mod outbreak;
mod people;
mod rng;
mod stages;

pub use baselines::{BASELINES, Baseline, OutbreakSummary, PAPER_TREE, Protocol};
pub use contacts::Traffic;
pub use locations::LocationKind;
pub use outbreak::{Counts, Outbreak};
pub use stages::{STAGES, compute_reward};

use crate::{Controls, Plant, Signal, Spec, Step};

/// The length of an episode, in days.
pub const DAYS: u32 = 120;

/// The maximum population of a town, in thousands. Person and location indices have 16 bits.
pub const MAX_THOUSANDS: usize = 25;

/// The true counts as fractions of the population, the tested counts per thousand people, the stage
/// divided by five, and the alarm. As in the original, a test can decrement the infected count for
/// a person who was never included in it.
const INPUTS: &[Signal] = &[
    Signal::new("true_critical", 0.0, 1.0),
    Signal::new("true_dead", 0.0, 1.0),
    Signal::new("true_infected", 0.0, 1.0),
    Signal::new("true_none", 0.0, 1.0),
    Signal::new("true_recovered", 0.0, 1.0),
    Signal::new("tested_critical", 0.0, 1000.0),
    Signal::new("tested_dead", 0.0, 1000.0),
    Signal::new("tested_infected", -10.0, 1000.0),
    Signal::new("tested_none", 0.0, 1000.0),
    Signal::new("tested_recovered", 0.0, 1000.0),
    Signal::new("stage", 0.0, 0.8),
    Signal::new("alarm", 0.0, 1.0),
];
const TRUE_INPUT_COUNT: usize = 5;

/// The pandemic task as a plant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pandemic {
    includes_true_counts: bool,
    population_thousands: usize,
}

impl Pandemic {
    /// `Pandemic`: 1,000 people, observed through the paper's twelve inputs.
    pub const FULL: Self = Self {
        includes_true_counts: true,
        population_thousands: 1,
    };

    /// `Pandemic-tested`: the same town, without the true counts, which a government cannot
    /// observe.
    pub const TESTED: Self = Self {
        includes_true_counts: false,
        population_thousands: 1,
    };

    /// A town with `population_thousands` times the people, locations, beds and initial cases, from
    /// 1 to [`MAX_THOUSANDS`]. Inputs, the alarm and the reward keep their scale.
    pub fn scaled(self, population_thousands: usize) -> Option<Self> {
        (1..=MAX_THOUSANDS)
            .contains(&population_thousands)
            .then_some(Self {
                population_thousands,
                ..self
            })
    }

    fn hidden_input_count(&self) -> usize {
        if self.includes_true_counts {
            0
        } else {
            TRUE_INPUT_COUNT
        }
    }
}

impl Plant for Pandemic {
    type Episode = Outbreak;

    fn spec(&self) -> Spec {
        Spec {
            name: if self.includes_true_counts {
                "Pandemic"
            } else {
                "Pandemic-tested"
            },
            inputs: &INPUTS[self.hidden_input_count()..],
            controls: Controls::Actions(&["stage0", "stage1", "stage2", "stage3", "stage4"]),
            max_steps: DAYS,
            step_nanos: 60_000.0 * self.population_thousands as f32,
        }
    }

    fn reset(&self, seed: u64) -> Outbreak {
        Outbreak::new(self.population_thousands, seed)
    }

    fn observe(&self, outbreak: &Outbreak, inputs: &mut [f32]) {
        let mut all_inputs = [0.0; INPUTS.len()];
        // Before the first step, the original's observation is all zeros.
        if outbreak.day() > 0 {
            let true_fractions = outbreak
                .true_counts()
                .to_array()
                .map(|count| count as f32 / outbreak.people() as f32);
            let tested = outbreak
                .tested()
                .to_array()
                .map(|count| count as f32 / self.population_thousands as f32);
            let stage_and_alarm = [
                outbreak.stage() as f32 / STAGES as f32,
                outbreak.alarm().into(),
            ];
            for (input, value) in all_inputs.iter_mut().zip(
                true_fractions
                    .into_iter()
                    .chain(tested)
                    .chain(stage_and_alarm),
            ) {
                *input = value;
            }
        }
        inputs.copy_from_slice(&all_inputs[self.hidden_input_count()..]);
    }

    fn step(&self, outbreak: &mut Outbreak, action: &[f32]) -> Step {
        Step {
            reward: outbreak.run_day((action[0] as usize).min(STAGES - 1)),
            ended: false,
        }
    }
}
