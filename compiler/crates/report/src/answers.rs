//! The first screen: the return, the failures, how sure both are, and the cost on a chip.

use treeforge_rollout::{Caveat, ConstraintResult};
use treeforge_verify::{Check, VerificationReport};

use super::Subject;
use super::analysis_context::{AnalysisContext, MIN_PAIRED_EPISODES};
use super::baseline::Comparison;
use super::cost::describe_cost;
use super::page::{
    Html, escape_text, format_count, format_percent, format_significant, render_element,
    render_inline_code, truncate_text,
};
use super::returns::format_return;

pub(super) const MAX_LISTED_CONSTRAINTS: usize = 3;

#[derive(Clone, Copy)]
enum Status {
    Good,
    Neutral,
    Bad,
}

struct Answer {
    status: Status,
    headline: String,
    /// Backticks in them mark code.
    sentences: Vec<String>,
}

impl Answer {
    fn render(&self, title: &str) -> Html {
        let class = match self.status {
            Status::Good => " good",
            Status::Neutral => "",
            Status::Bad => " bad",
        };
        let render_sentence =
            |text: &String| Html(format!("<p>{}</p>\n", render_inline_code(text)));
        Html(format!(
            "<figure class=\"answer{class}\">\n{}<p class=\"headline\">{}</p>\n{}</figure>\n",
            render_element("h3", title),
            escape_text(&self.headline),
            Html::from_iter(self.sentences.iter().map(render_sentence))
        ))
    }
}

/// `context` is `None` without a plant.
pub(super) fn render_answers(
    subject: &Subject<'_>,
    context: Option<&AnalysisContext<'_>>,
    comparison: Option<&Comparison>,
) -> Html {
    let mut answers = match context {
        Some(context) => vec![
            describe_return(context, comparison).render("Return"),
            describe_failures(context, comparison).render("Constraints and terminations"),
            describe_confidence(context, comparison).render("Confidence"),
        ],
        None => {
            let answer = Answer {
                status: Status::Neutral,
                headline: "Not scored".into(),
                sentences: vec!["No plant was opened. `report --env` names one.".into()],
            };
            vec![answer.render("Return")]
        }
    };
    answers.push(describe_device(subject).render("Cost on the chip"));
    Html(format!(
        "<div class=\"answers\">\n{}</div>\n",
        Html::from_iter(answers)
    ))
}

fn describe_return(context: &AnalysisContext<'_>, comparison: Option<&Comparison>) -> Answer {
    let score = context.score.to_string().replacen("mean", "Mean return", 1);
    let Some(comparison) = comparison else {
        let (headline, _) = score.split_once(" (").unwrap_or((&score, ""));
        return Answer {
            status: Status::Neutral,
            headline: headline.into(),
            sentences: vec![
                format!(
                    "The standard deviation is {}, and the lowest return {}.",
                    format_significant(context.score.sd, 3),
                    format_return(context.outcomes[context.rank_seeds()[0]].episode_return)
                ),
                "`report --baseline CONTROLLER` compares it with your own controller.".into(),
            ],
        };
    };
    let (difference, counts) = (comparison.difference, comparison.result.difference);
    let is_resolved = comparison.episode_count() as u64 >= MIN_PAIRED_EPISODES
        && difference.mean.abs() > difference.half_width();
    // A return does not outweigh a violated constraint.
    let is_feasible = context.constraints.iter().all(ConstraintResult::holds);
    let is_baseline_feasible = comparison.result.evaluation.is_feasible();
    let (status, relation) = match is_resolved {
        _ if counts.higher_count + counts.lower_count == 0 => (Status::Neutral, "The same as"),
        true if difference.mean > 0.0 && is_feasible => (Status::Good, "Better than"),
        true if difference.mean > 0.0 => (Status::Neutral, "Higher return than"),
        true if is_feasible && !is_baseline_feasible => (Status::Neutral, "Lower return than"),
        true => (Status::Bad, "Worse than"),
        false => (Status::Neutral, "Not separated from"),
    };
    let fraction = (difference.mean / comparison.result.evaluation.score.mean).abs();
    let percent = match fraction.is_finite() {
        true => format!(", or {} of the baseline's", format_percent(fraction)),
        false => String::new(),
    };
    Answer {
        status,
        headline: format!("{relation} {}", comparison.name),
        sentences: vec![
            format!("{score}."),
            format!(
                "The paired difference is {difference}{percent}. It is higher in {} and lower in {} of {}.",
                counts.higher_count,
                counts.lower_count,
                format_count(comparison.episode_count(), "episode")
            ),
        ],
    }
}

fn describe_failures(context: &AnalysisContext<'_>, comparison: Option<&Comparison>) -> Answer {
    let mut constraints: Vec<&ConstraintResult> = context.constraints.iter().collect();
    constraints.sort_by_key(|result| std::cmp::Reverse(result.violation_count));
    let violated_count = constraints.iter().filter(|result| !result.holds()).count();
    let terminated_count = context.score.terminated_count.unwrap_or(0) as usize;
    let terminations = match terminated_count {
        0 => "no termination".into(),
        count => format_count(count, "termination"),
    };
    // Whether a termination is a failure or a success depends on the task.
    let (status, violations) = match (constraints.len(), violated_count) {
        (0, _) => (Status::Neutral, "No constraint set".into()),
        (_, 0) if terminated_count == 0 => (Status::Good, "No violation".into()),
        (_, 0) => (Status::Neutral, "No violation".into()),
        (_, count) => (
            Status::Bad,
            format!("{} violated", format_count(count, "constraint")),
        ),
    };
    let describe_constraint = |result: &&ConstraintResult| {
        let outcome = match result.violation_count {
            0 => "held in all".into(),
            count => format!("was violated in {count} of"),
        };
        format!(
            "`{}` {outcome} {} episodes; least margin {} (seed {}).",
            truncate_text(&result.constraint, 80),
            result.episode_count,
            result.format_margin(),
            result.min_margin_seed
        )
    };
    let mut sentences: Vec<String> = constraints
        .iter()
        .take(MAX_LISTED_CONSTRAINTS)
        .map(describe_constraint)
        .collect();
    if let count @ 1.. = constraints.len().saturating_sub(MAX_LISTED_CONSTRAINTS) {
        sentences.push(format!("The findings list these and {count} more."));
    }
    sentences.push(format!(
        "{}. The step limit is {}.",
        context.score.describe_lengths(),
        context.conditions.max_steps
    ));
    sentences.extend(comparison.map(|comparison| {
        let evaluation = &comparison.result.evaluation;
        let violated_count = evaluation
            .constraints
            .iter()
            .filter(|result| !result.holds())
            .count();
        let violations = match evaluation.constraints[..] {
            [] => String::new(),
            _ => format!("{} violated, ", format_count(violated_count, "constraint")),
        };
        let terminated_count = evaluation.score.terminated_count.unwrap_or(0) as usize;
        format!(
            "The baseline: {violations}{}.",
            format_count(terminated_count, "termination")
        )
    }));
    Answer {
        status,
        headline: format!("{violations}, {terminations}"),
        sentences,
    }
}

fn describe_confidence(context: &AnalysisContext<'_>, comparison: Option<&Comparison>) -> Answer {
    let score = context.score;
    let mut sentences: Vec<String> = context.caveats.iter().map(ToString::to_string).collect();
    let is_one_scenario = context.caveats.contains(&Caveat::IdenticalEpisodes);
    if score.episodes < MIN_PAIRED_EPISODES {
        sentences.push("That is too few for an interval. `report --episodes N` runs more.".into());
    } else if !is_one_scenario {
        let (subject, mean, half_width) = match comparison {
            Some(Comparison { difference, .. }) => {
                ("difference", difference.mean, difference.half_width())
            }
            None => ("mean", score.mean, 2.0 * score.standard_error()),
        };
        // Enough digits to tell the ends apart.
        let digits = ((mean.abs() / half_width).log10().ceil() + 2.0).clamp(2.0, 6.0);
        let digits = if digits.is_nan() { 2 } else { digits as usize };
        let [low, high] =
            [mean - half_width, mean + half_width].map(|end| format_significant(end, digits));
        sentences.push(format!(
            "Within two standard errors, the {subject} is from {low} to {high}."
        ));
        sentences.push(describe_rate_bound(context));
    }
    sentences.push("Every figure is for the simulated plant.".into());
    let is_doubtful = !context.caveats.is_empty() || score.episodes < MIN_PAIRED_EPISODES;
    Answer {
        status: if is_doubtful {
            Status::Bad
        } else {
            Status::Neutral
        },
        headline: match is_one_scenario {
            true => "One scenario".into(),
            false => format_count(score.episodes as usize, "episode"),
        },
        sentences,
    }
}

/// The Clopper-Pearson bound of the most often violated constraint, or else a bound for an event that
/// did not occur.
fn describe_rate_bound(context: &AnalysisContext<'_>) -> String {
    let violated = context.constraints.iter().filter(|result| !result.holds());
    let (event, bound) = match violated.max_by_key(|result| result.violation_count) {
        Some(result) => (
            format!("violates `{}`", truncate_text(&result.constraint, 80)),
            result.format_rate_bound(),
        ),
        None => {
            // The rule of three, which is never below the exact bound.
            let percent = (3e5 / context.score.episodes as f64).ceil() / 1e3;
            (
                "fails in a way that none of these did".into(),
                format!("{percent}%"),
            )
        }
    };
    format!("With 95% confidence, the probability that an episode {event} is at most {bound}.")
}

fn describe_device(subject: &Subject<'_>) -> Answer {
    let (headline, mut sentences) = describe_cost(subject.policy, subject.device_verifications);
    let reports = || {
        subject
            .verification
            .into_iter()
            .chain(subject.device_verifications)
    };
    let checks = || reports().flat_map(|report: &VerificationReport| &report.checks);
    let has_failed = !checks().all(Check::passed);
    sentences.push(match checks().count() {
        _ if has_failed => "Verification failed: see the end of this page.".into(),
        0 => "No back end was verified.".into(),
        count => {
            let skipped = match reports().map(|report| report.unchecked.len()).sum() {
                0_usize => String::new(),
                count => format!("; {count} not checked"),
            };
            format!(
                "The same decisions as the host in {}{skipped}.",
                format_count(count, "build")
            )
        }
    });
    Answer {
        status: if has_failed {
            Status::Bad
        } else {
            Status::Neutral
        },
        headline,
        sentences,
    }
}
