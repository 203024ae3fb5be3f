//! Accumulators that are wide and fast enough for loads which no episode had.

use treeforge_policy::{Law, LetForm, Range, Sum};

use super::Context;
use super::archive::Archive;
use super::evaluator::Result;
use super::race::Race;
use super::rng::Rng;

/// `law` with each accumulator's range widened until it can move an output across its whole range, as
/// far as that costs next to nothing. Tuning leaves an end anywhere outside what the episodes reach, so
/// one that is wider than that is narrowed, which bounds windup. Its `max_increment` is raised likewise.
pub fn widen_accumulators(
    law: &Law,
    archive: &Archive,
    context: &Context<'_>,
    rng: &mut Rng,
) -> Result<Law> {
    /// For each end: the most that it is multiplied by, and the terms that this is worth.
    const OPTIONS: [(f32, f64); 3] = [(f32::MAX, 8.0), (2.0, 5.0), (1.0, 0.0)];
    /// What higher increments are worth, as a fraction of the scale of the returns.
    const INCREMENT_WORTH: f64 = 0.007;
    let widen = |[low, high]: [(f32, f64); 2]| {
        let mut entry = archive.create_entry(widen_by(law, [low.0, high.0], context), context);
        entry.penalty -= (low.1 + high.1) * archive.penalty.per_term;
        entry
    };
    let pairs = OPTIONS
        .into_iter()
        .flat_map(|low| OPTIONS.map(|high| [low, high]));
    let unchanged = archive.create_entry(law.clone(), context);
    let race = Race {
        min_survivors: 2,
        ..context.create_comparison_race(rng)
    };
    let mut ranking = race.rank(pairs.map(widen).chain([unchanged]), &context.evaluator)?;
    let widened = archive.create_entry(ranking.swap_remove(0).law, context);
    let mut faster = archive.create_entry(raise_increments(&widened.law, context), context);
    faster.penalty -= INCREMENT_WORTH * archive.penalty.scale;
    Ok(race
        .rank([widened, faster], &context.evaluator)?
        .swap_remove(0)
        .law)
}

/// Tuning leaves a `max_increment` just high enough for the largest simulated load.
fn raise_increments(law: &Law, context: &Context<'_>) -> Law {
    const FACTOR: f32 = 1.25;
    let mut result = law.clone();
    for line in &mut result.lets[context.skeleton().line_count()..] {
        if let LetForm::Accumulate {
            max_increment: Some(limit),
            ..
        } = &mut line.form
        {
            *limit = (FACTOR * *limit).min(f32::MAX);
        }
    }
    result
}

fn widen_by(law: &Law, [low_factor, high_factor]: [f32; 2], context: &Context<'_>) -> Law {
    let (mut result, interface) = (law.clone(), &context.task().interface);
    let lines = (interface.inputs.len()..).zip(&mut result.lets);
    for (input, line) in lines.skip(context.skeleton().line_count()) {
        let compute_reach = |(sum, output): (&Sum, &treeforge_policy::Output)| {
            let term = sum.terms().find(|term| term.input == input)?;
            Some(2.0 * output.range.to_search_range().half_width() / term.weight.abs())
        };
        let sums = (law.tree.leaves())
            .flat_map(|leaf| leaf.sums().iter().zip(interface.controls.outputs()));
        let reach = sums.filter_map(compute_reach).fold(f32::INFINITY, f32::min);
        if let LetForm::Accumulate { range, .. } = &mut line.form
            && reach.is_finite()
        {
            *range = Range {
                low: (range.low * low_factor)
                    .min(range.low)
                    .max(-reach.max(-range.high)),
                high: (range.high * high_factor)
                    .max(range.high)
                    .min(reach.max(range.low)),
            };
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{parse_law, with_context};
    use super::*;

    #[test]
    fn an_end_widens_by_its_factor_until_the_output_can_cross_its_range() {
        with_context("MountainCarContinuous-v0", 0, |context, _| {
            let parse = |range| {
                let text = format!("let sum = accumulate(v) in {range}  u = -0.25*sum");
                parse_law("inputs x, v outputs u in [-1, 1]", &text)
            };
            let widen = |range| widen_by(&parse(range), [2.0, f32::MAX], context);
            assert_eq!(widen("[-1, 1]"), parse("[-2, 8]"));
            assert_eq!(widen("[-6, 20]"), parse("[-8, 8]"));
        });
    }
}
