//! The model against theory, and what each key of the file does.

use super::{amplification, figure, results};

/// Within this share of the expected value.
#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    println!("found {found:.3}, expected {expected:.3}");
    let error = (found / expected - 1.0).abs();
    assert!(error <= share, "{found} against {expected}");
}

fn queue(seconds: u32, rate: u32, service: &str) -> [serde_json::Value; 2] {
    results(&format!(
        "duration = '{seconds}s'\nload = {{ service = 'queue', rate = {rate} }}\n\
         [service.queue]\n{service}"
    ))
}

#[test]
fn a_queue_waits_as_theory_says_even_for_work_below_a_millisecond() {
    // M/D/1 at half load waits for half of the work's time.
    for result in queue(10, 2000, "workers = 1\nlatency = '0.25ms'") {
        assert_near(figure(&result, "/latency_ms/mean") - 0.25, 0.125, 0.05);
    }
}

#[test]
fn a_worker_is_held_through_its_calls() {
    let waits = |service| queue(4, 160, service).map(|it| figure(&it, "/latency_ms/mean"));
    let working = waits("workers = 2\nlatency = '10ms'");
    let calling = waits("workers = 2\ncalls = 'work'\n[service.work]\nlatency = '10ms'");
    assert_eq!(working, calling);
    assert!(working[0] > 13.0, "{working:?}");
}

/// `depth` hops of `attempts` each, above a service that always fails.
fn chain(attempts: u32, depth: u32, keys: &str) -> String {
    let mut system = "duration = '4s'\nload = { service = 's0', rate = 3 }\n".to_owned();
    system += &format!("fault = {{ service = 's{depth}', status = 503 }}\n[service.s{depth}]\n");
    for (hop, next) in (0..depth).zip(1..) {
        system += &format!(
            "[service.s{hop}]\ncalls = 's{next}'\n\
             [service.s{hop}.dependency.s{next}]\nattempts = {attempts}\n{keys}\n"
        );
    }
    system
}

#[test]
fn plain_retries_multiply_at_every_hop_and_ownership_alone_stops_that() {
    for (attempts, depth) in [(3, 1), (3, 3), (3, 5), (2, 4), (4, 2)] {
        let [plain, restraint] =
            results(&chain(attempts, depth, "budget = false\nbreaker = false"));
        for hop in 0..=depth {
            let expected = f64::from(attempts.pow(hop));
            assert_eq!(amplification(&plain, &format!("s{hop}")), expected);
        }
        let last = amplification(&restraint, &format!("s{depth}"));
        assert_eq!(last, f64::from(attempts));
        assert!(plain["latency_ms"]["mean"].is_null() && plain["recovery_seconds"].is_null());
    }
}

#[test]
fn calls_in_turn_add_up_and_calls_at_once_take_the_longest() {
    let system = "duration = '4s'\nload = { service = 'a', rate = 50 }\n\
        [service]\n\
        a = { latency = '0.5ms', calls = [{ service = 'b', count = 3 }, ['c', { service = 'b', count = 9 }, { service = 'd', share = 0.25 }]] }\n\
        b = { latency = '1.2ms' }\nc = { latency = '10ms' }\nd = {}";
    for result in results(system) {
        let requests = figure(&result, "/requests");
        assert_eq!(result["latency_ms"]["mean"], 14.1);
        assert_eq!(result["latency_ms"]["p99"], 14.1);
        assert_eq!(figure(&result, "/services/b/calls"), 12.0 * requests);
        assert_near(figure(&result, "/services/d/calls"), requests / 4.0, 0.35);
        assert_eq!(amplification(&result, "d"), 1.0);
    }
}

/// A caller with these keys for a service of 10 ms that has this fault, and users who wait 1 s.
fn pair(call: &str, keys: &str, fault: &str) -> [serde_json::Value; 2] {
    results(&format!(
        "duration = '10s'\nload = {{ service = 'a', rate = 50, patience = '1s' }}\n\
         service.a = {{ calls = [{{ service = 'b', {call} }}], dependency.b = {{ {keys} }} }}\n\
         service.b = {{ latency = '10ms', replicas = 2 }}\n\
         fault = {{ service = 'b', {fault} }}"
    ))
}

#[test]
fn a_write_is_applied_twice_only_if_it_is_resent_after_its_work_was_done() {
    let duplicates = |keys, fault| {
        pair("write = true", keys, fault).map(|result| figure(&result, "/duplicate_writes") > 0.0)
    };
    let lost = "lose_reply = true, ratio = 0.1";
    assert_eq!(duplicates("", lost), [true, false]);
    assert_eq!(duplicates("repeatable = true", lost), [true, true]);
    assert_eq!(duplicates("idempotency_keys = true", lost), [false, false]);
    let late = "delay = '300ms', ratio = 0.1";
    assert_eq!(duplicates("attempt_timeout = '100ms'", late), [true, false]);
    assert_eq!(duplicates("", "status = 503, ratio = 0.1"), [false, false]);
    let failed = "status = 503, ratio = 0.1, after_work = true";
    assert_eq!(duplicates("", failed), [true, false]);
}

#[test]
fn a_retry_above_a_write_repeats_it() {
    let system = "duration = '5s'\nload = { service = 'a', rate = 50 }\n\
                  fault = { service = 'b', lose_reply = true, ratio = 0.1 }\n\
                  service = { a.calls = 'b', b.calls = { service = 'c', write = true }, c = {} }";
    for result in results(system) {
        assert!(figure(&result, "/services/c/duplicate_writes") > 10.0);
    }
}

#[test]
fn each_fault_costs_what_it_should() {
    for (fault, succeeded) in [
        ("status = 503, ratio = 0.3", 0.7),
        ("status = 503, replicas = 1", 0.5),
        ("delay = '2s', from = '2s', until = '6s'", 0.6),
        ("stall = true, from = '2s', until = '6s'", 0.7),
        ("quota = { calls = 10, per = '1s' }", 0.4),
    ] {
        let [plain, _] = pair("", "attempts = 1", fault);
        assert_near(figure(&plain, "/succeeded"), succeeded, 0.1);
    }
    let [plain, _] = pair("", "", "status = 404");
    assert_eq!(amplification(&plain, "b"), 1.0);
}

#[test]
fn work_that_nobody_waits_for_is_done_but_makes_no_call_past_an_inherited_deadline() {
    // 100 requests a second for 5 s, of which it can do 50. The last is done at 10 s.
    let system = "duration = '20s'\n\
                  load = { service = 'a', rate = 100, until = '5s', patience = '1s' }\n\
                  service.a = { latency = '20ms', workers = 1, calls = 'b', deadline = '500ms', admission = false }\n\
                  service.b = {}";
    let [plain, restraint] = results(system);
    assert!(figure(&plain, "/succeeded") < 0.2);
    assert_eq!(amplification(&plain, "b"), 1.0);
    assert!(amplification(&restraint, "b") < 0.2);
}

#[test]
fn recovery_counts_from_the_end_of_the_last_fault() {
    // The backlog grows by 40 a second for 10 s, and then shrinks by 110 a second.
    let system = "duration = '24s'\nload = { service = 'a', rate = 90, patience = '200ms' }\n\
                  service.a = { latency = '20ms', workers = 4, calls = 'b' }\nservice.b = {}\n\
                  fault = { service = 'a', workers = 1, from = '5s', until = '15s' }";
    let [plain, _] = results(system);
    assert_near(figure(&plain, "/recovery_seconds"), 4.0, 0.3);
}

#[test]
fn a_request_that_was_left_in_a_queue_still_leaves_retries_to_its_owner() {
    // b can do a fifth of what it is sent, and a stops waiting with no deadline to hand down.
    let calls = |ownership: &str| {
        let [_, restraint] = results(&format!(
            "duration = '2s'\nload = {{ service = 'a', rate = 50 }}\n\
             fault = {{ service = 'c', status = 503 }}\n[service.c]\n\
             [service.a]\ncalls = 'b'\n\
             dependency.b = {{ ownership = '{ownership}', max_wait = '50ms', breaker = false, admission = false }}\n\
             [service.b]\ncalls = 'c'\nlatency = '100ms'\nworkers = 1\nadmission = false\n\
             dependency.c = {{ budget = false, breaker = false, max_wait = '30s' }}"
        ));
        figure(&restraint, "/services/c/calls") / figure(&restraint, "/services/b/calls")
    };
    assert_eq!(calls("claim"), 1.0);
    assert!(calls("nearest") > 2.5);
}
