//! The location and role of every person.

use alloc::vec;
use alloc::vec::Vec;

use super::locations::LocationId;

/// A person's index.
pub(super) type PersonId = u16;

/// A person's role at a location.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Lives, works or studies there.
    Member,
    Visitor,
    /// Occupies a hospital bed, and has no contacts.
    Patient,
}

/// A location and a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Placement(u16);

impl Placement {
    const PER_LOCATION: u16 = 4;

    #[inline]
    pub(super) fn new(location: LocationId, role: Role) -> Self {
        Self(location * Self::PER_LOCATION + role as u16)
    }

    #[inline]
    pub(super) fn location(self) -> LocationId {
        self.0 / Self::PER_LOCATION
    }

    #[inline]
    pub(super) fn has_role(self, role: Role) -> bool {
        self.0 % Self::PER_LOCATION == role as u16
    }
}

#[derive(Clone, Copy)]
struct Link {
    previous: u16,
    next: u16,
}

/// The people at each placement, as a circular doubly linked list with one sentinel per placement.
/// A move takes constant time and no branch.
#[derive(Clone)]
pub(super) struct Occupancy {
    placements: Vec<Placement>,
    counts: Vec<u16>,
    /// The links of all people, then the sentinels of all placements.
    links: Vec<Link>,
}

impl Occupancy {
    /// Starts with every person at home.
    pub(super) fn new(location_count: usize, homes: impl Iterator<Item = LocationId>) -> Self {
        let placements: Vec<_> = homes
            .map(|home| Placement::new(home, Role::Member))
            .collect();
        let counts = vec![0; location_count * usize::from(Placement::PER_LOCATION)];
        let links = (0..(placements.len() + counts.len()) as u16)
            .map(|index| Link {
                previous: index,
                next: index,
            })
            .collect();
        let mut occupancy = Self {
            placements,
            counts,
            links,
        };
        for person_id in 0..occupancy.placements.len() as PersonId {
            occupancy.insert_person(person_id, occupancy.get_placement(person_id));
        }
        occupancy
    }

    #[inline]
    pub(super) fn get_placement(&self, person_id: PersonId) -> Placement {
        self.placements[usize::from(person_id)]
    }

    #[inline]
    pub(super) fn count(&self, placement: Placement) -> u16 {
        self.counts[usize::from(placement.0)]
    }

    pub(super) fn iter_people(&self, placement: Placement) -> impl Iterator<Item = PersonId> {
        let mut link = self.get_sentinel(placement);
        (0..self.count(placement)).map(move |_| {
            link = self.links[usize::from(link)].next;
            link
        })
    }

    #[inline]
    pub(super) fn move_person(&mut self, person_id: PersonId, placement: Placement) {
        let Link { previous, next } = self.links[usize::from(person_id)];
        self.links[usize::from(previous)].next = next;
        self.links[usize::from(next)].previous = previous;
        let previous_placement = self.get_placement(person_id);
        self.counts[usize::from(previous_placement.0)] -= 1;
        self.insert_person(person_id, placement);
    }

    #[inline]
    fn insert_person(&mut self, person_id: PersonId, placement: Placement) {
        let previous = self.get_sentinel(placement);
        let next = core::mem::replace(&mut self.links[usize::from(previous)].next, person_id);
        self.links[usize::from(next)].previous = person_id;
        self.links[usize::from(person_id)] = Link { previous, next };
        self.counts[usize::from(placement.0)] += 1;
        self.placements[usize::from(person_id)] = placement;
    }

    #[inline]
    fn get_sentinel(&self, placement: Placement) -> u16 {
        self.placements.len() as u16 + placement.0
    }
}
