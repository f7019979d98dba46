//! What a streaming response keeps of its call: its time limits and the attempt's permits.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use restraint_core::kind::Kind;
use restraint_core::{Health, Moment, Outcome};
use tokio::task::AbortHandle;
use tokio::time::Sleep;

use super::permits::Permits;
use super::stage::AnyStages;
use super::{Engine, UploadWatch, steps};
use crate::context::{Cancelled, Context, SetBy};
use crate::error::{BoxError, Error, Origin};
use crate::sync::lock;
use crate::{Class, Intervention, Report, Stop, clock};

thread_local! {
    /// Set while a body that fell silent is dropped. The guards of the layers inside it, such as a
    /// breaker's, would otherwise take that for a reader who left.
    static IS_STALLED: Cell<bool> = const { Cell::new(false) };
}

/// Dropping it counts as a success: the response had begun well, and its reader left.
pub(crate) struct BodyGuard {
    shared: Arc<Shared>,
    deadline: Moment,
    /// The longest that the body may be silent.
    max_silence: Option<Duration>,
    /// Since when its reader has been waiting.
    silent_since: Option<Moment>,
    /// A response may begin, and then wait for the rest of the request.
    upload: Option<UploadWatch>,
    has_stalled: bool,
    timer: Option<Pin<Box<Sleep>>>,
    cancelled: Option<Cancelled>,
    watchdog: Option<AbortHandle>,
}

/// What the guard shares with its watchdog.
struct Shared {
    engine: Arc<Engine>,
    context: Context,
    report: Report,
    /// When the reader last took a part of the body, or never while it waits for one.
    last_read: AtomicU64,
    /// Taken by whichever comes first: the body's end, its drop, or the deadline.
    permits: Mutex<Option<(Permits, Kind)>>,
}

impl BodyGuard {
    /// A response that is a failure has no `permits`, since its attempt has been settled.
    /// `attempt_timeout` may be that of a layer further out.
    pub(super) fn new(
        engine: Arc<Engine>,
        context: Context,
        report: Report,
        permits: Option<(Permits, Kind)>,
        is_open_ended: bool,
        attempt_timeout: Option<Duration>,
    ) -> Self {
        let policy = &engine.policy;
        let max_silence = if is_open_ended {
            policy.stream_stall_timeout
        } else {
            policy.attempt_timeout.or(policy.stall_timeout)
        };
        let has_permit = permits
            .as_ref()
            .is_some_and(|(permits, _)| permits.has_permit());
        let shared = Arc::new(Shared {
            engine,
            context,
            report,
            last_read: clock::now().as_nanos().into(),
            permits: Mutex::new(permits),
        });
        // Nobody polls a body that its reader has stopped reading, so only a task can free it.
        let max_pause = max_silence.or(attempt_timeout);
        let has_limit = shared.context.deadline != Moment::NEVER || max_pause.is_some();
        let watchdog = (has_permit && has_limit).then(|| {
            let watch = Arc::clone(&shared).free_when_unread(max_pause.unwrap_or(Duration::MAX));
            tokio::spawn(watch).abort_handle()
        });
        Self {
            deadline: shared.context.deadline,
            cancelled: shared.context.cancelled(),
            shared,
            max_silence,
            silent_since: None,
            upload: None,
            has_stalled: false,
            timer: None,
            watchdog,
        }
    }

    /// Gives an observed body the deadline that it would have had, or else takes all its limits off.
    pub(super) fn observe(&mut self, deadline: Option<Moment>) {
        self.deadline = deadline.unwrap_or(Moment::NEVER);
        self.max_silence = deadline.and(self.max_silence);
    }

    /// Keeps the caller's upload from counting as the body's silence.
    pub(super) fn allow_for_upload(&mut self, watch: impl FnOnce() -> Option<UploadWatch>) {
        if self.max_silence.is_some() {
            self.upload = watch();
        }
    }

    /// The error that ends the body, if it is late, has stalled or has been cancelled. The body
    /// must then be [cut off](Self::cut_off).
    /// `is_waiting` says that the body has nothing yet, so that the task must be woken for either.
    pub(crate) fn poll_interrupted(
        &mut self,
        is_waiting: bool,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Error> {
        if let Some(cancelled) = &mut self.cancelled
            && cancelled.poll(cx).is_ready()
        {
            return Poll::Ready(self.error(Stop::Cancelled, None));
        }
        let deadline = self.deadline;
        if deadline == Moment::NEVER && self.max_silence.is_none() {
            return Poll::Pending;
        }
        let now = clock::now();
        let last_read = if is_waiting { Moment::NEVER } else { now };
        self.shared.last_read.store(last_read.as_nanos(), Relaxed);
        self.silent_since = is_waiting.then(|| {
            let uploaded = self
                .upload
                .as_ref()
                .and_then(|progress| progress().waiting_since());
            self.silent_since
                .unwrap_or(now)
                .max(uploaded.unwrap_or_default())
        });
        let stalls_at = match self.silent_since.zip(self.max_silence) {
            Some((since, max_silence)) => since + max_silence,
            None => Moment::NEVER,
        };
        let limit = deadline.min(stalls_at);
        if now < limit && !(is_waiting && self.poll_timer(limit, cx).is_ready()) {
            return Poll::Pending;
        }
        let Shared {
            engine, context, ..
        } = &*self.shared;
        if engine.is_observing() {
            engine.would_have(Intervention::Timeout, engine.describe_context(context));
            self.observe(None);
            return Poll::Pending;
        }
        if stalls_at < deadline {
            self.has_stalled = true;
            self.fail(&Outcome::failure(Class::Transient));
            let cause = "the response's body fell silent".into();
            return Poll::Ready(self.error(Stop::Deadline, Some(cause)));
        }
        if is_waiting {
            self.break_off();
        }
        Poll::Ready(self.error(Stop::Deadline, None))
    }

    fn poll_timer(&mut self, at: Moment, cx: &mut std::task::Context<'_>) -> Poll<()> {
        if at == Moment::NEVER {
            return Poll::Pending;
        }
        let at = clock::instant(at);
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
        if timer.deadline() != at {
            timer.as_mut().reset(at);
        }
        timer.as_mut().poll(cx)
    }

    /// Drops what is left of a body that is over.
    pub(crate) fn cut_off<B>(&self, rest: &mut Option<B>) {
        let before = IS_STALLED.replace(self.has_stalled);
        *rest = None;
        IS_STALLED.set(before);
    }

    /// The context of the attempt, for a body that makes calls of its own.
    pub(crate) fn context(&self) -> &Context {
        &self.shared.context
    }

    /// Settles a response that broke off, which is also how a server ends one whose time is up.
    pub(crate) fn break_off(&self) {
        self.fail(&Outcome {
            stop: Some(Stop::Deadline),
            ..Outcome::failure(Class::Transient)
        });
    }

    /// Settles a response whose trailers tell of a failure.
    pub(crate) fn fail(&self, failure: &Outcome) {
        let Shared {
            engine, context, ..
        } = &*self.shared;
        let Some((mut permits, kind)) = lock(&self.shared.permits).take() else {
            return;
        };
        let now = clock::now();
        let mut health = failure.health;
        if health == Health::Failed && failure.stop == Some(Stop::Deadline) {
            let is_own = context.flags.deadline_set_by == SetBy::Dependency;
            let median = engine.latency.median();
            health =
                match Health::of_timeout(permits.started, context.deadline, now, is_own, median) {
                    // A caller whose deadline is too short for a long body says nothing of the server.
                    Health::Interrupted => Health::Healthy,
                    health => health,
                };
        }
        permits.blame(failure.blame);
        permits.release::<AnyStages>(engine, &kind, health, now);
    }

    fn error(&self, stop: Stop, cause: Option<BoxError>) -> Error {
        let report = self.shared.report;
        Error::reported(
            Report::failure(report.attempts(), stop, Class::Transient, report.effect()),
            Origin::of(&Outcome::failure(Class::Transient)),
            self.shared.engine.name.clone(),
            cause,
        )
    }
}

#[cfg(feature = "grpc")]
impl BodyGuard {
    pub(crate) fn engine(&self) -> &Engine {
        &self.shared.engine
    }

    /// The report as it stood when the response began.
    pub(crate) fn report(&self) -> Report {
        self.shared.report
    }

    /// What has been reported to a server's request by the calls that its body made.
    pub(crate) fn inner_report(&self) -> Option<Report> {
        let reports = *lock(self.shared.context.mailbox()?);
        (!reports.is_nothing()).then(|| reports.report())
    }
}

impl Shared {
    /// Gives the permits back at the deadline, or once the reader has stayed away for `max_pause`.
    /// The body itself can still be read until the deadline.
    async fn free_when_unread(self: Arc<Self>, max_pause: Duration) {
        loop {
            let now = clock::now();
            let last_read = Moment::from_nanos(self.last_read.load(Relaxed)).min(now);
            let until = self.context.deadline.min(last_read + max_pause);
            if now >= until {
                return self.succeed();
            }
            tokio::time::sleep_until(clock::instant(until)).await;
        }
    }

    fn succeed(&self) {
        let permits = lock(&self.permits).take();
        if let Some((mut permits, kind)) = permits {
            steps::settle_success::<AnyStages>(
                &self.engine,
                &kind,
                &mut permits,
                &self.context,
                clock::now(),
            );
        }
    }
}

impl Drop for BodyGuard {
    fn drop(&mut self) {
        if let Some(watchdog) = &self.watchdog {
            watchdog.abort();
        }
        if IS_STALLED.get() {
            self.fail(&Outcome::failure(Class::Transient));
        }
        self.shared.succeed();
    }
}
