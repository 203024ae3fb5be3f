//! Batches of episodes, and the evaluator that runs them on this machine.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use serde::Serialize;
use treeforge_policy::{Controller, Output, Result, State};

use super::{Agent, Conditions, Fidelity, Job, Outcome, PlantDescription, Simulator, run_agent};

/// Everything, apart from the plant, that the outcomes of some episodes depend on.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Batch<'a> {
    /// The controllers, each with its seeds.
    pub jobs: &'a [Job<'a>],
    /// How every episode runs.
    pub conditions: &'a Conditions,
}

impl<'a> Batch<'a> {
    /// Runs all `jobs` under the same `conditions`.
    pub fn new(jobs: &'a [Job<'a>], conditions: &'a Conditions) -> Self {
        Self { jobs, conditions }
    }
}

/// Runs batches on one plant.
pub trait Evaluator: Sync {
    /// The plant's name, inputs, controls and limits.
    fn description(&self) -> &PlantDescription;

    /// The outcomes of each job, in the order of its seeds.
    ///
    /// An outcome depends only on its controller, its seed and the conditions: not on the other
    /// jobs, earlier batches, the thread count or the CPU. A plant that fails gives an error.
    fn evaluate(&self, batch: Batch<'_>) -> Result<Vec<Vec<Outcome>>>;
}

/// Evaluates on all threads of this process, through the simulator's SIMD lanes or worker
/// processes if it has them.
#[derive(Clone, Copy)]
pub struct LocalEvaluator<'a>(pub &'a dyn Simulator);

impl Evaluator for LocalEvaluator<'_> {
    fn description(&self) -> &PlantDescription {
        self.0.description()
    }

    fn evaluate(&self, batch: Batch<'_>) -> Result<Vec<Vec<Outcome>>> {
        if let Some(outcomes) = self.0.evaluate_remotely(batch) {
            return outcomes;
        }
        let Batch { jobs, conditions } = batch;
        if conditions.fidelity == Fidelity::Exact {
            return self.evaluate_group(jobs, conditions);
        }
        // Lanes take only `f32` trees with the same outputs, and round differently from a pool, so
        // one job must not move the others off them.
        fn get_lane_outputs<'a>(job: &Job<'a>) -> Option<&'a [Output]> {
            job.controller.as_float().map(|(_, outputs)| outputs)
        }
        let mut outcomes = Vec::with_capacity(jobs.len());
        for group in jobs.chunk_by(|a, b| get_lane_outputs(a) == get_lane_outputs(b)) {
            outcomes.extend(self.evaluate_group(group, conditions)?);
        }
        Ok(outcomes)
    }
}

impl LocalEvaluator<'_> {
    fn evaluate_group(
        &self,
        jobs: &[Job<'_>],
        conditions: &Conditions,
    ) -> Result<Vec<Vec<Outcome>>> {
        if conditions.fidelity == Fidelity::Fast
            && let Some(outcomes) = self.0.evaluate_batch(jobs, conditions)
        {
            return Ok(outcomes);
        }
        let queue = Queue::new(jobs);
        let thread_count = rayon::current_num_threads().min(queue.len);
        let finished: Vec<_> = (0..thread_count)
            .into_par_iter()
            .map(|_| {
                let mut agent = QueueAgent {
                    queue: &queue,
                    free_capacity: queue.len.div_ceil(thread_count),
                    finished: Vec::new(),
                };
                run_agent(self.0, &mut agent, conditions).inspect_err(|_| queue.cancel())?;
                Ok(agent.finished)
            })
            .collect::<Result<_>>()?;
        Ok(collect_outcomes(jobs, finished.into_iter().flatten()))
    }
}

/// A job's index, and an episode's index within it.
pub(super) type EpisodeIndex = (usize, usize);

/// Each job's outcomes in the order of its seeds, from `finished` in any order.
pub(super) fn collect_outcomes(
    jobs: &[Job<'_>],
    finished: impl Iterator<Item = (EpisodeIndex, Outcome)>,
) -> Vec<Vec<Outcome>> {
    let mut outcomes = Job::allocate_outcomes(jobs);
    for ((job, episode), outcome) in finished {
        outcomes[job][episode] = outcome;
    }
    outcomes
}

/// The episodes of a batch, which threads take one by one.
struct Queue<'a> {
    jobs: &'a [Job<'a>],
    /// For each job, the number of episodes in the jobs before it.
    offsets: Vec<usize>,
    len: usize,
    taken_count: AtomicUsize,
}

impl<'a> Queue<'a> {
    fn new(jobs: &'a [Job<'a>]) -> Self {
        let mut len = 0;
        let offsets = jobs
            .iter()
            .map(|job| {
                len += job.episode_count();
                len - job.episode_count()
            })
            .collect();
        Self {
            jobs,
            offsets,
            len,
            taken_count: AtomicUsize::new(0),
        }
    }

    fn pop(&self) -> Option<EpisodeIndex> {
        let next = self
            .taken_count
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| {
                (count < self.len).then_some(count + 1)
            })
            .ok()?;
        let job = self.offsets.partition_point(|&offset| offset <= next) - 1;
        Some((job, next - self.offsets[job]))
    }

    fn cancel(&self) {
        self.taken_count.store(self.len, Ordering::Relaxed);
    }
}

struct QueueAgent<'a> {
    queue: &'a Queue<'a>,
    /// How many more episodes it may run at once, so that a small batch reaches every thread.
    free_capacity: usize,
    finished: Vec<(EpisodeIndex, Outcome)>,
}

impl<'a> Agent for QueueAgent<'a> {
    type EpisodeState = (&'a Controller<'a>, State, EpisodeIndex);

    fn start_episode(&mut self) -> Option<(u64, Self::EpisodeState)> {
        let free_capacity = self.free_capacity.checked_sub(1)?;
        let (job, episode) = self.queue.pop()?;
        self.free_capacity = free_capacity;
        let Job { controller, seeds } = &self.queue.jobs[job];
        let episode_state = (controller, controller.reset(), (job, episode));
        Some((seeds.start + episode as u64, episode_state))
    }

    #[inline]
    fn act(
        &mut self,
        (controller, state, _): &mut Self::EpisodeState,
        inputs: &[f32],
        _: f64,
        action: &mut [f32],
    ) {
        controller.write_action(state, inputs, action);
    }

    fn finish_episode(
        &mut self,
        (.., index): Self::EpisodeState,
        _: &[f32],
        _: f64,
        outcome: Outcome,
    ) {
        self.free_capacity += 1;
        self.finished.push((index, outcome));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use treeforge_policy::{Policy, Tree};

    use super::*;
    use crate::Plants;

    #[test]
    fn a_serialized_job_gives_the_same_outcomes_in_a_batch_of_its_own() {
        let plant = Plants::built_in().open("Pendulum-v1").unwrap();
        let evaluator = LocalEvaluator(&*plant);
        let policies = ["[-2, 2]", "[-1, 0] integer"].map(|range| {
            let text = format!("inputs a, b, c outputs u in {range} u = 3*b - c");
            text.parse::<Policy>().unwrap()
        });
        let jobs = [(0, 3..6), (1, 4..9)].map(|(index, seeds)| Job {
            controller: policies[index].controller(),
            seeds,
        });
        let conditions = Conditions {
            fidelity: Fidelity::Fast,
            max_steps: 30,
            noise: vec![0.1; 3],
            constraints: Vec::new(),
        };
        let description = plant.description();
        let conditions = conditions
            .with_constraints(description, &policies[0].interface, &["abs(c) + u <= 2"])
            .unwrap();
        let batch = Batch::new(&jobs, &conditions);
        let expected = evaluator.evaluate(batch).unwrap();

        let request = json!(batch);
        let conditions = from_value(request["conditions"].clone()).unwrap();
        for (index, expected) in expected.iter().enumerate() {
            let job = &request["jobs"][index];
            let tree: Tree = from_value(job["controller"]["tree"].clone()).unwrap();
            let outputs: Vec<Output> = from_value(job["controller"]["outputs"].clone()).unwrap();
            let jobs = [Job {
                controller: Controller::new(&tree, &outputs),
                seeds: from_value(job["seeds"].clone()).unwrap(),
            }];
            let response = json!(evaluator.evaluate(Batch::new(&jobs, &conditions)).unwrap());
            let actual: Vec<Outcome> = from_value(response[0].clone()).unwrap();
            assert_eq!(&actual, expected);
        }
    }
}
