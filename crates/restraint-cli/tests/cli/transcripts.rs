//! `restraint loops` on what agents really leave behind.

use serde_json::{Value, json};

use crate::loops::{lines, replay};

/// A person's request, and then a turn for each argument. Every result is the same.
fn anthropic(arguments: &[u32]) -> Vec<Value> {
    let turn = |(n, argument)| {
        let call = json!({"type": "tool_use", "id": format!("t{n}"), "name": "close", "input": {"id": argument}});
        let result =
            json!({"type": "tool_result", "tool_use_id": format!("t{n}"), "content": "done"});
        [
            json!({"role": "assistant", "content": [{"type": "text", "text": "Next."}, call]}),
            json!({"role": "user", "content": [result]}),
        ]
    };
    conversation(arguments.iter().enumerate().flat_map(turn))
}

fn chat(arguments: &[u32]) -> Vec<Value> {
    let turn = |(n, argument)| {
        let function = json!({"name": "close", "arguments": format!("{{\"id\": {argument}}}")});
        let call = json!({"id": format!("t{n}"), "type": "function", "function": function});
        [
            json!({"role": "assistant", "content": null, "function_call": null, "tool_calls": [call]}),
            json!({"role": "tool", "tool_call_id": format!("t{n}"), "content": "done"}),
        ]
    };
    conversation(arguments.iter().enumerate().flat_map(turn))
}

fn responses(arguments: &[u32]) -> Vec<Value> {
    let turn = |(n, argument)| {
        let (id, arguments) = (format!("t{n}"), format!("{{\"id\": {argument}}}"));
        let output = format!(
            "Chunk ID: {:06x}\nProcess exited with code 1",
            0x9e_3779 + n
        );
        [
            json!({"type": "function_call", "call_id": id, "name": "close", "arguments": arguments}),
            json!({"type": "function_call_output", "call_id": id, "output": output}),
        ]
    };
    conversation(arguments.iter().enumerate().flat_map(turn))
}

fn conversation(turns: impl Iterator<Item = Value>) -> Vec<Value> {
    let request = json!({"role": "user", "content": "Close the tickets."});
    std::iter::once(request).chain(turns).collect()
}

/// Each way in which a list of messages gets saved.
fn layouts(messages: &[Value]) -> Vec<String> {
    let object = json!({"model": "m", "messages": messages});
    let log = |key: &str, opening: Value, between: Value| {
        let wrap = |message| [json!({"type": "line", key: message}), between.clone()];
        lines(std::iter::once(opening).chain(messages.iter().flat_map(wrap)))
    };
    vec![
        json!(messages).to_string(),
        format!("{:#}", json!(messages)),
        json!(messages).to_string().replace("},{", "},\r\n{"),
        object.to_string(),
        format!("\u{feff}\n{object:#}\n\n"),
        lines(messages.to_vec()),
        Value::from_iter(messages.iter().map(|it| json!({"message": it}))).to_string(),
        messages.iter().map(|it| format!("{it:#}\n")).collect(),
        log(
            "message",
            json!({"type": "queue-operation", "operation": "enqueue"}),
            json!({"isMeta": true, "message": {"role": "user", "content": "Caveat."}}),
        ),
        log(
            "payload",
            json!({"type": "session_meta", "payload": {"id": "s"}}),
            json!({"type": "event_msg", "payload": {"type": "agent_message", "message": "Hm."}}),
        ),
    ]
}

/// Each run's name, verdict and step.
fn verdicts(input: &str, path: &str) -> Vec<String> {
    let replay = replay(input, &[path, "--json"]);
    assert_eq!((replay.code, replay.err.as_str()), (Some(0), ""), "{input}");
    let describe = |it: &Value| format!("{} {} {}", it["run"], it["verdict"], it["step"]);
    let verdicts = replay.verdicts();
    verdicts
        .iter()
        .map(|it| describe(it).replace('"', ""))
        .collect()
}

#[test]
fn every_format_in_every_layout_gets_the_same_verdict() {
    let tickets: Vec<u32> = (0..30).collect();
    let cases: [(&[u32], &str); 4] = [
        (&[7; 30], "stdin stop 5"),
        (&[1, 2, 1, 2, 1, 2], "stdin stop 6"),
        (&tickets, "stdin warn 6"),
        (&[], "stdin ok null"),
    ];
    for (arguments, verdict) in cases {
        for format in [anthropic, chat, responses] {
            for layout in layouts(&format(arguments)) {
                assert_eq!(verdicts(&layout, "-"), [verdict], "{layout}");
            }
        }
    }
}

#[test]
fn conversations_in_one_file_are_each_reported_in_order() {
    let runs = [
        json!({"messages": chat(&[])}),
        json!({"messages": anthropic(&[7; 5])}),
        json!({"messages": [], "run": "named"}),
        json!({"input": responses(&[7; 4])}),
    ];
    let expected = [
        "stdin ok null",
        "stdin#2 stop 5",
        "named ok null",
        "stdin#3 warn 3",
    ];
    assert_eq!(verdicts(&lines(runs.clone()), "-"), expected);
    assert_eq!(verdicts(&format!("{:#}", json!(runs)), "-"), expected);
}

#[test]
fn a_person_who_speaks_gives_the_agent_a_fresh_start() {
    let asked_twice = [chat(&[7; 4]), chat(&[7; 4])].concat();
    assert_eq!(verdicts(&lines(asked_twice), "-"), ["stdin warn 3"]);
    let stuck_later = [chat(&[7; 4]), chat(&[7; 5])].concat();
    assert_eq!(verdicts(&lines(stuck_later), "-"), ["stdin stop 9"]);
}

#[test]
fn a_call_that_was_never_answered_holds_up_nothing() {
    let mut messages = chat(&[1, 7, 7, 7, 7, 7]);
    messages.remove(2);
    assert_eq!(verdicts(&lines(messages), "-"), ["stdin stop 6"]);
}

#[test]
fn a_reply_that_is_logged_a_call_at_a_time_is_one_turn() {
    let log = |reply_of: fn(usize) -> usize| {
        let mut messages = anthropic(&[7; 9]);
        for (n, call) in messages.iter_mut().skip(1).step_by(2).enumerate() {
            call["id"] = format!("msg_{}", reply_of(n)).into();
        }
        verdicts(
            &lines(messages.iter().map(|it| json!({"message": it}))),
            "-",
        )
    };
    assert_eq!(log(|_| 0), ["stdin ok null"]);
    assert_eq!(log(|n| n / 2), ["stdin stop 9"]);
    assert_eq!(log(|n| n), ["stdin stop 5"]);
}

#[test]
fn a_subagent_is_a_run_of_its_own() {
    let mut log = Vec::new();
    for (message, aside) in anthropic(&[7; 5]).iter().zip(anthropic(&[1, 2, 3, 4, 5])) {
        log.push(json!({"isSidechain": false, "message": message}));
        log.push(json!({"isSidechain": true, "message": aside}));
        log.push(json!({"isSidechain": true, "agentId": "x1", "message": message}));
    }
    let expected = ["stdin stop 5", "stdin#subagent ok null", "stdin#x1 stop 5"];
    assert_eq!(verdicts(&json!(log).to_string(), "-"), expected);
    assert_eq!(verdicts(&lines(log), "-"), expected);
}

#[test]
fn a_stop_that_rests_on_noise_says_how_to_keep_it() {
    let steps = (0..5).map(|n| json!({"run": 1, "action": 1, "result": format!("in {n}ms")}));
    assert!(replay(lines(steps), &["-"]).out.contains("--keep-noise"));
}

#[test]
fn a_file_that_was_cut_off_is_told_so_and_how_much_is_lost() {
    let whole = format!("{:#}\n", json!(chat(&[])));
    let cases: [(&[u8], &str); 3] = [
        (
            b"[\n {\n  \"role\": \"us",
            "cut short. Nothing from line 7 on is judged",
        ),
        (
            b"[\n {\n  \"cost\": 1.",
            "cut short. Nothing from line 7 on is judged",
        ),
        (
            b"[\n \"caf\xc3",
            "cut short in the middle of a character. None of the file",
        ),
    ];
    for (end, problem) in cases {
        let told = replay([whole.as_bytes(), end].concat(), &["-"]).err;
        assert!(told.contains(problem), "{told}");
    }
}

#[test]
fn a_folder_is_read_in_the_order_of_its_names() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("b")).unwrap();
    let files = [
        ("c.JSON", format!("{:#}", json!(chat(&[1])))),
        ("b/log.jsonl", lines(anthropic(&[7; 5]))),
        (
            "a.jsonl",
            lines([json!({"type": "summary", "summary": "Tickets"})]),
        ),
        ("notes.txt", "Not JSON.".into()),
        ("._a.jsonl", "Not JSON either.".into()),
    ];
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let path = folder.path().to_str().unwrap();
    let found = verdicts("", path).join("; ").replace(path, "");
    assert_eq!(
        found,
        "/a.jsonl ok null; /b/log.jsonl stop 5; /c.JSON ok null"
    );
}

#[test]
fn people_are_told_which_call_repeated() {
    assert_eq!(
        replay(lines(chat(&[7; 5])), &["-"]).out,
        "stop \"stdin\" at step 5 (repeated-step): close({\"id\": 7}) gave \"done\" 5 times, \
         at steps 1 to 5.\nruns: 0 ok, 0 warned, 1 stopped\n"
    );
}

#[test]
fn steps_may_be_whole_blocks_with_ids_of_their_own() {
    let steps = |arguments: &[u32]| {
        let messages = anthropic(arguments);
        lines(messages[1..].chunks(2).map(|turn| {
            json!({"run": 1, "action": turn[0]["content"][1], "result": turn[1]["content"][0]})
        }))
    };
    assert_eq!(verdicts(&steps(&[1, 2, 1, 2, 1, 2]), "-"), ["1 stop 6"]);
    assert_eq!(
        verdicts(&steps(&[1, 2, 3, 4, 5, 6, 7, 8]), "-"),
        ["1 warn 6"]
    );
}

#[test]
fn what_is_no_transcript_is_named_and_not_passed_as_healthy() {
    let indented = format!("{:#}", json!(chat(&[1])));
    let cases = [
        (
            r#"{"type": "ai", "text": "Hi"}"#.to_owned(),
            "line 1: it has no \"run\", and is no message",
        ),
        (
            r#"[{"type": "ai"}]"#.into(),
            "line 1: it is not an object, nor a list of messages; give messages in OpenAI's, Anthropic's or Gemini's format",
        ),
        (
            r#"{"role": "user", "content": 7}"#.into(),
            "line 1: it has a message that can't be read",
        ),
        (
            format!("\n{}", indented.replace("null", "None")),
            "line 8: it is not JSON",
        ),
        (indented[..20].into(), "line 3: its JSON is cut short"),
    ];
    for (input, problem) in cases {
        let replay = replay(&input, &["-", "--json"]);
        assert_eq!(replay.code, Some(1), "{input}");
        assert!(replay.err.contains(problem), "{}", replay.err);
    }
}

#[test]
fn a_log_that_was_cut_off_is_judged_as_far_as_it_goes() {
    let replay = replay(lines(chat(&[7; 5])) + "{\"role\": \"assi", &["-"]);
    assert!(
        replay.err.contains("line 12: its JSON is cut short"),
        "{}",
        replay.err
    );
    assert!(replay.out.ends_with("1 stopped\n"));
}
