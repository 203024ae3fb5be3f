//! The one error type of the library.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A result with the library's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. Its text is meant for the user as it stands.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system reported.
        cause: io::Error,
    },
    /// A file's content is wrong.
    #[error("{}: {cause}", path.display())]
    Content {
        /// The file.
        path: PathBuf,
        /// The position and the cause.
        cause: String,
    },
    /// A source text is wrong at a known position.
    #[error("{0}")]
    Syntax(Box<SyntaxError>),
    /// A request cannot be met as it stands.
    #[error("{0}")]
    Invalid(String),
    /// A plant failed while it ran.
    #[error("{0}")]
    Plant(String),
    /// An outside program, such as a compiler, failed.
    #[error("{0}")]
    Tool(String),
    /// An error that another setting may avoid. It displays as `cause` does.
    #[error("{cause}")]
    Hinted {
        /// The error.
        cause: Box<Self>,
        /// The change to try.
        hint: Hint,
    },
}

/// A change that may avoid an error. A front end words it in terms of its own options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    /// Emit with floating-point arithmetic.
    UseFloatingPoint,
    /// Emit with fixed-point arithmetic.
    UseFixedPoint,
    /// Run the plant with another Python interpreter.
    SetPythonInterpreter,
    /// Give a Python plant or an FMU more time for each request.
    RaisePlantTimeout,
    /// Name this plant explicitly, which allows it to run code.
    TrustPlant(String),
    /// Check the plant for the usual mistakes.
    CheckPlant,
    /// List the columns of the log that are inputs.
    SelectInputs,
    /// Leave this column of the log out of the inputs.
    ExcludeColumn(String),
    /// Fit the template, and use the fitted rules.
    FitRules,
    /// Allow more splits in a tree.
    RaiseMaxSplits,
    /// Search with the paper's method.
    UsePaperMethod,
    /// Resume the run in the directory.
    ResumeRun,
    /// Replace the results in the directory.
    ReplaceResults,
    /// Resume the run in the directory, or replace it.
    ResumeOrReplaceRun,
    /// Replace the run, and start the new one from the policy in this file.
    RestartFrom(PathBuf),
}

/// An error at a position in a source text. It displays the line, with the span marked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    /// The name of the text, usually its path.
    pub origin: String,
    /// The byte range in the text.
    pub span: Range<usize>,
    /// The line on which the span starts, from 1.
    pub line: usize,
    /// The character in that line at which it starts, from 1.
    pub column: usize,
    /// What is wrong.
    pub message: String,
    /// The line's text and the span within it, unless the line is empty or too long to show.
    pub(crate) excerpt: Option<(String, Range<usize>)>,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            origin,
            line,
            column,
            message,
            ..
        } = self;
        let Some((text, span)) = &self.excerpt else {
            return write!(f, "{origin}:{line}:{column}: {message}");
        };
        let snippet = Snippet::source(text)
            .path(origin)
            .line_start(*line)
            .annotation(AnnotationKind::Primary.span(span.clone()));
        let report = [Level::ERROR
            .no_name()
            .primary_title(message)
            .element(snippet)];
        f.write_str(&Renderer::plain().render(&report))
    }
}

impl Error {
    /// This error, with a change that may avoid it.
    #[must_use]
    pub fn with_hint(self, hint: Hint) -> Self {
        Self::Hinted {
            cause: Box::new(self),
            hint,
        }
    }

    /// The change that may avoid it, if one is known.
    pub fn hint(&self) -> Option<&Hint> {
        match self {
            Self::Hinted { hint, .. } => Some(hint),
            _ => None,
        }
    }

    /// For `map_err`: ties an I/O error to its file.
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.to_owned(),
            cause,
        }
    }

    /// An error in the content of the file at `path`.
    pub fn content(path: &Path, cause: impl ToString) -> Self {
        Self::Content {
            path: path.to_owned(),
            cause: cause.to_string(),
        }
    }
}

/// The end of a message about the unknown name `given`: the nearest of the `known` names if one is
/// near, and otherwise the first few of them.
pub fn format_suggestion<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED: usize = 12;
    let known: Vec<S> = known.into_iter().collect();
    let given: String = given.to_lowercase().chars().take(100).collect();
    let nearest = known
        .iter()
        .map(|name| {
            (
                strsim::jaro_winkler(&given, &name.as_ref().to_lowercase()),
                name.as_ref(),
            )
        })
        .filter(|&(similarity, _)| similarity > 0.75)
        .min_by(|a, b| b.0.total_cmp(&a.0));
    match nearest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None => {
            let names: Vec<&str> = known.iter().take(LISTED).map(AsRef::as_ref).collect();
            let more = if known.len() > LISTED { ", …" } else { "" };
            format!("expected one of: {}{more}", names.join(", "))
        }
    }
}
