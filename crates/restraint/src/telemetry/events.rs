//! What the engine tells telemetry.

use restraint_core::Moment;
use restraint_core::admission::Load;

use crate::{BreakerState, BudgetLimit, Class, Report, Stop};

/// A call that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Finished {
    pub(crate) report: Report,
    pub(crate) spent_budget: Option<BudgetLimit>,
    /// Attempts that this layer dispatched.
    pub(crate) sent: u32,
    pub(crate) started: Moment,
    pub(crate) now: Moment,
}

/// Whether a failure is worth telling of: it is not the caller's own affair, or its owner's.
#[inline]
pub(crate) fn is_news(report: Report) -> bool {
    report.class() != Some(Class::Rejected)
        && !matches!(report.stop(), Some(Stop::Owned | Stop::Cancelled))
}

/// The state of a layer's stages at one moment. What the layer lacks is `None`.
#[derive(Clone, Copy)]
pub(crate) struct Levels {
    pub(crate) tokens: Option<f64>,
    pub(crate) breaker: Option<BreakerState>,
    pub(crate) load: Option<Load>,
    pub(crate) runtime_is_busy: bool,
}
