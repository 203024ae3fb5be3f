//! Runs every plant that fits a device, with policies that `build.rs` compiled.
#![no_std]
#![no_main]

use semihosting::println;
use treeforge_runtime::envs::ports::{
    Acrobot, CartPole, LunarLander, MountainCar, MountainCarContinuous, Pendulum,
};
use treeforge_runtime::validate::play;
use treeforge_runtime::{Decision, Float, Policy};

/// A plant from outside the library, as a user would write one.
#[path = "../../../compiler/examples/motor/plant.rs"]
mod motor;

/// Prints the reports of the policy `$name.policy`, compiled and interpreted.
macro_rules! validate {
    ($name:literal, $plant:expr, $episodes:literal, $to_numbers:expr) => {{
        mod policy {
            include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
        }
        let blob = include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".blob"));
        let loaded = Policy::<Float>::load(blob, policy::FINGERPRINT).expect($name);
        let compiled = |inputs: &_| $to_numbers(policy::decide(inputs));
        let interpreted = |inputs: &[f32; policy::INPUTS.len()]| interpret(&loaded, inputs);
        compare($name, &$plant, $episodes, &compiled, &interpreted);
    }};
    ($name:literal, $plant:expr, $episodes:literal) => {
        validate!($name, $plant, $episodes, |action| [f32::from(action as u8)])
    };
}

#[cfg_attr(target_arch = "arm", cortex_m_rt::entry)]
#[cfg_attr(target_arch = "riscv32", riscv_rt::entry)]
fn main() -> ! {
    use core::convert::identity as outputs;

    validate!("cart-pole", CartPole, 10);
    validate!("mountain-car", MountainCar, 10);
    validate!(
        "mountain-car-continuous",
        MountainCarContinuous,
        10,
        outputs
    );
    validate!("pendulum", Pendulum, 10, outputs);
    validate!("acrobot", Acrobot, 10);
    validate!("lander", LunarLander::DISCRETE, 2);
    validate!(
        "lander-continuous",
        LunarLander::CONTINUOUS.with_wind(),
        2,
        outputs
    );
    validate!("motor", motor::Motor, 10, outputs);
    semihosting::process::exit(0)
}

type Decide<'a, const INPUTS: usize, const WIDTH: usize> =
    &'a dyn Fn(&[f32; INPUTS]) -> [f32; WIDTH];

// Not inlined, so that only one plant's episode is on the stack at a time.
#[inline(never)]
fn compare<const INPUTS: usize, const WIDTH: usize>(
    name: &str,
    plant: &impl treeforge_runtime::envs::Plant,
    episodes: u64,
    compiled: Decide<'_, INPUTS, WIDTH>,
    interpreted: Decide<'_, INPUTS, WIDTH>,
) {
    for (form, decide) in [("compiled", compiled), ("interpreted", interpreted)] {
        println!("{name} {form} {}", play(plant, 0..episodes, decide));
    }
}

fn interpret<const WIDTH: usize>(policy: &Policy<'_, Float>, inputs: &[f32]) -> [f32; WIDTH] {
    match policy.decide(inputs) {
        Ok(Decision::Action(action)) => [action.into(); WIDTH],
        Ok(Decision::Outputs(mut outputs)) => {
            core::array::from_fn(|_| outputs.next().expect("one value an output"))
        }
        _ => panic!("the policy does not fit the plant"),
    }
}
