use restraint::policy::{
    AdmissionPolicy, Backoff, BreakerKey, BreakerPolicy, BudgetPolicy, Hedge, Hint, InvalidPolicy,
    Limit, Ownership, PacingPolicy, Policy, RatePolicy, Release, TenantPolicy, WhenOpen, format,
};

use super::*;

/// Checks each field's type, and that its setter takes the value after `=`.
macro_rules! settings {
    ($type:ident { $($field:ident: $field_type:ty = $value:expr),+ }) => {
        implement!($type => Default + PartialEq + Stored);
        let mut assigned = $type::default();
        $(
            let value: $field_type = Into::into($value);
            assigned.$field = value;
        )+
        let set = $type::default()$(.$field($value))+;
        assert_eq!(set, assigned);
        let text = serde_json::to_value(&set).unwrap();
        $(assert!(text.get(stringify!($field)).is_some());)+
        assert_eq!(serde_json::from_value::<$type>(text).unwrap(), set);
    };
}

#[test]
fn settings_keep_their_fields_setters_and_keys() {
    settings! { Policy {
        deadline: Option<Duration> = SECOND,
        attempt_timeout: Option<Duration> = Some(SECOND),
        max_wait: Duration = SECOND,
        attempts: u32 = 7u32,
        ownership: Ownership = Ownership::Claim,
        repeatable: bool = true,
        streaming: bool = true,
        trusted: bool = true,
        idempotency_keys: bool = true,
        no_effect_statuses: Vec<u16> = [503u16],
        distrust: Vec<Hint> = [Hint::RetryAfter],
        replay_limit: usize = 7usize,
        replay_memory: usize = 7usize,
        backoff: Backoff = Backoff::default().cap(SECOND),
        budget: Option<BudgetPolicy> = BudgetPolicy::default().burst(7),
        breaker: Option<BreakerPolicy> = BreakerPolicy::default().probes(7),
        admission: Option<AdmissionPolicy> = AdmissionPolicy::default().limit(7),
        pacing: Option<PacingPolicy> = None,
        hedge: Option<Hedge> = Hedge::After(SECOND)
    } }
    settings! { Backoff {
        base: Duration = SECOND,
        cap: Duration = SECOND,
        multiplier: f64 = 1.5f64,
        jitter: f64 = 0.5f64
    } }
    settings! { BudgetPolicy {
        ratio: f64 = 0.5f64,
        burst: u32 = 7u32,
        reserve: u32 = 7u32,
        refill: Duration = SECOND,
        tenant: Option<TenantPolicy> = TenantPolicy::default(),
        fleet: Option<String> = String::from("redis://budget")
    } }
    settings! { TenantPolicy { ratio: f64 = 0.5f64, burst: u32 = 7u32, max_tenants: u32 = 7u32 } }
    settings! { BreakerPolicy {
        failure_ratio: f64 = 0.5f64,
        min_calls: u32 = 7u32,
        window: Duration = SECOND,
        consecutive_failures: Option<u32> = 7u32,
        slow_call: Option<Duration> = SECOND,
        cooldown: Duration = SECOND,
        max_cooldown: Duration = SECOND,
        probes: u32 = 7u32,
        when_open: WhenOpen = WhenOpen::Wait,
        per: BreakerKey = BreakerKey::Host,
        max_keys: u32 = 7u32
    } }
    settings! { AdmissionPolicy {
        limit: Limit = 7u32,
        queue: u32 = 7u32,
        reserve: Option<u32> = 7u32,
        rate: Option<RatePolicy> = RatePolicy::default(),
        release: Release = Release::Headers
    } }
    settings! { RatePolicy { per_second: f64 = 0.5f64, burst: u32 = 7u32 } }
    settings! { PacingPolicy { after: u32 = 7u32, max_delay: Duration = SECOND } }
}

#[test]
fn choices_keep_their_variants_and_text() {
    words! { Release { Body = "body", Headers = "headers" } }
    words! { BreakerKey { Dependency = "dependency", Host = "host", Operation = "operation" } }
    words! { WhenOpen { Fail = "fail", Wait = "wait" } }
    words! { Ownership { Nearest = "nearest", Claim = "claim" } }
    words! { Hint {
        RetryAfter = "retry-after", RetryAfterMs = "retry-after-ms",
        AmzRetryAfter = "x-amz-retry-after", RateLimit = "ratelimit",
        RateLimitReset = "x-ratelimit-reset", ShouldRetry = "x-should-retry",
        StripeShouldRetry = "stripe-should-retry", GrpcPushback = "grpc-retry-pushback-ms",
        GrpcRetryInfo = "grpc-status-details-bin"
    } }
    implement!(Limit => Copy + Eq + Stored);
    implement!(Hedge => Copy + PartialEq);
    assert_eq!(Limit::from(7u32), Limit::Fixed(7));
    let text = r#"{"hedge": "p95", "admission": {"limit": "adaptive"}}"#;
    let policy: Policy = serde_json::from_str(text).unwrap();
    assert!(matches!(policy.hedge, Some(Hedge::Percentile(0.0f64..))));
    assert_eq!(policy.admission.unwrap().limit, Limit::Adaptive);
}

#[test]
fn a_policy_is_validated_and_gives_delays() {
    implement!(InvalidPolicy => Eq + Error);
    let invalid: Result<(), InvalidPolicy> = restraint::Policy::default().attempts(0).validate();
    assert_eq!(invalid.unwrap_err().key(), "attempts");
    assert_eq!(Backoff::default().base(SECOND).delay(1u32, 1f64), SECOND);
}

#[test]
fn the_formats_serve_a_program_s_own_settings() {
    #[derive(Serialize, serde::Deserialize)]
    struct Own {
        #[serde(with = "format::duration")]
        time: Duration,
        #[serde(with = "format::optional_duration")]
        limit: Option<Duration>,
        #[serde(with = "format::bytes")]
        size: usize,
        #[serde(with = "format::switch")]
        table: Option<Backoff>,
    }
    let text = r#"{"time": "1s", "limit": "1s", "size": "1KiB", "table": false}"#;
    let own: Own = serde_json::from_str(text).unwrap();
    let read = (own.time, own.limit, own.size, own.table);
    assert_eq!(read, (SECOND, Some(SECOND), 1024, None));
}
