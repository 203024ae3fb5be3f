//! How a program starts a worker, and how it becomes one.

use std::io;
use std::path::{self, Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, ffi::OsStr};

use crate::{Options, directory, worker};

/// The only argument of a process that runs an FMU.
pub(crate) const WORKER_ARGUMENT: &str = "--fmu-worker";
/// The only argument of a process that owns the temporary directory.
pub(crate) const DIRECTORY_ARGUMENT: &str = "--fmu-directory";

static CAN_SERVE_AS_WORKER: AtomicBool = AtomicBool::new(false);

/// If this process was started as an FMU's worker, serves its parent and exits. Otherwise it returns,
/// and later workers are started from this program. Call it first in `main`.
pub fn run_worker_if_requested() {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let outcome = match arguments.first().filter(|_| arguments.len() == 1) {
        Some(argument) if argument == WORKER_ARGUMENT => worker::serve_requests(),
        Some(argument) if argument == DIRECTORY_ARGUMENT => directory::own_directory(),
        _ => return CAN_SERVE_AS_WORKER.store(true, Ordering::Relaxed),
    };
    if let Err(cause) = &outcome {
        eprintln!("the worker failed: {cause}");
    }
    process::exit(i32::from(outcome.is_err()));
}

/// The worker program with `argument` and with pipes. It has a process group of its own, so that it
/// can be killed with its children, and so that Ctrl-C reaches only its parent.
pub(crate) fn build_command(options: &Options, argument: impl AsRef<OsStr>) -> io::Result<Command> {
    let mut command = Command::new(find_program(options)?);
    (command.arg(argument).stdin(Stdio::piped())).stdout(Stdio::piped());
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    Ok(command)
}

fn find_program(options: &Options) -> io::Result<PathBuf> {
    match &options.worker_program {
        // A worker starts in a directory of its own.
        Some(program) if program.components().count() > 1 => path::absolute(program),
        Some(program) => Ok(program.clone()),
        None if CAN_SERVE_AS_WORKER.load(Ordering::Relaxed) => {
            // An upgrade during a run unlinks the program, which Linux can still start.
            let running_image = Path::new("/proc/self/exe");
            match env::current_exe()? {
                path if !path.exists() && running_image.exists() => Ok(running_image.to_owned()),
                path => Ok(path),
            }
        }
        None => Ok("treeforge".into()),
    }
}
