//! Runs pandemic episodes on one thread, for `tests/bench/pandemic.py` to time.

use clap::Parser;
use treeforge::envs::pandemic::{Pandemic, Protocol};

#[derive(Parser)]
struct Args {
    /// The size of the town, in thousands of people
    thousands: usize,
    /// The stage of every day
    stage: u8,
    /// How many episodes to play
    towns: u64,
}

fn main() {
    let Args {
        thousands,
        stage,
        towns,
    } = Args::parse();
    let plant = Pandemic::FULL
        .scaled(thousands)
        .expect("a size within the limit");
    let mut days_of_illness = 0;
    for seed in 0..towns {
        plant.run_episode(seed, Protocol::FromTheStart, |outbreak| {
            let true_counts = outbreak.true_counts();
            days_of_illness += u32::from(true_counts.infected + true_counts.critical > 0);
            stage.into()
        });
    }
    println!("{}", f64::from(days_of_illness) / towns as f64);
}
