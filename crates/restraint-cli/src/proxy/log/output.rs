//! A thread writes each stream, so that a reader who stalls costs lines and not requests.
//!
//! tracing-appender does the same, but when its queue is full at exit it prints to standard output.
//! With a stalled reader of the access log, the proxy would then never exit.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use super::event::EventFormat;

/// Lines that may wait for each stream. Any more are dropped, and counted.
const MAX_WAITING_LINES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) static ACCESS: LazyLock<Sink> = LazyLock::new(|| Sink::new(io::stdout()));
static EVENTS: LazyLock<Sink> = LazyLock::new(|| Sink::new(io::stderr()));
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub(super) struct Sink {
    sender: SyncSender<Message>,
}

enum Message {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

impl Sink {
    fn new(stream: impl Write + Send + 'static) -> Self {
        let (sender, messages) = sync_channel(MAX_WAITING_LINES);
        std::thread::spawn(move || write_messages(&messages, stream));
        Self { sender }
    }

    pub(super) fn send(&self, line: Vec<u8>) {
        if self.sender.try_send(Message::Line(line)).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
    }
}

/// Errors are ignored, since there is nowhere left to say that a log can't be written.
fn write_messages(messages: &Receiver<Message>, stream: impl Write) {
    let mut stream = BufWriter::new(stream);
    while let Ok(first) = messages.recv() {
        for message in std::iter::once(first).chain(messages.try_iter()) {
            match message {
                Message::Line(line) => {
                    let _ = stream.write_all(&line);
                }
                Message::Flush(done) => {
                    let _ = stream.flush();
                    let _ = done.send(());
                }
            }
        }
        let _ = stream.flush();
    }
}

impl Write for &Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends the library's warnings and the proxy's own events to standard error.
pub(crate) fn start() {
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(io::stderr().is_terminal())
        .event_format(EventFormat)
        .with_writer(|| &*EVENTS);
    // Nothing would read a span, and each costs time.
    let wanted = filter_fn(|site| site.is_event() && site.target().starts_with("restraint"))
        .with_max_level_hint(tracing::Level::INFO);
    tracing_subscriber::registry()
        .with(wanted)
        .with(lines)
        .init();
}

/// Waits briefly for the lines that have been sent.
pub(crate) fn flush() {
    for sink in [&ACCESS, &EVENTS].into_iter().filter_map(LazyLock::get) {
        let (done, flushed) = sync_channel(1);
        if sink.sender.try_send(Message::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

pub(crate) fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}
