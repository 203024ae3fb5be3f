//! The errands, and each person's errand state. A set of errands is a bit mask in one byte, with
//! the highest priority in the lowest bit.

use super::clock::{EVERY_DAY, Hours, MON_TO_FRI, Time, WEEKEND};
use super::locations::{LocationId, LocationKind, Locations};
use super::rng::{KeyedRng, Probability};

const GROCERY: u8 = 1;
const RETAIL: u8 = 1 << 1;
const HAIRCUT: u8 = 1 << 2;
const MEAL_OUT: u8 = 1 << 3;
const BAR: u8 = 1 << 4;
pub(super) const SOCIAL_VISIT: u8 = 1 << 5;
pub(super) const LUNCH: u8 = 1 << 6;
pub(super) const OFF_DUTY: u8 = LUNCH - 1;
const PERIODIC: u8 = GROCERY | RETAIL | HAIRCUT | BAR;

pub(super) const WORKING_AGE: u8 = 19;
pub(super) const PENSION_AGE: u8 = 66;
/// The minimum age for entering a bar, staff included.
pub(super) const DRINKING_AGE: u8 = 21;

pub(super) struct Errand {
    pub(super) kind: LocationKind,
    /// The probability of choosing a random location of the kind instead of the preferred one.
    pub(super) exploration_probability: Probability,
    window: Hours,
}

pub(super) const ERRANDS: [Errand; 7] = {
    const fn create_errand(
        kind: LocationKind,
        exploration_probability: f32,
        window: Hours,
    ) -> Errand {
        Errand {
            kind,
            exploration_probability: Probability::new(exploration_probability),
            window,
        }
    }
    [
        create_errand(LocationKind::Grocery, 0.05, Hours::ALWAYS),
        create_errand(LocationKind::Retail, 0.05, Hours::ALWAYS),
        create_errand(LocationKind::HairSalon, 0.05, Hours::ALWAYS),
        create_errand(LocationKind::Restaurant, 0.5, Hours::new(0, 23, WEEKEND)),
        create_errand(LocationKind::Bar, 0.5, Hours::ALWAYS),
        create_errand(LocationKind::Home, 1.0, Hours::new(15, 19, EVERY_DAY)),
        create_errand(
            LocationKind::Restaurant,
            0.05,
            Hours::new(11, 13, MON_TO_FRI),
        ),
    ]
};

/// The set of errands that satisfy `predicate`.
#[inline]
pub(super) fn select_errands(predicate: impl Fn(&Errand) -> bool) -> u8 {
    let bits = ERRANDS.iter().enumerate();
    bits.fold(0, |set, (index, errand)| {
        set | u8::from(predicate(errand)) << index
    })
}

pub(super) fn select_in_window(time: Time) -> u8 {
    select_errands(|errand| errand.window.contains(time))
}

/// The state of one person's errands. An errand that is not pending, in progress or finished is
/// idle.
#[derive(Clone)]
pub(super) struct ErrandState {
    pub(super) preferred_locations: [LocationId; 7],
    /// The errands that are due as soon as the hour lies in their window.
    pub(super) pending: u8,
    pub(super) in_progress: u8,
    finished: u8,
    /// The errands that apply to this person.
    applicable: u8,
    /// The errands that may start away from home (for lunch, away from work).
    pub(super) startable_anywhere: u8,
    /// The day within each period on which groceries, retail, a haircut and the bar become due.
    phases: [u8; 4],
    is_retired: bool,
}

/// The update of errand states in the first hour of a day.
pub(super) struct DailyReset {
    reset_errands: u8,
    /// The day's index within each period, for non-retirees and for retirees.
    phases: [[u8; 4]; 2],
}

const PERIODS: [[u8; 4]; 2] = [[7, 7, 30, 3], [7, 7, 30, 2]];

impl DailyReset {
    pub(super) fn new(time: Time) -> Self {
        Self {
            reset_errands: if time.weekday() == 0 {
                u8::MAX
            } else {
                !SOCIAL_VISIT
            },
            phases: PERIODS
                .map(|periods| periods.map(|period| (time.day % u32::from(period)) as u8)),
        }
    }
}

impl ErrandState {
    pub(super) fn new(age: u8, locations: &Locations, rng: &mut KeyedRng) -> Self {
        let (is_adult, is_retired) = (age >= WORKING_AGE, age >= PENSION_AGE);
        let select_bits = |condition: bool, errands: u8| if condition { errands } else { 0 };
        let applicable = HAIRCUT
            | MEAL_OUT
            | select_bits(age >= 12, SOCIAL_VISIT)
            | select_bits(is_adult, GROCERY | RETAIL)
            | select_bits(age >= DRINKING_AGE, BAR)
            | select_bits(is_adult && !is_retired, LUNCH);
        Self {
            preferred_locations: ERRANDS
                .map(|errand| locations.choose_random(errand.kind, rng.split().sample_uniform())),
            pending: applicable & !PERIODIC,
            in_progress: 0,
            finished: 0,
            applicable,
            startable_anywhere: select_bits(is_adult, GROCERY | RETAIL | HAIRCUT | MEAL_OUT),
            phases: PERIODS[usize::from(is_retired)]
                .map(|period| rng.split().sample_uniform().to_index(period.into()) as u8),
            is_retired,
        }
    }

    /// Is called only for people who have a turn in the first hour of the day. Returns the pending
    /// errands.
    #[inline]
    pub(super) fn apply_daily_reset(&mut self, daily_reset: &DailyReset) -> u8 {
        let current_phases = daily_reset.phases[usize::from(self.is_retired)];
        let due_errands = [GROCERY, RETAIL, HAIRCUT, BAR]
            .into_iter()
            .enumerate()
            .fold(!PERIODIC, |set, (index, errand)| {
                set | (errand * u8::from(self.phases[index] == current_phases[index]))
            });
        self.finished &= !daily_reset.reset_errands;
        self.pending |= self.applicable & due_errands & !(self.in_progress | self.finished);
        self.pending
    }

    #[inline]
    pub(super) fn finish(&mut self, errand_set: u8) {
        self.finished |= self.in_progress & errand_set;
        self.in_progress &= !errand_set;
    }

    #[inline]
    pub(super) fn start(&mut self, errand: u8) {
        self.pending &= !errand;
        self.in_progress |= errand;
    }
}
