//! A few short episodes that show what must be replaced between episodes, and what a step costs.

use treeforge_policy::{Controls, Result};
use treeforge_rollout::gym::round_coarsely;

use crate::process::{FaultKind, Process};
use crate::protocol::{Isolation, PlainRequest, ProbeResult, Script};
use crate::workers::{CoupledPlant, Workers};

/// For each script, where its action and its unknown parameters lie in their ranges, and its steps.
/// The later ones are for an FMU that rejects the earlier ones.
const SCRIPTS: [(f32, u32); 6] = [
    (0.5, 200),
    (0.75, 150),
    (0.25, 50),
    (0.1, 10),
    (0.0, 2),
    (0.4, 1),
];
/// How often each script is repeated in one process.
const REPETITION_COUNT: usize = 3;
/// Every step that takes less than the first time is given the second, so that the clock decides
/// nothing for a small FMU.
const FAST_STEP_NANOS: (f64, f64) = (1500.0, 300.0);
const PROCESS_START_NANOS: f64 = 2e6;

/// A script, and its result as the first episode of a process.
type Reference = (Script, ProbeResult);

impl Workers {
    /// Sets the least isolation under which episodes repeat, and gives the nanoseconds of a step in
    /// episodes of `max_steps`. `build_row` gives the pool's row for a fraction.
    pub fn probe(
        &mut self,
        plant: &CoupledPlant<'_>,
        max_steps: u32,
        build_row: impl Fn(f32) -> Vec<f32>,
    ) -> Result<f64> {
        let scripts = (0..)
            .zip(SCRIPTS)
            .map(|(seed, (fraction, step_count))| Script {
                seed,
                row: build_row(fraction),
                action: build_action(&plant.interface.controls, fraction),
                max_steps: step_count.min(max_steps),
                has_time_limit: true,
            });
        let references = self.run_references(scripts)?;
        let mut results: Vec<ProbeResult> =
            references.iter().map(|reference| reference.1).collect();
        results.extend(self.choose_isolation(&references)?);
        if let Some(seconds) = plant.model.step_cost {
            return Ok((f64::from(seconds) * 1e9).round().clamp(1.0, 1e12));
        }
        // The least time is the one that other programs disturb least.
        let find_min =
            |get: fn(&ProbeResult) -> f64| results.iter().map(get).fold(f64::MAX, f64::min);
        let mut start_nanos = find_min(|result| result.start_nanos);
        if self.isolation == Isolation::Process {
            start_nanos += PROCESS_START_NANOS;
        }
        let nanos = find_min(|result| result.step_nanos) + start_nanos / f64::from(max_steps);
        let (limit, fast_nanos) = FAST_STEP_NANOS;
        Ok(if nanos < limit {
            fast_nanos
        } else {
            round_coarsely(nanos)
        })
    }

    /// The first two `scripts` that succeed, each in a new process, or else the only one.
    fn run_references(&self, scripts: impl Iterator<Item = Script>) -> Result<Vec<Reference>> {
        let (mut references, mut first_failure) = (Vec::new(), None);
        for script in scripts {
            let request = PlainRequest::Probe(script.clone());
            match self.exchange::<ProbeResult>(&mut self.spawn(false)?, &request) {
                Ok(results) => {
                    let script = Script {
                        max_steps: results[0].step_count,
                        has_time_limit: false,
                        ..script
                    };
                    references.push((script, results[0]));
                }
                Err(fault) if matches!(fault.kind, FaultKind::Timeout) => {
                    return Err(self.build_error(&fault));
                }
                Err(fault) => drop(first_failure.get_or_insert((request, fault))),
            }
            if references.len() == 2 {
                break;
            }
        }
        match first_failure {
            Some((request, fault)) if references.is_empty() => {
                let verbose_result = self.exchange::<ProbeResult>(&mut self.spawn(true)?, &request);
                Err(self.build_error(&verbose_result.err().unwrap_or(fault)))
            }
            _ => Ok(references),
        }
    }

    /// Raises the isolation until the `references` repeat, and gives the results that show it.
    fn choose_isolation(&mut self, references: &[Reference]) -> Result<Vec<ProbeResult>> {
        let declared_isolation = self.isolation;
        while self.isolation != Isolation::Process {
            let mut process = self.spawn(false)?;
            let sequence = references
                .iter()
                .cycle()
                .take(REPETITION_COUNT * references.len());
            let results = sequence.map(|reference| self.repeat_script(&mut process, reference));
            if let Some(results) = results.collect() {
                self.release(process);
                return Ok(results);
            }
            self.isolation = match self.isolation {
                Isolation::Instance => Isolation::Library,
                _ => Isolation::Process,
            };
        }
        for reference in references {
            if self
                .repeat_script(&mut self.spawn(false)?, reference)
                .is_none()
            {
                self.print_note("does not repeat an episode even in a new process, so results will vary from run to run");
                self.isolation = declared_isolation;
                return Ok(Vec::new());
            }
        }
        self.print_note(
            "cannot run two episodes in one process, so each starts a new one, which is slow",
        );
        Ok(Vec::new())
    }

    /// The result of the script in `process`, if it is the reference's.
    fn repeat_script(
        &self,
        process: &mut Process,
        (script, expected): &Reference,
    ) -> Option<ProbeResult> {
        let results = self.exchange::<ProbeResult>(process, &PlainRequest::Probe(script.clone()));
        Some(results.ok()?[0]).filter(|actual| actual.digest == expected.digest)
    }
}

fn build_action(controls: &Controls, fraction: f32) -> Vec<f32> {
    match controls.outputs() {
        [] => vec![((controls.names().len() - 1) as f32 * (1.0 - fraction)).round()],
        outputs => (outputs.iter())
            .map(|output| {
                output.clamp_and_round(output.range.to_search_range().interpolate(fraction))
            })
            .collect(),
    }
}
