//! Decompresses and decodes the bytes of a log to text.

use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use quick_xml::events::Event;
use treeforge_policy::{Error, Result};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// Enough for an XML declaration.
const PREFIX_BYTES: u64 = 1024;

/// The message for a name that holds U+FFFD, which stands for bytes that could not be decoded.
pub(super) const NOT_UTF_8: &str = "is not UTF-8; save the file as UTF-8";

/// A log, decompressed and decoded to UTF-8.
pub(super) struct Source<'a> {
    pub(super) text: Box<dyn Read + 'a>,
    pub(super) is_xml: bool,
}

impl<'a> Source<'a> {
    /// The encoding is UTF-8, unless a byte-order mark or an XML declaration names another.
    pub(super) fn open(bytes: impl Read + 'a, origin: &Path) -> Result<Self> {
        let (mut prefix, mut bytes) = peek_prefix(bytes).map_err(Error::io(origin))?;
        if prefix.starts_with(GZIP_MAGIC) {
            (prefix, bytes) = peek_prefix(MultiGzDecoder::new(bytes)).map_err(Error::io(origin))?;
        }
        let encoding =
            find_declared_encoding(&prefix).map_err(|cause| Error::content(origin, cause))?;
        let text = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding))
            .bom_override(true)
            .build(bytes);
        Ok(Self {
            text: Box::new(text),
            is_xml: encoding.decode(&prefix).0.trim_start().starts_with('<'),
        })
    }
}

/// The first bytes of `source`, and a reader that still yields them.
fn peek_prefix<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut prefix = Vec::new();
    (source.by_ref().take(PREFIX_BYTES)).read_to_end(&mut prefix)?;
    Ok((prefix.clone(), Box::new(Cursor::new(prefix).chain(source))))
}

fn find_declared_encoding(prefix: &[u8]) -> Result<&'static Encoding, String> {
    let mut reader = quick_xml::Reader::from_reader(prefix.trim_ascii_start());
    let Ok(Event::Decl(declaration)) = reader.read_event() else {
        return Ok(UTF_8);
    };
    let Some(Ok(label)) = declaration.encoding() else {
        return Ok(UTF_8);
    };
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    Encoding::for_label_no_replacement(label.as_bytes())
        .map(Encoding::output_encoding)
        .ok_or_else(|| {
            format!("the declared encoding {label:?} is unknown; save the file as UTF-8")
        })
}
