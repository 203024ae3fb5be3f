//! A `.rules` file as it was written.

use std::ops::Range;
use std::path::Path;

use treeforge_policy as policy;
use treeforge_policy::syntax::Cursor;
use treeforge_policy::{Error, Result, files};
use treeforge_trace::names;

use super::formula::Formula;
use super::inequality::Inequality;

/// The newest format of fitted rules, which their `#: format` line names.
pub(super) const FORMAT: &str = "1";

/// Rules whose thresholds may be free variables. Only a trace distinguishes its columns from its
/// variables.
#[derive(Clone, Debug)]
pub struct Template {
    pub(super) text: String,
    pub(super) origin: String,
    /// Every name in a comparison, at its first occurrence. Terms index this list.
    pub(super) names: Vec<Identifier>,
    pub(super) selects: Vec<Select>,
    pub(super) constraints: Vec<Formula<Inequality>>,
    /// The names on each side of each comparison.
    pub(super) comparison_sources: Vec<ComparisonSource>,
    pub(super) declared: Declarations,
}

#[derive(Clone, Debug)]
pub(super) struct Identifier {
    pub(super) text: String,
    pub(super) span: Range<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Select {
    pub(super) action: Identifier,
    pub(super) formula: Formula<Inequality>,
}

#[derive(Clone, Debug)]
pub(super) struct ComparisonSource {
    pub(super) sides: [Vec<usize>; 2],
    pub(super) span: Range<usize>,
    pub(super) in_where: bool,
}

impl ComparisonSource {
    pub(super) fn names(&self) -> impl Iterator<Item = usize> {
        self.sides.iter().flatten().copied()
    }
}

/// The content of the `#:` lines. In the base grammar they are comments.
#[derive(Clone, Debug, Default)]
pub(super) struct Declarations {
    pub(super) inputs: Vec<String>,
    pub(super) actions: Vec<String>,
    pub(super) belief: Vec<String>,
    /// The inputs whose values in the fitted trace `f32` could not separate.
    pub(super) exceeding_f32: Vec<String>,
    /// The inputs that have a range.
    pub(super) ranges: Vec<(String, policy::Range)>,
}

impl Declarations {
    /// The declared range of each of `inputs`.
    pub(super) fn collect_ranges(&self, inputs: &[String]) -> Vec<Option<policy::Range>> {
        let mut ranges = vec![None; inputs.len()];
        for (name, range) in &self.ranges {
            if let Some(&input) = names::find_matches(name, inputs).first() {
                ranges[input] = Some(*range);
            }
        }
        ranges
    }
}

impl Template {
    /// Reads a `.rules` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&files::read_text(path)?, &path.display().to_string())
    }

    /// An error that points at the bytes `span`.
    pub(super) fn build_error(&self, span: &Range<usize>, message: &str) -> Error {
        Cursor::new(&self.text, &self.origin).build_error(span.clone(), message)
    }
}

impl std::str::FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, "template")
    }
}
