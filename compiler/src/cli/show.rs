//! `show`

use std::path::PathBuf;

use serde_json::json;
use treeforge_policy::Policy;
use treeforge_report as report;

use super::{CommandOutput, Context};

/// Print a policy, with its size and complexity
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  treeforge show run/policy.blob\n  treeforge show run/best.policy --as svg > tree.svg"
)]
pub(super) struct Args {
    /// A .policy file or a blob
    policy: PathBuf,
    /// The form to print it in
    #[arg(
        long = "as",
        value_name = "FORM",
        ignore_case = true,
        default_value = "text"
    )]
    form: OutputFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OutputFormat {
    /// A .policy file
    Text,
    /// A Graphviz graph
    Dot,
    /// A Mermaid flowchart
    Mermaid,
    /// A picture
    Svg,
}

impl Args {
    pub(super) fn run(self, _: &Context) -> anyhow::Result<CommandOutput> {
        let policy = Policy::load(&self.policy)?;
        let (splits, depth, complexity) = (
            policy.tree.split_count(),
            policy.tree.depth(),
            policy.complexity(),
        );
        let text = match self.form {
            OutputFormat::Text => {
                let lets = match policy.lets.len() {
                    0 => String::new(),
                    count => format!("let lines {count}, "),
                };
                format!("{policy}\n# {lets}splits {splits}, depth {depth}, complexity {complexity}")
            }
            OutputFormat::Dot => report::render_dot(&policy),
            OutputFormat::Mermaid => report::render_mermaid(&policy),
            OutputFormat::Svg => report::render_svg(&policy),
        };
        let json = json!({
            "splits": splits,
            "depth": depth,
            "lets": policy.lets.len(),
            "stateful": policy.is_stateful(),
            "complexity": complexity,
            "policy": policy.to_string(),
            "text": text,
        });
        Ok(CommandOutput::new(text, json))
    }
}
