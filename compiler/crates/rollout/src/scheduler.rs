//! Assigns episodes to lanes.
//!
//! Lanes whose episodes are over take the next ones, of any tree, so they stay full even where each
//! tree runs only a few. An episode's outcome does not depend on its lane or on its neighbours.

use treeforge_envs::Noise;
use treeforge_policy::Controller;

use super::agent::sensor_noise;
use super::constraints::LaneMargins;
use super::lanes::{MAX_LANES, Row};
use super::program::Program;
use super::{Conditions, Outcome};

/// Lanes add rewards in `f32`. Moving the sum to `f64` this often keeps long episodes exact.
const STEPS_PER_SUM: u32 = 1024;

/// An interval ends once this many episodes have terminated. A lower count leaves fewer lanes idle,
/// but each refill costs a mispredicted branch and stalled loads.
pub(super) const TERMINATIONS_PER_REFILL: usize = 4;

/// Consecutive episodes of one job: at least one.
pub(super) struct JobSlice<'a> {
    /// Slices of one chunk share a thread and a program.
    pub chunk: usize,
    pub controller: Controller<'a>,
    pub first_seed: u64,
    /// The plant's initial state: one row an episode.
    pub states: &'a [f32],
    /// The plant's random stream in each episode.
    pub noise: &'a [Noise<f32>],
    pub outcomes: &'a mut [Outcome],
}

/// The state of all lanes, as scalars.
pub(super) struct LaneState {
    /// The plant's. An episode's initial state fills the first rows.
    pub state: Vec<Row>,
    pub controller_state: Vec<Row>,
    pub constants: Vec<Row>,
    pub noise: [Noise<f32>; MAX_LANES],
    pub sensor_noise: [Noise<f32>; MAX_LANES],
    /// The rewards that have not yet been added to the outcomes.
    pub reward_sums: Row,
    pub margins: LaneMargins,
    /// The steps of the last interval in which episodes terminated, from index 0.
    pub terminations: [StepRecord; TERMINATIONS_PER_REFILL],
}

/// The lanes after one step. A lane keeps stepping after its episode terminates, so its result must
/// be read from here.
#[derive(Clone, Copy)]
pub(super) struct StepRecord {
    pub reward_sums: Row,
    /// The steps since the start of the interval.
    pub step_count: u32,
    /// The bitmask of the lanes whose episodes terminated in this step.
    pub terminated_lanes: u64,
    /// The bitmask of the lanes in which that end, if there is one, is a truncation.
    pub truncated_lanes: u64,
}

/// How the lanes run until the next refill.
pub(super) struct Interval {
    /// At least 1.
    pub max_step_count: u32,
    /// The bitmask of the lanes that have an unfinished episode.
    pub occupied_lanes: u64,
    /// The slice that all episodes belong to, if any. [`LaneState::constants`] is then stale.
    pub shared_slice: Option<usize>,
}

/// A slice's index, and an episode's index within it.
type EpisodeIndex = (usize, usize);

pub(super) struct LaneScheduler<'a, 'b> {
    pub lanes: LaneState,
    slices: &'a mut [JobSlice<'b>],
    program: &'a Program<'a>,
    conditions: &'a Conditions,
    /// The number of values in an episode's initial state.
    state_len: usize,
    /// The number of steps that the lanes have run.
    clock: u64,
    /// For each lane, the `clock` at which its reward sum was reset.
    sum_start_times: [u64; MAX_LANES],
    /// For each lane, the `clock` at which its reward sum must be recorded.
    deadlines: [u64; MAX_LANES],
    /// A lower bound on the deadlines of the occupied lanes, greater than `clock`.
    next_deadline: u64,
    /// One per lane. An idle lane keeps its last one.
    episodes: [EpisodeIndex; MAX_LANES],
    /// The bitmask of the lanes that have an unfinished episode.
    occupied_lanes: u64,
    /// The bitmask of the lanes in which [`LaneState::constants`] may belong to another slice.
    stale_lanes: u64,
    /// For each slice, the number of lanes that it occupies.
    occupied_counts: Vec<u32>,
    /// The first episode that has not started.
    next_episode: EpisodeIndex,
}

impl<'a, 'b> LaneScheduler<'a, 'b> {
    /// Starts the first episodes. `program` holds the controllers of the `slices`, in their order.
    pub fn new(
        slices: &'a mut [JobSlice<'b>],
        program: &'a Program<'a>,
        conditions: &'a Conditions,
        lane_count: usize,
    ) -> Self {
        // Unused lanes step too, so they need a valid state and a valid tree.
        let first = &slices[0];
        let state_len = first.states.len() / first.noise.len();
        let broadcast = |values: &[f32]| {
            values
                .iter()
                .map(|&value| Row([value; MAX_LANES]))
                .collect()
        };
        let reward_sums = Row([0.0; MAX_LANES]);
        let empty_record = StepRecord {
            reward_sums,
            step_count: 0,
            terminated_lanes: 0,
            truncated_lanes: 0,
        };
        let mut scheduler = Self {
            lanes: LaneState {
                state: broadcast(&first.states[..state_len]),
                controller_state: broadcast(program.initial_state(0)),
                constants: broadcast(program.constants(0)),
                noise: [first.noise[0]; MAX_LANES],
                sensor_noise: [first.noise[0]; MAX_LANES],
                reward_sums,
                margins: LaneMargins::new(conditions.constraints.len()),
                terminations: [empty_record; TERMINATIONS_PER_REFILL],
            },
            occupied_counts: vec![0; slices.len()],
            slices,
            program,
            conditions,
            state_len,
            clock: 0,
            sum_start_times: [0; MAX_LANES],
            deadlines: [0; MAX_LANES],
            next_deadline: u64::MAX,
            episodes: [(0, 0); MAX_LANES],
            occupied_lanes: 0,
            stale_lanes: 0,
            next_episode: (0, 0),
        };
        (0..lane_count).for_each(|lane| scheduler.start_episode(lane));
        scheduler
    }

    /// The next interval, or `None` if all episodes are finished.
    #[inline(always)]
    pub fn prepare_interval(&mut self) -> Option<Interval> {
        let (slice, _) = self.episodes[iterate_bits(self.occupied_lanes).next()?];
        let is_shared = self.occupied_counts[slice] == self.occupied_lanes.count_ones();
        if !is_shared {
            for lane in iterate_bits(std::mem::take(&mut self.stale_lanes)) {
                let constants = self.program.constants(self.episodes[lane].0);
                set_lane(&mut self.lanes.constants, lane, constants);
            }
        }
        Some(Interval {
            max_step_count: (self.next_deadline - self.clock) as u32,
            occupied_lanes: self.occupied_lanes,
            shared_slice: is_shared.then_some(slice),
        })
    }

    /// Records an interval of `step_count` steps, which wrote the first `record_count` of
    /// [`LaneState::terminations`]. Starts new episodes in the lanes that become idle.
    #[inline(always)]
    pub fn refill_lanes(&mut self, step_count: u32, record_count: usize) {
        let start_time = self.clock;
        self.clock += u64::from(step_count);
        for index in 0..record_count {
            let record = &self.lanes.terminations[index];
            let time = start_time + u64::from(record.step_count);
            let truncated_lanes = record.truncated_lanes;
            for lane in iterate_bits(record.terminated_lanes) {
                let reward_sum = self.lanes.terminations[index].reward_sums.0[lane];
                let terminated = truncated_lanes >> lane & 1 == 0;
                self.record_sum(lane, reward_sum, time, Some(terminated));
            }
        }
        if self.clock == self.next_deadline {
            self.record_due_sums();
        }
    }

    fn record_due_sums(&mut self) {
        self.next_deadline = u64::MAX;
        for lane in iterate_bits(self.occupied_lanes) {
            if self.deadlines[lane] == self.clock {
                self.record_sum(lane, self.lanes.reward_sums.0[lane], self.clock, None);
            } else {
                self.next_deadline = self.next_deadline.min(self.deadlines[lane]);
            }
        }
    }

    /// Adds the `reward_sum` that `lane` had at `time` to its outcome. If that finishes the episode,
    /// starts the next one. If the plant has ended it, `end` tells whether by termination.
    #[inline(always)]
    fn record_sum(&mut self, lane: usize, reward_sum: f32, time: u64, end: Option<bool>) {
        let (slice, episode) = self.episodes[lane];
        let outcome = &mut self.slices[slice].outcomes[episode];
        outcome.terminated = end == Some(true);
        outcome.step_count += (time - self.sum_start_times[lane]) as u32;
        outcome.episode_return += f64::from(reward_sum);
        if end.is_some() || outcome.is_finished(self.conditions) {
            (self.lanes.margins).finish_episode(lane, end.is_some(), outcome);
            self.occupied_lanes &= !(1 << lane);
            self.occupied_counts[slice] -= 1;
            self.start_episode(lane);
        } else {
            let step_count = outcome.step_count;
            self.reset_sum(lane, step_count);
        }
    }

    /// Starts a new reward sum in `lane`, whose episode has run for `step_count` steps.
    #[inline(always)]
    fn reset_sum(&mut self, lane: usize, step_count: u32) {
        let duration = (self.conditions.max_steps - step_count).clamp(1, STEPS_PER_SUM);
        self.lanes.reward_sums.0[lane] = 0.0;
        self.sum_start_times[lane] = self.clock;
        self.deadlines[lane] = self.clock + u64::from(duration);
        self.next_deadline = self.next_deadline.min(self.deadlines[lane]);
    }

    /// Starts the next episode in `lane`, if there is one.
    #[inline(always)]
    fn start_episode(&mut self, lane: usize) {
        let (lanes, (index, episode)) = (&mut self.lanes, self.next_episode);
        let Some(slice) = self.slices.get(index) else {
            return;
        };
        let state = &slice.states[episode * self.state_len..][..self.state_len];
        set_lane(&mut lanes.state, lane, state);
        if !lanes.controller_state.is_empty() {
            let state = self.program.initial_state(index);
            set_lane(&mut lanes.controller_state, lane, state);
        }
        lanes.noise[lane] = slice.noise[episode];
        if !self.conditions.noise.is_empty() {
            lanes.sensor_noise[lane] = sensor_noise(slice.first_seed + episode as u64);
        }
        self.stale_lanes |= u64::from(self.episodes[lane].0 != index) << lane;
        self.occupied_lanes |= 1 << lane;
        self.occupied_counts[index] += 1;
        self.episodes[lane] = (index, episode);
        self.next_episode = if episode + 1 < slice.noise.len() {
            (index, episode + 1)
        } else {
            (index + 1, 0)
        };
        self.reset_sum(lane, 0);
    }
}

/// The indices of the set bits of `bitmask`, in ascending order.
#[inline]
pub(super) fn iterate_bits(mut bitmask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bitmask != 0).then(|| bitmask.trailing_zeros() as usize)?;
        bitmask &= bitmask - 1;
        Some(index)
    })
}

#[inline]
fn set_lane(rows: &mut [Row], lane: usize, values: &[f32]) {
    (rows.iter_mut().zip(values)).for_each(|(row, &value)| row.0[lane] = value);
}
