//! The calls of one reply, as one step.
//!
//! The model makes them all before it sees any result. So an agent that polls two jobs at once has
//! repeated itself no more often than one that polls one.

use crate::loops::{Fingerprint, Observed, Proposed, preview};

/// A call with its result.
pub(super) type Step = (Proposed, Observed);

/// One step that stands for all of `steps`, in whatever order and however often each was taken.
pub(super) fn merge(mut steps: Vec<Step>) -> Option<Step> {
    steps.sort_by_key(identity);
    steps.dedup_by_key(|step| identity(step));
    steps
        .into_iter()
        .reduce(|(mut proposed, mut observed), (next, seen)| {
            if let (Ok(action), Ok(next)) = (&mut proposed.action, next.action) {
                action.key = action.key.and(next.key);
                action.label = list(&action.label, &next.label);
            }
            if let (Ok(result), Ok(seen)) = (&mut observed.result, seen.result) {
                *result = result.and(seen);
            }
            observed.exact = observed.exact.zip(seen.exact).map(|(a, b)| a.and(b));
            observed.label = list(&observed.label, &seen.label);
            (proposed, observed)
        })
}

fn identity((proposed, observed): &Step) -> [Option<Fingerprint>; 2] {
    let action = proposed.action.as_ref().ok().map(|action| action.key);
    [action, observed.result.as_ref().ok().copied()]
}

fn list(first: &str, second: &str) -> String {
    match (first, second) {
        ("", only) | (only, "") => only.to_owned(),
        _ => preview::of_text(&format!("{first} and {second}")),
    }
}
