//! Ports of Gymnasium 1.4.0's control tasks (Farama Foundation, MIT licence).
//!
//! A seed starts the same episode here as in Gymnasium.

mod acrobot;
mod cart_pole;
mod lunar_lander;
mod mountain_car;
mod pendulum;

use core::f32::consts::TAU;

pub use acrobot::Acrobot;
pub use cart_pole::CartPole;
pub use lunar_lander::{LanderEpisode, LunarLander};
pub use mountain_car::{MountainCar, MountainCarContinuous};
pub use pendulum::Pendulum;

use crate::Real;

/// `angle`, reduced modulo 2π to [-π, π].
#[inline(always)]
fn wrap_angle<R: Real>(angle: R) -> R {
    angle - (angle * (1.0 / TAU)).round() * TAU
}
