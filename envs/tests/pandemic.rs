//! The pandemic town against the original simulator. The ignored tests need an optimised build, and
//! one of them the reference runs in `$SHARED`; `.ci/checks/pandemic.sh` runs them.
#![cfg(feature = "pandemic")]

use treeforge_envs::Plant;
use treeforge_envs::pandemic::{
    BASELINES, DAYS, LocationKind, Outbreak, OutbreakSummary, Pandemic, Protocol, Traffic,
    compute_reward,
};

fn compute_mean_and_sd(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
    (mean, (squares / count).sqrt())
}

fn run_baseline(plant: Pandemic, baseline_index: usize, town_count: u64) -> Vec<OutbreakSummary> {
    let run_town = |seed| {
        let mut schedule = BASELINES[baseline_index].schedule();
        plant.run_episode(seed, Protocol::AfterTheAlarm, |outbreak| {
            schedule(outbreak.day())
        })
    };
    (0..town_count).filter_map(run_town).collect()
}

#[test]
fn initial_inputs_are_zero_and_later_counts_sum_to_the_population() {
    let mut outbreak = Pandemic::FULL.reset(3);
    let (mut all_inputs, mut tested) = ([1.0; 12], [1.0; 7]);
    Pandemic::FULL.observe(&outbreak, &mut all_inputs);
    assert_eq!(all_inputs, [0.0; 12]);
    for day in 0..40 {
        let stage = f32::from(day % 2_u8);
        Pandemic::FULL.step(&mut outbreak, &[stage]);
        Pandemic::FULL.observe(&outbreak, &mut all_inputs);
        Pandemic::TESTED.observe(&outbreak, &mut tested);
        assert!((all_inputs[..5].iter().sum::<f32>() - 1.0).abs() < 1e-6);
        assert_eq!(all_inputs[5..10].iter().sum::<f32>(), 1000.0);
        assert_eq!(
            all_inputs[10..],
            [stage / 5.0, f32::from(all_inputs[7] >= 10.0)]
        );
        assert_eq!(all_inputs[5..], tested);
    }
}

#[test]
fn skipping_movement_on_disease_free_days_changes_no_count() {
    let mut disease_free_days = 0;
    for seed in 0..3 {
        let [mut optimized, mut reference] = [seed; 2].map(|seed| Pandemic::FULL.reset(seed));
        for _ in 0..60 {
            assert_eq!(
                optimized.run_day(4),
                reference.run_day_with_traffic(4, &mut Default::default())
            );
            assert_eq!(
                (optimized.true_counts(), optimized.tested()),
                (reference.true_counts(), reference.tested())
            );
            disease_free_days += u32::from(optimized.true_counts().infected == 0);
        }
    }
    assert!(disease_free_days > 30, "{disease_free_days}");
}

#[test]
fn seed_gives_the_same_episode_on_every_machine() {
    let summary = Pandemic::FULL
        .run_episode(1, Protocol::FromTheStart, |outbreak| {
            outbreak.day() as usize / 30
        })
        .unwrap();
    assert_eq!(
        [
            summary.ever_infected,
            summary.peak_infected,
            summary.peak_critical,
            summary.dead
        ],
        [896, 301, 20, 16]
    );
}

#[test]
fn overdue_phases_last_one_day_each() {
    let stages: Vec<_> = (38..48).map(BASELINES[6].schedule()).collect();
    assert_eq!(stages, [4, 3, 2, 1, 1, 1, 1, 1, 0, 0]);
}

#[test]
fn largest_town_runs_and_a_larger_one_is_rejected() {
    let mut outbreak = Pandemic::FULL.scaled(25).unwrap().reset(0);
    outbreak.run_day(0);
    assert_eq!(
        outbreak.true_counts().to_array().iter().sum::<i32>(),
        25_000
    );
    assert_eq!(
        [0, 26].map(|population_thousands| Pandemic::FULL.scaled(population_thousands)),
        [None; 2]
    );
}

#[test]
#[ignore = "slow without optimisation"]
fn traffic_matches_the_original_simulator() {
    const CONTACTS: [f64; 5] = [24125.0, 22544.0, 18030.0, 12910.0, 12404.0];
    const VISITOR_HOURS: [(LocationKind, [f64; 5]); 6] = [
        (LocationKind::Home, [77.0, 75.0, 73.0, 21.0, 21.0]),
        (LocationKind::Grocery, [52.0, 51.0, 53.0, 51.0, 51.0]),
        (LocationKind::Retail, [53.0, 53.0, 51.0, 53.0, 0.0]),
        (LocationKind::HairSalon, [18.0, 19.0, 0.0, 0.0, 0.0]),
        (LocationKind::Restaurant, [291.0, 285.0, 259.0, 0.0, 0.0]),
        (LocationKind::Bar, [124.0, 125.0, 127.0, 0.0, 0.0]),
    ];
    for stage in 0..5 {
        let (mut traffic, mut days) = ([Traffic::default(); 9], 0.0);
        for seed in 0..12 {
            let mut outbreak = Pandemic::FULL.reset(seed);
            while stage > 0 && !outbreak.alarm() && outbreak.day() < DAYS {
                outbreak.run_day(0);
            }
            for _ in outbreak.day()..DAYS {
                outbreak.run_day_with_traffic(stage, &mut traffic);
                days += 1.0;
            }
        }
        let contacts = traffic.iter().map(|kind| kind.contacts).sum::<f64>() / days;
        println!(
            "stage {stage}: {contacts:.0} contacts a day, against {}",
            CONTACTS[stage]
        );
        for (
            kind,
            Traffic {
                member_hours,
                visitor_hours,
                contacts,
            },
        ) in LocationKind::ALL.iter().zip(traffic)
        {
            println!(
                "  {kind:?} {:.0?}",
                [member_hours, visitor_hours, contacts].map(|sum| sum / days)
            );
        }
        assert!((contacts / CONTACTS[stage] - 1.0).abs() < 0.1);
        for (kind, original) in VISITOR_HOURS {
            let hours = traffic[kind as usize].visitor_hours / days;
            assert!(
                (hours - original[stage]).abs() < (0.2 * original[stage]).max(1.0),
                "{kind:?}"
            );
        }
    }
}

#[test]
#[ignore = "slow without optimisation"]
fn baselines_match_table_7_and_the_originals_outbreaks() {
    // Ever infected, peak infected, peak critical and dead, in the original's one run of each.
    const ORIGINAL: [[f64; 4]; 6] = [
        [939.0, 414.0, 19.0, 16.0],
        [935.0, 371.0, 19.0, 22.0],
        [690.0, 178.0, 15.0, 8.0],
        [425.0, 99.0, 14.0, 4.0],
        [387.0, 104.0, 5.0, 3.0],
        [931.0, 257.0, 16.0, 18.0],
    ];
    for (index, baseline) in BASELINES.iter().enumerate() {
        let summaries = run_baseline(Pandemic::FULL, index, 300);
        let (mean, standard_deviation) =
            compute_mean_and_sd(summaries.iter().map(|summary| summary.episode_return));
        let counts = |summary: &OutbreakSummary| {
            [
                summary.ever_infected,
                summary.peak_infected,
                summary.peak_critical,
                summary.dead,
            ]
        };
        let sizes = [0, 1, 2, 3].map(|index| {
            compute_mean_and_sd(
                summaries
                    .iter()
                    .map(|summary| counts(summary)[index].into()),
            )
        });
        println!(
            "{}: {mean:.2} ± {standard_deviation:.2} in {} towns, {sizes:.0?}",
            baseline.name,
            summaries.len()
        );
        assert!((mean - baseline.published).abs() < 1.0);
        for (original, (mean, standard_deviation)) in
            ORIGINAL.get(index).into_iter().flatten().zip(sizes)
        {
            assert!(
                (original - mean).abs() < 3.0 * standard_deviation,
                "{original} against {mean} ± {standard_deviation}"
            );
        }
    }
}

#[test]
#[ignore = "slow without optimisation"]
fn infection_count_scales_with_the_population() {
    let summaries = run_baseline(Pandemic::FULL.scaled(10).unwrap(), 0, 4);
    let (mean, _) =
        compute_mean_and_sd(summaries.iter().map(|summary| summary.ever_infected.into()));
    assert!((9200.0..9600.0).contains(&mean), "{mean}");
}

#[test]
#[ignore = "slow without optimisation"]
fn similar_policies_have_correlated_returns_on_one_seed() {
    // Both policies lock down from the start, and differ in stage from the fifth day on.
    let compute_return = |seed, stage| {
        let choose_stage = |outbreak: &Outbreak| match outbreak.day() {
            ..4 => 3,
            4..20 => stage,
            _ => 0,
        };
        Pandemic::FULL
            .run_episode(seed, Protocol::FromTheStart, choose_stage)
            .unwrap()
            .episode_return
    };
    let pairs: Vec<_> = (0..200)
        .map(|seed| (compute_return(seed, 3), compute_return(seed, 4)))
        .collect();
    let (_, paired_sd) = compute_mean_and_sd(pairs.iter().map(|(one, other)| one - other));
    let (_, unpaired_sd) = compute_mean_and_sd(pairs.windows(2).map(|two| two[0].0 - two[1].1));
    println!("a difference has sd {paired_sd:.2} in one town, and {unpaired_sd:.2} between two");
    assert!(paired_sd < 0.5 * unpaired_sd);
}

#[test]
#[ignore = "needs the reference runs"]
fn rewards_and_schedules_match_the_reference_runs() {
    let path = std::env::var("SHARED").expect("$SHARED") + "/data/pandemic/reference.csv";
    let text = std::fs::read_to_string(path).unwrap();
    let rows: Vec<Vec<&str>> = text
        .lines()
        .skip(1)
        .map(|line| line.split(',').collect())
        .collect();
    assert_eq!(rows.len(), 7 * DAYS as usize);
    for run in rows.chunks(DAYS as usize) {
        let baseline = BASELINES.iter().find(|baseline| baseline.name == run[0][0]);
        assert_eq!(baseline.is_none(), run[0][0] == "tree");
        let mut schedule = baseline.map(|baseline| baseline.schedule());
        let (mut previous, mut was_alarmed) = (0, false);
        for (day, row) in (0..).zip(run) {
            let [stage, critical, alarm, expected] =
                [3, 4, 14, 15].map(|index| row[index].parse::<f64>().unwrap());
            let stage = stage as usize;
            assert!(
                (compute_reward(critical, stage, previous) - expected).abs() < 1e-6,
                "{row:?}"
            );
            if let Some(schedule) = &mut schedule {
                assert_eq!(
                    stage,
                    if was_alarmed { schedule(day) } else { 0 },
                    "{row:?}"
                );
            }
            (previous, was_alarmed) = (stage, was_alarmed || alarm == 1.0);
        }
    }
}
