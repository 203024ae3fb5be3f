//! Both papers' experiments, run again, with their published figures beside the computed ones.
//!
//! Every row says whether it is `published` or `computed`.
//!
//! ```no_run
//! use treeforge::reproduce::{Options, Part, reproduce};
//!
//! let options = Options { parts: vec![Part::CartPole], ..Options::default() };
//! for table in reproduce(&options, "reproduction".as_ref(), &|_| {})? {
//!     println!("{table}");
//! }
//! # Ok::<(), treeforge::Error>(())
//! ```

mod experiments;
mod lockdown;
mod rank;
mod robustness;
mod rules;
mod runs;
mod scores;
mod table;

use std::path::Path;

pub use table::{Cell, Source, Table};

use treeforge_policy::Result;
use treeforge_rollout::Plants;

use self::experiments::{CART_POLE, Experiment, LUNAR_LANDER, MOUNTAIN_CAR, PANDEMIC};

/// A group of experiments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    /// Scores, noise and stability on CartPole.
    CartPole,
    /// Scores and noise on MountainCar.
    MountainCar,
    /// Scores on LunarLander.
    LunarLander,
    /// Lockdown trees and baselines.
    Pandemic,
    /// The three rule templates for velocity regulation.
    Rules,
}

/// What to reproduce.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// Ten complete runs of everything, which takes hours (default: a form that takes minutes)
    #[arg(long)]
    pub full: bool,
    /// Only these parts, with commas between them
    #[arg(
        long = "only",
        value_name = "PARTS",
        value_delimiter = ',',
        ignore_case = true
    )]
    pub parts: Vec<Part>,
    /// Runs of each method on each plant
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=50))]
    pub runs: Option<u8>,
}

/// Runs the requested experiments. Each search is stored in its own run directory within
/// `output_directory`, so a second call resumes where the first stopped. `report_progress` is
/// called before each step.
pub fn reproduce(
    options: &Options,
    output_directory: &Path,
    report_progress: &dyn Fn(&str),
) -> Result<Vec<Table>> {
    let is_requested = |part| options.parts.is_empty() || options.parts.contains(&part);
    let mut tables = Vec::new();
    for experiment in [&CART_POLE, &MOUNTAIN_CAR, &LUNAR_LANDER, &PANDEMIC] {
        if is_requested(experiment.part) {
            tables.extend(run_experiment(
                experiment,
                options,
                output_directory,
                report_progress,
            )?);
        }
    }
    if is_requested(Part::Rules) {
        report_progress("VelocityRegulation: planning, and fitting the rules");
        tables.push(rules::build_iterations_table(options)?);
    }
    Ok(tables)
}

fn run_experiment(
    experiment: &Experiment,
    options: &Options,
    output_directory: &Path,
    report_progress: &dyn Fn(&str),
) -> Result<Vec<Table>> {
    let plant = &*Plants::built_in().open(experiment.plant)?;
    let batches = runs::run_batches(
        experiment,
        plant,
        options,
        output_directory,
        report_progress,
    )?;
    report_progress(&format!("{}: testing the winners", experiment.plant));
    let mut tables = vec![scores::build_score_table(experiment, &batches)];
    tables.extend(scores::build_rank_test_table(experiment, &batches));
    tables.extend(robustness::build_noise_table(experiment, plant, &batches)?);
    match experiment.part {
        Part::CartPole => tables.push(robustness::build_stability_table(plant, &batches)?),
        Part::Pandemic => tables.push(lockdown::build_lockdown_table(options, &batches)?),
        _ => {}
    }
    Ok(tables)
}
