use super::pace::LONGEST_GAP;
use super::*;
use crate::Class;

const THROTTLED: Outcome = Outcome::failure(Class::Throttled);

fn at(millis: u64) -> Moment {
    Moment::ZERO + Duration::from_millis(millis)
}

fn pacer() -> Pacer {
    Pacer::new(PacingPolicy::default())
}

fn record(pacer: &Pacer, caller: Caller, outcome: &Outcome, now: Moment) {
    if pacer.notice(outcome, now) {
        pacer.count(caller, outcome, now);
    }
}

/// A call every 10 ms, of which `throttled` in each ten are throttled.
fn feed(pacer: &Pacer, seconds: std::ops::Range<u64>, throttled: u64) {
    for tick in seconds.start * 100..seconds.end * 100 {
        let outcome = if tick % 10 < throttled {
            THROTTLED
        } else {
            Outcome::SUCCESS
        };
        record(pacer, Caller::default(), &outcome, at(tick * 10));
    }
}

#[test]
fn the_pace_is_just_above_the_accepted_rate_and_ends_with_the_throttling() {
    let pacer = pacer();
    feed(&pacer, 0..10, 6);
    assert_eq!(pacer.pacing().gap.as_millis(), 24);
    feed(&pacer, 10..30, 0);
    assert!(pacer.pacing().gap.is_zero() && !pacer.is_alert());
}

#[test]
fn silence_ends_the_pacing_too() {
    let pacer = pacer();
    feed(&pacer, 0..10, 10);
    assert_eq!(pacer.pacing().gap, LONGEST_GAP);
    for _ in 0..2 {
        assert_eq!(
            pacer.reserve(Caller::default(), false, at(60_000), Moment::NEVER),
            Ok(at(60_000))
        );
    }
}

#[test]
fn a_few_throttled_users_do_not_slow_the_rest() {
    let pacer = pacer();
    feed(&pacer, 0..10, 1);
    assert!(pacer.pacing().gap.is_zero());
    feed(&pacer, 10..13, 3);
    assert!(!pacer.pacing().gap.is_zero());
    feed(&pacer, 13..20, 3);
    assert!(pacer.pacing().gap.is_zero() && !pacer.is_alert());
}

#[test]
fn a_hint_holds_everyone_once_several_calls_got_it_and_never_for_too_long() {
    let pacer = pacer();
    let hinted = Outcome {
        retry_after: Some(Duration::MAX),
        ..THROTTLED
    };
    for slot in [0, 0, 5000] {
        record(&pacer, Caller::default(), &hinted, at(0));
        assert_eq!(
            pacer.reserve(Caller::default(), false, at(0), Moment::NEVER),
            Ok(at(slot))
        );
    }
    assert_eq!(
        pacer.reserve(
            Caller::default(),
            false,
            at(0),
            pacer.latest_slot(at(0), at(6000))
        ),
        Err(Duration::from_secs(5))
    );
}

#[test]
fn one_users_hints_hold_nobody_while_other_calls_are_accepted() {
    let hinted = Outcome {
        retry_after: Some(Duration::from_secs(60)),
        ..THROTTLED
    };
    for (now, is_held) in [(at(2000), false), (at(4000), true)] {
        let pacer = pacer();
        feed(&pacer, 0..2, 0);
        (0..3).for_each(|_| record(&pacer, Caller::default(), &hinted, now));
        assert_eq!(
            pacer.reserve(Caller::default(), false, now, now).is_err(),
            is_held
        );
        if !is_held {
            feed(&pacer, 2..4, 0);
            assert!(pacer.pacing().gap.is_zero());
        }
    }
}

/// Whether a second attempt in the same instant would have to wait.
fn is_held(pacer: &Pacer, caller: Caller, now: Moment) -> bool {
    (0..3).any(|_| pacer.reserve(caller, false, now, Moment::NEVER) != Ok(now))
}

#[test]
fn a_throttle_is_about_everyone_only_once_several_callers_have_met_it() {
    for (throttled, paced) in [(2, Paced::ThrottledCallers), (3, Paced::AllCallers)] {
        let pacer = pacer();
        let (accepted, newcomer) = (pacer.caller("accepted"), pacer.caller("newcomer"));
        for tick in 0..300 {
            record(
                &pacer,
                pacer.caller(tick % throttled),
                &THROTTLED,
                at(tick * 10),
            );
            if tick % 10 == 0 {
                record(&pacer, accepted, &Outcome::SUCCESS, at(tick * 10));
            }
        }
        assert_eq!(pacer.pacing().paced, paced);
        let callers = [pacer.caller(0u64), newcomer, accepted];
        assert_eq!(
            callers.map(|caller| is_held(&pacer, caller, at(3000))),
            [true, paced == Paced::AllCallers, false]
        );
    }
}

#[test]
fn a_flood_of_callers_is_paced_as_one_and_then_forgotten() {
    let pacer = pacer();
    (0..30_000).for_each(|tick| record(&pacer, pacer.caller(tick), &THROTTLED, at(tick / 10)));
    assert_eq!(pacer.pacing().throttled_callers, 1024);
    assert!(is_held(&pacer, pacer.caller("newcomer"), at(3000)));
    feed(&pacer, 30..40, 0);
    assert_eq!(
        (pacer.pacing(), pacer.is_alert()),
        (Pacing::default(), false)
    );
}
