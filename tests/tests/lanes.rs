//! Any mix of trees on fused lanes, against the interpreter on one episode at a time.

use treeforge::envs::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};
use treeforge::policy::{
    Addend, Comparison, Condition, Controller, Leaf, Let, LetForm, Range, Sum, Term, Tree,
};
use treeforge::rollout::{
    Batch, Conditions, Evaluator, Job, LocalEvaluator, OnLanes, Simulator, Stepwise,
};

/// A random walk whose episode lengths vary widely. Its last input is infinite half of the time.
struct RandomWalk<const HAS_OUTPUTS: bool>;

impl<const HAS_OUTPUTS: bool> Dynamics for RandomWalk<HAS_OUTPUTS> {
    const SPEC: Spec = Spec {
        name: "RandomWalk",
        inputs: &[
            Signal::unbounded("position"),
            Signal::unbounded("noise"),
            Signal::unbounded("maybe_infinite"),
        ],
        controls: if HAS_OUTPUTS {
            Controls::Outputs(&[Signal::within("push", 2.0), Signal::within("pull", 1.0)])
        } else {
            Controls::Actions(&["left", "stay", "right"])
        },
        max_steps: 50,
        step_nanos: 1.0,
    };

    /// The inputs, and the probability of termination at each step.
    type State<R: Real> = [R; 4];

    fn start(&self, draws: &mut Draws) -> [f32; 4] {
        [0.0, 0.0, 0.0, draws.uniform(0.0, 1.0).powi(8) as f32]
    }

    fn sense<R: Real>(&self, state: &[R; 4], inputs: &mut [R]) {
        inputs.copy_from_slice(&state[..3]);
    }

    fn advance<R: Real>(
        &self,
        state: &mut [R; 4],
        action: &[R],
        noise: &mut Noise<R>,
    ) -> Transition<R> {
        let force = action[0] * 2.0 - action[action.len() - 1] - 1.0;
        state[0] = state[0] * 0.5 + force;
        state[1] = noise.normal();
        state[2] = R::select(state[1].less(0.0), f32::INFINITY, state[0]);
        Transition {
            // Sums of integers are the same in `f32` and `f64`.
            reward: (state[0] * 100.0).round(),
            ended: noise.uniform().less(state[3]),
        }
    }
}

fn generate_index(count: usize, draws: &mut Draws) -> usize {
    draws.bits() as usize % count
}

fn generate_number(draws: &mut Draws) -> f32 {
    [0.0, 1.0, draws.uniform(-2.0, 2.0) as f32][generate_index(3, draws)]
}

/// Generates terms in any order, and with repeated inputs.
fn generate_terms(input_count: usize, draws: &mut Draws) -> Vec<Term> {
    let count = 1 + generate_index(3, draws);
    let term = |_| Term {
        weight: generate_number(draws),
        input: generate_index(input_count, draws),
    };
    (0..count).map(term).collect()
}

fn generate_sum(input_count: usize, draws: &mut Draws) -> Sum {
    let mut addends: Vec<_> = generate_terms(input_count, draws)
        .into_iter()
        .map(Addend::Term)
        .collect();
    if let Some(addend) = addends.get_mut(generate_index(3, draws)) {
        *addend = Addend::Constant(generate_number(draws));
    }
    Sum(addends)
}

fn generate_let(has_outputs: bool, input_count: usize, draws: &mut Draws) -> Let {
    let sum = generate_sum(input_count, draws);
    let range = Range::around(generate_number(draws), 1.5);
    let is_clamped = generate_index(2, draws) == 0;
    let form = match generate_index(6, draws) {
        0 => LetForm::Plain {
            sum,
            range: is_clamped.then_some(range),
        },
        1 => LetForm::Accumulate {
            sum,
            max_increment: is_clamped.then_some(0.3),
            range,
        },
        2 => LetForm::Lowpass {
            sum,
            alpha: draws.uniform(0.01, 1.0) as f32,
        },
        3 => LetForm::Diff { sum },
        4 if !has_outputs => LetForm::DwellSteps { max_steps: 3.0 },
        _ => LetForm::Previous {
            control: generate_index(2, draws),
        },
    };
    let name = String::new();
    Let { name, form }
}

fn generate_tree(has_outputs: bool, input_count: usize, depth: usize, draws: &mut Draws) -> Tree {
    if depth > 0 && generate_index(4, draws) > 0 {
        let condition = Condition {
            terms: generate_terms(input_count, draws),
            comparison: Comparison::ALL[generate_index(4, draws)],
            threshold: generate_number(draws),
        };
        let [then_branch, else_branch] =
            [(); 2].map(|()| generate_tree(has_outputs, input_count, depth - 1, draws));
        Tree::split(condition, then_branch, else_branch)
    } else if has_outputs {
        Tree::Leaf(Leaf::Outputs(vec![
            generate_sum(input_count, draws),
            generate_sum(input_count, draws),
        ]))
    } else {
        Tree::action(generate_index(3, draws))
    }
}

fn assert_lanes_agree(plant: &dyn Simulator, max_let_count: usize) {
    // The controller's own outputs, which differ from the plant's.
    let mut outputs = plant.description().interface.controls.outputs().to_vec();
    if let Some(first) = outputs.first_mut() {
        first.range = Range {
            low: -3.0,
            high: 1.0,
        };
        first.is_integer = true;
        first.slew = (max_let_count > 0).then_some(2.0);
    }
    let has_outputs = !outputs.is_empty();
    let draws = &mut Draws::new(1);
    // Lanes flush their sums every 1,024 steps, and a thread takes about 1,024 episodes.
    for (max_steps, trees, max_seed_count) in [
        (1, 9, 9),
        (7, 4, 2500),
        (50, 300, 8),
        (1024, 9, 30),
        (2100, 20, 20),
    ] {
        let generate_law = |_| {
            let input_count = 3 + generate_index(max_let_count + 1, draws);
            let lets = (3..input_count).map(|count| generate_let(has_outputs, count, draws));
            (
                Vec::from_iter(lets),
                generate_tree(has_outputs, input_count, 3, draws),
            )
        };
        let laws: Vec<_> = (0..trees).map(generate_law).collect();
        let job = |index: usize| Job {
            controller: Controller::new(&laws[index].1, &outputs).with_lets(&laws[index].0, 3),
            seeds: 5..5 + generate_index(max_seed_count, draws) as u64,
        };
        let jobs: Vec<_> = (0..trees).map(job).collect();
        let exact = Conditions {
            noise: vec![0.1, 0.0, 0.0],
            ..Conditions::exact(plant).with_max_steps(Some(max_steps))
        };
        let on_lanes = plant.evaluate_batch(&jobs, &exact.fast()).unwrap();
        assert!(
            on_lanes
                == LocalEvaluator(plant)
                    .evaluate(Batch::new(&jobs, &exact))
                    .unwrap(),
            "{max_steps} steps"
        );
    }
}

#[test]
fn trees_with_actions_give_the_interpreters_outcomes() {
    assert_lanes_agree(&OnLanes::new(RandomWalk::<false>), 0);
}

#[test]
fn trees_with_outputs_give_the_interpreters_outcomes() {
    assert_lanes_agree(&OnLanes::new(RandomWalk::<true>), 0);
}

#[test]
fn let_lines_and_slew_limits_give_the_interpreters_outcomes() {
    assert_lanes_agree(&OnLanes::new(RandomWalk::<false>), 4);
    assert_lanes_agree(&OnLanes::new(RandomWalk::<true>), 4);
}

#[test]
fn step_many_gives_the_scalar_outcomes() {
    // Without a fused kernel, a fast evaluation runs on `step_many`. As episodes terminate, its
    // batches have full blocks, full vectors and partial vectors.
    let plant = Stepwise::new(RandomWalk::<true>);
    let tree = generate_tree(true, 3, 3, &mut Draws::new(2));
    let outputs = plant.description().interface.controls.outputs();
    let jobs = [Job {
        controller: Controller::new(&tree, outputs),
        seeds: 0..2000,
    }];
    let exact = Conditions::exact(&plant);
    let [actual, expected] = [exact.fast(), exact].map(|conditions| {
        LocalEvaluator(&plant)
            .evaluate(Batch::new(&jobs, &conditions))
            .unwrap()
    });
    assert!(actual == expected);
}
