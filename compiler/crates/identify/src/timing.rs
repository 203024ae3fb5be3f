//! Converts a log's times to seconds, and checks them against the plant's period.

use treeforge_equations::{PlantTemplate, widen_decimal};
use treeforge_trace::series::Run;

use crate::log::Log;
use crate::{MAX_STEPS, compute_median, round_significant};

/// The units that a time column without one may have, in order of preference.
const INFERRED_UNITS: [(f64, &str); 5] = [
    (1e-3, "milliseconds"),
    (1e-6, "microseconds"),
    (1e-9, "nanoseconds"),
    (60.0, "minutes"),
    (86_400.0, "days"),
];
/// Rows this many periods apart are not taken to be in seconds unless the log says so.
const MAX_UNSTATED_RATIO: f64 = 200.0;
/// An interval of this many usual ones is a gap.
const GAP_RATIO: f64 = 1.8;

/// The spacing of a log's rows.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// The mean seconds from one row to the next, without the gaps.
    pub interval: f64,
    /// The standard deviation of those intervals, in seconds.
    pub jitter: f64,
    /// The number of intervals that are far longer than the median.
    pub gap_count: usize,
}

/// A column of times.
pub(crate) struct Clock<'a> {
    pub heading: &'a str,
    pub unit_seconds: Option<f64>,
}

/// Converts the times of `runs` to seconds. Without a `clock` they count steps.
pub(crate) fn convert_times(
    runs: &mut [Run],
    clock: Option<Clock<'_>>,
    period: Option<f32>,
    warnings: &mut Vec<String>,
) -> Result<Option<Timing>, String> {
    let (clock, period) = match (clock, period) {
        (Some(clock), Some(period)) => (clock, widen_decimal(period)),
        (Some(_), None) => {
            for run in runs {
                (run.times.iter_mut().zip(0..)).for_each(|(time, index)| *time = f64::from(index));
            }
            warnings.push(
                "the plant has no `period` line, so each row is taken as one step".to_owned(),
            );
            return Ok(None);
        }
        (None, period) => {
            scale_times(runs, period.map_or(1.0, widen_decimal));
            return Ok(None);
        }
    };
    let heading = clock.heading.escape_debug();
    let intervals = list_intervals(runs);
    let repeated_count = intervals
        .iter()
        .filter(|&&(interval, _)| interval == 0.0)
        .count();
    if repeated_count == intervals.len() {
        return Err(format!("the time in the column `{heading}` never advances"));
    }
    if 4 * repeated_count > intervals.len() {
        runs.iter_mut()
            .for_each(|run| spread_repeated_times(&mut run.times));
        warnings.push(format!("{repeated_count} rows repeat the time of the previous row, so they are spread evenly up to the next time"));
    }

    let mut lengths: Vec<f64> = (list_intervals(runs).iter())
        .map(|entry| entry.0)
        .filter(|&length| length > 0.0)
        .collect();
    let median = compute_median(&mut lengths);
    let inferred_unit =
        (INFERRED_UNITS.iter()).find(|(seconds, _)| (median * seconds / period - 1.0).abs() < 0.05);
    let unit_seconds = match (clock.unit_seconds, inferred_unit) {
        (Some(seconds), _) => seconds,
        (None, Some(&(seconds, name))) => {
            warnings.push(format!("the column `{heading}` states no unit; it is read as {name}, in which the rows are one period apart"));
            seconds
        }
        (None, None)
            if (1.0 / MAX_UNSTATED_RATIO..MAX_UNSTATED_RATIO).contains(&(median / period)) =>
        {
            1.0
        }
        (None, None) => {
            return Err(format!(
                "the column `{heading}` advances by {} a row, but the plant's period is {period} s; state its unit, as in `time (ms)`",
                round_significant(median, 4)
            ));
        }
    };
    scale_times(runs, unit_seconds);
    Ok(Some(check_intervals(
        &list_intervals(runs),
        median * unit_seconds,
        period,
        warnings,
    )))
}

fn scale_times(runs: &mut [Run], factor: f64) {
    (runs.iter_mut().flat_map(|run| &mut run.times)).for_each(|time| *time *= factor);
}

/// The length of each interval, and the row that ends it.
fn list_intervals(runs: &[Run]) -> Vec<(f64, u64)> {
    (runs.iter())
        .flat_map(|run| run.times.windows(2).zip(&run.row_numbers[1..]))
        .map(|(pair, &row_number)| (pair[1] - pair[0], row_number))
        .collect()
}

/// For a clock that is coarser than the rate of the rows.
fn spread_repeated_times(times: &mut [f64]) {
    let (mut start, mut spacing) = (0, 0.0);
    while let Some(&time) = times.get(start) {
        let count = times[start..].partition_point(|&other| other == time);
        if let Some(next) = times.get(start + count) {
            spacing = (next - time) / count as f64;
        }
        for index in 1..count {
            times[start + index] = time + spacing * index as f64;
        }
        start += count;
    }
}

fn check_intervals(
    intervals: &[(f64, u64)],
    median: f64,
    period: f64,
    warnings: &mut Vec<String>,
) -> Timing {
    let (gaps, usual): (Vec<(f64, u64)>, Vec<_>) = (intervals.iter().filter(|entry| entry.0 > 0.0))
        .partition(|entry| entry.0 > GAP_RATIO * median);
    let count = usual.len().max(1) as f64;
    let interval = usual.iter().map(|entry| entry.0).sum::<f64>() / count;
    let variance = usual
        .iter()
        .map(|entry| (entry.0 - interval) * (entry.0 - interval))
        .sum::<f64>()
        / count;
    let timing = Timing {
        interval,
        jitter: variance.sqrt(),
        gap_count: gaps.len(),
    };
    let round = |seconds| round_significant(seconds, 3);
    if (interval / period - 1.0).abs() > 0.02 {
        warnings.push(format!("the rows are {} s apart, but the plant's period is {period} s; the fit follows the logged times", round(interval)));
    }
    if timing.jitter > 0.1 * interval {
        warnings.push(format!(
            "the rows' interval of {} s has a jitter of {} s (standard deviation)",
            round(interval),
            round(timing.jitter)
        ));
    }
    if let Some(&(length, row_number)) = gaps.iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        warnings.push(format!(
            "gaps in time, across which the commands are held: {} (longest: {} s, before row {row_number})",
            gaps.len(), round(length)
        ));
    }
    timing
}

/// The number of simulation steps in a period, so that a faster log has about one for each row.
pub(crate) fn choose_subdivision(logs: &[Log], template: &PlantTemplate) -> u32 {
    let Some(period) = template.interface.period.filter(|_| template.is_continuous) else {
        return 1;
    };
    let period = widen_decimal(period);
    let intervals = logs.iter().filter_map(|log| Some(log.timing?.interval));
    let duration: f64 = (logs.iter().flat_map(|log| &log.runs))
        .filter_map(|run| run.times.last())
        .sum();
    let max_count = (MAX_STEPS as f64 * period / duration / 2.0).floor();
    (period / intervals.fold(period, f64::min))
        .round()
        .min(max_count)
        .max(1.0) as u32
}
