//! Controllers and their plant fused on lanes, one episode per lane.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;
use treeforge_envs::{Noise, Real};

use super::agent::add_noise;
use super::constraints::{LaneMonitor, MarginEvaluator};
use super::lane_plant::{LanePlant, LaneStepper, Starts, load_rows, store_rows};
use super::lanes::{LaneWork, MAX_LANES};
use super::program::{Action, Program};
use super::scheduler::{Interval, JobSlice, LaneScheduler, LaneState, TERMINATIONS_PER_REFILL};
use super::{Conditions, Job, Outcome};

/// The approximate number of short episodes that one thread takes at a time.
pub(super) const CHUNK_SIZE: usize = 16 * MAX_LANES;

/// A chunk holds at least this much work, so that handing it to another thread pays.
const MIN_CHUNK_NANOS: f64 = 1e6;

/// Fewer than [`CHUNK_SIZE`] if the episodes are costly, and too few to reach every thread otherwise.
fn compute_chunk_size(jobs: &[Job<'_>], episode_nanos: f64) -> usize {
    let episode_count: usize = jobs.iter().map(Job::episode_count).sum();
    let size = episode_count.div_ceil(rayon::current_num_threads());
    let size = size.max((MIN_CHUNK_NANOS / episode_nanos) as usize);
    size.clamp(1, CHUNK_SIZE).next_multiple_of(MAX_LANES / 2)
}

/// `None` unless all `jobs` run on `f32` and declare the same outputs.
pub(super) fn evaluate_jobs<P: LanePlant>(
    plant: &P,
    step_nanos: f64,
    jobs: &[Job<'_>],
    conditions: &Conditions,
    margin_evaluator: &MarginEvaluator<'_>,
) -> Option<Vec<Vec<Outcome>>> {
    let (_, outputs) = jobs.first()?.controller.as_float()?;
    // Seeding costs as much as a short episode, and jobs share their seeds.
    let mut starts: HashMap<&Range<u64>, Starts> = HashMap::new();
    for job in jobs {
        let compute = || plant.compute_starts(job.seeds.start, job.episode_count());
        starts.entry(&job.seeds).or_insert_with(compute);
    }

    let chunk_size = compute_chunk_size(jobs, step_nanos * f64::from(conditions.max_steps));
    let mut outcomes = Job::allocate_outcomes(jobs);
    let (mut slices, mut episode_count) = (Vec::with_capacity(jobs.len()), 0);
    for (job, outcomes) in jobs.iter().zip(&mut outcomes) {
        let (_, job_outputs) = job.controller.as_float()?;
        if !std::ptr::eq(job_outputs, outputs) && job_outputs != outputs {
            return None;
        }
        let Starts { states, noise } = &starts[&job.seeds];
        let state_len = states.len() / noise.len().max(1);
        for (index, outcomes) in outcomes.chunks_mut(chunk_size).enumerate() {
            let (first, count) = (index * chunk_size, outcomes.len());
            slices.push(JobSlice {
                chunk: episode_count / chunk_size,
                controller: job.controller,
                first_seed: job.seeds.start + first as u64,
                states: &states[first * state_len..][..count * state_len],
                noise: &noise[first..][..count],
                outcomes,
            });
            episode_count += count;
        }
    }
    let chunks: Vec<_> = slices.chunk_by_mut(|a, b| a.chunk == b.chunk).collect();
    chunks.into_par_iter().for_each(|slices| {
        let controllers: Vec<_> = slices.iter().map(|slice| slice.controller).collect();
        P::run_on_lanes(Chunk {
            plant,
            program: &Program::new(&controllers, plant.input_count()),
            conditions,
            margin_evaluator,
            slices,
        });
    });
    Some(outcomes)
}

struct Chunk<'a, 'b, P> {
    plant: &'a P,
    program: &'a Program<'a>,
    conditions: &'a Conditions,
    margin_evaluator: &'a MarginEvaluator<'a>,
    slices: &'a mut [JobSlice<'b>],
}

impl<P: LanePlant> LaneWork for Chunk<'_, '_, P> {
    type Output = ();

    fn run<R: Real>(self) {
        let mut scheduler =
            LaneScheduler::new(self.slices, self.program, self.conditions, R::LANES);
        let stepper = self.plant.create_stepper::<R>(&mut scheduler.lanes.state);
        let mut kernel = Kernel::<P, R> {
            plant: self.plant,
            stepper,
            program: self.program,
            deviations: &self.conditions.noise,
            monitor: LaneMonitor::new(self.margin_evaluator),
            signals: vec![R::from(1.0); self.program.signal_count],
            controller_state: vec![R::from(0.0); self.program.state_len],
        };
        R::vectorized(
            #[inline(always)]
            || {
                while let Some(interval) = scheduler.prepare_interval() {
                    let (step_count, record_count) = kernel.run(&mut scheduler.lanes, interval);
                    scheduler.refill_lanes(step_count, record_count);
                }
            },
        );
    }
}

struct Kernel<'a, P: LanePlant, R: Real> {
    plant: &'a P,
    stepper: P::Stepper<R>,
    program: &'a Program<'a>,
    /// The standard deviations of the sensor noise.
    deviations: &'a [f32],
    monitor: Option<LaneMonitor<'a, R>>,
    signals: Vec<R>,
    controller_state: Vec<R>,
}

impl<P: LanePlant, R: Real> Kernel<'_, P, R> {
    /// Returns the number of steps, and the number of records in `lanes.terminations`.
    #[inline(always)]
    fn run(&mut self, lanes: &mut LaneState, interval: Interval) -> (u32, usize) {
        let (stepper, program, deviations) = (&mut self.stepper, self.program, self.deviations);
        let (input_count, has_actions) = (self.plant.input_count(), self.plant.has_actions());
        let (signals, controller_state) = (&mut self.signals[..], &mut self.controller_state[..]);
        load_rows(controller_state, &lanes.controller_state);
        let shared_constants = interval.shared_slice.map(|slice| program.constants(slice));
        let lane_constants = &lanes.constants[..];
        stepper.set_lane_count((u64::BITS - interval.occupied_lanes.leading_zeros()) as usize);
        let (mut state, mut action_storage) = stepper.load_state(&mut lanes.state);
        stepper.sense(&state, &mut signals[1..=input_count]);

        let mut live_lanes = interval.occupied_lanes;
        let refill_live_count = live_lanes
            .count_ones()
            .saturating_sub(TERMINATIONS_PER_REFILL as u32);
        let (mut step_count, mut record_count, mut latest_record) = (0, 0, 0);
        let records = &mut lanes.terminations;
        R::load(&lanes.reward_sums.0).store(&mut records[0].reward_sums.0);
        loop {
            if !deviations.is_empty() {
                let mut noise = Noise::<R>::gather(|lane| lanes.sensor_noise[lane]);
                add_noise(&mut signals[1..=input_count], deviations, &mut noise);
                noise.scatter(|lane, stream| lanes.sensor_noise[lane] = stream);
            }
            let action = P::Stepper::<R>::get_controls(&mut action_storage);
            let destination = if has_actions {
                Action::Index(&mut action[0])
            } else {
                Action::Outputs(action)
            };
            match shared_constants {
                Some(constants) => {
                    program.decide(signals, controller_state, constants, destination)
                }
                None => program.decide(signals, controller_state, lane_constants, destination),
            }

            let transition = stepper.advance(&mut state, action, &mut lanes.noise);
            stepper.sense(&state, &mut signals[1..=input_count]);
            step_count += 1;

            // Every step writes a record, which the next one overwrites unless an episode has
            // terminated. That needs neither a branch nor a mask on the rewards.
            let reward_sums = R::load(&records[latest_record].reward_sums.0) + transition.reward;
            let terminated_lanes = transition.ended_lanes & live_lanes;
            let record = &mut records[record_count];
            reward_sums.store(&mut record.reward_sums.0);
            (record.step_count, record.terminated_lanes) = (step_count, terminated_lanes);
            record.truncated_lanes = transition.truncated_lanes;
            latest_record = record_count;
            record_count += usize::from(terminated_lanes != 0);
            live_lanes &= !terminated_lanes;
            if let Some(monitor) = &mut self.monitor {
                monitor.action[..action.len()].copy_from_slice(action);
                if !monitor.signals.is_empty() {
                    stepper.sense_signals(&state, &mut monitor.signals);
                }
                monitor.update_margins(
                    &mut lanes.margins,
                    &signals[1..=input_count],
                    terminated_lanes,
                );
            }
            if live_lanes.count_ones() <= refill_live_count || step_count == interval.max_step_count
            {
                reward_sums.store(&mut lanes.reward_sums.0);
                stepper.store_state(state, action_storage, &mut lanes.state);
                store_rows(controller_state, &mut lanes.controller_state);
                return (step_count, record_count);
            }
        }
    }
}
