//! Owns the sockets, and acts on signals: a reload or a drain.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use restraint::BoxError;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::{error, info, warn};

use super::connection::{self, Door};
use super::plan::Plan;
use super::{Args, admin};
use crate::settings::Settings;

/// Connections that the kernel may hold until they are accepted.
const BACKLOG: u32 = 4096;

/// A socket that is being served. Dropping it closes the socket and drains its connections.
struct Socket {
    /// See [`Site::identity`](super::plan::Site::identity).
    identity: (SocketAddr, bool),
    door: Arc<Door>,
    _close: DropGuard,
}

struct Supervisor {
    args: Args,
    plan: Option<Plan>,
    sockets: Vec<Socket>,
    admin_socket: Option<Socket>,
    tasks: TaskTracker,
    status: Arc<admin::Status>,
}

enum Signal {
    Reload,
    Stop,
}

pub(super) async fn supervise(args: Args, settings: Settings) -> Result<(), BoxError> {
    // Before any socket opens, so that no signal meets its default of killing the process.
    let mut signals = Signals::new()?;
    let mut supervisor = Supervisor {
        args,
        plan: None,
        sockets: Vec::new(),
        admin_socket: None,
        tasks: TaskTracker::new(),
        status: Arc::default(),
    };
    supervisor.apply(settings)?;
    while let Signal::Reload = signals.next().await {
        let result = supervisor.reload().await;
        match &result {
            Ok(()) => info!("reloaded"),
            Err(why) => error!("the reload failed, and the old settings stay in force: {why}"),
        }
        (supervisor.status).reloaded(result.err().map(|why| why.to_string()));
    }
    tokio::select! {
        () = supervisor.drain() => {}
        () = async { while let Signal::Reload = signals.next().await {} } => {
            warn!("told again to stop, so the requests in flight are dropped");
        }
    }
    Ok(())
}

impl Supervisor {
    async fn reload(&mut self) -> Result<(), BoxError> {
        let args = self.args.clone();
        let settings = tokio::task::spawn_blocking(move || args.settings()).await??;
        let workers = self.plan.as_ref().map(|plan| plan.general.workers);
        if workers != Some(settings.general.workers) {
            warn!("`workers` changes only at a restart");
        }
        self.apply(settings)
    }

    /// Everything that can fail comes before anything changes.
    fn apply(&mut self, settings: Settings) -> Result<(), BoxError> {
        let (plan, sites) = Plan::new(settings, self.plan.as_ref(), &self.status)?;
        let old = self.sockets.iter().chain(&self.admin_socket);
        let mut unclaimed: Vec<_> = old.map(|socket| socket.identity).collect();
        let mut bound = Vec::new();
        for site in &sites {
            match unclaimed.iter().position(|old| *old == site.identity()) {
                Some(at) => {
                    unclaimed.remove(at);
                    bound.push(None);
                }
                None => bound
                    .push(Some(bind(site.address).map_err(|why| {
                        format!("can't listen on {}: {why}", site.address)
                    })?)),
            }
        }

        let mut old = std::mem::take(&mut self.sockets);
        old.extend(self.admin_socket.take());
        for (site, listener) in sites.into_iter().zip(bound) {
            let identity @ (asked, is_admin) = site.identity();
            let socket = match (
                listener,
                old.iter().position(|old| old.identity == identity),
            ) {
                (Some(listener), _) => {
                    let address = listener.local_addr().unwrap_or(asked);
                    let kind = if is_admin { "admin" } else { "proxy" };
                    info!("{kind} listening on {address}");
                    // The admin socket answers to the end of a drain, and does not hold it up.
                    let tasks = if is_admin {
                        TaskTracker::new()
                    } else {
                        self.tasks.clone()
                    };
                    let door = Arc::new(Door {
                        site: ArcSwap::from_pointee(site),
                        open: 0.into(),
                        inbound: 0.into(),
                        is_draining: false.into(),
                        closing: CancellationToken::new(),
                    });
                    tasks.spawn(connection::accept(listener, door.clone(), tasks.clone()));
                    Socket {
                        identity,
                        _close: door.closing.clone().drop_guard(),
                        door,
                    }
                }
                (None, Some(at)) => {
                    let socket = old.remove(at);
                    socket.door.site.store(Arc::new(site));
                    socket
                }
                (None, None) => continue,
            };
            if is_admin {
                self.admin_socket = Some(socket);
            } else {
                self.sockets.push(socket);
            }
        }
        self.plan = Some(plan);
        Ok(())
    }

    /// An application needs its way out until it has answered, so listeners that may be outbound
    /// stay open while the others drain.
    async fn drain(&mut self) {
        let limits = self.plan.as_ref().map(|plan| plan.general.limits);
        let patience = limits.unwrap_or_default().drain_timeout;
        info!("draining for at most {patience:?}");
        self.status.start_draining();
        let drained = async {
            let doors: Vec<_> = self.sockets.iter().map(|it| it.door.clone()).collect();
            (doors.iter()).for_each(|door| door.is_draining.store(true, Relaxed));
            (self.sockets).retain(|socket| socket.door.site.load().may_be_outbound());
            if !self.sockets.is_empty() {
                connection::until_quiet(&doors).await;
            }
            self.sockets.clear();
            self.tasks.close();
            self.tasks.wait().await;
        };
        if tokio::time::timeout(patience, drained).await.is_err() {
            warn!("the drain ran out of time, so the requests in flight are dropped");
        }
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        Ok(Self([
            signal(SignalKind::hangup())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    async fn next(&mut self) -> Signal {
        let [hangup, terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = hangup.recv() => Signal::Reload,
            _ = terminate.recv() => Signal::Stop,
            _ = interrupt.recv() => Signal::Stop,
        }
    }
}

#[cfg(not(unix))]
struct Signals;

#[cfg(not(unix))]
impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) -> Signal {
        let _ = tokio::signal::ctrl_c().await;
        Signal::Stop
    }
}
