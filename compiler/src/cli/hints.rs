//! The library's hints, in terms of commands and options.

use treeforge_policy::{Error, Hint};

/// The text of `error` and its causes, and then a line for its hint if it has one.
pub(super) fn format_error(error: &anyhow::Error) -> String {
    let hint = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<Error>()?.hint());
    match hint {
        Some(hint) => format!("{error:#}\nhint: {}", format_hint(hint)),
        None => format!("{error:#}"),
    }
}

fn format_hint(hint: &Hint) -> String {
    match hint {
        Hint::UseFloatingPoint => "for floating point, emit without --fixed".into(),
        Hint::UseFixedPoint => "emit it with --fixed".into(),
        Hint::SetPythonInterpreter => "name an interpreter with --python".into(),
        Hint::RaisePlantTimeout => "--plant-timeout allows longer".into(),
        Hint::TrustPlant(name) => format!(
            "only --env opens it. If you trust it, run:\n    {}",
            super::plant::build_command_with_env(name)
        ),
        Hint::CheckPlant => "`treeforge check-plant` may find the cause".into(),
        Hint::SelectInputs => "list the inputs with --inputs".into(),
        Hint::ExcludeColumn(name) => {
            format!("if it is no input, add `--exclude {name}`, or list the inputs with --inputs")
        }
        Hint::FitRules => "`rules fit -o` writes fitted rules".into(),
        Hint::RaiseMaxSplits => "--max-splits sets `max_splits`".into(),
        Hint::UsePaperMethod => "add `--method paper`".into(),
        Hint::ResumeRun => "`evolve --resume` continues it".into(),
        Hint::ReplaceResults => "use --force to replace them".into(),
        Hint::ResumeOrReplaceRun => "use --resume to continue it, or --force to replace it".into(),
        Hint::RestartFrom(path) => format!(
            "start again with --force, and with --from {} to keep the progress",
            path.display()
        ),
    }
}
