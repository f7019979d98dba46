//! Reading a text file as an editor on any system may have saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_SETTINGS_MIB: u64 = 4;

/// Reads a file of settings.
pub(super) fn read(path: &Path) -> io::Result<String> {
    read_up_to(path, MAX_SETTINGS_MIB)
}

/// Reads UTF-8, or UTF-16 with a byte order mark, with any kind of line ending.
pub(crate) fn read_up_to(path: &Path, mib: u64) -> io::Result<String> {
    let decoder = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(File::open(path)?);
    let mut bytes = Vec::new();
    decoder.take((mib << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > mib << 20 {
        return Err(io::Error::other(format!("it is larger than {mib} MiB")));
    }
    // A comment in an older encoding is no reason to refuse the file.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
