//! The search's progress, and its front of score against complexity.

use treeforge_policy::Result;
use treeforge_rollout::Candidate;

use super::Subject;
use super::analysis_context::AnalysisContext;
use super::chart::{
    ACCENT_COLOUR, Axis, DATA_COLOUR, Mark, Point, build_step_line, find_finite_bounds,
    render_chart,
};
use super::drawing::{Drawing, HALF_PAGE_WIDTH};
use super::page::{Html, format_count, format_number, render_card, render_details, render_section};

const MAX_POINTS: usize = 500;
/// The maximum number of boxes in all of the front's trees together.
const MAX_TOTAL_BOXES: usize = 600;
const BUDGET_FRACTION: f64 = 0.05;

pub(super) fn render_search_section(
    subject: &Subject<'_>,
    context: Option<&AnalysisContext<'_>>,
) -> Result<Html> {
    let cards = [
        render_progress(subject.progress),
        render_front(subject, context)?,
    ];
    Ok(render_section("The search", cards))
}

fn render_progress(progress: &[(u64, f64)]) -> Html {
    let Some(last) = progress.last() else {
        return Html::default();
    };
    let sampled = progress
        .iter()
        .step_by(progress.len().div_ceil(MAX_POINTS))
        .chain([last]);
    let points: Vec<Point> = sampled
        .map(|&(steps, score)| (steps as f64 / 1e6, score))
        .collect();
    let x = Axis::between(
        "steps of the plant, in millions",
        0.0,
        1.02 * last.0 as f64 / 1e6,
    );
    let y = Axis::around("the search's estimate", points.iter().map(|point| point.1));
    let marks = [
        Mark::Line(build_step_line(&points), DATA_COLOUR, 2),
        Mark::Dots(vec![points[0], points[points.len() - 1]], DATA_COLOUR, 3),
    ];
    let caption = "The search's estimate of the leading tree's return. It comes from the episodes on which the tree was \
                   selected, so it is not comparable with the nominal episodes.";
    render_card("Progress", [render_chart(&x, &y, marks)], caption)
}

/// The trees of the front, each compared with the policy if the budget allows. The search's own
/// scores come from different episodes for each tree, so they are listed but not plotted.
fn render_front(subject: &Subject<'_>, context: Option<&AnalysisContext<'_>>) -> Result<Html> {
    let front = subject.front;
    if front.is_empty() {
        return Ok(Html::default());
    }
    let is_winner = |candidate: &Candidate| candidate.law == subject.policy.to_law();
    let render_tree = |candidate: &Candidate, result: String| {
        let tree = &candidate.law.tree;
        let result = match is_winner(candidate) {
            true => " (this policy)".to_owned(),
            false => format!(": {result}"),
        };
        let policy = subject.policy.with_law(candidate.law.clone());
        let drawing = Drawing::new(&policy, &[], MAX_TOTAL_BOXES / front.len());
        let mut size = format_count(tree.split_count(), "condition");
        if !policy.lets.is_empty() {
            size += &format!(", {}", format_count(policy.lets.len(), "let line"));
        }
        render_details(
            &format!("M {}, {size}{result}", policy.complexity()),
            drawing.render(HALF_PAGE_WIDTH),
        )
    };
    let title = "Score against complexity";
    let introduction =
        "The trees that the search kept, simplest first. Open a line to see its tree.";
    let comparison = context.and_then(|context| {
        Some((
            context,
            context.count_episodes_per_variant(BUDGET_FRACTION, front.len())?,
        ))
    });
    let Some((context, episode_count)) = comparison else {
        let trees = front.iter().map(|candidate| {
            let mean = format_number(candidate.score.mean);
            let episodes = format_count(candidate.score.episodes as usize, "episode");
            render_tree(
                candidate,
                format!("the search estimated {mean} on {episodes}"),
            )
        });
        let caption =
            format!("{introduction} The estimates are not comparable with the nominal episodes.");
        return Ok(render_card(title, trees, &caption));
    };

    let laws = front.iter().map(|candidate| candidate.law.clone());
    let differences = context.compare_laws(laws, episode_count)?;
    let points: Vec<Point> = std::iter::zip(front, &differences)
        .map(|(candidate, difference)| (candidate.law.complexity(), difference.mean))
        .collect();
    let winner = std::iter::zip(front, &points)
        .filter_map(|(candidate, &point)| is_winner(candidate).then_some(point))
        .collect();
    let x = Axis::around(
        "complexity M",
        [
            0.0,
            find_finite_bounds(points.iter().map(|point| point.0)).1,
        ],
    );
    let y = Axis::around("change in return", points.iter().map(|point| point.1));
    let marks = [
        Mark::Line(build_step_line(&points), DATA_COLOUR, 1),
        Mark::Dots(points, DATA_COLOUR, 4),
        Mark::Dots(winner, ACCENT_COLOUR, 7),
    ];
    let trees = std::iter::zip(front, differences)
        .map(|(candidate, difference)| render_tree(candidate, difference.to_string()));
    let caption = format!(
        "{introduction} Each shows its change in return from this policy, the large dot, on {episode_count} paired \
         episodes."
    );
    Ok(render_card(
        title,
        [render_chart(&x, &y, marks), trees.collect()],
        &caption,
    ))
}
