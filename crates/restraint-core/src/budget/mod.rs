//! Retry budgets: a retry needs a token from its request, its tenant and its dependency.

mod bucket;

use std::sync::Arc;

pub use bucket::{Bucket, Purpose, TOKEN, earning};

use crate::policy::BudgetPolicy;
use crate::{BudgetLimit, Keyed, Moment, Slot};

/// The buckets of one dependency.
#[derive(Debug)]
pub struct Budget {
    dependency: Bucket,
    tenants: Option<(BudgetPolicy, Keyed<Bucket>)>,
}

/// Whose buckets a retry is charged to, besides the dependency's.
#[derive(Clone, Copy, Debug)]
pub struct Payer<'a> {
    /// The allowance of the request that caused the call.
    pub request: Option<&'a Bucket>,
    /// The tenant that the request belongs to.
    pub tenant: Option<&'a str>,
    /// What the token is for.
    pub purpose: Purpose,
}

impl Budget {
    /// A budget with every bucket full.
    pub fn new(policy: &BudgetPolicy, now: Moment) -> Self {
        let tenants = policy.tenant.as_ref().map(|tenant| {
            let each = policy.clone().ratio(tenant.ratio).burst(tenant.burst);
            // By then the bucket has refilled, so forgetting it gives nothing away.
            let idle = each
                .refill
                .saturating_mul(each.burst.saturating_add(each.reserve));
            let table = Keyed::new(tenant.max_tenants, idle, Bucket::new(&each, now));
            (each, table)
        });
        Self {
            dependency: Bucket::new(policy, now),
            tenants,
        }
    }

    /// A budget with new settings and no more tokens than this one has.
    #[must_use]
    pub fn reconfigured(&self, policy: &BudgetPolicy, now: Moment) -> Self {
        Self {
            dependency: Bucket::restore(policy, self.dependency.save()),
            ..Self::new(policy, now)
        }
    }

    /// Whether each tenant has a bucket.
    #[inline]
    pub fn has_tenants(&self) -> bool {
        self.tenants.is_some()
    }

    /// Credits one success.
    #[inline(always)]
    pub fn earn(&self, tenant: Option<&str>, now: Moment) {
        self.dependency.earn();
        if tenant.is_some()
            && let Some(bucket) = self.tenant(tenant, now)
        {
            bucket.earn();
        }
    }

    /// Takes a token from every bucket, or from none.
    pub fn take(&self, payer: Payer<'_>, now: Moment) -> bool {
        self.spend(payer, false, now).is_ok()
    }

    /// Like [`take`](Self::take), where a shared bucket stands in for the dependency's own.
    /// If that one then refuses, call [`refund_payer`](Self::refund_payer).
    pub fn take_from_payer(&self, payer: Payer<'_>, now: Moment) -> bool {
        self.spend(payer, true, now).is_ok()
    }

    /// Undoes [`take_from_payer`](Self::take_from_payer).
    pub fn refund_payer(&self, payer: Payer<'_>, now: Moment) {
        let tenant = self.tenant(payer.tenant, now);
        payer
            .request
            .into_iter()
            .chain(tenant.as_deref().map(|slot| &**slot))
            .for_each(Bucket::refund);
    }

    /// Tokens in the dependency's bucket that ordinary retries may spend.
    pub fn tokens(&self, now: Moment) -> f64 {
        self.dependency.tokens(now)
    }

    /// Takes a token from every bucket, or else names the first that has none. The dependency's
    /// is left out if it `is_shared`.
    pub fn spend(&self, payer: Payer<'_>, is_shared: bool, now: Moment) -> Result<(), BudgetLimit> {
        let tenant = self.tenant(payer.tenant, now);
        let buckets = [
            (BudgetLimit::Request, payer.request),
            (BudgetLimit::Tenant, tenant.as_deref().map(|slot| &**slot)),
            (
                BudgetLimit::Dependency,
                (!is_shared).then_some(&self.dependency),
            ),
        ];
        for (paid, (limit, bucket)) in buckets.into_iter().enumerate() {
            if bucket.is_some_and(|bucket| !bucket.take(payer.purpose, now)) {
                let paid = buckets[..paid].iter().filter_map(|(_, bucket)| *bucket);
                paid.for_each(Bucket::refund);
                return Err(limit);
            }
        }
        Ok(())
    }

    fn tenant(&self, tenant: Option<&str>, now: Moment) -> Option<Arc<Slot<Bucket>>> {
        let (policy, table) = self.tenants.as_ref()?;
        Some(table.get(tenant?, now, || Bucket::new(policy, now)))
    }
}
