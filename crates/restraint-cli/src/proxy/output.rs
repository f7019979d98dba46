//! Logs. A thread writes each stream, so that a reader who stalls costs lines and not requests.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

/// Lines that may wait for each stream. Any more are dropped, and counted.
const BACKLOG: usize = 4096;
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

pub(super) static ACCESS: LazyLock<Sink> = LazyLock::new(|| Sink::new(io::stdout()));
static EVENTS: LazyLock<Sink> = LazyLock::new(|| Sink::new(io::stderr()));
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub(super) struct Sink(SyncSender<Message>);

enum Message {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

impl Sink {
    fn new(stream: impl Write + Send + 'static) -> Self {
        let (sender, messages) = sync_channel(BACKLOG);
        std::thread::spawn(move || {
            let mut stream = BufWriter::new(stream);
            while let Ok(first) = messages.recv() {
                // There is nowhere left to say that a log can't be written.
                for message in std::iter::once(first).chain(messages.try_iter()) {
                    match message {
                        Message::Line(line) => drop(stream.write_all(&line)),
                        Message::Flush(done) => drop((stream.flush(), done.send(()))),
                    }
                }
                drop(stream.flush());
            }
        });
        Self(sender)
    }

    pub(super) fn send(&self, line: Vec<u8>) {
        if self.0.try_send(Message::Line(line)).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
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
pub(super) fn start() {
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(|| &*EVENTS);
    // Nothing would read a span, and each costs time.
    let wanted = filter_fn(|it| it.is_event() && it.target().starts_with("restraint"));
    let wanted = wanted.with_max_level_hint(tracing::Level::INFO);
    tracing_subscriber::registry()
        .with(wanted)
        .with(lines)
        .init();
}

/// Waits briefly for the lines that have been sent.
pub(super) fn flush() {
    for sink in [&ACCESS, &EVENTS].into_iter().filter_map(LazyLock::get) {
        let (done, flushed) = sync_channel(1);
        if sink.0.try_send(Message::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(LONGEST_FLUSH);
        }
    }
}

pub(super) fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}
