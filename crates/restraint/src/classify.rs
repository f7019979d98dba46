//! The user's classifiers. They are asked in the order they were added, and each may abstain.
//!
//! They are stored without their types, so that a dependency stays one nameable type and a
//! classifier finds its error however deep other layers have wrapped it.

use std::any::{Any, TypeId, type_name};
use std::error::Error as StdError;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
    responses: Vec<Arc<Typed<Verdict>>>,
    requests: Vec<Arc<Typed<CallOptions>>>,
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
            .push(Typed::new("classify_response", classify));
    }

    pub(crate) fn add_request<R: 'static>(
        &mut self,
        describe: impl Fn(&R) -> CallOptions + Send + Sync + 'static,
    ) {
        let describe = move |request: &R| Some(describe(request));
        self.requests.push(Typed::new("describe", describe));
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
    pub(crate) fn response<R: Any>(&self, response: &R) -> Option<Verdict> {
        if self.responses.is_empty() {
            return None;
        }
        first_answer(&self.responses, response, type_name::<R>())
    }

    #[inline(always)]
    pub(crate) fn request<R: Any>(&self, request: &R) -> Option<Box<CallOptions>> {
        if self.requests.is_empty() {
            return None;
        }
        first_answer(&self.requests, request, type_name::<R>()).map(Box::new)
    }

    /// Notes a closure's call, which has no request or response to ask about.
    #[inline(always)]
    pub(crate) fn pass_over(&self) {
        if !self.responses.is_empty() || !self.requests.is_empty() {
            const FOUND: &str = "a closure given to `run`";
            warn_if_unused(&self.responses, FOUND);
            warn_if_unused(&self.requests, FOUND);
        }
    }
}

/// A classifier for the values of one type. No bound ties that to the service, so it may never come.
struct Typed<T> {
    classify: Box<OfValue<T>>,
    method: &'static str,
    type_id: TypeId,
    type_name: &'static str,
    /// Whether its type has come, or it has been warned about.
    is_settled: AtomicBool,
}

impl<T> Typed<T> {
    fn new<R: Any>(
        method: &'static str,
        classify: impl Fn(&R) -> Option<T> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            classify: Box::new(move |value| classify(value.downcast_ref()?)),
            method,
            type_id: TypeId::of::<R>(),
            type_name: type_name::<R>(),
            is_settled: AtomicBool::new(false),
        })
    }

    /// Says whether it was not settled before.
    fn settle(&self) -> bool {
        !self.is_settled.load(Relaxed) && !self.is_settled.swap(true, Relaxed)
    }
}

#[inline(never)]
fn first_answer<T>(classifiers: &[Arc<Typed<T>>], value: &dyn Any, found: &str) -> Option<T> {
    let type_id = value.type_id();
    let mut fitting = classifiers
        .iter()
        .filter(|it| it.type_id == type_id)
        .peekable();
    if fitting.peek().is_none() {
        warn_if_unused(classifiers, found);
    }
    fitting.find_map(|classifier| {
        classifier.settle();
        (classifier.classify)(value)
    })
}

#[inline(never)]
fn warn_if_unused<T>(classifiers: &[Arc<Typed<T>>], found: &str) {
    for unused in classifiers.iter().filter(|classifier| classifier.settle()) {
        tracing::warn!(
            target: "restraint",
            method = unused.method,
            expected = unused.type_name,
            found,
            "a classifier was not asked, because it takes another type than the call has"
        );
    }
}

impl fmt::Debug for Classifiers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifiers").finish_non_exhaustive()
    }
}
