use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{Run, RunError};

/// What an operation, a check or a poll is told. It has already been recorded.
#[derive(Clone, Debug)]
pub struct Call<I> {
    input: I,
    ticket: Ticket,
}

/// A call, but for the type of its input.
#[derive(Clone, Debug)]
pub(crate) struct Ticket {
    pub(crate) run: Arc<Run>,
    pub(crate) step: usize,
    pub(crate) deadline: Option<Instant>,
}

impl<I: DeserializeOwned> Call<I> {
    pub(crate) fn new(ticket: Ticket) -> serde_json::Result<Self> {
        let turn = ticket.run.steps[ticket.step].turn.as_ref();
        let input = I::deserialize(turn.map_or(&ticket.run.input, |turn| &turn.action))?;
        Ok(Self { input, ticket })
    }
}

impl<I> Call<I> {
    /// The run's input or, in a loop, the turn's action.
    pub fn input(&self) -> &I {
        &self.input
    }

    /// Takes the [input](Self::input).
    pub fn into_input(self) -> I {
        self.input
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.ticket.run.id
    }

    /// The number of the step's latest attempt, from 1, over all restarts.
    pub fn attempt(&self) -> u32 {
        self.ticket.run.steps[self.ticket.step].attempts
    }

    /// A key for the receiver to deduplicate by, of at most 30 letters, digits and hyphens.
    ///
    /// It is the same for every attempt and check of this step, and differs between steps, turns
    /// of a loop, and generations.
    pub fn idempotency_key(&self) -> String {
        self.ticket.run.idempotency_key(self.ticket.step)
    }

    /// A number below 2⁵³ that is greater than that of every earlier call of this run.
    pub fn fencing_token(&self) -> u64 {
        self.ticket.run.fencing_token
    }

    /// The time until this call is dropped.
    pub fn remaining(&self) -> Duration {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.ticket.deadline.map_or(Duration::MAX, left)
    }

    /// The stored result of an earlier step, such as the one that a compensation undoes.
    pub fn result<T: DeserializeOwned>(&self, step: &str) -> Result<T, RunError> {
        self.ticket.run.result(step)
    }
}

/// What a [check](crate::Step::reconcile) found out about a write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lookup<O> {
    /// It happened, and this stands for what the operation would have returned.
    Applied(O),
    /// The authority has no trace of it.
    Absent,
    /// There is no telling yet. An error means the same.
    Unknown,
}
