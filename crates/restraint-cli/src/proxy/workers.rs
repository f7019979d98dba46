//! The threads that serve clients.
//!
//! Each has a runtime of its own, and keeps the connections that it is given. Threads that shared a
//! runtime would pass each request from one core's cache to another's, and contend for the lock of
//! an HTTP/2 connection.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

use super::io::Socket;

/// A runtime has two for its poller, one to wake it, and one for signals.
const FILES_PER_WORKER: u64 = 4;

/// Dropping it drops the connections that are left, and waits for the threads to end.
pub(crate) struct Workers {
    /// Empty if there is one worker, which is then the thread that accepts.
    workers: Vec<Worker>,
    stop: CancellationToken,
}

struct Worker {
    runtime: Handle,
    thread: JoinHandle<()>,
    /// Each of its connections holds a clone, and so is counted.
    connections: Arc<()>,
}

pub(crate) fn new_runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

impl Workers {
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let mut all = Self {
            workers: Vec::new(),
            stop: CancellationToken::new(),
        };
        while count > 1 && all.workers.len() < count {
            all.workers.push(Worker::start(all.stop.clone())?);
        }
        Ok(all)
    }

    /// How many files they keep open for themselves.
    pub(crate) fn files(&self) -> u64 {
        self.workers.len() as u64 * FILES_PER_WORKER
    }

    /// Has a connection served by the worker that has the fewest.
    pub(crate) fn assign<F>(
        &self,
        socket: Socket,
        serve: impl FnOnce(Socket) -> F,
    ) -> io::Result<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let load = |worker: &&Worker| Arc::strong_count(&worker.connections);
        let Some(worker) = self.workers.iter().min_by_key(load) else {
            tokio::spawn(serve(socket));
            return Ok(());
        };
        let _entered = worker.runtime.enter();
        // Boxed, or the task would have room for it twice.
        let serving = Box::pin(serve(register_again(socket)?));
        let counted = Arc::clone(&worker.connections);
        tokio::spawn(async move {
            serving.await;
            drop(counted);
        });
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.cancel();
        for worker in self.workers.drain(..) {
            // A panic has been printed already.
            let _ = worker.thread.join();
        }
    }
}

impl Worker {
    fn start(stop: CancellationToken) -> io::Result<Self> {
        let runtime = new_runtime()?;
        Ok(Self {
            runtime: runtime.handle().clone(),
            thread: thread::Builder::new()
                .name("worker".into())
                .spawn(move || {
                    runtime.block_on(stop.cancelled());
                    // A name lookup can't be interrupted, and must not hold up the exit.
                    runtime.shutdown_background();
                })?,
            connections: Arc::default(),
        })
    }
}

/// Moves a socket to the current runtime's poller.
fn register_again(socket: Socket) -> io::Result<Socket> {
    match socket {
        Socket::Left(tcp) => TcpStream::from_std(tcp.into_std()?).map(Socket::Left),
        #[cfg(unix)]
        Socket::Right(unix) => {
            tokio::net::UnixStream::from_std(unix.into_std()?).map(Socket::Right)
        }
        #[cfg(not(unix))]
        Socket::Right(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::thread::ThreadId;

    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;
    use tokio::sync::oneshot;

    use super::*;

    /// A client whose connection is held open, and the thread that serves it.
    async fn connect(workers: &Workers) -> (TcpStream, ThreadId) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await;
        let socket = Socket::Left(listener.accept().await.unwrap().0);
        let (sender, thread) = oneshot::channel();
        let serve = |mut socket: Socket| async move {
            sender.send(thread::current().id()).unwrap();
            let _ = socket.read_u8().await;
        };
        workers.assign(socket, serve).unwrap();
        (client.unwrap(), thread.await.unwrap())
    }

    #[tokio::test]
    async fn connections_are_spread_evenly_and_end_with_the_workers() {
        let workers = Workers::start(2).unwrap();
        let (mut client, first) = connect(&workers).await;
        let (_second, second) = connect(&workers).await;
        let (_third, third) = connect(&workers).await;
        let (_fourth, fourth) = connect(&workers).await;
        assert_ne!(first, second);
        assert_eq!((third, fourth), (first, second));
        drop(workers);
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn a_single_worker_is_the_thread_that_accepts() {
        let (_client, thread) = connect(&Workers::start(1).unwrap()).await;
        assert_eq!(thread, thread::current().id());
    }
}
