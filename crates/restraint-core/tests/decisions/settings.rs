use restraint_core::policy::{BreakerPolicy, Hedge, Hint, Ownership, Policy};

use super::*;

fn load(text: &str) -> Result<Policy, String> {
    let policy: Policy = toml::from_str(text).map_err(|error| error.to_string())?;
    policy.validate().map_err(|error| error.to_string())?;
    Ok(policy)
}

#[test]
fn the_documented_defaults_are_the_defaults() {
    let documented = r#"
        attempts = 3
        ownership = "nearest"
        trusted = false
        idempotency_keys = false
        no_effect_statuses = []
        replay_limit = "64KiB"
        backoff = { base = "50ms", cap = "2s" }
        budget = { ratio = 0.1, burst = 10 }
        breaker = { failure_ratio = 0.8, min_calls = 20, window = "10s", cooldown = "5s", probes = 1 }
        admission = { limit = 1024, queue = 1024 }
    "#;
    assert_eq!(load(documented), Ok(Policy::default()));
    assert_eq!(load(""), Ok(Policy::default()));
}

#[test]
fn values_load_as_people_write_them_and_survive_being_printed() {
    let text = r#"
        deadline = "1.5S"
        attempt_timeout = " 500 ms"
        ownership = "Claim"
        replay_limit = "1 mib"
        distrust = ["Retry-After"]
        hedge = "P99.5"
        budget = false
        admission = true
        breaker = { window = "5M", failure_ratio = 1 }
    "#;
    let expected = Policy::default()
        .deadline(ms(1500))
        .attempt_timeout(ms(500))
        .ownership(Ownership::Claim);
    let expected = expected
        .replay_limit(1 << 20)
        .distrust([Hint::RetryAfter])
        .hedge(Hedge::Percentile(99.5))
        .budget(None);
    let expected = expected.breaker(
        BreakerPolicy::default()
            .window(ms(300_000))
            .failure_ratio(1.0),
    );
    assert_eq!(load(text).as_ref(), Ok(&expected));
    assert_eq!(load(&toml::to_string(&expected).unwrap()), Ok(expected));
}

#[test]
fn a_bad_value_is_an_error_that_names_its_key() {
    for (text, complaint) in [
        ("deadline = 500", r#"write "500ms" or "500s""#),
        ("deadline = \"-1s\"", "is negative"),
        ("deadline = \"0s\"", "`deadline` must be longer than zero"),
        ("deadline = \"99999999999999999999999h\"", "is not a time"),
        ("replay_limit = 64", r#"write "64B" or "64KiB""#),
        ("attempts = 0", "`attempts` must be at least 1"),
        ("atempts = 2", "unknown field `atempts`"),
        ("ownership = \"mine\"", "`nearest`, `claim`"),
        ("no_effect_statuses = [200]", "`no_effect_statuses`"),
        ("hedge = \"p100\"", "`hedge`"),
        ("budget = { ratio = nan }", "`budget.ratio`"),
        (
            "breaker = { failure_ratio = 80 }",
            "`breaker.failure_ratio`",
        ),
        ("breaker = { probe = 1 }", "unknown field `probe`"),
        ("admission = { limit = 0 }", "`admission.limit`"),
        (
            "admission = { rate = { per_second = 0 } }",
            "`admission.rate.per_second`",
        ),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(complaint), "{text}: {error}");
    }
}

#[test]
fn debug_hides_the_fleets_password() {
    let shown = format!(
        "{:?}",
        load(r#"budget = { fleet = "redis://:secret@store" }"#).unwrap()
    );
    assert!(
        shown.contains("fleet: Some(") && !shown.contains("secret"),
        "{shown}"
    );
}

#[test]
fn other_keys_are_laid_over_a_profile() {
    let read = |text: &str| toml::from_str::<Policy>(text);
    assert_eq!(read("profile = 'LLM'").unwrap(), Policy::llm());
    // A key that is written keeps its value, even if that is the usual default.
    let policy = read("max_wait = '30s'\nprofile = 'llm'\nbudget = { burst = 7 }").unwrap();
    let budget = policy.budget.as_ref().unwrap();
    assert_eq!(
        (policy.max_wait.as_secs(), budget.burst, budget.ratio),
        (30, 7, 0.5)
    );
    assert_eq!(read(&toml::to_string(&policy).unwrap()).unwrap(), policy);
    let error = read("profile = 'ai'").unwrap_err().to_string();
    assert!(error.contains("expected one of `llm`"), "{error}");
}
