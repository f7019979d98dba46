//! Services that take their policies from a proxy's file.

use super::{Ran, amplification, command};

const PROXY: &str = r#"
[[listener]]
listen = "127.0.0.1:8080"
dependency = "app"
[[listener]]
listen = "127.0.0.1:8081"
dependency = "stock"
trusted = true
[dependency.app]
upstreams = ["http://127.0.0.1:3000"]
trusted = true
attempts = 2
budget = false
breaker = false
[dependency.stock]
upstreams = ["http://127.0.0.1:9000"]
attempts = 5
budget = false
breaker = false
"#;

const SYSTEM: &str = r#"
duration = "3s"
load = { service = "shop", rate = 5 }
fault = { service = "stock", status = 503 }
[service.stock]
[service.shop]
proxy = "proxy.toml"
calls = ["stock"]
"#;

fn simulate(system: &str, proxy: &str) -> Ran {
    let files = [("system.toml", system), ("proxy.toml", proxy)];
    let files = files.map(|(name, text)| (name, text.as_bytes()));
    command(&files, &["system.toml", "--json"])
}

#[test]
fn the_inbound_listener_retries_too_unless_the_proxy_can_tie_a_call_to_its_request() {
    let calls = |proxy: &str| {
        let results = simulate(SYSTEM, proxy).results();
        results.map(|result| amplification(&result, "stock"))
    };
    assert_eq!(calls(PROXY), [10.0, 5.0]);
    // Its retry then says in `Restraint-Call` that the hops below must make one attempt.
    assert_eq!(calls(&PROXY.replace("trusted = true", "")), [10.0, 6.0]);
}

#[test]
fn what_is_not_simulated_is_warned_of() {
    assert!(!simulate(SYSTEM, PROXY).err.contains("warning"));
    let route = "[[listener.route]]\npath = '/slow'\ndeadline = '9s'\n[dependency.app]";
    let ran = simulate(SYSTEM, &PROXY.replace("[dependency.app]", route));
    assert!(ran.err.contains("the routes to stock"), "{}", ran.err);

    let renamed = PROXY.replace("app", "web");
    assert!(simulate(SYSTEM, &renamed).err.contains("web in proxy.toml"));
    let named = simulate(&format!("{SYSTEM}inbound = 'web'"), &renamed);
    assert_eq!(named.results(), simulate(SYSTEM, PROXY).results());
}

#[test]
fn the_faults_that_a_proxy_injects_are_warned_of() {
    let route = "[[listener.route]]\npath = '/items'\nfaults = [{ share = 0.1, status = 503 }]";
    let proxy = PROXY.replace("[dependency.app]", &format!("{route}\n[dependency.app]"));
    let ran = simulate(SYSTEM, &proxy);
    assert!(ran.err.contains("the routes to stock"), "{}", ran.err);
}

#[test]
fn a_policy_has_one_home() {
    let cases = [
        ("deadline = '1s'", PROXY, "line 9: `deadline`: its proxy"),
        ("dependency.stock.attempts = 2", PROXY, "keep one of them"),
        (
            "",
            &PROXY.replace("stock", "store"),
            "no dependency \"stock\"",
        ),
        (
            "",
            &PROXY.replace("= 5", "= 0"),
            "proxy.toml, line 17: `attempts`",
        ),
    ];
    for (keys, proxy, expected) in cases {
        let ran = simulate(&format!("{SYSTEM}{keys}"), proxy);
        assert_eq!(ran.code, Some(1));
        assert!(ran.err.contains(expected), "{}", ran.err);
    }
}
