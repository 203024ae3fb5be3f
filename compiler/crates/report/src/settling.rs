//! Which inputs settle, in which episodes, and at which values.

use treeforge_policy::Result;
use treeforge_rollout::{Episode, InputStatistics};

use super::analysis_context::AnalysisContext;
use super::chart::{Axis, DATA_COLOUR, Mark, find_finite_bounds, render_chart, tint};
use super::page::{
    Html, format_count, format_percent, format_range, format_significant, render_card,
    render_table, truncate_text,
};

/// The half-width of the settling band, as a fraction of the input's standard deviation under
/// random actions.
const BAND_FRACTION: f32 = 0.05;
/// The largest difference between the means of the last two eighths of an episode, as a fraction
/// of the input's range in it. A constant drift gives 1/8, however slow it is.
const MAX_DRIFT_FRACTION: f32 = 0.1;
/// A shorter episode has too few steps in its last quarter.
const MIN_LENGTH: usize = 16;
const MAX_LISTED_INPUTS: usize = 12;
const MAX_POINTS: usize = 125;

/// Nothing if most episodes terminate. Lists the first inputs of `ranking`.
pub(super) fn analyze_settling(context: &AnalysisContext<'_>, ranking: &[usize]) -> Result<Html> {
    // The bands take 16 episodes of random actions, which the budget must cover.
    if !context.is_mostly_truncated()
        || (context.conditions.max_steps as usize) < MIN_LENGTH
        || context.count_episodes_per_variant(0.15, 8).is_none()
    {
        return Ok(Html::default());
    }
    let (episodes, statistics) = (&context.recording.episodes, context.get_input_statistics()?);
    let bands: Vec<f32> = (statistics.iter())
        .map(|input| BAND_FRACTION * input.standard_deviation)
        .collect();
    // One row per episode, one column per input.
    let equilibria: Vec<Vec<Option<f32>>> = (episodes.iter())
        .map(|episode| {
            let find = |(input, &band)| {
                let values: Vec<f32> = episode.input_rows().map(|row| row[input]).collect();
                find_equilibrium(&values, band).filter(|_| !episode.outcome.terminated)
            };
            bands.iter().enumerate().map(find).collect()
        })
        .collect();
    let settled: Vec<(&Episode, Vec<f32>)> = std::iter::zip(episodes, &equilibria)
        .filter_map(|(episode, row)| Some((episode, row.iter().copied().collect::<Option<_>>()?)))
        .collect();

    let format_row = |&input: &usize| {
        // Without this, an input that converges to 0 is listed at its last rounding error.
        let resolution = 1e-3 * bands[input];
        let flush_to_zero = |value: f32| if value.abs() < resolution { 0.0 } else { value };
        let values = || {
            equilibria
                .iter()
                .filter_map(|row| row[input].map(flush_to_zero))
        };
        let unsettled = std::iter::zip(episodes, &equilibria)
            .filter(|(_, row)| row[input].is_none())
            .flat_map(|(episode, _)| episode.input_rows().skip(episode.rewards.len() * 3 / 4));
        [
            truncate_text(&context.policy.interface.inputs[input].name, 40),
            format!("±{}", format_significant(bands[input].into(), 2)),
            format!("{} of {}", values().count(), episodes.len()),
            format_range(values()),
            format_range(unsettled.map(|row| row[input])),
        ]
    };
    let mut inputs: Vec<usize> = ranking.iter().copied().take(MAX_LISTED_INPUTS).collect();
    inputs.sort_unstable();
    let rows = render_table(
        ["Input", "Band", "Settles in", "At", "Otherwise"],
        inputs.iter().map(format_row),
    );
    let lengths = episodes.iter().map(|episode| episode.rewards.len());
    let caption = format!(
        "All inputs settle in {} of the first {}, recorded for up to {} steps. An input settles if the episode does \
         not terminate and, over its last quarter, the input stays within the band and does not drift. The band is {} \
         of its standard deviation under random actions. “At” gives the lowest and highest value at which it settles, \
         and “Otherwise” its range over the last quarter of the other episodes.",
        settled.len(),
        format_count(episodes.len(), "episode"),
        lengths.max().unwrap_or(0),
        format_percent(BAND_FRACTION.into())
    );
    Ok(Html::from_iter([
        render_card("Settling", [rows], &caption),
        plot_distance(&settled, statistics),
    ]))
}

/// The mean of the last quarter of `values`, if they stay within ±`band` of it and do not drift.
fn find_equilibrium(values: &[f32], band: f32) -> Option<f32> {
    if values.len() < MIN_LENGTH {
        return None;
    }
    let summarize = |values: &[f32]| InputStatistics::from_values(values.iter().copied());
    let tail = &values[values.len() * 3 / 4..];
    let (first_half, second_half) = tail.split_at(tail.len() / 2);
    let drift = (summarize(second_half).mean - summarize(first_half).mean).abs();
    let (
        InputStatistics {
            min: low,
            max: high,
            ..
        },
        mean,
    ) = (summarize(values), summarize(tail).mean);
    let is_within_band = tail.iter().all(|value| (value - mean).abs() <= band);
    (is_within_band && drift <= MAX_DRIFT_FRACTION * (high - low)).then_some(mean)
}

/// The distance of each of the `settled` episodes from its own equilibrium, over time.
fn plot_distance(settled: &[(&Episode, Vec<f32>)], statistics: &[InputStatistics]) -> Html {
    // None of them terminated, so all have one length.
    let Some(length) = settled.first().map(|(episode, _)| episode.rewards.len()) else {
        return Html::default();
    };
    let compute_distance = |row: &[f32], equilibrium: &[f32]| {
        let squares = (row.iter().zip(equilibrium).zip(statistics))
            .filter(|(_, input)| input.standard_deviation > 0.0)
            .map(|((value, center), input)| {
                f64::from((value - center) / input.standard_deviation).powi(2)
            });
        squares.sum::<f64>().sqrt()
    };
    let stride = length.div_ceil(MAX_POINTS);
    let (mut means, mut lows, mut highs) = (Vec::new(), Vec::new(), Vec::new());
    for step in (0..length).step_by(stride) {
        let distances: Vec<f64> = (settled.iter())
            .flat_map(|(episode, equilibrium)| {
                let rows = episode.input_rows().skip(step).take(stride);
                rows.map(|row| compute_distance(row, equilibrium))
            })
            .collect();
        let (low, high) = find_finite_bounds(distances.iter().copied());
        let mean = distances.iter().sum::<f64>() / distances.len() as f64;
        means.push((step as f64, mean));
        lows.push((step as f64, low));
        highs.push((step as f64, high));
    }
    let max_distance = find_finite_bounds(highs.iter().map(|point| point.1)).1;
    let band = Mark::Area(
        highs.into_iter().chain(lows.into_iter().rev()).collect(),
        tint(DATA_COLOUR, 0.25),
    );
    let figure = render_chart(
        &Axis::between("step", 0.0, length as f64),
        &Axis::between("distance", 0.0, 1.05 * max_distance),
        [band, Mark::Line(means, DATA_COLOUR, 2)],
    );
    let caption = format!(
        "Only the {} in which all inputs settle: the mean and the range of the distance from each episode's own \
         equilibrium. Each input is in units of its standard deviation under random actions.",
        format_count(settled.len(), "episode")
    );
    render_card("Distance from equilibrium", [figure], &caption)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_signal_that_comes_to_rest_has_an_equilibrium() {
        let find_for = |signal: fn(f32) -> f32| {
            let values: Vec<f32> = (0..200_u8).map(|step| signal(step.into())).collect();
            find_equilibrium(&values, 0.1)
        };
        assert_eq!(find_for(|step| 3.25 + 9.0 * 0.5_f32.powf(step)), Some(3.25));
        assert_eq!(find_for(|_| -0.3), Some(-0.3));
        assert_eq!(find_for(|step| (0.3 * step).cos()), None);
        assert_eq!(find_for(|step| 1e-5 * step), None);
        assert_eq!(find_for(|_| f32::NAN), None);
    }
}
