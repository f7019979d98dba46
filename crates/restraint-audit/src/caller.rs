//! The clients that make the writes. Each is a POST with its number in the header `write`.

use std::fmt::Write as _;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Stdio;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use restraint::grpc::ReportExt;
use restraint::http::RequestBody;
use restraint::{BoxError, Dependency, Report};
use tokio::io::AsyncWriteExt;
use tonic::transport::Channel;

use crate::POLICY;
use crate::route::{Client, Route};
use crate::tls::Identity;

const PATH: &str = "/audit.Bank/Pay";

#[derive(Clone)]
pub(crate) struct Caller {
    url: String,
    sender: Sender,
}

#[derive(Clone)]
enum Sender {
    Library(Box<Library>),
    Curl { authority: PathBuf, http2: bool },
}

#[derive(Clone)]
enum Library {
    Hyper(restraint::http::Client<legacy::Client<HttpsConnector<HttpConnector>, RequestBody>>),
    Reqwest(restraint::reqwest::Client),
    Tonic(tonic::client::Grpc<restraint::grpc::Client<Channel>>),
}

impl Caller {
    pub(crate) fn new(route: &Route, port: u16, identity: &Identity) -> Result<Self, BoxError> {
        let (origin, http2) = (route.wire.url(port), route.wire.http2);
        let bank = Dependency::builder("bank")
            .policy(toml::from_str(POLICY)?)
            .build()?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnector::from((tcp, identity.client(route.wire)));
        let library = |client| Sender::Library(Box::new(client));
        let sender = match route.client {
            Client::Hyper => {
                let mut builder = legacy::Client::builder(TokioExecutor::new());
                library(Library::Hyper(
                    bank.http(builder.http2_only(http2).build(connector)),
                ))
            }
            Client::Reqwest => {
                let mut builder = reqwest::Client::builder().no_proxy();
                if http2 {
                    builder = builder.http2_prior_knowledge();
                }
                library(Library::Reqwest(bank.reqwest(builder)?))
            }
            Client::Tonic => {
                let endpoint = Channel::from_shared(origin.clone())?;
                let channel = bank.grpc(endpoint.connect_with_connector_lazy(connector));
                library(Library::Tonic(tonic::client::Grpc::new(channel)))
            }
            Client::Curl => Sender::Curl {
                authority: identity.folder().join("ca.pem"),
                http2,
            },
        };
        let url = origin + PATH;
        Ok(Self { url, sender })
    }

    /// Makes these writes in turn, and returns what was reported of each.
    pub(crate) async fn send_all(&self, writes: Range<u64>) -> Result<Vec<String>, BoxError> {
        match &self.sender {
            Sender::Curl { authority, http2 } => curl(&self.url, writes, authority, *http2).await,
            Sender::Library(client) => {
                let mut reports = Vec::new();
                for write in writes {
                    reports.push(client.send(&self.url, write).await?);
                }
                Ok(reports)
            }
        }
    }
}

/// Half of the writes have no body, and a few have one too large to be kept for a retry.
fn body(write: u64) -> String {
    let size = match write % 32 {
        1 => 70_000,
        3 | 5 => 20_000,
        odd if odd % 2 == 1 => 100,
        _ => 0,
    };
    "x".repeat(size)
}

impl Library {
    async fn send(&self, url: &str, write: u64) -> Result<String, BoxError> {
        let response = match self {
            Self::Hyper(client) => {
                let request = http::Request::post(url).header("write", write);
                let request = request.body(Full::new(Bytes::from(body(write))))?;
                match client.send(request).await {
                    Ok(response) => return read(response).await,
                    Err(error) => Err(error),
                }
            }
            Self::Reqwest(client) => {
                client
                    .post(url)
                    .header("write", write)
                    .body(body(write))
                    .send()
                    .await
            }
            Self::Tonic(client) => {
                let (mut client, mut request) = (client.clone(), tonic::Request::new(body(write)));
                request.metadata_mut().insert("write", write.into());
                client.ready().await?;
                let codec = tonic_prost::ProstCodec::<String, ()>::default();
                let result = client
                    .unary(request, PathAndQuery::from_static(PATH), codec)
                    .await;
                // tonic's own complaints about an answer come with no report.
                return Ok(result.report().map(|it| it.to_string()).unwrap_or_default());
            }
        };
        match response {
            Ok(response) => read(http::Response::from(response)).await,
            Err(error) => Ok(error.report().to_string()),
        }
    }
}

/// The report on a response, followed by the one on its body if that fails. Both must be true.
async fn read(
    response: http::Response<impl BodyExt<Error: Into<BoxError>>>,
) -> Result<String, BoxError> {
    let report = response.extensions().get::<Report>();
    let mut told = report.ok_or("a response has no report")?.to_string();
    if let Err(error) = response.into_body().collect().await {
        let error: BoxError = error.into();
        let first: &(dyn std::error::Error + 'static) = &*error;
        let mut causes = std::iter::successors(Some(first), |cause| cause.source());
        if let Some(error) = causes.find_map(|cause| cause.downcast_ref::<restraint::Error>()) {
            write!(told, "; then {}", error.report())?;
        }
    }
    Ok(told)
}

/// One process makes them all, because curl resends by itself only on a connection that it reused.
async fn curl(
    url: &str,
    writes: Range<u64>,
    authority: &std::path::Path,
    http2: bool,
) -> Result<Vec<String>, BoxError> {
    let version = if http2 { "http2" } else { "http1.1" };
    let transfer = |write| {
        format!(
            "url = {url}\n{version}\nnoproxy = *\ncacert = {authority:?}\nmax-time = 30\n\
             header = \"write: {write}\"\ndata-binary = \"{}\"\noutput = /dev/null\n\
             write-out = \"%header{{restraint-report}}\\n\"\n",
            body(write)
        )
    };
    let transfers: Vec<_> = writes.map(transfer).collect();
    let mut command = tokio::process::Command::new("curl");
    command
        .args(["--disable", "--silent", "--config", "-"])
        .kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| format!("curl: {error}"))?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(transfers.join("next\n").as_bytes()).await?;
    }
    let output = child.wait_with_output().await?;
    let reports: Vec<_> = str::from_utf8(&output.stdout)?
        .lines()
        .map(str::to_owned)
        .collect();
    if reports.len() != transfers.len() {
        return Err(format!("curl did not make every write: {output:?}").into());
    }
    Ok(reports)
}
