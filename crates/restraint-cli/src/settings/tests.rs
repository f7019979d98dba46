use std::time::Duration;

use super::load::parse;

const BASE: &str = "\
[[listener]]
listen = '127.0.0.1:8080'
dependency = 'stock'
[dependency.stock]
upstreams = ['http://127.0.0.1:9000']
";

#[track_caller]
fn assert_refused(text: &str, line: usize, parts: &[&str]) {
    let problem = parse("proxy.toml".as_ref(), text).unwrap_err();
    assert_eq!(problem.line, Some(line), "{problem}");
    for part in parts {
        assert!(problem.message.contains(part), "{problem}");
    }
    assert!(!problem.message.contains("hunter2"), "{problem}");
}

#[test]
fn a_mistake_in_a_dependency_gets_its_line_its_key_and_a_fix() {
    for (mistake, parts) in [
        ("atempts = 2", &["`atempts`", "did you mean `attempts`"][..]),
        ("retries = 2", &["did you mean `attempts`"]),
        ("conect_timeout = '1s'", &["did you mean `connect_timeout`"]),
        ("breaker = { cooldwn = '1s' }", &["did you mean `cooldown`"]),
        (
            "colour = 1",
            &["the keys here are", "attempts", "upstreams"],
        ),
        ("deadline = 500", &["`deadline`", "\"500ms\""]),
        ("deadline = 500ms", &["write deadline = \"500ms\""]),
        ("backoff = { base = '50' }", &["`backoff.base`", "\"50ms\""]),
        ("replay_limit = 64", &["`replay_limit`", "\"64KiB\""]),
        ("```", &["Markdown"]),
        ("attempts =\u{a0}2", &["no-break space"]),
        ("trusted = True", &["`trusted`: write true"]),
        ("attempts = 0", &["`attempts` must be at least 1"]),
        ("attempts = -1", &["`attempts`", "whole number"]),
        ("breaker.failure_ratio = nan", &["`breaker.failure_ratio`"]),
        ("ownership = 'mine'", &["`ownership`", "`claim`"]),
        (
            "connect_timeout = '0s'",
            &["`connect_timeout`", "above zero"],
        ),
        ("replay_memory = '1MiB'", &["[limits]"]),
        ("budget.fleet = 'ftp://:hunter2@store'", &["fleet"]),
        ("tls.ca = 'ca.pem'", &["https://"]),
    ] {
        assert_refused(&format!("{BASE}{mistake}"), 6, parts);
    }
}

#[test]
fn mistakes_elsewhere_do_too() {
    for (right, wrong, line, part) in [
        (
            "[[listener]]",
            "[[listeners]]",
            1,
            "did you mean `listener`",
        ),
        ("listen =", "lisen =", 2, "did you mean `listen`"),
        ("127.0.0.1:8080", ":8080", 2, "\"127.0.0.1:8080\""),
        ("'stock'", "'stok'", 3, "did you mean \"stock\""),
        (
            "[dependency.stock]",
            "[dependencies.stock]",
            4,
            "`dependency`",
        ),
        ("upstreams", "upstream", 5, "did you mean `upstreams`"),
        ("http://", "", 5, "write \"http://127.0.0.1:9000\""),
        ("http://", "http://ann:hunter2@", 5, "password"),
        ("9000", "90000", 5, "127.0.0.1:90000"),
        ("['http://127.0.0.1:9000']", "[]", 5, "at least one"),
    ] {
        assert_refused(&BASE.replace(right, wrong), line, &[part]);
    }
    for (more, part) in [
        ("[limits]\nidle_timeout = 60", "`limits.idle_timeout`"),
        ("[limits]\nconections = 6", "did you mean `connections`"),
        ("[[listener.route]]\npath = 'orders/*'", "\"/orders\""),
        (
            "[[listener.route]]\nmethod = ['GET']",
            "did you mean `methods`",
        ),
        ("[[listener.route]]\nattempts = 0", "`attempts`"),
        (
            "[[listener]]\nlisten = '127.0.0.1:8080'\ndependency = 'stock'",
            "used twice",
        ),
    ] {
        assert_refused(&format!("{BASE}{more}"), 7, &[part]);
    }
}

#[test]
fn a_route_inherits_each_key_that_it_does_not_set() {
    let text = format!(
        "{BASE}attempts = 5\nbackoff = {{ base = '1s', cap = '9s' }}\n\
         [[listener.route]]\npath = '/a'\nbackoff.cap = '4s'\nbudget = false"
    );
    let settings = parse("proxy.toml".as_ref(), &text).unwrap();
    let [route, fallback] = &settings.listeners[0].routes[..] else {
        panic!("a route and the listener's own dependency");
    };
    let backoff = fallback.policy.backoff.clone().cap(Duration::from_secs(4));
    let expected = fallback.policy.clone().backoff(backoff).budget(None);
    assert_eq!((&route.policy, route.policy.attempts), (&expected, 5));
}
