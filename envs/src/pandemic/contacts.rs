//! Contacts between people, and transmission of the disease.
//!
//! Contacts are never enumerated. Every pair in a pool has the same contact probability, so a
//! carrier's number of transmissions in an hour is binomial, and nearly always zero. One sample per
//! carrier, compared with an upper bound, detects that case; only otherwise are the exact
//! probability and the recipients computed.

use super::health::State;
use super::locations::{LocationId, LocationKind, Locations};
use super::movement::Town;
use super::occupancy::{Occupancy, PersonId, Placement, Role};
use super::rng::{KeyedRng, NORMAL_BOUND, UniformSample};
use super::stages::Restrictions;

const FRACTION_SD: f32 = 0.01;
const ROLES: [Role; 2] = [Role::Member, Role::Visitor];

/// The contact parameters of one day.
pub(super) struct ContactModel {
    spread_multiplier: f32,
    /// The mean fraction of pairs sampled, for each kind of location and each pool. A pool's index
    /// is the sum of the indices of its two roles.
    fractions: [[f32; 3]; LocationKind::ALL.len()],
}

/// The people at one location during one hour.
struct ContactGroup {
    kind: LocationKind,
    /// Members, then visitors.
    role_counts: [u32; 2],
    rng: KeyedRng,
}

impl ContactGroup {
    #[inline]
    fn new(
        location: LocationId,
        locations: &Locations,
        occupancy: &Occupancy,
        hour_rng: KeyedRng,
    ) -> Self {
        Self {
            kind: locations.get_kind(location),
            role_counts: ROLES.map(|role| occupancy.count(Placement::new(location, role)).into()),
            rng: hour_rng.derive(location),
        }
    }

    fn count_pairs(&self, pool: usize) -> u32 {
        let [members, visitors] = self.role_counts;
        let count_pairs_within = |count: u32| count * count.saturating_sub(1) / 2;
        [
            count_pairs_within(members),
            members * visitors,
            count_pairs_within(visitors),
        ][pool]
    }
}

/// The occupancy and contacts of all locations of one kind, summed over hours.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    /// Hours spent there by those who live, work or study there.
    pub member_hours: f64,
    /// Hours spent there by anyone else, excluding patients in beds.
    pub visitor_hours: f64,
    /// The expected number of distinct contacts, regardless of health.
    pub contacts: f64,
}

impl ContactModel {
    pub(super) fn new(restrictions: &Restrictions) -> Self {
        let fractions = |kind: LocationKind| {
            let multiplier = if kind == LocationKind::Home {
                1.0
            } else {
                1.0 - restrictions.distancing
            };
            kind.config().fraction.map(|fraction| fraction * multiplier)
        };
        Self {
            spread_multiplier: restrictions.spread_multiplier,
            fractions: LocationKind::ALL.map(fractions),
        }
    }

    /// The probability that a given pair of `pool` is among those sampled with replacement.
    fn compute_contact_probability(&self, group: &ContactGroup, pool: usize) -> f32 {
        let pair_count = group.count_pairs(pool);
        let mean = self.fractions[group.kind as usize][pool];
        let fraction = group
            .rng
            .derive(pool as u8)
            .normal(mean, FRACTION_SD)
            .clamp(0.0, 1.0);
        let draw_count = ((fraction * pair_count as f32) as u32)
            .max(group.kind.config().min_contacts[pool].into());
        1.0 - raise_to_power(1.0 - 1.0 / f64::from(pair_count.max(1)), draw_count) as f32
    }

    /// Calls `on_infection` for each susceptible person whom `carrier` infects in this hour.
    /// `carrier_rng` is the carrier's RNG for the hour, and `hour_rng` that of all locations.
    #[inline]
    pub(super) fn transmit(
        &self,
        town: &Town,
        carrier: PersonId,
        spread_rate: f32,
        carrier_rng: KeyedRng,
        hour_rng: KeyedRng,
        mut on_infection: impl FnMut(PersonId),
    ) {
        let placement = town.occupancy.get_placement(carrier);
        if placement.has_role(Role::Patient) {
            return;
        }
        let group = ContactGroup::new(
            placement.location(),
            &town.locations,
            &town.occupancy,
            hour_rng,
        );
        let carrier_role = usize::from(placement.has_role(Role::Visitor));
        let transmission_probability = spread_rate * self.spread_multiplier;
        for (role, sample) in carrier_rng.sample_pair().into_iter().enumerate() {
            let pool = carrier_role + role;
            let other_count = group.role_counts[role] - u32::from(role == carrier_role);
            let max_fraction =
                self.fractions[group.kind as usize][pool] + NORMAL_BOUND * FRACTION_SD;
            let min_contacts = f32::from(group.kind.config().min_contacts[pool]);
            let max_contacts =
                (other_count as f32 * max_fraction + min_contacts).min(other_count as f32);
            if sample.uniform() >= max_contacts * transmission_probability {
                continue;
            }
            let transmission_count = sample_binomial(
                other_count,
                self.compute_contact_probability(&group, pool) * transmission_probability,
                sample,
            );
            // Each person has a random rank, so that one arrival or departure rarely changes the
            // recipients.
            let rank_people = || {
                let people = town
                    .occupancy
                    .iter_people(Placement::new(placement.location(), ROLES[role]));
                people
                    .filter(|&person_id| person_id != carrier)
                    .map(|person_id| {
                        Some((carrier_rng.derive(person_id).sample_uniform(), person_id))
                    })
            };
            let mut previous_rank = None;
            for _ in 0..transmission_count {
                previous_rank = rank_people()
                    .filter(|&rank| rank > previous_rank)
                    .min()
                    .flatten();
                previous_rank
                    .map(|(_, person_id)| person_id)
                    .filter(|&person_id| {
                        town.people[usize::from(person_id)].health.state == State::Susceptible
                    })
                    .map(&mut on_infection);
            }
        }
    }

    /// Adds one hour to the `traffic` of each kind of location.
    pub(super) fn accumulate_traffic(
        &self,
        town: &Town,
        hour_rng: KeyedRng,
        traffic: &mut [Traffic; LocationKind::ALL.len()],
    ) {
        for location in 0..town.locations.count() as LocationId {
            let group = ContactGroup::new(location, &town.locations, &town.occupancy, hour_rng);
            let traffic = &mut traffic[group.kind as usize];
            traffic.member_hours += f64::from(group.role_counts[0]);
            traffic.visitor_hours += f64::from(group.role_counts[1]);
            for pool in (0..3).filter(|&pool| group.count_pairs(pool) > 0) {
                traffic.contacts += f64::from(group.count_pairs(pool))
                    * f64::from(self.compute_contact_probability(&group, pool));
            }
        }
    }
}

/// Samples the number of successes in `trials` by inversion: a lower `sample` or a higher
/// `probability` never gives fewer.
fn sample_binomial(trials: u32, probability: f32, sample: UniformSample) -> u32 {
    let probability = f64::from(probability);
    let mut probability_mass = raise_to_power(1.0 - probability, trials);
    let mut tail_probability = 1.0 - probability_mass;
    let mut successes = 0;
    while f64::from(sample.uniform()) < tail_probability && successes < trials {
        probability_mass *= f64::from(trials - successes) * probability
            / (f64::from(successes + 1) * (1.0 - probability));
        tail_probability -= probability_mass;
        successes += 1;
    }
    successes
}

fn raise_to_power(mut base: f64, mut exponent: u32) -> f64 {
    let mut result = 1.0;
    while exponent > 0 {
        result *= if exponent & 1 == 1 { base } else { 1.0 };
        base *= base;
        exponent >>= 1;
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contact_probability_matches_sampling_pairs_with_replacement() {
        let contact_model = ContactModel::new(&Restrictions::for_stage(0));
        let mut rng = KeyedRng::new(0);
        // At home, two people have no contact. Three have one. For four, two or three pairs are
        // sampled.
        let expected_for_four = 1.0 - (25.0 / 36.0 + 125.0 / 216.0) / 2.0;
        for (members, expected) in [(2, 0.0), (3, 1.0 / 3.0), (4, expected_for_four)] {
            let groups = (0..10_000).map(|_| ContactGroup {
                kind: LocationKind::Home,
                role_counts: [members, 0],
                rng: rng.split(),
            });
            let mean = groups
                .map(|group| contact_model.compute_contact_probability(&group, 0))
                .sum::<f32>()
                / 1e4;
            assert!((mean - expected).abs() < 0.002, "{members}: {mean}");
        }
    }

    #[test]
    fn binomial_samples_have_the_expected_mean_and_variance() {
        let rng = KeyedRng::new(1);
        let draws = || {
            (0..100_000_u32).map(|index| {
                f64::from(sample_binomial(
                    60,
                    0.02,
                    rng.derive(index).sample_uniform(),
                ))
            })
        };
        let mean = draws().sum::<f64>() / 1e5;
        let variance = draws()
            .map(|draw| (draw - mean) * (draw - mean))
            .sum::<f64>()
            / 1e5;
        assert!(
            (mean - 1.2).abs() < 0.015 && (variance - 1.176).abs() < 0.03,
            "{mean} {variance}"
        );
    }
}
