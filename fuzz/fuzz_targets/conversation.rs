//! The body of a request to a model, as the proxy's loop guard and the `llm` profile read it.
#![no_main]

use std::sync::LazyLock;

use restraint_core::llm::{Api, Prompt, Usage};
use restraint_core::loops::transcript::Conversation;
use restraint_core::loops::{Budget, LoopPolicy};

static POLICY: LazyLock<LoopPolicy> = LazyLock::new(|| {
    let policy = LoopPolicy::builder().unlimited(Budget::ALL).window(16);
    policy
        .refuse_after_failures(None)
        .build()
        .expect("it is valid")
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    Api::generating_at(&String::from_utf8_lossy(body));
    assert!(Usage::estimate(body) <= body.len() as u64);
    if Prompt::of(body) == Prompt::Stateless {
        serde_json::from_slice::<serde::de::IgnoredAny>(body).expect("only JSON is sent again");
    }
    let Some(conversation) = Conversation::parse(body) else {
        return;
    };
    let judgement = conversation.judge(&POLICY, &["wait".to_owned()]);
    for finding in judgement.stop.iter().chain(&judgement.warning) {
        assert!(judgement.turns > 0, "{finding}");
        assert!(
            !finding.explanation().contains(char::is_control),
            "{finding:?}"
        );
    }
});
