//! How much a controller moves its actuators.

use treeforge_policy::{Controls, Output};
use treeforge_rollout::Episode;

use super::analysis_context::AnalysisContext;
use super::baseline::Comparison;
use super::chart::find_finite_bounds;
use super::page::{
    Html, format_count, format_percent, format_range, format_significant, render_card,
    render_paired_table, truncate_text,
};

const MAX_OUTPUTS: usize = 4;
const MAX_ACTIONS: usize = 8;

/// Of the recorded episodes, beside the baseline's if there is one.
pub(super) fn render_activity(
    context: &AnalysisContext<'_>,
    comparison: Option<&Comparison>,
) -> Html {
    let other_episodes = comparison.map(|comparison| &comparison.recording.episodes[..]);
    let count = other_episodes.unwrap_or(&context.recording.episodes).len();
    let controls = &context.policy.interface.controls;
    let list_rows = |episodes: &[Episode]| match controls {
        Controls::Outputs(outputs) => {
            let ranges = context.plant.description().interface.controls.outputs();
            let columns = std::iter::zip(outputs, ranges)
                .enumerate()
                .take(MAX_OUTPUTS);
            let describe = |(index, (output, plant_output)): (usize, (&Output, &Output))| {
                let select = |episode: &Episode| {
                    episode
                        .actions
                        .iter()
                        .skip(index)
                        .step_by(outputs.len())
                        .copied()
                        .collect()
                };
                describe_output(
                    &output.name,
                    plant_output,
                    &Vec::from_iter(episodes.iter().map(select)),
                )
            };
            columns.flat_map(describe).collect()
        }
        _ => describe_actions(context, episodes),
    };
    let table = render_paired_table(
        list_rows(&context.recording.episodes[..count]),
        other_episodes.map(list_rows),
    );
    let definition = match controls {
        Controls::Outputs(_) => {
            "A limit is an end of the plant's range. A reversal is a change opposite to the previous one."
        }
        _ => "A dwell runs from one change of action to the next.",
    };
    let caption = format!(
        "In the first {}. {definition}",
        format_count(count, "episode")
    );
    render_card("Actuator activity", [table], &caption)
}

/// `series` holds the output's values in each episode.
fn describe_output(name: &str, plant_output: &Output, series: &[Vec<f32>]) -> [[String; 2]; 5] {
    let values = || series.iter().flatten().copied();
    let changes: Vec<Vec<f64>> = (series.iter())
        .map(|values| {
            values
                .windows(2)
                .map(|pair| f64::from(pair[1]) - f64::from(pair[0]))
                .collect()
        })
        .collect();
    let magnitudes = || changes.iter().flatten().map(|change| change.abs());
    let change_count = magnitudes().count().max(1) as f64;
    let count_reversals = |changes: &Vec<f64>| {
        let moves: Vec<f64> = changes
            .iter()
            .copied()
            .filter(|&change| change != 0.0)
            .collect();
        moves
            .windows(2)
            .filter(|pair| pair[0] * pair[1] < 0.0)
            .count()
    };
    let reversal_count: usize = changes.iter().map(count_reversals).sum();
    let range = plant_output.range;
    let saturated_count = values()
        .filter(|&value| value <= range.low || value >= range.high)
        .count();
    [
        ("range used", format_range(values())),
        (
            "steps at a limit",
            format_percent(saturated_count as f64 / values().count() as f64),
        ),
        (
            "mean change per step",
            format_significant(magnitudes().sum::<f64>() / change_count, 3),
        ),
        (
            "largest change",
            format_significant(find_finite_bounds(magnitudes().chain([0.0])).1, 3),
        ),
        (
            "steps with a reversal",
            format_percent(reversal_count as f64 / change_count),
        ),
    ]
    .map(|(label, value)| [format!("{}: {label}", truncate_text(name, 40)), value])
}

fn describe_actions(context: &AnalysisContext<'_>, episodes: &[Episode]) -> Vec<[String; 2]> {
    let (mut change_count, mut dwells) = (0, Vec::new());
    for episode in episodes {
        let runs: Vec<usize> = episode
            .actions
            .chunk_by(|a, b| a == b)
            .map(<[f32]>::len)
            .collect();
        change_count += runs.len() - 1;
        // The episode's start and end cut the outer runs short.
        dwells.extend_from_slice(runs.get(1..runs.len() - 1).unwrap_or_default());
    }
    dwells.sort_unstable();
    let format_dwell = |dwell: Option<&usize>| {
        dwell.map_or("–".into(), |&steps| context.format_duration(steps as f64))
    };
    let changes_per_episode = format_significant(change_count as f64 / episodes.len() as f64, 3);
    let mut rows = vec![
        ["Changes of action per episode".into(), changes_per_episode],
        ["Shortest dwell".into(), format_dwell(dwells.first())],
        [
            "Median dwell".into(),
            format_dwell(dwells.get(dwells.len() / 2)),
        ],
    ];
    let actions = || episodes.iter().flat_map(|episode| &episode.actions);
    let names = context.policy.interface.controls.names();
    rows.extend(
        names
            .iter()
            .enumerate()
            .take(MAX_ACTIONS)
            .map(|(index, name)| {
                let count = actions()
                    .filter(|&&action| action as usize == index)
                    .count();
                let fraction = count as f64 / actions().count() as f64;
                [
                    format!("Steps with {}", truncate_text(name, 40)),
                    format_percent(fraction),
                ]
            }),
    );
    rows
}
