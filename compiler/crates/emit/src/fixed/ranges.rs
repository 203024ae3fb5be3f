//! The range over which fixed point must represent each `let` line.
//!
//! A line's extent follows from the declared ranges. It is then cut to the magnitude beyond which
//! nothing that reads the line can tell one value from another. That keeps the resolution of an
//! accumulator whose declared range is far wider than its useful one.

use treeforge_policy::{Error, Hint, LetForm, Policy, Range, Result, Sum, Term};

use super::add_constants;

/// A minimum and a maximum.
type Interval = [f64; 2];

/// The factor by which a range exceeds the magnitude that it must represent, as headroom for rounding.
const MARGIN: f64 = 1.0625;

/// The range of each line of `policy`, all of whose inputs have ranges.
pub(super) fn compute_line_ranges(policy: &Policy) -> Result<Vec<Range>> {
    let (input_count, outputs) = (
        policy.interface.inputs.len(),
        policy.interface.controls.outputs(),
    );
    let extents = compute_extents(policy);
    let mut magnitudes = vec![0.0; extents.len()];
    let mut thresholds = vec![Vec::new(); extents.len()];
    for condition in policy.tree.conditions() {
        let threshold = f64::from(condition.threshold);
        raise_magnitudes(&mut magnitudes, &extents, &condition.terms, [threshold; 2]);
        if let Some(operand) = condition.axis_aligned_input() {
            thresholds[operand].push(threshold);
        }
    }
    for leaf in policy.tree.leaves() {
        for (sum, output) in leaf.sums().iter().zip(outputs) {
            raise_magnitudes_for_sum(&mut magnitudes, &extents, sum, to_interval(output.range));
        }
    }
    let mut ranges = Vec::new();
    for (index, line) in policy.lets.iter().enumerate().rev() {
        let operand = input_count + index;
        let (magnitude, [mut low, mut high]) = (MARGIN * magnitudes[operand], extents[operand]);
        if magnitude > 0.0 && low < magnitude && high > -magnitude {
            (low, high) = (low.max(-magnitude), high.min(magnitude));
        }
        let distinguished = match line.form {
            LetForm::Plain { .. } => [low, high],
            LetForm::Accumulate {
                max_increment: Some(bound),
                ..
            } => [-f64::from(bound), f64::from(bound)],
            _ => [f64::NEG_INFINITY, f64::INFINITY],
        };
        if let Some(sum) = line.form.sum() {
            raise_magnitudes_for_sum(&mut magnitudes, &extents, sum, distinguished);
        }
        // A branch beyond the extent, such as a trip, must stay reachable.
        for &threshold in &thresholds[operand] {
            let headroom = (MARGIN - 1.0) * (threshold - low.midpoint(high)).abs();
            (low, high) = (
                low.min(threshold - headroom),
                high.max(threshold + headroom),
            );
        }
        let range = Range {
            low: low as f32,
            high: high as f32,
        };
        let is_bounded = |range: Range| range.to_search_range() == range;
        let keeps_range = matches!(line.form, LetForm::Accumulate { .. });
        let declared = line.form.declared_range().filter(|_| keeps_range);
        if !(is_bounded(range) && declared.is_none_or(is_bounded)) {
            return Err(Error::Invalid(format!(
                "fixed point needs a bounded range for the line `{}`; narrow its range or those \
                 of its inputs, or use floating point",
                line.name
            ))
            .with_hint(Hint::UseFloatingPoint));
        }
        ranges.push(range);
    }
    ranges.reverse();
    Ok(ranges)
}

/// The values that each input and line can take while the inputs stay within their ranges.
fn compute_extents(policy: &Policy) -> Vec<Interval> {
    let (input_count, interface) = (policy.interface.inputs.len(), policy.tree_interface());
    let declared =
        |operand: usize| to_interval(interface.inputs[operand].range.unwrap_or(Range::ALL));
    let mut extents: Vec<Interval> = (0..input_count).map(declared).collect();
    let is_difference = |operand: usize| {
        let line = operand.checked_sub(input_count);
        line.is_some_and(|index| matches!(policy.lets[index].form, LetForm::Diff { .. }))
    };
    for line in &policy.lets {
        let [min, max] = declared(extents.len());
        let extent = match &line.form {
            LetForm::Plain { sum, .. } => {
                compute_extent(sum, |operand| extents[operand]).map(|end| end.clamp(min, max))
            }
            // Consecutive differences telescope, so a filter reaches `alpha` times their extent.
            LetForm::Lowpass { sum, alpha } => compute_extent(sum, |operand| {
                let gain = if is_difference(operand) { *alpha } else { 1.0 };
                extents[operand].map(|end| end * f64::from(gain))
            }),
            LetForm::Diff { sum } => {
                let [low, high] = compute_extent(sum, |operand| extents[operand]);
                [low - high, high - low]
            }
            _ => [min, max],
        };
        // Finite ends keep the later arithmetic free of NaN.
        extents.push(extent.map(|end| end.clamp(f32::MIN.into(), f32::MAX.into())));
    }
    extents
}

fn compute_extent(sum: &Sum, get_extent: impl Fn(usize) -> Interval) -> Interval {
    sum.terms()
        .fold([add_constants(sum); 2], |[low, high], term| {
            let [min, max] = scale_interval(get_extent(term.input), term.weight);
            [low + min, high + max]
        })
}

fn raise_magnitudes_for_sum(
    magnitudes: &mut [f64],
    extents: &[Interval],
    sum: &Sum,
    distinguished: Interval,
) {
    let (terms, constant): (Vec<Term>, _) = (sum.terms().collect(), add_constants(sum));
    raise_magnitudes(
        magnitudes,
        extents,
        &terms,
        distinguished.map(|end| end - constant),
    );
}

/// Raises each operand's entry in `magnitudes` to that at which it alone takes the sum of `terms`
/// out of the `distinguished` interval, beyond which the sum's reader saturates.
fn raise_magnitudes(
    magnitudes: &mut [f64],
    extents: &[Interval],
    terms: &[Term],
    distinguished: Interval,
) {
    let sum_weights = |input: usize| {
        let weights = terms.iter().filter(|term| term.input == input);
        weights.map(|term| f64::from(term.weight)).sum::<f64>()
    };
    for term in terms {
        let others = terms.iter().filter(|other| other.input != term.input);
        let [low, high] = others.fold(distinguished, |[low, high], other| {
            let [min, max] = scale_interval(extents[other.input], other.weight);
            [low - max, high - min]
        });
        let weight = sum_weights(term.input).abs();
        if weight > 0.0 {
            let magnitude = low.abs().max(high.abs()) / weight;
            // A sum that saturates at zero needs only a sign, which no range can be derived from.
            let magnitude = if magnitude > 0.0 {
                magnitude
            } else {
                f64::INFINITY
            };
            magnitudes[term.input] = magnitudes[term.input].max(magnitude);
        }
    }
}

fn scale_interval(interval: Interval, weight: f32) -> Interval {
    let [a, b] = interval.map(|end| end * f64::from(weight));
    [a.min(b), a.max(b)]
}

fn to_interval(range: Range) -> Interval {
    [range.low.into(), range.high.into()]
}
