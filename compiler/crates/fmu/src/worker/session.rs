//! Episodes of the plant's equations, coupled to an instance of the FMU.

use std::time::{Duration, Instant};

use treeforge_envs::Step;
use treeforge_equations::{CoupledEpisode, widen_decimal};

use super::ffi;
use super::instance::{Failure, Instance};
use super::status::{Call, Field, Progress};
use super::transfer::Transfer;
use crate::binding::Assignment;
use crate::protocol::{Isolation, ProbeResult, Script, Setup, WorkerOptions};

/// A process is replaced after this many episodes, or when its memory has grown by this much.
const MAX_EPISODES: u64 = 100_000;
const MAX_LEAKED_BYTES: u64 = 256 << 20;
const PROBE_TIME_LIMIT: Duration = Duration::from_millis(50);

pub(crate) struct Session<'a> {
    pub setup: &'a Setup,
    pub instance: Instance<'a>,
    isolation: Isolation,
    episode: CoupledEpisode<'a>,
    parameters: Transfer,
    inputs: Transfer,
    /// The readings of the coupling, and then the selected ones of the other signals.
    readings: Transfer,
    signal_indices: Vec<usize>,
    /// The selected signals after the last step.
    pub signals: Vec<f32>,
    /// The peak memory after the first episode.
    baseline_bytes: Option<u64>,
}

impl<'a> Session<'a> {
    pub fn new(setup: &'a Setup, options: WorkerOptions, progress: Progress) -> Self {
        let build_transfer = |assignments: &[Assignment]| {
            let elements = assignments
                .iter()
                .map(|assignment| (assignment.element, &assignment.start[..]));
            Transfer::new(setup.version, elements)
        };
        Self {
            setup,
            instance: Instance::new(setup, options.isolation, options.is_verbose, progress),
            isolation: options.isolation,
            episode: CoupledEpisode::new(&setup.equations, &setup.coupling),
            parameters: build_transfer(&setup.binding.parameters),
            inputs: build_transfer(&setup.binding.inputs),
            readings: build_readings(setup, &[]),
            signal_indices: Vec::new(),
            signals: Vec::new(),
            baseline_bytes: None,
        }
    }

    /// Starts the episode for `seed` and `row`, of which the signals at `signal_indices` are read.
    pub fn start(
        &mut self,
        seed: u64,
        row: &[f32],
        signal_indices: &[usize],
    ) -> Result<(), Failure> {
        if self.signal_indices != signal_indices {
            self.signal_indices = signal_indices.to_vec();
            self.readings = build_readings(self.setup, signal_indices);
            self.signals.clear();
        }
        self.instance.progress.set(Field::Seed, seed);
        self.instance.progress.set(Field::StepCount, 0);
        self.episode.begin_episode(seed, row);
        let binding = &self.setup.binding;
        for (transfer, assignments) in [
            (&mut self.parameters, &binding.parameters),
            (&mut self.inputs, &binding.inputs),
        ] {
            for (
                index,
                Assignment {
                    element,
                    start,
                    initial,
                    ..
                },
            ) in assignments.iter().enumerate()
            {
                let value = match initial {
                    Some(value) => widen_decimal(self.episode.episode().value(*value)),
                    None => *start.get(element.index).or(start.first()).unwrap_or(&0.0),
                };
                transfer.store_value(index, value);
            }
        }
        (self.instance).restart(&mut self.parameters, &mut self.inputs)?;
        self.instance.exchange(&mut self.readings, Call::Get)?;
        (self.episode).finish_start(self.readings.list_values().map(|value| value as f32));
        Ok(())
    }

    #[inline]
    pub fn step(&mut self, action: &[f32]) -> Result<Step, Failure> {
        let (step, has_model_ended) = self.advance(action)?;
        if !self.signal_indices.is_empty() {
            self.read_signals();
        }
        Ok(Step {
            ended: step.ended || has_model_ended,
            ..step
        })
    }

    /// The step of the equations, and whether the FMU has ended the simulation.
    #[inline]
    fn advance(&mut self, action: &[f32]) -> Result<(Step, bool), Failure> {
        self.episode.begin_step(action);
        for (index, assignment) in self.setup.binding.inputs.iter().enumerate() {
            if let Some(value) = assignment.value {
                (self.inputs).store_value(index, self.episode.episode().value(value).into());
            }
        }
        self.instance.exchange(&mut self.inputs, Call::Set)?;
        let has_model_ended = self.instance.advance()?;
        self.instance.exchange(&mut self.readings, Call::Get)?;
        self.instance.progress.increment(Field::StepCount);
        let readings = self.readings.list_values().map(|value| value as f32);
        let result = self.episode.finish_step(readings);
        let step = Step {
            reward: result.reward.into(),
            ended: result.terminated,
        };
        Ok((step, has_model_ended))
    }

    fn read_signals(&mut self) {
        let Setup {
            equations, binding, ..
        } = self.setup;
        let mut others = self.readings.list_values().skip(binding.readings.len());
        self.signals.clear();
        for &index in &self.signal_indices {
            self.signals.push(match equations.signals.get(index) {
                Some(signal) => self.episode.episode().value(signal.value),
                None => others.next().expect("each selected signal is read") as f32,
            });
        }
    }

    #[inline]
    pub fn inputs(&self) -> &[f32] {
        &self.episode.episode().inputs
    }

    /// The `inputs` at the start and after each of the `commands`, with `row` as the pool's row.
    pub fn simulate(
        &mut self,
        row: &[f32],
        commands: &[f32],
        inputs: &[usize],
    ) -> Result<Vec<f32>, Failure> {
        self.start(0, row, &[])?;
        let mut values: Vec<f32> = inputs.iter().map(|&input| self.inputs()[input]).collect();
        let mut has_model_ended = false;
        for command in commands.chunks_exact(self.setup.interface.controls.width()) {
            if has_model_ended {
                return Err(Failure {
                    cause: "ended the simulation before the end of the log".to_owned(),
                    is_rejection: true,
                });
            }
            has_model_ended = self.advance(command)?.1;
            values.extend(inputs.iter().map(|&input| self.inputs()[input]));
        }
        Ok(values)
    }

    pub fn run_script(&mut self, script: &Script) -> Result<ProbeResult, Failure> {
        let started = Instant::now();
        self.start(script.seed, &script.row, &[])?;
        let start_duration = started.elapsed();
        let mut readings: Vec<f64> = self.readings.list_values().collect();
        let (mut step_count, mut is_over) = (0, false);
        while step_count < script.max_steps && !is_over {
            is_over = self.step(&script.action)?.ended
                || script.has_time_limit && started.elapsed() > start_duration + PROBE_TIME_LIMIT;
            readings.extend(self.readings.list_values());
            step_count += 1;
        }
        let step_duration = (started.elapsed() - start_duration) / step_count.max(1);
        let bytes: Vec<u8> = readings.into_iter().flat_map(f64::to_le_bytes).collect();
        Ok(ProbeResult {
            digest: crc32fast::hash(&bytes),
            step_count,
            start_nanos: start_duration.as_nanos() as f64,
            step_nanos: step_duration.as_nanos() as f64,
        })
    }

    /// Whether this process must start no further episode.
    pub fn is_exhausted(&mut self) -> bool {
        let peak_bytes = ffi::measure_peak_memory_bytes();
        self.isolation == Isolation::Process
            || self.instance.progress.get(Field::EpisodeCount) >= MAX_EPISODES
            || peak_bytes > *self.baseline_bytes.get_or_insert(peak_bytes) + MAX_LEAKED_BYTES
    }
}

fn build_readings(setup: &Setup, signal_indices: &[usize]) -> Transfer {
    let Setup {
        binding, equations, ..
    } = setup;
    let others = (signal_indices.iter())
        .filter_map(|index| index.checked_sub(equations.signals.len()))
        .map(|index| &binding.other_signals[index]);
    let elements = binding.readings.iter().chain(others);
    Transfer::new(setup.version, elements.map(|&element| (element, &[][..])))
}
