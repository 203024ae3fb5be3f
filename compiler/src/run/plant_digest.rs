//! A hash of a plant, which tells whether a checkpoint belongs to it.

use treeforge_policy::{Addend, Controller, Controls, Leaf, Result, Sum, Tree};
use treeforge_rollout::{Conditions, Simulator, record_episodes};
use treeforge_search::SEARCH_SEEDS;

/// Hashes the plant's declarations, its source files if it has any, and a few short episodes.
pub(super) fn compute_digest(plant: &dyn Simulator) -> Result<String> {
    let description = plant.description();
    let probe = run_probe_episodes(plant)?;
    // A plant that cannot repeat an episode would never match its own digest.
    let probe = (probe == run_probe_episodes(plant)?).then_some(probe);
    let identity = format!(
        "{}{}{:?}{probe:?}",
        description.interface,
        description.max_steps,
        plant.source_digest()
    );
    Ok(format!("{:08x}", crc32fast::hash(identity.as_bytes())))
}

/// The bits of the inputs and rewards under two constant actions.
fn run_probe_episodes(plant: &dyn Simulator) -> Result<Vec<u64>> {
    const MAX_PROBE_STEPS: u32 = 50;
    let description = plant.description();
    let controls = &description.interface.controls;
    let conditions =
        Conditions::exact(plant).with_max_steps(Some(description.max_steps.min(MAX_PROBE_STEPS)));
    let mut bits = Vec::new();
    for (fraction, seed) in [0.25, 0.75].into_iter().zip(SEARCH_SEEDS) {
        let tree = Tree::Leaf(match controls {
            Controls::Outputs(outputs) => {
                let values = outputs
                    .iter()
                    .map(|output| output.range.to_search_range().interpolate(fraction));
                Leaf::Outputs(
                    values
                        .map(|value| Sum(vec![Addend::Constant(value)]))
                        .collect(),
                )
            }
            _ => Leaf::Action((controls.names().len() as f32 * fraction) as usize),
        });
        let controller = Controller::new(&tree, controls.outputs());
        for episode in record_episodes(plant, controller, seed..seed + 1, &conditions)? {
            bits.extend(
                episode
                    .inputs
                    .iter()
                    .map(|input| u64::from(input.to_bits())),
            );
            bits.extend(episode.rewards.iter().map(|reward| reward.to_bits()));
        }
    }
    Ok(bits)
}
