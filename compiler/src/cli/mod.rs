//! The command line: arguments, progress and printing. Whatever it does, a library user can do.

mod check_plant;
mod cluster;
mod compare;
mod decide;
mod distill;
mod emit;
mod envs;
mod errors;
mod eval;
mod evolve;
mod hints;
mod identify;
mod plan;
mod plant;
mod progress;
mod report;
mod reproduce;
mod rules;
mod show;
mod simplify;
mod study;
mod trace;
mod verify;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use serde_json::{Value, json};
use treeforge_policy::{Error, files};
use treeforge_rollout::Plants;

/// Evolves small decision trees that control a plant, and compiles them for microcontrollers.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  treeforge evolve MountainCar-v0 --out run\n\nExit status: 0 done, 1 a check did not hold, 2 bad usage or bad input."
)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
    /// Threads to use; no result depends on it [default: one a core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

// Each command's help text stands on its `Args`.
#[derive(Subcommand)]
enum Command {
    Envs(envs::Args),
    Evolve(Box<evolve::Args>),
    Eval(eval::Args),
    Compare(compare::Args),
    Show(show::Args),
    Decide(decide::Args),
    Simplify(simplify::Args),
    Emit(emit::Args),
    Verify(verify::Args),
    Report(report::Args),
    Trace(trace::Args),
    Distill(distill::Args),
    Plan(plan::Args),
    Rules(rules::Args),
    Identify(identify::Args),
    CheckPlant(check_plant::Args),
    Reproduce(reproduce::Args),
    #[command(hide = true)]
    ClusterWorker(cluster::WorkerArgs),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  treeforge completions bash > ~/.local/share/bash-completion/completions/treeforge"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// What every command is given.
struct Context {
    plants: Plants,
    /// Whether standard output is one JSON object. Only a command that streams needs to know.
    json: bool,
}

/// What a command has to say, in both forms.
struct CommandOutput {
    text: String,
    json: Value,
    /// False when a check did not hold.
    passed: bool,
}

impl CommandOutput {
    fn new(text: impl Into<String>, json: Value) -> Self {
        Self {
            text: text.into(),
            json,
            passed: true,
        }
    }

    /// For a command that has written its own output.
    fn streamed() -> Self {
        Self::new("", Value::Null)
    }

    fn print(&self, as_json: bool) -> io::Result<()> {
        let out: &mut dyn Write = if files::has_used_standard_output() {
            &mut io::stderr()
        } else {
            &mut io::stdout()
        };
        match (as_json, &self.json) {
            (_, Value::Null) => Ok(()),
            (true, json) => writeln!(out, "{json}"),
            (false, _) => writeln!(out, "{}", self.text.trim_end()),
        }
    }
}

/// Runs the whole command line, on the process's arguments, for these `plants`.
pub fn main(plants: Plants) -> ExitCode {
    treeforge_fmu::run_worker_if_requested();
    let CommandLine {
        command,
        json,
        threads,
    } = CommandLine::parse();
    let outcome = configure_threads(threads)
        .and_then(|()| run(command, &Context { plants, json }))
        .and_then(
            |output| match output.print(json).map_err(anyhow::Error::from) {
                Err(error) if !is_closed_pipe(&error) => Err(error.context("standard output")),
                _ => Ok(output.passed),
            },
        );
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = hints::format_error(&error);
            // A failure to print the error cannot be reported.
            let _ = writeln!(io::stderr(), "error: {message}");
            if json && !files::has_used_standard_output() {
                let _ = writeln!(
                    io::stdout(),
                    "{}",
                    errors::build_error_json(&error, &message)
                );
            }
            ExitCode::from(2)
        }
    }
}

fn configure_threads(threads: Option<u16>) -> anyhow::Result<()> {
    if let Some(threads) = threads {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads.into())
            .build_global()
            .map_err(|cause| anyhow::anyhow!("{threads} threads could not be started: {cause}"))?;
    }
    Ok(())
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(Error::Io { cause, .. }) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn run(command: Command, context: &Context) -> anyhow::Result<CommandOutput> {
    match command {
        Command::Envs(args) => args.run(context),
        Command::Evolve(args) => args.run(context),
        Command::Eval(args) => args.run(context),
        Command::Compare(args) => args.run(context),
        Command::Show(args) => args.run(context),
        Command::Decide(args) => args.run(context),
        Command::Simplify(args) => args.run(context),
        Command::Emit(args) => args.run(context),
        Command::Verify(args) => args.run(context),
        Command::Report(args) => args.run(context),
        Command::Trace(args) => args.run(context),
        Command::Distill(args) => args.run(context),
        Command::Plan(args) => args.run(context),
        Command::Rules(args) => args.run(context),
        Command::Identify(args) => args.run(),
        Command::CheckPlant(args) => args.run(context),
        Command::Reproduce(args) => args.run(context),
        Command::ClusterWorker(args) => args.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CommandLine::command(), "treeforge", &mut script);
            let script = String::from_utf8(script)?;
            Ok(CommandOutput::new(&script, json!({ "script": script })))
        }
    }
}
