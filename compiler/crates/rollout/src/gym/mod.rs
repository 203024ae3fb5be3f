//! Gymnasium and gymnax environments, each thread's in a Python process of its own.
//!
//! ```no_run
//! use treeforge_rollout::Simulator;
//! use treeforge_rollout::gym::{Environment, Options};
//!
//! let options = Options { arguments: vec![("g".into(), "9.81".into())], ..Options::default() };
//! let plant = Environment::open("gym:Pendulum-v1", &options)?;
//! assert_eq!(plant.description().name, "gym:Pendulum-v1?g=9.81");
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod address;
mod console;
mod controller;
mod cost;
mod declaration;
mod interpreter;
mod isolation;
mod naming;
mod pool;
mod process;
mod protocol;
mod service;
mod snapshot;
mod traced;
mod worker;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use self::address::{is_gym_name, may_run_user_code};
use self::address::{is_gymnax_name, split_prefix};
pub use self::controller::{PythonController, PythonEpisode, is_python_controller_name};
use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Interface, Result};

pub use self::traced::{FallbackReason, TracedSimulator};

#[doc(hidden)]
pub use self::{
    console::Console,
    cost::round_coarsely,
    service::PythonService,
    snapshot::{Inventory, Snapshot},
};

use self::cost::ProbeResult;
use self::declaration::{Declaration, UNDECLARED_MAX_STEPS};
use self::isolation::Isolation;
use self::pool::WorkerPool;
use self::protocol::{OpenRequest, Selection, SignalPath};
use self::worker::{Role, Worker};
use super::{Conditions, Fidelity, PlantDescription, Pool, Simulator};

/// How an environment is made and run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// Keyword arguments for `gymnasium.make`. A value is a Python literal, or else text.
    pub arguments: Vec<(String, String)>,
    /// The names of the inputs; empty for the environment's own.
    pub input_names: Vec<String>,
    /// The names of the actions or outputs; empty for the environment's own.
    pub action_names: Vec<String>,
    /// The interpreter. By default it is `$TREEFORGE_PYTHON`, or else that of the Python package
    /// that installed this program, or else the active virtual environment's, or else `python3` on the `PATH`.
    pub python: Option<PathBuf>,
    /// How long a worker may take over a request before it counts as hung.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            input_names: Vec::new(),
            action_names: Vec::new(),
            python: None,
            timeout: Duration::from_secs(30),
        }
    }
}

/// A Gymnasium or gymnax environment as a simulator. Its worker processes end when it is dropped.
pub struct Environment {
    description: PlantDescription,
    /// One for each of the description's signals.
    signal_paths: Vec<SignalPath>,
    declaration: Declaration,
    open_request: OpenRequest,
    options: Options,
    probe_result: ProbeResult,
    declares_step_limit: bool,
    /// Present if only one process at a time may run the plant.
    exclusive_lock: Option<Mutex<()>>,
    console: Arc<Console>,
    idle: Mutex<Vec<Worker>>,
}

impl Environment {
    /// Opens `gym:ID`, `gym:MODULE:NAME` or `gym:FILE.py:NAME`, or the same with `gymnax:`, which may
    /// end in `?KEY=VALUE&KEY=VALUE`. This runs the code that `name` names, so check a name that comes from
    /// a file with [`may_run_user_code`].
    pub fn open(name: &str, options: &Options) -> Result<Self> {
        Self::open_with(name, options, true)
    }

    /// As [`open`](Self::open), for [`check_plant`](super::check::check_plant): it keeps ranges that
    /// the inputs leave, and accepts a plant whose episodes depend on earlier ones.
    pub fn open_as_declared(name: &str, options: &Options) -> Result<Self> {
        Self::open_with(name, options, false)
    }

    fn open_with(name: &str, options: &Options, is_validated: bool) -> Result<Self> {
        let (_, address) = split_prefix(name)
            .filter(|(_, address)| !address.is_empty())
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "`{name}` is not gym: or gymnax: followed by ID, MODULE:NAME or FILE.py:NAME"
                ))
            })?;
        let mut open_request = OpenRequest {
            address: address.to_owned(),
            root_directory: String::new(),
            arguments: options.arguments.clone(),
            seeds_globals: false,
            checks_masks: true,
        };
        let console = Arc::<Console>::default();
        let print_note = |text: &str| console.print_note(&format!("{name} {text}"));
        let mut worker = Worker::spawn(name, options, &console)?;
        let declaration = worker.open(&open_request)?;
        // Before the probe, so that wrong names fail at once.
        build_interface(name, &declaration, options, print_note)?;
        let probe_result = worker.probe()?;
        open_request.seeds_globals = probe_result.uses_globals;
        open_request.checks_masks = probe_result.has_masks;

        let (isolation, workers) = isolation::detect_isolation(worker, &probe_result, || {
            let mut worker = Worker::spawn(name, options, &console)?;
            worker.open(&open_request).map(|_| worker)
        })?;
        match isolation.describe() {
            Some(text) if is_validated && isolation == Isolation::DependsOnHistory => {
                return Err(Error::Plant(format!("{name} {text}")));
            }
            text => text.into_iter().for_each(print_note),
        }
        let mut environment = Self::assemble(
            name,
            options.clone(),
            open_request,
            declaration,
            probe_result,
            Arc::clone(&console),
        )?;
        environment.exclusive_lock = (!isolation.allows_parallel_processes()).then(Mutex::default);
        environment.idle = workers.into();
        if is_validated {
            remove_exceeded_ranges(
                &mut environment.description.interface,
                &environment.probe_result.out_of_range_inputs,
                print_note,
            );
        }
        if !environment.declares_step_limit {
            let missing = if is_gymnax_name(name) {
                "has no `max_steps_in_episode` in its parameters"
            } else {
                "registers no `max_episode_steps`"
            };
            print_note(&format!(
                "{missing}, so the step limit is {UNDECLARED_MAX_STEPS} unless you set one"
            ));
        }
        Ok(environment)
    }

    /// An environment that has no worker yet, and may have any number.
    fn assemble(
        name: &str,
        options: Options,
        open_request: OpenRequest,
        declaration: Declaration,
        probe_result: ProbeResult,
        console: Arc<Console>,
    ) -> Result<Self> {
        let (prefix, _) = split_prefix(name).unwrap_or_default();
        let max_steps = declaration.max_steps.or(probe_result.inner_limit);
        let (signals, signal_paths) = probe_result.signals.iter().cloned().unzip();
        Ok(Self {
            signal_paths,
            description: PlantDescription {
                name: format!("{prefix}{}", declaration.address),
                interface: build_interface(name, &declaration, &options, |_| {})?,
                signals,
                constraints: Vec::new(),
                max_steps: max_steps.unwrap_or(UNDECLARED_MAX_STEPS).max(1),
                step_nanos: probe_result.step_nanos(),
                block_size: 1,
                backend: crate::PlantBackend::Python,
            },
            declaration,
            open_request,
            options,
            probe_result,
            declares_step_limit: max_steps.is_some(),
            exclusive_lock: None,
            console,
            idle: Mutex::default(),
        })
    }

    fn take_worker(&self) -> Result<Worker> {
        let idle_worker = lock(&self.idle).pop();
        if let Some(mut worker) = idle_worker {
            worker.select(Selection::default())?;
            return Ok(worker);
        }
        self.open_worker(Role::Plant, &self.options)
    }

    fn open_worker(&self, role: Role, options: &Options) -> Result<Worker> {
        let name = &self.description.name;
        let mut worker = Worker::spawn_as(role, name, options, &self.console)?;
        if worker.open(&self.open_request)? != self.declaration {
            return Err(Error::Plant(format!(
                "{name}: its source files, its spaces or its step limit differ from one process to the next"
            )));
        }
        Ok(worker)
    }
}

fn build_interface(
    name: &str,
    declaration: &Declaration,
    options: &Options,
    print_note: impl Fn(&str),
) -> Result<Interface> {
    (declaration.build_interface(options, print_note))
        .map_err(|cause| Error::Invalid(format!("{name}: {cause}")))
}

/// Simplification and fixed point rely on a range, so one that an input has left must not stay.
fn remove_exceeded_ranges(interface: &mut Interface, indices: &[usize], print_note: impl Fn(&str)) {
    let mut removed = Vec::new();
    for &index in indices {
        if let Some(input) = interface.inputs.get_mut(index)
            && let Some(range) = input.range.take()
        {
            removed.push(format!("`{}` outside {range}", input.name));
        }
    }
    if !removed.is_empty() {
        print_note(&format!(
            "gave {}, so those bounds of its `observation_space` are ignored",
            removed.join(", ")
        ));
    }
}

impl Simulator for Environment {
    fn description(&self) -> &PlantDescription {
        &self.description
    }

    fn declares_step_limit(&self) -> bool {
        self.declares_step_limit
    }

    /// A Python plant may rely on the limit, whether it registers it or the user gives it.
    fn allows_longer_episodes(&self) -> bool {
        false
    }

    fn source_digest(&self) -> Option<u64> {
        Some(self.probe_result.source_digest)
    }

    fn as_environment(&self) -> Option<&Self> {
        Some(self)
    }

    fn describe_python_layout(&self) -> Result<Option<serde_json::Value>> {
        let mut worker = self.take_worker()?;
        let layout = worker.describe_layout()?;
        lock(&self.idle).push(worker);
        Ok(layout)
    }

    fn trace(
        &self,
        interface: &Interface,
        conditions: &Conditions,
    ) -> Option<Result<TracedSimulator<'_>, FallbackReason>> {
        Some(TracedSimulator::new(self, interface, conditions))
    }

    fn create_pool(&self, _: Fidelity) -> Result<Box<dyn Pool + '_>> {
        Ok(Box::new(WorkerPool::new(self)?))
    }
}

impl Drop for Environment {
    fn drop(&mut self) {
        // Told all at once, the workers exit side by side.
        lock(&self.idle).iter().for_each(Worker::close_input);
    }
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
