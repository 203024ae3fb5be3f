//! Hours and days. Day 0 is a Monday.

/// One hour of the episode.
#[derive(Clone, Copy, Debug)]
pub(super) struct Time {
    pub(super) day: u32,
    pub(super) hour: u8,
}

impl Time {
    pub(super) fn weekday(self) -> u8 {
        (self.day % 7) as u8
    }
}

/// A set of hours on a set of weekdays, as bit masks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hours {
    hours: u32,
    days: u32,
}

pub(super) type WeekdayRange = (u8, u8);
pub(super) const EVERY_DAY: WeekdayRange = (0, 6);
pub(super) const MON_TO_FRI: WeekdayRange = (0, 4);
pub(super) const MON_TO_SAT: WeekdayRange = (0, 5);
pub(super) const TUE_TO_SUN: WeekdayRange = (1, 6);
pub(super) const WEEKEND: WeekdayRange = (5, 6);

impl Hours {
    pub(super) const ALWAYS: Self = Self::new(0, 23, EVERY_DAY);
    pub(super) const NEVER: Self = Self { hours: 0, days: 0 };

    /// The hours from `first` to `last`, both included.
    pub(super) const fn new(first: u8, last: u8, days: WeekdayRange) -> Self {
        Self {
            hours: build_range_mask(first, last),
            days: build_range_mask(days.0, days.1),
        }
    }

    /// Adds the hours from `first` to `last` on the same days.
    pub(super) const fn with_hours(self, first: u8, last: u8) -> Self {
        Self {
            hours: self.hours | build_range_mask(first, last),
            ..self
        }
    }

    #[inline]
    pub(super) fn contains(self, time: Time) -> bool {
        (self.hours >> time.hour) & (self.days >> time.weekday()) & 1 == 1
    }
}

const fn build_range_mask(first: u8, last: u8) -> u32 {
    (2 << last) - (1 << first)
}
