//! Trains many learners at once, so that the plant's lanes and all threads have work.

use std::sync::Mutex;

use rayon::prelude::*;
use treeforge_policy::{Error, Result};
use treeforge_rollout::{Agent, Outcome, run_agent, run_vectorized};

use super::learner::Learner;
use super::settings::Parameters;
use crate::{SEARCH_SEEDS, Task};

/// Runs each learner until it is trained, or finishes an episode past `step_limit` steps. Returns
/// the number of steps. Learners are independent of each other.
pub(super) fn train(
    learners: Vec<&mut Learner>,
    step_limit: u64,
    parameters: &Parameters,
    task: &Task<'_>,
) -> Result<u64> {
    let thread_count = rayon::current_num_threads().min(learners.len());
    let free_capacity = learners.len().div_ceil(thread_count.max(1));
    let pending = Mutex::new(learners.into_iter());
    let conditions = task.conditions.fast();
    let step_count = (0..thread_count).into_par_iter().map(|_| {
        let mut trainer = Trainer {
            pending: &pending,
            between_episodes: Vec::new(),
            free_capacity,
            step_limit,
            parameters,
            step_count: 0,
            non_finite_return: None,
        };
        run_agent(task.simulator, &mut trainer, &conditions)?;
        match trainer.non_finite_return {
            None => Ok(trainer.step_count),
            Some(episode_return) => Err(Error::Plant(format!(
                "{} gave the return {episode_return}; rewards must be finite",
                task.simulator.description().name
            ))),
        }
    });
    step_count.sum()
}

struct Trainer<'a, 'l> {
    pending: &'a Mutex<std::vec::IntoIter<&'l mut Learner>>,
    between_episodes: Vec<ActiveLearner<'l>>,
    /// How many more learners it may hold at once, so that a small batch is spread over all threads.
    free_capacity: usize,
    step_limit: u64,
    parameters: &'a Parameters,
    step_count: u64,
    non_finite_return: Option<f64>,
}

struct ActiveLearner<'l> {
    learner: &'l mut Learner,
    /// The leaf that the current inputs reach.
    leaf: usize,
    step_count: u64,
}

impl<'l> Agent for Trainer<'_, 'l> {
    type EpisodeState = ActiveLearner<'l>;

    fn start_episode(&mut self) -> Option<(u64, ActiveLearner<'l>)> {
        if self.non_finite_return.is_some() {
            return None;
        }
        let active = self.between_episodes.pop().or_else(|| {
            let free_capacity = self.free_capacity.checked_sub(1)?;
            let learner = self.pending.lock().ok()?.next()?;
            self.free_capacity = free_capacity;
            Some(ActiveLearner {
                learner,
                leaf: 0,
                step_count: 0,
            })
        })?;
        let seed = SEARCH_SEEDS.start + active.learner.episode_count() as u64;
        Some((seed, active))
    }

    fn act(
        &mut self,
        active: &mut ActiveLearner<'l>,
        inputs: &[f32],
        reward: f64,
        action: &mut [f32],
    ) {
        self.act_batch(std::slice::from_mut(active), inputs, &[reward], action);
    }

    /// Routing and learning are each a long dependency chain. In separate loops, the CPU overlaps
    /// the chains of several learners. Counts that are known at compile time unroll the inner loops.
    fn act_batch(
        &mut self,
        batch: &mut [ActiveLearner<'l>],
        inputs: &[f32],
        rewards: &[f64],
        actions: &mut [f32],
    ) {
        let parameters = self.parameters;
        run_vectorized(
            #[inline(always)]
            || match parameters.input_count {
                2 => find_leaves(batch, inputs, 2),
                4 => find_leaves(batch, inputs, 4),
                count => find_leaves(batch, inputs, count),
            },
        );
        match parameters.action_count {
            2 => choose_actions(batch, rewards, actions, 2, parameters),
            3 => choose_actions(batch, rewards, actions, 3, parameters),
            4 => choose_actions(batch, rewards, actions, 4, parameters),
            count => choose_actions(batch, rewards, actions, count, parameters),
        }
    }

    fn finish_episode(
        &mut self,
        mut active: ActiveLearner<'l>,
        inputs: &[f32],
        reward: f64,
        outcome: Outcome,
    ) {
        if !outcome.episode_return.is_finite() {
            self.non_finite_return = Some(outcome.episode_return);
        }
        active
            .learner
            .end_episode(inputs, reward, &outcome, self.parameters);
        active.step_count += u64::from(outcome.step_count);
        self.step_count += u64::from(outcome.step_count);
        if active.learner.is_trained() || active.step_count >= self.step_limit {
            self.free_capacity += 1;
        } else {
            self.between_episodes.push(active);
        }
    }
}

#[inline(always)]
fn find_leaves(batch: &mut [ActiveLearner<'_>], inputs: &[f32], input_count: usize) {
    for (active, row) in batch.iter_mut().zip(inputs.chunks_exact(input_count)) {
        active.leaf = active.learner.find_leaf(row);
    }
}

#[inline(always)]
fn choose_actions(
    batch: &mut [ActiveLearner<'_>],
    rewards: &[f64],
    actions: &mut [f32],
    action_count: usize,
    parameters: &Parameters,
) {
    for ((active, &reward), action) in batch.iter_mut().zip(rewards).zip(actions) {
        let learner = &mut *active.learner;
        *action =
            learner.update_and_choose(active.leaf, action_count, reward, parameters) as u32 as f32;
    }
}
