use std::{
    io::{Seek, Write},
    process::{Command, Stdio},
};

use serde_json::{Value, json};

pub(crate) struct Replay {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Replay {
    pub(crate) fn verdicts(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

fn command(input: impl AsRef<[u8]>) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_restraint"));
    command.arg("loops").stdin(file);
    command
}

pub(crate) fn replay(input: impl AsRef<[u8]>, args: &[&str]) -> Replay {
    let output = command(input).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Replay {
        code: output.status.code(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

/// The verdict on the only run.
fn verdict(input: &str, options: &[&str]) -> Value {
    let replay = replay(input, &[&["-", "--json"], options].concat());
    assert_eq!((replay.code, replay.err.as_str()), (Some(0), ""));
    replay.verdicts().remove(0)["verdict"].take()
}

pub(crate) fn lines(steps: impl IntoIterator<Item = Value>) -> String {
    steps.into_iter().map(|step| format!("{step}\n")).collect()
}

/// Three interleaved runs: one that cycles, one that repeats a while, and one that pages.
fn sample() -> String {
    lines((0..6).flat_map(|n| {
        [
            json!({"run": "é", "action": n % 2, "result": "ok", "note": n}),
            json!({"run": 7, "action": {"try": n / 4}, "result": null}),
            json!({"run": "r3", "action": "next", "result": [n]}),
        ]
    }))
}

const SAMPLE_VERDICTS: &str = r#"{"run": "é", "verdict": "stop", "step": 6, "rule": "cycle"}
{"run": 7, "verdict": "warn", "step": 3, "rule": "repeated-step"}
{"run": "r3", "verdict": "ok", "step": null, "rule": null}
"#;

#[test]
fn interleaved_runs_get_one_line_each_from_a_file() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(sample().as_bytes()).unwrap();
    let replay = replay("", &[file.path().to_str().unwrap(), "--json"]);
    assert_eq!(
        (replay.code, replay.out.as_str()),
        (Some(0), SAMPLE_VERDICTS)
    );
}

#[test]
fn people_get_explanations_and_totals() {
    assert_eq!(
        replay(sample(), &["-"]).out,
        "stop \"é\" at step 6 (cycle): A cycle of 2 steps went round 3 times in steps 1 to 6: \
         0 gave \"ok\"; then 1 gave \"ok\".\n\
         warn 7 at step 3 (repeated-step): {\"try\":0} gave null 3 times, at steps 1 to 3.\n\
         runs: 1 ok, 1 warned, 1 stopped\n"
    );
    assert_eq!(replay("", &["-"]).out, "runs: 0 ok, 0 warned, 0 stopped\n");
}

#[test]
fn files_are_read_however_they_were_saved() {
    let text = sample();
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let forms: [Vec<u8>; 9] = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', " \n\n\t\n  ").into(),
        text.replace('\n', "\n\u{feff}").into(),
        text.trim_end().into(),
        text.replacen('é', "\\u00e9", 2).into(),
        text.replacen("\"run\":7", "\"run\":7.0", 2).into(),
    ];
    for (index, form) in forms.iter().enumerate() {
        let replay = replay(form, &["-", "--json"]);
        assert_eq!(
            (replay.out.as_str(), replay.err.as_str()),
            (SAMPLE_VERDICTS, ""),
            "{index}"
        );
    }
}

#[test]
fn odd_but_valid_values_are_compared() {
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    for value in [
        r#""cut \ud83d""#,
        "1e999",
        r#"["\" NaN \\", NaN, -Infinity]"#,
        &deep,
    ] {
        let line = format!("{{\"run\": 1, \"action\": {value}, \"result\": {value}}}\n");
        assert_eq!(verdict(&line.repeat(5), &[]), "stop");
    }
}

#[test]
fn ids_too_large_for_a_float_stay_apart() {
    let line =
        |n| format!("{{\"run\": 10000000000000000000000{n}, \"action\": 1, \"result\": 1}}\n");
    let replay = replay(line(1) + &line(2), &["-", "--json"]);
    assert!(
        replay.out.contains("00001,") && replay.out.contains("00002,"),
        "{}",
        replay.out
    );
}

#[test]
fn a_bad_line_is_named_and_the_rest_is_judged() {
    let long = vec![b' '; (16 << 20) + 1];
    let cases: [(&[u8], &str); 7] = [
        (
            b"{\"run\": oops}",
            "it is not JSON: expected value at column 9",
        ),
        (b"{\"run\": 1, ", "its JSON is cut short"),
        (b"[1]", "it is not an object"),
        (b"{\"run\": 1, \"action\": 2}", "it has no \"result\""),
        (
            b"{\"run\": null}",
            "its \"run\" is neither a string nor a number",
        ),
        (b"{\"run\": \"\xe9\"}", "it is not UTF-8"),
        (&long, "it is longer than 16 MiB"),
    ];
    for (line, problem) in cases {
        let replay = replay(
            [b"\r\n\n", line, b"\n", sample().as_bytes()].concat(),
            &["-", "--json"],
        );
        assert!(
            replay
                .err
                .starts_with(&format!("error: stdin, line 3: {problem}")),
            "{}",
            replay.err
        );
        assert_eq!(
            (replay.code, replay.out.as_str()),
            (Some(1), SAMPLE_VERDICTS)
        );
    }
}

#[test]
fn a_file_of_bad_lines_does_not_flood_the_terminal() {
    let replay = replay("a,b\n".repeat(500), &["-"]);
    assert_eq!(replay.err.lines().count(), 21);
    assert!(replay.err.ends_with("leave out 500 bad lines\n"));
}

#[test]
fn a_missing_file_a_folder_and_bad_options_are_named() {
    let cases: [(&[&str], i32, &str); 6] = [
        (&["no-such-file"], 1, "can't open no-such-file"),
        (&["."], 1, "can't"),
        (
            &["-", "--threshold", "cycles=2"],
            2,
            "\"cycles\" is not one of",
        ),
        (
            &["-", "--threshold", "cycle=5,3"],
            2,
            "cycle: it would stop before it warns",
        ),
        (
            &["-", "--window", "2"],
            2,
            "window: 2 is not from 16 to 1024",
        ),
        (&["-", "--ignore-regex", "("], 2, "regex: \"(\""),
    ];
    for (args, code, problem) in cases {
        let replay = replay("", args);
        assert!(
            replay.code == Some(code) && replay.err.contains(problem),
            "{}",
            replay.err
        );
    }
}

#[test]
fn options_change_the_verdict() {
    let run = |step: fn(u32) -> Value| lines((0..6).map(step));
    let same = run(|_| json!({"run": 1, "action": "status", "result": "pending"}));
    let ids = run(|n| json!({"run": 1, "action": {"id": n}, "result": format!("job {n}")}));
    let timed = run(|n| json!({"run": 1, "action": "make", "result": format!("took {n}ms")}));
    let keyed = run(|n| json!({"run": 1, "action": "go", "result": n, "at": 0, "error": true}));
    let cases: [(&str, &str, &[&str], &str); 10] = [
        (&same, "stop", &["--threshold", "repeated-step=3,9"], "warn"),
        (
            &same,
            "stop",
            &[
                "--threshold=repeated-step=off",
                "--threshold=no-new-result=9",
            ],
            "ok",
        ),
        (&same, "stop", &["--poll", "status"], "ok"),
        (
            &ids,
            "ok",
            &["--ignore-field", "id", "--ignore-pattern", "number"],
            "stop",
        ),
        (
            &ids,
            "ok",
            &["--ignore-field", "id", "--ignore-regex", r"job \d"],
            "stop",
        ),
        (&ids, "ok", &["--turns", "5"], "stop"),
        (&timed, "stop", &["--keep-noise"], "ok"),
        (&keyed, "ok", &["--state-key", "at"], "stop"),
        (&keyed, "ok", &["--failed-key", "error"], "stop"),
        (
            &keyed,
            "ok",
            &["--failed-key", "error", "--refuse-after", "5"],
            "warn",
        ),
    ];
    for (input, by_default, options, with_options) in cases {
        assert_eq!(
            [verdict(input, &[]), verdict(input, options)],
            [by_default, with_options]
        );
    }
}

fn many_runs(count: u32) -> String {
    lines((0..count).map(|run| json!({"run": run, "action": 1, "result": 1})))
}

#[test]
fn more_runs_than_fit_in_memory_are_each_reported_once() {
    let replay = replay(many_runs(3000), &["-", "--json", "--memory", "1"]);
    assert_eq!(replay.code, Some(0));
    assert!(
        replay
            .verdicts()
            .iter()
            .map(|verdict| verdict["run"].as_u64().unwrap())
            .eq(0..3000)
    );
}

#[test]
fn a_run_that_returns_after_it_was_reported_is_an_error() {
    let input = many_runs(3000) + &many_runs(1);
    let tight = replay(&input, &["-", "--json", "--memory", "1"]);
    assert!(
        tight
            .err
            .contains("line 3001: its run was already reported"),
        "{}",
        tight.err
    );
    assert_eq!((tight.code, tight.verdicts().len()), (Some(1), 3000));
    assert_eq!(replay(&input, &["-", "--json"]).code, Some(0));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut command = command(many_runs(5000));
    command
        .args(["-", "--json"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn marks_that_reorder_a_line_are_escaped_in_run_ids() {
    let id = "a\u{202e}b\u{200f}c\u{2066}";
    let input = lines((0..6).map(|_| json!({"run": id, "action": 1, "result": 1})));
    let text = replay(&input, &["-"]).out;
    assert!(text.contains(r"a\u{202e}b\u{200f}c\u{2066}"), "{text}");
    assert_eq!(replay(&input, &["-", "--json"]).verdicts()[0]["run"], id);
}
