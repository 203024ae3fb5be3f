//! The winners under sensor noise, and in long episodes.

use std::ops::Range;

use treeforge_policy::Result;
use treeforge_rollout::{Conditions, Simulator, compute_score, record_episodes};
use treeforge_search::Grammar;

use super::experiments::Experiment;
use super::runs::Batch;
use super::scores::compute_mean;
use super::{Cell, Source, Table};

/// As many episodes as the paper runs.
const SEEDS: Range<u64> = 0..100;
const LONG_EPISODE_STEPS: u32 = 10_000;
/// The steps at which the distance from equilibrium is shown.
const DISTANCE_STEPS: [usize; 3] = [50, 250, 500];

/// The paper's Table 2: each run's mean return in long episodes.
const ORTHOGONAL_RUNS: [f64; 10] = [
    878.08, 767.94, 3271.99, 5845.54, 1237.18, 2589.85, 4561.71, 5738.87, 1179.21, 688.75,
];
const OBLIQUE_RUNS: [f64; 10] = [1e4, 9900.68, 1e4, 1e4, 1e4, 1e4, 1e4, 1e4, 1e4, 9200.95];

/// The paper's Figures 2d and 2e.
pub(super) fn build_noise_table(
    experiment: &Experiment,
    plant: &dyn Simulator,
    batches: &[Batch],
) -> Result<Option<Table>> {
    let Some((deviations, claim)) = experiment.noise else {
        return Ok(None);
    };
    let columns = ["method".to_owned()]
        .into_iter()
        .chain(deviations.iter().map(|sd| format!("sd {sd}")));
    let mut table = Table::new(
        format!("{}: the best run under sensor noise", experiment.plant),
        columns,
    );
    for batch in batches {
        let mut cells = vec![Cell::text(batch.method())];
        for &deviation in deviations {
            let conditions = Conditions {
                noise: vec![deviation; plant.description().interface.inputs.len()],
                ..Conditions::exact(plant)
            };
            cells.push(Cell::score(
                compute_score(plant, &batch.best().policy, SEEDS, &conditions)?.mean,
            ));
        }
        table.push(Source::Computed, cells);
    }
    table.notes = vec![
        format!(
            "As in the paper, every input gets the same noise, in its own units. {} episodes a cell.",
            SEEDS.end
        ),
        format!("Published, as a plot only: {claim}."),
    ];
    Ok(Some(table))
}

/// The paper's Table 2, and its Figures 2a and 2b.
pub(super) fn build_stability_table(plant: &dyn Simulator, batches: &[Batch]) -> Result<Table> {
    let distances = DISTANCE_STEPS.map(|step| format!("distance at {step}"));
    let columns = ["method", "runs", "mean", "runs that never fall"]
        .map(String::from)
        .into_iter()
        .chain(distances);
    let mut table = Table::new(
        format!("CartPole-v1: episodes of {LONG_EPISODE_STEPS} steps"),
        columns,
    );
    let default_conditions = Conditions::exact(plant);
    let long_conditions = default_conditions
        .clone()
        .with_max_steps(Some(LONG_EPISODE_STEPS));
    for batch in batches {
        let summary = |means: &[f64]| {
            let full_length_count = means
                .iter()
                .filter(|&&mean| mean == f64::from(LONG_EPISODE_STEPS))
                .count();
            [
                Cell::text(batch.method()),
                Cell::count(means.len()),
                Cell::score(compute_mean(means)),
                Cell::count(full_length_count),
            ]
        };
        match batch.published.map(|published| published.grammar) {
            Some(Grammar::Orthogonal) => table.push(Source::Published, summary(&ORTHOGONAL_RUNS)),
            Some(_) => table.push(Source::Published, summary(&OBLIQUE_RUNS)),
            None => {}
        }
        let means = batch
            .runs
            .iter()
            .map(|run| Ok(compute_score(plant, &run.policy, SEEDS, &long_conditions)?.mean));
        let episodes = record_episodes(plant, &batch.best().policy, SEEDS, &default_conditions)?;
        let distance = |step: usize| {
            let rows = episodes
                .iter()
                .filter_map(|episode| episode.input_rows().nth(step - 1));
            let norms: Vec<f64> = rows
                .map(|row| {
                    row.iter()
                        .fold(0.0, |norm, &value| f64::from(value).hypot(norm))
                })
                .collect();
            Cell::Number(compute_mean(&norms), 3)
        };
        let cells = summary(&means.collect::<Result<Vec<_>>>()?);
        table.push(
            Source::Computed,
            cells.into_iter().chain(DISTANCE_STEPS.map(distance)),
        );
    }
    table.notes = vec![
        format!("All were trained on 500 steps. The distance is the best run's mean one from the origin, over {} episodes.", SEEDS.end),
        "Published, as a plot only: the oblique tree stays near the origin, and the orthogonal one does not.".into(),
    ];
    Ok(table)
}
