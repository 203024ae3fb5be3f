//! The two files in which a worker keeps what its parent needs after a crash or a hang: the call in
//! progress, and the FMU's last log message.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::Mutex;

use memmap2::MmapMut;

use super::ffi::{self, DISCARD, OK, Status, WARNING};
use crate::description::Version;
use crate::lock;

const PROGRESS_FILE: &str = "treeforge-progress";
const MESSAGE_FILE: &str = "treeforge-message";
const MAX_MESSAGE_BYTES: usize = 1000;
/// Later warnings of a process are not printed.
const MAX_PRINTED_WARNINGS: usize = 50;

/// What a worker is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Load,
    Instantiate,
    SetupExperiment,
    EnterInitializationMode,
    ExitInitializationMode,
    Set,
    Get,
    DoStep,
    Terminate,
    FreeInstance,
}

impl Call {
    pub const ALL: [Self; 10] = [
        Self::Load,
        Self::Instantiate,
        Self::SetupExperiment,
        Self::EnterInitializationMode,
        Self::ExitInitializationMode,
        Self::Set,
        Self::Get,
        Self::DoStep,
        Self::Terminate,
        Self::FreeInstance,
    ];

    /// The name of its function. That of a getter or a setter lacks its type.
    pub fn format_name(self, version: Version) -> String {
        match (self, version) {
            (Self::Load, _) => "the loading of its library".to_owned(),
            (Self::Instantiate, Version::Fmi3) => "fmi3InstantiateCoSimulation".to_owned(),
            _ => format!("fmi{version}{self:?}"),
        }
    }
}

/// The words of the progress file.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    /// The number of FMI calls so far, which shows that the worker is not hung.
    CallCount,
    Call,
    /// The number of episodes that the process has begun.
    EpisodeCount,
    /// The index of the current item within its request.
    ItemIndex,
    Seed,
    /// The number of complete steps of the episode.
    StepCount,
}

const PROGRESS_BYTES: usize = size_of::<u64>() * (Field::StepCount as usize + 1);

/// The bytes of the progress file: mapped in the worker, so that a write takes no system call.
pub(crate) struct Progress<B = MmapMut>(B);

impl<B: AsRef<[u8]>> Progress<B> {
    #[inline]
    pub fn get(&self, field: Field) -> u64 {
        u64::from_ne_bytes(self.0.as_ref().as_chunks().0[field as usize])
    }

    pub fn get_call(&self) -> Call {
        let call = Call::ALL.get(self.get(Field::Call) as usize);
        call.copied().unwrap_or(Call::Load)
    }
}

impl Progress<Vec<u8>> {
    /// The progress of the worker in `directory`; zeros if it has not started.
    pub fn read(directory: &Path) -> Self {
        let mut bytes = fs::read(directory.join(PROGRESS_FILE)).unwrap_or_default();
        bytes.resize(PROGRESS_BYTES, 0);
        Self(bytes)
    }
}

impl Progress {
    /// Creates both files in the working directory.
    pub fn create() -> io::Result<Self> {
        lock(&LOG).file = Some(File::create(MESSAGE_FILE)?);
        let mut file = File::create_new(PROGRESS_FILE)?;
        file.write_all(&[0; PROGRESS_BYTES])?;
        ffi::map_file(&file).map(Self)
    }

    #[inline]
    pub fn set(&mut self, field: Field, value: u64) {
        self.0.as_chunks_mut().0[field as usize] = value.to_ne_bytes();
    }

    #[inline]
    pub fn increment(&mut self, field: Field) {
        self.set(field, self.get(field) + 1);
    }

    #[inline]
    pub fn begin_call(&mut self, call: Call) {
        self.increment(Field::CallCount);
        self.set(Field::Call, call as u64);
    }
}

struct Log {
    file: Option<File>,
    /// The status of the stored message, if it belongs to this episode.
    status: Status,
    warning_count: usize,
}

static LOG: Mutex<Log> = Mutex::new(Log {
    file: None,
    status: OK,
    warning_count: 0,
});

/// Stores `message` with a NUL after it, unless it would hide an error of this episode.
pub(crate) fn record_message(status: Status, message: &[u8]) {
    let log = &mut *lock(&LOG);
    let message = &message[..message.len().min(MAX_MESSAGE_BYTES)];
    // A failure to log cannot be reported.
    if status == WARNING && log.warning_count < MAX_PRINTED_WARNINGS {
        log.warning_count += 1;
        let _ = writeln!(io::stderr(), "FMU warning: {}", format_message(message));
    }
    if let Some(file) = log.file.as_mut()
        && (status >= DISCARD || log.status < DISCARD)
    {
        log.status = status;
        let _ = (file.rewind()).and_then(|()| file.write_all(&[message, b"\0"].concat()));
    }
}

/// Lets any message replace an error of the previous episode.
pub(crate) fn release_message() {
    lock(&LOG).status = OK;
}

/// The last message of the worker in `directory`.
pub(crate) fn read_last_message(directory: &Path) -> Option<String> {
    let bytes = fs::read(directory.join(MESSAGE_FILE)).ok()?;
    Some(format_message(bytes.split(|&byte| byte == 0).next()?)).filter(|text| !text.is_empty())
}

/// `message` on one line, without control characters.
fn format_message(message: &[u8]) -> String {
    let text = String::from_utf8_lossy(message).replace(char::is_control, " ");
    text.trim().to_owned()
}
