//! Seeded properties of the text form.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn any_number() -> impl Strategy<Value = f32> {
    let any_finite = any::<u32>()
        .prop_map(f32::from_bits)
        .prop_filter("finite", |value| value.is_finite());
    prop_oneof![
        any_finite,
        -3.0..3.0_f32,
        prop::sample::select(vec![0.0, -0.0, 1.0, -1.0, f32::MAX, 1e-45])
    ]
}

fn any_term() -> impl Strategy<Value = Term> {
    (any_number(), 0..3_usize).prop_map(|(weight, input)| Term { weight, input })
}

fn any_tree(leaf: impl Strategy<Value = Leaf> + 'static) -> impl Strategy<Value = Tree> {
    leaf.prop_map(Tree::Leaf)
        .prop_recursive(5, 24, 2, |branch| {
            let parts = (
                prop::collection::vec(any_term(), 1..4),
                prop::sample::select(&Comparison::ALL[..]),
                any_number(),
            );
            let condition = parts.prop_map(|(terms, comparison, threshold)| Condition {
                terms,
                comparison,
                threshold,
            });
            (condition, branch.clone(), branch).prop_map(|(condition, then_branch, else_branch)| {
                Tree::split(condition, then_branch, else_branch)
            })
        })
}

fn any_policy() -> impl Strategy<Value = Policy> {
    let addend = prop_oneof![
        any_number().prop_map(Addend::Constant),
        any_term().prop_map(Addend::Term)
    ];
    let sums = prop::collection::vec(prop::collection::vec(addend, 1..4).prop_map(Sum), 2);
    prop_oneof![
        (
            prop::sample::select(vec![
                "actions env, actions, e3",
                "actions a, b, c in [-1, 1]",
                "actions a = 7, b = -2147483648, c = 0",
                "actions a = [0, 1], b = [1, -1], c = [0, 0]"
            ]),
            any_tree((0..3_usize).prop_map(Leaf::Action))
        ),
        (
            Just("allowed a, b, c"),
            any_tree((0..8_u32).prop_map(Leaf::Allowed))
        ),
        (
            Just("outputs u in [-1, 1], in in [0, 1e9] integer"),
            any_tree(sums.prop_map(Leaf::Outputs))
        ),
    ]
    .prop_map(|(controls, tree)| {
        Policy::new(
            Some("gym:my.plants:Thing-v0".into()),
            Interface::parse(
                &format!("inputs e1 in [-1e-7, 2], in, θ {controls}"),
                "test",
            )
            .unwrap(),
            tree,
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn printing_then_parsing_changes_no_bit(policy in any_policy()) {
        policy.validate().unwrap();
        let back: Policy = policy.to_string().parse().unwrap();
        // Debug output tells the two zeros apart, which `==` does not.
        prop_assert_eq!(format!("{back:?}"), format!("{policy:?}"));
    }

    #[test]
    fn corrupt_text_is_rejected_or_valid(policy in any_policy(), edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6_usize, "[-+*{}<>=,#.e0-9\r\n\t θ\u{0}\u{202e}]{0,3}"), 1..4)) {
        let mut text: Vec<char> = policy.to_string().chars().collect();
        for (place, removed, inserted) in edits {
            let at = place.index(text.len());
            text.splice(at..text.len().min(at + removed), inserted.chars());
        }
        match Policy::parse(&String::from_iter(text), "corrupt.policy") {
            Ok(policy) => policy.validate().unwrap(),
            Err(error) => prop_assert!(error.to_string().contains("corrupt.policy:")),
        }
    }
}

#[test]
fn sums_run_left_to_right_in_f32_and_nan_takes_the_else_branch() {
    let policy: Policy = "inputs a, b, c actions yes, no if a + b + c > 0 { yes } else { no }"
        .parse()
        .unwrap();
    assert_eq!(policy.decide(&[1e8, -1e8, 1.0]), Decision::Action(0));
    assert_eq!(policy.decide(&[1.0, 1e8, -1e8]), Decision::Action(1));
    assert_eq!(policy.decide(&[f32::NAN, 1.0, 1.0]), Decision::Action(1));
}

#[test]
fn outputs_are_clamped_and_nan_becomes_the_value_nearest_zero() {
    let policy: Policy = "inputs x outputs a in [-2, 2], b in [1, 3] a = x, b = x"
        .parse()
        .unwrap();
    assert_eq!(policy.decide(&[9.0]), Decision::Outputs(vec![2.0, 3.0]));
    assert_eq!(
        policy.decide(&[f32::NAN]),
        Decision::Outputs(vec![0.0, 1.0])
    );
}

#[test]
fn integer_outputs_round_to_even_after_the_clamp() {
    let policy: Policy = "inputs x outputs n in [-2, 3] integer n = x"
        .parse()
        .unwrap();
    let cases = [
        (0.5, 0.0),
        (1.5, 2.0),
        (2.5, 2.0),
        (-0.3, 0.0),
        (-7.0, -2.0),
        (2.6, 3.0),
    ];
    for (input, expected) in cases {
        let decision = policy.decide(&[input]);
        let expected = Decision::Outputs(vec![expected]);
        assert_eq!(format!("{decision:?}"), format!("{expected:?}"));
    }
}

#[test]
fn the_words_integer_and_in_remain_valid_names() {
    let policy: Policy = "inputs x outputs integer in [0, 1] integer = x"
        .parse()
        .unwrap();
    assert_eq!(policy.decide(&[0.25]), Decision::Outputs(vec![0.25]));
    let policy: Policy = "inputs x actions out, in in".parse().unwrap();
    assert_eq!(policy.decide(&[0.0]), Decision::Action(1));
}

#[test]
fn action_values_come_from_declarations_or_default_names() {
    let values = |actions: &str| {
        let interface = Interface::parse(&format!("inputs x actions {actions}"), "test").unwrap();
        interface.effective_action_values()
    };
    assert_eq!(values("a, b in [-1, 0]"), Some(vec![vec![-1], vec![0]]));
    assert_eq!(values("a = 5, b = 2"), Some(vec![vec![5], vec![2]]));
    assert_eq!(
        values("action_minus_2, action_7"),
        Some(vec![vec![-2], vec![7]])
    );
    for indices in ["a, b", "a = 0, b = 1", "action_0, action_1", "action_3, b"] {
        assert_eq!(values(indices), None, "{indices}");
    }
}

#[test]
fn inconsistent_values_and_fractional_integer_ranges_are_rejected() {
    for (controls, expected) in [
        ("actions a = 1, b", "every action has a value"),
        ("actions a = 1, b = 1", "`a` and `b` have the same value"),
        ("actions a = 1, b = [1, 2]", "one length"),
        ("actions a = 0.5", "a 32-bit integer"),
        ("actions a, b in [0, 2]", "2 consecutive integers"),
        ("outputs u in [0, 1.5] integer", "must be integers"),
    ] {
        let error = Interface::parse(&format!("inputs x {controls}"), "test").unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_syntax_error_carries_its_position() {
    let text = "inputs größe\r\nactions a, b\r\nif größe ~ 1 { a } else { b }";
    let Err(crate::Error::Syntax(error)) = Policy::parse(text, "pump.policy") else {
        panic!("expected a syntax error");
    };
    assert_eq!(&text[error.span.clone()], "~");
    assert_eq!(
        (error.origin.as_str(), error.line, error.column),
        ("pump.policy", 3, 10)
    );
    assert!(error.message.ends_with("found `~`"), "{error}");
    assert!(error.to_string().contains("pump.policy:3:10"), "{error}");
}
