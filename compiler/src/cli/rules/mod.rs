//! `rules`

mod check;
mod fit;
mod shield;

use super::{CommandOutput, Context};

/// Fit rules to recorded decisions, check a policy against them, or make a shield of them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge rules fit fast.rules velocity.csv -o fitted.rules")]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Fit(fit::Args),
    Check(check::Args),
    Shield(shield::Args),
}

impl Args {
    pub(super) fn run(self, context: &Context) -> anyhow::Result<CommandOutput> {
        match self.command {
            Command::Fit(args) => args.run(context),
            Command::Check(args) => args.run(),
            Command::Shield(args) => args.run(),
        }
    }
}
