//! The calling sequence of FMI co-simulation, for one instance after another.

use std::error::Error;
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use libloading::Library;

use super::ffi::{self, Binary, DISCARD, ERROR, FATAL, NOT_EXPORTED, Status, WARNING};
use super::status::{self, Call, Field, Progress};
use super::transfer::Transfer;
use crate::description::Version;
use crate::protocol::{Isolation, Setup};

/// An FMI call that did not succeed.
pub(crate) struct Failure {
    /// What the FMU did, as in "returned fmi2Error from fmi2DoStep".
    pub cause: String,
    /// Whether the FMU only rejected the episode's values, so that another instance may follow.
    pub is_rejection: bool,
}

pub(crate) struct Instance<'a> {
    setup: &'a Setup,
    reloads_library: bool,
    is_verbose: bool,
    /// The token and the resources. They are never freed, since some FMUs do not copy them.
    strings: [&'static CStr; 2],
    binary: Option<Binary>,
    /// Whether the instance is initialized and has not failed, so that it may be terminated.
    is_running: bool,
    /// The number of communication steps so far.
    step_count: u64,
    pub progress: Progress,
}

impl<'a> Instance<'a> {
    pub fn new(
        setup: &'a Setup,
        isolation: Isolation,
        is_verbose: bool,
        progress: Progress,
    ) -> Self {
        Self {
            setup,
            reloads_library: isolation == Isolation::Library,
            is_verbose,
            strings: [&setup.token, &setup.resources].map(|text| {
                let text = CString::new(text.as_str()).unwrap_or_default();
                &*Box::leak(text.into_boxed_c_str())
            }),
            binary: None,
            is_running: false,
            step_count: 0,
            progress,
        }
    }

    /// Replaces the instance by a new one, which is initialized with `parameters` and `inputs`.
    pub fn restart(
        &mut self,
        parameters: &mut Transfer,
        inputs: &mut Transfer,
    ) -> Result<(), Failure> {
        let Setup {
            version,
            tolerance,
            start_time,
            ..
        } = *self.setup;
        self.progress.increment(Field::EpisodeCount);
        self.free();
        self.instantiate()?;
        let set_up_experiment =
            |binary: &mut Binary| binary.set_up_experiment(tolerance, start_time);
        if version == Version::Fmi2 {
            self.call(Call::SetupExperiment, set_up_experiment)?;
        }
        self.exchange(parameters, Call::Set)?;
        self.call(Call::EnterInitializationMode, |binary| match version {
            Version::Fmi2 => binary.enter_initialization_mode(),
            Version::Fmi3 => set_up_experiment(binary),
        })?;
        self.exchange(inputs, Call::Set)?;
        self.call(Call::ExitInitializationMode, |binary| {
            binary.exit_initialization_mode()
        })?;
        (self.is_running, self.step_count) = (true, 0);
        Ok(())
    }

    fn instantiate(&mut self) -> Result<(), Failure> {
        let (setup, is_verbose) = (self.setup, self.is_verbose);
        let build_failure = |cause| Failure {
            cause,
            is_rejection: false,
        };
        status::release_message();
        if self.binary.is_none() || self.reloads_library {
            self.progress.begin_call(Call::Load);
            // The old library must be unloaded first, for its static variables to be reset.
            self.binary = None;
            let library = load_with_dependencies(&setup.library).map_err(build_failure)?;
            self.binary = Some(Binary::new(library, setup.version));
        }
        let [token, resources] = self.strings;
        let outcome = self.call(Call::Instantiate, |binary| {
            binary.instantiate(token, resources, is_verbose)
        });
        outcome.map_err(|failure| build_failure(failure.cause))
    }

    /// Advances by one period, and returns whether the FMU has ended the simulation.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, Failure> {
        let Setup {
            start_time,
            step_size,
            substeps,
            ..
        } = *self.setup;
        for _ in 0..substeps {
            let time = start_time + self.step_count as f64 * step_size;
            let mut is_terminated = false;
            self.call(Call::DoStep, |binary| {
                let status;
                (status, is_terminated) = binary.do_step(time, step_size);
                if is_terminated && status == DISCARD {
                    WARNING
                } else {
                    status
                }
            })?;
            self.step_count += 1;
            if is_terminated {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gets or sets the values of `transfer`, as `call` says.
    #[inline]
    pub fn exchange(&mut self, transfer: &mut Transfer, call: Call) -> Result<(), Failure> {
        self.progress.begin_call(call);
        let binary = self.binary.as_ref().expect("the library is loaded");
        (transfer.exchange(binary, call == Call::Set)).map_err(|(value_type, status)| {
            let version = self.setup.version;
            self.fail(
                call.format_name(version) + &value_type.format_name(version),
                status,
            )
        })
    }

    /// Terminates and frees the instance, if there is one. Its episode is over, so no status matters.
    pub fn free(&mut self) {
        let Some(binary) = &mut self.binary else {
            return;
        };
        if mem::take(&mut self.is_running) {
            self.progress.begin_call(Call::Terminate);
            binary.terminate();
        }
        self.progress.begin_call(Call::FreeInstance);
        binary.free_instance();
    }

    #[inline]
    fn call(
        &mut self,
        call: Call,
        function: impl FnOnce(&mut Binary) -> Status,
    ) -> Result<(), Failure> {
        self.progress.begin_call(call);
        match function(self.binary.as_mut().expect("the library is loaded")) {
            ..=WARNING => Ok(()),
            status => Err(self.fail(call.format_name(self.setup.version), status)),
        }
    }

    #[cold]
    fn fail(&mut self, function: String, status: Status) -> Failure {
        self.is_running = false;
        let version = self.setup.version;
        let cause = match status {
            NOT_EXPORTED => format!("does not export {function}"),
            _ if self.progress.get_call() == Call::Instantiate => {
                format!("returned no instance from {function}")
            }
            DISCARD if self.progress.get_call() == Call::DoStep => format!(
                "did not complete {function} (fmi{version}Discard); more `substeps` make its steps shorter"
            ),
            DISCARD => format!("returned fmi{version}Discard from {function}"),
            ERROR => format!("returned fmi{version}Error from {function}"),
            FATAL => format!("returned fmi{version}Fatal from {function}"),
            _ => format!("returned the unsupported status {status} from {function}"),
        };
        Failure {
            cause,
            is_rejection: status <= ERROR,
        }
    }
}

/// Loads the library at `path`. The system does not look for its dependencies beside it, so if it
/// fails, those files are loaded first.
fn load_with_dependencies(path: &Path) -> Result<Library, String> {
    let list_siblings = || {
        let entries = path.parent().into_iter().flat_map(fs::read_dir).flatten();
        let paths = entries.flatten().map(|entry| entry.path());
        paths.filter(|sibling| sibling != path).collect()
    };
    let mut siblings: Option<Vec<PathBuf>> = None;
    loop {
        let error = match ffi::load_library(path) {
            Ok(library) => return Ok(library),
            Err(error) => error,
        };
        let siblings = siblings.get_or_insert_with(list_siblings);
        let count = siblings.len();
        siblings.retain(|sibling| ffi::load_library(sibling).map(mem::forget).is_err());
        if siblings.len() == count {
            let cause = error.source().unwrap_or(&error);
            return Err(format!("has a library that cannot be loaded ({cause})"));
        }
    }
}
