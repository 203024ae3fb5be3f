//! Chooses the steps of a log that a tree can learn from, and counts the others.

use treeforge_policy::{Error, Hint, Result};
use treeforge_trace::{SkippedRows, Trace};

/// Instruments report an overload as 9.9E+37 (SCPI), and loggers as 1E+30 or the largest `f32`.
const MIN_OVERLOAD: f64 = 1e30;
/// What loggers write for a failed reading, with either sign: nines, and the limits of integers.
const ERROR_CODES: [f64; 14] = [
    999.0,
    999.9,
    999.99,
    9999.0,
    9999.9,
    99999.0,
    999_999.0,
    9_999_999.0,
    32767.0,
    32768.0,
    65535.0,
    2_147_483_647.0,
    2_147_483_648.0,
    4_294_967_295.0,
];
/// Such a value is a code only if it is this many times their range away from the other values.
const MIN_CODE_DISTANCE: f64 = 10.0;

/// The steps with a valid number in each column, and the others by reason.
///
/// Only a few steps may lack a number in one of the `required` columns. Any number of them may
/// lack one in the `requested` columns, which the user has named.
pub(super) fn select_steps(
    trace: &Trace,
    required: &[usize],
    requested: &[usize],
) -> Result<(Vec<u32>, Vec<SkippedRows>)> {
    let step_count = trace.step_count();
    let mut is_skipped = vec![false; step_count];
    let mut groups = Vec::new();
    let mut worst: Option<(usize, usize, String)> = None;
    for (position, &index) in required.iter().chain(requested).enumerate() {
        let column = &trace.columns()[index];
        let (name, values) = (column.name(), column.values_with_gaps());
        // Skipping ambiguous cells would drop just the values from 1,000 up.
        if let Some(cell_error) = column
            .first_ambiguity()
            .or(column.first_error().filter(|_| values.is_empty()))
        {
            let is_default_input = position < required.len() && index != trace.action_column();
            let error = Error::content(trace.origin(), cell_error);
            return Err(if is_default_input {
                error.with_hint(Hint::ExcludeColumn(name.to_owned()))
            } else {
                error
            });
        }
        let is_code = build_error_code_filter(values);
        let describe_step = |step: usize| {
            let position = trace.describe_position(step);
            match column.first_error() {
                Some(cell_error)
                    if values.iter().position(|value| value.is_nan()) == Some(step) =>
                {
                    cell_error.to_owned()
                }
                _ if values[step].is_nan() => position,
                _ if values[step].abs() < MIN_OVERLOAD => {
                    format!("{position}, column `{name}`: {}", values[step])
                }
                _ => format!("{position}, column `{name}`: {:E}", values[step]),
            }
        };
        let reasons = [
            format!("with no number in `{name}`"),
            format!("with an overload or error code in `{name}`"),
        ];
        let bad_steps: Vec<usize> = (0..step_count)
            .filter(|&step| values[step].is_nan() || is_code(values[step]))
            .collect();
        for &step in &bad_steps {
            if !std::mem::replace(&mut is_skipped[step], true) {
                let reason = &reasons[usize::from(!values[step].is_nan())];
                SkippedRows::count_row(&mut groups, reason, || describe_step(step));
            }
        }
        if position >= required.len() {
            continue;
        }
        if bad_steps.len() > worst.as_ref().map_or(0, |&(count, ..)| count) {
            worst = Some((bad_steps.len(), index, describe_step(bad_steps[0])));
        }
        let skipped_count: usize = groups.iter().map(|group| group.count).sum();
        if skipped_count > SkippedRows::compute_limit(step_count)
            && let Some((count, index, first)) = &worst
        {
            let name = trace.columns()[*index].name();
            let cause = format!(
                "{first}. Too many rows would be skipped: `{name}` has no valid number on {count} of {step_count}. \
                Fill them in, exclude the column, or list the inputs to learn from the complete rows alone"
            );
            return Err(Error::content(trace.origin(), cause)
                .with_hint(Hint::ExcludeColumn(name.to_owned())));
        }
    }
    let steps = (0..step_count as u32)
        .filter(|&step| !is_skipped[step as usize])
        .collect();
    Ok((steps, groups))
}

/// A predicate for the `values` that are error codes or overloads.
fn build_error_code_filter(values: &[f64]) -> impl Fn(f64) -> bool {
    let may_be_code =
        |value: f64| value.abs() >= ERROR_CODES[0] && ERROR_CODES.contains(&value.abs());
    let (low, high) = (values.iter())
        .filter(|&&value| value.abs() < MIN_OVERLOAD && !may_be_code(value))
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &value| {
            (low.min(value), high.max(value))
        });
    let margin = MIN_CODE_DISTANCE * (high - low);
    // A signal with two levels, such as 0 and 65535, has no range to compare with.
    move |value| {
        value.abs() >= MIN_OVERLOAD
            || low < high && may_be_code(value) && !(low - margin..=high + margin).contains(&value)
    }
}
