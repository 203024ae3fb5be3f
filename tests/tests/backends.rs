//! `emit` and `verify`: every back end decides as the tree does, and one that does not is detected.

use std::path::Path;

use treeforge::emit::{self, Backend, FixedPolicy, Options};
use treeforge::policy::{
    Addend, Comparison, Condition, Controls, Decision, Input, Interface, Leaf, MAX_ACTIONS,
    MAX_DEPTH, MAX_INPUTS, MAX_NODES, MAX_OUTPUTS, Output, Policy, Range, Sum, Term, Tree, blob,
};
use treeforge::verify::{Artifact, VerificationReport, verify};
use treeforge_envs::Draws;
use treeforge_runtime::format::compute_checksum;
use treeforge_tests::{Workspace, get_repository_root};

const CAR: &str = include_str!("../../runtime/tests/blobs/v1-action.policy");

/// Generates seeded random policies.
struct PolicyGenerator {
    draws: Draws,
    /// Whether numbers may be zeros, denormals or huge.
    has_edge_cases: bool,
}

impl PolicyGenerator {
    fn new(seed: u64, has_edge_cases: bool) -> Self {
        let draws = Draws::new(seed);
        Self {
            draws,
            has_edge_cases,
        }
    }

    fn generate_index(&mut self, bound: usize) -> usize {
        (self.draws.bits() % bound as u64) as usize
    }

    fn generate_number(&mut self) -> f32 {
        // Read as a double and then rounded, 7.038531e-26 gives the wrong `f32`.
        let edges = [0.0, 1.0, 1e-45, 7.038_531e-26, 1e9, 1e20, f32::MAX];
        if self.has_edge_cases && self.generate_index(3) == 0 {
            return edges[self.generate_index(edges.len())] * [1.0, -1.0][self.generate_index(2)];
        }
        self.draws.uniform(-1.0, 1.0) as f32
    }

    fn generate_range(&mut self) -> Range {
        let (middle, half_width) = [
            (0.0, 1.0),
            (0.5, 1.0),
            (0.0, 1e-3),
            (300.0, 20.0),
            (2.0, 0.0),
        ][self.generate_index(if self.has_edge_cases { 5 } else { 2 })];
        Range {
            low: middle - half_width,
            high: middle + half_width,
        }
    }

    fn generate_output(&mut self, name: String) -> Output {
        let is_integer = self.has_edge_cases && self.generate_index(3) == 0;
        let (Range { low, high }, margin) =
            (self.generate_range(), f32::from(u8::from(is_integer)));
        let range = if is_integer {
            Range {
                low: low.floor() - margin,
                high: high.ceil() + margin,
            }
        } else {
            Range { low, high }
        };
        Output {
            slew: None,
            name,
            range,
            is_integer,
        }
    }

    fn generate_terms(&mut self, inputs: usize, count: usize) -> Vec<Term> {
        let first = self.generate_index(inputs);
        let term = |index| Term {
            weight: self.generate_number(),
            input: (first + index) % inputs,
        };
        (0..count).map(term).collect()
    }

    fn generate_leaf(&mut self, interface: &Interface) -> Leaf {
        let (inputs, count) = (interface.inputs.len(), interface.controls.names().len());
        let mut sum = |_| {
            let length = self.generate_index(3);
            let mut addends: Vec<_> = (self.generate_terms(inputs, length).into_iter())
                .map(Addend::Term)
                .collect();
            addends.insert(
                self.generate_index(length + 1),
                Addend::Constant(self.generate_number()),
            );
            Sum(addends)
        };
        match interface.controls {
            Controls::Outputs(_) => Leaf::Outputs((0..count).map(&mut sum).collect()),
            Controls::Actions(_) => Leaf::Action(self.generate_index(count)),
            Controls::Allowed(_) => Leaf::Allowed(self.generate_index(1 << count) as u32),
        }
    }

    fn generate_tree(&mut self, interface: &Interface, leaves: usize) -> Tree {
        if leaves == 1 {
            return Tree::Leaf(self.generate_leaf(interface));
        }
        let (inputs, comparison) = (
            interface.inputs.len(),
            Comparison::ALL[self.generate_index(4)],
        );
        let mut condition = Condition::axis_aligned(
            self.generate_index(inputs),
            comparison,
            self.generate_number(),
        );
        if self.generate_index(2) == 0 {
            let count = 1 + self.generate_index(4);
            condition.terms = self.generate_terms(inputs, count);
        }
        let then_leaf_count = 1 + self.generate_index(leaves - 1);
        Tree::split(
            condition,
            self.generate_tree(interface, then_leaf_count),
            self.generate_tree(interface, leaves - then_leaf_count),
        )
    }

    /// `kind` is 0 for actions, 1 for a shield and 2 for outputs.
    fn generate_interface(&mut self, kind: u64, inputs: usize, controls: usize) -> Interface {
        let names = (0..controls).map(|index| format!("c{index}"));
        let controls = match kind % 3 {
            0 => Controls::Actions(names.collect()),
            1 => Controls::Allowed(names.collect()),
            _ => Controls::Outputs(names.map(|name| self.generate_output(name)).collect()),
        };
        let input = |index| Input {
            name: format!("x{index}"),
            range: Some(self.generate_range()),
        };
        Interface {
            period: None,
            action_values: Vec::new(),
            inputs: (0..inputs).map(input).collect(),
            controls,
        }
    }

    fn generate_policy(&mut self, kind: u64, leaves: usize) -> Policy {
        let (inputs, controls) = (1 + self.generate_index(5), 2 + self.generate_index(3));
        let interface = self.generate_interface(kind, inputs, controls);
        let tree = self.generate_tree(&interface, leaves);
        Policy::new(None, interface, tree)
    }
}

/// `policy` without the conditions that fixed point rejects.
fn prune_for_fixed_point(policy: &Policy) -> Policy {
    fn select_splits(tree: &Tree, is_kept: &[bool]) -> Tree {
        match tree {
            Tree::Split(split) if is_kept[0] => {
                let (is_kept_in_then, is_kept_in_else) =
                    is_kept[1..].split_at(split.then_branch.split_count());
                Tree::split(
                    split.condition.clone(),
                    select_splits(&split.then_branch, is_kept_in_then),
                    select_splits(&split.else_branch, is_kept_in_else),
                )
            }
            Tree::Split(split) => select_splits(
                &split.else_branch,
                &is_kept[1 + split.then_branch.split_count()..],
            ),
            Tree::Leaf(_) => tree.clone(),
        }
    }
    let build_policy = |is_kept: &[bool]| policy.with_tree(select_splits(&policy.tree, is_kept));
    let mut is_kept = vec![false; policy.tree.split_count()];
    for index in 0..is_kept.len() {
        is_kept[index] = true;
        is_kept[index] = FixedPolicy::new(&build_policy(&is_kept)).is_ok();
    }
    build_policy(&is_kept)
}

fn emit_blob_artifact(policy: &Policy, fixed: bool) -> Artifact {
    let options = Options {
        fixed,
        ..Options::new(Backend::Blob)
    };
    Artifact::emit(policy, &options).unwrap()
}

#[track_caller]
fn assert_agree(policy: &Policy, artifacts: &[Artifact]) -> VerificationReport {
    let verification = verify(policy, &[], artifacts).unwrap();
    assert!(
        verification.passed() && verification.unchecked.is_empty(),
        "{verification}\n{policy}"
    );
    verification
}

/// Builds and runs every back end, on `f32` and in fixed point.
#[track_caller]
fn assert_all_agree(policy: &Policy) -> VerificationReport {
    let pruned = prune_for_fixed_point(policy);
    assert_agree(&pruned, &Artifact::emit_all(&pruned, true, None).unwrap());
    assert_agree(policy, &Artifact::emit_all(policy, false, None).unwrap())
}

#[test]
fn all_back_ends_agree_on_random_policies() {
    for seed in 0..6 {
        assert_all_agree(&PolicyGenerator::new(seed, seed < 3).generate_policy(seed, 40));
    }
}

#[test]
fn blobs_agree_and_round_trip() {
    let (mut split_count, mut fixed_split_count) = (0, 0);
    for seed in 0..300 {
        let policy = PolicyGenerator::new(seed, true).generate_policy(seed, 1 + seed as usize % 9);
        let blobs = [emit_blob_artifact(&policy, false)];
        assert_agree(&policy, &blobs);
        assert_eq!(
            blob::decode(blobs[0].bytes()).unwrap().to_string(),
            policy.to_string()
        );

        let pruned = prune_for_fixed_point(&policy);
        let blobs = [emit_blob_artifact(&pruned, true)];
        assert_agree(&pruned, &blobs);
        let decoded = blob::decode(blobs[0].bytes()).unwrap();
        assert_eq!(emit::emit_blob(&decoded).unwrap(), blobs[0].bytes());
        split_count += policy.tree.split_count();
        fixed_split_count += pruned.tree.split_count();
    }
    assert!(
        fixed_split_count > split_count / 4,
        "{fixed_split_count} of {split_count}"
    );
}

#[test]
fn a_tree_of_one_leaf_works() {
    assert_all_agree(&"inputs x in [0, 1]  actions only  only".parse().unwrap());
    assert_all_agree(
        &"inputs x in [0, 1]  outputs y in [0, 1]  y = 0.5"
            .parse()
            .unwrap(),
    );
}

#[test]
fn keywords_and_other_edge_case_names_compile() {
    let names = "type, int, self, Self, x, X, _, __, _1, θ, fn, gen, lambda, None, class, inputs, \
        INPUTS, actions, decide, compare, clamp, f32, total, array, is, linux, errno, NAN, poleAngle, pole_angle, \
        scales, integer_tests";
    let names: Vec<&str> = names.split(", ").collect();
    for kind in [0, 2] {
        let mut generator = PolicyGenerator::new(kind, false);
        let mut interface = generator.generate_interface(kind, names.len(), names.len());
        let owned_names = || names.iter().map(|&name| name.to_owned());
        interface
            .inputs
            .iter_mut()
            .zip(owned_names())
            .for_each(|(input, name)| input.name = name);
        match &mut interface.controls {
            Controls::Outputs(outputs) => outputs
                .iter_mut()
                .zip(owned_names())
                .for_each(|(output, name)| output.name = name),
            actions => *actions = Controls::Actions(owned_names().collect()),
        }
        let last = Tree::Leaf(generator.generate_leaf(&interface));
        let tree = (0..names.len()).fold(last, |tree, input| {
            let leaf = if kind == 0 {
                Leaf::Action(input)
            } else {
                generator.generate_leaf(&interface)
            };
            Tree::split(
                Condition::axis_aligned(input, Comparison::Less, 0.0),
                Tree::Leaf(leaf),
                tree,
            )
        });
        assert_all_agree(&Policy::new(None, interface, tree));
    }
}

#[test]
fn a_tree_at_the_limits_of_depth_and_width_works_and_one_past_them_is_rejected() {
    for (kind, controls) in [(0, MAX_ACTIONS), (1, MAX_OUTPUTS), (2, 1)] {
        let mut generator = PolicyGenerator::new(kind, false);
        let interface = generator.generate_interface(kind, MAX_INPUTS, controls);
        let terms = generator.generate_terms(MAX_INPUTS, MAX_INPUTS);
        let leaf = Tree::Leaf(match kind {
            0 => Leaf::Action(MAX_ACTIONS - 1),
            1 => Leaf::Allowed(u32::MAX),
            _ => Leaf::Outputs(vec![Sum(terms.iter().copied().map(Addend::Term).collect())]),
        });
        let mut nest = |tree, condition| {
            Tree::split(
                condition,
                tree,
                Tree::Leaf(generator.generate_leaf(&interface)),
            )
        };
        let build_condition =
            |input| Condition::axis_aligned(input, Comparison::GreaterOrEqual, 0.0);
        let widest = nest(
            leaf,
            Condition {
                terms,
                ..build_condition(0)
            },
        );
        let tree = (1..MAX_DEPTH).fold(widest, |tree, level| {
            nest(tree, build_condition(MAX_INPUTS - level))
        });
        let deeper = nest(tree.clone(), build_condition(0));
        let policy = Policy::new(None, interface, tree);
        let verification = assert_all_agree(&policy);
        assert_eq!(verification.leaves_reached, verification.leaves);
        for backend in Backend::ALL {
            let result = emit::emit(&policy.with_tree(deeper.clone()), &Options::new(backend));
            assert!(result.unwrap_err().to_string().contains("limit of 96"));
        }
    }
}

#[test]
fn a_blob_holds_the_maximum_node_count() {
    fn build_balanced_tree(steps: std::ops::Range<usize>) -> Tree {
        let middle = steps.start.midpoint(steps.end);
        if middle == steps.start {
            return Tree::action(middle % 3);
        }
        let condition =
            Condition::axis_aligned(0, Comparison::Less, middle as f32 / 16_384.0 - 0.5);
        Tree::split(
            condition,
            build_balanced_tree(steps.start..middle),
            build_balanced_tree(middle..steps.end),
        )
    }
    let car: Policy = CAR.parse().unwrap();
    let leaves = MAX_NODES.div_ceil(2);
    let policy = car.with_tree(build_balanced_tree(0..leaves));
    let verification = assert_agree(&policy, &[emit_blob_artifact(&policy, false)]);
    assert_eq!(verification.leaves_reached, leaves as u64);
    assert!(emit::emit_blob(&car.with_tree(build_balanced_tree(0..leaves + 1))).is_err());
}

/// The threshold of the condition at `index`, in preorder.
fn find_threshold_mut<'a>(tree: &'a mut Tree, index: &mut usize) -> Option<&'a mut f32> {
    let Tree::Split(split) = tree else {
        return None;
    };
    let Some(later) = index.checked_sub(1) else {
        return Some(&mut split.condition.threshold);
    };
    *index = later;
    find_threshold_mut(&mut split.then_branch, index)
        .or_else(|| find_threshold_mut(&mut split.else_branch, index))
}

#[test]
fn probes_detect_threshold_changes_a_thousand_times_smaller_than_random_inputs_do() {
    let mut detected_count = 0;
    for seed in 0..40 {
        let mut generator = PolicyGenerator::new(seed, false);
        let policy = generator.generate_policy(seed, 12);
        let ranges: Vec<_> = policy
            .interface
            .inputs
            .iter()
            .filter_map(|input| input.range)
            .collect();
        let mut row = |_| {
            ranges
                .iter()
                .map(|range| range.interpolate(generator.draws.uniform(0.0, 1.0) as f32))
                .collect()
        };
        let rows: Vec<Vec<f32>> = (0..5000).map(&mut row).collect();
        for index in 0..policy.tree.split_count() {
            let moved = |offset: f32| {
                let mut moved = policy.clone();
                *find_threshold_mut(&mut moved.tree, &mut { index }).unwrap() += offset;
                moved
            };
            let large_change = moved(0.002);
            if rows
                .iter()
                .any(|row| large_change.decide(row) != policy.decide(row))
            {
                let verification = verify(
                    &policy,
                    &[],
                    &[emit_blob_artifact(&moved(0.000_002), false)],
                )
                .unwrap();
                assert!(
                    verification.mismatches > 0,
                    "condition {index} of\n{policy}"
                );
                detected_count += 1;
            }
        }
    }
    assert!(detected_count > 100, "{detected_count}");
}

#[test]
fn one_changed_constant_or_comparison_is_detected() {
    let workspace = Workspace::default();
    workspace.write("car.policy", CAR);
    for (file, original, replacement) in [
        ("policy.rs", "-0.9", "-0.90000004"),
        ("policy.rs", "14.0", "14.000002"),
        ("policy.rs", "v < 0.0", "v <= 0.0"),
        ("policy.rs", "0x007f_ffff", "0x007f_fffe"),
        ("policy.rs", "return None", "break"),
        ("policy.h", "-0.03f", "-0.030000005f"),
        ("policy.py", "-0.9", "-0.8999999"),
    ] {
        workspace.run_json(&format!("emit car.policy -o {file}"));
        let text = workspace.read(file);
        assert!(text.contains(original), "{original}");
        workspace.write(file, text.replacen(original, replacement, 1));
        let output = workspace.run(&format!("verify car.policy {file}"));
        assert_eq!(output.status, Some(1), "{replacement}: {output:#?}");
        assert!(
            output.stdout.contains("DIFFERS"),
            "{replacement}: {output:#?}"
        );
    }
}

#[test]
fn an_artifact_for_other_inputs_or_one_that_does_not_build_fails() {
    let workspace = Workspace::default();
    workspace
        .write("car.policy", CAR)
        .write("broken.rs", "pub fn");
    workspace.write("other.policy", CAR.replace("coast", "wait"));
    workspace.run_json("emit other.policy -o other.blob");
    workspace.run_json("emit other.policy -o other.py");
    for file in ["broken.rs", "other.blob", "other.py"] {
        let output = workspace.run(&format!("verify car.policy {file}"));
        assert_eq!(output.status, Some(1), "{output:#?}");
        assert!(output.stdout.contains("FAILED"), "{output:#?}");
    }
    workspace.assert_rejects("verify car.policy other.policy", &["other.policy", ".rs"]);
}

#[test]
fn a_missing_toolchain_is_named() {
    let workspace = Workspace::default();
    workspace
        .write("car.policy", CAR)
        .run_json("emit car.policy -o car.h");
    for (arguments, status) in [("verify car.policy", 0), ("verify car.policy car.h", 1)] {
        let mut command = workspace.build_command(arguments);
        let output = command.env_clear().env("PATH", "").output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        assert!(
            text.contains("NOT CHECKED: `cc` is not installed"),
            "{text}"
        );
    }
}

#[test]
fn emit_rejects_invalid_requests_with_the_cause() {
    let workspace = Workspace::default();
    workspace.write("car.policy", CAR);
    workspace.write(
        "open.policy",
        "inputs a, b in [0, 1], c in [-3e38, 3e38]  actions go  go",
    );
    workspace.assert_rejects(
        "emit open.policy --to c --fixed",
        &["open.policy", "`a`, `c`"],
    );
    workspace.assert_rejects("emit car.policy --to c --name 2fast", &["2fast"]);
    workspace.assert_rejects("emit car.policy --to rust -o car.policy", &["is an input"]);
    workspace.assert_rejects("emit car.policy -o car.txt", &["--to"]);
}

#[test]
fn fixed_point_keeps_the_return_and_reports_it() {
    let workspace = Workspace::default();
    let loss = &workspace
        .write("car.policy", CAR)
        .run_json("emit car.policy --fixed -o car.blob")["fixed"];
    let mean = |score: &str| loss[score]["mean"].as_f64().unwrap();
    assert!(
        (mean("fixed_score") / mean("float_score") - 1.0).abs() < 0.001,
        "{loss}"
    );
    assert!(loss["differing"].as_u64().unwrap() * 1000 < loss["decisions"].as_u64().unwrap());
}

#[test]
fn fixed_point_and_its_blob_stay_near_the_float_policy() {
    for seed in 0..60 {
        let mut generator = PolicyGenerator::new(seed, false);
        let policy = prune_for_fixed_point(&generator.generate_policy(seed, 8));
        let fixed = FixedPolicy::new(&policy).unwrap();
        let decoded = blob::decode(emit_blob_artifact(&policy, true).bytes()).unwrap();
        let is_near = |actual: Decision, expected: &Decision| match (&actual, expected) {
            (Decision::Outputs(actual), Decision::Outputs(expected)) => actual
                .iter()
                .zip(expected)
                .all(|(actual, expected)| (actual - expected).abs() < 3e-4),
            _ => actual == *expected,
        };
        let differs = |_: &u32| {
            let ranges = policy
                .interface
                .inputs
                .iter()
                .filter_map(|input| input.range);
            let row: Vec<_> = ranges
                .map(|range| range.interpolate(generator.draws.uniform(0.0, 1.0) as f32))
                .collect();
            let float = policy.decide(&row);
            !is_near(fixed.decide(&row), &float) || !is_near(decoded.decide(&row), &float)
        };
        assert!((0..2000).filter(differs).count() <= 4, "{policy}");
    }
}

#[test]
fn stored_blobs_load_as_their_policies() {
    let directory = get_repository_root().join("runtime/tests/blobs");
    for stem in [
        "v1-action",
        "v1-allowed",
        "v1-outputs",
        "v2-integer",
        "v2-values",
    ] {
        let path = |extension| directory.join(format!("{stem}.{extension}"));
        let policy = Policy::load(path("policy")).unwrap();
        assert_eq!(Policy::load(path("blob")).unwrap(), policy);
        assert_eq!(
            emit::emit_blob(&policy).unwrap(),
            std::fs::read(path("blob")).unwrap()
        );
    }
    for stem in ["v1-action", "v1-outputs", "v2-integer"] {
        let policy = Policy::load(directory.join(format!("{stem}.policy"))).unwrap();
        assert_agree(
            &policy,
            &[Artifact::load(&directory.join(format!("{stem}-fixed.blob"))).unwrap()],
        );
    }
}

#[test]
fn the_worked_bytes_in_the_manual_are_what_is_emitted() {
    let page = std::fs::read_to_string(get_repository_root().join("docs/blob-format.md")).unwrap();
    let example = page.split_once("## Worked example").unwrap().1;
    let blocks: Vec<_> = example
        .split("```text\n")
        .filter_map(|block| block.split_once("```"))
        .collect();
    let columns = blocks[1]
        .0
        .lines()
        .map(|line| line.split("  ").next().unwrap());
    let digits = columns.flat_map(str::split_whitespace);
    let bytes: Vec<u8> = digits
        .map(|byte| u8::from_str_radix(byte, 16).unwrap())
        .collect();
    assert_eq!(
        emit::emit_blob(&blocks[0].0.parse().unwrap()).unwrap(),
        bytes
    );
}

#[test]
fn a_corrupt_blob_gets_a_blob_error_under_any_name() {
    let workspace = Workspace::default();
    let blob = emit::emit_blob(&CAR.parse().unwrap()).unwrap();
    let flipped = (0..8 * blob.len()).map(|bit| {
        let mut flipped = blob.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    });
    for bytes in flipped.chain((1..blob.len()).map(|length| blob[..length].to_vec())) {
        let path = workspace.write("modified", bytes).path("modified");
        let message = Policy::load(Path::new(&path)).unwrap_err().to_string();
        assert!(message.contains("modified: the blob"), "{message}");
    }
    workspace.write("car.policy", CAR).write("empty.blob", "");
    workspace.assert_rejects("show empty.blob", &["empty.blob", "truncated"]);
    workspace.assert_rejects("verify car.policy modified", &["modified", "checksum"]);
}

#[test]
fn a_mutated_blob_with_a_valid_checksum_is_rejected_or_decodes_to_a_valid_policy() {
    let mut accepted_count = 0;
    for seed in 0..200 {
        let mut generator = PolicyGenerator::new(seed, true);
        let blob = emit_blob_artifact(
            &prune_for_fixed_point(&generator.generate_policy(seed, 5)),
            seed % 2 == 0,
        );
        for _ in 0..200 {
            let mut bytes = blob.bytes()[..blob.bytes().len() - 4].to_vec();
            for _ in 0..=generator.generate_index(2) {
                let index = generator.generate_index(bytes.len());
                bytes[index] = [0, 1, 0x7f, 0xff, generator.generate_index(256) as u8]
                    [generator.generate_index(5)];
            }
            bytes.extend(compute_checksum(0, &bytes).to_le_bytes());
            if let Ok(policy) = blob::decode(&bytes) {
                let expected = policy.with_tree(policy.tree.clone());
                assert_eq!(policy.to_string().parse::<Policy>().unwrap(), expected);
                accepted_count += 1;
            }
        }
    }
    assert!(accepted_count > 4000, "{accepted_count}");
}
