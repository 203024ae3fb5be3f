//! Shields whose tree would be large, and which therefore have one guard per action.

use treeforge::emit::{self, Backend, FixedPolicy, Options};
use treeforge::planner::Random;
use treeforge::policy::{Decision, Policy, blob};
use treeforge::rules::{Rules, Semantics, Shield, check};
use treeforge::verify::{Artifact, verify};
use treeforge_runtime::format::compute_checksum;
use treeforge_runtime::{Bare, LoadError};
use treeforge_tests::Workspace;

fn join(count: usize, separator: &str, item: impl FnMut(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

fn declare_inputs(count: usize) -> String {
    format!(
        "#: inputs {}\n",
        join(count, ", ", |input| format!("s{input} in [-4, 4]"))
    )
}

/// One valve for each sensor.
fn generate_valves(count: usize) -> String {
    declare_inputs(count)
        + &join(count, "\n", |index| {
            format!("select valve{index} when s{index} < 1.5")
        })
}

/// One line of `count` cases, each on two sensors of its own.
fn generate_cases(count: usize) -> String {
    let cases = join(count, " or ", |case| {
        format!("s{} > 1 and s{} <= 2", 2 * case, 2 * case + 1)
    });
    format!("{}select open when {cases}", declare_inputs(2 * count))
}

/// Small integers keep `f32` exact, and put many rows on a threshold.
fn generate_formula(rng: &mut Random, depth: usize) -> String {
    if depth == 0 || rng.below(5) == 0 {
        let sum = join(1 + rng.below(4) / 3, " - 2 * ", |term| {
            format!("s{}", 5 * term + rng.below(5))
        });
        return format!(
            "{sum} {} {}",
            ["<", "<=", ">", ">=", "=="][rng.below(5)],
            rng.below(5) as i32 - 2
        );
    }
    let (negation, operator) = (
        ["", "", "not "][rng.below(3)],
        [" and ", " or "][rng.below(2)],
    );
    format!(
        "{negation}({})",
        join(2 + rng.below(2), operator, |_| generate_formula(
            rng,
            depth - 1
        ))
    )
}

fn generate_shield(seed: u64) -> (Rules, Shield) {
    let mut rng = Random::new(seed, 0);
    let lines = join(7, "\n", |line| {
        format!(
            "select a{} when {}",
            line % 5,
            generate_formula(&mut rng, 3)
        )
    });
    let actions =
        ["", "#: actions a0, a1, free, a2, a3, a4\n"][usize::from(seed.is_multiple_of(3))];
    let rules = Rules::parse(&[&declare_inputs(10), actions, &lines].concat(), "random").unwrap();
    let fallback = seed.is_multiple_of(2).then_some("a1");
    (rules.clone(), Shield::new(rules, 0.0, fallback).unwrap())
}

fn build_policy(rules: &str) -> Policy {
    Shield::new(Rules::parse(rules, "test").unwrap(), 0.0, None)
        .unwrap()
        .policy()
        .unwrap()
}

fn list_options() -> Vec<Options> {
    let fixed = [Backend::Rust, Backend::C, Backend::Blob].map(|backend| Options {
        fixed: true,
        ..Options::new(backend)
    });
    Backend::ALL
        .map(Options::new)
        .into_iter()
        .chain(fixed)
        .collect()
}

#[test]
fn code_is_linear_in_the_rules() {
    for generate_rules in [generate_valves, generate_cases] {
        for options in list_options() {
            let [small, large] = [16, 32].map(|count| {
                emit::emit(&build_policy(&generate_rules(count)), &options)
                    .unwrap()
                    .len()
            });
            assert!(
                large < small * 5 / 2 && large < 32 * 1000,
                "{options:?}: {small}, {large}"
            );
        }
    }
}

#[test]
fn a_small_shield_is_a_tree_in_the_first_blob_version() {
    for (count, version) in [(6, 1), (7, 2)] {
        let policy = build_policy(&generate_valves(count));
        let bytes = emit::emit_blob(&policy).unwrap();
        assert_eq!(
            (policy.tree.guards().is_none(), bytes[4]),
            (version == 1, version)
        );
        let loaded = treeforge_runtime::Policy::<Bare>::load(
            &bytes,
            blob::compute_fingerprint(&policy.interface, None),
        );
        assert_eq!(
            loaded.err(),
            (version == 2).then_some(LoadError::Unsupported)
        );
    }
}

#[test]
fn every_form_of_random_guards_allows_what_the_rules_do() {
    let mut rng = Random::new(0, 1);
    for seed in 0..30 {
        let (_, shield) = generate_shield(seed);
        let policy = shield.policy().unwrap();
        assert!(policy.tree.guards().is_some());
        assert_eq!(policy.to_string().parse::<Policy>().unwrap(), policy);
        let bytes = emit::emit_blob(&policy).unwrap();
        let decoded = blob::decode(&bytes).unwrap();
        let loaded = treeforge_runtime::Policy::<treeforge_runtime::Float>::load(
            &bytes,
            blob::compute_fingerprint(&policy.interface, None),
        )
        .unwrap();
        for _ in 0..200 {
            let row = [(); 10].map(|()| rng.below(7) as f32 - 3.0);
            let expected = shield.allowed(&row.map(f64::from));
            assert_eq!(
                [policy.decide(&row), decoded.decide(&row)],
                [0; 2].map(|_| Decision::Allowed(expected))
            );
            assert!(
                matches!(loaded.decide(&row), Ok(treeforge_runtime::Decision::Allowed(actual)) if actual == expected)
            );
        }
    }
}

#[test]
fn every_back_end_agrees() {
    // The inputs take the names that the emitted code would give its own variable.
    let named = "inputs allowed in [-4, 4], allowed_set in [-4, 4]  allowed go, rest, stop
        go when allowed > 1 and (allowed_set < 0 or allowed + allowed_set > 3), rest";
    for policy in [
        generate_shield(2).1.policy().unwrap(),
        named.parse().unwrap(),
    ] {
        let artifacts: Vec<_> = list_options()
            .iter()
            .map(|options| Artifact::emit(&policy, options).unwrap())
            .collect();
        let verification = verify(&policy, &[], &artifacts).unwrap();
        assert!(
            verification.passed() && verification.unchecked.is_empty(),
            "{verification:?}"
        );
    }
}

#[test]
fn verify_finds_any_moved_threshold() {
    let conjunction = format!(
        "select both when {}",
        join(24, " and ", |input| format!("s{input} > -1"))
    );
    let policy = build_policy(&format!("{}\n{conjunction}", generate_cases(12)));
    let text = policy.to_string();
    let ends: Vec<usize> = ["> 1", "<= 2", "> -1"]
        .iter()
        .flat_map(|bound| text.match_indices(bound))
        .map(|(start, bound)| start + bound.len())
        .collect();
    assert_eq!(ends.len(), 48);
    for end in ends {
        let moved: Policy = format!("{}.000001{}", &text[..end], &text[end..])
            .parse()
            .unwrap();
        let artifact = Artifact::emit(&moved, &Options::new(Backend::Blob)).unwrap();
        assert!(
            verify(&policy, &[], &[artifact]).unwrap().mismatches > 0,
            "{moved}"
        );
    }
}

#[test]
fn the_longest_and_the_deepest_rules_are_emitted() {
    let longest = join(1024, " or ", |index| {
        format!("s{} == {}", index % 200, index / 200 % 4)
    });
    let deepest = (0..64).fold("s0 == 1".to_owned(), |inner, level| {
        format!("s{level} > 1 or s{} < 2 and ({inner})", level + 64)
    });
    for formula in [longest, deepest] {
        let policy = build_policy(&format!(
            "{}select open when {formula}",
            declare_inputs(200)
        ));
        assert_eq!(policy.to_string().parse::<Policy>().unwrap(), policy);
        for backend in Backend::ALL {
            emit::emit(&policy, &Options::new(backend)).unwrap();
        }
        let decoded = blob::decode(&emit::emit_blob(&policy).unwrap()).unwrap();
        assert!(decoded.tree.conditions().eq(policy.tree.conditions()));
    }
}

#[test]
fn commands_take_guards() {
    let workspace = Workspace::default();
    let [header, high, mixed] = [0, 1, 2].map(|row| {
        join(20, ",", |input| {
            [
                format!("s{input}"),
                "3".into(),
                if input % 9 == 4 { "1" } else { "2" }.into(),
            ][row]
                .clone()
        })
    });
    workspace
        .write("v.rules", generate_valves(20))
        .write("rows.csv", format!("{header}\n{high}\n{mixed}\n"));
    workspace.run_json("rules shield v.rules --fallback valve7 -o v.policy");
    workspace.run_json("simplify v.policy -o simple.policy");
    workspace.run_json("emit v.policy --fixed -o v.blob");
    for file in ["v.policy", "simple.policy", "v.blob"] {
        assert_eq!(
            workspace.run(&format!("decide {file} rows.csv")).stdout,
            "valve7\nvalve4,valve13\n"
        );
    }
    assert!(
        workspace
            .run("show v.policy")
            .stdout
            .contains("valve19 when s19 < 1.5\nfallback valve7\n")
    );
    assert_eq!(
        workspace
            .run("rules check v.rules v.policy --as-shield")
            .status,
        Some(1)
    );
    workspace.run_json("rules shield v.rules -o v.policy");
    assert_eq!(
        workspace.run_json("rules check v.rules v.policy")["holds"],
        true
    );
}

#[test]
fn check_proves_guards_against_their_rules_and_finds_a_change() {
    let rules = Rules::parse(&generate_cases(40), "cases").unwrap();
    let policy = build_policy(&generate_cases(40));
    assert!(
        check(&rules, &policy, Semantics::Exactly)
            .unwrap()
            .is_proven()
    );
    let changed: Policy = policy
        .to_string()
        .replace("s41 <= 2", "s41 <= 2.5")
        .parse()
        .unwrap();
    let counterexample = check(&rules, &changed, Semantics::OnlyWhen)
        .unwrap()
        .counterexample
        .unwrap();
    assert!(
        counterexample.inputs[40].1 > 1.0
            && counterexample.inputs[41].1 > 2.0
            && counterexample.inputs[41].1 <= 2.5
    );
}

#[test]
fn fixed_point_that_loses_a_case_of_a_guard_is_rejected() {
    let workspace = Workspace::default();
    for (line, cause) in [
        (
            "select trip when s0 > 1 and s1 > 300",
            "could never be taken",
        ),
        (
            "select hold when s0 > 1 or s1 > 2.00001 and s1 < 2.00002",
            "too narrow",
        ),
    ] {
        workspace.write("v.rules", format!("{}\n{line}", generate_valves(12)));
        workspace.assert_rejects("emit v.rules --fixed -o v.h", &["`s1`", cause]);
    }
}

#[test]
fn a_fixed_point_blob_with_guards_gives_the_same_source() {
    let policy = generate_shield(2).1.policy().unwrap();
    let [to_blob, to_c] = [Backend::Blob, Backend::C].map(|backend| Options {
        fixed: true,
        ..Options::new(backend)
    });
    let bytes = emit::emit(&policy, &to_blob).unwrap();
    let decoded = blob::decode(&bytes).unwrap();
    assert_eq!(emit::emit(&decoded, &to_blob).unwrap(), bytes);
    let header = Artifact::emit(&decoded, &to_c).unwrap();
    assert!(verify(&policy, &[], &[header]).unwrap().passed());
}

#[test]
fn the_stored_sample_keeps_its_bytes_and_meaning() {
    let directory = treeforge_tests::get_repository_root().join("tests/samples");
    let [text, stored] =
        ["guards.policy", "guards.blob"].map(|name| Policy::load(directory.join(name)).unwrap());
    assert_eq!(text, stored);
    assert_eq!(
        emit::emit_blob(&text).unwrap(),
        std::fs::read(directory.join("guards.blob")).unwrap()
    );
    assert_eq!(stored.decide(&[0.5, 5.0, 60.0]), Decision::Allowed(0b011));
    assert_eq!(stored.decide(&[0.0, 5.0, 61.0]), Decision::Allowed(0b100));
}

#[test]
fn malformed_guards_are_rejected() {
    for (tree, cause) in [
        (
            "if x < 0 { a when x < -1 } else { b }".to_owned(),
            "inside an `if`",
        ),
        ("a when x < 0, a".to_owned(), "listed twice"),
        (format!("a when {}", "(".repeat(100_000)), "limit"),
        (
            format!("a when {}x < 0", "x < 1 or ".repeat(2048)),
            "limit of 2048",
        ),
    ] {
        let error = format!("inputs x  allowed a, b  {tree}")
            .parse::<Policy>()
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_mutated_blob_is_rejected_or_decides_as_its_decoded_policy() {
    let text = "inputs x in [-4, 4], y in [-4, 4]  allowed a, b, c  a when x < 1 and (y > 2 or x - y > 0), c when y < 0  fallback b";
    let policy: Policy = text.parse().unwrap();
    assert_eq!(
        FixedPolicy::new(&policy).unwrap().decide(&[2.0, 1.0]),
        Decision::Allowed(0b010)
    );
    let (original, fingerprint) = (
        emit::emit_blob(&policy).unwrap(),
        blob::compute_fingerprint(&policy.interface, None),
    );
    let body_length = original.len() - 4;
    let mut accepted_count = 0;
    for bit in 8 * 13..8 * body_length {
        let mut bytes = original[..body_length].to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes.extend(compute_checksum(0, &bytes).to_le_bytes());
        let Ok(decoded) = blob::decode(&bytes) else {
            continue;
        };
        let loaded =
            treeforge_runtime::Policy::<treeforge_runtime::Float>::load(&bytes, fingerprint)
                .unwrap();
        accepted_count += 1;
        for row in (0..49).map(|cell| [cell / 7, cell % 7].map(|index| index as f32 - 3.0)) {
            let Ok(treeforge_runtime::Decision::Allowed(actual)) = loaded.decide(&row) else {
                panic!("bit {bit}")
            };
            assert_eq!(decoded.decide(&row), Decision::Allowed(actual), "bit {bit}");
        }
    }
    assert!(accepted_count > 100);
}
