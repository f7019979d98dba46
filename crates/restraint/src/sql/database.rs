//! A database, and the options of a transaction on it.

use std::borrow::Cow;

use crate::{CallOptions, Dependency};

/// A source of connections, `P`, inside a [`Dependency`]. Clones share both.
#[derive(Clone, Debug)]
pub struct Database<P> {
    pub(super) dependency: Dependency,
    pub(super) connections: P,
}

impl<P> Database<P> {
    /// Starts to describe a transaction. Its `run` takes the work.
    pub fn transaction(&self) -> Transaction<'_, P> {
        Transaction {
            database: self,
            mode: Mode::default(),
            // Whatever the policy says, neither a retry nor a hedge may commit it twice.
            options: CallOptions::new().repeatable(false),
        }
    }

    /// The dependency, for its snapshot or to run a single statement.
    pub fn dependency(&self) -> &Dependency {
        &self.dependency
    }
}

/// How far a transaction is kept apart from those that run beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Each statement sees what was committed before it began.
    ReadCommitted,
    /// Every statement sees what was committed before the first began.
    RepeatableRead,
    /// The result is as if the transactions had run one after another.
    Serializable,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mode {
    pub(super) isolation: Option<Isolation>,
    pub(super) is_read_only: bool,
}

/// A transaction that has yet to run.
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is run"]
pub struct Transaction<'a, P> {
    pub(super) database: &'a Database<P>,
    pub(super) mode: Mode,
    pub(super) options: CallOptions,
}

impl<P> Transaction<'_, P> {
    /// The isolation level. By default it is the server's.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.mode.isolation = Some(isolation);
        self
    }

    /// Has the server refuse any write. Then not even a lost `COMMIT` leaves a doubt.
    pub fn read_only(mut self) -> Self {
        self.mode.is_read_only = true;
        self
    }

    /// Names the operation. See [`CallOptions::operation`].
    pub fn operation(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.options = self.options.operation(name);
        self
    }
}
