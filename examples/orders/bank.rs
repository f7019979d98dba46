//! The bank, through reqwest-middleware.

use std::time::Duration;

use http::StatusCode;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use restraint::policy::InvalidPolicy;
use restraint::reqwest::{RequestBuilderExt, ResponseExt};
use restraint::{Class, Dependency, Effect, Error};

pub(crate) fn dependency() -> Result<Dependency, InvalidPolicy> {
    Dependency::builder("bank")
        .attempt_timeout(Duration::from_secs(1))
        .restraint_headers(false)
        .on_circuit_change(|circuit| tracing::error!(%circuit.state, "the bank's circuit changed"))
        .build()
}

pub(crate) fn client(bank: &Dependency) -> reqwest::Result<ClientBuilder> {
    // No middleware can see reqwest's own redirects and resends.
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .build()?;
    Ok(ClientBuilder::new(client).with(bank.reqwest_middleware().redirects_are_off()))
}

pub(crate) enum Charge {
    Made,
    NotMade,
    /// It may have been made, or may yet be. Sending it again could charge twice.
    InDoubt,
}

#[derive(Clone)]
pub(crate) struct Bank {
    client: ClientWithMiddleware,
    url: String,
}

impl Bank {
    pub(crate) fn new(client: ClientWithMiddleware, url: &str) -> Self {
        let url = url.trim_end_matches('/').to_owned();
        Self { client, url }
    }

    pub(crate) async fn charge(&self, order: i64) -> Charge {
        let request = self.client.post(format!("{}/charges/{order}", self.url));
        let sent = request.operation("charge").send_reported().await;
        let error = match sent.and_then(ResponseExt::error_for_failure) {
            Ok(response) if response.status().is_success() => return Charge::Made,
            // A redirect is no failure, but neither does it say that the charge was made.
            Ok(_) => return Charge::InDoubt,
            Err(error) => error,
        };
        tracing::info!(order, %error, "a charge failed");
        let report = error.report();
        // This bank answers with a 4xx only if it has taken nothing.
        if report.effect() == Effect::None || report.class() == Some(Class::Rejected) {
            Charge::NotMade
        } else {
            Charge::InDoubt
        }
    }

    pub(crate) async fn has_charged(&self, order: i64) -> Result<bool, Error> {
        let request = self.client.get(format!("{}/charges/{order}", self.url));
        match request.operation("find_charge").send_reported().await? {
            response if response.status() == StatusCode::NOT_FOUND => Ok(false),
            response => Ok(response.error_for_failure()?.status().is_success()),
        }
    }
}
