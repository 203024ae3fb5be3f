//! Finds the columns of a trace that are a probability distribution.

use treeforge_trace::Trace;

/// The tolerance of a row's sum around 1, per entry: entries may be rounded to two decimal places.
const ROUNDING_TOLERANCE: f64 = 0.0051;
/// Up to this many columns of probabilities, every subset is tried; beyond it, only contiguous
/// ones.
const MAX_EXHAUSTIVE_COLUMNS: usize = 12;

/// The set of columns whose sum is nearest to 1 on every row, and that contains one of the `used`
/// ones.
pub(super) fn find_belief_columns(trace: &Trace, used: &[usize]) -> Vec<usize> {
    let probabilities: Vec<(usize, &[f64])> = (trace.measurement_columns())
        .filter_map(|column| Some((column, trace.columns()[column].values()?)))
        .filter(|(_, values)| values.iter().all(|value| (0.0..=1.0).contains(value)))
        .take(treeforge_policy::MAX_INPUTS)
        .collect();
    let count = probabilities.len();
    let subsets: Vec<Vec<usize>> = if count <= MAX_EXHAUSTIVE_COLUMNS {
        (0..1_usize << count)
            .map(|bits| (0..count).filter(|index| bits >> index & 1 == 1).collect())
            .collect()
    } else {
        (0..count)
            .flat_map(|first| (first..count).map(move |last| (first..=last).collect()))
            .collect()
    };
    let compute_error = |subset: &[usize]| {
        (0..trace.step_count()).try_fold(0.0, |total, step| {
            let error = (subset
                .iter()
                .map(|&index| probabilities[index].1[step])
                .sum::<f64>()
                - 1.0)
                .abs();
            (error <= (ROUNDING_TOLERANCE * subset.len() as f64).min(0.05)).then_some(total + error)
        })
    };
    let count_used = |subset: &[usize]| {
        subset
            .iter()
            .filter(|&&index| used.contains(&probabilities[index].0))
            .count()
    };
    (subsets
        .iter()
        .filter(|subset| subset.len() > 1 && count_used(subset) > 0))
    .filter_map(|subset| Some((compute_error(subset)?, subset)))
    .min_by(|a, b| {
        a.0.total_cmp(&b.0)
            .then(count_used(b.1).cmp(&count_used(a.1)))
    })
    .map(|(_, subset)| subset.iter().map(|&index| probabilities[index].0).collect())
    .unwrap_or_default()
}
