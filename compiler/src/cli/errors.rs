//! A failure as JSON, for a program that must tell its kinds apart.

use std::io::ErrorKind;

use serde_json::{Value, json};
use treeforge_policy::{Error, Hint};

/// The `message` of `error`, its kind, and the position of a syntax error.
pub(super) fn build_error_json(error: &anyhow::Error, message: &str) -> Value {
    let mut cause = error.chain().find_map(|cause| cause.downcast_ref());
    let hint = cause.and_then(Error::hint);
    while let Some(Error::Hinted { cause: inner, .. }) = cause {
        cause = Some(inner);
    }
    let kind = match (cause, hint) {
        (_, Some(Hint::ReplaceResults | Hint::ResumeOrReplaceRun)) => "results_exist",
        (Some(Error::Io { cause, .. }), _) if cause.kind() == ErrorKind::NotFound => "not_found",
        (Some(Error::Io { .. }), _) => "io",
        (Some(Error::Syntax(_)), _) => "syntax",
        (Some(Error::Plant(_)), _) => "plant",
        (Some(Error::Tool(_)), _) => "tool",
        _ => "invalid",
    };
    let mut json = json!({ "error": message, "kind": kind });
    if let Some(Error::Syntax(syntax)) = cause {
        json["line"] = json!(syntax.line);
        json["column"] = json!(syntax.column);
    }
    json
}
