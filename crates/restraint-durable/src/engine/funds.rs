//! Who pays for a move.
//!
//! A retry needs a token from its tenant's bucket, which it shares with the process's other calls,
//! and one from the dependency's: the fleet's if there is one, or else the stored one. A check
//! always pays the stored bucket, so that no outage of the fleet's server leaves a write in doubt.

use std::time::Duration;

use restraint::Dependency;
use restraint_core::budget::Purpose;
use tokio::time::timeout;

use crate::plan::StepPlan;
use crate::store::{Charge, Entry};

/// A shared budget that takes longer than this to answer has refused.
const PATIENCE: Duration = Duration::from_secs(1);

/// An entry in the budgets of a dependency.
pub(super) struct Bill {
    dependency: Dependency,
    charge: Charge,
}

impl StepPlan {
    /// It is `None` if the step's dependency has no budget.
    pub(super) fn bill(&self, entry: Entry) -> Option<Bill> {
        let charge = Charge {
            policy: self.dependency.live_policy().budget?,
            bucket: self.dependency.name().to_owned(),
            entry,
        };
        let dependency = self.dependency.clone();
        Some(Bill { dependency, charge })
    }
}

impl Bill {
    pub(super) fn is_for_retry(&self) -> bool {
        self.charge.entry == Entry::Take(Purpose::Retry)
    }

    /// What the store enters with the record.
    pub(super) fn stored(&self) -> Option<Charge> {
        let is_shared = self.is_for_retry() && self.dependency.shared_budget().is_some();
        (!is_shared).then(|| self.charge.clone())
    }

    /// Takes a retry's tokens that are not in the store. The error is how long to wait for them.
    pub(super) async fn advance<'a>(
        &self,
        tenant: Option<&'a str>,
    ) -> Result<Advance<'a>, Duration> {
        let refill = self.charge.policy.refill;
        if !self.dependency.take_tenant_token(tenant) {
            return Err(refill);
        }
        let dependency = self.dependency.clone();
        let advance = Advance { dependency, tenant };
        match self.dependency.shared_budget() {
            Some(shared) if timeout(PATIENCE, shared.take(Purpose::Retry)).await != Ok(true) => {
                Err(refill)
            }
            _ => Ok(advance),
        }
    }

    /// Enters what is not in the store, once the record is committed.
    pub(super) fn settle(&self, tenant: Option<&str>, advance: &mut Option<Advance<'_>>) {
        match advance {
            Some(advance) if self.is_for_retry() => advance.tenant = None,
            _ if self.charge.entry == Entry::Refund => self.dependency.refund_tenant_token(tenant),
            _ => {}
        }
    }
}

/// Tokens for a retry that has yet to be recorded. If it never is, the tenant gets its own back.
pub(super) struct Advance<'a> {
    dependency: Dependency,
    /// Who is still owed a token.
    tenant: Option<&'a str>,
}

impl Drop for Advance<'_> {
    fn drop(&mut self) {
        self.dependency.refund_tenant_token(self.tenant);
    }
}
