//! Runs a stateful controller in closed loop: compiled and interpreted, on `f32` and in fixed point.
#![no_std]
#![no_main]

mod car;
mod car_fixed;

use semihosting::println;
use treeforge_runtime::envs::ports::MountainCarContinuous as PLANT;
use treeforge_runtime::validate::play_with_state;
use treeforge_runtime::{Controller, Decision, Fixed, Float, InputError, Outputs, Slot};

#[cfg_attr(target_arch = "arm", cortex_m_rt::entry)]
#[cfg_attr(target_arch = "riscv32", riscv_rt::entry)]
fn main() -> ! {
    let compiled = play_with_state(&PLANT, 0..10, &car::State::new(), car::decide);
    println!("compiled:          {compiled}");

    // A slot holds the policy and its state in RAM, and could take an update.
    let blob = include_bytes!("car.blob");
    let slot = Slot::<Float, 256, { car::STATE_WORDS }>::new(blob, car::FINGERPRINT);
    let slot = slot.expect("car.blob fits car.rs");
    let interpreted = play_with_state(&PLANT, 0..10, &slot, |slot, inputs: &[f32; 2]| {
        collect_outputs(slot.decide(inputs))
    });
    println!("interpreted:       {interpreted}");

    // A board with integer sensors and actuators would need neither conversion.
    let compiled = play_with_state(&PLANT, 0..10, &car_fixed::State::new(), |state, inputs| {
        car_fixed::dequantize(&car_fixed::decide(state, &car_fixed::quantize(inputs)))
    });
    println!("fixed compiled:    {compiled}");

    // A controller runs its blob from flash.
    let blob = include_bytes!("car_fixed.blob");
    let controller =
        Controller::<Fixed, { car_fixed::STATE_WORDS }>::load(blob, car_fixed::FINGERPRINT);
    let controller = controller.expect("car_fixed.blob fits car_fixed.rs");
    let interpreted = play_with_state(&PLANT, 0..10, &controller, |controller, inputs| {
        let decision = controller.decide(&car_fixed::quantize(inputs));
        car_fixed::dequantize(&collect_outputs(decision))
    });
    println!("fixed interpreted: {interpreted}");
    semihosting::process::exit(0)
}

fn collect_outputs<'a, V>(decision: Result<Decision<'a, V>, InputError>) -> [V; car::OUTPUTS.len()]
where
    Outputs<'a, V>: Iterator<Item = V>,
{
    let Ok(Decision::Outputs(mut outputs)) = decision else {
        panic!("the policy does not fit the plant");
    };
    core::array::from_fn(|_| outputs.next().expect("one value an output"))
}
