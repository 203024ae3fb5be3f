//! Compares the interpreter's steps with recorded steps of the real plant.
//!
//! Each step starts from the recorded state and gets the recorded draws, so errors do not
//! accumulate, and a chaotic plant is checked as strictly as any other.

use treeforge_equations::{Episode, Equations, Signal};

use super::FallbackReason;
use super::tracer::RecordedSteps;

/// The fraction of the steps that may differ only in single precision, as at a branch's threshold.
const MAX_ROUNDING_FRACTION: f64 = 0.01;

pub(super) struct Comparison<'a> {
    pub equations: &'a Equations,
    pub input_names: &'a [&'a str],
    /// The signals that have been recorded.
    pub signals: &'a [Signal],
}

impl Comparison<'_> {
    /// `inspect_reward` sees the reward of each step that is not excused by rounding.
    pub fn compare_steps(
        &self,
        recorded: &RecordedSteps,
        inspect_reward: impl Fn(&mut f64),
    ) -> Result<(), FallbackReason> {
        let equations = self.equations;
        let names = self.list_result_names(&recorded.state_names);
        let (state_count, control_count) = (equations.states.len(), equations.control_count);
        let argument_count = state_count + control_count + equations.count_step_draws() as usize;
        let width = argument_count + 2 * names.len() + 1;
        if recorded.state_names.len() != state_count
            || recorded.rows.len() != width * recorded.steps.len()
        {
            let cause = "the recorded steps do not fit the trace";
            return Err(FallbackReason(cause.into()));
        }

        let mut episode = Episode::new(equations, 0);
        let mut rounding_count = 0;
        let rows = recorded.rows.chunks_exact(width);
        for (&(seed, step_index), row) in recorded.steps.iter().zip(rows) {
            let (arguments, results) = row.split_at(argument_count);
            let (states, arguments) = arguments.split_at(state_count);
            let (controls, draws) = arguments.split_at(control_count);
            let (expected, tolerances) = results.split_at(names.len());
            let is_reproduced_in_f64 = row[width - 1] != 0.0;
            // An episode's first step starts from the pool's row, which checks that too.
            if step_index == 0 {
                episode = Episode::new(equations, seed);
            } else {
                episode.states.copy_from_slice(states);
                episode.step_index = step_index;
            }
            let step = episode.step_with_draws(controls, draws);
            let flags = [step.terminated, step.truncated].map(f32::from);
            let actual = (episode.states.iter().chain(&episode.inputs).copied())
                .chain([step.reward])
                .chain(flags)
                .chain(self.signals.iter().map(|item| episode.value(item.value)));
            let Some((index, actual)) = actual.enumerate().find(|&(index, actual)| {
                let is_close = (actual - expected[index]).abs() <= tolerances[index];
                !is_close && !expected[index].is_nan()
            }) else {
                continue;
            };
            rounding_count += 1;
            let precision = if !is_reproduced_in_f64 {
                inspect_reward(&mut step.reward.into());
                ""
            } else if f64::from(rounding_count)
                > MAX_ROUNDING_FRACTION * recorded.steps.len() as f64 + 1.0
            {
                ", which computes in single precision,"
            } else {
                continue;
            };
            return Err(FallbackReason(format!(
                "at step {} on seed {seed}, {} is {} in the plant, but the trace{precision} gives {actual}",
                step_index + 1,
                names[index],
                expected[index]
            )));
        }
        Ok(())
    }

    fn list_result_names(&self, state_names: &[String]) -> Vec<String> {
        let inputs = (self.input_names.iter()).map(|name| format!("the input `{name}`"));
        let signals = (self.signals.iter()).map(|signal| format!("the signal `{}`", signal.name));
        (state_names.iter().cloned())
            .chain(inputs)
            .chain(["the reward", "`terminated`", "`truncated`"].map(String::from))
            .chain(signals)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `x += u + noise`, with the input `x` and the reward `-x`.
    const EQUATIONS: &str = r#"{
        "control_count": 1,
        "operations": [{"constant": 0}, {"state": 0}, {"control": 0}, {"normal": 0},
            {"binary": ["add", 1, 2]}, {"binary": ["add", 4, 3]}, {"unary": ["neg", 5]}],
        "states": [{"initial": 0, "next": 5}], "inputs": [{"initial": 0, "next": 5}],
        "reward": 6, "terminated": 0
    }"#;

    /// Compares 200 steps, of which the last `wrong_count` have a wrong reward.
    fn compare_with_errors(wrong_count: u32, is_reproduced_in_f64: bool) -> Result<(), String> {
        let mut recorded = RecordedSteps {
            steps: (0..200).map(|step_index| (7, step_index)).collect(),
            state_names: vec!["`x`".into()],
            rows: Vec::new(),
        };
        for step_index in 0..200 {
            let (state, error) = (
                step_index as f32,
                f32::from(step_index >= 200 - wrong_count),
            );
            let next = state + 1.0;
            recorded.rows.extend([state, 0.75, 0.25]);
            recorded
                .rows
                .extend([next, f32::NAN, error - next, 0.0, 0.0]);
            recorded.rows.extend([1e-3; 5]);
            recorded.rows.push(is_reproduced_in_f64.into());
        }
        let comparison = Comparison {
            equations: &serde_json::from_str(EQUATIONS).unwrap(),
            input_names: &["x"],
            signals: &[],
        };
        let result = comparison.compare_steps(&recorded, |_| ());
        result.map_err(|reason| reason.0)
    }

    #[test]
    fn one_wrong_step_is_a_mismatch() {
        assert_eq!(compare_with_errors(0, false), Ok(()));
        let expected =
            "at step 200 on seed 7, the reward is -199 in the plant, but the trace gives -200";
        assert_eq!(compare_with_errors(1, false), Err(expected.into()));
    }

    #[test]
    fn only_a_few_steps_may_differ_by_rounding() {
        assert_eq!(compare_with_errors(3, true), Ok(()));
        let error = compare_with_errors(4, true).unwrap_err();
        assert!(error.contains("single precision"), "{error}");
    }
}
