//! `restraint check`: warnings, JSON and variables.

use std::process::Command;

use serde_json::Value;

/// A sidecar around an application, with nothing to warn of.
const WISE: &str = "\
[[listener]]
listen = '0.0.0.0:8080'
dependency = 'app'
[[listener]]
listen = '127.0.0.1:8081'
dependency = 'stock'
trusted = true # outbound
[dependency.app]
upstreams = ['http://127.0.0.1:3000']
trusted = true # application
[dependency.stock]
upstreams = ['http://stock:8080']
deadline = '2s'
";

/// The exit code, standard output and standard error.
fn check(settings: &str, flags: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("proxy.toml"), settings).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_restraint"))
        .args(["check", "proxy.toml"])
        .args(flags)
        .envs([("ADMIN_TOKEN", "hunter2\n"), ("STOCK", "stock.internal")])
        .env_remove("UNSET")
        .current_dir(&folder)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn json(settings: &str) -> Value {
    check(settings, &["--json"]).1.parse().unwrap()
}

#[test]
fn each_unwise_setting_gets_one_warning_with_its_place_and_a_remedy() {
    let with = |more: &str| format!("{WISE}{more}");
    let route = "[[listener.route]]\npath = '/a'";
    for (settings, code, place) in [
        (
            with(&format!("attempt_timeout = '5s'\n{route}")),
            "attempt-timeout",
            "dependency \"stock\"",
        ),
        (
            with(&format!("{route}\nattempt_timeout = '2s'")),
            "attempt-timeout",
            "route \"/a\"",
        ),
        (
            with("no_effect_statuses = [503, 500]"),
            "unsafe-status",
            "stock",
        ),
        (
            with("[dependency.old]\nupstreams = ['http://old']"),
            "unused-dependency",
            "old",
        ),
        (
            WISE.replace("trusted = true # outbound", ""),
            "untrusted-pair",
            "127.0.0.1:8081",
        ),
        (
            WISE.replace("trusted = true # application", ""),
            "untrusted-pair",
            "app",
        ),
        (
            with(&format!("{route}\n[[listener.route]]\npath = '/a/b'")),
            "unreachable-route",
            "/a/b",
        ),
        (
            format!("admin_token = '$ADMIN_TOKEN'\n{WISE}"),
            "unexpanded-variable",
            "`admin_token` on line 1",
        ),
        (
            WISE.replace("stock:", "$host:"),
            "unexpanded-variable",
            "`upstreams` on line 12",
        ),
        (
            WISE.replace("stock:", "stock.$(NAMESPACE):"),
            "unexpanded-variable",
            "upstreams",
        ),
        (
            with("[[listener.route]]\npath = '/orders/{id}'"),
            "path-pattern",
            "/orders/{id}",
        ),
        (
            with("[[listener.route]]\npath = '/:shop/orders'"),
            "path-pattern",
            "/:shop",
        ),
        (
            with(&format!("{route}\nmethods = ['GTE', 'PUT']")),
            "unknown-method",
            "/a",
        ),
        (
            WISE.replace("127.0.0.1:3000", "localhost:8080"),
            "upstream-loop",
            "0.0.0.0:8080",
        ),
        (
            WISE.replace("stock:8080", "127.0.0.1:8081"),
            "upstream-loop",
            "127.0.0.1:8081",
        ),
        (
            format!("admin = '0.0.0.0:8081'\n{WISE}"),
            "port-clash",
            "127.0.0.1:8081",
        ),
        (
            WISE.replace(":8081", ":8080"),
            "port-clash",
            "127.0.0.1:8080",
        ),
        (
            with(&format!("hedge = '5s'\n{route}")),
            "late-hedge",
            "stock",
        ),
        (
            with("backoff = { base = '10s', cap = '20s' }"),
            "long-backoff",
            "stock",
        ),
    ] {
        let warnings = json(&settings)["warnings"].take();
        let [warning] = &warnings.as_array().unwrap()[..] else {
            panic!("{warnings} for {settings}");
        };
        assert_eq!(warning["code"], code);
        assert!(
            warning["place"].as_str().unwrap().contains(place),
            "{warning}"
        );
        let (exit, _, stderr) = check(&settings, &[]);
        assert!(
            stderr.starts_with("warning: ") && stderr.contains(warning["remedy"].as_str().unwrap())
        );
        assert_eq!((exit, check(&settings, &["--deny-warnings"]).0), (0, 1));
    }
}

#[test]
fn wise_settings_get_no_warning() {
    let only_outbound = WISE
        .replace("0.0.0.0", "127.0.0.1")
        .replace("127.0.0.1:3000", "bank");
    let two_public = WISE.replace("127.0.0.1:8081", "0.0.0.0:8081");
    for settings in [
        WISE.to_owned(),
        format!("{WISE}attempt_timeout = '1s'\nno_effect_statuses = [429, 503]"),
        format!(
            "{WISE}[[listener.route]]\npath = '/a/b'\n[[listener.route]]\npath = '/a'\n\
             methods = ['GET']\n[[listener.route]]\npath = '/a'\n[[listener.route]]\npath = '/ab'"
        ),
        format!("{WISE}hedge = '1s'\nattempts = 2\nbackoff.base = '1s'"),
        format!("{WISE}[[listener.route]]\npath = '/$metadata/a:b'\nmethods = ['get', 'MKCOL']"),
        format!("admin = '127.0.0.2:8081'\nadmin_token = 'pa$SWORD'\n{WISE}"),
        WISE.replace("stock:8080", "10.0.0.7:8081"),
        WISE.replace("stock:8080", "127.0.0.1:8080"),
        only_outbound.replace("trusted = true", ""),
        two_public.replace("trusted = true", ""),
    ] {
        let (exit, _, stderr) = check(&settings, &["--deny-warnings"]);
        assert_eq!((exit, &*stderr), (0, ""), "{settings}");
    }
}

#[test]
fn a_stall_timeout_from_the_limits_is_printed_with_the_policy_that_takes_it() {
    let (_, stdout, _) = check(&format!("{WISE}[limits]\nstall_timeout = '7s'"), &[]);
    let (_, policy) = stdout.split_once("[dependency.stock]").unwrap();
    assert!(policy.contains("\nstall_timeout = \"7s\""), "{stdout}");
}

#[test]
fn observe_mode_is_a_note_and_faults_are_a_warning_and_both_are_printed_as_written() {
    let observed = format!("{WISE}mode = 'observe'\n[[listener.route]]\npath = '/a'\n");
    let (exit, stdout, stderr) = check(&observed, &["--deny-warnings"]);
    assert!(
        exit == 0 && stderr.starts_with("note: dependency \"stock\": it is only observed"),
        "{stderr}"
    );
    assert_eq!(stderr.lines().count(), 1);
    assert!(stdout.contains("1 attempt, and no limit"), "{stdout}");
    assert_eq!(json(&observed)["notes"][0]["code"], "observe");

    let faults = "faults = [{ share = 0.07, delay = '2s' }, { share = 0.5, kind = 'hang' }]";
    let (exit, stdout, stderr) = check(&format!("{observed}{faults}"), &["--deny-warnings"]);
    assert!(
        exit == 1 && stderr.contains("7% are delayed by 2s, 50% hang"),
        "{stderr}"
    );
    assert_eq!(check(&stdout, &[]), (0, stdout.clone(), stderr));
}

#[test]
fn a_mistake_in_a_fault_is_named() {
    for (faults, part) in [
        ("[{ share = 10, status = 503 }]", "write 0.1"),
        (
            "[{ share = 0.6, status = 503 }, { share = 0.6, kind = 'hang' }]",
            "add up",
        ),
        ("[{ share = 0.1, status = 200 }]", "400 to 599"),
        ("[{ share = 0.1 }]", "exactly one of"),
        (
            "[{ share = 0.1, status = 503, delay = '1s' }]",
            "exactly one of",
        ),
        ("[{ status = 503 }]", "`share`"),
        ("[{ share = 0.1, kind = 'drop' }]", "`lose-reply`"),
        ("[{ share = 0.1, dealy = '1s' }]", "did you mean `delay`"),
        ("{ share = 0.1, status = 503 }", "square brackets"),
    ] {
        let (exit, _, stderr) = check(&format!("{WISE}[[listener.route]]\nfaults = {faults}"), &[]);
        assert!(
            exit == 1 && stderr.contains("line 15") && stderr.contains(part),
            "{faults}: {stderr}"
        );
    }
    let (_, _, stderr) = check(&format!("{WISE}faults = []"), &[]);
    assert!(stderr.contains("[[listener.route]]"), "{stderr}");
}

#[test]
fn json_has_the_settings_and_worst_cases_or_else_the_mistake() {
    let good = json(WISE);
    assert_eq!(good["ok"], true);
    assert_eq!(good["settings"]["dependency"]["stock"]["attempts"], 3);
    assert_eq!(good["routes"][1]["worst_case"]["limit_ms"], 2000.0);
    let (exit, stdout, _) = check(&format!("{WISE}atempts = 2"), &["--json"]);
    let bad: Value = stdout.parse().unwrap();
    assert!(
        exit == 1 && bad["ok"] == false && bad["error"]["line"] == 14,
        "{bad}"
    );
}

#[test]
fn variables_are_expanded_and_a_token_is_never_printed() {
    let settings = format!("admin_token = '${{ADMIN_TOKEN}}'\nruns = 'pg://$${{a}}'\n{WISE}")
        .replace("stock:8080", "${STOCK}:${UNSET:-80}");
    let (exit, stdout, stderr) = check(&settings, &[]);
    assert_eq!((exit, &*stderr), (0, ""));
    assert!(stdout.contains("http://stock.internal:80") && stdout.contains("pg://$${a}"));
    assert_eq!(check(&stdout, &[]).1, stdout);
    assert!(!format!("{stdout}{}", json(&settings)).contains("hunter2"));
    for (line, part) in [
        (
            "admin_token = '${UNSET}'",
            "line 1: `admin_token`: the variable UNSET is not set",
        ),
        (
            "traces.headers = 'Bearer ${ADMIN_TOKEN}'",
            "\"Bearer ${ADMIN_TOKEN}\"",
        ),
        ("admin_token = ${ADMIN_TOKEN}", "only inside a string"),
        ("workers = ${N}", "can't come from a variable"),
        ("workers = '${UNSET:-2}'", "can't come from a variable"),
        ("watch = '${UNSET:-true}'", "can't come from a variable"),
        ("admin_token = '${ADMIN_TOKEN'", "write $${"),
    ] {
        let (exit, _, stderr) = check(&format!("{line}\n{WISE}"), &[]);
        assert!(exit == 1 && stderr.contains(part), "{stderr}");
    }
}

#[test]
fn a_profile_and_a_loop_guard_are_spelt_out_and_read_back() {
    let keys = "profile = 'llm'\nbudget = { burst = 7 }\n[dependency.stock.loops]\nmoney = 0.1\n\
                prices.'m-4.1' = { input = 3, output = '0.15' }\nthresholds.cycle = false";
    let (code, in_force, _) = check(&format!("{WISE}{keys}"), &[]);
    for part in [
        "model_api = true",
        "ratio = 0.5, burst = 7",
        "money = \"0.10\"",
    ] {
        assert!(code == 0 && in_force.contains(part), "{in_force}");
    }
    assert_eq!(check(&in_force, &[]).1, in_force);
}

#[test]
fn a_mistake_in_a_loop_guard_is_named_with_its_line() {
    let cases = [
        ("loop = true", "did you mean `loops`?"),
        ("profile = 'ai'", "expected one of `llm`"),
        ("loops = { token = 5 }", "did you mean `tokens`?"),
        ("loops = { turns = 0 }", "`loops.turns`: must be above zero"),
        ("loops = { time = 30 }", "30 has no unit"),
        (
            "loops = { money = 5 }",
            "`loops.money`: needs what a million tokens cost",
        ),
        ("loops = { money = '$5' }", "\"$5\" is not an amount"),
        (
            "loops = { prices.m = { input = 1 } }",
            "missing key `output`",
        ),
        ("loops = { window = 2 }", "`loops.window`: 2 is not from 16"),
        (
            "loops = { thresholds.cycles = false }",
            "\"cycles\" is not one of",
        ),
        (
            "loops = { ignore_regexes = ['('] }",
            "`loops.ignore_regexes`",
        ),
    ];
    for (keys, problem) in cases {
        let (code, _, error) = check(&format!("{WISE}{keys}"), &[]);
        assert!(
            code == 1 && error.contains("line 14") && error.contains(problem),
            "{error}"
        );
    }
}
