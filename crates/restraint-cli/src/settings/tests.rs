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
        ("health_check.path = 'up'", &["\"/healthz\""]),
        ("health_check.failures = 0", &["at least 1"]),
        ("health_check.interval = '0s'", &["above zero"]),
        ("health_check.intervl = '1s'", &["did you mean `interval`"]),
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
fn a_key_in_the_wrong_table_is_sent_to_the_right_one() {
    for (more, place) in [
        (
            "\nwatch = true",
            "to the top of the file, above every table",
        ),
        ("\ndrain_delay = '5s'", "under [limits]"),
        ("\ndirection = 'inbound'", "under a [[listener]]"),
        (
            "[limits]\nworkers = 2",
            "to the top of the file, above every table",
        ),
        ("[[listener]]\nreplay_memory = '1MiB'", "under [limits]"),
        (
            "[[listener.route]]\nhealth_check = true",
            "under a [dependency.NAME]",
        ),
        (
            "[[listener]]\nattempts = 2",
            "under a [dependency.NAME] or under a [[listener.route]]",
        ),
    ] {
        let problem = parse("proxy.toml".as_ref(), &format!("{BASE}{more}")).unwrap_err();
        let is_sent_there = problem.message.ends_with(&format!("move it {place}"));
        assert!(is_sent_there && problem.line == Some(7), "{problem}");
    }
}

#[test]
fn no_key_is_offered_that_would_then_be_refused() {
    let problem = parse("proxy.toml".as_ref(), &format!("{BASE}colour = 1")).unwrap_err();
    assert!(!problem.message.contains("replay_memory"), "{problem}");
    let in_limits = format!("{BASE}[limits]\ncolour = 1");
    assert_refused(&in_limits, 7, &["replay_memory"]);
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

#[test]
fn a_route_lifts_a_time_limit_with_false() {
    let route = format!("{BASE}deadline = '1s'\n[[listener.route]]\npath = '/export'\ndeadline =");
    let settings = parse("proxy.toml".as_ref(), &format!("{route} false")).unwrap();
    let routes = settings.listeners[0].routes.iter();
    let deadlines = Vec::from_iter(routes.map(|route| route.policy.deadline));
    assert_eq!(deadlines, [None, Some(Duration::from_secs(1))]);
    assert_refused(&format!("{route} '0s'"), 9, &["write deadline = false"]);
    assert_refused(&format!("{route} true"), 9, &["not a time"]);
}

#[test]
fn a_sockets_path_starts_from_the_files_folder() {
    let text = BASE.replace("127.0.0.1:8080", "unix:in.sock");
    let text = text.replace("http://127.0.0.1:9000", "UNIX:///run/app.sock");
    let settings = parse("/etc/restraint/proxy.toml".as_ref(), &text).unwrap();
    let listen = &settings.listeners[0].keys.listen;
    assert_eq!(listen.to_string(), "unix:/etc/restraint/in.sock");
    let url = &settings.dependencies[0].transport.upstreams[0];
    assert_eq!(url.to_string(), "unix:/run/app.sock");
    let too_long = format!("unix:/{}", "x".repeat(120));
    for (wrong, part) in [
        ("/run/app.sock", "write \"unix:/run/app.sock\""),
        ("unix:", "names no socket"),
        (&too_long, "too long"),
    ] {
        assert_refused(&BASE.replace("127.0.0.1:8080", wrong), 2, &[part]);
        assert_refused(&BASE.replace("http://127.0.0.1:9000", wrong), 5, &[part]);
    }
}
