//! A `Policy` in TOML. One that is accepted must survive being written out, and being used.
#![no_main]

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use restraint::{Class, Context, Dependency, Error, Policy};
use restraint_fuzz::block_on;
use tokio::time::{sleep, timeout};

/// How each attempt fails. Later ones succeed, since a policy may allow billions.
const FAILURES: [Class; 4] = [
    Class::Transient,
    Class::Throttled,
    Class::Throttled,
    Class::Throttled,
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(policy) = toml::from_str::<Policy>(text)
        && let Ok(dependency) = Dependency::builder("fuzz").policy(policy.clone()).build()
    {
        let written = toml::to_string(&policy).expect("a valid policy can be written");
        assert_eq!(toml::from_str(&written), Ok(policy), "{written}");
        block_on(exercise(&dependency));
    }
});

async fn exercise(dependency: &Dependency) {
    let attempts = Cell::new(0);
    let attempt = async || {
        let number = attempts.replace(attempts.get() + 1);
        // A policy that times out or hedges every attempt would otherwise never end.
        if number < 16 {
            sleep(Duration::from_millis(5)).await;
        }
        let failure = FAILURES.get(number);
        failure.map_or(Ok(()), |class| Err(Error::new(*class, "down")))
    };
    for _ in 0..2 {
        let calls = join_all([(); 3].map(|()| dependency.run(|_| attempt()).repeatable()));
        let calls = Context::current().with_tenant("tenant").scope(calls);
        let _ = timeout(Duration::from_secs(60), calls).await;
        sleep(Duration::from_secs(20)).await;
    }
    let _ = dependency.snapshot();
}
