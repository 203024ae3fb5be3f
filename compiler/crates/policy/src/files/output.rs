//! Output files: replaced atomically, or streamed if they are pipes, devices or open descriptors.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use atomic_write_file::AtomicWriteFile;

use crate::{Error, Result};

static HAS_USED_STANDARD_OUTPUT: AtomicBool = AtomicBool::new(false);

/// Whether a file has been written to standard output, which must then carry nothing else.
pub fn has_used_standard_output() -> bool {
    HAS_USED_STANDARD_OUTPUT.load(Ordering::Relaxed)
}

/// Writes `bytes` to `path`, as [`write_with`] does.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| {
        out.write_all(bytes.as_ref()).map_err(Error::io(path))
    })
}

/// Replaces the file at `path` with what `fill` writes, completely or not at all.
///
/// It follows symbolic links and keeps the file's mode. `-` is standard output. An open descriptor
/// such as `/dev/stdout`, a pipe or a device is written as a stream, and is never truncated.
pub fn write_with<T>(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    match open_destination(path).map_err(Error::io(path))? {
        Destination::Stream(mut stream) => write_buffered(&mut stream, path, fill),
        Destination::Replacement(mut file) => {
            let result = write_buffered(&mut file, path, fill)?;
            file.commit().map_err(Error::io(path))?;
            Ok(result)
        }
    }
}

/// The file name that the temporary file `name` was to receive. A process leaves one behind if it
/// is killed just before the rename, or on a file system without unnamed files.
pub fn parse_temporary_name(name: &str) -> Option<&str> {
    let (target, suffix) = name.strip_prefix('.')?.rsplit_once('.')?;
    (suffix.len() == 6 && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some(target)
}

enum Destination {
    Stream(Box<dyn Write>),
    Replacement(AtomicWriteFile),
}

fn open_destination(path: &Path) -> io::Result<Destination> {
    let target = follow_links(path)?;
    let descriptor = parse_descriptor(&target);
    if path == Path::new("-") || descriptor == Some(1) {
        HAS_USED_STANDARD_OUTPUT.store(true, Ordering::Relaxed);
        return Ok(Destination::Stream(Box::new(io::stdout())));
    }
    if descriptor == Some(2) {
        return Ok(Destination::Stream(Box::new(io::stderr())));
    }
    // Opening it also rejects a read-only file, which a rename would replace.
    match File::options().append(true).open(&target) {
        Ok(file) if descriptor.is_some() || !file.metadata()?.is_file() => {
            Ok(Destination::Stream(Box::new(file)))
        }
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
        _ => AtomicWriteFile::open(&target).map(Destination::Replacement),
    }
}

/// The end of the chain of symbolic links at `path`, which need not exist, or the descriptor in it.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    // Linux's limit.
    const MAX_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() || parse_descriptor(&path).is_some() {
            return Ok(path);
        }
        let target = path.read_link()?;
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// The number of this process's file descriptor that `path` names, if it names one.
fn parse_descriptor(path: &Path) -> Option<u32> {
    let number = path.file_name()?.to_str()?.parse().ok()?;
    (path.parent()?.canonicalize().ok()? == Path::new("/dev/fd").canonicalize().ok()?)
        .then_some(number)
}

fn write_buffered<T>(
    destination: &mut dyn Write,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let mut out = BufWriter::new(destination);
    let result = fill(&mut out)?;
    out.flush().map_err(Error::io(path))?;
    Ok(result)
}
