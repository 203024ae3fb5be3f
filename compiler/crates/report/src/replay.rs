//! An episode that the reader steps through, with the deciding leaf highlighted.

use serde_json::{Value, json};
use treeforge_policy::simplify::Visits;
use treeforge_policy::{Controls, Result};
use treeforge_rollout::Episode;

use super::analysis_context::AnalysisContext;
use super::chart::{
    Axis, DATA_COLOUR, Mark, PLOT_FRACTIONS, Point, TEXT_COLOUR, build_step_line,
    render_chart_with_height,
};
use super::drawing::{Drawing, HALF_PAGE_WIDTH, MAX_BOXES};
use super::page::{Html, escape_text, format_number, render_element, render_wide_card};
use super::returns::format_return;

const MAX_STEPS: usize = 1000;
const MAX_INPUTS: usize = 8;
const MAX_LETS: usize = 8;
const MAX_OUTPUTS: usize = 4;
const STRIP_HEIGHT: u32 = 84;

/// A typical episode, the worst one and that with the least margin to a constraint, with
/// the first inputs of `ranking` and the first `let` lines.
pub(super) fn render_stepper(context: &AnalysisContext<'_>, ranking: &[usize]) -> Result<Html> {
    let mut inputs: Vec<usize> = ranking.iter().copied().take(MAX_INPUTS).collect();
    inputs.sort_unstable();
    let let_count = context.policy.lets.len();
    inputs.extend((ranking.len()..).take(let_count.min(MAX_LETS)));
    let seeds = context.rank_seeds();
    let (mut options, mut replays) = (String::new(), String::new());
    let mut episodes = vec![("Median", seeds[seeds.len() / 2]), ("Worst", seeds[0])];
    let tightest = (context.constraints.iter()).min_by(|a, b| {
        (b.violation_count.cmp(&a.violation_count)).then(a.min_margin.total_cmp(&b.min_margin))
    });
    episodes.extend(tightest.map(|result| ("Least-margin", result.min_margin_seed as usize)));
    for (role, seed) in episodes {
        let episode_return = format_return(context.outcomes[seed].episode_return);
        let title = format!("{role} episode: seed {seed}, return {episode_return}");
        options += &render_element("option", &title).0;
        let episode = context.record_episode(seed)?;
        replays += &render_replay(context, &episode, &inputs, &title, !replays.is_empty()).0;
    }
    // Without `autocomplete="off"`, Back restores the controls after the script has drawn the curves.
    let stepper = Html(format!(
        "<div class=\"stepper\">\n<div class=\"controls\">\n<select name=\"episode\" autocomplete=\"off\" aria-label=\"Episode\">{options}</select>\n\
         <button name=\"back\">Back</button><button name=\"next\">Next</button><button name=\"play\">Play</button>\n\
         <input name=\"step\" type=\"range\" min=\"0\" value=\"0\" autocomplete=\"off\" aria-label=\"Step\">\n</div>\n{replays}</div>\n"
    ));
    let let_limit = match let_count {
        0 => String::new(),
        _ => format!(", {MAX_LETS} `let` lines"),
    };
    let caption = format!(
        "Move the slider or click a curve; the leaf that decides is outlined. At most the first {MAX_STEPS} steps, \
         {MAX_INPUTS} inputs{let_limit} and {MAX_OUTPUTS} outputs are shown."
    );
    Ok(render_wide_card(
        "An episode, step by step",
        [stepper],
        &caption,
    ))
}

/// One quantity over the steps of an episode.
struct Strip<'a> {
    name: &'a str,
    values: Vec<f32>,
    /// The names of the values, if they are actions.
    actions: &'a [String],
    is_control: bool,
}

fn render_replay(
    context: &AnalysisContext<'_>,
    episode: &Episode,
    inputs: &[usize],
    title: &str,
    is_hidden: bool,
) -> Html {
    let (interface, tree) = (&context.tree_interface, &context.policy.tree);
    let steps = episode.rewards.len().min(MAX_STEPS);
    let column = |rows: &[f32], index: usize, width: usize| {
        rows.iter()
            .skip(index)
            .step_by(width)
            .take(steps)
            .copied()
            .collect()
    };
    let (names, actions) = match &interface.controls {
        Controls::Actions(actions) | Controls::Allowed(actions) => (vec!["action"], &actions[..]),
        controls @ Controls::Outputs(_) => (controls.names(), &[][..]),
    };
    let input = |&input: &usize| Strip {
        name: &interface.inputs[input].name,
        values: column(&episode.inputs, input, interface.inputs.len()),
        actions: &[],
        is_control: false,
    };
    let control = |(index, name)| Strip {
        name,
        values: column(&episode.actions, index, interface.controls.width()),
        actions,
        is_control: true,
    };
    let controls = names.into_iter().take(MAX_OUTPUTS).enumerate().map(control);
    let strips: Vec<Strip<'_>> = inputs.iter().map(input).chain(controls).collect();

    let mut visits = Visits::new(tree);
    let row = |(step, inputs): (usize, &[f32])| -> Value {
        let readings = strips.iter().map(|strip| json!(strip.format_value(step)));
        std::iter::once(json!(context.visit_leaf(&mut visits, inputs)))
            .chain(readings)
            .collect()
    };
    let data = json!({
        "names": strips.iter().map(|strip| strip.name).collect::<Value>(),
        "steps": episode.input_rows().take(steps).enumerate().map(row).collect::<Value>(),
        "left": PLOT_FRACTIONS.0,
        "width": PLOT_FRACTIONS.1,
    });
    let charts: Html = (1..)
        .zip(&strips)
        .map(|(position, strip)| strip.render_chart(position == strips.len()))
        .collect();
    Html(format!(
        "<div class=\"replay\" data-episode=\"{data}\"{hidden}>\n{title}<div>{tree}<output></output></div>\n\
         <div class=\"strips\">{charts}<div class=\"cursor\"></div></div>\n</div>\n",
        data = escape_text(&data.to_string()),
        title = render_element("h4", title),
        hidden = if is_hidden { " hidden" } else { "" },
        tree = Drawing::new(context.policy, &[], MAX_BOXES).render(HALF_PAGE_WIDTH),
    ))
}

impl Strip<'_> {
    fn format_value(&self, step: usize) -> String {
        let value = self.values[step];
        self.actions
            .get(value as usize)
            .cloned()
            .unwrap_or_else(|| format_number(value.into()))
    }

    fn render_chart(&self, is_last: bool) -> Html {
        let x = Axis::between(
            if is_last { "step" } else { "" },
            0.0,
            self.values.len() as f64,
        );
        let points: Vec<Point> = (0..)
            .map(f64::from)
            .zip(self.values.iter().copied().map(f64::from))
            .collect();
        let y = match self.actions {
            [] => Axis::around("", points.iter().map(|point| point.1)),
            actions => Axis::named("", actions.to_vec()),
        };
        let line = match self.is_control {
            true => Mark::Line(build_step_line(&points), TEXT_COLOUR, 1),
            false => Mark::Line(points, DATA_COLOUR, 1),
        };
        let height =
            STRIP_HEIGHT.max(16 + 16 * self.actions.len().min(8) as u32) + 40 * u32::from(is_last);
        Html::from_iter([
            render_element("h4", self.name),
            render_chart_with_height(height, &x, &y, [line]),
        ])
    }
}
