//! The parts of a context that its clones share, as a list that grows at the front.

use std::fmt::Debug;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::Duration;

use restraint_core::budget::Bucket;

use super::work::Work;
use super::{Context, InnerReports, ambient};
use crate::Report;
use crate::sync::lock;

type Signal = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

#[derive(Debug, Default)]
pub(crate) struct Node {
    pub(crate) parent: Option<Arc<Node>>,
    /// A second list, searched after `parent`'s: the ambient one, when a request brought its own.
    pub(crate) surrounding: Option<Arc<Node>>,
    pub(crate) tenant: Option<String>,
    pub(crate) allowance: Option<Bucket>,
    pub(crate) cancellation: Option<Box<dyn Cancellation>>,
    /// Where calls in other tasks leave their reports.
    pub(crate) mailbox: Option<Mutex<InnerReports>>,
    /// How long the caller waits once its upload has ended, if that is all that is known.
    pub(crate) max_wait: Option<Duration>,
    /// Set by a server: the work that keeps the request's permit, while there is any.
    pub(crate) work: Option<Mutex<Weak<Work>>>,
    /// Set by a server: whether it only forwards its requests.
    pub(crate) relay: Option<bool>,
    /// Set by a server, for a route's layer inside it.
    #[cfg(feature = "http")]
    pub(crate) server: Option<Served>,
}

/// A server layer that a request has passed, and what it made of the request.
#[cfg(feature = "http")]
#[derive(Debug)]
pub(crate) struct Served {
    pub(crate) engine: Arc<dyn std::any::Any + Send + Sync>,
    /// The id of the `request_context` that it has.
    pub(crate) hook: Option<std::num::NonZeroU64>,
    /// The id of the `route_deadline` that fits.
    pub(crate) route_deadline: Option<std::num::NonZeroU64>,
    /// What the caller or the route asks for.
    pub(crate) priority: Option<crate::Priority>,
    /// Whether it has a `shape_refusal`.
    pub(crate) shapes_refusals: bool,
}

/// Keeps tokio-util out of everything but one impl.
pub(crate) trait Cancellation: Debug + Send + Sync {
    fn is_cancelled(&self) -> bool;
    fn signal(&self) -> Signal;
}

#[cfg(feature = "cancellation")]
impl Cancellation for tokio_util::sync::CancellationToken {
    fn is_cancelled(&self) -> bool {
        self.is_cancelled()
    }

    fn signal(&self) -> Signal {
        Box::pin(self.clone().cancelled_owned())
    }
}

impl Context {
    /// Every node, the nearest first.
    #[inline]
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        let mut next = self.node.as_deref();
        let mut later = Vec::new();
        std::iter::from_fn(move || {
            let node = next.or_else(|| later.pop())?;
            later.extend(node.surrounding.as_deref());
            next = node.parent.as_deref();
            Some(node)
        })
    }

    /// What `pick` finds in the nearest node that has it. Few contexts have a second list, and
    /// the rest are spared the bookkeeping for one.
    #[inline]
    pub(super) fn find<'a, T>(&'a self, pick: impl Fn(&'a Node) -> Option<T>) -> Option<T> {
        let mut node = self.node.as_deref()?;
        while node.surrounding.is_none() {
            if let Some(found) = pick(node) {
                return Some(found);
            }
            node = node.parent.as_deref()?;
        }
        std::hint::cold_path();
        self.nodes().find_map(pick)
    }

    #[inline]
    pub(crate) fn mailbox(&self) -> Option<&Mutex<InnerReports>> {
        self.find(|node| node.mailbox.as_ref())
    }

    /// It searches only the context's own list, which takes no call, since the fast path asks.
    #[inline(always)]
    pub(crate) fn max_wait(&self) -> Option<Duration> {
        let mut node = self.node.as_deref()?;
        while node.max_wait.is_none() {
            node = node.parent.as_deref()?;
        }
        node.max_wait
    }

    /// Whether the nearest server only forwards its requests.
    pub(crate) fn is_relay(&self) -> bool {
        self.find(|node| node.relay).unwrap_or(false)
    }

    /// The servers that the request has passed, the nearest first, each with its engine.
    #[cfg(feature = "http")]
    pub(crate) fn servers<E: 'static>(&self) -> impl Iterator<Item = (&E, &Served)> {
        let servers = self.nodes().filter_map(|node| node.server.as_ref());
        servers.filter_map(|served| Some((served.engine.downcast_ref()?, served)))
    }

    /// Leaves reports for the request that this context came from, and says whether there is one.
    #[inline(never)]
    pub(crate) fn post(&self, reports: InnerReports) -> bool {
        self.mailbox()
            .map(|mailbox| lock(mailbox).merge(reports))
            .is_some()
    }

    /// Reports to the enclosing attempt or handler, or else to the request that this context came from.
    pub(crate) fn tell(&self, report: Report) {
        if !ambient::publish(report.into()) {
            self.post(report.into());
        }
    }

    #[inline(never)]
    pub(super) fn has_fired_signal(&self) -> bool {
        self.nodes()
            .filter_map(|node| node.cancellation.as_deref())
            .any(Cancellation::is_cancelled)
    }

    /// A way to wait for cancellation, if the context can be cancelled.
    #[inline]
    pub(crate) fn cancelled(&self) -> Option<Cancelled> {
        let signals = self.nodes().filter_map(|node| node.cancellation.as_deref());
        self.flags
            .cancellable
            .then(|| Cancelled(signals.map(Cancellation::signal).collect()))
    }
}

pub(crate) struct Cancelled(Vec<Signal>);

impl Cancelled {
    pub(crate) fn poll(&mut self, cx: &mut std::task::Context<'_>) -> Poll<()> {
        let fired = self
            .0
            .iter_mut()
            .any(|signal| signal.as_mut().poll(cx).is_ready());
        if fired {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}
