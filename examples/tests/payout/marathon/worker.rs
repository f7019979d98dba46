//! The process that is killed: a `Worker` whose bank is at the far end of its standard streams.
//!
//! Pipes cost far less than HTTP, and show the bank exactly what a worker sent before it died.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use restraint::policy::{Backoff, BudgetPolicy};
use restraint::{BoxError, Class, Dependency, Error};
use restraint_durable::{Call, Job, Lookup, Step, Store, Worker};
use tokio::sync::oneshot;

pub(super) const STORE: &str = "MARATHON_STORE";
/// In milliseconds.
pub(super) const LEASE: &str = "MARATHON_LEASE";
/// Set if the bank enforces fencing tokens. Otherwise a resend waits for the settle time.
pub(super) const FENCED: &str = "MARATHON_FENCED";

/// The calls that await the bank's answer, by run and fencing token.
#[derive(Clone, Default)]
pub(super) struct Line(Arc<Mutex<HashMap<String, oneshot::Sender<String>>>>);

impl Line {
    async fn ask(self, what: &str, call: Call<()>) -> Result<String, BoxError> {
        let (sender, answer) = oneshot::channel();
        let name = format!("{} {}", call.id(), call.fencing_token());
        self.0.lock().unwrap().insert(name.clone(), sender);
        println!("bank {what} {name} {}", call.idempotency_key());
        match answer.await? {
            word if word == "error" => Err(Error::new(Class::Ambiguous, "no reply").into()),
            word => Ok(word),
        }
    }

    fn listen(self) {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            let (word, name) = line.split_once(' ').unwrap();
            if let Some(call) = self.0.lock().unwrap().remove(name) {
                let _ = call.send(word.to_owned());
            }
        }
        // The test has gone.
        std::process::exit(1);
    }
}

/// A payment that the bank does not deduplicate, then a receipt that it does.
pub(super) fn job(store: &Store, line: &Line, is_fenced: bool, lease_ms: u64) -> Job<(), String> {
    let ms = Duration::from_millis;
    let bank = Dependency::builder("bank")
        .attempts(100)
        .backoff(Backoff::default().base(ms(2)).cap(ms(10)))
        .budget(BudgetPolicy::default().burst(1_000_000));
    let bank = bank.build().unwrap();
    let [payments, lookups, receipts] = [(); 3].map(|()| line.clone());
    let look_up = move |call| {
        let answer = lookups.clone().ask("check", call);
        async {
            answer.await.map(|word| match &*word {
                "absent" => Lookup::Absent,
                _ => Lookup::Applied(word),
            })
        }
    };
    let pay = Step::new("pay", &bank, move |call| payments.clone().ask("pay", call));
    let pay = match pay.reconcile(look_up).reconcile_for(ms(10 * lease_ms)) {
        pay if is_fenced => pay.fenced(),
        pay => pay.settle(ms(20)),
    };
    let send = move |call| receipts.clone().ask("receipt", call);
    let receipt = Step::new("receipt", &bank, send).deduplicated(Duration::from_hours(24));
    let job = Job::builder(store, "payout").step(pay).step(receipt);
    job.lease(ms(lease_ms)).build().unwrap()
}

#[tokio::test]
#[ignore = "the marathon starts it"]
async fn work() {
    let store = super::patiently(|| Store::open_existing(std::env::var(STORE).unwrap())).await;
    let line = Line::default();
    let lease_ms = std::env::var(LEASE).unwrap().parse().unwrap();
    let job = job(&store, &line, std::env::var(FENCED).is_ok(), lease_ms);
    std::thread::spawn(|| line.listen());
    Worker::new(&job).run().await;
}
