//! The turns in which people move.
//!
//! Most turns change nothing: the person is at home or at work, with no errand available. Each
//! person therefore has a bit mask of *triggers*, and each hour has a mask of the triggers that
//! apply to each work schedule. Turns in which the two masks share no bit are skipped without a
//! branch.

use alloc::vec::Vec;

use super::clock::Time;
use super::errands::{self, DailyReset, ERRANDS, LUNCH, OFF_DUTY, SOCIAL_VISIT};
use super::health::{Category, TestResult};
use super::locations::{BED_COUNT, LocationId, LocationKind, Locations};
use super::occupancy::{Occupancy, PersonId, Placement, Role};
use super::people::{Person, WORK_SCHEDULES};
use super::rng::{KeyedRng, Probability, UniformSample};
use super::stages::{COMPLIANCE, Restrictions};

// The lowest byte of the triggers holds the pending errands, and the next those in progress.
const IN_PROGRESS_SHIFT: u32 = 8;
const AWAY_FROM_HOME: u32 = 1 << 16;
const AWAY_FROM_WORK: u32 = 1 << 17;
const SICK_AND_AWAY: u32 = 1 << 18;
const ADMISSION_OR_DISCHARGE: u32 = 1 << 19;
const ALIVE: u32 = 1 << 20;
const NONCOMPLIANT: u32 = 1 << 21;
const SCHEDULE_SHIFT: u32 = 27;

/// The people and their locations.
#[derive(Clone)]
pub(super) struct Town {
    pub(super) locations: Locations,
    pub(super) people: Vec<Person>,
    pub(super) occupancy: Occupancy,
    triggers: Vec<u32>,
    /// The remaining visitor capacity of all locations of each kind.
    free_capacity: [u32; LocationKind::ALL.len()],
    /// The errands whose locations are all full.
    full_errands: u8,
}

/// The conditions that all people share during one hour.
struct HourContext {
    rng: KeyedRng,
    is_open: [bool; LocationKind::ALL.len()],
    /// The errands that are in their window.
    in_window: u8,
    /// The errands whose locations are open.
    reachable: u8,
    /// The errands that are in their window, but banned.
    banned: u8,
    isolates_sick: bool,
    /// For each work schedule: its set of errands, whether its people go to work, and the triggers
    /// that apply.
    errand_sets: [u8; 32],
    can_work: [bool; 32],
    triggers: [u32; 32],
}

impl HourContext {
    fn new(time: Time, restrictions: &Restrictions, rng: KeyedRng) -> Self {
        let mut is_open = LocationKind::ALL.map(|kind| kind.config().hours.contains(time));
        for &kind in restrictions.closed_kinds {
            is_open[kind as usize] = false;
        }
        let in_window = errands::select_in_window(time);
        let mut hour = Self {
            rng,
            is_open,
            in_window,
            reachable: errands::select_errands(|errand| is_open[errand.kind as usize]),
            banned: in_window & (SOCIAL_VISIT * u8::from(restrictions.bans_visits)),
            isolates_sick: restrictions.isolates_sick,
            errand_sets: [0; _],
            can_work: [false; _],
            triggers: [0; _],
        };
        let common_triggers = ADMISSION_OR_DISCHARGE
            | NONCOMPLIANT
            | select_bits(restrictions.isolates_sick, SICK_AND_AWAY);
        for (index, schedule) in WORK_SCHEDULES.iter().enumerate() {
            let is_on_duty = schedule.hours.contains(time);
            let errand_set = if is_on_duty { LUNCH } else { OFF_DUTY };
            let can_work = is_on_duty && schedule.may_enter && is_open[schedule.kind as usize];
            // A full restaurant still serves its own staff.
            let ignores_capacity =
                can_work && schedule.kind == LocationKind::Restaurant && in_window & LUNCH != 0;
            hour.errand_sets[index] = errand_set;
            hour.can_work[index] = can_work;
            hour.triggers[index] = common_triggers
                | select_bits(ignores_capacity, ALIVE)
                | select_bits(
                    can_work || !is_on_duty,
                    u32::from(errand_set & in_window & hour.reachable & !hour.banned),
                )
                | u32::from(errand_set) << IN_PROGRESS_SHIFT
                | if can_work {
                    AWAY_FROM_WORK
                } else {
                    AWAY_FROM_HOME
                };
        }
        hour
    }

    #[inline]
    fn filter_triggers(&self, triggers: u32) -> u32 {
        triggers & self.triggers[(triggers >> SCHEDULE_SHIFT) as usize]
    }
}

/// Whether a ban on visits is ignored in the turn that `sample` assigned to one of `person_count`
/// people.
#[inline]
fn is_noncompliant(sample: UniformSample, person_count: usize) -> bool {
    sample
        .remainder_after_index(person_count)
        .is_below(Probability::new(1.0 - COMPLIANCE))
}

#[inline]
fn select_bits(condition: bool, bits: u32) -> u32 {
    u32::from(condition) * bits
}

impl Town {
    pub(super) fn new(locations: Locations, people: Vec<Person>) -> Self {
        let occupancy = Occupancy::new(locations.count(), people.iter().map(|person| person.home));
        let compute_initial_triggers = |person: &Person| compute_triggers(person, person.home);
        Self {
            triggers: people.iter().map(compute_initial_triggers).collect(),
            free_capacity: LocationKind::ALL.map(|kind| {
                locations.get_range(kind).len() as u32 * u32::from(kind.config().visitor_capacity)
            }),
            full_errands: 0,
            locations,
            people,
            occupancy,
        }
    }

    /// Stores a person's new `test_result`, and updates their triggers.
    pub(super) fn set_test_result(&mut self, person_id: PersonId, test_result: TestResult) {
        let person = &mut self.people[usize::from(person_id)];
        person.health.test_result = test_result;
        self.triggers[usize::from(person_id)] =
            compute_triggers(person, self.occupancy.get_placement(person_id).location());
    }

    /// Runs as many turns as there are people, sampled with replacement.
    pub(super) fn move_people(&mut self, time: Time, restrictions: &Restrictions, rng: KeyedRng) {
        let hour = HourContext::new(time, restrictions, rng.derive(0_u8));
        let person_count = self.people.len();
        if time.hour == 0 {
            let daily_reset = DailyReset::new(time);
            self.take_turns(&hour, rng, |person, _| {
                person.errand_state.apply_daily_reset(&daily_reset).into()
            });
        } else if hour.banned != 0 {
            self.take_turns(&hour, rng, |_, sample| {
                select_bits(is_noncompliant(sample, person_count), NONCOMPLIANT)
            });
        } else {
            self.take_turns(&hour, rng, |_, _| 0);
        }
    }

    /// `on_turn_start` is called at the start of every turn, and returns the triggers to add.
    #[inline]
    fn take_turns(
        &mut self,
        hour: &HourContext,
        rng: KeyedRng,
        on_turn_start: impl Fn(&mut Person, UniformSample) -> u32,
    ) {
        let person_count = self.people.len();
        let mut samples = [[UniformSample::default(); 2]; 32];
        for first in (0..person_count / 2).step_by(samples.len()) {
            let (people, triggers) = (&mut self.people[..], &mut self.triggers[..person_count]);
            // Only a person's own turn can set their triggers, so the filter may run ahead of the
            // turns.
            let mut active_turns = 0_u64;
            for (pair, key) in samples.iter_mut().zip(first..person_count / 2).rev() {
                *pair = rng.derive(1 + key as u64).sample_pair();
                for sample in pair.iter().copied().rev() {
                    let index = sample.to_index(person_count);
                    let added = on_turn_start(&mut people[index], sample);
                    if added != 0 && triggers[index] != 0 {
                        triggers[index] |= added;
                    }
                    active_turns =
                        2 * active_turns + u64::from(hour.filter_triggers(triggers[index]) != 0);
                }
            }
            while active_turns != 0 {
                let sample = samples.as_flattened()[active_turns.trailing_zeros() as usize];
                active_turns &= active_turns - 1;
                if hour.filter_triggers(self.triggers[sample.to_index(person_count)])
                    & !u32::from(self.full_errands)
                    != 0
                {
                    self.take_turn(sample, hour);
                }
            }
        }
    }

    #[inline]
    fn take_turn(&mut self, sample: UniformSample, hour: &HourContext) {
        let person_count = self.people.len();
        let index = sample.to_index(person_count);
        let from = self.occupancy.get_placement(index as PersonId);
        let mut turn = Turn {
            person: &mut self.people[index],
            locations: &self.locations,
            occupancy: &self.occupancy,
            hour,
            rng: hour.rng.derive(sample),
            from,
        };
        let excluded_errands = hour.banned * u8::from(!is_noncompliant(sample, person_count));
        let to = turn.choose_destination(!excluded_errands);
        self.triggers[index] = compute_triggers(turn.person, to.location());
        self.occupancy.move_person(index as PersonId, to);
        if from.has_role(Role::Visitor) | to.has_role(Role::Visitor) {
            self.free_capacity[self.locations.get_kind(from.location()) as usize] +=
                u32::from(from.has_role(Role::Visitor));
            self.free_capacity[self.locations.get_kind(to.location()) as usize] -=
                u32::from(to.has_role(Role::Visitor));
            self.full_errands =
                errands::select_errands(|errand| self.free_capacity[errand.kind as usize] == 0);
        }
    }
}

#[inline]
fn compute_triggers(person: &Person, location: LocationId) -> u32 {
    let Person {
        errand_state,
        health,
        ..
    } = person;
    let is_critical = health.test_result == TestResult::Critical;
    let is_away = location != person.home;
    let triggers = u32::from(errand_state.pending)
        | u32::from(errand_state.in_progress) << IN_PROGRESS_SHIFT
        | select_bits(is_away, AWAY_FROM_HOME)
        | select_bits(location != person.work, AWAY_FROM_WORK)
        | select_bits(
            is_away & (health.test_result != TestResult::Negative),
            SICK_AND_AWAY,
        )
        | select_bits(is_critical != health.is_admitted, ADMISSION_OR_DISCHARGE)
        | ALIVE
        | u32::from(person.schedule_index) << SCHEDULE_SHIFT;
    select_bits(health.test_result != TestResult::Dead, triggers)
}

/// One living person's turn.
struct Turn<'a> {
    person: &'a mut Person,
    locations: &'a Locations,
    occupancy: &'a Occupancy,
    hour: &'a HourContext,
    rng: KeyedRng,
    /// The placement that `occupancy` records until the turn ends.
    from: Placement,
}

impl Turn<'_> {
    #[inline]
    fn choose_destination(&mut self, candidate_errands: u8) -> Placement {
        let health = self.person.health;
        if (health.test_result != TestResult::Negative) | health.is_admitted
            && let Some(placement) = self.apply_test_result()
        {
            return placement;
        }
        let is_visit_over = self.from.has_role(Role::Visitor) & self.is_open(self.from.location());
        let current = if is_visit_over {
            self.home()
        } else {
            self.from
        };

        let schedule_index = usize::from(self.person.schedule_index) % self.hour.errand_sets.len();
        let errand_set = self.hour.errand_sets[schedule_index];
        self.person.errand_state.finish(errand_set);
        if let Some(placement) = self.try_start_errand(errand_set & candidate_errands, current) {
            return placement;
        }
        if health.state.category() == Category::Critical && self.hour.can_work[schedule_index] {
            return self.try_enter(self.person.work, current).unwrap_or(current);
        }
        let fallback = if errand_set == OFF_DUTY {
            self.home()
        } else {
            current
        };
        let is_free_to_work =
            self.hour.can_work[schedule_index] & (current.location() != self.person.work);
        if is_free_to_work {
            Placement::new(self.person.work, Role::Member)
        } else {
            fallback
        }
    }

    /// The placement that the test result forces, if it ends the turn.
    #[inline]
    fn apply_test_result(&mut self) -> Option<Placement> {
        let [compliance_sample, hospital_sample] = self.rng.sample_pair();
        let is_in_hospital =
            self.locations.get_kind(self.from.location()) == LocationKind::Hospital;
        let health = self.person.health;
        match (
            health.test_result == TestResult::Critical,
            health.is_admitted,
        ) {
            (true, true) => return Some(self.from),
            (true, false) => {
                let hospital = if is_in_hospital {
                    self.from.location()
                } else {
                    self.locations
                        .choose_random(LocationKind::Hospital, hospital_sample)
                };
                if let Some(placement) = self.try_enter(hospital, self.from) {
                    self.person.health.is_admitted = true;
                    return Some(placement);
                }
            }
            (false, true) => {
                self.person.health.is_admitted = false;
                return Some(self.home());
            }
            (false, false) => {}
        }
        let is_sent_home = self.hour.isolates_sick
            & (self.from != self.home())
            & compliance_sample.is_below(Probability::new(COMPLIANCE));
        is_sent_home.then(|| self.home())
    }

    #[inline]
    fn try_start_errand(&mut self, errand_set: u8, current: Placement) -> Option<Placement> {
        let Person {
            errand_state,
            home,
            work,
            ..
        } = &*self.person;
        let startable = errand_state.startable_anywhere
            | (u8::from(current.location() == *home) * OFF_DUTY)
            | (u8::from(current.location() == *work) * LUNCH);
        // A person who is still inside a closed location can choose it.
        let reachable = if self.is_open(current.location()) {
            self.hour.reachable
        } else {
            u8::MAX
        };
        let mut due =
            errand_state.pending & errand_set & self.hour.in_window & startable & reachable;
        while due != 0 {
            let index = due.trailing_zeros() as usize;
            let errand = &ERRANDS[index];
            let [attempt_sample, exploration_sample] = self.rng.derive(index as u8).sample_pair();
            // The low bits of a sample are nearly independent of `is_below`.
            let random_location = self
                .locations
                .choose_random(errand.kind, attempt_sample.remainder_after_index(1 << 16));
            let preferred_location = self.person.errand_state.preferred_locations[index];
            let target = if exploration_sample.is_below(errand.exploration_probability) {
                random_location
            } else {
                preferred_location
            };
            if let Some(placement) = self
                .try_enter(target, current)
                .filter(|_| attempt_sample.is_below(Probability::new(0.9)))
            {
                self.person.errand_state.start(1 << index);
                return Some(placement);
            }
            due &= due - 1;
        }
        None
    }

    /// The person's placement on entering `location` from `current`, or `None` if entry is denied.
    #[inline]
    fn try_enter(&self, location: LocationId, current: Placement) -> Option<Placement> {
        if location == current.location() {
            return Some(current);
        }
        let kind = self.locations.get_kind(location);
        let (role, capacity) = if kind == LocationKind::Hospital
            && self.person.health.state.category() == Category::Critical
        {
            (Role::Patient, BED_COUNT)
        } else if location == self.person.home || location == self.person.work {
            (Role::Member, u16::MAX)
        } else {
            (Role::Visitor, kind.config().visitor_capacity)
        };
        let placement = Placement::new(location, role);
        let other_count = self.occupancy.count(placement) - u16::from(placement == self.from);
        (self.hour.is_open[kind as usize] & (other_count < capacity)).then_some(placement)
    }

    #[inline]
    fn home(&self) -> Placement {
        Placement::new(self.person.home, Role::Member)
    }

    #[inline]
    fn is_open(&self, location: LocationId) -> bool {
        self.hour.is_open[self.locations.get_kind(location) as usize]
    }
}
