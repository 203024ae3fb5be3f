//! A worker process, as its parent sees it. It is killed when a call takes too long, and when it is dropped.

use std::io::{self, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tempfile::TempDir;
use treeforge_rollout::gym::Console;

use crate::lock;
use crate::protocol::{Reply, read_message};
use crate::worker::ffi;
use crate::worker::status::{Field, Progress, read_last_message};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a worker may take to free its last instance.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Process {
    shared: Arc<Shared>,
    requests: Option<ChildStdin>,
    replies: BufReader<ChildStdout>,
    last_lines: Receiver<String>,
    /// Whether it must start no further episode.
    pub is_exhausted: bool,
    /// Dropping it ends the watchdog.
    _watchdog: Sender<()>,
    /// Its working directory.
    directory: TempDir,
}

/// What the watchdog reaches too.
struct Shared {
    /// The child, and its status once it has been stopped.
    child: Mutex<(Child, Option<ExitStatus>)>,
    /// The time limit of one FMI call while the parent waits, and otherwise `None`.
    timeout: Mutex<Option<Duration>>,
    timed_out: AtomicBool,
}

/// Why a request failed, after which the process is gone.
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub progress: Progress<Vec<u8>>,
    pub last_message: Option<String>,
    /// The end of what it printed.
    pub last_lines: String,
}

pub(crate) enum FaultKind {
    /// An FMI call failed with this cause.
    Failure(String),
    Crash(Option<ExitStatus>),
    Timeout,
}

impl Process {
    /// Starts `command` in a new directory below `parent_directory`.
    pub fn spawn(
        mut command: Command,
        parent_directory: &Path,
        console: &Arc<Console>,
    ) -> io::Result<Self> {
        let directory = TempDir::with_prefix_in("worker-", parent_directory)?;
        let mut child = command
            .current_dir(&directory)
            .stderr(Stdio::piped())
            .spawn()?;
        let replies = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let output = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let ((line_sender, last_lines), (watchdog, dropped)) = (mpsc::channel(), mpsc::channel());
        let process = Self {
            requests: child.stdin.take(),
            replies: BufReader::new(replies),
            shared: Arc::new(Shared {
                child: Mutex::new((child, None)),
                timeout: Mutex::default(),
                timed_out: AtomicBool::new(false),
            }),
            last_lines,
            is_exhausted: false,
            _watchdog: watchdog,
            directory,
        };
        let (console, shared) = (Arc::clone(console), Arc::clone(&process.shared));
        let path = process.directory.path().to_owned();
        thread::Builder::new().spawn(move || shared.watch(&path, &dropped))?;
        thread::Builder::new().spawn(move || line_sender.send(console.relay(output)))?;
        Ok(process)
    }

    /// Sends messages that have no reply. If that fails, so does the next exchange.
    pub fn send(&mut self, messages: &[u8], timeout: Duration) {
        *lock(&self.shared.timeout) = Some(timeout);
        let _ = (self.requests.as_mut()).map(|requests| requests.write_all(messages));
    }

    /// The results of the first items of `request`. Each FMI call may take `timeout`.
    pub fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &[u8],
        timeout: Duration,
    ) -> Result<Vec<T>, Box<Fault>> {
        self.send(request, timeout);
        let reply = read_message::<Result<Reply<T>, String>>(&mut self.replies);
        *lock(&self.shared.timeout) = None;
        let failure = match reply {
            Ok(Ok(reply)) if !reply.results.is_empty() => {
                self.is_exhausted |= reply.is_exhausted;
                return Ok(reply.results);
            }
            Ok(Err(cause)) => Some(cause),
            _ => None,
        };
        self.is_exhausted = true;
        let status = self.shared.stop();
        Err(Box::new(Fault {
            kind: match failure {
                Some(cause) => FaultKind::Failure(cause),
                None if self.shared.timed_out.load(Ordering::Relaxed) => FaultKind::Timeout,
                None => FaultKind::Crash(status),
            },
            progress: Progress::read(self.directory.path()),
            last_message: read_last_message(self.directory.path()),
            last_lines: self
                .last_lines
                .recv_timeout(EXIT_TIMEOUT)
                .unwrap_or_default(),
        }))
    }

    /// Tells the process to exit, without waiting for it.
    pub fn close_input(&mut self) {
        self.requests = None;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.close_input();
        *lock(&self.shared.timeout) = Some(EXIT_TIMEOUT);
        // The pipe closes when the process exits, or when the watchdog kills it.
        let _ = io::copy(&mut self.replies, &mut io::sink());
        self.shared.stop();
        let _ = self.last_lines.recv_timeout(EXIT_TIMEOUT);
    }
}

impl Shared {
    /// Counts ticks and reads no clock, so that time spent suspended is not held against the FMU.
    fn watch(&self, directory: &Path, dropped: &Receiver<()>) {
        let (mut watched_count, mut waited) = (0, Duration::ZERO);
        while dropped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let Some(timeout) = *lock(&self.timeout) else {
                waited = Duration::ZERO;
                continue;
            };
            let call_count = Progress::read(directory).get(Field::CallCount);
            if call_count == watched_count {
                waited += POLL_INTERVAL;
            } else {
                (watched_count, waited) = (call_count, Duration::ZERO);
            }
            // A child that the FMU has forked keeps the pipes open after a crash.
            let has_exited = !matches!(lock(&self.child).0.try_wait(), Ok(None));
            if has_exited || waited >= timeout {
                self.timed_out.store(!has_exited, Ordering::Relaxed);
                self.stop();
                return;
            }
        }
    }

    /// Kills the process and all that it has started, and gives its status.
    fn stop(&self) -> Option<ExitStatus> {
        let (child, status) = &mut *lock(&self.child);
        if status.is_none() {
            ffi::kill_process_group(child.id());
            // This fails only if it has exited.
            let _ = child.kill();
            *status = child.wait().ok();
        }
        *status
    }
}
