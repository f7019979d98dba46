//! The user's classifiers. They are asked in the order they were added, and each may abstain.
//!
//! They are stored without their types, so that a dependency stays one nameable type and a
//! classifier finds its error however deep other layers have wrapped it.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use crate::error::chain;
use crate::{CallOptions, Verdict};

type OfError = dyn Fn(&(dyn StdError + 'static)) -> Option<Verdict> + Send + Sync;
type OfValue<T> = dyn Fn(&dyn Any) -> Option<T> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Classifiers {
    errors: Vec<Arc<OfError>>,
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
