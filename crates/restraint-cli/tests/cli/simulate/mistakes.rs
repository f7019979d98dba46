//! Files with mistakes, and files as other systems save them.

use super::{command, results, simulate};

const SYSTEM: &str = r#"duration = "2s"
[service.shop]
latency = "2ms"
calls = ["stock"]
[service.stock]
workers = 4
[[load]]
service = "shop"
rate = 20
[[fault]]
service = "stock"
status = 503
"#;

#[test]
fn a_mistake_is_named_by_its_line_and_key() {
    #[rustfmt::skip]
    let cases = [
        ("duration", "duraton", "line 1: unknown key `duraton`; did you mean `duration`?"),
        ("\"2s\"", "2", "line 1: `duration`: 2 has no unit"),
        ("\"2s\"", "'0s'", "line 1: `duration`: must be at least 1ms"),
        ("latency", "latancy", "line 3: unknown key `latancy`; did you mean `latency`?"),
        ("\"2ms\"", "2ms", "line 3: `latency` needs quotes"),
        ("\"2ms\"", "{ median = '5ms' }", "line 3: `latency`: give `mean` alone"),
        ("\"2ms\"", "{ median = '5ms', p99 = '1ms' }", "line 3: `latency.p99`: must be at least 5ms"),
        ("[\"stock\"]", "['stok']", "line 4: `calls`: no service is named \"stok\"; did you mean \"stock\"?"),
        ("[\"stock\"]", "[[['stock']]]", "line 4: `calls`: write a call as"),
        ("[\"stock\"]", "[{ service = 'stock', share = 50 }]", "line 4: `share`: must be from 0 to 1"),
        ("workers = 4", "workers = 0", "line 6: `workers`: must be at least 1"),
        ("workers = 4", "attempts = 4", "line 6: `attempts`: is for the calls that it makes"),
        ("workers = 4", "calls = ['shop']", "line 4: `calls`: they go round in a circle, stock → shop → stock"),
        ("workers = 4", "admission.limt = 4", "line 6: unknown key `limt`; did you mean `limit`?"),
        ("workers = 4", "dependency.shop.attempts = 2", "line 6: stock does not call \"shop\""),
        ("workers = 4", "[service.shop.dependency.stock]\nattempts = 0", "line 7: `attempts` must be"),
        ("workers = 4", "proxy = 'absent.toml'", "line 6: `proxy`: absent.toml: can't be read"),
        ("rate = 20", "rate = nan", "line 9: `rate`: must be above 0"),
        ("rate = 20", "", "line 7: missing key `rate`"),
        ("status = 503", "status = 200", "line 12: `status`: must be from 400 to 599"),
        ("status = 503", "", "line 10: this fault does nothing"),
        ("status = 503", "workers = 5", "line 12: `workers`: must be at least 1, and no more"),
        ("503", "503\nstall = true", "line 13: `stall`: can't be set beside `status`"),
        ("503", "503\nfrom = '5s'", "line 13: `from`: must be before the run ends"),
        ("503", "503\n[expect]\nsucceeded = 95", "line 14: `expect.succeeded`: must be from 0 to 1"),
        ("status = 503", "quota = 5", "expected a table with `calls` and `per`"),
        ("rate = 20", "rate = 0.0001", "system.toml: no request was sent in this run"),
        ("[[load]]\nservice = \"shop\"\nrate = 20", "", "system.toml: has no [[load]]"),
    ];
    for (right, wrong, expected) in cases {
        let ran = simulate(&SYSTEM.replacen(right, wrong, 1), &[]);
        assert!(ran.err.contains(expected), "{wrong}: {}", ran.err);
        assert_eq!((ran.code, ran.out.as_str()), (Some(1), ""));
    }
}

#[test]
fn a_system_that_is_too_large_is_refused_with_its_size() {
    let many = (0..500).map(|number| format!("[service.s{number}]\n"));
    let cases = [
        (SYSTEM.replace("2s", "25h"), "must be at most 24h"),
        (
            SYSTEM.replace("2s", "24h").replace("= 20", "= 1000"),
            "172800000 calls",
        ),
        (
            SYSTEM.replace("workers = 4", "replicas = 4000000000"),
            "4000000001 replicas",
        ),
        (SYSTEM.replace("= 4", "= 4000000000"), "4000000000 workers"),
        (
            SYSTEM
                .replace("workers = 4", "replicas = 300")
                .replace("latency = \"2ms\"", "replicas = 300"),
            "90000 pairs",
        ),
        (
            SYSTEM.to_owned() + &many.collect::<String>(),
            "at most 500 services",
        ),
    ];
    for (system, expected) in cases {
        let ran = simulate(&system, &[]);
        assert!(ran.err.contains(expected), "{}", ran.err);
        assert_eq!(ran.code, Some(1));
    }
}

#[test]
fn a_file_from_windows_with_names_in_another_case_gives_the_same_result() {
    let typed = SYSTEM
        .replace("\"stock\"", "\"Stock \"")
        .replace('\n', "\r\n");
    let units = "\u{feff}".encode_utf16().chain(typed.encode_utf16());
    let bytes: Vec<_> = units.flat_map(u16::to_le_bytes).collect();
    let ran = command(&[("system.toml", &bytes)], &["system.toml", "--json"]);
    assert_eq!(ran.results(), results(SYSTEM));
}

#[test]
fn a_fault_that_no_request_reaches_is_warned_of() {
    assert!(!simulate(SYSTEM, &[]).err.contains("warning"));
    let ran = simulate(&SYSTEM.replace("[\"stock\"]", "[]"), &[]);
    let expected = "warning: system.toml, line 11: `service`: no request reaches stock";
    assert!(ran.err.contains(expected), "{}", ran.err);
    assert_eq!(ran.code, Some(0));
}

#[test]
fn traces_that_are_given_as_a_system_are_pointed_to_their_flag() {
    let large = format!("[{}]", " ".repeat(5 << 20));
    for text in ["{\"data\": []}", " [\n[{\"id\": \"1\"}]]", &large] {
        let ran = command(&[("a.json", text.as_bytes())], &["a.json"]);
        assert!(ran.err.contains("use --from-traces"), "{}", ran.err);
    }
}
