//! Fingerprints of any text, and of JSON, whose spelling must make no difference.
#![no_main]

use restraint_core::loops::{Fingerprint, Fingerprinter, Pattern};
use serde_json::{Value, value::RawValue};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let loosest = [Pattern::Uuid, Pattern::Hex, Pattern::Number]
        .into_iter()
        .fold(
            Fingerprinter::without_noise_or_ids(),
            Fingerprinter::ignore_pattern,
        );
    for printer in [Fingerprinter::new(), loosest] {
        let print = printer.fingerprint(text).expect("any text has one");
        assert_eq!(print.to_string().parse::<Fingerprint>().ok(), Some(print));

        let Ok(raw) = serde_json::from_str::<&RawValue>(text) else {
            continue;
        };
        let _ = printer.fingerprint(raw);
        // serde_json gives these keys a meaning of its own.
        if !text.contains("private")
            && let Ok(value) = serde_json::from_str::<Value>(text)
        {
            // Both are read from one text, since parsing a float can be off by its last digit.
            let pretty = format!("{value:#}");
            let raw: &RawValue = serde_json::from_str(&pretty).expect("it is JSON");
            let value: Value = serde_json::from_str(&pretty).expect("it is JSON");
            let prints = [printer.fingerprint(raw), printer.fingerprint(&value)];
            let [of_text, of_value] = prints.map(Result::ok);
            assert_eq!(of_text, of_value);
        }
    }
});
