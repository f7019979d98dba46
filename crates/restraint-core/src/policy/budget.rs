use std::time::Duration;

#[cfg(feature = "serde")]
use super::format;
use super::invalid::{InvalidPolicy, at_least_one, ensure, positive};
use crate::MAX_KEYS;

settings! {
    /// A token bucket that keeps retries to a share of successful traffic.
    pub struct BudgetPolicy {
        /// Tokens that each success earns. A retry costs one. 0.1 by default.
        ratio: f64 = 0.1,
        /// The most tokens that can be saved up, and the number to start with. 10 by default.
        burst: u32 = 10,
        /// Further tokens that only reconciliation may spend. 2 by default.
        reserve: u32 = 2,
        /// The time in which one token is added whatever the traffic. 10 s by default.
        #[format = "format::duration"]
        refill: Duration = Duration::from_secs(10),
        /// A bucket for each tenant as well, so that one can't spend the others' retries.
        /// Off by default.
        #[format = "format::switch"]
        tenant: Option<TenantPolicy> = None => into,
        /// The URL of a Valkey or Redis server that holds the bucket for all processes.
        /// It takes effect through the `restraint-fleet` crate.
        #[shown_as = "<hidden, as it may hold a password>"]
        fleet: Option<String> = None => into,
    }
}

settings! {
    /// The retry budget of each tenant.
    pub struct TenantPolicy {
        /// Tokens that each of the tenant's successes earns. 0.1 by default.
        ratio: f64 = 0.1,
        /// The most tokens that a tenant can save up. 3 by default.
        burst: u32 = 3,
        /// Tenants that get a bucket of their own. Any more share one. 10,000 by default.
        max_tenants: u32 = MAX_KEYS,
    }
}

impl BudgetPolicy {
    pub(super) fn validate(&self) -> Result<(), InvalidPolicy> {
        let ratio = |key, ratio: f64| {
            ensure(
                (0.0..=1000.0).contains(&ratio),
                key,
                "must be from 0 to 1000",
            )
        };
        ratio("budget.ratio", self.ratio)?;
        positive("budget.refill", self.refill)?;
        self.tenant.iter().try_for_each(|tenant| {
            ratio("budget.tenant.ratio", tenant.ratio)?;
            at_least_one("budget.tenant.max_tenants", tenant.max_tenants)
        })
    }
}
