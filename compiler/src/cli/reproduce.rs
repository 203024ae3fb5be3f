//! `reproduce`

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;

use super::{CommandOutput, Context};
use crate::reproduce::{Options, Table, reproduce};

/// Rerun both papers' experiments, and print their figures beside ours
#[derive(clap::Args)]
#[command(after_help = "Examples:
  treeforge reproduce
  treeforge reproduce --full --out reproduction > tables.md")]
pub(super) struct Args {
    #[command(flatten)]
    options: Options,
    /// Keep the runs in this directory; the same command then resumes [default: `reproduction` with
    /// --full, and otherwise they are not kept]
    #[arg(
        long,
        short,
        value_name = "DIR",
        default_value_if("full", "true", "reproduction")
    )]
    out: Option<PathBuf>,
}

impl Args {
    pub(super) fn run(self, _: &Context) -> anyhow::Result<CommandOutput> {
        let temporary_directory = tempfile::tempdir()?;
        let directory = self.out.as_deref().unwrap_or(temporary_directory.path());
        let print_step = |step: &str| drop(writeln!(io::stderr(), "{step}"));
        let tables = reproduce(&self.options, directory, &print_step)?;
        let text: Vec<String> = tables.iter().map(Table::to_string).collect();
        let tables: Vec<_> = tables.iter().map(Table::json).collect();
        Ok(CommandOutput::new(
            text.join("\n"),
            json!({ "full": self.options.full, "tables": tables }),
        ))
    }
}
