//! All `unsafe` code of this crate: the calls into an FMU's library, and a few into the system.
//!
//! The signatures are those of `fmi2FunctionTypes.h` and `fmi3FunctionTypes.h`. No wrapper can make an
//! FMU's own code sound, which is why only a worker process loads it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::path::Path;
use std::ptr::{NonNull, null, null_mut};
use std::{io, mem};

use libloading::Library;
use memmap2::MmapMut;

use super::status::{self, Call};
use crate::description::{ValueType, Version};

/// An `fmi2Status` or `fmi3Status`.
pub(crate) type Status = c_int;
pub(crate) const OK: Status = 0;
pub(crate) const WARNING: Status = 1;
pub(crate) const DISCARD: Status = 2;
pub(crate) const ERROR: Status = 3;
pub(crate) const FATAL: Status = 4;
/// Stands for the status of a function that the library lacks.
pub(crate) const NOT_EXPORTED: Status = Status::MAX;
/// The `fmi2Type` `fmi2CoSimulation`, and the `fmi2StatusKind` `fmi2Terminated`.
const CO_SIMULATION: c_int = 1;
const TERMINATED: c_int = 3;

type Function = unsafe extern "C" fn();
type Handle = *mut c_void;
type Text = *const c_char;
type Logger = unsafe extern "C" fn(Handle, Status, Text, Text);

unsafe extern "C" {
    fn treeforge_prepare_logging(callback: Logger);
    fn treeforge_log_fmi2(_: Handle, _: Text, _: Status, _: Text, _: Text, ...);
}

/// `fmi2CallbackFunctions`: the logger, `calloc`, `free`, no `stepFinished` and no environment.
#[repr(C)]
struct Callbacks(
    unsafe extern "C" fn(Handle, Text, Status, Text, Text, ...),
    unsafe extern "C" fn(usize, usize) -> Handle,
    unsafe extern "C" fn(Handle),
    Option<Function>,
    Option<&'static u8>,
);

static CALLBACKS: Callbacks = Callbacks(treeforge_log_fmi2, libc::calloc, libc::free, None, None);

unsafe extern "C" fn record_message(_: Handle, status: Status, _category: Text, message: Text) {
    if !message.is_null() {
        // SAFETY: FMI passes a string that ends in NUL.
        status::record_message(status, unsafe { CStr::from_ptr(message) }.to_bytes());
    }
}

/// Calls `$function`, which the standard declares with these types, or else gives `$default`.
macro_rules! call {
    ($function:expr, ($($argument:expr => $type:ty),*) -> $result:ty, $default:expr) => {
        match $function {
            // SAFETY: the types are the standard's, the library is loaded, and pointers outlive the call.
            Some(function) => unsafe {
                mem::transmute::<Function, unsafe extern "C" fn($($type),*) -> $result>(function)($($argument),*)
            },
            None => $default,
        }
    };
    ($function:expr, $($argument:expr => $type:ty),*) => {
        call!($function, ($($argument => $type),*) -> Status, NOT_EXPORTED)
    };
}

/// A loaded library with at most one instance. A call without an instance panics.
pub(crate) struct Binary {
    version: Version,
    library: Library,
    instance: Option<NonNull<c_void>>,
    /// The function of each [`Call`] that has one.
    functions: [Option<Function>; Call::ALL.len()],
    /// The getter and the setter of each [`ValueType`].
    accessors: [[Option<Function>; 2]; ValueType::ALL.len()],
}

// SAFETY: FMI allows an instance to be used by any one thread at a time.
unsafe impl Send for Binary {}

pub(crate) fn load_library(path: &Path) -> Result<Library, libloading::Error> {
    // SAFETY: the user has chosen to run this code.
    unsafe { Library::new(path) }
}

impl Binary {
    pub fn new(library: Library, version: Version) -> Self {
        let mut binary = Self {
            version,
            library,
            instance: None,
            functions: Default::default(),
            accessors: Default::default(),
        };
        binary.functions = Call::ALL.map(|call| binary.find_function(&call.format_name(version)));
        binary.accessors = ValueType::ALL.map(|value_type| {
            let name = value_type.format_name(version);
            [Call::Get, Call::Set]
                .map(|call| binary.find_function(&(call.format_name(version) + &name)))
        });
        binary
    }

    fn find_function(&self, name: &str) -> Option<Function> {
        // SAFETY: only `call!` uses the address, with its real type.
        let symbol = unsafe { self.library.get::<Function>(name) };
        symbol.ok().map(|symbol| *symbol)
    }

    #[inline]
    fn get_function(&self, call: Call) -> Option<Function> {
        self.functions[call as usize]
    }

    #[inline]
    fn get_instance(&self) -> Handle {
        self.instance.expect("the FMU is instantiated").as_ptr()
    }

    /// Gives [`ERROR`] for a null instance.
    pub fn instantiate(&mut self, token: &CStr, resources: &CStr, is_verbose: bool) -> Status {
        let (name, token, resources) = (c"plant".as_ptr(), token.as_ptr(), resources.as_ptr());
        let instance = match self.version {
            Version::Fmi2 => call!(self.get_function(Call::Instantiate), (
                name => Text, CO_SIMULATION => c_int, token => Text, resources => Text,
                &CALLBACKS => *const Callbacks, 0 => c_int, is_verbose.into() => c_int
            ) -> Handle, return NOT_EXPORTED),
            // Not visible, no event mode, no early return and no intermediate update.
            Version::Fmi3 => call!(self.get_function(Call::Instantiate), (
                name => Text, token => Text, resources => Text, false => bool, is_verbose => bool,
                false => bool, false => bool, null() => *const u32, 0 => usize,
                null_mut() => Handle, record_message => Logger, None => Option<Function>
            ) -> Handle, return NOT_EXPORTED),
        };
        self.instance = NonNull::new(instance);
        if instance.is_null() { ERROR } else { OK }
    }

    /// `fmi2SetupExperiment`, or `fmi3EnterInitializationMode`. The stop time is not defined.
    pub fn set_up_experiment(&self, tolerance: Option<f64>, start_time: f64) -> Status {
        let (instance, has_tolerance) = (self.get_instance(), tolerance.is_some());
        let tolerance = tolerance.unwrap_or(0.0);
        match self.version {
            Version::Fmi2 => call!(self.get_function(Call::SetupExperiment), instance => Handle,
                has_tolerance.into() => c_int, tolerance => f64, start_time => f64, 0 => c_int, 0.0 => f64),
            Version::Fmi3 => {
                call!(self.get_function(Call::EnterInitializationMode), instance => Handle,
                has_tolerance => bool, tolerance => f64, start_time => f64, false => bool, 0.0 => f64)
            }
        }
    }

    /// FMI 2 only.
    pub fn enter_initialization_mode(&self) -> Status {
        assert_eq!(self.version, Version::Fmi2);
        call!(self.get_function(Call::EnterInitializationMode), self.get_instance() => Handle)
    }

    pub fn exit_initialization_mode(&self) -> Status {
        call!(self.get_function(Call::ExitInitializationMode), self.get_instance() => Handle)
    }

    pub fn terminate(&self) -> Status {
        call!(self.get_function(Call::Terminate), self.get_instance() => Handle)
    }

    /// Frees the instance, if there is one.
    pub fn free_instance(&mut self) {
        if let Some(instance) = self.instance.take() {
            call!(self.get_function(Call::FreeInstance), (instance.as_ptr() => Handle) -> (), ());
        }
    }

    /// The status, and whether the FMU asks to end the simulation. An early return, which was not
    /// allowed, counts as [`DISCARD`].
    #[inline]
    pub fn do_step(&self, time: f64, step_size: f64) -> (Status, bool) {
        let instance = self.get_instance();
        if self.version == Version::Fmi2 {
            let status = call!(self.get_function(Call::DoStep), instance => Handle, time => f64, step_size => f64, 1 => c_int);
            let mut is_terminated = 0;
            if status == DISCARD {
                call!(self.find_function("fmi2GetBooleanStatus"), instance => Handle,
                    TERMINATED => c_int, &mut is_terminated => *mut c_int);
            }
            return (status, is_terminated != 0);
        }
        // An `fmi3Boolean` is read as a byte, since an FMU may write any value to it.
        let ([mut has_event, mut is_terminated, mut is_early], mut end_time) = ([0; 3], 0.0);
        let status = call!(self.get_function(Call::DoStep), instance => Handle, time => f64, step_size => f64, true => bool,
            &mut has_event => *mut u8, &mut is_terminated => *mut u8, &mut is_early => *mut u8,
            &mut end_time => *mut f64);
        let min_status = if is_early == 0 { OK } else { DISCARD };
        (status.max(min_status), is_terminated != 0)
    }

    /// Gets or sets the variables `references`, whose elements are `values`. `T` must have the size of
    /// `value_type` in this version, and accept any bits.
    #[inline]
    pub fn access<T: Number>(
        &self,
        (value_type, is_set): (ValueType, bool),
        references: &[u32],
        values: &mut [T],
    ) -> Status {
        let function = self.accessors[value_type as usize][usize::from(is_set)];
        let (instance, count, length) = (self.get_instance(), references.len(), values.len());
        let (references, values) = (references.as_ptr(), values.as_mut_ptr());
        match self.version {
            Version::Fmi2 => call!(function, instance => Handle, references => *const u32,
                count => usize, values => *mut T),
            Version::Fmi3 => call!(function, instance => Handle, references => *const u32,
                count => usize, values => *mut T, length => usize),
        }
    }
}

/// A primitive that converts from and to `f64`. Integers round and saturate.
pub(crate) trait Number: Copy {
    fn from_f64(value: f64) -> Self;
    fn to_f64(self) -> f64;
}

macro_rules! implement_number {
    ($round:path: $($type:ty),*) => {$(
        impl Number for $type {
            fn from_f64(value: f64) -> Self {
                $round(value) as Self
            }
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}
implement_number!(std::convert::identity: f32, f64);
implement_number!(f64::round_ties_even: i8, u8, i16, u16, i32, u32, i64, u64);

/// Maps `file`, which no other process writes.
pub(crate) fn map_file(file: &File) -> io::Result<MmapMut> {
    // SAFETY: the file is in a private directory, and the parent only reads it.
    unsafe { MmapMut::map_mut(file) }
}

/// Sends standard output to standard error, empties standard input, and routes FMI 2's log messages.
pub(crate) fn redirect_standard_streams() {
    let null_device = if cfg!(windows) { c"NUL" } else { c"/dev/null" };
    // SAFETY: descriptors 0 and 1 stay open, and nothing has used C's `stdout` yet.
    unsafe {
        libc::dup2(libc::open(null_device.as_ptr(), libc::O_RDONLY), 0);
        libc::dup2(2, 1);
        treeforge_prepare_logging(record_message);
    }
}

/// Lets this process outlive a signal that is sent to all processes of a job.
pub(crate) fn ignore_termination_signals() {
    #[cfg(unix)]
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Kills the process group that the process `leader_id` leads, if there is one.
pub(crate) fn kill_process_group(leader_id: u32) {
    #[cfg(unix)]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::killpg(leader_id as libc::pid_t, libc::SIGKILL);
    }
}

/// The peak resident memory of this process, or 0 where that is not known.
pub(crate) fn measure_peak_memory_bytes() -> u64 {
    #[cfg(unix)]
    // SAFETY: zero is valid for each field, and `getrusage` writes only this struct.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }
    }
    #[cfg(not(unix))]
    0
}
