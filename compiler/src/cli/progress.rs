//! The progress of `evolve`: a bar for a person, or JSON lines for a program.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use treeforge_search::SearchProgress;

use crate::run::Event;

const BAR_LENGTH: u64 = 1000;
const MIN_LINE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum ProgressFormat {
    /// A bar on standard error, if that is a terminal
    Bar,
    /// One JSON object a line on standard output, before the result
    Json,
}

pub(super) struct ProgressReporter {
    format: ProgressFormat,
    bar: ProgressBar,
    /// When the last line was printed, and whether the search had a best tree then.
    last_line: Option<(Instant, bool)>,
    /// The index of the current search, and the number of searches.
    position: (u64, u64),
}

impl ProgressReporter {
    pub(super) fn new(format: ProgressFormat) -> anyhow::Result<Self> {
        let template = "{bar:24} {percent:>3}% {elapsed:>4}  {prefix}{wide_msg}";
        let bar = match format {
            ProgressFormat::Bar => ProgressBar::new(BAR_LENGTH)
                .with_style(ProgressStyle::with_template(template)?)
                .with_finish(ProgressFinish::AndClear),
            ProgressFormat::Json => ProgressBar::hidden(),
        };
        Ok(Self {
            format,
            bar,
            last_line: None,
            position: (0, 1),
        })
    }

    /// The events that follow belong to the search at `index` among `count`.
    pub(super) fn select_search(&mut self, index: u64, count: u64) {
        if self.position != (index, count) {
            (self.position, self.last_line) = ((index, count), None);
            self.bar
                .set_prefix(format!("search {} of {count}: ", index + 1));
        }
    }

    pub(super) fn report_event(&mut self, event: Event<'_>) {
        match event {
            Event::Progress(progress) => self.report_progress(progress),
            Event::Fallback(reason) => self.print_note(&format!(
                "the search runs the plant in Python, which is far slower than its trace: {reason}"
            )),
            Event::Restart(reason) => self.print_note(reason),
            Event::Teacher(assessment) => self.bar.suspend(|| {
                eprintln!("{assessment}");
                if let Some(warning) = assessment.format_warning() {
                    eprintln!("warning: {warning}");
                }
            }),
            Event::Imitation {
                completed_fraction,
                best,
            } => self.bar.set_message(format!(
                "imitation {:.0}%: splits {}, {}",
                100.0 * completed_fraction,
                best.law.tree.split_count(),
                best.score
            )),
        }
    }

    fn print_note(&self, text: &str) {
        self.bar.suspend(|| eprintln!("note: {text}"));
    }

    fn report_progress(&mut self, progress: &SearchProgress) {
        let (index, count) = self.position;
        let fraction = (index as f64 + progress.completed_fraction) / count as f64;
        let best = (progress.best.as_ref()).map(|best| (best.law.tree.split_count(), best.score));
        if self.format == ProgressFormat::Bar {
            self.bar.set_position((fraction * BAR_LENGTH as f64) as u64);
            if let Some((splits, score)) = best {
                self.bar.set_message(format!("splits {splits}, {score}"));
            }
            return;
        }
        let is_due = self.last_line.is_none_or(|(time, had_best)| {
            time.elapsed() >= MIN_LINE_INTERVAL || had_best != best.is_some()
        });
        if !is_due && progress.completed_fraction < 1.0 {
            return;
        }
        self.last_line = Some((Instant::now(), best.is_some()));
        let line = json!({ "progress": {
            "fraction": fraction,
            "search_index": index,
            "steps": progress.steps,
            "splits": best.map(|(splits, _)| splits),
            "mean": best.map(|(_, score)| score.mean),
        }});
        if writeln!(io::stdout(), "{line}").is_err() {
            // The reader has ended, as a restarted notebook kernel does. The run can be resumed.
            std::process::exit(2);
        }
    }
}
