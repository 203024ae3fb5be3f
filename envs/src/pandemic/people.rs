//! The people of a town: their ages, homes and jobs.

use alloc::vec::Vec;

use super::clock::{Hours, MON_TO_FRI, MON_TO_SAT, TUE_TO_SUN};
use super::errands::{DRINKING_AGE, ErrandState, PENSION_AGE, WORKING_AGE};
use super::health::Health;
use super::locations::{LocationId, LocationKind, Locations};
use super::rng::{KeyedRng, Probability};

#[derive(Clone)]
pub(super) struct Person {
    pub(super) home: LocationId,
    /// The workplace or school. A retiree's is the home.
    pub(super) work: LocationId,
    /// An index into [`WORK_SCHEDULES`].
    pub(super) schedule_index: u8,
    pub(super) age: u8,
    pub(super) errand_state: ErrandState,
    pub(super) health: Health,
}

/// The working hours and kind of workplace of one group of people.
#[derive(Clone, Copy)]
pub(super) struct WorkSchedule {
    pub(super) hours: Hours,
    pub(super) kind: LocationKind,
    /// False for the staff of a bar who are too young to enter it.
    pub(super) may_enter: bool,
}

// The first schedules are those of each kind's staff. That of `Home` represents retirees.
const PUPILS: usize = LocationKind::ALL.len();
const YOUNG_BAR_STAFF: usize = PUPILS + 1;
/// Nights and six day shifts, each on two sets of weekdays.
const FIRST_SHIFT: usize = YOUNG_BAR_STAFF + 1;

pub(super) static WORK_SCHEDULES: [WorkSchedule; FIRST_SHIFT + 14] = {
    let mut schedules = [WorkSchedule {
        hours: Hours::NEVER,
        kind: LocationKind::Hospital,
        may_enter: true,
    }; _];
    let mut index = 1;
    while index < LocationKind::ALL.len() {
        schedules[index].kind = LocationKind::ALL[index];
        schedules[index].hours = LocationKind::ALL[index].config().hours;
        index += 1;
    }
    schedules[PUPILS] = WorkSchedule {
        hours: Hours::new(9, 14, MON_TO_FRI),
        ..schedules[LocationKind::School as usize]
    };
    schedules[YOUNG_BAR_STAFF] = WorkSchedule {
        may_enter: false,
        ..schedules[LocationKind::Bar as usize]
    };
    let mut shift = 0;
    while shift < 14 {
        let days = [MON_TO_SAT, TUE_TO_SUN][shift % 2];
        schedules[FIRST_SHIFT + shift].hours = match shift as u8 / 2 {
            0 => Hours::new(22, 23, days).with_hours(0, 6),
            day_shift => Hours::new(6 + day_shift, 14 + day_shift, days),
        };
        shift += 1;
    }
    schedules
};

/// Generates `count` people, oldest group first, so that the list starts with the care homes'
/// residents.
pub(super) fn generate_people(
    count: usize,
    locations: &Locations,
    mut rng: KeyedRng,
) -> Vec<Person> {
    let mut ages = sample_ages(count, &mut rng);
    // A stable sort keeps each group in random order.
    ages.sort_by_key(|&age| (age < PENSION_AGE, age < WORKING_AGE));
    let homes = assign_homes(&ages, locations, &mut rng);
    let person = |(age, home)| {
        let (work, schedule_index) = assign_work(age, home, locations, &mut rng);
        let is_high_risk = rng
            .split()
            .sample_uniform()
            .is_below(Probability::new(f32::from(age) / 101.0));
        Person {
            home,
            work,
            schedule_index: schedule_index as u8,
            age,
            errand_state: ErrandState::new(age, locations, &mut rng),
            health: Health::new(is_high_risk),
        }
    };
    ages.into_iter().zip(homes).map(person).collect()
}

fn sample_ages(count: usize, rng: &mut KeyedRng) -> Vec<u8> {
    let mut total_weight = 0.0;
    let cumulative: [f32; 99] = core::array::from_fn(|index| {
        let years_over_59 = (index + 1).saturating_sub(59) as f32;
        total_weight += (1.0 - 0.95 * years_over_59 / 40.0) * rng.split().normal(1.0, 0.05);
        total_weight
    });
    let find_age = |weight: f32| 1 + cumulative[..98].partition_point(|&sum| sum <= weight) as u8;
    (0..count)
        .map(|_| find_age(total_weight * rng.split().sample_uniform().uniform()))
        .collect()
}

/// A home for each of `ages`, which lists retirees, then workers, then minors.
fn assign_homes(ages: &[u8], locations: &Locations, rng: &mut KeyedRng) -> Vec<LocationId> {
    let first_worker = ages.partition_point(|&age| age >= PENSION_AGE);
    let first_minor = ages.partition_point(|&age| age >= WORKING_AGE);
    let care_resident_count = (first_worker * 65).div_ceil(1000);
    let mut homes = alloc::vec![0; ages.len()];
    let mut empty_homes = locations.get_range(LocationKind::Home);
    let mut assign_group_homes =
        |mut people: &mut [LocationId], max_group_size: usize| -> Vec<LocationId> {
            let mut assigned_homes = Vec::new();
            while !people.is_empty() {
                let size =
                    (1 + rng.split().sample_uniform().to_index(max_group_size)).min(people.len());
                let (group, rest) = people.split_at_mut(size);
                // About 125 of every 300 homes are assigned here, so `empty_homes` is never exhausted.
                let home = empty_homes.next().unwrap_or_default();
                group.fill(home);
                assigned_homes.push(home);
                people = rest;
            }
            assigned_homes
        };
    assign_group_homes(&mut homes[..care_resident_count], 2);
    let family_homes = assign_group_homes(&mut homes[first_minor..], 3);

    let (others, parents) = homes[care_resident_count..first_minor]
        .split_at_mut(first_minor - care_resident_count - family_homes.len());
    parents.copy_from_slice(&family_homes);
    let mut available_homes: Vec<LocationId> = family_homes[family_homes.len() * 23 / 100..]
        .iter()
        .copied()
        .chain(empty_homes)
        .collect();
    for last in (1..available_homes.len()).rev() {
        available_homes.swap(last, rng.split().sample_uniform().to_index(last + 1));
    }
    for (home, &assigned_home) in others.iter_mut().zip(available_homes.iter().cycle()) {
        *home = assigned_home;
    }
    homes
}

/// Returns a workplace or school, and an index into [`WORK_SCHEDULES`].
fn assign_work(
    age: u8,
    home: LocationId,
    locations: &Locations,
    rng: &mut KeyedRng,
) -> (LocationId, usize) {
    let [job_sample, location_sample] = rng.split().sample_pair();
    let kind = match age {
        PENSION_AGE.. => return (home, LocationKind::Home as usize),
        WORKING_AGE.. => LocationKind::ALL[1 + job_sample.to_index(LocationKind::ALL.len() - 1)],
        _ => {
            return (
                locations.choose_random(LocationKind::School, location_sample),
                PUPILS,
            );
        }
    };
    let schedule_index = match kind {
        LocationKind::Hospital => {
            let [shift_sample, days_sample] = rng.split().sample_pair();
            // Half of the samples give the night shift.
            FIRST_SHIFT + 2 * shift_sample.to_index(12).saturating_sub(5) + days_sample.to_index(2)
        }
        LocationKind::Bar if age < DRINKING_AGE => YOUNG_BAR_STAFF,
        _ => kind as usize,
    };
    (
        locations.choose_random(kind, location_sample),
        schedule_index,
    )
}
