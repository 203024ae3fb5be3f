//! Maps the labels of a log onto the actions of a policy.

use treeforge_policy::{Error, Interface, Result};
use treeforge_trace::{Trace, names};

/// The logged actions that occur on `steps`: by value if all have one, and otherwise by name.
pub(super) fn list_actions(trace: &Trace, steps: &[u32]) -> Vec<usize> {
    let mut is_used = vec![false; trace.actions().len()];
    (steps.iter()).for_each(|&step| is_used[trace.action_indices()[step as usize] as usize] = true);
    let mut actions: Vec<usize> = (0..is_used.len())
        .filter(|&action| is_used[action])
        .collect();
    actions.sort_by_key(|&action| trace.actions()[action].to_lowercase());
    if actions
        .iter()
        .all(|&action| get_integer(trace, action).is_some())
    {
        actions.sort_by_key(|&action| get_integer(trace, action));
    }
    actions
}

fn get_integer(trace: &Trace, action: usize) -> Option<i32> {
    let Some(value) = trace.labels()[action].value else {
        // `decide` and `trace` write a numbered action as `action_2`.
        return names::parse_output_name(&trace.actions()[action])?
            .replace("minus_", "-")
            .parse()
            .ok();
    };
    (f64::from(value as i32) == value).then_some(value as i32)
}

/// The integer that the log wrote for each of the sorted `actions`. Empty unless they are distinct
/// integers that differ from the indices.
pub(super) fn collect_action_values(trace: &Trace, actions: &[usize]) -> Vec<Vec<i32>> {
    let values: Option<Vec<i32>> = actions
        .iter()
        .map(|&action| get_integer(trace, action))
        .collect();
    values
        .filter(|values| {
            values.is_sorted_by(|a, b| a < b) && !values.iter().copied().eq(0..values.len() as i32)
        })
        .map_or_else(Vec::new, |values| {
            values.into_iter().map(|value| vec![value]).collect()
        })
}

/// Each logged action's index in `interface`, found by its name or by its value. `None` for an
/// action that does not occur on `steps`.
pub(super) fn index_actions(
    trace: &Trace,
    interface: &Interface,
    steps: &[u32],
) -> Result<Vec<Option<u32>>> {
    let action_names = interface.controls.names();
    let values = (interface.effective_action_values())
        .filter(|values| values[0].len() == 1)
        .unwrap_or_else(|| {
            (0..action_names.len() as i32)
                .map(|index| vec![index])
                .collect()
        });
    let mut indices = vec![None; trace.actions().len()];
    for action in list_actions(trace, steps) {
        let by_value = get_integer(trace, action)
            .and_then(|integer| values.iter().position(|value| value[..] == [integer]));
        let index = names::find_unique(&trace.actions()[action], &action_names, "action").or_else(
            |cause| {
                by_value
                    .ok_or_else(|| Error::content(trace.origin(), format!("in the plant {cause}")))
            },
        )?;
        indices[action] = Some(index as u32);
    }
    Ok(indices)
}
