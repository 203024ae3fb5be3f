//! The precision of engine and reward arithmetic: `f64` as upstream, or the physics' lanes.

use core::marker::PhantomData;
use core::ops::{Add, Div, Mul, Neg, Sub};

use crate::Real;

/// The number type of the physics, and that of the engine and reward arithmetic.
pub trait Precision {
    type Real: Real;
    type Wide: Copy
        + Neg<Output = Self::Wide>
        + Add<Output = Self::Wide>
        + Sub<Output = Self::Wide>
        + Mul<Output = Self::Wide>
        + Div<Output = Self::Wide>;

    fn constant(value: f64) -> Self::Wide;
    fn widen(value: Self::Real) -> Self::Wide;
    fn narrow(value: Self::Wide) -> Self::Real;
    fn sqrt(value: Self::Wide) -> Self::Wide;
}

/// Box2D's `f32` for the physics, and Python's `f64` for the rest.
pub struct Upstream;

impl Precision for Upstream {
    type Real = f32;
    type Wide = f64;

    fn constant(value: f64) -> f64 {
        value
    }

    fn widen(value: f32) -> f64 {
        value.into()
    }

    fn narrow(value: f64) -> f32 {
        value as f32
    }

    fn sqrt(value: f64) -> f64 {
        libm::sqrt(value)
    }
}

/// The lanes `R` for both.
pub struct Single<R>(PhantomData<R>);

impl<R: Real> Precision for Single<R> {
    type Real = R;
    type Wide = R;

    #[inline(always)]
    fn constant(value: f64) -> R {
        (value as f32).into()
    }

    #[inline(always)]
    fn widen(value: R) -> R {
        value
    }

    #[inline(always)]
    fn narrow(value: R) -> R {
        value
    }

    #[inline(always)]
    fn sqrt(value: R) -> R {
        value.sqrt()
    }
}
