//! The distribution of returns, and the worst episodes.

use super::analysis_context::AnalysisContext;
use super::chart::{Axis, DATA_COLOUR, Mark, find_finite_bounds, render_chart};
use super::commands::WORKING_DIRECTORY_NOTE;
use super::page::{
    Html, format_count, format_significant, render_card, render_command, render_table,
};
use super::{Analysis, Subject};

const BINS: usize = 30;
const WORST_LISTED: usize = 6;

/// An episode's return, with enough digits to distinguish it from similar ones.
pub(super) fn format_return(episode_return: f64) -> String {
    format_significant(episode_return, 6)
}

/// The histogram and the worst of the nominal episodes, with the commands that repeat them.
pub(super) fn describe_returns(subject: &Subject<'_>, context: &AnalysisContext<'_>) -> Analysis {
    let seeds = context.rank_seeds();
    let (count, worst_seed) = (seeds.len(), seeds[0]);
    let format_rank = |rank: usize| format_return(context.outcomes[seeds[rank]].episode_return);
    let caption = format!(
        "The nominal episodes: seeds 0 to {}. The dashed line is their mean, and the lowest bars are raised to stay visible. The \
         median episode returns {}, and at least 90% return from {} to {}. The command repeats them all. \
         {WORKING_DIRECTORY_NOTE}",
        count - 1,
        format_rank(count / 2),
        format_rank(count / 20),
        format_rank(count - 1 - count / 20)
    );
    let row = |&seed: &usize| {
        let outcome = &context.outcomes[seed];
        let end = if outcome.terminated {
            "the plant"
        } else {
            "the step limit"
        };
        [
            seed.to_string(),
            format_return(outcome.episode_return),
            outcome.step_count.to_string(),
            end.into(),
        ]
    };
    let format_command = |subcommand, seeds, options: &[&str]| {
        render_command(&subject.format_episode_command(subcommand, seeds, options))
    };
    let trace_file = format!("seed-{worst_seed}.csv");
    let worst = [
        render_table(
            ["Seed", "Return", "Steps", "Ended by"],
            seeds.iter().take(WORST_LISTED).map(row),
        ),
        format_command("eval", worst_seed..worst_seed + 1, &[]),
        format_command("trace", worst_seed..worst_seed + 1, &["-o", &trace_file]),
    ];
    let hint = format!(
        "`eval` repeats the worst episode, and `trace` writes its steps to a file. {WORKING_DIRECTORY_NOTE}"
    );
    let episodes = format_count(count, "episode");
    let finding = if context.outcomes[worst_seed].episode_return
        == context.outcomes[seeds[count - 1]].episode_return
    {
        format!("Each of the {episodes} returns {}.", format_rank(0))
    } else {
        format!(
            "The worst of the {episodes} returns {} (seed {worst_seed}).",
            format_rank(0)
        )
    };
    let distribution = [
        render_histogram(context),
        format_command("eval", 0..count, &[]),
    ];
    Analysis {
        findings: vec![("Worst episode", finding)],
        html: Html::from_iter([
            render_card("Spread of returns", distribution, &caption),
            render_card("Worst episodes", worst, &hint),
        ]),
    }
}

fn render_histogram(context: &AnalysisContext<'_>) -> Html {
    let returns = context
        .outcomes
        .iter()
        .map(|outcome| outcome.episode_return);
    let (low, high) = find_finite_bounds(returns.clone());
    let span = Axis::between("", low, high);
    let mut width = (span.high - span.low) / BINS as f64;
    // Bins that span unequal numbers of integer returns would show aliasing.
    let are_integers = returns
        .clone()
        .all(|episode_return| episode_return.fract() == 0.0);
    if are_integers {
        width = width.ceil();
    }
    let start = low - if are_integers { 0.5 } else { width / 2.0 };
    let mut counts = [0.0; BINS + 2];
    for episode_return in returns {
        counts[(((episode_return - start) / width) as usize).min(BINS + 1)] += 1.0;
    }
    let top = 1.08 * find_finite_bounds(counts).1;
    let edge = |bin: f64| start + bin * width;
    let bar = |(bin, count): (u8, f64)| {
        // A lone failure among a thousand episodes must still be visible.
        let corners = [
            (edge(f64::from(bin) + 0.05), 0.0),
            (edge(f64::from(bin) + 0.95), count.max(top / 100.0)),
        ];
        (count > 0.0).then_some(Mark::Block(corners, DATA_COLOUR))
    };
    let mean = context.score.mean;
    let marks = (0..)
        .zip(counts)
        .filter_map(bar)
        .chain([Mark::Dashed(vec![(mean, 0.0), (mean, top)])]);
    let x = Axis::between(
        "return",
        span.low.min(start) - width,
        span.high + 2.0 * width,
    );
    render_chart(&x, &Axis::between("episodes", 0.0, top), marks)
}
