//! Numbered lines of text, however the file was saved.

use std::io::{self, BufRead, BufReader, Read};
use std::str::Utf8Error;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

const MAX_LINE_MIB: usize = 16;

/// Reads UTF-8, or UTF-16 with a byte order mark. A line ends in LF, CRLF or CR.
pub(super) struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    line: Vec<u8>,
    number: u64,
    after_cr: bool,
    ended: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        let input = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .build(input);
        let input = BufReader::with_capacity(1 << 16, input);
        Self {
            input,
            line: Vec::new(),
            number: 0,
            after_cr: false,
            ended: false,
        }
    }

    /// The next line that is not blank, or what is wrong with it.
    pub(super) fn next(&mut self) -> Option<(u64, Result<&str, String>)> {
        while !self.ended {
            self.number += 1;
            let problem = match self.read_line() {
                Ok(length) if length > self.line.len() => {
                    format!("it is longer than {MAX_LINE_MIB} MiB")
                }
                Ok(_) if content(&self.line).is_empty() => continue,
                Ok(_) => {
                    let text = str::from_utf8(content(&self.line));
                    let explain = |error: Utf8Error| match error.error_len() {
                        None => "it is cut short in the middle of a character".to_owned(),
                        Some(_) => "it is not UTF-8; save the file in that encoding".to_owned(),
                    };
                    return Some((self.number, text.map_err(explain)));
                }
                Err(error) => {
                    self.ended = true;
                    format!("can't read from here on: {error}")
                }
            };
            return Some((self.number, Err(problem)));
        }
        None
    }

    /// Keeps as much of a line as is allowed, and returns its whole length.
    fn read_line(&mut self) -> io::Result<usize> {
        self.line.clear();
        let mut length = 0usize;
        loop {
            let bytes = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            if bytes.is_empty() {
                self.ended = true;
                return Ok(length);
            }
            if std::mem::take(&mut self.after_cr) && bytes[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let piece = end.unwrap_or(bytes.len());
            length = length.saturating_add(piece);
            if length <= MAX_LINE_MIB << 20 {
                self.line.extend_from_slice(&bytes[..piece]);
            }
            self.after_cr = bytes.get(piece) == Some(&b'\r');
            self.input.consume(piece + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(length);
            }
        }
    }
}

/// Any line may start with a byte order mark, since files get concatenated.
fn content(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii_end()
}
