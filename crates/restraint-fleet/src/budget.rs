use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, future};

use restraint::Purpose;
use restraint::SharedBudget;
use restraint::policy::{BudgetPolicy, Policy};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::SetupError;
use crate::error::Cause;
use crate::server::Server;
use crate::store::{Store, TOKEN};
use crate::worker::{Ask, MAX_ASKS, PATIENCE, Shared, Worker};

/// A retry budget that all processes with the same server and name share.
///
/// Successes are counted in memory and reported in batches, so a first attempt never waits for the
/// server. A retry waits for it for at most 250 ms. While the server is slow or down, retries come
/// from a small local allowance, and one warning is logged.
///
/// Clones share one connection, which closes when the last is dropped.
#[derive(Clone)]
pub struct FleetBudget {
    shared: Arc<Shared>,
    asks: mpsc::Sender<Ask>,
}

impl FleetBudget {
    /// The budget of the dependency `name`, on the server that `policy.fleet` names.
    ///
    /// It returns at once, and connects on a task of the current tokio runtime.
    ///
    /// # Errors
    ///
    /// If [`check`](Self::check) fails or there is no runtime. An unreachable server is no error.
    pub fn new(name: &str, policy: &BudgetPolicy) -> Result<Self, SetupError> {
        let server = Self::server(name, policy).map_err(SetupError)?;
        let runtime = Handle::try_current().map_err(|_| SetupError(Cause::NoRuntime))?;
        let shared = Shared::new(name, server.address(), policy);
        Ok(Self::start(shared, server, &runtime))
    }

    /// Checks the settings without connecting.
    ///
    /// # Errors
    ///
    /// If `policy.fleet` is not the URL of a server, or another setting is out of range.
    pub fn check(policy: &BudgetPolicy) -> Result<(), SetupError> {
        Self::server("", policy).map(drop).map_err(SetupError)
    }

    /// Whether the server answered in time when it was last asked, at most 5 s ago.
    pub fn is_connected(&self) -> bool {
        self.tokens().is_some()
    }

    fn server(name: &str, policy: &BudgetPolicy) -> Result<Server, Cause> {
        let whole = Policy::default().budget(policy.clone());
        whole.validate().map_err(Cause::Policy)?;
        Server::new(name, policy)
    }

    pub(crate) fn start(shared: Shared, store: impl Store, runtime: &Handle) -> Self {
        let shared = Arc::new(shared);
        let (asks, inbox) = mpsc::channel(MAX_ASKS);
        runtime.spawn(Worker::new(Arc::clone(&shared), store, inbox).run());
        Self { shared, asks }
    }
}

impl SharedBudget for FleetBudget {
    fn earn(&self) {
        if self.shared.is_down.load(Relaxed) {
            self.shared.allowance.earn();
        } else if self.shared.successes.fetch_add(1, Relaxed) == 0 {
            self.shared.has_successes.notify_one();
        }
    }

    fn take(&self, purpose: Purpose) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        let (answer, answered) = oneshot::channel();
        if self.shared.is_down.load(Relaxed) || self.asks.try_send(Ask { purpose, answer }).is_err()
        {
            return Box::pin(future::ready(self.shared.take_locally(purpose)));
        }
        let shared = Arc::clone(&self.shared);
        Box::pin(async move {
            match tokio::time::timeout(PATIENCE, answered).await {
                Ok(Ok(granted)) => granted,
                _ => shared.take_locally(purpose),
            }
        })
    }

    fn tokens(&self) -> Option<f64> {
        let available = self.shared.available.load(Relaxed);
        (available != Shared::UNKNOWN).then(|| available as f64 / TOKEN)
    }
}

impl fmt::Debug for FleetBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FleetBudget")
            .field("name", &self.shared.name)
            .field("server", &self.shared.address)
            .field("tokens", &self.tokens())
            .finish_non_exhaustive()
    }
}
