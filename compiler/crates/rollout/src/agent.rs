//! The loop that keeps a pool full and steps it.

use treeforge_envs::{Noise, Real, Step};
use treeforge_policy::Result;

use super::constraints::MarginEvaluator;
use super::{Conditions, Outcome, Simulator};

/// Whatever starts episodes and acts in them: a queue of trees, a recorder, a learner.
pub trait Agent {
    /// What the agent keeps for each running episode.
    type EpisodeState;

    /// The seed of an episode to start, or `None` if there is none for now. It is asked again
    /// after an episode finishes.
    fn start_episode(&mut self) -> Option<(u64, Self::EpisodeState)>;

    /// Writes the action for `inputs`. `reward` came with them, and is 0 at an episode's start.
    fn act(
        &mut self,
        episode_state: &mut Self::EpisodeState,
        inputs: &[f32],
        reward: f64,
        action: &mut [f32],
    );

    /// Calls [`act`](Agent::act) for each of the `episode_states`, of which there is at least one.
    /// `inputs` and `actions` have one row for each. An override must write the same actions.
    #[inline]
    fn act_batch(
        &mut self,
        episode_states: &mut [Self::EpisodeState],
        inputs: &[f32],
        rewards: &[f64],
        actions: &mut [f32],
    ) {
        let (input_count, width) = (inputs.len() / rewards.len(), actions.len() / rewards.len());
        for (index, (state, &reward)) in episode_states.iter_mut().zip(rewards).enumerate() {
            let row = &inputs[index * input_count..][..input_count];
            self.act(state, row, reward, &mut actions[index * width..][..width]);
        }
    }

    /// Whether to stop now, and drop the episodes that are running.
    fn is_cancelled(&self) -> bool {
        false
    }

    /// Takes an episode's last inputs, last reward and outcome.
    fn finish_episode(
        &mut self,
        episode_state: Self::EpisodeState,
        inputs: &[f32],
        reward: f64,
        outcome: Outcome,
    );
}

/// Runs the `agent`'s episodes on this thread, until it has no more.
pub fn run_agent<P: Agent>(
    simulator: &dyn Simulator,
    agent: &mut P,
    conditions: &Conditions,
) -> Result<()> {
    let interface = &simulator.description().interface;
    let (input_count, width) = (interface.inputs.len(), interface.controls.width());
    let mut pool = simulator.create_pool(conditions.fidelity)?;
    let margin_evaluator = MarginEvaluator::new(simulator.description(), conditions)?;
    if !conditions.constraints.is_empty() {
        pool.select_readings(margin_evaluator.readings())?;
    }
    let capacity = pool.capacity();
    // These four have one element per slot of the pool.
    let (mut episode_states, mut outcomes) = (Vec::new(), Vec::new());
    let (mut rewards, mut sensor_streams) = (Vec::new(), Vec::new());
    let mut actions = vec![0.0; capacity * width];
    let mut steps = vec![Step::default(); capacity];
    let (mut noisy, mut scratch) = (Vec::new(), Vec::new());
    let mut seeds = Vec::new();
    let mut may_start = true;
    loop {
        while may_start
            && outcomes.len() < capacity
            && let Some((seed, episode_state)) = agent.start_episode()
        {
            seeds.push(seed);
            episode_states.push(episode_state);
            outcomes.push(Outcome::new(conditions));
            rewards.push(0.0);
            sensor_streams.push(sensor_noise(seed));
        }
        if !seeds.is_empty() {
            pool.start(&seeds)?;
            seeds.clear();
        }
        may_start = false;
        if outcomes.is_empty() || agent.is_cancelled() {
            return Ok(());
        }

        let actions = &mut actions[..outcomes.len() * width];
        let steps = &mut steps[..outcomes.len()];
        let observed = observe_with_noise(
            pool.inputs(),
            &conditions.noise,
            &mut sensor_streams,
            &mut noisy,
        );
        agent.act_batch(&mut episode_states, observed, &rewards, actions);
        if agent.is_cancelled() {
            return Ok(());
        }
        pool.step(actions, steps)?;
        if !conditions.constraints.is_empty() {
            margin_evaluator.update_outcomes(&mut outcomes, &*pool, actions, &mut scratch)?;
        }

        for ((outcome, reward), &step) in outcomes.iter_mut().zip(&mut rewards).zip(&*steps) {
            *reward = step.reward;
            outcome.add(step);
            may_start |= outcome.is_finished(conditions);
        }
        // Backwards, so that a removal only moves a slot that has been checked.
        let mut unchecked_count = if may_start { outcomes.len() } else { 0 };
        let is_finished = |outcome: &Outcome| outcome.is_finished(conditions);
        while let Some(index) = outcomes[..unchecked_count].iter().rposition(is_finished) {
            unchecked_count = index;
            let mut outcome = outcomes.swap_remove(index);
            outcome.terminated &= !pool.is_truncated(index);
            let inputs = &pool.inputs()[index * input_count..][..input_count];
            let stream = &mut [sensor_streams.swap_remove(index)];
            let observed = observe_with_noise(inputs, &conditions.noise, stream, &mut noisy);
            let (state, reward) = (
                episode_states.swap_remove(index),
                rewards.swap_remove(index),
            );
            agent.finish_episode(state, observed, reward, outcome);
            pool.remove(index);
        }
    }
}

/// The stream behind the sensor noise of the episode `seed`.
pub(super) fn sensor_noise(seed: u64) -> Noise<f32> {
    Noise::new(!seed)
}

#[inline(always)]
pub(super) fn add_noise<R: Real>(inputs: &mut [R], deviations: &[f32], noise: &mut Noise<R>) {
    for (input, &deviation) in inputs.iter_mut().zip(deviations) {
        *input = *input + noise.normal() * deviation;
    }
}

/// `inputs` with sensor noise. `inputs` has one row for each of the `streams`.
#[inline]
fn observe_with_noise<'a>(
    inputs: &'a [f32],
    deviations: &[f32],
    streams: &mut [Noise<f32>],
    noisy: &'a mut Vec<f32>,
) -> &'a [f32] {
    if deviations.is_empty() {
        return inputs;
    }
    inputs.clone_into(noisy);
    let rows = noisy.chunks_exact_mut(inputs.len() / streams.len());
    for (row, stream) in rows.zip(streams) {
        add_noise(row, deviations, stream);
    }
    noisy
}
