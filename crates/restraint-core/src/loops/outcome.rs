use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Cost, Fingerprint, FingerprintError, LoopPolicy, preview,
    progress::{Goals, Measures},
    window::Status,
};

/// What came of an action.
#[derive(Debug, Clone)]
#[must_use]
pub struct Outcome<R> {
    result: R,
    status: Status,
    label: Option<String>,
    cost: Option<Cost>,
    measures: Measures,
}

impl<R: Serialize> Outcome<R> {
    /// The action ran and gave `result`.
    pub fn success(result: R) -> Self {
        Self {
            result,
            status: Status::Succeeded,
            label: None,
            cost: None,
            measures: Measures::default(),
        }
    }

    /// The action failed with `error`.
    pub fn failure(error: R) -> Self {
        Self {
            status: Status::Failed,
            ..Self::success(error)
        }
    }

    /// Names the result in explanations and stored state, in place of the start of its JSON.
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.label = Some(preview::of_text(label.as_ref()));
        self
    }

    /// The real cost of the step, which replaces its estimate.
    pub fn cost(mut self, cost: Cost) -> Self {
        self.cost = Some(cost);
        self
    }

    /// The goals that are still open. Their number must keep reaching new lows in a phase.
    pub fn open_goals(mut self, goals: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let goals: Vec<_> = goals.into_iter().collect();
        let distinct: BTreeSet<&str> = goals.iter().map(AsRef::as_ref).collect();
        let first: Vec<_> = distinct.iter().copied().take(16).collect();
        let names = preview::of_text(&first.join(", "));
        self.measures.goals = Some(Goals {
            count: distinct.len() as u64,
            names,
        });
        self
    }

    /// A measure of the work left, which must fall with each report in a phase.
    pub fn rank(mut self, rank: u64) -> Self {
        self.measures.rank = Some(rank);
        self
    }

    /// The phase that the goals and the rank belong to. Each phase has its own lows, and a run
    /// that returns to a phase meets them again.
    pub fn phase(mut self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        self.measures.phase = Some((Fingerprint::of_text(name), preview::of_text(name)));
        self
    }
}

/// An [`Outcome`] with its result fingerprinted.
#[derive(Debug)]
pub struct Observed {
    pub(super) result: Result<Fingerprint, FingerprintError>,
    /// The result with its noise, if a replay may have to explain that.
    pub(super) exact: Option<Fingerprint>,
    pub(super) status: Status,
    pub(super) label: String,
    pub(super) cost: Option<Cost>,
    pub(super) measures: Measures,
}

impl Observed {
    /// Reads `outcome`. A failure is kept for the guard, which settles the cost and reports it.
    pub fn new(policy: &LoopPolicy, outcome: Outcome<impl Serialize>) -> Self {
        Self::by(outcome, |result| {
            policy.settings().results.fingerprint(result)
        })
    }

    pub(super) fn by<R: Serialize>(
        outcome: Outcome<R>,
        fingerprint: impl FnOnce(&R) -> Result<Fingerprint, FingerprintError>,
    ) -> Self {
        let Outcome {
            result,
            status,
            label,
            cost,
            measures,
        } = outcome;
        let fingerprint = fingerprint(&result);
        let label = label.unwrap_or_else(|| preview::of_value(&result));
        Self {
            result: fingerprint,
            exact: None,
            status,
            label,
            cost,
            measures,
        }
    }

    /// Also notes `result` as actions are compared, which is with its noise.
    pub fn noting_noise(mut self, policy: &LoopPolicy, result: &impl Serialize) -> Self {
        self.exact = policy.settings().actions.fingerprint(result).ok();
        self
    }

    /// A success whose text is compared byte for byte, and never quoted.
    pub(super) fn verbatim(text: &str) -> Self {
        Self {
            result: Ok(Fingerprint::of_text(text)),
            status: Status::Succeeded,
            ..Self::lost()
        }
    }

    /// Stands for a result that never came. The step's estimate stays charged.
    pub fn lost() -> Self {
        Self {
            result: Ok(Fingerprint::NOTHING),
            exact: None,
            status: Status::Lost,
            label: String::new(),
            cost: None,
            measures: Measures::default(),
        }
    }
}
