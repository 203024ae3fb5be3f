//! How much the score depends on each input, and on each `let` line.

use std::cmp::Reverse;

use treeforge_policy::{Addend, Law, Leaf, Policy, Result, Sum, Tree};

use super::Analysis;
use super::analysis_context::AnalysisContext;
use super::chart::{Axis, DATA_COLOUR, Mark, render_chart_with_height};
use super::difference::{Difference, Effect};
use super::page::{
    Html, format_count, format_number, render_card, render_details, render_table, truncate_text,
};

/// Only the most used inputs are tried.
const MAX_TRIED: usize = 12;

/// An index among the inputs and `let` lines, and the change in return when that one is stuck.
type Change = (usize, Difference);

/// The number of terms that read each input and each `let` line. Lines on which no decision depends
/// do not count.
fn count_uses(policy: &Policy) -> Vec<usize> {
    let mut use_counts = count_tree_uses(policy);
    for (index, line) in policy.lets.iter().enumerate().rev() {
        if use_counts[policy.interface.inputs.len() + index] > 0 {
            let terms = line.form.sum().into_iter().flat_map(Sum::terms);
            terms.for_each(|term| use_counts[term.input] += 1);
        }
    }
    use_counts
}

/// The number of the tree's terms that read each input and each `let` line.
pub(super) fn count_tree_uses(policy: &Policy) -> Vec<usize> {
    let mut use_counts = vec![0; policy.interface.inputs.len() + policy.lets.len()];
    let condition_terms = policy
        .tree
        .conditions()
        .flat_map(|condition| condition.terms.iter().copied());
    let leaf_terms = policy
        .tree
        .leaves()
        .flat_map(Leaf::sums)
        .flat_map(Sum::terms);
    condition_terms
        .chain(leaf_terms)
        .for_each(|term| use_counts[term.input] += 1);
    use_counts
}

/// All declared inputs, the most often read first.
pub(super) fn rank_by_use(policy: &Policy) -> Vec<usize> {
    let use_counts = count_uses(policy);
    let mut inputs: Vec<usize> = (0..policy.interface.inputs.len()).collect();
    inputs.sort_by_key(|&input| Reverse(use_counts[input]));
    inputs
}

/// All declared inputs, in descending order of the return lost when they are stuck, and the figure
/// that shows it.
pub(super) fn analyze_dependence(context: &AnalysisContext<'_>) -> Result<(Vec<usize>, Analysis)> {
    let (policy, names) = (context.policy, context.policy.interface.input_names());
    let mut ranking = rank_by_use(policy);
    let read_count = count_uses(policy)[..names.len()]
        .iter()
        .filter(|&&terms| terms > 0)
        .count();
    let tried_count = read_count.min(MAX_TRIED);
    let Some((changes, episode_count)) = compare_stuck(context, &ranking[..tried_count])? else {
        return Ok((ranking, Analysis::default()));
    };
    ranking.splice(..tried_count, changes.iter().map(|change| change.0));
    let mut caption = format!(
        "The change in return when one sensor is stuck at its mean value, on {episode_count} paired episodes."
    );
    if tried_count < read_count {
        caption += &format!(
            " Only the {tried_count} most used of the {read_count} inputs that it reads were tried."
        );
    }
    if read_count < names.len() {
        let unread: Vec<&str> = ranking[read_count..]
            .iter()
            .map(|&input| names[input])
            .collect();
        caption += &format!(
            " The policy does not read {}.",
            truncate_text(&unread.join(", "), 300)
        );
    }
    let content = render_changes(context, "Input", &changes);
    let analysis = Analysis {
        findings: Vec::from_iter(
            describe_largest_loss(context, "input", &changes).map(|text| ("Stuck sensor", text)),
        ),
        html: render_card("Dependence on each input", content, &caption),
    };
    Ok((ranking, analysis))
}

/// What each `let` line contributes to the return.
pub(super) fn analyze_let_dependence(context: &AnalysisContext<'_>) -> Result<Analysis> {
    let use_counts = count_uses(context.policy);
    let used_lines: Vec<usize> = (context.policy.interface.inputs.len()..use_counts.len())
        .filter(|&index| use_counts[index] > 0)
        .collect();
    let tried_lines = &used_lines[..used_lines.len().min(MAX_TRIED)];
    let Some((changes, episode_count)) = compare_stuck(context, tried_lines)? else {
        return Ok(Analysis::default());
    };
    let mut caption = format!(
        "The change in return when one `let` line is replaced by its mean value, on {episode_count} paired episodes."
    );
    if tried_lines.len() < used_lines.len() {
        caption += &format!(" Only the first {MAX_TRIED} lines were tried.");
    }
    let content = render_changes(context, "Line", &changes);
    Ok(Analysis {
        findings: Vec::from_iter(
            describe_largest_loss(context, "let line", &changes).map(|text| ("Stuck line", text)),
        ),
        html: render_card("Dependence on each let line", content, &caption),
    })
}

/// The change for each of `indices`, the largest loss first, and the number of episodes. `None` if
/// the budget is too low, and for a fixed-point blob, since its tree only approximates it.
fn compare_stuck(
    context: &AnalysisContext<'_>,
    indices: &[usize],
) -> Result<Option<(Vec<Change>, u64)>> {
    let policy = context.policy;
    let episode_count = context.count_episodes_per_variant(0.1, indices.len() + 1);
    let Some(episode_count) =
        episode_count.filter(|_| !indices.is_empty() && !policy.is_fixed_point())
    else {
        return Ok(None);
    };
    let build_law = |&input: &usize| {
        let value = context.recorded_statistics[input].mean;
        let mut lets = policy.lets.clone();
        for sum in lets.iter_mut().filter_map(|line| line.form.sum_mut()) {
            *sum = substitute_input(sum, input, value);
        }
        let tree = with_stuck_input(&policy.tree, input, value);
        Law { lets, tree }
    };
    let differences = context.compare_laws(indices.iter().map(build_law), episode_count)?;
    let mut changes: Vec<Change> = indices.iter().copied().zip(differences).collect();
    changes.sort_by(|a, b| a.1.mean.total_cmp(&b.1.mean));
    Ok(Some((changes, episode_count)))
}

fn format_change(context: &AnalysisContext<'_>, &(input, difference): &Change) -> [String; 3] {
    [
        context.tree_interface.inputs[input].name.clone(),
        format_number(context.recorded_statistics[input].mean.into()),
        difference.to_string(),
    ]
}

fn describe_largest_loss(
    context: &AnalysisContext<'_>,
    noun: &str,
    changes: &[Change],
) -> Option<String> {
    let is_lost = changes[0].1.classify_effect(context.tolerance()) == Effect::Lost;
    is_lost.then(|| {
        let [name, value, difference] = format_change(context, &changes[0]);
        format!(
            "Of {} tried, the largest loss is with {name} stuck at {value}, where the return changes by {difference}.",
            format_count(changes.len(), noun)
        )
    })
}

/// A bar chart, and a table whose first column has this `heading`.
fn render_changes(context: &AnalysisContext<'_>, heading: &str, changes: &[Change]) -> [Html; 2] {
    let names = context.tree_interface.input_names();
    let x = Axis::around(
        "change in return",
        changes.iter().map(|change| change.1.mean).chain([0.0]),
    );
    let labels = (changes.iter().rev()).map(|change| names[change.0].to_owned());
    let y = Axis::named("", labels.collect()).fit_label_width();
    let bar = |(row, (_, difference)): (f64, &Change)| {
        Mark::Block(
            [(0.0, row - 0.3), (difference.mean, row + 0.3)],
            DATA_COLOUR,
        )
    };
    let bars = (0..).map(f64::from).zip(changes.iter().rev()).map(bar);
    let figure = render_chart_with_height(76 + 30 * changes.len() as u32, &x, &y, bars);
    let rows = render_table(
        [heading, "Stuck at", "Change in return"],
        changes.iter().map(|change| format_change(context, change)),
    );
    [figure, render_details("As a table", rows)]
}

/// `sum`, with a constant in place of each term that reads `input`.
fn substitute_input(sum: &Sum, input: usize, value: f32) -> Sum {
    let substitute_addend = |addend: &Addend| match *addend {
        Addend::Term(term) if term.input == input => Addend::Constant(term.weight * value),
        other => other,
    };
    Sum(sum.0.iter().map(substitute_addend).collect())
}

/// The tree that acts as `tree` would if `input` always read `value`.
fn with_stuck_input(tree: &Tree, input: usize, value: f32) -> Tree {
    let stuck = |branch| with_stuck_input(branch, input, value);
    match tree {
        Tree::Split(split) => {
            let mut condition = split.condition.clone();
            let weights = condition
                .terms
                .extract_if(.., |term| term.input == input)
                .map(|term| term.weight);
            condition.threshold -= weights.sum::<f32>() * value;
            match (
                condition.terms.is_empty(),
                condition.comparison.holds(0.0, condition.threshold),
            ) {
                (false, _) => Tree::split(
                    condition,
                    stuck(&split.then_branch),
                    stuck(&split.else_branch),
                ),
                (true, true) => stuck(&split.then_branch),
                (true, false) => stuck(&split.else_branch),
            }
        }
        Tree::Leaf(Leaf::Outputs(sums)) => {
            let sums = sums.iter().map(|sum| substitute_input(sum, input, value));
            Tree::Leaf(Leaf::Outputs(sums.collect()))
        }
        Tree::Leaf(_) => tree.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_input_is_folded_into_the_constants() {
        let tree = |text: &str| {
            format!("inputs x, y  outputs u in [-9, 9]  {text}")
                .parse::<Policy>()
                .unwrap()
                .tree
        };
        let free =
            tree("if x > 1 { if 2*x + y < 1 { u = 3*x + y } else { u = 0 } } else { u = 1 }");
        assert_eq!(
            with_stuck_input(&free, 0, 2.0),
            tree("if y < -3 { u = 6 + y } else { u = 0 }")
        );
        assert_eq!(with_stuck_input(&free, 0, 1.0), tree("u = 1"));
    }
}
