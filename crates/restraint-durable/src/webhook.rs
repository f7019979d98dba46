use std::fmt;

use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Request, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use restraint::BoxError;

use crate::{Notice, Notifier, RunError};

/// Posts each [`Notice`] as JSON, with its id as the `Idempotency-Key`. Any 2xx accepts it.
#[derive(Clone)]
pub struct Webhook {
    client: Client<HttpsConnector<HttpConnector>, String>,
    url: Uri,
    headers: HeaderMap,
}

impl Webhook {
    /// Posts to an `http` or `https` URL, and trusts the system's certificates.
    pub fn new(url: &str) -> Result<Self, RunError> {
        let url = Uri::try_from(url).map_err(|error| invalid("URL", error))?;
        if !matches!(url.scheme_str(), Some("http" | "https")) {
            return Err(invalid("URL", "it must begin with http:// or https://"));
        } else if url.authority().is_some_and(|at| at.as_str().contains('@')) {
            return Err(invalid("URL", "put its credentials in a header"));
        }
        let tls = crate::tls::config(None, None).map_err(|error| invalid("TLS", error))?;
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        let connector = connector.https_or_http().enable_http1().build();
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            url,
            headers: HeaderMap::from_iter([(
                CONTENT_TYPE,
                HeaderValue::from_static("application/json"),
            )]),
        })
    }

    /// Adds a header to every post, such as `Authorization`.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, RunError> {
        let name = HeaderName::try_from(name).map_err(|error| invalid("header", error))?;
        let mut value = HeaderValue::try_from(value).map_err(|error| invalid("header", error))?;
        value.set_sensitive(true);
        let added = self.headers.try_insert(name, value);
        added.map_err(|error| invalid("header", error))?;
        Ok(self)
    }
}

fn invalid(what: &str, problem: impl fmt::Display) -> RunError {
    RunError::Invalid(format!("the webhook's {what} can't be used: {problem}"))
}

impl Notifier for Webhook {
    async fn notify(&self, notice: Notice) -> Result<(), BoxError> {
        let mut request = Request::post(&self.url)
            .header("idempotency-key", &notice.id)
            .body(serde_json::to_string(&notice)?)?;
        request.headers_mut().extend(self.headers.clone());
        match self.client.request(request).await?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the webhook answered {status}").into()),
        }
    }
}

/// The path of many a webhook is its secret.
impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Webhook").field(&self.url.host()).finish()
    }
}
