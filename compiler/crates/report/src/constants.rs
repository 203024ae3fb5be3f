//! How far each constant can move before the score falls.

use std::cmp::Reverse;

use treeforge_policy::{
    Addend, Field, Law, LetForm, Location, Number, Owner, Range, Result, Sum, Term, Tree,
};
use treeforge_rollout::InputStatistics;

use super::Analysis;
use super::analysis_context::AnalysisContext;
use super::difference::{Difference, Effect};
use super::page::{
    format_count, format_percent, format_significant, render_table, render_wide_card, truncate_text,
};

/// The perturbations that are tried in each direction, as fractions of a constant's scale.
const PERTURBATIONS: [f64; 8] = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0];
const MAX_CONSTANTS: usize = 40;
const BUDGET_FRACTION: f64 = 0.3;
/// The approximate number of perturbations per constant, in both directions, before they stop.
const TYPICAL_PERTURBATION_COUNT: usize = 14;
/// Fewer constants are tried, so that each perturbation gets at least this many episodes.
const MIN_EPISODES: usize = 32;

struct Constant {
    location: Location,
    /// The text of its node or `let` line.
    owner_text: String,
    role: String,
    value: f32,
    scale: f32,
    /// The values for which the policy is valid.
    limits: Range,
    /// Downwards and upwards, how many consecutive `PERTURBATIONS` kept the score.
    kept_counts: [usize; 2],
    /// Downwards and upwards, the smallest perturbation that lost score.
    edges: [Option<Edge>; 2],
}

/// A constant's field, role, value and scale.
type Part = (Field, String, f32, f32);

#[derive(Clone, Copy)]
struct Edge {
    /// An index into `PERTURBATIONS`.
    perturbation_index: usize,
    value: f32,
    difference: Difference,
}

/// The margins of the constants in the `let` lines and the most visited nodes, as many as the budget
/// allows. Nothing for a fixed-point blob, whose constants are not those of its tree.
pub(super) fn analyze_margins(context: &AnalysisContext<'_>) -> Result<Analysis> {
    let affordable_count = context.count_affordable_episodes(BUDGET_FRACTION) as usize
        / (MIN_EPISODES * TYPICAL_PERTURBATION_COUNT);
    let mut constants =
        collect_most_visited_constants(context, affordable_count.min(MAX_CONSTANTS));
    let episode_count = context.count_episodes_per_variant(
        BUDGET_FRACTION,
        TYPICAL_PERTURBATION_COUNT * constants.len(),
    );
    let Some(episode_count) =
        episode_count.filter(|_| !constants.is_empty() && !context.policy.is_fixed_point())
    else {
        return Ok(Analysis::default());
    };
    find_edges(context, &mut constants, episode_count)?;
    constants.sort_by(|a, b| {
        let (a, b) = (a.compute_rank(), b.compute_rank());
        a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
    });

    let (tried, tightest) = (format_count(constants.len(), "constant"), &constants[0]);
    let finding = match tightest.find_nearer_edge() {
        Some(edge) => format!(
            "Of {tried} tried, the tightest is the {}: at {} in place of {}, the return changes by {}.",
            tightest.format_name(),
            Number(edge.value),
            Number(tightest.value),
            edge.difference
        ),
        None => format!("Of {tried} tried, none showed a loss of score when moved."),
    };
    let columns = [
        "Constant",
        "Value",
        "Keeps the score",
        "Nearer edge",
        "Margin",
    ];
    let rows = render_table(columns, constants.iter().map(Constant::format_row));
    let (owners, let_scales) = match context.policy.lets[..] {
        [] => ("the most visited nodes", ""),
        _ => (
            "the `let` lines and the most visited nodes",
            " In a `let` line, the scale of an offset is the standard deviation of its sum; of a bound, half the \
             range; of `alpha` and `max_increment`, their value. Weights of ±1 there, and the limit of `dwell_steps`, \
             are not moved.",
        ),
    };
    let caption = format!(
        "{tried} of {owners}, tightest first. Each was moved alone, down and up, in steps from {} to {} \
         of its scale, on {episode_count} paired episodes. The nearer edge is the smallest step that lost score, with \
         the change in return; the margin is that step. Steps between the kept range and an edge are undecided. The \
         scale of a threshold is the standard deviation of its sum; of an offset, half the output's range; of a \
         weight, its magnitude, or less on an input far from 0.{let_scales}",
        format_percent(PERTURBATIONS[0]),
        format_percent(PERTURBATIONS[PERTURBATIONS.len() - 1])
    );
    Ok(Analysis {
        findings: vec![("Constants", finding)],
        html: render_wide_card("How far each constant can move", [rows], &caption),
    })
}

/// Moves each constant further in both directions, until the score is lost.
fn find_edges(
    context: &AnalysisContext<'_>,
    constants: &mut [Constant],
    episode_count: u64,
) -> Result<()> {
    for perturbation_index in 0..PERTURBATIONS.len() {
        let directions: Vec<_> = (0..constants.len())
            .flat_map(|index| [(index, 0), (index, 1)])
            .filter(|&(index, side)| constants[index].edges[side].is_none())
            .collect();
        let laws = (directions.iter()).map(|&(index, side)| {
            constants[index].build_perturbed_law(context.policy.to_law(), side, perturbation_index)
        });
        let differences = context.compare_laws(laws, episode_count)?;
        for ((index, side), difference) in directions.into_iter().zip(differences) {
            let constant = &mut constants[index];
            match difference.classify_effect(context.tolerance()) {
                Effect::Kept if constant.kept_counts[side] == perturbation_index => {
                    constant.kept_counts[side] += 1;
                }
                Effect::Lost => {
                    constant.edges[side] = Some(Edge {
                        perturbation_index,
                        value: constant.compute_perturbed_value(side, perturbation_index),
                        difference,
                    });
                }
                Effect::Kept | Effect::Undecided => {}
            }
        }
    }
    Ok(())
}

impl Constant {
    fn new(owner: Owner, owner_text: &str, (field, role, value, scale): Part) -> Self {
        Self {
            location: Location { owner, field },
            owner_text: owner_text.to_owned(),
            role,
            value,
            scale: if scale.is_normal() { scale } else { 1.0 },
            limits: Range::ALL,
            kept_counts: [0; 2],
            edges: [None; 2],
        }
    }

    /// Its value after `PERTURBATIONS[perturbation_index]`, downwards if `side` is 0. It is rounded
    /// at the perturbation's second digit, so that the value on the page is short and is the one
    /// that ran.
    fn compute_perturbed_value(&self, side: usize, perturbation_index: usize) -> f32 {
        let step = PERTURBATIONS[perturbation_index] * f64::from(self.scale);
        let value = f64::from(self.value) + [-step, step][side];
        let resolution = libm::exp10(libm::log10(step).floor() - 1.0);
        self.limits
            .clamp(((value / resolution).round() * resolution + 0.0) as f32)
    }

    /// Of two edges at one distance, the one with the larger loss.
    fn find_nearer_edge(&self) -> Option<Edge> {
        self.edges.into_iter().flatten().min_by(|a, b| {
            (a.perturbation_index.cmp(&b.perturbation_index))
                .then(a.difference.mean.total_cmp(&b.difference.mean))
        })
    }

    /// Lower is tighter.
    fn compute_rank(&self) -> (usize, f64) {
        (self.find_nearer_edge()).map_or((PERTURBATIONS.len(), 0.0), |edge| {
            (edge.perturbation_index, edge.difference.mean)
        })
    }

    fn format_name(&self) -> String {
        format!("{} in “{}”", self.role, truncate_text(&self.owner_text, 80))
    }

    fn format_row(&self) -> [String; 5] {
        let format_bound = |side: usize| match self.kept_counts[side] {
            0 => Number(self.value),
            count => Number(self.compute_perturbed_value(side, count - 1)),
        };
        let kept_range = match self.kept_counts {
            [0, 0] => "not confirmed".into(),
            _ => format!("{} to {}", format_bound(0), format_bound(1)),
        };
        let [edge, margin] = match self.find_nearer_edge() {
            Some(edge) => [
                format!("{} ({})", Number(edge.value), edge.difference),
                format!(
                    "{} of {}",
                    format_percent(PERTURBATIONS[edge.perturbation_index]),
                    format_significant(self.scale.into(), 3)
                ),
            ],
            None => ["none found".into(), "–".into()],
        };
        let value = Number(self.value).to_string();
        [self.format_name(), value, kept_range, edge, margin]
    }

    fn build_perturbed_law(&self, mut law: Law, side: usize, perturbation_index: usize) -> Law {
        if let Some(value) = law.get_constant_mut(self.location) {
            *value = self.compute_perturbed_value(side, perturbation_index);
        }
        law
    }
}

/// The root's constants come first, then those of the `let` lines, which also act at every step.
fn collect_most_visited_constants(context: &AnalysisContext<'_>, limit: usize) -> Vec<Constant> {
    let mut nodes: Vec<_> = context.policy.tree.nodes().enumerate().collect();
    nodes.retain(|&(index, _)| context.visits[index] > 0);
    nodes.sort_by_key(|&(index, _)| Reverse(context.visits[index]));
    let mut node_constants =
        (nodes.into_iter()).map(|(index, node)| collect_node_constants(context, index, node));
    let let_constants =
        (0..context.policy.lets.len()).map(|index| collect_let_constants(context, index));
    let root_constants = node_constants.next().into_iter();
    let groups = root_constants.chain(let_constants).chain(node_constants);
    groups.flatten().take(limit).collect()
}

/// A weight is perturbed by fractions of itself.
fn describe_weight(context: &AnalysisContext<'_>, field: Field, term: Term) -> Part {
    // On an input far from zero, 1% of a weight would already dominate the sum.
    let InputStatistics {
        mean,
        standard_deviation: sd,
        ..
    } = context.recorded_statistics[term.input];
    let fraction = if sd > 0.0 {
        (10.0 * sd / mean.abs()).min(1.0)
    } else {
        1.0
    };
    let role = format!(
        "weight of {}",
        context.tree_interface.inputs[term.input].name
    );
    (field, role, term.weight, fraction * term.weight.abs())
}

/// The addends of `sum`, which gives the value `name` and has the index `output` in its owner.
fn describe_addends(
    context: &AnalysisContext<'_>,
    sum: &Sum,
    output: usize,
    name: &str,
    offset_scale: f32,
) -> Vec<Part> {
    let describe_addend = |(index, addend): (usize, &Addend)| {
        let field = Field::Addend { output, index };
        match *addend {
            Addend::Term(term) => describe_weight(context, field, term),
            Addend::Constant(value) => (field, format!("offset of {name}"), value, offset_scale),
        }
    };
    sum.0.iter().enumerate().map(describe_addend).collect()
}

/// A threshold is perturbed by fractions of its sum's standard deviation, and an output's constant
/// by fractions of the output's range.
fn collect_node_constants(
    context: &AnalysisContext<'_>,
    index: usize,
    node: &Tree,
) -> Vec<Constant> {
    let interface = &context.tree_interface;
    let (node_text, parts): (_, Vec<_>) = match node {
        Tree::Split(split) => {
            let condition = &split.condition;
            let statistics =
                InputStatistics::from_values(context.rows().map(|row| condition.compute_sum(row)));
            // The weight of a single term is redundant with the threshold.
            let weights = (condition.terms.iter().enumerate())
                .filter(|_| condition.terms.len() > 1)
                .map(|(index, &term)| {
                    describe_weight(context, Field::Addend { output: 0, index }, term)
                });
            let threshold = (
                Field::Threshold,
                "threshold".to_owned(),
                condition.threshold,
                statistics.standard_deviation,
            );
            (
                interface.format_condition(condition),
                std::iter::once(threshold).chain(weights).collect(),
            )
        }
        Tree::Leaf(leaf) => {
            let sums = leaf.sums().iter().zip(interface.controls.outputs());
            let parts = sums.enumerate().flat_map(|(index, (sum, output))| {
                let scale = output.range.to_search_range().half_width();
                describe_addends(context, sum, index, &output.name, scale)
            });
            (interface.format_leaf(leaf), parts.collect())
        }
    };
    let build_constant = |part| Constant::new(Owner::Node(index), &node_text, part);
    parts.into_iter().map(build_constant).collect()
}

/// A weight of ±1, as in `setpoint - temp`, is structure and not a tuned constant.
fn collect_let_constants(context: &AnalysisContext<'_>, index: usize) -> Vec<Constant> {
    let line = &context.policy.lets[index];
    let Some(sum) = line.form.sum() else {
        return Vec::new();
    };
    let text = context.tree_interface.format_let(line);
    let statistics = InputStatistics::from_values(context.rows().map(|row| sum.evaluate(row)));
    let addends = describe_addends(context, sum, 0, &line.name, statistics.standard_deviation);
    let mut constants: Vec<Constant> = std::iter::zip(&sum.0, addends)
        .filter(|(addend, _)| !matches!(addend, Addend::Term(term) if term.weight.abs() == 1.0))
        .map(|(_, part)| Constant::new(Owner::Let(index), &text, part))
        .collect();
    let mut add_constant = |field, role: &str, value, scale, low, high| {
        constants.push(Constant {
            limits: Range { low, high },
            ..Constant::new(
                Owner::Let(index),
                &text,
                (field, role.to_owned(), value, scale),
            )
        });
    };
    // Both must stay positive, so they stop at a hundredth of their value.
    match line.form {
        LetForm::Lowpass { alpha, .. } => {
            add_constant(Field::Alpha, "alpha", alpha, alpha, alpha / 100.0, 1.0);
        }
        LetForm::Accumulate {
            max_increment: Some(bound),
            ..
        } => {
            let role = "max_increment";
            add_constant(
                Field::MaxIncrement,
                role,
                bound,
                bound,
                bound / 100.0,
                f32::MAX,
            );
        }
        _ => {}
    }
    if let Some(range @ Range { low, high }) = line.form.declared_range() {
        let scale = range.to_search_range().half_width();
        add_constant(Field::Low, "lower bound", low, scale, f32::MIN, high);
        add_constant(Field::High, "upper bound", high, scale, low, f32::MAX);
    }
    constants
}
