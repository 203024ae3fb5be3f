//! Bounded reading and atomic writing.

mod output;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use output::{has_used_standard_output, parse_temporary_name, write, write_with};

use crate::{Error, Result};

/// The largest policy, rule template or settings file that is read.
pub const MAX_SOURCE_BYTES: u64 = 32 << 20;

/// Reads a whole file of at most [`MAX_SOURCE_BYTES`].
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(Error::io(path))?;
    if bytes.len() as u64 > MAX_SOURCE_BYTES {
        let cause = format!("larger than the limit of {} MiB", MAX_SOURCE_BYTES >> 20);
        return Err(Error::content(path, cause));
    }
    Ok(bytes)
}

/// Turns a file's bytes into text: UTF-8, or what its byte-order mark names.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Reads a whole text file of at most [`MAX_SOURCE_BYTES`].
pub fn read_text(path: &Path) -> Result<String> {
    read(path).map(|bytes| decode(&bytes))
}

/// Rejects an `output` that is one of a command's `inputs`, under any name.
pub fn ensure_distinct(output: &Path, inputs: &[&Path]) -> Result<()> {
    let is_output =
        |input: &&Path| output.is_file() && same_file::is_same_file(output, input).unwrap_or(false);
    if inputs.iter().any(is_output) {
        return Err(Error::content(
            output,
            "is an input of this command; choose another output file",
        ));
    }
    Ok(())
}
