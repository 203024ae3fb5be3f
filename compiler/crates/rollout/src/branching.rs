//! Episodes that trees share for as long as they act alike.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};

use rayon::Scope;
use treeforge_envs::{Noise, Plant};
use treeforge_policy::{Result, State};

use super::agent::{add_noise, sensor_noise};
use super::constraints::MarginEvaluator;
use super::evaluator::{EpisodeIndex, collect_outcomes};
use super::{Conditions, Fidelity, Job, Outcome, PlantDescription, Pool, Simulator, Stepwise};

/// A costly [`Plant`] with discrete actions, whose episodes can be cloned, as a simulator.
///
/// A search runs many similar trees on one seed. Here they share one episode, which is cloned
/// where their actions diverge. The outcomes are those of the plant's exact form: it calls only
/// [`Plant::reset`] and [`Plant::step`] to advance.
pub struct Branching<P>(Stepwise<P>);

impl<P: Plant> Branching<P> {
    /// Wraps `plant`.
    pub fn new(plant: P) -> Self {
        Self(Stepwise::new(plant))
    }
}

impl<P: Plant<Episode: Clone + Send> + Send + Sync> Simulator for Branching<P> {
    fn description(&self) -> &PlantDescription {
        self.0.description()
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        self.0.create_pool(fidelity)
    }

    fn evaluate_batch(
        &self,
        jobs: &[Job<'_>],
        conditions: &Conditions,
    ) -> Option<Vec<Vec<Outcome>>> {
        let mut members: BTreeMap<u64, Vec<Member>> = BTreeMap::new();
        for (index, job) in jobs.iter().enumerate() {
            for (episode, seed) in job.seeds.clone().enumerate() {
                members.entry(seed).or_default().push(Member {
                    index: (index, episode),
                    state: job.controller.reset(),
                    action: Vec::new(),
                });
            }
        }
        let (finished, outcomes) = mpsc::channel();
        let batch = &SharedBatch {
            plant: &self.0.plant,
            description: self.description(),
            jobs,
            conditions,
            margin_evaluator: MarginEvaluator::new(self.description(), conditions).ok()?,
            finished,
        };
        rayon::scope(|scope| {
            for (seed, members) in members {
                scope.spawn(move |scope| {
                    let branch = Branch {
                        episode: batch.plant.reset(seed),
                        sensor_noise: sensor_noise(seed),
                        outcome: Outcome::new(conditions),
                    };
                    batch.run_branch(branch, members, scope);
                });
            }
        });
        Some(collect_outcomes(jobs, outcomes.try_iter()))
    }
}

/// One controller's run within a shared episode.
struct Member {
    index: EpisodeIndex,
    state: State,
    /// Its decision at the branch's current step; empty until it has decided.
    action: Vec<f32>,
}

#[derive(Clone)]
struct Branch<E> {
    episode: E,
    sensor_noise: Noise<f32>,
    outcome: Outcome,
}

struct SharedBatch<'a, P> {
    plant: &'a P,
    description: &'a PlantDescription,
    jobs: &'a [Job<'a>],
    conditions: &'a Conditions,
    margin_evaluator: MarginEvaluator<'a>,
    finished: Sender<(EpisodeIndex, Outcome)>,
}

impl<P: Plant<Episode: Clone + Send> + Sync> SharedBatch<'_, P> {
    /// Runs `branch` to its end with the first of its `members`, and spawns those that diverge in `scope`.
    fn run_branch<'s>(
        &'s self,
        mut branch: Branch<P::Episode>,
        mut members: Vec<Member>,
        scope: &Scope<'s>,
    ) {
        let interface = &self.description.interface;
        let mut inputs = vec![0.0; interface.inputs.len()];
        let mut signals = vec![f32::NAN; self.description.signals.len()];
        let mut scratch = Vec::new();
        while !branch.outcome.is_finished(self.conditions) {
            let mut sensor_noise = branch.sensor_noise;
            self.plant.observe(&branch.episode, &mut inputs);
            add_noise(&mut inputs, &self.conditions.noise, &mut sensor_noise);
            // Those that diverged have decided already, and their state must not advance twice.
            for member in members.iter_mut().filter(|member| member.action.is_empty()) {
                member.action.resize(interface.controls.width(), 0.0);
                let controller = &self.jobs[member.index.0].controller;
                controller.write_action(&mut member.state, &inputs, &mut member.action);
            }
            let action = members[0].action.clone();
            let diverges = |member: &mut Member| {
                std::iter::zip(&member.action, &action).any(|(a, b)| a.to_bits() != b.to_bits())
            };
            let diverging: Vec<Member> = members.extract_if(1.., diverges).collect();
            members.iter_mut().for_each(|member| member.action.clear());
            if !diverging.is_empty() {
                let forked_branch = branch.clone();
                scope.spawn(move |scope| self.run_branch(forked_branch, diverging, scope));
            }
            branch.sensor_noise = sensor_noise;
            branch
                .outcome
                .add(self.plant.step(&mut branch.episode, &action));
            if !branch.outcome.margins.is_empty() {
                self.plant.observe(&branch.episode, &mut inputs);
                signals.fill(f32::NAN);
                self.plant.observe_signals(&branch.episode, &mut signals);
                self.margin_evaluator.update_outcome(
                    &mut branch.outcome,
                    (&inputs, &action),
                    |index| signals[index],
                    &mut scratch,
                );
            }
        }
        for member in members {
            self.finished
                .send((member.index, branch.outcome.clone()))
                .expect("the receiver outlives the scope");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use treeforge_envs::{Controls, Signal, Spec, Step};
    use treeforge_policy::{Controller, Policy, Tree};

    use super::*;
    use crate::{Batch, Evaluator, LocalEvaluator};

    /// A position on a line. It counts the calls of `step`.
    struct LinePlant<'a>(&'a AtomicU64);

    impl Plant for LinePlant<'_> {
        type Episode = f32;

        fn spec(&self) -> Spec {
            Spec {
                name: "Walk",
                inputs: const { &[Signal::unbounded("x")] },
                controls: Controls::Actions(&["back", "stay", "on"]),
                max_steps: 10,
                step_nanos: 1.0,
            }
        }

        fn reset(&self, seed: u64) -> f32 {
            seed as f32
        }

        fn observe(&self, x: &f32, inputs: &mut [f32]) {
            inputs[0] = *x;
        }

        fn step(&self, x: &mut f32, action: &[f32]) -> Step {
            self.0.fetch_add(1, Ordering::Relaxed);
            *x += action[0] - 1.0;
            Step {
                reward: f64::from(*x),
                ended: *x > 11.0,
            }
        }
    }

    fn build_tree(limit: u64, then: &str) -> Tree {
        let text =
            format!("inputs x actions back, stay, on if x < {limit} {{ on }} else {{ {then} }}");
        text.parse::<Policy>().unwrap().tree
    }

    #[test]
    fn outcomes_are_those_of_separate_episodes() {
        let steps = AtomicU64::new(0);
        let trees: Vec<Tree> = (0..15)
            .flat_map(|limit| ["back", "stay"].map(|then| build_tree(limit, then)))
            .collect();
        let jobs: Vec<Job<'_>> = (trees.iter().zip(0..))
            .map(|(tree, index)| Job {
                controller: Controller::new(tree, &[]),
                seeds: index % 3..6,
            })
            .collect();
        let (shared, separate) = (
            Branching::new(LinePlant(&steps)),
            Stepwise::new(LinePlant(&steps)),
        );
        for noise in [vec![], vec![1.5]] {
            let conditions = Conditions {
                noise,
                ..Conditions::exact(&separate).fast()
            };
            assert_eq!(
                LocalEvaluator(&shared)
                    .evaluate(Batch::new(&jobs, &conditions))
                    .unwrap(),
                LocalEvaluator(&separate)
                    .evaluate(Batch::new(&jobs, &conditions))
                    .unwrap()
            );
        }
    }

    #[test]
    fn a_shared_step_is_simulated_once() {
        let steps = AtomicU64::new(0);
        let plant = Branching::new(LinePlant(&steps));
        let trees = [
            build_tree(6, "stay"),
            build_tree(6, "back"),
            build_tree(6, "stay"),
        ];
        let jobs = trees.each_ref().map(|tree| Job {
            controller: Controller::new(tree, &[]),
            seeds: 0..1,
        });
        LocalEvaluator(&plant)
            .evaluate(Batch::new(&jobs, &Conditions::exact(&plant).fast()))
            .unwrap();
        assert_eq!(steps.into_inner(), 6 + 2 * 4);
    }
}
