//! One worker: its requests, and its failures in the user's terms.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::json;
use treeforge_envs::Step;
use treeforge_policy::{Error, Hint, Result};

use super::Options;
use super::address::{is_gymnax_name, names_module};
use super::console::Console;
use super::cost::{MAX_COPIES, ProbeResult};
use super::declaration::Declaration;
use super::interpreter::find_default_python;
use super::process::{ExitReport, Process};
use super::protocol::{self, Kind, OpenRequest, Replay, ReplayResult, Selection};
use super::snapshot::Inventory;

/// The end of the message in `treeforge_loader.py` about a module that is not installed.
const MISSING_MODULE_ADVICE: &str = "or use another Python interpreter";
const BOOTSTRAP: &str = include_str!("python/bootstrap.py");

/// The names and sources of Python modules. Each imports only those before it, and the last one serves.
pub(super) type Modules = &'static [(&'static str, &'static str)];

macro_rules! include_modules {
    (in $directory:literal: $($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("python/", $directory, $name, ".py")))),+]
    };
    ($($name:literal),+ $(,)?) => {
        include_modules![in "": $($name),+]
    };
}

const PLANT_MODULES: Modules = include_modules![
    "treeforge_names",
    "treeforge_imports",
    "treeforge_serving",
    "treeforge_spaces",
    "treeforge_signals",
    "treeforge_inventory",
    "treeforge_loader",
    "treeforge_wrappers",
    "treeforge_plant",
    "treeforge_probe",
    "treeforge_files",
    "treeforge_layout",
    "treeforge_mujoco",
    "treeforge_worker",
];
const GRAPH_MODULES: Modules = include_modules![
    "treeforge_graph",
    "treeforge_equations",
    "treeforge_optimizer",
    "treeforge_model",
    "treeforge_comparison",
];
/// They follow the [`PLANT_MODULES`] and the [`GRAPH_MODULES`].
const TRACER_MODULES: Modules = include_modules![in "tracer/":
    "treeforge_logic",
    "treeforge_context",
    "treeforge_symbols",
    "treeforge_arrays",
    "treeforge_heap",
    "treeforge_paths",
    "treeforge_indexing",
    "treeforge_random",
    "treeforge_models",
    "treeforge_numerics",
    "treeforge_source",
    "treeforge_calls",
    "treeforge_expressions",
    "treeforge_interpreter",
    "treeforge_series",
    "treeforge_views",
    "treeforge_slots",
    "treeforge_recording",
    "treeforge_step",
    "treeforge_gymnasium",
    "treeforge_tracer",
];
/// They follow the [`TRACER_MODULES`].
const GYMNAX_MODULES: Modules = include_modules![in "jax_plants/":
    "treeforge_jax_setup",
    "treeforge_jax_arithmetic",
    "treeforge_jax_random",
    "treeforge_jax_indexing",
    "treeforge_jaxpr",
    "treeforge_gymnax_loader",
    "treeforge_gymnax_functions",
    "treeforge_gymnax_batch",
    "treeforge_gymnax_equations",
    "treeforge_affine",
    "treeforge_gymnax_model",
    "treeforge_gymnax_plant",
    "treeforge_gymnax_worker",
];
const CONTROLLER_MODULES: Modules = include_modules![
    "treeforge_imports",
    "treeforge_serving",
    "treeforge_controller",
];
const SERVICE_MODULES: Modules = include_modules!["treeforge_serving"];

/// What a worker runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Plant,
    /// A plant, and the tracer.
    Tracer,
    Controller,
    Service {
        /// The package that a failed import of the `modules` lacks.
        requirement: &'static str,
        modules: Modules,
    },
}

pub(super) struct Worker {
    process: Process,
    plant: String,
    timeout: Duration,
    is_healthy: bool,
    selection: Selection,
}

impl Worker {
    /// Starts a worker, whose errors will name `plant`.
    pub(super) fn spawn(plant: &str, options: &Options, console: &Arc<Console>) -> Result<Self> {
        Self::spawn_as(Role::Plant, plant, options, console)
    }

    /// As [`spawn`](Self::spawn), where `plant` may be the name of a controller.
    pub(super) fn spawn_as(
        role: Role,
        plant: &str,
        options: &Options,
        console: &Arc<Console>,
    ) -> Result<Self> {
        let python = options.python.clone().unwrap_or_else(find_default_python);
        let process = Process::spawn(
            &python,
            BOOTSTRAP,
            options.timeout,
            role == Role::Controller || names_module(plant),
            console,
        )
        .map_err(|cause| {
            Error::Tool(format!(
                "{plant} needs Python, but `{}` did not start: {cause}",
                python.display()
            ))
            .with_hint(Hint::SetPythonInterpreter)
        })?;
        let mut worker = Self {
            process,
            plant: plant.to_owned(),
            timeout: options.timeout,
            is_healthy: true,
            selection: Selection::default(),
        };
        let modules = match role {
            Role::Plant | Role::Tracer if is_gymnax_name(plant) => {
                let modules = [PLANT_MODULES, GRAPH_MODULES, TRACER_MODULES, GYMNAX_MODULES];
                json!(["gymnax", modules.concat()])
            }
            Role::Plant => json!(["Gymnasium", PLANT_MODULES]),
            Role::Tracer => {
                let modules = [PLANT_MODULES, GRAPH_MODULES, TRACER_MODULES].concat();
                json!(["Gymnasium", modules])
            }
            Role::Controller => json!(["NumPy", CONTROLLER_MODULES]),
            Role::Service {
                requirement,
                modules,
            } => json!([requirement, ([SERVICE_MODULES, modules].concat())]),
        };
        let modules = format!("{modules}\n");
        worker
            .process
            .exchange(modules.as_bytes(), |replies| {
                protocol::read_greeting(replies)
            })
            .map_err(|cause| worker.build_worker_error("while Python started", &cause))?
            .map_err(|reason| {
                Error::Tool(format!("{plant}: {reason}")).with_hint(Hint::SetPythonInterpreter)
            })?;
        // The script now ends itself, and gives each copy's `close` the timeout.
        worker
            .process
            .extend_grace_period(options.timeout.saturating_mul(MAX_COPIES.into()));
        Ok(worker)
    }

    /// Whether every request so far has succeeded.
    pub(super) fn is_healthy(&self) -> bool {
        self.is_healthy
    }

    pub(super) fn close_input(&self) {
        self.process.close_input();
    }

    pub(super) fn open(&mut self, request: &OpenRequest) -> Result<Declaration> {
        self.send_request(Kind::Open, json!(request).to_string().as_bytes(), from_json)
    }

    pub(super) fn probe(&mut self) -> Result<ProbeResult> {
        self.send_request(Kind::Probe, &[], from_json)
    }

    pub(super) fn replay(&mut self, replay: &Replay) -> Result<ReplayResult> {
        self.send_request(
            Kind::Replay,
            json!(replay).to_string().as_bytes(),
            from_json,
        )
    }

    pub(super) fn describe_layout(&mut self) -> Result<Option<serde_json::Value>> {
        self.send_request(Kind::Layout, &[], from_json)
    }

    pub(super) fn list_inventory(&mut self) -> Result<Inventory> {
        self.send_request(Kind::Inventory, &[], from_json)
    }

    /// Sends `selection`, unless it is the current one.
    pub(super) fn select(&mut self, selection: Selection) -> Result<()> {
        if selection != self.selection {
            let body = json!(selection).to_string();
            self.send_request(Kind::Select, body.as_bytes(), |_| Ok(()))?;
            self.selection = selection;
        }
        Ok(())
    }

    /// Resets each of `copies` with its seed, and fills one row of `inputs` each.
    pub(super) fn start(&mut self, copies: &[u8], seeds: &[u64], inputs: &mut [f32]) -> Result<()> {
        let body = protocol::encode_batch(copies, seeds.iter().flat_map(|seed| seed.to_ne_bytes()));
        self.send_request(Kind::Start, &body, |reply| {
            protocol::decode_rows(reply, inputs, &mut [], &mut [], &mut [])
        })
    }

    /// Steps each of `copies`, with one row of each of the other slices.
    pub(super) fn step(
        &mut self,
        copies: &[u8],
        actions: &[f32],
        inputs: &mut [f32],
        signals: &mut [f32],
        steps: &mut [Step],
        truncations: &mut [bool],
    ) -> Result<()> {
        let body =
            protocol::encode_batch(copies, actions.iter().flat_map(|value| value.to_ne_bytes()));
        self.send_request(Kind::Step, &body, |reply| {
            protocol::decode_rows(reply, inputs, signals, steps, truncations)
        })
    }

    pub(super) fn send_request<T>(
        &mut self,
        kind: Kind,
        body: &[u8],
        decode: impl FnOnce(&[u8]) -> io::Result<T>,
    ) -> Result<T> {
        let request = protocol::encode_message(kind, body);
        let decoded = match self
            .process
            .exchange(&request, |replies| protocol::read_reply(replies, kind))
        {
            Ok(Ok(reply)) => decode(&reply),
            // The failure is only the interrupt that follows a timeout.
            Ok(Err(_)) if self.process.has_timed_out() => Err(io::ErrorKind::TimedOut.into()),
            Ok(Err(failure)) => {
                self.is_healthy = false;
                let error = Error::Plant(format!("{}: {failure}", self.plant));
                return Err(if failure.contains(MISSING_MODULE_ADVICE) {
                    error.with_hint(Hint::SetPythonInterpreter)
                } else {
                    error
                });
            }
            Err(cause) => Err(cause),
        };
        let phase = match kind {
            Kind::Open | Kind::Layout | Kind::Inventory => "while it was made",
            Kind::Probe | Kind::Replay => "in its first few steps",
            Kind::Select | Kind::Start => "in `reset`",
            Kind::Step => "in `step`",
            Kind::Trace | Kind::Check => "while it was traced",
            Kind::Act => "while it computed an action",
            Kind::Service => "during a request",
        };
        decoded.map_err(|cause| self.build_worker_error(phase, &cause))
    }

    /// Stops the process, and reports how it ended.
    fn build_worker_error(&mut self, phase: &str, cause: &io::Error) -> Error {
        self.is_healthy = false;
        let ExitReport {
            timed_out,
            status,
            last_lines,
        } = self.process.stop();
        let description = if timed_out {
            format!("it hung {phase}: no reply in {:?}", self.timeout)
        } else if cause.kind() == io::ErrorKind::InvalidData {
            format!("its process sent a reply that cannot be read {phase}: {cause}")
        } else {
            let status = status.map_or_else(|| cause.to_string(), |status| status.to_string());
            format!("its process died {phase} ({status})")
        };
        let output = if last_lines.is_empty() {
            ""
        } else {
            "\nIts last output:\n"
        };
        let error = Error::Plant(format!("{}: {description}{output}{last_lines}", self.plant));
        if timed_out {
            error.with_hint(Hint::RaisePlantTimeout)
        } else {
            error
        }
    }
}

fn from_json<T: DeserializeOwned>(reply: &[u8]) -> io::Result<T> {
    serde_json::from_slice(reply).map_err(protocol::build_malformed_error)
}
