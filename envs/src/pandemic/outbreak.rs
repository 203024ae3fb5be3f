//! One episode: a town, its cases and its counts, day by day.

use alloc::vec::Vec;

use super::clock::Time;
use super::contacts::{ContactModel, Traffic};
use super::health::{Category, Durations, State, TestResult};
use super::locations::{LocationKind, Locations};
use super::movement::Town;
use super::occupancy::PersonId;
use super::people;
use super::rng::KeyedRng;
use super::stages::{Restrictions, compute_reward};

/// The five counts of people that a day reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// People who need or occupy a hospital bed.
    pub critical: i32,
    /// Dead.
    pub dead: i32,
    /// Infectious, and not critical.
    pub infected: i32,
    /// Not yet infectious; in the tested counts, never tested positive.
    pub none: i32,
    /// Recovered.
    pub recovered: i32,
}

impl Counts {
    /// The counts in the order of the inputs.
    pub fn to_array(self) -> [i32; 5] {
        [
            self.critical,
            self.dead,
            self.infected,
            self.none,
            self.recovered,
        ]
    }

    fn transfer_person(&mut self, from: Category, to: Category) {
        let counts = [
            &mut self.critical,
            &mut self.dead,
            &mut self.infected,
            &mut self.none,
            &mut self.recovered,
        ];
        *counts[from as usize] -= 1;
        *counts[to as usize] += 1;
    }
}

/// An infected person.
#[derive(Clone)]
struct Case {
    person_id: PersonId,
    spread_rate: f32,
    /// Today's RNG. It is keyed by the days since this person's infection, not by the date.
    rng: KeyedRng,
}

/// A town during an episode.
#[derive(Clone)]
pub struct Outbreak {
    town: Town,
    durations: Durations,
    /// The infectious cases come first.
    cases: Vec<Case>,
    carrier_count: usize,
    newly_infected: Vec<PersonId>,
    true_counts: Counts,
    tested: Counts,
    day: u32,
    stage: usize,
    rng: KeyedRng,
}

/// The keys of an episode's independent random streams.
#[derive(Clone, Copy)]
enum Stream {
    People,
    Durations,
    Turns,
    Contacts,
    Cases,
    Tests,
}

impl Outbreak {
    pub(super) fn new(population_thousands: usize, seed: u64) -> Self {
        let rng = KeyedRng::new(seed);
        let locations = Locations::new(population_thousands);
        let people = people::generate_people(
            1000 * population_thousands,
            &locations,
            rng.derive(Stream::People as u8),
        );
        let initial_counts = Counts {
            none: people.len() as i32,
            ..Counts::default()
        };
        let mut outbreak = Self {
            town: Town::new(locations, people),
            durations: Durations::sample(rng.derive(Stream::Durations as u8)),
            cases: Vec::new(),
            carrier_count: 0,
            newly_infected: Vec::new(),
            true_counts: initial_counts,
            tested: initial_counts,
            day: 0,
            stage: 0,
            rng,
        };
        for person_id in 0..5 * population_thousands as PersonId {
            outbreak.add_case(person_id, State::Exposed);
        }
        outbreak
    }

    /// The number of elapsed days.
    pub fn day(&self) -> u32 {
        self.day
    }

    /// The stage of the last day.
    pub fn stage(&self) -> usize {
        self.stage
    }

    /// The population.
    pub fn people(&self) -> usize {
        self.town.people.len()
    }

    /// The true counts.
    pub fn true_counts(&self) -> Counts {
        self.true_counts
    }

    /// The counts according to test results.
    pub fn tested(&self) -> Counts {
        self.tested
    }

    /// Whether the tested infected count is at least 1% of the population.
    pub fn alarm(&self) -> bool {
        100 * self.tested.infected >= self.people() as i32
    }

    /// Runs one day at `stage`, and returns its reward.
    ///
    /// # Panics
    /// If `stage` is not below [`STAGES`](super::STAGES).
    pub fn run_day(&mut self, stage: usize) -> f64 {
        self.simulate_day(stage, None)
    }

    /// [`run_day`](Self::run_day), also adding to the `traffic` of each kind of location. It is
    /// much slower.
    pub fn run_day_with_traffic(
        &mut self,
        stage: usize,
        traffic: &mut [Traffic; LocationKind::ALL.len()],
    ) -> f64 {
        self.simulate_day(stage, Some(traffic))
    }

    fn simulate_day(
        &mut self,
        stage: usize,
        mut traffic: Option<&mut [Traffic; LocationKind::ALL.len()]>,
    ) -> f64 {
        let restrictions = Restrictions::for_stage(stage);
        let contact_model = ContactModel::new(&restrictions);
        // With no cases and no admission or discharge pending, no count depends on people's
        // locations.
        let is_over = self.cases.is_empty()
            && self.town.people.iter().all(|person| {
                !person.health.is_admitted && person.health.test_result != TestResult::Critical
            });
        if is_over && traffic.is_none() {
            self.test_population();
        } else {
            let [turn_rng, contact_rng] =
                [Stream::Turns, Stream::Contacts].map(|stream| self.derive_daily_rng(stream));
            for hour in 0..24 {
                self.town.move_people(
                    Time {
                        day: self.day,
                        hour,
                    },
                    &restrictions,
                    turn_rng.derive(hour),
                );
                self.transmit_disease(&contact_model, hour, contact_rng.derive(hour));
                if let Some(traffic) = &mut traffic {
                    contact_model.accumulate_traffic(&self.town, contact_rng.derive(hour), traffic);
                }
                if hour == 0 {
                    self.advance_cases();
                    self.test_population();
                }
            }
        }
        self.day += 1;
        let previous = core::mem::replace(&mut self.stage, stage);
        compute_reward(
            1000.0 * f64::from(self.true_counts.critical) / self.people() as f64,
            stage,
            previous,
        )
    }

    fn derive_daily_rng(&self, stream: Stream) -> KeyedRng {
        self.rng.derive(stream as u8).derive(self.day)
    }

    fn transmit_disease(&mut self, contact_model: &ContactModel, hour: u8, contact_rng: KeyedRng) {
        for case in &self.cases[..self.carrier_count] {
            let on_infection = |person_id| self.newly_infected.push(person_id);
            contact_model.transmit(
                &self.town,
                case.person_id,
                case.spread_rate,
                case.rng.derive(hour),
                contact_rng,
                on_infection,
            );
        }
    }

    fn add_case(&mut self, person_id: PersonId, state: State) {
        let health = &mut self.town.people[usize::from(person_id)].health;
        if health.state != State::Susceptible {
            return;
        }
        health.state = state;
        let mut rng = self.rng.derive(Stream::Cases as u8).derive(person_id);
        let mut rates = core::iter::repeat_with(|| rng.split().normal(0.021, 0.01));
        let spread_rate = rates.find(|&rate| rate >= 0.0).unwrap_or_default();
        self.cases.push(Case {
            person_id,
            spread_rate,
            rng,
        });
    }

    fn advance_cases(&mut self) {
        // A case's keys below these are the hours of the day.
        const PROGRESSION_KEY: u8 = 24;
        const NEXT_DAY_KEY: u8 = 25;
        while let Some(person_id) = self.newly_infected.pop() {
            self.add_case(person_id, State::NewlyInfected);
        }
        self.cases.retain_mut(|case| {
            let person = &mut self.town.people[usize::from(case.person_id)];
            let previous_category = person.health.state.category();
            person.health.advance_day(
                person.age,
                &self.durations,
                case.rng.derive(PROGRESSION_KEY).sample_uniform(),
            );
            self.true_counts
                .transfer_person(previous_category, person.health.state.category());
            case.rng = case.rng.derive(NEXT_DAY_KEY);
            !matches!(person.health.state, State::Recovered | State::Dead)
        });
        self.carrier_count = 0;
        for index in 0..self.cases.len() {
            if self.town.people[usize::from(self.cases[index].person_id)]
                .health
                .state
                .is_infectious()
            {
                self.cases.swap(self.carrier_count, index);
                self.carrier_count += 1;
            }
        }
    }

    fn test_population(&mut self) {
        let rng = self.derive_daily_rng(Stream::Tests);
        for person_id in 0..self.people() as PersonId {
            let health = &self.town.people[usize::from(person_id)].health;
            let (previous, new) = (health.test_result, health.run_test(rng.derive(person_id)));
            if new != previous {
                self.town.set_test_result(person_id, new);
                if let Some((from, to)) = previous.get_count_transition(new) {
                    self.tested.transfer_person(from, to);
                }
            }
        }
    }
}
