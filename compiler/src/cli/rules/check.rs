//! `rules check`

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::{Map, json};
use treeforge_policy::{Number, Policy};
use treeforge_rules::{CheckResult, FailureKind, Rules, Semantics, check};

use super::super::CommandOutput;

/// Prove that a policy obeys fitted rules on every input in its ranges, or find one where it does not
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge rules check fitted.rules distilled.policy")]
pub(super) struct Args {
    /// Fitted rules, or a .rules file with no free variable
    rules: PathBuf,
    /// A .policy file or a blob
    policy: PathBuf,
    /// Read the rules as a shield does: a condition permits its action, and does not demand it
    #[arg(long)]
    as_shield: bool,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<CommandOutput> {
        let (rules, policy) = (Rules::load(&self.rules)?, Policy::load(&self.policy)?);
        let semantics = if self.as_shield {
            Semantics::OnlyWhen
        } else {
            Semantics::Exactly
        };
        let result = check(&rules, &policy, semantics)
            .with_context(|| format!("{} and {}", self.rules.display(), self.policy.display()))?;
        let Some(found) = &result.counterexample else {
            return Ok(describe_proof(&result)?);
        };
        let rule = rules.format_line(found.line);
        let place: Vec<String> = (found.inputs.iter().chain(&found.state))
            .map(|(name, value)| format!("{name} = {}", Number(*value)))
            .collect();
        let to_json = |values: &[(String, f32)]| {
            (values.iter())
                .map(|(name, value)| Ok((name.clone(), Number(*value).to_string().parse()?)))
                .collect::<serde_json::Result<Map<_, _>>>()
        };
        let truth = found.kind == FailureKind::FalseAlarm;
        let mut text = format!(
            "At {} the policy decides `{}`, yet the condition of this line is {truth}:\n    {rule}",
            place.join(", "),
            found.decision
        );
        if !found.state.is_empty() {
            text += "\nEach stateful `let` line may have any value in its range, so a run may never reach this state.";
        }
        let json = json!({ "holds": false, "counterexample": to_json(&found.inputs)?, "state": to_json(&found.state)?, "decision": found.decision, "rule": rule, "kind": found.kind });
        Ok(CommandOutput {
            passed: false,
            ..CommandOutput::new(text, json)
        })
    }
}

/// The reply when no counterexample was found.
fn describe_proof(result: &CheckResult) -> serde_json::Result<CommandOutput> {
    let ranges = &result.assumed_ranges;
    let text = if !result.is_proven() {
        format!(
            "Undecided: no counterexample was found, but the f32 rounding of a weighted sum may break a rule \
             (open cases: {}).\nWrite the sum with the same terms, in the same order, in both files; \
             or leave a margin between the thresholds, and declare a range for each input of the sum.",
            result.within_rounding
        )
    } else if ranges.is_empty() {
        "The policy obeys the rules on every finite input.".to_owned()
    } else {
        let ranges: Vec<String> = ranges
            .iter()
            .map(|(name, range)| format!("{name} in {range}"))
            .collect();
        format!(
            "The policy obeys the rules on every finite input, assuming {}.\n\
             Nothing clamps an input to its range at run time, and outside these ranges the rules are not proven.",
            ranges.join(", ")
        )
    };
    let assumed_ranges = (ranges.iter())
        .map(|(name, range)| Ok((name.clone(), range.to_string().parse()?)))
        .collect::<serde_json::Result<Map<_, _>>>()?;
    let json = json!({ "holds": result.is_proven(), "counterexample": null, "within_rounding": result.within_rounding, "assumed_ranges": assumed_ranges });
    Ok(CommandOutput {
        passed: result.is_proven(),
        ..CommandOutput::new(text, json)
    })
}
