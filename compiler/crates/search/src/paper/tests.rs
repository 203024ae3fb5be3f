use treeforge_policy::{Leaf, Tree};
use treeforge_rollout::{Outcome, Plants, Simulator, compute_score};

use super::genotype::decode;
use super::router::Router;
use super::*;

fn create_task(simulator: &dyn Simulator, grammar: Grammar) -> Task<'_> {
    Task {
        seed: 1,
        grammar: Some(grammar),
        ..Task::new(simulator)
    }
}

fn resolve_parameters(plant: &str, grammar: Grammar, settings: &str) -> Result<Parameters> {
    let plant = Plants::built_in().open(plant)?;
    Parameters::new(
        &create_task(&*plant, grammar),
        &toml::from_str(settings).unwrap(),
    )
}

fn run_search(task: &Task<'_>, settings: &str) -> Search {
    let mut search = Search::new(task, &toml::from_str(settings).unwrap()).unwrap();
    while !search.is_finished() {
        search.advance(task).unwrap();
    }
    search
}

fn parse_tree(inputs: &str, text: &str) -> Tree {
    let policy: Policy = format!("inputs {inputs}  actions a, b, c  {text}")
        .parse()
        .unwrap();
    policy.tree
}

#[test]
fn codons_decode_to_the_papers_cart_pole_tree() {
    let parameters = resolve_parameters("CartPole-v1", Grammar::Orthogonal, "").unwrap();
    let codons = [5, 9, 7, 4, 259, 3, 8, 6, 2, 128, 10, 12, 14, 1];
    let decoded = decode(&codons, &parameters, &|leaf| leaf).unwrap();
    let published = "if omega < 0.074 { if theta < 0.022 { a } else { b } } else { c }";
    assert_eq!(decoded, parse_tree("x, v, theta, omega", published));
    assert!(decode(&codons[..13], &parameters, &|_| 0).is_none());
}

#[test]
fn codons_decode_to_the_papers_mountain_car_tree() {
    let parameters = resolve_parameters("MountainCar-v0", Grammar::Oblique, "").unwrap();
    let codons = [0, 0, 0, 1717, 303, 771, 0, 1, 0, 0, 1138, 117, 611, 0, 0, 0];
    let decoded = decode(&codons, &parameters, &|leaf| leaf).unwrap();
    let published = "if 0.377368421*x - 4.978571429*v < -0.333342105 { a }
        else if 0.072631579*x - 6.307142857*v < -0.034657895 { b } else { c }";
    assert_eq!(decoded, parse_tree("x, v", published));
}

#[test]
fn random_genotypes_are_invalid_as_often_as_the_authors() {
    for (plant, grammar, expected) in [
        ("CartPole-v1", Grammar::Orthogonal, 0.086),
        ("CartPole-v1", Grammar::Oblique, 0.336),
        ("MountainCar-v0", Grammar::Oblique, 0.289),
    ] {
        let parameters = resolve_parameters(plant, grammar, "population = 10000").unwrap();
        let is_invalid =
            |individual: &&Individual| decode(&individual.codons, &parameters, &|_| 0).is_none();
        let invalid_fraction =
            breed(&[], 0, &parameters).iter().filter(is_invalid).count() as f64 / 1e4;
        assert!(
            (invalid_fraction - expected).abs() < 0.015,
            "{plant} {grammar:?}: {invalid_fraction}"
        );
    }
}

#[test]
fn the_router_finds_the_trees_own_leaf() {
    for grammar in [Grammar::Orthogonal, Grammar::Oblique] {
        let parameters =
            resolve_parameters("MountainCar-v0", grammar, "genotype_length = 1024").unwrap();
        let population = breed(&[], 0, &parameters);
        let trees = population
            .iter()
            .filter_map(|individual| decode(&individual.codons, &parameters, &|leaf| leaf));
        for tree in trees {
            let router = Router::new(&tree, 2);
            // Half of these values are thresholds of the orthogonal grid.
            for (x, v) in (-48..24).flat_map(|x| (-28..28).map(move |v| (x, v))) {
                let inputs = [x as f32 / 40.0, v as f32 / 400.0];
                assert_eq!(
                    &Leaf::Action(router.find_leaf(&inputs)),
                    tree.find_leaf(&inputs)
                );
            }
        }
    }
}

#[test]
fn every_table_fits_its_plant() {
    for (plant, grammar, _) in tables::TABLES {
        assert_eq!(
            resolve_parameters(plant, grammar, "")
                .unwrap()
                .invalid_fitness,
            -1000.0
        );
    }
}

/// A learner of `if x < -4.8 { … } else { … }`, with its parameters.
fn create_stump_learner(settings: &str) -> (Learner, Parameters) {
    let parameters = resolve_parameters("CartPole-v1", Grammar::Orthogonal, settings).unwrap();
    (Learner::new(&[0; 8], &parameters).unwrap(), parameters)
}

#[test]
fn values_follow_the_update_rule() {
    let settings =
        "initial_q = [1, 1] \n alpha = 1 \n alpha_decay = 1 \n gamma = 0.5 \n epsilon = 0";
    // The first update moves halfway from 1 to reward + 0.5, even at the end of an episode.
    for (reward, is_kept) in [(0.51, true), (0.49, false)] {
        let (mut learner, parameters) = create_stump_learner(settings);
        let first = learner.observe(&[0.0; 4], 0.0, &parameters);
        learner.end_episode(&[-9.0; 4], reward, &Outcome::default(), &parameters);
        assert_eq!(
            learner.observe(&[0.0; 4], 0.0, &parameters) == first,
            is_kept
        );
    }
}

#[test]
fn training_stops_after_the_first_worse_period() {
    let (mut learner, parameters) = create_stump_learner("episodes = 1000 \n stopping_period = 30");
    while !learner.is_trained() {
        let episode_return = [5.0, 7.0, 7.0, 6.0][learner.episode_count().saturating_sub(1) / 30];
        learner.end_episode(
            &[0.0; 4],
            0.0,
            &Outcome {
                episode_return,
                ..Outcome::default()
            },
            &parameters,
        );
    }
    assert_eq!(learner.episode_count(), 121);
    let score = learner.score(&parameters);
    assert_eq!((score.mean, score.episodes), (6.0, 30));
}

#[test]
fn the_oblique_setting_solves_cart_pole() {
    let plant = Plants::built_in().open("CartPole-v1").unwrap();
    let task = create_task(&*plant, Grammar::Oblique);
    let search = run_search(&task, "generations = 15");
    let best = search.progress().best.unwrap();
    assert!((-400.0..-250.0).contains(&search.mean_fitness()[0]));
    assert!(search.mean_fitness().is_sorted());
    assert!(
        compute_score(
            &*plant,
            task.controller(&best.law),
            0..100,
            &task.conditions
        )
        .unwrap()
        .mean
            >= 475.0
    );
}

#[test]
fn a_plant_without_a_table_is_learned_with_either_grammar() {
    let plant = Plants::built_in().open("Acrobot-v1").unwrap();
    for grammar in [Grammar::Orthogonal, Grammar::Oblique] {
        let task = Task {
            max_splits: Some(2),
            ..create_task(&*plant, grammar)
        };
        let search = run_search(&task, "generations = 25");
        let best = search.progress().best.unwrap();
        assert!(best.law.tree.split_count() <= 2);
        let score =
            compute_score(&*plant, task.controller(&best.law), 0..20, &task.conditions).unwrap();
        assert!(score.mean > -150.0, "{grammar:?}: {score}");
    }
}

#[test]
fn threads_and_saved_states_change_nothing() {
    let plant = Plants::built_in().open("CartPole-v1").unwrap();
    let task = Task {
        budget: Some(300_000),
        ..create_task(&*plant, Grammar::Orthogonal)
    };
    let pool = |threads| {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
    };
    let uninterrupted = pool(1).install(|| run_search(&task, "")).progress();
    assert!(
        (300_000..360_000).contains(&uninterrupted.steps),
        "{uninterrupted:?}"
    );

    let mut search = Search::new(&task, &Settings::default()).unwrap();
    // Saved in the middle of a generation, with learners half trained.
    search.train(1000, &task).unwrap();
    let mut restored: Search =
        postcard::from_bytes(&postcard::to_allocvec(&search).unwrap()).unwrap();
    for (threads, search) in [(1, &mut search), (3, &mut restored)] {
        while !search.is_finished() {
            pool(threads).install(|| search.advance(&task)).unwrap();
        }
    }
    assert_eq!(restored.progress(), search.progress());
    assert_eq!(restored.mean_fitness(), search.mean_fitness());
}

#[test]
fn invalid_parameters_are_rejected_by_name() {
    for setting in [
        "population = 0",
        "population = 100000",
        "genotype_length = 7",
        "episodes = 0",
        "epsilon = nan",
        "invalid_fitness = -inf",
        "initial_q = [1, 0]",
        "thresholds = [{ first = 0, step = 1, count = 2 }]",
    ] {
        let error = resolve_parameters("CartPole-v1", Grammar::Orthogonal, setting).unwrap_err();
        let name = setting.split(' ').next().unwrap();
        assert!(error.to_string().contains(name), "{setting}: {error}");
    }
}
