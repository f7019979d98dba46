//! Calls to a model's API, under a policy with `model_api`.
//!
//! The status alone misleads there. A POST that generates is safe to repeat, a 429 may mean that
//! the money is gone, and a 200 may turn into an error. So a [`Screen`] reads the start of such a
//! response within its attempt, and leaves a diagnosis for the judge.

mod judge;
mod screen;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http::header::{ACCEPT_ENCODING, HeaderValue};
use http::response::Parts;
use restraint_core::llm::{Api, Prompt};
use restraint_core::{Moment, Outcome};
pub(crate) use screen::{Screen, watch};

use super::fields::digits;
use super::outgoing::Outgoing;
use crate::engine::Engine;
use crate::{Class, Policy, Stop};

/// The header in which OpenAI's and Anthropic's SDKs count their own retries.
const SDK_RETRIES: &str = "x-stainless-retry-count";
/// The headers in which they say, in seconds, how long they wait for an answer.
const SDK_TIMEOUTS: [&str; 2] = ["x-stainless-read-timeout", "x-stainless-timeout"];
/// Rate limits are by the minute. A longer wait would look like a hang, so the caller decides on it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A request's extension, with the model that it names. Layers further in need not read it again.
#[derive(Clone)]
pub(crate) struct Model(Option<Arc<str>>);

impl Model {
    /// The model of a request that has come through a layer with `model_api`.
    pub(crate) fn of(head: &http::request::Parts) -> Option<&str> {
        head.extensions.get::<Self>()?.0.as_deref()
    }
}

/// What a request says about itself.
pub(crate) struct ModelCall {
    generates: bool,
    sdk_retries: u8,
    pub(crate) model: Option<Arc<str>>,
    /// The longest that a throttle may delay the call.
    pub(crate) longest_wait: Duration,
}

impl ModelCall {
    /// Also asks for a response that is not compressed, since it may have to be read.
    #[cold]
    pub(crate) fn prepare(request: &mut Outgoing, engine: &Engine) -> Box<Self> {
        let head = &mut request.head;
        let generates =
            head.method == Method::POST && Api::generating_at(head.uri.path()).is_some();
        if generates && !engine.is_observing() {
            let identity = HeaderValue::from_static("identity");
            head.headers.insert(ACCEPT_ENCODING, identity);
        }
        let count = head.headers.get(SDK_RETRIES);
        let sdk_retries = count.and_then(|count| digits(count.as_bytes()));
        let Model(model) = head.extensions.get().cloned().unwrap_or_else(|| {
            let read = || Api::model_of(head.uri.path(), || request.upload.at_hand());
            Model(generates.then(read).flatten().map(Arc::from))
        });
        head.extensions.insert(Model(model.clone()));
        let timeout = SDK_TIMEOUTS.into_iter().find_map(|name| {
            let seconds = head.headers.get(name)?.to_str().ok()?.parse().ok()?;
            Duration::try_from_secs_f64(seconds).ok()
        });
        Box::new(Self {
            generates,
            sdk_retries: sdk_retries.unwrap_or(0).try_into().unwrap_or(u8::MAX),
            model,
            // An SDK that times out here retries at once, whereas its own waits cost it no time.
            longest_wait: timeout.map_or(LONGEST_WAIT, |it| LONGEST_WAIT.min(it / 4)),
        })
    }

    /// A call that is only observed has none, since nothing of its response may be held back.
    #[cold]
    pub(crate) fn screen<B>(&self, engine: &Engine, now: Moment) -> Option<Box<Screen<B>>> {
        let place = || {
            self.generates
                .then(|| Arc::clone(&engine.unanswered).join(now))
        };
        (!engine.is_observing()).then(|| Box::new(Screen::new(place())))
    }

    #[cold]
    pub(crate) fn judge(&self, head: &Parts, policy: &Policy, keyed: bool) -> Outcome {
        judge::outcome(head, &policy.distrust, keyed, self.generates)
    }

    /// Says of the `failure` of attempt number `sent` whether another is safe, and whether the SDK
    /// has used up the rest. Its tools are read only now, so a success never pays for that.
    pub(crate) fn amend(
        &self,
        request: &Outgoing,
        policy: &Policy,
        sent: u32,
        failure: &mut Outcome,
    ) {
        let options = request.options.as_deref();
        if !self.generates || options.is_some_and(|options| options.repeatable == Some(false)) {
            return;
        }
        let body = request.upload.sent_so_far();
        let is_safe = body.is_some_and(|body| Prompt::of(&body) != Prompt::Stateful);
        failure.safe_to_repeat |= is_safe;
        let is_spent = sent.saturating_add(self.sdk_retries.into()) >= policy.attempts;
        let is_worth_retrying =
            !failure.is_final && !matches!(failure.class, Some(Class::Rejected | Class::Permanent));
        if is_safe && is_worth_retrying && is_spent && self.sdk_retries > 0 {
            failure.is_final = true;
            failure.stop = Some(Stop::Exhausted);
        }
    }
}
