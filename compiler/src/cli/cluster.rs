//! The options that choose a cluster, and the hidden command that its workers run.

use std::io;
use std::path::{Path, PathBuf};

use treeforge_rollout::gym;

use super::CommandOutput;
use crate::cluster;

const HEADING: &str = "Options for a Dask cluster";

#[derive(clap::Args)]
pub(super) struct ClusterArgs {
    /// Run the episodes of a Python plant or an FMU on this scheduler: tcp://HOST:PORT, tls://HOST:PORT or FILE.json
    #[arg(long, value_name = "ADDRESS", help_heading = HEADING)]
    cluster: Option<String>,
    /// Also send this file or directory to the workers; may be repeated
    #[arg(long, value_name = "PATH", requires = "cluster", help_heading = HEADING)]
    cluster_file: Vec<PathBuf>,
}

impl ClusterArgs {
    pub(super) fn into_options(self, plant_options: gym::Options) -> Option<cluster::Options> {
        Some(cluster::Options {
            address: self.cluster?,
            extra_files: self.cluster_file,
            executable: std::env::current_exe().ok(),
            plant_options,
        })
    }
}

/// Run the tasks of `evolve --cluster` that arrive on standard input
#[derive(clap::Args)]
pub(super) struct WorkerArgs {
    /// The prefix of the paths of the plant's files
    #[arg(long, value_name = "DIR", default_value = "")]
    root_directory: String,
}

impl WorkerArgs {
    pub(super) fn run(self) -> anyhow::Result<CommandOutput> {
        cluster::serve_tasks(Path::new(&self.root_directory), io::stdin(), io::stdout())?;
        Ok(CommandOutput::streamed())
    }
}
