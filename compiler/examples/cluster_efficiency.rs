//! The sizes of the default search's batches, and the fraction of a cluster that they can keep busy.
//!
//! It searches the built-in pendulum as if it ran in other processes, where every episode takes the
//! same time. A batch of `n` episodes then takes `⌈n / threads⌉` rounds, and so does a recording.

use std::sync::Mutex;

use treeforge::Result;
use treeforge::rollout::{
    Batch, Evaluator, Fidelity, LocalEvaluator, Outcome, PlantDescription, Plants, Pool, Simulator,
};
use treeforge::search::default::Search;
use treeforge::search::{Method, Task};

const THREAD_COUNTS: [usize; 3] = [32, 256, 1000];

struct CountingPlant<'a> {
    plant: &'a dyn Simulator,
    description: PlantDescription,
    /// A recording has at most 16 episodes, and counts as a batch of none.
    batch_sizes: Mutex<Vec<usize>>,
}

impl Simulator for CountingPlant<'_> {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn allows_longer_episodes(&self) -> bool {
        false
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        self.batch_sizes.lock().unwrap().push(0);
        self.plant.create_pool(fidelity)
    }

    fn evaluate_remotely(&self, batch: Batch<'_>) -> Option<Result<Vec<Vec<Outcome>>>> {
        let size = batch.jobs.iter().map(|job| job.seeds.clone().count()).sum();
        self.batch_sizes.lock().unwrap().push(size);
        Some(LocalEvaluator(self.plant).evaluate(batch))
    }
}

fn main() -> Result<()> {
    // On one thread, each recording creates one pool.
    let threads = rayon::ThreadPoolBuilder::new().num_threads(1);
    threads.build_global().unwrap();
    let pendulum = Plants::built_in().open("Pendulum-v1")?;
    println!("| Episodes | Batches | Median size | Busy fraction of {THREAD_COUNTS:?} threads |");
    for episode_count in [1000, 10_000, 100_000, 1_000_000] {
        let plant = CountingPlant {
            plant: &*pendulum,
            description: PlantDescription {
                block_size: 1,
                ..pendulum.description().clone()
            },
            batch_sizes: Mutex::default(),
        };
        let task = Task {
            budget: Some(episode_count * u64::from(plant.description.max_steps)),
            ..Task::new(&plant)
        };
        let mut search = Search::new(&task)?;
        while !search.is_finished() {
            search.advance(&task)?;
        }
        let mut sizes = plant.batch_sizes.lock().unwrap();
        sizes.sort_unstable();
        let fractions = THREAD_COUNTS.map(|threads| {
            let round_count: usize = sizes.iter().map(|size| size.div_ceil(threads).max(1)).sum();
            let busy_count: usize = sizes.iter().sum();
            format!(
                "{:.0}%",
                100.0 * busy_count as f64 / (round_count * threads) as f64
            )
        });
        let (batch_count, median) = (sizes.len(), sizes[sizes.len() / 2]);
        println!(
            "| {episode_count} | {batch_count} | {median} | {} |",
            fractions.join(" | ")
        );
    }
    Ok(())
}
