//! Counts the nodes that a policy visits on logged inputs.

use std::fs::File;
use std::path::Path;

use treeforge_policy::simplify::Visits;
use treeforge_policy::{Error, Policy, Result};

use crate::Decisions;

/// Adds to `visits` a decision for each row of the CSV file at `path`, which has a column for each
/// of `policy`'s inputs.
pub fn count_visits(visits: &mut Visits<'_>, policy: &Policy, path: &Path) -> Result<()> {
    let file = File::open(path).map_err(Error::io(path))?;
    let mut rows = Decisions::new(policy, file, path)?;
    let previous_count = visits.counts()[0];
    while rows.next().transpose()?.is_some() {
        visits.visit(rows.get_tree_inputs());
    }
    if visits.counts()[0] == previous_count {
        return Err(Error::content(path, "has no rows of inputs"));
    }
    Ok(())
}
