//! The comparison with another controller on the same seeds.

use treeforge_policy::{Error, Result};
use treeforge_rollout::{
    AnyController, ConstraintResult, Evaluation, Outcome, PairedDifference,
    compare_controllers_with, run_episodes,
};

use super::Subject;
use super::analysis_context::{AnalysisContext, MIN_PAIRED_EPISODES};
use super::chart::{Axis, DATA_COLOUR, Mark, render_chart};
use super::commands::WORKING_DIRECTORY_NOTE;
use super::difference::Difference;
use super::page::{
    Html, format_count, format_significant, render_card, render_command, render_table,
    truncate_text,
};
use super::recording::Recording;
use super::returns::format_return;

const BUDGET_FRACTION: f64 = 0.15;
/// A Python controller takes tens of microseconds a step.
const MAX_PYTHON_STEPS: f64 = 300_000.0;
const MAX_RECORDED_PYTHON_EPISODES: u64 = 16;
const MAX_PLOTTED_EPISODES: usize = 500;

/// The controller that a policy is compared with.
#[derive(Clone)]
pub struct Baseline<'a> {
    /// What the page calls it.
    pub name: String,
    /// It must fit the plant.
    pub controller: AnyController<'a>,
    /// Whether the user gave `name` as an argument. The page then prints the `compare` command, and
    /// a failure of the plant under the baseline is an error.
    pub is_command_argument: bool,
    /// Whether it runs on all of the policy's seeds, rather than on as many as the budget allows.
    pub uses_all_seeds: bool,
}

/// How a policy did against its [`Baseline`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BaselineResult {
    /// The baseline's score and constraints, on the seeds from 0.
    pub evaluation: Evaluation,
    /// The policy's returns less the baseline's.
    pub difference: PairedDifference,
}

/// A baseline's episodes.
pub(super) struct Comparison {
    pub name: String,
    pub result: BaselineResult,
    pub difference: Difference,
    /// No more episodes than the policy's recording has.
    pub recording: Recording,
    outcomes: Vec<Outcome>,
}

impl Comparison {
    /// `None` if the budget does not allow it, or if the plant fails under a baseline that the user
    /// did not name: a search may start from a policy that is that poor.
    pub fn run(context: &AnalysisContext<'_>, baseline: &Baseline<'_>) -> Result<Option<Self>> {
        match Self::run_episodes(context, baseline) {
            Err(Error::Plant(_)) if !baseline.is_command_argument => Ok(None),
            result => result,
        }
    }

    fn run_episodes(
        context: &AnalysisContext<'_>,
        baseline: &Baseline<'_>,
    ) -> Result<Option<Self>> {
        let (plant, conditions) = (context.plant, &context.conditions);
        let affordable_count = match baseline.controller {
            _ if baseline.uses_all_seeds => u64::MAX,
            AnyController::Policy(_) => context.count_scalar_episodes(BUDGET_FRACTION),
            AnyController::Python(_) => {
                ((MAX_PYTHON_STEPS / context.mean_length()) as u64).max(MIN_PAIRED_EPISODES)
            }
        };
        if affordable_count < MIN_PAIRED_EPISODES {
            return Ok(None);
        }
        let count = affordable_count.min(context.score.episodes);
        let mut recorded_count = count.min(context.recording.episodes.len() as u64);
        let outcomes = match baseline.controller {
            AnyController::Policy(policy) => run_episodes(plant, policy, 0..count, conditions)?,
            AnyController::Python(_) => {
                recorded_count = recorded_count.min(MAX_RECORDED_PYTHON_EPISODES);
                let mut outcomes = Vec::new();
                let keep = |_: usize, chunk: &[Outcome]| outcomes.extend_from_slice(chunk);
                compare_controllers_with(
                    plant,
                    &[baseline.controller],
                    0..count,
                    conditions,
                    keep,
                )?;
                outcomes
            }
        };
        let own_outcomes = &context.outcomes[..outcomes.len()];
        let difference = Difference::from_outcomes(own_outcomes, &outcomes);
        let count_gains = |sign: f64| {
            let gains = iter_gains(own_outcomes, &outcomes);
            gains.filter(|gain| sign * gain > 0.0).count() as u64
        };
        Ok(Some(Self {
            name: truncate_text(&baseline.name, 60),
            result: BaselineResult {
                evaluation: Evaluation::from_outcomes(&outcomes, 0, conditions),
                difference: PairedDifference {
                    mean: difference.mean,
                    standard_error: difference.standard_error,
                    higher_count: count_gains(1.0),
                    lower_count: count_gains(-1.0),
                },
            },
            difference,
            recording: context.record_with_signals(baseline.controller, 0..recorded_count)?,
            outcomes,
        }))
    }

    pub fn episode_count(&self) -> usize {
        self.outcomes.len()
    }

    /// A table of both controllers, and a plot of their returns.
    pub fn render(&self, subject: &Subject<'_>, context: &AnalysisContext<'_>) -> Html {
        let count = self.episode_count();
        let own = Evaluation::from_outcomes(&context.outcomes[..count], 0, &context.conditions);
        let format_row = |label: &str, format_cell: &dyn Fn(&Evaluation) -> String| {
            let [own, other] = [&own, &self.result.evaluation].map(format_cell);
            [label.to_owned(), own, other]
        };
        let mut rows = vec![
            format_row("Mean return", &|evaluation| {
                format_return(evaluation.score.mean)
            }),
            format_row("Standard deviation", &|evaluation| {
                format_significant(evaluation.score.sd, 3)
            }),
            format_row("Terminated episodes", &|evaluation| {
                evaluation.score.terminated_count.unwrap_or(0).to_string()
            }),
            format_row("Mean length", &|evaluation| {
                format!("{:.1}", evaluation.score.mean_length())
            }),
        ];
        for (index, ConstraintResult { constraint, .. }) in own.constraints.iter().enumerate() {
            let label = format!("Episodes that violate {}", truncate_text(constraint, 80));
            rows.push(format_row(&label, &|evaluation| {
                evaluation.constraints[index].violation_count.to_string()
            }));
            rows.push(format_row("Its least margin", &|evaluation| {
                evaluation.constraints[index].format_margin()
            }));
        }
        let command = (subject.baseline.as_ref())
            .filter(|baseline| baseline.is_command_argument)
            .map(|baseline| subject.format_comparison_command(&baseline.name, count));
        let caption = format!(
            "The baseline is {}. Both ran on seeds 0 to {}. {}",
            self.name,
            count - 1,
            command.as_ref().map_or("", |_| WORKING_DIRECTORY_NOTE)
        );
        let table = render_table(["", "This policy", "Baseline"], rows);
        let content = [table]
            .into_iter()
            .chain(command.as_deref().map(render_command));
        Html::from_iter([
            render_card("Beside the baseline", content, &caption),
            self.plot_returns(context),
        ])
    }

    fn plot_returns(&self, context: &AnalysisContext<'_>) -> Html {
        let (worst_seed, least_gain) = iter_gains(&context.outcomes, &self.outcomes)
            .enumerate()
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .unwrap_or_default();
        let plotted_count = self.episode_count().min(MAX_PLOTTED_EPISODES);
        let points: Vec<_> = ((0..plotted_count).chain([worst_seed]))
            .map(|seed| {
                (
                    self.outcomes[seed].episode_return,
                    context.outcomes[seed].episode_return,
                )
            })
            .collect();
        let returns = || points.iter().flat_map(|&(x, y)| [x, y]);
        let [x, y] = ["the baseline's return", "this policy's return"]
            .map(|title| Axis::around(title, returns()));
        let diagonal = Mark::Dashed(vec![(x.low, x.low), (x.high, x.high)]);
        let caption = format!(
            "The first {}, and seed {worst_seed}, on which this policy compares worst: its return less the baseline's is \
             {}. Above the dashed line, this policy scores higher.",
            format_count(plotted_count, "episode"),
            format_significant(least_gain, 3)
        );
        let chart = render_chart(&x, &y, [Mark::Dots(points, DATA_COLOUR, 2), diagonal]);
        render_card("Episode by episode", [chart], &caption)
    }
}

/// For each seed, the return in `outcomes` less that in `other_outcomes`.
fn iter_gains(outcomes: &[Outcome], other_outcomes: &[Outcome]) -> impl Iterator<Item = f64> {
    std::iter::zip(outcomes, other_outcomes)
        .map(|(own, other)| own.episode_return - other.episode_return)
}
