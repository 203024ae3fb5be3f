//! The comment that tells the Python package how a policy's numbers map to its plant's spaces.

use serde_json::Value;
use treeforge_policy::Result;
use treeforge_rollout::Simulator;

/// The last line of a policy file for `plant`. It is empty if the declarations imply the layout.
pub(super) fn format_layout_comment(plant: &dyn Simulator) -> Result<String> {
    let layout = plant.describe_python_layout()?;
    Ok(layout
        .filter(|layout| !is_implied(layout))
        .map_or_else(String::new, |layout| format!("# layout: {layout}\n")))
}

/// Whether the observation is a vector, and the action a vector of `f32` or one `i64`.
fn is_implied(layout: &Value) -> bool {
    let is_vector = |space: &Value| space["shape"].as_array().map(Vec::len) == Some(1);
    let action = &layout["action"];
    is_vector(&layout["observation"])
        && (is_vector(action) && action["dtype"] == "float32"
            || action["is_scalar"] == true && action["dtype"] == "int64")
}
