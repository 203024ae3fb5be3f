//! Single steps of the lander's fast implementation, from states of the exact one.

use treeforge_envs::ports::{LanderEpisode, LunarLander};
use treeforge_envs::{Plant, Step};

const PLANT: LunarLander = LunarLander::CONTINUOUS;

fn observe_inputs(episode: &LanderEpisode) -> [f32; 8] {
    let mut inputs = [0.0; 8];
    PLANT.observe(episode, &mut inputs);
    inputs
}

fn compute_max_difference(a: &LanderEpisode, b: &LanderEpisode) -> f32 {
    let pairs = observe_inputs(a).into_iter().zip(observe_inputs(b));
    pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn fast_reset_matches_exact_reset_up_to_rounding() {
    for seed in 0..200 {
        let difference = compute_max_difference(&PLANT.reset(seed), &PLANT.reset_for_search(seed));
        assert!(difference < 1e-5, "seed {seed}: {difference}");
    }
}

#[test]
fn fast_step_is_close_to_exact_step_in_flight_and_on_the_ground() {
    let (mut airborne_differences, mut grounded_differences) = (Vec::new(), Vec::new());
    for seed in 0..60 {
        let mut exact = PLANT.reset(seed);
        // Higher seeds descend faster.
        let bias = 1.0 + seed as f32 / 20.0;
        for _ in 0..400 {
            let [x, y, vx, vy, angle, omega, left_leg, right_leg] = observe_inputs(&exact);
            let is_grounded = left_leg + right_leg > 0.0;
            let action = if is_grounded {
                [-1.0, 0.0]
            } else {
                [
                    -bias - 5.0 * y - 10.0 * vy,
                    10.0 * (angle + 2.0 * omega - 0.5 * x - vx),
                ]
            };
            let (mut fast, mut steps) = ([exact.clone()], [Step::default()]);
            PLANT.step_many::<f32>(&mut fast, &action, &mut steps);
            let step = PLANT.step(&mut exact, &action);
            assert_eq!(steps[0].ended, step.ended, "seed {seed}");
            if step.ended {
                assert_eq!(steps[0], step, "seed {seed}");
                break;
            }
            let differences = if is_grounded {
                &mut grounded_differences
            } else {
                &mut airborne_differences
            };
            differences.push(compute_max_difference(&exact, &fast[0]));
        }
    }
    for (mut differences, bounds) in [
        (airborne_differences, [1e-6, 1e-4]),
        (grounded_differences, [1e-5, 3e-3]),
    ] {
        differences.sort_by(f32::total_cmp);
        let count = differences.len();
        let (median, percentile_99) = (differences[count / 2], differences[count * 99 / 100]);
        assert!(
            count > 1000 && median < bounds[0] && percentile_99 < bounds[1],
            "{count} {median} {percentile_99}"
        );
    }
}
