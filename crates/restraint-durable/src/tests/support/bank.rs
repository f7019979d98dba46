use std::collections::VecDeque;
use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};

use restraint::{Error, Verdict};

use super::*;

/// What the bank does with one request. Once its script has run out, it pays.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    Pay,
    /// Pays, and the answer is lost.
    PaySilently,
    /// Never answers, and pays after this long.
    PayLate(Duration),
    /// Never answers and never pays.
    Swallow,
    /// Fails, with proof of no effect.
    Refuse(Class),
    /// Fails, with no such proof.
    Fail(Class),
    Throttle(Duration),
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) at: Instant,
    pub(crate) key: String,
    pub(crate) token: u64,
}

#[derive(Default)]
pub(crate) struct Books {
    script: VecDeque<Reply>,
    pub(crate) sends: Vec<Request>,
    pub(crate) checks: Vec<Request>,
    pub(crate) paid: Vec<Request>,
    /// Whether checks get no answer.
    pub(crate) blind: bool,
    pub(crate) deduplicates: bool,
    pub(crate) fences: bool,
}

/// A receiver that by default pays as often as it is asked.
#[derive(Clone, Default)]
pub(crate) struct Bank(Arc<Mutex<Books>>);

impl Bank {
    pub(crate) fn new(script: impl IntoIterator<Item = Reply>) -> Self {
        let bank = Self::default();
        bank.books().script.extend(script);
        bank
    }

    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().unwrap()
    }

    /// Enters a payment that was made before the test began.
    #[cfg(feature = "loops")]
    pub(crate) fn has_paid(&self, key: String) {
        let (at, token) = (Instant::now(), 0);
        self.enter(Request { at, key, token });
    }

    /// How often it was asked to pay, and how often it paid.
    pub(crate) fn tally(&self) -> (usize, usize) {
        let books = self.books();
        (books.sends.len(), books.paid.len())
    }

    /// The time from one send to the next.
    pub(crate) fn gap(&self, after: usize) -> Duration {
        let books = self.books();
        books.sends[after + 1].at - books.sends[after].at
    }

    /// A step with nothing to make it safe.
    pub(crate) fn bare(&self, name: &str, dependency: &Dependency) -> Step<u32, u32> {
        self.wired(name, dependency, &Tripwire::unset())
    }

    pub(crate) fn wired(&self, name: &str, to: &Dependency, wire: &Tripwire) -> Step<u32, u32> {
        let (bank, wire) = (self.clone(), wire.clone());
        Step::new(name, to, move |call| bank.clone().pay(call, wire.clone()))
    }

    pub(crate) fn check(&self, step: Step<u32, u32>) -> Step<u32, u32> {
        let bank = self.clone();
        step.reconcile(move |call| std::future::ready(bank.look_up(&call)))
    }

    /// A step called "pay", with a check and a settle time.
    pub(crate) fn step(&self, dependency: &Dependency) -> Step<u32, u32> {
        self.check(self.bare("pay", dependency)).settle(SETTLE)
    }

    pub(crate) fn job(&self, store: &Store) -> Job<u32, u32> {
        job(store, self.step(&dependency().build().unwrap()))
    }

    async fn pay(self, call: Call<u32>, wire: Tripwire) -> Result<u32, Error> {
        if !wire.survives() {
            return pending().await;
        }
        let request = request(&call);
        self.books().sends.push(request.clone());
        let reply = self.books().script.pop_front().unwrap_or(Reply::Pay);
        match reply {
            Reply::Pay | Reply::PaySilently => self.enter(request),
            Reply::PayLate(delay) => drop(tokio::spawn(async move {
                sleep(delay).await;
                self.enter(request);
            })),
            _ => {}
        }
        let refusal = |class| Verdict::failure(class).with_no_effect();
        let verdict = match reply {
            _ if !wire.survives() => return pending().await,
            Reply::Pay => return Ok(*call.input()),
            Reply::PaySilently | Reply::PayLate(_) | Reply::Swallow => return pending().await,
            Reply::Refuse(class) => refusal(class),
            Reply::Fail(class) => class.into(),
            Reply::Throttle(wait) => refusal(Class::Throttled).with_retry_after(wait),
        };
        Err(Error::new(verdict, "the bank said no"))
    }

    fn enter(&self, request: Request) {
        let mut books = self.books();
        let mut seen = books.sends.iter().chain(&books.checks);
        let outranked = books.fences && seen.any(|other| other.token > request.token);
        let known = books.deduplicates && books.paid.iter().any(|paid| paid.key == request.key);
        if !outranked && !known {
            let at = Instant::now();
            books.paid.push(Request { at, ..request });
        }
    }

    fn look_up(&self, call: &Call<u32>) -> Result<Lookup<u32>, BoxError> {
        let (mut books, request) = (self.books(), request(call));
        let paid = books.paid.iter().any(|paid| paid.key == request.key);
        books.checks.push(request);
        match paid {
            _ if books.blind => Err("the ledger is offline".into()),
            true => Ok(Lookup::Applied(*call.input())),
            false => Ok(Lookup::Absent),
        }
    }
}

fn request(call: &Call<u32>) -> Request {
    Request {
        at: Instant::now(),
        key: call.idempotency_key(),
        token: call.fencing_token(),
    }
}
