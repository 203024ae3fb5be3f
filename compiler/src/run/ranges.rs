//! A range for every input, which fixed-point code needs. No range decides a condition.

use treeforge_policy::{Interface, Law, Policy, Range, Tree, simplify};
use treeforge_rollout::InputStatistics;

/// `declared`, with a usable range for each input: its own, or one around the `observed` values.
/// Ranges are then widened until both branches of each condition of the `laws` lie within them.
pub(super) fn infer_ranges(
    declared: &Interface,
    observed: &[InputStatistics],
    laws: &[&Law],
) -> Interface {
    let mut ranges: Vec<Range> = (declared.inputs.iter().zip(observed))
        .map(|(input, observed)| select_range(input.range, observed))
        .collect();
    for condition in laws.iter().flat_map(|law| law.tree.conditions()) {
        if let [term] = condition.terms[..]
            && term.input < ranges.len()
        {
            let (range, boundary) = (&mut ranges[term.input], condition.threshold / term.weight);
            if boundary.is_finite() && !(range.low < boundary && boundary < range.high) {
                *range = add_margins(range.low.min(boundary), range.high.max(boundary));
            }
        }
    }
    for law in laws {
        widen_for_law(declared, &mut ranges, law);
    }
    set_ranges(declared, ranges.into_iter().map(Some))
}

fn select_range(declared: Option<Range>, observed: &InputStatistics) -> Range {
    // A range this many times wider than the observed one would waste ten bits of an `i16`.
    const MAX_WIDTH_RATIO: f32 = 1000.0;
    let inferred = add_margins(observed.min, observed.max);
    let is_usable = |range: &Range| {
        range.low <= observed.min
            && observed.max <= range.high
            && range.half_width() <= MAX_WIDTH_RATIO * inferred.half_width()
    };
    declared.filter(is_usable).unwrap_or(inferred)
}

/// Widens the inputs of the weighted sums, whose boundaries no single range can be made to cover.
fn widen_for_law(declared: &Interface, ranges: &mut [Range], law: &Law) {
    // Each round at least doubles a range, and `f32` has fewer binades than this.
    const MAX_CONDITION_ROUNDS: usize = 280;
    // A branch whose path contradicts itself, as under a shield, is reached only by the rounding
    // errors of huge inputs. Ranges that wide would be useless for fixed point.
    const MAX_PATH_ROUNDS: usize = 8;
    let mut widened = ranges.to_vec();
    if widen_until_no_condition_is_constant(declared, &mut widened, law, MAX_PATH_ROUNDS) {
        return ranges.copy_from_slice(&widened);
    }
    for condition in law.tree.conditions() {
        let split = Law {
            lets: law.lets.clone(),
            tree: Tree::split(condition.clone(), Tree::action(0), Tree::action(1)),
        };
        widen_until_no_condition_is_constant(declared, ranges, &split, MAX_CONDITION_ROUNDS);
    }
}

/// Returns whether that took fewer than `max_rounds`.
fn widen_until_no_condition_is_constant(
    declared: &Interface,
    ranges: &mut [Range],
    law: &Law,
    max_rounds: usize,
) -> bool {
    let count_splits = |interface| {
        simplify::exact(&Policy::new(None, interface, Tree::action(0)).with_law(law.clone()))
            .tree
            .split_count()
    };
    let largest = Range {
        low: f32::MIN,
        high: f32::MAX,
    };
    let expected = count_splits(set_ranges(declared, std::iter::repeat(Some(largest))));
    let sums = law
        .tree
        .conditions()
        .filter(|condition| condition.terms.len() > 1);
    let mut inputs: Vec<usize> = sums
        .flat_map(|condition| &condition.terms)
        .map(|term| term.input)
        .filter(|&input| input < ranges.len())
        .collect();
    inputs.sort_unstable();
    inputs.dedup();
    for _ in 0..max_rounds {
        if count_splits(set_ranges(declared, ranges.iter().copied().map(Some))) >= expected {
            return true;
        }
        for &input in &inputs {
            ranges[input] = add_margins(ranges[input].low, ranges[input].high);
        }
    }
    false
}

/// `interface`, with these `ranges` for its inputs.
pub(super) fn set_ranges(
    interface: &Interface,
    ranges: impl Iterator<Item = Option<Range>>,
) -> Interface {
    let mut interface = interface.clone();
    for (input, range) in interface.inputs.iter_mut().zip(ranges) {
        input.range = range;
    }
    interface
}

/// About twice the span from `low` to `high`, with round ends.
fn add_margins(low: f32, high: f32) -> Range {
    let (low, high) = (f64::from(low), f64::from(high));
    let margin = [(high - low) / 2.0, high.abs()]
        .into_iter()
        .find(|&margin| margin > 0.0)
        .unwrap_or(1.0);
    let unit = libm::exp10(libm::floor(libm::log10(margin)));
    let finite = |end: f64| (end as f32).clamp(f32::MIN, f32::MAX) + 0.0;
    Range {
        low: finite(((low - margin) / unit).floor() * unit),
        high: finite(((high + margin) / unit).ceil() * unit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_inferred_ranges(text: &str) -> Policy {
        let policy: Policy = text.parse().unwrap();
        let observed = [InputStatistics {
            mean: 0.0,
            standard_deviation: 1.0,
            min: -1.2,
            max: 2.1,
        }; 4];
        let interface = infer_ranges(&policy.interface, &observed, &[&policy.to_law()]);
        Policy::new(None, interface, policy.tree)
    }

    #[test]
    fn only_missing_violated_and_huge_ranges_are_replaced() {
        let policy = with_inferred_ranges(
            "inputs kept in [-5, 5], missing, narrow in [0, 1], huge in [-3e38, 3e38] actions a a",
        );
        assert!(policy.to_string().starts_with(
            "inputs kept in [-5, 5], missing in [-3, 4], narrow in [-3, 4], huge in [-3, 4]\n"
        ));
    }

    #[test]
    fn a_contradictory_path_widens_no_range() {
        let policy = with_inferred_ranges(
            "inputs x in [-5, 5], v in [-5, 5] actions a, b
            if 0.04*x - v > -0.016 { if x > -1 { a } else if v > 0 { a } else { b } } else { b }",
        );
        assert!(
            policy
                .to_string()
                .starts_with("inputs x in [-5, 5], v in [-5, 5]\n"),
            "{policy}"
        );
    }

    #[test]
    fn an_inferred_range_makes_no_condition_constant() {
        for condition in [
            "x > 80",
            "x <= -3",
            "0.001*y < -5",
            "x - 2*y > 700",
            "x - 2*y > 7e9",
            "z >= 5",
        ] {
            let policy = with_inferred_ranges(&format!(
                "inputs x, y, z in [-5, 5] actions run, stop if {condition} {{ stop }} else {{ run }}"
            ));
            assert_eq!(simplify::exact(&policy).tree, policy.tree, "{policy}");
        }
    }
}
