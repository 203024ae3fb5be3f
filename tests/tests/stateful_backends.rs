//! `let` lines and state in every back end: they match `Controller`, and a wrong constant is
//! detected.

use std::fmt::Write;

use treeforge::emit::{self, Backend, Options};
use treeforge::policy::{Decision, Field, Location, Owner, Policy, blob};
use treeforge::verify::{Artifact, VerificationReport, verify};
use treeforge_envs::Draws;
use treeforge_runtime::format::compute_checksum;
use treeforge_tests::{Workspace, get_repository_root};

const OUTPUTS: &str = include_str!("../../runtime/tests/blobs/v3-outputs.policy");
const ACTION: &str = include_str!("../../runtime/tests/blobs/v3-action.policy");
const PLAIN: &str = include_str!("../../runtime/tests/blobs/v3-plain.policy");

/// Generates the text of seeded random policies.
struct PolicyGenerator {
    draws: Draws,
    /// Whether numbers may be zeros, denormals or huge.
    has_edge_cases: bool,
    operands: Vec<String>,
}

impl PolicyGenerator {
    fn generate_index(&mut self, bound: usize) -> usize {
        (self.draws.bits() % bound as u64) as usize
    }

    fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.generate_index(options.len())]
    }

    fn generate_magnitude(&mut self) -> f32 {
        if self.has_edge_cases && self.generate_index(6) == 0 {
            return self.choose(&[1.0, 1e-45, 7.038_531e-26, 1e9, f32::MAX]);
        }
        self.draws.uniform(0.05, 2.0) as f32
    }

    fn generate_terms(&mut self) -> String {
        let mut text = String::new();
        for index in 0..=self.generate_index(3) {
            let sign = self.choose(if index == 0 {
                &["", "-"]
            } else {
                &[" + ", " - "]
            });
            let (weight, operand) = (
                self.generate_magnitude(),
                self.generate_index(self.operands.len()),
            );
            write!(text, "{sign}{weight:e}*{}", self.operands[operand]).unwrap();
        }
        text
    }

    fn generate_sum(&mut self) -> String {
        match self.generate_index(12) {
            0 => format!("{:e}", self.generate_magnitude()),
            1..5 => format!(
                "{} - {:e}",
                self.generate_terms(),
                self.generate_magnitude()
            ),
            _ => self.generate_terms(),
        }
    }

    fn generate_range(&mut self) -> &'static str {
        self.choose(&[
            "[-1, 1]", "[-3, 20]", "[2, 5]", "[-7, -1]", "[0, 4]", "[-4, -0]",
        ])
    }

    fn generate_form(&mut self, has_outputs: bool) -> String {
        let (sum, range) = (self.generate_sum(), self.generate_range());
        match self.generate_index(if has_outputs { 7 } else { 8 }) {
            0 => sum,
            1 => format!("{sum} in {range}"),
            2 => format!("accumulate({sum}) in {range}"),
            3 => format!(
                "accumulate({sum}, {:e}) in {range}",
                self.generate_magnitude()
            ),
            4 => format!("lowpass({sum}, {:e})", self.generate_magnitude().min(1.0)),
            5 => format!("diff({sum})"),
            6 => format!("previous({})", self.choose(&["a", "b"])),
            _ => format!("dwell_steps() in [0, {}]", 1 + self.generate_index(9)),
        }
    }

    fn generate_tree(&mut self, has_outputs: bool, depth: usize) -> String {
        if depth == 0 && has_outputs {
            return format!("a = {}, b = {}", self.generate_sum(), self.generate_sum());
        } else if depth == 0 {
            return self.choose(&["a", "b", "c"]).to_owned();
        }
        let side = match self.generate_index(2 * self.operands.len()) {
            index if index < self.operands.len() => self.operands[index].clone(),
            _ => self.generate_terms(),
        };
        let (comparison, threshold) = (
            self.choose(&["<", "<=", ">", ">="]),
            self.draws.uniform(-1.0, 1.0) as f32,
        );
        let [then_branch, else_branch] =
            [(); 2].map(|()| self.generate_tree(has_outputs, depth - 1));
        format!("if {side} {comparison} {threshold} {{ {then_branch} }} else {{ {else_branch} }}")
    }
}

/// Even seeds give outputs, and odd ones actions.
fn generate_policy(seed: u64, line_count: usize, has_edge_cases: bool) -> Policy {
    let mut generator = PolicyGenerator {
        draws: Draws::new(seed),
        has_edge_cases,
        operands: vec!["x".into(), "y".into()],
    };
    let has_outputs = seed.is_multiple_of(2);
    let mut text = "period 0.1 inputs x in [-2, 2], y in [1, 3]\n".to_owned();
    if has_outputs {
        let [a, b] = [(); 2].map(|()| generator.generate_range());
        let a_suffix = generator.choose(&["", "slew 0.3"]);
        let b_suffix = generator.choose(&["", "integer", "integer slew 1"]);
        writeln!(text, "outputs a in {a} {a_suffix}, b in {b} {b_suffix}").unwrap();
    } else {
        text.push_str("actions a, b, c\n");
    }
    for index in 0..line_count {
        writeln!(
            text,
            "let v{index} = {}",
            generator.generate_form(has_outputs)
        )
        .unwrap();
        generator.operands.push(format!("v{index}"));
    }
    text += &generator.generate_tree(has_outputs, if has_outputs { 1 } else { 2 });
    text.parse()
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn build_options(backend: Backend, fixed: bool) -> Options {
    Options {
        fixed,
        ..Options::new(backend)
    }
}

#[track_caller]
fn assert_agree(policy: &Policy, artifacts: &[Artifact]) -> VerificationReport {
    let report = verify(policy, &[], artifacts).unwrap();
    assert!(
        report.passed() && report.unchecked.is_empty(),
        "{report}\n{policy}"
    );
    report
}

/// The first output of `policy`, at each step of a run on `rows`.
fn run_first_output(policy: &Policy, rows: impl Iterator<Item = Vec<f32>>) -> Vec<f32> {
    let controller = policy.controller();
    let mut state = controller.reset();
    let step = |row: Vec<f32>| match controller.step(&mut state, &row) {
        Decision::Outputs(outputs) => outputs[0],
        decision => panic!("{decision:?} has no outputs"),
    };
    rows.map(step).collect()
}

#[test]
fn all_back_ends_agree_on_random_stateful_policies() {
    let mut fixed_count = 0;
    for seed in 0..6 {
        let policy = generate_policy(seed, 12, seed < 2);
        let mut artifacts = Artifact::emit_all(&policy, false, None).unwrap();
        if let Ok(fixed) = Artifact::emit_all(&policy, true, None) {
            artifacts.extend(fixed);
            fixed_count += 1;
        }
        assert_agree(&policy, &artifacts);
    }
    assert!(fixed_count >= 3, "{fixed_count}");
}

#[test]
fn stateful_blobs_agree_and_round_trip() {
    let mut fixed_count = 0;
    for seed in 100..200 {
        let policy = generate_policy(seed, seed as usize % 7, seed % 3 == 0);
        let float = Artifact::emit(&policy, &Options::new(Backend::Blob)).unwrap();
        assert_eq!(blob::decode(float.bytes()).unwrap(), policy);
        assert_agree(&policy, &[float]);
        if let Ok(fixed) = Artifact::emit(&policy, &build_options(Backend::Blob, true)) {
            let decoded = blob::decode(fixed.bytes()).unwrap();
            assert_eq!(emit::emit_blob(&decoded).unwrap(), fixed.bytes());
            fixed_count += 1;
        }
    }
    assert!(fixed_count > 60, "{fixed_count}");
}

#[test]
fn a_wrong_constant_in_any_line_is_detected() {
    let addends = (0..3).map(|index| Field::Addend { output: 0, index });
    let fields = [Field::MaxIncrement, Field::Alpha, Field::Low, Field::High];
    let fields: Vec<Field> = addends.chain(fields).collect();
    for (text, expected_count) in [(OUTPUTS, 15), (ACTION, 7), (PLAIN, 5)] {
        let policy: Policy = text.parse().unwrap();
        let mut mutants = Vec::new();
        for (line, &field) in
            (0..policy.lets.len()).flat_map(|line| fields.iter().map(move |field| (line, field)))
        {
            let location = Location {
                owner: Owner::Let(line),
                field,
            };
            // An error of 0.01%, on either side; the limit of `dwell_steps` is an integer.
            for sign in [-1.0, 1.0] {
                let mut law = policy.to_law();
                let Some(constant) = law.get_constant_mut(location) else {
                    continue;
                };
                let is_count = policy.lets[line].name == "dwell";
                *constant += sign * if is_count { 1.0 } else { 1e-4 * *constant };
                let artifact = Artifact::emit(&policy.with_law(law), &Options::new(Backend::Blob));
                mutants.push(artifact.unwrap().with_name(format!("{location:?} {sign}")));
            }
        }
        assert_eq!(mutants.len(), 2 * expected_count);
        let report = verify(&policy, &[], &mutants).unwrap();
        assert_eq!(report.limits_reached, report.limits);
        assert!(
            report.checks.iter().all(|check| check.mismatches > 0),
            "{report}"
        );
    }
}

#[test]
fn wrong_handling_of_state_in_source_code_is_detected() {
    let workspace = Workspace::default();
    let policy: Policy = OUTPUTS.parse().unwrap();
    let mutations = [
        (false, "state->let_integral = 0.0f;", ""),
        (false, "state->let_smooth.is_initialized = 0;", ""),
        (false, "policy_is_finite(outputs[POLICY_OUTPUT_VALVE])", "0"),
        (false, "policy_is_finite(outputs[POLICY_OUTPUT_VALVE])", "1"),
        (false, "if (policy_is_finite(value))", "if (1)"),
        (false, "previous - slew", "previous - 1.01f * slew"),
        (true, "let_change, 19661", "let_change, 19600"),
        (true, "INT16_MIN, INT16_MAX);", "INT32_MIN, INT32_MAX);"),
    ];
    let build_mutant = |(fixed, old, new): (bool, &str, &str)| {
        let header = emit::emit(&policy, &build_options(Backend::C, fixed)).unwrap();
        let header = String::from_utf8(header).unwrap();
        assert!(header.contains(old), "no `{old}` in\n{header}");
        let path = workspace
            .write("mutant.h", header.replace(old, new))
            .path("mutant.h");
        Artifact::load(&path).unwrap().with_name(old)
    };
    let report = verify(&policy, &[], &mutations.map(build_mutant)).unwrap();
    assert!(
        report.checks.iter().all(|check| check.mismatches > 0),
        "{report}"
    );
}

#[test]
fn stored_stateful_blobs_load_as_their_policies() {
    let directory = get_repository_root().join("runtime/tests/blobs");
    for stem in ["v3-action", "v3-outputs", "v3-plain"] {
        let policy = Policy::load(directory.join(format!("{stem}.policy"))).unwrap();
        let path = directory.join(format!("{stem}.blob"));
        assert_eq!(Policy::load(&path).unwrap(), policy);
        assert_eq!(
            emit::emit_blob(&policy).unwrap(),
            std::fs::read(path).unwrap()
        );
        let fixed = Artifact::load(&directory.join(format!("{stem}-fixed.blob"))).unwrap();
        assert_agree(&policy, &[fixed]);
    }
}

#[test]
fn a_stateless_policy_keeps_its_entries_and_its_blob_version() {
    let plain: Policy = PLAIN.parse().unwrap();
    let module = emit::emit_rust(&plain).unwrap();
    assert!(module.contains("decide(inputs: &[f32; 3])") && !module.contains("State"));
    assert!(
        module.contains("let error: f32 = target - speed;"),
        "{module}"
    );
    assert!(module.contains("PERIOD: f32 = 0.01;"));

    let [without, with] = ["", "period 2"].map(|period| {
        (format!("{period} inputs x actions a, b if x < 0 {{ a }} else {{ b }}").parse()).unwrap()
    });
    let [without_blob, with_blob] =
        [&without, &with].map(|policy| emit::emit_blob(policy).unwrap());
    assert_eq!(with_blob[..13], without_blob[..13]);
    assert_eq!(blob::decode(&with_blob).unwrap(), with);
}

#[test]
fn lines_may_have_the_names_of_keywords_and_helpers() {
    let names = "type state diff lowpass accumulate decision set_outputs previous_outputs narrow \
                 clamp total math in_x X θ limit_slew saturate unread";
    let mut text = "inputs x in [-1, 1] outputs state in [-9, 9] slew 1\n".to_owned();
    let mut terms = String::new();
    for (index, name) in names.split(' ').enumerate() {
        let form = ["diff(x)", "lowpass(x, 0.5)", "accumulate(x) in [-1, 1]"][index % 3];
        writeln!(text, "let {name} = {form}").unwrap();
        if name != "unread" {
            write!(terms, " + 0.25*{name}").unwrap();
        }
    }
    let policy: Policy = format!("{text} state = 0{terms}").parse().unwrap();
    let artifacts = [false, true].map(|fixed| Artifact::emit_all(&policy, fixed, None).unwrap());
    assert_agree(&policy, &artifacts.concat());
}

#[test]
fn small_increments_stall_no_accumulator_and_no_filter() {
    for (lines, input, step_count) in [
        ("let a = accumulate(x) in [-1000, 1000] u = a", 0.004, 200),
        (
            "let a = accumulate(1e-5*x) in [-1, 1] u = 100*a",
            0.25,
            3000,
        ),
        (
            "let a = accumulate(x) in [-1e6, 1e6] u = 1e-3*a + 0.01*x",
            0.25,
            3000,
        ),
        (
            "let a = accumulate(x) in [-1e6, 1e6] u = 1e-6*a",
            16.0,
            50_000,
        ),
        ("let a = lowpass(x, 1e-4) u = a", 1.0, 20_000),
        (
            "let d = diff(x) let a = lowpass(d, 0.02) u = 25*a",
            1.0,
            500,
        ),
    ] {
        let text = format!("inputs x in [-100, 100] outputs u in [-1, 1] {lines}");
        let policy: Policy = text.parse().unwrap();
        emit::check_precision(&policy).unwrap();
        // A multiple of the input's step, so that both forms read the same.
        let input = (input * 256.0_f32).round() / 256.0;
        let rows = || (0..step_count).map(|step| vec![if step == 0 { 0.0 } else { input }]);
        let expected = run_first_output(&policy, rows());
        let actual = run_first_output(&emit::convert_to_fixed_point(&policy).unwrap(), rows());
        assert!(expected.iter().any(|&u| u > 0.25), "{lines}");
        let errors = expected.iter().zip(&actual).map(|(a, b)| (a - b).abs());
        let max_error = errors.fold(0.0, f32::max);
        assert!(max_error < 5e-4, "{lines}: {max_error}");
    }
}

#[test]
fn a_slow_filter_reaches_a_constant_input() {
    let text = "inputs x in [-100, 100] outputs u in [-1, 1]
                let d = diff(x) let a = lowpass(d, 0.001) u = 500*a";
    let fixed = emit::convert_to_fixed_point(&text.parse().unwrap()).unwrap();
    let rows = (0..4000).map(|step| vec![f32::from(step > 0)]);
    let outputs = run_first_output(&fixed, rows);
    assert!((outputs[1] - 0.5).abs() < 1e-3 && outputs[3999] == 0.0);
}

#[test]
fn fixed_point_follows_the_float_lines() {
    let mut line_count = 0;
    for seed in 0..200 {
        let policy = generate_policy(seed, 5, false);
        let Ok(fixed) = emit::convert_to_fixed_point(&policy) else {
            continue;
        };
        let scales = blob::Scales::from_policy(&fixed).unwrap();
        let controllers = [policy.controller(), fixed.controller()];
        let mut states = controllers.map(|controller| controller.reset());
        let mut draws = Draws::new(seed);
        let mut is_saturated = false;
        for _ in 0..30 {
            let row = [
                draws.uniform(-2.0, 2.0) as f32,
                draws.uniform(1.0, 3.0) as f32,
            ];
            let action = [(draws.bits() % 2) as f32, 2.0];
            for (controller, state) in controllers.iter().zip(&mut states) {
                controller.replay(state, &row, &action);
            }
            let pairs = states[0].let_values().iter().zip(states[1].let_values());
            for ((&expected, actual), scale) in pairs.zip(&scales.lines) {
                // A line saturates where no reader can tell, but other lines then show it.
                is_saturated |= scale.quantize(expected).unsigned_abs() >= i16::MAX as u16;
                let tolerance = 0.02 + 4.0 * scale.step;
                assert!(
                    is_saturated || (expected - actual).abs() < tolerance,
                    "{expected} {actual}\n{policy}"
                );
                line_count += usize::from(!is_saturated);
            }
        }
    }
    assert!(line_count > 10_000, "{line_count}");
}

#[test]
fn fixed_point_rejects_lines_that_it_cannot_represent() {
    for (declaration, lines, fragment) in [
        (
            "",
            "let a = accumulate(x) in [-1e12, 1e12] u = a",
            "`a` cannot resolve",
        ),
        (
            "",
            "let a = accumulate(x) in [-3e38, 3e38] u = a",
            "bounded range for the line `a`",
        ),
        ("", "let a = lowpass(x, 1e-7) u = a", "raise `alpha`"),
        ("slew 1e-6", "u = x", "the slew of `u`"),
    ] {
        let text = format!("inputs x in [-1, 1] outputs u in [-1, 1] {declaration} {lines}");
        let error = emit::emit(&text.parse().unwrap(), &build_options(Backend::C, true));
        let message = error.unwrap_err().to_string();
        assert!(message.contains(fragment), "{message}");
    }
}

#[test]
fn scales_make_the_integers_raw_counts() {
    let workspace = Workspace::default();
    let declarations = "inputs temp in [-20, 180] outputs duty in [0, 1] slew 0.2";
    workspace.write(
        "p.policy",
        format!("{declarations} let e = 60 - temp  duty = 0.02*e"),
    );
    let scales = "--scale temp=200/4096,-20 --scale duty=1/255";
    for file in ["p.h", "p.rs", "p.blob"] {
        workspace.run_json(&format!("emit p.policy --fixed {scales} -o {file}"));
    }
    workspace.run_json(&format!("verify p.policy p.h p.rs p.blob {scales}"));
    assert_eq!(workspace.run("verify p.policy p.blob").status, Some(1));

    let bytes = std::fs::read(workspace.path("p.blob")).unwrap();
    let fingerprint = emit::compute_fingerprint(&blob::decode(&bytes).unwrap(), true).unwrap();
    let mut controller =
        treeforge_runtime::Controller::<treeforge_runtime::Fixed, 3>::load(&bytes, fingerprint)
            .unwrap();
    // The count 0 is -20 degrees, and 1024 is 30, where the duty is 0.6.
    let counts =
        [0, 0, 0, 0, 0, 0, 1024, 1024, 1024].map(|count| match controller.decide(&[count]) {
            Ok(treeforge_runtime::Decision::Outputs(mut outputs)) => outputs.next().unwrap(),
            other => panic!("{other:?}"),
        });
    assert_eq!(counts, [51, 102, 153, 204, 255, 255, 204, 153, 153]);

    for (scale, fragment) in [
        ("tmp=1", "`temp`"),
        ("temp=0", "positive step"),
        ("temp=0.001", "beyond the -32768 to 32767"),
        ("duty=3", "step too large"),
        ("temp", "NAME=STEP"),
        ("temp=1 --scale temp=2", "twice"),
    ] {
        workspace.assert_rejects(
            &format!("emit p.policy --fixed --scale {scale} -o q.h"),
            &[fragment],
        );
    }
}

#[test]
fn a_mutated_stateful_blob_is_rejected_or_decodes_and_runs() {
    let (mut draws, mut accepted_count) = (Draws::new(0), 0);
    for (text, fixed) in [OUTPUTS, ACTION, PLAIN]
        .into_iter()
        .flat_map(|text| [(text, false), (text, true)])
    {
        let original =
            emit::emit(&text.parse().unwrap(), &build_options(Backend::Blob, fixed)).unwrap();
        for _ in 0..3000 {
            let mut bytes = original[..original.len() - 4].to_vec();
            let index = draws.bits() as usize % bytes.len();
            bytes[index] = [0, 1, 0x7f, 0xff, draws.bits() as u8][draws.bits() as usize % 5];
            bytes.extend(compute_checksum(0, &bytes).to_le_bytes());
            let Ok(policy) = blob::decode(&bytes) else {
                continue;
            };
            let expected = policy.with_tree(policy.tree.clone());
            assert_eq!(policy.to_string().parse::<Policy>().unwrap(), expected);
            emit::emit(&policy, &build_options(Backend::C, fixed)).unwrap();
            let controller = policy.controller();
            let mut state = controller.reset();
            for input in [0.0, f32::MAX, f32::NAN, f32::MIN, 5.0] {
                controller.step(&mut state, &[input; 3]);
            }
            accepted_count += 1;
        }
    }
    assert!(accepted_count > 3000, "{accepted_count}");
}
