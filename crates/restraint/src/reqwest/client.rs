//! A reqwest client inside a [`Dependency`].

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use http::header::{HeaderMap, HeaderName, HeaderValue};
use http::{Extensions, Method};
use reqwest::{Body, ClientBuilder, IntoUrl, Response};
use serde::Serialize;

use super::convert::{self, unsendable};
use super::in_process::InProcess;
use super::transport::Transport;
use crate::{CallOptions, Context, Dependency, Error};

impl Dependency {
    /// Builds a reqwest client whose requests go through this dependency.
    ///
    /// It takes the builder so that it can turn off reqwest's own resends, which no count or
    /// budget would see. Everything else, the redirect policy included, stays as you set it.
    ///
    /// ```no_run
    /// use restraint::{Dependency, Effect};
    ///
    /// # async fn example() -> Result<(), restraint::BoxError> {
    /// let bank = Dependency::builder("bank").build()?.reqwest(reqwest::Client::builder())?;
    /// match bank.post("http://bank/payouts").json(&[100]).send().await {
    ///     Err(error) if error.report().effect() == Effect::Unknown => println!("check before paying again"),
    ///     other => println!("{}", other?.status()),
    /// }
    /// # Ok(()) }
    /// ```
    pub fn reqwest(&self, builder: ClientBuilder) -> reqwest::Result<Client> {
        Ok(Client {
            inner: self.http(Transport::new(builder)?),
        })
    }
}

/// A reqwest client inside a [`Dependency`]. Clones share its connections and its state.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::http::Client<Transport>,
}

macro_rules! methods {
    ($($name:ident $method:ident),+) => {$(
        #[doc = concat!("Starts a `", stringify!($method), "` request.")]
        pub fn $name(&self, url: impl IntoUrl) -> RequestBuilder {
            self.request(Method::$method, url)
        }
    )+};
}

impl Client {
    methods!(get GET, head HEAD, post POST, put PUT, patch PATCH, delete DELETE);

    /// Starts a request.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder {
        let inner = self.inner.get_ref().client.request(method, url);
        RequestBuilder {
            client: self.clone(),
            inner,
            options: None,
            timeout: None,
        }
    }

    /// Sends its requests to a service in place of the network, for a test.
    #[must_use]
    pub fn answered_by(mut self, service: InProcess) -> Self {
        self.inner.get_mut().in_process = Some(service);
        self
    }

    /// Sends a request that was built elsewhere. Its own timeout, if any, is for each attempt.
    pub async fn execute(&self, request: reqwest::Request) -> Result<Response, Error> {
        self.send(request, None).await
    }

    async fn send(
        &self,
        request: reqwest::Request,
        options: Option<CallOptions>,
    ) -> Result<Response, Error> {
        let mut extensions = Extensions::new();
        if let Some(options) = options {
            extensions.insert(options);
        }
        convert::send(&self.inner, request, extensions).await
    }
}

/// A request being built. Its methods are reqwest's, with a few for the call.
#[derive(Debug)]
#[must_use = "a request does nothing until it is sent"]
pub struct RequestBuilder {
    client: Client,
    inner: reqwest::RequestBuilder,
    options: Option<CallOptions>,
    timeout: Option<Duration>,
}

impl RequestBuilder {
    /// Applies any method of reqwest's builder that this one lacks, such as `multipart`.
    pub fn with(
        self,
        change: impl FnOnce(reqwest::RequestBuilder) -> reqwest::RequestBuilder,
    ) -> Self {
        Self {
            inner: change(self.inner),
            ..self
        }
    }

    /// Adds a header.
    pub fn header<K, V>(self, key: K, value: V) -> Self
    where
        HeaderName: TryFrom<K, Error: Into<http::Error>>,
        HeaderValue: TryFrom<V, Error: Into<http::Error>>,
    {
        self.with(|request| request.header(key, value))
    }

    /// Adds headers, replacing those of the same names.
    pub fn headers(self, headers: HeaderMap) -> Self {
        self.with(|request| request.headers(headers))
    }

    /// Uses HTTP basic authentication.
    pub fn basic_auth(self, user: impl Display, password: Option<impl Display>) -> Self {
        self.with(|request| request.basic_auth(user, password))
    }

    /// Uses a bearer token.
    pub fn bearer_auth(self, token: impl Display) -> Self {
        self.with(|request| request.bearer_auth(token))
    }

    /// Adds to the query string.
    pub fn query(self, query: &(impl Serialize + ?Sized)) -> Self {
        self.with(|request| request.query(query))
    }

    /// Sets the body. A stream can be sent again only while it is within the replay limit.
    pub fn body(self, body: impl Into<Body>) -> Self {
        self.with(|request| request.body(body))
    }

    /// Sets a JSON body.
    pub fn json(self, json: &(impl Serialize + ?Sized)) -> Self {
        self.with(|request| request.json(json))
    }

    /// Sets a form body.
    pub fn form(self, form: &(impl Serialize + ?Sized)) -> Self {
        self.with(|request| request.form(form))
    }

    /// Ends the whole call, with its retries and its body, within this time.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// Declares the request safe to repeat, whatever its method.
    pub fn repeatable(self) -> Self {
        self.change_options(|options| options.repeatable(true))
    }

    /// Ends the configured deadline at the response headers. See [`CallOptions::streaming`].
    pub fn streaming(self) -> Self {
        self.change_options(|options| options.streaming(true))
    }

    /// Names the operation. See [`CallOptions::operation`].
    pub fn operation(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.change_options(|options| options.operation(name))
    }

    /// Replaces all of the call's options.
    pub fn options(self, options: CallOptions) -> Self {
        self.change_options(|_| options)
    }

    fn change_options(self, change: impl FnOnce(CallOptions) -> CallOptions) -> Self {
        Self {
            options: Some(change(self.options.unwrap_or_default())),
            ..self
        }
    }

    /// Sends the request. An error status is a response, whose [report](super::ResponseExt::report) says
    /// what was tried.
    pub async fn send(self) -> Result<Response, Error> {
        let named = |error| unsendable(error).with_dependency(self.client.inner.name());
        let request = self.inner.build().map_err(named)?;
        let sending = self.client.send(request, self.options);
        match self.timeout {
            Some(timeout) => {
                Context::current()
                    .with_timeout(timeout)
                    .scope(sending)
                    .await
            }
            None => sending.await,
        }
    }
}
