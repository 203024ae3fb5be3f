//! A Python process that is stopped when it takes too long, and when it is dropped.

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use wait_timeout::ChildExt;

use super::console::Console;
use super::lock;

/// Longer than the script takes to end a plant that is not closing, and all that the plant started.
const GRACE_PERIOD: Duration = Duration::from_secs(4);
/// Keeps a deadline within what the system's clocks can hold.
const MAX_GRACE_PERIOD: Duration = Duration::from_secs(1 << 20);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Settings that the user's own take precedence over: repeatable hashes, and one core a worker.
const DEFAULT_VARIABLES: [(&str, &str); 4] = [
    ("PYTHONHASHSEED", "0"),
    ("OMP_NUM_THREADS", "1"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("MKL_NUM_THREADS", "1"),
];

/// `PYTHONPATH` without the working directory, which an empty entry also names.
fn filter_python_path() -> Option<OsString> {
    let python_path = env::var_os("PYTHONPATH")?;
    env::join_paths(
        env::split_paths(&python_path).filter(|entry| {
            !same_file::is_same_file(Path::new(".").join(entry), ".").unwrap_or(false)
        }),
    )
    .ok()
}

pub(super) struct Process {
    shared: Arc<Shared>,
    replies: BufReader<ChildStdout>,
    last_lines: Receiver<String>,
    /// Dropping it ends the watchdog.
    _watchdog: Sender<()>,
}

/// What the watchdog reaches too.
struct Shared {
    child: Mutex<Child>,
    requests: Mutex<Option<ChildStdin>>,
    /// Counts the starts and the ends of exchanges, so it is odd during one.
    sequence_number: AtomicU64,
    timed_out: AtomicBool,
    /// How long the process may take to exit after its input is closed.
    grace_period: Mutex<Duration>,
}

/// How a process ended.
pub(super) struct ExitReport {
    pub(super) timed_out: bool,
    pub(super) status: Option<ExitStatus>,
    pub(super) last_lines: String,
}

impl Process {
    /// Runs `script` with the `timeout` in seconds as its argument.
    pub(super) fn spawn(
        python: &Path,
        script: &str,
        timeout: Duration,
        imports_from_working_directory: bool,
        console: &Arc<Console>,
    ) -> io::Result<Self> {
        let python_path = filter_python_path().filter(|_| !imports_from_working_directory);
        let mut child = Command::new(python)
            .args([
                "-c",
                script,
                &timeout.min(MAX_GRACE_PERIOD).as_secs_f64().to_string(),
            ])
            .envs(python_path.map(|path| ("PYTHONPATH", path)))
            .envs(
                DEFAULT_VARIABLES
                    .into_iter()
                    .filter(|(name, _)| env::var_os(name).is_none()),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let replies = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let output = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let shared = Arc::new(Shared {
            requests: Mutex::new(child.stdin.take()),
            child: Mutex::new(child),
            sequence_number: AtomicU64::new(0),
            timed_out: AtomicBool::new(false),
            grace_period: Mutex::new(GRACE_PERIOD),
        });
        let (report, last_lines) = mpsc::channel();
        let (watchdog, dropped) = mpsc::channel();
        let (console, watched) = (Arc::clone(console), Arc::clone(&shared));
        let process = Self {
            shared,
            replies: BufReader::new(replies),
            last_lines,
            _watchdog: watchdog,
        };
        thread::Builder::new().spawn(move || report.send(console.relay(output)))?;
        thread::Builder::new().spawn(move || watched.watch(timeout, &dropped))?;
        Ok(process)
    }

    /// Sends `request` and lets `read` take the reply, all within the timeout.
    pub(super) fn exchange<T>(
        &mut self,
        request: &[u8],
        read: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.shared.sequence_number.fetch_add(1, Ordering::Relaxed);
        let sent = match &mut *lock(&self.shared.requests) {
            Some(requests) => requests.write_all(request),
            None => Err(io::ErrorKind::BrokenPipe.into()),
        };
        let reply = sent.and_then(|()| read(&mut self.replies));
        self.shared.sequence_number.fetch_add(1, Ordering::Relaxed);
        reply
    }

    pub(super) fn extend_grace_period(&self, extension: Duration) {
        *lock(&self.shared.grace_period) = GRACE_PERIOD + extension.min(MAX_GRACE_PERIOD);
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.shared.timed_out.load(Ordering::Relaxed)
    }

    /// Tells the process to exit, without waiting for it.
    pub(super) fn close_input(&self) {
        self.shared.close_input();
    }

    pub(super) fn stop(&self) -> ExitReport {
        ExitReport {
            status: self.shared.stop(),
            timed_out: self.has_timed_out(),
            last_lines: self
                .last_lines
                .recv_timeout(5 * POLL_INTERVAL)
                .unwrap_or_default(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    /// Counts ticks and reads no clock, so that time spent suspended is not held against the plant.
    fn watch(&self, timeout: Duration, dropped: &Receiver<()>) {
        let (mut watched, mut waited) = (0, Duration::ZERO);
        while dropped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let sequence_number = self.sequence_number.load(Ordering::Relaxed);
            if sequence_number != watched || sequence_number.is_multiple_of(2) {
                (watched, waited) = (sequence_number, Duration::ZERO);
                continue;
            }
            waited += POLL_INTERVAL;
            if waited >= timeout {
                self.timed_out.store(true, Ordering::Relaxed);
                self.stop();
                return;
            }
        }
    }

    /// Returns whether the process's input is closed.
    fn close_input(&self) -> bool {
        // A writer that is stuck holds the lock, until `stop` kills its reader.
        self.requests
            .try_lock()
            .map(|mut requests| *requests = None)
            .is_ok()
    }

    fn stop(&self) -> Option<ExitStatus> {
        // Only on Unix does the script supervise a plant that hangs.
        let exits_by_itself =
            self.close_input() && (cfg!(unix) || !self.timed_out.load(Ordering::Relaxed));
        let grace_period = if exits_by_itself {
            *lock(&self.grace_period)
        } else {
            GRACE_PERIOD
        };
        let mut child = lock(&self.child);
        child.wait_timeout(grace_period).ok().flatten().or_else(|| {
            child.kill().ok()?;
            child.wait().ok()
        })
    }
}
