//! Finds an `f32` input that gives required outcomes to a list of conditions.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use treeforge_policy::region::Region;
use treeforge_policy::{Comparison, Condition, Interface, Range};

use super::deadline::Deadline;
use super::derived::DerivedInputs;
use super::exact::{self, Exact};
use super::formula::Negate;
use super::inequality::{is_lower_bound, is_strict};
use super::simplex::{Row, find_feasible_point};

pub(super) type ConditionOutcome<'a> = (&'a Condition, bool);

pub(super) enum Witness {
    /// It is proven that there is none.
    None,
    /// Rounding may admit one, but none was found.
    WithinRounding,
    /// `has_margin` if it is not on the boundary of a weighted sum.
    Found { inputs: Vec<f32>, has_margin: bool },
}

/// The margins inside its bounds at which a point is sought, as fractions of their magnitude: for
/// axis-aligned conditions, and for weighted sums.
const MARGINS: [(f64, f64); 7] = [
    (1e-1, 1e-1),
    (1e-2, 1e-2),
    (1e-4, 1e-4),
    (0.0, 1e-2),
    (0.0, 1e-4),
    (0.0, 1e-6),
    (0.0, 0.0),
];

/// Every input of the `interface` must have a range.
pub(super) fn find_witness(
    outcomes: &[ConditionOutcome<'_>],
    interface: &Interface,
    derived: &DerivedInputs<'_>,
) -> Witness {
    if has_conflict(outcomes, interface) {
        return Witness::None;
    }
    let ranges = narrow_ranges(outcomes, interface);
    let form = |terms: &mut dyn Iterator<Item = (usize, f32)>| {
        let mut form = vec![Exact::ZERO; ranges.len()];
        terms.for_each(|(input, weight)| form[input] += exact::from_float(weight));
        form
    };
    let units: Vec<_> = (0..ranges.len())
        .map(|input| form(&mut [(input, 1.0)].into_iter()))
        .collect();
    let forms: Vec<_> = outcomes
        .iter()
        .map(|(condition, _)| {
            form(&mut condition.terms.iter().map(|term| (term.input, term.weight)))
        })
        .collect();
    let solve = |margin: &dyn Fn(&Condition) -> f64| {
        let range_rows = (units.iter().zip(&ranges)).map(|(unit, range)| {
            Row::new(unit)
                .with_lower_bound(exact::from_float(range.low), false)
                .with_upper_bound(exact::from_float(range.high), false)
        });
        let condition_rows = forms
            .iter()
            .zip(outcomes)
            .map(|(form, &(condition, outcome))| {
                build_row(form, condition, outcome, margin(condition))
            });
        let point = find_feasible_point(
            &range_rows.chain(condition_rows).collect::<Vec<_>>(),
            ranges.len(),
            Deadline::NEVER,
        )
        .ok()??;
        Some(
            point
                .iter()
                .map(|value| value.to_f32().value())
                .collect::<Vec<f32>>(),
        )
    };
    let Some(mut edge) = solve(&|condition| -bound_rounding_error(condition, &ranges)) else {
        return Witness::None;
    };
    let gives_all_outcomes = |inputs: &[f32]| {
        outcomes
            .iter()
            .all(|&(condition, outcome)| condition.holds(inputs) == outcome)
    };
    for (axis_margin, sum_margin) in MARGINS {
        let margin = |condition: &Condition| {
            compute_max_magnitude(condition, &ranges, Range::to_search_range)
                * if derived.is_definition(condition) {
                    0.0
                } else if condition.axis_aligned_input().is_some() {
                    axis_margin
                } else {
                    sum_margin
                }
        };
        let Some(inputs) = solve(&margin) else {
            continue;
        };
        let shortened = (0..9).map(|digits| {
            let short = inputs.iter().zip(&ranges).map(|(value, range)| {
                range.clamp(format!("{value:.digits$e}").parse().unwrap_or(*value))
            });
            let mut short: Vec<f32> = short.collect();
            derived.complete_values(&mut short);
            short
        });
        let is_well_inside = |inputs: &Vec<f32>| {
            gives_all_outcomes(inputs)
                && outcomes.iter().all(|(condition, _)| {
                    f64::from(condition.compute_sum(inputs) - condition.threshold).abs()
                        >= margin(condition) / 2.0
                })
        };
        if let Some(inputs) = shortened.into_iter().find(is_well_inside) {
            return Witness::Found {
                inputs,
                has_margin: sum_margin > 0.0,
            };
        }
        edge = inputs;
    }
    iter_neighbours(&edge, &ranges)
        .find(|inputs| gives_all_outcomes(inputs))
        .or_else(|| search_boundaries(outcomes, &edge, &ranges))
        .map_or(Witness::WithinRounding, |inputs| Witness::Found {
            inputs,
            has_margin: false,
        })
}

/// Whether the bounds on single inputs exclude an outcome, in any order of the conditions.
fn has_conflict(outcomes: &[ConditionOutcome<'_>], interface: &Interface) -> bool {
    let mut sorted = outcomes.to_vec();
    sorted.sort_by_key(|(condition, _)| condition.terms.len());
    let narrowed = sorted.into_iter().try_fold(
        Region::from_interface(interface),
        |region, (condition, outcome)| {
            (region.find_constant_value(condition) != Some(!outcome))
                .then(|| region.restrict(condition, outcome))
        },
    );
    narrowed.is_none()
}

/// The range of each input, within the thresholds of the conditions on that input alone.
fn narrow_ranges(outcomes: &[ConditionOutcome<'_>], interface: &Interface) -> Vec<Range> {
    let mut ranges: Vec<Range> = interface
        .inputs
        .iter()
        .filter_map(|input| input.range)
        .collect();
    for &(condition, outcome) in outcomes {
        if let Some(range) = condition
            .axis_aligned_input()
            .map(|input| &mut ranges[input])
        {
            if is_lower_bound(condition.comparison) == outcome {
                range.low = range.clamp(condition.threshold);
            } else {
                range.high = range.clamp(condition.threshold);
            }
        }
    }
    ranges
}

/// Two sums that differ only in their rounding disagree at scattered points of their boundary, and
/// rarely at the round numbers of a linear program's vertex. So this starts from random points, and
/// moves one input at a time just across a condition that has the wrong outcome.
fn search_boundaries(
    outcomes: &[ConditionOutcome<'_>],
    vertex: &[f32],
    ranges: &[Range],
) -> Option<Vec<f32>> {
    const START_COUNT: usize = 128;
    const MOVE_COUNT: usize = 16;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    (0..START_COUNT).find_map(|start| {
        let random_fraction = [1.0, 0.1][start % 2];
        let mut point: Vec<f32> = (vertex.iter().zip(ranges))
            .map(|(&value, range)| {
                range.clamp(
                    value * (1.0 - random_fraction)
                        + range.to_search_range().interpolate(rng.random()) * random_fraction,
                )
            })
            .collect();
        for _ in 0..MOVE_COUNT {
            let Some(&violating) = outcomes
                .iter()
                .find(|(condition, outcome)| condition.holds(&point) != *outcome)
            else {
                return Some(point);
            };
            let input = violating.0.terms.choose(&mut rng)?.input;
            cross_boundary(&mut point, input, ranges[input], violating);
        }
        None
    })
}

/// Moves `input` to the nearest value in `range` that gives the `outcome`, if there is one.
fn cross_boundary(
    point: &mut [f32],
    input: usize,
    range: Range,
    (condition, outcome): ConditionOutcome<'_>,
) {
    let mut violating = point[input];
    let mut gives_outcome = |value: f32| {
        point[input] = value;
        condition.holds(point) == outcome
    };
    let Some(mut satisfying) = [range.low, range.high]
        .into_iter()
        .find(|&end| gives_outcome(end))
    else {
        point[input] = violating;
        return;
    };
    loop {
        match violating.midpoint(satisfying) {
            middle if middle == violating || middle == satisfying => {
                break point[input] = satisfying;
            }
            middle if gives_outcome(middle) => satisfying = middle,
            middle => violating = middle,
        }
    }
}

/// The constraint that the exact sum gives this `outcome` by at least `margin`.
fn build_row<'a>(form: &'a [Exact], condition: &Condition, outcome: bool, margin: f64) -> Row<'a> {
    let comparison: Comparison = if outcome {
        condition.comparison
    } else {
        condition.comparison.negated()
    };
    let edge = |step: fn(f32) -> f32| {
        let edge = if is_strict(comparison) {
            step(condition.threshold)
        } else {
            condition.threshold
        };
        exact::from_float(f64::from(edge).clamp(-1e39, 1e39))
    };
    if is_lower_bound(comparison) {
        Row::new(form).with_lower_bound(edge(f32::next_up) + exact::from_float(margin), false)
    } else {
        Row::new(form).with_upper_bound(edge(f32::next_down) - exact::from_float(margin), false)
    }
}

/// The maximum magnitude of a condition's sum, on the `part` of each range.
fn compute_max_magnitude(condition: &Condition, ranges: &[Range], part: fn(Range) -> Range) -> f64 {
    let terms = condition.terms.iter().map(|term| {
        let Range { low, high } = part(ranges[term.input]);
        f64::from(term.weight.abs()) * f64::from(low.abs().max(high.abs()))
    });
    terms.sum()
}

/// A bound on the error of the sum in `f32`.
fn bound_rounding_error(condition: &Condition, ranges: &[Range]) -> f64 {
    let magnitude = compute_max_magnitude(condition, ranges, |range| range);
    match condition.axis_aligned_input() {
        Some(_) => 0.0,
        // It may overflow, and then says nothing about the true sum.
        None if magnitude > f64::from(f32::MAX) => magnitude + 1e39,
        None => {
            (magnitude * f64::from(f32::EPSILON) + f64::from(f32::MIN_POSITIVE))
                * condition.terms.len() as f64
        }
    }
}

/// The point, and those a few floats away along one input.
fn iter_neighbours(point: &[f32], ranges: &[Range]) -> impl Iterator<Item = Vec<f32>> {
    const MAX_ULPS: usize = 16;
    (0..point.len()).flat_map(move |input| {
        let iter_floats = move |step: fn(f32) -> f32| {
            std::iter::successors(Some(point[input]), move |&value| Some(step(value)))
                .take(MAX_ULPS)
        };
        iter_floats(f32::next_up)
            .chain(iter_floats(f32::next_down))
            .map(move |value| {
                let mut moved = point.to_vec();
                moved[input] = ranges[input].clamp(value);
                moved
            })
    })
}
