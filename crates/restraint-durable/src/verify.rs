use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use restraint::{BoxError, Dependency};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::plan::{Encoded, StepPlan, erase};
use crate::record::Kind;
use crate::{Call, Lookup, Remedy};

/// A read-only wait for an earlier step's write to show in a copy, such as an index or a replica.
///
/// It never repeats the write, and its polls cost no attempts or budget.
#[must_use]
pub struct Verify<I> {
    pub(crate) plan: StepPlan,
    input: PhantomData<fn(I)>,
}

impl<I: DeserializeOwned> Verify<I> {
    /// Polls `copy` until `is_visible` says yes. An error counts as "not yet".
    pub fn new<E, Fut>(
        name: impl Into<String>,
        copy: &Dependency,
        is_visible: impl Fn(Call<I>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        E: Into<BoxError>,
        Fut: Future<Output = Result<bool, E>> + Send + 'static,
    {
        let mut plan = StepPlan::new(name.into(), Kind::Verify, copy, erase(is_visible, seen));
        plan.interval = Some(Duration::from_secs(1));
        plan.give_up = Remedy::Escalate;
        Self {
            plan,
            input: PhantomData,
        }
    }

    /// Asks `authority` whether it has the record, if the copy stays stale.
    ///
    /// If it has, the run ends degraded and opens a repair task. If it has not, gives no answer,
    /// or is not set, the run escalates.
    pub fn authority<E, Fut>(
        mut self,
        authority: &Dependency,
        has_record: impl Fn(Call<I>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        E: Into<BoxError>,
        Fut: Future<Output = Result<bool, E>> + Send + 'static,
    {
        self.plan.check = Some(erase(has_record, seen));
        self.plan.authority = Some(authority.clone());
        self
    }

    /// Declares that each lookup goes through a client of its dependency, as with
    /// [`Step::via_client`](crate::Step::via_client).
    pub fn via_client(mut self) -> Self {
        self.plan.via_client = true;
        self
    }

    /// The mean time between polls. Each is drawn from half to one and a half times this.
    /// 1 s by default.
    pub fn every(mut self, interval: Duration) -> Self {
        self.plan.interval = Some(interval);
        self
    }

    /// How long the copy may stay stale, over all restarts. 60 s by default.
    pub fn within(mut self, time: Duration) -> Self {
        self.plan.patience = time;
        self
    }
}

fn seen(yes: bool) -> Lookup<Encoded> {
    if yes {
        Lookup::Applied(Ok(Value::Null))
    } else {
        Lookup::Absent
    }
}

impl<I> fmt::Debug for Verify<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Verify").field(&self.plan).finish()
    }
}
