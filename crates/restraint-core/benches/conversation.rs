//! What the proxy's loop guard costs for one request: reading and judging a conversation, against
//! parsing the same JSON into a `serde_json::Value`. It fails if any ratio is 2 or more.
//!
//! `cargo bench -p restraint-core --features loops --bench conversation`

use std::{error::Error, hint::black_box, time::Duration};

use restraint_core::loops::{Budget, LoopPolicy, transcript::Conversation};
use serde_json::{Value, json};

const MEGABYTE: usize = 1_000_000;
const ROUNDS: usize = 31;
const MAX_RATIO: f64 = 2.0;

/// Writes a call and its result as messages, with the role first as the SDKs have it.
type Format = fn(id: &str, name: &str, arguments: &Value, result: &Value) -> String;

fn main() -> Result<(), Box<dyn Error>> {
    let policy = LoopPolicy::builder().unlimited(Budget::ALL).build()?;
    let formats: [(&str, Format); 2] = [("OpenAI chat", chat), ("Anthropic", anthropic)];
    let mut worst: f64 = 0.0;
    println!("|Format|Lines a result|MB|Turns|Judging, ms|ms a MB|Times the parsing|");
    println!("|-|-|-|-|-|-|-|");
    for (name, format) in formats {
        for lines in [2, 80] {
            for megabytes in [1, 4, 16] {
                let body = conversation(format, lines, megabytes * MEGABYTE);
                let judge = || Some(Conversation::parse(body.as_bytes())?.judge(&policy, &[]));
                let judgement = judge().filter(|judgement| judgement.stop.is_none());
                let turns = judgement.ok_or("the conversation should be healthy")?.turns;
                let [judging, parsing] = medians([&|| drop(black_box(judge())), &|| {
                    drop(black_box(serde_json::from_slice::<Value>(body.as_bytes())))
                }]);
                let (each, ratio) = (judging / megabytes as f64, judging / parsing);
                println!("|{name}|{lines}|{megabytes}|{turns}|{judging:.2}|{each:.2}|{ratio:.2}|");
                worst = worst.max(ratio);
            }
        }
    }
    if worst >= MAX_RATIO {
        return Err(format!("judging took {worst:.2} times as long as parsing").into());
    }
    Ok(())
}

/// A coding agent that reads two files, edits one and reruns the tests, with no word from a person.
fn conversation(format: Format, lines: usize, size: usize) -> String {
    let mut body =
        r#"{"model":"m","messages":[{"role":"user","content":"Fix the tests."}"#.to_owned();
    for n in 0.. {
        if body.len() >= size {
            break;
        }
        let source = |line| format!("{line:4}\t    let total_{n} = items.get(\"price\")?;\n");
        let log = |line| format!("test orders::case_{n}_{line} ... ok in {line}ms\n");
        let path = format!("src/orders/part_{n}.rs");
        let (name, arguments, result): (_, _, String) = match n % 4 {
            0 | 1 => (
                "read",
                json!({"path": path}),
                (0..lines).map(source).collect(),
            ),
            2 => {
                let edit = json!({"path": path, "old": source(1), "new": source(2)});
                ("edit", edit, "The file was changed.".into())
            }
            _ => (
                "shell",
                json!({"command": "cargo test"}),
                (0..lines).map(log).collect(),
            ),
        };
        body += &format(&format!("call_{n:020}"), name, &arguments, &result.into());
    }
    body + "]}"
}

fn chat(id: &str, name: &str, arguments: &Value, result: &Value) -> String {
    let function = json!({"name": name, "arguments": arguments.to_string()});
    let call = json!({"id": id, "type": "function", "function": function});
    format!(
        r#",{{"role":"assistant","content":null,"tool_calls":[{call}]}},{{"role":"tool","tool_call_id":"{id}","content":{result}}}"#
    )
}

fn anthropic(id: &str, name: &str, arguments: &Value, result: &Value) -> String {
    let call = json!({"type": "tool_use", "id": id, "name": name, "input": arguments});
    let answer = json!({"type": "tool_result", "tool_use_id": id, "content": result});
    format!(r#",{{"role":"assistant","content":[{call}]}},{{"role":"user","content":[{answer}]}}"#)
}

/// The median milliseconds of each job. They take turns, so that both meet the same machine.
#[expect(
    clippy::disallowed_methods,
    reason = "a benchmark needs the real clock"
)]
fn medians(jobs: [&dyn Fn(); 2]) -> [f64; 2] {
    let mut times: [Vec<Duration>; 2] = Default::default();
    for _ in 0..ROUNDS {
        for (job, times) in jobs.iter().zip(&mut times) {
            let start = std::time::Instant::now();
            job();
            times.push(start.elapsed());
        }
    }
    times.map(|mut times| {
        times.sort_unstable();
        times[ROUNDS / 2].as_secs_f64() * 1e3
    })
}
