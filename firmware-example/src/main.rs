//! Validates a policy on the device, then runs a control loop that takes new policies in the field.
#![no_std]
#![no_main]

mod board;
mod policy;

use semihosting::println;
use treeforge_runtime::validate::play;
use treeforge_runtime::{Decision, Float, Slot};

use crate::board::{Board, PLANT};

type Inputs = [f32; policy::INPUTS.len()];
/// RAM for the policy that can be replaced.
type Current = Slot<Float, 2048>;

#[cfg_attr(target_arch = "arm", cortex_m_rt::entry)]
#[cfg_attr(target_arch = "riscv32", riscv_rt::entry)]
fn main() -> ! {
    let blob = include_bytes!("policy.blob");
    let mut current = Current::new(blob, policy::FINGERPRINT).expect("policy.blob fits policy.rs");
    validate(&current);
    control(&mut current);
    semihosting::process::exit(0)
}

/// Runs the episodes whose report `treeforge verify` prints on the host.
fn validate(current: &Current) {
    let compiled = play(&PLANT, 0..10, |inputs| {
        [f32::from(policy::decide(inputs) as u8)]
    });
    println!("compiled:    {compiled}");
    let interpreted = play(&PLANT, 0..10, |inputs| [f32::from(act(current, inputs))]);
    println!("interpreted: {interpreted}");
    assert_eq!(compiled, interpreted);
}

fn control(current: &mut Current) {
    let mut board = Board::new();
    while board.wait_for_tick() {
        if let Some(blob) = board.received_blob() {
            match current.replace(blob) {
                Ok(()) => println!("update accepted"),
                Err(cause) => println!("update rejected, the old policy stays: {cause}"),
            }
        }
        let action = act(current, &board.read_sensors());
        board.apply(action);
    }
}

fn act(current: &Current, inputs: &Inputs) -> u8 {
    match current.policy().decide_checked(inputs) {
        Ok(Decision::Action(action)) => action,
        // A sensor gave NaN or infinity.
        _ => board::SAFE_ACTION,
    }
}
