//! All that is simulated: sensors, actuator, timer and radio. Replace this file for real hardware.

use semihosting::println;
use treeforge_runtime::envs::Plant;
use treeforge_runtime::envs::ports::MountainCar;

use crate::Inputs;

/// The plant that the policy was evolved for.
type Simulated = MountainCar;
pub const PLANT: Simulated = MountainCar;

/// What to do when the sensors cannot be trusted: here, coast.
pub const SAFE_ACTION: u8 = 1;

/// What the radio brings, one after each run of the plant.
const DELIVERIES: [&[u8]; 3] = [
    &with_flipped_bit(*include_bytes!("../updates/better.blob")),
    include_bytes!("../updates/other-inputs.blob"),
    include_bytes!("../updates/better.blob"),
];

const fn with_flipped_bit<const N: usize>(mut blob: [u8; N]) -> [u8; N] {
    blob[N / 2] ^= 1;
    blob
}

/// Runs the plant again and again from one start, so that only a new policy changes the return.
pub struct Board {
    episode: <Simulated as Plant>::Episode,
    steps: u32,
    total: f64,
    runs: usize,
}

impl Board {
    pub fn new() -> Self {
        Self {
            episode: PLANT.reset(1),
            steps: 0,
            total: 0.0,
            runs: 0,
        }
    }

    /// Waits for the next control period; false once the demonstration is over.
    pub fn wait_for_tick(&self) -> bool {
        self.runs <= DELIVERIES.len()
    }

    /// A whole blob, if one has just arrived.
    pub fn received_blob(&self) -> Option<&'static [u8]> {
        let delivery = DELIVERIES.get(self.runs.checked_sub(1)?);
        delivery.copied().filter(|_| self.steps == 0)
    }

    pub fn read_sensors(&self) -> Inputs {
        let mut inputs = Inputs::default();
        PLANT.observe(&self.episode, &mut inputs);
        inputs
    }

    pub fn apply(&mut self, action: u8) {
        let step = PLANT.step(&mut self.episode, &[action.into()]);
        self.steps += 1;
        self.total += step.reward;
        if step.ended || self.steps == PLANT.spec().max_steps {
            println!("run {}: return {}", self.runs, self.total);
            *self = Self {
                runs: self.runs + 1,
                ..Self::new()
            };
        }
    }
}
