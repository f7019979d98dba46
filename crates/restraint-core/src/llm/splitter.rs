//! Cuts a stream of server-sent events into the data of each.

/// The longest event that is read. OpenAI's first and last repeat the request's tools.
pub(super) const MAX_EVENT: usize = 4 << 20;

#[derive(Debug, Default)]
pub(super) struct Splitter {
    /// The event's data so far, and after it the line that is still coming.
    buffer: Vec<u8>,
    line_start: usize,
    is_line_empty: bool,
    is_too_long: bool,
    after_cr: bool,
}

impl Splitter {
    /// Hands `take` the data of each event that `bytes` complete, or `None` if that is too long.
    pub(super) fn feed(&mut self, mut bytes: &[u8], mut take: impl FnMut(Option<&[u8]>)) {
        while let Some(first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && *first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            self.is_line_empty &= piece.is_empty();
            self.is_too_long |= self.buffer.len() + piece.len() > MAX_EVENT;
            if !self.is_too_long {
                self.buffer.extend_from_slice(piece);
            }
            let Some(end) = end else { return };
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
            if std::mem::replace(&mut self.is_line_empty, true) {
                self.end_event(&mut take);
            } else {
                self.end_line();
            }
        }
    }

    /// The stream has ended, perhaps with no empty line after its last event.
    pub(super) fn finish(&mut self, take: impl FnMut(Option<&[u8]>)) {
        self.feed(b"\n\n\n", take);
    }

    pub(super) fn memory(&self) -> usize {
        self.buffer.capacity()
    }

    /// Frees the event that is coming, which then counts as too long.
    pub(super) fn skip_event(&mut self) {
        self.is_too_long |= !self.buffer.is_empty();
        (self.buffer, self.line_start) = (Vec::new(), 0);
    }

    /// Gemini writes an error as bare JSON, so a line that is no field counts as data.
    fn end_line(&mut self) {
        let line = &self.buffer[self.line_start..];
        let other_fields: [&[u8]; 4] = [b":", b"event:", b"id:", b"retry:"];
        if line.starts_with(b"data:") {
            self.buffer[self.line_start..][..b"data:".len()].fill(b' ');
        } else if other_fields.iter().any(|field| line.starts_with(field)) {
            self.buffer.truncate(self.line_start);
        }
        self.line_start = self.buffer.len();
    }

    fn end_event(&mut self, take: &mut impl FnMut(Option<&[u8]>)) {
        if std::mem::take(&mut self.is_too_long) {
            take(None);
        } else if !self.buffer.trim_ascii().is_empty() {
            take(Some(self.buffer.trim_ascii()));
        }
        self.buffer.clear();
        // Most events are small, and a stream may stay open for long.
        self.buffer.shrink_to(4096);
        self.line_start = 0;
    }
}
