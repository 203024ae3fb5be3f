//! `rules shield`

use std::path::PathBuf;

use anyhow::Context as _;
use serde_json::json;
use treeforge_policy::files;
use treeforge_rules::{Rules, Shield};

use super::super::CommandOutput;

/// Turn fitted rules into a .policy that gives the allowed actions, with a tolerance or a fallback
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  treeforge rules shield fitted.rules --tolerance 0.1 --fallback listen -o shield.policy"
)]
pub(super) struct Args {
    /// Fitted rules, or a .rules file with no free variable
    rules: PathBuf,
    /// The .policy file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also allow an action within this Hellinger distance of its rule
    #[arg(long, value_name = "TAU", default_value_t = 0.0)]
    tolerance: f64,
    /// The action to allow when the rules allow none
    #[arg(long, value_name = "ACTION")]
    fallback: Option<String>,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<CommandOutput> {
        files::ensure_distinct(&self.output, &[&self.rules])?;
        let in_file = || self.rules.display().to_string();
        let shield = Shield::new(
            Rules::load(&self.rules)?,
            self.tolerance,
            self.fallback.as_deref(),
        )
        .with_context(in_file)?;
        let policy = shield.policy().with_context(in_file)?;
        policy.save(&self.output)?;
        let mut text = policy.to_string();
        if !shield.is_tree_exact() {
            text += "\n# Cases with several bounds or a weighted sum keep their fitted bounds, without the tolerance.";
        }
        Ok(CommandOutput::new(
            text,
            json!({ "splits": policy.tree.conditions().count(), "exact": shield.is_tree_exact(), "policy": policy.to_string() }),
        ))
    }
}
