use super::*;
use crate::Class;

const THROTTLED: Outcome = Outcome::failure(Class::Throttled);

fn at(millis: u64) -> Moment {
    Moment::ZERO + Duration::from_millis(millis)
}

fn pacer() -> Pacer {
    Pacer::new(PacingPolicy::default())
}

/// A call every 10 ms, of which `throttled` in each ten are throttled.
fn feed(pacer: &Pacer, seconds: std::ops::Range<u64>, throttled: u64) {
    for tick in seconds.start * 100..seconds.end * 100 {
        let outcome = if tick % 10 < throttled {
            THROTTLED
        } else {
            Outcome::SUCCESS
        };
        pacer.record(&outcome, at(tick * 10));
    }
}

#[test]
fn the_pace_is_just_above_the_accepted_rate_and_ends_with_the_throttling() {
    let pacer = pacer();
    feed(&pacer, 0..10, 6);
    assert_eq!(pacer.gap().as_millis(), 24);
    feed(&pacer, 10..30, 0);
    assert!(pacer.gap().is_zero() && !pacer.is_alert());
}

#[test]
fn silence_ends_the_pacing_too() {
    let pacer = pacer();
    feed(&pacer, 0..10, 10);
    assert_eq!(pacer.gap(), LONGEST_GAP);
    for _ in 0..2 {
        assert_eq!(
            pacer.reserve(false, at(60_000), Moment::NEVER),
            Ok(at(60_000))
        );
    }
}

#[test]
fn a_few_throttled_users_do_not_slow_the_rest() {
    let pacer = pacer();
    feed(&pacer, 0..10, 1);
    assert!(pacer.gap().is_zero());
    feed(&pacer, 10..13, 3);
    assert!(!pacer.gap().is_zero());
    feed(&pacer, 13..20, 3);
    assert!(pacer.gap().is_zero() && !pacer.is_alert());
}

#[test]
fn a_hint_holds_everyone_once_several_calls_got_it_and_never_for_too_long() {
    let pacer = pacer();
    let hinted = Outcome {
        retry_after: Some(Duration::MAX),
        ..THROTTLED
    };
    for slot in [0, 0, 5000] {
        pacer.record(&hinted, at(0));
        assert_eq!(pacer.reserve(false, at(0), Moment::NEVER), Ok(at(slot)));
    }
    assert_eq!(
        pacer.reserve(false, at(0), pacer.latest_slot(at(0), at(6000))),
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
        (0..3).for_each(|_| pacer.record(&hinted, now));
        assert_eq!(pacer.reserve(false, now, now).is_err(), is_held);
        if !is_held {
            feed(&pacer, 2..4, 0);
            assert!(pacer.gap().is_zero());
        }
    }
}
