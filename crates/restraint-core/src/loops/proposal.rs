use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cost, Fingerprint, FingerprintError, LoopPolicy, Reason, preview};

/// An action that a run is about to take.
#[derive(Debug, Clone)]
#[must_use]
pub struct Proposal<A, S = ()> {
    action: A,
    state: Option<S>,
    label: Option<String>,
    kind: Kind,
    estimate: Cost,
    reason: Option<Reason>,
}

impl<A: Serialize> Proposal<A> {
    /// Proposes `action`: a tool's name with its arguments, say, or a reference to them.
    pub fn new(action: A) -> Self {
        Self {
            action,
            state: None,
            label: None,
            kind: Kind::Action,
            estimate: Cost::default(),
            reason: None,
        }
    }
}

impl<A, S> Proposal<A, S> {
    /// All that the action depends on. The same action in another state is another step.
    pub fn state<T: Serialize>(self, state: T) -> Proposal<A, T> {
        let Self {
            action,
            label,
            kind,
            estimate,
            reason,
            ..
        } = self;
        Proposal {
            action,
            state: Some(state),
            label,
            kind,
            estimate,
            reason,
        }
    }

    /// Names the action in explanations and stored state, in place of the start of its JSON.
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.label = Some(preview::of_text(label.as_ref()));
        self
    }

    /// What to charge now. It stands unless the outcome gives the real cost.
    pub fn estimate(mut self, estimate: Cost) -> Self {
        self.estimate = estimate;
        self
    }

    /// Declares a poll, which may get the same answer any number of times within `budget`.
    ///
    /// The time runs from the first such action since another step made progress. Polls are
    /// charged to the run's budgets like any other step.
    pub fn poll(mut self, budget: Duration) -> Self {
        self.kind = Kind::Poll(budget);
        self
    }

    /// Declares a step that only talks, such as a thought or a plan. It is never progress.
    pub fn narration(mut self) -> Self {
        self.kind = Kind::Narration;
        self
    }

    /// Why the run should go on, for a policy that requires reasons.
    pub fn because(mut self, reason: Reason) -> Self {
        self.reason = Some(reason);
        self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Action,
    Poll(Duration),
    Narration,
}

/// What the guard keeps of a proposal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Action {
    /// Covers the action and its state.
    pub(super) key: Fingerprint,
    pub(super) state: Option<Fingerprint>,
    pub(super) kind: Kind,
    pub(super) label: String,
}

impl Action {
    pub(super) fn is_poll(&self) -> bool {
        matches!(self.kind, Kind::Poll(_))
    }
}

/// A [`Proposal`] with its values fingerprinted.
#[derive(Debug)]
pub struct Proposed {
    pub(super) action: Result<Action, FingerprintError>,
    pub(super) estimate: Cost,
    pub(super) reason: Option<Reason>,
}

impl Proposed {
    /// Reads `proposal`. A failure is kept for the guard, which charges the turn and reports it.
    pub fn new(policy: &LoopPolicy, proposal: Proposal<impl Serialize, impl Serialize>) -> Self {
        let Proposal {
            action,
            state,
            label,
            kind,
            estimate,
            reason,
        } = proposal;
        let settings = policy.settings();
        let action = settings.actions.fingerprint(&action).and_then(|alone| {
            let state = state
                .map(|state| settings.states.fingerprint(&state))
                .transpose()?;
            let key = match state {
                // A wait is one wait, whatever changes meanwhile.
                Some(state) if !matches!(kind, Kind::Poll(_)) => alone.and(state),
                _ => alone,
            };
            let label = label.unwrap_or_else(|| preview::of_value(&action));
            Ok(Action {
                key,
                state,
                kind,
                label,
            })
        });
        Self {
            action,
            estimate,
            reason,
        }
    }
}
