//! Owns the sockets, and acts on signals and changed files: a reload or a drain.

use std::sync::Arc;

use restraint::BoxError;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{error, info, warn};

use super::args::Args;
use super::downstream::{self, SocketState};
use super::listen::Listening;
use super::routes::{Plan, Role, SocketConfig, SocketId};
use super::signals::{Signal, Signals};
use super::workers::Workers;
use super::{admin, log, watch};
use crate::settings::{Settings, Sources};

/// A socket that is being served. Dropping it closes the socket and drains its connections.
struct Socket {
    id: SocketId,
    state: Arc<SocketState>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.state.close();
    }
}

/// Where a configuration gets its socket from.
enum Source {
    Kept(Arc<SocketState>),
    Bound(Listening),
}

struct Supervisor {
    args: Args,
    plan: Option<Plan>,
    sockets: Vec<Socket>,
    /// The tasks that a drain waits for.
    tasks: TaskTracker,
    workers: Arc<Workers>,
    status: Arc<admin::Status>,
    /// Runs while there is an admin socket.
    admin_task: Option<AbortOnDropHandle<()>>,
    /// What the latest load read, whether or not it succeeded.
    sources: Sources,
}

pub(crate) async fn supervise(
    args: Args,
    settings: Settings,
    sources: Sources,
    workers: Arc<Workers>,
) -> Result<(), BoxError> {
    // Before any socket opens, so that no signal meets its default of killing the process.
    let mut signals = Signals::new()?;
    let mut supervisor = Supervisor {
        args,
        plan: None,
        sockets: Vec::new(),
        tasks: TaskTracker::new(),
        workers,
        status: Arc::default(),
        admin_task: None,
        sources,
    };
    supervisor.apply(settings)?;
    while supervisor.next_signal(&mut signals).await == Signal::Reload {
        let result = supervisor.reload().await;
        match &result {
            Ok(()) => info!("reloaded"),
            Err(why) => error!("the reload failed, and the old settings stay in force: {why}"),
        }
        supervisor.status.record_reload(result);
    }
    tokio::select! {
        () = supervisor.drain() => {}
        () = signals.stopped() => {
            warn!("told again to stop, so the requests in flight are dropped");
        }
    }
    Ok(())
}

impl Supervisor {
    async fn next_signal(&self, signals: &mut Signals) -> Signal {
        let is_watching = self.plan.as_ref().is_some_and(|plan| plan.general.watch);
        tokio::select! {
            signal = signals.next() => signal,
            () = watch::changed(&self.sources), if is_watching => Signal::Reload,
        }
    }

    async fn reload(&mut self) -> Result<(), BoxError> {
        let args = self.args.clone();
        let load = move || Sources::record(|| args.settings());
        let (settings, sources) = tokio::task::spawn_blocking(load).await?;
        self.sources = sources;
        let settings = settings?;
        let workers = self.plan.as_ref().map(|plan| plan.general.workers);
        if workers != Some(settings.general.workers) {
            warn!("`workers` changes only at a restart");
        }
        self.apply(settings)
    }

    /// Everything that can fail comes before anything changes.
    fn apply(&mut self, settings: Settings) -> Result<(), BoxError> {
        let warnings = settings.notes().into_iter().chain(settings.warnings());
        // First, since making the plan changes the running limits.
        let sources = self.find_or_bind(SocketId::all(&settings))?;
        let (plan, configs) = Plan::new(settings, self.plan.as_ref(), &self.status, &self.workers)?;

        log::set_format(plan.general.event_log);
        for warning in warnings {
            warn!(code = warning.code, "{warning}");
        }
        self.admin_task = configs.iter().find_map(|config| match &config.role {
            Role::Admin(admin) => {
                let task = tokio::spawn(admin::keep_watch(Arc::clone(admin)));
                Some(AbortOnDropHandle::new(task))
            }
            Role::Proxy(_) => None,
        });
        let mut old_sockets = std::mem::take(&mut self.sockets);
        for (config, source) in configs.into_iter().zip(sources) {
            match source {
                Source::Kept(state) => {
                    state.set_config(config);
                    let is_kept = |old: &mut Socket| Arc::ptr_eq(&old.state, &state);
                    self.sockets.extend(old_sockets.extract_if(.., is_kept));
                }
                Source::Bound(listener) => self.sockets.push(self.open(listener, config)),
            }
        }
        self.plan = Some(plan);
        Ok(())
    }

    fn find_or_bind(&self, ids: Vec<SocketId>) -> Result<Vec<Source>, BoxError> {
        // Several listeners may ask for port 0, and each keeps a socket of its own.
        let mut unclaimed: Vec<&Socket> = self.sockets.iter().collect();
        let mut sources = Vec::new();
        for id in ids {
            if let Some(index) = unclaimed.iter().position(|old| old.id == id) {
                sources.push(Source::Kept(Arc::clone(&unclaimed.remove(index).state)));
                continue;
            }
            let listener = Listening::bind(&id.address)
                .map_err(|why| format!("can't listen on {}: {why}", id.address))?;
            sources.push(Source::Bound(listener));
        }
        Ok(sources)
    }

    fn open(&self, listener: Listening, config: SocketConfig) -> Socket {
        let id = config.id();
        let address = listener.address().unwrap_or_else(|_| id.address.clone());
        let tasks = if id.is_admin {
            info!("admin listening on {address}");
            // It answers to the end of a drain, and does not hold it up.
            TaskTracker::new()
        } else {
            info!("proxy listening on {address}");
            self.tasks.clone()
        };
        let state = Arc::new(SocketState::new(config));
        tasks.spawn(downstream::accept(
            listener,
            Arc::clone(&state),
            tasks.clone(),
            Arc::clone(&self.workers),
        ));
        Socket { id, state }
    }

    async fn drain(&mut self) {
        let limits = self.plan.as_ref().map(|plan| plan.general.limits);
        let limits = limits.unwrap_or_default();
        self.status.start_stopping();
        if !limits.drain_delay.is_zero() {
            info!(
                "no longer ready, but serving for another {:?}",
                limits.drain_delay
            );
            tokio::time::sleep(limits.drain_delay).await;
        }
        let timeout = limits.drain_timeout;
        info!("draining for at most {timeout:?}");
        self.status.start_draining();
        let drained = tokio::time::timeout(timeout, self.close_listeners()).await;
        if drained.is_err() {
            warn!("the drain ran out of time, so the requests in flight are dropped");
        }
    }

    /// An application needs its way out until it has answered, so listeners that may be outbound
    /// stay open while the others drain.
    async fn close_listeners(&mut self) {
        let is_listener = |socket: &mut Socket| !socket.id.is_admin;
        let mut listeners: Vec<Socket> = self.sockets.extract_if(.., is_listener).collect();
        let mut states = Vec::new();
        for socket in &listeners {
            socket.state.start_draining();
            states.push(Arc::clone(&socket.state));
        }
        listeners.retain(|socket| socket.state.config().may_be_outbound());
        if !listeners.is_empty() {
            downstream::wait_for_inbound_requests(&states).await;
        }
        drop(listeners);
        self.tasks.close();
        self.tasks.wait().await;
    }
}
