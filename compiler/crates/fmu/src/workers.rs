//! The worker processes of one FMU: it spreads requests over them, replaces them, and words their faults.

use std::ops::Range;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use treeforge_equations::{Equations, Model, widen_decimal};
use treeforge_policy::syntax::Cursor;
use treeforge_policy::{Error, Hint, Interface, Result};
use treeforge_rollout::gym::Console;

use crate::archive::Archive;
use crate::binding::Resolver;
use crate::description::{ModelDescription, Version};
use crate::directory::TemporaryDirectory;
use crate::launch::{WORKER_ARGUMENT, build_command};
use crate::process::{Fault, FaultKind, Process};
use crate::protocol::{Isolation, Request, Setup, WorkerOptions, encode_message};
use crate::worker::status::{Call, Field};
use crate::{Options, lock, resolve_archive_path};

/// The most items in one request.
const MAX_CHUNK_SIZE: usize = 4096;
/// The least work in a request that hides its round trip.
const MIN_CHUNK_NANOS: f64 = 3e5;
/// Episodes differ in length, so each thread takes several chunks.
const CHUNKS_PER_THREAD: usize = 4;

/// A compiled `.plant` file that has a `model` line.
pub(crate) struct CoupledPlant<'a> {
    pub text: &'a str,
    pub path: &'a Path,
    pub interface: &'a Interface,
    pub equations: &'a Equations,
    pub model: &'a Model,
}

pub(crate) struct Workers {
    archive_path: PathBuf,
    pub archive_checksum: u32,
    /// The FMU's variables that the `.plant` file does not read.
    pub other_signal_names: Vec<String>,
    pub isolation: Isolation,
    /// Whether an episode has a seed. One of a fit has parameters instead.
    pub has_seeds: bool,
    version: Version,
    options: Options,
    /// The encoded [`Setup`].
    setup: Vec<u8>,
    pub console: Arc<Console>,
    has_noted_recovery: AtomicBool,
    idle: Mutex<Vec<Process>>,
    /// Last, so that it is dropped after the processes.
    directory: TemporaryDirectory,
}

impl Workers {
    /// Checks and unpacks the FMU of `plant`. None of its code runs yet.
    pub fn new(plant: &CoupledPlant<'_>, options: &Options) -> Result<Self> {
        let (model, origin) = (plant.model, plant.path.display().to_string());
        let source = Cursor::new(plant.text, &origin);
        let archive_path = resolve_archive_path(plant.path, &model.path);
        if let Err(cause) = fs::metadata(&archive_path) {
            let message = format!("cannot open {}: {cause}", archive_path.display());
            return Err(source.build_error(model.path.span.clone(), &message));
        }
        let mut archive = Archive::open(&archive_path)?;
        let description = archive.read_description()?;
        let library = archive.find_library(&description)?;
        let (binding, other_signal_names) = Resolver::new(&description, source).bind(model)?;

        let directory = TemporaryDirectory::new(options)?;
        let root = directory.path.join("fmu");
        archive.unpack(&root)?;
        let period = plant.interface.period.map_or(1.0, widen_decimal);
        let setup = Setup {
            interface: plant.interface.clone(),
            equations: plant.equations.clone(),
            coupling: model.coupling.clone(),
            binding,
            version: description.version,
            library: root.join(library),
            token: description.token.clone(),
            resources: format_resource_location(&root.join("resources"), description.version),
            start_time: description.start_time,
            tolerance: description.tolerance,
            step_size: period / f64::from(model.substeps),
            substeps: model.substeps,
        };
        let workers = Self {
            archive_checksum: archive.checksum,
            other_signal_names,
            isolation: match description.is_single_instance {
                true => Isolation::Library,
                false => Isolation::Instance,
            },
            has_seeds: true,
            version: description.version,
            options: options.clone(),
            setup: encode_message(&setup).map_err(Error::io(&archive_path))?,
            archive_path,
            console: Arc::default(),
            has_noted_recovery: AtomicBool::new(false),
            idle: Mutex::default(),
            directory,
        };
        workers.check_step_size(&description, setup.step_size);
        Ok(workers)
    }

    fn check_step_size(&self, description: &ModelDescription, step_size: f64) {
        if let Some(internal) = description.fixed_internal_step_size
            && let ratio = step_size / internal
            && (ratio - ratio.round()).abs() > 1e-6 * ratio
        {
            self.print_note(&format!(
                "has a fixed internal step of {internal} s, which does not divide `period / substeps` ({step_size} s), so its readings fall at other times"
            ));
        }
    }

    pub fn print_note(&self, text: &str) {
        (self.console).print_note(&format!("{} {text}", self.archive_path.display()));
    }

    pub fn spawn(&self, is_verbose: bool) -> Result<Process> {
        let options = WorkerOptions {
            parent_id: std::process::id(),
            isolation: self.isolation,
            is_verbose,
        };
        let spawn = || {
            let command = build_command(&self.options, WORKER_ARGUMENT)?;
            let mut process = Process::spawn(command, &self.directory.path, &self.console)?;
            process.send(&self.setup, self.options.timeout);
            process.send(&encode_message(&options)?, self.options.timeout);
            io::Result::Ok(process)
        };
        spawn().map_err(|cause| {
            let path = self.archive_path.display();
            Error::Plant(format!(
                "{path}: a worker process cannot be started: {cause}"
            ))
        })
    }

    /// An idle process, or else a new one.
    pub fn acquire(&self) -> Result<Process> {
        let idle_process = lock(&self.idle).pop();
        idle_process.map_or_else(|| self.spawn(false), Ok)
    }

    /// Keeps `process` for a later request, unless it is exhausted.
    pub fn release(&self, process: Process) {
        if !process.is_exhausted {
            lock(&self.idle).push(process);
        }
    }

    /// The results of the first items of `request`.
    pub fn exchange<T: DeserializeOwned>(
        &self,
        process: &mut Process,
        request: &Request<impl Serialize>,
    ) -> Result<Vec<T>, Box<Fault>> {
        let request = encode_message(request).expect("a request holds only numbers and strings");
        process.exchange(&request, self.options.timeout)
    }

    /// One result for each of `count` items, which take about `item_nanos` each. An error is that of
    /// the first item that fails, on any number of threads.
    pub fn run_items<C: Serialize, T: DeserializeOwned + Send>(
        &self,
        (count, item_nanos): (usize, f64),
        build_request: impl Fn(Range<usize>) -> Request<C> + Sync,
    ) -> Result<Vec<T>> {
        let chunk_size = match (self.isolation, rayon::current_num_threads()) {
            (Isolation::Process, _) => 1,
            (_, 1) => MAX_CHUNK_SIZE,
            (_, thread_count) => (count / (CHUNKS_PER_THREAD * thread_count))
                .max((MIN_CHUNK_NANOS / item_nanos) as usize)
                .clamp(1, MAX_CHUNK_SIZE),
        };
        let (next_start, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let take_chunks = |_| {
            let mut chunks = Vec::new();
            while !has_failed.load(Ordering::Relaxed)
                && let start = next_start.fetch_add(chunk_size, Ordering::Relaxed)
                && start < count
            {
                let results = self.run_chunk(start..count.min(start + chunk_size), &build_request);
                has_failed.fetch_or(results.is_err(), Ordering::Relaxed);
                chunks.push((start, results));
            }
            chunks
        };
        let thread_count = rayon::current_num_threads().min(count.div_ceil(chunk_size));
        let mut chunks: Vec<_> = (0..thread_count)
            .into_par_iter()
            .flat_map_iter(take_chunks)
            .collect();
        chunks.sort_by_key(|chunk| chunk.0);
        let mut results = Vec::with_capacity(count);
        for (_, chunk) in chunks {
            results.extend(chunk?);
        }
        Ok(results)
    }

    fn run_chunk<C: Serialize, T: DeserializeOwned>(
        &self,
        items: Range<usize>,
        build_request: &impl Fn(Range<usize>) -> Request<C>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::with_capacity(items.len());
        while results.len() < items.len() {
            let (start, mut process) = (items.start + results.len(), self.acquire()?);
            match self.exchange(&mut process, &build_request(start..items.end)) {
                Ok(first_results) => results.extend(first_results),
                Err(fault) => {
                    let offset = fault.progress.get(Field::ItemIndex) as usize;
                    let index = start + offset.min(items.end - start - 1);
                    let request = build_request(index..index + 1);
                    let (_, result) =
                        self.retry(&fault, |process| self.exchange(process, &request))?;
                    // The results before the fault were lost with the process.
                    results.extend(self.run_chunk(start..index, build_request)?);
                    results.extend(result);
                }
            }
            self.release(process);
        }
        Ok(results)
    }

    /// Runs the episode that had `fault` again, in a new process with the FMU's logging on. A fault
    /// that came from earlier episodes then disappears, and one that recurs has its messages.
    pub fn retry<T>(
        &self,
        fault: &Fault,
        run_episode: impl FnOnce(&mut Process) -> Result<T, Box<Fault>>,
    ) -> Result<(Process, T)> {
        let is_first_episode = fault.progress.get(Field::EpisodeCount) <= 1;
        if let FaultKind::Timeout = fault.kind
            && (is_first_episode || fault.progress.get_call() == Call::DoStep)
        {
            return Err(self.build_error(fault));
        }
        let mut process = self.spawn(true)?;
        process.is_exhausted = true;
        let result = run_episode(&mut process).map_err(|fault| self.build_error(&fault))?;
        if !self.has_noted_recovery.swap(true, Ordering::Relaxed) {
            let text = self.describe_fault(fault).replace('\n', "; ");
            self.print_note(&format!("{text}. The episode succeeded in a new process, and such faults are not noted again"));
        }
        Ok((process, result))
    }

    pub fn build_error(&self, fault: &Fault) -> Error {
        let (path, text) = (self.archive_path.display(), self.describe_fault(fault));
        let error = Error::Plant(format!("{path} {text}"));
        match fault.kind {
            FaultKind::Timeout => error.with_hint(Hint::RaisePlantTimeout),
            _ => error,
        }
    }

    fn describe_fault(&self, fault: &Fault) -> String {
        const MAX_PRINTED_LINES: usize = 5;
        let Fault {
            kind,
            progress,
            last_message,
            last_lines,
        } = fault;
        let call = progress.get_call().format_name(self.version);
        let cause = match kind {
            FaultKind::Failure(cause) => cause.clone(),
            FaultKind::Crash(Some(status)) => format!("crashed in {call} ({status})"),
            FaultKind::Crash(None) => format!("crashed in {call}"),
            FaultKind::Timeout => {
                let seconds = self.options.timeout.as_secs_f64();
                format!("did not return from {call} within {seconds} s")
            }
        };
        let steps = format!("after {} steps", progress.get(Field::StepCount));
        let mut lines = vec![match self.has_seeds {
            true => format!(
                "failed on seed {} {steps}: it {cause}",
                progress.get(Field::Seed)
            ),
            false => format!("failed {steps}: it {cause}"),
        }];
        lines.extend(
            last_message
                .iter()
                .map(|message| format!("its last message: {message}")),
        );
        let printed: Vec<&str> = last_lines.lines().collect();
        let printed = &printed[printed.len().saturating_sub(MAX_PRINTED_LINES)..];
        lines.extend(printed.iter().map(|line| format!("it printed: {line}")));
        lines.join("\n")
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // Told all at once, the workers exit side by side.
        lock(&self.idle).iter_mut().for_each(Process::close_input);
    }
}

/// FMI 2 takes a file URI, and FMI 3 a path that ends in a separator.
fn format_resource_location(path: &Path, version: Version) -> String {
    let text = path.to_string_lossy();
    if version == Version::Fmi3 {
        return format!("{text}{MAIN_SEPARATOR}");
    }
    let encode = |byte: u8| match byte {
        _ if char::from(byte) == MAIN_SEPARATOR => "/".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b"-._~/:".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    let encoded: String = text.trim_start_matches('/').bytes().map(encode).collect();
    format!("file:///{encoded}")
}
