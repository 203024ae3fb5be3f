//! Rule templates: exact fitting, unexpected decisions and shields (Mazzi, Castellini and Farinelli).
//!
//! ```
//! use treeforge_rules::{Settings, Template, fit};
//! use treeforge_trace::Trace;
//!
//! let log = "action,clear,blocked\nfast,0.95,0.05\nfast,0.9,0.1\nslow,0.7,0.3\nslow,0.6,0.4\nfast,0.2,0.8\n";
//! let trace = Trace::from_csv(log.as_bytes(), "log.csv".as_ref())?;
//! let template: Template = "select fast when clear >= x".parse()?;
//! let fit = fit(&template, &trace, &Settings::default())?;
//! assert_eq!(fit.rules.format_line(0), "select fast when clear >= 0.9");
//! assert!(fit.optimal);
//! assert_eq!(fit.unexpected().map(|failure| failure.index).collect::<Vec<_>>(), [4]);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod belief;
mod binding;
mod check;
mod deadline;
mod decision_tree;
mod derived;
mod distance;
mod exact;
mod failures;
mod fit;
mod fitted;
mod formula;
mod inequality;
mod nearest;
mod parse;
mod partition;
pub mod planner;
mod precision;
mod shield;
mod shield_tree;
mod simplex;
mod substitutes;
mod template;
mod witness;

pub use check::{CheckResult, Counterexample, Semantics, check};
pub use distance::Metric;
pub use failures::{Failure, FailureKind, LineStatistics};
pub use fit::{Fit, Settings, Threshold, fit};
pub use fitted::Rules;
pub use shield::Shield;
pub(crate) use shield::every_action;
pub use shield_tree::load_shield;
pub use substitutes::build_action_substitutes;
pub use template::Template;

/// The authors' τ: a decision further than this from its rule is unexpected.
pub const TOLERANCE: f64 = 0.1;
/// The maximum number of comparisons in a template.
const MAX_COMPARISONS: usize = 1024;
/// The maximum number of free variables in a template.
const MAX_VARIABLES: usize = 128;
/// The maximum nesting depth of brackets and `not`.
pub const MAX_NESTING: usize = 64;
