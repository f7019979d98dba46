//! The budget stage: a retry costs a token, and successes earn them back.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};

use restraint_core::Moment;
use restraint_core::budget::{Budget, Payer};

use super::Refusal;
use crate::context::Context;
use crate::engine::Predecessors;
use crate::policy::{BudgetPolicy, InvalidPolicy, Mode, Policy};
use crate::shared_budget::SharedBudget;
use crate::sync::lock;
use crate::{BudgetLimit, clock};

const NO_SHARED_BUDGET: InvalidPolicy = InvalidPolicy::new(
    "budget.fleet",
    "needs a `shared_budget`, such as restraint-fleet's",
);

#[derive(Clone)]
pub(crate) struct BudgetStage {
    policy: BudgetPolicy,
    /// Retries that are only imagined spend neither an allowance nor a shared budget.
    mode: Mode,
    budget: Arc<Budget>,
    /// Stands in for the dependency's own bucket. Those of requests and tenants stay in `budget`.
    shared: Option<Arc<dyn SharedBudget>>,
}

/// A question to the shared budget. It is behind a lock only so that calls stay `Sync`.
pub(in crate::engine) struct TokenRequest(Mutex<Pin<Box<dyn Future<Output = bool> + Send>>>);

impl BudgetStage {
    /// Tokens carry over.
    pub(in crate::engine) fn new(
        policy: &Policy,
        shared: Option<Arc<dyn SharedBudget>>,
        predecessors: Predecessors<'_, Self>,
    ) -> Result<Option<Self>, InvalidPolicy> {
        let mode = policy.mode;
        let Some(policy) = policy.budget.clone() else {
            return Ok(None);
        };
        if policy.fleet.is_some() && shared.is_none() {
            return Err(NO_SHARED_BUDGET);
        }
        let is_same = |it: &Self| it.policy == policy;
        let budget = match predecessors.choose(is_same) {
            Some(previous) if is_same(previous) => Arc::clone(&previous.budget),
            Some(previous) => Arc::new(previous.budget.reconfigured(&policy, clock::now())),
            None => Arc::new(Budget::new(&policy, clock::now())),
        };
        Ok(Some(Self {
            policy,
            mode,
            budget,
            shared: shared.filter(|_| mode == Mode::Enforce),
        }))
    }

    /// A shared budget was made with the settings that were `built`, and no reload reaches it.
    pub(in crate::engine) fn check_reload(
        built: &Policy,
        reloaded: &Policy,
        is_shared: bool,
    ) -> Result<(), InvalidPolicy> {
        let bucket = |budget: &BudgetPolicy| budget.clone().tenant(None);
        match (&built.budget, &reloaded.budget) {
            (_, Some(new)) if new.fleet.is_some() && !is_shared => Err(NO_SHARED_BUDGET),
            (Some(old), Some(new)) if is_shared && bucket(old) != bucket(new) => {
                Err(InvalidPolicy::new(
                    "budget",
                    "can't be reloaded while a `shared_budget` holds its bucket",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Takes the local tokens for a retry. If it returns a request, the shared budget has yet to
    /// agree: [poll](Self::poll) it, or [refund](Self::refund) the tokens.
    pub(in crate::engine) fn enter(
        &self,
        context: &Context,
        now: Moment,
    ) -> Result<Option<TokenRequest>, Refusal> {
        let mut payer = context.payer();
        payer.request = payer.request.filter(|_| self.mode == Mode::Enforce);
        let spent = self.budget.spend(payer, self.shared.is_some(), now);
        spent.map_err(Refusal::spent)?;
        let shared = self.shared.as_ref();
        Ok(shared.map(|shared| TokenRequest(Mutex::new(shared.take(payer.purpose)))))
    }

    pub(in crate::engine) fn poll(
        request: &TokenRequest,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        let is_granted = ready!(lock(&request.0).as_mut().poll(cx));
        Poll::Ready(if is_granted {
            Ok(())
        } else {
            Err(Refusal::spent(BudgetLimit::Shared))
        })
    }

    /// Takes tokens from the request's and the tenant's buckets alone.
    pub(crate) fn take_from(&self, payer: Payer<'_>, now: Moment) -> bool {
        self.budget.take_from_payer(payer, now)
    }

    /// Undoes [`take_from`](Self::take_from), for a retry that the shared budget did not grant.
    pub(crate) fn refund(&self, payer: Payer<'_>, now: Moment) {
        self.budget.refund_payer(payer, now);
    }

    /// Credits a success.
    #[inline(always)]
    pub(in crate::engine) fn earn(&self, context: &Context, now: Moment) {
        let tenant = if self.budget.has_tenants() {
            context.tenant()
        } else {
            None
        };
        self.budget.earn(tenant, now);
        if let Some(shared) = &self.shared {
            shared.earn();
        }
    }

    pub(in crate::engine) fn tokens(&self, now: Moment) -> Option<f64> {
        match &self.shared {
            Some(shared) => shared.tokens(),
            None => Some(self.budget.tokens(now)),
        }
    }
}
