//! The plants that ship with treeforge.

use treeforge_envs::pandemic::Pandemic;
use treeforge_envs::ports::{
    Acrobot, CartPole, LunarLander, MountainCar, MountainCarContinuous, Pendulum,
};

use super::{Branching, OnLanes, Plants, Stepwise};

impl Plants {
    /// The plants that ship with treeforge.
    pub fn built_in() -> Self {
        Self::default()
            .with(OnLanes::new(CartPole))
            .with(OnLanes::new(MountainCar))
            .with(OnLanes::new(MountainCarContinuous))
            .with(OnLanes::new(Pendulum))
            .with(OnLanes::new(Acrobot))
            .with(Stepwise::new(LunarLander::DISCRETE))
            .with(Stepwise::new(LunarLander::CONTINUOUS))
            .with(Stepwise::new(LunarLander::DISCRETE.with_wind()))
            .with(Stepwise::new(LunarLander::CONTINUOUS.with_wind()))
            .with(Branching::new(Pandemic::FULL))
            .with(Branching::new(Pandemic::TESTED))
    }
}
