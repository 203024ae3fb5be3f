//! Runs `--method paper` on one of the paper's settings, and prints the population's mean fitness
//! by generation, the winners' scores and the speed. One thread, so seconds are CPU-seconds on an
//! idle machine.
//!
//!     cargo run --release --example paper_targets -- MountainCar-v0 oblique 10

use std::time::Instant;

use clap::Parser;
use treeforge::rollout::{Plants, compute_score};
use treeforge::search::paper::{Search, Settings};
use treeforge::search::{Grammar, Method, Task};

#[derive(Parser)]
struct Arguments {
    plant: String,
    #[arg(value_parser = |name: &str| serde_json::from_value::<Grammar>(name.into()))]
    grammar: Grammar,
    runs: u64,
    #[arg(default_value_t = 0)]
    first_seed: u64,
    /// Parameters to change, as TOML
    #[arg(long, default_value = "")]
    set: String,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build_global()?;
    let plant = Plants::built_in().open(&arguments.plant)?;
    let (mut sums, mut steps, start) = ([0.0; 7], 0, Instant::now());
    println!("seed: generations 0, 10, 50, last; best individual; test mean; complexity");
    for seed in (arguments.first_seed..).take(arguments.runs as usize) {
        let task = Task {
            seed,
            grammar: Some(arguments.grammar),
            ..Task::new(&*plant)
        };
        let mut search = Search::new(&task, &toml::from_str::<Settings>(&arguments.set)?)?;
        while !search.is_finished() {
            search.advance(&task)?;
        }
        let (findings, means) = (search.progress(), search.mean_fitness());
        let winner = findings.best.expect("a finished search has a winner");
        let test = compute_score(
            &*plant,
            task.controller(&winner.law),
            0..100,
            &task.conditions,
        )?;
        let (last, complexity) = (means[means.len() - 1], winner.law.tree.complexity());
        let row = [
            means[0],
            means[10],
            means[50],
            last,
            winner.score.mean,
            test.mean,
            complexity,
        ];
        println!("{seed}: {row:.2?}");
        sums = std::array::from_fn(|column| sums[column] + row[column]);
        steps += findings.steps;
    }
    println!("mean: {:.2?}", sums.map(|sum| sum / arguments.runs as f64));
    let millions = steps as f64 / 1e6;
    println!(
        "{millions:.0} M steps, {:.1} M a second",
        millions / start.elapsed().as_secs_f64()
    );
    Ok(())
}
