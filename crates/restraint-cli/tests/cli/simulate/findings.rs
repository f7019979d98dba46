//! The summary names the cause that was at work, and no other.

use super::{command, simulate};

#[track_caller]
fn assert_says(system: &str, expected: &[&str], unwanted: &[&str]) {
    let ran = simulate(system, &[]);
    let text = ran.text();
    for expected in expected {
        assert!(
            text.contains(expected),
            "no {expected:?} in {text}{}",
            ran.err
        );
    }
    for unwanted in unwanted {
        assert!(!text.contains(unwanted), "{unwanted:?} in {text}");
    }
}

/// a reads from b, which writes to c.
fn chain(fault: &str) -> String {
    format!(
        "duration = '4s'\nload = {{ service = 'a', rate = 40 }}\nfault = {{ {fault} }}\n\
         service = {{ a.calls = 'b', b.calls = {{ service = 'c', write = true }}, c = {{}} }}"
    )
}

#[test]
fn extra_calls_and_writes_are_blamed_on_the_hop_that_retried() {
    assert_says(
        &chain("service = 'b', lose_reply = true, ratio = 0.3"),
        &[
            "The extra calls come from retries of a → b.",
            "Plain retries of a → b repeat it.",
            "Even restraint repeats it, since it takes a → b as safe to repeat.",
        ],
        &["b → c"],
    );
    assert_says(
        &chain("service = 'c', lose_reply = true, ratio = 0.15"),
        &[
            "The extra calls come from retries of b → c.",
            "Plain retries of b → c repeat it.",
            "with plain retries, and 0 with restraint.",
        ],
        &["retries of a → b"],
    );
    assert_says(
        &chain("service = 'c', status = 404"),
        &[
            "Plain retries of a → b or b → c would repeat it",
            "No write was applied twice in this run.",
        ],
        &[],
    );
}

#[test]
fn the_protection_that_cost_requests_is_named_with_its_key() {
    let (link, server) = ("[service.a.dependency.b]", "[service.b]");
    let (flaky, no_budget) = ("status = 503, ratio = 0.4", "dependency.b.budget = false");
    let (slow, no_breaker) = ("delay = '200ms'", "dependency.b.breaker = false");
    #[rustfmt::skip]
    let cases = [
        ("budget", link, "", "", flaky),
        ("retry_allowance", "[service.a]", "retry_allowance = 0", "", flaky),
        ("breaker", link, "dependency.b.breaker.cooldown = '9s'", "", "status = 503, until = '1s'"),
        ("admission.limit", link, "dependency.b.admission = { limit = 2, queue = 0 }", "", slow),
        ("admission.limit", server, no_breaker, "admission = { limit = 2, queue = 0 }", slow),
        ("admission.rate", server, no_breaker, "admission = { rate.per_second = 5.0, queue = 0 }", slow),
        ("max_wait", link, "admission = false\ndependency.b = { max_wait = '99ms', breaker = false, admission = false }", "admission = false", slow),
        ("distrust", link, "dependency.b = { deadline = '1s', pacing = false }", "", "status = 503, ratio = 0.2, retry_after = '9s'"),
        ("idempotency_keys", link, no_budget, "", "lose_reply = true, ratio = 0.2"),
    ];
    for (key, place, a, b, fault) in cases {
        let write = key == "idempotency_keys";
        let system = format!(
            "duration = '4s'\nload = {{ service = 'a', rate = 40 }}\n\
             fault = {{ service = 'b', {fault} }}\n\
             [service.a]\ncalls = {{ service = 'b', write = {write} }}\n{a}\n[service.b]\n{b}"
        );
        let expected = format!("The key for that is `{key}`, in {place}.");
        assert_says(
            &system,
            &["Most of the difference", &expected],
            &["Some of"],
        );
    }
}

#[test]
fn requests_that_the_overload_guard_costs_after_a_stall_are_put_down_to_it() {
    let system = "duration = '40s'\nload = { service = 'a', rate = 2.5 }\n\
                  fault = { service = 'b', stall = true, from = '5s', until = '24s' }\n\
                  service.a = { calls = 'b', admission = false, dependency.b = { deadline = '2s', breaker = false } }\n\
                  service.b = { latency = '100ms', workers = 64, admission = false }";
    let expected = "calls from a to b that the overload guard held back. The key for that is \
                    `admission.overload_guard`, in [service.a.dependency.b].";
    assert_says(system, &[expected], &[]);
}

#[test]
fn no_protection_is_blamed_where_none_refused() {
    let system = "duration = '4s'\nload = { service = 'a', rate = 40 }\n\
                  fault = { service = 'c', status = 503, ratio = 0.6 }\n\
                  service.a = { calls = 'b', dependency.b = { budget = false, breaker = false } }\n\
                  service.b = { calls = 'c', dependency.c = { budget = false, breaker = false } }\n\
                  service.c = {}";
    assert_says(system, &["that no protection refused"], &["The key for"]);
}

#[test]
fn a_protection_in_a_proxy_is_found_in_its_file() {
    let proxy = "[[listener]]\nlisten = '127.0.0.1:8081'\ndependency = 'b'\n\
                 [dependency.b]\nupstreams = ['http://127.0.0.1:9000']";
    let system = "duration = '4s'\nload = { service = 'a', rate = 40 }\n\
                  fault = { service = 'b', lose_reply = true, ratio = 0.4 }\n\
                  service = { a = { calls = 'b', proxy = 'proxy.toml' }, b = {} }";
    let files = [
        ("a.toml", system.as_bytes()),
        ("proxy.toml", proxy.as_bytes()),
    ];
    let text = command(&files, &["a.toml"]).text();
    assert!(
        text.contains("`budget`, in the file of a's proxy."),
        "{text}"
    );
}

#[test]
fn a_system_that_fails_with_no_fault_is_called_out() {
    let system = "duration = '4s'\nload = { service = 'a', rate = 30 }\n\
                  service.a = { calls = { service = 'b', count = 2 }, deadline = '150ms' }\n\
                  service.b.latency = '100ms'\n";
    let too_short =
        "too short even with no fault: a's deadline is 150 ms, but a usually needs 200 ms.";
    let expected = ["Requests fail even with no fault: 0% succeed", too_short];
    assert_says(system, &expected, &["Add a [[fault]]"]);

    let faulty =
        format!("{system}fault = {{ service = 'b', stall = true, from = '2s', until = '3s' }}");
    assert_says(
        &faulty,
        &["Requests fail even before the trouble begins", too_short],
        &[],
    );
    assert_says(
        &faulty.replace("150ms", "250ms"),
        &["The trouble ends"],
        &["Requests fail even", "too short"],
    );
}

#[test]
fn a_service_that_failed_is_not_said_not_to_have() {
    let brief = chain("service = 'c', status = 503, until = '10ms'");
    assert_says(
        &brief,
        &["If c answered 5xx or timed out for the whole run,"],
        &["If c failed"],
    );
}

#[test]
fn recovery_is_not_judged_without_requests() {
    let system = "duration = '4s'\nload = { service = 'a', rate = 5 }\nservice.a = {}\n\
                  fault = { service = 'a', status = 503, until = '3999ms' }";
    assert_says(
        system,
        &["recovery is not measured"],
        &["never", "does not recover"],
    );
}

#[test]
fn a_faulty_service_has_a_row_and_a_chart_among_many() {
    let mut system = "duration = '1s'\nload = { service = 's0', rate = 10 }\n\
                      fault = { service = 's11', delay = '5ms' }\nservice.s11 = {}\n"
        .to_owned();
    for (service, next) in (0..11).zip(1..) {
        system += &format!("service.s{service}.calls = 's{next}'\n");
    }
    let ran = simulate(&system, &["--html", "page.html"]);
    assert!(ran.out.contains("calls to s11"), "{}", ran.out);
    let page = std::fs::read_to_string(ran.folder.path().join("page.html")).unwrap();
    assert!(page.contains("Calls a second to s11"));
}

#[test]
fn columns_line_up_under_wide_characters() {
    let system = "duration = '1s'\nload = { service = 'shopping', rate = 10 }\n\
                  service = { shopping.calls = '在庫管理', '在庫管理' = {} }";
    // Each of those characters takes two columns.
    let out = simulate(system, &[]).out.replace("在庫管理", "shopping");
    let rows: Vec<_> = out
        .lines()
        .filter(|it| it.starts_with("calls to"))
        .collect();
    assert_eq!(rows[0], rows[1]);
}
