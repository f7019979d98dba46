//! Requests to models, judged as the proxy judges them.

use serde_json::{Value, json};

use super::*;
use crate::loops::transcript::{Conversation, Judgement};

#[derive(Clone, Copy, Debug)]
enum Format {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

const FORMATS: [Format; 4] = [
    Format::Chat,
    Format::Responses,
    Format::Anthropic,
    Format::Gemini,
];

/// A conversation that a person began.
struct Talk {
    format: Format,
    messages: Vec<Value>,
}

impl Talk {
    fn new(format: Format) -> Self {
        let messages = Vec::new();
        Self { format, messages }.person("Go.")
    }

    fn person(mut self, text: &str) -> Self {
        self.messages.push(match self.format {
            Format::Gemini => json!({"parts": [{"text": text}]}),
            _ => json!({"role": "user", "content": text}),
        });
        self
    }

    /// One reply with a call for each pair of arguments and result. The results come last first,
    /// where there are ids to pair them by.
    fn turn(mut self, steps: &[(Value, String)]) -> Self {
        let turn = self.messages.len();
        let each = |make: &dyn Fn(String, &Value, &str) -> Value| -> Vec<Value> {
            let steps = steps.iter().enumerate();
            steps
                .map(|(n, (arguments, result))| make(format!("c{turn}_{n}"), arguments, result))
                .collect()
        };
        let backwards = |list: Vec<Value>| list.into_iter().rev().collect::<Vec<_>>();
        let messages = &mut self.messages;
        match self.format {
            Format::Chat => {
                let calls = each(
                    &|id, it, _| json!({"id": id, "function": {"name": "run", "arguments": it.to_string()}}),
                );
                messages.push(json!({"role": "assistant", "content": null, "tool_calls": calls}));
                messages.extend(backwards(each(
                    &|id, _, it| json!({"role": "tool", "tool_call_id": id, "content": it}),
                )));
            }
            Format::Responses => {
                messages.push(json!({"type": "reasoning", "id": turn, "summary": []}));
                messages.extend(each(&|id, it, _| {
                    json!({"type": "function_call", "call_id": id, "name": "run", "arguments": it.to_string()})
                }));
                messages.extend(backwards(each(
                    &|id, _, it| json!({"type": "function_call_output", "call_id": id, "output": it}),
                )));
            }
            Format::Anthropic => {
                let calls = each(
                    &|id, it, _| json!({"type": "tool_use", "id": id, "name": "run", "input": it}),
                );
                let results = backwards(each(&|id, _, it| {
                    let failed = it.starts_with("error");
                    json!({"type": "tool_result", "tool_use_id": id, "content": it, "is_error": failed})
                }));
                messages.push(json!({"role": "assistant", "content": calls}));
                messages.push(json!({"role": "user", "content": results}));
            }
            Format::Gemini => {
                let calls = each(&|_, it, _| json!({"functionCall": {"name": "run", "args": it}}));
                let results = each(
                    &|_, _, it| json!({"functionResponse": {"name": "run", "response": {"output": it}}}),
                );
                messages.push(json!({"role": "model", "parts": calls}));
                messages.push(json!({"role": "user", "parts": results}));
            }
        }
        self
    }

    fn turns(self, count: usize, step: impl Fn(usize) -> (Value, String)) -> Self {
        (0..count).fold(self, |talk, n| talk.turn(&[step(n)]))
    }

    fn body(&self) -> String {
        let key = match self.format {
            Format::Responses => "input",
            Format::Gemini => "contents",
            _ => "messages",
        };
        json!({"model": "m", key: self.messages}).to_string()
    }

    fn judge(&self) -> Judgement {
        judge(&self.body(), &[])
    }

    fn stop(&self) -> Option<(Rule, u64)> {
        self.judge().stop.map(|stop| (stop.rule(), stop.step()))
    }
}

fn judge(body: &str, polls: &[String]) -> Judgement {
    let policy = unlimited().refuse_after_failures(None).build().unwrap();
    Conversation::parse(body.as_bytes())
        .unwrap()
        .judge(&policy, polls)
}

fn stuck(_: usize) -> (Value, String) {
    (json!({"command": "make"}), "error: no rule".into())
}

#[test]
fn a_stuck_agent_is_warned_and_then_stopped_in_every_format() {
    for format in FORMATS {
        let marks = (0..=6).map(|turns| {
            let judgement = Talk::new(format).turns(turns, stuck).judge();
            assert_eq!(judgement.turns, turns as u64);
            match judgement {
                Judgement { stop: Some(_), .. } => 'S',
                Judgement {
                    warning: Some(_), ..
                } => 'w',
                _ => '.',
            }
        });
        assert_eq!(marks.collect::<String>(), "...wwSS", "{format:?}");
        let stop = Talk::new(format).turns(5, stuck).judge().stop.unwrap();
        let text = stop.explanation();
        assert!(
            text.contains(r#"run({"command":"make"})"#) && text.contains("no rule"),
            "{text}"
        );
    }
}

#[test]
fn an_agent_that_closes_similar_tickets_is_not_stopped() {
    for format in FORMATS {
        let talk = Talk::new(format).turns(30, |n| (json!({"id": n}), "closed".into()));
        assert_eq!((talk.stop(), talk.judge().turns), (None, 30), "{format:?}");
    }
}

#[test]
fn only_what_came_after_a_person_last_spoke_counts() {
    for format in FORMATS {
        let talk = Talk::new(format)
            .turns(9, stuck)
            .person("Try again.")
            .turns(4, stuck);
        assert_eq!((talk.stop(), talk.judge().turns), (None, 4), "{format:?}");
        assert_eq!(talk.turns(1, stuck).stop(), Some((Rule::RepeatedStep, 5)));
    }
}

#[test]
fn a_warning_is_about_the_latest_turn() {
    let talk = Talk::new(Format::Chat).turns(4, stuck);
    let talk = talk.turn(&[(json!({"command": "ls"}), "Makefile".into())]);
    assert_eq!(talk.judge().warning, None);
}

#[test]
fn an_agents_own_notes_are_not_a_person_speaking() {
    let with_notes = |note: &dyn Fn(usize) -> Option<String>| {
        let mut talk = Talk::new(Format::Anthropic);
        for n in 0..5 {
            talk = talk.turns(1, stuck);
            let blocks = talk.messages.last_mut().unwrap()["content"]
                .as_array_mut()
                .unwrap();
            blocks.extend(note(n).map(|text| json!({"type": "text", "text": text})));
        }
        talk.stop().is_some()
    };
    assert!(with_notes(&|n| Some(format!("{} turns left.", 20 - n))));
    assert!(with_notes(
        &|n| (n == 3).then(|| "<system-reminder>Plan.".into())
    ));
    assert!(!with_notes(
        &|n| (n == 4).then(|| "I fixed it. Try again.".into())
    ));
}

#[test]
fn calls_of_one_turn_are_paired_with_their_own_results() {
    for format in FORMATS {
        let turn = [(json!(8), "1".to_owned()), (json!(9), "2".to_owned())];
        let talk = (0..5).fold(Talk::new(format), |talk, _| talk.turn(&turn));
        let stop = talk.judge().stop.unwrap();
        let (calls, results) = stop.explanation().split_once(" gave ").unwrap();
        assert_eq!(
            calls.find("run(8)").unwrap() < calls.find("run(9)").unwrap(),
            results.find(r#""1""#).unwrap() < results.find(r#""2""#).unwrap(),
            "{stop}"
        );
    }
}

#[test]
fn calls_made_together_get_as_many_turns_as_one_call() {
    for format in FORMATS {
        for jobs in [2, 3, 20] {
            let mut polls: Vec<_> = (0..jobs)
                .map(|n| (json!(n), "pending".to_owned()))
                .collect();
            let mut talk = Talk::new(format);
            for _ in 0..5 {
                assert_eq!(talk.stop(), None);
                polls.rotate_left(1);
                talk = talk.turn(&polls);
            }
            assert_eq!(talk.stop(), Some((Rule::RepeatedStep, 5 * jobs)));
        }
    }
}

#[test]
fn a_declared_poll_neither_hides_nor_makes_a_loop_in_the_call_beside_it() {
    let is_stopped = |status: fn(usize) -> usize| {
        let turn = |n| [(json!("status"), status(n).to_string()), stuck(n)];
        let talk = (0..9).fold(Talk::new(Format::Chat), |talk, n| talk.turn(&turn(n)));
        judge(&talk.body(), &["status".into()]).stop.is_some()
    };
    assert!(is_stopped(|_| 0));
    assert!(!is_stopped(|n| n));
}

#[test]
fn different_calls_that_get_one_error_are_warned_and_not_stopped() {
    let closed = |n| (json!({"id": n}), "error: already closed".to_owned());
    let at_once: Vec<_> = (0..30).map(closed).collect();
    for format in FORMATS {
        assert_eq!(Talk::new(format).turn(&at_once).stop(), None);
        let Judgement { stop, warning, .. } = Talk::new(format).turns(30, closed).judge();
        assert_eq!((stop, warning.unwrap().rule()), (None, Rule::NoNewResult));
    }
}

#[test]
fn another_day_is_progress_and_another_time_of_day_is_noise_that_the_stop_names() {
    let talk = |format, time: fn(usize) -> String| {
        Talk::new(format).turns(9, |n| (json!("next"), format!("Free at {}", time(n))))
    };
    let by_day = |n| format!("2031-04-1{n}T09:00:00Z");
    for format in FORMATS {
        assert_eq!(talk(format, by_day).stop(), None);
        let names_noise = |time| {
            let stop = talk(format, time).judge().stop.unwrap();
            assert_eq!(stop.step(), 5);
            stop.explanation().contains("keep_noise")
        };
        assert!(names_noise(|n| format!("2031-04-10T09:00:0{n}Z")));
        assert!(!names_noise(|_| "2031-04-10T09:00:00Z".into()));
    }
    let chosen = Fingerprinter::without_noise().ignore_pattern(Pattern::Timestamp);
    let policy = unlimited().results(chosen).build().unwrap();
    let body = talk(Format::Chat, by_day).body();
    let conversation = Conversation::parse(body.as_bytes()).unwrap();
    assert!(conversation.judge(&policy, &[]).stop.is_some());
}

#[test]
fn noise_in_long_results_hides_no_loop() {
    let output = |n: usize| {
        let log = "error: no rule\n".repeat(50);
        let id = 0xa0_0000 + 7919 * n;
        (
            json!("make"),
            format!("Chunk ID: {id:x}\nWall time: 0.{n} seconds\n{log}"),
        )
    };
    for format in FORMATS {
        assert_eq!(
            Talk::new(format).turns(30, output).stop(),
            Some((Rule::RepeatedStep, 5))
        );
    }
}

#[test]
fn a_screenshot_in_geminis_result_is_part_of_that_result() {
    let is_stopped = |screenshot: fn(usize) -> usize| {
        let mut talk = Talk::new(Format::Gemini);
        for n in 0..9 {
            talk = talk.turn(&[(json!({"scroll": "down"}), "the same page".into())]);
            let result = &mut talk.messages.last_mut().unwrap()["parts"][0]["functionResponse"];
            result["parts"] = json!([{"inlineData": {"data": format!("image{}", screenshot(n))}}]);
        }
        talk.stop().is_some()
    };
    assert!(!is_stopped(|n| n));
    assert!(is_stopped(|_| 0));
}

#[test]
fn a_declared_poll_may_repeat() {
    let body = Talk::new(Format::Chat).turns(30, stuck).body();
    assert_eq!(judge(&body, &["make".into()]).stop, None);
    assert_eq!(judge(&body, &["run".into()]).stop, None);
    assert!(judge(&body, &["wait".into()]).stop.is_some());
}

#[test]
fn key_order_broken_surrogates_and_cache_marks_change_nothing() {
    let turn = |n| {
        let mark = if n == 4 {
            r#","cache_control":{"type":"ephemeral"}"#
        } else {
            ""
        };
        format!(
            r#",{{"role":"assistant","content":"\ud83d"}},
            {{"role":"assistant","content":[{{"type":"tool_use","id":"{n}","name":"a","input":{{}}}}]}},
            {{"role":"user","content":[{{"type":"tool_result","tool_use_id":"{n}",
                "content":[{{"type":"text","text":"cut \ud83d"{mark}}}]}}]}}"#
        )
    };
    let turns: String = (0..5).map(turn).collect();
    let body = format!(r#"{{"messages":[{{"role":"user","content":"Go."}}{turns}]}}"#);
    assert_eq!(judge(&body, &[]).stop.unwrap().step(), 5);
}

#[test]
fn other_bodies_are_no_conversation() {
    for body in [
        &b""[..],
        b"[]",
        b"{\"messages\": 1}",
        b"{\"messages\": [",
        b"\xff",
    ] {
        assert!(Conversation::parse(body).is_none(), "{body:?}");
    }
    let is_partial = |body: &str| Conversation::parse(body.as_bytes()).unwrap().is_partial();
    assert!(is_partial(
        r#"{"input": "hi", "previous_response_id": "r"}"#
    ));
    assert!(!is_partial(
        r#"{"input": "hi", "previous_response_id": null}"#
    ));
}

#[test]
fn whole_blocks_are_compared_without_their_ids() {
    let forms: [fn(usize, Value) -> [Value; 2]; 3] = [
        |id, input| {
            [
                json!({"type": "tool_use", "id": id, "name": "run", "input": input}),
                json!({"type": "tool_result", "tool_use_id": id, "content": "ok"}),
            ]
        },
        |id, input| {
            [
                json!({"type": "function", "id": id, "function": {"arguments": input.to_string()}}),
                json!({"role": "tool", "tool_call_id": id, "content": "ok"}),
            ]
        },
        |id, input| {
            [
                json!({"type": "function_call", "id": id, "call_id": id, "arguments": input}),
                json!({"type": "function_call_output", "call_id": id, "output": "ok"}),
            ]
        },
    ];
    for form in forms {
        let is_stopped = |input: fn(usize) -> Value| {
            let mut run = Run::new();
            let steps = (0..30).map(|n| form(n, input(n)));
            marks(steps.map(|[call, result]| run.ok(call, result))).contains('S')
        };
        assert!(is_stopped(|n| json!({"door": n % 2})));
        assert!(!is_stopped(|n| json!({"id": n})));
        assert!(!is_stopped(|n| json!({"call_id": n})));
        assert!(!is_stopped(|n| json!({"type": "function", "id": n})));
    }
}

#[test]
fn a_labelled_id_is_noise_unless_it_is_the_answer() {
    let is_stopped = |output: &str| {
        let mut run = Run::new();
        let ids = ["0a1b2c", "fedcba", "123456", "9f9f9f", "c0ffee", "777aaa"];
        marks(ids.map(|id| run.ok("make", output.replace("{}", id)))).contains('S')
    };
    for noisy in [
        "Chunk ID: {}\nmake: no rule",
        "Denied (request_id=req_{}1)",
        "é x-trace-id:{} failed",
    ] {
        assert!(is_stopped(noisy), "{noisy}");
    }
    for answer in [
        "{}",
        "HEAD is now at {}",
        "Chunk ID: {}\n",
        "Chunk ID: {}\nOutput:\n{}",
        "Ticket ID: {} was opened",
    ] {
        assert!(!is_stopped(answer), "{answer}");
    }
}
