//! What a policy costs on a chip: as counted in the policy, and as measured in an emulator.

use treeforge_policy::{Condition, Leaf, LetForm, Policy, Sum, Tree};
use treeforge_runtime::count_state_words;
use treeforge_verify::{Check, Cost, VerificationReport};

use super::page::{Html, format_count, render_table, render_wide_card};

/// The most multiplications and additions, each on any path through a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Operations {
    multiplication_count: usize,
    addition_count: usize,
}

impl Operations {
    /// Of a sum of `addend_count` addends, whose terms have these `weights`.
    fn from_weights(weights: impl Iterator<Item = f32>, addend_count: usize) -> Self {
        Self {
            multiplication_count: weights.filter(|weight| weight.abs() != 1.0).count(),
            addition_count: addend_count.saturating_sub(1),
        }
    }

    fn from_sum(sum: &Sum) -> Self {
        Self::from_weights(sum.terms().map(|term| term.weight), sum.0.len())
    }

    fn from_condition(condition: &Condition) -> Self {
        Self::from_weights(
            condition.terms.iter().map(|term| term.weight),
            condition.terms.len(),
        )
    }

    fn from_tree(tree: &Tree) -> Self {
        match tree {
            Tree::Split(split) => {
                let [first, second] = [&split.then_branch, &split.else_branch].map(Self::from_tree);
                Self::from_condition(&split.condition)
                    .combine(first.combine(second, usize::max), add)
            }
            Tree::Leaf(Leaf::Guarded(guards)) => {
                Self::sum(guards.conditions().map(Self::from_condition))
            }
            Tree::Leaf(leaf) => Self::sum(leaf.sums().iter().map(Self::from_sum)),
        }
    }

    fn from_policy(policy: &Policy) -> Self {
        let count_update = |form: &LetForm| {
            let (multiplication_count, addition_count) = match form {
                LetForm::Plain { .. } | LetForm::Previous { .. } => (0, 0),
                LetForm::Accumulate { .. } | LetForm::Diff { .. } | LetForm::DwellSteps { .. } => {
                    (0, 1)
                }
                LetForm::Lowpass { .. } => (1, 2),
            };
            Self {
                multiplication_count,
                addition_count,
            }
        };
        let forms = policy.lets.iter().map(|line| &line.form);
        let outputs = policy.interface.controls.outputs().iter();
        let slew_limits = Self {
            multiplication_count: 0,
            addition_count: 2 * outputs.filter(|output| output.slew.is_some()).count(),
        };
        let lines = (forms.clone().filter_map(LetForm::sum).map(Self::from_sum))
            .chain(forms.map(count_update));
        Self::sum(lines.chain([Self::from_tree(&policy.tree), slew_limits]))
    }

    fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            multiplication_count: operation(self.multiplication_count, other.multiplication_count),
            addition_count: operation(self.addition_count, other.addition_count),
        }
    }

    fn sum(parts: impl Iterator<Item = Self>) -> Self {
        parts.fold(Self::default(), |total, part| total.combine(part, add))
    }
}

fn add(first: usize, second: usize) -> usize {
    first + second
}

/// The number of conditions that a decision tests at most.
fn count_tested_conditions(tree: &Tree) -> usize {
    tree.guards()
        .map_or(tree.depth(), |guards| guards.conditions().count())
}

/// A headline, and the sentences below it. `measurements` come from `verify_on`.
pub(super) fn describe_cost(
    policy: &Policy,
    measurements: &[VerificationReport],
) -> (String, Vec<String>) {
    let operations = Operations::from_policy(policy);
    let counts = [
        (operations.multiplication_count, "multiplication"),
        (operations.addition_count, "addition"),
        (count_tested_conditions(&policy.tree), "condition"),
    ];
    let [multiplications, additions, conditions] =
        counts.map(|(count, noun)| format_count(count, noun));
    let state = match policy.is_stateful() {
        true => {
            let word_count =
                count_state_words(policy.lets.len(), policy.interface.controls.outputs().len());
            format!("{} bytes of state in the interpreter", 4 * word_count)
        }
        false => "no state".into(),
    };
    let counted = format!(
        "At most {multiplications}, {additions} and {conditions} a decision, apart from clamps; {state}."
    );
    let first_measured = iter_costs(measurements).find(|(check, _)| check.passed());
    let Some((check, cost)) = first_measured else {
        let total: usize = counts.iter().map(|count| count.0).sum();
        let advice = match measurements {
            [] => "`report --target CORE` measures flash and instructions.",
            _ => "Nothing could be measured: see the end of this page.",
        };
        return (
            format!("At most {}", format_count(total, "operation")),
            vec![counted, advice.into()],
        );
    };
    let worst = match cost.instruction_bound {
        Some(bound) => format!("never more than {bound}"),
        None => format!(
            "the worst seen is {}, which is not a bound",
            cost.worst_instructions
        ),
    };
    (
        format!(
            "{} bytes, {:.0} instructions",
            cost.flash_bytes, cost.mean_instructions
        ),
        vec![
            format!(
                "Flash, and the mean of a decision ({worst}), for {}.",
                check.artifact
            ),
            counted,
        ],
    )
}

fn iter_costs(measurements: &[VerificationReport]) -> impl Iterator<Item = (&Check, &Cost)> {
    let checks = measurements.iter().flat_map(|report| &report.checks);
    checks.filter_map(|check| Some((check, check.cost.as_ref()?)))
}

/// Each build on each core; nothing if none was requested.
pub(super) fn render_measurements(measurements: &[VerificationReport]) -> Html {
    if measurements.is_empty() {
        return Html::default();
    }
    let format_row = |(check, cost): (&Check, &Cost)| {
        let cycles = cost
            .worst_cycles
            .map(|cycles| format!(" ({cycles} cycles)"));
        let reason = cost
            .no_bound_reason
            .as_deref()
            .unwrap_or_default()
            .replace('`', "");
        [
            check.artifact.clone(),
            if check.passed() { "agree" } else { "DIFFER" }.into(),
            cost.flash_bytes.to_string(),
            format!("{:.1}", cost.mean_instructions),
            format!("{}{}", cost.worst_instructions, cycles.unwrap_or_default()),
            (cost.instruction_bound).map_or(format!("none: {reason}"), |bound| bound.to_string()),
        ]
    };
    let table = render_table(
        [
            "Build",
            "Decisions",
            "Flash bytes",
            "Mean",
            "Worst",
            "Bound",
        ],
        iter_costs(measurements).map(format_row),
    );
    let mut caption = "Instructions per decision, in an emulator. The worst is the maximum on the rows that ran; the bound \
                       is the longest path through the machine code. This page's returns are not those of a `--fixed` \
                       build of a float policy: `verify --fixed` measures the difference."
        .to_owned();
    for report in measurements {
        let failed = report.checks.iter().filter(|check| check.cost.is_none());
        caption.extend(failed.map(|check| format!(" {check}.")));
        let skipped = report.unchecked.iter();
        caption.extend(
            skipped.map(|check| format!(" Not measured: {}: {}.", check.artifact, check.reason)),
        );
    }
    render_wide_card("Cost on each core", [table], &caption)
}
