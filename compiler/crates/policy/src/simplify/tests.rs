use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Visits, exact};
use crate::{Comparison, Condition, Policy, Range, Term, Tree};

fn build_policy(inputs: &str, tree: &str) -> Policy {
    let text = format!("inputs {inputs}  actions a, b, c  {tree}");
    text.parse().unwrap()
}

#[track_caller]
fn assert_simplifies(inputs: &str, before: &str, after: &str) {
    let simplified = exact(&build_policy(inputs, before));
    assert_eq!(
        simplified.to_string(),
        build_policy(inputs, after).to_string()
    );
}

#[track_caller]
fn assert_unchanged(inputs: &str, tree: &str) {
    assert_simplifies(inputs, tree, tree);
}

#[test]
fn earlier_conditions_decide_later_ones() {
    for (first, second) in [
        ("x < 0", "x <= 0"),
        ("-2*x > 4", "x < -2"),
        ("x + 3*y < 0", "x + 3*y < 1"),
        ("x + 3*y < 0", "-3*y - 1*x > 0"),
    ] {
        assert_simplifies(
            "x, y",
            &format!("if {first} {{ if {second} {{ a }} else {{ b }} }} else {{ c }}"),
            &format!("if {first} {{ a }} else {{ c }}"),
        );
    }
}

#[test]
fn ranges_decide_conditions() {
    let inputs = "x in [-1, 1], y in [0, 2]";
    assert_simplifies(inputs, "if x <= 1 { a } else { b }", "a");
    assert_simplifies(inputs, "if x - 2*y > 1 { a } else { b }", "b");
    assert_unchanged(inputs, "if x < 1 { a } else { b }");
    assert_simplifies(
        inputs,
        "if x + 0*y < 0 { a } else { b }",
        "if x < 0 { a } else { b }",
    );
    assert_simplifies(
        inputs,
        "if x + y < 0 { if 3*x + 3.1*y < 0.5 { a } else { b } } else { c }",
        "if x + y < 0 { a } else { c }",
    );
}

#[test]
fn a_branch_that_only_nan_or_rounding_reaches_stays() {
    let guard = "if x < 0 { a } else if x >= 0 { b } else { c }";
    assert_unchanged("x", guard);
    assert_simplifies("x in [-1, 1]", guard, "if x < 0 { a } else { b }");
    assert_unchanged("x, y", "if x + 0*y < 0 { a } else { b }");
    assert_unchanged(
        "x in [-9, 9], y in [-9, 9], z in [-9, 9]",
        "if x + y + z < 1 { if z + y + x < 1 { a } else { b } } else { c }",
    );
}

#[test]
fn a_branch_replaces_an_equivalent_sibling() {
    let inner = "if y < 0 { a } else { b }";
    let twice = format!("if x < 0 {{ {inner} }} else {{ {inner} }}");
    assert_simplifies("x, y", &twice, inner);
    let nested = format!("if y < 1 {{ {inner} }} else {{ b }}");
    assert_simplifies("x, y", &nested, inner);
}

#[test]
fn outputs_of_opposite_zeros_are_not_merged() {
    let text = "inputs x  outputs u in [-1, 1]  if x < 0 { u = -0 } else { u = 0 }";
    assert_eq!(exact(&text.parse().unwrap()).tree.split_count(), 1);
}

#[test]
fn a_staircase_of_16_383_nodes_shrinks_to_its_one_step() {
    fn build_staircase(low: u16, high: u16) -> Tree {
        if high - low == 1 {
            return Tree::action(usize::from(low >= 1234));
        }
        let middle = low.midpoint(high);
        let condition = Condition::axis_aligned(0, Comparison::Less, middle.into());
        Tree::split(
            condition,
            build_staircase(low, middle),
            build_staircase(middle, high),
        )
    }
    let simplified = exact(&build_policy("x", "a").with_tree(build_staircase(0, 8192)));
    assert_eq!(
        simplified,
        build_policy("x", "if x < 1234 { a } else { b }")
    );
}

const NUMBERS: [f32; 10] = [0.0, 1.0, -1.0, 0.1, -0.3, 3.0, -2.0, 1e-44, 3e38, -3e38];

fn any_policy() -> impl Strategy<Value = Policy> {
    let number = || prop_oneof![5 => select(&NUMBERS[..7]), 1 => select(&NUMBERS[..])];
    let term = (number(), 0..3_usize).prop_map(|(weight, input)| Term { weight, input });
    let range = (number(), number()).prop_map(|(a, b)| Range {
        low: a.min(b),
        high: a.max(b),
    });
    let ranges = prop::array::uniform3(prop::option::weighted(0.7, range));
    // Conditions share a few sums, or they would seldom decide each other.
    let sums = prop::collection::vec(prop::collection::vec(term, 1..=3), 4);
    let trees = sums.prop_flat_map(move |sums| {
        let parts = (select(sums), select(&Comparison::ALL[..]), number());
        let condition = parts.prop_map(|(terms, comparison, threshold)| Condition {
            terms,
            comparison,
            threshold,
        });
        let leaf = (0..3_usize).prop_map(Tree::action);
        leaf.prop_recursive(6, 64, 2, move |branch| {
            (condition.clone(), branch.clone(), branch).prop_map(
                |(condition, then_branch, else_branch)| {
                    Tree::split(condition, then_branch, else_branch)
                },
            )
        })
    });
    (ranges, trees).prop_map(|(ranges, tree)| {
        let mut policy = build_policy("x, y, z", "a").with_tree(tree);
        for (input, range) in policy.interface.inputs.iter_mut().zip(ranges) {
            input.range = range;
        }
        policy
    })
}

/// Every combination of edge-case values that lies within the declared ranges.
fn build_edge_case_rows(policy: &Policy) -> Vec<[f32; 3]> {
    let [xs, ys, zs] = [0, 1, 2].map(|input| {
        let range = policy.interface.inputs[input].range;
        let near = NUMBERS.iter().chain(&[-0.1, 1.0 / 3.0, -0.5]);
        near.flat_map(|value| [value.next_down(), *value, value.next_up()])
            .chain([-0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN])
            .filter(|value| range.is_none_or(|range| (range.low..=range.high).contains(value)))
            .collect::<Vec<_>>()
    });
    let pairs = xs.iter().flat_map(|&x| ys.iter().map(move |&y| (x, y)));
    pairs
        .flat_map(|(x, y)| zs.iter().map(move |&z| [x, y, z]))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn exact_keeps_every_decision_and_is_idempotent(policy in any_policy()) {
        let simplified = exact(&policy);
        prop_assert!(simplified.validate().is_ok());
        prop_assert!(simplified.tree.complexity() <= policy.tree.complexity());
        prop_assert_eq!(&exact(&simplified), &simplified);
        for row in build_edge_case_rows(&policy) {
            prop_assert_eq!(simplified.tree.find_leaf(&row), policy.tree.find_leaf(&row), "{:?}", row);
        }
    }

    #[test]
    fn pruning_keeps_the_visited_decisions_and_nothing_else(
        policy in any_policy(),
        rows in prop::collection::vec(prop::array::uniform3(-2.0..2.0_f32), 1..9),
    ) {
        let mut visits = Visits::new(&policy.tree);
        visits.extend(rows.iter().map(|row| &row[..]));
        let pruned = visits.pruned();
        let mut again = Visits::new(&pruned);
        for row in &rows {
            again.visit(row);
            prop_assert_eq!(pruned.find_leaf(row), policy.tree.find_leaf(row));
        }
        prop_assert!(!again.counts().contains(&0));
    }
}
