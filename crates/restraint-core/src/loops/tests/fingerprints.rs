use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json, value::RawValue};

use super::*;

fn exact(value: impl Serialize) -> Fingerprint {
    Fingerprinter::new().fingerprint(&value).unwrap()
}

fn raw(json: &str) -> Fingerprint {
    exact(RawValue::from_string(json.to_owned()).unwrap())
}

#[test]
fn fingerprints_are_the_same_in_every_release() {
    let noisy = json!({"pid": 7, "out": "done at 12:00:01 in 3ms"});
    let found = [
        exact(()),
        exact(true),
        exact(42),
        exact(-42),
        exact(0.25),
        exact("loop"),
        exact("long ".repeat(1000)),
        exact([1, 2]),
        exact(json!({"tool": "grep", "args": {"n": 1, "paths": ["a", null]}})),
        Fingerprinter::without_noise().fingerprint(&noisy).unwrap(),
    ];
    let pinned = [
        "4dc5b0cc826f6703",
        "64ba3be0638d7735",
        "8e7c363c64493ea5",
        "d28b76e364f56519",
        "8f7437939dc0dc46",
        "469b05f73d72fe21",
        "4e99cee9a733295d",
        "b8fc8db01fa47e9b",
        "03b177f47b9201ea",
        "79ea8998d40c1083",
    ];
    assert_eq!(found.map(|fingerprint| fingerprint.to_string()), pinned);
}

#[test]
fn key_order_and_number_spelling_do_not_matter() {
    assert_eq!(
        raw(r#"{"a": 1, "b": [100, -0.0]}"#),
        raw(r#"{"b":[1e2,0],"\u0061":1.00}"#)
    );
    assert_eq!([exact(7u8), exact(7i128), exact(7.0f32)], [exact(7u64); 3]);
    assert_eq!(exact(0.1f32), raw("1e-1"));
    assert_eq!(exact(f64::NAN), exact(-f64::NAN));
    assert_eq!(
        exact(r#" {"b": 2, "a": 1}"#),
        exact(json!({"a": 1, "b": 2}))
    );
}

#[test]
fn a_number_that_serde_json_passes_as_text_is_still_a_number() {
    #[derive(Serialize)]
    #[serde(rename = "$serde_json::private::Number")]
    struct Number {
        #[serde(rename = "$serde_json::private::Number")]
        text: &'static str,
    }
    assert_eq!(exact(Number { text: "1.50" }), exact(1.5));
    assert_eq!(raw(r#"{"$serde_json::private::Number": "-3"}"#), exact(-3));
}

#[test]
fn different_values_differ() {
    let values = r#"null false true 0 1 -1 1.5 "" "1" "null" [] {} [[]] [null] [1,2] [2,1] [[1],2]
        [1,[2]] ["ab","c"] ["a","bc"] {"a":1,"b":2} {"a":2,"b":1} {"a":"b"} {"b":"a"} {"a":null}
        9007199254740992 9007199254740993 "{oops}""#;
    let mut seen = BTreeMap::new();
    for value in values.split_whitespace() {
        assert_eq!(seen.insert(raw(value), value), None, "{value}");
    }
}

#[test]
fn a_rust_value_is_the_same_as_its_json() {
    #[derive(Serialize)]
    enum Call {
        Unit,
        New(Option<char>),
        Pair(u8, f32),
        Named { by_number: BTreeMap<i32, ()> },
    }
    let named = Call::Named {
        by_number: BTreeMap::from([(-1, ())]),
    };
    let calls = [
        Call::Unit,
        Call::New(Some('é')),
        Call::New(None),
        Call::Pair(1, 0.3),
        named,
    ];
    assert_eq!(exact(&calls), raw(&serde_json::to_string(&calls).unwrap()));
    assert_ne!(
        exact(BTreeMap::from([((1, 2), 3)])),
        exact(BTreeMap::from([((2, 1), 3)]))
    );
}

#[test]
fn ignored_fields_go_at_any_depth_in_any_spelling() {
    let rules = Fingerprinter::new().ignore_field("call_id");
    let of = |value: Value| rules.fingerprint(&value).unwrap();
    assert_eq!(
        of(json!([{"callId": 1, "x": {"Call-ID": 2}}])),
        of(json!([{"x": {}}]))
    );
    assert_ne!(of(json!({"call": 1})), of(json!({"call": 2})));
}

#[test]
fn patterns_hide_what_they_match_and_nothing_else() {
    use Pattern::{Duration, Hex, Number, ProcessId, Timestamp, Uuid};
    let (a, b) = (
        "123e4567-e89b-12d3-a456-426614174000",
        "ffffffff-0000-4000-8000-00000000000a",
    );
    let cases = [
        (
            Timestamp,
            "at 2031-04-05T06:07:08.9Z.",
            "at 2032-01-01 00:00+01:00.",
            true,
        ),
        (Timestamp, "[06:07:08,123] up", "[9:00:00] up", true),
        (Timestamp, "due 2031-04-05", "due 2031-04-06", false),
        (Timestamp, "main.rs:10:12", "main.rs:11:12", false),
        (Duration, "in 0.31s, ok", "in 1m 30s, ok", true),
        (Duration, "(12µs)", "(3 minutes)", true),
        (Duration, "3 skipped in 1s", "4 skipped in 1s", false),
        (Duration, "1s 3 failed", "1s 4 failed", false),
        (Duration, "cpu 500m", "cpu 250m", false),
        (Duration, "k8s", "k3s", false),
        (ProcessId, "PID=12 died", "PID=3456 died", true),
        (ProcessId, "process id: 1", "process id: 2", true),
        (ProcessId, "rapid 1", "rapid 2", false),
        (Uuid, a, b, true),
        (Hex, "at 0x7f00 in deadbeef01", "at 0x1 in 0123abcd", true),
        (Hex, "a faded cafe", "a faded face", false),
        (Number, "try 1 of 2.5", "try 10 of 3", true),
        (Number, "try 1", "fry 1", false),
    ];
    for (pattern, one, other, same) in cases {
        let rules = Fingerprinter::new().ignore_pattern(pattern);
        assert_eq!(
            rules.fingerprint(one) == rules.fingerprint(other),
            same,
            "{one} / {other}"
        );
    }
}

#[test]
fn a_regex_hides_what_it_matches() {
    let rules = Fingerprinter::new().ignore_regex(r"/tmp/\w+").unwrap();
    assert_eq!(
        rules.fingerprint("rm /tmp/a1 now"),
        rules.fingerprint("rm /tmp/zz now")
    );
    assert_ne!(
        rules.fingerprint("rm /tmp/a1 now"),
        rules.fingerprint("rm /tmp/a1 later")
    );
    assert_eq!(
        Fingerprinter::new().ignore_regex("(").unwrap_err().key(),
        "regex"
    );
}

#[test]
fn deep_nesting_cannot_overflow_the_stack() {
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    assert!(
        Fingerprinter::new()
            .fingerprint(&deep)
            .unwrap_err()
            .to_string()
            .contains("128")
    );
    let text = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_ne!(exact(text(100_000)), exact(text(100_001)));
}

proptest! {
    #[test]
    fn patterns_accept_any_text(text in "([0-9a-fx:.,TZ+ µé-]|ms|pid|12:34:56|2031-01-02){0,30}") {
        let all = Fingerprinter::without_noise_or_ids().ignore_pattern(Pattern::Uuid);
        for rules in [all.clone(), all.ignore_pattern(Pattern::Hex).ignore_pattern(Pattern::Number)] {
            prop_assert_ne!(rules.fingerprint(&text), rules.fingerprint(&format!("{text}!")));
        }
    }
}
