//! The user's classifiers. They are asked in the order they were added, and each may abstain.
//!
//! They are stored without their types, so that a dependency stays one nameable type and a
//! classifier finds its error however deep other layers have wrapped it.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::error::chain;
use crate::{CallOptions, Verdict};

type OfError = dyn Fn(&(dyn StdError + 'static)) -> Option<Verdict> + Send + Sync;
type OfValue<T> = dyn Fn(&dyn Any) -> Option<T> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Classifiers {
    errors: Vec<Arc<OfError>>,
    /// Present once a classifier looks for a type, and set once it has been warned about.
    hidden_type_warning: Option<Arc<OnceLock<()>>>,
    responses: Vec<Arc<OfValue<Verdict>>>,
    requests: Vec<Arc<OfValue<CallOptions>>>,
}

impl Classifiers {
    pub(crate) fn add_any_error(
        &mut self,
        classify: impl Fn(&(dyn StdError + 'static)) -> Option<Verdict> + Send + Sync + 'static,
    ) {
        self.errors.push(Arc::new(classify));
    }

    pub(crate) fn add_error<E: StdError + 'static>(
        &mut self,
        classify: impl Fn(&E) -> Option<Verdict> + Send + Sync + 'static,
    ) {
        self.hidden_type_warning.get_or_insert_default();
        self.add_any_error(move |error| {
            chain(error).find_map(|cause| classify(cause.downcast_ref()?))
        });
    }

    pub(crate) fn add_response<R: 'static>(
        &mut self,
        classify: impl Fn(&R) -> Option<Verdict> + Send + Sync + 'static,
    ) {
        self.responses
            .push(Arc::new(move |response| classify(response.downcast_ref()?)));
    }

    pub(crate) fn add_request<R: 'static>(
        &mut self,
        describe: impl Fn(&R) -> CallOptions + Send + Sync + 'static,
    ) {
        self.requests.push(Arc::new(move |request| {
            request.downcast_ref().map(&describe)
        }));
    }

    pub(crate) fn error(&self, error: &(dyn StdError + 'static)) -> Option<Verdict> {
        self.errors.iter().find_map(|classify| classify(error))
    }

    /// Says, once, why an error of this type may have gone unclassified. Opening an `anyhow::Error`
    /// takes a `'static` bound, which the errors of operations and services don't have.
    pub(crate) fn warn_if_hidden(&self, error_type: &str, dependency: &str) {
        if error_type == "anyhow::Error"
            && let Some(warned) = &self.hidden_type_warning
            && warned.set(()).is_ok()
        {
            tracing::warn!(
                target: "restraint",
                dependency,
                "no classifier knew an anyhow::Error, which hides what it holds unless it has a `.context(..)`",
            );
        }
    }

    #[inline(always)]
    pub(crate) fn response(&self, response: &dyn Any) -> Option<Verdict> {
        if self.responses.is_empty() {
            return None;
        }
        first_answer(&self.responses, response)
    }

    #[inline(always)]
    pub(crate) fn request(&self, request: &dyn Any) -> Option<Box<CallOptions>> {
        if self.requests.is_empty() {
            return None;
        }
        first_answer(&self.requests, request).map(Box::new)
    }
}

#[inline(never)]
fn first_answer<T>(classifiers: &[Arc<OfValue<T>>], value: &dyn Any) -> Option<T> {
    classifiers.iter().find_map(|classify| classify(value))
}

impl fmt::Debug for Classifiers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifiers").finish_non_exhaustive()
    }
}
