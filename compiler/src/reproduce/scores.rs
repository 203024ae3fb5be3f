//! Scores and complexity over runs, and whether the methods differ.

use super::experiments::{Experiment, PUBLISHED_RUNS};
use super::rank::compute_mann_whitney_p;
use super::runs::Batch;
use super::{Cell, Source, Table};

pub(super) fn compute_mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// As in the paper, the sum of squares is divided by the number of runs.
fn compute_standard_deviation(values: &[f64]) -> Option<f64> {
    let centre = compute_mean(values);
    let squares: Vec<f64> = values
        .iter()
        .map(|value| (value - centre).powi(2))
        .collect();
    (values.len() > 1).then(|| compute_mean(&squares).sqrt())
}

pub(super) fn build_score_table(experiment: &Experiment, batches: &[Batch]) -> Table {
    let columns = [
        "method",
        "runs",
        "mean",
        "sd",
        "solved",
        "best",
        "M of best",
        "mean M",
        "seconds a run",
    ];
    let mut table = Table::new(format!("{}: test scores", experiment.plant), columns);
    let episodes = batches
        .iter()
        .flat_map(|batch| &batch.runs)
        .map(|run| run.summary.episodes)
        .min();
    table.notes.push(format!(
        "Each computed run is scored on at least {} unseen episodes. `best` is the highest of those scores.",
        episodes.unwrap_or(0)
    ));
    for batch in batches {
        if let Some(published) = batch.published {
            let cells = [
                Cell::text(batch.method()),
                Cell::count(PUBLISHED_RUNS),
                Cell::score(published.over_runs.map(|(mean, _)| mean)),
                Cell::score(published.over_runs.map(|(_, sd)| sd)),
                Cell::count(published.solved),
                Cell::score(published.best.0),
                Cell::complexity(published.best.1),
            ];
            table.push(Source::Published, cells);
        }
        let (scores, best) = (batch.scores(), &batch.best().summary);
        let seconds: Vec<f64> = batch.runs.iter().map(|run| run.summary.seconds).collect();
        let cells = [
            Cell::text(batch.method()),
            Cell::count(scores.len()),
            Cell::score(compute_mean(&scores)),
            Cell::score(compute_standard_deviation(&scores)),
            Cell::count(
                experiment
                    .solved
                    .map(|threshold| scores.iter().filter(|&&score| score >= threshold).count()),
            ),
            Cell::score(best.mean),
            Cell::complexity(best.complexity),
            Cell::complexity(compute_mean(&batch.complexities())),
            Cell::Number(compute_mean(&seconds), 1),
        ];
        table.push(Source::Computed, cells);
        table.notes.extend(describe_batch(batch));
    }
    table
        .notes
        .extend(experiment.notes.iter().map(|&note| note.to_owned()));
    table
}

/// Whether a batch was stopped early, or else how it compares with the paper.
fn describe_batch(batch: &Batch) -> Option<String> {
    let method = batch.method();
    if let Some(steps) = batch.budget {
        return Some(format!(
            "`{method}` was stopped at {steps} steps; --full runs it to completion."
        ));
    }
    let (scores, (published_mean, published_sd)) = (batch.scores(), batch.published?.over_runs?);
    let variance = |sd: f64, runs: usize| sd * sd / (runs - 1) as f64;
    let error = (variance(compute_standard_deviation(&scores)?, scores.len())
        + variance(published_sd, PUBLISHED_RUNS))
    .sqrt();
    let gap = compute_mean(&scores) - published_mean;
    let verdict = if gap.abs() > 2.0 * error {
        "disagrees"
    } else {
        "agrees"
    };
    Some(format!(
        "`{method}` {verdict} with the paper: the means differ by {gap:+.2}, with a standard error of {error:.2}."
    ))
}

/// Each pair of methods; nothing if there is only one run of each.
pub(super) fn build_rank_test_table(experiment: &Experiment, batches: &[Batch]) -> Option<Table> {
    let columns = [
        "method",
        "against",
        "gain in score",
        "p of score",
        "change in M",
        "p of M",
    ];
    let mut table = Table::new(format!("{}: rank tests", experiment.plant), columns);
    for (index, batch) in batches.iter().enumerate() {
        for other in &batches[..index] {
            let test = |figures: fn(&Batch) -> Vec<f64>| {
                let (batch_values, other_values) = (figures(batch), figures(other));
                [
                    Cell::score(compute_mean(&batch_values) - compute_mean(&other_values)),
                    Cell::Number(compute_mann_whitney_p(&batch_values, &other_values), 5),
                ]
            };
            let names = [batch, other].map(|batch| Cell::text(batch.method()));
            table.push(
                Source::Computed,
                [names, test(Batch::scores), test(Batch::complexities)].concat(),
            );
        }
    }
    table
        .notes
        .push("p is from the exact two-sided Mann-Whitney test over the runs.".into());
    batches
        .iter()
        .all(|batch| batch.runs.len() > 1)
        .then_some(table)
}
