//! A controller that is written in Python.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use treeforge_policy::{Controls, Error, Interface, Result};

use super::console::Console;
use super::protocol::{Kind, build_malformed_error};
use super::worker::{Role, Worker};
use super::{Options, lock};
use crate::Simulator;

const PREFIX: &str = "py:";

/// Whether `name` starts with `py:`, in any letter case.
pub fn is_python_controller_name(name: &str) -> bool {
    (name.get(..PREFIX.len())).is_some_and(|prefix| prefix.eq_ignore_ascii_case(PREFIX))
}

/// A Python function of the observation, or an object or class with `predict` or `__call__` and
/// perhaps `reset`, for one plant.
///
/// Each running episode has a process of its own, so not even global state is shared between two
/// of them. The processes are reused, and end when this is dropped.
pub struct PythonController {
    name: String,
    controls: Controls,
    open_request: String,
    options: Options,
    console: Arc<Console>,
    idle: Mutex<Vec<Worker>>,
}

impl PythonController {
    /// Opens `py:MODULE:NAME` or `py:FILE.py:NAME`, which runs that code. It receives the
    /// observations of a Gymnasium `plant` in the plant's own form, and otherwise a `float32` array.
    /// Of the `options`, only `python` and `timeout` apply.
    pub fn open(name: &str, plant: &dyn Simulator, options: &Options) -> Result<Self> {
        if !is_python_controller_name(name) {
            return Err(Error::Invalid(format!(
                "`{name}` is not py:MODULE:NAME or py:FILE.py:NAME"
            )));
        }
        let interface = &plant.description().interface;
        let layout =
            (plant.describe_python_layout()?).unwrap_or_else(|| build_flat_layout(interface));
        let controller = Self {
            name: name.to_owned(),
            controls: interface.controls.clone(),
            open_request: json!({ "address": name[PREFIX.len()..], "layout": layout }).to_string(),
            options: options.clone(),
            console: Arc::default(),
            idle: Mutex::default(),
        };
        let worker = controller.spawn_worker()?;
        lock(&controller.idle).push(worker);
        Ok(controller)
    }

    /// Resets the controller for an episode, and seeds Python's global generators from `seed`.
    pub fn start_episode(&self, seed: u64) -> Result<PythonEpisode<'_>> {
        let idle_worker = lock(&self.idle).pop();
        let mut worker = idle_worker.map_or_else(|| self.spawn_worker(), Ok)?;
        worker.send_request(Kind::Start, &seed.to_ne_bytes(), |_| Ok(()))?;
        Ok(PythonEpisode {
            controller: self,
            worker: Some(worker),
            seed,
        })
    }

    fn spawn_worker(&self) -> Result<Worker> {
        let mut worker =
            Worker::spawn_as(Role::Controller, &self.name, &self.options, &self.console)?;
        worker.send_request(Kind::Open, self.open_request.as_bytes(), |_| Ok(()))?;
        Ok(worker)
    }
}

impl Drop for PythonController {
    fn drop(&mut self) {
        lock(&self.idle).iter().for_each(Worker::close_input);
    }
}

/// The layout, as `treeforge_layout.py` writes it, of a plant that has no Gymnasium spaces.
fn build_flat_layout(interface: &Interface) -> Value {
    let describe_array = |len: usize| json!({ "shape": [len], "dtype": "float32" });
    let action = match &interface.controls {
        Controls::Outputs(outputs) => describe_array(outputs.len()),
        actions => json!({ "shape": [], "low": [0], "high": [actions.names().len() - 1] }),
    };
    json!({ "observation": describe_array(interface.inputs.len()), "action": action })
}

/// A [`PythonController`] during one episode.
pub struct PythonEpisode<'a> {
    controller: &'a PythonController,
    /// `None` only while the episode is dropped.
    worker: Option<Worker>,
    seed: u64,
}

impl PythonEpisode<'_> {
    /// Writes the index of the action, or the outputs, for `inputs`. An output is clamped to the
    /// plant's range, and rounded if the plant takes an integer.
    pub fn write_action(&mut self, inputs: &[f32], action: &mut [f32]) -> Result<()> {
        let PythonController { name, controls, .. } = self.controller;
        let body: Vec<u8> = inputs
            .iter()
            .flat_map(|input| input.to_ne_bytes())
            .collect();
        let decode = |reply: &[u8]| {
            if reply.len() != size_of_val(action) {
                return Err(build_malformed_error("a wrong length"));
            }
            for (value, bytes) in action.iter_mut().zip(reply.as_chunks().0) {
                *value = f32::from_ne_bytes(*bytes);
            }
            match controls {
                Controls::Actions(names) if !(0.0..names.len() as f32).contains(&action[0]) => {
                    Err(build_malformed_error("a wrong action index"))
                }
                _ => Ok(()),
            }
        };
        (self.worker.as_mut()).map_or(Ok(()), |worker| {
            worker.send_request(Kind::Act, &body, decode)
        })?;
        for (value, output) in action.iter_mut().zip(controls.outputs()) {
            if value.is_nan() {
                return Err(Error::Plant(format!(
                    "{name}: on seed {}, it returned NaN for the output `{}`",
                    self.seed, output.name
                )));
            }
            *value = output.clamp_and_round(*value);
        }
        Ok(())
    }
}

impl Drop for PythonEpisode<'_> {
    fn drop(&mut self) {
        let healthy = self.worker.take().filter(Worker::is_healthy);
        lock(&self.controller.idle).extend(healthy);
    }
}
