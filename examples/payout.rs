//! Pays once, through a bank that does not deduplicate, however often the process is killed and
//! however many copies of it run.
//!
//! ```sh
//! cargo run --example payout -- --store runs.db --bank http://127.0.0.1:9000 --id p-17
//! ```
//!
//! It sends `POST /payouts/ID`. If that may or may not have paid, it asks `GET /payouts/ID`, and
//! sends again only after a 404 that came when the first could no longer land. It exits with 0
//! only when the payout is applied.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use reqwest::{StatusCode, Url, redirect};
use restraint::policy::{Backoff, BudgetPolicy};
use restraint::reqwest::{Client, ResponseExt};
use restraint::{BoxError, Class, Dependency, Error, Policy};
use restraint_durable::{Job, Lookup, RunError, Step, Store};

#[derive(Parser)]
#[command(about = "Pays once, even if it is killed and started again")]
struct Args {
    /// Where runs are kept; it is created if need be
    #[arg(long, value_name = "FILE")]
    store: OsString,
    /// The bank's base URL
    #[arg(long, value_name = "URL")]
    bank: Url,
    /// The payout's id; one id is paid at most once
    #[arg(long, allow_hyphen_values = true)]
    id: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    let Err(error) = pay_once(&args).await else {
        println!("payout {:?} is applied", args.id);
        return ExitCode::SUCCESS;
    };
    eprintln!("payout: {error}");
    if let Some(exit) = error.downcast_ref().and_then(RunError::exit) {
        eprintln!("advice: {}", exit.advice.explain());
    }
    ExitCode::FAILURE
}

async fn pay_once(args: &Args) -> Result<(), BoxError> {
    let bank = Dependency::builder("bank")
        .policy(Policy::default().no_effect_statuses([429]))
        .attempts(3)
        .attempt_timeout(Duration::from_secs(1))
        .backoff(Backoff::default().base(Duration::from_millis(500)))
        // Every payout in the store shares this budget.
        .budget(BudgetPolicy::default().burst(500).reserve(500))
        .build()?;
    let payout = Payout::new(&bank, &args.bank, &args.id)?;
    let lookup = payout.clone();

    let pay = Step::new("pay", &bank, move |_| payout.clone().send())
        .via_client()
        .reconcile(move |_| lookup.clone().look_up())
        .settle(Duration::from_secs(3))
        .reconcile_for(Duration::from_secs(10));
    let payouts = Job::builder(&Store::open(&args.store).await?, "payout")
        .step(pay)
        .deadline(Duration::from_secs(5 * 60))
        .lease(Duration::from_secs(2))
        .build()?;
    Ok(payouts.run(&args.id, &args.id).await?)
}

#[derive(Clone)]
struct Payout {
    client: Client,
    url: Url,
}

impl Payout {
    fn new(bank: &Dependency, base: &Url, id: &str) -> Result<Self, BoxError> {
        let mut url = base.clone();
        match url.path_segments_mut() {
            _ if matches!(id, "." | "..") => return Err("a URL can't hold that id".into()),
            Ok(mut path) if base.scheme() == "http" => path.pop_if_empty().extend(["payouts", id]),
            _ => return Err("--bank must be an http:// URL".into()),
        };
        // Following a redirect would be a second send that the run had not recorded.
        let client = bank.reqwest(reqwest::Client::builder().redirect(redirect::Policy::none()))?;
        Ok(Self { client, url })
    }

    async fn send(self) -> Result<(), Error> {
        // Some servers refuse a POST that does not state its length.
        let request = self.client.post(self.url).header("content-length", "0");
        let response = request.send().await?;
        match response.error_for_failure()?.status() {
            status if status.is_success() && status != StatusCode::ACCEPTED => Ok(()),
            status => Err(Error::new(
                Class::Ambiguous,
                format!("the bank answered {status}"),
            )),
        }
    }

    async fn look_up(self) -> Result<Lookup<()>, Error> {
        let response = self.client.get(self.url).send().await?;
        match response.status() {
            StatusCode::OK => Ok(Lookup::Applied(())),
            StatusCode::NOT_FOUND => Ok(Lookup::Absent),
            // As an error it keeps its `Retry-After`.
            _ => response.error_for_failure().map(|_| Lookup::Unknown),
        }
    }
}
