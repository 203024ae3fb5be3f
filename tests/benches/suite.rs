//! Runs the default search on every plant of the suite, and prints normalized scores against steps.
//!
//!     cargo bench --package treeforge-tests --bench suite -- [--seeds N] [--plants A,B] [--parameters JSON]

use std::error::Error;

use clap::Parser;
use rayon::prelude::*;
use serde_json::{Map, Value, json};
use treeforge::rollout::{Score, compute_score};
use treeforge::search::default::{Parameters, Search};
use treeforge::search::{Method, Task};
use treeforge_tests::suite::{Case, list_cases};

/// Enough for an event of one episode in a hundred. No search runs these seeds.
const SCORING_SEEDS: std::ops::Range<u64> = 0..1024;

#[derive(Parser)]
struct Arguments {
    /// Search seeds for each plant and budget
    #[arg(long, default_value_t = 10)]
    seeds: u64,
    /// Steps for each search
    #[arg(long, value_delimiter = ',', default_value = "2e5,2e6,2e7")]
    budgets: Vec<f64>,
    /// The plants to search [default: all]
    #[arg(long, value_delimiter = ',')]
    plants: Vec<String>,
    /// Fields of the search's `Parameters` to change, as a JSON object; skips the held-out plants
    #[arg(long)]
    parameters: Option<String>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn run_search(
    case: &Case,
    budget: f64,
    seed: u64,
    parameters: &Parameters,
) -> treeforge::Result<f64> {
    let task = Task {
        seed,
        budget: Some(budget as u64),
        ..Task::new(&*case.plant)
    };
    let mut search = Search::with_parameters(&task, parameters.clone())?;
    while !search.is_finished() {
        search.advance(&task)?;
    }
    let winner = search.progress().best.expect("every return is finite").law;
    let score = compute_score(
        task.simulator,
        task.controller(&winner),
        SCORING_SEEDS,
        &task.conditions.fast(),
    )?;
    Ok(case.normalize(score.mean))
}

/// Prints the mean over the plants at each budget, with its standard error over the seeds.
fn print_row(name: &str, plants: &[Vec<Score>]) {
    let count = plants.len() as f64;
    let format_cell = |budget: usize| {
        let scores = || plants.iter().map(|scores| scores[budget]);
        let mean = scores().map(|score| score.mean).sum::<f64>() / count;
        let variance: f64 = scores().map(|score| score.standard_error().powi(2)).sum();
        format!("{mean:.3} ± {:.3}", variance.sqrt() / count)
    };
    let cells: Vec<String> = (0..plants[0].len()).map(format_cell).collect();
    println!("| {name} | {} |", cells.join(" | "));
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let mut parameters = json!(Parameters::default());
    let changes = arguments.parameters.as_deref().unwrap_or("{}");
    for (name, value) in serde_json::from_str::<Map<String, Value>>(changes)? {
        parameters[name] = value;
    }
    let parameters: Parameters = serde_json::from_value(parameters)?;

    let headings: Vec<String> = arguments
        .budgets
        .iter()
        .map(|steps| format!("{steps:e} steps"))
        .collect();
    println!(
        "| Plant | {} |\n|---|{}",
        headings.join(" | "),
        "--:|".repeat(headings.len())
    );
    let groups = [(false, "Mean, training"), (true, "Mean, held out")];
    let mut cases = list_cases();
    if !arguments.plants.is_empty() {
        cases.retain(|case| arguments.plants.contains(&case.plant.description().name));
    }
    for &(is_held_out, title) in &groups[..if arguments.parameters.is_some() { 1 } else { 2 }] {
        let mut plants = Vec::new();
        for case in cases.iter().filter(|case| case.is_held_out == is_held_out) {
            let measure = |&budget: &f64| {
                let runs = (0..arguments.seeds)
                    .into_par_iter()
                    .map(|seed| run_search(case, budget, seed, &parameters));
                Ok(Score::from_returns(
                    runs.collect::<treeforge::Result<Vec<_>>>()?.into_iter(),
                    0,
                ))
            };
            plants.push(
                arguments
                    .budgets
                    .iter()
                    .map(measure)
                    .collect::<treeforge::Result<_>>()?,
            );
            print_row(&case.plant.description().name, &plants[plants.len() - 1..]);
        }
        if !plants.is_empty() {
            print_row(title, &plants);
        }
    }
    Ok(())
}
