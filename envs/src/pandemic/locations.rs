//! The kinds of location, and how many of each a town has.

use alloc::vec::Vec;
use core::ops::Range;

use super::clock::{Hours, MON_TO_FRI, MON_TO_SAT, TUE_TO_SUN};
use super::rng::UniformSample;

/// A kind of location.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variant names are self-explanatory")]
pub enum LocationKind {
    Home,
    Grocery,
    Retail,
    Office,
    School,
    Hospital,
    HairSalon,
    Restaurant,
    Bar,
}

pub(super) const BED_COUNT: u16 = 10;

/// The parameters of all locations of one kind.
pub(super) struct KindConfig {
    /// The number of locations per 1,000 people.
    count: usize,
    pub(super) hours: Hours,
    pub(super) visitor_capacity: u16,
    /// The minimum number of contacts per hour: among members, between members and visitors, and
    /// among visitors.
    pub(super) min_contacts: [u8; 3],
    /// The fraction of each of those pools of pairs that is sampled.
    pub(super) fraction: [f32; 3],
}

impl LocationKind {
    /// Every kind, in the order of their indices.
    pub const ALL: [Self; 9] = [
        Self::Home,
        Self::Grocery,
        Self::Retail,
        Self::Office,
        Self::School,
        Self::Hospital,
        Self::HairSalon,
        Self::Restaurant,
        Self::Bar,
    ];

    #[inline]
    pub(super) const fn config(self) -> &'static KindConfig {
        &KIND_CONFIGS[self as usize]
    }
}

#[rustfmt::skip]
static KIND_CONFIGS: [KindConfig; 9] = {
    const fn create_config(count: usize, hours: Hours, visitor_capacity: u16, min_contacts: [u8; 3], fraction: [f32; 3]) -> KindConfig {
        KindConfig { count, hours, visitor_capacity, min_contacts, fraction }
    }
    [
        create_config(300, Hours::ALWAYS,                              u16::MAX, [0, 1, 0], [0.5, 0.3,  0.3]),
        create_config(4,   Hours::new(7, 20, MON_TO_SAT),              30,       [0, 1, 0], [0.2, 0.25, 0.3]),
        create_config(4,   Hours::new(7, 20, MON_TO_SAT),              30,       [0, 1, 0], [0.2, 0.25, 0.3]),
        create_config(5,   Hours::new(9, 16, MON_TO_FRI),              0,        [2, 1, 0], [0.1, 0.01, 0.01]),
        create_config(10,  Hours::new(7, 14, MON_TO_FRI),              30,       [5, 1, 0], [0.1, 0.0,  0.1]),
        create_config(1,   Hours::ALWAYS,                              u16::MAX, [1, 1, 0], [0.5, 0.0,  0.0]),
        create_config(4,   Hours::new(9, 16, TUE_TO_SUN),              5,        [1, 1, 0], [0.5, 0.3,  0.1]),
        create_config(2,   Hours::new(11, 15, TUE_TO_SUN).with_hours(19, 23), 30,       [1, 1, 0], [0.3, 0.35, 0.1]),
        create_config(2,   Hours::new(21, 23, TUE_TO_SUN),             30,       [1, 1, 0], [0.7, 0.2,  0.1]),
    ]
};

/// A location's index.
pub(super) type LocationId = u16;

/// The locations of a town, indexed in order of kind.
#[derive(Clone)]
pub(super) struct Locations {
    kinds: Vec<LocationKind>,
    ranges: [Range<LocationId>; 9],
}

impl Locations {
    pub(super) fn new(population_thousands: usize) -> Self {
        let mut kinds = Vec::new();
        let ranges = LocationKind::ALL.map(|kind| {
            let first = kinds.len();
            kinds.resize(first + population_thousands * kind.config().count, kind);
            first as LocationId..kinds.len() as LocationId
        });
        Self { kinds, ranges }
    }

    pub(super) fn count(&self) -> usize {
        self.kinds.len()
    }

    #[inline]
    pub(super) fn get_kind(&self, location: LocationId) -> LocationKind {
        self.kinds[usize::from(location)]
    }

    pub(super) fn get_range(&self, kind: LocationKind) -> Range<LocationId> {
        self.ranges[kind as usize].clone()
    }

    #[inline]
    pub(super) fn choose_random(&self, kind: LocationKind, sample: UniformSample) -> LocationId {
        let Range { start, end } = self.get_range(kind);
        start + sample.to_index(usize::from(end - start)) as LocationId
    }
}
