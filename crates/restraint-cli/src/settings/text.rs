//! Reading a text file as an editor on any system may have saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_FILE_SIZE: u64 = 4 << 20;

/// Reads UTF-8, or UTF-16 with a byte order mark, with any kind of line ending.
pub(super) fn read(path: &Path) -> io::Result<String> {
    let decoder = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?);
    let mut bytes = Vec::new();
    decoder.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    // A comment in an older encoding is no reason to refuse the file.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
