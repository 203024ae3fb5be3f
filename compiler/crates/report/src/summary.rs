//! The top and the bottom of the page: the tree with the findings, and its provenance.

use treeforge_policy::{Number, Policy};
use treeforge_rollout::ConstraintResult;

use super::analysis_context::AnalysisContext;
use super::answers::MAX_LISTED_CONSTRAINTS;
use super::commands::WORKING_DIRECTORY_NOTE;
use super::cost::render_measurements;
use super::difference::TOLERANCE_FRACTION;
use super::drawing::{Drawing, HALF_PAGE_WIDTH, MAX_BOXES, PAGE_WIDTH};
use super::page::{
    Html, escape_text, format_count, format_number, format_percent, format_significant,
    render_card, render_command, render_details, render_element, render_inline_code,
    render_section, render_wide_card, truncate_text,
};
use super::{Finding, Subject};

/// The maximum number of characters of a policy's text on the page.
const MAX_TEXT: usize = 100_000;

/// The tree, and the list of findings, which ends with the analyses' own `findings`.
pub(super) fn render_overview(
    subject: &Subject<'_>,
    context: Option<&AnalysisContext<'_>>,
    findings: Vec<Finding>,
) -> Html {
    let policy = subject.policy;
    let visits = context.map_or(&[][..], |context| &context.visits);
    let drawing = Drawing::new(policy, visits, MAX_BOXES);
    let source = render_details(
        match policy.is_fixed_point() {
            true => "The approximation as a .policy file",
            false => "As a .policy file",
        },
        render_element("pre", &truncate_text(&policy.to_string(), MAX_TEXT)),
    );
    let mut caption = describe_controls(policy);
    if let Some(context) = context {
        caption += &format!(
            " Each leaf shows its fraction of the {} decisions recorded in the first {}.",
            visits[0],
            format_count(context.recording.episodes.len(), "episode")
        );
    }
    if policy.tree.split_count() > 8 {
        caption += " A tall tree scrolls.";
    }
    let findings = [render_findings(subject, context, findings)];
    let definitions = context.map_or(String::new(), define_terms);
    let cards = if (HALF_PAGE_WIDTH + 1..=PAGE_WIDTH).contains(&drawing.top_down_width()) {
        [
            render_wide_card("The tree", [drawing.render(PAGE_WIDTH), source], &caption),
            render_wide_card("Findings", findings, &definitions),
        ]
    } else {
        [
            render_card(
                "The tree",
                [drawing.render(HALF_PAGE_WIDTH), source],
                &caption,
            ),
            render_card("Findings", findings, &definitions),
        ]
    };
    Html(format!(
        "<div class=\"cards\">\n{}</div>\n",
        Html::from_iter(cards)
    ))
}

/// What happens between a leaf and the plant, which the drawn tree does not show.
fn describe_controls(policy: &Policy) -> String {
    let interface = &policy.interface;
    let mut sentences = Vec::new();
    if policy.is_fixed_point() {
        sentences
            .push("This tree approximates the integer constants of a fixed-point blob.".into());
    }
    if !policy.lets.is_empty() {
        sentences.push(
            "At each step the `let` lines are computed in order, and then the tree decides.".into(),
        );
    }
    sentences.extend(interface.controls.outputs().iter().map(|output| {
        let rounding = if output.is_integer {
            " and rounded"
        } else {
            ""
        };
        let slew = output.slew.map_or(String::new(), |slew| {
            format!(", and changes by at most {} a step", Number(slew))
        });
        format!(
            "`{}` is clamped to {}{rounding}{slew}.",
            output.name, output.range
        )
    }));
    if let Some(values) = interface.effective_action_values() {
        let pairs: Vec<String> = std::iter::zip(interface.controls.names(), values)
            .map(|(name, value)| match value[..] {
                [integer] => format!("{name} = {integer}"),
                _ => format!("{name} = {value:?}"),
            })
            .collect();
        let pairs = truncate_text(&pairs.join(", "), 300);
        sentences.push(format!("The actions' values are `{pairs}`."));
    }
    sentences.join(" ")
}

/// What the policy keeps from one step to the next, if anything.
fn describe_state(policy: &Policy) -> Option<String> {
    let lines = policy.lets.iter().filter(|line| line.form.is_stateful());
    let outputs = policy.interface.controls.outputs().iter();
    let slewed = outputs.filter(|output| output.slew.is_some());
    let names: Vec<String> = (lines.map(|line| line.name.clone()))
        .chain(slewed.map(|output| format!("the previous {}", output.name)))
        .collect();
    let period = (policy.interface.period)
        .map_or("the same period as on the plant".into(), |period| {
            format!("a period of {} s", Number(period))
        });
    (!names.is_empty()).then(|| {
        format!(
            "It has state, which is reset for each episode: {}. It must run at {period}.",
            truncate_text(&names.join(", "), 300)
        )
    })
}

fn define_terms(context: &AnalysisContext<'_>) -> String {
    format!(
        "± is one standard error. A change in return is the mean difference from the nominal episodes, which are \
         behind the mean above, on their first seeds. The tolerance is a loss of {}, or {} of the mean. A score is kept if the \
         change is within the tolerance by two standard errors, lost if it is beyond it by two, and otherwise undecided.",
        format_significant(context.tolerance(), 3),
        format_percent(TOLERANCE_FRACTION)
    )
}

fn describe_noise(context: &AnalysisContext<'_>) -> String {
    match context.noise_level {
        0.0 => {
            "No noise is added to the inputs, beyond any that the plant itself simulates.".into()
        }
        level => format!(
            "The nominal episodes add sensor noise at level {level}: {}% of each input's standard deviation under random actions.",
            format_number(100.0 * f64::from(level))
        ),
    }
}

fn render_constraint(result: &ConstraintResult) -> Html {
    let class = if result.holds() {
        ""
    } else {
        " class=\"fault\""
    };
    Html(format!(
        "<li{class}>{}.</li>\n",
        render_inline_code(&result.to_string())
    ))
}

fn render_findings(
    subject: &Subject<'_>,
    context: Option<&AnalysisContext<'_>>,
    findings: Vec<Finding>,
) -> Html {
    let tree = &subject.policy.tree;
    let size = format!(
        "{} and {}; complexity {}.",
        format_count(tree.conditions().count(), "condition"),
        format_count(subject.policy.lets.len(), "let line"),
        subject.policy.complexity()
    );
    let mut lines = vec![("Size", size)];
    lines.extend(describe_state(subject.policy).map(|text| ("State", text)));
    if subject.policy.is_fixed_point() {
        lines.push((
            "Fixed point",
            "Decisions use the blob's fixed-point arithmetic. For stuck sensors and the margins of \
             constants, report on the policy that it was emitted from."
                .into(),
        ));
    }
    if let Some(context) = context {
        lines.push(("Nominal noise", describe_noise(context)));
        let nodes = tree.nodes().zip(&context.visits);
        let unvisited_count = nodes
            .filter(|&(node, &visits)| visits == 0 && node.split_count() == 0)
            .count();
        if unvisited_count > 0 {
            lines.push(("Unused leaves", format!(
                "{unvisited_count} of its {} leaves made none of the decisions recorded in the first {}.",
                tree.split_count() + 1,
                format_count(context.recording.episodes.len(), "episode")
            )));
        }
    }
    lines.extend(findings);
    // The first screen lists a few constraints.
    let has_many_constraints =
        context.is_some_and(|context| context.constraints.len() > MAX_LISTED_CONSTRAINTS);
    let constraints = context.into_iter().flat_map(|context| &context.constraints);
    let lines: Html = (constraints
        .filter(|_| has_many_constraints)
        .map(render_constraint))
    .chain(
        lines
            .iter()
            .map(|(topic, text)| Html(format!("<li><b>{topic}.</b> {}</li>\n", escape_text(text)))),
    )
    .collect();
    Html(format!("<ul>\n{lines}</ul>\n"))
}

/// What was verified, and how to repeat the run.
pub(super) fn render_provenance(subject: &Subject<'_>) -> Html {
    let title = "What was verified";
    let verified = match subject.verification {
        Some(evidence) => {
            let evidence = truncate_text(&evidence.to_string(), MAX_TEXT);
            render_card(title, [render_element("pre", &evidence)], "")
        }
        None if subject.policy.is_fixed_point() => render_card(
            title,
            [render_element("p", "Nothing.")],
            "To check a fixed-point blob, `verify` needs the policy that it was emitted from.",
        ),
        None => render_card(
            title,
            [
                render_element(
                    "p",
                    "Nothing on the host. This command builds and checks each back end:",
                ),
                render_command(&subject.format_command("verify", Vec::new())),
            ],
            WORKING_DIRECTORY_NOTE,
        ),
    };
    let (title, version) = ("Where it came from", &subject.version);
    let origin = match &subject.command {
        Some(command) => render_card(
            title,
            [render_command(command)],
            &format!("With treeforge {version}, this repeats the run. {WORKING_DIRECTORY_NOTE}"),
        ),
        None => {
            let source = format!(
                "Read from {} by treeforge {version}.",
                subject.path.display()
            );
            render_card(title, [render_element("p", &source)], "")
        }
    };
    let cost = render_measurements(subject.device_verifications);
    render_section("Evidence", [cost, verified, origin])
}
