//! Whether a call's cost depends on how many others are in flight, or on how many keys there are.

use std::sync::Arc;

use restraint::policy::{BreakerKey, BreakerPolicy};
use restraint::{BoxError, Dependency};

use super::case::{Case, Mode};

pub(super) fn cases() -> Result<Vec<Case>, BoxError> {
    let mut cases = Vec::new();
    for size in [10_000, 100_000] {
        cases.extend([keys(size)?, in_flight(size)?]);
    }
    Ok(cases)
}

/// Calls come and go while `size` others wait, each with its permit and its timer.
fn in_flight(size: u32) -> Result<Case, BoxError> {
    let dependency = Dependency::builder("bench")
        .limit(size + 1)
        .deadline(super::DEADLINE * 1000)
        .build()?;
    for _ in 0..size {
        let mut waiting =
            Box::pin(dependency.run(|_| std::future::pending::<Result<(), BoxError>>()));
        futures_util::FutureExt::now_or_never(&mut waiting);
        std::mem::forget(waiting);
    }
    Ok(Case::of(
        &format!("{size} in flight"),
        Mode::Pending,
        dependency.service(Mode::Pending),
    ))
}

/// Calls take turns among `size` hosts, each with a circuit of its own.
fn keys(size: u32) -> Result<Case, BoxError> {
    let hosts: Arc<[String]> = (0..size)
        .map(|index| format!("host-{index:06}.internal"))
        .collect();
    let host_of = move |request: &u64| {
        restraint::CallOptions::new().host(&hosts[*request as usize % hosts.len()])
    };
    let breaker = BreakerPolicy::default()
        .per(BreakerKey::Host)
        .max_keys(size);
    let service = Dependency::builder("bench")
        .breaker(breaker)
        .describe(host_of)
        .build()?
        .service(Mode::Ready);
    futures_util::FutureExt::now_or_never(super::case::drive(service.clone(), size.into()));
    Ok(Case::of(&format!("{size} keys"), Mode::Ready, service))
}
