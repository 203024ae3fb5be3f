//! `evolve --seeds`

use std::path::Path;

use serde_json::{Value, json};
use tabled::builder::Builder;
use tabled::settings::{Alignment, Style};
use treeforge_rollout::{Simulator, format_significant};

use super::CommandOutput;
use super::progress::ProgressReporter;
use crate::run::study::{self, CURVES, PLOT, Study, StudyRequest, format_run_name};
use crate::run::{Request, Run};

const HEADING: &str = "Options for a study";

#[derive(clap::Args)]
pub(super) struct StudyArgs {
    /// Run this many searches, on the seeds from --seed, and write their learning curves
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=study::MAX_SEED_COUNT), help_heading = HEADING)]
    seeds: Option<u64>,
    /// Episodes for each point of a curve [default: 100; 20 for a plant in another process]
    #[arg(long, value_name = "N", requires = "seeds", value_parser = clap::value_parser!(u64).range(1..=study::MAX_CURVE_EPISODES), help_heading = HEADING)]
    curve_episodes: Option<u64>,
}

impl StudyArgs {
    /// Whether the options ask for a study, or resume the one in `directory`.
    pub(super) fn is_requested(&self, is_resumed: bool, directory: &Path) -> bool {
        self.seeds.is_some() || is_resumed && study::is_study_directory(directory)
    }

    pub(super) fn run(
        &self,
        plant: &dyn Simulator,
        request: Request,
        directory: &Path,
        mut reporter: ProgressReporter,
        build_run_json: impl Fn(&Run) -> Value,
    ) -> anyhow::Result<CommandOutput> {
        let request = StudyRequest {
            run: request,
            seed_count: self.seeds,
            curve_episodes: self.curve_episodes,
        };
        let study = study::run_study(plant, &request, directory, |(index, count), event| {
            reporter.select_search(index, count);
            reporter.report_event(event);
        })?;
        let mut json = json!(study.record);
        json["results"] = study.runs.iter().map(build_run_json).collect();
        Ok(CommandOutput {
            passed: study.runs.iter().all(|run| run.summary.passed()),
            ..CommandOutput::new(format_study(&study, directory), json)
        })
    }
}

fn format_study(Study { record, runs }: &Study, directory: &Path) -> String {
    let format_return = |value| format_significant(value, 5);
    let mut builder = Builder::default();
    builder.push_record(["run", "mean", "episodes", "splits", "steps", "checks"]);
    for row in &record.runs {
        builder.push_record([
            format_run_name(row.seed),
            format_return(row.mean),
            row.episodes.to_string(),
            row.splits.to_string(),
            indicatif::HumanCount(row.steps).to_string(),
            if row.passed { "passed" } else { "FAILED" }.to_owned(),
        ]);
    }
    let mut table = builder.build();
    table.with(Style::blank()).with(Alignment::right());
    let mut lines: Vec<String> = (table.to_string().lines())
        .map(|line| line.trim_end().to_owned())
        .collect();
    for (row, run) in record.runs.iter().zip(runs) {
        let (name, summary) = (format_run_name(row.seed), &run.summary);
        let violated = summary.constraints.iter().filter(|result| !result.holds());
        lines.extend(violated.map(|result| format!("{name}: {result}")));
        lines.extend((summary.caveats.iter()).map(|caveat| format!("{name}: {caveat}")));
    }
    lines.extend(record.summary.map(|summary| {
        let [median, mean, sd, min, max] = [
            summary.median,
            summary.mean,
            summary.sd,
            summary.min,
            summary.max,
        ]
        .map(format_return);
        format!("\nOver the searches: median {median}, mean {mean} (sd {sd}), from {min} to {max}")
    }));
    lines.push(format!(
        "Results are in {}; the learning curves are {CURVES} and {PLOT}",
        directory.display()
    ));
    lines.join("\n")
}
