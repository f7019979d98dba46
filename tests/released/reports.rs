use restraint::{
    BreakerMode, BreakerState, Class, Effect, Priority, Purpose, Report, Stop, UnknownWord, Verdict,
};

use super::*;

#[test]
fn words_keep_their_variants_and_text() {
    words! { Class {
        Rejected = "rejected", Permanent = "permanent", Throttled = "throttled",
        Transient = "transient", Unknown = "unknown", Ambiguous = "ambiguous"
    } }
    words! { Effect { None = "none", Unknown = "unknown", Applied = "applied" } }
    words! { Stop {
        Exhausted = "exhausted", Budget = "budget", Breaker = "breaker", Pushback = "pushback",
        Deadline = "deadline", Cancelled = "cancelled", Shed = "shed", Owned = "owned",
        NotRetryable = "not-retryable", NotReplayable = "not-replayable", Ambiguous = "ambiguous"
    } }
    words! { Priority { Sheddable = "sheddable", Normal = "normal", Critical = "critical" } }
    words! { BreakerState { Closed = "closed", HalfOpen = "half-open", Open = "open" } }
    words! { BreakerMode {
        Automatic = "automatic", ForcedOpen = "forced-open", ForcedClosed = "forced-closed"
    } }
    implement!(Effect, Priority => Ord);
    implement!(UnknownWord => Eq + Error);
    implement!(Purpose, Report, Verdict => Copy + Eq);
    assert!([Effect::None, Effect::Unknown, Effect::Applied].is_sorted());
    assert!([Priority::Sheddable, Priority::default(), Priority::Critical].is_sorted());
    assert_eq!(BreakerMode::default(), BreakerMode::Automatic);
    assert_ne!(Purpose::Retry, Purpose::Reconciliation);
}

#[test]
fn a_report_is_built_and_read_in_constants() {
    const REPORT: Report = Report::failure(2u32, Stop::Budget, Class::Transient, Effect::Unknown)
        .with_final(true)
        .with_effect(Effect::None)
        .with_retry_after(Some(SECOND));
    assert_eq!(
        const {
            (
                REPORT.attempts(),
                REPORT.stop(),
                REPORT.class(),
                REPORT.effect(),
            )
        },
        (
            2u32,
            Some(Stop::Budget),
            Some(Class::Transient),
            Effect::None
        )
    );
    assert!(!matches!(Report::success(1), REPORT));
    assert_eq!(const { REPORT.retry_after() }, Some(SECOND));
    const { assert!(REPORT.is_final() && Report::success(1u32).is_success()) };
    assert_eq!(Report::success(1).to_string(), "attempts=1, effect=applied");
}

#[test]
fn a_verdict_is_built_and_read_in_constants() {
    const VERDICT: Verdict = Verdict::failure(Class::Throttled)
        .with_retry_after(SECOND)
        .with_no_effect()
        .with_pushback();
    assert_eq!(
        const { (VERDICT.class(), VERDICT.retry_after()) },
        (Some(Class::Throttled), Some(SECOND))
    );
    const { assert!(VERDICT.is_no_effect() && VERDICT.is_pushback()) };
    assert!(!matches!(Verdict::from(Class::Unknown), Verdict::SUCCESS));
}
