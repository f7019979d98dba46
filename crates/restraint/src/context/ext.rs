//! Ways to finish a call: with its report, or with a fallback.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::InnerReports;
use super::ambient::{self, Frame};
use crate::Report;

/// Methods for any future that makes calls through restraint.
pub trait CallExt: Future + Sized + sealed::Sealed {
    /// Also yields the report of the calls made inside, so that a success of any type says how
    /// many attempts it took. Of several calls, the failed one with the most attempts speaks.
    ///
    /// ```
    /// use restraint::{CallExt, Dependency};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
    /// let stock = Dependency::builder("stock").build()?;
    /// let (count, report) = stock.run(|_| async { std::io::Result::Ok(7) }).reported().await;
    /// assert_eq!((count?, report.attempts()), (7, 1));
    /// # Ok(()) }
    /// ```
    fn reported(self) -> Reported<Self> {
        Reported {
            watched: Watched::new(self),
        }
    }

    /// Gives a failure to `fallback`, which may make it good with a value of the same type.
    /// A call that was made good is left out of the report that a server sends up.
    ///
    /// ```
    /// use restraint::{CallExt, Class, Dependency, Error};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
    /// let stock = Dependency::builder("stock").build()?;
    /// let count = stock
    ///     .run(|_| async { Err::<u32, _>(Error::new(Class::Permanent, "no such warehouse")) })
    ///     .fallback(async |_error| Ok(0))
    ///     .await?;
    /// assert_eq!(count, 0);
    /// # Ok(()) }
    /// ```
    fn fallback<T, E, F, Fut>(self, fallback: F) -> Fallback<Self, F, Fut>
    where
        Self: Future<Output = Result<T, E>>,
        F: FnOnce(E) -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        Fallback {
            first: Some(Watched::new(self)),
            fallback: Some(fallback),
            second: None,
            failed: InnerReports::NOTHING,
        }
    }
}

impl<F: Future> CallExt for F {}

mod sealed {
    pub trait Sealed {}
    impl<F: Future> Sealed for F {}
}

pin_project! {
    /// Holds back the reports from inside a future, for its owner to pass on or not.
    #[derive(Debug)]
    struct Watched<F> {
        frame: Option<Frame>,
        #[pin]
        future: Option<F>,
    }
}

impl<F: Future> Watched<F> {
    fn new(future: F) -> Self {
        Self {
            frame: None,
            future: Some(future),
        }
    }

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<(F::Output, InnerReports)> {
        let mut this = self.project();
        let frame = this
            .frame
            .get_or_insert_with(|| Frame::new(ambient::inherit()));
        let polled = frame.enter(|| {
            let output = ready!(
                this.future
                    .as_mut()
                    .as_pin_mut()
                    .expect("polled after completion")
                    .poll(cx)
            );
            // A call that it gave up on reports when it is dropped.
            this.future.set(None);
            Poll::Ready(output)
        });
        let output = ready!(polled);
        Poll::Ready((output, frame.collect()))
    }
}

pin_project! {
    /// The future of [`CallExt::reported`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Reported<F> {
        #[pin]
        watched: Watched<F>,
    }
}

impl<F: Future> Future for Reported<F> {
    type Output = (F::Output, Report);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (output, reports) = ready!(self.project().watched.poll(cx));
        ambient::publish(reports);
        Poll::Ready((output, reports.report()))
    }
}

pin_project! {
    /// The future of [`CallExt::fallback`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Fallback<A, F, B> {
        #[pin]
        first: Option<Watched<A>>,
        fallback: Option<F>,
        #[pin]
        second: Option<B>,
        failed: InnerReports,
    }
}

impl<T, E, A, F, B> Future for Fallback<A, F, B>
where
    A: Future<Output = Result<T, E>>,
    F: FnOnce(E) -> B,
    B: Future<Output = Result<T, E>>,
{
    type Output = Result<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(first) = this.first.as_mut().as_pin_mut() {
            let (result, reports) = ready!(first.poll(cx));
            this.first.set(None);
            let Err(error) = result else {
                ambient::publish(reports);
                return Poll::Ready(result);
            };
            *this.failed = reports;
            this.second
                .set(this.fallback.take().map(|fallback| fallback(error)));
        }
        let result = ready!(
            this.second
                .as_pin_mut()
                .expect("polled after completion")
                .poll(cx)
        );
        if result.is_err() {
            ambient::publish(*this.failed);
        }
        Poll::Ready(result)
    }
}
