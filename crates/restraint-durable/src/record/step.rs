use std::fmt;

use restraint_core::{Class, Effect};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Halt, WaitReason};
use crate::Timestamp;

/// The account of one step or compensation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepRecord {
    /// Its name, unique in its job.
    pub name: String,
    /// For a compensation, the step that it undoes.
    pub undoes: Option<String>,
    /// Whether it has succeeded.
    pub done: bool,
    /// What it returned, once it is done. Until a loop is done, the state that it has reached.
    pub result: Value,
    /// Attempts charged to it, or to a loop's current turn, counting any that is in flight.
    pub attempts: u32,
    /// The most that it may make, with those that operators granted.
    pub allowed: u32,
    /// Whether an attempt has been written ahead and has no outcome yet.
    pub in_flight: bool,
    /// The key that its latest attempt was given.
    pub idempotency_key: Option<String>,
    /// The effect of the attempts that have ended.
    pub effect: Effect,
    /// Times that it was checked or polled.
    pub lookups: u32,
    /// Tokens that it took from its dependency's budget.
    pub tokens_spent: u32,
    /// Its last 32 delays between attempts, in milliseconds.
    pub delays_ms: Vec<u64>,
    /// Its last failure.
    pub last_error: Option<Failure>,
    /// Turns that a loop has completed.
    pub turns: u32,
    pub(crate) kind: Kind,
    /// Whether its result is not what the operation returned, so that a person may correct it.
    #[serde(default)]
    pub(crate) stand_in: bool,
    /// Attempts of a loop's earlier turns.
    pub(crate) earlier_attempts: u32,
    pub(crate) unknown_failures: u8,
    /// Times in a row that the breaker or admission refused it.
    pub(crate) refusals: u32,
    /// Attempts that cost no token: an operator granted them, or the token is already taken.
    pub(crate) prepaid: u32,
    /// Whether an attempt may have taken effect and can't simply be repeated.
    pub(crate) in_doubt: bool,
    /// When the idempotency key was first written ahead.
    pub(crate) key_since: Option<Timestamp>,
    pub(crate) retry_at: Option<Timestamp>,
    /// Why it waits until `retry_at`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry_for: Option<WaitReason>,
    pub(crate) inquiry: Option<Inquiry>,
    /// Why it makes no more attempts. The run follows once any doubt is settled.
    pub(crate) halt: Option<Halt>,
    /// A loop's guard.
    pub(crate) guard: Value,
    pub(crate) turn: Option<Turn>,
}

/// An action that a loop's guard has allowed, and that the loop has not yet taken in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) action: Value,
    pub(crate) answered: bool,
    pub(crate) answer: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Operation,
    Verify,
    Loop,
}

/// A series of read-only lookups: checks of an ambiguous write, or polls of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inquiry {
    pub(crate) until: Timestamp,
    pub(crate) next_at: Timestamp,
    pub(crate) asked: u32,
    /// Lookups in a row whose worker died before it recorded an answer.
    pub(crate) lost: u32,
    /// Whether its time ran out with no answer.
    pub(crate) expired: bool,
    /// Whether `next_at` is when the budget should have a token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lacks_token: bool,
}

/// A classified error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// When it was recorded.
    pub at: Timestamp,
    /// What kind of failure it was.
    pub class: Class,
    /// The error and its causes, cut to 1 KiB. A URL in it loses its user, password and query.
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.class, self.message)
    }
}

impl StepRecord {
    pub(crate) fn new(name: &str, kind: Kind, undoes: Option<&str>, allowed: u32) -> Self {
        Self {
            name: name.to_owned(),
            undoes: undoes.map(str::to_owned),
            done: false,
            result: Value::Null,
            attempts: 0,
            allowed,
            in_flight: false,
            idempotency_key: None,
            effect: Effect::None,
            lookups: 0,
            tokens_spent: 0,
            delays_ms: Vec::new(),
            last_error: None,
            turns: 0,
            kind,
            stand_in: false,
            earlier_attempts: 0,
            unknown_failures: 0,
            refusals: 0,
            prepaid: 0,
            in_doubt: false,
            key_since: None,
            retry_at: None,
            retry_for: None,
            inquiry: None,
            halt: None,
            guard: Value::Null,
            turn: None,
        }
    }

    pub(crate) fn attempts_in_all(&self) -> u32 {
        self.attempts.saturating_add(self.earlier_attempts)
    }

    /// Whether it is known to have changed something.
    pub(crate) fn has_applied(&self) -> bool {
        self.effect == Effect::Applied || self.turns > 0
    }

    /// Enters a success. For a loop that is the end of one turn, and the next starts afresh.
    pub(crate) fn complete(&mut self, result: Value) {
        self.clear_doubt();
        self.halt = None;
        (self.retry_at, self.retry_for) = (None, None);
        if let Some(turn) = &mut self.turn {
            (turn.answered, turn.answer) = (true, result);
            self.turns = self.turns.saturating_add(1);
            self.earlier_attempts = self.attempts_in_all();
            (self.attempts, self.unknown_failures) = (0, 0);
            return;
        }
        (self.done, self.result) = (true, result);
        if self.kind == Kind::Operation {
            self.effect = Effect::Applied;
        }
    }

    /// Notes that nothing of its attempts so far can still take effect.
    pub(crate) fn clear_doubt(&mut self) {
        self.in_flight = false;
        self.in_doubt = false;
        self.inquiry = None;
        self.key_since = None;
        self.effect = Effect::None;
    }
}
