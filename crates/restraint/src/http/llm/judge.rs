//! From a response and what its start showed to an outcome.

use http::response::Parts;
use restraint_core::llm::{Fault, Phase};
use restraint_core::{Health, Outcome};

use crate::http::status;
use crate::policy::Hint;
use crate::{Class, Stop};

/// A response's extension, with what its start showed. Layers further out need not read it again.
#[derive(Clone, Copy)]
pub(super) struct Diagnosis {
    pub(super) phase: Phase,
    /// Whether several attempts that were sent shortly before this one are still being served.
    pub(super) is_overtaking: bool,
}

/// What the ordinary rules make of the response, put right by what is known of the vendors.
pub(super) fn outcome(head: &Parts, distrust: &[Hint], keyed: bool, generates: bool) -> Outcome {
    // The SDKs retry a 409, as the ordinary rules do for a request with a key.
    let mut outcome = status::classify(head, distrust, keyed || generates);
    // They also retry any 5xx more than once, and 529 is the usual one.
    if generates && outcome.class == Some(Class::Unknown) {
        outcome.class = Some(Class::Transient);
    }
    let Some(diagnosis) = head.extensions.get::<Diagnosis>() else {
        return outcome;
    };
    match diagnosis.phase {
        Phase::Opening | Phase::Content => {}
        Phase::FailedEarly(fault) => {
            if outcome.class.is_none() || fault == Fault::SpentQuota {
                outcome = outcome_of(fault);
            }
            if let Fault::Throttled(wait) = fault
                && !distrust.contains(&Hint::GrpcRetryInfo)
            {
                outcome.retry_after = outcome.retry_after.max(wait);
            }
        }
        Phase::FailedLate(fault) => {
            outcome = Outcome {
                is_final: true,
                stop: Some(Stop::NotReplayable),
                ..outcome_of(fault)
            };
        }
    }
    if diagnosis.is_overtaking && outcome.health == Health::Failed {
        outcome.health = Health::Untested;
    }
    outcome
}

pub(super) fn outcome_of(fault: Fault) -> Outcome {
    match fault {
        // Final, or the SDK would retry it.
        Fault::SpentQuota => Outcome {
            is_final: true,
            ..Outcome::failure(Class::Rejected)
        },
        Fault::Throttled(_) => Outcome::failure(Class::Throttled),
        Fault::Unavailable => Outcome::failure(Class::Transient),
        Fault::Invalid => Outcome::failure(Class::Rejected),
    }
}
