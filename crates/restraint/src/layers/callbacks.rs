//! The builder's methods for [events](crate::event). Each replaces the callback that was there.

use std::sync::Arc;

use super::builder::Builder;
use crate::engine::{HasBreaker, HasRetry, Stages};
use crate::event::{CircuitChange, GiveUp, Observation, Overload, Retry};

impl<K: HasRetry> Builder<K> {
    /// Sets the [callback](crate::event) for each retry and hedge, as it is sent.
    ///
    /// ```
    /// let stock = restraint::Dependency::builder("stock")
    ///     .on_retry(|retry| eprintln!("attempt {} after {:?}", retry.attempt, retry.cause))
    ///     .build()?;
    /// # Ok::<(), restraint::BoxError>(())
    /// ```
    pub fn on_retry(mut self, callback: impl Fn(&Retry<'_>) + Send + Sync + 'static) -> Self {
        self.config.callbacks.retry = Some(Arc::new(callback));
        self
    }
}

impl<K: HasBreaker> Builder<K> {
    /// Sets the [callback](crate::event) for a circuit that opens or closes by its calls' results.
    pub fn on_circuit_change(
        mut self,
        callback: impl Fn(&CircuitChange<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.config.callbacks.circuit_change = Some(Arc::new(callback));
        self
    }
}

impl<K: Stages> Builder<K> {
    /// Sets the [callback](crate::event) for each call that fails for good or is refused.
    pub fn on_give_up(mut self, callback: impl Fn(&GiveUp<'_>) + Send + Sync + 'static) -> Self {
        self.config.callbacks.give_up = Some(Arc::new(callback));
        self
    }

    /// Sets the [callback](crate::event) for when admission or pacing begins or ceases to hold
    /// calls back.
    pub fn on_overload(mut self, callback: impl Fn(&Overload<'_>) + Send + Sync + 'static) -> Self {
        self.config.callbacks.overload = Some(Arc::new(callback));
        self
    }

    /// Sets the [callback](crate::event) for each thing that the policy would have done, were it
    /// not in [observe mode](Self::mode).
    pub fn on_observation(
        mut self,
        callback: impl Fn(&Observation<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.config.callbacks.observation = Some(Arc::new(callback));
        self
    }
}
