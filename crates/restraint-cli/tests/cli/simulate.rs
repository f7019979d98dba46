//! `restraint simulate`: its output, and the helpers of the other tests.

mod findings;
mod mistakes;
mod model;
mod proxies;
mod traces;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
    folder: TempDir,
}

/// Runs the command in a folder that holds these files.
fn command(files: &[(&str, &[u8])], args: &[&str]) -> Ran {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_restraint"));
    let command = command.arg("simulate").args(args).current_dir(&folder);
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code(),
        out: text(output.stdout),
        err: text(output.stderr),
        folder,
    }
}

fn simulate(system: &str, options: &[&str]) -> Ran {
    let args = [&["system.toml"], options].concat();
    command(&[("system.toml", system.as_bytes())], &args)
}

impl Ran {
    /// The results with plain retries, and with restraint.
    #[track_caller]
    fn results(&self) -> [Value; 2] {
        assert_eq!(self.code, Some(0), "{}", self.err);
        let mut both: Value = serde_json::from_str(&self.out).unwrap();
        [both["plain"].take(), both["restraint"].take()]
    }

    /// The summary, as one line.
    fn text(&self) -> String {
        self.out.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

#[track_caller]
fn results(system: &str) -> [Value; 2] {
    simulate(system, &["--json"]).results()
}

fn figure(result: &Value, path: &str) -> f64 {
    let found = result.pointer(path).and_then(Value::as_f64);
    found.unwrap_or_else(|| panic!("no {path} in {result}"))
}

fn amplification(result: &Value, service: &str) -> f64 {
    figure(result, &format!("/services/{service}/amplification"))
}

fn example(name: &str) -> String {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/systems");
    std::fs::read_to_string(examples.join(name).with_extension("toml")).unwrap()
}

/// Has something of everything that is left to chance, and of everything that is a finding.
const TROUBLED: &str = r#"
duration = "8s"
[service.shop]
latency = { median = "2ms", p99 = "10ms" }
replicas = 2
calls = [["orders", { service = "stock", share = 0.5 }]]
dependency.orders = { attempt_timeout = "300ms" }
[service.orders]
workers = 20
calls = ["stock", { service = "bank", write = true }]
dependency.stock = { attempt_timeout = "1s", hedge = "p90" }
[service.stock]
latency = { mean = "5ms" }
replicas = 3
[service.bank]
[[load]]
service = "shop"
rate = 30
[[fault]]
service = "bank"
from = "2s"
until = "4s"
lose_reply = true
ratio = 0.6
"#;

#[test]
fn the_same_seed_gives_the_same_result_and_another_does_not() {
    let first = results(TROUBLED);
    assert_eq!(first, results(TROUBLED));
    let reseeded = simulate(TROUBLED, &["--json", "--seed", "2"]).results();
    assert_ne!(first, reseeded);
    assert_eq!(reseeded, results(&format!("seed = 2\n{TROUBLED}")));
    assert_eq!(first[0]["requests"], first[1]["requests"]);
}

#[test]
fn the_summary_says_what_multiplies_times_out_repeats_and_recovers() {
    let text = simulate(TROUBLED, &[]).text();
    for expected in [
        "Fault: bank loses its replies for 60% of calls from 2 s to 4 s.",
        "Calls multiply most at bank.",
        "The extra calls come from retries of shop → orders (",
        "and orders → bank (",
        "orders's attempt timeout for stock is 1 s, but shop's attempt timeout for orders is 300 ms",
        "A write to bank can be applied twice.",
        "The trouble ends at 4 s",
    ] {
        assert!(text.contains(expected), "no {expected:?} in {text}");
    }
}

#[test]
fn the_trouble_is_not_said_to_end_while_a_fault_lasts() {
    let lasting = "[[fault]]\nservice = 'stock'\nfrom = '5s'\nstatus = 503";
    let text = simulate(&format!("{TROUBLED}{lasting}"), &[]).text();
    let expected = "A fault ends at 4 s, with 4 s left to run, but another lasts to the end.";
    assert!(text.contains(expected), "{text}");
}

#[test]
fn a_sound_system_gets_no_false_alarm() {
    let system = "duration = '2s'\n\
                  service.a = { calls = 'b', deadline = '1s', dependency.b.attempts = 1 }\n\
                  service.b = { deadline = '500ms', latency = '1ms', workers = 1 }\n\
                  load = { service = 'a', rate = 50, patience = '2s' }";
    let summary = simulate(system, &[]).out;
    let findings: Vec<_> = summary.lines().filter(|it| it.starts_with("- ")).collect();
    assert_eq!(findings.len(), 1, "{summary}");
    assert!(findings[0].contains("Add a [[fault]]"));
}

#[test]
fn each_missed_expectation_is_named_and_fails_the_command() {
    let met = "amplification = 1.1\nrecovery = '3s'\nsucceeded = 0.5\nduplicate_writes = 0";
    let ran = simulate(&format!("{TROUBLED}[expect]\n{met}"), &[]);
    assert_eq!(ran.code, Some(0), "{}", ran.err);

    let endless = TROUBLED.replace("until = \"4s\"", "");
    let missed = "amplification = 0.5\nrecovery = '3s'\nsucceeded = 0.99";
    let ran = simulate(&format!("{endless}[expect]\n{missed}"), &["--json"]);
    assert_eq!(ran.code, Some(1));
    for key in ["`amplification` is", "`recovery` never", "`succeeded` is"] {
        assert!(ran.err.contains(key), "no {key} in {}", ran.err);
    }
    serde_json::from_str::<Value>(&ran.out).unwrap();
}

#[test]
fn the_page_stands_alone_and_keeps_names_as_text() {
    let system = TROUBLED
        .replace("service.bank", "service.'<img src=x>'")
        .replace("\"bank\"", "'<img src=x>'");
    let ran = simulate(&system, &["--html", "page.html"]);
    let page = std::fs::read_to_string(ran.folder.path().join("page.html")).unwrap();
    assert!(page.contains("Calls a second to &#60;img src=x&#62;"));
    assert!(page.contains("aria-label=\"The call graph\""));
    for unwanted in ["<img", "<script", "<link", "NaN"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }

    let ran = simulate(TROUBLED, &["--html", "system.toml"]);
    let kept = std::fs::read_to_string(ran.folder.path().join("system.toml")).unwrap();
    assert_eq!((ran.code, kept.as_str()), (Some(1), TROUBLED));
}

#[cfg(unix)]
#[test]
fn a_system_that_comes_through_a_pipe_gets_its_page() {
    use std::io::Write;
    use std::process::Stdio;

    let folder = TempDir::new().unwrap();
    let mut child = Command::new(env!("CARGO_BIN_EXE_restraint"))
        .args(["simulate", "/dev/stdin", "--html", "page.html"])
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(TROUBLED.as_bytes()).unwrap();
    drop(pipe);
    assert!(child.wait().unwrap().success());
    assert!(folder.path().join("page.html").exists());
}

#[test]
fn the_retry_storm_is_one_only_with_plain_retries() {
    let [plain, restraint] = results(&example("retry-storm").replace("rate = 100", "rate = 8"));
    assert!(amplification(&plain, "ledger") > 6.0);
    assert!(amplification(&restraint, "ledger") <= 1.0);
}

#[test]
fn the_endless_stall_ends_only_with_restraint() {
    let system = example("endless-stall").replace("rate = 250", "rate = 40");
    let [plain, restraint] = results(&system.replace("workers = 30", "workers = 5"));
    assert!(plain["recovery_seconds"].is_null());
    assert!(figure(&restraint, "/recovery_seconds") <= 10.0);
}

#[test]
fn a_guard_does_not_keep_the_circuit_below_it_open_after_a_stall() {
    let system = "duration = '60s'
        load = { service = 'shop', rate = 10, patience = '4s' }
        fault = { service = 'db', stall = true, from = '15s', until = '34s' }
        service.shop = { deadline = '3s', calls = 'db' }
        service.db = { latency = '100ms', workers = 64 }";
    for seed in 1..=5 {
        let [_, ours] = results(&format!("seed = {seed}\n{system}"));
        let seconds = figure(&ours, "/recovery_seconds");
        assert!(seconds <= 5.0, "{seconds} s with seed {seed}");
    }
}

#[test]
fn small_clients_are_held_back_only_by_a_shared_budget() {
    let system = example("small-clients").replace("500", "50");
    let [plain, shared] = results(&system);
    assert!(amplification(&plain, "api") > 1.3 && amplification(&shared, "api") < 1.1);
    let unshared = system.replace("budget =", "#").replace("= 1.1", "= 2.0");
    assert!(amplification(&results(&unshared)[1], "api") > 1.2);
}

#[test]
fn every_request_of_the_benchmark_passes_ten_services() {
    let [_, restraint] = results(&example("ten-services").replace("60s", "200ms"));
    let services = restraint["services"].as_object().unwrap();
    assert_eq!(services.len(), 10);
    for service in services.values() {
        assert!(figure(service, "/calls") >= 0.99 * figure(&restraint, "/requests"));
    }
}
