//! The effect of sensor noise, extra delay and actuator gain error.

use treeforge_policy::{Error, Number, Result};
use treeforge_rollout::{Batch, Conditions, Evaluator, Job, LocalEvaluator, Outcome};

use super::analysis_context::AnalysisContext;
use super::chart::Axis;
use super::difference::{Difference, Effect, plot_differences};
use super::interception::{Delay, Gain, InterceptedPlant, Interceptor};
use super::page::{
    Html, format_count, format_percent, format_significant, render_card, render_details,
    render_element, render_table, truncate_text,
};
use super::{Analysis, Finding};

/// Values of `--noise`.
const NOISE_LEVELS: [f32; 8] = [0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0];
const DELAY_STEPS: [usize; 6] = [0, 1, 2, 4, 8, 16];
const GAIN_ERROR_PERCENTS: [i8; 7] = [-50, -20, -10, 0, 10, 20, 50];
const NOISE_BUDGET_FRACTION: f64 = 0.15;
/// For delay, and again for gain error.
const ACTUATOR_BUDGET_FRACTION: f64 = 0.06;

/// One size of a disturbance, and its effect.
struct Level {
    /// On the chart's axis.
    label: String,
    /// In a sentence.
    description: String,
    difference: Difference,
    violation_count: usize,
    terminated_count: usize,
}

impl Level {
    fn new(label: String, description: String, outcomes: &[Outcome], nominal: &[Outcome]) -> Self {
        let violates = |outcome: &&Outcome| outcome.margins.iter().any(|&margin| margin < 0.0);
        Self {
            label,
            description,
            difference: Difference::from_outcomes(outcomes, nominal),
            violation_count: outcomes.iter().filter(violates).count(),
            terminated_count: outcomes.iter().filter(|outcome| outcome.terminated).count(),
        }
    }
}

/// The levels of one disturbance, in ascending order.
struct Sweep<'a> {
    context: &'a AnalysisContext<'a>,
    levels: Vec<Level>,
    nominal_index: usize,
    episode_count: u64,
}

impl Sweep<'_> {
    fn classify_effect(&self, level: &Level) -> Effect {
        level.difference.classify_effect(self.context.tolerance())
    }

    fn describe_higher_levels(&self, topic: &'static str) -> Option<Finding> {
        self.describe_levels(
            topic,
            self.levels[self.nominal_index + 1..].iter().collect(),
        )
    }

    /// `levels` lead away from the nominal one.
    fn describe_levels(&self, topic: &'static str, levels: Vec<&Level>) -> Option<Finding> {
        let (nominal, count) = (&self.levels[self.nominal_index], self.episode_count);
        let find_first = |predicate: &dyn Fn(&Level) -> bool| {
            levels.iter().copied().find(|level| predicate(level))
        };
        let violates = |level: &Level| level.violation_count > nominal.violation_count;
        // Where most episodes terminate, that is how the task ends.
        let terminates = |level: &Level| {
            level.terminated_count > nominal.terminated_count && self.context.is_mostly_truncated()
        };
        let is_tolerated = |level: &&&Level| {
            self.classify_effect(level) == Effect::Kept && !violates(level) && !terminates(level)
        };
        let mut clauses = Vec::new();
        match levels.iter().take_while(is_tolerated).last() {
            Some(level) => clauses.push(format!("the score is kept up to {}", level.description)),
            None if self.classify_effect(levels.first()?) == Effect::Undecided => {
                clauses.push(format!(
                    "{count} episodes do not show whether the score is kept at {}",
                    levels[0].description
                ))
            }
            None => {}
        }
        clauses.extend(find_first(&violates).map(|level| {
            let (description, violation_count) = (&level.description, level.violation_count);
            format!("at {description}, {violation_count} of {count} episodes violate a constraint")
        }));
        clauses.extend(find_first(&terminates).map(|level| {
            let (description, terminated_count) = (&level.description, level.terminated_count);
            format!("at {description}, {terminated_count} of {count} episodes terminate")
        }));
        let lost = find_first(&|level| self.classify_effect(level) == Effect::Lost);
        clauses.extend(lost.map(|level| {
            let (description, difference) = (&level.description, level.difference);
            let fraction = (difference.mean / self.context.score.mean).abs();
            let percent =
                (fraction.is_finite()).then(|| format!(" ({})", format_percent(fraction)));
            let percent = percent.unwrap_or_default();
            format!("at {description}, the return changes by {difference}{percent}")
        }));
        let mut sentence = clauses.join("; ") + ".";
        sentence.get_mut(..1)?.make_ascii_uppercase();
        Some((topic, sentence))
    }

    fn render(&self, title: &str, axis_title: &str, method: &str) -> Html {
        let labels = self.levels.iter().map(|level| level.label.clone());
        let x = Axis::named(axis_title, labels.collect());
        let points = ((0..).map(f64::from)).zip(self.levels.iter().map(|level| level.difference));
        let format_row = |(index, level): (usize, &Level)| {
            let effect = match index == self.nominal_index {
                true => "nominal".to_owned(),
                false => self.classify_effect(level).to_string(),
            };
            let violations = match self.context.constraints[..] {
                [] => "–".to_owned(),
                _ => level.violation_count.to_string(),
            };
            let terminations = level.terminated_count.to_string();
            [
                level.label.clone(),
                level.difference.to_string(),
                effect,
                violations,
                terminations,
            ]
        };
        let table = render_table(
            [
                "Level",
                "Change in return",
                "Score",
                "Violating",
                "Terminated",
            ],
            self.levels.iter().enumerate().map(format_row),
        );
        let content = [
            plot_differences(&x, "change in return", points),
            render_details("As a table", table),
        ];
        let caption = format!(
            "{method} Each point has {} paired episodes; the band is two standard errors.",
            self.episode_count
        );
        render_card(title, content, &caption)
    }
}

/// Compares each noise level with the nominal one; nothing if the policy reads no input.
pub(super) fn analyze_noise(context: &AnalysisContext<'_>) -> Result<Analysis> {
    let mut levels = NOISE_LEVELS.to_vec();
    if !levels.contains(&context.noise_level) {
        levels.push(context.noise_level);
        levels.sort_by(f32::total_cmp);
    }
    let episode_count = context.count_episodes_per_variant(NOISE_BUDGET_FRACTION, levels.len());
    let Some(episode_count) = episode_count.filter(|_| context.policy.complexity() > 0.0) else {
        return Ok(Analysis::default());
    };
    let statistics = context.get_input_statistics()?;
    let nominal = context.get_paired_outcomes(episode_count)?;
    let scale_deviations =
        |level: f32| (statistics.iter()).map(move |input| level * input.standard_deviation);
    let format_deviations = |level: f32, max_length| {
        let names = context.policy.interface.input_names();
        let deviations: Vec<String> = std::iter::zip(names, scale_deviations(level))
            .map(|(name, deviation)| format!("{name} {}", format_significant(deviation.into(), 2)))
            .collect();
        truncate_text(&deviations.join(", "), max_length)
    };
    let measure_level = |&level: &f32| {
        let conditions = Conditions {
            noise: scale_deviations(level).collect(),
            ..context.conditions.clone()
        };
        let outcomes = match level == context.noise_level {
            true => nominal.clone(),
            false => context.run_policy(0..episode_count, &conditions)?,
        };
        let description = format!("level {level} (σ: {})", format_deviations(level, 80));
        Ok(Level::new(
            level.to_string(),
            description,
            &outcomes,
            &nominal,
        ))
    };
    let sweep = Sweep {
        context,
        levels: levels.iter().map(measure_level).collect::<Result<_>>()?,
        nominal_index: levels.partition_point(|&level| level < context.noise_level),
        episode_count,
    };
    let method = format!(
        "Gaussian noise is added to the inputs at every step, as `--noise` does. Its standard deviation σ is the level \
         times the input's own under random actions ({}). The nominal level is {}.",
        format_deviations(1.0, 300),
        context.noise_level
    );
    Ok(Analysis {
        findings: Vec::from_iter(sweep.describe_higher_levels("Added sensor noise")),
        html: sweep.render("Return against sensor noise", "noise level", &method),
    })
}

/// Nothing if the policy reads no input, or if its episodes are too short.
pub(super) fn analyze_delay(context: &AnalysisContext<'_>) -> Result<Analysis> {
    let is_shown = |&steps: &usize| 4.0 * steps as f64 <= context.mean_length();
    let build_level = |steps: usize| {
        let mut description = format_count(steps, "step");
        if let Some(period) = context.period() {
            let seconds = format_significant(steps as f64 * f64::from(period), 4);
            description += &format!(" ({seconds} s)");
        }
        (
            steps.to_string(),
            description,
            (steps > 0).then_some(Delay(steps)),
        )
    };
    let levels: Vec<_> = DELAY_STEPS
        .into_iter()
        .filter(is_shown)
        .map(build_level)
        .collect();
    if levels.len() < 2 || context.policy.complexity() == 0.0 {
        return Ok(Analysis::default());
    }
    let title = "Return against extra delay";
    let method = "The plant receives each decision this many steps late, beyond any delay of its own, and the first \
                  decision until then.";
    analyze_actuator(context, title, levels, |sweep| Analysis {
        findings: Vec::from_iter(sweep.describe_higher_levels("Extra delay")),
        html: sweep.render(title, "extra delay, in steps", method),
    })
}

/// Nothing for a policy with actions.
pub(super) fn analyze_gain(context: &AnalysisContext<'_>) -> Result<Analysis> {
    let outputs = context.plant.description().interface.controls.outputs();
    if outputs.is_empty() {
        return Ok(Analysis::default());
    }
    let build_level = |percent: i8| {
        let factor = 1.0 + f32::from(percent) / 100.0;
        let gain = (percent != 0).then_some(Gain { factor, outputs });
        (Number(factor).to_string(), format!("{percent:+}%"), gain)
    };
    let title = "Return against actuator gain";
    let method = "The plant receives each output times this factor, clamped to the plant's own range, so a higher gain \
                  does not raise an actuator's limit.";
    analyze_actuator(
        context,
        title,
        GAIN_ERROR_PERCENTS.map(build_level).into(),
        |sweep| {
            let lower_levels = sweep.levels[..sweep.nominal_index].iter().rev().collect();
            let findings = [
                sweep.describe_levels("Lower actuator gain", lower_levels),
                sweep.describe_higher_levels("Higher actuator gain"),
            ];
            Analysis {
                findings: findings.into_iter().flatten().collect(),
                html: sweep.render(title, "actuator gain", method),
            }
        },
    )
}

/// `levels` holds each level's label, its description and, except for the nominal one, its fault.
fn analyze_actuator<I: Interceptor>(
    context: &AnalysisContext<'_>,
    title: &'static str,
    levels: Vec<(String, String, Option<I>)>,
    describe: impl Fn(&Sweep<'_>) -> Analysis,
) -> Result<Analysis> {
    let affordable_count = context.count_scalar_episodes(ACTUATOR_BUDGET_FRACTION);
    let Some(episode_count) = context.divide_episodes(affordable_count, levels.len() - 1) else {
        return Ok(Analysis::default());
    };
    let nominal = &context.outcomes[..episode_count as usize];
    let nominal_index = levels
        .iter()
        .position(|level| level.2.is_none())
        .unwrap_or(0);
    let jobs = [Job {
        controller: context.policy.controller(),
        seeds: 0..episode_count,
    }];
    let measure_level = |(label, description, fault): (String, String, Option<I>)| {
        let Some(interceptor) = &fault else {
            return Ok(Level::new(label, description, nominal, nominal));
        };
        let plant = InterceptedPlant {
            plant: context.plant,
            interceptor,
        };
        let outcomes = LocalEvaluator(&plant).evaluate(Batch::new(&jobs, &context.conditions))?;
        Ok(Level::new(label, description, &outcomes[0], nominal))
    };
    match levels.into_iter().map(measure_level).collect() {
        Ok(levels) => Ok(describe(&Sweep {
            context,
            levels,
            nominal_index,
            episode_count,
        })),
        // An unstable loop can take a model out of its domain, which must not cost the whole page.
        Err(Error::Plant(cause)) => Ok(Analysis {
            findings: vec![(title, "Not measured, because the plant failed.".into())],
            html: render_card(
                title,
                [render_element("pre", &truncate_text(&cause, 2000))],
                "",
            ),
        }),
        Err(error) => Err(error),
    }
}
