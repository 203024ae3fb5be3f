//! The expected output of a harness, and its comparison with the actual output.
//!
//! A harness writes 32-bit words, least significant byte first: two for the artifact's fingerprint,
//! then for each row the decision, whether the checked entry accepted the row, and that entry's
//! decision or zeros. A decision is an action's index, a set of actions, or the bits of each
//! output. Each entry of a stateful policy has its own state.

use treeforge_emit::{
    FixedPolicy, compute_fingerprint, convert_to_fixed_point, convert_with_rounded_ties,
};
use treeforge_policy::blob::{self, Scales};
use treeforge_policy::{Controls, Decision, Leaf, Number, Policy, Result};

use super::probes::Probes;
use super::step::Step;
use super::tool::ToolError;
use super::{Check, Mismatch};

/// The expected results for the probes, on `f32` or in fixed point.
pub(super) struct ExpectedResults<'a> {
    pub(super) policy: &'a Policy,
    pub(super) probes: &'a Probes,
    pub(super) scales: Option<Scales>,
    pub(super) fingerprint: u64,
    /// The rows as a harness reads them: in fixed point, an overriding output is an integer.
    pub(super) harness_rows: Vec<f32>,
    answers: Vec<u32>,
    /// The answers of the fixed-point form with rounded ties, which are right too.
    rounded_tie_answers: Option<Vec<u32>>,
}

impl<'a> ExpectedResults<'a> {
    pub(super) fn float(policy: &'a Policy, probes: &'a Probes) -> Result<Self> {
        Self::new(policy, probes, None, run_controller(policy, probes.steps()))
    }

    pub(super) fn fixed(policy: &'a Policy, probes: &'a Probes) -> Result<Self> {
        let fixed = FixedPolicy::new(policy)?;
        let scales = Some(fixed.scales().clone());
        if policy.is_stateful() {
            let answers = run_controller(&convert_to_fixed_point(policy)?, probes.steps());
            return Self::new(policy, probes, scales, answers);
        }
        let rounded = convert_with_rounded_ties(policy).ok();
        let mut answers = Vec::new();
        for Step { inputs, .. } in probes.steps() {
            let decision = fixed.decide(inputs);
            push_answer(
                &mut answers,
                &decision,
                is_finite(inputs).then_some(&decision),
            );
        }
        Ok(Self {
            rounded_tie_answers: rounded.map(|rounded| run_controller(&rounded, probes.steps())),
            ..Self::new(policy, probes, scales, answers)?
        })
    }

    fn new(
        policy: &'a Policy,
        probes: &'a Probes,
        scales: Option<Scales>,
        answers: Vec<u32>,
    ) -> Result<Self> {
        let output_scales = scales.as_ref().map_or(&[][..], |scales| &scales.outputs);
        let mut harness_rows = Vec::new();
        for step in probes.steps() {
            let integers: Vec<f32> = (step
                .overriding_action
                .into_iter()
                .flatten()
                .zip(output_scales))
            .map(|(&value, scale)| scale.quantize(replace_non_finite(value)).into())
            .collect();
            let overriding_action = (step.overriding_action).map(|action| {
                if integers.is_empty() {
                    action
                } else {
                    &integers
                }
            });
            Step {
                overriding_action,
                ..step
            }
            .encode(policy, &mut harness_rows);
        }
        Ok(Self {
            policy,
            probes,
            fingerprint: compute_fingerprint(policy, scales.is_some())?,
            scales,
            harness_rows,
            answers,
            rounded_tie_answers: None,
        })
    }

    /// The content of the file that a harness reads.
    pub(super) fn encode_rows(&self) -> Vec<u8> {
        (self
            .harness_rows
            .iter()
            .flat_map(|value| value.to_le_bytes()))
        .collect()
    }

    /// The number of words in the result for one row.
    pub(super) fn count_result_words(&self) -> usize {
        2 * self.policy.interface.controls.width() + 1
    }

    /// The offset and step of each input, and of each output; none on `f32`.
    pub(super) fn collect_scale_pairs(&self) -> [Vec<(f32, f32)>; 2] {
        let scales = self.scales.as_ref();
        let lists = scales.map_or([&[][..]; 2], |scales| [&scales.inputs, &scales.outputs]);
        lists.map(|list| {
            list.iter()
                .map(|scale| (scale.offset, scale.step))
                .collect()
        })
    }

    /// Compares all the `words` that a harness wrote.
    pub(super) fn compare(&self, artifact: String, words: &[u32]) -> Result<Check, ToolError> {
        let Some((&[low, high], answers)) =
            (words.split_first_chunk()).filter(|(_, answers)| answers.len() == self.answers.len())
        else {
            return Err(ToolError::Failed(
                "it did not write a result for every row".into(),
            ));
        };
        let word_count = self.count_result_words();
        let has_rounded_ties =
            answers != self.answers && self.rounded_tie_answers.as_deref() == Some(answers);
        let expected = if has_rounded_ties {
            answers
        } else {
            &self.answers
        };
        let pairs = expected.chunks(word_count).zip(answers.chunks(word_count));
        let mut mismatches = (pairs.enumerate())
            .filter(|(_, (expected_words, actual_words))| expected_words != actual_words);
        let first = mismatches.next();
        // A source file may state the fingerprint of a blob, which omits the output limits.
        let blob_fingerprint = blob::compute_policy_fingerprint(self.policy, self.scales.as_ref());
        let actual = u64::from(high) << 32 | u64::from(low);
        let has_other_interface = actual != self.fingerprint && actual != blob_fingerprint;
        Ok(Check {
            artifact,
            mismatches: (usize::from(first.is_some()) + mismatches.count()) as u64,
            first_mismatch: first.map(|(index, (expected_words, actual_words))| {
                self.build_mismatch(index, expected_words, actual_words)
            }),
            failure: has_other_interface
                .then(|| "it was made for other inputs, actions, outputs or scales".into()),
            has_rounded_ties,
            cost: None,
        })
    }

    fn build_mismatch(
        &self,
        index: usize,
        expected_words: &[u32],
        actual_words: &[u32],
    ) -> Mismatch {
        let width = self.policy.interface.controls.width();
        let is_unchecked_decision_equal = expected_words[..width] == actual_words[..width];
        let describe = |answer: &[u32]| match (is_unchecked_decision_equal, answer[width]) {
            (false, _) => self.format_decision(&answer[..width]),
            (true, 0) => "a rejection from the checked entry".to_owned(),
            (true, _) => format!(
                "{} from the checked entry",
                self.format_decision(&answer[width + 1..])
            ),
        };
        let steps: Vec<Step<'_>> = self.probes.steps().take(index + 1).collect();
        let names = self.policy.interface.input_names();
        let mut inputs = format_assignments(&names, steps[index].inputs.iter().copied());
        if let Some(age) = steps.iter().rev().position(|step| step.resets) {
            inputs += &format!(" (step {} of a run)", age + 1);
        }
        Mismatch {
            inputs,
            expected: describe(expected_words),
            found: describe(actual_words),
        }
    }

    fn format_decision(&self, words: &[u32]) -> String {
        let interface = &self.policy.interface;
        match &interface.controls {
            Controls::Actions(names) => (names.get(words[0] as usize)).map_or_else(
                || format!("action {}", words[0]),
                |name| format!("`{name}`"),
            ),
            Controls::Allowed(_) => {
                format!("{{{}}}", interface.format_leaf(&Leaf::Allowed(words[0])))
            }
            outputs @ Controls::Outputs(_) => {
                format_assignments(&outputs.names(), words.iter().copied().map(f32::from_bits))
            }
        }
    }
}

/// The answers of `policy`, with its own arithmetic.
fn run_controller<'a>(policy: &Policy, steps: impl Iterator<Item = Step<'a>>) -> Vec<u32> {
    let controller = policy.controller();
    let (mut plain, mut checked, mut answers) =
        (controller.reset(), controller.reset(), Vec::new());
    for step in steps {
        let finite_action = (step.overriding_action.filter(|_| policy.is_fixed_point()))
            .map(|action| Vec::from_iter(action.iter().copied().map(replace_non_finite)));
        let overriding_action = finite_action.as_deref().or(step.overriding_action);
        for state in [&mut plain, &mut checked] {
            Step {
                overriding_action,
                ..step
            }
            .prepare_state(&controller, state);
        }
        let decision = controller.step(&mut plain, step.inputs);
        let checked = is_finite(step.inputs).then(|| controller.step(&mut checked, step.inputs));
        push_answer(&mut answers, &decision, checked.as_ref());
    }
    answers
}

/// Fixed point's `set_outputs` takes integers, so it cannot be given a value to ignore.
fn replace_non_finite(value: f32) -> f32 {
    if value.is_finite() { value } else { 0.0 }
}

fn is_finite(inputs: &[f32]) -> bool {
    inputs.iter().all(|input| input.is_finite())
}

/// `checked` is the decision of the checked entry, unless that rejects the row.
fn push_answer(answers: &mut Vec<u32>, plain: &Decision, checked: Option<&Decision>) {
    let to_words = |decision: &Decision| match *decision {
        Decision::Action(action) => vec![action as u32],
        Decision::Allowed(actions) => vec![actions],
        Decision::Outputs(ref values) => values.iter().map(|value| value.to_bits()).collect(),
    };
    let words = to_words(plain);
    answers.extend(&words);
    answers.push(checked.is_some().into());
    answers.extend(checked.map_or_else(|| vec![0; words.len()], to_words));
}

fn format_assignments(names: &[&str], values: impl Iterator<Item = f32>) -> String {
    let format_assignment = |(name, value)| format!("{name} = {}", Number(value));
    let parts: Vec<String> = names.iter().zip(values).map(format_assignment).collect();
    parts.join(", ")
}
