//! One person's disease progression and test results.

use super::rng::{KeyedRng, Probability, UniformSample};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Susceptible,
    /// Was infected today, and becomes exposed at the next daily update.
    NewlyInfected,
    Exposed,
    PreAsymptomatic,
    PreSymptomatic,
    Asymptomatic,
    Symptomatic,
    NeedsHospital,
    Hospitalised,
    Recovered,
    Dead,
}

/// The categories in which people are counted, in the order of the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Category {
    Critical,
    Dead,
    Infected,
    None,
    Recovered,
}

impl State {
    #[inline]
    pub(super) fn category(self) -> Category {
        match self {
            Self::Susceptible | Self::NewlyInfected | Self::Exposed => Category::None,
            Self::PreAsymptomatic
            | Self::PreSymptomatic
            | Self::Asymptomatic
            | Self::Symptomatic => Category::Infected,
            Self::NeedsHospital | Self::Hospitalised => Category::Critical,
            Self::Recovered => Category::Recovered,
            Self::Dead => Category::Dead,
        }
    }

    #[inline]
    pub(super) fn is_infectious(self) -> bool {
        matches!(self.category(), Category::Infected | Category::Critical)
    }
}

/// The last test's result. An untested person counts as negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TestResult {
    Negative,
    Positive,
    Critical,
    Dead,
}

#[derive(Clone, Copy)]
pub(super) struct Health {
    pub(super) state: State,
    pub(super) test_result: TestResult,
    pub(super) is_admitted: bool,
    is_high_risk: bool,
}

/// The mean days in each phase, which a whole town shares.
#[derive(Clone)]
pub(super) struct Durations {
    latent: f32,
    asymptomatic: f32,
    symptomatic: f32,
    hospital_recovery: f32,
    hospital_death: f32,
}

impl Durations {
    pub(super) fn sample(mut rng: KeyedRng) -> Self {
        Self {
            latent: rng.split().triangular([1.9, 2.9, 3.9]),
            asymptomatic: rng.split().triangular([3.0, 4.0, 5.0]),
            symptomatic: rng.split().triangular([3.0, 4.0, 5.0]),
            hospital_recovery: rng.split().triangular([9.4, 10.7, 12.8]),
            hospital_death: rng.split().triangular([5.2, 8.1, 10.1]),
        }
    }
}

/// For `age`: the fraction of symptomatic cases that need the hospital at low and at high risk, and
/// the fraction of those that die outside it and inside it.
fn get_severity(age: u8) -> ([f32; 2], f32, f32) {
    match age {
        0..=4 => ([0.000_279, 0.002_791], 0.2390, 0.0390),
        5..=17 => ([0.000_215, 0.002_146], 0.3208, 0.1208),
        18..=49 => ([0.013_215, 0.132_154], 0.2304, 0.0304),
        50..=64 => ([0.028_563, 0.285_634], 0.3049, 0.1049),
        65.. => ([0.033_873, 0.338_733], 0.4269, 0.2269),
    }
}

impl Health {
    pub(super) fn new(is_high_risk: bool) -> Self {
        Self {
            state: State::Susceptible,
            test_result: TestResult::Negative,
            is_admitted: false,
            is_high_risk,
        }
    }

    /// Applies the day's state transition, if any.
    pub(super) fn advance_day(&mut self, age: u8, durations: &Durations, sample: UniformSample) {
        use State::*;
        const ONSET_TO_HOSPITAL: f32 = 0.1695;
        let (hospital_fractions, untreated_fatality, hospital_fatality) = get_severity(age);
        let no_transition = (self.state, 0.0);
        let [(first, first_probability), (second, second_probability)] = match self.state {
            NewlyInfected => [(Exposed, 1.0), no_transition],
            Exposed => [
                (PreSymptomatic, 0.57 / durations.latent),
                (PreAsymptomatic, 0.43 / durations.latent),
            ],
            PreAsymptomatic => [(Asymptomatic, 1.0 / 2.3), no_transition],
            PreSymptomatic => [(Symptomatic, 1.0 / 2.3), no_transition],
            Asymptomatic => [(Recovered, 1.0 / durations.asymptomatic), no_transition],
            Symptomatic => {
                let (rate, hospital_fraction) = (
                    1.0 / durations.symptomatic,
                    hospital_fractions[usize::from(self.is_high_risk)],
                );
                let critical_fraction = rate * hospital_fraction
                    / (ONSET_TO_HOSPITAL + (rate - ONSET_TO_HOSPITAL) * hospital_fraction);
                [
                    (NeedsHospital, ONSET_TO_HOSPITAL * critical_fraction),
                    (Recovered, (1.0 - critical_fraction) * rate),
                ]
            }
            NeedsHospital if self.is_admitted => [(Hospitalised, 1.0), no_transition],
            NeedsHospital => [
                (Dead, 0.3 * untreated_fatality),
                (Recovered, 0.021_428_6 * (1.0 - untreated_fatality)),
            ],
            Hospitalised => [
                (Dead, hospital_fatality / durations.hospital_death),
                (
                    Recovered,
                    (1.0 - hospital_fatality) / durations.hospital_recovery,
                ),
            ],
            Susceptible | Recovered | Dead => [no_transition; 2],
        };
        if sample.uniform() < first_probability {
            self.state = first;
        } else if sample.uniform() < first_probability + second_probability {
            self.state = second;
        }
    }

    /// Returns today's test result, which is the previous one unless a test is performed.
    #[inline]
    pub(super) fn run_test(&self, rng: KeyedRng) -> TestResult {
        let [selection_sample, error_sample] = rng.sample_pair();
        let test_probability = match self.state {
            State::Dead => return TestResult::Dead,
            State::NeedsHospital | State::Hospitalised => Probability::new(1.0),
            _ if self.is_admitted => Probability::new(1.0),
            State::Symptomatic => Probability::new(0.3),
            _ if self.test_result == TestResult::Negative => Probability::new(0.02),
            _ => Probability::new(0.033),
        };
        if !selection_sample.is_below(test_probability) {
            return self.test_result;
        }
        match self.state.category() {
            Category::Critical | Category::Infected
                if error_sample.is_below(Probability::new(0.01)) =>
            {
                TestResult::Negative
            }
            Category::Critical => TestResult::Critical,
            Category::Infected => TestResult::Positive,
            _ if error_sample.is_below(Probability::new(0.001)) => TestResult::Positive,
            _ => TestResult::Negative,
        }
    }
}

impl TestResult {
    /// The categories of the tested counts between which a change to `new` moves one person.
    pub(super) fn get_count_transition(self, new: Self) -> Option<(Category, Category)> {
        let category = |test_result, if_negative| match test_result {
            Self::Negative => if_negative,
            Self::Positive => Category::Infected,
            Self::Critical => Category::Critical,
            Self::Dead => Category::Dead,
        };
        let is_counted = self != new && (self, new) != (Self::Critical, Self::Positive);
        is_counted.then(|| {
            (
                category(self, Category::None),
                category(new, Category::Recovered),
            )
        })
    }
}
