//! Moves numbers between single episodes and lanes.

use super::motion::{HullInput, Summary};
use super::velocity::ContactConstraint;
use crate::Real;
use crate::ports::lunar_lander::engines::Throttle;
use crate::ports::lunar_lander::episode::Observation;
use crate::ports::lunar_lander::physics::craft::{Body, Load, Pose, Velocity};
use crate::ports::lunar_lander::physics::geometry::{Bounds, Frame, Rotation, Vec2};
use crate::ports::lunar_lander::physics::joint::Joint;
use crate::ports::lunar_lander::physics::manifold::{ContactImpulse, ContactPoint};

/// The most lanes in a vector.
pub const MAX_LANES: usize = 16;

type Row = [f32; MAX_LANES];

/// A type that consists only of numbers `R`, each stored in one row. A scalar moves to or from one
/// lane, and a vector to or from all lanes from 0 on.
pub trait LaneLayout<R>: Copy {
    const ROWS: usize;
    fn zero() -> Self;
    fn read(&mut self, rows: &[Row], lane: usize);
    fn write(&self, rows: &mut [Row], lane: usize);
}

impl<R: Real> LaneLayout<R> for R {
    const ROWS: usize = 1;

    #[inline(always)]
    fn zero() -> Self {
        R::from(0.0)
    }

    #[inline(always)]
    fn read(&mut self, rows: &[Row], lane: usize) {
        *self = R::load(&rows[0][lane..]);
    }

    #[inline(always)]
    fn write(&self, rows: &mut [Row], lane: usize) {
        self.store(&mut rows[0][lane..]);
    }
}

impl<R: Real, T: LaneLayout<R>, const N: usize> LaneLayout<R> for [T; N] {
    const ROWS: usize = N * T::ROWS;

    #[inline(always)]
    fn zero() -> Self {
        [T::zero(); N]
    }

    #[inline(always)]
    fn read(&mut self, rows: &[Row], lane: usize) {
        for index in 0..N {
            self[index].read(&rows[index * T::ROWS..], lane);
        }
    }

    #[inline(always)]
    fn write(&self, rows: &mut [Row], lane: usize) {
        for index in 0..N {
            self[index].write(&mut rows[index * T::ROWS..], lane);
        }
    }
}

macro_rules! impl_lane_layout {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        impl<R: Real> LaneLayout<R> for $name<R> {
            const ROWS: usize = 0 $(+ <$type as LaneLayout<R>>::ROWS)*;

            #[inline(always)]
            fn zero() -> Self {
                Self { $($field: LaneLayout::<R>::zero()),* }
            }

            #[inline(always)]
            fn read(&mut self, _rows: &[Row], lane: usize) {
                $(
                    let (field_rows, _rows) = _rows.split_at(<$type as LaneLayout<R>>::ROWS);
                    LaneLayout::<R>::read(&mut self.$field, field_rows, lane);
                )*
            }

            #[inline(always)]
            fn write(&self, _rows: &mut [Row], lane: usize) {
                $(
                    let (field_rows, _rows) = _rows.split_at_mut(<$type as LaneLayout<R>>::ROWS);
                    LaneLayout::<R>::write(&self.$field, field_rows, lane);
                )*
            }
        }
    )*};
}

impl_lane_layout! {
    Vec2 { x: R, y: R }
    Rotation { sin: R, cos: R }
    Frame { origin: Vec2<R>, rotation: Rotation<R> }
    Bounds { low: Vec2<R>, high: Vec2<R> }
    Pose { centre: Vec2<R>, angle: R }
    Velocity { linear: Vec2<R>, angular: R }
    Body { pose: Pose<R>, velocity: Velocity<R>, sleep_time: R }
    Joint { pivot: Vec2<R>, motor: R, limit: R, side: R }
    ContactPoint { face_owner: R, normal: Vec2<R>, anchor: Vec2<R>, point: Vec2<R> }
    ContactImpulse { normal: R, friction: R }
    ContactConstraint { contact_point: ContactPoint<R>, impulse: ContactImpulse<R>, friction: R }
    Load { force: Vec2<R>, torque: R }
    Throttle { main: R, side: R }
    HullInput { throttle: Throttle<R>, dispersion: [R; 2], load: Load<R> }
    Observation { inputs: [R; 6], shaping: R }
    Summary { observation: Observation<R>, bounds: Bounds<R>, asleep: R }
}

/// One value of `ROWS` numbers for each lane.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Table<const ROWS: usize>([Row; ROWS]);

impl<const ROWS: usize> Table<ROWS> {
    pub const EMPTY: Self = Self([[0.0; MAX_LANES]; ROWS]);

    #[inline(always)]
    pub fn get<R, T: LaneLayout<R>>(&self, lane: usize) -> T {
        let mut value = T::zero();
        self.copy_to(lane, &mut value);
        value
    }

    /// Faster than assigning the result of [`get`](Self::get), which would stall on a wide copy.
    #[inline(always)]
    pub fn copy_to<R, T: LaneLayout<R>>(&self, lane: usize, value: &mut T) {
        const { assert!(T::ROWS == ROWS) };
        value.read(&self.0, lane);
    }

    #[inline(always)]
    pub fn set<R, T: LaneLayout<R>>(&mut self, lane: usize, value: &T) {
        const { assert!(T::ROWS == ROWS) };
        value.write(&mut self.0, lane);
    }
}
