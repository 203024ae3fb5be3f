//! The library's share of `tests/bench/interfaces.py`, which calls it and reads its JSON.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use treeforge::envs::{Controls, Draws, Dynamics, Noise, Real, Signal, Spec, Transition};
use treeforge::policy::files;
use treeforge::policy::{Decision, Law, Policy, blob};
use treeforge::rollout::{OnLanes, compute_score};
use treeforge::search::{Method, Task, default};
use treeforge::{Result, emit, simplify};
use treeforge_runtime as runtime;

/// The least of several runs' seconds.
fn seconds<T>(work: impl Fn() -> T) -> f64 {
    let once = |_| {
        let began = Instant::now();
        black_box(work());
        began.elapsed().as_secs_f64()
    };
    (0..10).map(once).fold(f64::MAX, f64::min)
}

fn tree(directory: &Path) -> Result<Value> {
    let text = files::read_text(&directory.join("tree.policy"))?;
    let policy: Policy = text.parse()?;
    let bytes = emit::emit_blob(&policy)?;
    let fingerprint = blob::compute_fingerprint(&policy.interface, None);
    let load = || runtime::Policy::<runtime::Float>::load(black_box(&bytes), fingerprint).unwrap();
    let loaded = load();
    let numbers = files::read(&directory.join("rows.bin"))?;
    let numbers = numbers.as_chunks().0.iter().copied();
    let numbers: Vec<f32> = numbers.map(f32::from_ne_bytes).collect();
    let rows = numbers.chunks_exact(policy.interface.inputs.len());
    let decisions = |decide: &dyn Fn(&[f32]) -> usize| {
        let sum = || rows.clone().map(decide).sum::<usize>();
        (seconds(sum) * 1e9 / rows.len() as f64, sum())
    };
    Ok(json!({
        "parse": seconds(|| text.parse::<Policy>()),
        "simplify": seconds(|| simplify::exact(&policy)),
        "emit Rust": seconds(|| emit::emit_rust(&policy)),
        "load the blob": seconds(load),
        "library": decisions(&|row| match policy.decide(row) {
            Decision::Action(action) => action,
            _ => unreachable!(),
        }),
        "interpreter": decisions(&|row| match loaded.decide(row) {
            Ok(runtime::Decision::Action(action)) => action.into(),
            _ => unreachable!(),
        }),
    }))
}

/// The plant of `tests/bench/drift.py`.
struct Drift<const INPUTS: usize>;

impl<const INPUTS: usize> Dynamics for Drift<INPUTS> {
    const SPEC: Spec = Spec {
        name: "Drift",
        inputs: &[Signal::unbounded("x"); INPUTS],
        controls: Controls::Actions(&["down", "up"]),
        max_steps: 50,
        step_nanos: 1.0,
    };

    type State<R: Real> = [R; INPUTS];

    fn start(&self, draws: &mut Draws) -> [f32; INPUTS] {
        std::array::from_fn(|_| draws.uniform(-1.0, 1.0) as f32)
    }

    #[inline(always)]
    fn sense<R: Real>(&self, state: &[R; INPUTS], inputs: &mut [R]) {
        inputs.copy_from_slice(state);
    }

    #[inline(always)]
    fn advance<R: Real>(
        &self,
        state: &mut [R; INPUTS],
        action: &[R],
        noise: &mut Noise<R>,
    ) -> Transition<R> {
        state[0] = state[0] + action[0] * 0.2 - 0.1;
        state[INPUTS - 1] = state[INPUTS - 1] + noise.normal() * 0.05;
        Transition {
            reward: -(state[0] + state[INPUTS - 1]).abs(),
            ended: false.into(),
        }
    }
}

fn wide<const INPUTS: usize>() -> Result<Value> {
    let plant = OnLanes::new(Drift::<INPUTS>);
    let task = Task {
        budget: Some(300_000_000),
        ..Task::new(&plant)
    };
    let began = Instant::now();
    let mut search = default::Search::new(&task)?;
    while !search.is_finished() {
        search.advance(&task)?;
    }
    let (seconds, findings) = (began.elapsed().as_secs_f64(), search.progress());
    let names: Vec<String> = (0..INPUTS).map(|index| format!("x{index}")).collect();
    let rule = format!("if x0 + x{} < 0 {{ up }} else {{ down }}", INPUTS - 1);
    let best: Policy = format!("inputs {} actions down, up {rule}", names.join(",")).parse()?;
    let mean = |law: &Law| {
        compute_score(&plant, task.controller(law), 0..10_000, &task.conditions)
            .map(|score| score.mean)
    };
    Ok(json!({
        "steps": findings.steps,
        "seconds": seconds,
        "mean": mean(&findings.best.expect("every return is finite").law)?,
        "best": mean(&best.to_law())?,
    }))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let figures = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["tree", directory, ..] => tree(directory.as_ref())?,
        ["wide", "2", ..] => wide::<2>()?,
        ["wide", "8", ..] => wide::<8>()?,
        ["wide", "64", ..] => wide::<64>()?,
        _ => json!("run tests/bench/interfaces.py"),
    };
    println!("{figures}");
    Ok(())
}
