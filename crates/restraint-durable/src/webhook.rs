use std::fmt;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect, retry};
use restraint::BoxError;

use crate::error::describe;
use crate::{Notice, Notifier, RunError};

/// Posts each [`Notice`] as JSON, with its id as the `Idempotency-Key`. Any 2xx accepts it.
#[derive(Clone)]
pub struct Webhook {
    client: Client,
    url: Url,
    headers: HeaderMap,
}

impl Webhook {
    /// Posts to an `http` or `https` URL, and trusts the system's certificates.
    pub fn new(url: &str) -> Result<Self, RunError> {
        let url = Url::parse(url).map_err(|error| invalid("URL", error))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(invalid("URL", "it must begin with http:// or https://"));
        }
        let tls = crate::tls::config(None).map_err(|error| invalid("client", error))?;
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .build()
            .map_err(|error| invalid("client", describe(&error)))?;
        let headers = HeaderMap::new();
        Ok(Self {
            client,
            url,
            headers,
        })
    }

    /// Adds a header to every post, such as `Authorization`.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, RunError> {
        let name = HeaderName::try_from(name).map_err(|error| invalid("header", error))?;
        let mut value = HeaderValue::try_from(value).map_err(|error| invalid("header", error))?;
        value.set_sensitive(true);
        let added = self.headers.try_append(name, value);
        added.map_err(|error| invalid("header", error))?;
        Ok(self)
    }
}

fn invalid(what: &str, problem: impl fmt::Display) -> RunError {
    RunError::Invalid(format!("the webhook's {what} can't be used: {problem}"))
}

impl Notifier for Webhook {
    async fn notify(&self, notice: Notice) -> Result<(), BoxError> {
        let request = self.client.post(self.url.clone());
        let response = request
            .headers(self.headers.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("idempotency-key", &notice.id)
            .body(serde_json::to_vec(&notice)?)
            .send();
        // Many webhook URLs are secrets, and this error is logged.
        match response
            .await
            .map_err(reqwest::Error::without_url)?
            .status()
        {
            status if status.is_success() => Ok(()),
            status => Err(format!("the webhook answered {status}").into()),
        }
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Webhook")
            .field(&self.url.host_str())
            .finish()
    }
}
