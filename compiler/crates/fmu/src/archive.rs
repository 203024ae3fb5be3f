//! An FMU's ZIP archive, checked before anything is unpacked.

use std::collections::BTreeSet;
use std::env::consts::{ARCH, DLL_EXTENSION, OS};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use treeforge_policy::{Error, Result, files};
use zip::ZipArchive;

use crate::description::{ModelDescription, Version};

pub(crate) const DESCRIPTION_FILE: &str = "modelDescription.xml";
/// The limit on the archive, and on all its files together when they are unpacked.
const MAX_BYTES: u64 = 1 << 30;
const MAX_DESCRIPTION_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 50_000;

pub(crate) struct Archive {
    path: PathBuf,
    zip: ZipArchive<BufReader<File>>,
    /// The normalized relative path of each entry. That of a directory ends in `/`.
    names: Vec<String>,
    /// The CRC-32 of the whole file.
    pub checksum: u32,
}

/// The directory in `binaries` that holds this machine's library.
pub(crate) fn get_host_platform(version: Version) -> String {
    let system = if OS == "macos" { "darwin" } else { OS };
    match (version, ARCH) {
        (Version::Fmi2, "x86" | "x86_64") => {
            format!("{}{}", system.replace("windows", "win"), usize::BITS)
        }
        _ => format!("{ARCH}-{system}"),
    }
}

/// The path of a library for `platform` within an archive.
pub(crate) fn format_library_path(platform: &str, model_identifier: &str) -> String {
    format!("binaries/{platform}/{model_identifier}.{DLL_EXTENSION}")
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let reject = |cause: String| Error::content(path, cause);
        let metadata = fs::metadata(path).map_err(Error::io(path))?;
        if !metadata.is_file() {
            return Err(reject("is not a file; an FMU is a ZIP archive".into()));
        }
        if metadata.len() > MAX_BYTES {
            let limit = MAX_BYTES >> 30;
            return Err(reject(format!("larger than the limit of {limit} GiB")));
        }
        let mut file = BufReader::new(File::open(path).map_err(Error::io(path))?);
        let checksum = compute_checksum(&mut file).map_err(Error::io(path))?;
        let zip = ZipArchive::new(file).map_err(|cause| {
            reject(format!(
                "is not an FMU, or is truncated or corrupt: {cause}"
            ))
        })?;
        Ok(Self {
            names: list_entries(&zip).map_err(reject)?,
            path: path.to_owned(),
            zip,
            checksum,
        })
    }

    pub fn read_description(&mut self) -> Result<ModelDescription> {
        let Some(index) = self.names.iter().position(|name| name == DESCRIPTION_FILE) else {
            let cause = format!("is not an FMU: it has no {DESCRIPTION_FILE} at its top level");
            return Err(Error::content(&self.path, cause));
        };
        let mut bytes = Vec::new();
        self.copy_entry(index, &mut bytes)?;
        ModelDescription::parse(&files::decode(&bytes))
            .map_err(|cause| Error::content(&self.path, cause))
    }

    /// The relative path of the library for this machine.
    pub fn find_library(&self, description: &ModelDescription) -> Result<String> {
        let identifier = &description.model_identifier;
        // Exporters use either version's name for a platform, and FMI 2 has none for 64-bit Arm.
        let platforms = [
            get_host_platform(description.version),
            get_host_platform(Version::Fmi2),
            get_host_platform(Version::Fmi3),
        ];
        let libraries =
            (platforms.iter()).map(|platform| format_library_path(platform, identifier));
        if let Some(library) = libraries.clone().find(|name| self.names.contains(name)) {
            return Ok(library);
        }
        let available: BTreeSet<&str> = (self.names.iter())
            .filter(|name| !name.ends_with('/'))
            .filter_map(|name| Some(name.strip_prefix("binaries/")?.split_once('/')?.0))
            .collect();
        let host = &platforms[0];
        let found = match Vec::from_iter(available).join(", ") {
            list if list.is_empty() => "it has no binaries".to_owned(),
            list => format!("it has binaries for {}", list.escape_debug()),
        };
        let has_sources = self.names.iter().any(|name| name.starts_with("sources/"));
        let alternative = if has_sources {
            ", or compile its sources"
        } else {
            ""
        };
        let cause = format!(
            "has no {} for this platform; {found}. Export it for {host}{alternative}",
            format_library_path(host, identifier).escape_debug()
        );
        Err(Error::content(&self.path, cause))
    }

    /// Writes every entry below `directory`.
    pub fn unpack(&mut self, directory: &Path) -> Result<()> {
        for index in 0..self.names.len() {
            let name = &self.names[index];
            let created = create_entry(&directory.join(name), name.ends_with('/'));
            if let Some(mut file) = created.map_err(|cause| self.build_entry_error(index, cause))? {
                self.copy_entry(index, &mut file)?;
            }
        }
        Ok(())
    }

    fn copy_entry(&mut self, index: usize, output: &mut impl Write) -> Result<()> {
        let mut copy = || {
            let entry = self.zip.by_index(index)?;
            // The limits were checked on the declared sizes.
            let size = entry.size();
            if io::copy(&mut entry.take(size + 1), output)? == size {
                return Ok(());
            }
            Err(io::Error::other("its size differs from the declared one"))
        };
        copy().map_err(|cause| self.build_entry_error(index, cause))
    }

    fn build_entry_error(&self, index: usize, cause: io::Error) -> Error {
        let name = self.names[index].escape_debug();
        let cause = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::FileTooLarge => {
                format!("`{name}` cannot be unpacked: {cause}; set TMPDIR to another directory")
            }
            _ => format!("`{name}` is corrupt or cannot be unpacked: {cause}"),
        };
        Error::content(&self.path, cause)
    }
}

fn compute_checksum(file: &mut BufReader<File>) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = file.fill_buf()? {
        let length = bytes.len();
        hasher.update(bytes);
        file.consume(length);
    }
    file.rewind()?;
    Ok(hasher.finalize())
}

/// The normalized name of each entry, if all are within the limits and stay within the archive.
fn list_entries(zip: &ZipArchive<BufReader<File>>) -> Result<Vec<String>, String> {
    if zip.len() > MAX_ENTRIES {
        return Err(format!("has more than the limit of {MAX_ENTRIES} files"));
    }
    let (mut names, mut total_bytes) = (Vec::new(), 0_u64);
    for index in 0..zip.len() {
        let entry = (zip.by_index_data(index)).map_err(|cause| format!("is corrupt: {cause}"))?;
        let raw_name = String::from_utf8_lossy(entry.name_raw());
        let quoted_name = raw_name.escape_debug();
        let name = normalize_entry_name(&raw_name)
            .ok_or_else(|| format!("the path of its file `{quoted_name}` leaves the archive"))?;
        if entry.is_symlink() {
            return Err(format!(
                "its file `{quoted_name}` is a symbolic link; store a copy of the target instead"
            ));
        }
        total_bytes = total_bytes.saturating_add(entry.size());
        if total_bytes > MAX_BYTES {
            let limit = MAX_BYTES >> 30;
            return Err(format!("unpacks to more than the limit of {limit} GiB"));
        }
        if name == DESCRIPTION_FILE && entry.size() > MAX_DESCRIPTION_BYTES {
            let limit = MAX_DESCRIPTION_BYTES >> 20;
            return Err(format!(
                "its {name} is larger than the limit of {limit} MiB"
            ));
        }
        names.push(name);
    }
    Ok(names)
}

/// `name` with `/` as its separator and no `.` part; `None` if it is absolute or has a `..` part.
fn normalize_entry_name(name: &str) -> Option<String> {
    let name = name.replace('\\', "/");
    let parts: Vec<&str> = (name.split('/'))
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    let has_drive = |part: &&str| cfg!(windows) && part.contains(':');
    if name.starts_with('/') || parts.contains(&"..") || parts.iter().any(has_drive) {
        return None;
    }
    Some(match parts.join("/") {
        path if path.is_empty() => "./".to_owned(),
        path if name.ends_with('/') => path + "/",
        path => path,
    })
}

/// Creates the directory or the file at `path`, and gives the file.
fn create_entry(path: &Path, is_directory: bool) -> io::Result<Option<File>> {
    if is_directory {
        return fs::create_dir_all(path).map(|()| None);
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut options = File::options();
    // Some FMUs run a program from their resources, and ZIP tools often drop its mode.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o700);
    let file = options.write(true).create(true).truncate(true).open(path);
    file.map(Some)
}
