//! The plants on which the default search is measured.

mod chain;
mod define;
pub mod held_out;
pub mod locomotion;
pub mod training;

use treeforge::envs::Dynamics;
use treeforge::envs::ports::{Acrobot, CartPole, MountainCar, MountainCarContinuous, Pendulum};
use treeforge::rollout::{OnLanes, Simulator, Stepwise};

/// A plant, with the returns that count as 0 and as 1.
pub struct Case {
    /// The plant.
    pub plant: Box<dyn Simulator>,
    /// Whether it is kept from all tuning.
    pub is_held_out: bool,
    /// The mean return of the best constant action.
    pub constant_return: f64,
    /// About the best mean return of a few searches of 100 million steps or more.
    pub best_return: f64,
}

impl Case {
    fn new(
        dynamics: impl Dynamics + Send + Sync + 'static,
        constant_return: f64,
        best_return: f64,
    ) -> Self {
        Self::from_simulator(OnLanes::new(dynamics), constant_return, best_return)
    }

    fn from_simulator(
        plant: impl Simulator + 'static,
        constant_return: f64,
        best_return: f64,
    ) -> Self {
        Self {
            plant: Box::new(plant),
            is_held_out: false,
            constant_return,
            best_return,
        }
    }

    /// `mean_return` on the plant's scale. Anything worse than a constant action is 0.
    pub fn normalize(&self, mean_return: f64) -> f64 {
        ((mean_return - self.constant_return) / (self.best_return - self.constant_return)).max(0.0)
    }
}

/// Every plant of the suite.
pub fn list_cases() -> Vec<Case> {
    use held_out::{
        Compressor, Converter, Courier, Inventory, Levitator, Mixer, Servo64, Sump, Valve,
    };
    use training::{
        Corner, Crane, Drive, Furnace, Motor, Oven, Reactor, Relay64, Reservoir, Room, Spike,
    };
    let training = [
        Case::new(CartPole, 9.4, 500.0),
        Case::new(MountainCar, -200.0, -97.8),
        Case::new(MountainCarContinuous, 0.0, 99.4),
        Case::new(Pendulum, -1211.0, -141.0),
        Case::new(Acrobot, -500.0, -66.0),
        Case::new(Drive, -197.0, -70.0),
        Case::new(Corner, 0.0, 28.0),
        Case::new(Spike, 0.0, 5.99),
        Case::new(Furnace, -8159.0, -169.0),
        Case::new(Reactor, -970.0, -44.8),
        Case::new(Crane, -46.7, -10.2),
        Case::new(Reservoir, -161.4, -85.3),
        Case::new(Relay64, -49.5, -4.38),
        Case::new(Oven, -7222.0, -793.0),
        Case::new(Room, -2609.0, -123.0),
        Case::new(Motor, -200.4, -32.1),
        Case::from_simulator(Stepwise::new(locomotion::Hopper), 247.1, 2900.0),
        Case::from_simulator(Stepwise::new(locomotion::Swimmer), 22.7, 376.0),
    ];
    let held_out = [
        Case::new(Converter, -102.0, -6.6),
        Case::new(Levitator, 10.8, 246.7),
        Case::new(Courier, 290.5, 602.0),
        Case::new(Compressor, -863.0, -89.8),
        Case::new(Servo64, -109.8, -3.3),
        Case::new(Inventory, -925.6, -270.4),
        Case::new(Mixer, -418.7, -18.4),
        Case::new(Valve, -1498.0, -178.0),
        Case::new(Sump, -1825.0, -75.1),
    ];
    let held_out = held_out.map(|case| Case {
        is_held_out: true,
        ..case
    });
    training.into_iter().chain(held_out).collect()
}
