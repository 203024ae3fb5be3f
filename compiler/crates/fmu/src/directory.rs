//! The temporary directory of an unpacked FMU.
//!
//! A process of its own creates it, and removes it when its standard input closes. So it is removed
//! even if the program that uses it is killed.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use treeforge_policy::{Error, Result};

use crate::Options;
use crate::launch::{DIRECTORY_ARGUMENT, build_command};
use crate::protocol::{PROTOCOL_VERSION, encode_message, read_message};
use crate::worker::ffi;

/// The owner's version, and its directory or the reason that it has none.
type Greeting = (String, Result<PathBuf, String>);

pub(crate) struct TemporaryDirectory {
    pub path: PathBuf,
    owner: Child,
}

impl TemporaryDirectory {
    pub fn new(options: &Options) -> Result<Self> {
        let mut command = build_command(options, DIRECTORY_ARGUMENT)
            .map_err(|cause| Error::Tool(format!("the worker program was not found: {cause}")))?;
        let program = command.get_program().display().to_string();
        let build_error = |cause: String| {
            Error::Tool(format!(
                "`{program}` cannot serve as an FMU's worker: {cause}; call `fmu::run_worker_if_requested` \
                 first in `main`, or set `worker_program` to treeforge {PROTOCOL_VERSION}"
            ))
        };
        let spawned = command.stderr(Stdio::null()).spawn();
        let mut directory = Self {
            path: PathBuf::new(),
            owner: spawned.map_err(|cause| build_error(cause.to_string()))?,
        };
        let output = (directory.owner.stdout.as_mut()).expect("the command has pipes");
        directory.path = match read_message::<Greeting>(output) {
            Ok((version, _)) if version != PROTOCOL_VERSION => {
                return Err(build_error(format!("it has version {version}")));
            }
            Ok((_, path)) => path.map_err(|cause| {
                Error::Tool(format!(
                    "cannot unpack an FMU in {}: {cause}; set TMPDIR to another directory",
                    env::temp_dir().display()
                ))
            })?,
            Err(_) => return Err(build_error("it did not reply".to_owned())),
        };
        Ok(directory)
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        // `wait` closes the owner's input. Neither failure leaves anything to try.
        if !self.owner.wait().is_ok_and(|status| status.success()) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// The `main` of the owner.
pub(crate) fn own_directory() -> io::Result<()> {
    const REMOVAL_ATTEMPTS: usize = 50;
    ffi::ignore_termination_signals();
    let created = tempfile::TempDir::with_prefix("treeforge-fmu-");
    let path = match &created {
        Ok(directory) if directory.path().to_str().is_some() => Ok(directory.path().to_owned()),
        Ok(_) => Err("its path is not UTF-8".to_owned()),
        Err(cause) => Err(cause.to_string()),
    };
    let greeting: Greeting = (PROTOCOL_VERSION.to_owned(), path);
    io::stdout().write_all(&encode_message(&greeting)?)?;
    io::stdout().flush()?;
    let directory = created?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    // Workers that have lost their parent may still write files for a moment.
    for _ in 0..REMOVAL_ATTEMPTS {
        if fs::remove_dir_all(&directory).is_ok() || !directory.path().exists() {
            break;
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
