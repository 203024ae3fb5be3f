//! The default search through the library, on plants that it was not built beside.

use treeforge::envs::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};
use treeforge::policy::{Law, Policy};
use treeforge::rollout::{Conditions, OnLanes, Plants, Simulator, Stepwise, compute_score};
use treeforge::search::{Method, SearchProgress, Task, default};
use treeforge_tests::suite::locomotion::Hopper;
use treeforge_tests::suite::training::{Corner, Drive, Furnace, Spike};

/// Hold a drifting pressure near 100,000 with a valve, given a second input that is pure noise.
/// Venting pays `vent_reward` on top, so a reward that is not finite can lure the search.
struct Tank {
    vent_reward: f32,
}

impl Dynamics for Tank {
    const SPEC: Spec = Spec {
        name: "Tank",
        inputs: &[Signal::unbounded("pressure"), Signal::unbounded("hum")],
        controls: Controls::Actions(&["close", "open", "vent"]),
        max_steps: 50,
        step_nanos: 1.0,
    };

    type State<R: Real> = [R; 2];

    fn start(&self, draws: &mut Draws) -> [f32; 2] {
        [draws.uniform(99_950.0, 100_050.0) as f32, 0.0]
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; 2], inputs: &mut [R]) {
        inputs.copy_from_slice(state);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; 2],
        action: &[R],
        noise: &mut Noise<R>,
    ) -> Transition<R> {
        let flow = R::select(action[0].less(0.5), 5.0, -5.0);
        *state = [state[0] + flow + noise.normal(), noise.normal() * 1e-4];
        let bonus = R::select(action[0].greater(1.5), self.vent_reward, 0.0);
        let error = (state[0] - 100_000.0).abs();
        Transition {
            reward: bonus - error,
            ended: error.greater(250.0),
        }
    }
}

fn run_search(plant: &dyn Simulator, seed: u64, budget: u64) -> Law {
    let task = Task {
        seed,
        budget: Some(budget),
        ..Task::new(plant)
    };
    run_to_end(&task).best.unwrap().law
}

fn run_to_end(task: &Task<'_>) -> SearchProgress {
    let mut search = default::Search::new(task).unwrap();
    while !search.is_finished() {
        search.advance(task).unwrap();
    }
    search.progress()
}

fn compute_mean(plant: &dyn Simulator, law: &Law) -> f64 {
    compute_score(
        plant,
        Task::new(plant).controller(law),
        0..500,
        &Conditions::exact(plant),
    )
    .unwrap()
    .mean
}

fn parse_law(text: &str) -> Law {
    format!("inputs pressure, hum actions close, open, vent {text}")
        .parse::<Policy>()
        .unwrap()
        .to_law()
}

#[test]
fn it_matches_the_known_controller_and_is_not_lured_by_returns_that_are_not_finite() {
    for (seed, vent_reward) in [(0, -1.0), (1, f32::INFINITY), (2, f32::NAN)] {
        let plant = OnLanes::new(Tank { vent_reward });
        let found = run_search(&plant, seed, 5_000_000);
        let known = parse_law("if pressure < 100000 { close } else { open }");
        assert_eq!(found.tree.split_count(), 1, "{found:?}");
        assert!(
            compute_mean(&plant, &found) > 1.02 * compute_mean(&plant, &known),
            "{found:?}"
        );
    }
}

#[test]
fn a_few_hundred_episodes_find_the_simple_rules() {
    for (name, budget, min_return) in [
        ("CartPole-v1", 100_000, 490.0),
        ("MountainCar-v0", 100_000, -125.0),
        ("Acrobot-v1", 200_000, -100.0),
    ] {
        let plant = &*Plants::built_in().open(name).unwrap();
        let reaches =
            |&seed: &u64| compute_mean(plant, &run_search(plant, seed, budget)) >= min_return;
        let count = (0..30).filter(reaches).count();
        assert!(count >= 25, "{name}: {count}");
    }
}

/// Hold the sum of two inputs at zero, among many that do nothing.
struct Haystack;

impl Dynamics for Haystack {
    const SPEC: Spec = Spec {
        name: "Haystack",
        inputs: &[Signal::unbounded("x"); 40],
        controls: Controls::Actions(&["down", "up"]),
        max_steps: 30,
        step_nanos: 1.0,
    };

    type State<R: Real> = [R; 40];

    fn start(&self, draws: &mut Draws) -> [f32; 40] {
        std::array::from_fn(|_| draws.uniform(-1.0, 1.0) as f32)
    }

    fn sense<R: Real>(&self, state: &[R; 40], inputs: &mut [R]) {
        inputs.copy_from_slice(state);
    }

    fn advance<R: Real>(
        &self,
        state: &mut [R; 40],
        action: &[R],
        _: &mut Noise<R>,
    ) -> Transition<R> {
        state[7] = state[7] + action[0] * 0.2 - 0.1;
        Transition {
            reward: -(state[7] + state[31]).abs(),
            ended: false.into(),
        }
    }
}

#[test]
fn it_finds_the_two_inputs_that_matter_among_forty() {
    let plant = Stepwise::new(Haystack);
    let finds_them = |&seed: &u64| {
        let found = run_search(&plant, seed, 2_000_000).tree;
        let terms = found.conditions().flat_map(|condition| &condition.terms);
        terms.map(|term| term.input).eq([7, 31])
    };
    assert!((0..4).filter(finds_them).count() >= 3);
}

#[test]
fn a_survival_bonus_does_not_leave_it_standing_still() {
    // Standing earns 1 a step.
    let plant = Stepwise::new(Hopper);
    let task = Task {
        budget: Some(600_000),
        conditions: Conditions::exact(&plant).with_max_steps(Some(300)),
        ..Task::new(&plant)
    };
    let score = run_to_end(&task).best.unwrap().score;
    assert!(score.mean > 450.0, "{score}");
}

#[test]
fn no_law_exceeds_the_term_limit_and_an_initial_law_competes() {
    let plant = OnLanes::new(Furnace);
    let parse = |sum| {
        let text =
            format!("inputs reading, setpoint, heater outputs power in [0, 1] power = {sum}");
        text.parse::<Policy>().unwrap().to_law()
    };
    let initial_laws = vec![
        parse("1 + 0.33*setpoint - 0.33*reading - heater"),
        parse("0.5 + 0.1*setpoint - 0.1*reading"),
    ];
    for budget in [30_000, 1_000_000] {
        let task = Task {
            budget: Some(budget),
            max_terms: Some(2),
            initial_laws: initial_laws.clone(),
            ..Task::new(&plant)
        };
        let progress = run_to_end(&task);
        for tree in progress.front.iter().map(|candidate| &candidate.law.tree) {
            let sums = tree.leaves().flat_map(|leaf| leaf.sums());
            let mut counts = (sums.map(|sum| sum.terms().count()))
                .chain(tree.conditions().map(|condition| condition.terms.len()));
            assert!(counts.all(|count| count <= 2), "{tree:?}");
        }
        let [admissible, actual] =
            [&initial_laws[1], &progress.best.unwrap().law].map(|law| compute_mean(&plant, law));
        assert!(actual > 1.1 * admissible, "{actual} against {admissible}");
    }
}

#[test]
fn the_budget_is_a_limit_however_short_the_first_episodes_are() {
    let plants: [&dyn Simulator; 2] = [&OnLanes::new(Drive), &OnLanes::new(Corner)];
    for plant in plants {
        for budget in [1, 7, 450, 3000, 40_000, 700_000] {
            let task = Task {
                budget: Some(budget),
                ..Task::new(plant)
            };
            let progress = run_to_end(&task);
            assert!(
                progress.steps <= budget && progress.best.is_some(),
                "{progress:?}"
            );
            let episode_counts: Vec<u64> = progress
                .front
                .iter()
                .map(|tree| tree.score.episodes)
                .collect();
            assert!(
                episode_counts
                    .iter()
                    .all(|&count| count == episode_counts[0])
            );
        }
    }
}

#[test]
fn trips_sparse_rewards_rare_events_and_distant_set_points_do_not_stop_it() {
    let cases: [(&dyn Simulator, u64, f64); 4] = [
        (&OnLanes::new(Drive), 5_000_000, -130.0),
        (&OnLanes::new(Corner), 3_000_000, 26.0),
        (&OnLanes::new(Spike), 1_000_000, 5.9),
        (&OnLanes::new(Furnace), 3_000_000, -230.0),
    ];
    for (plant, budget, min_return) in cases {
        let reaches =
            |&seed: &u64| compute_mean(plant, &run_search(plant, seed, budget)) >= min_return;
        let count = (0..5).filter(reaches).count();
        assert!(count >= 4, "{}: {count}", plant.description().name);
    }
}

#[test]
fn a_detuned_controller_is_taken_most_of_the_way_to_its_tuned_score() {
    let plant = OnLanes::new(Furnace);
    let [detuned, tuned] = [(0.005, 0.0), (0.33, 1.0)].map(|(gain, damping)| {
        let law = format!(
            "{} + {gain}*setpoint - {gain}*reading - {damping}*heater",
            0.5 + 0.5 * damping
        );
        let text =
            format!("inputs reading, setpoint, heater outputs power in [0, 1] power = {law}");
        text.parse::<Policy>().unwrap()
    });
    let task = Task {
        budget: Some(1_000_000),
        start: Some(detuned.clone().into()),
        ..Task::new(&plant)
    };
    let improved = run_to_end(&task).best.unwrap().law;
    let [low, high, actual] =
        [detuned.to_law(), tuned.to_law(), improved].map(|law| compute_mean(&plant, &law));
    assert!(
        high > low + 1000.0 && actual > low + 0.9 * (high - low),
        "{low} {high} {actual}"
    );
}

#[test]
fn a_step_limit_far_past_the_budget_does_not_block_the_search() {
    let plant = &*Plants::built_in().open("CartPole-v1").unwrap();
    let task = Task {
        budget: Some(100_000),
        conditions: Conditions::exact(plant).with_max_steps(Some(1_000_000)),
        ..Task::new(plant)
    };
    let progress = run_to_end(&task);
    assert!(progress.steps <= 100_000);
    assert!(compute_mean(plant, &progress.best.unwrap().law) > 100.0);
}
