//! Detects a Runge-Kutta step that is too long for a plant's dynamics.

use super::PlantFile;
use crate::{Episode, Equations, MAX_SUBSTEPS};

/// The reference divides each Runge-Kutta step into this many.
const REFINEMENT: u32 = 4;
/// The tolerated error of one step, as a fraction of a state's range.
const TOLERANCE: f32 = 0.01;
/// The approximate number of operations that one comparison evaluates.
const OPERATION_BUDGET: usize = 20_000_000;

/// Compares each step of the `.plant` file in `text` with a finer integration from the same state.
/// Each of the `episodes` is a seed with its controls, one row a step. Returns a description of the
/// error if it is too large in a quarter of them.
pub fn find_integration_fault(text: &str, episodes: &[(u64, &[f32])]) -> Option<String> {
    let parse = |substeps| PlantFile::parse_with_substeps(text, "plant", substeps).ok();
    let compare = |substeps| {
        let (coarse, fine) = (parse(Some(substeps))?, parse(Some(substeps * REFINEMENT))?);
        Some(find_large_error(
            &coarse.equations,
            &fine.equations,
            episodes,
        ))
    };
    let substeps = parse(None)?.substeps?;
    let error = compare(substeps)??;
    let sufficient_count = (1..)
        .map(|doublings| substeps << doublings)
        .take_while(|&count| count <= MAX_SUBSTEPS)
        .map_while(|count| Some((count, compare(count)?)))
        .find(|(_, error)| error.is_none());
    let advice = match sufficient_count {
        Some((count, _)) => format!("write `substeps {count}`"),
        None => {
            "no number of substeps within the limits is enough, so look for an unstable state, or \
            replace the fastest one by its steady value"
                .to_owned()
        }
    };
    Some(format!(
        "{error} with `substeps {}`; {advice}",
        substeps * REFINEMENT
    ))
}

fn find_large_error(
    coarse: &Equations,
    fine: &Equations,
    episodes: &[(u64, &[f32])],
) -> Option<String> {
    const MIN_EPISODES: usize = 4;
    let width = coarse.control_count;
    let step_budget = (OPERATION_BUDGET / (2 * fine.operations.len())).max(MIN_EPISODES);
    let mut remaining_steps = step_budget;
    let episodes: Vec<_> = (episodes.iter())
        .map_while(|&(seed, controls)| {
            let step_count = (controls.len() / width).min(step_budget / MIN_EPISODES);
            remaining_steps = remaining_steps.checked_sub(step_count)?;
            Some((seed, &controls[..step_count * width]))
        })
        .collect();
    let tolerances = compute_tolerances(fine, &episodes);

    let find_in_episode = |&(seed, controls): &(u64, &[f32])| {
        let (mut episode, mut reference) = (Episode::new(coarse, seed), Episode::new(fine, seed));
        for row in controls.chunks_exact(width) {
            reference.states.clone_from(&episode.states);
            reference.inputs.clone_from(&episode.inputs);
            episode.step(row);
            reference.step(row);
            for (index, (&actual, &expected)) in
                episode.states.iter().zip(&reference.states).enumerate()
            {
                let is_wrong = (actual - expected).abs()
                    > tolerances[index] + 1e-4 * expected.abs()
                    || actual.is_finite() != expected.is_finite();
                let next = coarse.states[index].next;
                if is_wrong
                    && let Some(signal) = coarse.signals.iter().find(|signal| signal.value == next)
                {
                    let (name, step) = (&signal.name, episode.step_index);
                    return Some(format!(
                        "step {step} of seed {seed} takes `{name}` to {actual:?}, but to {expected:?}"
                    ));
                }
            }
        }
        None
    };
    let errors: Vec<String> = episodes.iter().filter_map(find_in_episode).collect();
    let is_common = 4 * errors.len() >= episodes.len();
    errors.into_iter().next().filter(|_| is_common)
}

/// For each state, the tolerated fraction of the range that it covers in the `episodes`.
fn compute_tolerances(equations: &Equations, episodes: &[(u64, &[f32])]) -> Vec<f32> {
    let mut ranges = vec![(f32::INFINITY, f32::NEG_INFINITY); equations.states.len()];
    let mut widen_ranges = |states: &[f32]| {
        for ((low, high), &value) in ranges
            .iter_mut()
            .zip(states)
            .filter(|(_, value)| value.is_finite())
        {
            (*low, *high) = (low.min(value), high.max(value));
        }
    };
    for &(seed, controls) in episodes {
        let mut episode = Episode::new(equations, seed);
        widen_ranges(&episode.states);
        for row in controls.chunks_exact(equations.control_count) {
            episode.step(row);
            widen_ranges(&episode.states);
        }
    }
    ranges
        .iter()
        .map(|(low, high)| TOLERANCE * high - TOLERANCE * low)
        .collect()
}
