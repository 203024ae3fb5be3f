//! Records a policy's decisions on its plant.

use std::ops::Range;
use std::path::Path;

use treeforge_policy::{Controller, Interface, Policy, Result, State, files};
use treeforge_rollout::{Agent, Conditions, Outcome, Score, Simulator, record_episodes, run_agent};
use treeforge_trace::Writer;

/// The approximate number of steps held in memory at once.
const STEPS_PER_BATCH: u64 = 1 << 19;

/// Runs `policy` once on each seed, and writes every step to the CSV file at `path`.
pub fn record_trace(
    simulator: &dyn Simulator,
    policy: &Policy,
    seeds: Range<u64>,
    conditions: &Conditions,
    path: &Path,
) -> Result<Score> {
    record_columns(
        simulator,
        policy,
        &policy.interface,
        seeds,
        conditions,
        path,
    )
}

/// As [`record_trace`], with a column for each `let` line after the inputs.
pub fn record_trace_with_lets(
    simulator: &dyn Simulator,
    policy: &Policy,
    seeds: Range<u64>,
    conditions: &Conditions,
    path: &Path,
) -> Result<Score> {
    record_columns(
        simulator,
        policy,
        &policy.tree_interface(),
        seeds,
        conditions,
        path,
    )
}

/// The inputs of `interface` are the policy's, and may continue with its `let` lines.
fn record_columns(
    simulator: &dyn Simulator,
    policy: &Policy,
    interface: &Interface,
    seeds: Range<u64>,
    conditions: &Conditions,
    path: &Path,
) -> Result<Score> {
    let column_count = interface.inputs.len();
    let episodes_per_batch = STEPS_PER_BATCH / u64::from(conditions.max_steps.max(1));
    let (controller, width) = (policy.controller(), policy.interface.controls.width());
    files::write_with(path, |out| {
        let mut recorder = StreamingRecorder {
            controller,
            writer: Writer::new(out, path, interface)?,
            column_count,
            seeds: seeds.clone(),
            is_running: false,
            score: Score::default(),
            result: Ok(()),
        };
        // Episodes that fit in memory run in parallel, which matters on a slow plant.
        if episodes_per_batch < 2 {
            run_agent(simulator, &mut recorder, conditions)?;
            recorder.result?;
        } else {
            for first in seeds.clone().step_by(episodes_per_batch as usize) {
                let last = seeds.end.min(first.saturating_add(episodes_per_batch));
                let episodes = record_episodes(simulator, controller, first..last, conditions)?;
                for episode in &episodes {
                    let run = episode.seed - seeds.start;
                    let rows = episode.collect_tree_inputs();
                    let rows = rows.chunks_exact(policy.interface.inputs.len() + policy.lets.len());
                    let steps = (episode.actions.chunks_exact(width)).zip(rows);
                    for (step, (action, inputs)) in steps.enumerate() {
                        recorder
                            .writer
                            .write_step(run, step, action, &inputs[..column_count])?;
                    }
                }
                let outcomes: Vec<_> = episodes
                    .into_iter()
                    .map(|episode| episode.outcome)
                    .collect();
                recorder.score = recorder.score.merged(Score::from_outcomes(&outcomes));
            }
        }
        recorder.writer.finish()?;
        Ok(recorder.score)
    })
}

/// Runs one episode at a time, and writes each step as it happens.
struct StreamingRecorder<'a> {
    controller: Controller<'a>,
    writer: Writer<'a>,
    /// How many of the values that the tree reads are written.
    column_count: usize,
    seeds: Range<u64>,
    is_running: bool,
    score: Score,
    result: Result<()>,
}

impl Agent for StreamingRecorder<'_> {
    /// The index of the next step, and the controller's state.
    type EpisodeState = (usize, State);

    fn start_episode(&mut self) -> Option<(u64, Self::EpisodeState)> {
        if std::mem::replace(&mut self.is_running, true) {
            return None;
        }
        Some((self.seeds.next()?, (0, self.controller.reset())))
    }

    fn act(
        &mut self,
        (step, state): &mut Self::EpisodeState,
        inputs: &[f32],
        _: f64,
        action: &mut [f32],
    ) {
        self.controller.write_action(state, inputs, action);
        if self.result.is_ok() {
            let inputs = &state.get_tree_inputs(inputs)[..self.column_count];
            self.result = self
                .writer
                .write_step(self.score.episodes, *step, action, inputs);
        }
        *step += 1;
    }

    fn is_cancelled(&self) -> bool {
        self.result.is_err()
    }

    fn finish_episode(&mut self, _: Self::EpisodeState, _: &[f32], _: f64, outcome: Outcome) {
        self.score = self.score.merged(Score::from_outcomes(&[outcome]));
        self.is_running = false;
    }
}
