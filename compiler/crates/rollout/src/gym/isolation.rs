//! Finds what an episode of a plant depends on besides its seed and actions, so that no result
//! depends on the number of threads.

use treeforge_policy::Result;

use super::cost::ProbeResult;
use super::protocol::Replay;
use super::worker::Worker;

/// The first seeds of two replays; the first is also that of the worker's own trial.
const FIRST_SEEDS: [u64; 2] = [1 << 29, (1 << 29) + 256];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Isolation {
    Independent,
    UsesGlobalGenerators,
    SharesStateInProcess,
    SharesStateAcrossProcesses,
    /// Even two new processes give different episodes, so interference cannot be ruled out.
    Unseeded,
    DependsOnHistory,
}

impl Isolation {
    pub(super) fn allows_parallel_processes(self) -> bool {
        matches!(
            self,
            Self::Independent | Self::UsesGlobalGenerators | Self::SharesStateInProcess
        )
    }

    /// What the user should know, to follow the plant's name.
    pub(super) fn describe(self) -> Option<&'static str> {
        Some(match self {
            Self::Independent => return None,
            Self::UsesGlobalGenerators => {
                "draws from a global generator (now seeded at each reset) rather than `self.np_random`, \
                 so each process runs one episode at a time, which is slower"
            }
            Self::SharesStateInProcess => {
                "shares state between its instances, so each process runs one episode at a time, which is slower"
            }
            Self::SharesStateAcrossProcesses => {
                "shares a file or other state between processes, so it runs in a single process, which is slower"
            }
            Self::Unseeded => {
                "does not repeat an episode from its seed, so it runs in a single process, and results vary \
                 between runs: call `super().reset(seed=seed)`, and draw from `self.np_random`"
            }
            Self::DependsOnHistory => {
                "keeps state from one episode to the next, so a return would depend on the order of episodes: \
                 make `reset` restore all state, draw from `self.np_random` after `super().reset(seed=seed)`, \
                 and remove any running normalization"
            }
        })
    }
}

/// Classifies the plant from the `probe_result` of `worker`, and from further workers if that is inconclusive.
/// Also returns the workers that remain usable.
pub(super) fn detect_isolation(
    mut worker: Worker,
    probe_result: &ProbeResult,
    open_worker: impl Fn() -> Result<Worker>,
) -> Result<(Isolation, Vec<Worker>)> {
    if !probe_result.repeats {
        drop(worker);
        let replay = Replay {
            first_seed: Some(FIRST_SEEDS[0]),
            step_count: probe_result.step_count,
        };
        let compute_digest = || open_worker()?.replay(&replay).map(|result| result.digest);
        let first_digest = compute_digest()?;
        let isolation = if compute_digest()? == first_digest {
            Isolation::DependsOnHistory
        } else {
            Isolation::Unseeded
        };
        return Ok((isolation, Vec::new()));
    }
    if probe_result.can_share && probe_result.changed_paths.is_empty() {
        return Ok((Isolation::Independent, vec![worker]));
    }

    let expected_digests = (0..probe_result.step_count)
        .map(|step| Ok(worker.replay(&build_step(FIRST_SEEDS[0], step))?.digest))
        .collect::<Result<Vec<_>>>()?;
    // A failure that needs a second process, such as a port in use, is interference too.
    let other = open_worker().ok().and_then(|mut other| {
        let result = are_processes_independent([&mut worker, &mut other], &expected_digests);
        result.unwrap_or(false).then_some(other)
    });
    let Some(other) = other else {
        // The other process may have corrupted this worker's state.
        return Ok((Isolation::SharesStateAcrossProcesses, Vec::new()));
    };
    let isolation = match (probe_result.can_share, probe_result.uses_globals) {
        (true, _) => Isolation::Independent,
        (false, true) => Isolation::UsesGlobalGenerators,
        (false, false) => Isolation::SharesStateInProcess,
    };
    Ok((isolation, vec![worker, other]))
}

fn build_step(first_seed: u64, step: u16) -> Replay {
    Replay {
        first_seed: (step == 0).then_some(first_seed),
        step_count: 1,
    }
}

/// Steps two workers in turn. State that lasts between steps shows in the digests; a file that is
/// written and read within one step only shows in the paths.
fn are_processes_independent(
    [worker, other]: [&mut Worker; 2],
    expected_digests: &[u32],
) -> Result<bool> {
    for (step, &expected_digest) in (0..).zip(expected_digests) {
        let result = worker.replay(&build_step(FIRST_SEEDS[0], step))?;
        let other_paths = other
            .replay(&build_step(FIRST_SEEDS[1], step))?
            .changed_paths;
        let shares_path = result
            .changed_paths
            .iter()
            .any(|path| other_paths.binary_search(path).is_ok());
        if shares_path || result.digest != expected_digest {
            return Ok(false);
        }
    }
    Ok(true)
}
