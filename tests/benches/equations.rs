//! The speed of `.plant` files on one thread: a whole search on the oven beside the suite's
//! hand-written `Oven`, and a step against its number of operations. A further argument, such as
//! `gym:oven.py:Oven`, names another form of the oven to search on.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use treeforge::Result;
use treeforge::equations::lanes::MAX_LANES;
use treeforge::equations::{Machine, PlantFile, Program};
use treeforge::rollout::{Simulator, gym, plant_file};
use treeforge::run::{self, Request, Settings};
use treeforge_tests::{get_repository_root, suite};

/// The steps a second over a search of `budget` steps.
fn measure_search(plant: &dyn Simulator, budget: u64) -> Result<f64> {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let settings = Settings {
        budget: Some(budget),
        ..Settings::default()
    };
    let request = Request {
        settings,
        ..Request::default()
    };
    let summary = run::evolve(plant, &request, directory.path(), |_| {})?.summary;
    let (rate, description) = (summary.steps as f64 / summary.seconds, plant.description());
    println!(
        "{}: {rate:.3e} steps a second ({:.2} ns, estimated {:.2}), return {:.0}",
        description.backend,
        1e9 / rate,
        description.step_nanos,
        summary.mean
    );
    Ok(rate)
}

/// Times a chain of nonlinear lags, with five operations in each.
fn measure_step(operation_count: usize) -> Result<()> {
    const STEP_COUNT: usize = 200;
    let lag_count = operation_count / 5;
    let mut text =
        format!("max_steps 1  outputs u in [0, 1]  reward 0  let x0 = 1  input y = x{lag_count}\n");
    for index in 1..=lag_count {
        let previous = index - 1;
        text += &format!(
            "state x{index} = 1  next x{index} = x{index} + 0.1*(x{previous} - x{index}*(u + 1.{index}1))\n"
        );
    }
    let program = Program::new(Arc::new(PlantFile::parse(&text, "chain")?.equations), &[]);
    let measure_once = |_| {
        let mut machine = Machine::new(&program);
        let start_time = Instant::now();
        (0..STEP_COUNT).for_each(|_| black_box(&mut machine).step());
        start_time.elapsed().as_secs_f64() * 1e9 / (STEP_COUNT * MAX_LANES) as f64
    };
    let nanos = (0..50).map(measure_once).fold(f64::MAX, f64::min);
    println!(
        "{operation_count} operations: {nanos:.1} ns a step, estimated {:.1}",
        program.estimate_step_nanos()
    );
    Ok(())
}

fn main() -> Result<()> {
    const BUDGET: u64 = 1_000_000_000;
    const PYTHON_BUDGET: u64 = 2_000_000;
    rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .build_global()
        .expect("no pool exists yet");
    [100, 1000].into_iter().try_for_each(measure_step)?;

    let oven =
        plant_file::open(&get_repository_root().join("compiler/examples/plants/oven.plant"))?;
    let rate = measure_search(&oven, BUDGET)?;
    let cases = suite::list_cases();
    let native = cases
        .iter()
        .find(|case| case.plant.description().name == "Oven");
    let native_rate = measure_search(&*native.expect("the suite has an oven").plant, BUDGET)?;
    println!(
        "the .plant file has {:.2} times the speed of Dynamics",
        rate / native_rate
    );
    if let Some(name) = std::env::args().find(|argument| gym::is_gym_name(argument)) {
        let plant = gym::Environment::open(&name, &gym::Options::default())?;
        println!(
            "and {:.0} times that of {name}",
            rate / measure_search(&plant, PYTHON_BUDGET)?
        );
    }
    Ok(())
}
