//! A firmware that prints the report of `policy.rs` on the emitted `plant.rs`.
#![no_std]
#![no_main]

mod plant;
#[allow(dead_code)]
mod policy;

#[cfg_attr(target_arch = "arm", cortex_m_rt::entry)]
#[cfg_attr(target_arch = "riscv32", riscv_rt::entry)]
fn main() -> ! {
    let report = treeforge_runtime::validate::play(&plant::Model, 0..10, policy::decide);
    semihosting::println!("{report}");
    semihosting::process::exit(0)
}
