//! What a request hands down to the calls made on its behalf, and what they report back.
//!
//! | File | Job |
//! |-|-|
//! | this one, [`node`] | The [`Context`]: its deadline and flags, and the parts that clones share |
//! | [`ambient`] | The thread-local through which calls find the context and leave their reports |
//! | [`reports`] | How the reports of several calls are merged |
//! | [`nesting`] | How a layer tells another layer from a handler |
//! | [`scope`], [`ext`] | The futures that set a context, or read the reports |
//! | [`work`] | How work on another thread keeps its request's permit |

pub(crate) mod ambient;
mod ext;
pub(crate) mod nesting;
mod node;
mod reports;
mod scope;
mod work;

use std::sync::Arc;
use std::time::Duration;

pub use ext::{CallExt, Fallback, Reported};
#[cfg(feature = "http")]
pub(crate) use node::Served;
pub(crate) use node::{Cancelled, Node};
pub(crate) use reports::InnerReports;
use restraint_core::Moment;
use restraint_core::budget::{Bucket, Payer, Purpose};
pub(crate) use restraint_core::retry::Owner;
pub use scope::{Scope, spawn};
use tokio::time::Instant;
pub use work::{KeptPermit, spawn_blocking};

use crate::{Priority, clock};

/// A request's deadline, priority, tenant, cancellation and retry ownership.
///
/// A server layer installs one around each handler, and every call that the handler makes finds
/// it there, so nothing is passed by hand. An HTTP request may also carry one as an extension.
/// A spawned task starts without it: use [`spawn`], or [`scope`](Self::scope) a clone.
///
/// Clones share the request's retry allowance, and their calls report to the same request.
///
/// ```
/// # use std::time::Duration;
/// use restraint::{Context, Priority};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let context = Context::current().with_timeout(Duration::from_secs(1)).with_priority(Priority::Sheddable);
/// context.scope(async { assert!(Context::current().remaining() <= Some(Duration::from_secs(1))) }).await;
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Context {
    /// When the wait for a response ends.
    pub(crate) deadline: Moment,
    /// When a response's body must have ended. It is later than `deadline` only where that is an
    /// attempt timeout, which does not count a body that keeps arriving.
    pub(crate) body_deadline: Moment,
    pub(crate) flags: Flags,
    pub(crate) node: Option<Arc<Node>>,
}

#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub(crate) struct Flags {
    /// The number that the nearest retry layer in this process gave the attempt.
    pub(crate) attempt: u8,
    pub(crate) priority: Priority,
    pub(crate) owner: Owner,
    pub(crate) deadline_set_by: SetBy,
    /// A retry that no budget has been charged for.
    pub(crate) unpaid: bool,
    /// Part of a retry, here or at a caller.
    pub(crate) retry: bool,
    pub(crate) reconciling: bool,
    /// Some node has a cancellation signal.
    pub(crate) cancellable: bool,
}

/// Whose deadline a context has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetBy {
    Caller,
    /// It is a client layer's own setting, so to outlast it is the dependency's fault.
    Dependency,
    /// A server will cut its handler off at that moment, so the handler's calls end a little before.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "servers need HTTP"))]
    Server,
}

impl Flags {
    const NONE: Self = Self {
        attempt: 1,
        priority: Priority::Normal,
        owner: Owner::Nearest,
        deadline_set_by: SetBy::Caller,
        unpaid: false,
        retry: false,
        reconciling: false,
        cancellable: false,
    };
}

impl Context {
    /// A context that inherits nothing.
    pub const fn new() -> Self {
        Self {
            deadline: Moment::NEVER,
            body_deadline: Moment::NEVER,
            flags: Flags::NONE,
            node: None,
        }
    }

    /// The context of the request being served, or a new one outside any.
    pub fn current() -> Self {
        ambient::share()
    }

    /// A fresh context for finding out what became of an ambiguous write. Its calls are
    /// [critical](Priority::Critical), and their retries may spend the budget's reserve.
    pub const fn reconciliation() -> Self {
        let mut context = Self::new();
        context.flags.priority = Priority::Critical;
        context.flags.reconciling = true;
        context
    }

    /// A context for work that outlives this one's request. It has the same tenant and priority,
    /// but no deadline, cancellation or retry allowance. Its calls make their own retries, and do
    /// not report to the request.
    ///
    /// ```
    /// # async fn send_receipt() {}
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// tokio::spawn(restraint::Context::current().detached().scope(send_receipt()));
    /// # }
    /// ```
    #[must_use]
    pub fn detached(&self) -> Self {
        let context = Self::new().with_priority(self.priority());
        match self.tenant() {
            Some(tenant) => context.with_tenant(tenant),
            None => context,
        }
    }

    /// Ends within `timeout` from now. A deadline is never extended.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.until(clock::now() + timeout)
    }

    /// Ends by `deadline`. A deadline is never extended.
    #[must_use]
    pub fn with_deadline(self, deadline: Instant) -> Self {
        self.until(clock::moment(deadline))
    }

    /// Sets the priority.
    #[must_use]
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.flags.priority = priority;
        self
    }

    /// Sets the tenant. Only printable ASCII of at most 256 bytes is sent on.
    #[must_use]
    pub fn with_tenant(self, tenant: impl Into<String>) -> Self {
        self.extend(Node {
            tenant: Some(tenant.into()),
            ..Node::default()
        })
    }

    /// Allows this many retries to all calls in the context together, in place of any inherited
    /// allowance.
    #[must_use]
    pub fn with_retry_allowance(self, retries: u32) -> Self {
        self.extend(Node {
            allowance: Some(Bucket::fixed(retries)),
            ..Node::default()
        })
    }

    /// Says that the caller does its own retrying: every layer and hop below makes one attempt.
    #[must_use]
    pub fn with_retries_owned(mut self) -> Self {
        self.flags.owner = Owner::Above;
        self
    }

    /// Ends calls, with their attempts, sleeps and bodies, when this token or an inherited one is
    /// cancelled.
    #[cfg(feature = "cancellation")]
    #[must_use]
    pub fn with_cancellation(mut self, token: tokio_util::sync::CancellationToken) -> Self {
        self.flags.cancellable = true;
        self.extend(Node {
            cancellation: Some(Box::new(token)),
            ..Node::default()
        })
    }

    /// When time runs out.
    pub fn deadline(&self) -> Option<Instant> {
        (self.deadline != Moment::NEVER).then(|| clock::instant(self.deadline))
    }

    /// The time left, if there is a deadline.
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.remaining(clock::now())
    }

    /// The priority.
    pub fn priority(&self) -> Priority {
        self.flags.priority
    }

    /// The tenant.
    #[inline]
    pub fn tenant(&self) -> Option<&str> {
        self.find(|node| node.tenant.as_deref())
    }

    /// Whether a caller above owns retries.
    #[inline]
    pub fn retries_owned(&self) -> bool {
        self.flags.owner.is_above()
    }

    /// Whether the context has been cancelled.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.flags.cancellable && self.has_fired_signal()
    }

    /// Runs `future` in this context, in place of the current one.
    pub fn scope<F: IntoFuture>(self, future: F) -> Scope<F::IntoFuture> {
        Scope::new(self, future.into_future())
    }

    pub(crate) fn until(mut self, deadline: Moment) -> Self {
        if deadline < self.deadline {
            self.deadline = deadline;
            self.flags.deadline_set_by = SetBy::Caller;
        }
        self.body_deadline = self.body_deadline.min(deadline);
        self
    }

    /// A request's own context, bound by the deadline and ownership that surround it.
    pub(crate) fn within(mut self, ambient: Self) -> Self {
        if ambient.deadline <= self.deadline {
            self.deadline = ambient.deadline;
            self.flags.deadline_set_by = ambient.flags.deadline_set_by;
        }
        self.body_deadline = self.body_deadline.min(ambient.body_deadline);
        self.flags.attempt = ambient.flags.attempt;
        self.flags.unpaid = ambient.flags.unpaid;
        self.flags.owner = self.flags.owner.max(ambient.flags.owner);
        self.flags.retry |= ambient.flags.retry;
        self.flags.cancellable |= ambient.flags.cancellable;
        match (&self.node, ambient.node) {
            (None, node) => Self { node, ..self },
            (Some(own), Some(node)) if !Arc::ptr_eq(own, &node) => self.extend(Node {
                surrounding: Some(node),
                ..Node::default()
            }),
            (Some(_), _) => self,
        }
    }

    #[inline(always)]
    pub(crate) fn extend(mut self, node: Node) -> Self {
        self.node = Some(Arc::new(Node {
            parent: self.node.take(),
            ..node
        }));
        self
    }

    /// The retries that are left to the request's calls.
    #[inline]
    pub(crate) fn allowance(&self) -> Option<&Bucket> {
        self.find(|node| node.allowance.as_ref())
    }

    pub(crate) fn payer(&self) -> Payer<'_> {
        Payer {
            request: self.allowance(),
            tenant: self.tenant(),
            purpose: if self.flags.reconciling {
                Purpose::Reconciliation
            } else {
                Purpose::Retry
            },
        }
    }
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}
